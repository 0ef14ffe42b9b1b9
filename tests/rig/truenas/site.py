"""The double as the shared CSI tests want it, and volumes as democratic-csi lays them down."""
import contextlib
import copy
import errno
import json
import os

from .. import faults
from ..isolation import HOST_ADDRESS, unique
from ..site import ServerSite
from ..tgt import new_naa
from . import Refused, Status, TrueNAS

PARENT, DETACHED = "main/iscsi", "main/iscsi-snaps"
LOG_OUT = """
    if systemctl is-active multipathd; then
        multipathd disablequeueing maps
        multipath -F || true
        systemctl stop multipathd.socket multipathd
    fi
    iscsiadm -m session --logout || true
    rm -rf /etc/iscsi/nodes /etc/multipath
"""
# The parameters of a VolumeSnapshotClass and of a StorageClass that ask for full copies.
DETACHED_SNAPSHOTS = {"detachedSnapshots": "true"}
COPIES = {"detachedVolumesFromSnapshots": "true", "detachedVolumesFromVolumes": "true"}


def refuse(status, error, *arguments):
    """A fault: that status over REST, and that error on the WebSocket."""
    def fault(call, proceed):
        raise Status(status) if call.transport == "rest" else error(*arguments)
    return fault


class Site(contextlib.ExitStack, ServerSite):
    """`sections` change the config, as for TrueNAS.settings()."""
    backend, driver_name = "truenas", "org.democratic-csi.iscsi"
    size = 32 << 20
    offers = {"PUBLISH_UNPUBLISH_VOLUME", "GET_CAPACITY", "CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS",
              "CLONE_VOLUME"}

    def __init__(self, guest=None, node_name="node-a", release="25.10", addresses=(HOST_ADDRESS,),
                 **sections):
        super().__init__()
        self.guest, self.node_name, self.sections = guest, node_name, sections
        self.nas = TrueNAS(release, addresses)
        self.faults = self.nas.faults
        self.parameters, self.node_labels, self.node_spec, self.topology = {"fsType": "ext4"}, {}, {}, {}
        self.initiator = f"iqn.2026-01.test.rig:{node_name}"

    def __enter__(self):
        self.enter_context(self.nas)
        self.controller_options = {"config": self.nas.config(**self.sections)}
        if self.guest:
            self.callback(self.guest.run, LOG_OUT)
            self.initiator = self.guest.run(
                "systemctl start iscsid\nsed -n s/^InitiatorName=//p /etc/iscsi/initiatorname.iscsi"
            ).stdout.strip()
        self.node_id = f"{self.node_name}/{self.initiator}"
        return self

    def volumes(self):
        """A deleted volume that its snapshots keep is not one."""
        with self.nas.lock:
            return sorted(dataset.name.rpartition("/")[2] for dataset in self.nas.zfs.below(PARENT)
                          if "diskwarden:csi1.deleted" not in dataset.properties)

    def leftovers(self):
        nas = self.nas
        with nas.lock:
            found = {"dataset": [item.name for item in nas.zfs.below(PARENT) + nas.zfs.below(DETACHED)],
                     "snapshot": nas.zfs.snapshots.names(), "extent": nas.inventory()["extents"],
                     "target": nas.inventory()["targets"], "mapping": nas.iscsi.mappings,
                     "session": nas.tgt.sessions()}
            return [f"{kind} {item}" for kind, items in found.items() for item in items]

    def add_node(self):
        return "node-2/iqn.2026-01.test.rig:node-2"

    # For the fault sweep

    variants, stride, races, settles_at_once = ("13.0", "24.10", "26.0"), 9, True, False
    own_faults = {"lost reply": faults.lost_reply,
                  "429": refuse(429, Refused, "Rate Limit Exceeded", errno.EBUSY),
                  "502 after the effect": faults.after_effect(refuse(502, ConnectionResetError)),
                  "500": refuse(500, Refused, "Internal")}

    @classmethod
    def for_sweep(cls, variant):
        site = cls(release=variant)
        site.nas.login_limit = 100000
        return site

    def timeout(self, call, proceed):
        """The call takes effect after the controller has given up on it."""
        self.faults.wait_cleared()
        return faults.lost_reply(call, proceed)

    def impatient_options(self):
        return {"config": self.nas.config(httpConnection={"timeout": "500ms"})}

    def can_be_struck(self, call):
        return not call.method.startswith(("auth.", "system."))

    def copy_parameters(self):
        return None if self.nas.core else (DETACHED_SNAPSHOTS, COPIES)

    def fill(self, handle):
        data = os.urandom(4096)
        self.nas.lun(handle).write(8192, data)
        return data

    def content(self, handle):
        return self.nas.lun(handle).read(8192, 4096)

    def audit(self, scene):
        volumes = {f"pvc-{name}": volume for name, volume in sorted(scene.volumes.items())}
        listed = {entry["volume"]["volume_id"]: entry["status"]["published_node_ids"]
                  for entry in scene.other.call("ListVolumes")["entries"]}
        assert listed == {name: [self.node_id] * volume.attached for name, volume in volumes.items()}
        assert scene.snapshots in ([], ["pvc-a/s" if "detached" in scene.case else "pvc-a@s"])
        assert self.nas.inventory()["targets"] == [f"csi-{name}" for name in volumes]
        assert all(self.content(name) == (volume.data or bytes(4096)) for name, volume in volumes.items())
        assert scene.case not in ("copy", "detached") or self.nas.zfs.snapshots.names() == []

    def is_usual(self, verb, count):
        return count >= 5

    # What democratic-csi leaves

    def old_volume(self, handle, size=None, name=None, export=None, origin=None, auth=None, block_size=512):
        """What democratic-csi's CreateVolume leaves on the server. Returns the PV's volume attributes.

        `origin` is a snapshot to clone, and `auth` the tag of a CHAP group.
        """
        nas, dataset, export = self.nas, f"{PARENT}/{handle}", export or f"csi-{handle}".lower()
        if origin:
            nas.zfs.snapshots.clone({"snapshot": origin, "dataset_dst": dataset})
        else:
            nas.call("pool.dataset.create", {"name": dataset, "type": "VOLUME", "volsize": size or self.size,
                                             "volblocksize": "16K", "sparse": True})
        group = {"portal": 1, "initiator": 1, "auth": auth, "authmethod": "CHAP" if auth else "NONE"}
        target = nas.call("iscsi.target.create", {"name": export, "alias": None, "groups": [group]})
        extent = nas.call("iscsi.extent.create", {"name": export, "disk": f"zvol/{dataset}", "comment": "",
                                                  "pblocksize": True, "blocksize": block_size})
        mapping = nas.call("iscsi.targetextent.create", {"target": target["id"], "extent": extent["id"]})
        context = {"node_attach_driver": "iscsi", "portal": nas.tgt.portal,
                   "portals": ",".join(nas.tgt.portals[1:]), "interface": "", "iqn": nas.iscsi.iqn(target),
                   "lun": mapping["lunid"]}
        nas.zvol(handle).properties = old_marks(
            csi_volume_name=name or handle, csi_share_volume_context=json.dumps(context),
            volume_context_provisioner_driver="freenas-iscsi",
            volume_context_provisioner_instance_id="truenas-iscsi", freenas_iscsi_assets_name=export,
            freenas_iscsi_target_id=target["id"], freenas_iscsi_extent_id=extent["id"],
            freenas_iscsi_targettoextent_id=mapping["id"])
        return {**context, "lun": str(context["lun"]), "provisioner_driver": "freenas-iscsi",
                "provisioner_driver_instance_id": "truenas-iscsi"}

    def plant_many(self, handles):
        """Many of those at little cost. tgtd serves each only once nas.lun() has asked for it.

        Returns the volume attributes by handle.
        """
        nas, iscsi, contexts = self.nas, self.nas.iscsi, {}
        with nas.lock:
            first, *others = handles
            context = contexts[first] = self.old_volume(first)
            model, extent, [target] = nas.zvol(first), nas.extent(first), iscsi.targets.where(
                name=f"csi-{first}".lower())
            for handle in others:
                export, disk = f"csi-{handle}".lower(), f"zvol/{PARENT}/{handle}"
                zvol = nas.zfs.add(f"{PARENT}/{handle}", dict(model.settings),
                                   nas.zfs.directory / unique("zvol"))
                zvol.path.touch()
                os.truncate(zvol.path, self.size)
                ids = {"target": iscsi.targets.add({**copy.deepcopy(target), "name": export})["id"],
                       "extent": iscsi.extents.add({**extent, "name": export, "disk": disk, "path": disk,
                                                    "naa": "0x" + new_naa()})["id"]}
                ids["targettoextent"] = iscsi.mappings.add({**ids, "lunid": int(context["lun"])})["id"]
                contexts[handle] = {**context, "iqn": f"{iscsi.basename}:{export}"}
                stored = json.loads(model.properties["democratic-csi:csi_share_volume_context"])
                zvol.properties = {**model.properties, **old_marks(
                    csi_volume_name=handle, freenas_iscsi_assets_name=export,
                    csi_share_volume_context=json.dumps({**stored, "iqn": contexts[handle]["iqn"]}),
                    **{f"freenas_iscsi_{kind}_id": number for kind, number in ids.items()})}
                zvol.dormant = True
                iscsi.dormant.add(ids["extent"])
        return contexts

    def old_snapshot(self, volume, name, detached=False):
        """The same for its CreateSnapshot. Returns the handle."""
        snapshots, marks = self.nas.zfs.snapshots, old_marks(csi_snapshot_name=name,
                                                             csi_snapshot_source_volume_id=volume)
        snapshots.create({"dataset": f"{PARENT}/{volume}", "name": name, "properties": marks})
        if not detached:
            return f"{volume}@{name}"
        if f"{DETACHED}/{volume}" not in self.nas.zfs.datasets:
            self.nas.call("pool.dataset.create", {"name": f"{DETACHED}/{volume}"})
        snapshots.derive(f"{PARENT}/{volume}@{name}", f"{DETACHED}/{volume}/{name}").properties = marks
        snapshots.destroy(f"{PARENT}/{volume}@{name}")
        return f"{volume}/{name}"


def old_marks(**properties):
    properties.update(managed_resource="true", provision_success="true")
    return {f"democratic-csi:{key}": str(value) for key, value in properties.items()}
