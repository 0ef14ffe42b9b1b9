"""Ways to leave a create with an end that the controller does not know."""
import contextlib
import threading

import rig
from control_support import SELECTED_NODE
from rig import faults
from rig.kube_faults import FaultyApiServer

ZONE = "topology.kubernetes.io/zone"


def is_creation(request):
    """The request that makes a volume, on any of the servers."""
    return request.method == "pool.dataset.create" or request.method == "POST" and \
        request.path.endswith(("/volumes", "/content"))


@contextlib.contextmanager
def delayed(site, when):
    """The next such request takes effect only after the `with`. Gives a function that waits for it."""
    arrived, freed, landed = (threading.Event() for _ in range(3))

    def late(request, proceed):
        arrived.set()
        freed.wait()
        try:
            return proceed()
        finally:
            landed.set()

    site.faults.at(1, late, when=when)
    try:
        yield lambda: rig.wait_for(arrived.is_set, "the request to reach the server")
    finally:
        freed.set()
    rig.wait_for(landed.is_set, "the request to take effect")


def cut_off(csi, storage_class, **options):
    """A claim whose volume is whole, and whose controller has died before it made the PV."""
    way = csi.enter_context(FaultyApiServer(csi.cluster))
    csi.start(url=way.url)
    way.faults.on("POST", "/persistentvolumes", faults.kills(csi.controller)["kill before"])
    claim = csi.claim(storage_class, **options)
    rig.wait_for(lambda: not csi.controller.process, "the controller to be killed")
    csi.expire_leases()
    return claim


def second_zone(csi):
    """Adds node-2 on another member, and gives a class whose claims wait for a node."""
    csi.site.cluster.add_vm(102, "node-2", "pve2")
    csi.add_node("node-2", "node-2", {**csi.site.topology, ZONE: "pve2"})
    return csi.storage_class(volumeBindingMode="WaitForFirstConsumer")


def select(csi, claim, node):
    csi.cluster.patch("pvc", claim, {"metadata": {"annotations": {SELECTED_NODE: node}}})


def bind_by_hand(csi, claim, handle, name=None, driver=None):
    spec = csi.cluster.get("pvc", claim)["spec"]
    name = csi.make("PersistentVolume", name, spec={
        "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"],
        "storageClassName": spec["storageClassName"], "claimRef": {"namespace": "default", "name": claim},
        "csi": {"driver": driver or csi.driver, "volumeHandle": handle}})
    csi.cluster.patch("pvc", claim, {"spec": {"volumeName": name}})
    csi.wait("pvc", claim, lambda item: item["status"]["phase"] == "Bound", "to be bound")
    return name


def wait_released(csi):
    return rig.wait_for(lambda: [pv for pv in csi.pvs() if pv["status"]["phase"] == "Released"],
                        "a Released PV")[0]
