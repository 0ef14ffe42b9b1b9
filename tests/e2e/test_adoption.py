"""Taking over from the sig-storage local provisioner."""
import rig
from rig import MiB
from volumes import (SECRET, by_hand, has_secret, let, name, stays_unpublished, stays_untouched, uid,
                     wait_hold, wait_saved, wait_state, wipes_begun)


def test_available_bound_and_released_pvs_are_adopted(agent, node, disks):
    warden = agent(start=False, pod=True)
    made = {entry: disks.make() for entry in ("available", "bound", "released")}
    old = {entry: warden.old_pv(entry, disk) for entry, disk in made.items()}
    claim = node.claim(old["bound"])
    node.claim(old["released"]).delete()
    made["bound"].fill(SECRET)
    made["released"].fill(SECRET)
    warden.wait_pv("released", "Released")
    bound = warden.pv("bound")

    warden.start().wait_pv("released", after=old["released"])
    assert made["released"].is_zero() and has_secret(made["bound"]) and wipes_begun(warden) == 1
    assert (warden.pv("available"), warden.pv("bound")) == (old["available"], bound)
    assert len(node.pvs()) == 3

    claim.delete()
    warden.wait_pv("bound", after=bound)
    assert made["bound"].is_zero()


def test_an_adopted_available_pv_is_followed_through_its_first_claim(agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    old = warden.old_pv("a", disk)
    wait_state(warden.start(), "a", "available")
    claim = node.claim(old)
    disk.fill(SECRET)
    claim.delete()
    warden.wait_pv("a", after=old)
    assert disk.is_zero()


def test_adoption_pins_the_disk(agent, node, disks):
    warden, disk, other = agent(start=False), disks.make(), disks.make()
    claim = node.claim(warden.old_pv("a", disk))
    other.fill(SECRET)
    wait_saved(warden.start(), "claimed")
    warden.stop()
    warden.link("a", other)
    claim.delete()
    warden.wait_pv("a", "Released")
    wait_hold(warden.start(), "a", "identity-changed")
    stays_untouched(warden, other)


def test_a_released_pv_of_another_size_than_its_disk_is_not_trusted(agent, node, disks):
    warden, other = agent(start=False), disks.make(48 * MiB)
    node.claim(warden.old_pv("a", disks.make())).delete()
    warden.wait_pv("a", "Released")
    other.fill(SECRET)
    warden.link("a", other)
    wait_hold(warden.start(), "a", "identity-changed")
    stays_untouched(warden, other)


def test_a_link_renamed_before_the_adoption_does_not_free_the_disk(agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    node.claim(warden.old_pv("a", disk))
    disk.fill(SECRET)
    (warden.directory / "a").rename(warden.directory / "b")
    wait_hold(warden.start(), "b", "unknown-data")
    stays_unpublished(warden, "b")


def test_of_two_available_pvs_on_one_disk_one_is_withdrawn(agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    first, _ = (warden.old_pv(entry, disk) for entry in "ab")
    wait_hold(warden.start(), "b", "duplicate")
    assert [uid(pv) for pv in node.pvs()] == [uid(first)]


def test_the_pvs_of_a_node_with_a_longer_name_are_not_ours(agent, node, make_node, disks, cluster):
    warden, disk = agent(start=False), disks.make()
    neighbour = make_node(name=node.name + "-b")
    theirs = neighbour.old_pv("a", disk.size, warden.host_dir, node.storage_class)
    neighbour.claim(theirs).delete()
    released = cluster.wait_phase("pv", name(theirs), "Released")
    let(warden.start(), "a", disk)
    stays_untouched(warden, disk)
    assert cluster.get("pv", name(theirs)) == released


def test_a_released_pv_made_by_hand_is_not_wiped(agent, node, disks, cluster):
    warden, disk = agent(start=False), disks.make()
    pv = by_hand(warden, warden.link("a", disk))
    node.claim(pv).delete()
    disk.fill(SECRET)
    rig.wait_for(lambda: cluster.get("pv", name(pv))["status"]["phase"] != "Bound", "the PV to be released")
    wait_hold(warden.start(), "a", "foreign-pv")
    stays_untouched(warden, disk)
