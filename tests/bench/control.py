"""The controller beside the stock sidecars, and its memory in a large cluster. See docs/benchmarks.md.

Arguments choose among the parts: race, which needs DISKWARDEN_CSI_TOOLS, and crowd.
"""
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import rig
from _measure import cpu, finish, memory, report, settle
from rig.csi import Controller
from rig.csi.sidecars import real_sidecars

sys.path.append(str(rig.process.TOP / "tests/e2e/support"))
from control_support import NAMESPACE, Served  # noqa: E402
from controller_support import SITES  # noqa: E402

CLAIMS, VOLUMES, OTHERS = 100, 1000, 10000
PATIENCE = 1200


def in_parallel(function, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))


def bind(csi, count):
    """The seconds from the creation of the first of these claims until the last is Bound, and their names."""
    storage_class = csi.storage_class()
    _, events = csi.cluster.list_and_watch("pvc")
    started = time.monotonic()
    names = in_parallel(lambda number: csi.claim(storage_class, name=f"{storage_class}-{number}"),
                        range(count))
    pending = set(names)
    while pending:
        claim = next(events)["object"]
        if claim["status"]["phase"] == "Bound":
            pending.discard(claim["metadata"]["name"])
    seconds = time.monotonic() - started
    assert len(csi.site.volumes()) == count
    return seconds, names


def release(csi, names):
    in_parallel(lambda name: csi.cluster.delete("pvc", name), names)
    rig.wait_for(lambda: not csi.site.volumes() and not csi.pvs(), "the volumes to go", PATIENCE, 0.5)


def quick_site(backend):
    site = SITES[backend]()
    if backend == "hetzner":
        site.cloud.delay, site.polling_interval = 0, "0.01"  # The wait for an action is the server's time.
    return site


def race(cluster, backend):
    with Served(cluster, backend, backend == "truenas", quick_site(backend)) as csi:
        with Controller(backend, kubeconfig=csi.kubeconfig, **csi.site.controller_options) as endpoint, \
                real_sidecars(backend, endpoint.socket, csi.kubeconfig, NAMESPACE, more={}) as sidecars:
            csi.delete(csi.claim())
            theirs, names = bind(csi, CLAIMS)
            report(f"{backend}: {CLAIMS} claims bound, with the sidecars", theirs, "s")
            report(f"{backend}: those and their controller, resident",
                   sum(memory(daemon)["VmRSS"] for daemon in [endpoint, *sidecars.values()]), "MiB")
            release(csi, names)
        csi.expire_leases()
        csi.start().delete(csi.claim())
        ours, names = bind(csi, CLAIMS)
        report(f"{backend}: {CLAIMS} claims bound, by the controller alone", ours, "s")
        report(f"{backend}: as a share of the sidecars' time", ours / theirs, "", 0.25)
        release(csi, names)
        report(f"{backend}: the controller, peak resident", memory(csi.controller)["VmHWM"], "MiB", 24)


def add_others(cluster):
    """Claims that another driver has bound, with their PVs. Nothing needs to bind them again."""
    def add(number):
        name, size = f"other-{number}", {"storage": "1Gi"}
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "other"}
        claim = cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "annotations": {
                "volume.kubernetes.io/storage-provisioner": "other.example.com",
                "pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {**common, "volumeName": name, "resources": {"requests": size}}})
        cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {**common, "capacity": size, "csi": {"driver": "other.example.com", "volumeHandle": name},
                     "claimRef": {key: claim["metadata"][key] for key in ("name", "namespace", "uid")}}})

    in_parallel(add, range(OTHERS))


def crowd(cluster, backend):
    site = quick_site(backend)
    with Served(cluster, backend, backend == "truenas", site) as csi:
        csi.start()
        seconds, _ = bind(csi, VOLUMES)
        report(f"{backend}: {VOLUMES} claims bound among {OTHERS} others", seconds, "s")
        peak = memory(csi.controller)["VmHWM"]
        csi.controller.stop()
        csi.start()  # It lists all objects, and then all volumes.
        settle(csi.controller)
        report(f"{backend}: peak resident while it makes them", peak, "MiB", 32)
        report(f"{backend}: peak resident of a start among them", memory(csi.controller)["VmHWM"], "MiB", 32)
        report(f"{backend}: processor time of that start", cpu(csi.controller), "s")


def main():
    rig.isolate()
    parts = [name for name in sys.argv[1:] if name not in SITES] or ["race", "crowd"]
    backends = [name for name in sys.argv[1:] if name in SITES] or list(SITES)
    with rig.Cluster(audit=False) as cluster:
        for backend in backends * ("race" in parts):
            race(cluster, backend)
        if "crowd" in parts:
            add_others(cluster)
            for backend in backends:
                crowd(cluster, backend)
    finish()


if __name__ == "__main__":
    main()
