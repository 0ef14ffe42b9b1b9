"""A directory that is frozen, hung or full keeps only its own volumes waiting, says so, and recovers."""
import contextlib
import errno
import json
import os
import shutil
import signal

import pytest

import rig
from rig import MiB, mounts
from rig.isolation import unique
from volumes import (SECRET, has_secret, let, name, records, row, stays_unpublished, wait_hold, wait_saved,
                     wait_state, wipes_begun)

HOME = "DISKWARDEN_STATE_HOME"
FAST = ["--discovery-period=300ms"]


@contextlib.contextmanager
def hung(path):
    """Covers a directory with a FUSE mount whose server never answers."""
    with open("/dev/fuse", "r+b", buffering=0) as fuse:
        mounts.mount("dead", path, "fuse", f"fd={fuse.fileno()},rootmode=40000,user_id=0,group_id=0")
        try:
            yield
        finally:
            mounts.detach(path)


def two_classes(agent, node, disks, **options):
    """Returns an agent whose first class has a filesystem of its own, and its other class."""
    sick, healthy = sorted([node.storage_class, node.add_storage_class()])
    return agent(directory=disks.filesystem(), classes={sick: {}, healthy: {}}, **options), healthy


def goes_round(warden, storage_class, disks, entry="well"):
    """A new disk is offered, claimed, wiped, and then wiped once more by order."""
    disk = disks.make()
    warden.link(entry, disk, storage_class)
    pv = warden.wait_pv(entry, storage_class=storage_class)
    claim = warden.node.claim(pv)
    disk.fill(SECRET)
    claim.delete()
    pv = warden.wait_pv(entry, after=pv, storage_class=storage_class)
    assert disk.is_zero()
    warden.cli("release", entry, "--wipe")
    warden.wait_pv(entry, after=pv, storage_class=storage_class)


def wait_unready(warden, path):
    def named():
        answer = warden.http("/ready")
        return answer.status == 500 and str(path) in answer.text

    warden.wait_for(named, f"/ready to name {path}")


@pytest.mark.slow
def test_a_frozen_directory_holds_only_its_own_volumes(agent, node, disks):
    warden, healthy = two_classes(agent, node, disks)
    spent = disks.make()
    spent_pv, spent_claim = let(warden, "spent", spent)
    warden.link("bound", disks.make())
    warden.link("free", disks.make())
    pv, free_pv = warden.wait_pv("bound"), warden.wait_pv("free")
    with rig.frozen(warden.directory):
        node.claim(pv)
        spent_claim.delete()
        goes_round(warden, healthy, disks)
        for entry in "bound", "spent":
            assert str(warden.directory) in wait_hold(warden, entry, "record-unsaved")["message"]
        wait_unready(warden, warden.directory)
        assert "once the order can be saved" in warden.cli("release", "free", "--wipe", status=1).stderr
        warden.cli("release", "well", "--wipe")
        assert has_secret(spent) and row(warden, "bound")["state"] == "bound"
    warden.wait_pv("spent", after=spent_pv)
    warden.wait_pv("free", after=free_pv)
    warden.wait_ready().wait_for(lambda: "hold" not in row(warden, "bound"), "the hold to end")
    assert spent.is_zero()


@pytest.mark.slow
@pytest.mark.parametrize("end", ["stop", pytest.param("kill", marks=pytest.mark.release)])
def test_an_agent_ends_and_starts_beside_a_frozen_directory(agent, node, disks, end):
    warden, healthy = two_classes(agent, node, disks)
    disk = disks.make()
    pv, claim = let(warden, "a", disk)
    with rig.frozen(warden.directory):
        claim.delete()
        wait_hold(warden, "a", "record-unsaved")
        if end == "stop":
            warden.stop()
        else:
            warden.signal(signal.SIGKILL)
            warden.wait_exit()
        goes_round(warden.start(), healthy, disks)
        wait_hold(warden, "a", "record-unsaved")
        assert has_secret(disk)
    warden.wait_ready().wait_pv("a", after=pv)
    assert disk.is_zero()


@pytest.mark.slow
@pytest.mark.parametrize("when", ["start", pytest.param("running", marks=pytest.mark.release),
                                  pytest.param("reload", marks=pytest.mark.release)])
def test_a_hung_directory_holds_only_its_own_volumes(agent, node, disks, when):
    warden, healthy = two_classes(agent, node, disks, args=FAST)
    disk, both = disks.make(), {each: {} for each in warden.classes}
    pv, claim = let(warden, "a", disk)
    if when != "running":
        warden.stop()
    if when == "reload":
        warden.configure(classes={healthy: {}})
        warden.start().wait_ready()
    with hung(warden.directory):
        warden.configure(classes=both)
        if when == "start":
            warden.start()
        wait_unready(warden, warden.directory)
        claim.delete()
        goes_round(warden, healthy, disks)
        assert str(warden.directory) in wait_hold(warden, "a", "directory-hung")["message"]
        assert has_secret(disk)
    warden.wait_ready().wait_pv("a", after=pv)
    assert disk.is_zero()


@pytest.mark.slow
def test_no_policy_takes_a_disk_whose_record_may_be_in_a_hung_directory(agent, node, disks):
    warden, healthy = two_classes(agent, node, disks, args=FAST)
    disk = disks.make()
    pv, claim = let(warden, "a", disk)
    warden.cluster.delete("pv", name(pv), force=True)
    claim.delete(force=True)
    wait_hold(warden, "a", "orphan")
    warden.stop()
    warden.unlink("a")
    warden.link("b", disk, healthy)
    warden.configure(classes={warden.storage_class: {}, healthy: {"unknownData": "wipe"}})
    with hung(warden.directory):
        warden.start().wait_for(lambda: wipes_begun(warden) or row(warden, "b").get("hold"), "a decision")
        assert not wipes_begun(warden)
        assert "does not answer" in warden.cli("receipts", status=1).stderr
    wait_hold(warden, "b", "orphan")
    assert has_secret(disk)


def test_records_in_the_state_home_count_while_their_discovery_directory_is_missing(agent, node, disks):
    missing, other = sorted([node.storage_class, node.add_storage_class()])
    warden = agent(classes={missing: {}, other: {"unknownData": "wipe"}}, env={HOME: rig.scratch("home")})
    disk = disks.make()
    pv, claim = let(warden, "a", disk)
    warden.cluster.delete("pv", name(pv), force=True)
    claim.delete(force=True)
    wait_hold(warden, "a", "orphan")
    warden.stop()
    shutil.rmtree(warden.directory)
    warden.link("b", disk, other)
    warden.start().wait_for(lambda: wipes_begun(warden) or row(warden, "b").get("hold"), "a decision")
    assert not wipes_begun(warden) and has_secret(disk)
    wait_hold(warden, "b", "orphan")


@pytest.mark.slow
def test_with_a_state_home_a_frozen_discovery_directory_keeps_nothing_waiting(agent, disks):
    warden, disk = agent(directory=disks.filesystem(), env={HOME: rig.scratch("home")}), disks.make()
    pv, claim = let(warden, "a", disk)
    with rig.frozen(warden.directory):
        warden.restart()
        claim.delete()
        warden.wait_ready().wait_pv("a", after=pv)
    assert disk.is_zero()


@pytest.mark.slow
@pytest.mark.parametrize("layout, fault", [("state-dir", rig.frozen),
                                           pytest.param("state-dir", hung, marks=pytest.mark.release),
                                           pytest.param("home", hung, marks=pytest.mark.release)])
def test_an_agent_whose_only_state_is_sick_starts_and_says_so(agent, disks, layout, fault):
    state, disk = disks.filesystem(), disks.make()
    flags = ["--state-dir", state] if layout == "state-dir" else []
    warden = agent(args=FAST + flags, env={} if flags else {HOME: state})
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    claim = warden.node.claim(pv)
    disk.fill(SECRET)
    warden.stop()
    claim.delete()

    def held():
        listing = json.loads(warden.cli("list", "--json", *flags).stdout)
        return listing["running"] and [each["hold"]["reason"] for each in listing["volumes"] if "hold" in each
                                       ] == ["directory-hung" if fault is hung else "record-unsaved"]

    with fault(state):
        wait_unready(warden.start(), state)
        warden.wait_for(held, "the hold")
        assert has_secret(disk)
    warden.wait_ready().wait_pv("a", after=pv)
    assert disk.is_zero()


@pytest.mark.slow
def test_work_under_a_mount_that_hangs_is_a_hold(agent, disks):
    """The file under the mount has to be moved aside, in a discovery directory that is frozen."""
    warden = agent(directory=disks.filesystem(), args=["--state-dir", rig.scratch("state")], start=False,
                   settings={"volumeMode": "Filesystem"})
    (warden.directory / "a").mkdir()
    (warden.directory / "a/stray").write_bytes(SECRET)
    disks.filesystem(warden.directory / "a")
    with rig.frozen(warden.directory):
        warden.start().wait_for(lambda: warden.metrics().value("diskwarden_holds", reason="directory-hung"),
                                "the hold")
    warden.wait_pv("a")


def test_a_late_write_does_not_undo_a_newer_one(agent, disks):
    """Each write that waits for the thaw is a child process. A second one could overtake the first."""
    warden = agent(directory=disks.filesystem(), args=["--discovery-period=1h"])
    pv, claim = let(warden, "a", disks.make())
    wait_saved(warden, "claimed")
    with rig.frozen(warden.directory):
        for policy in "Retain", "Delete", "Retain":
            warden.cluster.patch("pv", name(pv), {"spec": {"persistentVolumeReclaimPolicy": policy}})
        claim.delete()
        wait_hold(warden, "a", "retained")
        waiting = len(rig.run("pgrep", "--parent", warden.pid).stdout.split())
    warden.stop()
    record, = records(warden)
    assert waiting == 1 and json.loads(record.read_text())["retain"]


def fill(directory, inodes):
    """As root, and until not one block, or not one inode, is left."""
    def until_full(act):
        with pytest.raises(OSError) as failure:
            while True:
                act()
        assert failure.value.errno == errno.ENOSPC

    with contextlib.suppress(OSError), open(directory / unique("table"), "ab", buffering=0) as file:
        for size in () if inodes else (MiB, 4096, 1024):
            until_full(lambda: os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size))
            until_full(lambda: file.write(bytes(size)))
    until_full(lambda: (directory / unique("f")).write_bytes(b"" if inodes else b"x"))


def shared_filesystem(disks, fs_type):
    if fs_type == "tmpfs":
        return disks.mount("shared", None, "-t", "tmpfs", "-o", "size=4m,nr_inodes=200")
    options = ["-N", "200"] if fs_type == "ext4" else []
    return disks.mount(disks.make((300 if fs_type == "xfs" else 16) * MiB).mkfs(fs_type, *options))


@pytest.mark.parametrize("fs_type, inodes, restart", [
    ("ext4", False, False), ("tmpfs", True, True),
    *(pytest.param(*case, marks=pytest.mark.slow)
      for case in [("ext4", True, True), ("xfs", False, True), ("tmpfs", False, False)])])
def test_a_full_filesystem_does_not_keep_its_volumes_from_being_wiped(agent, disks, fs_type, inodes, restart):
    """It is full before the claim comes, and a neighbour has all the space, so the wipe frees none."""
    shared = shared_filesystem(disks, fs_type)
    for each in "links", "a", "neighbour":
        (shared / each).mkdir()
    volume = disks.bind(shared / "a", shared / "links/a")
    warden = agent(directory=shared / "links", settings={"volumeMode": "Filesystem"})
    pv = warden.wait_pv("a")
    for _ in range(2):
        wait_state(warden, "a", "available")
        fill(shared / "neighbour", inodes)
        claim = warden.node.claim(pv)
        wait_saved(warden, "claimed")
        os.chmod(volume, 0o700)
        if restart:
            warden.stop()
            fill(shared / "neighbour", inodes)
        claim.delete()
        pv = (warden.start() if restart else warden).wait_pv("a", after=pv)
    assert len(warden.json("receipts")) == 2 and warden.json("list")["running"]
    warden.wait_ready()


def test_a_tenant_that_fills_the_filesystem_is_wiped_also_by_an_agent_that_found_no_spares(agent, disks):
    shared = shared_filesystem(disks, "ext4")
    for each in "links", "a":
        (shared / each).mkdir()
    volume = disks.bind(shared / "a", shared / "links/a")
    warden = agent(directory=shared / "links", settings={"volumeMode": "Filesystem"})
    pv = warden.wait_pv("a")
    claim = warden.node.claim(pv)
    wait_saved(warden, "claimed")
    warden.stop()
    shutil.rmtree(shared / "links/.diskwarden/spare", ignore_errors=True)
    warden.start().wait_ready().wait_for(lambda: warden.json("list")["running"], "the socket")
    fill(volume, inodes=False)
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert not os.listdir(volume)


def test_a_record_that_finds_no_space_keeps_no_other_waiting(agent, disks):
    warden, disk = agent(start=False), disks.make()
    state = disks.mount("state", warden.directory / ".diskwarden", "-t", "tmpfs", "-o", "size=256k")
    pv, claim = let(warden.start(), "a", disk)
    fill(state, inodes=False)
    warden.link("b", disks.make())
    wait_hold(warden, "b", "record-unsaved")
    wait_unready(warden, state)
    claim.delete()
    warden.wait_pv("a", after=pv)
    stays_unpublished(warden, "b")
