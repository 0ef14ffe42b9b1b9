"""What the tests of the controller and of its gRPC server share."""
import contextlib
import math

import pytest

import rig
from rig import faults
from rig.csi import CsiError, capability
from rig.hetzner.site import Site as Hetzner
from rig.proxmox.site import Site as Proxmox
from rig.truenas.site import Site as TrueNAS

# A row here puts a driver under the contract suite and the fault sweep.
SITES = {"truenas": TrueNAS, "proxmox": Proxmox, "hetzner": Hetzner}


@contextlib.contextmanager
def entered(kind, request):
    """A Site of that class. One that needs the guest gets it from the test's request, and leaves it clean."""
    with contextlib.ExitStack() as stack:
        arguments = [request.getfixturevalue(name) for name in ("guest", "node") if kind.needs_guest]
        if arguments:
            stack.callback(arguments[0].clean_up)
        yield stack.enter_context(kind(*arguments))


def order(site, name="pvc-a", **changes):
    """The fields of a CreateVolume, as the provisioner gives them."""
    places = [{"segments": site.topology}] if site.topology else []
    return {"name": site.unique(name), "capacity_range": {"required_bytes": site.size},
            "parameters": site.parameters, "volume_capabilities": [capability()],
            "accessibility_requirements": {"requisite": places, "preferred": places} if places else None,
            **changes}


class Csi:
    """A site and its controller. Fields that a test does not give are those of a good request."""

    def __init__(self, site, controller):
        self.site, self.controller = site, controller
        client = site.client(controller)
        self.call, self.code = client.call, client.code

    def create(self, name="pvc-a", **changes):
        return self.call("CreateVolume", **order(self.site, name, **changes))["volume"]

    def handle(self, name="pvc-a"):
        return self.create(name)["volume_id"]

    def fields(self, rpc, handle, **changes):
        if "name" in changes:
            changes["name"] = self.site.unique(changes["name"])
        return {
            "CreateVolume": order(self.site),
            "ControllerPublishVolume": {"volume_id": handle, "node_id": self.site.node_id,
                                        "volume_capability": capability()},
            "ControllerUnpublishVolume": {"volume_id": handle, "node_id": self.site.node_id},
            "ControllerExpandVolume": {"volume_id": handle,
                                       "capacity_range": {"required_bytes": 2 * self.site.size}},
            "ValidateVolumeCapabilities": {"volume_id": handle, "volume_capabilities": [capability()]},
            "CreateSnapshot": {"source_volume_id": handle, "name": self.site.unique("snap-a")},
        }.get(rpc, {"volume_id": handle}) | changes

    def do(self, rpc, handle, **changes):
        return self.call(rpc, **self.fields(rpc, handle, **changes))

    def status(self, rpc, handle, **changes):
        return self.code(rpc, **self.fields(rpc, handle, **changes))

    def nodes(self, handle):
        """Who has the volume, going by the list and by the volume itself."""
        status = self.do("ControllerGetVolume", handle)["status"]
        assert [entry["status"] for entry in self.call("ListVolumes")["entries"]
                if entry["volume"]["volume_id"] == handle] == [status]
        assert not status["volume_condition"]["abnormal"]
        return status["published_node_ids"]


def refused(code, operation, *arguments, **options):
    """The message of a call that must fail with that code."""
    with pytest.raises(CsiError) as caught:
        operation(*arguments, **options)
    assert caught.value.code == code, caught.value
    return caught.value.message


@contextlib.contextmanager
def holding(site):
    """The server sits on its requests until the end. Gives a function that waits for that many."""
    before = len(site.faults.struck)
    site.faults.at(1, faults.hook(lambda _: site.faults.wait_cleared()), math.inf)
    try:
        yield lambda count=1: rig.wait_for(lambda: len(site.faults.struck) >= before + count,
                                           "a request to reach the server", interval=0.01)
    finally:
        site.faults.clear()
