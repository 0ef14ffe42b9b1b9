"""A controller and the Proxmox double behind it."""
import uuid

import pytest

from controller_support import refused  # noqa: F401
from rig.csi import capability
from rig.proxmox.site import REGION_KEY, ZONE_KEY, Site

GIB = 1 << 30
UNIT = Site.size


def place(zone, region="homelab"):
    return {"segments": {REGION_KEY: region, **({ZONE_KEY: zone} if zone else {})}}


def volid(handle):
    return handle.split("/", 2)[2].replace("/", ":", 1)


class Pve:
    """The calls that the sidecars make, through a controller of its own. A second Pve is a second replica."""

    def __init__(self, site, make_controller, **options):
        self.site, self.cluster, self.vm, self.faults = site, site.cluster, site.vm, site.faults
        self._make, self.options, self._controller = make_controller, options, None

    @property
    def controller(self):
        self._controller = self._controller or self._make("proxmox", config=self.site.config, **self.options)
        return self._controller

    def replica(self, **options):
        return Pve(self.site, self._make, **options)

    def configure(self, *pairs):
        """Replaces texts in the config, before the controller starts."""
        for old, new in zip(pairs[::2], pairs[1::2]):
            assert old in self.site.config.read_text()
            self.site.config.write_text(self.site.config.read_text().replace(old, new))

    def call(self, rpc, **fields):
        return self.controller.call(rpc, **fields)

    def order(self, name="pvc-a", size=UNIT, limit=0, places=(place("pve1"),), fs_type="ext4", **parameters):
        return self.call("CreateVolume", name=name, volume_capabilities=[capability(fs_type)],
                         capacity_range={"required_bytes": size, "limit_bytes": limit},
                         accessibility_requirements={"requisite": places, "preferred": places[:1]},
                         parameters={**self.site.parameters, **parameters})["volume"]

    def create(self, *args, **options):
        return self.order(*args, **options)["volume_id"]

    def attach(self, handle, node=None, context=None, fs_type="ext4"):
        return self.call("ControllerPublishVolume", volume_id=handle, node_id=node or self.site.node_id,
                         volume_capability=capability(fs_type),
                         volume_context=context or {})["publish_context"]

    def detach(self, handle, node=None):
        self.call("ControllerUnpublishVolume", volume_id=handle,
                  node_id=self.site.node_id if node is None else node)

    def expand(self, handle, size, fs_type="ext4"):
        return self.call("ControllerExpandVolume", volume_id=handle,
                         volume_capability=fs_type and capability(fs_type),
                         capacity_range={"required_bytes": size})["capacity_bytes"]

    def delete(self, handle):
        self.call("DeleteVolume", volume_id=handle)

    def listed(self):
        """Handle -> the nodes that have it."""
        return {entry["volume"]["volume_id"]: entry.get("status", {}).get("published_node_ids", [])
                for entry in self.call("ListVolumes")["entries"]}

    def behind(self, handle):
        """The double's Volume."""
        return self.cluster.volume(handle.split("/")[1] or "pve1", volid(handle))

    def holders(self, handle):
        return [vm.id for vm in self.cluster.users(self.behind(handle))]


@pytest.fixture(name="pve")
def pve_fixture(csi_controller):
    """Beside the Site's own: node-2 on the same member, node-3 on another, and the shared storage "ceph"."""
    with Site() as site:
        site.cluster.add_vm(102, "node-2")
        site.cluster.add_vm(103, "node-3", "pve2")
        site.cluster.add_storage("ceph", "rbd")
        yield Pve(site, csi_controller)


@pytest.fixture(name="known")
def known_fixture(pve, cluster, node):
    """A controller that reads Nodes. Its VM has a UUID, and a name that is not the Node's."""
    pve.options["kubeconfig"] = cluster.kubeconfig()
    pve.vm.config["smbios1"] = f"uuid={uuid.uuid4()}"
    pve.site.node_id = node.name
    cluster.patch("node", node.name, {"metadata": {"labels": pve.site.node_labels}})
    return pve
