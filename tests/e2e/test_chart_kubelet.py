"""The chart, installed by Helm and as plain manifests, under a real kubelet."""
import json
import shutil

import pytest

import rig
from rig import waiting
from rig.chart import CHART, helm
from test_kubelet import Deployment

pytestmark = pytest.mark.kubelet

WORKLOADS = "daemonset,storageclass,configmap,service,serviceaccount,clusterrole,clusterrolebinding"


class Release(Deployment):
    """In place of the example, with its class. It has none of the example's rights."""

    def agent_pods(self):
        return self.cluster.list("pod", labelSelector="app.kubernetes.io/component=agent")

    def helm(self, *arguments, **options):
        return helm(*arguments, "--namespace=kube-system", f"--kubeconfig={self.cluster.admin_kubeconfig}",
                    **options)

    def install(self, command="install", cleaning=None, **values):
        repository, tag = self.kubelet.image.split(":")
        config = {"volumeMode": "Block", **(cleaning or {})}
        self.helm(command, "diskwarden", CHART, "--wait", values={
            "image": {"repository": repository, "tag": tag}, "readinessProbe": {"periodSeconds": 1},
            "storageClasses": {"local-disk": {"hostDir": "/mnt/disks", "config": config}}, **values})

    def offer(self):
        self.kubelet.link(self.disk.name, self.disk)
        return self.cluster.wait_phase("pv", self.pv_name, "Available")


@pytest.fixture
def release(kubelet, disks):
    made, cluster = Release(kubelet, disks.make()), kubelet.cluster
    cluster.delete("sc", "local-disk")
    waiting.witnesses.append(made)
    try:
        yield made
        made.check_agent()
    finally:
        waiting.witnesses.remove(made)
        made.helm("uninstall", "diskwarden", "--ignore-not-found")
        cluster.kubectl("delete", f"{WORKLOADS},role,rolebinding", "--all-namespaces",
                        "--selector=app.kubernetes.io/name=diskwarden")
        made.remove()
        shutil.rmtree(kubelet.directory / "lib/diskwarden", ignore_errors=True)
        cluster.create(*rig.example("StorageClass"))


def test_helm_installs_upgrades_and_uninstalls(release):
    cluster = release.cluster
    release.install()
    pv = release.offer()
    pod = release.start_tenant("Block")
    release.write_secret(pod, "Block")
    release.release(pod)
    pv = release.wait_replaced(pv)
    rig.wait_for(lambda: cluster.events(release.pv_name, "VolumeWiped"), "an Event")

    release.cli("doctor")
    rig.run_binary("diskwarden", "doctor", "--kubeconfig", cluster.admin_kubeconfig)
    rig.run_binary("diskwarden", "smoke", "--storage-class", "local-disk",
                   "--kubeconfig", cluster.admin_kubeconfig)
    pv = release.wait_replaced(pv)

    before, = release.agent_pods()
    release.install("upgrade", config={"useJobForCleaning": True}, secrets={"chap": {"password": "hush"}},
                    iscsi={"enabled": True},
                    cleaning={"blockCleanerCommand": ["bash", "-c", 'blkdiscard -z "$LOCAL_PV_BLKDEVICE"']})
    after, = release.agent_pods()
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    seen = cluster.kubectl("exec", "-n", "kube-system", after["metadata"]["name"], "--",
                           "cat", "/etc/diskwarden/secrets/chap/password", "/proc/1/comm").stdout
    assert seen == "hush" + "kubelet.sh\n"  # The node's process 1.
    release.fill_and_release(pv)
    pv = release.wait_replaced(pv)
    assert json.loads(release.cli("receipts", "--json"))[-1]["job"] == f"cleanup-{release.pv_name}"
    assert "forbidden" not in release.kubelet.pod_logs("kube-system")
    release.check_agent()

    rig.Claim(cluster, pv, "data").wait_bound()
    release.disk.fill()
    data = release.disk.read()
    release.helm("uninstall", "diskwarden")
    rig.wait_for(lambda: not release.agent_pods(), "the agent to go")
    assert cluster.get("pv", release.pv_name)["status"]["phase"] == "Bound" and release.disk.read() == data


def test_the_agent_sees_a_tenants_mount_and_does_not_keep_it(release):
    """The agent's first pod gets the mount by propagation, and its second starts with a copy."""
    def agent_sees_it():
        pod, = release.agent_pods()
        return f"/kubernetes.io~local-volume/{release.pv_name} " in release.cluster.kubectl(
            "exec", "-n", "kube-system", pod["metadata"]["name"], "--", "cat", "/proc/self/mountinfo").stdout

    release.install(cleaning={"volumeMode": "Filesystem"})
    release.kubelet.mount(release.disk.name, release.disk.mkfs())
    pv = release.cluster.wait_phase("pv", release.pv_name, "Available")
    tenant = release.start_tenant("Filesystem")
    assert agent_sees_it()
    release.install("upgrade", cleaning={"volumeMode": "Filesystem"}, podLabels={"second": "pod"})
    assert agent_sees_it()
    release.release(tenant)
    release.wait_replaced(pv, zeroed=False)
    assert not agent_sees_it() and "cannot see the pods" not in release.kubelet.pod_logs("kube-system")


def test_node_cleanup_runs_unprivileged_and_removes_a_lost_volume(release):
    cluster = release.cluster
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["gone"]}]}
    cluster.create({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "lost"},
        "spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                 "storageClassName": "lost", "local": {"path": "/mnt/disks/a"},
                 "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
    release.install(nodeCleanup={"enabled": True, "storageClasses": ["lost"], "after": "1s"})
    rig.wait_for(lambda: not cluster.get("pv", "lost"), "the lost PV to go")


def test_the_plain_manifests_do_the_main_job(release):
    repository, tag = release.kubelet.image.split(":")
    text = (CHART.parent / "manifests.yaml").read_text()
    version = rig.run_binary("diskwarden", "--version").stdout.split()[1]
    release.cluster.kubectl("apply", "-f", "-",
                            input=text.replace(f"REPOSITORY:{version}", f"{repository}:{tag}"))
    pv = release.offer()
    release.fill_and_release(pv)
    release.wait_replaced(pv)
    assert list(release.kubelet.directory.glob("lib/diskwarden/mnt-disks-*/volumes/*.json"))
