"""PVs of other nodes or other drivers, by the ten thousand."""
import base64
import uuid

import rig
from rig import GiB

PER_NODE, PER_TRANSACTION = 10, 125


def _encode(data):
    return base64.b64encode(data).decode()


class Crowd:
    """Copies of a PV that an agent has made, ten for each imagined node.

    They go straight into etcd, many times faster than through the API server. Each name is replaced by one
    of the same length, which keeps the stored form valid.
    """

    def __init__(self, cluster, bound=False):
        self.cluster, self.size = cluster, 0
        with rig.Disks() as disks, rig.Node(cluster, self._node(0)) as node, rig.Agent(node) as agent:
            agent.configure({"setPVOwnerRef": "false"})  # The garbage collector would miss their Nodes.
            agent.link("model", disks.make(GiB))
            model = agent.start().wait_pv("model")
            if bound:
                cluster.wait_phase("pv", node.claim(model).pv_name, "Bound")
            self._take(model)
            agent.stop()

    def _take(self, model):
        self._name, self._uid = model["metadata"]["name"], model["metadata"]["uid"]
        stored, = self.cluster._call_etcd("kv/range", {"key": self._key(self._name)})["kvs"]
        self._stored = base64.b64decode(stored["value"])

    @staticmethod
    def _node(number):
        return f"other-{number:05}"

    @staticmethod
    def _key(name):
        return _encode(f"/registry/persistentvolumes/{name}".encode())

    def name(self, index):
        return "other-" + str(index).zfill(len(self._name) - len("other-"))

    def _put(self, index):
        value = self._stored
        for old, new in ((self._node(0), self._node(1 + index // PER_NODE)), (self._name, self.name(index)),
                         (self._uid, str(uuid.uuid4()))):
            value = value.replace(old.encode(), new.encode())
        return {"request_put": {"key": self._key(self.name(index)), "value": _encode(value)}}

    def grow(self, size):
        """Returns once the API server's cache has them all."""
        for first in range(self.size, size, PER_TRANSACTION):
            indexes = range(first, min(first + PER_TRANSACTION, size))
            self.cluster._call_etcd("kv/txn", {"success": [self._put(index) for index in indexes]})
        self.size = size
        last = f"metadata.name={self.name(size - 1)}"
        rig.wait_for(lambda: self.cluster.list("pv", fieldSelector=last, resourceVersion=0), "the last PV",
                     timeout=600, interval=0.5)
        return self

    def change(self, serial):
        self.cluster.patch("pv", self.name(serial % self.size), {"metadata": {"labels": {"n": str(serial)}}})


class DriversCrowd(Crowd):
    """Copies of a Bound PV of some CSI driver, which has no label of ours."""

    def __init__(self, cluster):
        self.cluster, self.size = cluster, 0
        name = f"pvc-{uuid.uuid4()}"
        model = cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolume",
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": "csi.example.com"}},
            "spec": {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
                     "storageClassName": "other", "volumeMode": "Filesystem",
                     "csi": {"driver": "csi.example.com", "volumeHandle": name, "fsType": "ext4"}}})
        rig.Claim(cluster, model).wait_bound()
        cluster.wait_phase("pv", name, "Bound")
        self._take(model)
