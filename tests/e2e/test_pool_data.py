"""No volume of a pool shows what it did not write, and none is lost or left unerased."""
import time

import pytest

import rig
from pool_support import MARK, OLD, blank_pool, is_zero, pools, read, used_group, write
from rig import MiB, faults
from rig.csi import CsiError
from rig.pool import lvm
from rig.pool.node import selecting

__all__ = ["pools"]
SECRET = {"csi.storage.k8s.io/node-stage-secret-name": "key",
          "csi.storage.k8s.io/node-stage-secret-namespace": "default"}
RETAIN, DELETE = ({"spec": {"persistentVolumeReclaimPolicy": policy}} for policy in ("Retain", "Delete"))


def claim_all(pools, agent, storage_class, growth=0):
    """Takes the pool's room with three claims, apart from `growth`. Returns {claim: its staged device}."""
    room = agent.room() - growth
    third = room // (12 * MiB) * 4 * MiB
    claims = [pools.block(storage_class, size) for size in (third, third, room - 2 * third)]
    return {claim: agent.stage(pools.handle(claim)) for claim in claims}


def give_up(pools, agent, claims):
    for claim in claims:
        agent.unstage(pools.handle(claim))
    pools.release(*claims)


@pytest.mark.parametrize("thin", [False, True], ids=["thick", "thin"])
def test_neither_old_data_nor_an_earlier_tenants_is_found(pools, guest, thin):
    """The disk ignores discards, and the group is shared with a volume of the host's."""
    disk = used_group(guest, discard="keeps-data")
    guest.run("lvcreate --yes --name swap --size 8m --zero n data")
    write(guest, "/dev/data/swap", b"THE HOST")
    agent = pools.add_node({"fast": {"volumeGroup": "data", "thin": thin}})
    storage_class, room = pools.storage_class(), agent.wait_for(agent.room, "room")

    first = claim_all(pools, agent, storage_class)
    assert agent.room() == 0
    for device in first.values():
        assert is_zero(read(guest, device))
        write(guest, device)
    names = {f"default/{claim}": pools.pv(claim)["metadata"]["name"] for claim in first}
    give_up(pools, agent, first)
    assert MARK not in disk.read() and not pools.volumes()
    receipts = agent.json("receipts")
    assert {receipt["claim"]: receipt["pv"] for receipt in receipts} == names
    assert all(receipt["verification"]["bytes"] and receipt["trigger"] == "released" for receipt in receipts)

    # Someone else uses the free space meanwhile.
    if not thin:
        guest.run("lvcreate --yes --name scratch --extents 100%FREE data")
        write(guest, "/dev/data/scratch", OLD)
        guest.run("lvremove --force data/scratch")
    agent.wait_for(lambda: agent.room() == room, "all the room to be back")
    second = claim_all(pools, agent, storage_class, growth=24 * MiB)
    for claim, device in list(second.items())[:2]:
        size = len(read(guest, device))
        write(guest, device, b"NEW DATA", MiB)
        pools.grow(claim, size + 12 * MiB)
        content = read(guest, device)
        assert len(content) == size + 12 * MiB and content.rstrip(b"\0") == b"NEW DATA" * (MiB // 8)
    # A thin volume gets a block for a small write, and must not see the rest of that.
    *_, last = second.values()
    guest.run(f"for at in 1 900 5000 9000; do echo x | dd of={last} bs=512 seek=$at conv=fsync; done")
    assert read(guest, last).replace(b"\0", b"") == b"x\n" * 4
    assert read(guest, "/dev/data/swap") == b"THE HOST" * MiB


@pytest.mark.parametrize("thin", [False, pytest.param(True, marks=pytest.mark.release)],
                         ids=["thick", "thin"])
def test_data_that_the_test_for_a_blank_disk_misses_is_not_shown(pools, guest, thin):
    disk, full = guest.add_disk("scsi", 128 * MiB), guest.add_disk("scsi", 128 * MiB)
    for at in range(50, 120, 10):
        disk.write(OLD * 64, at * MiB + 133 * 1024)
    full.fill()
    before = full.read()
    agent = pools.add_node({"fast": {**selecting(disk, full), "thin": thin}}).wait_disks(1)
    device = agent.stage(pools.handle(pools.block(pools.storage_class(), agent.room())))
    guest.run(f"seq 0 512 $(($(blockdev --getsz {device}) - 1)) | sed -n 1,40p | "
              f"xargs -I@ dd if=/dev/zero of={device} count=1 seek=@ oflag=direct status=none")
    assert is_zero(read(guest, device))
    agent.wait_log(f"not enrolling {full.device}")
    assert full.read() == before


def test_a_new_volume_is_not_staged_before_it_is_zeroed(pools, guest):
    disk = used_group(guest)
    agent = pools.add_node({"fast": {"volumeGroup": "data"}})
    with lvm.gate(guest) as commands:
        commands.at(1, faults.hang_up, times=1000, when=lambda command: "--deltag" in command.path)
        handle = pools.handle(pools.block(pools.storage_class()))
        assert "cannot be zeroed" in agent.wait_hold("wipe-failed")["message"]
        with pytest.raises(CsiError, match="UNAVAILABLE"):
            agent.stage(handle)
    agent.kill()
    disk.write(OLD * MiB, MiB)
    device = agent.start().stage(handle)
    assert is_zero(read(guest, device))
    write(guest, device)
    agent.unstage(handle)
    assert read(guest, agent.restart().stage(handle)) == MARK * MiB


@pytest.mark.release
def test_retain_keeps_a_volume_and_stops_an_erasure(pools, guest):
    agent, [disk] = blank_pool(pools, wipeMethod="zero", wipeRateLimit="2Mi")
    claim = pools.block(pools.storage_class(reclaimPolicy="Retain"), 24 * MiB)
    name, handle = pools.pv(claim)["metadata"]["name"], pools.handle(claim)
    write(guest, agent.stage(handle))
    agent.unstage(handle)
    pools.cluster.delete("pvc", claim)
    pools.wait_for(lambda: pools.volumes()[handle]["tags"].get("released"), "the volume to note the release")
    assert [volume["state"] for volume in agent.pool()["volumes"]] == ["retained"]
    assert "names it" in agent.cli("release", name, "--wipe", status=1).stderr
    assert disk.read().count(MARK) == 3 * MiB

    pools.cluster.patch("pv", name, DELETE)
    pools.wait_for(lambda: disk.read().count(MARK) < 2.75 * MiB, "the erasure to begin")
    pools.cluster.patch("pv", name, RETAIN)
    agent.wait_hold("half-erased")
    left = disk.read().count(MARK)
    rig.holds_for(lambda: disk.read().count(MARK) == left > 0, "the erasure to have stopped")
    with pytest.raises(CsiError, match="NOT_FOUND.*erased"):
        agent.stage(handle)

    agent.configure({"pools": {"fast": selecting(disk)}})
    pools.cluster.patch("pv", name, DELETE)
    pools.wait_for(lambda: not pools.cluster.get("pv", name), "the PV to go")
    assert MARK not in disk.read() and not pools.volumes()


def test_nothing_is_erased_that_is_in_use_or_that_another_pv_names(pools, guest):
    agent, [disk] = blank_pool(pools)
    storage_class = pools.storage_class()
    used, shared = pools.block(storage_class), pools.block(storage_class)
    for claim in used, shared:
        device = agent.stage(pools.handle(claim))
        write(guest, device)
        if claim == used:
            loop = guest.run(["losetup", "--find", "--show", device]).stdout.strip()
    names, spec = [pools.pv(claim)["metadata"]["name"] for claim in (used, shared)], pools.pv(shared)["spec"]
    del spec["claimRef"]
    spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] = ["elsewhere"]
    pools.cluster.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "twin"},
                          "spec": spec})
    for claim in used, shared:
        pools.cluster.delete("pvc", claim)
    pools.wait_event(names[0], "VolumeFailedDelete", loop)
    pools.wait_event(names[1], "VolumeFailedDelete", "PV twin names the same volume")
    assert disk.read().count(MARK) == 2 * MiB
    assert not any("state" in row["tags"] for row in pools.volumes().values())

    guest.run(["losetup", "--detach", loop])
    pools.cluster.delete("pv", "twin")
    pools.wait_for(lambda: not any(pools.cluster.get("pv", name) for name in names), "the PVs to go")
    assert MARK not in disk.read()


def test_a_claim_that_is_restored_while_its_volume_waits_keeps_it(pools, guest):
    agent, [disk] = blank_pool(pools)
    storage_class = pools.storage_class()
    claim = pools.block(storage_class)
    name, handle = pools.pv(claim)["metadata"]["name"], pools.handle(claim)
    write(guest, agent.stage(handle))
    agent.unstage(handle)

    def restore(_):
        pools.block(storage_class, name=claim, volumeName=name)

    with lvm.gate(guest) as commands:
        commands.at(1, faults.hook(restore), when=lambda command: "--activate y" in command.path)
        pools.cluster.delete("pvc", claim)
        pools.wait_event(name, "VolumeFailedDelete", "still exists")
    assert read(guest, agent.stage(handle)) == MARK * MiB
    agent.wait_no_hold()


@pytest.mark.release
def test_a_volume_that_was_copied_is_not_said_to_be_overwritten(pools, guest):
    """The kernel would send those writes to other blocks."""
    agent, _ = blank_pool(pools, thin=True, size=192 * MiB, disk_options={"discard": "keeps-data"})
    storage_class = pools.storage_class(SECRET)
    source = pools.block(storage_class)
    agent.stage(pools.handle(source), {"encryption-passphrase": "s3cret"})
    agent.unstage(pools.handle(source))
    copy = pools.block(storage_class, dataSource={"kind": "PersistentVolumeClaim", "name": source})
    handle = pools.handle(copy)
    assert pools.volumes()[handle]["tags"]["secret"] == "default/key"
    pools.release(copy, source)
    assert [(receipt["method"], receipt.get("keyErased")) for receipt in agent.json("receipts")] == \
        [("discard", False)] * 2


def test_an_encrypted_volume_has_its_size_and_is_erased_by_its_header(pools, guest):
    agent, [disk] = blank_pool(pools)
    claim = pools.block(pools.storage_class(SECRET), 32 * MiB)
    forger = pools.block(pools.storage_class(), 32 * MiB)
    with pytest.raises(CsiError, match="default/key has no key encryption-passphrase"):
        agent.stage(pools.handle(claim), {"password": "s3cret"})
    device = agent.stage(pools.handle(claim), {"encryption-passphrase": "s3cret"})
    write(guest, device)
    assert read(guest, device) == MARK * 4 * MiB and MARK not in disk.read()

    # A tenant's own header says nothing of the bytes after it.
    plain = agent.stage(pools.handle(forger))
    write(guest, plain)
    guest.run(["dd", f"if={pools.volumes()[pools.handle(claim)]['path']}", f"of={plain}", "bs=1M", "count=1",
               "conv=fsync"])
    give_up(pools, agent, [claim, forger])
    assert MARK not in disk.read() and b"LUKS\xba\xbe" not in disk.read()
    assert b"SKUL\xba\xbe" not in disk.read()
    assert {row["claim"]: (row["bytes"], row.get("keyErased")) for row in agent.json("receipts")} == \
        {f"default/{claim}": (16 * MiB, True), f"default/{forger}": (32 * MiB, None)}
    assert "s3cret" not in agent.logs()


@pytest.mark.release
def test_a_tenants_group_with_the_pools_name_disturbs_nothing(pools, guest):
    theirs = guest.add_disk("scsi", 24 * MiB)
    guest.run(f"""
        vgcreate data {theirs.device}
        lvcreate --name vol-pvc-forged --size 8m --activate n --zero n data \\
            --addtag diskwarden.version=1 --addtag diskwarden.kind=vol --addtag diskwarden.order=wipe
        udevadm settle; vgchange --activate n data
    """)
    (guest.exchange / "image").write_bytes(theirs.read())
    theirs.unplug()
    used_group(guest)
    agent, storage_class = pools.add_node({"fast": {"volumeGroup": "data"}}), pools.storage_class()
    tenant = pools.block(storage_class, 24 * MiB)
    handle = pools.handle(tenant)
    device = agent.stage(handle)
    # As the kubelet does. udev then finds the tenant's group, and activates it.
    guest.run(f"dd if=/opt/exchange/image of={device} bs=1M conv=fsync")
    loop = guest.run(["losetup", "--find", "--show", pools.volumes()[handle]["path"]]).stdout.strip()
    guest.wait_for(f"ls -l /dev/disk/by-id | grep 'lvm-pv-uuid.*{loop[5:]}'")
    guest.run(["vgchange", "--activate=y", f"--devices={loop}", "data"])

    agent.restart()
    other = pools.block(storage_class)
    assert is_zero(read(guest, agent.stage(pools.handle(other))))
    pools.grow(other, 16 * MiB)
    assert {row["claim"] for row in agent.pool()["volumes"]} == {f"default/{tenant}", f"default/{other}"}
    assert agent.pool()["state"] == "ready"

    guest.run(["losetup", "--detach", loop])
    give_up(pools, agent, [tenant, other])
    assert not pools.volumes()
    assert not guest.run("losetup --list; dmsetup ls | grep -v 'No devices' || true").stdout


def test_a_pools_disk_is_no_local_volume_and_is_not_wiped_by_hand(pools, guest):
    agent, [disk] = blank_pool(pools)
    handle = pools.handle(pools.block(pools.storage_class()))
    write(guest, agent.stage(handle))
    path = pools.volumes()[handle]["path"]
    assert "belongs to a pool" in agent.cli("wipe", path, "--yes", status=1).stderr
    agent.unstage(handle)
    agent.stop()
    by_hand = "wipe", disk.device, "--yes", "--standalone"
    assert "belongs to a pool" in agent.cli(*by_hand, status=1).stderr
    with lvm.gate(guest) as commands:
        commands.at(1, faults.hang_up)
        assert "LVM cannot be asked" in agent.cli(*by_hand, status=1).stderr

    contested = guest.add_disk("scsi", 32 * MiB)
    agent.configure({"pools": {"fast": selecting(disk, contested)}},
                    classes={agent.storage_class: {"unknownData": "wipe", **selecting(contested)}})
    agent.link("a", disk)
    agent.start().wait_log("both select it")

    def holder():
        return [volume.get("hold", {}).get("holder") for volume in agent.json("list")["volumes"]]

    agent.wait_for(lambda: holder() == ["it belongs to the pool fast"], "the entry to be held")

    # It comes back before the pool has read it again.
    disk.unplug()
    agent.wait_hold("missing-disk")
    disk.plug()
    agent.wait_no_hold()
    assert read(guest, agent.stage(handle)) == MARK * MiB
    assert not agent.node.pvs() and contested.is_zeroed()


@pytest.mark.release
def test_a_group_on_a_local_pv_is_not_the_pool(pools, guest):
    """Its tenant could otherwise have other claims' volumes made on its disk."""
    disk = guest.add_disk("scsi", 64 * MiB)
    agent = pools.add_node({"fast": {"volumeGroup": "data"}}, start=False)
    agent.configure(classes={agent.storage_class: {}})
    agent.link("a", disk)
    agent.node.claim(agent.start().wait_pv("a"))
    guest.run(["vgcreate", "data", disk.device])
    agent.wait_for(lambda: "volume of a storage class" in agent.pool().get("note", ""),
                   "the disk to be left out")
    assert agent.pool()["state"] == "absent"


def test_a_group_that_only_bears_the_pools_tag_gets_no_volumes(pools, guest):
    stranger = guest.add_disk("scsi", 256 * MiB)
    guest.run(["vgcreate", "--addtag", "diskwarden.pool=fast", "diskwarden-fast.0", stranger.device])
    guest.settle()
    agent, [disk] = blank_pool(pools)
    assert pools.handle(pools.block(pools.storage_class())) in lvm.volumes(guest, [disk])
    assert agent.room() < disk.size and "diskwarden-fast.0 gets no new volumes" in agent.pool()["note"]


@pytest.mark.release
def test_an_idle_agent_runs_no_lvm_and_asks_for_its_own_objects_only(pools, guest):
    with lvm.gate(guest) as commands:
        agent, _ = blank_pool(pools, thin=True)
        device = agent.stage(pools.handle(pools.block(pools.storage_class())))

        def rests():
            before = len(commands.requests)
            write(guest, device, size=MiB)
            agent.metrics(), agent.json("list")
            time.sleep(7)  # Three scans.
            return len(commands.requests) == before

        assert rests() or rests()
    lists = [event["requestURI"] for event in agent.requests() if event["verb"] in ("list", "watch") and
             event["objectRef"]["resource"] in ("persistentvolumeclaims", "volumesnapshotcontents")]
    assert lists and all(f"node%3D{agent.node.name}" in uri for uri in lists), lists
