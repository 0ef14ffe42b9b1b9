"""Agents with pools in the guest, and the controller on the host, with no kubelet."""
import contextlib
import json

from .. import chart
from ..csi import Controller, capability
from ..csi.client import Client
from ..csi.installation import NAMESPACE, Tenants
from ..csi.node import GuestNode, Relay
from ..disks import MiB
from ..guest.channels import PATIENCE
from ..isolation import unique
from ..node import Node
from ..waiting import wait_for
from . import DRIVER, NODE_LABEL, lvm

SELECTED_NODE = "volume.kubernetes.io/selected-node"
KINDS = ["pod", "pvc", "pv", "sc", "csistoragecapacity"]


def selecting(*disks):
    return {"deviceSelectors": [{"serial": [disk.serial for disk in disks]}]}


class PoolAgent(GuestNode):
    """A GuestNode with `pools`. With `endpoint`, call() and code() reach its controller service."""

    def __init__(self, guest, node, pools, endpoint=False, config=None, args=(), **options):
        self.kubelet_dir = f"/mnt/{unique('kubelet')}"
        self._endpoint, self._relay = f"{self.kubelet_dir}/controller.sock", None
        args = ["--discovery-period=2s", *args,
                *([f"--endpoint=unix://{self._endpoint}"] if endpoint else [])]
        super().__init__(guest, [], node, config={"csiDrivers": None, "pools": pools, **(config or {})},
                         args=args, **options)
        self.names = [DRIVER]

    def __exit__(self, *arguments):
        if self._relay:
            self._relay.close()
        super().__exit__(*arguments)

    def start(self, wait=True):
        """Does nothing if it is running."""
        return self if self.running() else super().start(wait)

    @property
    def socket(self):
        self._relay = self._relay or Relay(self.guest, self._endpoint)
        return self._relay.socket

    def call(self, rpc, **fields):
        return Client(self.socket).call(rpc, **{"timeout": PATIENCE, **fields})

    def code(self, rpc, **fields):
        return Client(self.socket).code(rpc, **{"timeout": PATIENCE, **fields})

    def pool(self, name="fast"):
        """Its row of `list`."""
        return next(row for row in self.json("list")["pools"] if row["name"] == name)

    def room(self, pool="fast"):
        return int(self.metrics().value("diskwarden_pool_room_bytes", pool=pool) or 0)

    def wait_disks(self, count, pool="fast"):
        """Returns once the pool has that many disks, and any thin pool has taken them up."""
        def joined():
            return self.logs().count(f"in the pool {pool} ") >= count and self.room(pool)

        self.wait_for(joined, f"the pool to have {count} disks")
        return self

    def wait_hold(self, reason, pool="fast"):
        """Returns the first such hold, of the pool or of one of its volumes."""
        self.wait_for(lambda: self.metrics().value("diskwarden_pool_holds", pool=pool, reason=reason),
                      f"the hold {reason}")
        row = self.pool(pool)
        return next(hold for each in [row, *row["volumes"]] for hold in each.get("holds", [])
                    if hold["reason"] == reason)

    def wait_no_hold(self):
        self.wait_for(lambda: not self.metrics().value("diskwarden_pool_holds"), "the holds to end")

    # What the kubelet does

    def stage(self, handle, secrets=None):
        """As a Block volume. Returns the path of the device that a pod would get."""
        fields = {"volume_id": handle, "staging_target_path": self._path(handle, "staging"),
                  "timeout": PATIENCE, "volume_capability": capability("block")}
        self.guest.run(["mkdir", "-p", fields["staging_target_path"]])
        self.client().call("NodeStageVolume", secrets=secrets or {}, **fields)
        self.client().call("NodePublishVolume", target_path=self._path(handle, "device"), **fields)
        return self._path(handle, "device")

    def unstage(self, handle):
        self.client().call("NodeUnpublishVolume", volume_id=handle, target_path=self._path(handle, "device"),
                           timeout=PATIENCE)
        self.client().call("NodeUnstageVolume", volume_id=handle, timeout=PATIENCE,
                           staging_target_path=self._path(handle, "staging"))

    def _path(self, handle, name):
        return f"{self.kubelet_dir}/volumes/{handle.split('/')[1]}/{name}"


class PoolCluster(Tenants, contextlib.ExitStack):
    """The chart's accounts and CSIDriver in a cluster, with its `controller` running, and `agents`."""
    driver_name, size = DRIVER, 8 * MiB

    def __init__(self, cluster, guest, controller_args=()):
        super().__init__()
        self.cluster, self.guest, self.agents, self._controller_args = cluster, guest, [], controller_args

    def __enter__(self):
        objects = chart.render(pools={"fast": {"volumeGroup": "unused", "storageClasses": {}}})
        kept = [item for (kind, _), item in objects.items() if kind in chart.ACCOUNT_KINDS]
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": kept})
        if not self.cluster.get("namespace", NAMESPACE):
            self.cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        self.cluster.kubectl("create", "--filename=-", input=manifest)
        self.callback(self.cluster.kubectl, "delete", "--filename=-", "--wait=false", input=manifest)
        self.callback(self._sweep)
        token = self.cluster.new_token("diskwarden-csi-pool", NAMESPACE)
        self.controller = self.enter_context(Controller(
            "pool", kubeconfig=self.cluster.kubeconfig({"token": token}), endpoint=False,
            args=[f"--namespace={NAMESPACE}", *self._controller_args]))
        self.callback(self._check_rights)
        return self

    def _check_rights(self):
        for program in self.controller, *self.agents:
            assert "HTTP 403" not in program.logs(), f"the chart's roles are too narrow:\n{program.tail()}"

    def _sweep(self):
        classes = {item["metadata"]["name"] for item in self.cluster.list("sc")
                   if item["provisioner"] == DRIVER}
        for kind in KINDS:
            for item in self.cluster.list(kind):
                name = item["metadata"]["name"]
                its_class = item.get("spec", item).get("storageClassName")
                if {its_class, name} & classes or name.startswith("tenant"):
                    self.cluster.delete(kind, name, item["metadata"].get("namespace"), force=True)

    def wait_for(self, condition, what):
        __tracebackhide__ = True
        return wait_for(condition, what, timeout=PATIENCE, interval=0.1)

    def register_node(self):
        """A new Node, as a kubelet would have registered it."""
        name = unique("node")
        node = self.enter_context(Node(self.cluster, name, {NODE_LABEL: name}))
        self.cluster.patch("node", name, {"spec": {"taints": None}})
        entry = {"name": DRIVER, "nodeID": name, "topologyKeys": [NODE_LABEL]}
        self.cluster.create({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name},
                             "spec": {"drivers": [entry]}})
        self.callback(self.cluster.delete, "csinode", name)
        return node

    def add_node(self, pools, start=True, **options):
        """Returns the PoolAgent of such a Node."""
        node = self.register_node()
        agent = self.enter_context(PoolAgent(self.guest, node, pools, env={"MY_NAMESPACE": NAMESPACE},
                                             token=self.cluster.new_token("diskwarden", NAMESPACE),
                                             **options))
        self.agents.append(agent)
        return agent.start() if start else agent

    def storage_class(self, parameters=None, **fields):
        """One of the pool `fast` that binds at once, unless told otherwise."""
        name = unique("class")
        self.cluster.create({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
                             "metadata": {"name": name}, "provisioner": DRIVER, "allowVolumeExpansion": True,
                             "parameters": {"pool": "fast", **(parameters or {})}, **fields})
        return name

    def block(self, storage_class, size=None, **spec):
        return self.claim(storage_class, size, volumeMode="Block", **spec)

    def grow(self, claim, size):
        """Returns once the logical volume has grown."""
        self.cluster.patch("pvc", claim, {"spec": {"resources": {"requests": {"storage": str(size)}}}})
        self.wait_for(lambda: self.cluster.get("pvc", claim)["status"].get("allocatedResourceStatuses") ==
                      {"storage": "NodeResizePending"}, f"{claim} to grow")

    def release(self, *claims):
        """Deletes the claims, and returns once their PVs have gone."""
        names = [self.pv(claim)["metadata"]["name"] for claim in claims]
        for claim in claims:
            self.cluster.delete("pvc", claim)
        self.wait_for(lambda: not any(self.cluster.get("pv", name) for name in names), "the PVs to go")

    def wait_event(self, name, reason, text=""):
        def found():
            return next((event["message"] for event in self.cluster.events(name, reason)
                         if text in event["message"]), None)

        return self.wait_for(found, f"the Event {reason} of {name} with {text!r}")

    def volumes(self):
        return lvm.volumes(self.guest, self.guest.disks)
