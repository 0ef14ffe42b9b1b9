"""What Proxmox would let happen, and the controller must not. The double fails a test in which it does."""
import pytest

from proxmox_support import GIB, UNIT, place, pve_fixture, refused, volid  # noqa: F401
from rig import faults
from rig.csi import CsiError


def at_next(pve, method, path, function):
    """Runs function() when that request comes, and returns a list that then holds its result."""
    results = []
    pve.faults.on(method, path, faults.hook(lambda _: results.append(function())))
    return results


def outcome(operation, *args):
    try:
        operation(*args)
    except CsiError as error:
        return error.code
    return "OK"


def test_an_attached_volume_goes_to_no_other_vm(pve):
    handle = pve.create(storage="ceph")
    pve.attach(handle)
    pve.vm.running = False
    assert "VM 101" in refused("FAILED_PRECONDITION", pve.attach, handle, "node-3")
    assert "/103/config" not in str(pve.faults.requests) and pve.site.notes() == []


def test_an_attached_volume_is_not_deleted(pve):
    handle = pve.create()
    for vm, part, key in [(pve.vm, "config", "virtio3"), (pve.vm, "pending", "scsi9"),
                          (pve.cluster.add_vm(200, "ct", kind="lxc"), "config", "mp0")]:
        getattr(vm, part)[key] = volid(handle)
        assert f"VM {vm.id}" in refused("FAILED_PRECONDITION", pve.delete, handle)
        del getattr(vm, part)[key]
    assert pve.site.leftovers() == [handle]


@pytest.mark.parametrize("operation", ["attach", "delete"])
def test_a_member_that_is_down_may_have_a_shared_volume(pve, operation):
    shared, local = pve.create(storage="ceph"), pve.create()
    pve.attach(shared, "node-3")
    pve.cluster.down.add("pve2")
    assert "cannot tell" in refused("UNAVAILABLE", getattr(pve, operation), shared)
    refused("UNAVAILABLE", pve.detach, shared, "node-3")
    getattr(pve, operation)(local)
    assert pve.holders(shared) == [103]


def test_two_replicas_never_attach_or_delete_at_once(pve):
    """The second replica acts after the first has looked, and before its change arrives."""
    handle, replica = pve.create(), pve.replica()
    seen = at_next(pve, "POST", "/101/config",
                   lambda: [outcome(replica.attach, handle, "node-2"), outcome(replica.delete, handle)])
    pve.attach(handle)
    pve.detach(handle)
    later = at_next(pve, "DELETE", "pvc-a", lambda: outcome(replica.attach, handle))
    pve.delete(handle)
    assert (seen, later, pve.site.leftovers()) == ([["ABORTED"] * 2], ["ABORTED"], [])


def test_a_replica_that_was_overtaken_before_its_note_gives_way(pve):
    handle, replica = pve.create(), pve.replica()
    at_next(pve, "POST", "/content", lambda: replica.attach(handle, "node-2"))
    refused("FAILED_PRECONDITION", pve.attach, handle)
    pve.detach(handle, "node-2")
    at_next(pve, "POST", "/content", lambda: replica.delete(handle))
    refused("NOT_FOUND", pve.attach, handle)
    assert pve.site.leftovers() == []


def test_an_attachment_that_may_yet_land_keeps_others_off(pve):
    handle = pve.create()
    pve.cluster.held.add("qmconfig")
    pve.faults.on("POST", "/101/config", faults.after_effect(faults.refuse(faults.Reply(596))))
    refused("UNAVAILABLE", pve.attach, handle)
    pve.cluster.held.clear()
    pve.faults.on("POST", "/101/config", faults.too_many)
    refused("UNAVAILABLE", pve.attach, handle)
    second = outcome(pve.attach, handle, "node-2")
    pve.cluster.finish_tasks()
    assert (second, pve.holders(handle)) == ("ABORTED", [101])
    pve.detach(handle, "node-1/101")
    pve.attach(handle, "node-2")


def test_without_room_for_a_note_the_later_attachment_is_undone(pve):
    handle, replica = pve.create(), pve.replica()
    pve.cluster.storages["local-lvm"].total = UNIT
    at_next(pve, "POST", "/101/config", lambda: replica.attach(handle, "node-2"))
    refused("FAILED_PRECONDITION", pve.attach, handle)
    assert pve.holders(handle) == [102]
    pve.cluster.harm.remove(f"{volid(handle)} was attached twice")


def test_a_late_attachment_whose_note_was_removed_is_undone(pve):
    handle, replica = pve.create(), pve.replica()
    at_next(pve, "POST", "/101/config", lambda: (replica.detach(handle), replica.attach(handle, "node-2")))
    refused("FAILED_PRECONDITION", pve.attach, handle)
    assert pve.holders(handle) == [102]
    pve.cluster.harm.remove(f"{volid(handle)} was attached twice")


def test_a_volume_whose_volume_group_is_away_is_not_reported_deleted(pve):
    thick = pve.cluster.add_storage("thick", "lvm")
    handle = pve.create(storage="thick")
    thick.broken_on.add("pve1")
    assert "not active" in refused("UNAVAILABLE", pve.delete, handle)
    thick.broken_on.clear()
    pve.delete(handle)
    assert pve.site.leftovers() == []


def test_a_slot_that_is_taken_or_pending_is_passed_over(pve):
    pve.vm.config.update(scsi1="local-lvm:vm-101-disk-1", unused0="local-lvm:vm-101-disk-3")
    pve.vm.pending["scsi2"] = "local-lvm:vm-101-disk-2"
    assert pve.attach(pve.create())["lun"] == "3"


def test_a_vms_own_disk_is_not_deleted(pve):
    storage = pve.cluster.storages["local-lvm"]
    pve.cluster.add_vm(9999, "placeholder")
    for owner, name in (101, "disk-0"), (101, "data"), (555, "disk-0"), (9999, "disk-0"), (9999, "cloudinit"):
        storage.allocate("pve1", owner, f"vm-{owner}-{name}", GIB)
        refused("FAILED_PRECONDITION", pve.delete, f"homelab/pve1/local-lvm/vm-{owner}-{name}")
    storage.allocate("pve1", 555, "vm-555-pvc-imported", GIB)
    for handle in [pve.create(), "homelab/pve1/local-lvm/vm-555-pvc-imported", "nonsense",
                   "homelab/pve1/local-lvm/9999/../vm-101-disk-0"]:
        pve.delete(handle)
    assert len(pve.site.volumes()) == 5


def test_a_drive_that_no_driver_attached_is_left_alone(pve):
    boot = pve.cluster.storages["local-lvm"].allocate("pve1", 101, "vm-101-disk-0", GIB)
    pve.vm.config["scsi0"] = boot.volid
    handle, before = "homelab/pve1/local-lvm/vm-101-disk-0", pve.vm.digest
    refused("FAILED_PRECONDITION", pve.detach, handle)
    refused("FAILED_PRECONDITION", pve.attach, handle)
    refused("FAILED_PRECONDITION", pve.expand, handle, 2 * GIB)
    assert pve.vm.digest == before


def test_a_volume_that_cannot_be_seen_is_not_reported_deleted(pve):
    handle = pve.create()
    for old, new in ("homelab", "other"), ("pve1", "pve9"), ("local-lvm", "renamed"):
        assert new in refused("FAILED_PRECONDITION", pve.delete, handle.replace(old, new))
    pve.site.api.privileges -= {"Datastore.Allocate", "VM.Config.Disk"}
    assert "Datastore.Allocate" in refused("PERMISSION_DENIED", pve.delete, handle)


def test_a_namesake_on_another_member_is_not_attached(pve):
    handle = pve.create()
    pve.cluster.storages["local-lvm"].allocate("pve2", 9999, "vm-9999-pvc-a", GIB)
    assert "pve2" in refused("FAILED_PRECONDITION", pve.attach, handle, "node-3")


def test_a_retry_that_prefers_another_zone_makes_no_second_volume(pve):
    first = pve.create(places=[place("pve1"), place("pve2")])
    assert [pve.create(places=[place("pve2"), place("pve1")])] == [first] == pve.site.volumes()


def test_no_block_volume_on_lvm_that_keeps_deleted_data(pve):
    thick = pve.cluster.add_storage("thick", "lvm")
    assert "saferemove" in refused("FAILED_PRECONDITION", pve.create, storage="thick", fs_type="block")
    pve.create(storage="thick")
    thick.settings["saferemove"] = 1
    pve.create("pvc-b", storage="thick", fs_type="block")


def test_no_block_volume_grows_into_deleted_data(pve):
    thick = pve.cluster.add_storage("thick", "lvm", saferemove=1)
    handle = pve.create(storage="thick", fs_type="block")
    size = pve.expand(handle, 2 * pve.behind(handle).size, "block")
    thick.settings["saferemove"] = 0
    assert "saferemove" in refused("FAILED_PRECONDITION", pve.attach, handle, fs_type="block")
    assert not pve.holders(handle) and pve.behind(handle).size < size
    refused("FAILED_PRECONDITION", pve.expand, handle, 2 * size, "block")
    thick.settings["saferemove"] = 1
    pve.attach(handle, fs_type="block")
    thick.settings["saferemove"] = 0
    for mode in "block", None:
        assert "saferemove" in refused("FAILED_PRECONDITION", pve.expand, handle, 2 * size, mode)
    assert pve.expand(handle, size, "block") == pve.behind(handle).size == size
    assert pve.expand(handle, 2 * size) == pve.behind(handle).size == 2 * size


def test_a_zeroing_that_was_cut_short_blocks_no_later_attachment(pve):
    thick = pve.cluster.add_storage("thick", "lvm", saferemove=1)
    thick.cut_zeroing_short = True
    handle = pve.create(storage="thick")
    for _ in range(2):
        pve.attach(handle)
        pve.detach(handle)
    pve.delete(handle)
    assert not thick.volumes("pve1")


def test_two_vms_of_one_name_are_no_node(pve):
    pve.cluster.add_vm(104, "node-1")
    assert "more than one" in refused("NOT_FOUND", pve.attach, pve.create())


def test_a_node_that_cannot_be_told_detaches_nothing(pve):
    handle = pve.create()
    pve.attach(handle)
    refused("FAILED_PRECONDITION", pve.detach, handle, "vanished")
    assert pve.holders(handle) == [101]
