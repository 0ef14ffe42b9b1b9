"""Invariant 1: what no record proves clean is offered only if it is blank."""
import re
import shlex
import shutil

import pytest

import rig
from rig import MiB
from volumes import (SECRET, has_secret, let, name, records, row, set_policy, stays_unpublished,
                     stays_untouched, uid, wait_decision, wait_event, wait_hold, wait_saved, wait_state,
                     wipes_begun)

QUICK = {"blockCleanerCommand": None, "wipeMethod": "quick"}


def wait_withdrawn(warden, entry):
    warden.wait_for(lambda: not warden.pv(entry), f"the PV of {entry} to be withdrawn")


@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_a_reinstalled_node_holds_its_tenants_disks(agent, node, disks, cluster, policy):
    warden, disk = agent(config={"orphanPolicy": "wipe"}), disks.make()
    pv, claim = let(warden, "a", disk)
    set_policy(warden, pv, policy)
    warden.stop()
    cluster.delete("node", node.name)
    cluster.delete("pv", name(pv), force=True)
    shutil.rmtree(warden.directory / ".diskwarden")
    node.register()
    hold = wait_hold(warden.start(), "a", "unknown-data")
    stays_unpublished(warden, "a")
    stays_untouched(warden, disk)

    claim.delete()  # or the binder may give it the new PV
    warden.cli(*shlex.split(re.search(r"`diskwarden (.*? --wipe)`", hold["remedy"])[1]))
    warden.wait_pv("a")
    receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
    assert disk.is_zero() and receipt["trigger"] == "order" and "claim" not in receipt


def test_only_a_blank_volume_is_offered(agent, disks):
    warden = agent(start=False, settings={"volumeMode": "Filesystem"}, config={"orphanPolicy": "publish"})
    found = {"ext4": "an ext4 filesystem", "files": "files", "rescued": "files"}
    for entry, offset in ("first MiB", MiB - 512), ("last MiB", 31 * MiB), ("between its ends", 16 * MiB):
        warden.link(entry, disk := disks.make())
        disk.write(SECRET, offset)
        found[entry] = entry
    warden.link("ext4", disks.make().mkfs())
    (disks.filesystem(warden.directory / "files") / ".hidden").touch()
    (disks.filesystem(warden.directory / "rescued") / "lost+found/#12").touch()
    disks.filesystem(warden.directory / "empty")
    warden.link("zeroes", disks.make())
    warden.link("flash", flash := disks.make())
    flash.fill(b"\xff")

    warden.start()
    for entry, what in found.items():
        assert what in wait_hold(warden, entry, "unknown-data")["message"]
    offered = {uid(warden.wait_pv(entry)) for entry in ("empty", "zeroes", "flash")}
    assert {uid(pv) for pv in warden.node.pvs()} == offered


@pytest.mark.parametrize("policy", ["wipe", "Publish"])
def test_the_class_decides_for_those_who_want_no_hold(agent, disks, policy):
    warden, disk = agent(settings={"unknownData": policy}), disks.make()
    disk.fill(SECRET)
    warden.link("a", disk)
    warden.wait_pv("a")
    if policy == "wipe":
        receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
        assert disk.is_zero() and receipt["trigger"] == "unknown-data"
    else:
        assert has_secret(disk)


def test_unknown_data_does_not_decide_for_an_orphan(agent, disks, cluster):
    warden, disk = agent(settings={"unknownData": "wipe"}), disks.make()
    pv, _ = let(warden, "a", disk)
    cluster.delete("pv", name(pv), force=True)
    wait_hold(warden, "a", "orphan")
    stays_untouched(warden, disk)


def test_no_policy_wipes_what_may_be_the_disk_of_a_claimed_pv(agent, node, disks):
    warden, disk = agent(start=False, settings={"unknownData": "wipe"}), disks.make()
    claim = node.claim(warden.old_pv("a", disk))
    disk.fill(SECRET)
    (warden.directory / "a").rename(warden.directory / "b")
    assert claim.pv_name in wait_hold(warden.start(), "b", "unknown-data")["message"]
    stays_untouched(warden, disk)


def test_a_read_only_directory_holds_a_disk_whose_pv_went_unseen(agent, node, disks, cluster):
    disks.mount("run", "/run", "-t", "tmpfs")
    directory, disk = disks.mount("links", None, "-t", "tmpfs"), disks.make()
    (directory / "a").symlink_to(disk)
    rig.run("mount", "-o", "remount,ro", directory)
    warden = agent(directory=directory)
    pv = warden.wait_pv("a")
    node.claim(pv)
    disk.fill(SECRET)
    warden.stop()
    cluster.delete("pv", name(pv), force=True)
    wait_hold(warden.start(), "a", "unknown-data")
    stays_unpublished(warden, "a")
    warden.stop()


def test_a_forgotten_disk_is_held_when_it_returns_however_blank_it_looks(agent, node, disks, cluster):
    warden, disk = agent(), disks.make()
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    claim = node.claim(pv)
    wait_saved(warden, "claimed")
    disk.write(SECRET, 3 * MiB + 12345)
    warden.unlink("a")
    cluster.delete("pv", name(pv), force=True)
    warden.wait_for(lambda: not row(warden, "a").get("pv"), "the PV to be seen gone")
    warden.cli("release", "a", "--forget")

    entry, = warden.json("receipts")
    assert (entry["wiped"], entry["trigger"], entry["claim"]) == (False, "forget", f"default/{claim.name}")
    assert disk.backing.name in entry["identity"]["id"] and "never wiped" in warden.cli("receipts").stdout
    assert not row(warden, "a")
    warden.restart().link("a", disk)
    wait_hold(warden, "a", "unknown-data")
    stays_unpublished(warden, "a")


@pytest.mark.parametrize("grown, settings", [(32 * MiB + 4096, {}), (64 * MiB, {}), (64 * MiB, QUICK)],
                         ids=["slightly", "zeroed", "quick"])
def test_a_proof_does_not_cover_what_a_disk_gained(agent, disks, grown, settings):
    warden, disk = agent(args=["--discovery-period", "200ms"], settings=settings), disks.make()
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_pv("a", after=pv)
    with open(disk.backing, "ab") as backing:
        backing.write(SECRET * ((grown - disk.size) // len(SECRET)))
    disk.grow(grown)
    wait_hold(warden, "a", "unknown-data")
    stays_unpublished(warden, "a")


def test_a_quick_wipe_is_a_proof_that_outlasts_the_disks_absence(agent, disks, cluster):
    warden, disk = agent(settings=QUICK), disks.make()
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_pv("a", after=pv)
    warden.unlink("a")
    wait_withdrawn(warden, "a")
    warden.restart().wait_ready().link("a", disk)
    warden.wait_pv("a")
    assert not disk.is_zero() and wipes_begun(warden) == 1


def test_a_disk_that_is_written_to_while_on_offer_is_withdrawn(agent, disks, cluster):
    warden, disk = agent(args=["--discovery-period", "200ms"]), disks.make()
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    disk.write(SECRET, 3 * MiB + 12345)
    assert "written to" in wait_hold(warden, "a", "unknown-data")["message"]
    wait_event(cluster, name(pv), "VolumeWithdrawn")

    # As after a reboot, the kernel has forgotten the write, and no sample shows it.
    warden.stop()
    disk.detach()
    warden.link("a", disk.attach())
    wait_hold(warden.start(), "a", "unknown-data")
    stays_unpublished(warden, "a")
    warden.cli("release", "a", "--publish")
    warden.wait_pv("a")
    wait_state(warden, "a", "available")


def test_a_disk_that_grows_during_its_wipe_is_wiped_again(agent, disks):
    warden = agent(settings={"blockCleanerCommand": None, "wipeMethod": "zero", "wipeRateLimit": "8Mi"})
    disk = disks.make(8 * MiB)
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_for(lambda: warden.metrics().value("diskwarden_wipe_progress_ratio", entry="a"), "the wipe")
    with open(disk.backing, "ab") as backing:
        backing.write(SECRET * (MiB // len(SECRET)))
    disk.grow(9 * MiB)
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_the_receipt_of_a_replacement_names_no_claim(agent, disks, cluster):
    warden, dead, new = agent(), disks.make(), disks.make()
    pv, claim = let(warden, "a", dead)
    warden.link("a", new)
    wait_hold(warden, "a", "identity-changed")
    claim.delete()
    cluster.delete("pv", name(pv), force=True)
    warden.wait_for(lambda: not row(warden, "a").get("pv"), "the PV to be seen gone")
    warden.cli("release", "a", "--wipe")
    warden.wait_pv("a", after=pv)
    receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
    assert new.backing.name in receipt["identity"]["id"] and not {"claim", "pv"} & receipt.keys()
    assert has_secret(dead) and len(records(warden)) == 2


def test_data_that_came_after_a_wipe_is_not_the_old_claims(agent, node, disks, cluster):
    gone = node.add_storage_class()
    warden, disk = agent(classes={gone: {}}), disks.make()
    _, claim = let(warden, "a", disk)
    cluster.delete("sc", gone)
    claim.delete()
    wait_hold(warden, "a", "no-storage-class")
    warden.stop()
    disk.fill(b"somebody else's\n")
    node.add_storage_class(gone)
    hold = warden.start().wait_for(lambda: row(warden, "a").get("hold"), "a hold")
    warden.cli("release", "a", "--wipe")
    warden.wait_pv("a")
    warden.wait_for(lambda: len(warden.json("receipts")) == 2, "the receipt")
    claims = [receipt.get("claim") for receipt in warden.json("receipts")]
    assert claims.count(f"default/{claim.name}") == 1 and claim.name not in hold["message"]


@pytest.mark.parametrize("returns", ["whole", "partition"])
def test_a_forgotten_disk_is_held_under_another_extent(agent, node, disks, cluster, returns):
    warden, disk = agent(), disks.make()
    first = disk.partition(24 * MiB)[0] if returns == "whole" else disk
    warden.link("a", first)
    pv = warden.wait_pv("a")
    node.claim(pv)
    wait_saved(warden, "claimed")
    first.write(SECRET, 3 * MiB + 12345)
    warden.unlink("a")
    cluster.delete("pv", name(pv), force=True)
    warden.wait_for(lambda: not row(warden, "a").get("pv"), "the PV to be seen gone")
    warden.cli("release", "a", "--forget")
    if returns == "whole":
        for offset in 0, 31 * MiB:
            disk.write(bytes(MiB), offset)
        rig.run("partx", "--delete", disk.path)
    second = disk if returns == "whole" else disk.partition(24 * MiB)[0]
    warden.link("b", second)
    warden.wait_for(lambda: warden.pv("b") or row(warden, "b").get("hold"), "a decision")
    assert SECRET in second.read()
    stays_unpublished(warden, "b")


def test_no_policy_wipes_a_bound_disk_whose_identity_and_link_changed(agent, disks):
    warden, disk = agent(settings={"unknownData": "wipe"}), disks.make()
    let(warden, "old-id", disk)
    warden.stop()
    warden.unlink("old-id")
    again = disks.make()
    again.write(disk.read())
    disk.detach()
    warden.link("new-id", again)
    wait_decision(warden.start(), "new-id")
    stays_untouched(warden, again)


def test_a_forgotten_retain_disk_is_not_wiped_by_policy(agent, disks, cluster):
    warden, disk = agent(settings={"unknownData": "wipe"}), disks.make()
    pv, _ = let(warden, "a", disk)
    set_policy(warden, pv, "Retain")
    warden.unlink("a")
    cluster.delete("pv", name(pv), force=True)
    warden.wait_for(lambda: not row(warden, "a").get("pv"), "the PV to be seen gone")
    warden.cli("release", "a", "--forget")
    warden.link("a", disk)
    wait_decision(warden, "a")
    stays_untouched(warden, disk)


def test_a_size_that_is_no_multiple_of_the_sector_cycles(agent, disks):
    warden, disk = agent(), disks.make(32 * MiB + 512, sector_size=4096)
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    warden.node.claim(pv).delete()
    warden.wait_pv("a", after=pv)


def test_one_class_does_not_wipe_what_another_holds(agent, node, disks):
    wiping = {"unknownData": "wipe", "namePattern": "all"}
    warden = agent(start=False, settings=wiping)
    warden.directories[other := node.add_storage_class()] = warden.directory
    warden.configure(classes={node.storage_class: wiping, other: {"namePattern": "part"}})
    disk = disks.make()
    part, = disk.partition(16 * MiB)
    part.fill(SECRET)
    warden.link("part", part)
    wait_hold(warden.start(), "part", "unknown-data")
    warden.link("all", disk)
    wait_decision(warden, "all")
    stays_untouched(warden, part)


def test_an_order_to_publish_is_refused_while_the_data_can_still_change(agent, disks):
    warden, disk = agent(), disks.make().mkfs()
    mount = disks.mount(disk)
    warden.link("a", disk)
    wait_hold(warden, "a", "in-use")
    assert str(mount) in warden.cli("release", "a", "--publish", status=1).stderr
