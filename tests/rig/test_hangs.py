"""Tests of the rig's hangs: they are real, and none outlives the run that caused it."""
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rig
from rig import MiB


def test_a_disk_hangs_and_fails_on_command(disks):
    disk = disks.make_flaky(8 * MiB)
    disk.fill(b"x")
    with ThreadPoolExecutor() as pool:
        with disk.hung():
            reading = pool.submit(disk.read, 1)
            rig.wait_for(disk.is_waited_for, "the read to arrive")
            assert not reading.done()
        assert reading.result() == b"x"
        with disk.hung("writes", after=MiB):
            disk.write(b"y" * MiB)
            assert disk.read(1) == b"y"
            discarding = pool.submit(rig.run, "blkdiscard", disk)
            rig.wait_for(disk.is_waited_for, "the discard to arrive")
            assert disk.backing.read_bytes()[-1:] == b"x"
        discarding.result()
    assert disk.is_zero()
    disk.fail("reads")
    with pytest.raises(OSError, match="Input/output error"):
        disk.read(1)


def test_a_frozen_directory_takes_no_writes(disks):
    directory = disks.filesystem()
    with ThreadPoolExecutor() as pool:
        with rig.frozen(directory):
            writing = pool.submit((directory / "file").touch)
            rig.holds_for(lambda: not writing.done(), "the write waits", 0.2)
        writing.result()
    disks.unmount(directory)


def test_only_the_rigs_own_disks_can_be_frozen(disks):
    with pytest.raises(AssertionError, match="not on a disk that the rig made"):
        with rig.frozen(disks.mount("tmpfs", None, "-t", "tmpfs")):
            pass


STUCK_RUN = """
import os, subprocess, sys, threading, rig
rig.isolate()
disks = rig.Disks()
directory, disk = disks.filesystem(), disks.make_flaky()
with rig.frozen(directory), disk.hung():
    subprocess.Popen(["touch", directory / "child"])
    threading.Thread(target=(directory / "thread").touch).start()
    threading.Thread(target=disk.read).start()
    rig.wait_for(disk.is_waited_for, "the read to arrive")
    print(disks.directory.parent, flush=True)
    sys.stdin.readline()
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("end", ["crash", signal.SIGTERM, signal.SIGKILL])
def test_no_hang_outlives_its_run(end):
    run = subprocess.Popen([sys.executable, "-c", STUCK_RUN], cwd=Path(rig.__file__).parents[1], text=True,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    root = Path(run.stdout.readline().strip())
    numbers = [int(path.name) for path in root.glob("loops-*/*")]
    assert len(numbers) == 2
    for number in numbers:  # A supervisor that is killed leaves its nodes to us.
        (rig.loop.ledger / str(number)).touch()
    if end != "crash":
        os.kill(run.pid, end)
    run.communicate("\n" if end == "crash" else None, timeout=60)  # Until all have closed the pipe.
    assert not rig.loop.remove_all(numbers)
