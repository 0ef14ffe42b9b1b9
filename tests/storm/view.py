"""The PVs of the storm's nodes, followed through a watch of the storm's own."""
import contextlib
import http.client
import queue
import threading
from pathlib import Path

SELECTOR = "diskwarden.io/node,!crowd"


class Volume:
    """One state of a PV. `made_for` is the drive that its annotation names."""

    def __init__(self, host, item):
        self.host, self.item = host, item
        metadata, spec = item["metadata"], item["spec"]
        self.name, self.uid = metadata["name"], metadata["uid"]
        self.node = metadata["labels"]["diskwarden.io/node"]
        self.path = Path(spec["local"]["path"])
        self.annotation = metadata["annotations"]["diskwarden.io/volume"]
        self.made_for = host.named_in(self.annotation)
        self.phase = item["status"].get("phase")
        self.claim_uid = spec.get("claimRef", {}).get("uid")
        self.claim_name = spec.get("claimRef", {}).get("name")
        self.retain = spec["persistentVolumeReclaimPolicy"] == "Retain"
        self.on_offer = "claimRef" not in spec and "deletionTimestamp" not in metadata

    @property
    def drive(self):
        """What a pod would get. None runs on a node under a name that it no longer has."""
        return self.host.reached_by(self.path) if self.node == self.host.name else None


class View:
    def __init__(self, cluster, hosts):
        self.cluster, self._hosts = cluster, {name: host for host in hosts for name in host.classes}
        self.volumes = {}  # UID -> Volume
        self.connect()

    def _parse(self, items):
        return [Volume(host, item) for item in items
                if (host := self._hosts.get(item["spec"].get("storageClassName")))]

    def connect(self):
        items, events = self.cluster.list_and_watch("pv", labelSelector=SELECTOR)
        self.volumes = {volume.uid: volume for volume in self._parse(items)}
        self._events = queue.SimpleQueue()
        threading.Thread(target=self._pump, args=[events, self._events], daemon=True).start()

    @staticmethod
    def _pump(events, into):
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            for event in events:
                into.put(event)
        into.put({"type": "ERROR"})

    def changes(self, timeout):
        """Takes in the events that have come, and yields the type of each with its Volume."""
        for _ in range(self._events.qsize() or 1):
            try:
                event = self._events.get(timeout=timeout)
            except queue.Empty:
                return
            if event["type"] == "ERROR":
                self.connect()
                return
            for volume in self._parse([event["object"]]):
                if event["type"] == "DELETED":
                    self.volumes.pop(volume.uid, None)
                else:
                    self.volumes[volume.uid] = volume
                yield event["type"], volume

    def fetch(self, host):
        """The host's PVs as the API server has them, which the watch may not have told yet."""
        items = self.cluster.list("pv", labelSelector=SELECTOR)
        return [volume for volume in self._parse(items) if volume.host is host]

    def of(self, host):
        return [volume for volume in self.volumes.values() if volume.host is host]

    def named(self, name):
        return next((volume for volume in self.volumes.values() if volume.name == name), None)
