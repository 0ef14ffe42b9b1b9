"""Storages and their volumes."""
import os
import re

from .schema import Failure

MIB = 1 << 20
FILE_TYPES, SHARED_TYPES = {"dir", "nfs", "cifs", "btrfs"}, {"nfs", "cifs", "rbd"}
FULL = {"lvm": 'lvcreate error: Volume group "pve" has insufficient free space (0 extents)',
        "lvmthin": "Cannot create new thin volume, free space in thin pool reached threshold.",
        "zfspool": "zfs error: cannot create: out of space"}


class Volume:
    """`disk` is its disk in the test guest, once it has needed one. A test may set `damaged`."""
    damaged = False

    def __init__(self, volid, owner, size, image_format):
        self.volid, self.owner, self.size, self.format, self.disk = volid, owner, size, image_format, None

    def open(self):
        if self.damaged:
            path = f"/var/lib/vz/images/{self.volid.split(':')[1]}"
            raise Failure(f"qemu-img: Could not open '{path}': Unsupported cluster size: 2^4294967295")

    def medium(self, guest):
        self.disk = self.disk or guest.add_disk("scsi", self.size, serial=None, plug=False)
        return self.disk

    def resize(self, size):
        if self.disk and self.disk.device:
            self.disk.guest.qmp("block_resize", {"node-name": self.disk.name, "size": size})
        elif self.disk:
            os.truncate(self.disk.file, size)
        self.size = size


class Storage:
    """`settings` go into storage.cfg: shared, nodes, saferemove, content, disable."""

    def __init__(self, name, kind, total=1 << 42, **settings):
        self.name, self.kind, self.total = name, kind, total
        self.settings = {"content": "images,rootdir", **({"shared": 1} if kind in SHARED_TYPES else {}),
                         **settings}
        self.shared = bool(self.settings.get("shared"))
        self.broken_on = set()  # members that lack the pool
        self.half_zeroed = set()  # volids whose del-NAME a zeroing that was cut short has left
        self.cut_zeroing_short = False
        self.places = {}  # from a member's name, or "" if shared, to {volid: Volume}

    def is_on(self, member):
        return not self.settings.get("disable") and member in self.settings.get("nodes", member).split(",")

    def volumes(self, member):
        return self.places.setdefault("" if self.shared else member, {})

    def free(self, member):
        return max(0, self.total - sum(volume.size for volume in self.volumes(member).values()))

    def rounded(self, member, size, had=0):
        unit = 4 * MIB if self.kind.startswith("lvm") else MIB
        size = -(-size // unit) * unit
        if self.kind == "rbd" and not self.free(member):  # Ceph holds a write back until there is room.
            raise Failure("Connection timed out", 596)
        if self.kind != "rbd" and size - had > self.free(member):
            raise Failure(FULL.get(self.kind, "unable to create image: No space left on device"))
        return size

    def allocate(self, member, owner, name, size, image_format="raw"):
        if self.kind in FILE_TYPES:
            if not re.fullmatch(rf"[^/\s]+\.{image_format}", name):
                raise Failure(f"unable to parse volume filename '{name}'")
            name = f"{owner}/{name}"
        elif image_format != "raw":
            raise Failure(f"unsupported format '{image_format}'")
        elif not re.fullmatch(rf"vm-{owner}-[a-zA-Z0-9_.-]*[a-zA-Z0-9]", name) or len(name) > 100:
            raise Failure(f"illegal name '{name}' - should be 'vm-{owner}-*'")
        volid = f"{self.name}:{name}"
        if volid in self.volumes(member):
            raise Failure(f"disk image '{name}' already exists")
        self.volumes(member)[volid] = Volume(volid, owner, self.rounded(member, size), image_format)
        return self.volumes(member)[volid]
