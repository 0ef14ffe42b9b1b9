"""In a class with `ephemeral: true`, a disk that the cloud has replaced comes back unaided."""
import json
import random
import shutil

import pytest

import rig
from stored_state import record_name
from volumes import (SECRET, has_secret, let, name, records, row, set_policy, stays_unpublished,
                     stays_untouched, uid, wait_hold, wait_saved, wait_state, wipes_begun)

EPHEMERAL = {"ephemeral": True}


def new_disk(disks, content):
    disk = disks.make()
    if content == "noise":
        disk.fill(random.Random(1).randbytes(4096))
    return disk.mkfs() if content == "filesystem" else disk


def reboot(warden, links, keep_records=True):
    """Leaves the agent stopped, with these links in place of the old ones."""
    warden.stop()
    for path in warden.directory.iterdir():
        if path.is_symlink():
            path.unlink()
    if not keep_records:
        shutil.rmtree(warden.directory / ".diskwarden")
    for entry, disk in links.items():
        warden.link(entry, disk)
    return warden


def lost(warden):
    return [receipt for receipt in warden.json("receipts") if receipt["trigger"] == "lost"]


@pytest.mark.slow
@pytest.mark.parametrize("content, keep_records", [("noise", True), ("filesystem", False), ("blank", True)])
def test_replaced_disks_come_back_whatever_their_pvs_were(agent, disks, cluster, content, keep_records):
    warden = agent(settings=EPHEMERAL)
    old = {entry: disks.make() for entry in ("bound", "released", "gone")}
    tenants = {entry: let(warden, entry, disk) for entry, disk in old.items()}
    warden.link("free", disks.make())
    pvs = {"free": warden.wait_pv("free"), **{entry: pv for entry, (pv, _) in tenants.items()}}
    new = {entry: new_disk(disks, content) for entry in pvs}
    reboot(warden, new, keep_records)
    cluster.delete("pv", name(pvs["gone"]), force=True)
    for entry in "released", "gone":
        tenants[entry][1].delete()

    warden.start()
    known = [entry for entry in old if keep_records or entry != "gone"]
    for entry in {"free", *known} - {"bound"}:
        warden.wait_pv(entry, after=pvs[entry])
        assert new[entry].is_zero()
    if not keep_records:
        assert "ext4" in wait_hold(warden, "gone", "unknown-data")["message"]
    claim, hold = tenants["bound"][1], wait_hold(warden, "bound", "identity-changed")
    assert "was replaced" in hold["message"]
    assert f"kubectl delete pvc -n default {claim.name}" in hold["remedy"]
    assert uid(warden.pv("bound")) == uid(pvs["bound"])

    new["bound"].write(SECRET, 5 * rig.MiB + 8192)
    claim.delete()
    warden.wait_pv("bound", after=pvs["bound"])
    assert new["bound"].is_zero() and all(has_secret(disk) for disk in old.values())
    assert {(each["entry"], each["claim"], each["wiped"]) for each in lost(warden)} == {
        (entry, f"default/{tenants[entry][1].name}", False) for entry in known}


@pytest.mark.parametrize("content", ["blank", "filesystem"])
def test_a_replaced_device_of_a_filesystem_class_comes_back(agent, disks, content):
    warden, new = agent(settings={**EPHEMERAL, "volumeMode": "Filesystem"}), new_disk(disks, content)
    pv, claim = let(warden, "a", disks.make())
    reboot(warden, {"a": new}).start()
    claim.delete()
    assert warden.wait_pv("a", after=pv)["spec"]["volumeMode"] == "Filesystem" and new.is_zero()


def test_a_formatted_device_is_wiped_only_in_the_place_of_one_like_it(agent, disks):
    warden = agent(settings=EPHEMERAL)
    pv, claim = let(warden, "claimed", disks.make())
    for entry in "free", "replaced":
        warden.link(entry, disks.make())
        wait_state(warden, entry, "available")
    offer = warden.pv("replaced")
    strangers = {"new": disks.make(), "free": disks.make(48 * rig.MiB), "claimed": disks.make(48 * rig.MiB)}
    before = {entry: disk.mkfs().read(rig.MiB) for entry, disk in strangers.items()}
    for entry, disk in {**strangers, "replaced": new_disk(disks, "filesystem")}.items():
        warden.link(entry, disk)
    wait_hold(warden, "claimed", "identity-changed")
    claim.delete()
    warden.wait_pv("replaced", after=offer)
    for entry in strangers:
        warden.wait_for(lambda: not warden.pv(entry) and "--wipe` erases" in
                        row(warden, entry).get("hold", {}).get("remedy", ""), f"the hold of {entry}")
    assert wipes_begun(warden) == 1
    assert before == {entry: disk.read(rig.MiB) for entry, disk in strangers.items()}


def test_a_retain_class_wipes_noise_only_after_a_loss(agent, node, disks, cluster):
    warden = agent(classes={node.add_storage_class(reclaimPolicy="Retain"): EPHEMERAL})
    disk = disks.make(48 * rig.MiB)
    pv, claim = let(warden, "retained", disk)
    warden.link("old", disks.make())
    warden.wait_pv("old")
    new = new_disk(disks, "noise")
    reboot(warden, {"retained": disk, "new": new}, keep_records=False)
    claim.delete()
    cluster.delete("pv", name(pv), force=True)
    warden.start().wait_pv("new")
    stays_unpublished(warden, "retained")
    assert new.is_zero() and has_secret(disk)


def test_without_the_key_a_replaced_disk_waits_for_an_admin(agent, disks):
    warden, new = agent(), disks.make()
    pv, claim = let(warden, "a", disks.make())
    new.fill(SECRET)
    reboot(warden, {"a": new})
    claim.delete()
    warden.wait_pv("a", "Released")
    assert "ephemeral" in wait_hold(warden.start(), "a", "identity-changed")["remedy"]
    stays_untouched(warden, new)

    warden.configure(settings=EPHEMERAL)
    warden.wait_pv("a", after=pv)


@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_a_reformatted_directory_comes_back(agent, disks, policy):
    warden, disk = agent(settings={**EPHEMERAL, "volumeMode": "Filesystem"}), disks.make()
    path = disks.mount(disk.mkfs(), warden.directory / "a")
    pv = warden.wait_pv("a")
    set_policy(warden, pv, policy)
    claim = warden.node.claim(pv)
    wait_state(warden, "a", "bound")
    (path / "file").write_bytes(SECRET)
    warden.stop()
    disks.unmount(path)
    disks.mount(disk.mkfs("ext4", "-F"), path)
    wait_hold(warden.start(), "a", "identity-changed")
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert len(lost(warden)) == 1


def test_a_late_mount_under_a_new_name_needs_no_scan(agent, node, disks):
    warden = agent(settings={**EPHEMERAL, "volumeMode": "Filesystem"}, args=["--discovery-period", "1h"])
    disk = disks.make()
    path = disks.mount(disk.mkfs(), warden.directory / "old-uuid")
    claim = node.claim(warden.wait_pv("old-uuid"))
    wait_state(warden, "old-uuid", "bound")
    warden.stop()
    disks.unmount(path)
    disk.mkfs("ext4", "-F")
    claim.delete()
    warden.wait_pv("old-uuid", "Released")
    wait_hold(warden.start(), "old-uuid", "not-mounted")
    disks.mount(disk, warden.directory / "new-uuid")
    warden.wait_for(lambda: not warden.pv("old-uuid"), "the old PV to go")


def test_a_late_link_ends_the_doubt_about_other_disks_without_a_scan(agent, disks):
    warden = agent(settings=EPHEMERAL, args=["--discovery-period", "1h"])
    let(warden, "bound", disks.make())
    warden.link("free", disks.make())
    offer, late = warden.wait_pv("free"), new_disk(disks, "filesystem")
    reboot(warden, {"free": new_disk(disks, "filesystem")}).start()
    assert "was claimed and is missing" in wait_hold(warden, "free", "unknown-data")["message"]
    warden.link("bound", late)
    warden.wait_pv("free", after=offer)


def test_a_new_filesystem_may_be_mounted_under_a_new_name(agent, node, disks):
    warden, disk = agent(settings={**EPHEMERAL, "volumeMode": "Filesystem"}), disks.make()
    path = disks.mount(disk.mkfs(), warden.directory / "old-uuid")
    claim = node.claim(warden.wait_pv("old-uuid"))
    wait_state(warden, "old-uuid", "bound")
    warden.stop()
    disks.unmount(path)
    disks.mount(disk.mkfs("ext4", "-F"), warden.directory / "new-uuid")
    warden.start().wait_pv("new-uuid")
    assert "delete the claim" in wait_hold(warden, "old-uuid", "not-mounted")["remedy"]
    claim.delete()
    warden.wait_for(lambda: not warden.pv("old-uuid") and lost(warden), "the old PV to go")


def test_a_directory_with_files_or_without_its_mount_is_not_taken_for_new(agent, disks):
    warden, disk = agent(settings={**EPHEMERAL, "volumeMode": "Filesystem"}), disks.make()
    path = disks.mount(disk.mkfs(), warden.directory / "a")
    pv = warden.wait_pv("a")
    set_policy(warden, pv, "Retain")
    claim = warden.node.claim(pv)
    (path / "file").write_bytes(SECRET)
    claim.delete()
    wait_hold(warden, "a", "retained")
    warden.stop()
    disks.unmount(path)
    stranger = disks.filesystem(warden.directory / "b") / "file"
    stranger.write_bytes(SECRET)
    wait_hold(warden.start(), "a", "not-mounted")
    wait_hold(warden, "b", "unknown-data")
    stays_untouched(warden)
    assert uid(warden.pv("a")) == uid(pv) and stranger.exists()


def test_retain_keeps_what_the_tenant_wrote_to_the_new_disk(agent, disks):
    warden = agent(settings=EPHEMERAL)
    tenants = {entry: let(warden, entry, disks.make()) for entry in ("written", "blank", "before")}
    for pv, _ in tenants.values():
        set_policy(warden, pv, "Retain")
    tenants["before"][1].delete()
    wait_hold(warden, "before", "retained")
    new = {"written": disks.make(), "blank": disks.make(), "before": new_disk(disks, "noise")}
    wait_hold(reboot(warden, new).start(), "written", "identity-changed")
    new["written"].write(SECRET, 5 * rig.MiB + 8192)
    for entry in "written", "blank":
        tenants[entry][1].delete()
    for entry in "blank", "before":
        warden.wait_pv(entry, after=tenants[entry][0])
    warden.wait_for(lambda: "kubectl patch pv" in row(warden, "written").get("hold", {}).get("remedy", ""),
                    "the hold for the retained data")
    assert new["written"].read(len(SECRET), 5 * rig.MiB + 8192) == SECRET and new["before"].is_zero()

    set_policy(warden, tenants["written"][0], "Delete")
    warden.wait_pv("written", after=tenants["written"][0])
    assert new["written"].is_zero()


def test_what_a_living_claim_wrote_to_the_new_disk_stays(agent, disks, cluster):
    warden, new = agent(settings=EPHEMERAL), disks.make()
    pv, claim = let(warden, "a", disks.make())
    wait_hold(reboot(warden, {"a": new}).start(), "a", "identity-changed")
    new.fill(SECRET)
    cluster.delete("pv", name(pv), force=True)
    wait_hold(warden, "a", "claim-exists")
    stays_untouched(warden, new)
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert new.is_zero()


@pytest.mark.parametrize("keep_records", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_claimed_disks_that_changed_places_wait_for_their_own_release(agent, disks, keep_records):
    warden, first, second = agent(settings=EPHEMERAL), disks.make(), disks.make()
    (pv_a, claim_a), (pv_b, claim_b) = let(warden, "a", first), let(warden, "b", second)
    reboot(warden, {"a": second, "b": first}, keep_records).start()
    assert "point the entry at its disk" in wait_hold(warden, "b", "identity-changed")["remedy"]
    claim_a.delete()
    wait_hold(warden, "a", "duplicate")
    stays_untouched(warden, first, second)
    assert not warden.pv("a") and uid(warden.pv("b")) == uid(pv_b)

    claim_b.delete()
    warden.wait_pv("a", after=pv_a)
    warden.wait_pv("b", after=pv_b)
    assert first.is_zero() and second.is_zero() and not lost(warden)


def test_a_claimed_and_a_free_disk_that_changed_places_both_come_back(agent, disks):
    warden, used, free = agent(settings=EPHEMERAL), disks.make(), disks.make()
    pv, claim = let(warden, "a", used)
    warden.link("b", free)
    other = warden.wait_pv("b")
    wait_hold(reboot(warden, {"a": free, "b": used}).start(), "b", "duplicate")
    free.fill(SECRET)
    claim.delete()
    warden.wait_pv("a", after=pv)
    warden.wait_pv("b", after=other)
    assert used.is_zero() and free.is_zero()


def test_an_orphan_is_not_wiped_for_the_release_of_another(agent, disks, cluster):
    warden, orphan = agent(settings=EPHEMERAL), disks.make()
    pv, claim = let(warden, "a", disks.make())
    theirs, their_claim = let(warden, "b", orphan)
    cluster.delete("pv", name(theirs), force=True)
    their_claim.delete()
    wait_hold(warden, "b", "orphan")
    reboot(warden, {"a": orphan}).start()
    claim.delete()
    wait_hold(warden, "a", "orphan")
    stays_untouched(warden, orphan)
    assert not warden.pv("a")


def test_a_retain_pv_keeps_the_wipe_off_a_released_disk_that_its_tenant_has_had(agent, disks):
    warden, disk = agent(settings=EPHEMERAL), disks.make()
    (pv, claim), (_, released) = let(warden, "a", disks.make()), let(warden, "b", disk)
    set_policy(warden, pv, "Retain")
    reboot(warden, {"a": disk, "b": disks.make()}).start()
    for each in released, claim:
        each.delete()
    warden.wait_for(lambda: "kubectl patch pv" in row(warden, "a").get("hold", {}).get("remedy", ""),
                    "the hold for the retained data")
    wait_state(warden, "b", "available")
    assert has_secret(disk) and uid(warden.pv("a")) == uid(pv)


def test_disks_that_come_under_new_names_and_lost_ones_that_return(agent, node, disks):
    warden, old = agent(settings=EPHEMERAL), {"deleted": disks.make(), "retained": disks.make()}
    tenants = {entry: let(warden, entry, disk) for entry, disk in old.items()}
    set_policy(warden, tenants["retained"][0], "Retain")
    new = new_disk(disks, "noise")
    reboot(warden, {"new": new}).start().wait_pv("new")
    assert new.is_zero() and "delete the claim" in wait_hold(warden, "deleted", "missing")["remedy"]
    for _, claim in tenants.values():
        claim.delete()
    warden.wait_for(lambda: [each["entry"] for each in warden.json("list")["volumes"]] == ["new"],
                    "the old volumes to go")
    assert len(node.pvs()) == 1 and len(lost(warden)) == 2

    reboot(warden, {"x": old["deleted"], "y": old["retained"]}).start().wait_pv("x")
    wait_hold(warden, "y", "orphan")
    assert old["deleted"].is_zero() and has_secret(old["retained"])


def test_a_claim_that_outlasts_several_disks_gets_a_receipt_for_each(agent, disks):
    warden = agent(settings=EPHEMERAL)
    pv, claim = let(warden, "a", disks.make())
    for _ in range(2):
        wait_hold(reboot(warden, {"a": disks.make()}).start(), "a", "identity-changed")
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert len({each["identity"]["id"] for each in lost(warden)}) == 2


def test_a_new_disk_with_the_identity_of_the_old_one(agent, disks, cluster):
    warden, free, orphan = agent(settings=EPHEMERAL), disks.make(), disks.make()
    pv, claim = let(warden, "orphan", orphan)
    warden.link("free", free)
    offer = warden.wait_pv("free")
    wait_state(warden, "free", "available")
    warden.stop()
    cluster.delete("pv", name(pv), force=True)
    claim.delete()
    free.mkfs()
    orphan.fill(b"\0")
    warden.start().wait_pv("free", after=offer)
    warden.wait_pv("orphan", after=pv)
    assert free.is_zero()


def test_unknown_data_hold_is_obeyed(agent, disks):
    warden = agent(settings={**EPHEMERAL, "unknownData": "hold"})
    warden.link("a", new_disk(disks, "noise"))
    stays_unpublished(warden, "a")
    assert not wipes_begun(warden)
    assert "unknownData: hold" in warden.cli("check-config").stdout


def test_the_records_of_lost_disks_do_not_pile_up(agent, disks):
    warden = agent(settings=EPHEMERAL)
    pv, claim = let(warden, "a", disks.make())
    wait_saved(warden, "claimed")
    warden.link("free", disks.make())
    offer = warden.wait_pv("free")
    reboot(warden, {"a": disks.make(), "free": disks.make()})
    paths = []
    for age in range(128):
        identity = f"serial:lost{age}"
        paths.append(records(warden)[0].with_name(record_name({"identity": {"id": identity}})))
        paths[-1].write_text(json.dumps({
            "version": 1, "sequence": 1, "identity": {"id": identity, "disk": identity}, "state": "released",
            "path": f"{warden.host_dir}/a", "pvVersion": 1, "pvGone": True, "retain": False,
            "handedOn": False, "lostUsec": 1000 - age}))
    claim.delete()
    warden.start().wait_pv("a", after=pv)
    warden.wait_pv("free", after=offer)
    warden.wait_for(lambda: len(records(warden)) == 128 + 2, "the oldest records to go")
    assert paths[0].exists() and not paths[-1].exists()
