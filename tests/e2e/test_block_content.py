"""Signatures, fingerprints and the read-only state."""
import hashlib
import os

import pytest
from block_driver import driver

import rig
from rig import MiB

block = driver()

BETWEEN_SAMPLES = MiB


def reattach(disk):
    """Leaves only the samples to go by, as a reboot does."""
    disk.detach()
    disk.attach()


def test_signatures(disks):
    made = [disks.make() for _ in range(6)]
    made[1].fill()
    made[2].mkfs()
    made[3].partition(None)
    made[4].partition(None, label="dos")
    rig.run("mkswap", made[5])

    assert [probe.get("signature") for probe in block.probe_all(made, "c")] == [
        None, None, "an ext4 filesystem", "a gpt partition table", "a dos partition table", "a swap area"]


def test_two_filesystems_at_once_are_not_blank(disks):
    disk, other = disks.make(120 * MiB).mkfs(), disks.make(120 * MiB).mkfs("btrfs")
    disk.write(other.read(4096, 64 << 10), 64 << 10)

    assert block.signature(disk) == "several signatures"


def test_a_signature_is_read_past_the_page_cache(disks):
    disk = disks.make()
    part = disk.partition(None)[0]
    with open(part, "rb"):  # The cache lasts while anyone has the device open.
        assert block.signature(part) is None
        disk.write(disks.make().mkfs().read(MiB), MiB)
        assert block.signature(part) == "an ext4 filesystem"


@pytest.mark.parametrize("size,sector_size", [(512, 512), (MiB + 512, 512), (MiB + 512, 4096),
                                              (3 << 40, 4096)])
def test_a_fingerprint_is_stable(disks, size, sector_size):
    disk = disks.make(size, sector_size)
    before = block.fingerprint(disk)

    assert block.fingerprint(disk) == before
    reattach(disk)
    assert block.unchanged(before, disk)


@pytest.mark.parametrize("size", [2048, 96 << 10, 5 * MiB + 512])
def test_a_fingerprint_hashes_the_bytes_that_stored_ones_do(disks, size):
    disk, data, step = disks.make(size), os.urandom(size), 64 << 10
    disk.backing.write_bytes(data)
    samples = [data[size // 17 * i // step * step:][:4096] for i in range(1, 17)]
    parts = data[:2 * step], b"".join(samples) + data[-step:]

    assert block.fingerprint(disk).split(":")[2:4] == [hashlib.sha256(p).hexdigest()[:32] for p in parts]


@pytest.mark.parametrize("sample", [1, 34, 66])
def test_one_byte_in_a_sample_is_data(disks, sample):
    disk = disks.make(68 * MiB)
    assert "found" not in block.probe(disk, "c")

    disk.write(b"x", sample * MiB + 4095)

    assert block.probe(disk, "c")["found"] == "a sample between its ends holds data of an unknown kind"


def test_a_fingerprint_is_stable_right_after_buffered_writes(disks):
    disk = disks.make()
    with open(disk, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", BETWEEN_SAMPLES)
        before = block.fingerprint(disk)
        os.fsync(file.fileno())

    assert block.unchanged(before, disk)


def buffered_write(disk):
    with open(disk, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", BETWEEN_SAMPLES)


@pytest.mark.parametrize("change", [
    lambda disk: disk.write(b"x", BETWEEN_SAMPLES),
    buffered_write,
    lambda disk: rig.run("blkdiscard", "--offset", BETWEEN_SAMPLES, "--length", 4096, disk),
    lambda disk: rig.run("blkdiscard", "--zeroout", "--offset", BETWEEN_SAMPLES, "--length", 4096, disk),
], ids=["direct", "buffered", "discard", "zeroout"])
def test_any_write_is_noticed_while_the_disk_stays_attached(disks, change):
    disk = disks.make()
    before = block.fingerprint(disk)

    change(disk)

    assert not block.unchanged(before, disk)


@pytest.mark.parametrize("offset,length,noticed", [
    (0, 1, True), (64 << 10, 1, True), (-1, 1, True), (10 * MiB, 3 * MiB, True), (BETWEEN_SAMPLES, 1, False)])
def test_after_a_reattach_the_samples_decide(disks, offset, length, noticed):
    disk = disks.make()
    before = block.fingerprint(disk)

    disk.write(b"x" * length, offset)
    reattach(disk)

    assert block.unchanged(before, disk) != noticed


def test_growth_alone_is_no_change(disks):
    disk = disks.make()
    disk.fill()
    before = block.fingerprint(disk)

    disk.grow(64 * MiB)
    assert block.unchanged(before, disk)
    disk.write(b"x", BETWEEN_SAMPLES)
    assert not block.unchanged(before, disk)


def test_a_partition_has_a_fingerprint_of_its_own(disks):
    disk = disks.make()
    first, second = disk.partition(20 * MiB, None)
    first.write(b"x")
    before = block.fingerprint(first)

    second.fill()
    assert block.unchanged(before, first)
    rig.run("partx", "--delete", disk)
    rig.run("partx", "--add", disk)
    assert block.unchanged(before, first)
    before = block.fingerprint(first)
    first.write(b"x", BETWEEN_SAMPLES // 2)
    assert not block.unchanged(before, first)


def test_every_empty_directory_has_one_fingerprint(disks):
    volume = disks.filesystem()
    empty = block.fingerprint(disks.mount("tmpfs", None, "-t", "tmpfs"))
    assert block.signature(volume) is None and block.unchanged(empty, volume)

    for path in volume / ".hidden", volume / "lost+found/#12":
        path.touch()
        assert block.signature(volume) == "files" and not block.unchanged(empty, volume)
        path.unlink()
        assert block.signature(volume) is None and block.unchanged(empty, volume)

    (volume / "lost+found").rmdir()
    assert block.unchanged(empty, volume)
    (volume / "lost+found").symlink_to(rig.scratch("empty"))
    assert block.signature(volume) == "files"


def test_a_directorys_fingerprint_follows_its_top_level(disks):
    disk = disks.make().mkfs()
    volume = disks.mount(disk)
    (volume / "file").write_text("one")
    (volume / "tree").mkdir()
    before = block.fingerprint(volume)
    disks.unmount(volume)
    volume = disks.mount(disk)
    assert (volume / "file").read_text() == "one" and block.unchanged(before, volume)

    for change in (lambda: (volume / "file").write_text("two"), (volume / "tree/new").touch,
                   lambda: (volume / "file").rename(volume / "name")):
        before = block.fingerprint(volume)
        change()
        assert not block.unchanged(before, volume)


def test_read_only(disks):
    writable = disks.filesystem()
    entries = [disks.make(), writable, disks.make(read_only=True),
               disks.mount(writable, None, "--bind", "-o", "ro")]

    assert [probe["health"] for probe in block.probe_all(entries, "uch")] == [
        {"readOnly": flag} for flag in (False, False, True, True)]
