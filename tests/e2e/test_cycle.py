"""The main job: an entry becomes a PV, is used, wiped and offered again."""
import json

import pytest

import rig
from rig import MiB
from rig.node import REGION, ZONE
from volumes import (SECRET, let, name, row, uid, wait_caught_up, wait_event, wait_hold, wait_state,
                     wipes_begun)

FILESYSTEM = {"volumeMode": "Filesystem"}


def test_a_disk_goes_round_under_the_examples_config_and_roles(agent, node, disks, cluster):
    warden, disk = agent(pod=True), disks.make()
    pv, claim = let(warden, "disk1", disk)
    assert (pv["metadata"]["labels"][REGION], pv["metadata"]["labels"][ZONE]) == ("region-1", "zone-a")
    assert pv["spec"]["local"]["path"] == "/mnt/disks/disk1"
    claim.delete()
    warden.wait_pv("disk1", after=pv)
    assert disk.is_zero()

    receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
    assert (receipt["pv"], receipt["claim"]) == (name(pv), f"default/{claim.name}")
    assert (receipt["method"], receipt["bytes"]) == ("discard", disk.size)
    assert receipt["identity"] == row(warden, "disk1")["identity"]
    assert receipt["identity"]["id"] in wait_event(cluster, name(pv), "VolumeWiped")[0]["message"]
    assert [event for event in warden.requests() if event.get("responseStatus", {}).get("code") == 403] == []


def test_a_pv_whose_claim_took_another_is_offered_again(agent, disks, cluster):
    """As when the scheduler matches a claim twice. The PV controller releases the spare; the claim lives."""
    warden, used = agent(), disks.make()
    taken, _ = let(warden, "a", used)
    warden.link("b", disks.make())
    spare = warden.wait_pv("b")
    reference = cluster.get("pv", name(taken))["spec"]["claimRef"]
    cluster.patch("pv", name(spare), {"spec": {"claimRef": reference}})
    assert "claimRef" not in warden.wait_pv("b", after=spare)["spec"]
    assert row(warden, "a")["state"] == "bound" and used.read(len(SECRET)) == SECRET


def test_a_mounted_directory_goes_round(agent, node, disks):
    warden = agent(pod=True, settings={**FILESYSTEM, "podGracePeriod": "1s"})
    mount = disks.filesystem(warden.directory / "dir1")
    pv = warden.wait_pv("dir1")
    assert (pv["spec"]["volumeMode"], pv["metadata"]["labels"][ZONE]) == ("Filesystem", "zone-a")
    claim = node.claim(pv)
    (mount / "db").mkdir()
    (mount / "db/.table").write_bytes(SECRET)
    claim.delete()
    warden.wait_pv("dir1", after=pv)
    assert list(mount.iterdir()) == []


def test_a_device_in_a_filesystem_class_is_wiped_as_a_device(agent, disks):
    warden, disk = agent(settings=FILESYSTEM), disks.make()
    pv, claim = let(warden, "a", disk)
    assert pv["spec"]["volumeMode"] == "Filesystem"
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_a_pv_is_the_old_provisioners_plus_a_label_and_an_annotation(agent, node, disks, cluster):
    warden, disk = agent(start=False), disks.make(20 * MiB + 4096)
    old = warden.old_pv("a", disk)
    cluster.delete("pv", name(old), force=True)
    new = warden.start().wait_pv("a", after=old)

    assert new["spec"] == old["spec"]
    assert new["metadata"]["labels"].pop("diskwarden.io/node") == node.name
    assert json.loads(new["metadata"]["annotations"].pop("diskwarden.io/volume"))["version"] == 1
    for key in "name", "labels", "annotations", "ownerReferences", "finalizers":
        assert new["metadata"][key] == old["metadata"][key]


def test_the_config_shapes_the_pv(agent, node, disks):
    retained = node.add_storage_class(reclaimPolicy="Retain", mountOptions=["noatime"])
    term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]}
    warden = agent(config={"labelsForPV": {ZONE: "fixed", "tier": "fast"}, "setPVOwnerRef": False,
                           "useNodeNameOnly": True},
                   classes={retained: {"hostDir": "/srv/on-host", "accessMode": "ReadWriteOncePod",
                                       "fsType": None, "selector": [term]}})
    warden.link("a", disks.make())
    pv = warden.wait_pv("a")
    assert pv["metadata"]["labels"] == {REGION: "region-1", ZONE: "fixed", "tier": "fast",
                                        "diskwarden.io/node": node.name}
    assert pv["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"].endswith(node.name)
    assert "ownerReferences" not in pv["metadata"]
    assert pv["spec"]["local"] == {"path": "/srv/on-host/a"}
    assert pv["spec"]["accessModes"] == ["ReadWriteOncePod"]
    assert pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert pv["spec"]["mountOptions"] == ["noatime"]
    assert pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][1] == term


def test_classes_share_a_directory_by_name_pattern(agent, node, disks):
    fast, slow = node.storage_class, node.add_storage_class()
    warden = agent(start=False)
    warden.directories[slow] = warden.directory
    warden.configure(classes={fast: {"namePattern": "ssd*,nvme?", "hostDir": "/on-host"},
                              slow: {"namePattern": "hdd*", "hostDir": "/on-host"}})
    disk = disks.make()
    for entry in "hdd1", "other":
        warden.link(entry, disks.make())
    pv, claim = let(warden.start(), "nvme0", disk)
    assert warden.wait_pv("hdd1", storage_class=slow)["spec"]["storageClassName"] == slow
    claim.delete()
    warden.wait_pv("nvme0", after=pv)
    assert disk.is_zero() and len(node.pvs()) == 2


@pytest.mark.parametrize("entry", ['a "b"\\\n$(c) é', "-x"])
def test_any_name_stays_text(agent, disks, entry):
    warden, disk = agent(args=["--log-format", "json"]), disks.make()
    pv, claim = let(warden, entry, disk)
    assert pv["spec"]["local"]["path"] == f"{warden.host_dir}/{entry}"
    assert warden.metrics().value("diskwarden_disk_present", entry=entry) == 1
    claim.delete()
    warden.wait_pv(entry, after=pv)
    assert disk.is_zero()
    assert any(entry in json.loads(line)["message"] for line in warden.logs().splitlines())


def test_a_disk_that_is_offered_with_a_signature_gets_a_warning(agent, disks, cluster):
    warden = agent(settings={"unknownData": "publish"})
    warden.link("a", disks.make().mkfs())
    event, = wait_event(cluster, name(warden.wait_pv("a")), "VolumeNotBlank")
    assert event["type"] == "Warning" and "ext4" in event["message"]


def test_an_available_pv_follows_its_disk(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    warden.link("a", disk)
    first = warden.wait_pv("a")

    disk.grow(48 * MiB)
    grown = warden.wait_pv("a", after=first)
    assert grown["spec"]["capacity"]["storage"] == "48Mi"

    other = disks.make(48 * MiB)
    warden.link("a", other)
    replaced = warden.wait_pv("a", after=grown)
    assert other.backing.name in replaced["metadata"]["annotations"]["diskwarden.io/volume"]

    other.detach()
    wait_hold(warden, "a", "missing")
    assert not warden.pv("a")
    warden.link("a", other.attach())
    warden.wait_pv("a", after=replaced)

    warden.unlink("a")
    warden.wait_for(lambda: not warden.pv("a") and not row(warden, "a"), "the volume to go")
    assert not wipes_begun(warden)


def test_a_bound_pv_is_never_touched(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, _ = let(warden, "a", disk)
    bound = warden.pv("a")
    disk.grow(48 * MiB)
    wait_hold(warden, "a", "resized")
    disk.detach()
    wait_hold(warden, "a", "missing")
    rig.wait_for(lambda: len(cluster.events(name(pv), "VolumeHeld")) >= 2, "both Events")
    assert warden.metrics().value("diskwarden_disk_present", entry="a") == 0
    assert warden.pv("a") == bound


def test_what_cannot_be_a_volume_is_explained_and_stops_nothing_else(agent, disks):
    warden = agent()
    (warden.directory / "file").write_text("notes")
    (warden.directory / "plain").mkdir()
    warden.link("dangling", "/dev/no-such-disk")
    disks.filesystem(warden.directory / "mounted")
    warden.link("read-only", disks.make(read_only=True))
    warden.link("good", disks.make())
    for entry, reason in [("file", "unsuitable"), ("plain", "not-mounted"), ("dangling", "missing"),
                          ("mounted", "unsuitable"), ("read-only", "read-only")]:
        wait_hold(warden, entry, reason)
    assert [uid(warden.wait_pv("good"))] == [uid(pv) for pv in warden.node.pvs()]
    warden.wait_ready()


def test_a_missing_storage_class_is_waited_for(agent, node, disks):
    late = node.storage_class + "-late"
    warden = agent(classes={late: {}})
    warden.link("a", disks.make())
    assert late in wait_hold(warden, "a", "no-storage-class")["message"]
    assert warden.http("/ready").status == 500
    node.add_storage_class(late)
    warden.wait_ready().wait_pv("a")


def test_a_node_that_registers_anew_keeps_its_volumes(agent, node, disks, cluster):
    warden, disk = agent(config={"setPVOwnerRef": False}), disks.make()
    pv, claim = let(warden, "a", disk)
    cluster.delete("node", node.name)
    node.register()
    claim.delete()
    new = warden.wait_pv("a", after=pv)
    assert disk.is_zero()
    assert new["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"] == node.provisioner_name


def test_an_external_cleaner_that_fails_is_retried_and_never_ends_in_a_pv(agent, disks, cluster, tmp_path):
    script, consent = tmp_path / "clean", tmp_path / "consent"
    script.write_text(f'#!/bin/sh\ntest -e {consent} && blkdiscard -z "$LOCAL_PV_BLKDEVICE"\n')
    script.chmod(0o755)
    warden, disk = agent(settings={"blockCleanerCommand": [script]}), disks.make()
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_for(lambda: wipes_begun(warden) >= 2, "a second try")
    wait_hold(warden, "a", "wipe-failed")
    wait_event(cluster, name(pv), "VolumeFailedDelete")
    assert (uid(warden.pv("a")), warden.pv("a")["status"]["phase"]) == (uid(pv), "Released")
    consent.touch()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()
    assert warden.metrics().value("local_volume_provisioner_persistentvolume_delete_failed_total") >= 1


def test_wipes_run_side_by_side_up_to_the_limit(agent, disks, tmp_path):
    script, consent = tmp_path / "clean", tmp_path / "consent"
    script.write_text(f"#!/bin/sh\nuntil test -e {consent}; do sleep 0.1; done\n")
    script.chmod(0o755)
    warden = agent(config={"maxConcurrentWipes": 2}, settings={"blockCleanerCommand": [script]})
    tenants = {entry: let(warden, entry, disks.make()) for entry in "abc"}
    for _, claim in tenants.values():
        claim.delete()

    def count(state):
        return warden.metrics().value("diskwarden_volumes", state=state)

    warden.wait_for(lambda: (count("wiping"), count("released")) == (2, 1), "two wipes, and one that waits")
    warden.link("d", disks.make())
    warden.wait_pv("d")
    assert wipes_begun(warden) == 2
    consent.touch()
    for entry, (pv, _) in tenants.items():
        warden.wait_pv(entry, after=pv)


def test_a_class_taken_out_of_the_config_is_left_alone(agent, node, disks):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    other = node.add_storage_class()
    warden.configure(classes={other: {}})
    wait_hold(warden, "a", "no-class")
    claim.delete()
    wait_state(warden, "a", "held")
    warden.link("b", disks.make())
    wait_caught_up(warden, disks, other)
    rig.holds_for(lambda: not warden.pv("b"), "b has no PV", seconds=0.5)
    assert not wipes_begun(warden)
    warden.configure(classes={node.storage_class: {}})
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()
