"""`diskwarden doctor --backend` against the doubles, and the controllers in its report of a rollout."""
import contextlib
import importlib
import json
import math

import pytest

import rig
from rig import faults
from rig.chart import render
from rig.csi import capability
from rig.isolation import unique
from test_doctor import findings, from_outside

SNAPSHOTS = "snapshot.storage.k8s.io"


def only(*backends):
    return pytest.mark.parametrize("site", backends, indirect=True)


@pytest.fixture(params=["truenas", "proxmox", "hetzner"])
def site(request):
    with importlib.import_module(f"rig.{request.param}.site").Site() as started:
        yield started


@pytest.fixture
def make(cluster):
    """make(kind, name, **fields) creates an object, which goes at the end of the test."""
    versions = {"CSIDriver": "storage.k8s.io/v1", "StorageClass": "storage.k8s.io/v1",
                "CSINode": "storage.k8s.io/v1", "VolumeAttachment": "storage.k8s.io/v1",
                "VolumeSnapshotContent": f"{SNAPSHOTS}/v1"}
    with contextlib.ExitStack() as stack:
        def create(kind, name, metadata=None, **fields):
            stack.callback(cluster.delete, kind, name, force=True)
            return cluster.create({"apiVersion": versions.get(kind, "v1"), "kind": kind,
                                   "metadata": {"name": name, **(metadata or {})}, **fields})
        yield create


@pytest.fixture
def snapshot_api(cluster):
    name = f"volumesnapshotcontents.{SNAPSHOTS}"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    cluster.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
        "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
        "spec": {"group": SNAPSHOTS, "scope": "Cluster",
                 "names": {"kind": "VolumeSnapshotContent", "plural": "volumesnapshotcontents"},
                 "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}]}})
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    yield
    cluster.kubectl("delete", f"crd/{name}")


def doctor(site, kubeconfig, *arguments, status, env=None):
    options = site.controller_options
    config = ["--backend-config", options["config"]] if "config" in options else []
    env = {**options.get("env", {}), "KUBECONFIG": kubeconfig, "KUBERNETES_SERVICE_HOST": None, **(env or {})}
    return rig.run_binary("diskwarden", "doctor", "--backend", site.backend, *config, *arguments,
                          status=status, env=env).stdout


def pv_spec(site, handle, size=None, **csi):
    return {"capacity": {"storage": str(size or site.size)}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": site.driver_name, "volumeHandle": handle, **csi}}


def create_volume(site, controller, name):
    return controller.call(
        "CreateVolume", name=name, capacity_range={"required_bytes": site.size}, parameters=site.parameters,
        volume_capabilities=[capability()],
        accessibility_requirements={"requisite": [{"segments": site.topology}]} if site.topology else None
    )["volume"]


def changes(site):
    if site.backend == "truenas":
        return len(site.nas.changes())
    return sum(request.method != "GET" for request in site.faults.requests)


def test_sound_objects_pass_a_lost_volume_fails_and_nothing_changes(cluster, site, make, make_node,
                                                                    csi_controller):
    make_node(labels=site.node_labels)
    controller = csi_controller(site.backend, **site.controller_options)
    make("CSIDriver", site.driver_name, spec={"attachRequired": True})
    make("StorageClass", "adopted", provisioner=site.driver_name, parameters=site.parameters)
    for name in "kept", "lost":
        volume = create_volume(site, controller, f"pvc-{name}")
        make("PersistentVolume", name,
             spec=pv_spec(site, volume["volume_id"], volumeAttributes=volume["volume_context"]))
    make("PersistentVolume", "foreign", spec=pv_spec(site, "1", driver="other.example"))

    before = changes(site)
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=0)
    passed = findings(text, "ok")
    assert passed.keys() == {"backend", "csi-driver", "storage-class", "old-driver", "volume"} | (
        {"topology"} if site.topology else set())
    assert "2 of 2 PVs" in passed["volume"] and not findings(text, "warn")
    assert (json.loads(text)["scope"], json.loads(text)["driver"]) == ("backend", site.driver_name)
    assert changes(site) == before > 0

    controller.call("DeleteVolume", volume_id=volume["volume_id"])
    text = doctor(site, cluster.admin_kubeconfig, status=1)
    assert f"lost ({volume['volume_id']}): " in text and "To fix: check that this config names" in text
    assert "1 of 2 PVs" in text and text.endswith("FAILED: 1 failed, 0 with a warning\n")
    assert "no PV has the driver another.example" in doctor(
        site, cluster.admin_kubeconfig, "--driver-name=another.example", status=0)


@only("truenas")
def test_the_old_drivers_volumes_and_snapshots_are_found(cluster, site, snapshot_api, make):
    attributes = site.old_volume("pvc-old")
    make("PersistentVolume", "old", spec=pv_spec(site, "pvc-old", volumeAttributes=attributes))
    handles = {"plain": site.old_snapshot("pvc-old", "a"), "lost": "pvc-old@c", "pending": None,
               "detached": site.old_snapshot("pvc-old", "b", detached=True)}
    for name, handle in handles.items():
        make("VolumeSnapshotContent", name, spec={"driver": site.driver_name},
             status={"snapshotHandle": handle})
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

    objects = render(csi={"drivers": {"proxmox": {"config": "a"}}, "sidecars": {"registry": "r"}})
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
    assert "cannot be asked for the 3 PVs" in findings(text, "skip")["volume"]
    assert "HCLOUD_TOKEN" in findings(doctor(site, admin, "--json", status=2, env={"HCLOUD_TOKEN": None}),
                                      "fail")["config"]

    text = doctor(site, "/nonexistent", "--json", status=0)
    assert findings(text, "ok").keys() == {"backend"} and findings(text, "warn").keys() == {"api"}
    assert "fail  api" in doctor(site, None, "--kubeconfig=/nonexistent", status=2)
    assert "HTTP 401" in doctor(site, cluster.kubeconfig({"token": "wrong"}), status=1)
    warned = findings(doctor(site, cluster.kubeconfig(), "--json", status=1), "warn")
    assert "may not read csidrivers" in warned["csi-driver"] and "admin's" in warned["old-driver"]

    site.faults.on("GET", "/volumes/", faults.time_out, math.inf)
    lines = findings(doctor(site, admin, "--json", "--timeout=3s", status=1), "fail")
    assert "--timeout" in "".join(lines.values()) and "".join(lines.values()).count("\n") == 1


@pytest.mark.parametrize("arguments, complaint", [
    (["--backend=ceph"], "truenas, proxmox or hetzner"),
    (["--driver-name=a"], "need --backend"),
    (["--backend=truenas", "--cluster"], "takes no flag"),
])
def test_bad_usage(arguments, complaint):
    assert complaint in rig.run_binary("diskwarden", "doctor", *arguments, status=2).stderr


def test_the_rollout_of_a_controller_is_explained(cluster):
    """No scheduler or kubelet runs here, so the test says when the pods are ready."""
    objects = render(csi={"drivers": {"hetzner": {"token": "t"}}, "sidecars": {"registry": "r"},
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
    finally:
        kubectl("delete", "Deployment")
    kubectl("delete", "ServiceAccount")
