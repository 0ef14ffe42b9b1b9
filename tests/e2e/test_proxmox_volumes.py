"""The controller against the Proxmox double, with the example's config and privileges."""
import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxmox_support import GIB, UNIT, place, pve_fixture, refused, volid  # noqa: F401
from rig import faults
from rig.proxmox.schema import parse_drive


@pytest.mark.parametrize("old_server", [False, True])
def test_the_life_of_a_volume(pve, old_server):
    pve.cluster.old = old_server
    volume = pve.order(size=UNIT + 1)
    handle = volume["volume_id"]
    assert (handle, volume["capacity_bytes"]) == ("homelab/pve1/local-lvm/vm-9999-pvc-a", GIB)
    assert (volume["accessible_topology"], volume["volume_context"]) == ([place("pve1")], pve.site.parameters)
    assert pve.order(size=UNIT + 1) == volume
    refused("ALREADY_EXISTS", pve.order, size=2 * GIB)
    refused("ALREADY_EXISTS", pve.order, limit=UNIT)

    context = pve.attach(handle, context=volume["volume_context"])
    assert pve.attach(handle) == context
    # The old driver works the path out from the slot alone.
    wwn = "0x" + b"PVC-ID01".hex()
    assert (context["DevicePath"], context["lun"]) == (f"/dev/disk/by-id/wwn-{wwn}", "1")
    assert parse_drive(pve.vm.config["scsi1"]) == {
        "file": volid(handle), "wwn": wwn, "serial": context["serial"], "size": "1G", "backup": "0",
        "ssd": "1", "replicate": "0", "iothread": "1", "cache": "writethrough", "discard": "on"}
    assert pve.listed() == {handle: ["node-1"]}
    assert pve.expand(handle, 2 * GIB) == pve.expand(handle, GIB) == pve.behind(handle).size == 2 * GIB
    assert pve.site.notes() == []

    for operation in pve.detach, pve.detach, pve.delete, pve.delete, pve.detach:
        operation(handle)
    assert pve.site.leftovers() == []
    refused("NOT_FOUND", pve.attach, handle)
    refused("NOT_FOUND", pve.expand, handle, GIB)


def test_class_parameters(pve):
    volume = pve.order(ssd="1", aio="Native", cache=" none", backup="Yes", iothread="false", diskIOPS="500",
                       diskMBps="80", blockSize="4096", colour="red")
    assert volume["volume_context"] == {
        "storage": "local-lvm", "ssd": "true", "aio": "native", "cache": "none", "backup": "true",
        "iothread": "false", "diskIOPS": "500", "diskMBps": "80", "blockSize": "4096"}
    pve.attach(volume["volume_id"], context=volume["volume_context"])
    assert parse_drive(pve.vm.config["scsi1"]).items() >= {
        "aio": "native", "backup": "1", "iothread": "0", "iops_rd": "500", "iops_wr": "500",
        "mbps_rd": "80", "mbps_wr": "80"}.items()
    for key, value in [("cache", "none,file=local-lvm:vm-101-disk-0"), ("storage", "../x"), ("storage", ""),
                       ("diskIOPS", "1,ro=1"), ("ssd", "maybe"), ("blockSize", "4000"),
                       ("replicate", "true")]:
        assert key in refused("INVALID_ARGUMENT", pve.order, "pvc-b", **{key: value})
    refused("INVALID_ARGUMENT", pve.attach, volume["volume_id"], context={"cache": "none,ro=1"})
    assert len(pve.site.volumes()) == 1


def test_kinds_of_storage(pve):
    pve.cluster.add_storage("files", "dir")
    pve.cluster.add_storage("nas", "nfs", nodes="pve2")
    pve.cluster.add_storage("smb", "cifs")
    assert pve.create(storage="files") == "homelab/pve1/files/9999/vm-9999-pvc-a.raw"
    shared = pve.order(storage="ceph")
    assert shared["volume_id"] == "homelab//ceph/vm-9999-pvc-a"
    assert shared["accessible_topology"] == [place(None)]
    limited = pve.order(storage="nas", storageFormat="qcow2", places=[place("pve1"), place("pve2")])
    handle = limited["volume_id"]
    assert handle == "homelab//nas/9999/vm-9999-pvc-a.qcow2"
    assert limited["accessible_topology"] == [place("pve2")]
    refused("FAILED_PRECONDITION", pve.attach, handle)
    pve.attach(handle, "node-3")
    assert pve.listed()[handle] == ["node-3"]
    assert "cifs" in refused("INVALID_ARGUMENT", pve.order, storage="smb")
    for storage in "local", "missing", "nas":
        assert storage in refused("RESOURCE_EXHAUSTED", pve.order, storage=storage)
    refused("RESOURCE_EXHAUSTED", pve.order, places=[place("pve1", "elsewhere")])
    pve.detach(handle, "")
    for handle in pve.site.volumes():
        pve.delete(handle)
    assert pve.site.leftovers() == []


def test_a_storage_that_is_broken_on_one_member_works_on_the_others(pve):
    pve.cluster.storages["local-lvm"].broken_on.add("pve2")
    pve.cluster.storages["ceph"].broken_on.add("pve1")
    handles = [pve.create(storage=name, places=[place("pve1"), place("pve2")])
               for name in ("local-lvm", "ceph")]
    assert sorted(pve.listed()) == sorted(handles)
    assert pve.call("GetCapacity")["available_capacity"] > 0


def test_capacity_and_a_full_storage(pve):
    pve.cluster.storages["local-lvm"].total = GIB

    def capacity(zone, storage="local-lvm"):
        return pve.call("GetCapacity", parameters={"storage": storage},
                        accessible_topology=place(zone))["available_capacity"]

    handle = pve.create()
    assert [capacity("pve1"), capacity("pve2"), capacity("pve9"), capacity("pve1", "no")] == [UNIT, GIB, 0, 0]
    assert "512M free" in refused("RESOURCE_EXHAUSTED", pve.expand, handle, 2 * GIB)
    other = pve.create("pvc-b")
    refused("RESOURCE_EXHAUSTED", pve.create, "pvc-c")
    pve.attach(handle)
    refused("RESOURCE_EXHAUSTED", pve.expand, handle, GIB)
    pve.delete(other)
    assert pve.expand(handle, GIB) == GIB


def test_nothing_is_written_to_a_full_ceph_pool(pve):
    pve.cluster.add_storage("ceph", "rbd", total=UNIT)
    handle = pve.create(storage="ceph")
    assert pve.create(storage="ceph") == handle
    assert "is full" in refused("RESOURCE_EXHAUSTED", pve.create, "pvc-b", storage="ceph")
    pve.attach(handle)
    pve.detach(handle)
    pve.delete(handle)
    assert pve.site.leftovers() == []


def test_growth_of_a_detached_volume_waits_and_outlasts_the_controller(pve):
    handle, other = pve.create(), pve.create("pvc-b")
    assert [pve.expand(handle, size) for size in (GIB, 2 * GIB, GIB)] == [GIB, 2 * GIB, 2 * GIB]
    assert (pve.behind(handle).size, len(pve.site.notes())) == (UNIT, 1)
    entries = pve.call("ListVolumes")["entries"]
    assert sorted(entry["volume"]["capacity_bytes"] for entry in entries) == [UNIT, 2 * GIB]
    pve.controller.kill()
    pve.controller.start()
    pve.attach(handle)
    assert (pve.behind(handle).size, pve.behind(other).size, pve.site.notes()) == (2 * GIB, UNIT, [])
    pve.expand(other, GIB)
    pve.delete(other)
    assert pve.site.notes() == []


def test_growth_is_not_lost_to_an_attachment_at_the_same_time(pve):
    handle, replica = pve.create(), pve.replica()
    pve.faults.on("POST", "/content", faults.hook(lambda _: replica.attach(handle)))
    assert pve.expand(handle, GIB) == pve.behind(handle).size == GIB
    assert pve.site.notes() == []


def test_the_old_drivers_attachments_and_attributes(pve):
    handle, volume = pve.site.old_volume("pvc-old")
    context = pve.site.old_attachment(volume, 7)
    before = pve.vm.digest
    assert pve.attach(handle) == pve.attach(handle, "node-1/101") == context and pve.vm.digest == before
    for attributes, backup in [({"ssd": "true", "cache": "none"}, "0"),
                               ({"ssd": "1", "backup": "1", "iothread": "1", "replicate": "0", "iops_rd": "9",
                                 "resizeRequired": "1", "resizeSizeBytes": str(2 * GIB)}, "1")]:
        pve.detach(handle, "node-1/101")
        pve.attach(handle, context={**attributes, "storage.kubernetes.io/csiProvisionerIdentity": "1-2-x"})
        assert parse_drive(pve.vm.config["scsi1"]).items() >= {"ssd": "1", "backup": backup}.items()
    assert volume.size == 2 * GIB
    replicated = handle.replace("/pve1/", "//")
    assert "replicated" in refused("FAILED_PRECONDITION", pve.delete, replicated)
    pve.detach(replicated)
    assert pve.holders(handle) == []


def test_a_lost_attachment_shows_in_the_list_and_is_repaired(pve):
    handles = [pve.create(f"pvc-{n}") for n in range(3)]
    pve.attach(handles[0])
    pve.faults.requests.clear()
    assert pve.listed() == {handles[0]: ["node-1"], handles[1]: [], handles[2]: []}
    # The cluster, two local storages, a shared one with its settings, and three VMs.
    assert len(pve.faults.requests) == 8
    pve.vm.pull("scsi1")
    assert pve.listed()[handles[0]] == []
    pve.attach(handles[0], "other-name/101")
    pve.cluster.down.add("pve2")
    assert pve.listed()[handles[0]] == ["other-name/101"]
    pve.vm.config["smbios1"] = f"base64=1,serial={base64.b64encode(b'h=worker;i=101').decode()}"
    assert pve.replica().listed()[handles[0]] == ["worker/101"]


def test_many_at_once_from_two_replicas_up_to_the_last_slot(pve):
    replicas = [pve, pve.replica()]
    assert replicas[0].controller is not replicas[1].controller
    with ThreadPoolExecutor(20) as pool:
        made = list(pool.map(lambda n: replicas[n % 2].create(f"pvc-{n // 2}"), range(62)))[::2]
        assert len(pve.site.volumes()) == 31
        contexts = list(pool.map(lambda handle: pve.attach(handle), made[:30]))
    assert sorted(int(context["lun"]) for context in contexts) == list(range(1, 31))
    refused("RESOURCE_EXHAUSTED", pve.attach, made[30])
    assert pve.site.notes() == []


@pytest.mark.parametrize("old_server", [False, True])
def test_a_change_by_someone_else_is_not_overwritten(pve, old_server):
    pve.cluster.old = old_server
    handle, (_, theirs) = pve.create(), pve.site.old_volume("theirs")
    pve.faults.on("POST", "/config", faults.hook(lambda _: pve.site.old_attachment(theirs, 1)))
    assert pve.attach(handle)["lun"] == "2" and pve.vm.slot_of(theirs.volid) == "scsi1"


def test_locks(pve):
    handle = pve.create()
    pve.vm.config["lock"] = "backup"
    assert "locked (backup)" in refused("UNAVAILABLE", pve.attach, handle)
    del pve.vm.config["lock"]
    pve.cluster.lock_seconds = 0.01
    pve.vm.file_lock.acquire()
    pve.faults.at(2, faults.hook(lambda _: pve.vm.file_lock.release()),
                  when=lambda request: request.path.endswith("/config"))
    pve.attach(handle)
    pve.vm.config["protection"] = 1
    assert "protection" in refused("FAILED_PRECONDITION", pve.detach, handle)
    assert pve.holders(handle) == [101]


def test_pending_changes(pve):
    handle = pve.create()
    pve.vm.broken = True
    assert "hotplug problem" in refused("UNAVAILABLE", pve.attach, handle)
    pve.vm.broken, pve.vm.config["hotplug"] = False, "network"
    assert "hotplug must include disk" in refused("UNAVAILABLE", pve.attach, handle)
    assert pve.site.leftovers() == [handle]
    pve.vm.running = False
    pve.attach(handle)
    pve.vm.running, pve.vm.busy, pve.vm.config["hotplug"] = True, True, "disk"
    assert "still busy" in refused("UNAVAILABLE", pve.detach, handle)
    refused("FAILED_PRECONDITION", pve.attach, handle, "node-2")
    pve.vm.config["scsihw"] = "lsi"
    assert "virtio-scsi" in refused("FAILED_PRECONDITION", pve.attach, pve.create("pvc-b"))


def test_migrated_and_deleted_vms(pve):
    handle = pve.create(storage="ceph")
    pve.faults.on("GET", "/101/pending", faults.hook(lambda _: setattr(pve.vm, "member", "pve2")))
    pve.attach(handle, "node-1/101")
    pve.faults.on("GET", "/101/pending", faults.hook(lambda _: setattr(pve.vm, "member", "pve1")))
    refused("FAILED_PRECONDITION", pve.delete, handle)
    del pve.cluster.vms[101]
    pve.detach(handle)
    pve.attach(handle, "node-2")
    pve.detach(handle, "node-1/101")
    assert pve.holders(handle) == [102]
    refused("NOT_FOUND", pve.attach, handle, "node-1/101")


def test_an_attachment_that_timed_out_can_be_undone(pve):
    pve.configure("  region:", "  timeout: 3s\n  region:")
    handle = pve.create()
    pve.faults.on("POST", "/config", faults.time_out)
    assert "in time" in refused("UNAVAILABLE", pve.attach, handle)
    pve.detach(handle)
    assert pve.site.leftovers() == [handle]
