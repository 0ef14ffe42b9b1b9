"""`diskwarden doctor --backend` against the doubles, and the controllers in its report of a rollout."""
import json
import math
import re

import pytest

import rig
from doctor_support import changes, doctor, join, only, pv_spec, unchecked
from doctor_support import make_fixture, site_fixture  # noqa: F401
from rig import faults
from rig.chart import render
from rig.csi import capability
from rig.csi.snapshot_controller import define_snapshots, undefine_snapshots
from rig.isolation import unique
from test_doctor import findings, from_outside


@pytest.fixture
def snapshot_api(cluster):
    define_snapshots(cluster)
    yield
    undefine_snapshots(cluster)


def create_volume(site, controller, name):
    return controller.call(
        "CreateVolume", name=name, capacity_range={"required_bytes": site.size}, parameters=site.parameters,
        volume_capabilities=[capability()],
        accessibility_requirements={"requisite": [{"segments": site.topology}]} if site.topology else None
    )["volume"]


def test_sound_objects_pass_a_lost_volume_fails_and_nothing_changes(cluster, site, make, csi_controller):
    join(site, make)
    controller = csi_controller(site.backend, **site.controller_options)
    make("CSIDriver", site.driver_name, spec={"attachRequired": True})
    make("StorageClass", "adopted", provisioner=site.driver_name, parameters=site.parameters)
    for name in "kept", "lost":
        volume = create_volume(site, controller, f"pvc-{name}")
        make("PersistentVolume", name,
             spec=pv_spec(site, volume["volume_id"], volumeAttributes=volume["volume_context"]))
    make("PersistentVolume", "foreign", spec=pv_spec(site, "1", driver="other.example"))

    before = changes(site), site.leftovers()
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=0)
    passed = findings(text, "ok")
    assert passed.keys() == {"backend", "csi-driver", "storage-class", "old-driver", "volume", "rights",
                             "claims", "topology" if site.topology else "iscsi"}
    assert "2 of 2 PVs" in passed["volume"] and unchecked(text).keys() == {"exercise", "attach"}
    assert findings(text, "warn").keys() == ({"config"} if site.backend == "proxmox" else set())
    assert (json.loads(text)["scope"], json.loads(text)["driver"]) == ("backend", site.driver_name)
    assert (changes(site), site.leftovers()) == before and all(before)

    controller.call("DeleteVolume", volume_id=volume["volume_id"])
    text = doctor(site, cluster.admin_kubeconfig, status=1)
    assert f"lost ({volume['volume_id']}): " in text and "To fix: check that this config names" in text
    assert "1 of 2 PVs" in text
    assert re.search(r"\nFAILED: 1 failed, \d with a warning, 2 not checked\n$", text)
    assert "no PV has the driver another.example" in doctor(
        site, cluster.admin_kubeconfig, "--driver-name=another.example", status=0)


@only("truenas")
def test_the_old_drivers_volumes_and_snapshots_are_found(cluster, site, snapshot_api, make):
    attributes = site.old_volume("pvc-old")
    make("PersistentVolume", "old", spec=pv_spec(site, "pvc-old", volumeAttributes=attributes))
    handles = {"plain": site.old_snapshot("pvc-old", "a"), "lost": "pvc-old@c", "pending": None,
               "detached": site.old_snapshot("pvc-old", "b", detached=True)}
    for name, handle in handles.items():
        make("VolumeSnapshotContent", name, spec={"driver": site.driver_name})
        cluster.patch("VolumeSnapshotContent", f"{name}/status", {"status": {"snapshotHandle": handle}})
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=1)
    assert "1 of 1 PVs" in findings(text, "ok")["volume"] and "2 of 4" in findings(text, "ok")["snapshot"]
    assert findings(text, "fail").keys() == {"snapshot"} and "lost (pvc-old@c)" in text
    assert "pending has not been taken" in findings(text, "warn")["snapshot"]


@only("proxmox")
def test_each_obstacle_to_an_adoption_is_named(cluster, site, snapshot_api, make, make_node):
    bare = make_node(labels={"topology.kubernetes.io/zone": None})
    make("CSIDriver", site.driver_name, spec={"attachRequired": False})
    make("StorageClass", "mirrored", provisioner=site.driver_name,
         parameters={"storage": "a", "replicate": "true"})
    make("PersistentVolume", "small", spec=pv_spec(
        site, site.old_volume("pvc-a")[0], 2 << 30,
        controllerPublishSecretRef={"namespace": "n", "name": "s"}))
    make("VolumeSnapshotContent", "copy", spec={"driver": site.driver_name})
    make("Pod", "old", spec={"containers": [{"name": "a", "image": "host.example/proxmox-csi-node:v0.8.2"}]})
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=1)
    failed, warned = findings(text, "fail"), findings(text, "warn")
    assert "attachRequired" in failed["csi-driver"] and "mirrored has replicate" in failed["storage-class"]
    assert "has no snapshots" in failed["snapshot"] and bare.name in warned["topology"]
    assert "small promises 2147483648, and its volume has 1G" in warned["volume"]
    assert "n/s" in warned["secrets"] and "default/old" in warned["old-driver"]

    objects = render(csi={"drivers": {"proxmox": {"config": "a"}}})
    ours = objects["Deployment", "diskwarden-csi-proxmox"]["spec"]["template"]["spec"]["containers"][0]
    make("Pod", "ours", spec={"containers": [{key: ours[key] for key in ("name", "image", "args")}]})
    failed = findings(doctor(site, cluster.admin_kubeconfig, "--json", status=1), "fail")
    assert "beside diskwarden's controller: pods default/old " in failed["old-driver"]


@only("hetzner")
def test_what_cannot_be_asked_is_said(cluster, site, make):
    for number in "1", "2", "3":
        make("PersistentVolume", unique("pv"), spec=pv_spec(site, number))
    admin = cluster.admin_kubeconfig
    text = doctor(site, admin, "--json", status=1, env={"HCLOUD_TOKEN": "hush" * 16})
    assert findings(text, "fail").keys() == {"backend"} and "hush" not in text
    assert "cannot be asked for the 3 PVs" in unchecked(text)["volume"] and "rights" in unchecked(text)
    assert "HCLOUD_TOKEN" in findings(doctor(site, admin, "--json", status=2, env={"HCLOUD_TOKEN": None}),
                                      "fail")["config"]

    text = doctor(site, "/nonexistent", "--json", status=0)
    assert findings(text, "ok").keys() == {"backend", "rights"} and findings(text, "warn").keys() == {"api"}
    assert "Nodes, classes" in unchecked(text)["api"]
    assert "fail  api" in doctor(site, None, "--kubeconfig=/nonexistent", status=2)
    assert "HTTP 401" in doctor(site, cluster.kubeconfig({"token": "wrong"}), status=1)
    warned = findings(doctor(site, cluster.kubeconfig(), "--json", status=1), "warn")
    assert "may not read csidrivers" in warned["csi-driver"] and "admin's" in warned["old-driver"]

    site.faults.on("GET", "/volumes/", faults.time_out, math.inf)
    lines = findings(doctor(site, admin, "--json", "--timeout=3s", status=1), "fail")
    assert "--timeout" in "".join(lines.values()) and "".join(lines.values()).count("\n") == 1


@pytest.mark.parametrize("arguments, complaint", [
    (["--backend=ceph"], "truenas, proxmox, hetzner or pool"),
    (["--driver-name=a"], "need --backend"),
    (["--exercise"], "need --backend"),
    (["--backend=truenas", "--backend-secret=name"], "NAMESPACE/NAME"),
    (["--backend=truenas", "--backend-secret=a/b", "--backend-config=c"], "only one"),
    (["--backend=truenas", "--storage-class=a"], "need --exercise"),
    (["--backend=truenas", "--exercise", "--parameter=a"], "KEY=VALUE"),
    (["--backend=truenas", "--cluster"], "takes no flag"),
])
def test_bad_usage(arguments, complaint):
    assert complaint in rig.run_binary("diskwarden", "doctor", *arguments, status=2).stderr


def test_the_rollout_of_a_controller_is_explained(cluster):
    """No scheduler or kubelet runs here, so the test says when the pods are ready."""
    objects = render(csi={"drivers": {"hetzner": {"token": "t"}},
                          "controllersOnly": True})
    name = "diskwarden-csi-hetzner"

    def kubectl(verb, kind):
        item = objects[kind, name]
        item["metadata"]["namespace"] = "kube-system"
        cluster.kubectl(verb, "--filename=-", input=json.dumps(item))

    def pods():
        return cluster.list("pod", labelSelector="app.kubernetes.io/component=csi-hetzner")

    kubectl("create", "Deployment")
    try:
        cluster.kubectl("wait", "--namespace=kube-system", "--for=condition=ReplicaFailure", f"deploy/{name}")
        assert f'serviceaccount "{name}" not found' in from_outside(cluster, "--timeout=3s", status=1)
        kubectl("create", "ServiceAccount")
        rig.wait_for(lambda: len(pods()) == 2, "the pods")
        text = from_outside(cluster, "--timeout=3s", status=1)
        assert f"Deployment kube-system/{name}: 2 wanted" in text and text.count("has no node") == 2
        for pod in pods():
            cluster.patch("pod", pod["metadata"]["name"] + "/status", {"status": {
                "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}, "kube-system")
        assert "is ready with all of its 2 replicas" in from_outside(cluster, status=0)
        assert name not in from_outside(cluster, "--namespace=default", status=1)
        cluster.kubectl("annotate", "--namespace=kube-system", f"deploy/{name}",
                        "meta.helm.sh/release-namespace=default")
        assert f"kube-system/{name} is ready" in from_outside(cluster, "--namespace=default", status=0)
    finally:
        kubectl("delete", "Deployment")
    kubectl("delete", "ServiceAccount")
