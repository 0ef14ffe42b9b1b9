"""Guests that hang, slots that fail, images that are damaged and Nodes that are deleted."""
import pytest

import rig
from control_support import NODE_ID, serve  # noqa: F401
from proxmox_support import GIB, known_fixture, place, pve_fixture, refused, volid  # noqa: F401
from rig import faults


@pytest.mark.parametrize("replica", [False, True])
def test_an_attach_after_a_failed_detach_gives_the_guest_the_disk_for_good(pve, replica):
    handle = pve.create()
    pve.attach(handle)
    pve.vm.busy = True
    assert "still busy" in refused("UNAVAILABLE", pve.detach, handle)
    assert not pve.vm.sees(volid(handle)) and pve.listed() == {handle: []}
    context = (pve.replica() if replica else pve).attach(handle)
    pve.vm.wake()
    assert pve.vm.sees(volid(handle)) and pve.vm.slot_of(volid(handle)) == f"scsi{context['lun']}"
    assert pve.listed() == {handle: ["node-1"]} and not pve.vm.leaving


def test_no_disk_goes_on_a_controller_that_the_guest_has_yet_to_release(pve):
    first, second = pve.create(), pve.create("pvc-b")
    pve.attach(first)
    pve.vm.busy = True
    refused("UNAVAILABLE", pve.detach, first)
    pve.detach(first)
    pve.attach(second)
    pve.vm.wake()
    assert pve.vm.sees(volid(second))


def test_a_removal_that_waits_for_the_next_start_is_taken_back(pve):
    handle = pve.create()
    context = pve.attach(handle)
    pve.vm.config["hotplug"] = "network"
    refused("UNAVAILABLE", pve.detach, handle)
    assert pve.attach(handle) == context and not pve.vm.leaving


def test_slots_that_refuse_a_disk_are_passed_over(pve):
    handles = [pve.create(f"pvc-{n}") for n in range(2)]
    pve.vm.refusals = {"scsi1": "adding drive failed"}
    assert pve.attach(handles[0])["lun"] == "2"
    pve.vm.refusals = dict.fromkeys(["scsi1", "scsi3", "scsi4", "scsi5", "scsi6"], "Duplicate ID")
    assert "Duplicate ID" in refused("UNAVAILABLE", pve.attach, handles[1])
    assert pve.attach(handles[1])["lun"] == "7"
    assert not pve.vm.pending and pve.site.notes() == []


def test_a_hot_plug_that_may_have_worked_is_not_tried_in_another_slot(pve):
    handle = pve.create()
    pve.vm.refusals = {"scsi1": "VM 101 qmp command 'device_add' failed - timeout after 51 retries"}
    refused("UNAVAILABLE", pve.attach, handle)
    pve.vm.refusals = {}
    assert pve.attach(handle)["lun"] == "1"


@pytest.fixture(name="images")
def images_fixture(pve):
    """The handles of a damaged image and of a sound one beside it."""
    pve.cluster.add_storage("files", "dir")
    pve.site.parameters = {"storage": "files", "storageFormat": "qcow2"}
    damaged, sound = pve.create("pvc-damaged"), pve.create("pvc-sound")
    pve.behind(damaged).damaged = True
    return damaged, sound


def test_a_damaged_image_stalls_only_its_own_volume(pve, images):
    damaged, sound = images
    new = pve.create("pvc-new")
    assert pve.create("pvc-new") == new
    assert "pvc-damaged.qcow2" in refused("UNAVAILABLE", pve.expand, sound, GIB)
    pve.attach(sound)
    refused("FAILED_PRECONDITION", pve.attach, sound, "node-2")
    refused("FAILED_PRECONDITION", pve.delete, sound)
    assert pve.expand(sound, GIB) == pve.behind(sound).size == GIB
    assert "Could not open" in refused("UNAVAILABLE", pve.attach, damaged)
    assert pve.listed() == {damaged: [], sound: ["node-1"]}
    statuses = [pve.call("ControllerGetVolume", volume_id=handle)["status"] for handle in images]
    assert [status["volume_condition"].get("abnormal", False) for status in statuses] == [True, False]
    pve.detach(sound)
    for handle in sound, sound, damaged, new:
        pve.delete(handle)
    assert pve.site.leftovers() == []


def test_a_note_beside_a_damaged_image_goes_with_its_detachment(pve, images):
    damaged, sound = images
    pve.behind(damaged).damaged = False
    pve.faults.on("POST", "/config", faults.bad_gateway)
    refused("UNAVAILABLE", pve.attach, sound)
    pve.behind(damaged).damaged = True
    assert pve.site.notes()
    pve.detach(sound)
    assert pve.site.notes() == []


def test_a_damaged_image_that_is_not_listed_is_deleted_unless_attached(pve, images):
    damaged, sound = images
    pve.cluster.old = True
    pve.vm.config["virtio1"] = volid(damaged)
    refused("FAILED_PRECONDITION", pve.delete, damaged)
    del pve.vm.config["virtio1"]
    pve.delete(damaged)
    assert pve.site.leftovers() == [sound]


@pytest.mark.parametrize("then", ["deleted", "deleted, with a namesake", "replaced"])
@pytest.mark.parametrize("attached_by", ["us", "the old driver"])
def test_a_volume_is_detached_from_the_vm_that_its_node_was(known, node, then, attached_by):
    node.cluster.patch("node", node.name, {"spec": known.site.node_spec})
    handle, volume = known.site.old_volume("pvc-a")
    if attached_by == "the old driver":
        known.site.old_attachment(volume, 1)
    known.attach(handle)
    node.cluster.delete("node", node.name)
    if then == "replaced":
        node.cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name},
                             "spec": {"providerID": "proxmox://homelab/102"}})
    elif then != "deleted":
        known.cluster.add_vm(104, node.name)
    replica = known.replica(**known.options)
    for _ in range(2):
        replica.detach(handle)
    assert known.site.leftovers() == [handle]


def test_an_adopted_attachment_outlasts_its_node_and_the_controller(serve):  # noqa: F811
    csi = serve("proxmox")
    csi.site.vm.name = "k8s-w1"
    handle, volume = csi.site.old_volume("pvc-a")
    pv = csi.make("PersistentVolume", spec={"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                                            "csi": {"driver": csi.driver, "volumeHandle": handle}})
    attachment = csi.attachment(csi.cluster.get("pv", pv))
    csi.cluster.patch("volumeattachment", attachment, {"metadata": {
        "annotations": {NODE_ID: csi.node_name}, "finalizers": [f"external-attacher/{csi.dashed}"]}})
    csi.cluster.patch("volumeattachment", f"{attachment}/status", {"status": {
        "attached": True, "attachmentMetadata": csi.site.old_attachment(volume, 1)}})
    csi.start()
    rig.wait_for(csi.site.notes, "a note about the node")
    csi.controller.kill()
    for kind in "csinode", "node":
        csi.cluster.delete(kind, csi.node_name)
    csi.expire_leases()
    csi.controller.start()
    csi.detach(attachment)
    assert csi.site.leftovers() == [handle]


def test_a_deleted_node_does_not_take_a_volume_from_its_successor(known, node):
    """The id of its VM has been given out again."""
    node.cluster.patch("node", node.name, {"spec": known.site.node_spec})
    handle = known.create()
    known.attach(handle)
    node.cluster.delete("node", node.name)
    known.cluster.add_vm(101, "successor")
    known.attach(handle, "successor")
    refused("FAILED_PRECONDITION", known.detach, handle)
    assert known.holders(handle) == [101]


def test_labels_that_match_no_cluster_are_named_beside_those_that_would(pve):
    said = refused("RESOURCE_EXHAUSTED", pve.order, places=[place("pve1", "region-1")])
    assert "region region-1" in said and "only for homelab" in said
    said = refused("RESOURCE_EXHAUSTED", pve.order, places=[place("zone-a")])
    assert "is on pve1, pve2" in said and "zone zone-a" in said
    assert not pve.call("GetCapacity", accessible_topology=place("pve1", "far")).get("available_capacity")
