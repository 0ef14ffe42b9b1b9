"""The stock sidecars, played: the same calls, made for the same objects and recorded in the same fields.

One thread looks at all objects in turn. There are no leases, events or controller secrets.
"""
import re
import threading
import time
import traceback

from .. import waiting
from ..kubeapi import ApiError
from ..process import Daemon
from .client import CsiError, capability

PREFIX = "csi.storage.k8s.io/"
SNAPSHOTS = "snapshot.storage.k8s.io"
RECONCILE_SECONDS = 2
NODE_SECRETS = {"node-stage": "nodeStageSecretRef", "node-publish": "nodePublishSecretRef",
                "node-expand": "nodeExpandSecretRef"}


def to_bytes(quantity):
    number, unit, binary = re.fullmatch(r"(\d+)([kKMGT]?)(i?)", quantity).groups()
    return int(number) * (1024 if binary else 1000) ** " KMGT".index(unit.upper() or " ")


def _name(item):
    return item["metadata"]["name"]


def _annotation(item, key):
    return item["metadata"].get("annotations", {}).get(key)


def _affinity(topologies):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}
                                   for key, value in each["segments"].items()]} for each in topologies]
    return {"required": {"nodeSelectorTerms": terms}} if terms else None


class PlayedSidecars(Daemon):
    """Started by `with`. Its log has every call that failed; each is tried again."""

    def __init__(self, cluster, controller):
        super().__init__("sidecars")
        self.cluster, self.call = cluster, controller.call
        self.driver = self.call("GetPluginInfo")["name"]
        self.abilities = {each["rpc"]["type"]
                          for each in self.call("ControllerGetCapabilities")["capabilities"]}
        self.has_topology = {"service": {"type": "VOLUME_ACCESSIBILITY_CONSTRAINTS"}} in \
            self.call("GetPluginCapabilities")["capabilities"]
        self._snapshots = {}  # name: handle, which the real ones keep in a VolumeSnapshotContent
        self._next_reconcile = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        waiting.witnesses.append(self)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        waiting.witnesses.remove(self)

    def _run(self):
        jobs = [("pvc", self._provision), ("pvc", self._resize), ("volumeattachment", self._attach),
                ("pv", self._delete), ("sc", self._publish_capacity)]
        if SNAPSHOTS in [group["name"] for group in self.cluster.request("GET", "/apis")["groups"]]:
            jobs.append(("volumesnapshot", self._snapshot))
        while not self._stop.wait(0.25):
            for kind, job in jobs:
                for item in self.cluster.list(kind):
                    self._try(job, item)
            self._try(self._reconcile)

    def _try(self, job, *arguments):
        try:
            job(*arguments)
        except Exception as error:
            with open(self.log_path, "a") as log:
                print(error if isinstance(error, (ApiError, CsiError)) else traceback.format_exc(), file=log)
            self._stop.wait(1)

    def _capability(self, spec):
        """Of a PV's spec, or of what will become one."""
        modes = {"ReadWriteOnce": "SINGLE_NODE_WRITER", "ReadWriteOncePod": "SINGLE_NODE_WRITER",
                 "ReadOnlyMany": "MULTI_NODE_READER_ONLY", "ReadWriteMany": "MULTI_NODE_MULTI_WRITER"}
        if "SINGLE_NODE_MULTI_WRITER" in self.abilities:
            modes.update(ReadWriteOnce="SINGLE_NODE_MULTI_WRITER",
                         ReadWriteOncePod="SINGLE_NODE_SINGLE_WRITER")
        fs_type = "block" if spec["volumeMode"] == "Block" else spec["csi"].get("fsType", "")
        return capability(fs_type, modes[spec["accessModes"][0]], mount_flags=spec.get("mountOptions") or [])

    def _registration(self, node):
        """This driver's entry in the CSINode, or None."""
        drivers = self.cluster.get("csinode", node)["spec"]["drivers"] or []
        return next((entry for entry in drivers if entry["name"] == self.driver), None)

    def _volume_of(self, claim_name):
        return self.cluster.get("pv", self.cluster.get("pvc", claim_name)["spec"]["volumeName"])

    # The provisioner

    def _provision(self, claim):
        name = f"pvc-{claim['metadata']['uid']}"
        if (_annotation(claim, "volume.kubernetes.io/storage-provisioner") != self.driver
                or claim["spec"].get("volumeName") or self.cluster.get("pv", name)):
            return
        storage_class = self.cluster.get("sc", claim["spec"]["storageClassName"])
        parameters = storage_class.get("parameters", {})
        spec = self._pv_spec(claim, storage_class)
        size, source = to_bytes(claim["spec"]["resources"]["requests"]["storage"]), self._source(claim)
        volume = self.call(
            "CreateVolume", name=name, capacity_range={"required_bytes": size},
            volume_capabilities=[self._capability(spec)], volume_content_source=source,
            accessibility_requirements=self._requirements() if self.has_topology else None,
            parameters={**{key: value for key, value in parameters.items() if not key.startswith(PREFIX)},
                        f"{PREFIX}pv/name": name, f"{PREFIX}pvc/name": _name(claim),
                        f"{PREFIX}pvc/namespace": claim["metadata"]["namespace"]})["volume"]
        assert volume["capacity_bytes"] >= size and volume.get("content_source") == source, volume

        spec["csi"].update(volumeHandle=volume["volume_id"], volumeAttributes={
            "storage.kubernetes.io/csiProvisionerIdentity": f"1-1-{self.driver}", **volume["volume_context"]})
        spec.update(capacity={"storage": str(volume["capacity_bytes"])},
                    nodeAffinity=_affinity(volume["accessible_topology"]))
        self.cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolume", "spec": spec,
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": self.driver}}})

    def _pv_spec(self, claim, storage_class):
        parameters, source = storage_class.get("parameters", {}), {"driver": self.driver}
        if claim["spec"]["volumeMode"] != "Block":
            source["fsType"] = next((value for key, value in parameters.items()
                                     if key.lower().removeprefix(PREFIX) == "fstype"), "ext4")
        for call, field in NODE_SECRETS.items():
            if f"{PREFIX}{call}-secret-name" in parameters:
                source[field] = {key: parameters[f"{PREFIX}{call}-secret-{key}"]
                                 for key in ("name", "namespace")}
        return {**{key: claim["spec"][key] for key in ("accessModes", "storageClassName", "volumeMode")},
                "claimRef": {key: claim["metadata"][key] for key in ("name", "namespace", "uid")},
                "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
                "mountOptions": storage_class.get("mountOptions"), "csi": source}

    def _source(self, claim):
        source = claim["spec"].get("dataSource")
        if not source:
            return None
        if source["kind"] == "VolumeSnapshot":
            return {"snapshot": {"snapshot_id": self._snapshots[source["name"]]}}
        return {"volume": {"volume_id": self._volume_of(source["name"])["spec"]["csi"]["volumeHandle"]}}

    def _requirements(self):
        """With one node, it is all the same whether the scheduler has chosen it."""
        [node] = self.cluster.list("node")
        keys = self._registration(_name(node))["topologyKeys"]
        here = [{"segments": {key: node["metadata"]["labels"][key] for key in keys}}]
        return {"requisite": here, "preferred": here}

    def _delete(self, pv):
        if (_annotation(pv, "pv.kubernetes.io/provisioned-by") == self.driver
                and pv["status"].get("phase") == "Released" and "deletionTimestamp" not in pv["metadata"]
                and pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
                and not any(attachment["spec"]["source"]["persistentVolumeName"] == _name(pv)
                            for attachment in self.cluster.list("volumeattachment"))):
            self.call("DeleteVolume", volume_id=pv["spec"]["csi"]["volumeHandle"])
            self.cluster.delete("pv", _name(pv))

    def _publish_capacity(self, storage_class):
        """Once for each class. The scheduler places no late-binding claim without it."""
        name = _name(storage_class)
        if (storage_class["provisioner"] != self.driver or self.cluster.get("csistoragecapacity", name)
                or not self.cluster.get("csidriver", self.driver)["spec"]["storageCapacity"]):
            return
        [here] = self._requirements()["requisite"]
        reply = self.call("GetCapacity", parameters=storage_class.get("parameters"), accessible_topology=here)
        self.cluster.create({
            "apiVersion": "storage.k8s.io/v1", "kind": "CSIStorageCapacity", "metadata": {"name": name},
            "storageClassName": name, "nodeTopology": {"matchLabels": here["segments"]},
            "capacity": str(reply["available_capacity"])})

    # The attacher

    def _attach(self, attachment, again=False):
        name, leaving = _name(attachment), "deletionTimestamp" in attachment["metadata"]
        if attachment["spec"]["attacher"] != self.driver or (
                attachment["status"]["attached"] and not (leaving or again)):
            return
        spec, ids = self._subject(attachment)
        if leaving:
            self.call("ControllerUnpublishVolume", **ids)
            self.cluster.patch("volumeattachment", name, {"metadata": {"finalizers": None}})
            return
        self.cluster.patch("volumeattachment", name, {"metadata": {
            "finalizers": [f"external-attacher/{self.driver.replace('.', '-')}"],
            "annotations": {"csi.alpha.kubernetes.io/node-id": ids["node_id"]}}})
        reply = self.call("ControllerPublishVolume", **ids, volume_capability=self._capability(spec),
                          volume_context=spec["csi"]["volumeAttributes"])
        self.cluster.patch("volumeattachment", f"{name}/status",
                           {"status": {"attached": True, "attachmentMetadata": reply["publish_context"]}})

    def _subject(self, attachment):
        spec = self.cluster.get("pv", attachment["spec"]["source"]["persistentVolumeName"])["spec"]
        entry = self._registration(attachment["spec"]["nodeName"])
        node_id = entry["nodeID"] if entry else _annotation(attachment, "csi.alpha.kubernetes.io/node-id")
        return spec, {"volume_id": spec["csi"]["volumeHandle"], "node_id": node_id}

    def _reconcile(self):
        """Publishes anew what the driver no longer lists as published."""
        if "LIST_VOLUMES_PUBLISHED_NODES" not in self.abilities or time.monotonic() < self._next_reconcile:
            return
        self._next_reconcile = time.monotonic() + RECONCILE_SECONDS
        published = [{"volume_id": entry["volume"]["volume_id"], "node_id": node_id}
                     for entry in self.call("ListVolumes")["entries"]
                     for node_id in entry.get("status", {}).get("published_node_ids", [])]
        for attachment in self.cluster.list("volumeattachment"):
            if self._subject(attachment)[1] not in published:
                self._attach(attachment, again=True)

    # The resizer

    def _resize(self, claim):
        if claim["status"]["phase"] != "Bound":
            return
        wanted, pv = claim["spec"]["resources"]["requests"], self._volume_of(_name(claim))
        size = to_bytes(wanted["storage"])
        if pv["spec"]["csi"]["driver"] != self.driver or size <= to_bytes(pv["spec"]["capacity"]["storage"]):
            return
        reply = self.call("ControllerExpandVolume", volume_id=pv["spec"]["csi"]["volumeHandle"],
                          capacity_range={"required_bytes": size},
                          volume_capability=self._capability(pv["spec"]))
        capacity = {"storage": str(reply["capacity_bytes"])}
        status = {"capacity": capacity}
        if reply["node_expansion_required"]:
            status = {"allocatedResources": wanted,
                      "allocatedResourceStatuses": {"storage": "NodeResizePending"},
                      "conditions": [{"type": "FileSystemResizePending", "status": "True"}]}
        self.cluster.patch("pv", _name(pv), {"spec": {"capacity": capacity}})
        self.cluster.patch("pvc", f"{_name(claim)}/status", {"status": status})

    # The snapshotter, and the snapshot controller that feeds it

    def _snapshot(self, snapshot):
        name, spec = _name(snapshot), snapshot["spec"]
        snapshot_class = self.cluster.get("volumesnapshotclass", spec["volumeSnapshotClassName"])
        if snapshot_class["driver"] != self.driver:
            return
        if "deletionTimestamp" in snapshot["metadata"]:
            self.call("DeleteSnapshot", snapshot_id=self._snapshots[name])
            self.cluster.patch("volumesnapshot", name, {"metadata": {"finalizers": None}})
        elif not snapshot.get("status", {}).get("readyToUse"):
            source = self._volume_of(spec["source"]["persistentVolumeClaimName"])["spec"]["csi"]
            made = self.call("CreateSnapshot", name=f"snapshot-{snapshot['metadata']['uid']}",
                             source_volume_id=source["volumeHandle"],
                             parameters=snapshot_class.get("parameters"))["snapshot"]
            self._snapshots[name] = made["snapshot_id"]
            self.cluster.patch("volumesnapshot", name, {"metadata": {"finalizers": [f"{SNAPSHOTS}/played"]}})
            self.cluster.patch("volumesnapshot", f"{name}/status", {
                "status": {"readyToUse": made["ready_to_use"], "restoreSize": str(made["size_bytes"])}})
