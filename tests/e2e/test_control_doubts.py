"""Creates whose end is not known, for a claim that changes or goes meanwhile."""
import math

import pytest

import rig
from control_support import MARK, SELECTED_NODE, annotations, finalizers, handle_of, name_of, serve
from controller_support import SITES
from doubts_support import (ZONE, bind_by_hand, cut_off, delayed, is_creation, second_zone, select,
                            wait_released)
from rig import faults
from rig.kube_faults import FaultyApiServer

__all__ = ["serve"]


def watch_volume(csi):
    """The only volume's handle, and a check that this controller has left it alone."""
    [handle] = csi.site.volumes()
    data = csi.site.fill(handle)
    return handle, lambda: handle in csi.site.volumes() and not csi.calls("DeleteVolume") and (
        not data or csi.site.content(handle) == data)


@pytest.mark.parametrize("how", ["forced", "stripped first", "given its volume's name"])
def test_a_claim_that_is_tampered_with_in_mid_create_leaks_nothing(serve, how):
    csi = serve("hetzner").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim()
        reached()
        uid = csi.cluster.get("pvc", claim)["metadata"]["uid"]
        csi.cluster.patch("pvc", claim, {"forced": {}, "stripped first": {"metadata": {"finalizers": None}}}
                          .get(how, {"spec": {"volumeName": f"pvc-{uid}"}}))
        csi.cluster.delete("pvc", claim, force=how == "forced")
    csi.wait_nothing_left()


@pytest.mark.slow
def test_a_claim_from_a_backup_of_etcd_does_not_cost_the_volume_that_it_had_later(serve):
    csi = serve("proxmox")
    storage = csi.site.cluster.add_storage("small", "lvm", total=3 << 30)
    second_zone(csi)
    storage.allocate("pve2", 102, "vm-102-disk-0", 2 << 30)
    late = csi.storage_class({"storage": "small"}, volumeBindingMode="WaitForFirstConsumer")
    claim = csi.claim(late, 2 << 30)
    backup = csi.cluster.snapshot()
    csi.start()
    select(csi, claim, csi.node_name)
    handle = handle_of(csi.pv(claim))
    csi.controller.stop()
    csi.cluster.restore(backup)
    csi.wait_leads(csi.controller.start())
    select(csi, claim, "node-2")
    csi.wait("pvc", claim, lambda item: SELECTED_NODE not in annotations(item), "to lose its node")
    select(csi, claim, csi.node_name)
    assert handle_of(csi.pv(claim)) == handle and not csi.calls("DeleteVolume")


def test_a_deleted_claim_waits_for_the_server_and_says_so(serve):
    csi = serve("proxmox").start()
    csi.site.faults.at(1, faults.after_effect(faults.bad_gateway), when=is_creation)
    csi.site.faults.at(1, faults.bad_gateway, math.inf, lambda _: bool(csi.site.volumes()))
    storage_class = csi.storage_class()
    claim = csi.claim(storage_class)
    csi.wait_event(claim, "ProvisioningFailed")
    csi.cluster.delete("sc", storage_class)
    csi.cluster.delete("pvc", claim)
    csi.wait_event(claim, "ProvisioningCleanupFailed", MARK)
    assert len(csi.site.volumes()) == 1
    csi.site.faults.clear()
    csi.wait_gone("pvc", claim)
    csi.wait_nothing_left()


def test_a_class_that_is_made_anew_in_mid_create_doubles_no_volume(serve):
    csi = serve("proxmox").start()
    csi.site.cluster.add_storage("other", "lvmthin")
    csi.site.faults.at(1, faults.kills(csi.controller)["kill after"], when=is_creation)
    storage_class = csi.storage_class()
    claim = csi.claim(storage_class)
    rig.wait_for(lambda: not csi.controller.process, "the controller to be killed")
    csi.cluster.delete("sc", storage_class)
    csi.storage_class({"storage": "other", "encrypted": "true"}, storage_class)
    csi.expire_leases()
    csi.controller.start()
    csi.wait_event(claim, "ProvisioningFailed", "would encrypt nothing")
    csi.cluster.delete("sc", storage_class)
    csi.storage_class({"storage": "other", "backup": "true"}, storage_class)
    pv = csi.pv(claim)
    assert csi.site.volumes() == [handle_of(pv)] and "/local-lvm/" in handle_of(pv)
    assert pv["spec"]["csi"]["volumeAttributes"].items() >= {"storage": "local-lvm", "backup": "true"}.items()


def test_a_volume_that_has_had_a_pv_is_never_discarded(serve):
    """The finalizer outlives its work if the controller dies and the stock sidecars take over."""
    csi = serve("hetzner").start()
    storage_class = csi.storage_class()
    claims = [csi.claim(storage_class) for _ in range(3)]
    pvs = list(map(csi.pv, claims))
    csi.controller.stop()
    asked = {MARK: f"{csi.driver} {csi.cluster.get('sc', storage_class)['metadata']['uid']} Delete"}
    for claim, pv in zip(claims, pvs):
        csi.cluster.patch("pv", name_of(pv), {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
        marks = [*finalizers(csi.cluster.get("pvc", claim)), MARK]
        csi.cluster.patch("pvc", claim, {"metadata": {"finalizers": marks, "annotations": asked}})
    for claim in claims[1:]:
        csi.cluster.delete("pvc", claim)
    csi.cluster.delete("pv", name_of(pvs[2]), force=True)
    csi.wait_leads(csi.controller.start())
    csi.pv(claims[0])
    for claim in claims[1:]:
        csi.wait_gone("pvc", claim)
    rig.holds_for(lambda: len(csi.site.volumes()) == 3 and not csi.sweeps(), "the volumes stay", 2.5)


def test_a_pv_that_was_made_for_a_deleted_claim_keeps_its_volume(serve):
    csi = serve("hetzner")
    way = csi.enter_context(FaultyApiServer(csi.cluster))
    csi.start(url=way.url)
    csi.cluster.stop_controller_manager()
    way.faults.on("POST", "/persistentvolumes", faults.kills(csi.controller)["kill after"])
    claim = csi.claim(csi.storage_class(reclaimPolicy="Retain"))
    asked = {"volume.kubernetes.io/storage-provisioner": csi.driver}
    csi.cluster.patch("pvc", claim, {"metadata": {"annotations": asked}})
    rig.wait_for(lambda: not csi.controller.process, "the controller to be killed")
    csi.cluster.delete("pvc", claim)
    csi.expire_leases()
    csi.controller.start()
    csi.wait("pvc", claim, lambda item: MARK not in finalizers(item), "to be released")
    rig.holds_for(lambda: csi.site.volumes() == [handle_of(csi.pvs()[0])], "the PV has its volume", 2.5)


# After a restore of etcd, the volume of a claim that is cut off may have been in use for days.

@pytest.mark.parametrize("backend", SITES)
def test_the_volume_of_a_deleted_claim_is_retained_if_its_class_said_so(serve, backend):
    csi = serve(backend)
    storage_class = csi.storage_class(reclaimPolicy="Retain")
    claim = cut_off(csi, storage_class)
    handle, untouched = watch_volume(csi)
    csi.cluster.delete("sc", storage_class)
    csi.cluster.delete("pvc", claim)
    csi.wait_leads(csi.controller.start()).wait_gone("pvc", claim)
    pv = wait_released(csi)
    assert handle_of(pv) == handle and pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    csi.cluster.delete("pv", name_of(pv))
    rig.holds_for(untouched, "the volume stays without its PV", 2.5)


@pytest.mark.parametrize("backend", SITES)
def test_a_claim_whose_node_changes_keeps_the_volume_that_it_has(serve, backend):
    csi = serve(backend)
    late = csi.storage_class(volumeBindingMode="WaitForFirstConsumer")
    claim = cut_off(csi, late, node=csi.node_name)
    handle, untouched = watch_volume(csi)
    select(csi, claim, "node-2")
    csi.controller.start()
    found, usual = csi.pv(claim)["spec"], csi.pv(csi.claim(late, node=csi.node_name))["spec"]
    assert found["csi"]["volumeHandle"] == handle and untouched()
    for spec in found, usual:
        del spec["claimRef"], spec["csi"]["volumeHandle"]
        spec["csi"]["volumeAttributes"].pop("iqn", None)
    assert found == usual


@pytest.mark.parametrize("backend", SITES)
def test_a_volume_that_an_admin_has_given_a_pv_is_left_to_that(serve, backend):
    csi = serve(backend)
    claim = cut_off(csi, csi.storage_class())
    handle, untouched = watch_volume(csi)
    name = bind_by_hand(csi, claim, handle)
    csi.controller.start()
    assert name_of(csi.pv(claim)) == name and list(map(name_of, csi.pvs())) == [name]
    rig.holds_for(untouched, "the volume stays", 2.5)


def test_a_volume_that_another_driver_has_taken_up_is_left_to_its_pv(serve):
    csi = serve("truenas")
    claim = cut_off(csi, csi.storage_class())
    handle, untouched = watch_volume(csi)
    name = "pvc-" + csi.cluster.get("pvc", claim)["metadata"]["uid"]
    bind_by_hand(csi, claim, handle, name, "other.example.com")
    csi.cluster.delete("pvc", claim)
    csi.wait_leads(csi.controller.start()).wait_gone("pvc", claim)
    rig.holds_for(lambda: untouched() and not csi.pvs(), "the volume stays, with no PV of ours", 2.5)


@pytest.mark.parametrize("how", ["of another driver", "deleted"])
def test_a_deleted_claim_that_had_a_pv_by_hand_does_not_take_its_volume_along(serve, how):
    csi = serve("truenas")
    claim = cut_off(csi, csi.storage_class())
    handle, untouched = watch_volume(csi)
    name = bind_by_hand(csi, claim, handle, driver="other.example.com" if how != "deleted" else None)
    csi.cluster.delete("pvc", claim)
    if how == "deleted":
        csi.cluster.delete("pv", name, force=True)
    csi.wait_leads(csi.controller.start()).wait_gone("pvc", claim)
    assert wait_released(csi)["spec"]["persistentVolumeReclaimPolicy"] == "Retain" and untouched()


@pytest.mark.parametrize("how", ["its zone loses its node", "its node migrates"])
def test_a_claim_keeps_its_disk_when_the_zones_change_under_it(serve, how):
    csi = serve("proxmox")
    late = second_zone(csi)
    if how == "its node migrates":
        claim = cut_off(csi, late, node=csi.node_name)
        csi.cluster.patch("node", csi.node_name, {"metadata": {"labels": {ZONE: "pve2"}}})
    else:
        claim = cut_off(csi, csi.storage_class())
        csi.cluster.delete("csinode", "node-2" if "/pve2/" in csi.site.volumes()[0] else csi.node_name)
    handle, untouched = watch_volume(csi)
    csi.controller.start()
    assert handle_of(csi.pv(claim)) == handle and csi.site.volumes() == [handle] and untouched()


def test_a_claim_that_could_go_to_any_zone_waits_for_the_member_that_has_its_disk(serve):
    csi = serve("proxmox")
    second_zone(csi)
    claim = cut_off(csi, csi.storage_class())
    [handle] = csi.site.volumes()
    csi.site.cluster.down.add(handle.split("/")[1])
    csi.controller.start()
    csi.wait_event(claim, "ProvisioningFailed")
    csi.site.cluster.down.clear()
    assert handle_of(csi.pv(claim)) == handle and csi.site.volumes() == [handle]


def test_a_claim_whose_finalizer_is_removed_keeps_its_disk_when_it_moves(serve):
    csi = serve("proxmox").start()
    csi.site.faults.at(1, faults.after_effect(faults.bad_gateway), when=is_creation)
    csi.site.faults.at(1, faults.bad_gateway, math.inf, lambda _: bool(csi.site.volumes()))
    claim = csi.claim(second_zone(csi), node=csi.node_name)
    csi.wait_event(claim, "ProvisioningFailed")
    [handle] = csi.site.volumes()
    csi.cluster.patch("pvc", claim, {"metadata": {"finalizers": None,
                                                  "annotations": {SELECTED_NODE: "node-2"}}})
    csi.site.faults.clear()
    assert handle_of(csi.pv(claim)) == handle and csi.site.volumes() == [handle]


def test_a_long_copy_ends_though_its_class_was_made_anew(serve):
    csi = serve("truenas").start()
    csi.pv(source := csi.claim())
    copies, parameters = csi.site.nas.zfs.snapshots, {"detachedVolumesFromVolumes": "true"}
    copies.jobs_paused = True
    storage_class = csi.storage_class(parameters)
    claim = csi.claim(storage_class, dataSource={"kind": "PersistentVolumeClaim", "name": source})
    rig.wait_for(lambda: copies.jobs, "the copy to begin")
    csi.cluster.delete("sc", storage_class)
    csi.storage_class(parameters, storage_class)

    def finish_copy():
        csi.controller.stop()
        copies.jobs_paused = False
        csi.site.nas.call("core.get_jobs")
        copies.jobs_paused = True
        csi.controller.start()

    finish_copy()
    rig.wait_for(lambda: len(copies.jobs) == 2, "the copy to begin under the new class")
    finish_copy()
    assert handle_of(csi.pv(claim)) in csi.site.volumes() and len(copies.jobs) == 2


def test_the_volume_of_a_claim_that_lives_on_with_another_is_retained(serve):
    csi = serve("hetzner")
    claim = cut_off(csi, csi.storage_class())
    handle = csi.site.volumes()[0]
    bind_by_hand(csi, claim, "1234567")
    csi.controller.start()
    pv = wait_released(csi)
    assert handle_of(pv) == handle and pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    csi.wait_event(claim, "VolumeRetained", name_of(pv))
    assert handle_of(csi.pv(claim)) == "1234567" and csi.site.volumes() == [handle]


def test_a_volume_is_retained_if_its_claim_is_bound_to_another_while_it_is_asked_for(serve):
    csi = serve("hetzner").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim()
        reached()
        name = bind_by_hand(csi, claim, "1234567")
    csi.wait_event(claim, "VolumeRetained")
    assert name_of(csi.pv(claim)) == name and csi.site.volumes() == [handle_of(wait_released(csi))]


@pytest.mark.slow
def test_a_claim_that_has_moved_gets_the_volume_that_it_had_after_a_backup_of_etcd(serve):
    csi = serve("proxmox").start()
    csi.site.faults.at(1, faults.bad_gateway, math.inf, is_creation)
    claim = csi.claim(second_zone(csi), node=csi.node_name)
    csi.wait_event(claim, "ProvisioningFailed")
    select(csi, claim, "node-2")
    csi.wait("pvc", claim, lambda item: "*" in annotations(item)[MARK], "to be tried elsewhere")
    csi.controller.stop()
    # A claim can stay so for as long as its tenant likes, so it must take no room in the Lease.
    assert not csi.sweeps()
    backup = csi.cluster.snapshot()
    csi.site.faults.clear()
    select(csi, claim, csi.node_name)
    csi.controller.start()
    handle = handle_of(csi.pv(claim))
    csi.controller.stop()
    csi.cluster.restore(backup)
    csi.controller.start()
    assert handle_of(csi.pv(claim)) == handle and csi.site.volumes() == [handle]


def test_a_claim_with_two_volumes_waits_for_an_admin_and_gives_up_both_when_it_goes(serve):
    csi = serve("proxmox")
    claim = cut_off(csi, second_zone(csi), node=csi.node_name)
    disk = csi.site.volumes()[0].rpartition("/")[2]
    csi.site.cluster.storages["local-lvm"].allocate("pve2", 9999, disk, csi.site.size)
    select(csi, claim, "node-2")
    csi.controller.start()
    message = csi.wait_event(claim, "ProvisioningFailed", "Remove")["message"]
    assert [handle in message for handle in csi.site.volumes()] == [True, True] and not csi.pvs()
    csi.cluster.delete("pvc", claim)
    csi.wait_nothing_left()
