"""Mounts by system call, for tests that make thousands and for FUSE."""
import ctypes
import os

MS_BIND, MNT_DETACH = 0x1000, 2

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result, path):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


def mount(source, target, fs_type, options):
    _check(_libc.mount(source.encode(), bytes(target), fs_type.encode(), ctypes.c_ulong(0), options.encode()),
           target)


def bind(source, target):
    _check(_libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(MS_BIND), None), target)


def detach(target):
    """Unmounts at once, whoever is looking at it."""
    _check(_libc.umount2(bytes(target), MNT_DETACH), target)
