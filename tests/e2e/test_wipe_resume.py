"""Checkpoints: a wipe goes on where it was killed, but only on the same, untouched disk."""
import signal

import pytest

from rig import GiB, MiB, wait_for
from wiping import Background, drive, is_gone, plain_disk

SIZE = 16 * MiB
SHRED = {"method": "shred", "passes": 2}


def position(checkpoint):
    return checkpoint["pass"] * SIZE + checkpoint["offset"]


def interrupt(disk, at, rate, **spec):
    """kill -9 once a checkpoint has passed `at` bytes. Returns all checkpoints up to the first that has."""
    with Background.drive(disk, rateLimit=rate, **spec) as wipe:
        child = wipe.child()
        wipe.wait_for(lambda: any(position(each) >= at for each in wipe.events().all("checkpoint")),
                      "the checkpoint", interval=0.01)
    wait_for(lambda: is_gone(child), "the child to die")
    checkpoints = wipe.events().all("checkpoint")
    return checkpoints[:1 + sum(position(each) < at for each in checkpoints)]


@pytest.fixture
def disk(disks):
    made = plain_disk(disks, SIZE)
    made.fill()
    return made


def test_a_shred_killed_at_60_percent_resumes_there_and_verifies(disk):
    total = 3 * SIZE
    checkpoints = interrupt(disk, 0.6 * total, 8 * MiB, **SHRED)
    steps = [position(b) - position(a) for a, b in zip(checkpoints, checkpoints[1:])]
    assert 0 < min(steps) and max(steps) < 0.1 * total
    assert len(set(disk.read(4096, -4096))) > 200  # The last pass, of zeroes, may have begun but not ended.

    events = drive(disk, checkpoint=checkpoints[-1], **SHRED)
    assert 0.6 * total <= events.report["resumedAt"] == position(checkpoints[-1]) < 0.7 * total
    assert min(step["done"] for step in events.all("progress")) == events.report["resumedAt"]
    assert events.report["verification"]["bytes"] > 0 and disk.is_zero()


def test_an_old_checkpoint_holds_although_later_passes_have_begun(disk):
    checkpoints = interrupt(disk, 2.2 * SIZE, 16 * MiB, **SHRED)
    assert drive(disk, checkpoint=checkpoints[0], **SHRED).report["resumedAt"] == position(checkpoints[0])
    assert disk.is_zero()


def test_a_disk_that_was_formatted_meanwhile_starts_over(disk):
    checkpoint = interrupt(disk, SIZE / 4, 16 * MiB, **SHRED)[-1]
    disk.mkfs()
    assert "resumedAt" not in drive(disk, checkpoint=checkpoint, **SHRED).report
    assert disk.is_zero()


def test_a_few_bytes_in_the_zeroed_part_make_it_start_over(disk):
    checkpoint = interrupt(disk, SIZE / 2, 16 * MiB, method="zero")[-1]
    disk.write(b"secret", 5 * MiB + 12345)
    assert "resumedAt" not in drive(disk, checkpoint=checkpoint, method="zero").report
    assert disk.is_zero()


def test_a_checkpoint_is_for_one_disk_and_one_spec(disks, disk):
    checkpoint = interrupt(disk, SIZE / 2, 16 * MiB, method="zero")[-1]
    assert "resumedAt" in drive(disk, checkpoint=checkpoint, method="zero").report
    # Every disk below reads as zeroes, so only the checkpoint's own facts can tell.
    for changes in {"passes": 2}, {"verify": "full"}, {"method": "auto"}:
        assert "resumedAt" not in drive(disk, checkpoint=checkpoint, **{"method": "zero", **changes}).report
    assert "resumedAt" not in drive(plain_disk(disks, SIZE), checkpoint=checkpoint, method="zero").report
    disk.grow(2 * SIZE)
    assert "resumedAt" not in drive(disk, checkpoint=checkpoint, method="zero").report


def test_a_write_to_the_part_still_to_do_makes_it_start_over(disk):
    checkpoint = interrupt(disk, SIZE / 4, 4 * MiB, method="zero")[-1]
    disk.write(b"a backup superblock", -4096)
    assert "resumedAt" not in drive(disk, checkpoint=checkpoint, method="zero").report
    assert disk.is_zero()


def test_a_full_verification_starts_over_when_it_resumes(disk):
    spec = {"method": "zero", "verify": "full"}
    checkpoint = interrupt(disk, 1.1 * SIZE, 8 * MiB, **spec)[-1]
    assert position(checkpoint) > SIZE
    assert drive(disk, checkpoint=checkpoint, **spec).report["resumedAt"] == SIZE


def test_the_zeroing_that_stands_in_for_a_format_resumes(disk):
    checkpoint = interrupt(disk, SIZE / 2, 16 * MiB, method="nvme-format")[-1]
    report = drive(disk, checkpoint=checkpoint, method="nvme-format").report
    assert report["resumedAt"] == position(checkpoint) and disk.is_zero()
    assert report["fallbacks"][0] == {"from": "nvme-format",
                                      "reason": "the device is not a whole NVMe namespace"}


@pytest.mark.parametrize("how, written", [("stop", False), ("stop", True), ("kill", True)])
def test_gigabytes_count_as_done_only_if_the_kernel_saw_no_write(disks, how, written):
    disk, spec = disks.make(8 * GiB), {"method": "zero"}
    with Background.drive(disk, rateLimit=2 * GiB, **spec) as wipe:
        child = wipe.child()
        wipe.wait_for(lambda: any(each["offset"] > 2 * GiB for each in wipe.events().all("checkpoint")),
                      "the checkpoint", interval=0.01)
        if how == "stop":
            wipe.signal(signal.SIGTERM)
            wipe.wait_exit()
    wait_for(lambda: is_gone(child), "the child to die")
    place = GiB + 123 * MiB + 12345
    if written:
        disk.write(b"secret", place)
    report = drive(disk, checkpoint=wipe.events().all("checkpoint")[-1], **spec).report
    assert ("resumedAt" in report) != written and disk.read(6, place) == bytes(6)
