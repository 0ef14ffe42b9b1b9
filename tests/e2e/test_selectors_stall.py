"""Selectors among disks and directories that do not answer.

The agent sees a made-up /sys and /dev, in which partitions of loop devices pass for virtio disks. No event
tells of those, so it is the scan that finds each change.
"""
import contextlib
import os
import stat
from pathlib import Path

import pytest

import rig
from rig.agent import Agent
from test_enrol_inventory import link, write

pytestmark = pytest.mark.slow

ENTER = """
mount --bind "$1/sys" /sys
mount --bind "$1/dev" /dev
shift
exec "$@"
"""


class Machine(Agent):
    """Each of its classes, a and b, selects the disks whose serial begins with its name."""

    def __init__(self, node, directory=None):
        self.root = rig.scratch("machine")
        super().__init__(
            node, directory=directory, env={"SYSTEMD_DEVICE_VERIFY_SYSFS": "0"},
            args=["--standalone", "--discovery-period", "1s", "--state-dir", rig.scratch("state")],
            classes={name: {"deviceSelectors": [{"serial": f"{name}*"}]} for name in ["a", "b"]})
        for name in "sys/block", "sys/dev/block", "dev":
            (self.root / name).mkdir(parents=True)
        os.mknod(self.root / "dev/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))

    def _command(self, *arguments):
        return ["unshare", "--mount", "--propagation", "slave", "sh", "-ec", ENTER, "enter", self.root,
                *super()._command(*arguments)]

    def plug(self, disk, serial, ro=0, hangs_on=None):
        """Returns the disk's directory in sysfs. `hangs_on` is a file to read in place of its serial."""
        part, = disk.partition(16 * rig.MiB)
        devno, name, sys = os.stat(part).st_rdev, f"vd{serial}", self.root / "sys"
        major, minor = os.major(devno), os.minor(devno)
        numbers = f"{major}:{minor}"
        home = sys / "devices/pci0000:00" / serial / "block" / name
        real = Path("/sys/dev/block", numbers).resolve()
        write(home, {path.name: path.read_bytes()
                     for path in [real / "size", real / "stat", real.parent / "diskseq"]})
        write(home, {"uevent": f"MAJOR={major}\nMINOR={minor}\nDEVNAME={name}\nDEVTYPE=disk",
                     "dev": numbers, "ro": ro, "removable": 0, "queue/rotational": 0, "serial": serial})
        link(home / "subsystem", sys / "class/block")
        os.mknod(self.root / "dev" / name, stat.S_IFBLK, devno)
        link(self.root / f"dev/disk/by-id/virtio-{serial}", self.root / "dev" / name)
        if hangs_on:
            (home / "serial").unlink()
            (home / "serial").symlink_to(hangs_on)
        for alias in f"dev/block/{numbers}", f"class/block/{name}", f"block/{name}":
            link(sys / alias, home)
        return home

    def has_link(self, serial):
        return (self.directories[serial[0]] / f"virtio-{serial}").is_symlink()

    def wait_link(self, serial):
        self.wait_for(lambda: self.has_link(serial), f"a link to the disk {serial}")


@pytest.fixture
def machine(node, disks):
    with Machine(node, disks.filesystem()) as made:
        yield made


@contextlib.contextmanager
def faulty(disk, fault):
    """stat(2) of the path hangs or fails, and so does the listing of a directory with a link to it."""
    getattr(disk, fault)("attributes")
    try:
        yield
    finally:
        disk.recover()


@pytest.mark.parametrize("fault", ["hang", "fail", "freeze"])
def test_a_sick_directory_stalls_only_its_own_class(machine, disks, fault):
    flaky = disks.make_flaky()
    machine.link(".elsewhere", flaky.gate.path)
    machine.plug(disks.make(), "a1x")
    machine.start().wait_link("a1x")
    with rig.frozen(machine.directory) if fault == "freeze" else faulty(flaky, fault):
        machine.plug(disks.make(), "a2x")
        machine.plug(disks.make(), "b2x")
        machine.wait_link("b2x")
        machine.wait_log(f"not enrolling /dev/vda2x.*{machine.directory}.*(not answered|Input/output)")
        assert not machine.has_link("a2x")
    machine.wait_link("a2x")


def test_no_disk_is_taken_while_a_directory_was_never_listed(machine, disks):
    flaky = disks.make_flaky()
    machine.link(".elsewhere", flaky.gate.path)
    machine.plug(disks.make(), "b2x")
    with faulty(flaky, "fail"):
        machine.start().wait_log("enrolled /dev/vdb2x|/dev/vdb2x: it may already have an entry")
        assert not machine.has_link("b2x")
    machine.wait_link("b2x")


def test_a_disk_that_does_not_tell_its_serial_stalls_only_itself(machine, disks):
    flaky = disks.make_flaky(512)
    flaky.write(b"a1x".ljust(512))
    home = machine.plug(disks.make(), "a1x", ro=1, hangs_on=flaky.gate.path)
    machine.start().wait_log("not enrolling /dev/vda1x: it is read-only")
    with flaky.hung("reads"):
        rig.wait_for(flaky.is_waited_for, "a scan to ask for the serial")
        machine.plug(disks.make(), "a2x")
        machine.wait_link("a2x")
        assert "not enrolling /dev/vda1x yet: it has not answered" in machine.logs()
        write(home, {"ro": 0})
    machine.wait_link("a1x")


def test_the_scan_finds_what_no_event_told_of(machine, disks):
    home = machine.plug(disks.make(), "a1x", ro=1)
    machine.plug(disks.make(), "b1x")
    machine.start().wait_log("not enrolling /dev/vda1x: it is read-only")
    machine.wait_link("b1x")
    write(home, {"ro": 0})
    machine.unlink("virtio-b1x", "b")
    machine.wait_link("a1x")
    machine.wait_link("b1x")


def test_an_entry_that_led_nowhere_keeps_its_disk_from_a_selector(machine, disks):
    machine.link(".mine", "/dev/disk/by-id/virtio-b2x")
    machine.plug(disks.make(), "b1x")
    machine.start().wait_link("b1x")
    machine.plug(disks.make(), "b2x")
    machine.plug(disks.make(), "b3x")
    machine.wait_link("b3x")
    rig.holds_for(lambda: not machine.has_link("b2x"), "the disk has one entry")


def test_a_class_of_instance_disks_takes_noise_and_drops_dead_links(machine, disks):
    for serial in "a1x", "a2x", "b1x":
        machine.plug(disks.make(), serial)
        with open(machine.root / f"dev/vd{serial}", "wb") as device:
            device.write(b"noise")
    rig.run("mkfs.ext4", "-qF", machine.root / "dev/vda2x")
    dead = {name: machine.link("virtio-gone", "/dev/disk/by-id/virtio-gone", name) for name in "ab"}
    mine = machine.link("mine", "/dev/disk/by-id/virtio-gone")
    machine.start().wait_log("not enrolling /dev/vda1x: .*holds data")
    assert dead["a"].is_symlink()

    machine.configure(settings={"ephemeral": True})
    machine.wait_link("a1x")
    machine.wait_log(f"removed the link {dead['a']}")
    machine.wait_log("not enrolling /dev/vda2x: .*ext4")
    machine.wait_log("not enrolling /dev/vdb1x: .*holds data")
    assert not dead["a"].is_symlink() and dead["b"].is_symlink() and mine.is_symlink()
    assert not machine.has_link("a2x") and not machine.has_link("b1x")
