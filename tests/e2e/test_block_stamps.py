"""A stamp stays current while nothing happens, and never outlives what its probe found."""
import os
import random
import shutil

import pytest
from block_driver import ExtraLoop, follow

import rig
from rig import MiB


def current(look):
    return [probe["current"] for probe in look()]


def link_to(target):
    link = rig.scratch("links") / "a"
    link.symlink_to(target)
    return link


def rest(look):
    """Has the entries probed anew, and checks that those stamps hold."""
    look()
    assert all(current(look))


def test_a_devices_stamp_ends_with_each_change(disks):
    disk, other, bystander = disks.make(), disks.make(), disks.make()
    link = link_to(disk)

    def replace():
        disk.detach(keep_node=True)
        disk.backing = disks.directory / "next.img"
        shutil.copyfile(other.backing, disk.backing)
        disk.attach(disk.number)

    def relink():
        link.unlink()
        link.symlink_to(other)

    with follow("u", link, bystander) as look:
        for change in (replace, lambda: disk.write(b"x", 5 * MiB), lambda: rig.run("blkdiscard", disk),
                       lambda: disk.grow(64 * MiB), relink, other.detach, link.unlink,
                       lambda: link.symlink_to(disk)):
            rest(look)
            change()
            assert current(look) == [False, True], change


def test_a_user_ends_the_stamps_of_its_family_alone(disks):
    disk = disks.make()
    first, second = disk.partition(8 * MiB, 8 * MiB)
    first.mkfs()

    with follow("u", disk, first, second) as look, follow("", disk, first, second) as plain:
        rest(plain)
        for device, expected in (first, [False, False, True]), (disk, [False] * 3):
            rest(look)
            with ExtraLoop(device):
                assert current(look) == expected
                assert current(look) == expected, "a probe that found a holder has no stamp"
        rest(look)
        disks.mount(first, None, "-o", "ro,noload")
        assert current(look) == [False, False, True]
        second.write(b"x")
        assert all(current(plain))


def test_a_directorys_stamp_ends_with_each_change(disks):
    disk, parent = disks.make().mkfs(), rig.scratch("parent")
    volume, bystander = disks.mount(disk, parent / "a"), disks.filesystem()
    pod = disks.directory / "pods/1/volumes/kubernetes.io~local-volume/pv"

    with follow("u", volume, bystander) as look:
        for source, target in (volume, pod), (bystander, volume / "below"), (parent, parent):
            rest(look)
            disks.mount(source, target, "--bind", "--make-private")
            assert current(look) == [False, True], target
            disks.unmount(target)
        rest(look)
        (volume / "file").write_bytes(bytes(MiB))
        with ExtraLoop(volume / "file"):
            assert current(look) == [False, True]
        for change in (lambda: rig.run("umount", volume) and disks.mount(disk.mkfs("ext4", "-F"), volume),
                       lambda: rig.run("umount", volume), lambda: disks.mount(disk, volume),
                       lambda: rig.run("mount", "-o", "remount,ro", volume)):
            rest(look)
            change()
            assert current(look) == [False, True]
        assert current(look) == [False, True], "a read-only volume has no stamp"


def test_a_stamp_waits_for_no_disk(disks):
    raw, under = disks.make_flaky(), disks.make_flaky().mkfs()

    with follow("uc", raw, disks.mount(under)) as look:
        look()
        with raw.hung(), under.hung():
            assert all(probe["current"] for probe in look("stamps"))


@pytest.mark.parametrize("flags", ["", "uc"])
def test_a_current_stamp_means_the_same_findings(disks, flags):
    chance = random.Random(int(os.environ.get("DISKWARDEN_TEST_SEED", 1)))
    pool, users = [disks.make(4 * MiB) for _ in range(3)], []
    links = [link_to(disk) for disk in pool]

    def relink():
        link = chance.choice(links)
        link.unlink(missing_ok=True)
        if chance.random() < 0.8:
            link.symlink_to(chance.choice([*pool, "/dev/missing", "/dev/null"]))

    changes = [relink, lambda: chance.choice(pool).write(os.urandom(8), chance.randrange(3 * MiB)),
               lambda: (disk := chance.choice(pool)).grow(disk.size + MiB),
               lambda: users.pop().detach() if users else users.append(ExtraLoop(chance.choice(pool)))]
    with follow(flags, *links) as look:
        before, kept = look(), 0
        for _ in range(40):
            chance.choice(changes)()
            now = look()
            for old, new in zip(before, now):
                kept += new["current"]
                assert not new["current"] or {**old, "current": True} == new
            before = now
    for user in users:
        user.detach()
    assert kept > 10
