"""A disk that hangs keeps its requests in a queue that others may share, so it must never get many."""
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from block_driver import driver

import rig
from rig import KiB, MiB
from wiping import wipe

MOST = 8 + 1  # The machine's udev may be reading the disk too.
WORK = {
    "blank-check": lambda disk: driver().probe(disk, "c"),
    "zero": lambda disk: wipe(disk, "--method", "zero"),
    "slow-shred": lambda disk: wipe(disk, "--method", "shred", "--passes", 1, "--rate-limit", "15Mi"),
}


@pytest.mark.parametrize("work", WORK)
def test_wherever_a_disk_hangs_it_holds_few_requests(disks, work):
    disk, depths = disks.make_flaky(8 * MiB), []
    with ThreadPoolExecutor() as pool, disk.hung():
        running = pool.submit(WORK[work], disk)
        while not running.done():
            if disk.is_waited_for():
                depths.append(sum(map(int, Path("/sys/block", disk.name, "inflight").read_text().split())))
                disk.hang(after=128 * KiB)
            rig.wait_for(lambda: running.done() or disk.is_waited_for(), "the next request", interval=0.01)
    assert running.result()
    assert len(depths) > 5 and 0 < max(depths) <= MOST  # The kernel does not count a flush.
