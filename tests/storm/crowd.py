"""The rest of a large cluster: PVs of other diskwarden nodes and of other drivers."""
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import rig
from rig.isolation import unique

from . import manifests


class Crowd:
    """Those that have a path have one of the storm's own, as on nodes that are set up alike."""

    def __init__(self, cluster, hosts, size):
        self.cluster, self._size, self._name = cluster, size, unique("crowd")
        self._paths = [str(path) for host in hosts for path in host.links]
        self._made = {}

    def __enter__(self):
        with ThreadPoolExecutor(4) as pool:
            self._made = self._gists(pool.map(self.cluster.create, map(self._member, range(self._size))))
        return self

    def __exit__(self, *_):
        self.cluster.revive()
        self.cluster.request("DELETE", f"/api/v1/persistentvolumes?labelSelector=crowd%3D{self._name}")
        rig.wait_for(lambda: not self._list(), "the crowd of PVs to go", interval=0.2)

    def _list(self):
        return self.cluster.list("pv", labelSelector=f"crowd={self._name}")

    @staticmethod
    def _gists(items):
        return {item["metadata"]["name"]: (item["metadata"]["uid"], item["metadata"].get("deletionTimestamp"),
                                           item["spec"]) for item in items}

    def _member(self, number):
        name, node = f"{self._name}-{number}", f"{self._name}-node-{number // 20}"
        local = {"local": {"path": self._paths[number // 4 % len(self._paths)]}}
        labels = {"crowd": self._name}
        by = {"pv.kubernetes.io/provisioned-by": f"local-volume-provisioner-{node}"}
        if number % 4 < 2:
            disk = f"wwid:naa.5000c500{number:08x}"
            note = {"version": 1, "identity": {"id": disk, "disk": disk}, "nonce": str(uuid.uuid4())}
            item = manifests.pv(name, local, node, labels={**labels, "diskwarden.io/node": node},
                                annotations={**by, "diskwarden.io/volume": json.dumps(note)})
        elif number % 4 == 2:
            item = manifests.pv(name, local, node, labels=labels, annotations=by)
        else:
            item = manifests.pv(name, {"csi": {"driver": "csi.example.com", "volumeHandle": name}},
                                labels=labels)
        if number % 3:
            item["spec"]["claimRef"] = {"namespace": "default", "name": name}
        return item

    def touched(self):
        """The names of those that were deleted or changed."""
        now = self._gists(self._list())
        return [name for name, gist in self._made.items() if now.get(name) != gist]
