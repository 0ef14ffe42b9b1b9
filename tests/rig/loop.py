"""Loop devices that belong to one run alone.

`losetup --find` reuses numbers, so a link left to a detached device could come to mean another run's
disk, with an agent ready to wipe it. We add devices under random high numbers and remove them again.
"""
import contextlib
import errno
import fcntl
import glob
import os
import random
import re
import struct
import time
from concurrent.futures import ThreadPoolExecutor

LOOP_CLR_FD, LOOP_GET_STATUS64, LOOP_SET_CAPACITY, LOOP_CONFIGURE = 0x4C01, 0x4C05, 0x4C07, 0x4C0A
LOOP_CTL_ADD, LOOP_CTL_REMOVE = 0x4C80, 0x4C81
READ_ONLY, AUTOCLEAR, PARTSCAN = 1, 4, 8

# A directory with a file for each device of ours. It outlives a run that is killed; isolate() sets it.
ledger = None


def _control(request, number):
    with open("/dev/loop-control", "rb", buffering=0) as control:
        fcntl.ioctl(control, request, number)


def add():
    """Adds an unbound device and returns its number."""
    assert ledger, "call rig.isolate() first"
    while True:
        number = random.SystemRandom().randrange(1000, 100000)
        try:
            _control(LOOP_CTL_ADD, number)
        except FileExistsError:
            continue
        (ledger / str(number)).touch()
        return number


def is_ours(devno):
    """Whether that is a device of this run, or a partition of one."""
    path = os.path.realpath(f"/sys/dev/block/{os.major(devno)}:{os.minor(devno)}")
    found = re.match(r"/sys/devices/virtual/block/loop(\d+)", path)
    return bool(found) and (ledger / found[1]).exists()


def bind(number, path, sector_size=512, read_only=False):
    """Returns a descriptor of the bound device. The kernel unbinds it at the last close, however we die."""
    flags = AUTOCLEAR | PARTSCAN | (READ_ONLY if read_only else 0)
    fd = os.open(f"/dev/loop{number}", os.O_RDWR)
    try:
        with open(path, "rb" if read_only else "r+b") as backing:
            config = struct.pack("II52xI64s176x", backing.fileno(), sector_size, flags, bytes(path)[:63])
            fcntl.ioctl(fd, LOOP_CONFIGURE, config)
    except OSError:
        os.close(fd)
        raise
    return fd


def remove(number, timeout=30):
    """Removes an unbound device. False if it is still bound or open at the deadline."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            _control(LOOP_CTL_REMOVE, number)
        except OSError as error:
            if error.errno == errno.EBUSY:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
                continue
            if error.errno != errno.ENODEV:
                raise
        (ledger / str(number)).unlink(missing_ok=True)
        return True


def remove_all(numbers, timeout=30):
    """Returns the numbers that stayed. Each removal sleeps in the kernel, so they go side by side."""
    with ThreadPoolExecutor(64) as pool:
        removed = list(pool.map(lambda number: remove(number, timeout), numbers))
    return [number for number, gone in zip(numbers, removed) if not gone]


def clear_up():
    """Removes every device in the ledger. A kubelet may have left some bound to others of them."""
    numbers = [int(path.name) for path in ledger.iterdir()]
    ours = {os.stat(path).st_rdev for number in numbers for path in glob.glob(f"/dev/loop{number}")}
    for number in numbers:
        with contextlib.suppress(OSError), open(f"/dev/loop{number}", "rb", buffering=0) as device:
            backing_device, = struct.unpack_from("16xQ", fcntl.ioctl(device, LOOP_GET_STATUS64, bytes(232)))
            if backing_device in ours:
                fcntl.ioctl(device, LOOP_CLR_FD)
    return remove_all(numbers, timeout=10)
