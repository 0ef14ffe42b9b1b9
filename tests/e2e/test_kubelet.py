"""The example's DaemonSet under a real kubelet, with real pods as tenants."""
import json
import re
import signal

import pytest

import rig
from rig import waiting
from rig.example import MANIFEST

pytestmark = pytest.mark.kubelet

SECRET = "the tenant's secret"
JOB_ROLE = "---\n" + MANIFEST.with_name("job-role.yaml").read_text()
USE_JOBS = {"useJobForCleaning: |\n    false": "useJobForCleaning: |\n    true"}
CLEANER = """      blockCleanerCommand:   # others use [/scripts/shred.sh, "2"]
      - /scripts/blkdiscard.sh
"""


class Deployment:
    """The example as `kubectl apply` deploys it, with one disk."""

    name = "the pods of kube-system"

    def __init__(self, kubelet, disk):
        self.kubelet, self.cluster, self.disk = kubelet, kubelet.cluster, disk
        self.pv_name = rig.pv_name(disk.name, kubelet.node_name, "local-disk")

    def deploy(self, edits, more=""):
        """With these replacements in the manifest's text."""
        text = re.sub(r"\bIMAGE\b", f'"{self.kubelet.image}"', MANIFEST.read_text())
        for old, new in edits.items():
            assert old in text
            text = text.replace(old, new)
        self.cluster.kubectl("apply", "-f", "-", input=text + more)

    def apply(self, edits, more=""):
        """Deploys, links the disk and returns its PV."""
        self.deploy(edits, more)
        self.kubelet.link(self.disk.name, self.disk)
        return self.cluster.wait_phase("pv", self.pv_name, "Available")

    def tail(self, lines=60):
        return "\n".join(self.kubelet.pod_logs("kube-system").splitlines()[-lines:])

    def agent_pods(self):
        return self.cluster.list("pod", labelSelector="name=local-volume-provisioner")

    def cli(self, *arguments):
        pod, = self.agent_pods()
        return self.cluster.kubectl("exec", "-n", "kube-system", pod["metadata"]["name"], "--",
                                    "diskwarden", *arguments).stdout

    def wait_agent(self):
        def started():
            return any(pod["status"]["phase"] == "Running" and "started on node" in self.cluster.kubectl(
                "logs", "-n", "kube-system", pod["metadata"]["name"]).stdout for pod in self.agent_pods())

        rig.wait_for(started, "an agent to start")

    def states(self):
        return [volume["state"] for volume in json.loads(self.cli("list", "--json"))["volumes"]]

    def start_tenant(self, mode, **options):
        """A claim that names no PV, so that the scheduler chooses, and a pod that uses it."""
        self.cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
            "spec": {"storageClassName": "local-disk", "volumeMode": mode, "accessModes": ["ReadWriteOnce"],
                     "resources": {"requests": {"storage": "1Mi"}}}})
        return self.kubelet.start_pod("data", mode, **options)

    def write_secret(self, pod, mode):
        target = "of=/data bs=4096 seek=1000" if mode == "Block" else "of=/data/file"
        self.kubelet.shell(pod, f'echo "{SECRET}" | dd {target} conv=fsync')
        assert SECRET.encode() in self.disk.read()

    def release(self, pod):
        self.kubelet.delete_pod(pod)
        self.cluster.delete("pvc", "data")

    def fill_and_release(self, pv):
        """For tests that have no need of a tenant's pod."""
        claim = rig.Claim(self.cluster, pv, "data").wait_bound()
        self.disk.fill(SECRET.encode())
        claim.delete()

    def job_pods(self):
        return self.cluster.list("pod", "kube-system", labelSelector=f"job-name=cleanup-{self.pv_name}")

    def wait_job_running(self):
        return rig.wait_for(lambda: [pod for pod in self.job_pods() if pod["status"]["phase"] == "Running"],
                            "the Job's pod to run")[0]

    def wait_failures(self, pv, cause, count=1):
        def failures():
            return sum(event["count"] for event in self.cluster.events(self.pv_name, "VolumeFailedDelete")
                       if cause in event["message"])

        rig.wait_for(lambda: failures() >= count, f"{count} failures that name {cause!r}")
        now = self.cluster.get("pv", self.pv_name)
        assert (now["metadata"]["uid"], now["status"]["phase"]) == (pv["metadata"]["uid"], "Released")

    def wait_replaced(self, pv, zeroed=True):
        def replaced():
            now = self.cluster.get("pv", self.pv_name)
            return now and now["metadata"]["uid"] != pv["metadata"]["uid"]

        rig.wait_for(replaced, "a new PV")
        assert not zeroed or self.disk.is_zero()
        return self.cluster.wait_phase("pv", self.pv_name, "Available")

    def check_agent(self):
        def statuses():
            return [pod["status"].get("containerStatuses", [{"state": {}}])[0] for pod in self.agent_pods()]

        rig.check_sanitizers(self.kubelet.pod_logs("kube-system"))
        # The kubelet may report a start after the agent has done its job.
        rig.wait_for(lambda: all("running" in status["state"] for status in statuses()), "running agents")
        assert not any(status["restartCount"] for status in statuses())

    def remove(self):
        self.cluster.revive()
        self.kubelet.scheduler.signal(signal.SIGCONT)
        for kind in "daemonset", "job", "pod", "rolebinding", "role":
            self.cluster.kubectl("delete", kind, "--all", "-n", "kube-system")
        for pod in self.cluster.list("pod", "default"):
            self.kubelet.delete_pod(pod["metadata"]["name"])
        self.cluster.delete("pvc", "data", force=True)
        self.cluster.delete("pv", self.pv_name, force=True)
        self.kubelet.clear_disks()


@pytest.fixture
def deployment(kubelet, disks):
    made = Deployment(kubelet, disks.make())
    waiting.witnesses.append(made)
    try:
        yield made
        made.check_agent()
    finally:
        waiting.witnesses.remove(made)
        made.remove()


@pytest.mark.parametrize("mode, edits", [
    ("Block", {}),
    ("Filesystem", {"volumeMode: Block": "volumeMode: Filesystem"}),
], ids=["Block", "Filesystem"])
def test_a_disk_is_published_used_wiped_and_offered_again(deployment, mode, edits):
    pv = deployment.apply(edits)
    assert pv["spec"]["volumeMode"] == mode
    assert pv["metadata"]["labels"]["topology.kubernetes.io/zone"] == "zone-a"

    pod = deployment.start_tenant(mode)
    deployment.write_secret(pod, mode)
    deployment.release(pod)
    deployment.wait_replaced(pv)

    look = "tr -d '\\0' </data" if mode == "Block" else "find /data -type f"
    assert deployment.kubelet.shell(deployment.start_tenant(mode), look) == ""


def test_a_directory_that_is_mounted_under_the_running_agent(deployment):
    kubelet = deployment.kubelet
    deployment.deploy({"volumeMode: Block": "volumeMode: Filesystem\n      podGracePeriod: 1s"})
    deployment.wait_agent()
    kubelet.mount(deployment.disk.name, deployment.disk.mkfs())
    pv = deployment.cluster.wait_phase("pv", deployment.pv_name, "Available")

    pod = deployment.start_tenant("Filesystem")
    deployment.write_secret(pod, "Filesystem")
    kubelet.shell(pod, "mkdir -p /data/.a/b && ln -s /mnt/disks /data/.a/out")
    deployment.release(pod)
    deployment.wait_replaced(pv, zeroed=False)
    assert kubelet.shell(deployment.start_tenant("Filesystem"), "ls -A /data") == ""


@pytest.mark.parametrize("grace, key", [pytest.param(30, "", marks=pytest.mark.release, id="default"),
                                        pytest.param(4, "\n      podGracePeriod: 8s", id="short")])
def test_a_force_deleted_pods_files_reach_no_other_pod(deployment, grace, key):
    """The example gives the agent no sight of the pod, which goes on writing until it is killed."""
    cluster, kubelet = deployment.cluster, deployment.kubelet
    deployment.deploy({"volumeMode: Block": "volumeMode: Filesystem" + key})
    kubelet.mount(deployment.disk.name, deployment.disk.mkfs())
    pv = cluster.wait_phase("pv", deployment.pv_name, "Available")
    pod = deployment.start_tenant("Filesystem", grace=grace, script=f"""
        trap 'echo "{SECRET}" >/data/saved' TERM
        while true; do echo "{SECRET}" >>/data/log; sleep 0.2; done""")
    assert "warn" in next(line for line in deployment.cli("doctor").splitlines() if " pods " in line).lower()
    cluster.delete("pvc", "data")
    cluster.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
    deployment.wait_replaced(pv, zeroed=False)
    assert kubelet.shell(deployment.start_tenant("Filesystem"), "sleep 1; ls -A /data") == ""


def test_a_disk_that_a_pod_still_has_is_not_wiped(deployment):
    """O_EXCL succeeds on such a disk: the only sign of use is the kubelet's loop device on top of it."""
    cluster = deployment.cluster
    pv = deployment.apply({"\ndata:\n": "\ndata:\n  orphanPolicy: wipe\n"})
    pod = deployment.start_tenant("Block")
    deployment.write_secret(pod, "Block")
    before = deployment.disk.read()

    cluster.delete("pv", deployment.pv_name, force=True)
    cluster.delete("pvc", "data", force=True)
    rig.wait_for(lambda: "kubelet" in deployment.cli("list", "--json"), "a hold that names the kubelet")
    rig.holds_for(lambda: not cluster.get("pv", deployment.pv_name), "the disk is not offered")
    assert deployment.disk.read() == before
    assert SECRET in deployment.kubelet.shell(pod, "tr -d '\\0' </data")

    deployment.kubelet.delete_pod(pod)
    deployment.wait_replaced(pv)


def test_a_job_wipes(deployment):
    cluster = deployment.cluster
    pv = deployment.apply(USE_JOBS, JOB_ROLE)
    pod = deployment.start_tenant("Block")
    deployment.write_secret(pod, "Block")
    deployment.kubelet.delete_pod(pod)

    # Without the controller manager a Job gets no pod, so the data must stay if only the Job wipes.
    cluster.stop_controller_manager()
    cluster.delete("pvc", "data", force=True)
    cluster.patch("pv", f"{deployment.pv_name}/status", {"status": {"phase": "Released"}})
    job, = rig.wait_for(lambda: cluster.list("job", "kube-system"), "a Job")
    container, = job["spec"]["template"]["spec"]["containers"]
    assert container["image"] == deployment.kubelet.image
    rig.holds_for(lambda: SECRET.encode() in deployment.disk.read(), "the agent leaves the wipe to the Job")

    cluster.start_controller_manager()
    deployment.wait_replaced(pv)
    rig.wait_for(lambda: not cluster.list("job"), "the Job to be deleted")


def discard_after(script):
    """Edits for a Job that the test steers with files in /mnt/disks."""
    command = json.dumps(["sh", "-c", f"{script} && blkdiscard $LOCAL_PV_BLKDEVICE"])
    return {**USE_JOBS, "namePattern: '*'": "namePattern: 'loop*'",
            CLEANER: f"      blockCleanerCommand: {command}\n"}


def test_a_job_that_fails_is_tried_again_and_never_ends_in_a_pv(deployment):
    pv = deployment.apply(discard_after("test -e /mnt/disks/.mended"), JOB_ROLE)
    deployment.fill_and_release(pv)
    deployment.wait_failures(pv, "status 1", count=2)
    assert SECRET.encode() in deployment.disk.read(4096)

    (deployment.kubelet.disks / ".mended").touch()
    deployment.wait_replaced(pv)


def test_a_job_outlives_the_agent(deployment):
    cluster = deployment.cluster
    pv = deployment.apply(discard_after("until test -e /mnt/disks/.go; do sleep 0.1; done"), JOB_ROLE)
    deployment.fill_and_release(pv)
    job_pod = deployment.wait_job_running()["metadata"]["uid"]

    cluster.kubectl("delete", "pod", "-n", "kube-system", deployment.agent_pods()[0]["metadata"]["name"])
    deployment.wait_agent()
    rig.wait_for(lambda: deployment.states() == ["wiping"], "the new agent to take the Job over")
    rig.holds_for(lambda: [pod["metadata"]["uid"] for pod in deployment.job_pods()] == [job_pod],
                  "the Job keeps its pod")
    assert cluster.get("pv", deployment.pv_name)["metadata"]["uid"] == pv["metadata"]["uid"]

    (deployment.kubelet.disks / ".go").touch()
    deployment.wait_replaced(pv)
    receipt, = rig.wait_for(lambda: json.loads(deployment.cli("receipts", "--json")), "a receipt")
    assert receipt["job"] == f"cleanup-{deployment.pv_name}"


def test_a_job_checks_the_disk_for_itself(deployment, disks):
    """While the Job waits for the scheduler and the agent is away, the link is pointed at another disk."""
    cluster, kubelet = deployment.cluster, deployment.kubelet
    other = disks.make()
    other.fill(SECRET.encode())
    pv = deployment.apply(USE_JOBS, JOB_ROLE)
    kubelet.scheduler.signal(signal.SIGSTOP)
    deployment.fill_and_release(pv)
    rig.wait_for(deployment.job_pods, "the Job's pod")
    cluster.kubectl("delete", "daemonset", "--all", "-n", "kube-system", "--cascade=foreground")
    (kubelet.disks / deployment.disk.name).unlink()
    kubelet.link(deployment.disk.name, other)

    kubelet.scheduler.signal(signal.SIGCONT)
    rig.wait_for(lambda: deployment.job_pods()[0]["status"]["phase"] == "Failed", "the Job to fail")
    container, = deployment.job_pods()[0]["status"]["containerStatuses"]
    assert other.name in container["state"]["terminated"]["message"].splitlines()[-1]
    assert other.read() == deployment.disk.read() and not other.is_zero()
