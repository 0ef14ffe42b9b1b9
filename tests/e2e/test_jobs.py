"""Cleaning Jobs under the real Job controller. No kubelet runs here: the tests say how each pod ends."""
import pytest

import rig
from job_support import OLD_VERBS, Scene
from rig.node import HOSTNAME
from volumes import has_secret, set_policy, wait_state
from wiping import OWN_RUN


@pytest.fixture
def scene(cluster, agent, disks):
    return Scene(cluster, agent, disks.make())


@pytest.mark.parametrize("verbs", [OLD_VERBS, ["list", "create", "delete"]], ids=["old", "no-watch"])
def test_few_rights_are_enough(scene, verbs):
    scene.allow(verbs)
    scene.release()
    scene.succeed(scene.wait_pod())
    assert not scene.disk.is_zero(), "the agent itself must leave the disk alone"
    assert scene.warden.metrics().value("local_volume_provisioner_persistentvolume_delete_total",
                                        type="job") == 1


def test_a_pod_never_goes_to_another_node_with_the_same_hostname(scene, cluster, node, make_node):
    """The agent's own node is tainted, so the scheduler would prefer the twin."""
    twin = make_node(labels={HOSTNAME: node.labels[HOSTNAME]})
    cluster.patch("node", twin.name, {"spec": {"taints": []}})
    cluster.patch("node", f"{twin.name}/status", {"status": {"allocatable": {"pods": "10"}}})
    cluster.patch("node", node.name, {"spec": {"taints": [{"key": "busy", "effect": "NoSchedule"}]}})
    scene.allow()
    scene.release()
    name = scene.wait_pod()
    scheduler = cluster.start_scheduler()
    try:
        rig.wait_for(lambda: cluster.get("pod", name, scene.namespace)["status"].get("conditions"),
                     "the scheduler's verdict")
    finally:
        scheduler.kill()
    assert "nodeName" not in cluster.get("pod", name, scene.namespace)["spec"]


def test_the_receipt_of_a_quick_wipe_claims_no_reading_of_blocks(scene):
    scene.allow()
    quick = {"blockCleanerCommand": None, "wipeMethod": "quick", "wipeVerify": "full"}
    scene.warden.configure(settings=quick)
    scene.release()
    scene.succeed(scene.wait_pod())
    receipt, = rig.wait_for(lambda: scene.warden.json("receipts"), "the receipt")
    assert (receipt["method"], receipt["verification"]["level"]) == ("quick", "signatures")


def test_without_rights_the_disk_is_held_until_they_are_given(scene):
    scene.release()
    scene.wait_failure('cannot list resource "jobs"')
    scene.allow()
    scene.succeed(scene.wait_pod())


def test_without_an_image_the_disk_is_held(scene):
    scene.allow()
    scene.warden.env["JOB_CONTAINER_IMAGE"] = None
    scene.release()
    scene.wait_failure("JOB_CONTAINER_IMAGE is not")
    assert not scene.job()


@pytest.mark.parametrize("pods, cause", [(True, "its pod failed: Evicted for a test"),
                                         (False, "needs the right to list pods")])
def test_a_failure_is_explained_and_tried_again(scene, pods, cause):
    scene.allow(pods=pods)
    scene.release()
    first = scene.wait_pod()
    scene.end(first, "Failed", message="Evicted for a test")
    scene.wait_failure(cause)
    scene.succeed(scene.wait_pod(after=first))


def test_a_job_that_someone_deletes_is_no_success(scene):
    scene.allow()
    scene.release()
    first = scene.wait_pod()
    scene.cluster.delete("job", scene.name, scene.namespace)
    scene.wait_failure("deleted before it finished")
    scene.succeed(scene.wait_pod(after=first))


def test_a_pod_that_never_starts_is_reported(scene, cluster):
    scene.allow()
    scene.warden.env["JOB_CONTAINER_IMAGE"] = None
    scene.release()
    scene.wait_failure("JOB_CONTAINER_IMAGE is not")
    cluster.stop_controller_manager()  # So that the test can give the Job its start time.
    scene.warden.env["JOB_CONTAINER_IMAGE"] = "absent"
    scene.warden.restart()
    rig.wait_for(scene.job, "the Job")
    cluster.patch("job", f"{scene.name}/status",
                  {"status": {"startTime": "2020-01-01T00:00:00Z", "active": 1, "ready": 0}}, scene.namespace)
    rig.wait_for(lambda: "deletionTimestamp" in scene.job()["metadata"], "the Job to be given up")
    cluster.start_controller_manager()
    scene.wait_failure("did not start within 10 minutes")


def test_a_job_that_ended_while_the_agent_was_dead_counts(scene):
    scene.allow()
    scene.release()
    pod = scene.wait_pod()
    scene.warden.kill()
    scene.end(pod, "Succeeded")
    rig.wait_for(lambda: scene.job()["status"].get("completionTime"), "the Job to be complete")
    scene.warden.start()
    scene.warden.wait_pv("a", after=scene.pv)
    assert not scene.job()


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_job_is_removed_when_the_volume_is_retained(scene, cluster, restart):
    scene.allow()
    scene.release()
    scene.wait_pod()
    if restart:
        scene.warden.kill()
    cluster.patch("pv", scene.pv["metadata"]["name"], {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    if restart:
        scene.warden.start()
    rig.wait_for(lambda: not scene.job(), "the Job to be removed")
    rig.wait_for(lambda: scene.warden.json("list")["volumes"][0]["state"] == "retained", "a retained volume")
    assert not cluster.list("pod", scene.namespace)
    scene.assert_not_offered()


def test_turning_jobs_off_removes_the_job_before_the_agent_wipes(scene):
    scene.allow()
    scene.release()
    scene.wait_pod()
    scene.warden.stop()
    scene.warden.configure({"useJobForCleaning": False})
    scene.warden.start()
    scene.warden.wait_pv("a", after=scene.pv)
    assert scene.disk.is_zero() and not scene.job()


def test_a_job_that_can_no_longer_be_seen_holds_its_disk(scene, cluster):
    scene.allow()
    scene.release()
    scene.wait_pod()
    scene.warden.stop()
    for kind in "rolebinding", "role":
        cluster.delete(kind, "jobs", scene.namespace)
    scene.warden.configure({"useJobForCleaning": False})
    scene.warden.args += ["--discovery-period", "200ms"]
    scene.warden.start()
    scene.wait_failure("may still run")
    assert not scene.disk.is_zero()
    scene.allow()
    scene.warden.wait_pv("a", after=scene.pv)
    assert scene.disk.is_zero() and not scene.job()


def test_the_old_provisioners_job_is_replaced_even_if_it_succeeded(scene, cluster):
    scene.allow()
    cluster.create({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": scene.name, "namespace": scene.namespace},
        "spec": {"template": {"spec": {"restartPolicy": "OnFailure",
                                       "containers": [{"name": "cleaner", "image": "old"}]}}}})
    old = scene.wait_pod()
    scene.end(old, "Succeeded")
    rig.wait_for(lambda: scene.job()["status"].get("completionTime"), "the old Job to be complete")
    scene.release()
    pod = scene.wait_pod(after=old)
    assert not cluster.get("pod", old, scene.namespace)
    scene.succeed(pod)


def test_a_job_erases_only_on_the_word_of_a_running_agent(scene, cluster):
    """Its pod starts late, when the agent is down and an admin has rescued the volume."""
    scene.allow()
    scene.release()
    scene.wait_pod()
    container, = scene.job()["spec"]["template"]["spec"]["containers"]
    argv = [*OWN_RUN, scene.warden.binary, *container["command"][1:]]
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    scene.warden.kill()
    set_policy(scene.warden, scene.pv, "Retain")
    pod = rig.Daemon("job")
    pod.spawn(argv, env)
    try:
        rig.holds_for(lambda: has_secret(scene.disk), "the data stays")
        wait_state(scene.warden.start(), "a", "retained")
        assert has_secret(scene.disk)
    finally:
        pod.kill()

    set_policy(scene.warden, scene.pv, "Delete")
    container, = rig.wait_for(scene.job, "another Job")["spec"]["template"]["spec"]["containers"]
    rig.run(*argv, env={variable["name"]: variable["value"] for variable in container["env"]})
    assert scene.disk.is_zero()
