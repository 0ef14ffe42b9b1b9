"""A real node on this machine: kubelet, containerd, runc and a scheduler, without resource limits."""
import json
import os
import shutil
import stat
from pathlib import Path

from . import image, loop
from .isolation import HOST_ADDRESS, free_port, scratch, unique
from .node import REGION, ZONE
from .pki import SERVICE_ADDRESS
from .process import Daemon, program, run
from .proxy import Proxy
from .waiting import wait_for

NODE_NAME = "real-node"
SPARE_LOOPS = 4

CONTAINERD_CONFIG = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{directory}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{directory}/runc" }}
"""
NETWORK = {
    "cniVersion": "0.4.0", "name": "pods",
    "plugins": [{"type": "bridge", "bridge": "pods0", "isDefaultGateway": True,
                 "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}],
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "oomScoreAdj": 0, "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False, "localStorageCapacityIsolation": False, "failSwapOn": False,
    "volumePluginDir": "/var/lib/volume-plugins", "resolvConf": "", "healthzPort": 0,
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
    "nodeStatusUpdateFrequency": "2s",
}


def node_is_ready(cluster, name):
    conditions = (cluster.get("node", name) or {}).get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def read_pod_logs(paths):
    """The output in containerd's log files, without the prefix of each line."""
    lines = [line for path in sorted(paths) for line in path.read_text(errors="replace").splitlines()]
    return "\n".join(line.split(" ", 3)[-1] for line in lines)


class Kubelet(Daemon):
    """Started by `with`. `disks` is the node's /mnt/disks; `image` has diskwarden and a shell."""

    def __init__(self, cluster):
        super().__init__("kubelet")
        self.cluster, self.node_name, self.image = cluster, NODE_NAME, image.NAME
        self.directory = scratch("kubelet")
        self.disks = self.directory / "mnt/disks"
        self.scheduler = self._service = None
        self._mounted = []

    def __enter__(self):
        self._lay_out()
        # What kube-proxy would do for the one Service that pods need.
        run("ip", "address", "replace", f"{SERVICE_ADDRESS}/32", "dev", "lo")
        self._service = Proxy(self.cluster.port, SERVICE_ADDRESS, 443)
        self.scheduler = self.cluster.start_scheduler()

        cert, key = self.cluster.authority.issue("node", f"/O=system:nodes/CN=system:node:{NODE_NAME}")
        kubeconfig = self.cluster.kubeconfig({"client-certificate": str(cert), "client-key": str(key)})
        self.spawn(["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child",
                    Path(__file__).with_name("kubelet.sh"), self.directory, program("kubelet"),
                    f"--config={self.directory}/kubelet.json", f"--kubeconfig={kubeconfig}",
                    f"--hostname-override={NODE_NAME}", f"--node-ip={HOST_ADDRESS}",
                    f"--node-labels={REGION}=region-1,{ZONE}=zone-a"])
        self.wait_for(lambda: node_is_ready(self.cluster, NODE_NAME), "the node to be Ready", timeout=300,
                      interval=0.2)
        # The controller that lifts the not-ready taint does not run here.
        self.cluster.patch("node", NODE_NAME, {"spec": {"taints": None}})
        return self

    def __exit__(self, *_):
        self.kill()
        self.scheduler.kill()
        self._service.cut()

    def _lay_out(self):
        directory = self.directory
        run("mount", "-t", "tmpfs", "-o", "mode=755", "node", directory)
        for name in "lib", "log", "mnt/disks", "dev", "cni":
            (directory / name).mkdir(parents=True)
        # With no loop-control, the kubelet's losetup chooses among these and not among the machine's.
        for _ in range(SPARE_LOOPS):
            self.plug(f"/dev/loop{loop.add()}")

        image.write(directory / "images.tar")
        (directory / "runc").write_text('#!/bin/sh\nexec runc --rootless=true "$@"\n')
        (directory / "runc").chmod(0o755)
        (directory / "cni/pods.conflist").write_text(json.dumps(NETWORK))
        (directory / "containerd.toml").write_text(CONTAINERD_CONFIG.format(
            directory=directory, sandbox=image.SANDBOX,
            plugins=Path(program("containerd")).parents[1] / "lib/cni"))
        (directory / "kubelet.json").write_text(json.dumps({
            **KUBELET_CONFIG, "address": HOST_ADDRESS, "port": free_port(),
            "authentication": {"x509": {"clientCAFile": str(self.cluster.ca)}}}))

    def plug(self, device):
        """Gives a device a node in the node's /dev, which has none of the machine's disks."""
        os.mknod(self.directory / "dev" / os.path.basename(device), stat.S_IFBLK | 0o600,
                 os.stat(device).st_rdev)

    def link(self, name, disk):
        self.plug(disk)
        (self.disks / name).symlink_to(disk)

    def mount(self, name, disk):
        """Mounts a formatted disk under the node's /mnt/disks."""
        self.plug(disk)
        (self.disks / name).mkdir()
        self._on_node("mount", disk, f"/mnt/disks/{name}")
        self._mounted.append(name)

    def _on_node(self, *command):
        run("nsenter", f"--target={self.pid}", "--mount", f"--pid=/proc/{self.pid}/ns/pid_for_children",
            *command)

    def clear_disks(self):
        """Empties /mnt/disks, records and all."""
        while self._mounted:
            self._on_node("umount", f"/mnt/disks/{self._mounted.pop()}")
        shutil.rmtree(self.disks)
        self.disks.mkdir()

    def pod_logs(self, namespace):
        """The output of every container that the node still has of the pods in a namespace."""
        return read_pod_logs(self.directory.glob(f"log/pods/{namespace}_*/*/*.log"))

    def start_pod(self, claim, mode, script=None, grace=1):
        """Starts a pod, by default a sleeping one, with a claim at /data, and returns its name."""
        name = unique("tenant")
        volume = ({"volumeDevices": [{"name": "data", "devicePath": "/data"}]} if mode == "Block" else
                  {"volumeMounts": [{"name": "data", "mountPath": "/data"}]})
        command = {"command": ["sh", "-c", script]} if script else {}
        self.cluster.create({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {"containers": [{"name": "tenant", "image": image.SANDBOX, **volume, **command}],
                     "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
                     "terminationGracePeriodSeconds": grace},
        })
        self.cluster.wait_phase("pod", name, "Running")
        return name

    def shell(self, pod, script):
        """Runs a script in a pod and returns its output."""
        return self.cluster.kubectl("exec", pod, "--", "sh", "-ec", script).stdout

    def delete_pod(self, name):
        """Returns once the kubelet has let go of the pod's volumes."""
        self.cluster.delete("pod", name)
        wait_for(lambda: not self.cluster.get("pod", name), f"pod {name} to go")
