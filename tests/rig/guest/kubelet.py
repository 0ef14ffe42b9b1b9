"""The guest as a real node: kubelet, containerd and runc, trimmed to what an emulated CPU can afford."""

import base64
import gzip
import io
import json
import shutil
import tarfile

from .. import image
from ..isolation import HOST_ADDRESS, unique
from ..kubelet import node_is_ready, read_pod_logs
from ..node import REGION, ZONE, Node
from ..pki import SERVICE_ADDRESS
from ..process import Daemon, program
from .agent import Unit
from .channels import PATIENCE
from .machine import ADDRESS, EXCHANGE_MOUNT

NODE_NAME = "guest-node"
BUSYBOX = "localhost/busybox:test"
HOME = "/opt/node"
# Collecting garbage and preempting by signal are a good part of an emulated Go program's time.
GO_ENV = {"GOGC": "400", "GODEBUG": "asyncpreemptoff=1"}

CONTAINERD_CONFIG = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.internal.v1.restart",
    "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
disable_apparmor = true
stats_collect_period = 3600
cni = {{ conf_dir = "{HOME}/cni", bin_dir = "{HOME}" }}
"""
# A pod that is not on the node's network gets a veth pair, and an address in qemu's network for which the
# node answers. containerd also calls this for the pod's loopback, which nothing needs.
PLUGIN = f"""#!/bin/sh -eC
cat >/dev/null
[ $CNI_COMMAND.$CNI_IFNAME = ADD.eth0 ] || {{ echo '{{"cniVersion": "0.4.0"}}'; exit; }}
number=16
until true 2>/dev/null >/run/pod-address-$number; do number=$((number + 1)); done
printf '%s\\n' "link add pod$number up type veth peer name eth0 netns $CNI_NETNS" \\
    "route add 10.0.2.$number dev pod$number" | ip -batch -
printf '%s\\n' "address add 10.0.2.$number dev eth0" "link set eth0 up" \\
    "route add default via {ADDRESS} dev eth0 onlink" | ip -netns ${{CNI_NETNS##*/}} -batch -
echo '{{"cniVersion": "0.4.0", "ips": [{{"version": "4", "address": "10.0.2.'$number'/32"}}]}}'
"""
NETWORK = {"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enableServer": False, "healthzPort": 0, "resolvConf": "", "makeIPTablesUtilChains": False,
    "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
    "podLogsDir": f"{EXCHANGE_MOUNT}/pods",
    # A volume is not mounted before the node's status lists it as in use. It also times out that request.
    "nodeStatusUpdateFrequency": "3s",
}


def _busybox_layer(busybox):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        layer.add(busybox, "bin/busybox")
        for name in "sh", "sleep":  # Its shell finds the other commands without links.
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            layer.addfile(link)
    return gzip.compress(buffer.getvalue(), 0)


class Service(Daemon):
    """Someone else's daemon as a transient unit of the guest, with its log on the host."""

    def __init__(self, guest, name):
        super().__init__(name)
        self.guest, self.log_path = guest, guest.exchange / f"{unique(name)}.log"
        self.log_path.touch()

    def start(self, *argv, properties=()):
        self.process = Unit(self.guest, argv, GO_ENV, f"{EXCHANGE_MOUNT}/{self.log_path.name}", properties)


class GuestKubelet:
    """`with` starts the scheduler, and register() the rest. `node` is then its rig.Node."""

    def __init__(self, guest, cluster):
        self.guest, self.cluster, self.node_name = guest, cluster, NODE_NAME
        self.scheduler = self.containerd = self.kubelet = self.node = None
        self._identity = self._boot = None
        self._has_our_image = False

    def __enter__(self):
        self.scheduler = self.cluster.start_scheduler()
        return self

    def __exit__(self, *_):
        self.scheduler.kill()
        self.guest.start()  # Containers and mounts outlive the kubelet.

    def _start_runtime(self):
        self._boot, self._has_our_image = self.guest.boots, False
        self.containerd, self.kubelet = Service(self.guest, "containerd"), Service(self.guest, "kubelet")
        self._install()
        self.containerd.start("containerd", f"--config={HOME}/containerd.toml",
                              properties=["Type=notify", "Delegate=yes"])
        self.guest.wait_for(["test", "-S", "/run/containerd/containerd.sock"])
        archive = self.guest.exchange / "busybox.tar"
        image.write_archive(archive, "amd64", [_busybox_layer(self.guest.image / "early/busybox")],
                            {BUSYBOX: {"Env": ["PATH=/bin"], **image.SLEEP}})
        self.load_images(archive)

    def _install(self):
        def encoded(path):
            return base64.b64encode(path.read_bytes()).decode()

        cert, key = self.cluster.authority.issue("node", f"/O=system:nodes/CN=system:node:{NODE_NAME}")
        user = {"client-certificate-data": encoded(cert), "client-key-data": encoded(key)}
        staged = self.guest.exchange / "node"
        (staged / "cni").mkdir(parents=True)
        shutil.copy(program("kubelet"), staged)
        shutil.copy(self.cluster.kubeconfig(user, self.cluster.guest_url), staged / "kubeconfig")
        (staged / "kubelet.json").write_text(json.dumps(KUBELET_CONFIG))
        (staged / "containerd.toml").write_text(CONTAINERD_CONFIG)
        (staged / "cni/none.conflist").write_text(json.dumps(NETWORK))
        (staged / "loopback").write_text(PLUGIN)
        (staged / "loopback").chmod(0o755)
        self.guest.run(f"""
            cp -r {EXCHANGE_MOUNT}/node {HOME}; touch /etc/hosts; modprobe --all overlay veth
            echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/conf/eth0/proxy_arp
            echo 0 >/proc/sys/net/ipv4/neigh/eth0/proxy_delay
            # What kube-proxy would do for the one Service that pods need.
            ip address add {SERVICE_ADDRESS}/32 dev lo
            systemd-run --quiet --socket-property=ListenStream={SERVICE_ADDRESS}:443 \\
                --socket-property=DefaultDependencies=no --property=DefaultDependencies=no \\
                /lib/systemd/systemd-socket-proxyd {HOST_ADDRESS}:{self.cluster.port}
        """)
        shutil.rmtree(staged)

    def load_images(self, archive):
        """Imports an OCI archive that lies in guest.exchange."""
        self.guest.run(["ctr", "--namespace=k8s.io", "images", "import", f"{EXCHANGE_MOUNT}/{archive.name}"])

    def load_our_image(self):
        if not self._has_our_image:
            archive = self.guest.exchange / "diskwarden.tar"
            image.write(archive)
            self.load_images(archive)
            self._has_our_image = True

    def register(self, labels=None, spec=None):
        """Makes the guest a Ready node of this description, unless it is one."""
        if self._boot != self.guest.boots:
            self._start_runtime()
        elif self._identity == (labels, spec):
            return
        # A providerID cannot change, and the kubelet holds on to its Node's UID.
        self.kubelet.kill()
        for kind in "csinode", "node":
            self.cluster.delete(kind, NODE_NAME)
        self.node = Node(self.cluster, NODE_NAME, {REGION: None, ZONE: None, **(labels or {})})
        self.cluster.patch("node", NODE_NAME, {"spec": spec or {}})
        # Without this condition a starting kubelet logs its whole Node ten times a second.
        self.cluster.patch("node", f"{NODE_NAME}/status",
                           {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
        self._start_kubelet()
        self._identity = labels, spec

    def _start_kubelet(self):
        self.kubelet.start(f"{HOME}/kubelet", f"--config={HOME}/kubelet.json",
                           f"--kubeconfig={HOME}/kubeconfig", f"--hostname-override={NODE_NAME}",
                           f"--node-ip={ADDRESS}", "--housekeeping-interval=1h")
        self.wait_for(lambda: node_is_ready(self.cluster, NODE_NAME), "the node to be Ready")
        # The controller that lifts the not-ready taint does not run here.
        self.cluster.patch("node", NODE_NAME, {"spec": {"taints": None}})

    def pod_logs(self, namespace="*", name="*"):
        """The output of the pods that the patterns match, while the kubelet keeps it."""
        return read_pod_logs(self.guest.exchange.glob(f"pods/{namespace}_{name}_*/*/*.log"))

    def wait_for(self, condition, what):
        __tracebackhide__ = True
        return self.kubelet.wait_for(condition, what, timeout=PATIENCE, interval=0.25)
