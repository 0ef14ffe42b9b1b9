"""A pool of two blank disks, for the guest's kubelet, the contract suite and the fault sweep."""
import contextlib
import gzip

from .. import site
from ..disks import MiB
from . import DRIVER, NODE_LABEL, lvm
from .node import PoolAgent, selecting


class Site(site.Site, contextlib.ExitStack):
    """`pools` is the config for its disks. controller() needs a rig.Node."""
    backend, driver_name, size = "pool", DRIVER, 8 * MiB
    offers = frozenset({"GET_CAPACITY", "CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS", "CLONE_VOLUME"})
    parameters = {"pool": "fast"}
    needs_guest, replicas = True, False
    node_labels, node_spec = {}, {}
    thin, disk_size = True, 192 * MiB

    def __init__(self, guest, node=None, node_name=None):
        super().__init__()
        self.guest, self.node, self.node_id, self.agent = guest, node, node_name or node.name, None
        self.topology = {NODE_LABEL: self.node_id}

    def __enter__(self):
        self.disks = [self.guest.add_disk("scsi", self.disk_size) for _ in range(2)]
        self.pools = {"fast": {**selecting(*self.disks), "thin": self.thin}}
        return self

    def __exit__(self, *arguments):
        return contextlib.ExitStack.__exit__(self, *arguments)

    def controller(self):
        """The one agent, however often it is asked for."""
        if not self.agent:
            self.agent = self.enter_context(PoolAgent(self.guest, self.node, self.pools, endpoint=True))
            self.agent.start().wait_disks(2)
        return contextlib.nullcontext(self.agent)

    def volumes(self):
        return [handle for handle in self.leftovers() if "/vol" in handle]

    def leftovers(self):
        return list(lvm.volumes(self.guest, self.disks))


class ThickSite(Site):
    thin, offers = False, frozenset({"GET_CAPACITY"})


class SweptSite(Site, site.ServerSite):
    """The requests are the agent's lvm commands. Disks that had data join it, and no volume may show that."""
    OLD = b"OLD DATA"
    settles_at_once = False
    own_faults = {}

    def __enter__(self):
        super().__enter__()
        self.faults = self.enter_context(lvm.gate(self.guest))
        with self.controller() as agent:
            agent.stop()
            # Past LVM's own metadata. A thin pool's is there too, so it has been made by now.
            for disk in self.disks if not self.thin else ():
                disk.write(self.OLD * ((disk.size - 16 * MiB) // len(self.OLD)), 16 * MiB)
            agent.start()
        return self

    def can_be_struck(self, request):
        return request.method != "fullreport"

    def fill(self, handle):
        data = handle.encode()[-8:]
        device = self.agent.stage(handle)
        self.guest.run(f"yes {data.decode()} | tr -d '\\n' | head -c {self.size} | "
                       f"dd of={device} bs=1M conv=fsync")
        self.agent.unstage(handle)
        return data

    def audit(self, scene):
        """Each volume holds what was written to it or its source, and zeroes after that."""
        for name, volume in scene.volumes.items():
            if name == "a2":
                continue
            device = self.agent.stage(volume.handle)
            content = self.guest.run(f"dd if={device} bs=1M iflag=direct | gzip -1", text=False).stdout
            self.agent.unstage(volume.handle)
            written = volume.data * (self.size // len(volume.data)) if volume.data else b""
            assert gzip.decompress(content) == written.ljust(volume.size, b"\0"), name


class SweptThickSite(SweptSite):
    thin, offers = False, ThickSite.offers
