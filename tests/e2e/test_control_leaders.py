"""Who acts: two replicas, the stock sidecars' Leases, and a leader that has been replaced."""
import signal

import pytest

import rig
from control_support import MARK, NAMESPACE, ROLES, finalizers, handle_of, name_of, serve
from controller_support import holding

__all__ = ["serve"]


def give_lease(csi, role, holder):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 3600}
    if csi.cluster.get("lease", csi.lease(role), NAMESPACE):
        csi.cluster.patch("lease", csi.lease(role), {"spec": spec}, NAMESPACE)
    else:
        csi.cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec,
                            "metadata": {"name": csi.lease(role), "namespace": NAMESPACE}})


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
        rig.wait_for(lambda: "HTTP 403" in controller.http("/ready").text, "/ready to give the cause")
        assert controller.http("/ready").status == 500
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
