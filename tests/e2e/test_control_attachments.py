"""`diskwarden controller` as attacher."""
import pytest

import rig
from control_support import NODE_ID, annotations, finalizers, handle_of, name_of, serve
from controller_support import SITES

__all__ = ["serve"]


def wait_error(csi, attachment, key, text):
    return csi.wait("volumeattachment", attachment, lambda item: text in item["status"].get(key, {})
                    .get("message", ""), f"to have the {key} '{text}'")


@pytest.mark.parametrize("backend", SITES)
def test_a_volume_is_attached_to_one_node_at_a_time(serve, backend):
    csi = serve(backend).start()
    claim = csi.claim()
    pv, finalizer, second_id = csi.pv(claim), f"external-attacher/{csi.dashed}", csi.site.add_node()
    first = csi.attachment(pv)
    attached = csi.wait_attached(first)
    assert finalizers(attached) == [finalizer] and annotations(attached) == {NODE_ID: csi.site.node_id}
    assert finalizer in finalizers(csi.cluster.get("pv", name_of(pv)))
    assert csi.holders() == {handle_of(pv): [csi.site.node_id]}

    second = csi.attachment(pv, "node-2")
    assert not finalizers(wait_error(csi, second, "attachError", "has not registered on the node node-2"))
    csi.add_node("node-2", second_id, csi.site.topology)
    refused = csi.wait("volumeattachment", second, lambda item: finalizers(item) and "not registered"
                       not in item["status"]["attachError"]["message"], "to be refused by the server")
    assert not refused["status"]["attached"]
    csi.detach(first)
    csi.wait_attached(second)
    assert csi.holders() == {handle_of(pv): [second_id]}

    # The id in the attachment outlasts the node.
    csi.cluster.delete("csinode", "node-2")
    csi.cluster.delete("node", "node-2")
    csi.detach(second)
    assert csi.holders() == {handle_of(pv): []}
    csi.delete(claim)
    assert not csi.site.leftovers()


def test_what_the_server_has_lost_is_attached_again(serve):
    csi = serve("hetzner").start("--reconcile-period=1s")
    pv = csi.pv(csi.claim())
    csi.wait_attached(csi.attachment(pv))
    lists = csi.calls("ListVolumes")
    rig.wait_for(lambda: csi.calls("ListVolumes") > lists + 1, "two more lists")
    attaches = csi.calls("ControllerPublishVolume")
    rig.wait_for(lambda: csi.calls("ListVolumes") > lists + 2, "another list")
    assert csi.calls("ControllerPublishVolume") == attaches
    csi.site.cloud.volumes[int(handle_of(pv))].server = None
    rig.wait_for(lambda: csi.holders() == {handle_of(pv): [csi.site.node_id]}, "the repair")


def test_an_attachment_of_a_driver_that_does_not_attach_is_taken_over(serve):
    csi = serve("truenas")
    pv = csi.cluster.get("pv", csi.make("PersistentVolume", spec={
        "capacity": {"storage": str(csi.site.size)}, "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": csi.driver, "volumeHandle": "old",
                "volumeAttributes": csi.site.old_volume("old")}}))
    attachment = csi.attachment(pv)
    csi.cluster.patch("volumeattachment", f"{attachment}/status", {"status": {"attached": True}})
    csi.start()
    csi.wait("volumeattachment", attachment, lambda item: item["status"].get("attachmentMetadata"),
             "to be published")
    assert csi.holders() == {"old": [csi.site.node_id]}

    # A PV that is attached stays, and gets no further attachment.
    csi.cluster.delete("pv", name_of(pv))
    wait_error(csi, late := csi.attachment(pv), "attachError", "is being deleted")
    csi.detach(late)
    assert csi.cluster.get("pv", name_of(pv))
    csi.detach(attachment)
    csi.wait_gone("pv", name_of(pv))
    assert csi.holders() == {"old": []}


def test_a_detach_that_the_driver_refuses_is_shown_and_repeated(serve):
    csi = serve("truenas").start()
    pv = csi.pv(csi.claim())
    attachment = csi.attachment(pv)
    csi.wait_attached(attachment)
    in_use = [f"kubernetes.io/csi/{csi.driver}^{handle_of(pv)}"]
    csi.cluster.patch("node", f"{csi.node_name}/status", {"status": {"volumesInUse": in_use}})
    csi.cluster.delete("volumeattachment", attachment)
    assert wait_error(csi, attachment, "detachError", "may still have")["status"]["attached"]
    csi.cluster.patch("node", f"{csi.node_name}/status", {"status": {"volumesInUse": None}})
    csi.wait_gone("volumeattachment", attachment)


def test_a_node_that_is_remade_on_another_vm_gets_its_volume(serve):
    csi = serve("hetzner").start()
    pv = csi.pv(csi.claim())
    attachment, new_id = csi.attachment(pv), csi.site.add_node()
    csi.wait_attached(attachment)
    csi.cluster.delete("csinode", csi.node_name)
    csi.make("CSINode", csi.node_name, "storage.k8s.io/v1",
             spec={"drivers": [{"name": csi.driver, "nodeID": new_id}]})
    csi.detach(attachment)
    csi.wait_attached(csi.attachment(pv))
    assert csi.holders() == {handle_of(pv): [new_id]}
