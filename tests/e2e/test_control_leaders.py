"""Who acts: two replicas, the stock sidecars' Leases, and a leader that has been replaced."""
import contextlib
import math
import signal
import threading

import pytest

import rig
from control_support import (MARK, NAMESPACE, ROLES, SELECTED_NODE, annotations, finalizers, handle_of,
                             name_of, serve)
from controller_support import SITES, holding
from rig import faults
from rig.kube_faults import FaultyApiServer

__all__ = ["serve"]


def give_lease(csi, role, holder):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 3600}
    if csi.cluster.get("lease", csi.lease(role), NAMESPACE):
        csi.cluster.patch("lease", csi.lease(role), {"spec": spec}, NAMESPACE)
    else:
        csi.cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec,
                            "metadata": {"name": csi.lease(role), "namespace": NAMESPACE}})


def is_creation(request):
    """The request that makes a volume, on any of the servers."""
    return request.method == "pool.dataset.create" or request.method == "POST" and \
        request.path.endswith(("/volumes", "/content"))


@contextlib.contextmanager
def delayed(site, when):
    """The next such request takes effect only after the `with`. Gives a function that waits for it."""
    arrived, freed, landed = (threading.Event() for _ in range(3))

    def late(request, proceed):
        arrived.set()
        freed.wait()
        try:
            return proceed()
        finally:
            landed.set()

    site.faults.at(1, late, when=when)
    try:
        yield lambda: rig.wait_for(arrived.is_set, "the request to reach the server")
    finally:
        freed.set()
    rig.wait_for(landed.is_set, "the request to take effect")


def test_one_replica_has_every_role_and_hands_them_over_when_it_stops(serve):
    csi = serve("truenas").start()
    standby = csi.replica()
    csi.delete(csi.claim())
    assert not standby.roles() and not standby.metrics().series("diskwarden_csi_calls_total")
    first = csi.cluster.get("lease", csi.lease("provisioner"), NAMESPACE)["spec"]["holderIdentity"]
    csi.controller.stop()
    leases = [csi.cluster.get("lease", csi.lease(role), NAMESPACE)["spec"] for role in ROLES]
    assert first not in [lease["holderIdentity"] for lease in leases]
    csi.wait_leads(standby)
    csi.delete(csi.claim())


def test_a_role_whose_lease_a_sidecar_holds_is_left_to_it(serve):
    csi = serve("hetzner")
    give_lease(csi, "provisioner", "sidecar")
    replicas = [csi.replica(), csi.replica()]
    claim = csi.claim()
    rig.wait_for(lambda: {"attacher", "resizer"} in [each.roles() for each in replicas], "the other roles")
    csi.wait_event(claim, "ExternalProvisioning", source="persistentvolume-controller")
    rig.holds_for(lambda: MARK not in finalizers(csi.cluster.get("pvc", claim)) and not csi.site.volumes(),
                  "the claim is left alone")

    give_lease(csi, "attacher", "sidecar")
    give_lease(csi, "provisioner", "")
    pv = csi.pv(claim)
    rig.wait_for(lambda: not any("attacher" in each.roles() for each in replicas), "the attacher to give way")
    attachment = csi.attachment(pv)
    rig.holds_for(lambda: not finalizers(csi.cluster.get("volumeattachment", attachment)), "it is left alone")
    give_lease(csi, "attacher", "")
    csi.wait_attached(attachment)


def test_a_replica_that_cannot_read_the_cluster_says_so_and_takes_no_lease(serve):
    csi = serve("hetzner")
    controller = rig.csi.Controller("hetzner", kubeconfig=csi.cluster.kubeconfig(), endpoint=False,
                                    args=[f"--namespace={NAMESPACE}"], **csi.site.controller_options)
    controller.spawn(controller.argv, controller.env)
    try:
        controller.wait_log("cannot follow the volumeattachments")
        answer = controller.http("/ready")
        assert answer.status == 500 and "HTTP 403" in answer.text
        assert not csi.cluster.get("lease", csi.lease("provisioner"), NAMESPACE)
    finally:
        controller.stop()


@pytest.mark.slow
def test_a_leader_that_wakes_up_replaced_sends_nothing_more(serve):
    """The Leases run out for real. The old leader has read the volume, and is about to destroy it."""
    csi = serve("hetzner").start()
    standby, claim = csi.replica(), csi.claim()
    pv, old = csi.pv(claim), csi.controller
    with holding(csi.site) as reached:
        csi.cluster.delete("pvc", claim)
        reached()
        old.signal(signal.SIGSTOP)
    csi.cluster.patch("pv", name_of(pv), {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    csi.wait_leads(standby)
    seen = len(csi.site.faults.requests)
    old.signal(signal.SIGCONT)
    rig.wait_for(lambda: csi.calls("DeleteVolume", old) and not old.roles(), "the old leader to give up")
    assert csi.site.faults.requests[seen:] == [] and csi.site.volumes() == [handle_of(pv)]

    standby.stop()
    csi.wait_leads(old)
    csi.delete(csi.claim())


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
    csi.wait_nothing_left()


def test_a_snapshot_that_lands_after_it_was_given_up_is_removed(serve):
    csi = serve("truenas", snapshots=True).start()
    volume = handle_of(csi.pv(csi.claim()))
    with delayed(csi.site, lambda call: call.method.endswith("snapshot.create")) as reached:
        content = csi.content(volumeHandle=volume)
        reached()
        csi.controller.kill()
        csi.give_up(content)
        csi.expire_leases()
        csi.controller.start()
        csi.wait_gone("volumesnapshotcontent", content)
    rig.wait_for(lambda: not csi.site.nas.zfs.snapshots.names(), "the snapshot to go")


@pytest.mark.parametrize("how", ["forced", "stripped first", "given its volume's name"])
def test_a_claim_that_is_tampered_with_in_mid_create_leaks_nothing(serve, how):
    csi = serve("hetzner").start()
    with delayed(csi.site, is_creation) as reached:
        claim = csi.claim(csi.storage_class(reclaimPolicy="Retain"))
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
    csi.site.cluster.add_vm(102, "node-2", "pve2")
    storage.allocate("pve2", 102, "vm-102-disk-0", 2 << 30)
    csi.add_node("node-2", "node-2", {**csi.site.topology, "topology.kubernetes.io/zone": "pve2"})
    late = csi.storage_class({"storage": "small"}, volumeBindingMode="WaitForFirstConsumer")
    claim = csi.claim(late, 2 << 30)

    def select(node):
        csi.cluster.patch("pvc", claim, {"metadata": {"annotations": {SELECTED_NODE: node}}})

    backup = csi.cluster.snapshot()
    csi.start()
    select(csi.node_name)
    handle = handle_of(csi.pv(claim))
    csi.controller.stop()
    csi.cluster.restore(backup)
    csi.wait_leads(csi.controller.start())
    select("node-2")
    csi.wait("pvc", claim, lambda item: SELECTED_NODE not in annotations(item), "to lose its node")
    select(csi.node_name)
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
    assert not csi.site.leftovers()


def test_a_class_that_is_made_anew_in_mid_create_doubles_no_volume(serve):
    csi = serve("proxmox").start()
    csi.site.cluster.add_storage("other", "lvmthin")
    csi.site.faults.at(1, faults.kills(csi.controller)["kill after"], when=is_creation)
    storage_class = csi.storage_class()
    claim = csi.claim(storage_class)
    rig.wait_for(lambda: not csi.controller.process, "the controller to be killed")
    csi.cluster.delete("sc", storage_class)
    csi.storage_class({"storage": "other"}, storage_class)
    csi.expire_leases()
    csi.controller.start()
    handle = handle_of(csi.pv(claim))
    assert "/other/" in handle and csi.site.volumes() == [handle]


def test_a_volume_that_has_had_a_pv_is_never_discarded(serve):
    """The finalizer outlives its work if the controller dies and the stock sidecars take over."""
    csi = serve("hetzner").start()
    retained = csi.storage_class(reclaimPolicy="Retain")
    claims = [csi.claim(retained) for _ in range(3)]
    pvs = list(map(csi.pv, claims))
    csi.controller.stop()
    for claim in claims:
        marks = [*finalizers(csi.cluster.get("pvc", claim)), MARK]
        csi.cluster.patch("pvc", claim, {"metadata": {"finalizers": marks}})
    for claim in claims[1:]:
        csi.cluster.delete("pvc", claim)
    csi.cluster.delete("pv", name_of(pvs[2]), force=True)
    csi.wait_leads(csi.controller.start())
    csi.pv(claims[0])
    for claim in claims[1:]:
        csi.wait_gone("pvc", claim)
    rig.holds_for(lambda: len(csi.site.volumes()) == 3, "the volumes stay", 2.5)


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
    rig.wait_for(lambda: sum("/persistentvolumes/pvc-" in each.path for each in way.faults.requests) > 2,
                 "the sweep to look for the PV")
    rig.holds_for(lambda: csi.site.volumes() == list(map(handle_of, csi.pvs())), "the PV has its volume")
