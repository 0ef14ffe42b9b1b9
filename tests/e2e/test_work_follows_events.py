"""A change to one volume looks at that volume, and what is saved by that costs no check."""
import time

from volumes import SECRET, let, row, stays_unpublished, wait_hold


def pv_lists(warden):
    return [event["requestURI"] for event in warden.requests()
            if event["verb"] == "list" and "/persistentvolumes?" in event["requestURI"]]


def test_a_release_lists_none_of_the_nodes_own_pvs(agent, disks):
    warden = agent()
    pv, claim = let(warden, "a", disks.make())
    before = len(pv_lists(warden))
    claim.delete()
    warden.wait_pv("a", after=pv)
    census = pv_lists(warden)[before]
    assert f"%21%3D{warden.node.name}&" in census and "resourceVersionMatch=NotOlderThan" in census


def test_a_wipe_that_had_to_wait_takes_a_current_list(agent, disks):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    mounted = disks.mount(disk.mkfs())
    claim.delete()
    wait_hold(warden, "a", "in-use")
    time.sleep(1.1)  # The release has to be older than a second.
    before = len(pv_lists(warden))
    disks.unmount(mounted)
    warden.wait_pv("a", after=pv)
    census = pv_lists(warden)[before]
    assert "labelSelector" not in census and "resourceVersion" not in census


def test_a_disk_that_goes_missing_casts_doubt_on_one_that_nothing_ties_it_to(agent, disks):
    warden, claimed, other = agent(), disks.make(), disks.make()
    let(warden, "a", claimed)
    other.fill(SECRET)
    warden.link("b", other)
    assert "is missing" not in wait_hold(warden, "b", "unknown-data")["message"]
    warden.unlink("a")
    warden.wait_for(lambda: "is missing" in row(warden, "b")["hold"]["message"], "the doubt")
    stays_unpublished(warden, "b")
