"""Invariant 3: once claimed, a disk is offered again only after a finished wipe."""
import shutil

import pytest

import rig
from rig import MiB
from volumes import (SECRET, SLOW_WIPE, by_hand, has_secret, let, name, records, row, set_policy,
                     stays_unpublished, stays_untouched, uid, wait_event, wait_hold, wait_offered, wait_saved,
                     wait_state, wait_wiping, wipes_begun)


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_a_wipe_that_was_cut_short_is_finished_before_the_pv_returns(agent, disks, stop):
    warden, disk = agent(settings=SLOW_WIPE), disks.make(16 * MiB)
    pv, claim = let(warden, "a", disk)
    claim.delete()
    wait_wiping(warden, "a")
    getattr(warden, stop)()
    assert uid(warden.pv("a")) == uid(pv) and not disk.is_zero()
    warden.configure(settings={"wipeRateLimit": None})
    warden.start().wait_pv("a", after=pv)
    assert disk.is_zero()


def test_a_shred_killed_at_60_percent_resumes_near_there(agent, disks):
    warden = agent(settings={**SLOW_WIPE, "wipeMethod": "shred", "wipePasses": 2, "wipeRateLimit": "12Mi"})
    disk = disks.make(32 * MiB)
    pv, claim = let(warden, "a", disk)
    claim.delete()
    wait_wiping(warden, "a", past=0.6)
    warden.kill()
    warden.start().wait_pv("a", after=pv)
    receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
    assert receipt["resumedAt"] / (3 * disk.size) > 0.5
    assert receipt["verification"]["bytes"] > 0 and disk.is_zero()


def test_a_half_wiped_disk_whose_pv_goes_unseen_is_not_offered(agent, disks, cluster):
    warden, disk = agent(config={"orphanPolicy": "publish"}, settings=SLOW_WIPE), disks.make()
    pv, claim = let(warden, "a", disk)
    claim.delete()
    wait_wiping(warden, "a")
    warden.kill()
    cluster.delete("pv", name(pv), force=True)
    warden.start()
    wait_hold(warden, "a", "orphan")
    stays_unpublished(warden, "a")


def test_a_wipe_whose_child_is_killed_is_done_again(agent, disks):
    warden, disk = agent(settings=SLOW_WIPE), disks.make(16 * MiB)
    pv, claim = let(warden, "a", disk)
    claim.delete()
    wait_wiping(warden, "a")
    rig.run("kill", "-9", *warden.children())
    warden.wait_pv("a", after=pv)
    assert disk.is_zero() and wipes_begun(warden) == 2
    assert "the wipe failed" in warden.logs()


@pytest.mark.parametrize("watching", [True, False])
def test_a_force_deleted_bound_pv_is_held(agent, node, disks, cluster, watching):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    wait_saved(warden, "claimed")
    if not watching:
        warden.kill()
    cluster.delete("pv", name(pv), force=True)
    if not watching:
        warden.start()

    hold = wait_hold(warden, "a", "orphan")
    assert claim.name in hold["message"] and "diskwarden release" in hold["remedy"]
    assert hold["remedy"] in wait_event(cluster, node.name, "VolumeHeld")[0]["message"]
    assert warden.metrics().value("diskwarden_holds", reason="orphan") == 1
    warden.restart()
    wait_hold(warden, "a", "orphan")
    stays_unpublished(warden, "a")
    stays_untouched(warden, disk)


@pytest.mark.parametrize("policy", ["wipe", "publish"])
def test_the_orphan_policy_decides(agent, disks, cluster, policy):
    warden, disk = agent(config={"orphanPolicy": policy}), disks.make()
    pv, _ = let(warden, "a", disk)
    cluster.delete("pv", name(pv), force=True)
    wait_offered(warden, "a", after=pv)
    assert disk.is_zero() if policy == "wipe" else has_secret(disk)


def test_a_whole_tenancy_that_the_agent_missed_shows_in_the_content(agent, node, disks, cluster):
    warden, used, unused = agent(), disks.make(), disks.make()
    warden.link("used", used)
    warden.link("unused", unused)
    pvs = warden.wait_pv("used"), warden.wait_pv("unused")
    warden.stop()
    claim = node.claim(pvs[0])
    used.write(SECRET, 3 * MiB + 12345)
    claim.delete()
    for pv in pvs:
        cluster.delete("pv", name(pv), force=True)
    warden.start().wait_pv("unused", after=pvs[1])
    wait_hold(warden, "used", "orphan")
    stays_unpublished(warden, "used")


@pytest.mark.parametrize("adopted", [False, True])
def test_the_shortest_outage_has_the_content_compared(agent, disks, adopted):
    warden, disk = agent(proxy=True, start=False), disks.make()
    (warden.old_pv if adopted else warden.link)("a", disk)
    warden.start().wait_ready().wait_pv("a")
    warden.wait_for(lambda: any("fingerprint" in path.read_text() for path in records(warden)), "the record")
    disk.fill(SECRET)
    warden.proxy.cut()
    warden.proxy.restore()
    wait_hold(warden, "a", "contested")
    stays_untouched(warden, disk)


@pytest.mark.slow
def test_a_tenant_that_an_etcd_restore_erased_shows_in_the_content(agent, make_node, disks, cluster):
    wardens = [agent(node=make_node(), config={"orphanPolicy": "wipe"}, proxy=True) for _ in range(2)]
    stopped, cut_off = wardens
    used, away, unused = [disks.make(), disks.make()], disks.make(), disks.make()
    places = [(stopped, "used", used[0]), (cut_off, "used", used[1]), (stopped, "away", away),
              (stopped, "unused", unused)]
    for warden, entry, disk in places:
        warden.link(entry, disk)
    pvs = [warden.wait_pv(entry) for warden, entry, _ in places]
    stopped.stop()
    cut_off.proxy.cut()
    backup = cluster.snapshot()
    for (warden, _, disk), pv in zip(places[:3], pvs):
        warden.node.claim(pv)
        disk.fill(SECRET)
    cluster.restore(backup)

    stopped.unlink("away")
    stopped.start()
    cut_off.proxy.restore()
    for warden in wardens:
        assert "etcd restore" in wait_hold(warden, "used", "contested")["message"]
        rig.wait_for(lambda: not warden.pv("used"), "the PV to be withdrawn")
    rig.wait_for(lambda: not stopped.pv("away"), "the PV of the missing disk to be withdrawn")
    stopped.link("away", away)
    wait_hold(stopped, "away", "orphan")
    stays_untouched(stopped, used[0], away)
    stays_untouched(cut_off, used[1])
    assert uid(stopped.pv("unused")) == uid(pvs[3])
    stopped.cli("release", "used", "--publish")
    stopped.wait_pv("used")


def test_a_blank_disk_that_grew_while_the_node_was_off_is_offered_again(agent, disks):
    warden, disk = agent(), disks.make()
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    warden.stop()
    disk.grow(64 * MiB)
    disk.detach()
    warden.link("a", disk.attach())
    assert warden.start().wait_pv("a", after=pv)["spec"]["capacity"]["storage"] == "64Mi"


def test_a_renamed_link_is_not_a_new_disk(agent, node, disks):
    warden, disk = agent(), disks.make()
    _, claim = let(warden, "a", disk)
    (warden.directory / "a").rename(warden.directory / "b")
    wait_hold(warden, "b", "duplicate")
    wait_hold(warden, "a", "missing")
    stays_unpublished(warden, "b")
    stays_untouched(warden, disk)

    claim.delete()
    new = warden.wait_pv("b")
    assert disk.is_zero() and [uid(pv) for pv in node.pvs()] == [uid(new)]


def test_a_held_disk_stays_held_in_another_class_and_under_another_device_name(agent, node, disks, cluster):
    other = node.add_storage_class()
    warden, disk = agent(classes={node.storage_class: {}, other: {}}), disks.make()
    pv, _ = let(warden, "a", disk)
    wait_saved(warden, "claimed")
    warden.kill()
    cluster.delete("pv", name(pv), force=True)
    warden.unlink("a")
    disk.detach()
    warden.link("b", disk.attach(), other)
    warden.start()
    wait_hold(warden, "b", "orphan")
    rig.holds_for(lambda: not node.pvs(), "there is no PV")


def test_a_partition_of_a_held_disk_is_not_offered(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, _ = let(warden, "whole", disk)
    part, = disk.partition(None)
    cluster.delete("pv", name(pv), force=True)
    wait_hold(warden, "whole", "orphan")
    warden.unlink("whole")
    warden.link("part", part)
    wait_hold(warden, "part", "overlapping-data")
    stays_unpublished(warden, "part")


def test_clearing_the_claim_of_a_retain_volume_hands_its_data_on(agent, node, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    set_policy(warden, pv, "Retain")
    claim.delete()
    wait_hold(warden, "a", "retained")
    cluster.patch("pv", name(pv), {"spec": {"claimRef": None}})
    wait_state(warden, "a", "available")
    assert node.claim(pv) and uid(warden.pv("a")) == uid(pv)
    stays_untouched(warden, disk)


def test_clearing_the_claim_of_a_delete_volume_does_not(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    wait_saved(warden, "claimed")
    warden.stop()
    claim.delete()
    warden.wait_pv("a", "Released")
    cluster.patch("pv", name(pv), {"spec": {"claimRef": None}})
    warden.wait_pv("a")
    warden.start()
    wait_hold(warden, "a", "orphan")
    stays_unpublished(warden, "a")
    stays_untouched(warden, disk)


def test_the_disk_of_a_pv_made_by_hand_is_not_offered_when_that_pv_goes(agent, node, disks, cluster):
    warden, disk = agent(start=False), disks.make()
    pv = by_hand(warden, warden.link("a", disk))
    claim = node.claim(pv)
    disk.fill(SECRET)
    warden.start()
    wait_hold(warden, "a", "foreign-pv")
    claim.delete()
    cluster.delete("pv", name(pv))
    wait_hold(warden, "a", "contested")
    stays_unpublished(warden, "a")
    stays_untouched(warden, disk)


def test_a_damaged_record_holds_its_own_volume_and_no_other(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    warden.stop()
    record, = records(warden)
    record.write_text(record.read_text()[:40])
    cluster.delete("pv", name(pv), force=True)
    warden.link("b", disks.make())
    warden.start().wait_pv("b")
    assert record.name in wait_hold(warden, "a", "record-damaged")["message"]
    stays_unpublished(warden, "a")
    claim.delete()  # or the binder may give it the new PV
    warden.cli("release", "a", "--wipe")
    warden.wait_pv("a")
    assert disk.is_zero()


def test_records_that_are_removed_under_the_agent_are_written_again(agent, disks):
    warden = agent()
    let(warden, "a", disks.make())
    wait_saved(warden, "claimed")
    moved = (warden.directory / ".diskwarden").rename(rig.scratch("moved") / "state")
    shutil.rmtree(moved)
    wait_saved(warden, "claimed")
    assert row(warden, "a")["state"] == "bound"


def test_no_pv_is_made_until_its_record_is_saved(agent, disks):
    state = disks.mount("state", None, "-t", "tmpfs", "-o", "size=64k")
    rig.run("dd", "if=/dev/zero", f"of={state}/filler", status=1)
    warden = agent(args=["--state-dir", state])
    warden.link("a", disks.make())
    warden.wait_for(lambda: warden.metrics().value("diskwarden_holds", reason="record-unsaved"), "the hold")
    stays_unpublished(warden, "a")
    (state / "filler").unlink()
    warden.wait_pv("a")


def test_a_read_only_directory_falls_back_on_the_pvs(agent, disks):
    disks.mount("run", "/run", "-t", "tmpfs")
    directory, disk = disks.mount("links", None, "-t", "tmpfs"), disks.make()
    (directory / "a").symlink_to(disk)
    rig.run("mount", "-o", "remount,ro", directory)
    warden = agent(directory=directory)
    pv = warden.wait_pv("a")
    claim = warden.node.claim(pv)
    disk.fill(SECRET)
    warden.stop()
    claim.delete()
    warden.start().wait_pv("a", after=pv)
    assert disk.is_zero() and "--state-dir" in warden.logs()
    wait_state(warden, "a", "available")
    warden.stop()
