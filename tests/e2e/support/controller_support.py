"""What the tests of the controller and of its gRPC server share."""
import contextlib
import math
import threading

import rig
from rig import faults
from rig.csi import capability
from rig.hetzner.site import Site as Hetzner
from rig.proxmox.site import Site as Proxmox
from rig.truenas.site import Site as TrueNAS

SITES = {"truenas": TrueNAS, "proxmox": Proxmox, "hetzner": Hetzner}


def order(site, name="pvc-a", **changes):
    """The fields of a CreateVolume, as the provisioner gives them."""
    places = [{"segments": site.topology}] if site.topology else []
    return {"name": name, "capacity_range": {"required_bytes": site.size}, "parameters": site.parameters,
            "volume_capabilities": [capability()],
            "accessibility_requirements": {"requisite": places, "preferred": places} if places else None,
            **changes}


@contextlib.contextmanager
def holding(site):
    """The server sits on its requests until the end. Gives a function that waits for that many."""
    release, held = threading.Event(), []

    def hold(request):
        held.append(request)
        release.wait()

    if site.backend == "truenas":
        site.nas.before = hold
    else:
        site.faults.at(1, faults.hook(hold), math.inf)
    try:
        yield lambda count=1: rig.wait_for(lambda: len(held) >= count, "a request to reach the server",
                                           interval=0.01)
    finally:
        release.set()
        if site.backend == "truenas":
            site.nas.before = None
        else:
            site.faults.clear()
