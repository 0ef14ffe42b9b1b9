"""Staging, publishing, growing and measuring, with the real node service over loop devices."""
import errno
import json
import os

import pytest

import rig
from csi_node_support import (XFS_SIZE, background, both_drivers, loops_fixture, refusal,  # noqa: F401
                              shut_down)
from rig import MiB
from rig.csi import capability


def options(loops, path):
    return set(loops.mounts()[path]["options"].split(","))


def assert_read_only(path):
    with pytest.raises(OSError) as caught:
        (path / "new").touch()
    assert caught.value.errno == errno.EROFS


@both_drivers
@pytest.mark.parametrize("fs_type", ["ext4", "xfs", ""])
def test_a_blank_volume_is_formatted_once_and_every_call_can_be_repeated(loops, driver, fs_type):
    volume = loops.volume(driver, fs_type)
    volume.up()
    (volume.up() / "file").write_text("kept")
    assert loops.mounts()[volume.target]["fstype"] == (fs_type or "ext4")
    assert set(loops.mounts()) == {volume.target, *[volume.staging][:volume.stages]}
    volume.down()
    assert loops.count(volume, "disconnect") == 1
    volume.down()
    assert not volume.target.exists()
    loops.assert_clean()
    assert (volume.up() / "file").read_text() == "kept"
    assert rig.run("blkid", "-p", "-sLABEL", "-ovalue", volume.disk).stdout == ""


@both_drivers
def test_a_block_volume_is_handed_over_untouched(loops, driver):
    volume = loops.volume(driver, "block")
    volume.up()
    assert volume.up().stat().st_rdev == os.stat(volume.disk).st_rdev
    assert volume.disk.is_zero()
    volume.disk.grow(48 * MiB)
    assert volume.expand(48 * MiB) == volume.total() == 48 * MiB
    assert volume.trouble() is None
    volume.down()
    assert not volume.target.exists() and loops.count(volume, "disconnect") == 1
    loops.assert_clean()


def test_what_the_node_says_of_itself(loops):
    def offered(driver):
        return {each["rpc"]["type"]
                for each in loops.client(driver).call("NodeGetCapabilities")["capabilities"]}

    assert offered("direct") == {"GET_VOLUME_STATS", "EXPAND_VOLUME", "VOLUME_CONDITION",
                                 "SINGLE_NODE_MULTI_WRITER"}
    assert offered("staged") == offered("direct") | {"STAGE_UNSTAGE_VOLUME"}
    assert loops.client("staged").call("NodeGetInfo")["node_id"] == "loops"


@both_drivers
def test_the_volume_stays_connected_until_its_last_pod_has_gone(loops, driver):
    volume = loops.volume(driver)
    (volume.up() / "file").write_text("shared")
    second = volume.publish(volume.pod("second"))
    volume.unpublish()
    if volume.stages:
        refusal("FAILED_PRECONDITION", "still published", volume.unstage)
    assert (second / "file").read_text() == "shared" and not loops.count(volume, "disconnect")
    volume.target = second
    volume.down()
    assert loops.count(volume, "disconnect") == 1


@both_drivers
def test_options_reach_mkfs_and_mount_and_no_secret_is_kept(loops, driver):
    volume = loops.volume(driver, "EXT4", mount_flags=["noexec,_netdev", " commit=47 ", "defaults"],
                          context={"mkfs": "-Lmy data", "mount": "noatime", "note": "saved",
                                   "csi.storage.k8s.io/serviceAccount.tokens": "hush-token"},
                          secrets={"password": "hush-secret"})
    volume.up()
    assert {"noexec", "noatime", "commit=47"} <= options(loops, volume.target)
    assert rig.run("blkid", "-p", "-sLABEL", "-ovalue", volume.disk).stdout == "my data\n"
    record, = loops.record_files()
    assert json.loads(record.read_text())["version"] == 1
    loops.crash()
    kept = record.read_text()
    volume.down()
    assert loops.steps(volume)[-1] == ("disconnect", "saved")

    wrong = loops.volume(driver, mount_flags=["hush-flag=1"])
    refusal("INTERNAL", "a mount option is wrong", wrong.up)
    assert "hush" not in kept + loops.logs() and "commit" not in kept + loops.logs()
    assert loops.count(wrong, "disconnect") == 1
    loops.assert_clean()


@both_drivers
@pytest.mark.parametrize("order", [(True, False), (False, True)], ids=["reader first", "writer first"])
def test_a_reader_and_a_writer_share_a_volume(loops, disks, driver, order):
    volume = loops.volume(driver, disk=disks.make().mkfs())
    if volume.stages:
        volume.stage()
    paths = {read_only: volume.publish(volume.pod(str(read_only)), readonly=read_only) for read_only in order}
    (paths[False] / "file").write_text("seen")
    assert (paths[True] / "file").read_text() == "seen"
    assert_read_only(paths[True])
    assert [volume.trouble(path) for path in paths.values()] == [None, None]
    refusal("ALREADY_EXISTS", "other options", volume.publish, paths[True])


@both_drivers
def test_read_only_reaches_the_kubelet_from_a_container(loops, disks, driver):
    loops.kill()
    loops.start("unshare", "--mount", "--propagation", "unchanged")
    volume = loops.volume(driver, disk=disks.make().mkfs())
    volume.up()
    assert_read_only(volume.publish(volume.pod("reader"), readonly=True))


@both_drivers
@pytest.mark.parametrize("how", ["mode", "flag", "device"])
def test_a_volume_for_readers_is_not_written(loops, disks, driver, how):
    disk = disks.make().mkfs()
    before = disk.read()
    if how == "device":
        disk.detach()
        disk.read_only = True
        disk.attach()
    asked = {"mode": {"mode": "SINGLE_NODE_READER_ONLY"}, "flag": {"mount_flags": ["ro"]}, "device": {}}[how]
    volume = loops.volume(driver, disk=disk, **asked)
    assert_read_only(volume.up())
    assert volume.trouble() is None
    volume.down()
    assert disk.read() == before


@pytest.mark.parametrize("made, asked", [("ext3", "ext3"), ("ext3", "ext4"), ("ext2", ""), ("btrfs", "btrfs"),
                                         ("xfs", "")])
def test_a_filesystem_of_another_maker_is_mounted(loops, disks, made, asked):
    disk = disks.make(XFS_SIZE if made in ("xfs", "btrfs") else 32 * MiB).mkfs(made)
    mount = disks.mount(disk)
    (mount / "file").write_text("old")
    disks.unmount(mount)
    volume = loops.volume("staged", asked, disk)
    volume.up()
    assert (volume.up() / "file").read_text() == "old" and volume.trouble() is None
    if made == "btrfs":
        disk.grow(2 * XFS_SIZE)
        volume.expand(2 * XFS_SIZE)
        assert volume.total() > XFS_SIZE
    volume.down()
    loops.assert_clean()


def test_a_clone_of_xfs_is_mounted_beside_its_source_and_grown(loops, disks):
    source = loops.volume("staged", "xfs")
    (source.up() / "file").write_text("twin")
    source.down()
    copy = disks.make(XFS_SIZE)
    rig.run("cp", "--sparse=always", source.disk.backing, copy.backing)
    copy.grow(2 * XFS_SIZE)
    clone = loops.volume("staged", "xfs", copy)
    source.up()
    assert (clone.up() / "file").read_text() == "twin"
    assert source.total() < XFS_SIZE < clone.total()


@both_drivers
def test_growth_waits_for_the_device(loops, driver):
    volume = loops.volume(driver, "xfs")
    volume.up()
    reader = volume.publish(volume.pod("reader"), readonly=True)
    with background(volume.expand, 2 * XFS_SIZE, reader) as growth:
        loops.wait_for(lambda: loops.count(volume, "rescan"), "a rescan")
        volume.disk.grow(2 * XFS_SIZE)
    assert growth.result() == volume.expand(XFS_SIZE) == 2 * XFS_SIZE
    assert volume.total() > XFS_SIZE


def test_usage_is_that_of_the_filesystem(loops):
    volume = loops.volume()
    (volume.up() / "file").write_bytes(bytes(3 * MiB))
    rig.run("sync", "--file-system", volume.target)
    real = os.statvfs(volume.target)
    assert volume.stats()["usage"] == volume.stats(volume.staging)["usage"] == [
        {"unit": "BYTES", "total": real.f_blocks * real.f_frsize, "available": real.f_bavail * real.f_frsize,
         "used": (real.f_blocks - real.f_bfree) * real.f_frsize},
        {"unit": "INODES", "total": real.f_files, "available": real.f_ffree, "used": 12}]


@both_drivers
@pytest.mark.parametrize("harm, words", [("ext4", "after an error"), ("xfs", "shut down"),
                                         ("read-only", "read-only"), ("unmounted", "not mounted"),
                                         ("replaced", "another volume")])
def test_a_stale_mount_is_reported_and_the_next_publish_repairs_it(loops, disks, driver, harm, words):
    volume = loops.volume(driver, "xfs" if harm == "xfs" else "ext4")
    (volume.up() / "file").write_text("kept")
    rig.run("sync", "--file-system", volume.target)
    if harm == "unmounted":
        rig.run("umount", *loops.mounts())
    elif harm == "read-only":
        other = disks.bind(volume.target)
        rig.run("mount", "-o", "remount,ro", other)
        disks.unmount(other)
    elif harm == "replaced":
        twin = disks.make()
        twin.write(volume.disk.read())
        loops.attach(volume, twin)
    else:
        shut_down(volume.target)
    assert words in volume.trouble()
    assert (volume.publish() / "file").read_text() == "kept"
    (volume.target / "more").touch()
    assert volume.trouble() is None and loops.mounts()[volume.target]["source"] == volume.disk.path
    volume.down()
    loops.assert_clean()


@both_drivers
def test_a_dead_filesystem_is_not_handed_to_another_pod(loops, driver):
    volume = loops.volume(driver, "xfs")
    shut_down(volume.up())
    refusal("FAILED_PRECONDITION", "every pod", volume.publish, volume.pod("second"))
    volume.unpublish()
    (volume.publish(volume.pod("second")) / "file").touch()


def test_a_block_volume_whose_disk_came_back_is_bound_anew(loops):
    volume = loops.volume("staged", "block")
    volume.up()
    volume.disk.detach()
    assert volume.trouble() == "the device is gone"
    loops.attach(volume, volume.disk.attach())
    assert volume.publish().stat().st_rdev == os.stat(volume.disk).st_rdev
    volume.down()
    loops.assert_clean()


@both_drivers
@pytest.mark.parametrize("first", ["nothing", "measure", "publish"])
def test_what_an_old_driver_mounted_is_taken_over(loops, disks, driver, first):
    volume = loops.volume(driver, "xfs")
    volume.disk.mkfs("xfs")
    second = volume.pod("second")
    for target in volume.target, second:
        if volume.stages and not volume.staging.exists():
            disks.mount(volume.disk, volume.staging)
        disks.bind(volume.staging, target) if volume.stages else disks.mount(volume.disk, target)
    if first == "measure":
        volume.disk.grow(2 * XFS_SIZE)
        volume.expand(2 * XFS_SIZE)
        assert volume.total() > XFS_SIZE and volume.trouble() is None
        assert volume.stages is False or volume.trouble(volume.staging) is None
    elif first == "publish":
        volume.up()
    volume.unpublish(second)
    assert not loops.count(volume, "disconnect") and not loops.count(volume, "connect")
    volume.down()
    assert loops.count(volume, "disconnect") == 1
    loops.assert_clean()


def test_a_block_volume_that_democratic_csi_staged_is_taken_over(loops):
    volume = loops.volume("staged", "block")
    for path in volume.staging / "block_device", volume.target:
        path.parent.mkdir(parents=True)
        path.touch()
        rig.run("mount", "--bind", volume.disk, path)
    assert volume.total() == volume.expand(32 * MiB) == 32 * MiB
    volume.down()
    assert list(volume.staging.iterdir()) == [] and loops.count(volume, "disconnect") == 1
    loops.assert_clean()


@pytest.mark.parametrize("text", ["", "{", '{"version": 2}', '{"version": 1, "handle": "x", "paths": {}}'])
def test_a_damaged_record_strands_nothing(loops, text):
    volume = loops.volume()
    volume.up()
    loops.record_files()[0].write_text(text)
    loops.crash()
    volume.down()
    assert loops.count(volume, "disconnect") == 1 and "ignoring the record" in loops.logs()
    loops.assert_clean()


def test_a_container_with_a_private_copy_of_the_mounts_does_not_block_the_end(loops):
    volume = loops.volume()
    volume.up()
    monitor = rig.Daemon("monitor")
    monitor.spawn(["unshare", "--mount", "sh", "-c", "echo ready; exec sleep 600"])
    try:
        monitor.wait_log("ready")
        volume.down()
    finally:
        monitor.kill()
    assert loops.count(volume, "disconnect") == 1 and volume.staging.is_dir()


def test_bad_requests_get_the_codes_of_the_specification(loops):
    volume, other = loops.volume(), loops.volume()
    for fields, words in [({"volume_id": ""}, "volume_id"), ({"staging_target_path": "relative"}, "absolute"),
                          ({"staging_target_path": "/tmp/.."}, "absolute"),
                          ({"staging_target_path": "/x" * 3000}, "absolute"),
                          ({"volume_capability": None}, "volume_capability"),
                          ({"volume_capability": capability("../ext4")}, "fs_type"),
                          ({"volume_capability": capability("vfat")}, "are made, not vfat"),
                          ({"volume_capability": capability(mount_flags=["ro,bind"])}, "bind"),
                          ({"volume_capability": capability(mode="MULTI_NODE_MULTI_WRITER")}, "mode"),
                          ({"secrets": {"encryption-passphrase": "x"}}, "not encrypted here")]:
        refusal("INVALID_ARGUMENT", words, volume.stage, **fields)
    refusal("NOT_FOUND", "no such volume", volume.stage, volume_id="absent")
    refusal("FAILED_PRECONDITION", "staging_target_path", volume.publish, staging_target_path="")
    refusal("UNIMPLEMENTED", "not staged", loops.volume("direct").stage)
    assert volume.disk.is_zero()
    loops.assert_clean()

    volume.up()
    refusal("ALREADY_EXISTS", "other options", volume.stage, volume_capability=capability("block"))
    refusal("ALREADY_EXISTS", "other options", volume.stage, volume_capability=capability(mount_flags=["ro"]))
    refusal("ALREADY_EXISTS", "something else", other.stage, staging_target_path=str(volume.staging))
    refusal("FAILED_PRECONDITION", "for one pod", volume.publish, volume.pod("second"),
            volume_capability=capability(mode="SINGLE_NODE_SINGLE_WRITER"))
    for path in "some/path", volume.home, volume.home / "absent", loops.kubelet_dir:
        refusal("NOT_FOUND", "not at", volume.stats, path)
        refusal("NOT_FOUND", "not at", volume.expand, MiB, path)
    refusal("NOT_FOUND", "not at", other.stats, volume.target)
    refusal("INVALID_ARGUMENT", "negative", volume.expand, -1)
