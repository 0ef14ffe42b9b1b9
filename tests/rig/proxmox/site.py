"""A Proxmox cluster with one VM, in the form that the tests of all back ends share."""
import functools
import uuid
from pathlib import Path

from .. import faults
from ..isolation import scratch
from ..pki import SERVER_NAMES, Authority
from ..site import ServerSite
from .api import Api
from .cluster import Cluster
from .storage import Volume

EXAMPLE = Path(__file__).parents[2] / "examples/proxmox.yaml"
REGION_KEY, ZONE_KEY = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"
NO_QUORUM = faults.Reply(500, {"data": None}, {}, "cluster not ready - no quorum?")


@functools.cache
def certificates():
    """The paths of an authority's certificate, and of a server's certificate and key."""
    authority = Authority()
    return authority.cert, *authority.issue("pve", "/CN=pve", SERVER_NAMES)


class Site(ServerSite):
    """With a guest, that is the VM. `cluster`, `vm`, `api`, `faults` and `config` are for our tests."""
    backend, driver_name = "proxmox", "csi.proxmox.sinextra.dev"
    size = 512 << 20
    offers = {"PUBLISH_UNPUBLISH_VOLUME", "GET_CAPACITY"}

    def __init__(self, guest=None, node_name="node-1", region="homelab"):
        self.cluster, self.region = Cluster(), region
        self.api = Api(self.cluster, "kubernetes-csi@pve!csi", str(uuid.uuid4()))
        self.cluster.add_storage("local-lvm", "lvmthin")
        self.cluster.add_storage("local", "dir", content="iso,vztmpl,backup")
        self.vm = self.cluster.add_vm(101, node_name, guest=guest)
        self.node_name = self.node_id = node_name
        self.parameters = {"storage": "local-lvm", "cache": "writethrough", "ssd": "true"}
        self.topology = {REGION_KEY: region, ZONE_KEY: "pve1"}
        self.node_labels, self.node_spec = dict(self.topology), {"providerID": f"proxmox://{region}/101"}

    def __enter__(self):
        self._web = faults.Server(self.api.answer, certificates()[1:])
        self.faults, self.config = self._web.faults, scratch("proxmox") / "config.yaml"
        self.config.write_text(EXAMPLE.read_text().replace("pve.example:8006", f"127.0.0.1:{self._web.port}")
                               .replace("homelab", self.region)
                               .replace("TOKEN_SECRET", self.api.token_secret))
        self.controller_options = {"config": self.config}
        return self

    def __exit__(self, *_):
        self.cluster.finish_tasks()
        self._web.close()
        assert not self.cluster.bugs + self.cluster.harm, "\n".join(self.cluster.bugs + self.cluster.harm)

    def _disks(self):
        with self.cluster.lock:
            return [f"{self.region}/{member}/{volid.replace(':', '/', 1)}"
                    for storage in self.cluster.storages.values()
                    for member, volumes in storage.places.items() for volid in volumes]

    def volumes(self):
        return [handle for handle in self._disks() if "-dw1-" not in handle]

    def notes(self):
        return [handle for handle in self._disks() if "-dw1-" in handle]

    def leftovers(self):
        return self._disks() + [f"{key} of VM {vm.id}" for vm in self.cluster.vms.values()
                                for key in [*vm.config, *vm.pending] if key.startswith(("scsi", "unused"))
                                and key != "scsihw"]

    def add_node(self):
        self.cluster.add_vm(102, "node-2")
        return "node-2"

    # For the fault sweep

    outage, timeout = 3, staticmethod(faults.after_effect(faults.time_out))
    own_faults = {**faults.QUICK,
                  "500": faults.refuse(NO_QUORUM),
                  "596 after the effect": faults.after_effect(faults.refuse(faults.Reply(596))),
                  "not JSON": faults.after_effect(faults.refuse(faults.Reply(200, b"<html>")))}

    @classmethod
    def for_sweep(cls, variant):
        site = cls()
        site.cluster.add_vm(103, "node-3", "pve2")
        site.cluster.add_storage("ceph", "rbd")
        return site

    def impatient_options(self):
        config = self.config.with_name("impatient.yaml")
        config.write_text(self.config.read_text().replace("  region:", "  timeout: 2s\n  region:"))
        return {"config": config}

    def plant(self, name, attached):
        handle, volume = self.old_volume(name)
        if attached:
            self.old_attachment(volume, 2 if "scsi1" in self.vm.config else 1)
        return handle, volume.size

    def plant_many(self, names):
        """Returns the volume attributes by handle."""
        disks = [f"vm-9999-{name}" for name in names]
        volumes = [Volume(f"local-lvm:{disk}", 9999, self.size, "raw") for disk in disks]
        with self.cluster.lock:
            self.cluster.storages["local-lvm"].volumes("pve1").update({one.volid: one for one in volumes})
        return {f"{self.region}/pve1/local-lvm/{disk}": dict(self.parameters) for disk in disks}

    def audit(self, scene):
        """A detached volume cannot grow, so a note promises that it will."""
        self.cluster.finish_tasks()
        for name, expected in scene.volumes.items():
            assert expected.handle == f"homelab/pve1/local-lvm/vm-9999-pvc-{name}"
            volume = self.cluster.volume("pve1", f"local-lvm:vm-9999-pvc-{name}")
            assert volume.size == (expected.grown_from or expected.size)
            assert [vm.id for vm in self.cluster.users(volume)] == [101] * expected.attached
        assert len(self.notes()) == sum(bool(expected.grown_from) for expected in scene.volumes.values())
        assert not (self.vm.pending or self.vm.leaving or self.cluster.harm)

    # What proxmox-csi-plugin leaves

    def old_volume(self, name, storage="local-lvm"):
        """Makes a volume as proxmox-csi-plugin does, and returns its handle and the double's Volume."""
        volume = self.cluster.storages[storage].allocate(self.vm.member, 9999, f"vm-9999-{name}", 1 << 30)
        return f"{self.region}/{self.vm.member}/{volume.volid.replace(':', '/')}", volume

    def old_attachment(self, volume, slot):
        """Attaches it as proxmox-csi-plugin does, and returns the publish context."""
        wwn = f"PVC-ID{slot:02}".encode().hex()
        self.vm.update({f"scsi{slot}": f"{volume.volid},backup=0,iothread=1,ssd=1,discard=on,wwn=0x{wwn}"})
        return {"DevicePath": f"/dev/disk/by-id/wwn-0x{wwn}", "lun": str(slot)}
