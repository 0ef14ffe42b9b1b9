"""The filesystems that a node makes, and users' options for mkfs, mount and fsck, over loop devices."""
import json

import pytest

import rig
from csi_node_support import XFS_SIZE, loops_fixture, refusal, shut_down  # noqa: F401


def probe(disk, tag):
    return rig.run("blkid", "-p", f"-s{tag}", "-ovalue", disk).stdout.strip()


def with_options(volume, options):
    volume.fields["publish_context"] = {"nodeOptions": json.dumps(options)}
    return volume


@pytest.mark.parametrize("fs_type", ["ext2", "ext3", "btrfs"])
def test_the_less_usual_filesystems_are_made_once(loops, fs_type):
    volume, runs = loops.volume("staged", fs_type), loops.spy(f"mkfs.{fs_type}")
    (volume.up() / "file").write_text("kept")
    assert loops.mounts()[volume.target]["fstype"] == fs_type
    volume.down()
    assert (volume.up() / "file").read_text() == "kept" and volume.trouble() is None
    assert probe(volume.disk, "TYPE") == fs_type and len(runs()) == 1


def test_a_btrfs_that_was_enlarged_while_unused_grows_at_its_next_mount(loops):
    volume = loops.volume("direct", "btrfs")
    volume.up()
    volume.down()
    volume.disk.grow(2 * XFS_SIZE)
    volume.up()
    assert volume.total() == 2 * XFS_SIZE


@pytest.mark.parametrize("fs_type, options", [("ext4", ["-E", "nodiscard", "-FL", "mine"]),
                                              ("ext2", ["-j", "-Lmine"]), ("xfs", ["-K", "-L mine"]),
                                              ("btrfs", ["--label=mine", "--csum", "xxhash"])])
def test_format_options_apply_to_their_own_filesystem(loops, fs_type, options):
    others = {name: {"formatOptions": ["-Lother"]} for name in ("ext2", "ext4", "xfs", "btrfs")}
    volume = with_options(loops.volume("staged", fs_type), {**others, fs_type: {"formatOptions": options}})
    volume.up()
    volume.down()
    assert probe(volume.disk, "LABEL") == "mine"
    volume.up()


def test_no_option_reaches_another_device(loops, disks):
    other = disks.make()
    for fs_type, options in [("xfs", ["-l", f"logdev={other.path}"]), ("btrfs", [str(other.path)]),
                             ("ext4", [f"-Jdevice={other.path}"]), ("ext4", ["-E", "offset=1048576"])]:
        volume = loops.volume("staged", fs_type, disks.make())
        with_options(volume, {fs_type: {"formatOptions": options}})
        refusal("INVALID_ARGUMENT", "device", volume.stage)
        assert volume.disk.is_zero()
    volume.disk.mkfs()
    with_options(volume, {"ext4": {"check": True, "checkOptions": ["-E", f"problem_log={other.path}"]}})
    refusal("INVALID_ARGUMENT", "device", volume.stage)
    assert other.is_zero()
    loops.assert_clean()


def test_mount_options_go_from_the_class_to_the_config_to_the_secret(loops):
    volume = loops.volume(mount_flags=["commit=11,nosuid,exec"], secrets={"mount_flags": "commit=33, nodev"})
    with_options(volume, {"mountFlags": "commit=22,noexec"}).stage()
    volume.publish(secrets={})
    options = loops.mounts()[volume.target]["options"].split(",")
    assert {"commit=33", "nosuid", "noexec", "nodev"} <= set(options)
    assert "commit=33" not in loops.record_files()[0].read_text() + loops.logs()


def test_a_stale_mount_is_not_renewed_without_the_options_of_its_secret(loops):
    volume = loops.volume(secrets={"mount_flags": "noexec"})
    volume.stage()
    shut_down(volume.staging)
    refusal("FAILED_PRECONDITION", "node-stage secret", volume.publish, secrets={})
    volume.unstage()
    volume.stage()
    volume.publish(secrets={})
    assert "noexec" in loops.mounts()[volume.target]["options"]
