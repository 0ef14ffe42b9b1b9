"""`diskwarden smoke`. The shared cluster has no scheduler, so there no pod ever starts."""
import json
import signal

import pytest

import rig
from test_kubelet import deployment  # noqa: F401 (a fixture)

LABEL = "diskwarden.io/smoke"


def smoke(cluster, storage_class, *arguments, status=1):
    return rig.run_binary("diskwarden", "smoke", "--storage-class", storage_class, *arguments, status=status,
                          env={"KUBECONFIG": cluster.admin_kubeconfig}).stdout


def objects(cluster, kinds=("pvc", "job", "pod")):
    return {(kind, item["metadata"]["name"]) for kind in kinds
            for item in cluster.list(kind, labelSelector=LABEL)}


@pytest.fixture
def start(cluster, node):
    """Starts a run that waits for a volume, and returns it once it has its Job."""
    runs = []

    def start_one(*arguments):
        run = rig.Daemon("smoke")
        runs.append(run)
        run.spawn([rig.binary(), "smoke", "--storage-class", node.storage_class, "--image=none",
                   "--timeout=10m", "--volume-mode=block", "--kubeconfig", cluster.admin_kubeconfig,
                   *arguments])
        run.made = run.wait_log(r"Made claim and Job default/(\S+):")[1]
        return run

    yield start_one
    for run in runs:
        run.kill()
        rig.check_sanitizers(run.logs())
    for kind, name in objects(cluster):
        cluster.delete(kind, name, force=True)


@pytest.mark.parametrize("arguments, complaint", [
    ([], "--storage-class is missing"),
    (["--storage-class=a", "--timeout=soon"], "--timeout"),
    (["--storage-class=a", "--volume-mode=raw"], "--volume-mode"),
    (["--storage-class=a", "--size=1Ki"], "at least 1Mi"),
    (["--storage-class=a"], "there is no kubeconfig at /nonexistent/.kube/config"),
])
def test_bad_usage(arguments, complaint):
    env = {"HOME": "/nonexistent", "KUBECONFIG": None, "KUBERNETES_SERVICE_HOST": None}
    assert complaint in rig.run_binary("diskwarden", "smoke", *arguments, status=2, env=env).stderr


def test_the_cluster_is_found_as_kubectl_finds_it(cluster, node, tmp_path):
    def report(*arguments, **env):
        arguments += "--json", "--volume-mode=Block", "--storage-class", node.storage_class
        return json.loads(rig.run_binary("diskwarden", "smoke", *arguments, status=1, env=env).stdout)

    whole = json.loads(cluster.admin_kubeconfig.read_text())
    home = tmp_path / ".kube"
    home.mkdir()
    (home / "config").write_text(json.dumps(whole))
    assert report(HOME=tmp_path, KUBECONFIG=None)["cause"]["reason"] == "no-image"

    # The first file to have an entry wins, and its paths start at its own directory.
    (home / "key").write_bytes(cluster.admin_key.read_bytes())
    (home / "user").write_text(json.dumps({"users": [
        {"name": "rig", "user": {"client-certificate": str(cluster.admin_cert), "client-key": "key"}}]}))
    whole["users"][0]["user"] = {"token": "wrong"}
    whole["contexts"].append({"name": "b", "context": {"cluster": "rig", "user": "rig", "namespace": "no"}})
    (tmp_path / "rest").write_text(json.dumps(whole))
    files = f"{tmp_path}/missing:{home}/user::{tmp_path}/rest"
    found = report("--context=b", "--image=none", KUBECONFIG=files)
    assert 'namespaces "no" not found' in found["cause"]["message"]


def test_a_class_that_does_not_exist(cluster):
    assert "FAILED: StorageClass absent does not exist\n  To fix: " in smoke(cluster, "absent")


@pytest.mark.slow
def test_only_an_aborted_run_is_swept_and_a_signal_cleans_up(cluster, start):
    aborted = start()
    aborted.kill()
    copy = cluster.get("pvc", aborted.made)
    copy["metadata"] = {"name": "diskwarden-smoke-copy", "labels": copy["metadata"]["labels"],
                        "annotations": copy["metadata"]["annotations"]}
    cluster.create(copy)
    first, second = start(), start()

    rig.wait_for(lambda: aborted.made not in {name for _, name in objects(cluster)}, "the leftovers to go")
    living = {(kind, run.made) for kind in ("pvc", "job") for run in (first, second)}
    rig.holds_for(lambda: objects(cluster, ("pvc", "job")) == living | {("pvc", "diskwarden-smoke-copy")},
                  "all else stays", seconds=2)
    assert f"Removed {aborted.made}, which an aborted run left" in first.logs() + second.logs()

    for run, number in (first, signal.SIGINT), (second, signal.SIGTERM):
        run.signal(number)
        assert run.wait_exit() == 1
        assert "FAILED: the test was interrupted" in run.logs()
    rig.wait_for(lambda: objects(cluster) == {("pvc", "diskwarden-smoke-copy")}, "their objects to go")


def test_a_class_with_no_volume_is_explained(cluster, node):
    text = smoke(cluster, node.storage_class, "--image=none", "--volume-mode=Block", "--timeout=12s")
    assert f"FAILED: class {node.storage_class} has no PersistentVolume" in text
    assert "Pending, volume not chosen" in text and "WaitForFirstConsumer" in text
    assert not objects(cluster, ("pvc", "job"))


def test_a_server_that_falls_silent_is_the_cause(cluster, start):
    admin = {"client-certificate": str(cluster.admin_cert), "client-key": str(cluster.admin_key)}
    with cluster.proxy() as proxy:
        run = start("--timeout=6s", "--kubeconfig", cluster.kubeconfig(admin, proxy.url))
        proxy.silence()
        run.wait_log("FAILED: cannot follow the claim and the pod: API server")
        proxy.cut()
        assert run.wait_exit() == 1
    assert f"{run.made} are left" in run.logs()


@pytest.mark.kubelet
@pytest.mark.parametrize("mode", ["Block", "Filesystem"])
def test_the_example_passes(deployment, mode):  # noqa: F811
    cluster = deployment.cluster
    pv = deployment.apply({"volumeMode: Block": f"volumeMode: {mode}"})
    if mode == "Block":
        cluster.patch("pv", deployment.pv_name, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    report = json.loads(smoke(cluster, "local-disk", "--json", status=0))
    assert (report["volumeMode"], report["volume"]) == (mode, deployment.pv_name)
    assert report["image"] == deployment.kubelet.image
    assert not objects(cluster)
    if mode == "Block":
        assert deployment.disk.read(4096).startswith(f"{report['name']}\n".encode() * 100)
        note, = report["notes"]
        assert "Retain" in note
        cluster.kubectl("patch", "pv", deployment.pv_name, "-p", note.split("'")[1])
    deployment.wait_replaced(pv)


@pytest.mark.kubelet
def test_a_volume_that_cannot_be_written_is_explained(deployment):  # noqa: F811
    cluster = deployment.cluster
    deployment.deploy({"volumeMode: Block": "volumeMode: Filesystem"})
    deployment.kubelet.mount(deployment.disk.name, deployment.disk.mkfs())
    cluster.wait_phase("pv", deployment.pv_name, "Available")
    cluster.patch("pv", deployment.pv_name, {"spec": {"mountOptions": ["ro"]}})
    report = json.loads(smoke(cluster, "local-disk", "--json"))
    assert report["cause"]["reason"] == "job-failed" and "cannot write" in report["cause"]["message"]
    claim, _, pod = report["objects"]
    assert claim["status"] == f"Bound, volume {deployment.pv_name}"
    assert "Read-only file system" in pod["containers"][0]["log"]
    assert report["cleanedUp"] and not objects(cluster)
