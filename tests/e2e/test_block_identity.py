"""What an entry is, and what makes it the same volume, on real loop devices and mounts."""
import errno
import os
import stat

import pytest
from block_driver import ExtraLoop, driver, in_new_root

import rig
from rig import MiB

block = driver()

# mkfs refuses anything smaller.
FILESYSTEMS = {"ext2": 8 * MiB, "ext4": 8 * MiB, "xfs": 300 * MiB, "btrfs": 120 * MiB}


def test_entries_that_are_not_volumes(disks):
    top = rig.scratch("entries")
    detached = disks.make()
    detached.detach(keep_node=True)
    (top / "file").touch()
    (top / "directory").mkdir()
    os.mkfifo(top / "fifo")
    os.mknod(top / "no-driver", stat.S_IFBLK, os.makedev(60, 1))
    links = {"nowhere": "gone\n", "cycle": "cycle", "null": "/dev/null", "to-mount": disks.filesystem(),
             "detached": detached}
    for name, target in links.items():
        (top / name).symlink_to(target)
    disks.mount("proc", top / "proc", "-t", "proc")
    expected = {"missing": "absent", "file": "unsupported", "fifo": "unsupported", "null": "unsupported",
                "proc": "unsupported", "directory": "unmounted", "to-mount": "unmounted",
                "no-driver": "dangling", "nowhere": "dangling", "cycle": "dangling", "detached": "dangling"}

    found = dict(zip(expected, block.probe_all([top / name for name in expected], "uch")))

    assert {name: probe["kind"] for name, probe in found.items()} == expected
    assert all(probe["problem"].isprintable() and "identity" not in probe for probe in found.values())


def test_a_disk_keeps_its_identity_under_a_new_name_size_and_content(disks):
    disk, other = disks.make(), disks.make()
    identity = block.identity(disk)

    disk.detach()
    disk.attach().mkfs().grow(64 * MiB)

    assert block.probe(disk) == {"kind": "device", "identity": identity, "device": disk.path,
                                 "size": 64 * MiB, "health": {"readOnly": False}}
    assert block.verify(disk, identity) is None
    assert block.verify(other, identity)[0] == errno.ESTALE
    assert not block.overlap(disk, other)


def test_a_deleted_backing_file_is_the_same_and_its_successor_is_not(disks):
    disk = disks.make()
    identity = block.identity(disk)

    disk.backing.unlink()
    disk.backing.write_bytes(bytes(MiB))

    assert block.identity(disk) == identity
    with ExtraLoop(disk.backing) as successor:
        assert block.verify(successor, identity)[0] == errno.ESTALE


def test_identities_are_the_same_in_a_container(disks):
    """The container has another root, no /run, no sight of the backing files and an empty /dev."""
    top = rig.scratch("entries")
    part = disks.make(directory=disks.filesystem(size=64 * MiB)).partition(8 * MiB)[0]
    os.mknod(top / "part", stat.S_IFBLK | 0o600, os.stat(part).st_rdev)
    disks.filesystem(top / "mount")
    container = in_new_root(f"""
        mkdir entries dev
        mount --rbind {top} entries""")

    inside = container.probe_all(["/entries/part", "/entries/mount"], "uc")

    assert inside == block.probe_all([top / "part", top / "mount"], "uc")
    assert [probe["kind"] for probe in inside] == ["device", "directory"]


def test_partitions(disks):
    disk = disks.make()
    first, second = disk.partition(8 * MiB, 8 * MiB)
    identity = block.identity(second)

    assert (identity["start"], identity["length"]) == (9 * MiB, 8 * MiB)
    assert block.overlap(disk, first) and block.overlap(second, disk) and not block.overlap(first, second)
    assert block.verify(disk, identity)[0] == block.verify(first, identity)[0] == errno.ESTALE
    disk.partition(8 * MiB, None)
    assert block.verify(second, identity) is None
    disk.partition(4 * MiB, None)
    assert block.verify(second, identity)[0] == errno.ESTALE


def test_an_extended_partition_is_no_volume(disks):
    disk = disks.make()
    rig.run("sfdisk", "--no-tell-kernel", disk, input="label: dos\n,,E\n,\n")
    rig.run("partx", "--add", disk)

    assert [block.probe(f"{disk}p{n}")["kind"] for n in (1, 5)] == ["unsupported", "device"]


def test_loops_on_parts_of_one_file():
    file = rig.scratch("file") / "odd \udcff\n#name "
    file.write_bytes(bytes(3 * MiB))
    with ExtraLoop(file, 0, MiB) as low, ExtraLoop(file, MiB, MiB) as high:
        assert not block.overlap(low, high)
        assert block.verify(high, block.identity(high)) is None
        with ExtraLoop(file, MiB + 512) as rest:
            assert block.overlap(high, rest) and not block.overlap(low, rest)
            assert block.verify(high, block.identity(high))[0] == errno.ESTALE


@pytest.mark.parametrize("hard_link", [False, True])
def test_twins_are_refused(disks, hard_link):
    disk = disks.make()
    identity = block.identity(disk)
    os.link(disk.backing, disks.directory / "alias")

    with ExtraLoop(disks.directory / "alias" if hard_link else disk.backing) as twin:
        code, message = block.verify(disk, identity)
        assert code == errno.ESTALE and twin.path in message
    assert block.verify(disk, identity) is None


def test_a_loop_on_a_device_overlaps_it(disks):
    disk = disks.make()
    first, second = disk.partition(8 * MiB, 8 * MiB)
    with ExtraLoop(disk, 9 * MiB) as view:
        assert block.overlap(view, disk) and block.overlap(view, second) and not block.overlap(view, first)


@pytest.mark.parametrize("fs_type", FILESYSTEMS)
def test_a_directory_is_its_filesystem_wherever_it_is_mounted(disks, fs_type):
    disk = disks.make(FILESYSTEMS[fs_type]).mkfs(fs_type)
    uuid = rig.run("blkid", "--probe", "--output=value", "--match-tag=UUID", disk).stdout.strip()
    mount = disks.mount(disk)
    identity = block.identity(mount)

    assert identity["id"] == f"fs:{uuid}#/" and "weak" not in identity
    assert block.overlap(mount, disk)
    disks.unmount(mount)
    assert block.verify(mount, identity)[0] == errno.ESTALE
    disk.detach()
    assert block.verify(disks.mount(disk.attach()), identity) is None
    assert block.verify(disks.filesystem(mount), identity)[0] == errno.ESTALE


def test_a_directory_overlaps_its_own_partition_only(disks):
    disk = disks.make()
    first, second = disk.partition(8 * MiB, 8 * MiB)
    mount = disks.mount(first.mkfs())

    assert [block.overlap(mount, device) for device in (disk, first, second)] == [True, True, False]


@pytest.mark.parametrize("fs_type", ["ext4", "tmpfs"])
def test_bind_mounts_are_separate_unless_nested(disks, fs_type):
    whole = disks.mount("tmpfs", None, "-t", "tmpfs") if fs_type == "tmpfs" else disks.filesystem()
    (whole / "a b/c").mkdir(parents=True)
    (whole / "a bc").mkdir()
    a, nested, beside = (disks.bind(whole / name) for name in ("a b", "a b/c", "a bc"))

    assert block.overlap(a, nested) and block.overlap(whole, beside)
    assert not block.overlap(a, beside) and not block.overlap(nested, beside)
    (whole / "a bc").rmdir()
    assert block.probe(beside)["kind"] == "unsupported"


def test_btrfs_subvolumes(disks):
    disk = disks.make(FILESYSTEMS["btrfs"]).mkfs("btrfs")
    whole = disks.mount(disk)
    for name in "one", "two":
        rig.run("btrfs", "subvolume", "create", whole / name)
    one, two = disks.mount(disk, None, "-o", "subvol=one"), disks.bind(whole / "two")

    assert [block.identity(path)["root"] for path in (one, two)] == ["/one", "/two"]
    assert block.overlap(one, whole) and block.overlap(two, disk) and not block.overlap(one, two)
    assert block.probe(whole / "one")["kind"] == "unmounted"


def test_tmpfs_is_known_by_its_place(disks):
    mount, other = (disks.mount("tmpfs", None, "-t", "tmpfs") for _ in range(2))
    identity = block.identity(mount)

    assert identity["weak"] and not block.overlap(mount, other)
    disks.unmount(mount)
    assert block.identity(disks.mount("tmpfs", mount, "-t", "tmpfs"))["id"] == identity["id"]


def test_a_parent_of_the_discovery_directory_is_no_volume(disks):
    whole = disks.filesystem()
    discovery = whole / "srv/disks"
    (discovery / "self").mkdir(parents=True)
    parents = [disks.bind(source, discovery / str(n)) for n, source in
               enumerate([whole, whole / "srv", discovery])]

    for entry in parents:
        found = block.probe(entry)
        assert found["kind"] == "unsupported" and f"contains {discovery}," in found["problem"]
    assert block.verify(parents[0], block.identity(whole))[0] == errno.ESTALE
    assert block.probe(disks.bind(discovery / "self", discovery / "self"))["kind"] == "directory"


def test_the_system_tree_is_no_volume():
    """The system here is a tmpfs, so that a fault cannot concern the machine's own."""
    system = in_new_root("""
        mkdir -p disks var/lib/kubelet data
        mount -t tmpfs disks disks
        mkdir disks/root disks/var disks/data
        mount --bind . disks/root
        mount --bind var disks/var
        mount --bind data disks/data""")

    found = system.probe_all(["/disks/root", "/disks/var", "/disks/data"])

    assert [probe["kind"] for probe in found] == ["unsupported", "unsupported", "directory"]


def test_a_tree_with_a_state_directory_is_no_volume(disks):
    whole = disks.filesystem()
    for name in "var", "data":
        (whole / name).mkdir()
    (disks.directory / "link").symlink_to(whole / "var")
    entries = [disks.bind(whole / name) for name in ("var", "data")]

    found = driver(env={"PROTECT": disks.directory / "link/not/yet/made"}).probe_all(entries)

    assert [probe["kind"] for probe in found] == ["unsupported", "directory"]
