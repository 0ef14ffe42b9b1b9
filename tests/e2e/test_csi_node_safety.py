"""What the node service must not format, remove or disconnect, and kill -9 at each of its steps."""
import itertools
import os
from pathlib import Path

import pytest

import rig
from csi_node_support import LoopNode, background, both_drivers, loops_fixture, refusal  # noqa: F401
from rig import MiB
from rig.csi import CsiError, capability


def two_filesystems(disk):
    disk.mkfs()
    disk.write(b"\1CD001\1", 32768)


def damaged_ext4(disk):
    disk.mkfs()
    disk.write(b"\xff" * 8, 1024)


SIGNATURES = {
    "a swap area": lambda disk: rig.run("mkswap", disk),
    "a gpt partition table": lambda disk: disk.partition(None),
    "a dos partition table": lambda disk: disk.partition(None, label="dos"),
    "only the backup of a gpt": lambda disk: (disk.partition(None), disk.write(bytes(MiB))),
    "a LUKS volume": lambda disk: rig.run("cryptsetup", "luksFormat", "--type=luks1", "-q", "--key-file=-",
                                          "--pbkdf-force-iterations=1000", disk, input="key"),
    "several signatures": two_filesystems,
}


@pytest.mark.parametrize("signature", SIGNATURES)
def test_an_unexpected_signature_is_never_formatted(loops, signature):
    volume = loops.volume("staged", "")
    SIGNATURES[signature](volume.disk)
    before = volume.disk.read()
    refusal("FAILED_PRECONDITION", signature.replace("only the backup of ", "holds "), volume.stage)
    assert volume.disk.read() == before
    loops.assert_clean()


@pytest.mark.parametrize("prepare, fs_type, code", [(rig.Disk.mkfs, "xfs", "FAILED_PRECONDITION"),
                                                    (damaged_ext4, "ext4", "UNAVAILABLE")])
def test_another_or_a_damaged_filesystem_is_left_as_it_is(loops, prepare, fs_type, code):
    volume = loops.volume("direct", fs_type)
    prepare(volume.disk)
    before = volume.disk.read(8 * MiB)
    refusal(code, "ext4", volume.publish)
    assert volume.disk.read(8 * MiB) == before and not volume.target.exists()


def test_bytes_that_an_earlier_volume_left_are_formatted_over_and_not_shown(loops):
    volume = loops.volume()
    volume.disk.fill()
    assert [path.name for path in volume.up().iterdir()] == ["lost+found"]
    with open(volume.target / "file", "w+b") as file:
        os.posix_fallocate(file.fileno(), 0, 8 * MiB)
        assert file.read() == bytes(8 * MiB)


def test_another_device_than_the_volume_is_not_written(loops, disks):
    volume, stranger = loops.volume(), disks.make()
    loops.link(volume.handle, stranger.path)
    refusal("FAILED_PRECONDITION", "another volume", volume.stage)
    refusal("FAILED_PRECONDITION", "another volume", volume.publish, volume_capability=capability("block"))
    assert stranger.is_zero()
    loops.assert_clean()


@pytest.mark.parametrize("change", ["identity", "content"])
def test_a_change_just_before_mkfs_is_noticed(loops, disks, change):
    volume = loops.volume()
    disk, gate = volume.disk, loops.gate(volume, "tune")
    with background(volume.stage) as staging:
        loops.wait_for(lambda: loops.count(volume, "tune"), "the last step before mkfs")
        loops.attach(volume, disks.make()) if change == "identity" else rig.run("mkswap", disk)
        before = disk.read()
        gate.unlink()
    assert "not formatting" in staging.exception().message and disk.read() == before


def test_a_blank_device_in_use_is_not_formatted(loops):
    volume = loops.volume()
    holder = rig.Disk(Path(volume.disk))  # As the kubelet holds a Block volume.
    try:
        refusal("UNAVAILABLE", "loop device", volume.stage)  # It stays connected, for the kubelet to unstage.
    finally:
        holder.detach()
    assert volume.disk.is_zero()
    volume.unstage()
    loops.assert_clean()


def test_a_blank_device_is_not_formatted_for_a_reader(loops):
    volume = loops.volume("direct")
    for fields in [{"readonly": True}, {"volume_capability": capability(mount_flags=["ro"])},
                   {"volume_capability": capability(mode="SINGLE_NODE_READER_ONLY")}]:
        refusal("FAILED_PRECONDITION", "read-only request", volume.publish, **fields)
    assert volume.disk.is_zero()


@both_drivers
def test_a_repair_formats_nothing(loops, disks, driver):
    volume = loops.volume(driver)
    volume.up()
    loops.attach(volume, disks.make())
    for call in volume.publish, volume.up, volume.up:
        refusal("FAILED_PRECONDITION", "has no filesystem", call)
        loops.crash()
    assert volume.disk.is_zero()
    volume.disk.mkfs()
    volume.up()
    volume.down()
    loops.assert_clean()


def test_a_block_volume_is_read_only_only_if_its_device_is(loops, disks):
    volume = loops.volume("direct", "block")
    refusal("FAILED_PRECONDITION", "read-only", volume.publish, readonly=True)
    assert not volume.target.exists()
    loops.attach(volume, disks.make(read_only=True))
    with pytest.raises(OSError):
        volume.publish(readonly=True).write_bytes(b"x")


def test_a_pod_gets_no_directory_of_the_node_and_no_other_volume(loops, disks):
    volume, other = loops.volume(disk=disks.make().mkfs()), loops.volume()
    volume.staging.mkdir(parents=True)
    refusal("FAILED_PRECONDITION", "not staged", volume.publish)
    other.stage()
    refusal("FAILED_PRECONDITION", "not staged", volume.publish, staging_target_path=str(other.staging))
    assert list(loops.mounts()) == [other.staging]


def test_a_mount_of_another_volume_stays(loops, disks):
    volume, other, stranger = loops.volume("direct"), loops.volume("direct"), disks.make().mkfs()
    volume.unpublish(other.up())
    disks.mount(stranger, volume.target)
    refusal("ALREADY_EXISTS", "another volume", volume.publish)
    memory = disks.mount("none", volume.pod("memory"), "-ttmpfs")
    refusal("FAILED_PRECONDITION", "no volume", volume.unpublish, memory)
    assert {path: row["source"] for path, row in loops.mounts().items()} == {
        other.target: other.disk.path, volume.target: stranger.path, memory: "none"}


def test_unpublishing_removes_no_data(loops):
    volume = loops.volume("direct")
    volume.target.mkdir(parents=True)
    (volume.target / "file").write_text("written beside the volume")
    volume.up()
    refusal("FAILED_PRECONDITION", "stays", volume.unpublish)
    refusal("FAILED_PRECONDITION", "stays", volume.unpublish, volume.target / "file")
    assert (volume.target / "file").read_text() == "written beside the volume"
    loops.assert_clean()


def test_a_volume_in_use_is_not_disconnected(loops, disks):
    volume = loops.volume()
    volume.up()
    elsewhere = disks.bind(volume.staging)
    refusal("FAILED_PRECONDITION", f"still mounted at {elsewhere}", volume.down)
    with open(elsewhere / "file", "w"):
        rig.run("umount", "--lazy", elsewhere)
        refusal("FAILED_PRECONDITION", "still in use", volume.unstage)
    assert not loops.count(volume, "disconnect")
    volume.unstage()
    assert loops.count(volume, "disconnect") == 1


@pytest.mark.parametrize("script", ["mount --make-rprivate /", "mount --make-rslave /",
                                    "mount --make-rslave /; mount --make-rshared /"],
                         ids=["private", "HostToContainer", "systemd"])
def test_nothing_is_served_where_the_kubelet_would_not_see_the_mounts(disks, script):
    with LoopNode(disks) as loops:
        loops.start("unshare", "--mount", "--propagation=unchanged", "sh", "-ec", f'{script}; exec "$@"',
                    "sh",
                    wait=False)
        loops.wait_for(lambda: "would not see" in loops.logs() or list(loops.kubelet_dir.rglob("*.sock")),
                       "a decision")
        assert not list(loops.kubelet_dir.rglob("*.sock"))


def test_a_hung_volume_stalls_no_other(loops):
    hung, other = loops.volume(), loops.volume()
    gate = loops.gate(hung, "connect")
    with background(hung.stage) as staging:
        try:
            loops.wait_for(lambda: loops.count(hung, "connect"), "the call to hang")
            refusal("ABORTED", "", hung.stage)
            other.up()
            # The lock outlasts the socket.
            hung.client.socket.unlink()
            loops.wait_for(lambda: hung.client.code("Probe") == "OK", "a new socket")
            refusal("ABORTED", "under way", hung.unstage)
            other.down()
        finally:
            gate.unlink()
    assert staging.exception() is None


@pytest.mark.slow
def test_a_device_that_does_not_answer_is_reported(loops):
    volume = loops.volume()
    volume.up()
    gate = loops.gate(volume, "verify")

    def reported():
        try:
            return volume.stats(timeout=2)["volume_condition"]["message"] == "the device does not answer"
        except CsiError:
            return False

    try:
        loops.wait_for(reported, "the condition")
    finally:
        gate.unlink()
    loops.wait_for(lambda: volume.trouble() is None, "the volume to be healthy again")


def dies_in(loops, syscall, count, call):
    """Makes the call, with a kill -9 just before its thread's system call of that number."""
    tracer = rig.Daemon("strace")
    tracer.spawn(["strace", "-f", "-b", "execve", "-o/dev/null", f"-etrace=/^{syscall}(at)?2?$",
                  f"-einject=/^{syscall}(at)?2?$:signal=KILL:when={count}", f"-p{loops.pid}"])
    try:
        tracer.wait_for(lambda: "attached" in tracer.logs(), "strace to attach", interval=0.005)
        call()
    except CsiError as error:
        assert error.code == "UNAVAILABLE" and loops.wait_exit() == -9
        loops.start()
        return True
    finally:
        tracer.kill()
    return False


@both_drivers
@pytest.mark.parametrize("then", ["repeat", "give up"])
def test_kill_9_before_each_change_to_a_mount_or_a_record(loops, disks, driver, then):
    volume = loops.volume(driver, disk=disks.make().mkfs())
    (volume.up() / "file").write_text("kept")
    volume.down()
    ups = [volume.stage][:volume.stages] + [lambda: volume.publish(readonly=True)]
    downs = [volume.unpublish] + [volume.unstage][:volume.stages]
    deaths = 0
    for syscall in "rename", "mount", "umount", "rmdir", "unlink":
        for count in itertools.count(1):
            before, disconnects = deaths, loops.count(volume, "disconnect")
            for call in ups + downs * (then == "repeat"):
                if call == volume.unpublish:
                    assert (volume.target / "file").read_text() == "kept"
                    assert "ro" in loops.mounts()[volume.target]["options"].split(",")
                    assert len(loops.mounts()) == len(ups)
                if dies_in(loops, syscall, count, call):
                    deaths += 1
                    if then == "give up":
                        break
                    call()
            if then == "give up":
                volume.down()
            else:
                assert loops.count(volume, "disconnect") > disconnects
            loops.assert_clean()
            if deaths == before:
                break
    assert deaths >= 8


def interrupt_mkfs(loops, volume, fs_type, count):
    """Whether mkfs came as far as that write, before which it is killed."""
    wrapper = loops.program(f"mkfs.{fs_type}", "exec strace -qq -o/dev/null -etrace=pwrite64 "
                                               f'-einject=pwrite64:signal=KILL:when={count} "$real" "$@"')
    try:
        volume.stage()
    except CsiError as error:
        assert "signal 9" in error.message
        return True
    finally:
        wrapper.unlink()
    return False


@pytest.mark.parametrize("fs_type, check, context", [
    ("ext4", ["e2fsck", "-fn"], {}), ("xfs", ["xfs_repair", "-n"], {}),
    ("xfs", ["xfs_repair", "-n"], {"mkfs": "-Lmine"}), ("btrfs", ["btrfs", "check"], {})])
@pytest.mark.parametrize("stride", [29, pytest.param(1, marks=pytest.mark.release)])
def test_a_mkfs_that_is_cut_short_is_done_again(loops, fs_type, check, context, stride):
    volume = loops.volume("staged", fs_type, context=context)
    for count in itertools.count(1, stride):
        rig.run("blkdiscard", "--force", volume.disk)
        if not interrupt_mkfs(loops, volume, fs_type, count):
            break
        for file in loops.record_files():  # The pod may have gone to another node.
            file.unlink()
        (volume.up() / "file").touch()
        volume.down()
        rig.run(*check, volume.disk)
    assert count > 20


def test_mkfs_ends_with_the_agent_and_a_filesystem_that_was_used_since_is_kept(loops, disks):
    volume, waiting = loops.volume("staged", "xfs"), loops.directory / "waiting"
    loops.program("xfs_db", f'echo $$ >{waiting}.new; mv {waiting}.new {waiting}; exec sleep 600')
    with background(volume.stage):
        loops.wait_for(waiting.exists, "the last step of the format")
        loops.crash()
    loops.wait_for(lambda: not os.path.exists(f"/proc/{int(waiting.read_text())}/exe"), "the child to end")
    (loops.programs / "xfs_db").unlink()

    mount = disks.mount(volume.disk)
    (mount / "file").write_text("by the old driver")
    disks.unmount(mount)
    assert rig.run("blkid", "-p", "-sLABEL", "-ovalue", volume.disk).stdout == "dw-unmade\n"
    assert (volume.up() / "file").read_text() == "by the old driver"


def test_a_path_that_the_agent_may_not_see_is_never_called_unmounted(loops):
    volume, elsewhere = loops.volume(), rig.scratch("real-root")
    volume.up()
    (loops.kubelet_dir / "pods").symlink_to(elsewhere / "absent")
    for path in (elsewhere / "pods/mount", f"{loops.kubelet_dir}2/mount", loops.kubelet_dir / "../mount",
                 loops.kubelet_dir / "pods/uid/mount"):
        refusal("FAILED_PRECONDITION", "set kubeletDir", volume.unpublish, path)
        refusal("FAILED_PRECONDITION", "set kubeletDir", volume.publish, path)
        refusal("FAILED_PRECONDITION", "set kubeletDir", volume.client.call, "NodeUnstageVolume",
                volume_id=volume.handle, staging_target_path=str(path))
        refusal("NOT_FOUND", "set kubeletDir", volume.stats, path)
    (elsewhere / "link").symlink_to(loops.kubelet_dir)
    other_name = volume.publish(elsewhere / "link/other/mount")
    assert len(loops.mounts()) == 3
    volume.unpublish(other_name)
    volume.down()
    loops.assert_clean()


def test_a_blank_block_volume_is_not_handed_out_in_clear_against_its_secret(loops):
    volume = loops.volume(fs_type="block", secrets={"encryption-passphrase": "x"},
                          driver="encrypting")
    refusal("FAILED_PRECONDITION", "encrypts no Block volume", volume.publish)
    volume.disk.fill()
    volume.publish()
    assert "is not encrypted" in loops.logs()
    volume.unpublish()
