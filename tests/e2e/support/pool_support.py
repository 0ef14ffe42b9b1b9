"""What the tests of pools share."""
import gzip

import pytest

from rig import MiB
from rig.pool.node import PoolCluster, selecting

MARK = b"TENANT's"
OLD = b"OLD DATA"


@pytest.fixture
def pools(cluster, guest):
    """A PoolCluster with no node yet."""
    with PoolCluster(cluster, guest) as entered:
        yield entered
        guest.recover()


def blank_pool(pools, count=1, size=128 * MiB, bus="scsi", disk_options=None, **keys):
    """A node whose pool `fast` has taken new disks. Returns its agent and those."""
    disks = [pools.guest.add_disk(bus, size, **(disk_options or {})) for _ in range(count)]
    return pools.add_node({"fast": {**selecting(*disks), **keys}}).wait_disks(count), disks


def used_group(guest, name="data", size=128 * MiB, **options):
    """An admin's volume group, on a disk that was full of old data. Returns the disk."""
    disk = guest.add_disk("scsi", size, **options)
    disk.write(OLD * (size // len(OLD)))
    guest.run(["vgcreate", f"--devices={disk.device}", name, disk.device])
    guest.settle()
    return disk


def write(guest, device, data=MARK, size=None):
    """Fills the device, or so many bytes of it."""
    guest.put("/run/piece.gz", gzip.compress(data * (MiB // len(data))))
    guest.run(f"""
        zcat /run/piece.gz >/run/piece
        for _ in $(seq $(({size or f"$(blockdev --getsize64 {device})"} / {MiB}))); do echo /run/piece; done |
            xargs cat | dd of={device} bs=1M iflag=fullblock oflag=direct
    """)


def read(guest, device):
    guest.run(["dd", f"if={device}", "of=/opt/exchange/content", "bs=1M", "iflag=direct"])
    return (guest.exchange / "content").read_bytes()


def is_zero(content):
    return content and not content.strip(b"\0")


def remedy_command(hold, index=0):
    """A command that the remedy gives between backticks."""
    return hold["remedy"].split("`")[1::2][index]
