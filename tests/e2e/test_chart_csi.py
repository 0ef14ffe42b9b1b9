"""What the chart renders for CSI drivers. test_chart.py lints every value and shows it to the API server."""
import base64
import re
from urllib.request import urlopen

import pytest
import yaml

import rig
from rig.chart import CHART, every_value, helm, render
from rig.csi import Controller
from test_chart import check_config, grants, pod, rights
from test_doctor_backend import site  # noqa: F401 (a fixture)

CSI = every_value()["csi"]
SIDECARS = {"registry": "host.example/sig-storage"}
PLAIN = {"truenas": {"existingSecret": "nas"}, "proxmox": {"existingSecret": "proxmox-csi-plugin"},
         "hetzner": {"existingSecret": "hcloud"}}


def render_drivers(drivers, **more):
    return render(csi={"drivers": drivers, "sidecars": SIDECARS, **more})


@pytest.fixture(scope="module")
def objects():
    return render(**every_value())


@pytest.fixture(scope="module")
def plain():
    return render_drivers(PLAIN)


def containers(deployment):
    return {each["name"]: each for each in pod(deployment)["containers"]}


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
    spec, selector, found = pod(deployment), deployment["spec"]["selector"], containers(deployment)
    assert deployment["spec"]["replicas"] == 2
    assert spec["topologySpreadConstraints"][0]["labelSelector"] == selector
    assert plain["PodDisruptionBudget", name]["spec"]["selector"] == selector
    assert plain["Service", name]["spec"]["selector"] == selector["matchLabels"]
    assert not any("hostPath" in volume for volume in spec["volumes"])
    for container in found.values():
        assert container["securityContext"]["runAsNonRoot"] and container["livenessProbe"]
    assert len({each["ports"][0]["containerPort"] for each in found.values()}) == len(found)

    del found["controller"]
    assert found.keys() - {"provisioner", "attacher", "resizer"} == (
        {"snapshotter"} if backend == "truenas" else set())
    for sidecar, container in found.items():
        assert container["image"].startswith(f"host.example/sig-storage/csi-{sidecar}:v")
        assert "--leader-election" in container["args"]
        assert [mount["name"] for mount in container["volumeMounts"]] == ["socket"]
    assert ("--enable-capacity" in found["provisioner"]["args"]) == (backend == "proxmox")


def test_rights_follow_the_back_end(plain, objects):
    truenas, proxmox, hetzner = (rights(plain, f"diskwarden-csi-{backend}") for backend in PLAIN)
    assert proxmox - hetzner == grants(
        "storage", csistoragecapacities="get list watch create update delete", pods="get", replicasets="get")
    assert hetzner - truenas == grants(None, nodes="list watch")
    assert all(resource.startswith("volumesnapshot") for _, resource, _ in truenas - hetzner)
    assert "secrets" not in {resource for _, resource, _ in truenas | proxmox}
    assert rights(objects, "warden-csi-truenas") - truenas == grants("default", secrets="get")
    assert objects["Role", "warden-csi-truenas:secrets"]["rules"][0]["resourceNames"] == ["expand", "publish"]
    assert rights(objects, "theirs") == truenas & hetzner and ("ServiceAccount", "theirs") not in objects


def test_values_reach_the_controllers(objects):
    deployment, given = objects["Deployment", "warden-csi-truenas"], CSI["drivers"]["truenas"]
    spec, found = pod(deployment), containers(deployment)
    metadata = deployment["spec"]["template"]["metadata"]
    assert deployment["spec"]["replicas"] == 3 and spec["imagePullSecrets"] == [{"name": "pull"}]
    for key in "nodeSelector", "tolerations", "affinity", "priorityClassName":
        assert spec[key] == CSI["controller"][key]
    assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("csi", "1")
    assert found["controller"]["resources"] == CSI["controller"]["resources"]
    for key, own in ("args", "extraArgs"), ("env", "env"), ("volumeMounts", "extraVolumeMounts"):
        assert found["controller"][key][-1:] == given[own]
    assert spec["volumes"][-1:] == given["extraVolumes"]
    assert found["provisioner"]["image"] == "host.example/provisioner:6.10"
    assert {"--v=4", "--timeout=7m"} <= set(found["provisioner"]["args"])
    assert found["attacher"]["image"] == "host.example:5000/sig-storage/csi-attacher:v4"
    assert found["attacher"]["resources"] == CSI["sidecars"]["resources"]
    assert found["attacher"]["imagePullPolicy"] == "Always"
    stored = objects["Secret", "warden-csi-truenas"]["data"]["driver-config-file.yaml"]
    assert base64.b64decode(stored).decode() == given["config"]
    assert "hush" not in str([item for (kind, _), item in objects.items() if kind != "Secret"])

    second = containers(objects["Deployment", "warden-csi-second"])
    assert "--backend-config=/config/nas.yaml" in second["controller"]["args"] and "snapshotter" not in second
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


def test_the_controller_starts_as_rendered_and_the_notes_check_it(site):  # noqa: F811
    """Its volumes are directories below a scratch one."""
    options = site.controller_options
    env = dict(options.get("env", {}), KUBECONFIG=None, KUBERNETES_SERVICE_HOST=None, HOME="/nonexistent")
    given = {"token": env.pop("HCLOUD_TOKEN") + "\n"} if "env" in options else {
        "config": options["config"].read_text()}
    objects, name = render_drivers({site.backend: given}), f"diskwarden-csi-{site.backend}"
    found, root = containers(objects["Deployment", name]), rig.scratch("pod")
    mounts = {each["name"]: root / each["mountPath"][1:] for each in found["controller"]["volumeMounts"]}
    for directory in mounts.values():
        directory.mkdir(parents=True)
    for key, text in objects["Secret", name]["data"].items():
        (mounts["config"] / key).write_bytes(base64.b64decode(text))
    env.update({each["name"]: each.get("value", site.node_name) for each in found["controller"]["env"]})

    def rooted(arguments):
        return [re.sub(r"([= ](?:unix://)?)/", rf"\1{root}/", each) for each in arguments]

    address, = (each.partition("=")[2] for each in rooted(found["provisioner"]["args"]) if "address" in each)
    controller = Controller(site.backend, env=env, socket_path=address)
    controller.argv = [rig.binary(), *rooted(found["controller"]["args"])]
    controller.port = found["controller"]["ports"][0]["containerPort"]
    with controller:
        assert ("CSIDriver", controller.call("GetPluginInfo")["name"]) in objects
        assert controller.call("ListVolumes")["entries"] == []
        for probe in "livenessProbe", "readinessProbe":
            path = found["controller"][probe]["httpGet"]["path"]
            assert urlopen(f"http://127.0.0.1:{controller.port}{path}").status == 200

    notes = helm("install", "diskwarden", CHART, "--dry-run=client", values={
        "image": {"repository": "r"}, "csi": {"drivers": {site.backend: given}, "sidecars": SIDECARS}}).stdout
    command, = rooted(re.findall(rf"exec deployment/{name} -- (.*)", notes))
    assert re.search(r"ok +backend", rig.run_binary(*command.split(), env=env).stdout)


def test_values_from_before_there_were_drivers_still_render():
    """As `helm upgrade --reuse-values` gives them."""
    assert render(csi=None) == render()


@pytest.mark.parametrize("drivers, more, cause", [
    (PLAIN, {"sidecars": {}}, "csi.sidecars.registry is required"),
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
    values = {"image": {"repository": "r"}, "csi": {"drivers": drivers, "sidecars": SIDECARS, **more}}
    assert re.search(cause, helm("template", CHART, values=values, status=1).stderr)
