"""What the chart renders for pools. test_chart.py lints every value and shows it to the API server."""
import json

import pytest
import yaml

from rig.chart import CHART, every_value, helm, render
from rig.process import TOP
from test_chart import MAIN_JOB, check_config, host_mounts, pod, rights

DRIVER, CONTROLLER = "pool.diskwarden.io", "diskwarden-csi-pool"
POOLS = {"fast": {"deviceSelectors": [{"transport": "nvme"}]}}


@pytest.fixture(scope="module")
def plain():
    return render(pools=POOLS)


def classes(objects):
    return {name: item for (kind, name), item in objects.items() if kind == "StorageClass"}


def test_a_pool_adds_no_container_to_a_node(plain):
    assert [name for kind, name in plain if kind == "DaemonSet"] == ["diskwarden"]
    spec = pod(plain["DaemonSet", "diskwarden"])
    assert len(spec["containers"]) == 1 and "initContainers" not in spec and spec["hostPID"]
    assert host_mounts(plain)["/var/lib/kubelet"]["mountPropagation"] == "Bidirectional"


def test_a_pool_gets_a_class_that_waits_for_the_scheduler(plain):
    (name, made), = classes(plain).items()
    assert (name, made["provisioner"], made["parameters"]) == ("fast", DRIVER, {"pool": "fast"})
    assert (made["volumeBindingMode"], made["allowVolumeExpansion"]) == ("WaitForFirstConsumer", True)
    spec = plain["CSIDriver", DRIVER]["spec"]
    assert (spec["storageCapacity"], spec["attachRequired"]) == (True, False)


def test_values_reach_the_classes_and_the_agent():
    objects = render(pools=every_value()["pools"])
    assert {name: made["parameters"] for name, made in classes(objects).items()} == {
        "chart-kept": {"pool": "chart-cut", "csi.storage.k8s.io/fstype": "xfs"},
        "chart-shared": {"pool": "chart-shared"}}
    assert objects["StorageClass", "chart-kept"]["reclaimPolicy"] == "Retain"
    copies = objects["VolumeSnapshotClass", "chart-cut-copies"]
    assert (copies["driver"], copies["deletionPolicy"]) == (DRIVER, "Retain")

    read = check_config(objects["ConfigMap", "diskwarden"])
    cut, shared = read["pools"].values()
    assert (cut["thin"], cut["overcommit"], cut["deviceSelectors"]) == (
        True, 1.5, [{"transport": ["nvme"], "minSize": "100Gi"}])
    assert shared == {"volumeGroup": "vg0", "thin": False, "wipeMethod": "zero", "wipeVerify": "full",
                      "wipeRateLimit": "200000000/s"}
    assert "csiDrivers" not in read


@pytest.mark.parametrize("values", [{"config": {"pools": POOLS}},
                                    {"pools": {"fast": {**POOLS["fast"], "storageClasses": {}}}}])
def test_the_classes_can_be_left_to_the_admin(plain, values):
    assert render(**values) == {key: item for key, item in plain.items() if key != ("StorageClass", "fast")}


def test_the_controller_has_no_secret_and_can_neither_make_nor_delete_a_pv(plain):
    spec = pod(plain["Deployment", CONTROLLER])
    container, = spec["containers"]
    assert container["args"][:2] == ["controller", "--backend=pool"]
    assert not [each for each in container["args"] if each.startswith(("--backend-config", "--driver-name"))]
    assert container["securityContext"]["runAsNonRoot"] and "volumes" not in spec
    granted = rights(plain, CONTROLLER)
    assert {verb for _, resource, verb in granted if resource == "persistentvolumes"} == {
        "get", "list", "watch", "patch"}
    assert "secrets" not in {resource for _, resource, _ in granted | rights(plain, "diskwarden")}


def test_an_agent_on_a_host_has_the_rights_of_one_in_a_pod(plain):
    shipped = yaml.safe_load_all((TOP / "systemd/rbac-pools.yaml").read_text())
    on_host = rights({(item["kind"], item["metadata"]["name"]): item for item in shipped}, "diskwarden-host")
    moved = {("storage" if namespace else None, *right) for namespace, *right in on_host}
    assert rights(plain, "diskwarden") == MAIN_JOB | moved


def test_for_agents_on_hosts_the_chart_gives_the_controller_and_the_classes(plain):
    objects = render(pools={"fast": {}}, csi={"controllersOnly": True})
    for key in ("Deployment", CONTROLLER), ("StorageClass", "fast"), ("CSIDriver", DRIVER):
        assert objects[key] == plain[key]
    assert {kind for kind, _ in objects}.isdisjoint({"DaemonSet", "ConfigMap"})


def test_values_from_before_there_were_pools_still_render():
    assert render(pools=None) == render() and ("CSIDriver", DRIVER) not in render()


def test_the_notes_say_what_is_taken(cluster):
    def notes(**values):
        done = helm("install", "notes", CHART, "--dry-run=client", "--output=json",
                    f"--kubeconfig={cluster.admin_kubeconfig}",
                    values={"image": {"repository": "r"}, **values})
        return json.loads(done.stdout)["info"]["notes"]

    assert "no disk is taken" in notes()
    said = notes(pools=POOLS)
    assert "needs lvm2" in said and "diskwarden smoke --storage-class fast\n" in said
    assert "no disk is taken" not in said and "--backend-config" not in said


def one_pool(**keys):
    return {"pools": {"a": {"volumeGroup": "vg", **keys}}}


def two_pools(**keys):
    return {"pools": {name: {"volumeGroup": name, **keys} for name in "ab"}}


@pytest.mark.parametrize("values, cause", [
    ({"pools": ["fast"]}, "/pools"),
    ({"pools": {"Fast_1": {"volumeGroup": "vg"}}}, "Fast_1"),
    ({"pools": {"a": {"thin": True}}}, "pools.a needs either deviceSelectors or volumeGroup"),
    (one_pool(deviceSelectors=[{"path": "/dev/sdb"}]), "pools.a needs either deviceSelectors or volumeGroup"),
    (one_pool(thinn=True), "thinn"),
    (one_pool(reclaimPolicy="Retain"), "reclaimPolicy"),
    (one_pool(storageClasses={"c": {"reclaimpolicy": "Retain"}}), "reclaimpolicy"),
    (one_pool(storageClasses={"c": {"parameters": {"pool": "b"}}}), "c.parameters.pool names another pool"),
    (two_pools(storageClasses={"c": {}}), "pools.b.storageClasses.c: there is another class"),
    (two_pools(snapshotClasses={"c": {}}), "pools.b.snapshotClasses.c: there is another class"),
    ({**one_pool(), "storageClasses": {"a": {"hostDir": "/mnt/a"}}}, "storageClasses.a: there is another"),
    ({**one_pool(), "config": {"Pools": POOLS}}, "pools and config.pools are both given"),
    ({"csi": {"drivers": {"pool": {}}}}, "give pools as the value pools"),
    ({"csi": {"drivers": {"lvm": {"backend": "pool"}}}}, "/csi/drivers/lvm/backend"),
])
def test_a_mistake_is_refused_by_name(values, cause):
    assert cause in helm("template", CHART, values={"image": {"repository": "r"}, **values}, status=1).stderr
