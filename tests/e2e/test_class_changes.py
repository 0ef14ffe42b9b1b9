"""A free PV is published anew when its class would publish it differently, and for no other reason."""
import shutil

import pytest

import rig
from rig.isolation import unique
from rig.node import ZONE
from volumes import (SECRET, has_secret, let, name, set_policy, uid, wait_at_rest, wait_caught_up, wait_event,
                     wait_hold, wait_state, wipes_begun)

RACK = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r7"]}]}


def stay(warden, *pvs):
    wait_at_rest(warden)
    rig.holds_for(lambda: "withdrawing" not in warden.logs().split("reloaded the configuration")[-1]
                  and all(uid(warden.cluster.get("pv", name(pv))) == uid(pv) for pv in pvs),
                  "the PVs stay", seconds=0.5)


def offer(warden, entry, disk):
    warden.link(entry, disk)
    wait_state(warden, entry, "available")
    return warden.wait_pv(entry)


@pytest.mark.slow
def test_a_free_pv_follows_each_change(agent, node, disks, cluster):
    warden = agent()
    pv = offer(warden, "a", disks.make())
    for config, settings, part, check in [
            ({}, {"volumeMode": "Filesystem"}, "volumeMode", lambda: pv["spec"]["volumeMode"] != "Block"),
            ({}, {"fsType": "xfs"}, "fsType", lambda: pv["spec"]["local"]["fsType"] == "xfs"),
            ({}, {"accessMode": "ReadWriteOncePod", "selector": [RACK]}, "accessModes, nodeAffinity",
             lambda: RACK in pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]),
            ({"labelsForPV": {"tier": "a"}}, {}, "labels", lambda: pv["metadata"]["labels"]["tier"] == "a"),
            ({"labelsForPV": {"tier": "b"}}, {}, "labels", lambda: pv["metadata"]["labels"]["tier"] == "b"),
            ({"labelsForPV": None, "nodeLabelsForPV": None}, {}, "labels",
             lambda: list(pv["metadata"]["labels"]) == ["diskwarden.io/node"])]:
        warden.configure(config, settings)
        pv = warden.wait_pv("a", after=pv)
        assert check() and f"would publish, in: {part}\n" in warden.logs()
    assert "would publish, in: " in wait_event(cluster, name(pv), "VolumeWithdrawn")[0]["message"]

    cluster.delete("sc", node.storage_class)
    node.add_storage_class(node.storage_class, reclaimPolicy="Retain")
    assert warden.wait_pv("a", after=pv)["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert not wipes_begun(warden)


def test_it_follows_what_changed_while_the_agent_was_stopped(agent, node, disks, cluster):
    warden = agent()
    pv = offer(warden, "a", disks.make())
    warden.stop()
    cluster.patch("node", node.name, {"metadata": {"labels": {ZONE: "zone-b"}}})
    warden.configure(settings={"volumeMode": "Filesystem"})
    new = warden.start().wait_pv("a", after=pv)
    assert (new["spec"]["volumeMode"], new["metadata"]["labels"][ZONE]) == ("Filesystem", "zone-b")
    assert not wipes_begun(warden)


def test_it_follows_a_label_of_the_node(agent, node, disks, cluster):
    warden = agent(config={"minResyncPeriod": "1s"}, args=["--discovery-period", "1s"])
    pv = offer(warden, "a", disks.make())
    cluster.patch("node", node.name, {"metadata": {"labels": {ZONE: None}}})
    assert ZONE not in warden.wait_pv("a", after=pv)["metadata"]["labels"]


def test_a_pv_that_a_claim_has_or_was_promised_stays(agent, node, disks, cluster):
    warden, disk, handed_on = agent(), disks.make(), disks.make()
    bound, _ = let(warden, "bound", disk)
    kept, claim = let(warden, "handed-on", handed_on)
    set_policy(warden, kept, "Retain")
    claim.delete()
    wait_state(warden, "handed-on", "retained")
    cluster.patch("pv", name(kept), {"spec": {"claimRef": None}})
    free, reserved = (offer(warden, entry, disks.make()) for entry in ("free", "reserved"))
    cluster.patch("pv", name(reserved), {"spec": {"claimRef": {"namespace": "default", "name": "later"}}})

    warden.configure(settings={"volumeMode": "Filesystem"})
    warden.wait_pv("free", after=free)
    wait_at_rest(warden)
    assert warden.logs().count("withdrawing") == 1 and has_secret(disk) and has_secret(handed_on)
    assert all(uid(cluster.get("pv", name(pv))) == uid(pv) for pv in (bound, kept, reserved))


def test_what_others_change_on_a_pv_is_no_reason(agent, node, disks, cluster):
    warden = agent(start=False)
    pvs = [warden.old_pv("adopted", disks.make()), offer(warden.start(), "ours", disks.make())]
    warden.stop()
    pvs.append(warden.old_pv("unseen", disks.make()))
    for pv in pvs:
        cluster.patch("pv", name(pv), {
            "metadata": {"labels": {"team": "db", ZONE: "elsewhere"}},
            "spec": {"persistentVolumeReclaimPolicy": "Retain", "mountOptions": ["noatime"],
                     "accessModes": ["ReadWriteMany"], "storageClassName": node.add_storage_class()}})
    wait_caught_up(warden.start(), disks)
    stay(warden, *pvs)


def test_a_renamed_class_takes_over_once_its_storage_class_exists(agent, node, disks, cluster):
    warden, renamed = agent(), unique("class")
    old = offer(warden, "a", disks.make())
    warden.directories[renamed] = warden.directory
    warden.configure(classes={renamed: {}})
    assert f"there is no StorageClass {renamed}" in wait_hold(warden, "a", "no-storage-class")["message"]
    stay(warden, old)
    node.add_storage_class(renamed)
    assert warden.wait_pv("a", storage_class=renamed)["spec"]["storageClassName"] == renamed
    assert len(node.pvs()) == 1 and not wipes_begun(warden)


@pytest.mark.parametrize("keep_records", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_class_is_renamed_while_the_agent_is_stopped(agent, node, disks, keep_records):
    warden, renamed, used, left_out = agent(), node.add_storage_class(), disks.make(), disks.make()
    offer(warden, "free", disks.make())
    claims = [let(warden, entry, disk)[1] for entry, disk in (("used", used), ("left-out", left_out))]
    warden.stop()
    if not keep_records:
        shutil.rmtree(warden.directory / ".diskwarden")
    warden.directories[renamed] = warden.directory
    warden.configure(classes={renamed: {"namePattern": "[fu]*"}})
    warden.start().wait_pv("free", storage_class=renamed)
    wait_state(warden, "left-out", "bound")
    assert not wipes_begun(warden)
    for claim in claims:
        claim.delete()
    warden.wait_pv("used", storage_class=renamed)
    warden.wait_for(lambda: len(node.pvs()) == 2, "the PV that no class takes to go")
    assert used.is_zero() and left_out.is_zero()


def test_an_entry_follows_the_name_patterns_to_another_class(agent, node, disks):
    warden, other = agent(), node.add_storage_class()
    offer(warden, "a", disks.make())
    warden.directories[other] = warden.directory
    warden.configure(classes={node.storage_class: {"namePattern": "b"}, other: {"namePattern": "a"}})
    warden.wait_pv("a", storage_class=other)
    assert len(node.pvs()) == 1


def test_a_directory_is_not_left_on_offer_by_a_block_class(agent, disks):
    warden = agent(settings={"volumeMode": "Filesystem"})
    disks.filesystem(warden.directory / "a")
    pv = warden.wait_pv("a")
    warden.configure(settings={"volumeMode": "Block"})
    wait_hold(warden, "a", "unsuitable")
    assert not warden.pv("a")
    warden.configure(settings={"volumeMode": "Filesystem"})
    warden.wait_pv("a", after=pv)


def test_an_adopted_pv_follows_its_class_with_what_it_holds(agent, disks):
    warden, disk = agent(start=False), disks.make()
    disk.fill(SECRET)
    pvs = {"mode": warden.old_pv("mode", disk, mode="Filesystem"),
           "later": warden.old_pv("later", disks.make())}
    assert warden.start().wait_pv("mode", after=pvs["mode"])["spec"]["volumeMode"] == "Block"
    assert has_secret(disk) and uid(warden.pv("later")) == uid(pvs["later"])

    warden.stop()
    warden.configure({"nodeLabelsForPV": None})
    assert ZONE not in warden.start().wait_pv("later", after=pvs["later"])["metadata"]["labels"]
