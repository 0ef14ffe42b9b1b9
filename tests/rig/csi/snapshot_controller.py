"""The cluster's snapshot controller and the API that it serves, for any rig.Cluster.

No package has either, so the rig plays them, unless DISKWARDEN_CSI_TOOLS names a directory of the real ones.
"""
import contextlib
import datetime

from .. import waiting
from ..kubeapi import ApiError
from ..player import Player
from .sidecars import are_real, run_tool, tool

SNAPSHOTS = "snapshot.storage.k8s.io"
KINDS = {"VolumeSnapshot": "volumesnapshots", "VolumeSnapshotClass": "volumesnapshotclasses",
         "VolumeSnapshotContent": "volumesnapshotcontents"}
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

_PREFIX = "snapshot.storage.kubernetes.io/"
BEING_DELETED, IS_DEFAULT = f"{_PREFIX}volumesnapshot-being-deleted", f"{_PREFIX}is-default-class"
# Finalizers: of a claim, two of a snapshot, and of a content.
CLAIM_AS_SOURCE = f"{_PREFIX}pvc-as-source-protection"
AS_SOURCE, BOUND = (f"{_PREFIX}volumesnapshot-{what}-protection" for what in ("as-source", "bound"))
CONTENT_BOUND = f"{_PREFIX}volumesnapshotcontent-bound-protection"


def _definition(kind, plural):
    """Only what a driver's controller writes has a schema, which is a content's status."""
    def fields(**types):
        return {"type": "object", "properties": types}

    text, number = {"type": "string"}, {"type": "integer", "format": "int64"}
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    if kind == "VolumeSnapshotContent":
        schema["properties"] = {"status": fields(
            snapshotHandle=text, readyToUse={"type": "boolean"}, creationTime=number,
            restoreSize={**number, "minimum": 0},
            error=fields(message=text, time={**text, "format": "date-time"}))}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema},
               "subresources": {} if kind == "VolumeSnapshotClass" else {"status": {}}}
    return {"metadata": {"name": f"{plural}.{SNAPSHOTS}",
                         "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {"group": SNAPSHOTS, "scope": "Namespaced" if kind == "VolumeSnapshot" else "Cluster",
                     "names": {"kind": kind, "plural": plural}, "versions": [version]}}


def define_snapshots(cluster):
    """Gives a cluster the three kinds of object that snapshots need."""
    def served():
        with contextlib.suppress(ApiError):
            return not any([cluster.list(kind) for kind in KINDS])

    if are_real():
        cluster.kubectl("create", "--filename", tool("crds"))
    else:
        for kind, plural in KINDS.items():
            cluster.request("POST", DEFINITIONS, _definition(kind, plural))
    waiting.wait_for(served, "the API server to serve snapshots")


def undefine_snapshots(cluster):
    """Takes them away again with all their objects, as a test must that shares its cluster."""
    for kind in KINDS:
        for item in cluster.list(kind):
            cluster.delete(kind, _name(item), item["metadata"].get("namespace"), force=True)
    cluster.kubectl("delete", *(f"crd/{plural}.{SNAPSHOTS}" for plural in KINDS.values()))


def snapshot_controller(cluster):
    """A context in which the cluster, after define_snapshots(), has a snapshot controller."""
    if are_real():
        return run_tool("snapshot-controller", [f"--kubeconfig={cluster.admin_kubeconfig}"])
    return PlayedSnapshotController(cluster)


def _name(item):
    return item["metadata"]["name"]


def _leaving(item):
    return "deletionTimestamp" in item["metadata"]


def _ready(item):
    return item.get("status", {}).get("readyToUse", False)


class PlayedSnapshotController(Player):
    """Makes, binds and deletes contents, and copies their status.

    Like the real one, it never touches a content's status or volumesnapshot-being-created, and never takes
    the finalizer off a content. Those are for the driver's controller.
    """

    def __init__(self, cluster):
        super().__init__("snapshot-controller", cluster)

    def look(self):
        for snapshot in self.cluster.list("volumesnapshot"):
            self.attempt(self._delete if _leaving(snapshot) else self._serve, snapshot)

    def _set_finalizers(self, item, add=(), remove=()):
        """Others write finalizers too, so this fails if the object has changed since it was read."""
        metadata = item["metadata"]
        old = metadata.get("finalizers", [])
        new = [each for each in dict.fromkeys([*old, *add]) if each not in remove]
        if new != old:
            change = {"metadata": {"finalizers": new, "resourceVersion": metadata["resourceVersion"]}}
            item.update(self.cluster.patch(item["kind"], _name(item), change, metadata.get("namespace")))

    def _claim(self, snapshot):
        name = snapshot["spec"]["source"].get("persistentVolumeClaimName")
        return name and self.cluster.get("pvc", name, snapshot["metadata"]["namespace"])

    def _content(self, snapshot):
        """None if there is none, or if it is another snapshot's."""
        metadata = snapshot["metadata"]
        name = snapshot["spec"]["source"].get("volumeSnapshotContentName", f"snapcontent-{metadata['uid']}")
        content = self.cluster.get("volumesnapshotcontent", name)
        reference = content["spec"]["volumeSnapshotRef"] if content else {}
        is_ours = content and all({"uid": metadata["uid"], **reference}[key] == metadata[key]
                                  for key in ("name", "namespace", "uid"))
        return content if is_ours else None

    def _serve(self, snapshot):
        content = self._content(snapshot)
        protects_content = content and content["spec"]["deletionPolicy"] == "Delete"
        self._set_finalizers(snapshot, add=[AS_SOURCE, BOUND] if protects_content else [AS_SOURCE])
        if not content:
            if "persistentVolumeClaimName" in snapshot["spec"]["source"] and "status" not in snapshot:
                self._create_content(snapshot)
            return
        if not _leaving(content):
            self._set_finalizers(content, add=[CONTENT_BOUND])
        if "uid" not in content["spec"]["volumeSnapshotRef"]:
            self.cluster.patch("volumesnapshotcontent", _name(content),
                               {"spec": {"volumeSnapshotRef": {"uid": snapshot["metadata"]["uid"]}}})
        self._copy_status(snapshot, content)
        if _ready(content):
            self._release_claim(snapshot)

    def _class(self, snapshot, driver):
        if name := snapshot["spec"].get("volumeSnapshotClassName"):
            return self.cluster.get("volumesnapshotclass", name)
        return next((each for each in self.cluster.list("volumesnapshotclass") if each["driver"] == driver
                     and each["metadata"].get("annotations", {}).get(IS_DEFAULT) == "true"), None)

    def _create_content(self, snapshot):
        claim, metadata = self._claim(snapshot), snapshot["metadata"]
        if not claim or claim["status"]["phase"] != "Bound":
            return
        volume = self.cluster.get("pv", claim["spec"]["volumeName"])["spec"]
        if not (chosen := self._class(snapshot, volume["csi"]["driver"])):
            return
        self._set_finalizers(claim, add=[CLAIM_AS_SOURCE])
        parameters = chosen.get("parameters", {})
        secret = {f"{_PREFIX}deletion-secret-{part}": value for part in ("name", "namespace")
                  if (value := parameters.get(f"csi.storage.k8s.io/snapshotter-secret-{part}"))}
        reference = {key: metadata[key] for key in ("name", "namespace", "uid", "resourceVersion")}
        self.cluster.create({
            "apiVersion": f"{SNAPSHOTS}/v1", "kind": "VolumeSnapshotContent",
            "metadata": {"name": f"snapcontent-{metadata['uid']}", "annotations": secret},
            "spec": {"volumeSnapshotRef": {"apiVersion": f"{SNAPSHOTS}/v1", "kind": "VolumeSnapshot",
                                           **reference},
                     "source": {"volumeHandle": volume["csi"]["volumeHandle"]},
                     "sourceVolumeMode": volume["volumeMode"], "volumeSnapshotClassName": _name(chosen),
                     "deletionPolicy": chosen["deletionPolicy"], "driver": chosen["driver"]}})

    def _copy_status(self, snapshot, content):
        given = content.get("status", {})
        status = {"boundVolumeSnapshotContentName": _name(content), "readyToUse": _ready(content),
                  "error": None if _ready(content) else given.get("error")}
        if "restoreSize" in given:
            status["restoreSize"] = str(given["restoreSize"])
        if "creationTime" in given:
            moment = datetime.datetime.fromtimestamp(given["creationTime"] // 10**9, datetime.timezone.utc)
            status["creationTime"] = moment.strftime("%Y-%m-%dT%H:%M:%SZ")
        if any(snapshot.get("status", {}).get(key) != value for key, value in status.items()):
            self.cluster.patch("volumesnapshot", f"{_name(snapshot)}/status", {"status": status},
                               snapshot["metadata"]["namespace"])

    def _release_claim(self, snapshot):
        """Unless another snapshot of it is still being taken."""
        claim = self._claim(snapshot)
        if claim and CLAIM_AS_SOURCE in claim["metadata"].get("finalizers", []) and not any(
                other["spec"]["source"] == snapshot["spec"]["source"] and _name(other) != _name(snapshot)
                and not _ready(other)
                for other in self.cluster.list("volumesnapshot", snapshot["metadata"]["namespace"])):
            self._set_finalizers(claim, remove=[CLAIM_AS_SOURCE])

    def _is_being_restored(self, snapshot):
        source = {"apiGroup": SNAPSHOTS, "kind": "VolumeSnapshot", "name": _name(snapshot)}
        return any(claim["spec"].get("dataSource") == source and claim["status"]["phase"] == "Pending"
                   for claim in self.cluster.list("pvc", snapshot["metadata"]["namespace"]))

    def _delete(self, snapshot):
        content = self._content(snapshot)
        if content and self._is_being_restored(snapshot):
            return
        if content and BEING_DELETED not in content["metadata"].get("annotations", {}):
            self.cluster.patch("volumesnapshotcontent", _name(content),
                               {"metadata": {"annotations": {BEING_DELETED: "yes"}}})
        goes_too = content and content["spec"]["deletionPolicy"] == "Delete"
        if goes_too and not _leaving(content):
            self.cluster.delete("volumesnapshotcontent", _name(content))
        self._release_claim(snapshot)
        self._set_finalizers(snapshot, remove=[AS_SOURCE] if goes_too else [AS_SOURCE, BOUND])
