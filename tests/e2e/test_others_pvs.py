"""An agent says nothing about PVs that are none of its business, which still guard the disks they reach."""
import rig
from rig.isolation import unique
from volumes import (SECRET, by_hand, let, name, records, stays_untouched, wait_caught_up, wait_hold,
                     wait_state)


def says_nothing(warden, *entries):
    """But about these entries."""
    metrics = warden.metrics()
    assert [volume["entry"] for volume in warden.json("list")["volumes"]] == list(entries)
    assert (metrics.value("diskwarden_volumes") or 0) == len(entries) and len(records(warden)) == len(entries)
    assert not metrics.value("diskwarden_holds") and "held" not in warden.logs()
    assert not [event for event in warden.cluster.list("event", fieldSelector="reason=VolumeHeld")
                if event["source"].get("host") == warden.node.name]


def test_the_pvs_of_others_are_not_mentioned(agent, node, disks, cluster):
    warden, elsewhere = agent(start=False, settings={"namePattern": "marker"}), rig.scratch("elsewhere")
    other, used = node.add_storage_class(), []
    for directory, entry, storage_class in [(elsewhere, "other-class", other),
                                            (elsewhere, "same-class", node.storage_class),
                                            (warden.directory, "same-directory", other)]:
        used.append(disks.make())
        used[-1].fill(SECRET)
        (directory / entry).symlink_to(used[-1])
        node.claim(node.old_pv(entry, used[-1].size, directory, storage_class)).delete()
    node.old_pv("absent", rig.MiB, elsewhere, other)
    by_hand(warden, elsewhere / "by-hand")
    anywhere = cluster.create({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": unique("host-path")},
        "spec": {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": other,
                 "hostPath": {"path": str(elsewhere)}}})
    try:
        wait_caught_up(warden.start(), disks)
        stays_untouched(warden, *used)
        says_nothing(warden, "marker")
    finally:
        cluster.delete("pv", name(anywhere), force=True)


def test_two_agents_share_a_node_and_keep_off_each_others_disks(agent, node, disks):
    first, second = agent(), agent(classes={node.add_storage_class(): {"unknownData": "wipe"}})
    disk = disks.make()
    pv, _ = let(first, "a", disk)
    wait_caught_up(second, disks)
    says_nothing(first, "a")
    says_nothing(second, "marker")

    second.link("b", disk)
    assert name(pv) in wait_hold(second, "b", "duplicate")["message"]
    stays_untouched(second, disk)


def test_its_own_pv_is_told_after_a_start_without_its_class(agent, node, disks):
    warden = agent()
    warden.link("a", disks.make())
    wait_state(warden, "a", "available")
    warden.stop()
    warden.configure(classes={node.add_storage_class(): {}})
    wait_hold(warden.start(), "a", "no-class")


def test_a_pv_that_is_not_adopted_keeps_an_offer_and_a_wipe_off_its_disk(agent, node, disks):
    warden, disk = agent(start=False, settings={"namePattern": "ours", "unknownData": "wipe"}), disks.make()
    disk.fill(SECRET)
    warden.link("theirs", disk)
    pv = node.old_pv("theirs", disk.size, warden.directory, node.add_storage_class())
    warden.link("ours", disk)
    assert name(pv) in wait_hold(warden.start(), "ours", "duplicate")["message"]
    assert name(pv) in warden.cli("release", "ours", "--wipe", status=1).stderr
    stays_untouched(warden, disk)
    assert len(node.pvs()) == 1
