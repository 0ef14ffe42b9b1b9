"""What a driver's controller may count on. With DISKWARDEN_CSI_TOOLS, this asks the real thing."""
import pytest

import rig
from rig.csi import snapshot_controller as played
from rig.isolation import unique

VERSION = f"{played.SNAPSHOTS}/v1"


@pytest.fixture
def claim(cluster):
    name, common = unique("source"), {"accessModes": ["ReadWriteOnce"], "storageClassName": "none"}
    cluster.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
        **common, "capacity": {"storage": "1Mi"}, "csi": {"driver": "a.example", "volumeHandle": "v"}}})
    cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {
        **common, "resources": {"requests": {"storage": "1Mi"}}, "volumeName": name}})
    cluster.wait_phase("pvc", name, "Bound")
    played.define_snapshots(cluster)
    with played.snapshot_controller(cluster):
        yield name
    played.undefine_snapshots(cluster)
    for kind in "pvc", "pv":
        cluster.delete(kind, name, force=True)


@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_the_life_of_a_snapshot(cluster, claim, policy):
    def finalizers(kind, name):
        return set(cluster.get(kind, name)["metadata"].get("finalizers", []))

    cluster.create({"apiVersion": VERSION, "kind": "VolumeSnapshotClass", "driver": "a.example",
                    "metadata": {"name": "c"}, "deletionPolicy": policy})
    uid = cluster.create({"apiVersion": VERSION, "kind": "VolumeSnapshot", "metadata": {"name": "s"},
                          "spec": {"volumeSnapshotClassName": "c",
                                   "source": {"persistentVolumeClaimName": claim}}})["metadata"]["uid"]
    name = f"snapcontent-{uid}"
    spec = rig.wait_for(lambda: cluster.get("volumesnapshotcontent", name), "the content")["spec"]
    assert (spec["source"], spec["volumeSnapshotRef"]["uid"]) == ({"volumeHandle": "v"}, uid)
    assert played.CLAIM_AS_SOURCE in finalizers("pvc", claim)

    cluster.patch("volumesnapshotcontent", f"{name}/status", {"status": {
        "snapshotHandle": "v@s", "readyToUse": True, "restoreSize": 1000001, "creationTime": 86400 * 10**9}})
    ready = {"boundVolumeSnapshotContentName": name, "readyToUse": True, "restoreSize": "1000001",
             "creationTime": "1970-01-02T00:00:00Z"}
    rig.wait_for(lambda: cluster.get("volumesnapshot", "s").get("status") == ready, "the snapshot's status")
    rig.wait_for(lambda: played.CLAIM_AS_SOURCE not in finalizers("pvc", claim), "the claim to be free")
    rig.wait_for(lambda: finalizers("volumesnapshotcontent", name) == {played.CONTENT_BOUND}, "a finalizer")

    cluster.delete("volumesnapshot", "s")
    if policy == "Delete":
        rig.wait_for(lambda: finalizers("volumesnapshot", "s") == {played.BOUND}, "the deletion to begin")
    else:
        rig.wait_for(lambda: not cluster.get("volumesnapshot", "s"), "the snapshot to go")
    metadata = cluster.get("volumesnapshotcontent", name)["metadata"]
    assert metadata["annotations"] == {played.BEING_DELETED: "yes"}
    assert ("deletionTimestamp" in metadata) == (policy == "Delete")
    cluster.patch("volumesnapshotcontent", name, {"metadata": {"finalizers": None}})
    rig.wait_for(lambda: not cluster.get("volumesnapshot", "s"), "the snapshot to go")
