"""One driver at work on the guest's kubelet, and what its users do."""
import contextlib
import importlib
import re

import yaml

from .. import chart, waiting
from ..guest.agent import GuestAgent
from ..isolation import unique
from ..process import TOP
from .controller import Controller
from .snapshot_controller import SNAPSHOTS, snapshot_controller

BACKENDS = ["truenas", "proxmox", "hetzner"]
NAMESPACE = "storage"
CLASSES = TOP / "tests/examples/csi-classes.yaml"
# What tests and controllers make, in an order in which it can be removed.
KINDS = ["pod", "volumesnapshot", "volumesnapshotcontent", "pvc", "volumeattachment", "pv",
         "volumesnapshotclass", "sc", "secret", "csistoragecapacity", "lease"]


def make_site(backend, guest, node_name):
    return importlib.import_module(f"rig.{backend}.site").Site(guest, node_name=node_name)


def example_class(site):
    [found] = [item for item in yaml.safe_load_all(CLASSES.read_text())
               if item["provisioner"] == site.driver_name]
    return found


def secret_and_env(site):
    """What a pod of the chart needs for this server: its Secret's text, and variables beside the chart's."""
    env = dict(site.controller_options.get("env", {}))
    env.pop("KUBE_NODE_NAME", None)
    return env.pop("HCLOUD_TOKEN", None) or site.controller_options["config"].read_text(), env


def to_bytes(quantity):
    number, unit, binary = re.fullmatch(r"(\d+)([kKMGT]?)(i?)", quantity).groups()
    return int(number) * (1024 if binary else 1000) ** " KMGT".index(unit.upper() or " ")


def failed_calls(program):
    """{(method, code)} of the CSI calls that the controller or the agent has answered with an error.

    The kubelet may ask for the usage of a volume that it is unmounting. NotFound is the right answer to that.
    """
    return {(labels["method"], labels["code"])
            for labels, count in program.metrics().series("diskwarden_csi_calls_total")
            if count and labels["code"] != "OK"} - {("NodeGetVolumeStats", "NotFound")}


class Tenants:
    """What users do with claims, by their names. It needs cluster, wait_for, driver_name and size."""

    def claim(self, storage_class, size=None, name=None, annotations=None, **spec):
        name = name or unique("claim")
        self.cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
                             "metadata": {"name": name, "annotations": annotations},
                             "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class,
                                      "resources": {"requests": {"storage": str(size or self.size)}},
                                      **spec}})
        return name

    def pv(self, claim):
        """Waits for the claim to have one."""
        name = self.wait_for(lambda: self.cluster.get("pvc", claim)["spec"].get("volumeName"),
                             f"{claim} to bind")
        return self.cluster.get("pv", name)

    def handle(self, claim):
        return self.pv(claim)["spec"]["csi"]["volumeHandle"]

    def capacity(self, claim):
        return to_bytes(self.cluster.get("pvc", claim)["status"]["capacity"]["storage"])

    def expand(self, pod, sizes):
        """Grows claims, {claim: bytes}, under a running pod. Returns once the kubelet has done its part."""
        def with_the_node(claim):
            status = self.cluster.get("pvc", claim)["status"]
            return status.get("allocatedResourceStatuses", {}).get("storage", "").startswith("Node")

        for claim, size in sizes.items():
            self.cluster.patch("pvc", claim, {"spec": {"resources": {"requests": {"storage": str(size)}}}})
        self.wait_for(lambda: all(with_the_node(claim) or self.capacity(claim) >= size
                                  for claim, size in sizes.items()), "the server to grow the volumes")
        pod.nudge()
        self.wait_for(lambda: all(self.capacity(claim) >= size for claim, size in sizes.items()),
                      "the node to grow the volumes")

    def snapshot(self, claim, **parameters):
        """Returns the dataSource of a snapshot that is ready."""
        name, version = unique("snapshot"), f"{SNAPSHOTS}/v1"
        self.cluster.create({"apiVersion": version, "kind": "VolumeSnapshotClass", "metadata": {"name": name},
                             "driver": self.driver_name, "deletionPolicy": "Delete",
                             "parameters": parameters})
        self.cluster.create({"apiVersion": version, "kind": "VolumeSnapshot", "metadata": {"name": name},
                             "spec": {"volumeSnapshotClassName": name,
                                      "source": {"persistentVolumeClaimName": claim}}})
        self.wait_for(lambda: self.cluster.get("volumesnapshot", name).get("status", {}).get("readyToUse"),
                      f"{name} to be ready")
        return {"apiGroup": SNAPSHOTS, "kind": "VolumeSnapshot", "name": name}


class Installation(Tenants, contextlib.ExitStack):
    """Attributes: site, and after start(), controller and agent."""

    def __init__(self, kubelet, backend):
        super().__init__()
        self.kubelet, self.cluster, self.guest = kubelet, kubelet.cluster, kubelet.guest
        self.backend = backend
        self.site = self.controller = self.agent = None
        self.wait_for = kubelet.wait_for

    def prepare(self):
        """All but diskwarden: the server, the node and the cluster's snapshot controller."""
        self.site = self.enter_context(make_site(self.backend, self.guest, self.kubelet.node_name))
        self.driver_name, self.size = self.site.driver_name, self.site.size
        self.kubelet.register(self.site.node_labels, self.site.node_spec)
        waiting.witnesses.append(self.kubelet.kubelet)
        self.callback(waiting.witnesses.remove, self.kubelet.kubelet)
        self.callback(self._sweep)
        self.enter_context(snapshot_controller(self.cluster))
        return self

    def start(self):
        """The controller on the host, under the chart's account, and the agent as a unit of the guest."""
        self.prepare()
        kubeconfig = self.enter_context(chart.controller_account(self.cluster, self.backend, NAMESPACE))
        self.controller = self.enter_context(Controller(
            self.backend, kubeconfig=kubeconfig, endpoint=False,
            args=[f"--namespace={NAMESPACE}", "--reconcile-period=2s"], **self.site.controller_options))
        config = {"storageClassMap": None, "csiDrivers": [{"backend": self.backend}]}
        self.agent = self.enter_context(GuestAgent(self.guest, self.kubelet.node, config))
        self.agent.start()
        return self.wait_registered()

    def _sweep(self):
        if self.cluster.list("volumeattachment"):  # A test has failed, and may have left anything mounted.
            self.guest.start()
        for kind in KINDS:
            for item in self.cluster.list(kind):
                metadata = item["metadata"]
                if metadata.get("namespace") not in ("kube-system", "kube-node-lease"):
                    self.cluster.delete(kind, metadata["name"], metadata.get("namespace"), force=True)

    def wait_registered(self):
        def entries():
            registered = self.cluster.get("csinode", self.kubelet.node_name)
            return registered and registered["spec"]["drivers"]

        [entry] = self.wait_for(entries, "the driver to be registered")
        assert (entry["name"], entry["nodeID"]) == (self.site.driver_name, self.site.node_id)
        return self

    # What users do

    def storage_class(self, parameters=None, **fields):
        """Creates the example's class for this driver, with any changes, and returns its name."""
        made = example_class(self.site)
        merged = {**made.get("parameters", {}), **(parameters or {})}
        if "csi.storage.k8s.io/fstype" in merged:
            merged.pop("fsType", None)
        name = unique(made["metadata"]["name"])
        self.cluster.create({**made, **fields, "metadata": {"name": name}, "parameters": merged})
        return name

    def wait_none(self, kind):
        self.wait_for(lambda: not self.cluster.list(kind), f"every {kind} to go")

    def delete_all(self, kind):
        for item in self.cluster.list(kind, "default"):
            self.cluster.delete(kind, item["metadata"]["name"])
        self.wait_for(lambda: not self.cluster.list(kind, "default"), f"every {kind} to go")

    def finish(self):
        """Deletes the tenants' pods, claims and snapshots. Nothing may stay on the server or on the node."""
        for kind in "pod", "pvc", "volumesnapshot":
            self.delete_all(kind)
        self.wait_none("pv")
        self.wait_none("volumesnapshotcontent")
        assert not self.cluster.list("volumeattachment")
        assert not self.site.volumes() and not self.site.leftovers()
        remains = self.guest.run("""
            grep kubernetes.io.csi /proc/self/mounts || true
            losetup --list
        """ + ("cat /sys/block/dm-*/dm/name | grep -v diskwarden--thin" if self.backend == "pool" else """
            find /sys/class/block /sys/class/iscsi_session -name 'sd*' -o -name 'dm-*' -o -name 'session*'
        """), check=False).stdout
        assert not remains
