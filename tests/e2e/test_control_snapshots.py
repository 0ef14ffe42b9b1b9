"""`diskwarden controller` as snapshotter, and claims that are made from snapshots and other claims."""
import shlex
import time

import rig
from control_support import annotations, finalizers, handle_of, name_of, serve
from controller_support import holding
from rig.csi.snapshot_controller import snapshot_controller

__all__ = ["serve"]
CLONING = "provisioner.storage.kubernetes.io/cloning-protection"
RESTORING = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"


def snapshots(csi):
    return csi.site.nas.zfs.snapshots.names()


def test_snapshots_are_served_once_the_cluster_defines_them(serve):
    csi = serve("truenas").start()
    claim = csi.claim()
    pv = csi.pv(claim)
    data = csi.site.fill(handle_of(pv))
    csi.controller.wait_log("does not define VolumeSnapshotContent")
    csi.define_snapshots()
    with snapshot_controller(csi.cluster):
        source = csi.snapshot(claim)
        [content] = csi.cluster.list("volumesnapshotcontent")
        uid, status = csi.cluster.get("volumesnapshot", source["name"])["metadata"]["uid"], content["status"]
        assert status["snapshotHandle"] == f"{handle_of(pv)}@snapshot-{uid}"
        assert status["restoreSize"] == csi.site.size
        assert abs(status["creationTime"] / 1e9 - time.time()) < 3600
        csi.wait("volumesnapshotcontent", name_of(content), lambda item: not annotations(item), "to be done")

        csi.site.fill(handle_of(pv))
        small = csi.claim(size=1 << 20, dataSource=source)
        raw = csi.claim(dataSource=source, volumeMode="Block")
        csi.wait_event(small, "ProvisioningFailed", "at least")
        csi.wait_event(raw, "ProvisioningFailed", "allow-volume-mode-change")
        for refused in small, raw:
            csi.cluster.delete("pvc", refused)
        with holding(csi.site) as reached:
            restored = csi.claim(dataSource=source)
            reached()
            assert RESTORING in finalizers(csi.cluster.get("volumesnapshot", source["name"]))
            csi.cluster.delete("volumesnapshot", source["name"])
        assert csi.site.content(handle_of(csi.pv(restored))) == data
        csi.wait_gone("volumesnapshot", source["name"])
        csi.wait_gone("volumesnapshotcontent", name_of(content))
        csi.delete(restored)
        csi.delete(claim)
    assert not csi.site.leftovers()


def test_a_clones_source_is_kept_until_the_clone_is_made(serve):
    csi = serve("truenas").start()
    claim = csi.claim(size=2 * csi.site.size)
    source = {"kind": "PersistentVolumeClaim", "name": claim}
    data = csi.site.fill(handle_of(csi.pv(claim)))
    csi.wait_event(small := csi.claim(dataSource=source), "ProvisioningFailed", "at least as much")
    csi.cluster.delete("pvc", small)
    csi.wait_gone("pvc", small)
    with holding(csi.site) as reached:
        clone = csi.claim(size=2 * csi.site.size, dataSource=source)
        reached()
        csi.cluster.delete("pvc", claim)
        csi.controller.kill()
    csi.expire_leases()
    with holding(csi.site) as reached:
        csi.controller.start()
        csi.wait_event(csi.claim(size=2 * csi.site.size, selector={"matchLabels": {}}), "ProvisioningFailed")
        assert CLONING in finalizers(csi.cluster.get("pvc", claim))
    assert csi.site.content(handle_of(csi.pv(clone))) == data
    csi.wait_gone("pvc", claim)
    csi.delete(clone)
    csi.wait_nothing_left()


def test_a_content_is_imported_and_its_policy_decides(serve):
    csi = serve("truenas", snapshots=True).start()
    volume = handle_of(csi.pv(csi.claim()))
    kept = csi.content("Retain", volumeHandle=volume)
    handle = csi.wait_ready(kept)["status"]["snapshotHandle"]
    csi.give_up(kept)
    csi.wait_gone("volumesnapshotcontent", kept)
    assert len(snapshots(csi)) == 1

    missing = csi.content(snapshotHandle=f"{volume}@absent")
    failed = csi.wait("volumesnapshotcontent", missing, lambda item: "error" in item.get("status", {}),
                      "to fail")
    assert not failed["status"]["readyToUse"] and "has no snapshot" in failed["status"]["error"]["message"]
    event = csi.wait_event(missing, "SnapshotContentCheckandUpdateFailed")
    assert event["involvedObject"]["apiVersion"] == "snapshot.storage.k8s.io/v1"

    imported = csi.content(snapshotHandle=handle)
    assert csi.wait_ready(imported)["status"]["restoreSize"] == csi.site.size
    protection = ["snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"]
    csi.cluster.patch("volumesnapshotcontent", imported, {"metadata": {"finalizers": protection}})
    # While its VolumeSnapshot is there, deleting the content is not enough.
    csi.cluster.delete("volumesnapshotcontent", imported)
    csi.wait_ready(later := csi.content(volumeHandle=volume))
    assert len(snapshots(csi)) == 2
    for content in imported, later:
        csi.give_up(content)
    rig.wait_for(lambda: not snapshots(csi), "the snapshots to go")


def test_a_snapshot_of_a_volume_that_is_gone_fails_and_can_be_deleted(serve):
    csi = serve("truenas", snapshots=True).start()
    content = csi.content(volumeHandle="absent")
    csi.wait("volumesnapshotcontent", content, lambda item: "error" in item.get("status", {})
             and not annotations(item), "to fail for good")
    csi.wait_event(content, "SnapshotCreationFailed")
    csi.give_up(content)
    csi.wait_gone("volumesnapshotcontent", content)


def test_a_snapshot_that_another_content_names_is_not_deleted(serve):
    csi = serve("truenas", snapshots=True).start()
    first = csi.content(volumeHandle=handle_of(csi.pv(csi.claim())))
    csi.wait_ready(csi.content("Retain", snapshotHandle=csi.wait_ready(first)["status"]["snapshotHandle"]))
    csi.give_up(first)
    remedy = csi.wait_event(first, "SnapshotDeleteError", "kubectl")["message"].partition("kubectl ")[2]
    csi.cluster.kubectl(*shlex.split(remedy))
    csi.wait_gone("volumesnapshotcontent", first)
    assert len(snapshots(csi)) == 1


def test_with_snapshots_off_a_restore_is_refused(serve):
    csi = serve("truenas")
    csi.roles.remove("snapshotter")
    claim = csi.start("--no-snapshots").claim(
        dataSource={"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "a"})
    csi.wait_event(claim, "ProvisioningFailed", "makes no volumes from a VolumeSnapshot")
