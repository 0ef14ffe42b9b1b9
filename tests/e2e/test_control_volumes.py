"""`diskwarden controller` as provisioner: claims, PVs, topology and capacity."""
import math
import shlex
import signal

import pytest

import rig
from control_support import (MARK, PV_FINALIZER, SELECTED_NODE, annotations, finalizers, handle_of, name_of,
                             serve, size_of)
from controller_support import SITES, holding
from rig import faults
from rig.kube_faults import FaultyApiServer

__all__ = ["serve"]
PREFIX = "csi.storage.k8s.io/"
LATE = {"volumeBindingMode": "WaitForFirstConsumer"}


def places(pv):
    return [{match["key"]: match["values"][0] for match in term["matchExpressions"]}
            for term in pv["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])]


def set_policy(csi, pv, policy):
    csi.cluster.patch("pv", name_of(pv), {"spec": {"persistentVolumeReclaimPolicy": policy}})


def wait_caught_up(csi):
    """A later claim has come and gone."""
    csi.delete(csi.claim())


@pytest.mark.parametrize("backend", SITES)
def test_a_claim_gets_a_pv_as_the_stock_provisioner_makes_it(serve, backend):
    csi = serve(backend).start()
    secret = {f"{PREFIX}node-stage-secret-name": "${pvc.name}-key",
              f"{PREFIX}node-stage-secret-namespace": "${pvc.namespace}"}
    storage_class = csi.storage_class(secret, mountOptions=["noatime"])
    claim = csi.claim(storage_class)
    pv, uid = csi.pv(claim), csi.cluster.get("pvc", claim)["metadata"]["uid"]
    spec = pv["spec"]
    assert name_of(pv) == f"pvc-{uid}" and PV_FINALIZER in finalizers(pv)
    assert annotations(pv) == {"pv.kubernetes.io/provisioned-by": csi.driver,
                               "volume.kubernetes.io/provisioner-deletion-secret-name": "",
                               "volume.kubernetes.io/provisioner-deletion-secret-namespace": ""}
    assert (spec["storageClassName"], spec["mountOptions"], spec["csi"]["fsType"]) == \
        (storage_class, ["noatime"], "ext4")
    assert spec["csi"]["nodeStageSecretRef"] == {"name": f"{claim}-key", "namespace": "default"}
    assert size_of(spec["capacity"]["storage"]) >= csi.site.size
    assert places(pv) == ([csi.site.topology] if csi.site.topology else [])
    assert csi.site.volumes() == [handle_of(pv)]
    assert MARK not in annotations(csi.cluster.get("pvc", claim))
    csi.wait_event(claim, "Provisioning")
    csi.wait_event(claim, "ProvisioningSucceeded", name_of(pv))

    block = csi.claim(storage_class, volumeMode="Block")
    assert "fsType" not in csi.pv(block)["spec"]["csi"]
    csi.delete(claim)
    csi.delete(block)
    assert not csi.site.leftovers()


def test_a_claim_that_cannot_be_served_says_why_and_can_be_deleted(serve):
    csi = serve("truenas").start()
    before = len(csi.site.faults.requests)
    cases = {
        "ask for ReadWriteOnce": csi.claim(accessModes=["ReadWriteMany"]),
        "with a selector": csi.claim(selector={"matchLabels": {"a": "b"}}),
        f"{PREFIX}fs-type is not known": csi.claim(csi.storage_class({f"{PREFIX}fs-type": "xfs"})),
        "both name the filesystem": csi.claim(csi.storage_class({f"{PREFIX}fstype": "xfs"})),
        "ntfs": csi.claim(csi.storage_class({"fsType": "ntfs"})),
        "must be given together": csi.claim(csi.storage_class({f"{PREFIX}node-stage-secret-name": "a"})),
        "no PersistentVolumeClaim absent": csi.claim(
            dataSource={"kind": "PersistentVolumeClaim", "name": "absent"}),
        "no VolumeSnapshot absent": csi.claim(
            dataSource={"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "absent"}),
    }
    populated = csi.claim(dataSourceRef={"apiGroup": "example.com", "kind": "Import", "name": "a"})
    for text, claim in cases.items():
        assert csi.wait_event(claim, "ProvisioningFailed", text)["type"] == "Warning"
        assert MARK not in finalizers(csi.cluster.get("pvc", claim))
    assert len(csi.site.faults.requests) == before
    assert not csi.events(populated, "ProvisioningFailed")
    assert csi.controller.metrics().value("diskwarden_controller_failing", role="provisioner") == len(cases)


def test_only_a_released_pv_with_the_policy_delete_loses_its_volume(serve):
    csi = serve("truenas").start()
    claims = [csi.claim() for _ in range(4)]
    retained, deleted_early, handed_on, foreign = map(csi.pv, claims)
    set_policy(csi, retained, "Retain")
    csi.wait("pv", name_of(retained), lambda pv: PV_FINALIZER not in finalizers(pv), "to lose its finalizer")
    csi.cluster.delete("pv", name_of(deleted_early))
    csi.cluster.patch("pv", name_of(foreign),
                      {"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "example.com/other"}}})
    set_policy(csi, handed_on, "Retain")
    for claim, pv in zip(claims, (retained, None, handed_on, foreign)):
        if pv:
            csi.cluster.delete("pvc", claim)
            csi.cluster.wait_phase("pv", name_of(pv), "Released")
    csi.cluster.patch("pv", name_of(handed_on),
                      {"spec": {"claimRef": None, "persistentVolumeReclaimPolicy": "Delete"}})
    wait_caught_up(csi)
    assert len(csi.site.volumes()) == 4
    assert not csi.events(name_of(deleted_early), "VolumeFailedDelete")

    csi.cluster.delete("pvc", claims[1])
    csi.wait_gone("pv", name_of(deleted_early))
    set_policy(csi, retained, "Delete")
    csi.wait_gone("pv", name_of(retained))
    assert sorted(csi.site.volumes()) == sorted(map(handle_of, (handed_on, foreign)))


def test_a_volume_that_another_pv_names_is_not_deleted(serve):
    csi = serve("truenas").start()
    claim = csi.claim()
    pv = csi.pv(claim)
    twin = csi.make("PersistentVolume", spec={**pv["spec"], "claimRef": None, "storageClassName": "",
                                              "persistentVolumeReclaimPolicy": "Retain"})
    csi.cluster.delete("pvc", claim)
    csi.wait_event(name_of(pv), "VolumeFailedDelete", f"PV {twin} names the same volume")
    assert csi.site.volumes() == [handle_of(pv)]
    csi.cluster.delete("pv", twin)
    csi.wait_nothing_left()


def test_a_pv_that_says_released_under_its_claim_keeps_its_volume(serve):
    csi = serve("truenas").start()
    pv = csi.pv(csi.claim())
    csi.cluster.stop_controller_manager()
    csi.cluster.patch("pv", f"{name_of(pv)}/status", {"status": {"phase": "Released"}})
    csi.wait_event(name_of(pv), "VolumeFailedDelete", "still exists")
    assert csi.site.volumes() == [handle_of(pv)]


def test_a_pv_and_a_claim_that_are_applied_again_keep_their_volume(serve):
    csi = serve("truenas").start()
    claim = csi.claim()
    pv = csi.pv(claim)
    csi.controller.stop()
    csi.cluster.delete("pvc", claim, force=True)
    csi.cluster.delete("pv", name_of(pv), force=True)
    csi.claim(pv["spec"]["storageClassName"], name=claim, volumeName=name_of(pv))
    csi.make("PersistentVolume", name_of(pv), metadata={"annotations": annotations(pv)}, spec=pv["spec"])
    csi.controller.start()
    remedy = csi.wait_event(name_of(pv), "VolumeFailedDelete", "kubectl")["message"].partition("kubectl ")[2]
    csi.cluster.kubectl(*shlex.split(remedy))
    assert csi.site.volumes() == [handle_of(csi.pv(claim))]


def test_a_size_that_is_no_whole_number_of_bytes_is_rounded_up(serve):
    csi = serve("proxmox").start()
    claim = csi.claim(size="1.1Gi")
    assert size_of(csi.pv(claim)["spec"]["capacity"]["storage"]) >= 1.1 * 2 ** 30
    csi.request_growth(claim, "2.2Gi")
    assert csi.finish_growth(claim) >= 2.2 * 2 ** 30


def test_a_storage_that_hangs_stalls_only_its_own_claims_and_no_new_config(serve):
    csi = serve("proxmox").start()
    csi.site.cluster.add_storage("hung", "lvmthin")
    csi.site.faults.at(1, faults.hook(lambda _: csi.site.faults.wait_cleared()), math.inf,
                       lambda request: "/storage/hung/" in request.path)
    hung = csi.storage_class({"storage": "hung"})
    claims = [csi.claim(hung) for _ in range(20)]
    rig.wait_for(lambda: csi.site.faults.struck, "a request to hang")
    csi.delete(csi.claim())
    csi.controller.signal(signal.SIGHUP)
    csi.controller.metrics()
    made = csi.calls("CreateVolume")
    csi.site.faults.clear()
    assert len({handle_of(csi.pv(claim)) for claim in claims}) == 20
    before_reload = csi.controller.logs().partition("reloaded the configuration")[0]
    assert before_reload.count("CreateVolume done") < made + 10


def test_a_volume_is_not_deleted_while_an_attachment_names_it(serve):
    csi = serve("truenas").start()
    claim = csi.claim()
    pv = csi.pv(claim)
    attachment = csi.attachment(pv, "a-node-without-the-driver")
    csi.wait("volumeattachment", attachment, lambda item: "attachError" in item["status"], "to fail")
    csi.cluster.delete("pvc", claim)
    csi.wait_event(name_of(pv), "VolumeFailedDelete", "still attached to node a-node-without")
    assert csi.site.volumes() == [handle_of(pv)]
    csi.detach(attachment)
    csi.wait_nothing_left()


def test_nothing_is_deleted_while_the_attachments_cannot_be_followed(serve):
    csi = serve("truenas")
    way = csi.enter_context(FaultyApiServer(csi.cluster))
    claim = csi.start(url=way.url).claim()
    pv = csi.pv(claim)
    way.cut_watches("volumeattachments")
    csi.controller.wait_log("cannot follow the volumeattachments")
    csi.cluster.delete("pvc", claim)
    csi.wait_event(name_of(pv), "VolumeFailedDelete", "cannot follow")
    assert csi.site.volumes() and csi.controller.http("/ready").status == 500
    way.cut_watches(None)
    csi.wait_nothing_left()


def test_retain_still_counts_while_the_server_is_slow_to_answer_a_delete(serve):
    csi = serve("hetzner").start()
    claim = csi.claim()
    pv = csi.pv(claim)
    with holding(csi.site) as reached:
        csi.cluster.delete("pvc", claim)
        reached()
        set_policy(csi, pv, "Retain")
        # Another change of a PV, which the controller has answered, shows that it has seen the first.
        csi.wait_event(csi.make("PersistentVolume", metadata={"finalizers": [PV_FINALIZER]}, spec={
            **pv["spec"], "claimRef": {"name": "a", "namespace": "default", "uid": "gone"}}),
            "VolumeFailedDelete")
    csi.wait("pv", name_of(pv), lambda item: PV_FINALIZER not in finalizers(item), "to lose its finalizer")
    assert csi.site.volumes() == [handle_of(pv)]


def test_a_late_claim_waits_for_its_node_and_is_made_there(serve):
    csi = serve("hetzner").start()
    [key] = csi.site.topology
    csi.add_node("in-nbg1", str(csi.site.cloud.add_server("in-nbg1", "nbg1").id), {key: "nbg1"})
    late = csi.storage_class(**LATE)
    waiting, lost = csi.claim(late), csi.claim(late, node="no-such-node")
    csi.wait("pvc", lost, lambda item: SELECTED_NODE not in annotations(item), "to lose its node")
    assert not csi.site.volumes()
    csi.cluster.patch("pvc", waiting, {"metadata": {"annotations": {SELECTED_NODE: "in-nbg1"}}})
    assert places(csi.pv(waiting)) == [{key: "nbg1"}]

    immediate = csi.storage_class()
    spread = [places(csi.pv(csi.claim(immediate, name=f"data-db-{number}"))) for number in range(2)]
    assert sorted(place[key] for [place] in spread) == ["fsn1", "nbg1"]
    only = csi.storage_class(
        allowedTopologies=[{"matchLabelExpressions": [{"key": key, "values": ["nbg1"]}]}])
    for number in range(2):
        assert places(csi.pv(csi.claim(only, name=f"data-web-{number}"))) == [{key: "nbg1"}]


def test_a_claim_that_finds_no_room_on_its_node_goes_back_to_the_scheduler(serve):
    csi = serve("proxmox").start()
    csi.site.cluster.add_storage("small", "lvm", total=1 << 30, nodes="pve1")
    csi.site.cluster.down.add("pve2")
    claim = csi.claim(csi.storage_class({"storage": "small"}, **LATE), 2 << 30, node=csi.node_name)
    csi.wait_event(claim, "ProvisioningFailed")
    csi.wait("pvc", claim, lambda item: SELECTED_NODE not in annotations(item)
             and MARK not in finalizers(item), "to lose its node and the finalizer")
    assert not csi.site.leftovers()


def test_capacity_is_published_for_each_late_class_and_place(serve):
    csi = serve("proxmox")
    labels = {f"{PREFIX}drivername": csi.driver, f"{PREFIX}managed-by": "external-provisioner"}
    late = csi.storage_class(**LATE)
    csi.storage_class()
    csi.storage_class({"storage": "no such thing"}, **LATE)
    for name in late, "gone":
        csi.cluster.create({"apiVersion": "storage.k8s.io/v1", "kind": "CSIStorageCapacity", "capacity": "1",
                            "metadata": {"name": f"stock-{name}", "namespace": "kube-system",
                                         "labels": labels},
                            "storageClassName": name,
                            "nodeTopology": {"matchLabels": csi.site.topology}})
    csi.start()

    def figures():
        return {item["storageClassName"]: size_of(item["capacity"]) for item in csi.capacities()}

    rig.wait_for(lambda: "gone" not in figures() and figures()[late] > 1, "the old objects to be taken over")
    [adopted] = [item for item in csi.capacities() if item["storageClassName"] == late]
    assert name_of(adopted) == f"stock-{late}"
    assert [owner["kind"] for owner in adopted["metadata"]["ownerReferences"]] == ["CSIDriver"]
    before, second = figures()[late], csi.storage_class(**LATE)
    csi.pv(csi.claim(late, node=csi.node_name))
    rig.wait_for(lambda: figures()[late] == figures().get(second) == before - csi.site.size, "less room")
    csi.cluster.delete("sc", second)
    rig.wait_for(lambda: second not in figures(), "the class's object to go")
    assert {item["nodeTopology"]["matchLabels"] == csi.site.topology for item in csi.capacities()} == {True}


def test_a_claim_grows_through_the_states_that_the_kubelet_knows(serve):
    csi = serve("hetzner").start()
    claim, size = csi.claim(), csi.site.size
    pv = name_of(csi.pv(claim))
    with holding(csi.site) as reached:
        csi.request_growth(claim, 3 * size)
        reached()
        status = csi.wait_resize(claim, "ControllerResizeInProgress")["status"]
        assert [condition["type"] for condition in status["conditions"]] == ["Resizing"]
        assert size_of(status["allocatedResources"]["storage"]) == 3 * size
    status = csi.wait_resize(claim, "NodeResizePending")["status"]
    assert [each["type"] for each in status["conditions"]] == ["Resizing", "FileSystemResizePending"]
    note = "volume.alpha.kubernetes.io/pre-resize-capacity"
    assert size_of(annotations(csi.cluster.get("pv", pv))[note]) == size
    assert csi.finish_growth(claim) == 3 * size
    csi.wait("pv", pv, lambda item: note not in annotations(item), "to lose its note")
    csi.wait_event(claim, "Resizing")
    csi.wait_event(claim, "FileSystemResizeRequired")

    csi.request_growth(claim, 100000 * size)
    status = csi.wait_resize(claim, "ControllerResizeInfeasible")["status"]
    assert "ControllerResizeError" in [condition["type"] for condition in status["conditions"]]
    csi.wait_event(claim, "VolumeResizeFailed")
    csi.request_growth(claim, 4 * size)
    assert csi.finish_growth(claim) == 4 * size
