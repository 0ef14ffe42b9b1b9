"""A Node object with a storage class of its own, and the PVs and claims around it."""
from .example import example
from .isolation import unique
from .waiting import wait_for

HOSTNAME = "kubernetes.io/hostname"
REGION, ZONE = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"


def pv_name(entry, node_name, storage_class):
    """The name that the old provisioner gives: FNV-1a, not padded."""
    value = 0x811C9DC5
    for byte in (entry + node_name + storage_class).encode(errors="surrogateescape"):
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return f"local-pv-{value:x}"


class Claim:
    """A PersistentVolumeClaim in the default namespace that asks for one PV by name."""

    def __init__(self, cluster, pv, name=None):
        self.cluster, self.name, self.pv_name = cluster, name or unique("claim"), pv["metadata"]["name"]
        spec = {key: pv["spec"][key] for key in ("accessModes", "storageClassName", "volumeMode")}
        spec.update(volumeName=self.pv_name, resources={"requests": pv["spec"]["capacity"]})
        self.uid = cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
                                   "metadata": {"name": self.name}, "spec": spec})["metadata"]["uid"]

    def wait_bound(self):
        self.cluster.wait_phase("pvc", self.name, "Bound")
        return self

    def delete(self, force=False):
        """Returns once the claim has gone. Its PV turns Released a moment later."""
        self.cluster.delete("pvc", self.name, force=force)
        wait_for(lambda: not self.cluster.get("pvc", self.name), f"claim {self.name} to go")


class Node:
    """Attributes: name, uid, labels, storage_class. The end of a `with` removes it, its PVs and claims."""

    def __init__(self, cluster, name=None, labels=None):
        self.cluster, self.name = cluster, name or unique("node")
        labels = {HOSTNAME: self.name, REGION: "region-1", ZONE: "zone-a", **(labels or {})}
        self.labels = {key: value for key, value in labels.items() if value is not None}
        self._made = []
        self.register()
        self.storage_class = self.add_storage_class()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cluster.revive()
        for kind, name in self._made + [("pv", pv["metadata"]["name"]) for pv in self.pvs()]:
            self.cluster.delete(kind, name, force=True)
        self.cluster.delete("node", self.name)

    def register(self):
        """Creates the Node object. After cluster.delete("node", name) it comes back with a new UID."""
        metadata = {"name": self.name, "labels": self.labels}
        node = self.cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        self.uid = node["metadata"]["uid"]

    @property
    def provisioner_name(self):
        return f"local-volume-provisioner-{self.name}-{self.uid}"

    def add_storage_class(self, name=None, **fields):
        """One like the example's, and returns its name: add_storage_class(reclaimPolicy="Retain")."""
        name = name or unique("class")
        self.cluster.create({**example("StorageClass")[0], "metadata": {"name": name}, **fields})
        self._made.append(("sc", name))
        return name

    def pvs(self):
        """Every PV whose affinity names this node."""
        def hostnames(pv):
            terms = pv["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
            return [value for term in terms for match in term.get("matchExpressions", [])
                    if match["key"] == HOSTNAME for value in match.get("values", [])]

        return [pv for pv in self.cluster.list("pv") if self.labels.get(HOSTNAME) in hostnames(pv)]

    def claim(self, pv, name=None, wait=True):
        """Claims a PV, given as an object or a name, and returns the Claim once it is Bound."""
        claim = Claim(self.cluster, self.cluster.get("pv", pv) if isinstance(pv, str) else pv, name)
        self._made.append(("pvc", claim.name))
        return claim.wait_bound() if wait else claim

    def old_pv(self, entry, size, host_dir="/mnt/disks", storage_class=None, mode="Block",
               reclaim_policy="Delete"):
        """Creates the PV that the old provisioner makes under the example's config; returns it Available."""
        storage_class = storage_class or self.storage_class
        unit = 1 << 30 if size >= 10 << 30 else 1 << 20 if size >= 10 << 20 else 1
        suffix = {1: "", 1 << 20: "Mi", 1 << 30: "Gi"}[unit]
        here = {"key": HOSTNAME, "operator": "In", "values": [self.labels[HOSTNAME]]}
        pv = self.cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolume",
            "metadata": {
                "name": pv_name(entry, self.name, storage_class),
                "annotations": {"pv.kubernetes.io/provisioned-by": self.provisioner_name},
                "labels": {key: self.labels[key] for key in (REGION, ZONE) if key in self.labels},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}],
            },
            "spec": {
                "capacity": {"storage": f"{size // unit}{suffix}"},
                "local": {"path": f"{host_dir}/{entry}", "fsType": "ext4"},
                "accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": reclaim_policy,
                "storageClassName": storage_class, "volumeMode": mode,
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        })
        return self.cluster.wait_phase("pv", pv["metadata"]["name"], "Available")
