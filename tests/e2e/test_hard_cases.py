"""What the invariants promise when ordinary events coincide."""
import contextlib
import shutil

import pytest

import rig
from rig import MiB
from volumes import (SECRET, has_secret, let, name, records, row, set_policy, stays_unpublished,
                     stays_untouched, uid, wait_caught_up, wait_hold, wait_saved, wait_state, wipes_begun)


def clear_claim(cluster, pv):
    cluster.patch("pv", name(pv), {"spec": {"claimRef": None}})


def orphan(warden, entry, disk):
    """Leaves a tenant's data on the disk, with neither PV nor claim."""
    pv, claim = let(warden, entry, disk)
    warden.cluster.delete("pv", name(pv), force=True)
    wait_hold(warden, entry, "orphan")
    claim.delete()
    return pv


def retain(warden, entry, disk):
    """Leaves a tenant's data on the disk, under a Released PV with the policy Retain."""
    pv, claim = let(warden, entry, disk)
    set_policy(warden, pv, "Retain")
    claim.delete()
    wait_hold(warden, entry, "retained")
    return pv


def order(warden, entry, flag):
    """`release`, repeated while the agent says that it is too early. Returns the last run."""
    def answer():
        done = warden.cli("release", entry, flag, status=None)
        return "try again" not in done.stderr and "cannot take orders" not in done.stderr and done

    return warden.wait_for(answer, "an answer to the order")


def test_a_wipe_that_waited_for_a_full_state_directory_reads_its_pv_again(agent, disks):
    warden, disk = agent(proxy=True, start=False), disks.make()
    state = disks.mount("tmpfs", warden.directory / ".diskwarden", "-t", "tmpfs", "-o", "size=256k")
    pv, claim = let(warden.start(), "a", disk)
    wait_saved(warden, "claimed")
    shutil.rmtree(state / "spare")  # or the record would need no space
    with contextlib.suppress(OSError):
        (state / "filler").write_bytes(bytes(MiB))
    claim.delete()
    wait_hold(warden, "a", "record-unsaved")

    warden.proxy.cut()
    set_policy(warden, pv, "Retain")
    (state / "filler").unlink()
    warden.wait_for(lambda: row(warden, "a").get("hold", {}).get("reason") != "record-unsaved", "the record")
    stays_untouched(warden, disk)
    warden.proxy.restore()
    wait_hold(warden, "a", "retained")
    stays_untouched(warden, disk)


def test_a_directory_is_not_emptied_under_its_claim_after_the_claimref_was_cleared(agent, node, disks,
                                                                                   cluster):
    warden = agent(config={"orphanPolicy": "wipe"}, settings={"volumeMode": "Filesystem"})
    mount = disks.filesystem(warden.directory / "a")
    pv = warden.wait_pv("a")
    claim = node.claim(pv)
    wait_state(warden, "a", "bound")
    (mount / "table").write_bytes(SECRET)
    clear_claim(cluster, pv)
    # The agent withdraws the PV, unless the claim is bound to it again first.
    warden.wait_for(lambda: not (now := warden.pv("a")) or now["spec"].get("claimRef")
                    or wipes_begun(warden), "either")
    cluster.delete("pv", name(pv), force=True)
    warden.wait_for(lambda: wipes_begun(warden) or row(warden, "a").get("hold"), "a decision")
    assert not wipes_begun(warden)
    assert claim.name in wait_hold(warden, "a", "claim-exists")["message"]
    assert (mount / "table").read_bytes() == SECRET


@pytest.mark.parametrize("hold, reason", [(orphan, "orphan"), (retain, "retained")])
def test_a_wipe_is_refused_while_the_data_is_being_rescued(agent, disks, hold, reason):
    warden, disk = agent(), disks.make()
    hold(warden, "a", disk)
    mount = disks.mount(disk.mkfs())
    wait_hold(warden.restart(), "a", reason)  # After a restart, a hold shows that the disk was looked at.
    answer = order(warden, "a", "--wipe")
    assert answer.returncode == 1 and str(mount) in answer.stderr
    disks.unmount(mount)
    wait_caught_up(warden, disks)
    rig.holds_for(lambda: not wipes_begun(warden), "no wipe has begun")


def test_a_wipe_is_refused_while_data_that_was_handed_on_is_mounted(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv = retain(warden, "a", disk)
    clear_claim(cluster, pv)
    wait_state(warden, "a", "available")
    mount = disks.mount(disk.mkfs())
    answer = order(warden.restart(), "a", "--wipe")
    assert answer.returncode == 1 and str(mount) in answer.stderr
    disks.unmount(mount)
    warden.wait_for(lambda: order(warden, "a", "--wipe").returncode == 0, "the order to be taken")
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_a_wipe_is_refused_while_the_pv_is_reserved(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    first = orphan(warden, "a", disk)
    assert order(warden, "a", "--keep-data").returncode == 0
    reserved = warden.wait_pv("a", after=first)
    for flag in "--wipe", "--publish":
        answer = order(warden, "a", flag)
        assert answer.returncode == 1 and "reserved" in answer.stderr
    stays_untouched(warden, disk)

    cluster.delete("pv", name(reserved))
    wait_hold(warden, "a", "orphan")
    assert order(warden, "a", "--wipe").returncode == 0
    warden.wait_pv("a", after=reserved)
    assert disk.is_zero()


def test_kept_data_is_not_offered_when_the_records_and_then_its_pv_go(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    first = orphan(warden, "a", disk)
    assert order(warden, "a", "--keep-data").returncode == 0
    reserved = warden.wait_pv("a", after=first)
    warden.stop()
    shutil.rmtree(warden.directory / ".diskwarden")

    wait_state(warden.start(), "a", "available")
    wait_caught_up(warden, disks)
    rig.holds_for(lambda: warden.pv("a"), "the PV stays reserved")
    cluster.delete("pv", name(reserved))
    wait_hold(warden, "a", "unknown-data")
    stays_unpublished(warden, "a")
    assert has_secret(disk)


def test_a_tenancy_that_began_and_ended_unseen_is_not_offered_to_the_next(agent, node, disks, cluster):
    warden, disk = agent(), disks.make()
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    wait_state(warden, "a", "available")
    warden.stop()
    claim = node.claim(pv)
    disk.fill(SECRET)
    claim.delete()
    warden.wait_pv("a", "Released")
    clear_claim(cluster, pv)
    warden.wait_pv("a")

    warden.start()
    wait_hold(warden, "a", "orphan")
    stays_unpublished(warden, "a")
    assert has_secret(disk)


def test_data_that_was_reserved_before_adoption_is_not_offered_when_its_pv_goes(agent, node, disks, cluster):
    warden, disk = agent(start=False), disks.make()
    pv = warden.old_pv("a", disk, reclaim_policy="Retain")
    claim = node.claim(pv)
    disk.fill(SECRET)
    claim.delete()
    warden.wait_pv("a", "Released")
    cluster.patch("pv", name(pv), {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}})
    warden.wait_pv("a")

    warden.start()
    wait_state(warden, "a", "available")
    cluster.delete("pv", name(pv))
    wait_hold(warden, "a", "orphan")
    stays_unpublished(warden, "a")


def test_an_adopted_pv_does_not_take_a_disk_of_another_size_for_its_own(agent, node, disks):
    warden, own, other = agent(start=False), disks.make(), disks.make(48 * MiB)
    claim = node.claim(warden.old_pv("a", own))
    own.fill(SECRET)
    other.fill(SECRET)
    warden.link("a", "/dev/no-such-disk")
    warden.start()
    wait_hold(warden, "a", "missing")

    warden.link("a", other)
    warden.wait_for(lambda: row(warden, "a")["present"], "the other disk to be seen")
    claim.delete()
    warden.wait_for(lambda: row(warden, "a")["state"] != "bound", "the release to be seen")
    stays_untouched(warden, own, other)
    wait_hold(warden, "a", "identity-changed")


def test_links_that_were_crossed_before_adoption_cost_no_data_if_the_sizes_differ(agent, node, disks):
    warden, small, large = agent(start=False), disks.make(), disks.make(48 * MiB)
    pv = warden.old_pv("a", small)
    claim = node.claim(pv)
    node.claim(warden.old_pv("b", large))
    for entry, disk in ("a", large), ("b", small):
        disk.fill(SECRET)
        warden.link(entry, disk)
    wait_state(warden.start(), "a", "bound")
    claim.delete()
    warden.wait_for(lambda: row(warden, "a")["state"] != "bound", "the release to be seen")
    stays_untouched(warden, small, large)
    wait_hold(warden, "a", "identity-changed")


def test_a_disk_that_was_grown_before_adoption_goes_round_once_it_is_accepted(agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    pv = warden.old_pv("a", disk)
    claim = node.claim(pv)
    disk.grow(48 * MiB)
    disk.fill(SECRET)
    wait_hold(warden.start(), "a", "identity-changed")
    assert order(warden, "a", "--accept-identity").returncode == 0
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_records_come_back_when_the_state_directory_is_emptied(agent, disks, cluster):
    warden, disk = agent(args=["-discovery-period", "1s"]), disks.make()
    pv, claim = let(warden, "a", disk)
    wait_saved(warden, "claimed")
    shutil.rmtree(warden.directory / ".diskwarden/volumes", ignore_errors=True)
    warden.wait_for(lambda: records(warden), "the record to be written again")
    warden.stop()
    cluster.delete("pv", name(pv), force=True)
    claim.delete()
    wait_hold(warden.start(), "a", "orphan")


def test_a_disk_that_was_never_seen_can_be_forgotten_after_its_entry_is_reused(agent, node, disks, cluster):
    warden = agent(start=False)
    pv = warden.old_pv("a", disks.make())
    claim = node.claim(pv)
    warden.unlink("a")
    wait_hold(warden.start(), "a", "missing")
    cluster.delete("pv", name(pv), force=True)
    claim.delete()
    warden.wait_for(lambda: not row(warden, "a").get("pv"), "the PV to be seen gone")
    warden.link("a", disks.make())
    wait_hold(warden, "a", "identity-changed")
    assert order(warden, "a", "--wipe").returncode == 0
    warden.wait_pv("a", after=pv)

    warden.link("b", disks.make().mkfs())
    assert name(pv) in wait_hold(warden, "b", "unknown-data")["message"]
    assert order(warden, "a", "--forget").returncode == 0
    warden.wait_for(lambda: name(pv) not in row(warden, "b")["hold"]["message"], "the suspicion to end")


def test_a_partition_that_was_shrunk_makes_room_for_another(agent, node, disks):
    warden, disk = agent(), disks.make(64 * MiB)
    first, = disk.partition(48 * MiB)
    warden.link("a", first)
    large = warden.wait_pv("a")
    warden.stop()
    first, second = disk.partition(16 * MiB, 32 * MiB)
    assert warden.start().wait_pv("a", after=large)["spec"]["capacity"]["storage"] == "16Mi"

    pv, claim = let(warden, "b", second)
    claim.delete()
    warden.wait_pv("b", after=pv)
    assert second.is_zero()


def test_data_on_a_disk_that_was_since_partitioned_can_be_forgotten(agent, disks):
    warden, disk = agent(), disks.make()
    pv = orphan(warden, "a", disk)
    part, = disk.partition(16 * MiB)
    warden.link("a", part)
    wait_hold(warden, "a", "identity-changed")
    assert order(warden, "a", "--wipe").returncode == 0
    remedy = wait_hold(warden, "a", "overlapping-data")["remedy"]

    assert order(warden, "a", "--forget").returncode == 0
    assert "--forget" in remedy
    warden.wait_pv("a", after=pv)
    assert part.is_zero()


def test_a_pv_that_cannot_finish_going_is_explained(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    cluster.patch("pv", name(pv), {"metadata": {"finalizers": ["example.com/backup"]}})
    claim.delete()
    assert "finalizer" in wait_hold(warden, "a", "pv-terminating")["remedy"]
    assert uid(warden.pv("a")) == uid(pv) and disk.is_zero()
    cluster.delete("pv", name(pv), force=True)
    warden.wait_pv("a", after=pv)


def test_the_remedy_for_a_dead_disk_works_when_it_had_no_tenant(agent, disks):
    warden, disk = agent(), disks.make()
    warden.link("a", disk)
    warden.wait_pv("a")
    disk.detach()
    remedy = wait_hold(warden, "a", "missing")["remedy"]
    warden.wait_for(lambda: not warden.pv("a"), "the PV to go")
    assert "--forget" in remedy and order(warden, "a", "--forget").returncode == 0
    warden.unlink("a")
    warden.wait_for(lambda: not row(warden, "a"), "the volume to go")
