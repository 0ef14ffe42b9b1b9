"""Filesystems that are damaged, over loop devices."""
import json
import os
import re

import pytest

import rig
from csi_node_support import (background, both_drivers, debugfs, loops_fixture, refusal,  # noqa: F401
                              shut_down)
from rig import MiB
from rig.csi import CsiError, capability

ERRORS = "ssv state 3"
BAD_GROUP = "set_bg 0 checksum 1"
# Leaves a file without a name, about which e2fsck -p does not decide.
LOST_FILE = "unlink file"


def used(loops, driver="staged", fs_type="ext4", *damage, **options):
    """A volume with a file on it, which no pod has."""
    volume = loops.volume(driver, fs_type, **options)
    (volume.up() / "file").write_text("precious")
    volume.down()
    if damage:
        debugfs(volume.disk, *damage)
    return volume


def state(disk):
    return re.search(r"Filesystem state: +(.*)", rig.run("dumpe2fs", "-h", disk).stdout)[1]


def ask_check(volume, fs_type, *options, enabled=True):
    volume.fields["publish_context"] = {
        "nodeOptions": json.dumps({fs_type: {"check": enabled, "checkOptions": options}})}


def failure(call):
    with pytest.raises(CsiError) as caught:
        call()
    assert caught.value.code == "UNAVAILABLE", caught.value
    return caught.value.message


@both_drivers
@pytest.mark.parametrize("fs_type, damage", [("ext4", [BAD_GROUP, ERRORS]), ("ext4", [ERRORS]),
                                             ("ext3", [ERRORS]), ("ext2", ["ssv state 0"])])
def test_what_is_safe_to_repair_is_repaired_before_the_mount(loops, driver, fs_type, damage):
    volume = used(loops, driver, fs_type, *damage)
    assert (volume.up() / "file").read_text() == "precious" and volume.trouble() is None
    volume.down()
    assert state(volume.disk) == "clean"
    rig.run("e2fsck", "-fn", volume.disk)
    loops.assert_clean()


@both_drivers
def test_only_the_first_mount_of_a_used_filesystem_is_checked(loops, driver):
    runs = loops.spy("e2fsck")
    volume = used(loops, driver)
    assert runs() == []
    volume.up()
    volume.up()
    volume.publish(volume.pod("second"))
    assert runs() == [f"-p {volume.disk.path}"]


@both_drivers
def test_other_damage_waits_connected_for_the_command_that_it_names(loops, driver):
    volume = used(loops, driver, "ext4", LOST_FILE, ERRORS)
    message = failure(volume.up)
    assert "Unattached inode" in message and not loops.mounts()
    assert loops.count(volume, "disconnect") == 1
    command = re.search(r"run `(e2fsck .*?)`", message)[1].split()
    rig.run(*command, "-y", status=1)
    assert [path.read_text() for path in (volume.up() / "lost+found").iterdir()] == ["precious"]
    volume.down()
    loops.assert_clean()


@both_drivers
def test_a_volume_that_was_found_damaged_is_not_formatted_and_can_be_released(loops, driver):
    volume = used(loops, driver, "ext4", LOST_FILE, ERRORS)
    failure(volume.up)
    volume.disk.write(bytes(4096))
    refusal("FAILED_PRECONDITION", "has no filesystem", volume.up)
    volume.down()
    loops.assert_clean()


@both_drivers
@pytest.mark.parametrize("how", [{"mode": "SINGLE_NODE_READER_ONLY"}, {"mount_flags": ["ro"]}],
                         ids=["mode", "flag"])
def test_nothing_is_repaired_for_a_reader(loops, driver, how):
    volume = used(loops, driver, "ext4", ERRORS)
    before = volume.disk.read()
    volume.fields["volume_capability"] = capability(**how)
    ask_check(volume, "ext4")
    assert (volume.up() / "file").read_text() == "precious" and "has errors" in volume.trouble()
    volume.down()
    assert volume.disk.read() == before


def test_a_filesystem_that_is_mounted_out_of_sight_is_not_checked(loops):
    volume, runs = used(loops, "staged", "ext4", ERRORS), loops.spy("e2fsck")
    holder = rig.Daemon("holder")
    holder.spawn(["unshare", "--mount", "sh", "-c", 'mount "$0" "$1" && echo ready && exec sleep 600',
                  volume.disk.path, rig.scratch("hidden")])
    try:
        holder.wait_log("ready")
        volume.stage()
        assert runs() == [] and "has errors" in volume.trouble(volume.staging)
    finally:
        holder.kill()


def test_a_device_that_is_no_longer_the_volume_is_not_checked(loops, disks):
    volume = used(loops, "staged", "ext4", ERRORS)
    disk, gate = volume.disk, loops.gate(volume, "check")
    before = disk.read()
    with background(volume.stage) as staging:
        loops.wait_for(lambda: loops.count(volume, "check"), "the last step before the check")
        loops.attach(volume, disks.make())
        gate.unlink()
    assert disk.read() == before and "another volume" in staging.exception().message


@pytest.mark.parametrize("damage", [[ERRORS], [LOST_FILE, ERRORS]], ids=["repaired", "failed"])
def test_a_check_outlasts_its_call_runs_once_and_its_outcome_reaches_a_later_call(loops, damage):
    volume = used(loops, "staged", "ext4", *damage)
    runs, gate = loops.directory / "runs", loops.gate(volume, "e2fsck")
    loops.program("e2fsck", f'echo >>{runs}; while [ -e {gate} ]; do sleep 0.02; done; exec "$real" "$@"')
    refusal("DEADLINE_EXCEEDED", "", volume.stage, timeout=2)
    loops.wait_for(runs.exists, "the check")
    for call in volume.stage, volume.unstage:
        refusal("ABORTED", "filesystem check", call)
    gate.unlink()
    staging = {**volume.fields, "staging_target_path": str(volume.staging)}
    loops.wait_for(lambda: volume.client.code("NodeStageVolume", **staging) != "ABORTED", "the check to end")
    if LOST_FILE in damage:
        assert "Unattached inode" in failure(volume.stage) and runs.read_text() == "\n"
        rig.run("e2fsck", "-fy", volume.disk, status=1)
    volume.up()
    assert volume.trouble() is None and len(runs.read_text()) == 1 + (LOST_FILE in damage)


@both_drivers
def test_errors_of_a_mounted_filesystem_are_reported_and_repaired_for_the_next_pod(loops, driver):
    volume = used(loops, driver, "ext4", ERRORS)
    ask_check(volume, "ext4", enabled=False)
    volume.up()
    del volume.fields["publish_context"]
    volume.disk.grow(64 * MiB)
    runs = loops.spy("e2fsck")
    second = volume.publish(volume.pod("second"))
    assert "has errors: delete every pod" in volume.trouble()
    refusal("FAILED_PRECONDITION", "repaired: delete every pod", volume.expand, 64 * MiB)
    assert runs() == []

    # The kubelet does not unstage between a pod and a successor that comes at once.
    volume.unpublish()
    volume.unpublish(second)
    assert (volume.publish() / "file").read_text() == "precious"
    assert volume.trouble() is None and len(runs()) == 1


@pytest.mark.parametrize("fs_type, asked", [("ext4", None), ("xfs", None), ("xfs", []), ("xfs", ["-L"])])
def test_what_a_crash_left_in_the_journal_is_kept(loops, fs_type, asked):
    volume, runs = loops.volume("staged", fs_type), loops.spy("xfs_repair")
    with open(volume.up() / "file", "w") as file:
        print("synced", file=file, flush=True)
        os.fsync(file.fileno())
    shut_down(volume.target)
    volume.down()
    if fs_type == "xfs":
        assert "valuable metadata changes in a log" in rig.run("xfs_repair", volume.disk, status=2).stderr
    if asked is not None:
        ask_check(volume, fs_type, *asked)
    assert (volume.up() / "file").read_text() == "synced\n" and len(runs()) == (asked is not None)
    volume.down()
    loops.assert_clean()


def test_a_damaged_xfs_is_repaired_only_on_request(loops):
    volume = used(loops, "staged", "xfs")
    rig.run("xfs_db", "-x", "-c", "agi 0", "-c", "write -c magicnum 0", volume.disk)
    assert f"`xfs_repair {volume.disk.path}`" in failure(volume.stage)
    ask_check(volume, "xfs", "-L")
    assert (volume.up() / "file").read_text() == "precious"


@pytest.mark.parametrize("asked", [False, True])
def test_a_damaged_btrfs_is_left_to_a_person(loops, asked):
    volume = used(loops, "staged", "btrfs")
    root = re.search(r"^root\s+(\d+)", rig.run("btrfs", "inspect-internal", "dump-super", volume.disk).stdout,
                     re.M)[1]
    copies = re.findall(r"physical (\d+)", rig.run("btrfs-map-logical", "-l", root, volume.disk).stdout)
    for offset in copies:
        volume.disk.write(bytes(4096), int(offset))
    if asked:
        ask_check(volume, "btrfs")
    message = failure(volume.stage)
    assert f"`btrfs check {volume.disk.path}`" in message and ("btrfs ended with status" in message) == asked


def test_a_filesystem_that_is_newer_than_e2fsck_is_left_to_the_kernel(loops):
    volume = used(loops, "staged", "ext4", "feature FEATURE_C30")
    assert (volume.up() / "file").read_text() == "precious" and "without a check" in loops.logs()
    volume.down()
    ask_check(volume, "ext4")
    refusal("FAILED_PRECONDITION", "cannot make", volume.stage)
