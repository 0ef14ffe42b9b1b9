"""Disks for tests: loop devices on sparse files, their partitions, and mounts."""
import contextlib
import errno
import fcntl
import mmap
import os
from pathlib import Path

from . import loop
from .gate import Flaky, Gate
from .isolation import scratch, unique
from .process import run
from .waiting import wait_for

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
BLOCK = 4096


class Device:
    """A disk or a partition. It can stand for its path. All I/O goes past the page cache."""

    path = None

    def __fspath__(self):
        return self.path

    __str__ = __fspath__

    @property
    def name(self):
        return os.path.basename(self.path)

    @property
    def size(self):
        return int(Path("/sys/class/block", self.name, "size").read_text()) * 512

    @contextlib.contextmanager
    def _window(self, offset, length, mode):
        """Reads the aligned blocks around a range. Yields the descriptor, their offset and the buffer."""
        size = self.size
        assert 0 <= offset and offset + length <= size, f"{offset}+{length} is outside {self.path}"
        start, end = offset // BLOCK * BLOCK, min(size, -(-(offset + length) // BLOCK) * BLOCK)
        fd = os.open(self.path, mode | os.O_DIRECT)
        try:
            with mmap.mmap(-1, end - start) as buffer:
                assert os.preadv(fd, [buffer], start) == len(buffer)
                yield fd, start, buffer
        finally:
            os.close(fd)

    def read(self, length=None, offset=0):
        """By default up to the end. A negative offset counts from the end."""
        offset += self.size if offset < 0 else 0
        length = self.size - offset if length is None else length
        with self._window(offset, length, os.O_RDONLY) as (_, start, buffer):
            return buffer[offset - start:offset - start + length]

    def write(self, data, offset=0):
        offset += self.size if offset < 0 else 0
        with self._window(offset, len(data), os.O_RDWR) as (fd, start, buffer):
            buffer[offset - start:offset - start + len(data)] = data
            assert os.pwritev(fd, [buffer], start) == len(buffer)

    def _chunks(self):
        size = self.size
        return [(offset, min(4 * MiB, size - offset)) for offset in range(0, size, 4 * MiB)]

    def fill(self, pattern=b"tenant's secret\n"):
        for offset, length in self._chunks():
            self.write((pattern * (length // len(pattern) + 1))[:length], offset)

    def is_zero(self):
        return all(self.read(length, offset) == bytes(length) for offset, length in self._chunks())

    def mkfs(self, fs_type="ext4", *options):
        run(f"mkfs.{fs_type}", *options, self.path)
        return self


class Partition(Device):
    def __init__(self, disk, index):
        self.disk, self.index = disk, index

    @property
    def path(self):
        return f"{self.disk.path}p{self.index}"


class Disk(Device):
    """A loop device on the file `backing`. We keep it open, without O_EXCL, while it is attached."""

    def __init__(self, backing, sector_size=512, read_only=False):
        self.backing, self.sector_size, self.read_only = backing, sector_size, read_only
        self.number = self._fd = None
        self.partitions = []
        self.attach()

    @property
    def path(self):
        return f"/dev/loop{self.number}"

    def _file(self):
        return self.backing

    def attach(self, number=None):
        """Plugs the disk in under a new name, or under the number of one detached with keep_node."""
        assert self._fd is None, f"{self.path} is attached"
        while self._fd is None:
            self.number = loop.add() if number is None else number
            try:
                self._fd = loop.bind(self.number, self._file(), self.sector_size, self.read_only)
            except OSError as error:  # Someone's `losetup --find` can take a device that we just added.
                if error.errno != errno.EBUSY or number is not None:
                    raise
        if self.partitions:
            run("partx", "--update", self.path)
        return self

    def _close(self):
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def detach(self, keep_node=False):
        """Unplugs the disk: its node goes or, with keep_node, stays as a device of size 0."""
        self._close()
        if keep_node:
            from_sysfs = Path("/sys/class/block", self.name, "loop")
            wait_for(lambda: not from_sysfs.exists(), f"{self.path} to be closed by everyone")
        else:
            assert loop.remove(self.number), f"{self.path} is still open or mounted"

    def rename(self, name):
        """Renames the file of a detached disk, which gives it another identity."""
        self.backing = self.backing.rename(self.backing.with_name(name))

    def grow(self, size):
        """Changes the size in place, to `size` bytes."""
        os.truncate(self.backing, size)
        fcntl.ioctl(self._fd, loop.LOOP_SET_CAPACITY)

    def partition(self, *sizes, label="gpt"):
        """Writes a table and returns its partitions. A size of None takes the rest."""
        lines = [f"size={size // self.sector_size}" if size else "," for size in sizes]
        run("sfdisk", "--no-reread", "--no-tell-kernel", f"--label={label}", self.path,
            input="\n".join(lines) + "\n")
        run("partx", "--update", self.path)  # Not every kernel reads partition tables itself.
        self.partitions = [Partition(self, index + 1) for index in range(len(sizes))]
        return self.partitions


class FlakyDisk(Disk, Flaky):
    """A loop device serves one request at a time, so whatever comes after one that hangs waits too."""

    def __init__(self, backing, sector_size=512, offload=True):
        self.gate = Gate(backing, offload)
        super().__init__(backing, sector_size)

    def _file(self):
        return self.gate.path

    def rename(self, name):
        super().rename(name)
        self.gate.follow(self.backing)


class Disks:
    """Makes disks and mounts, and takes them all away at the end of a `with`."""

    def __init__(self):
        self.directory = scratch("disks")
        self._disks = []
        self._mounts = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for disk in self._flaky():
            disk.gate.close()
        for target in reversed(self._mounts):
            run("umount", "--recursive", "--lazy", target, status=None)
        attached = [disk for disk in self._disks if disk._fd is not None]
        for disk in attached:
            disk._close()
        # What a test still holds goes at the end of the run.
        loop.remove_all([disk.number for disk in attached], timeout=2)
        for disk in self._disks:
            disk.backing.unlink(missing_ok=True)

    def make(self, size=32 * MiB, sector_size=512, read_only=False, directory=None):
        """A blank disk. Its file lies in `directory`, whose filesystem decides whether it can discard."""
        self._disks.append(Disk(self._sparse_file(size, directory), sector_size, read_only))
        return self._disks[-1]

    def make_flaky(self, size=32 * MiB, sector_size=512, offload=True, directory=None):
        """A blank FlakyDisk. Without `offload` it refuses to discard and to zero, so a wipe has to write."""
        self._disks.append(FlakyDisk(self._sparse_file(size, directory), sector_size, offload))
        return self._disks[-1]

    def _sparse_file(self, size, directory):
        path = Path(directory or self.directory, unique("disk") + ".img")
        path.touch()
        os.truncate(path, size)
        return path

    def _flaky(self):
        return [disk for disk in self._disks if isinstance(disk, FlakyDisk)]

    def recover(self):
        """Ends the faults of all flaky disks."""
        for disk in self._flaky():
            disk.recover()

    def mount(self, source, target=None, *options):
        """Mounts `source` on `target`, which is made if need be, and returns that path."""
        target = Path(target or self.directory / unique("mount"))
        target.mkdir(parents=True, exist_ok=True)
        run("mount", *options, source, target)
        self._mounts.append(target)
        return target

    def bind(self, source, target=None):
        return self.mount(source, target, "--bind")

    def unmount(self, target):
        run("umount", target)
        self._mounts.remove(Path(target))

    def filesystem(self, target=None, size=32 * MiB, fs_type="ext4"):
        """Makes a disk, formats it, mounts it and returns the mount point."""
        return self.mount(self.make(size).mkfs(fs_type), target)
