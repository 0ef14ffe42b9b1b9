"""A filesystem that is full does not keep its volumes from being wiped, also where no space was set aside."""
import os
import shutil

import pytest

import rig
from rig import MiB
from test_sick_directories import FAST, HOME, fill, shared_filesystem
from volumes import SECRET, has_secret, let, wait_hold, wait_saved, wipes_begun


def wait_unsaved(warden):
    """A full filesystem may have no room for the socket either."""
    warden.wait_for(lambda: warden.metrics().value("diskwarden_holds", reason="record-unsaved"), "the hold")


def bound_directory(agent, disks, shared, **options):
    """Returns an agent, its volume on `shared`, which has the state too, and that volume's PV and claim."""
    for each in "links", "a", "home":
        (shared / each).mkdir()
    volume = disks.bind(shared / "a", shared / "links/a")
    warden = agent(directory=shared / "links", settings={"volumeMode": "Filesystem"}, args=FAST, **options)
    pv = warden.wait_pv("a")
    claim = warden.node.claim(pv)
    wait_saved(warden, "claimed")
    (volume / "secret").write_bytes(SECRET)
    return warden, volume, pv, claim


@pytest.mark.slow
@pytest.mark.parametrize("lost", [".diskwarden", ".diskwarden/*", "home"])
def test_an_adopted_pv_is_wiped_on_a_filesystem_that_was_full_before_the_agent_came(agent, disks, lost):
    shared = shared_filesystem(disks, "ext4")
    warden, volume, pv, claim = bound_directory(agent, disks, shared)
    warden.stop()
    shutil.rmtree(shared / "links/.diskwarden")
    if lost == ".diskwarden/*":
        (shared / "links/.diskwarden").mkdir()
    fill(volume, inodes=False)
    if lost == "home":
        warden = agent(directory=shared / "links", settings={"volumeMode": "Filesystem"}, args=FAST,
                       env={HOME: shared / "home"}, start=False)
    wait_unsaved(warden.start())
    assert (volume / "secret").read_bytes() == SECRET
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert not os.listdir(volume)
    assert len(warden.wait_ready().json("receipts")) == 1


@pytest.mark.slow
def test_a_full_btrfs_is_wiped_though_it_cannot_overwrite_a_record(agent, disks):
    shared = disks.mount(disks.make(32 * MiB).mkfs("btrfs", "--mixed"))
    warden, volume, pv, claim = bound_directory(agent, disks, shared)
    for _ in range(2):
        rig.run("sync", "--file-system", shared)
        fill(volume, inodes=False)
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert not os.listdir(volume)


@pytest.mark.slow
def test_only_a_want_of_space_lets_a_wipe_go_without_its_record(agent, disks):
    state = disks.filesystem()
    warden = agent(args=["--state-dir", state], settings={"volumeMode": "Filesystem"}, start=False)
    volume = disks.filesystem(warden.directory / "a")
    pv = warden.start().wait_pv("a")
    claim = warden.node.claim(pv)
    (volume / "secret").write_bytes(SECRET)
    with rig.frozen(state):
        claim.delete()
        wait_unsaved(warden)
        assert not wipes_begun(warden)
    warden.wait_pv("a", after=pv)


@pytest.mark.slow
def test_a_device_is_not_wiped_without_its_record(agent, disks):
    """That would free no space, and a Job or a checkpoint would be unknown to the next agent."""
    warden, disk = agent(directory=shared_filesystem(disks, "tmpfs"), args=FAST), disks.make()
    pv, claim = let(warden, "a", disk)
    warden.stop()
    shutil.rmtree(warden.directory / ".diskwarden/volumes")
    shutil.rmtree(warden.directory / ".diskwarden/spare")
    (warden.directory / "lost+found").mkdir()
    fill(warden.directory / "lost+found", inodes=False)
    claim.delete()
    wait_hold(warden.start(), "a", "record-unsaved")
    assert has_secret(disk) and not wipes_begun(warden)
    shutil.rmtree(warden.directory / "lost+found")
    warden.wait_pv("a", after=pv)
