"""The chart as users install it, on the guest's kubelet. Only the snapshot controller is played."""
import secrets

import pytest

from rig import MiB, run_binary
from rig.csi.installation import BACKENDS
from rig.csi.release import DRIVER_NAMESPACE
from rig.guest.pods import TOOLS, Pod

pytestmark = pytest.mark.kubelet


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_volume_is_written_grown_and_deleted_across_a_restart(helm_release, backend):
    """On TrueNAS, the new controller also restores a snapshot that the first one took, and makes a clone."""
    csi = helm_release(backend)
    csi.install(csi.values(namespace=DRIVER_NAMESPACE))
    assert [len(pod["spec"]["containers"]) for pod in csi.pods(f"csi-{backend}")] == [1, 1]
    storage_class, size, word = csi.storage_class(reclaimPolicy="Delete"), csi.site.size, secrets.token_hex()
    claim = csi.claim(storage_class)
    writer = Pod(csi.kubelet, f"""{TOOLS}
        within /data {size}
        echo {word} >/data/file; sync; echo written
        while within /data {size * 3 // 2}; do sleep 1; done
        echo grown | tee -a /data/file; sync; echo synced
        sleep 86400
    """, {"data": claim})
    writer.wait_line("written")
    assert csi.site.volumes() == [csi.handle(claim)]
    snapshot = backend == "truenas" and csi.snapshot(claim)
    csi.expand(writer, {claim: 2 * size})
    writer.wait_line("synced")

    csi.restart()
    mounts = {"data": claim}
    if snapshot:
        source = {"kind": "PersistentVolumeClaim", "name": claim}
        mounts.update(restored=csi.claim(storage_class, size, dataSource=snapshot),
                      clone=csi.claim(storage_class, 2 * size, dataSource=source))
    writer.delete()
    csi.wait_none("volumeattachment")
    reader = Pod(csi.kubelet, f"""{TOOLS}
        within /data {size * 3 // 2} && exit 1
        for name in {" ".join(mounts)}; do echo $name: $(cat /$name/file); done
    """, mounts)
    for name in mounts:
        reader.wait_line(f"{name}: {word}" + ("" if name == "restored" else " grown"))
    csi.finish()
    csi.check_pods()


@pytest.mark.release
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_driver_is_checked_and_then_served_by_the_same_agent(helm_release, backend):
    """As in docs/migrating-csi.md. xfs shows that the image has its tools."""
    csi = helm_release(backend)
    csi.install(csi.values(namespace=DRIVER_NAMESPACE, checkOnly=True))
    assert " 0 failed" in csi.kubelet.pod_logs(DRIVER_NAMESPACE)
    assert not csi.cluster.get("csinode", csi.kubelet.node_name)["spec"]["drivers"]
    agent, = csi.pods("agent")

    csi.install(csi.values(namespace=DRIVER_NAMESPACE)).wait_registered()
    storage_class = csi.storage_class({"csi.storage.k8s.io/fstype": "xfs"})
    run_binary("diskwarden", "smoke", "--storage-class", storage_class, "--timeout=170s",
               "--size", str(max(csi.site.size, 320 * MiB)), "--kubeconfig", csi.cluster.admin_kubeconfig)
    assert [pod["metadata"]["uid"] for pod in csi.pods("agent")] == [agent["metadata"]["uid"]]
    csi.finish()
    csi.check_pods()
