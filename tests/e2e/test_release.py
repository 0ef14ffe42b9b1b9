"""Invariant 6: `diskwarden release` ends a hold."""
import pytest

import rig
from volumes import (has_secret, let, name, records, row, set_policy, stays_untouched, uid, wait_hold,
                     wait_state)


@pytest.fixture
def orphan(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    cluster.delete("pv", name(pv), force=True)
    wait_hold(warden, "a", "orphan")
    return warden, disk, claim


def test_wipe(orphan):
    warden, disk, claim = orphan
    claim.delete()  # or the binder may give it the new PV
    assert "will be wiped" in warden.cli("release", "a", "--wipe").stdout
    warden.kill()
    warden.start().wait_pv("a")
    assert disk.is_zero()


def test_a_switch_that_is_off_or_unclear_orders_nothing(orphan):
    warden, disk, _ = orphan
    assert "give one of" in warden.cli("release", "a", "--wipe=false", status=2).stderr
    assert '--wipe: "no" is not one of' in warden.cli("release", "a", "--wipe=no", status=2).stderr
    stays_untouched(warden, disk)


def test_publish(orphan):
    warden, disk, claim = orphan
    claim.delete()
    warden.cli("release", warden.directory / "a", "--publish")
    assert "claimRef" not in warden.wait_pv("a")["spec"]
    stays_untouched(warden, disk)


def test_keep_data_gives_a_lost_claim_its_volume_back(orphan, cluster):
    warden, disk, claim = orphan
    cluster.wait_phase("pvc", claim.name, "Lost")
    warden.cli("release", "a", "--keep-data")
    claim.wait_bound()
    stays_untouched(warden, disk)
    pv = warden.wait_pv("a", "Bound")
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_keep_data_waits_for_a_claim_of_the_old_name(orphan, node):
    warden, disk, claim = orphan
    claim.delete()
    warden.cli("release", "a", "--keep-data")
    pv = warden.wait_pv("a")
    assert pv["spec"]["claimRef"]["name"] == claim.name
    stranger = node.claim(pv, wait=False)
    node.claim(pv, name=claim.name)
    assert node.cluster.get("pvc", stranger.name)["status"]["phase"] == "Pending"
    stays_untouched(warden, disk)


def test_forget_is_for_a_missing_disk(orphan):
    warden, _, _ = orphan
    assert "missing disk" in warden.cli("release", "a", "--forget", status=1).stderr
    warden.unlink("a")
    wait_hold(warden, "a", "missing")
    warden.cli("release", "a", "--forget")
    assert not row(warden, "a") and not records(warden)


def test_a_retained_volume_can_be_wiped_by_its_pvs_name(agent, disks):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    set_policy(warden, pv, "Retain")
    claim.delete()
    wait_hold(warden, "a", "retained")
    warden.cli("release", name(pv), "--wipe")
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()
    assert warden.wait_for(lambda: warden.json("receipts"), "the receipt")[0]["trigger"] == "order"


def test_accept_identity_follows_a_disk_that_was_copied(agent, disks):
    warden, disk, copy = agent(), disks.make(), disks.make()
    pv, claim = let(warden, "a", disk)
    copy.write(disk.read())
    warden.link("a", copy)
    wait_hold(warden, "a", "identity-changed")
    warden.cli("release", "a", "--accept-identity")
    warden.wait_for(lambda: "hold" not in row(warden, "a"), "the hold to end")
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert copy.is_zero() and has_secret(disk)


def test_a_dead_disk_is_replaced_by_the_holds_own_remedy(agent, disks, cluster):
    warden, dead, spare = agent(), disks.make(), disks.make()
    pv, claim = let(warden, "a", dead)
    dead.detach()
    claim.delete()
    warden.wait_pv("a", "Released")
    warden.link("a", spare)
    assert "delete the PV and use --wipe" in wait_hold(warden, "a", "identity-changed")["remedy"]
    cluster.delete("pv", name(pv))
    warden.wait_for(lambda: "pv" not in row(warden, "a"), "the agent to see the PV go")
    warden.cli("release", "a", "--wipe")
    warden.wait_pv("a", after=pv)

    warden.link("back", dead.attach())
    warden.wait_pv("back")
    assert dead.is_zero()


def test_a_bound_volume_takes_no_order(agent, disks):
    warden, disk = agent(), disks.make()
    pv, _ = let(warden, "a", disk)
    for order in "--wipe", "--publish", "--forget", "--accept-identity":
        assert f"{warden.host_dir}/a: " in warden.cli("release", "a", order, status=1).stderr
    wait_state(warden, "a", "bound")
    stays_untouched(warden, disk)
    assert uid(warden.pv("a")) == uid(pv)


def test_mistakes_are_named(agent):
    warden = agent().wait_ready()
    assert "no entry" in warden.cli("release", "nothing", "--wipe", status=1).stderr
    assert "give one of" in warden.cli("release", "a", status=2).stderr
    assert "give one of" in warden.cli("release", "a", "--wipe", "--publish", status=2).stderr
    assert "ENTRY" in rig.run(warden.binary, "release", "--wipe", status=2).stderr
    warden.stop()
    assert "no agent" in warden.cli("release", "a", "--wipe", status=1).stderr
