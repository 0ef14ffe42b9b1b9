"""The controller and the stock sidecars take over from each other on a live cluster."""
import contextlib

import pytest

import rig
from control_support import NAMESPACE, annotations, finalizers, handle_of, name_of, serve, size_of
from controller_support import SITES
from rig.csi import Controller
from rig.csi.sidecars import real_sidecars
from rig.csi.snapshot_controller import snapshot_controller

__all__ = ["serve"]
pytestmark = pytest.mark.sidecars
CHANGES = ["CreateVolume", "DeleteVolume", "ControllerPublishVolume", "ControllerUnpublishVolume",
           "ControllerExpandVolume", "CreateSnapshot", "DeleteSnapshot"]


@contextlib.contextmanager
def stock(csi):
    """Yields the controller that the sidecars call."""
    with Controller(csi.backend, kubeconfig=csi.kubeconfig, **csi.site.controller_options) as endpoint, \
            real_sidecars(csi.backend, endpoint.socket, csi.kubeconfig, NAMESPACE):
        yield endpoint


def holders(csi):
    return [(csi.cluster.get("lease", csi.lease(role), NAMESPACE) or {}).get("spec", {}).get("holderIdentity")
            for role in csi.roles]


def wait_stock_leads(csi):
    rig.wait_for(lambda: all(holder and "_diskwarden_" not in holder for holder in holders(csi)),
                 "the sidecars to lead")


def changes(csi, controller):
    return sum(csi.calls(method, controller) for method in CHANGES)


class Workload:
    """Made under one program, and then grown, detached and deleted under the other."""

    def __init__(self, csi):
        self.csi = csi
        secret = {"csi.storage.k8s.io/node-stage-secret-name": "${pvc.namespace}-key",
                  "csi.storage.k8s.io/node-stage-secret-namespace": "keys"}
        late = csi.storage_class(secret, volumeBindingMode="WaitForFirstConsumer", mountOptions=["noatime"])
        self.claims = [csi.claim(late, node=csi.node_name), csi.claim()]
        self.pv = csi.pv(self.claims[0])
        self.attachment = csi.wait_attached(csi.attachment(self.pv))
        csi.pv(self.claims[1])
        csi.request_growth(self.claims[1], 2 * csi.site.size)
        self.growing = csi.wait_resize(self.claims[1], "NodeResizePending")
        if csi.has_snapshots:
            self.data = csi.site.fill(handle_of(self.pv))
            self.snapshot = csi.snapshot(self.claims[0])
            self.content = csi.cluster.get("volumesnapshotcontent", csi.cluster.get(
                "volumesnapshot", self.snapshot["name"])["status"]["boundVolumeSnapshotContentName"])
            source = {"kind": "PersistentVolumeClaim", "name": self.claims[0]}
            self.claims.append(csi.claim(dataSource=source))
            csi.pv(self.claims[-1])
        if csi.backend == "proxmox":
            rig.wait_for(lambda: late in [item["storageClassName"] for item in csi.capacities()], "capacity")

    def shape(self):
        """What does not depend on names and times."""
        pv, csi = self.csi.cluster.get("pv", name_of(self.pv)), self.pv["spec"]["csi"]
        status = self.growing["status"]
        terms = pv["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
        return {
            "PV": (annotations(pv), sorted(finalizers(pv)), sorted(pv["spec"]), pv["spec"]["capacity"],
                   [sorted(term["matchExpressions"], key=str) for term in terms]),
            "csi": ({**csi, "volumeHandle": 0, "volumeAttributes": sorted(csi["volumeAttributes"])}),
            "attachment": (annotations(self.attachment), finalizers(self.attachment),
                           sorted(self.attachment["status"].get("attachmentMetadata", []))),
            "growth": {**status, "conditions": [condition["type"] for condition in status["conditions"]],
                       "allocatedResources": size_of(status["allocatedResources"]["storage"])},
            "content": self.csi.has_snapshots and sorted(self.content["status"])}

    def finish(self):
        csi = self.csi
        assert csi.finish_growth(self.claims[1]) == 2 * csi.site.size
        csi.request_growth(self.claims[0], 2 * csi.site.size)
        assert csi.finish_growth(self.claims[0]) == 2 * csi.site.size
        if csi.has_snapshots:
            self.claims.append(csi.claim(dataSource=self.snapshot))
            assert {csi.site.content(handle_of(csi.pv(claim))) for claim in self.claims[2:]} == {self.data}
            csi.cluster.delete("volumesnapshot", self.snapshot["name"])
            csi.wait_gone("volumesnapshotcontent", name_of(self.content))
        assert csi.holders()[handle_of(self.pv)] == [csi.site.node_id]
        csi.detach(name_of(self.attachment))
        assert csi.holders()[handle_of(self.pv)] == []
        for claim in self.claims:
            csi.delete(claim)


@pytest.mark.parametrize("backend", SITES)
def test_each_finishes_what_the_other_has_made_and_only_one_acts(serve, backend):
    csi = serve(backend, snapshots=backend == "truenas")
    if csi.has_snapshots:
        csi.enter_context(snapshot_controller(csi.cluster))
    with stock(csi):
        wait_stock_leads(csi)
        ours = csi.controller = csi.replica()
        theirs = Workload(csi)
        assert not ours.roles() and not ours.metrics().series("diskwarden_csi_calls_total")

    csi.wait_leads(ours)
    with stock(csi) as endpoint:
        mine = Workload(csi)
        assert mine.shape() == theirs.shape()
        theirs.finish()
        assert ours.roles() == csi.roles and changes(csi, endpoint) == 0
        ours.stop()
        wait_stock_leads(csi)
        mine.finish()
        assert changes(csi, endpoint) > 0
    csi.wait_nothing_left()
    published = [item["storageClassName"] for item in csi.capacities()]
    assert len(published) == len(set(published))
