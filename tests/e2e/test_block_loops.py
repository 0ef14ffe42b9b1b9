"""What a process remembers of the host's loop devices stays true, and a sick one stalls no other volume."""
import contextlib
import errno
import fcntl
import os
import struct
import threading
from pathlib import Path

import pytest
from block_driver import LOOP_GET_STATUS64, LOOP_SET_STATUS64, ExtraLoop, after, driver, follow

import rig
from rig import MiB, loop

BLKRRPART, LOOP_CHANGE_FD = 0x125F, 0x4C06
block = driver()


def held(probes):
    assert all(probe["kind"] in ("device", "directory") for probe in probes), probes
    return ["holder" in probe for probe in probes]


def test_a_node_that_is_attached_anew_is_asked_anew(disks):
    first, second = disks.make(), disks.make()

    with follow("u", first, second) as look, ExtraLoop(first) as user:
        assert held(look()) == [True, False]
        user.detach(keep_node=True)
        user.backing = os.fsencode(second)
        user.attach(user.number)
        assert held(look()) == [False, True]


def test_a_read_only_loop_is_followed_to_its_next_file(disks):
    first, second, number = disks.make(), disks.make(), loop.add()

    with open(loop.bind(number, os.fsencode(first), 512, True)) as user, follow("u", first, second) as look:
        assert held(look()) == [True, False]
        with open(second, "rb") as file:
            fcntl.ioctl(user, LOOP_CHANGE_FD, file.fileno())
        assert held(look()) == [False, True]


def test_a_loop_is_followed_to_its_next_range(disks):
    disk = disks.make()

    with ExtraLoop(disk, 0, MiB) as view, ExtraLoop(disk, MiB, MiB) as other, follow("u", view) as look:
        assert held(look()) == [False]
        with open(other, "r+b") as file:
            info = bytearray(fcntl.ioctl(file, LOOP_GET_STATUS64, bytes(232)))
            struct.pack_into("Q", info, 24, 0)
            fcntl.ioctl(file, LOOP_SET_STATUS64, bytes(info))
        assert held(look()) == [True]


def test_a_loops_file_is_followed_to_its_next_name(disks):
    volume = disks.filesystem()
    (volume / "old").write_bytes(bytes(MiB))

    with ExtraLoop(volume / "old"), follow("u", volume) as look:
        assert f"holds {volume}/old," in look()[0]["holder"]
        (volume / "old").rename(volume / "new")
        assert f"holds {volume}/new," in look()[0]["holder"]


@contextlib.contextmanager
def server_fails(disk):
    disk.fail("attributes")
    try:
        yield
    finally:
        disk.recover()


def server_hangs(disk):
    return disk.hung("attributes")


@contextlib.contextmanager
def open_blocks(disk):
    """A scan for partitions first flushes the disk, under the lock that open() takes."""
    with open(disk, "r+b", buffering=0) as file:
        scan = threading.Thread(target=fcntl.ioctl, args=(file, BLKRRPART))
        with disk.hung("writes"):
            file.write(bytes(4096))
            scan.start()
            rig.wait_for(disk.is_waited_for, "the scan to hang")
            yield
        scan.join()


@pytest.mark.parametrize("fault", [server_fails, pytest.param(server_hangs, marks=pytest.mark.slow),
                                   pytest.param(open_blocks, marks=pytest.mark.slow)])
def test_a_sick_loop_device_stalls_no_other_volume(disks, fault):
    free, used, directory, sick = disks.make(), disks.make(), disks.filesystem(), disks.make_flaky()

    # The driver ends after the fault, because no process can exit while a thread of it waits in open().
    with ExtraLoop(used), follow("u", free, used, directory) as look, fault(sick):
        found = look("verify")

    assert held(found) == [False, True, False]
    assert [probe["verify"].get("errno") for probe in found] == [None, errno.EBUSY, None]


def renamed(sick, path):
    """A driver to which the sick device's file has that path. Other runs on this machine see the real one."""
    name = rig.scratch("name") / "backing_file"
    name.write_text(f"{path}\n")
    return after(f"mount --bind {name} {Path('/sys/block', sick.name, 'loop/backing_file').resolve()}")


def test_a_silent_loop_of_the_kubelets_may_hold_any_disk(disks):
    sick = disks.make_flaky()
    disk, path = disks.make(), "/unseen/kubelet/volumeDevices/pv/pod"
    identity, misled = block.identity(disk), renamed(sick, path)

    with server_fails(sick):
        assert misled.verify(disk, identity) == (
            errno.EBUSY, f"{disk} may be held by the loop device {sick} ({path}), which does not answer")
    assert misled.verify(disk, identity) is None


def test_a_hung_disk_that_a_pod_has_mapped_holds_no_other(disks):
    free, sick = disks.make(), disks.make_flaky()

    with ExtraLoop(sick) as mapped, open(mapped, "r+b", buffering=0) as file:
        flush = threading.Thread(target=os.fsync, args=(file,))
        with sick.hung("writes"):
            file.write(bytes(4096))
            flush.start()
            rig.wait_for(sick.is_waited_for, "the flush to hang")
            found = renamed(mapped, "/unseen/kubelet/volumeDevices/pv/pod").probe(free, "u")
        flush.join()

    assert held([found]) == [False]


def test_a_silent_loop_of_the_kubelets_holds_the_disk_that_its_pod_was_given(disks):
    """The agent's pod has the kubelet's directory of pods, and not that of plugins."""
    sick, kubelet = disks.make_flaky(), rig.scratch("kubelet")
    volumes = given, _ = disks.make(), disks.make()
    misled = renamed(sick, kubelet / "plugins/kubernetes.io~local-volume/volumeDevices/pv/pod")
    link = kubelet / "pods/pod/volumeDevices/kubernetes.io~local-volume/pv"
    link.parent.mkdir(parents=True)
    link.symlink_to(given)

    with server_fails(sick):
        assert held(misled.probe_all(volumes, "u")) == [True, False]
        # A link to an entry may have been pointed elsewhere since.
        link.rename(kubelet / "entry")
        link.symlink_to(kubelet / "entry")
        assert held(misled.probe_all(volumes, "u")) == [True, True]


def test_a_silent_loop_holds_what_its_path_leads_to(disks):
    sick = disks.make_flaky()
    volumes = disk, _, directory = disks.make(), disks.make(), disks.filesystem()

    with server_fails(sick):
        assert held(renamed(sick, disk).probe_all(volumes, "u")) == [True, False, False]
        assert held(renamed(sick, directory / "file").probe_all(volumes, "u")) == [False, False, True]
        after_lazy_unmount = renamed(sick, "/unseen.img")
        assert held(after_lazy_unmount.probe_all(volumes, "u")) == [False, False, False]
        assert renamed(sick, disk.backing).verify(disk, block.identity(disk))[0] == errno.ESTALE
