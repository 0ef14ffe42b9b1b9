"""`diskwarden doctor` and `smoke` on pools, with a kubelet and LVM only in the last test. In the others a
script stands in for lvm, and the test for the agent and the scheduler."""
import contextlib
import json
import socket
import threading

import pytest
import yaml

import rig
from doctor_support import make_fixture, unchecked  # noqa: F401
from rig.csi import Controller
from rig.pool import DRIVER, NODE_LABEL
from rig.pool.node import SELECTED_NODE
from rig.process import TOP
from test_doctor import findings, from_outside
from test_smoke import objects, smoke, start  # noqa: F401 (a fixture)

GiB = 1 << 30
SOUND = {"state": "ready", "size": 8 * GiB, "room": GiB, "volumes": [{"name": "vol-a"}]}
GROUP, OTHER_GROUP = {"volumeGroup": "unused"}, {"volumeGroup": "other"}


@contextlib.contextmanager
def listing(state_dir, pools):
    """Answers one `list` as an agent would."""
    def answer():
        with contextlib.suppress(OSError), server.accept()[0] as client:
            while client.recv(4096):
                pass
            client.sendall(json.dumps({"answer": {"pools": pools}}).encode())

    with socket.create_server(str(state_dir / "control.sock"), family=socket.AF_UNIX) as server:
        threading.Thread(target=answer, daemon=True).start()
        yield


def on_node(pools, *arguments, listed=None, lvm="true"):
    """The report, from a mount namespace whose lvm is that script and whose /run is empty."""
    directory, programs = rig.scratch("d"), rig.scratch("programs")
    (programs / "lvm").write_text(f"#!/bin/sh\n{lvm}\n")
    (programs / "lvm").chmod(0o755)
    (directory / "config.yaml").write_text(json.dumps({"pools": pools, "kubeletDir": str(directory)}))
    script = 'mount --bind "$0" /usr/sbin && mount -t tmpfs none /run && exec "$@"'
    with contextlib.nullcontext() if listed is None else listing(directory, listed):
        return rig.run("unshare", "--mount", "sh", "-c", script, programs, rig.binary(), "doctor", "--json",
                       "--config", directory / "config.yaml", "--state-dir", directory, *arguments, status=1,
                       env={"MY_NAMESPACE": None, "KUBERNETES_SERVICE_HOST": None}).stdout


def of_pools(text, status):
    return {name: said for name, said in findings(text, status).items() if name.startswith("pool")}


def pool_class(make, name, pool="fast", **fields):
    make("StorageClass", name, provisioner=DRIVER, parameters={"pool": pool} if pool else {}, **fields)


def publish(make, storage_class, room):
    make("CSIStorageCapacity", rig.isolation.unique("room"),
         {"labels": {"csi.storage.k8s.io/drivername": DRIVER}}, apiVersion="storage.k8s.io/v1",
         storageClassName=storage_class, capacity=room, nodeTopology={"matchLabels": {NODE_LABEL: "n"}})


def test_a_sound_pool_passes_and_each_hold_fails_with_its_remedy():
    def holds(*reasons):
        return [{"reason": each, "message": f"about {each}", "remedy": f"end {each}"} for each in reasons]

    text = on_node({"good": GROUP, "bad": OTHER_GROUP}, listed=[
        {**SOUND, "name": "good", "dataRatio": 0.79, "metadataRatio": 0.69},
        {**SOUND, "name": "bad", "state": "held", "holds": holds("missing-disk", "full"),
         "volumes": [{"name": "vol-a"}, {"name": "vol-b", "holds": holds("no-pv")}]},
        {"name": "unconfigured", "state": "held", "holds": holds("missing-disk")}])
    assert of_pools(text, "fail") == {
        "pool": "bad is held (missing-disk): about missing-disk end missing-disk\n"
                "bad is held (full): about full end full\n"
                "unconfigured is held (missing-disk): about missing-disk end missing-disk\n",
        "pool-volume": "vol-b in the pool bad is held (no-pv): about no-pv end no-pv\n"}
    passed = of_pools(text, "ok")
    assert passed.keys() == {"pool", "pool-lvm"} and not of_pools(text, "warn")
    assert passed["pool"].startswith("good has 8") and "bad" not in passed["pool"]


@pytest.mark.parametrize("row, words", [
    ({"dataRatio": 0.81}, "data of fast is 81% full"),
    ({"metadataRatio": 0.71}, "metadata of fast is 71% full"),
    ({"room": 0}, "no room"),
    ({"state": "absent", "note": "sdb is left out"}, "no volume group on this node; sdb is left out"),
    ({"state": "pending"}, "has not read fast"),
    (None, "has no pool fast"),
])
def test_a_pool_that_may_soon_take_no_claims_warns(row, words):
    text = on_node({"fast": GROUP}, listed=[{**SOUND, "name": "fast", **row}] if row else [])
    assert words in of_pools(text, "warn")["pool"]
    assert not of_pools(text, "fail") and "pool" not in of_pools(text, "ok")


def test_the_host_needs_a_recent_lvm_and_udevs_database():
    selectors = {"deviceSelectors": [{"udevProperties": {"ID_SERIAL": "none"}}]}
    text = on_node({"fast": selectors}, "--standalone",
                   lvm="echo \"unrecognized option '--devices'\" >&2; exit 3")
    failed = findings(text, "fail")
    assert "install lvm2 2.03.12" in failed["pool-lvm"] and "udevProperties" in failed["udev"]
    assert "running agent" in unchecked(text)["pool"]


def test_the_rights_of_pools_are_those_of_the_manifest(cluster, node, make):
    def report():
        token = cluster.new_token("diskwarden-host", "kube-system")
        return on_node({"fast": GROUP, "idle": OTHER_GROUP}, "--node-name", node.name,
                       "--kubeconfig", cluster.kubeconfig({"token": token}))

    with contextlib.ExitStack() as stack:
        def apply(name):
            cluster.kubectl("create", f"--filename={TOP / 'systemd' / name}")
            stack.callback(cluster.kubectl, "delete", f"--filename={TOP / 'systemd' / name}",
                           "--ignore-not-found")

        apply("rbac.yaml")
        text = report()
        said = findings(text, "fail")["rights"] + findings(text, "warn")["rights"]
        for role in yaml.safe_load_all((TOP / "systemd/rbac-pools.yaml").read_text()):
            for rule in role.get("rules", []):
                for resource in set(rule["resources"]) - {"csinodes"}:
                    assert f"resources: [{resource}], verbs: [{', '.join(rule['verbs'])}]" in said

        apply("rbac-pools.yaml")
        make("StorageClass", "here", provisioner=DRIVER, parameters={"Pool": "Fast"})
        make("StorageClass", "odd", provisioner=DRIVER, parameters={"pool": "fast", "stripes": "2"})
        pool_class(make, "elsewhere", "slow")
        text = rig.wait_for(lambda: "rights" in findings(now := report(), "ok") and now, "the roles to apply")
    assert "there is no CSIDriver" in findings(text, "fail")["pool-driver"]
    assert "odd has the parameter stripes" in text
    assert "here names the pool fast" in findings(text, "ok")["pool-class"]
    assert "elsewhere names the pool slow" in findings(text, "skip")["pool-class"]
    assert "names the pool idle" in findings(text, "warn")["pool-class"]
    assert "doctor --cluster" in unchecked(text)["pool-controller"]


def test_the_driver_the_classes_and_the_controller_are_checked_from_outside(cluster, make):
    def report(*arguments):
        return from_outside(cluster, "--json", *arguments, status=1)

    cluster.delete("lease", "pool-diskwarden-io", "default")
    assert not [check for check in json.loads(report())["checks"] if check["name"].startswith("pool")]

    for name, pool in ("roomy", "fast"), ("full", "small"), ("typo", "fats"), ("bare", None):
        pool_class(make, name, pool)
    for name, room in ("roomy", "1Gi"), ("roomy", "3Gi"), ("full", "0"):
        publish(make, name, room)
    make("CSIDriver", DRIVER, spec={"attachRequired": True})
    text = report()
    failed, warned = of_pools(text, "fail"), of_pools(text, "warn")["pool-class"]
    assert "attachRequired: true" in failed["pool-driver"] and "bare lacks" in failed["pool-class"]
    assert "no controller holds" in failed["pool-controller"]
    assert "fats, which no node has" in warned and "small, in which no node has room" in warned
    assert "on 2 nodes, and room for a claim of 3" in of_pools(text, "ok")["pool-class"]

    cluster.delete("csidriver", DRIVER)
    make("CSIDriver", DRIVER, spec={"attachRequired": False, "storageCapacity": True})
    with Controller("pool", kubeconfig=cluster.admin_kubeconfig, endpoint=False,
                    args=["--namespace=default"]) as controller:
        controller.wait_for(controller.roles, "its Lease")
        assert of_pools(report(), "ok").keys() == {"pool-driver", "pool-class", "pool-controller"}


@pytest.mark.slow
def test_a_lease_that_nobody_renews_is_no_controller(cluster, make):
    pool_class(make, "fast")
    cluster.delete("lease", "pool-diskwarden-io", "default")
    make("Lease", "pool-diskwarden-io", spec={"holderIdentity": "dead", "leaseDurationSeconds": 15})
    hurried = from_outside(cluster, "--json", "--timeout=2s", status=1)
    assert "before the Lease" in unchecked(hurried)["pool-controller"]
    patient = from_outside(cluster, "--json", status=1)
    assert "no controller renews" in findings(patient, "fail")["pool-controller"]


def test_smoke_names_a_missing_pool_a_lack_of_room_and_a_missing_controller(cluster, make):
    def cause(*arguments):
        report = json.loads(smoke(cluster, "cut", "--image=none", "--timeout=3s", "--json", *arguments))
        assert report["cleanedUp"]
        return report["cause"]

    pool_class(make, "cut")
    assert cause()["reason"] == "no-pool"
    publish(make, "cut", "64Mi")
    short = cause()
    assert short["reason"] == "no-room" and "the most that one has is 64" in short["message"]
    assert cause("--size=64Mi")["reason"] == "no-controller"
    assert not objects(cluster, ("pvc", "job"))


def test_smoke_names_the_node_whose_agent_is_silent(cluster, node, make, start):  # noqa: F811
    pool_class(make, "cut", volumeBindingMode="WaitForFirstConsumer")
    cluster.patch("node", node.name, {"metadata": {"labels": {NODE_LABEL: node.name}}})
    make("CSINode", node.name, spec={"drivers": [{"name": DRIVER, "nodeID": node.name}]})
    with Controller("pool", kubeconfig=cluster.admin_kubeconfig, endpoint=False) as controller:
        controller.wait_for(controller.roles, "its Lease")
        run = start("--storage-class=cut", "--timeout=6s")
        cluster.patch("pvc", run.made, {"metadata": {"annotations": {SELECTED_NODE: node.name}}})
        run.wait_log(f"FAILED: the agent on node {node.name} has made no volume")
        assert run.wait_exit() == 1


@pytest.mark.kubelet
def test_an_installed_pool_passes_doctor_and_smoke(helm_release):
    csi = helm_release("pool")
    csi.install(csi.values(storageClasses={"fast": {"reclaimPolicy": "Retain"}}))
    report = json.loads(smoke(csi.cluster, "fast", "--size=32Mi", "--timeout=170s", "--json", status=0))
    assert report["node"] == csi.kubelet.node_name and not csi.site.leftovers()

    text = from_outside(csi.cluster, "--json", status=0)
    assert of_pools(text, "ok").keys() == {"pool-driver", "pool-class", "pool-controller"}
    agent, = csi.pods("agent")
    container = agent["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    text = csi.kubelet.guest.run(["ctr", "--namespace=k8s.io", "tasks", "exec", "--exec-id=doctor", container,
                                  "diskwarden", "doctor", "--json"], check=False).stdout
    assert of_pools(text, "ok").keys() == {"pool", "pool-lvm", "pool-driver", "pool-class"}, text
    assert not findings(text, "fail") and "rights" in findings(text, "ok"), text

    report = json.loads(smoke(csi.cluster, "fast", "--size=1Ti", "--timeout=9s", "--json"))
    assert report["cause"]["reason"] == "no-room"
    csi.check_pods()
