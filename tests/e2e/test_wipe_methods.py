"""Each built-in method on real loop devices."""
import errno
import os
from pathlib import Path

import pytest

from rig import GiB, KiB, MiB, run
from wiping import drive, plain_disk, refusal, wipe

ERASING = ["auto", "discard", "secure-discard", "zero", "shred", "nvme-format"]


def signature(device, offset=0):
    run("blockdev", "--flushbufs", device)
    return run("blkid", "--probe", "--offset", offset, device, status=None).stdout


def sectors_written(disk):
    return int(Path("/sys/class/block", disk.name, "stat").read_text().split()[6])


def kernel_partitions(disk):
    return sorted(path.name for path in Path("/sys/class/block", disk.name).glob("loop*p*"))


@pytest.mark.parametrize("method, by, fallbacks", [
    ("auto", "zero", []),
    ("discard", "discard", []),
    ("secure-discard", "zero", ["secure-discard"]),
    ("zero", "zero", []),
    ("shred", "shred", []),
    ("nvme-format", "zero", ["nvme-format"]),
])
def test_a_method_leaves_zeroes_and_a_sparse_file(disks, method, by, fallbacks):
    disk = disks.make(16 * MiB)
    disk.fill()
    receipt = wipe(disk, "--method", method)
    assert disk.is_zero()
    assert disk.backing.stat().st_blocks * 512 < 64 * KiB
    assert (receipt["method"], receipt["requested"], receipt["bytes"]) == (by, method, 16 * MiB)
    assert [fallback["from"] for fallback in receipt.get("fallbacks", [])] == fallbacks
    assert receipt["verification"]["level"] == "sample"
    assert 2 * MiB < receipt["verification"]["bytes"] < 8 * MiB


@pytest.mark.parametrize("method", ERASING)
def test_a_disk_without_discard_is_written(disks, method):
    disk = plain_disk(disks, 8 * MiB)
    disk.fill()
    receipt = wipe(disk, "--method", method)
    assert disk.is_zero()
    assert receipt["method"] == ("shred" if method == "shred" else "zero")
    assert receipt["offloaded"] is False


@pytest.mark.parametrize("method", ["auto", "shred", "quick"])
@pytest.mark.parametrize("size, sector", [(512, 512), (MiB + 1536, 512), (2 * MiB + 12 * KiB, 4096)])
def test_odd_sizes_are_wiped_to_the_last_byte(disks, method, size, sector):
    disk = disks.make(size, sector_size=sector)
    disk.fill()
    wipe(disk, "--method", method)
    assert disk.read(512, -512) == disk.read(512) == bytes(512)
    assert method == "quick" or disk.is_zero()


@pytest.mark.parametrize("method, passes, times", [("shred", 2, 3), ("shred", 0, 1), ("zero", 2, 2)])
def test_passes_reach_the_device(disks, method, passes, times):
    disk = plain_disk(disks, 32 * MiB)
    before = sectors_written(disk)
    assert wipe(disk, "--method", method, "--passes", passes)["passes"] == passes
    written = (sectors_written(disk) - before) * 512
    assert times * disk.size <= written


def test_full_verification_reads_every_block(disks):
    disk = disks.make(64 * MiB)
    stat = Path("/sys/class/block", disk.name, "stat")
    assert wipe(disk, "--verify", "full")["verification"] == {"level": "full", "bytes": 64 * MiB}
    assert int(stat.read_text().split()[2]) * 512 >= 64 * MiB


def test_a_huge_sparse_disk_is_wiped_at_the_ceph_labels_too(disks):
    disk = disks.make(1001 * GiB)
    for place in GiB, 10 * GiB, 100 * GiB, 1000 * GiB:
        disk.write(b"bluestore block device\n", place)
    wipe(disk, "--method", "quick")
    assert all(disk.read(4096, place) == bytes(4096) for place in (GiB, 10 * GiB, 100 * GiB, 1000 * GiB))
    disk.write(b"secret", 777 * GiB)
    wipe(disk)
    assert disk.read(4096, 777 * GiB) == bytes(4096)


def test_the_rate_limit_is_kept(disks):
    assert wipe(disks.make(8 * MiB), "--method", "shred", "--passes", "1", "--rate-limit", "16Mi/s")[
        "seconds"] > 0.8


@pytest.mark.parametrize("method", ["auto", "shred", "quick"])
def test_a_disk_that_fails_writes_fails_the_wipe(disks, method):
    full = disks.mount("tmpfs", None, "-t", "tmpfs", "-o", "size=64k")
    assert "cannot write at byte" in refusal(disks.make(directory=full), "--method", method)


def test_a_read_only_disk_fails_the_wipe(disks):
    disk = disks.make(read_only=True)
    assert drive(disk).error["errno"] in (errno.EROFS, errno.EACCES, errno.EPERM)


def test_a_partition_is_wiped_and_its_neighbours_are_not(disks):
    disk = disks.make()
    first, second, third = disk.partition(4 * MiB, 4 * MiB, 4 * MiB)
    for partition in first, second, third:
        partition.fill()
    before = first.read(), third.read()
    for method in ERASING:
        second.fill()
        wipe(second, "--method", method)
        assert second.is_zero()
    assert (first.read(), third.read()) == before
    assert len(kernel_partitions(disk)) == 3 and "gpt" in signature(disk)


@pytest.mark.parametrize("flags", [
    ["--method", "auto"],
    ["--method", "quick"],
    ["--command=sh", "--command=-c", "--command=shred -zn0 $LOCAL_PV_BLKDEVICE"],
])
def test_no_partition_device_stays_behind(disks, flags):
    disk = disks.make()
    disk.partition(4 * MiB, None)
    wipe(disk, *flags)
    assert kernel_partitions(disk) == []


def test_a_partition_that_stays_open_fails_the_wipe(disks):
    disk = disks.make()
    with open(disk.partition(None)[0], "rb"):
        assert "cannot remove the device of partition 1" in refusal(disk)


@pytest.mark.parametrize("label", ["gpt", "dos"])
def test_quick_erases_signatures_inside_partitions_and_leaves_the_data(disks, label):
    disk = disks.make(64 * MiB)
    first, second, third = disk.partition(7 * MiB, 16 * MiB, None, label=label)
    second.mkfs("ext4")
    run("mkswap", third)
    first.write(b"data", 5 * MiB)
    run("partx", "--delete", disk)  # Only the table knows of them now.
    assert "ext4" in signature(disk, 8 * MiB) and "swap" in signature(disk, 24 * MiB)

    receipt = wipe(disk, "--method", "quick")
    assert (receipt["method"], receipt["verification"]["level"]) == ("quick", "signatures")
    assert signature(disk) == signature(disk, 8 * MiB) == signature(disk, 24 * MiB) == ""
    assert disk.read(4, 6 * MiB) == b"data"


def test_quick_erases_a_partition_that_only_the_kernel_remembers(disks):
    disk = disks.make()
    disk.partition(7 * MiB, None)[1].mkfs("ext4")
    disk.write(bytes(MiB))
    disk.write(bytes(MiB), -MiB)
    wipe(disk, "--method", "quick")
    assert signature(disk, 8 * MiB) == ""


def test_quick_finds_a_signature_away_from_the_known_places(disks):
    """md 0.90 lies up to 128 KiB from the end, but Promise's RAID superblock can lie 3087 sectors from it."""
    disk = disks.make()
    disk.write(b"Promise Technology, Inc.", -3087 * 512)
    assert "promise" in signature(disk)
    wipe(disk, "--method", "quick")
    assert signature(disk) == ""


def test_an_open_reader_sees_no_cached_data_afterwards(disks):
    disk = disks.make(8 * MiB)
    disk.fill()
    with open(disk, "rb", buffering=0) as reader:
        assert any(reader.read(8 * MiB))
        wipe(disk)
        assert os.pread(reader.fileno(), 8 * MiB, 0) == bytes(8 * MiB)
