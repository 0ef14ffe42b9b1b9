"""The search for what turns up after a claim or a content has let go, such as a request that lands late."""
import contextlib
import json
import math
import time

import pytest

import rig
from control_support import MARK, NAMESPACE, SWEEPS, finalizers, handle_of, name_of, serve
from controller_support import SITES
from doubts_support import bind_by_hand, cut_off, delayed, is_creation, second_zone, select, wait_released
from rig import faults
from rig.kube_faults import FaultyApiServer

__all__ = ["serve"]


def change_leader(csi):
    csi.controller.kill()
    csi.expire_leases()
    csi.wait_leads(csi.controller.start())


def write_sweeps(csi, entries):
    csi.cluster.delete("lease", csi.sweep_lease, NAMESPACE)
    csi.cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {
        "name": csi.sweep_lease, "namespace": NAMESPACE, "annotations": {SWEEPS: json.dumps(entries)}}})


def sweep_deleted_claims(csi, since, *uids):
    write_sweeps(csi, {f"pvc-{uid}": {"since": int(since), "policy": "Delete", "claim": {
        "metadata": {"namespace": "default", "name": "gone", "uid": uid},
        "spec": {"accessModes": ["ReadWriteOnce"]}}} for uid in uids})


def end_sweeps(csi):
    """Starts the controller anew, with sweeps whose last look is due."""
    csi.controller.stop()
    write_sweeps(csi, {name: {**entry, "since": 1} for name, entry in csi.sweeps().items()})
    csi.wait_leads(csi.controller.start())


@contextlib.contextmanager
def snapshot_on_its_way(csi):
    """Gives a content whose controller has died, and whose snapshot is made only after the `with`."""
    volume = handle_of(csi.pv(csi.claim()))
    with delayed(csi.site, lambda call: call.method.endswith("snapshot.create")) as reached:
        content = csi.content(volumeHandle=volume)
        reached()
        csi.controller.kill()
        csi.expire_leases()
        yield content


@pytest.mark.parametrize("bound", [False, True], ids=["deleted in mid-create", "bound and deleted"])
@pytest.mark.parametrize("backend", SITES)
def test_a_create_that_lands_after_its_volume_was_deleted_leaks_nothing(serve, backend, bound):
    csi = serve(backend).start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim()
        reached()
        csi.controller.kill()
        if not bound:
            csi.cluster.delete("pvc", claim)
        csi.expire_leases()
        csi.controller.start()
        if bound:
            csi.delete(claim)
        csi.wait_gone("pvc", claim)
        change_leader(csi)
    csi.wait_nothing_left()


@pytest.mark.parametrize("ready", [False, True], ids=["given up in mid-create", "ready and given up"])
def test_a_snapshot_that_lands_after_it_was_given_up_is_removed(serve, ready):
    csi = serve("truenas", snapshots=True).start()
    with snapshot_on_its_way(csi) as content:
        if not ready:
            csi.give_up(content)
        csi.controller.start()
        if ready:
            csi.wait_ready(content)
            csi.give_up(content)
        csi.wait_gone("volumesnapshotcontent", content)
        change_leader(csi)
    rig.wait_for(lambda: not csi.site.nas.zfs.snapshots.names(), "the snapshot to go")


@pytest.mark.parametrize("late", [False, True], ids=["whole", "late"])
def test_a_snapshot_that_an_admin_has_imported_outlasts_the_content_that_asked_for_it(serve, late):
    csi = serve("truenas", snapshots=True).start()
    with snapshot_on_its_way(csi) as content:
        csi.give_up(content)
        if late:
            csi.controller.start()
            csi.wait_gone("volumesnapshotcontent", content)
            csi.controller.stop()
    [whole] = csi.site.nas.zfs.snapshots.names()
    imported = csi.content("Retain", snapshotHandle=whole.rpartition("/")[2])
    csi.wait_leads(csi.controller.start())
    if late:
        rig.wait_for(lambda: not csi.sweeps(), "the sweep to end")
    else:
        csi.wait_event(content, "SnapshotDeleteError", f"{imported} names the same snapshot")
    assert list(csi.site.nas.zfs.snapshots.names()) == [whole]


@pytest.mark.parametrize("stripped_first", [False, True])
def test_a_claim_that_is_forced_out_during_a_create_whose_reply_is_lost_leaks_nothing(serve, stripped_first):
    csi = serve("proxmox").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim()
        reached()
        if stripped_first:
            csi.cluster.patch("pvc", claim, {"metadata": {"finalizers": None}})
        csi.cluster.delete("pvc", claim)
        csi.cluster.delete("pvc", claim, force=True)
        rig.wait_for(csi.sweeps, "the name to be swept")
        change_leader(csi)
    csi.wait_nothing_left()


def test_a_create_that_lands_between_the_search_and_the_discard_is_retained(serve):
    csi = serve("hetzner").start()
    with contextlib.ExitStack() as held:
        reached = held.enter_context(delayed(csi.site, is_creation))
        claim = csi.claim(csi.storage_class(reclaimPolicy="Retain"))
        reached()
        csi.controller.kill()
        csi.cluster.delete("pvc", claim)
        csi.expire_leases()
        csi.site.faults.at(2, faults.hook(lambda _: held.close()),
                           when=lambda request: request.method == "GET" and "name=pvc-" in request.path)
        csi.controller.start()
        csi.wait_gone("pvc", claim)
    assert csi.site.volumes() == [handle_of(wait_released(csi))]


@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_a_claim_that_is_forced_out_while_the_server_is_down_leaks_nothing(serve, policy):
    csi = serve("proxmox").start()
    csi.site.faults.at(1, faults.after_effect(faults.bad_gateway), when=is_creation)
    csi.site.faults.at(1, faults.bad_gateway, math.inf, lambda _: bool(csi.site.volumes()))
    claim = csi.claim(csi.storage_class(reclaimPolicy=policy))
    csi.wait_event(claim, "ProvisioningFailed")
    csi.cluster.delete("pvc", claim)
    csi.wait_event(claim, "ProvisioningCleanupFailed", MARK)
    csi.cluster.delete("pvc", claim, force=True)
    csi.site.faults.clear()
    change_leader(csi)
    if policy == "Delete":
        csi.wait_nothing_left()
    else:
        handle = handle_of(wait_released(csi))
        rig.holds_for(lambda: csi.site.volumes() == [handle], "the volume stays", 2.5)


def test_a_create_that_lands_after_its_claim_has_moved_is_retained(serve):
    csi = serve("proxmox").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim(second_zone(csi), node=csi.node_name)
        reached()
        csi.controller.kill()
        select(csi, claim, "node-2")
        csi.expire_leases()
        csi.controller.start()
        handle = handle_of(pv := csi.pv(claim))
        change_leader(csi)
    late = wait_released(csi)
    csi.wait_event(claim, "VolumeRetained", name_of(late))
    assert "/pve2/" in handle and set(csi.site.volumes()) == {handle, handle_of(late)}
    csi.cluster.patch("pv", name_of(late), {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    csi.wait_gone("pv", name_of(late))

    csi.cluster.patch("pv", name_of(pv), {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    csi.cluster.delete("pvc", claim)
    csi.cluster.delete("pv", name_of(pv))
    csi.wait_gone("pv", name_of(pv))
    end_sweeps(csi)
    rig.wait_for(lambda: not csi.sweeps(), "the sweep to end")
    assert csi.site.volumes() == [handle] and not csi.pvs()


def test_a_deleted_volume_takes_no_disk_in_another_zone_with_it(serve):
    """That disk stands for one that the claim had before a restore of etcd."""
    csi = serve("proxmox")
    claim = cut_off(csi, second_zone(csi), node=csi.node_name)
    csi.controller.start()
    pv = csi.pv(claim)
    csi.site.cluster.storages["local-lvm"].allocate("pve2", 9999, handle_of(pv).rpartition("/")[2],
                                                    csi.site.size)
    csi.cluster.delete("pvc", claim)
    csi.wait_gone("pv", name_of(pv))
    earlier = wait_released(csi)
    assert earlier["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert csi.site.volumes() == [handle_of(earlier)]


def test_a_sweep_does_not_overrule_an_admin_who_retains_its_volume(serve):
    csi = serve("hetzner")
    way = csi.enter_context(FaultyApiServer(csi.cluster))
    sweep_deleted_claims(csi, time.time(), "late")
    csi.start(url=way.url)
    way.faults.on("POST", "/persistentvolumes", faults.kills(csi.controller)["kill after"])
    handle = csi.site.plant("pvc-late", False)[0]
    rig.wait_for(lambda: not csi.controller.process, "the controller to be killed")
    name = name_of(wait_released(csi))
    csi.cluster.patch("pv", name, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    csi.cluster.delete("pv", name, force=True)
    csi.expire_leases()
    csi.controller.start()
    assert wait_released(csi)["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert csi.site.volumes() == [handle]


def test_a_volume_that_lands_while_the_pv_of_its_handle_is_going_gets_a_pv(serve):
    csi = serve("proxmox").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim()
        reached()
        change_leader(csi)
        name = name_of(pv := csi.pv(claim))
        csi.cluster.patch("pv", name, {"metadata": {"finalizers": [*finalizers(pv), "example.com/slow"]}})
        csi.cluster.delete("pvc", claim)
        csi.wait("pv", name, lambda item: "deletionTimestamp" in item["metadata"], "to be deleted")
    rig.wait_for(lambda: "seen" in csi.sweeps()[name], "the sweep to find the late volume")
    csi.cluster.delete("pv", name, force=True)
    assert csi.site.volumes() == [handle_of(wait_released(csi))]


def test_a_sweep_finds_a_second_late_volume_with_the_handle_of_the_first(serve):
    csi = serve("proxmox")
    sweep_deleted_claims(csi, time.time(), "late")
    csi.start()
    for _ in range(2):
        csi.site.plant("pvc-late", False)
        csi.wait_nothing_left()


def test_a_sweep_outlasts_a_member_that_is_down(serve):
    csi = serve("proxmox").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim(second_zone(csi), node="node-2")
        reached()
        select(csi, claim, csi.node_name)
        change_leader(csi)
        handle = handle_of(csi.pv(claim))
        csi.controller.stop()
    csi.site.cluster.down.add("pve2")
    end_sweeps(csi)
    csi.controller.wait_log("cannot be read on pve2")
    csi.site.cluster.down.clear()
    assert set(csi.site.volumes()) == {handle, handle_of(wait_released(csi))}


def test_a_sweep_spares_what_a_pv_names_and_ends_only_after_a_look(serve):
    csi = serve("hetzner")
    kept, late = (csi.site.plant(name, False)[0] for name in ("pvc-kept", "pvc-late"))
    bind_by_hand(csi, csi.claim(), kept)
    sweep_deleted_claims(csi, 1, "kept", "late")
    csi.site.faults.at(1, faults.bad_gateway, math.inf)
    csi.start().controller.wait_log("cannot look for what a late request may have made")
    assert "pvc-late" in csi.sweeps() and late in csi.site.volumes()
    csi.site.faults.clear()
    rig.wait_for(lambda: not csi.sweeps() and len(csi.pvs()) == 1, "the sweeps to end")
    rig.wait_for(lambda: csi.site.volumes() == [kept], "the late volume to go")


def test_a_claim_stays_until_its_sweep_is_written_down(serve):
    csi = serve("hetzner")
    write_sweeps(csi, {"snapshot-a": {"since": 1, "volume": "v" * (200 << 10)}})
    csi.start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim()
        reached()
        csi.controller.kill()
        csi.cluster.delete("pvc", claim)
        csi.expire_leases()
        csi.controller.start()
        csi.wait_event(claim, "ProvisioningCleanupFailed", f"the Lease {NAMESPACE}/{csi.sweep_lease} is full")
        csi.cluster.delete("lease", csi.sweep_lease, NAMESPACE)
        csi.wait_gone("pvc", claim)
    csi.wait_nothing_left()
