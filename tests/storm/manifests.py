"""PVs that the storm's agents did not make."""
from rig.node import HOSTNAME


def pv(name, source, node=None, mode="Block", **metadata):
    """Always Retain: the controller manager would delete the files of a hostPath volume by itself."""
    spec = {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "volumeMode": mode,
            "storageClassName": "others", "persistentVolumeReclaimPolicy": "Retain", **source}
    if node:
        here = {"key": HOSTNAME, "operator": "In", "values": [node]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name, **metadata},
            "spec": spec}
