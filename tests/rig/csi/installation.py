"""One driver at work on the guest's kubelet: the chart's objects, the controller, its sidecars, the agent."""
import contextlib
import importlib
import json

import yaml

from .. import chart, waiting
from ..guest.agent import GuestAgent
from ..isolation import unique
from ..process import TOP
from .controller import Controller
from .sidecars_played import PREFIX, SNAPSHOTS, PlayedSidecars, to_bytes

BACKENDS = ["truenas", "proxmox", "hetzner"]
NAMESPACE = "storage"
CLASSES = TOP / "tests/examples/csi-classes.yaml"
# What tests and sidecars make, in an order in which it can be removed.
KINDS = ["pod", "volumesnapshot", "pvc", "volumeattachment", "pv", "volumesnapshotclass", "sc", "secret",
         "csistoragecapacity", "lease"]


def make_site(backend, guest, node_name):
    return importlib.import_module(f"rig.{backend}.site").Site(guest, node_name=node_name)


def failed_calls(program):
    """{(method, code)} of the CSI calls that the controller or the agent has answered with an error.

    The kubelet may ask for the usage of a volume that it is unmounting. NotFound is the right answer to that.
    """
    return {(labels["method"], labels["code"])
            for labels, count in program.metrics().series("diskwarden_csi_calls_total")
            if count and labels["code"] != "OK"} - {("NodeGetVolumeStats", "NotFound")}


class Installation(contextlib.ExitStack):
    """Attributes: site, controller, and after start_agent(), agent. Claims are known by their names."""

    def __init__(self, kubelet, backend):
        super().__init__()
        self.kubelet, self.cluster, self.guest = kubelet, kubelet.cluster, kubelet.guest
        self.backend = backend
        self.site = self.controller = self.agent = None
        self.wait_for = kubelet.wait_for

    def start(self, **values):
        """All but the node service, unless these values of the chart ask for its DaemonSet."""
        self.site = self.enter_context(make_site(self.backend, self.guest, self.kubelet.node_name))
        self.kubelet.register(self.site.node_labels, self.site.node_spec)
        waiting.witnesses.append(self.kubelet.kubelet)
        self.callback(waiting.witnesses.remove, self.kubelet.kubelet)
        self.callback(self._sweep)

        if values:
            self.kubelet.load_our_image()
        pod = self._install_chart(values)
        token = self.cluster.new_token(pod["spec"]["serviceAccountName"], NAMESPACE)
        kubeconfig = self.cluster.kubeconfig({"token": token})
        self.controller = self.enter_context(
            Controller(self.backend, kubeconfig=kubeconfig, **self.site.controller_options))
        self.enter_context(PlayedSidecars(self.cluster, self.controller))
        return self

    def _install_chart(self, values):
        """Returns a pod of the controller. No node suits it: its programs run on the host."""
        objects = chart.render(**values, csi={
            "drivers": {self.backend: {"existingSecret": "unused"}},
            "controller": {"nodeSelector": {"on": "host"}, "replicas": 1}, "controllersOnly": not values})
        for (kind, _), item in objects.items():
            if kind == "DaemonSet":  # The guest has no pod network.
                item["spec"]["template"]["spec"]["hostNetwork"] = True
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects.values())})
        self.cluster.kubectl("create", "--filename=-", input=manifest)
        self.callback(self.cluster.kubectl, "delete", "--filename=-", "--wait=false", "--ignore-not-found",
                      input=manifest)
        selector = f"app.kubernetes.io/component=csi-{self.backend}"
        return self.wait_for(lambda: self.cluster.list("pod", labelSelector=selector), "the controller")[0]

    def _sweep(self):
        if self.cluster.list("volumeattachment"):  # A test has failed, and may have left anything mounted.
            self.guest.start()
        for kind in KINDS:
            for item in self.cluster.list(kind):
                metadata = item["metadata"]
                if metadata.get("namespace") in (None, "default", NAMESPACE):
                    self.cluster.delete(kind, metadata["name"], metadata.get("namespace"), force=True)

    def start_agent(self, **options):
        """Runs the node service as a unit of the guest."""
        config = {"storageClassMap": None, "csiDrivers": [{"backend": self.backend}]}
        self.agent = self.enter_context(GuestAgent(self.guest, self.kubelet.node, config, **options))
        self.agent.start()
        return self.wait_registered()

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
        [made] = [item for item in yaml.safe_load_all(CLASSES.read_text())
                  if item["provisioner"] == self.site.driver_name]
        merged = {**made.get("parameters", {}), **(parameters or {})}
        if f"{PREFIX}fstype" in merged:
            merged.pop("fsType", None)
        name = unique(made["metadata"]["name"])
        self.cluster.create({**made, **fields, "metadata": {"name": name}, "parameters": merged})
        return name

    def claim(self, storage_class, size=None, **spec):
        name = unique("claim")
        self.cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
                             "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class,
                                      "resources": {"requests": {"storage": str(size or self.site.size)}},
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
                             "driver": self.site.driver_name, "deletionPolicy": "Delete",
                             "parameters": parameters})
        self.cluster.create({"apiVersion": version, "kind": "VolumeSnapshot", "metadata": {"name": name},
                             "spec": {"volumeSnapshotClassName": name,
                                      "source": {"persistentVolumeClaimName": claim}}})
        self.wait_for(lambda: self.cluster.get("volumesnapshot", name).get("status", {}).get("readyToUse"),
                      f"{name} to be ready")
        return {"apiGroup": SNAPSHOTS, "kind": "VolumeSnapshot", "name": name}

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
        assert not self.site.volumes() and not self.site.leftovers()
        remains = self.guest.run("""
            grep kubernetes.io.csi /proc/self/mounts || true
            find /sys/class/block /sys/class/iscsi_session -name 'sd*' -o -name 'dm-*' -o -name 'session*'
            losetup --list
        """, check=False).stdout
        assert not remains
