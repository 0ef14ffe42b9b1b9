"""Who holds a device or a directory, and what looking costs the others."""
import contextlib
import errno
import os
import re
import threading

import pytest
from block_driver import ExtraLoop, after, driver

import rig
from rig import MiB

block = driver()


@contextlib.contextmanager
def mounted(disks, device):
    target = disks.mount(device.mkfs())
    yield f"is mounted on {target}"
    disks.unmount(target)


@contextlib.contextmanager
def swapped(_, device):
    rig.run("mkswap", device)
    rig.run("swapon", device)
    try:
        yield "is in use as swap"
    finally:
        rig.run("swapoff", device)


@contextlib.contextmanager
def claimed(_, device):
    fd = os.open(device, os.O_RDONLY | os.O_EXCL)
    try:
        yield "is claimed by a program"
    finally:
        os.close(fd)


@contextlib.contextmanager
def looped(_, device):
    with ExtraLoop(device) as loop:
        yield f"is held by the loop device {loop}"


@contextlib.contextmanager
def mapped_for_a_pod(_, device):
    """As the kubelet does it: a loop device on a bind mount of the node."""
    file = rig.scratch("kubelet") / "volumeDevices/pv/pod"
    file.parent.mkdir(parents=True)
    file.touch()
    rig.run("mount", "--bind", device, file)
    with ExtraLoop(file) as loop:
        yield f"is mapped by the kubelet through {loop} ({file})"
    rig.run("umount", "--lazy", file)


every_use = pytest.mark.parametrize("use", [mounted, swapped, claimed, looped, mapped_for_a_pod])


@every_use
def test_a_disk_in_use_is_refused_and_not_read(disks, use):
    disk = disks.make()
    identity = block.identity(disk)

    with use(disks, disk) as phrase:
        found = block.probe(disk, "uc")
        assert found["holder"].startswith(f"{disk} {phrase}") and "fingerprint" not in found
        assert block.verify(disk, identity) == (errno.EBUSY, found["holder"])
    assert block.holder(disk) is None
    assert block.verify(disk, identity) is None


@every_use
def test_a_partition_in_use_holds_its_disk_but_not_its_sibling(disks, use):
    disk = disks.make()
    first, second = disk.partition(8 * MiB, 8 * MiB)

    with use(disks, first) as phrase:
        assert phrase in block.holder(first) and phrase in block.holder(disk)
        assert block.holder(second) is None


@pytest.mark.parametrize("use", [claimed, looped, mapped_for_a_pod])
def test_a_disk_in_use_holds_its_partitions(disks, use):
    disk = disks.make()
    part = disk.partition(8 * MiB)[0]

    with use(disks, disk) as phrase:
        assert phrase in block.holder(part)


def test_a_loop_device_is_in_use_when_the_device_under_it_is(disks):
    disk = disks.make()
    with ExtraLoop(disk, 0, MiB) as view, ExtraLoop(disk, MiB, MiB):
        assert block.holder(view) is None
        for use in mounted, looped:
            with use(disks, disk) as phrase:
                assert block.holder(view) == f"under {view}: {disk} {phrase}"


@pytest.mark.parametrize("fs_type", ["ext4", "btrfs"])
def test_a_mount_of_another_namespace_is_named(disks, fs_type):
    disk = disks.make(120 * MiB).mkfs(fs_type)
    target = disks.mount(disk)

    assert block.holder(disk) == f"{disk} is mounted on {target}"
    assert after(f"umount {target}").holder(disk) == f"{disk} is part of a mounted {fs_type} filesystem"


def test_a_loop_device_is_seen_without_its_node(disks):
    disk = disks.make()
    own_dev = after(f"mount -t tmpfs dev /dev; mknod {disk} b 7 {os.minor(os.stat(disk).st_rdev)}")

    with looped(disks, disk) as phrase:
        assert own_dev.holder(disk) == f"{disk} {phrase}"


def test_a_failed_look_is_not_unused(disks):
    disk, other = disks.make(), disks.make()
    locked_out = after(f"mount --bind -o nodev {other} {other}")

    found = locked_out.probe(disk, "u")

    assert found["kind"] == "failed" and f"cannot open {other}" in found["problem"]
    assert locked_out.verify(disk, block.identity(disk))[0] == errno.EACCES
    assert after("mount -t tmpfs none /sys/dev").probe(disk)["kind"] == "failed"


def test_our_own_probes_are_not_holders(disks):
    disk = disks.make()
    family = [disk, disk, *disk.partition(8 * MiB, 8 * MiB)]

    found = block.probe_all(family * 500, "u")

    assert {(probe["kind"], probe.get("holder")) for probe in found} == {("device", None)}


def test_loop_devices_that_come_and_go_disturb_nothing(disks):
    disk, churned = disks.make(), disks.make()
    done = threading.Event()

    def churn():
        while not done.is_set():
            churned.detach()
            churned.attach()

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        assert [block.holder(disk) for _ in range(30)] == [None] * 30
    finally:
        done.set()
        thread.join()


def opens(path, flags):
    """The flags of every open() of a block device during a probe."""
    trace = rig.scratch("trace") / "calls"
    # LeakSanitizer cannot run under a tracer.
    driver("strace", "--follow-forks", "--successful-only", "--decode-fds", "--trace=openat", "-o", trace,
           env={"ASAN_OPTIONS": "detect_leaks=0"}).probe(path, flags)
    calls = re.findall(r'", (O_[A-Z_|]+)\) = \d+</dev/loop', trace.read_text())
    return [set(call.split("|")) for call in calls if "O_PATH" not in call]


def test_probes_never_open_for_writing_and_claim_only_when_asked(disks):
    disk = disks.make()
    plain, full = opens(disk, "ch"), opens(disk, "uch")

    assert all("O_RDONLY" in call for call in plain + full)
    assert [sum("O_EXCL" in call for call in calls) for calls in (plain, full)] == [0, 1]


def test_only_a_probe_of_content_reads_the_disk(disks):
    disk = disks.make()

    def sectors_read():
        with open(f"/sys/class/block/{disk.name}/stat") as file:
            return int(file.read().split()[2])

    before = sectors_read()
    block.probe(disk, "uh")
    assert sectors_read() == before
    block.probe(disk, "c")
    assert sectors_read() > before


def test_a_mount_below_holds_a_directory(disks):
    volume = disks.filesystem()
    (volume / "data").mkdir()
    below = disks.bind(volume / "data", volume / "deep/down")

    assert block.holder(volume) == f"{volume} has another filesystem mounted on {below}"
    disks.unmount(below)
    assert block.holder(volume) is None


def test_a_pods_mount_holds_its_directory_alone(disks):
    whole = disks.filesystem()
    for name in "a", "ab":
        (whole / name).mkdir()
    used, beside = disks.bind(whole / "a"), disks.bind(whole / "ab")
    assert block.holder(used) is None

    pod = disks.bind(used, disks.directory / "pods/1/volumes/kubernetes.io~local-volume/pv")

    assert block.holder(used) == f"{used} is mounted by the kubelet on {pod}"
    assert block.holder(beside) is None


def test_the_file_behind_a_loop_device_holds_a_directory(disks):
    whole = disks.filesystem()
    for name in "images", "other":
        (whole / name).mkdir()
    images, other = disks.bind(whole / "images"), disks.bind(whole / "other")
    (images / "disk").write_bytes(bytes(MiB))

    with ExtraLoop(images / "disk") as loop:
        assert f"the file behind {loop}" in block.holder(images)
        assert f"the file behind {loop}" in block.holder(whole)
        assert block.holder(other) is None
