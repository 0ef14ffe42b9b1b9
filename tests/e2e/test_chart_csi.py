"""What the chart renders for CSI drivers. test_chart.py lints every value and shows it to the API server."""
import base64
import re

import pytest
import yaml

from rig.chart import CHART, every_value, helm, render
from test_chart import check_config, grants, host_mounts, pod, rights

CSI = every_value()["csi"]
PLAIN = {"truenas": {"existingSecret": "nas"}, "proxmox": {"existingSecret": "proxmox-csi-plugin"},
         "hetzner": {"existingSecret": "hcloud"}}


def render_drivers(drivers, **more):
    return render(csi={"drivers": drivers, **more})


@pytest.fixture(scope="module")
def objects():
    return render(**every_value())


@pytest.fixture(scope="module")
def plain():
    return render_drivers(PLAIN)


def container(workload):
    only, = pod(workload)["containers"]
    return only


def test_the_csidrivers_are_those_of_the_old_drivers(plain, objects):
    common = {"attachRequired": True, "podInfoOnMount": True, "volumeLifecycleModes": ["Persistent"]}
    assert {name: item["spec"] for (kind, name), item in plain.items() if kind == "CSIDriver"} == {
        "org.democratic-csi.iscsi": common,
        "csi.proxmox.sinextra.dev": {**common, "storageCapacity": True},
        "csi.hetzner.cloud": {**common, "fsGroupPolicy": "File", "seLinuxMount": True}}
    assert objects["CSIDriver", "second.nas.example"]["spec"] == {
        **common, "attachRequired": False, "podInfoOnMount": False, "seLinuxMount": True,
        "fsGroupPolicy": "File"}
    assert ("CSIDriver", "csi.hetzner.cloud") not in objects


def test_the_agent_gets_the_drivers_and_the_kubelets_directory_but_no_secret(objects, plain):
    read = check_config(objects["ConfigMap", "warden"])
    assert {(each["backend"], each["name"]) for each in read["csiDrivers"]} == {
        ("truenas", "org.democratic-csi.iscsi"), ("truenas", "second.nas.example"),
        ("proxmox", "csi.proxmox.sinextra.dev"), ("hetzner", "csi.hetzner.cloud")}
    agent, = pod(objects["DaemonSet", "warden"])["containers"]
    mount, = (each for each in agent["volumeMounts"] if each.get("mountPropagation") == "Bidirectional")
    assert mount["mountPath"] == read["kubeletDir"] == "/var/lib/k0s: a/kubelet"

    spec = pod(plain["DaemonSet", "diskwarden"])
    assert spec["hostPID"] and "secret" not in str(spec).lower()
    assert "secrets" not in {resource for _, resource, _ in rights(plain, "diskwarden")}
    assert "hostPID" not in pod(render_drivers({"hetzner": {"token": "t"}})["DaemonSet", "diskwarden"])


@pytest.mark.parametrize("backend", PLAIN)
def test_a_controller_is_unprivileged_spread_and_alone_with_its_secret(plain, backend):
    name = f"diskwarden-csi-{backend}"
    deployment = plain["Deployment", name]
    spec, selector, found = pod(deployment), deployment["spec"]["selector"], container(deployment)
    assert deployment["spec"]["replicas"] == 2
    assert spec["topologySpreadConstraints"][0]["labelSelector"] == selector
    assert plain["PodDisruptionBudget", name]["spec"]["selector"] == selector
    assert plain["Service", name]["spec"]["selector"] == selector["matchLabels"]
    assert not any("hostPath" in volume for volume in spec["volumes"])
    assert found["securityContext"]["runAsNonRoot"] and found["livenessProbe"]
    assert found["image"] == container(plain["DaemonSet", "diskwarden"])["image"]


def test_rights_follow_the_back_end(plain, objects):
    truenas, proxmox, hetzner = (rights(plain, f"diskwarden-csi-{backend}") for backend in PLAIN)
    assert proxmox - hetzner == grants("storage", csistoragecapacities="get list watch create update delete")
    assert proxmox - truenas == grants(None, nodes="list watch")
    assert all(resource.startswith("volumesnapshot") for _, resource, _ in truenas - proxmox)
    assert {"secrets", "pods"}.isdisjoint(resource for _, resource, _ in truenas | proxmox)
    assert rights(objects, "theirs") == truenas & proxmox and ("ServiceAccount", "theirs") not in objects


def test_a_controller_runs_in_the_namespace_of_its_secret(objects):
    """Its ServiceMonitor stays where Prometheus is known to look."""
    own = {kind: item for (kind, name), item in objects.items() if name == "warden-csi-proxmox"}
    monitor = own.pop("ServiceMonitor")
    assert {item["metadata"].get("namespace") for item in own.values()} == {None, "default"}
    assert {own[kind]["subjects"][0]["namespace"] for kind in ("RoleBinding", "ClusterRoleBinding")} == {
        "default"}
    assert monitor["metadata"]["namespace"] == "storage"
    assert monitor["spec"]["namespaceSelector"] == {"matchNames": ["default"]}


def test_a_driver_that_is_checked_has_the_same_pods_and_serves_nothing():
    driver = {"config": "a", "namespace": "nas", "storageClasses": {"a": {}}, "env": [{"name": "A"}]}
    served, checked = (render_drivers({"truenas": {**driver, "checkOnly": only}}) for only in (False, True))
    name = "diskwarden-csi-truenas"
    assert {kind for kind, _ in served.keys() - checked.keys()} == {
        "Deployment", "PodDisruptionBudget", "Service", "CSIDriver", "StorageClass"}
    assert not check_config(checked["ConfigMap", "diskwarden"]).get("csiDrivers")
    assert checked["DaemonSet", "diskwarden"] == served["DaemonSet", "diskwarden"]
    job, deployment = checked["Job", name], served["Deployment", name]
    assert pod(job)["volumes"] == pod(deployment)["volumes"] and job["metadata"]["namespace"] == "nas"
    assert container(job)["args"] == ["doctor", *container(deployment)["args"][1:4]]
    assert all(container(job)[key] == container(deployment)[key] for key in ("image", "env", "volumeMounts"))


def test_values_reach_the_controllers(objects):
    deployment, given = objects["Deployment", "warden-csi-truenas"], CSI["drivers"]["truenas"]
    spec, found = pod(deployment), container(deployment)
    metadata = deployment["spec"]["template"]["metadata"]
    assert deployment["spec"]["replicas"] == 3 and spec["imagePullSecrets"] == [{"name": "pull"}]
    for key in "nodeSelector", "tolerations", "affinity", "priorityClassName":
        assert spec[key] == CSI["controller"][key]
    assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("csi", "1")
    assert found["resources"] == CSI["controller"]["resources"]
    for key, own in ("args", "extraArgs"), ("env", "env"), ("volumeMounts", "extraVolumeMounts"):
        assert found[key][-1:] == given[own]
    assert spec["volumes"][-1:] == given["extraVolumes"]
    assert "--timeout=7m" in found["args"] and "--no-snapshots" not in found["args"]
    stored = objects["Secret", "warden-csi-truenas"]["data"]["driver-config-file.yaml"]
    assert base64.b64decode(stored).decode() == given["config"]
    assert "hush" not in str([item for (kind, _), item in objects.items() if kind != "Secret"])

    second = container(objects["Deployment", "warden-csi-second"])
    assert {"--backend-config=/config/nas.yaml", "--no-snapshots"} <= set(second["args"])
    monitor, service = (objects[kind, "warden-csi-second"] for kind in ("ServiceMonitor", "Service"))
    assert monitor["spec"]["selector"]["matchLabels"].items() < service["metadata"]["labels"].items()


def test_values_reach_the_classes(objects):
    for kind, key, driver, name in (("StorageClass", "storageClasses", "truenas", "chart-iscsi"),
                                    ("StorageClass", "storageClasses", "proxmox", "chart-proxmox"),
                                    ("VolumeSnapshotClass", "snapshotClasses", "truenas", "chart-copies")):
        given = CSI["drivers"][driver][key][name]
        assert all(objects[kind, name][field] == given[field]
                   for field in given.keys() - {"default", "annotations"})
    proxmox, copies = objects["StorageClass", "chart-proxmox"], objects["VolumeSnapshotClass", "chart-copies"]
    assert (proxmox["provisioner"], proxmox["volumeBindingMode"], proxmox["allowVolumeExpansion"]) == (
        "csi.proxmox.sinextra.dev", "WaitForFirstConsumer", True)
    assert copies["driver"] == "org.democratic-csi.iscsi"
    assert copies["metadata"]["annotations"] == {
        "note": "no", "snapshot.storage.kubernetes.io/is-default-class": "true"}


def test_parameters_and_a_config_become_text_and_the_agent_can_be_left_out():
    config, parameters = {"clusters": [{"region": "1.10"}]}, {"ssd": True, "diskIOPS": 2000000, "a": "b: c"}
    driver = {"config": config, "storageClasses": {"a": {"parameters": parameters}}}
    objects = render_drivers({"proxmox": driver}, controllersOnly=True)
    assert objects["StorageClass", "a"]["parameters"] == {"ssd": "true", "diskIOPS": "2000000", "a": "b: c"}
    stored = base64.b64decode(objects["Secret", "diskwarden-csi-proxmox"]["data"]["config.yaml"])
    assert yaml.safe_load(stored) == config
    assert not [kind for kind, name in objects if name in ("diskwarden", "diskwarden-events")]


def test_an_admins_own_mount_of_sys_takes_the_place_of_the_charts():
    objects = render(csi={"drivers": PLAIN}, extraVolumes=[{"name": "sys", "hostPath": {"path": "/sys"}}],
                     extraVolumeMounts=[{"name": "sys", "mountPath": "/sys"}])
    assert host_mounts(objects)["/sys"]["name"] == "sys"


def test_values_from_before_there_were_drivers_still_render():
    """As `helm upgrade --reuse-values` gives them."""
    assert render(csi=None) == render(csi={"sidecars": {"pullPolicy": "IfNotPresent"}}) == render()


@pytest.mark.parametrize("drivers, more, cause", [
    (PLAIN, {"sidecars": {"registry": "r"}}, "csi.sidecars and .* are gone.*without --reuse-values"),
    ({"truenas": {"config": "a", "sidecarSecrets": {"a": ["b"]}}}, {}, "truenas.sidecarSecrets are gone"),
    ({"truenas": {"config": "a", "namespace": "a.b"}}, {}, "/csi/drivers/truenas/namespace"),
    (PLAIN, {"kubeletDir": "kubelet"}, "/csi/kubeletDir"),
    ({}, {"controllersOnly": True}, "needs csi.drivers"),
    ({"nas": {"config": "a"}}, {}, "csi.drivers.nas.backend is required"),
    ({"truenas": {}}, {}, "csi.drivers.truenas needs either config or existingSecret"),
    ({"hetzner": {"token": "a", "existingSecret": "b"}}, {}, "needs either token or existingSecret"),
    ({"hetzner": {"config": "a"}}, {}, "hetzner.config: the back end hetzner takes a token"),
    ({**PLAIN, "nas": {"backend": "truenas", "config": "a"}}, {}, "give each its own driverName"),
    ({"proxmox": {"config": "a", "snapshotClasses": {"a": {}}}}, {}, "proxmox has no snapshots"),
    ({"proxmox": {"config": "a", "storageClasses": {"a": {"reclaimpolicy": "Retain"}}}}, {}, "reclaimpolicy"),
    ({name: {"config": "a", "storageClasses": {"a": {}}} for name in ("truenas", "proxmox")}, {},
     "storageClasses.a: there is another class"),
])
def test_a_mistake_is_refused_by_name(drivers, more, cause):
    values = {"image": {"repository": "r"}, "csi": {"drivers": drivers, **more}}
    assert re.search(cause, helm("template", CHART, values=values, status=1).stderr)
