"""Each back end's volumes, from claim to deletion, through a real kubelet in the guest.

The controller runs on the host here. test_csi_kubelet_chart.py has it in its pod.
"""
import secrets

import pytest

from rig import MiB
from rig.csi.installation import failed_calls
from rig.guest.pods import TOOLS, Pod

pytestmark = [pytest.mark.kubelet, pytest.mark.release]

TENANT = {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}
SMALLEST_XFS = 320 * MiB


def wait_phase(csi, pv, phase):
    csi.wait_for(lambda: csi.cluster.get("pv", pv)["status"]["phase"] == phase, f"{pv} to be {phase}")


@pytest.mark.parametrize("backend", ["truenas", "proxmox", "hetzner"])
def test_volumes_are_written_expanded_read_and_deleted(install, backend):
    """The example's class as it is, then with xfs and the other reclaim policy, and with a raw device."""
    csi = install(backend)
    small, word = max(csi.site.size, SMALLEST_XFS), secrets.token_hex()
    example = csi.storage_class()
    usual, policy = csi.claim(example, small), csi.cluster.get("sc", example)["reclaimPolicy"]
    xfs = csi.claim(csi.storage_class({"csi.storage.k8s.io/fstype": "xfs"}, mountOptions=["nodev"],
                                      reclaimPolicy="Delete" if policy == "Retain" else "Retain"), small)
    raw = csi.claim(csi.storage_class(reclaimPolicy="Delete"), small, volumeMode="Block")
    claims = {"mounts": {"usual": usual, "xfs": xfs}, "devices": {"raw": raw}}

    # It is the node's group "disk" that may open a device.
    writer = Pod(csi.kubelet, f"""{TOOLS}
        for path in /usual /xfs /raw; do within $path {small}; done
        echo {word} | tee /usual/before /xfs/before /raw
        grep -E ' /(usual|xfs) ' /proc/mounts
        echo written by $(stat -c %u:%g /usual/before /xfs/before)
        for path in /usual /xfs /raw; do while within $path {small * 3 // 2}; do sleep 1; done; done
        echo {word} | tee /usual/after /xfs/after | dd of=/raw seek=$(last /raw) conv=fsync
        echo grown
    """, **claims, security={**TENANT, "supplementalGroups": [6]})
    writer.wait_line("written by 1000:2000 1000:2000")
    writer.wait_line(r"\S+ /usual ext4 rw," + ("noatime.*" if backend == "proxmox" else ".*"))
    writer.wait_line(r"\S+ /xfs xfs rw,nodev.*")
    assert sorted(csi.site.volumes()) == sorted(map(csi.handle, (usual, xfs, raw)))

    # The pod keeps its volumes through a crash of the agent, and the next one grows and unmounts them.
    assert not failed_calls(csi.agent)
    csi.agent.kill()
    csi.agent.start()
    csi.agent.wait_for(lambda: csi.agent.metrics().value("diskwarden_csi_registered"), "the registration")
    csi.expand(writer, dict.fromkeys((usual, xfs, raw), 2 * small))
    writer.wait_line("grown")
    writer.delete()
    csi.wait_none("volumeattachment")

    reader = Pod(csi.kubelet, f"""{TOOLS}
        for path in /usual /xfs /raw; do within $path {small * 3 // 2} && exit 1; done
        ends() {{ head -n1 /raw; dd if=/raw skip=$(last /raw) status=none | head -n1; }}
        echo read $(cat /usual/before /usual/after /xfs/before /xfs/after; ends)
    """, **claims)
    reader.wait_line(f"read( {word}){{6}}")
    reader.delete()

    kept = csi.pv(usual if policy == "Retain" else xfs)
    csi.delete_all("pvc")
    csi.wait_none("volumeattachment")
    csi.wait_for(lambda: len(csi.cluster.list("pv")) == 1, "the two PVs with the policy Delete to go")
    wait_phase(csi, kept["metadata"]["name"], "Released")
    assert list(csi.site.volumes()) == [kept["spec"]["csi"]["volumeHandle"]]

    csi.cluster.patch("pv", kept["metadata"]["name"], {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    csi.finish()
    assert not failed_calls(csi.controller) | failed_calls(csi.agent)


@pytest.mark.parametrize("backend", ["truenas"])
def test_a_snapshot_is_restored_and_a_volume_is_cloned(install, backend):
    csi = install(backend)
    storage_class, size = csi.storage_class(reclaimPolicy="Delete"), csi.site.size
    source = csi.claim(storage_class)
    # The volume stays mounted, so each copy has a journal to replay. Its growth is the sign to write again.
    writer = Pod(csi.kubelet, f"""{TOOLS}
        echo old >/data/file; sync; echo written
        while within /data {size}; do sleep 1; done
        echo new >/data/file; sync; echo rewritten
        sleep 86400
    """, {"data": source})
    writer.wait_line("written")
    plain, detached = csi.snapshot(source), csi.snapshot(source, detachedSnapshots="true")
    csi.expand(writer, {source: 2 * size})
    writer.wait_line("rewritten")

    copies = {"restored": csi.claim(storage_class, 3 * size, dataSource=plain),
              "detached": csi.claim(storage_class, size, dataSource=detached),
              "clone": csi.claim(storage_class, 2 * size,
                                 dataSource={"kind": "PersistentVolumeClaim", "name": source})}
    reader = Pod(csi.kubelet, f"""{TOOLS}
        within /restored {2 * size} && exit 1
        echo read $(cat /restored/file /detached/file /clone/file)
        echo other | tee /restored/file /detached/file /clone/file; sync
        echo kept $(cat /source/file)
    """, {**copies, "source": source})
    reader.wait_line("read old old new")
    reader.wait_line("kept new")
    assert not failed_calls(csi.controller) | failed_calls(csi.agent)
    csi.finish()


@pytest.mark.parametrize("backend", ["proxmox", "hetzner"])
def test_a_lost_attachment_is_repaired_for_the_next_pod(install, csi_controller, backend):
    """The first pod stays, so the kubelet stages nothing anew and only asks to publish."""
    csi = install(backend)
    claim = csi.claim(csi.storage_class(reclaimPolicy="Delete"))
    first = Pod(csi.kubelet, "echo old >/data/file; sync; echo written; sleep 86400", {"data": claim})
    first.wait_line("written")

    def publications():
        return csi.controller.metrics().value("diskwarden_csi_calls_total", method="ControllerPublishVolume",
                                              code="OK")

    before = publications()
    other = csi_controller(backend, **csi.site.controller_options)
    other.call("ControllerUnpublishVolume", volume_id=csi.handle(claim), node_id=csi.site.node_id)
    csi.wait_for(lambda: publications() > before, "the controller to notice")
    Pod(csi.kubelet, "echo new >>/data/file; sync /data/file; echo read $(cat /data/file)",
        {"data": claim}).wait_line("read old new")
    csi.finish()


@pytest.mark.parametrize("backend, calls", [("proxmox", ["stage", "expand"]), ("hetzner", ["publish"])])
def test_an_encrypted_volume_is_expanded_and_opened_again(install, backend, calls):
    """Each class hands the passphrase to the calls that the old driver's manual names."""
    csi = install(backend)
    csi.cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "luks"},
                        "stringData": {"encryption-passphrase": "open sesame"}})
    parameters = {f"csi.storage.k8s.io/node-{call}-secret-{key}": value
                  for call in calls for key, value in (("name", "luks"), ("namespace", "default"))}
    claim, size = csi.claim(csi.storage_class(parameters, reclaimPolicy="Delete")), csi.site.size
    writer = Pod(csi.kubelet, f"""{TOOLS}
        echo private >/data/file; echo written
        while within /data {size * 3 // 2}; do sleep 1; done
        echo grown
    """, {"data": claim})
    writer.wait_line("written")
    assert csi.guest.run("blkid --probe --output value --match-tag TYPE /dev/sd?").stdout == "crypto_LUKS\n"
    csi.expand(writer, {claim: 2 * size})
    writer.wait_line("grown")
    writer.delete()
    csi.wait_none("volumeattachment")
    Pod(csi.kubelet, "cat /data/file", {"data": claim}).wait_line("private")
    csi.finish()
    assert not failed_calls(csi.controller) | failed_calls(csi.agent)
    assert "open sesame" not in csi.agent.logs()
