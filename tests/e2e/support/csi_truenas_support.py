"""What the tests of TrueNAS's CSI back end share."""
import collections
import contextlib
import json
import math
import time
import uuid

import pytest

import rig
from rig import faults
from rig.csi import Controller, CsiError, capability
from rig.truenas.site import COPIES, DETACHED_SNAPSHOTS as DETACHED, Site  # noqa: F401

SIZE = Site.size
A, B = "node-a/iqn.2026-01.test:a", "node-b/iqn.2026-01.test:b"
Cost = collections.namedtuple("Cost", "requests size walks seconds")  # `walks` are as TrueNAS.walks


def on(*releases):
    return pytest.mark.parametrize("release", releases)


both_apis = on("13.0", "25.10")


class Driver:
    """A controller's calls in short, on a Site."""

    def __init__(self, site, controller):
        self.site, self.nas, self.controller, self.call = site, site.nas, controller, controller.call
        self.fill, self.content = site.fill, site.content

    def create(self, name, size=SIZE, volume=None, snapshot=None, parameters=None, limit=0):
        source = {"volume": {"volume_id": volume}} if volume else snapshot and {
            "snapshot": {"snapshot_id": snapshot}}
        return self.call("CreateVolume", name=name, volume_capabilities=[capability()], parameters=parameters,
                         capacity_range={"required_bytes": size, "limit_bytes": limit},
                         volume_content_source=source)["volume"]

    def delete(self, handle):
        self.call("DeleteVolume", volume_id=handle)

    def expand(self, handle, size):
        return self.call("ControllerExpandVolume", volume_id=handle,
                         capacity_range={"required_bytes": size})["capacity_bytes"]

    def attach(self, handle, node, context=None):
        return self.call("ControllerPublishVolume", volume_id=handle, node_id=node, volume_context=context,
                         volume_capability=capability())["publish_context"]

    def detach(self, handle, node=""):
        self.call("ControllerUnpublishVolume", volume_id=handle, node_id=node)

    def snapshot(self, volume, name, parameters=None):
        return self.call("CreateSnapshot", name=name, source_volume_id=volume,
                         parameters=parameters)["snapshot"]["snapshot_id"]

    def delete_snapshot(self, handle):
        self.call("DeleteSnapshot", snapshot_id=handle)

    def _direct(self, operation, name, parameters=None):
        """gRPC has no such calls, so these start a program of their own."""
        return json.loads(rig.run_binary("volume_ops", "truenas", self.site.controller_options["config"],
                                         operation, name, json.dumps(parameters or {})).stdout)

    def find(self, name):
        """Returns the handles, or the code of a failure."""
        result = self._direct("find", name)
        return result.get("found", []) if result["code"] == "OK" else result["code"]

    def discard(self, name, parameters=None, whole=True):
        return self._direct("discard" if whole else "discard-unfinished", name, parameters)["code"]

    def discard_snapshot(self, volume, name):
        return rig.run_binary("truenas_driver", self.site.controller_options["config"], "discard-snapshot",
                              name, volume).stdout.strip()

    def volumes(self):
        """The nodes of each listed volume."""
        return {entry["volume"]["volume_id"]: entry["status"]["published_node_ids"]
                for entry in self.call("ListVolumes")["entries"]}

    def snapshots(self, **filters):
        return sorted(entry["snapshot"]["snapshot_id"]
                      for entry in self.call("ListSnapshots", **filters)["entries"])

    def log_in(self, handle, node, address="192.0.2.77"):
        """A session that only the API knows of."""
        self.nas.iscsi.extra_sessions.append(
            (self.nas.lun(handle).target.iqn, node.partition("/")[2], address))

    def state(self):
        """All that the server holds."""
        with self.nas.lock:
            return self.site.leftovers(), {name: (dict(dataset.properties), dict(dataset.settings))
                                           for name, dataset in self.nas.zfs.datasets.items()}

    def refused(self, code, operation, *arguments, **options):
        """Expects that code and no change on the server. Returns the message."""
        __tracebackhide__ = True
        before = self.state()
        with pytest.raises(CsiError) as caught:
            operation(*arguments, **options)
        assert caught.value.code == code, caught.value
        assert self.state() == before
        return caught.value.message


def is_write(call):
    return call.method.endswith((".create", ".update", ".delete", ".clone", ".run_onetime"))


def cut_short(csi, operation, writes):
    """The server takes that many changes. Returns whether the operation wanted more."""
    csi.nas.faults.at(writes + 1, faults.hang_up, math.inf, is_write)
    try:
        operation(csi)
    except CsiError:
        return True
    finally:
        csi.nas.faults.clear()
    return False


def costs(csi, name):
    """The Cost of each step in a volume's life."""
    nas, snapshot, spent = csi.nas, f"snapshot-{uuid.uuid4()}", {}
    for step, operation in {
        "create": lambda: csi.create(name), "attach": lambda: csi.attach(name, A),
        "get": lambda: csi.call("ControllerGetVolume", volume_id=name),
        "expand": lambda: csi.expand(name, 2 * SIZE), "snapshot": lambda: csi.snapshot(name, snapshot),
        "delete snapshot": lambda: csi.delete_snapshot(f"{name}@{snapshot}"),
        "detach": lambda: csi.detach(name, A), "delete": lambda: csi.delete(name),
        "delete again": lambda: csi.delete(name),
    }.items():
        for log in nas.calls, nas.traffic, nas.walks:
            log.clear()
        started = time.monotonic()
        operation()
        spent[step] = Cost(len(nas.calls), sum(nas.traffic), set(nas.walks), time.monotonic() - started)
    return spent


@pytest.fixture(name="drive")
def drive_fixture():
    """drive(release, **options of Site) gives a Driver, and drive(site=) another one on the same Site."""
    with contextlib.ExitStack() as stack:
        def start(release="25.10", site=None, kubeconfig=None, **options):
            site = site or stack.enter_context(Site(release=release, **options))
            return Driver(site, stack.enter_context(
                Controller("truenas", kubeconfig=kubeconfig, **site.controller_options)))
        yield start
