"""Frozen filesystems: whoever writes to one waits, and cannot be killed, until it is thawed."""
import contextlib
import fcntl
import os
import select
import socket

from . import keeper, loop

FIFREEZE, FITHAW = 0xC0045877, 0xC0045878


@contextlib.contextmanager
def frozen(path):
    """Freezes the filesystem that holds `path`, which must lie on a disk of the rig's. Reads still work."""
    fd = os.open(path, os.O_RDONLY)
    try:
        assert loop.is_ours(os.fstat(fd).st_dev), f"{path} is not on a disk that the rig made"
        with keeper.run(_thaw_at_the_end, fd) as task:
            assert task.recv(1)
            try:
                fcntl.ioctl(fd, FIFREEZE, 0)
                yield path
            finally:
                task.shutdown(socket.SHUT_WR)
                task.recv(1)
    finally:
        os.close(fd)


def _thaw_at_the_end(owner, fd):
    def thaw():
        with contextlib.suppress(OSError):  # It is not frozen.
            fcntl.ioctl(fd, FITHAW, 0)

    owner.socket.send(b".")
    while not select.select([owner.socket], [], [], keeper.TICK)[0]:
        if owner.is_dying():
            thaw()  # Again and again, since the owner may be in the middle of freezing it.
    thaw()
    os.close(fd)  # Before the owner goes on, which may want to unmount.
    owner.socket.close()
