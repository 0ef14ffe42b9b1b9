"""A directory volume: a tree of an ext4 filesystem, bound to a mount point in a discovery directory."""
import fcntl
import os
import stat
import struct
from collections import namedtuple

from rig import mounts
from rig.isolation import unique

from .drive import Drive

FS_IOC_GETFLAGS, FS_IOC_SETFLAGS = 0x80086601, 0x40086602
TENANT_FLAGS = 0x8 | 0x40 | 0x10000  # chattr +SdD
# A default ACL of u::rwx, g::- and o::-
PRIVATE_ACL = struct.pack("<I" + "HHi" * 3, 2, 0x01, 7, -1, 0x04, 0, -1, 0x20, 0, -1)

Root = namedtuple("Root", "uid gid mode flags attributes")
PLAIN_ROOT = Root(0, 0, "755", 0, {})
# After these, nothing may be left that says how a directory's root was first offered.
FORGETTING = {"records lost", "damaged", "new identity"}


class Directory(Drive):
    """It is read in its filesystem, and the bare mount point through a descriptor from before the mount."""

    def __init__(self, host, filesystem, entry):
        super().__init__(host, unique("tree"))
        self.entry, self.source = entry, filesystem / self.label
        self.source.mkdir()
        entry.mkdir()
        self.fd, self._bare = (os.open(path, os.O_RDONLY) for path in (self.source, entry))
        os.chown(self.fd, 0, 2000)
        os.chmod(self.fd, 0o2770)
        os.setxattr(self.fd, "user.admin", self.name.encode())
        self._first_root = self.root()
        self._maybe_forgotten = False
        self.strays = set()  # The names of all files that were ever left in the bare mount point.
        self.plug()

    def close(self):
        os.close(self.fd)
        os.close(self._bare)

    def first_mark(self):
        """The name of some file in it or under its mount, or None."""
        return next(iter(os.listdir(self.fd) + self.beneath()), None)

    def beneath(self):
        return os.listdir(self._bare)

    def _files_of(self, name):
        return [self.source / f"data of {name}", self.source / f".more of {name}" / "data"]

    def fill(self, name):
        for path in self._files_of(name):
            path.parent.mkdir(exist_ok=True)
            path.write_text(name)

    def has_data_of(self, name):
        try:
            return all(path.read_text() == name for path in self._files_of(name))
        except FileNotFoundError:
            return False

    def leave_stray(self, name):
        """The file is empty, since the discovery directory may be full."""
        assert not self.attached
        (self.entry / name).touch()
        self.strays.add(name)

    def lost_strays(self):
        """Those that are neither where they were written nor put aside."""
        kept = self.beneath()
        return self.strays - {*kept, *(path.name for path in self.entry.parent.glob("lost+found/*/*"))}

    def _flags(self):
        return struct.unpack("i", fcntl.ioctl(self.fd, FS_IOC_GETFLAGS, bytes(4)))[0]

    def root(self):
        status = os.stat(self.fd)
        return Root(status.st_uid, status.st_gid, f"{stat.S_IMODE(status.st_mode):o}",
                    self._flags() & TENANT_FLAGS,
                    {name: os.getxattr(self.fd, name) for name in os.listxattr(self.fd)})

    def note(self, event):
        super().note(event)
        self._maybe_forgotten |= event in FORGETTING

    def changed_root(self):
        """For a directory on offer: its root, unless that is as it should be.

        A root that may be forgotten stays so until it has been read, since any number of PVs can pass unread:
        those that keep data for a claim, that have a node's former name, or whose mount is away."""
        root = self.root()
        if root == PLAIN_ROOT and self._maybe_forgotten:
            self._first_root = root
        self._maybe_forgotten = bool(self.past & FORGETTING)
        return None if root == self._first_root else root

    def change_root(self, name):
        os.chown(self.fd, 999, 999)
        os.chmod(self.fd, 0o2700)
        os.setxattr(self.fd, "system.posix_acl_default", PRIVATE_ACL)
        for attribute in "user.admin", "trusted.tenant":
            os.setxattr(self.fd, attribute, name.encode())
        fcntl.ioctl(self.fd, FS_IOC_SETFLAGS, struct.pack("i", self._flags() | TENANT_FLAGS))

    def unplug(self):
        self.attached = False
        mounts.detach(self.entry)

    def plug(self):
        mounts.bind(self.source, self.entry)
        self.attached = True

    def change_identity(self):
        self.source = self.source.rename(self.source.with_name(self.next_label()))
