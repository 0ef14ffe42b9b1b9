"""What is wrong with a pool or its volumes is said, and each remedy works."""
import json
import shlex

import pytest

from pool_support import MARK, blank_pool, is_zero, pools, read, remedy_command, used_group, write
from rig import MiB
from rig.pool import NODE_LABEL
from rig.pool.node import selecting

__all__ = ["pools"]


def findings(agent, status):
    report = json.loads(agent.cli("doctor", "--json", status=None).stdout)
    return [check for check in report["checks"]
            if check["status"] == status and check["name"].startswith("pool")]


def lose_pv(pools, claim):
    """As the loss of the cluster would. Returns the PV."""
    pv = pools.pv(claim)
    pools.cluster.delete("pv", pv["metadata"]["name"], force=True)
    pools.cluster.delete("pvc", claim, force=True)
    return pv


def test_a_missing_disk_names_its_claims_and_spares_the_others(pools, guest):
    agent, disks = blank_pool(pools, 2, 64 * MiB)
    storage_class = pools.storage_class()
    claims = [pools.block(storage_class, 40 * MiB) for _ in disks]
    for claim, mark in zip(claims, (b"FIRST...", b"SECOND..")):
        write(guest, agent.stage(pools.handle(claim)), mark, MiB)
        agent.unstage(pools.handle(claim))
    [pulled] = [disk for disk in disks if b"FIRST..." in disk.read()]
    assert not findings(agent, "fail") and findings(agent, "ok")

    pulled.unplug()
    assert agent.wait_hold("missing-disk")["claims"] == [f"default/{claims[0]}"]
    assert claims[0] in findings(agent, "fail")[0]["message"] and claims[0] in agent.cli("list").stdout
    assert agent.room() == 0 and read(guest, agent.stage(pools.handle(claims[1]))).startswith(b"SECOND..")
    name = pools.pv(claims[0])["metadata"]["name"]
    pools.cluster.delete("pvc", claims[0])
    pools.wait_event(name, "VolumeFailedDelete", "lacks a disk")

    agent.unstage(pools.handle(claims[1]))
    for disk in set(disks) - {pulled}:
        disk.unplug()
    agent.restart()
    assert sorted(agent.wait_hold("missing-disk")["claims"]) == sorted(f"default/{claim}" for claim in claims)
    pools.wait_event(name, "VolumeFailedDelete", "has the disks of the volume")

    for disk in disks:
        disk.plug()
    pools.wait_for(lambda: not pools.cluster.get("pv", name), "the released volume to be erased")
    agent.wait_no_hold()
    assert b"FIRST..." not in pulled.read()


@pytest.mark.release
def test_a_volume_works_again_once_its_disk_is_back(pools, guest):
    agent, [disk] = blank_pool(pools)
    handle = pools.handle(pools.block(pools.storage_class()))
    write(guest, agent.stage(handle))
    disk.unplug()
    agent.wait_hold("missing-disk")
    agent.unstage(handle)
    disk.plug()
    agent.wait_no_hold()
    assert read(guest, agent.stage(handle)) == MARK * MiB


@pytest.mark.release
def test_the_pv_of_a_node_that_has_gone_says_so_and_can_be_deleted(pools):
    agent, _ = blank_pool(pools)
    claim = pools.block(pools.storage_class())
    name = pools.pv(claim)["metadata"]["name"]
    agent.stop()
    pools.cluster.delete("node", agent.node.name)
    pools.cluster.delete("pvc", claim)
    pools.wait_event(name, "VolumeFailedDelete", "its node is not in the cluster")
    pools.cluster.patch("pv", name, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    pools.cluster.delete("pv", name)
    pools.wait_for(lambda: not pools.cluster.get("pv", name), "the PV to go")
    assert len(pools.volumes()) == 1


def test_a_failing_disk_names_its_claims_and_takes_no_more(pools):
    agent, [disk] = blank_pool(pools, bus="nvme")
    storage_class = pools.storage_class()
    claim = pools.block(storage_class)
    pools.pv(claim)
    disk.set_critical_warning(0x04)
    assert agent.wait_hold("failing-disk")["claims"] == [f"default/{claim}"]
    late = pools.block(storage_class)
    pools.wait_event(late, "ProvisioningFailed")
    assert len(pools.volumes()) == 1
    disk.set_critical_warning(0)
    assert pools.pv(late)


@pytest.mark.release
def test_an_overcommitted_pool_stops_before_it_is_full_and_goes_on_with_another_disk(pools, guest):
    disk, spare = guest.add_disk("scsi", 128 * MiB), guest.add_disk("scsi", 64 * MiB, plug=False)
    agent = pools.add_node({"fast": {**selecting(disk, spare), "thin": True, "overcommit": "3"}})
    agent.wait_disks(1)
    storage_class, room = pools.storage_class(), agent.room()
    data = int(guest.run("lvs --noheadings --units b --nosuffix -o lv_size").stdout)
    assert room > 2.5 * data
    claim = pools.block(storage_class, room // 2 // (4 * MiB) * 4 * MiB)
    device = agent.stage(pools.handle(claim))

    write(guest, device, size=data * 3 // 4 // MiB * MiB)
    agent.wait_for(lambda: 0 < agent.room() <= 3 * data // 4, "the room to follow the real use")
    write(guest, device, size=data * 93 // 100 // MiB * MiB)
    assert "add a blank disk" in agent.wait_hold("full")["remedy"]
    assert 0.9 <= agent.metrics().value("diskwarden_pool_thin_data_ratio", pool="fast") < 1
    late = pools.block(storage_class)
    pools.wait_event(late, "ProvisioningFailed")
    assert len(pools.volumes()) == 1

    spare.plug()
    assert pools.pv(late)
    agent.wait_no_hold()
    agent.unstage(pools.handle(claim))
    pools.release(claim)
    assert MARK not in disk.read()


@pytest.mark.release
def test_what_a_killed_lvm_or_an_admin_leaves_amiss_is_mended(pools, guest):
    used_group(guest)
    agent = pools.add_node({"fast": {"volumeGroup": "data", "thin": True}})
    handle = pools.handle(pools.block(pools.storage_class()))
    device, path = agent.stage(handle), pools.volumes()[handle]["path"]
    agent.kill()
    guest.run(f"""
        lvchange --zero n data/diskwarden-thin
        dmsetup suspend {path}; dmsetup suspend data-diskwarden--thin-tpool
    """)
    agent.start()
    guest.wait_for("! dmsetup table | grep skip_block_zeroing && ! dmsetup info | grep SUSPENDED")
    guest.run(f"dd if=/dev/zero of={device} count=1 oflag=direct")
    assert is_zero(read(guest, device))


def test_a_volume_without_a_pv_is_held_until_an_order(pools, guest):
    agent, [disk] = blank_pool(pools)
    storage_class = pools.storage_class(mountOptions=["noatime"], reclaimPolicy="Retain")
    kept, unwanted, released = (pools.block(storage_class) for _ in range(3))
    handles = {claim: pools.handle(claim) for claim in (kept, unwanted, released)}
    write(guest, agent.stage(handles[kept]), b"IS KEPT.")
    loop = guest.run(["losetup", "--find", "--show", agent.stage(handles[unwanted])]).stdout.strip()
    write(guest, loop)
    names = {claim: pools.pv(claim)["metadata"]["name"] for claim in handles}
    pools.cluster.patch("pv", names[kept], {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    pools.cluster.delete("pvc", released)
    pools.wait_for(lambda: (tags := {handle: row["tags"] for handle, row in pools.volumes().items()}) and
                   tags[handles[kept]]["policy"] == "Delete" and tags[handles[released]].get("released"),
                   "the notes")
    agent.stop()
    before = lose_pv(pools, kept)
    for claim in unwanted, released:
        pools.cluster.delete("pv", names[claim], force=True)
    agent.start().wait_for(lambda: agent.metrics().value("diskwarden_pool_holds", reason="no-pv") == 3,
                           "three holds")
    assert len(findings(agent, "fail")) == 3

    [hold] = next(row["holds"] for row in agent.pool()["volumes"] if row["handle"] == handles[unwanted])
    order = shlex.split(remedy_command(hold, 1))[1:]
    assert "still exists" in agent.cli(*order, status=1).stderr
    pools.cluster.delete("pvc", unwanted, force=True)
    assert loop in agent.cli(*order, status=1).stderr
    guest.run(["losetup", "--detach", loop])
    agent.cli(*order)
    pools.wait_for(lambda: handles[unwanted] not in pools.volumes(), "the volume to be erased")
    assert MARK not in disk.read() and [receipt["trigger"] for receipt in agent.json("receipts")] == ["order"]

    planned = agent.json("recover", "--dry-run")["volumes"]
    assert {row["pv"]: row["action"] for row in planned} == \
        {names[kept]: "reserve", names[released]: "retain"}
    assert not pools.cluster.get("pv", names[kept])
    assert agent.json("recover")["volumes"] == planned and "lacks its PV" in agent.cli("recover").stdout
    agent.wait_no_hold()
    pools.cluster.wait_phase("pv", names[released], "Released")
    after = pools.cluster.wait_phase("pv", names[kept], "Available")
    for spec in before["spec"], after["spec"]:
        spec["claimRef"] = spec["claimRef"]["name"]
        spec["csi"]["volumeAttributes"] = spec["csi"]["volumeAttributes"]["pool"]
    assert after["spec"] == before["spec"]
    assert pools.handle(pools.block(storage_class)) not in handles.values()
    assert pools.handle(pools.block(storage_class, name=kept)) == handles[kept]
    assert disk.read().count(b"IS KEPT.") == MiB


@pytest.mark.release
@pytest.mark.parametrize("thin", [False, True], ids=["thick", "thin"])
def test_disks_move_to_a_node_that_has_the_pool_already(pools, guest, thin):
    old, [moved] = blank_pool(pools, thin=thin)
    storage_class = pools.storage_class()
    claim = pools.block(storage_class)
    handle = pools.handle(claim)
    write(guest, old.stage(handle))
    old.unstage(handle)
    old.stop()
    guest.run("vgchange --activate n")
    moved.unplug()
    new, _ = blank_pool(pools, thin=thin)
    moved.plug()
    new.wait_hold("no-pv")
    assert "names it" in new.cli("release", handle, "--wipe", status=1).stderr

    assert [row["action"] for row in new.json("recover")["volumes"]] == ["move"]
    new.wait_no_hold()
    pv = pools.cluster.wait_phase("pv", pools.pv(claim)["metadata"]["name"], "Bound")
    assert pv["metadata"]["labels"] == {NODE_LABEL: new.node.name}
    assert new.node.name in str(pv["spec"]["nodeAffinity"])
    assert pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    pools.cluster.wait_phase("pvc", claim, "Bound")
    pools.grow(claim, 16 * MiB)
    assert read(guest, new.stage(handle)) == MARK * MiB + bytes(8 * MiB)
    new.unstage(handle)
    pools.release(claim)
    assert MARK not in moved.read()
