"""A driver whose controller serves a real API server. No kubelet runs: tests write what a node would."""
import contextlib
import json
import uuid

import pytest

import rig
from controller_support import SITES
from rig import chart
from rig.csi import Controller
from rig.csi.snapshot_controller import BEING_DELETED, SNAPSHOTS, define_snapshots, undefine_snapshots
from rig.isolation import unique

NAMESPACE = "kube-system"
MARK = "diskwarden.io/provisioning"
RETRIED = "diskwarden.io/retried"
SWEEPS = "diskwarden.io/sweeps"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NODE_ID = "csi.alpha.kubernetes.io/node-id"
PV_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"
ROLES = {"provisioner": "", "attacher": "external-attacher-leader-", "resizer": "external-resizer-",
         "snapshotter": "external-snapshotter-leader-"}


def name_of(item):
    return item["metadata"]["name"]


def finalizers(item):
    return item["metadata"].get("finalizers", [])


def annotations(item):
    return item["metadata"].get("annotations", {})


def size_of(quantity):
    units = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40}
    return int(quantity[:-2]) << units[quantity[-2:]] if quantity[-2:] in units else int(quantity)


class Served(contextlib.ExitStack):
    """The server's double, a Node with the driver, and the chart's account. Claims go by their names."""

    def __init__(self, cluster, backend, snapshots=False, site=None):
        super().__init__()
        self.cluster, self.backend, self.has_snapshots = cluster, backend, snapshots
        self.node_name = unique("node")
        self.site = site or SITES[backend](node_name=self.node_name)
        self.node_name, self.driver = self.site.node_name, self.site.driver_name
        self.dashed = self.driver.replace(".", "-")
        self.sweep_lease = "diskwarden-sweeps-" + self.dashed
        self.roles = set(ROLES) if backend == "truenas" else set(ROLES) - {"snapshotter"}
        self.controller, self._made = None, []

    def __enter__(self):
        self.enter_context(self.site)
        self.kubeconfig = self.enter_context(chart.controller_account(self.cluster, self.backend, NAMESPACE))
        if self.has_snapshots:
            self.define_snapshots()
        self._remove_objects()
        self.callback(self._remove_objects)
        self.add_node(self.node_name, self.site.node_id, self.site.topology, self.site.node_spec)
        return self

    def define_snapshots(self):
        define_snapshots(self.cluster)
        self.callback(undefine_snapshots, self.cluster)

    def _remove_objects(self):
        self.cluster.revive()
        doomed = self._made[::-1] + [("pv", name_of(pv), None) for pv in self.pvs()]
        doomed += [("lease", name, NAMESPACE) for name in (*map(self.lease, ROLES), self.sweep_lease)]
        doomed += [("csistoragecapacity", name_of(item), NAMESPACE) for item in self.capacities()]
        for kind, name, namespace in doomed:
            self.cluster.delete(kind, name, namespace, force=True)

    def make(self, kind, name=None, api="v1", metadata=None, **fields):
        name = name or unique(kind.lower())
        self._made.append((kind, name, "default"))
        self.cluster.create({"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})},
                             **fields})
        return name

    def add_node(self, name, node_id, topology, spec=None):
        self.make("Node", name, metadata={"labels": {**self.site.node_labels, **topology}}, spec=spec or {})
        self.make("CSINode", name, "storage.k8s.io/v1", spec={
            "drivers": [{"name": self.driver, "nodeID": node_id, "topologyKeys": list(topology)}]})

    # The controller

    def replica(self, *args, url=None, **options):
        """A started controller. `url` is another way to the API server."""
        token = json.loads(self.kubeconfig.read_text())["users"][0]["user"]
        made = Controller(self.backend, kubeconfig=self.cluster.kubeconfig(token, url), endpoint=False,
                          args=[f"--namespace={NAMESPACE}", *args],
                          **{**self.site.controller_options, **options})
        self.callback(self._check_rights, made)
        return self.enter_context(made)

    @staticmethod
    def _check_rights(controller):
        assert "HTTP 403" not in controller.logs(), f"the chart's roles are too narrow:\n{controller.tail()}"

    def start(self, *args, **options):
        self.controller = self.replica(*args, **options)
        return self.wait_leads(self.controller)

    def wait_leads(self, controller):
        """Returns once it has every role and has listed the volumes, so that the server is left in peace."""
        controller.wait_for(lambda: controller.roles() == self.roles
                            and self.calls("ListVolumes", controller), "the controller to lead",
                            interval=0.02)
        return self

    def calls(self, method, controller=None):
        return sum(count for labels, count in (controller or self.controller).metrics()
                   .series("diskwarden_csi_calls_total") if labels["method"] == method)

    def lease(self, role):
        return ROLES[role] + self.dashed

    def sweeps(self):
        lease = self.cluster.get("lease", self.sweep_lease, NAMESPACE)
        return json.loads(annotations(lease).get(SWEEPS, "{}")) if lease else {}

    def expire_leases(self):
        """Spares the 15 seconds for which the Leases of a dead holder last."""
        for role in sorted(self.roles, key=list(ROLES).index, reverse=True):
            self.cluster.patch("lease", self.lease(role), {"spec": {"holderIdentity": ""}}, NAMESPACE)

    # What users do

    def storage_class(self, parameters=None, name=None, **fields):
        return self.make("StorageClass", name, "storage.k8s.io/v1", provisioner=self.driver, **{
            "parameters": {**self.site.parameters, **(parameters or {})}, "allowVolumeExpansion": True,
            **fields})

    def claim(self, storage_class=None, size=None, name=None, node=None, **spec):
        return self.make("PersistentVolumeClaim", name,
                         metadata={"annotations": {SELECTED_NODE: node} if node else {}},
                         spec={"accessModes": ["ReadWriteOnce"],
                               "storageClassName": storage_class or self.storage_class(),
                               "resources": {"requests": {"storage": str(size or self.site.size)}}, **spec})

    def pvs(self):
        return [pv for pv in self.cluster.list("pv")
                if pv["spec"].get("csi", {}).get("driver") == self.driver]

    def capacities(self):
        return self.cluster.list("csistoragecapacity", NAMESPACE,
                                 labelSelector=f"csi.storage.k8s.io/drivername={self.driver}")

    def wait(self, kind, name, condition, what):
        """Returns the object once it meets the condition."""
        __tracebackhide__ = True
        return rig.wait_for(lambda: (item := self.cluster.get(kind, name)) and condition(item) and item,
                            f"{kind} {name} {what}", interval=0.02)

    def wait_gone(self, kind, name):
        __tracebackhide__ = True
        rig.wait_for(lambda: not self.cluster.get(kind, name), f"{kind} {name} to go", interval=0.02)

    def events(self, name, reason, source=None):
        """By default the driver's: the binder also says ProvisioningFailed, until it has seen a new class."""
        return [event for event in self.cluster.events(name, reason)
                if event["source"]["component"] == (source or self.driver)]

    def wait_event(self, name, reason, text="", source=None):
        __tracebackhide__ = True
        return rig.wait_for(lambda: [event for event in self.events(name, reason, source)
                                     if text in event["message"]], f"the Event {reason} with '{text}'")[0]

    def pv(self, claim):
        """Waits for the claim to be bound, and free of our finalizer."""
        bound = self.wait("pvc", claim, lambda item: item["status"]["phase"] == "Bound"
                          and MARK not in finalizers(item), "to be bound")
        return self.cluster.get("pv", bound["spec"]["volumeName"])

    def delete(self, claim):
        pv = name_of(self.pv(claim))
        self.cluster.delete("pvc", claim)
        self.wait_gone("pv", pv)

    def request_growth(self, claim, size):
        self.cluster.patch("pvc", claim, {"spec": {"resources": {"requests": {"storage": str(size)}}}})

    def wait_resize(self, claim, state):
        return self.wait("pvc", claim, lambda item: item["status"].get("allocatedResourceStatuses")
                         == {"storage": state}, f"to be {state}")

    def finish_growth(self, claim):
        """The kubelet's part."""
        self.wait_resize(claim, "NodeResizePending")
        capacity = self.pv(claim)["spec"]["capacity"]
        self.cluster.patch("pvc", f"{claim}/status", {"status": {
            "capacity": capacity, "conditions": None, "allocatedResourceStatuses": None}})
        return size_of(capacity["storage"])

    def attachment(self, pv, node=None):
        return self.make("VolumeAttachment", api="storage.k8s.io/v1", spec={
            "attacher": self.driver, "nodeName": node or self.node_name,
            "source": {"persistentVolumeName": name_of(pv)}})

    def wait_attached(self, name):
        return self.wait("volumeattachment", name, lambda item: item["status"]["attached"]
                         and "attachError" not in item["status"] and finalizers(item), "to be attached")

    def detach(self, name):
        self.cluster.delete("volumeattachment", name)
        self.wait_gone("volumeattachment", name)

    def content(self, policy="Delete", uid=True, **source):
        """A VolumeSnapshotContent, as the snapshot controller makes one."""
        reference = {"name": "snapshot", "namespace": "default", "uid": str(uuid.uuid4()) if uid else None}
        return self.make("VolumeSnapshotContent", api=f"{SNAPSHOTS}/v1", spec={
            "driver": self.driver, "deletionPolicy": policy, "source": source,
            "volumeSnapshotRef": reference})

    def wait_ready(self, name, kind="volumesnapshotcontent"):
        return self.wait(kind, name, lambda item: item.get("status", {}).get("readyToUse"), "to be ready")

    def give_up(self, content):
        self.cluster.patch("volumesnapshotcontent", content,
                           {"metadata": {"annotations": {BEING_DELETED: "yes"}}})
        self.cluster.delete("volumesnapshotcontent", content)

    def snapshot(self, claim, policy="Delete", **parameters):
        """Needs the snapshot controller. Returns the dataSource of a snapshot that is ready."""
        api = f"{SNAPSHOTS}/v1"
        chosen = self.make("VolumeSnapshotClass", api=api, driver=self.driver, deletionPolicy=policy,
                           parameters=parameters)
        name = self.make("VolumeSnapshot", api=api, spec={"volumeSnapshotClassName": chosen,
                                                          "source": {"persistentVolumeClaimName": claim}})
        self.wait_ready(name, "volumesnapshot")
        return {"apiGroup": SNAPSHOTS, "kind": "VolumeSnapshot", "name": name}

    # What the server says

    def holders(self):
        """{handle: the ids of the nodes that have it}, asked through a second process."""
        if not hasattr(self, "_witness"):
            self._witness = self.enter_context(
                Controller(self.backend, kubeconfig=self.kubeconfig, **self.site.controller_options))
        return {entry["volume"]["volume_id"]: entry["status"]["published_node_ids"]
                for entry in self._witness.call("ListVolumes")["entries"]}

    def wait_nothing_left(self):
        __tracebackhide__ = True
        rig.wait_for(lambda: not self.site.leftovers() and not self.pvs(), "the server to hold nothing")


@pytest.fixture
def serve(cluster):
    """serve(backend, **options of Served) gives one whose controller has yet to be started."""
    with contextlib.ExitStack() as stack:
        yield lambda backend, **options: stack.enter_context(Served(cluster, backend, **options))


def handle_of(pv):
    return pv["spec"]["csi"]["volumeHandle"]
