"""Invariants 1, 2, 4 and 5: a wipe needs a release, and hits the released disk, unshared and unused."""
import os

import pytest

import rig
from rig import MiB
from volumes import (SECRET, SLOW_WIPE, by_hand, has_secret, let, name, row, set_policy, stays_unpublished,
                     stays_untouched, uid, wait_caught_up, wait_event, wait_hold, wait_saved, wait_state,
                     wait_wiping, wipes_begun)


def test_a_retain_volume_is_not_wiped(agent, disks):
    warden, disk = agent(config={"orphanPolicy": "wipe"}), disks.make()
    pv, claim = let(warden, "a", disk)
    set_policy(warden, pv, "Retain")
    claim.delete()
    wait_hold(warden, "a", "retained")
    stays_untouched(warden, disk)

    set_policy(warden, pv, "Delete")
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_no_policy_wipes_a_retain_volume_whose_pv_is_deleted(agent, disks, cluster):
    warden, disk = agent(config={"orphanPolicy": "wipe"}), disks.make()
    pv, claim = let(warden, "a", disk)
    set_policy(warden, pv, "Retain")
    claim.delete()
    warden.wait_pv("a", "Released")
    cluster.delete("pv", name(pv))
    wait_hold(warden, "a", "orphan")
    stays_untouched(warden, disk)
    stays_unpublished(warden, "a")


def test_a_pv_deleted_before_its_claim_still_ends_in_a_wipe(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    cluster.delete("pv", name(pv))
    wait_caught_up(warden, disks)
    stays_untouched(warden, disk)
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_a_wipe_stops_when_the_pv_leaves_its_state(agent, disks):
    warden, disk = agent(settings={**SLOW_WIPE, "wipeRateLimit": "1Mi"}), disks.make(256 * MiB)
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    claim = warden.node.claim(pv)
    disk.write(SECRET * 65536, 200 * MiB)
    claim.delete()
    wait_wiping(warden, "a")
    set_policy(warden, pv, "Retain")
    wait_state(warden, "a", "retained")
    assert not warden.children() and SECRET * 1024 in disk.read(MiB, 200 * MiB)


def test_a_pv_that_looks_released_while_its_claim_exists_is_not_wiped(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, _ = let(warden, "a", disk)
    cluster.stop_controller_manager()
    cluster.patch("pv", name(pv) + "/status", {"status": {"phase": "Released"}})
    wait_hold(warden, "a", "claim-exists")
    stays_untouched(warden, disk)


def test_a_released_copy_of_the_pv_is_not_the_recorded_one(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    let(warden, "a", disk)
    wait_saved(warden, "claimed")
    warden.stop()
    copy = warden.pv("a")
    cluster.delete("pv", name(copy), force=True)
    copy["metadata"] = {key: copy["metadata"][key] for key in ("name", "labels", "annotations")}
    copy["spec"]["claimRef"].update(name="earlier", uid="0" * 32)
    cluster.create(copy)
    warden.wait_pv("a", "Released")
    warden.start()
    wait_hold(warden, "a", "pv-mismatch")
    stays_untouched(warden, disk)


@pytest.mark.slow
def test_no_policy_wipes_a_retain_volume_whose_pv_the_agent_never_saw(agent, node, make_node, disks, cluster):
    keeping = node.add_storage_class(reclaimPolicy="Retain")
    warden, disk = agent(config={"orphanPolicy": "wipe"}, classes={keeping: {}}), disks.make()
    # A namesake leaves the record as a crash between the request and its answer does.
    model = make_node().old_pv("model", disk.size)
    cluster.create({**model, "metadata": {"name": warden.pv_name("a")}})
    warden.link("a", disk)
    wait_hold(warden, "a", "api-refused")
    warden.kill()
    cluster.delete("pv", warden.pv_name("a"), force=True)
    disk.fill(SECRET)
    wait_hold(warden.start(), "a", "orphan")
    stays_untouched(warden, disk)


@pytest.mark.slow
def test_an_etcd_restore_wipes_no_later_tenant(agent, node, disks, cluster):
    warden, again, rebound = agent(), disks.make(), disks.make()
    first, claim = let(warden, "again", again)
    kept, kept_claim = let(warden, "rebound", rebound)
    warden.stop()
    claim.delete()
    kept_claim.delete()
    warden.wait_pv("again", "Released")
    warden.wait_pv("rebound", "Released")
    backup = cluster.snapshot()

    # After the backup, one disk is wiped and let again, and the other keeps its PV for a new claim.
    cluster.patch("pv", name(kept), {"spec": {"claimRef": None}})
    node.claim(warden.wait_pv("rebound"))
    node.claim(warden.start().wait_pv("again", after=first))
    wait_state(warden, "again", "bound")
    again.fill(SECRET)

    cluster.restore(backup)
    for entry in "again", "rebound":
        wait_hold(warden, entry, "pv-mismatch")
    assert wipes_begun(warden) == 1 and has_secret(again) and has_secret(rebound)


def test_a_link_retargeted_while_bound_wipes_neither_disk(agent, disks, cluster):
    warden, disk, other = agent(), disks.make(), disks.make()
    pv, claim = let(warden, "a", disk)
    other.fill(SECRET)
    warden.link("a", other)
    assert disk.backing.name in wait_hold(warden, "a", "identity-changed")["message"]
    wait_event(cluster, name(pv), "VolumeHeld")
    claim.delete()
    warden.wait_pv("a", "Released")
    stays_untouched(warden, disk, other)

    warden.link("a", disk)
    warden.wait_pv("a", after=pv)
    assert disk.is_zero() and has_secret(other)


def test_another_disk_under_the_same_device_name_is_not_wiped(agent, disks):
    warden, disk, other = agent(), disks.make(), disks.make()
    _, claim = let(warden, "a", disk)
    other.fill(SECRET)
    warden.stop()
    disk.detach(keep_node=True)
    other.detach()
    other.attach(disk.number)
    claim.delete()
    warden.wait_pv("a", "Released")
    warden.start()
    wait_hold(warden, "a", "identity-changed")
    stays_untouched(warden, other)


def test_a_filesystem_volume_whose_mount_is_missing_is_left_alone(agent, node, disks):
    warden, disk = agent(settings={"volumeMode": "Filesystem"}), disks.make().mkfs()
    mount = disks.mount(disk, warden.directory / "a")
    pv = warden.wait_pv("a")
    claim = node.claim(pv)
    (mount / "data").write_bytes(SECRET)
    disks.unmount(mount)
    (mount / "underneath").write_bytes(SECRET)
    claim.delete()
    warden.wait_pv("a", "Released")
    wait_hold(warden, "a", "not-mounted")
    stays_untouched(warden)
    assert os.listdir(mount) == ["underneath"]

    disks.mount(disk, mount)
    warden.wait_pv("a", after=pv)
    assert os.listdir(mount) == []


def test_two_links_to_one_disk_make_one_pv(agent, node, disks):
    other_class = node.add_storage_class()
    warden, disk = agent(classes={node.storage_class: {}, other_class: {}}), disks.make()
    pv, claim = let(warden, "m", disk)
    warden.link("a", disk)
    warden.link("z", disk, other_class)
    assert name(pv) in wait_hold(warden, "a", "duplicate")["holder"]
    wait_hold(warden, "z", "duplicate")
    stays_untouched(warden, disk)
    claim.delete()
    new = warden.wait_pv("m", after=pv)
    assert [uid(each) for each in node.pvs()] == [uid(new)] and wipes_begun(warden) == 1


def test_a_disk_and_its_partition_make_one_pv(agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    first, second = disk.partition(8 * MiB, 8 * MiB)
    for entry, target in ("p1", first), ("p2", second), ("whole", disk):
        warden.link(entry, target)
    warden.start()
    wait_hold(warden, "whole", "duplicate")
    assert {uid(warden.wait_pv("p1")), uid(warden.wait_pv("p2"))} == {uid(pv) for pv in node.pvs()}


def test_two_pvs_that_already_share_a_disk_keep_any_wipe_off_it(agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    leaving, staying = (node.claim(warden.old_pv(entry, disk)) for entry in "ab")
    disk.fill(SECRET)
    leaving.delete()
    warden.wait_pv("a", "Released")
    warden.start()
    assert staying.pv_name in wait_hold(warden, "a", "shared-device")["holder"]
    stays_untouched(warden, disk)


def test_a_pv_made_by_hand_since_the_start_keeps_the_wipe_off(agent, node, disks):
    warden, disk = agent(), disks.make()
    _, claim = let(warden, "a", disk)
    node.claim(by_hand(warden, disk.path))
    claim.delete()
    wait_hold(warden, "a", "shared-device")
    stays_untouched(warden, disk)


def test_a_mounted_disk_is_not_offered(agent, disks):
    warden, disk = agent(), disks.make().mkfs()
    mount = disks.mount(disk)
    warden.link("a", disk)
    assert str(mount) in wait_hold(warden, "a", "in-use")["holder"]
    stays_unpublished(warden, "a")
    disks.unmount(mount)
    wait_hold(warden, "a", "unknown-data")
    warden.cli("release", "a", "--publish")
    warden.wait_pv("a")
    disks.mount(disk, mount)
    warden.wait_for(lambda: not warden.pv("a"), "the PV to be withdrawn")


@pytest.mark.parametrize("what", ["disk", "partition"])
def test_a_released_disk_is_not_wiped_while_it_is_mounted(agent, disks, what):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    mount = disks.mount((disk if what == "disk" else disk.partition(None)[0]).mkfs())
    (mount / "data").write_bytes(SECRET)
    claim.delete()
    wait_hold(warden, "a", "in-use")
    stays_untouched(warden)
    assert (mount / "data").read_bytes() == SECRET
    assert "mounted" in warden.cli("release", "a", "--wipe", status=1).stderr

    disks.unmount(mount)
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_nothing_happens_while_the_api_server_is_down_at_the_start(agent, disks, cluster):
    warden, bound, released = agent(config={"orphanPolicy": "wipe"}), disks.make(), disks.make()
    kept, _ = let(warden, "bound", bound)
    pv, claim = let(warden, "released", released)
    warden.stop()
    claim.delete()
    warden.wait_pv("released", "Released")
    cluster.stop_apiserver()
    warden.start()
    wait_hold(warden, "bound", "api-unreachable")
    assert (warden.http("/ready").status, warden.http("/healthz").status) == (500, 200)
    stays_untouched(warden, bound, released)

    cluster.start_apiserver()
    warden.wait_ready().wait_pv("released", after=pv)
    assert released.is_zero() and has_secret(bound) and uid(warden.pv("bound")) == uid(kept)


def test_a_release_seen_before_an_outage_is_not_acted_on_during_it(agent, disks):
    warden, disk = agent(proxy=True), disks.make()
    pv, claim = let(warden, "a", disk)
    holder = os.open(disk, os.O_RDONLY | os.O_EXCL)
    claim.delete()
    wait_hold(warden, "a", "in-use")
    warden.proxy.cut()
    set_policy(warden, pv, "Retain")
    os.close(holder)
    warden.link("a", disk)
    wait_hold(warden, "a", "api-unreachable")
    assert warden.metrics().value("diskwarden_api_errors_total") > 0

    warden.proxy.restore()
    wait_hold(warden, "a", "retained")
    stays_untouched(warden, disk)


@pytest.mark.slow
def test_work_goes_on_after_a_restart_of_the_api_server(agent, disks, cluster):
    warden, disk = agent(settings=SLOW_WIPE), disks.make(8 * MiB)
    pv, claim = let(warden, "a", disk)
    claim.delete()
    wait_wiping(warden, "a")
    cluster.compact()
    cluster.stop_apiserver()
    warden.link("b", disks.make())
    wait_hold(warden, "b", "api-unreachable")
    rig.wait_for(disk.is_zero, "the wipe to go on")
    cluster.start_apiserver()
    warden.wait_pv("a", after=pv)
    warden.wait_pv("b")
    assert wipes_begun(warden) == 1 and "hold" not in row(warden, "a")
