"""`diskwarden smoke` on a CSI class whose policy is Retain. No pod starts here, so every run fails."""
import json
import signal
import types

import pytest

import rig
from doctor_support import make_fixture, pv_spec, site_fixture  # noqa: F401
from rig.chart import controller_account
from rig.csi import Controller
from test_doctor_backend import create_volume
from test_smoke import objects, start  # noqa: F401 (a fixture)

pytestmark = pytest.mark.parametrize("site", ["truenas"], indirect=True)


@pytest.fixture
def driver(cluster, site, make, csi_controller):
    """`controller` takes CSI calls. `loops` is one that serves claims, once it is entered."""
    make("StorageClass", "remote", provisioner=site.driver_name, reclaimPolicy="Retain")
    with controller_account(cluster, site.backend) as kubeconfig:
        yield types.SimpleNamespace(
            site=site, make=make, controller=csi_controller(site.backend, **site.controller_options),
            loops=Controller(site.backend, kubeconfig=kubeconfig, endpoint=False,
                             args=["--namespace=kube-system"], **site.controller_options))


def bound(cluster, run):
    return cluster.wait_phase("pvc", run.made, "Bound")["spec"]["volumeName"]


def interrupt(run):
    run.signal(signal.SIGINT)
    assert run.wait_exit() == 1
    return run.logs()


def test_its_own_volume_is_deleted_and_so_is_an_aborted_runs(cluster, driver, start):  # noqa: F811
    with driver.loops:
        aborted = start("--storage-class=remote")
        first = bound(cluster, aborted)
        aborted.kill()
        run = start("--storage-class=remote")
        second = bound(cluster, run)
        assert {first, second} == set(driver.site.volumes())
        rig.wait_for(lambda: not cluster.get("pv", first), "the aborted run's PV to go")
        assert "The volume is deleted" in interrupt(run)
        assert not cluster.get("pv", second) and not driver.site.leftovers()


def test_a_volume_that_was_there_before_is_retained(cluster, driver, start):  # noqa: F811
    handle = create_volume(driver.site, driver.controller, "pvc-theirs")["volume_id"]
    driver.make("PersistentVolume", "pvc-theirs",
                {"annotations": {"pv.kubernetes.io/provisioned-by": driver.site.driver_name}},
                spec={**pv_spec(driver.site, handle), "storageClassName": "remote", "volumeMode": "Block"})
    cluster.wait_phase("pv", "pvc-theirs", "Available")
    with driver.loops:
        run = start("--storage-class=remote", "--size=1Mi")
        assert bound(cluster, run) == "pvc-theirs"
        text = interrupt(run)
        assert driver.site.volumes() == [handle]
    assert "PV pvc-theirs has the reclaim policy Retain" in text
    assert cluster.get("pv", "pvc-theirs")["spec"]["persistentVolumeReclaimPolicy"] == "Retain"


def test_a_missing_provisioner_is_explained(cluster, driver):
    report = json.loads(rig.run_binary(
        "diskwarden", "smoke", "--storage-class=remote", "--image=none", "--timeout=3s", "--json", status=1,
        env={"KUBECONFIG": cluster.admin_kubeconfig}).stdout)
    assert report["cause"]["reason"] == "provisioning"
    assert driver.site.driver_name in report["cause"]["message"]
    assert "doctor --backend" in report["cause"]["fix"] and report["cleanedUp"]
    assert not objects(cluster, ("pvc", "job"))


def test_a_failed_attachment_is_explained(cluster, node, driver, start):  # noqa: F811
    """The test stands in for the scheduler and for the attacher."""
    with driver.loops:
        run = start("--storage-class=remote", "--timeout=9s")
        pv = bound(cluster, run)
        pod, = rig.wait_for(lambda: cluster.list("pod", labelSelector=f"job-name={run.made}"), "the pod")
        name = pod["metadata"]["name"]
        cluster.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding",
                        {"metadata": {"name": name}, "target": {"name": node.name}})
        driver.make("VolumeAttachment", pv, spec={"attacher": "other.example", "nodeName": node.name,
                                                  "source": {"persistentVolumeName": pv}})
        cluster.patch("volumeattachment", f"{pv}/status", {"status": {"attachError": {"message": "no slot"}}})
        run.wait_log(f"FAILED: the volume is not attached to node {node.name}: no slot")
        cluster.delete("volumeattachment", pv)
        cluster.delete("pod", name, force=True)
        assert run.wait_exit() == 1
    assert not driver.site.leftovers()


def test_a_claim_that_the_controller_still_holds_is_explained(cluster, driver, start):  # noqa: F811
    def pulse():
        return cluster.get("pvc", run.made)["metadata"].get("annotations", {}).get("diskwarden.io/pulse")

    run, seen = start("--storage-class=remote"), set()
    cluster.patch("pvc", run.made, {"metadata": {"finalizers": ["diskwarden.io/provisioning"]}})
    run.wait_for(lambda: seen.add(pulse()) or len(seen) > 2, "the run to read its claim again")
    run.signal(signal.SIGINT)
    run.wait_for(lambda: "deletionTimestamp" in cluster.get("pvc", run.made)["metadata"], "the clean-up")
    assert "has the finalizer diskwarden.io/provisioning" in interrupt(run)
