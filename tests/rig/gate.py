"""A FUSE filesystem of one file, which passes I/O on to a real file, holds it back or fails it.

A loop device or a guest's disk on it hangs on command, with no need for device-mapper. See fuse(4).
"""
import contextlib
import ctypes
import errno
import json
import os
import select
import struct
import time

from . import keeper, mounts

GETATTR, OPEN, READ, WRITE, STATFS, RELEASE, FSYNC, FLUSH = 3, 14, 15, 16, 17, 18, 20, 25
INIT, FALLOCATE = 26, 43
UNANSWERED = 2, 36, 42  # FORGET, INTERRUPT, BATCH_FORGET
KINDS = {"all": (READ, WRITE, FALLOCATE, FSYNC), "reads": (READ,), "writes": (WRITE, FALLOCATE),
         "attributes": (GETATTR,)}
BIG_WRITES, MAX_PAGES, DIRECT_IO = 1 << 5, 1 << 22, 1
LARGEST = 1 << 20
HEADER = struct.Struct("4xIQ24x")

_libc = ctypes.CDLL(None, use_errno=True)


class Flaky:
    """A disk behind a Gate, `gate`, which hangs or fails on command. Its file stays in reach all the while.

    `io` is "all", "reads" or "writes", and the first `after` bytes of it still pass. With "attributes" the
    fault strikes stat(2) of the file, and so whoever asks a loop device what it is attached to.
    """

    def hang(self, io="all", after=0):
        self.gate.ask(fault="hang", io=io, after=after)

    def fail(self, io="all", after=0):
        self.gate.ask(fault="fail", io=io, after=after)

    def recover(self):
        """The requests that hung are carried out."""
        self.gate.ask(fault=None)

    @contextlib.contextmanager
    def hung(self, io="all", after=0):
        self.hang(io, after)
        try:
            yield self
        finally:
            self.recover()

    def hanging(self):
        """How many requests hang at this moment. Of several writes, the kernel lets only one get this far."""
        return self.gate.ask()

    def is_waited_for(self):
        return self.hanging() > 0


def _mount_point(backing):
    path = backing.with_name(f"{backing.name}.gate")
    path.touch()
    return path


class Gate:
    """Shows the file `backing` at `path`. Without `offload`, it neither discards nor zeroes."""

    def __init__(self, backing, offload=True):
        self.path = _mount_point(backing)
        with open("/dev/fuse", "r+b", buffering=0) as fuse, open(backing, "r+b", buffering=0) as file:
            mounts.mount("gate", self.path, "fuse",
                         f"fd={fuse.fileno()},rootmode=100000,user_id=0,group_id=0,allow_other")
            self._socket = keeper.run(_serve, fuse.fileno(), file.fileno())
        self.ask(offload=offload)

    def follow(self, backing):
        """Moves to the new name of its file."""
        old, self.path = self.path, _mount_point(backing)
        mounts.bind(old, self.path)
        mounts.detach(old)

    def ask(self, **rule):
        """Replaces the members of Server.rule that are given. Returns how many requests are held."""
        self._socket.send(json.dumps(rule).encode())
        return int(self._socket.recv(64))

    def close(self):
        """I/O passes from here on, for as long as the file is open."""
        self.ask(fault=None)
        mounts.detach(self.path)
        self._socket.close()


def _serve(owner, fuse, file):
    Server(fuse, file).serve(owner)


class Server:
    def __init__(self, fuse, file):
        self.fuse, self.file, self.held = fuse, file, []
        # The fault, "hang" or "fail", strikes requests of the kind `io` after `after` bytes of them.
        self.rule = {"fault": None, "io": "all", "after": 0, "offload": True}

    def serve(self, owner):
        sources, looked, used = [self.fuse, owner.socket], 0, time.monotonic()
        while owner.socket in sources or time.monotonic() - used < 60:
            ready, _, _ = select.select(sources, [], [], keeper.TICK)
            if self.fuse in ready:
                used = time.monotonic()
                try:
                    self.take(os.read(self.fuse, LARGEST + 4096))
                except OSError as error:
                    if error.errno == errno.ENODEV:  # Unmounted and closed.
                        return
                    raise
            if owner.socket in ready:
                try:
                    self.change(json.loads(owner.socket.recv(4096)))
                    owner.socket.send(str(len(self.held)).encode())
                except (OSError, ValueError):
                    sources.remove(owner.socket)
                    self.change({"fault": None})
                    used = time.monotonic()
            if self.held and time.monotonic() - looked > keeper.TICK:
                looked = time.monotonic()
                if owner.is_dying():
                    self.change({"fault": None})

    def change(self, rule):
        self.rule.update(rule)
        if "fault" in rule:
            held, self.held = self.held, []
            for request in held:
                self.take(request)

    def take(self, request):
        opcode, unique = HEADER.unpack_from(request)
        body, rule = memoryview(request)[HEADER.size:], self.rule
        if opcode in UNANSWERED:
            return
        try:
            if opcode == FALLOCATE and not rule["offload"]:
                raise OSError(errno.EOPNOTSUPP, "")
            if rule["fault"] and opcode in KINDS[rule["io"]]:
                if rule["after"] > 0:
                    rule["after"] -= 0 if opcode == FSYNC else struct.unpack_from("16xI", body)[0]
                elif rule["fault"] == "hang":
                    return self.held.append(request)
                else:
                    raise OSError(errno.EIO, "")
            error, reply = 0, self.answer(opcode, body)
        except OSError as failure:
            error, reply = failure.errno, b""
        with contextlib.suppress(FileNotFoundError):  # The request was given up.
            os.writev(self.fuse, [struct.pack("IiQ", 16 + len(reply), -error, unique), reply])

    def answer(self, opcode, body):
        if opcode == INIT:
            return struct.pack("4I4x2IH34x", 7, 31, 0, BIG_WRITES | MAX_PAGES, LARGEST, 1, LARGEST // 4096)
        if opcode == GETATTR:
            real = os.fstat(self.file)
            return struct.pack("16x3Q36x2I12xI4x", real.st_ino, real.st_size, real.st_blocks,
                               real.st_mode, 1, 4096)
        if opcode == STATFS:
            return struct.pack("40x3I28x", 4096, 255, 4096)
        if opcode == OPEN:
            return struct.pack("8xI4x", DIRECT_IO)
        if opcode == READ:
            offset, length = struct.unpack_from("8xQI", body)
            return os.pread(self.file, length, offset)
        if opcode == WRITE:
            offset, = struct.unpack_from("8xQ", body)
            return struct.pack("I4x", os.pwrite(self.file, body[40:], offset))
        if opcode == FALLOCATE:
            offset, length, mode = struct.unpack_from("8xQQI", body)
            if _libc.fallocate(self.file, mode, ctypes.c_long(offset), ctypes.c_long(length)) < 0:
                raise OSError(ctypes.get_errno(), "")
        elif opcode not in (FSYNC, FLUSH, RELEASE):
            raise OSError(errno.ENOSYS, "")
        return b""
