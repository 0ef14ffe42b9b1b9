"""Filesystem volumes whose last tenant was hostile."""
import errno
import os
import resource
import signal
import socket
import stat
import subprocess

import pytest

from rig import GiB, MiB, run, scratch
from wiping import Background, drive


@pytest.fixture
def outside():
    """A tree that no wipe may change."""
    path = scratch("outside")
    (path / "dir").mkdir()
    (path / "dir" / "file").write_text("kept")
    yield path
    assert (path / "dir" / "file").read_text() == "kept"


def flags(path):
    return run("lsattr", "-d", path).stdout.split()[0]


def dig(root, depth, name="d"):
    """Returns a descriptor of the bottom of a chain of directories."""
    fd = os.open(root, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=fd)
        above, fd = fd, os.open(name, os.O_RDONLY, dir_fd=fd)
        os.close(above)
    return fd


def many_files(disks, count):
    root = disks.mount("tmpfs", None, "-t", "tmpfs", "-o", "nr_inodes=0")
    fd = os.open(root, os.O_RDONLY)
    for number in range(count):
        os.mknod(str(number), dir_fd=fd)
    os.close(fd)
    return root


@pytest.mark.parametrize("fs_type, size", [("ext4", 32 * MiB), ("xfs", GiB), ("btrfs", GiB)])
def test_every_kind_of_entry_goes_and_nothing_outside(disks, outside, fs_type, size):
    root = disks.filesystem(size=size, fs_type=fs_type)
    bystander = disks.make(MiB)
    bystander.write(b"kept")
    root.chmod(0o2751)
    os.setxattr(root, "user.note", b"a tenant's secret")
    for place in root / "sub" / ".hidden", root:
        place.mkdir(parents=True, exist_ok=True)
        (place / "to-dir").symlink_to(outside / "dir")
        (place / "to-file").symlink_to(outside / "dir" / "file")
        (place / "to-parent").symlink_to("..")
        (place / "cycle").symlink_to("cycle")
        (place / os.fsdecode(b"-rf \n\xff*")).write_text("secret")
        (place / ("n" * 255)).mkdir(mode=0)
        os.mkfifo(place / "fifo")  # Opening it would block for ever.
        os.mknod(place / "disk", stat.S_IFBLK, os.stat(bystander).st_rdev)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(place / "socket"))
        for flag in "ia":
            (place / f"dir-{flag}").mkdir()
            (place / f"dir-{flag}" / "file").write_text("secret")
            os.mkfifo(place / f"dir-{flag}" / "fifo")
            run("chattr", f"+{flag}", place / f"dir-{flag}" / "file", place / f"dir-{flag}")
        run("chattr", "+i", place)

    report = drive(root, method="shred").report
    assert os.listdir(root) == []
    assert (report["method"], report["verification"]["level"]) == ("delete", "empty")
    assert report["files"] == 32 + (fs_type == "ext4")
    assert stat.S_IMODE(root.stat().st_mode) == 0o755 and os.listxattr(root) == []
    assert bystander.read(4) == b"kept"
    (root / "next tenant").touch()


def test_the_emptiness_is_on_disk_when_the_wipe_ends(disks):
    disk = disks.make().mkfs()
    root = disks.mount(disk, None, "-o", "commit=600")
    (root / "secret").write_text("secret")
    run("sync", "--file-system", root)
    assert drive(root).report
    after_power_cut = disks.make()
    after_power_cut.write(disk.read())
    assert os.listdir(disks.mount(after_power_cut)) == []


def test_a_hard_link_outside_keeps_its_content_and_flags(disks):
    filesystem = disks.filesystem()
    (filesystem / "volume").mkdir()
    (filesystem / "other").write_text("kept")
    os.link(filesystem / "other", filesystem / "volume" / "link")
    run("chattr", "+i", filesystem / "other")
    root = disks.bind(filesystem / "volume")
    assert drive(root).report["files"] == 1
    assert (filesystem / "other").read_text() == "kept" and "i" in flags(filesystem / "other")


def test_a_very_deep_tree_needs_few_descriptors(disks):
    root = disks.mount("tmpfs", None, "-t", "tmpfs", "-o", "nr_inodes=0")
    os.close(dig(root, 50000))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Background.drive(root) as wipe:
        resource.prlimit(wipe.pid, resource.RLIMIT_NOFILE, (64, limits[1]))
        wipe.wait_exit()
    assert wipe.events().report["files"] == 50000
    assert os.listdir(root) == []


@pytest.mark.parametrize("subvolumes, emptied", [(3, True), (12, False)])
def test_deep_trees_in_btrfs_subvolumes_are_emptied_or_held(disks, subvolumes, emptied):
    root = place = disks.filesystem(size=GiB, fs_type="btrfs")
    for _ in range(subvolumes):
        run("btrfs", "subvolume", "create", place / "s")
        place = place.joinpath("s", *"d" * 40)
        place.mkdir(parents=True)
    events = drive(root)
    if emptied:
        assert events.report["files"] == subvolumes * 41 and os.listdir(root) == []
    else:
        assert "nested too deeply" in events.error["message"]


def test_a_deep_tree_on_a_full_filesystem(disks):
    root = disks.filesystem(size=8 * MiB)
    bottom = dig(root, 200)
    subprocess.run(["dd", "if=/dev/zero", "of=fill", "bs=1k"], cwd=f"/proc/{os.getpid()}/fd/{bottom}",
                   capture_output=True, check=False)
    os.close(bottom)
    assert os.statvfs(root).f_bavail == 0
    assert drive(root).report
    assert os.listdir(root) == []


@pytest.mark.slow
@pytest.mark.release
def test_a_million_files_can_be_cancelled_and_finished(disks):
    root = many_files(disks, 1000000)
    with Background.drive(root) as wipe:
        wipe.wait_for(lambda: wipe.events().all("progress"), "the start", interval=0.005)
        wipe.signal(signal.SIGTERM)
        wipe.wait_exit()
    assert wipe.events().error["errno"] == errno.ECANCELED
    left = len(os.listdir(root))
    assert left > 0
    assert drive(root).report["files"] == left
    assert os.listdir(root) == []


@pytest.mark.parametrize("kind", ["directory", "file", "same filesystem"])
def test_a_nested_mount_fails_the_wipe(disks, outside, kind):
    filesystem = disks.filesystem()
    for name in "volume/a/b", "neighbour":
        (filesystem / name).mkdir(parents=True)
    (filesystem / "neighbour" / "file").write_text("kept")
    root = disks.bind(filesystem / "volume")
    (root / "file").write_text("untouched")
    if kind == "file":
        (root / "a" / "f").touch()
        run("mount", "--bind", outside / "dir" / "file", root / "a" / "f")
    else:
        disks.bind(outside if kind == "directory" else filesystem / "neighbour", root / "a" / "b")

    events = drive(root)
    assert events.error["errno"] == errno.EBUSY and f"{root}/a/" in events.error["message"]
    assert events.all("progress") == []
    assert (root / "file").read_text() == "untouched"
    assert (filesystem / "neighbour" / "file").read_text() == "kept"


def test_another_volume_than_expected_is_left_alone(disks):
    root, other = disks.filesystem(), disks.filesystem()
    (root / "file").write_text("kept")
    assert drive(root, identityOf=str(other)).error["errno"] == errno.ESTALE
    assert drive(root, identityOf=str(disks.make())).error["errno"] == errno.ESTALE
    assert (root / "file").read_text() == "kept"


def test_a_volume_that_is_not_mounted_is_left_alone(disks):
    bare = scratch("bare")
    (bare / "file").write_text("kept")
    assert drive(bare, identityOf=str(disks.filesystem())).error
    assert (bare / "file").read_text() == "kept"


def test_a_read_only_filesystem_fails_the_wipe(disks):
    assert drive(disks.mount(disks.make().mkfs(), None, "-o", "ro")).error["errno"] == errno.EROFS
