"""`helm upgrade` from the last release that had sidecars, with the real ones in its pod.

Its chart and its program come from git's history.
"""
import gzip
import io
import os
import tarfile

import pytest

import rig
from rig import image
from rig.chart import CHART
from rig.csi.installation import NAMESPACE
from rig.csi.sidecars import chart_arguments, tool
from rig.guest.pods import TOOLS, Pod
from rig.process import TOP

pytestmark = [pytest.mark.kubelet, pytest.mark.sidecars]

COMMIT = "731d7d6"
SIDECARS = list(chart_arguments("truenas", NAMESPACE))


@pytest.fixture(scope="module")
def old_tree():
    """With its program built."""
    directory = rig.scratch(COMMIT)
    rig.run("sh", "-ec", f"""git -C "$0" archive {COMMIT} | tar -x
        autoreconf --install; ./configure CFLAGS=-O1; make -j{os.cpu_count()}""", TOP, cwd=directory,
            timeout=1800)
    return directory


def load_old_images(kubelet, old_tree):
    """localhost/diskwarden:COMMIT, and localhost/csi-NAME:real for each sidecar."""
    archive, layer = kubelet.guest.exchange / "old.tar", io.BytesIO()
    image.write(archive, program=old_tree / "diskwarden", name=f"localhost/diskwarden:{COMMIT}")
    kubelet.load_images(archive)
    with tarfile.open(fileobj=layer, mode="w") as files:
        for name in SIDECARS:
            files.add(tool(f"csi-{name}"), f"csi-{name}")
    image.write_archive(archive, "amd64", [gzip.compress(layer.getvalue(), 0)],
                        {f"localhost/csi-{name}:real": {"Entrypoint": [f"/csi-{name}"]} for name in SIDECARS})
    kubelet.load_images(archive)


@pytest.mark.parametrize("backend", ["truenas", "proxmox"])
def test_an_upgrade_under_a_running_pod_loses_nothing(helm_release, old_tree, backend):
    """TrueNAS has all four sidecars, and Proxmox has topology and capacities."""
    csi = helm_release(backend)
    load_old_images(csi.kubelet, old_tree)
    old = csi.values()
    old["image"]["tag"] = COMMIT
    # That chart's agent could not rescan a disk without this mount.
    old.update(extraVolumes=[{"name": "sys", "hostPath": {"path": "/sys"}}],
               extraVolumeMounts=[{"name": "sys", "mountPath": "/sys"}])
    # The guest has no room for a second set of sidecars, and is too slow for their usual Leases.
    sidecar = {"tag": "real", "extraArgs": [f"--leader-election-{flag}" for flag in (
        "lease-duration=90s", "renew-deadline=75s", "retry-period=20s")]}
    old["csi"].update(controller={"replicas": 1},
                      sidecars={"registry": "localhost", **dict.fromkeys(SIDECARS, sidecar)})
    csi.install(old, old_tree / "packaging/helm/diskwarden")
    assert len(csi.pods(f"csi-{backend}")[0]["spec"]["containers"]) >= 4

    storage_class, size = csi.storage_class(reclaimPolicy="Delete"), csi.site.size
    claim = csi.claim(storage_class)
    writer = Pod(csi.kubelet, f"""{TOOLS}
        count=0
        while within /data {size * 3 // 2}; do
            count=$((count + 1)); echo $count >>/data/file; sync /data/file; echo wrote $count; sleep 2
        done
        echo grown after $count
    """, {"data": claim})
    writer.wait_line("wrote 1")
    snapshot = backend == "truenas" and csi.snapshot(claim)
    attachment, = csi.cluster.list("volumeattachment")
    volume, capacities = csi.pv(claim), csi.cluster.list("csistoragecapacity")

    refusal = csi.helm("upgrade", "diskwarden", CHART, "--reuse-values", status=1).stderr
    assert "csi.sidecars" in refusal and "without --reuse-values" in refusal
    csi.install(csi.values())
    csi.wait_for(lambda: [len(pod["spec"]["containers"]) for pod in csi.pods()] == [1, 1, 1],
                 "the old pods to go")
    csi.wait_registered()
    assert csi.pv(claim)["spec"] == volume["spec"]
    assert [(each["metadata"]["uid"], each["status"]) for each in csi.cluster.list("volumeattachment")] == [
        (attachment["metadata"]["uid"], attachment["status"])]

    csi.expand(writer, {claim: 2 * size})
    count = writer.wait_line(r"grown after (\d+)")[1]
    writer.delete()
    csi.wait_none("volumeattachment")
    new = csi.claim(storage_class, **({"dataSource": snapshot} if snapshot else {}))
    reader = Pod(csi.kubelet, f"seq {count} | cmp - /data/file; echo whole $(head -n1 /new/file 2>/dev/null)",
                 {"data": claim, "new": new})
    reader.wait_line("whole 1" if snapshot else "whole")
    assert len(csi.cluster.list("csistoragecapacity")) == len(capacities) == (backend == "proxmox")
    csi.finish()
    csi.check_pods()
