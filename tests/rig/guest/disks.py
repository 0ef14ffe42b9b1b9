"""An emulated disk: a sparse file on the host, and the qemu objects that show it to the guest."""

import contextlib
import errno
import os

from ..gate import Flaky, Gate

MIB = 1 << 20
DISCARD_BEHAVIOURS = ("honoured", "keeps-data", "unsupported")


def _given(**properties):
    return {name: value for name, value in properties.items() if value is not None}


class Disk:
    """Made by Guest.add_disk. While plugged, `device` is its node in the guest and `path` a stable link."""

    def __init__(self, guest, name, bus, size, *, serial, wwn=None, vendor=None, model=None, rotational=True,
                 discard="honoured", sector_size=512, read_only=False):
        if bus not in ("scsi", "nvme", "virtio") or discard not in DISCARD_BEHAVIOURS:
            raise ValueError(f"no such disk: bus {bus!r}, discard {discard!r}")
        if bus == "nvme" and discard == "unsupported":
            raise ValueError("qemu's NVMe controller always offers discard")
        if bus != "scsi" and (wwn or vendor or model or not rotational):
            raise ValueError("only a SCSI disk takes wwn, vendor, model or rotational")
        self.guest, self.name, self.bus = guest, name, bus
        self.serial, self.wwn, self.vendor, self.model = serial, wwn, vendor, model
        self.rotational, self.discard = rotational, discard
        self.sector_size, self.read_only = sector_size, read_only
        self.siblings = [self]  # the namespaces of one NVMe controller, in order
        self.address = None  # the SCSI target or PCI slot; None while unplugged
        self.device = self.path = None
        self.failing = False
        self.file = guest.directory / f"{name}.img"
        with open(self.file, "xb") as file:
            file.truncate(size)

    def __repr__(self):
        return f"<{self.bus} disk {self.serial!r} at {self.device}>"

    @property
    def size(self):
        return self.file.stat().st_size

    @property
    def queue(self):
        """The directory of its request queue in the guest's sysfs."""
        return f"/sys/block/{os.path.basename(self.device)}/queue"

    def read(self, offset=0, length=-1):
        """What is on the medium, whatever the guest has cached or believes."""
        with open(self.file, "rb") as file:
            file.seek(offset)
            return file.read(length)

    def write(self, data, offset=0):
        """Changes the medium behind the guest's back: neither its page cache nor udev is told."""
        with open(self.file, "r+b") as file:
            file.seek(offset)
            file.write(data)

    def fill(self):
        """Covers the medium with random bytes, none of them zero, and returns them."""
        data = os.urandom(self.size).replace(b"\0", b"\1")
        self.write(data)
        return data

    def is_zeroed(self):
        return self.read().count(0) == self.size

    def plug(self):
        self.guest.plug(self)

    def unplug(self):
        self.guest.unplug(self)

    def resize(self, size):
        """Resizes the disk in place, except on NVMe, where qemu cannot: that one leaves and comes back."""
        if self.bus == "nvme":
            self.unplug()
            os.truncate(self.file, size)
            self.plug()
        else:
            self.guest.qmp("block_resize", {"node-name": self.name, "size": size})
        self.guest.wait_for(f'[ "$(blockdev --getsize64 {self.device})" = {size} ]')

    def fail_writes(self, failing=True):
        """From now on every write and discard ends in an I/O error, or no longer does. Reads still work."""
        self.failing = failing
        self.guest.qmp("blockdev-reopen", {"options": [self.nodes()[-1]]})

    @contextlib.contextmanager
    def failing_reads(self, sector=None):
        """Reads of that sector, or of all, end in an I/O error."""
        file, *_, top = self.nodes()
        name = f"{top['node-name']}-unreadable"
        fault = {"event": "none", "iotype": "read", "errno": errno.EIO, **_given(sector=sector)}
        self.guest.qmp("blockdev-add", {"node-name": name, "driver": "blkdebug", "image": file["node-name"],
                                        "inject-error": [fault]})
        self.guest.qmp("blockdev-reopen", {"options": [{**top, "file": name}]})
        try:
            yield
        finally:
            self.guest.qmp("blockdev-reopen", {"options": [top]})
            self.guest.qmp("blockdev-del", {"node-name": name})

    def set_critical_warning(self, bits):
        """Sets the critical warning byte of an NVMe controller's health log; 4 is "reliability degraded"."""
        self.guest.qmp("qom-set", {"path": f"/machine/peripheral/{self.siblings[0].name}",
                                   "property": "smart_critical_warning", "value": bits})

    def _image(self):
        return self.file

    def remove(self):
        self.file.unlink()

    def nodes(self):
        """qemu's block graph, bottom first. The top node sits on the file, or on a filter that fails."""
        common = {"read-only": self.read_only, "discard": "unmap"}
        file, faulty = f"{self.name}-file", f"{self.name}-faulty"
        errors = [{"event": "none", "iotype": kind, "errno": errno.EIO}
                  for kind in ("write", "write-zeroes", "discard")]
        return [
            {**common, "node-name": file, "driver": "file", "filename": str(self._image()),
             "locking": "off", "cache": {"no-flush": True}},
            {**common, "node-name": faulty, "driver": "blkdebug", "image": file, "inject-error": errors},
            {**common, "node-name": self.name, "driver": "raw", "file": faulty if self.failing else file,
             "discard": "unmap" if self.discard == "honoured" else "ignore"},
        ]

    def devices(self):
        """The qemu devices of this disk and its siblings, at its present address."""
        medium = self._medium()
        if self.bus == "scsi":
            return [{"driver": "scsi-hd", "id": self.name, "bus": "scsi.0", "scsi-id": self.address, **medium,
                     # Left alone, qemu would report its own name for the drive as an identifier.
                     "device_id": "" if self.wwn or not self.serial else self.serial,
                     **_given(serial=self.serial, wwn=self.wwn, vendor=self.vendor, product=self.model,
                              rotation_rate=None if self.rotational else 1,
                              discard_granularity=0 if self.discard == "unsupported" else None)}]
        card = {"id": self.name, "addr": f"{self.address:x}", **_given(serial=self.serial)}
        if self.bus == "virtio":
            return [{"driver": "virtio-blk-pci", **card, **medium, "discard": self.discard != "unsupported"}]
        if len(self.siblings) == 1:
            return [{"driver": "nvme", **card, **medium}]
        return [{"driver": "nvme", **card},
                *({"driver": "nvme-ns", "bus": self.name, "nsid": nsid, **disk._medium()}
                  for nsid, disk in enumerate(self.siblings, 1))]

    def _medium(self):
        return {"drive": self.name, "logical_block_size": self.sector_size,
                "physical_block_size": self.sector_size}

    def sysfs_pattern(self):
        """A shell pattern for the disk's directory in the guest. By address, since identities may repeat."""
        if self.bus == "scsi":
            return f"/sys/bus/scsi/devices/*:0:{self.address}:0/block/sd*"
        card = f"/sys/bus/pci/devices/0000:00:{self.address:02x}.0"
        if self.bus == "virtio":
            return f"{card}/virtio*/block/vd*"
        return f"{card}/nvme/nvme*/nvme*n{self.siblings.index(self) + 1}"


class FlakyDisk(Disk, Flaky):
    """Made by Guest.add_flaky_disk. qemu zeroes it by plain writes, so that a hang can come half-way."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.gate = Gate(self.file, offload=False)

    def _image(self):
        return self.gate.path

    def remove(self):
        self.gate.close()
        super().remove()
