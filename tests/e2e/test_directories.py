"""Directories between tenants: pods that linger, files that turn up, the root, the bare mount point."""
import os
import shutil
import struct
import time

import pytest

import rig
from rig import MiB
from rig.isolation import scratch
from volumes import (SECRET, name, records, row, stays_unpublished, uid, wait_caught_up, wait_event,
                     wait_hold, wait_state, wipes_begun)

FILESYSTEM = {"volumeMode": "Filesystem"}
# user::rwx, user:999:rwx, group::---, mask::rwx, other::---
ACL = struct.pack("<I" + "HHI" * 5, 2, 1, 7, 2**32 - 1, 2, 7, 999, 4, 0, 2**32 - 1, 16, 7, 2**32 - 1, 32, 0,
                  2**32 - 1)


def let(warden, entry):
    pv = warden.wait_pv(entry)
    claim = warden.node.claim(pv)
    wait_state(warden, entry, "bound")
    return pv, claim


def blind(agent, grace, **options):
    """An agent that takes itself to be in a pod, and finds no directory of the kubelet's."""
    return agent(settings={**FILESYSTEM, "podGracePeriod": grace}, config={"kubeletDir": scratch("none")},
                 env={"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, **options)


def give_to_pod(disks, path, kubelet_dir=None):
    target = (kubelet_dir or scratch("kubelet")) / "pods/1/volumes/kubernetes.io~local-volume/pv"
    return disks.mount(path, target, "--bind", "--make-private")


def look_of(root):
    st = root.stat()
    return (st.st_uid, st.st_gid, oct(st.st_mode), rig.run("lsattr", "-d", root).stdout.split()[0],
            {key: os.getxattr(root, key) for key in os.listxattr(root)})


def spoil(root):
    os.chown(root, 999, 999)
    for key in "system.posix_acl_default", "system.posix_acl_access":
        os.setxattr(root, key, ACL)
    for key in "trusted.tenant", "user.tenant", "security.tenant", "trusted.admin":
        os.setxattr(root, key, SECRET)
    root.chmod(0o2700)
    rig.run("chattr", "+SdAi", root)


def test_a_directory_is_not_emptied_while_a_pod_has_it(agent, disks):
    """The agent is in a pod, and has been given the kubelet's directory."""
    kubelet_dir = disks.mount("kubelet", None, "-t", "tmpfs")
    (kubelet_dir / "pods").mkdir()
    rig.run("mount", "--make-shared", kubelet_dir)
    warden = agent(settings={**FILESYSTEM, "podGracePeriod": "1h"}, config={"kubeletDir": str(kubelet_dir)},
                   env={"KUBERNETES_SERVICE_HOST": "127.0.0.1"})
    root = disks.filesystem(warden.directory / "a")
    pv, claim = let(warden, "a")
    inside = give_to_pod(disks, root, kubelet_dir)
    (inside / "table").write_bytes(SECRET)
    claim.delete()
    wait_hold(warden, "a", "in-use")
    assert (inside / "table").exists()
    disks.unmount(inside)
    warden.wait_pv("a", after=pv)
    assert os.listdir(root) == []


def test_an_agent_that_cannot_see_pods_gives_them_their_grace_period(agent, disks):
    warden = blind(agent, "1h")
    root = disks.filesystem(warden.directory / "a")
    pv, claim = let(warden, "a")
    (root / "table").write_bytes(SECRET)
    claim.delete()
    warden.wait_for(lambda: "waits 3600 seconds" in warden.logs() or wipes_begun(warden), "a decision")
    rig.holds_for(lambda: row(warden, "a")["state"] == "released", "it waits")
    assert (root / "table").exists()
    warden.configure(settings={"podGracePeriod": "1s"})
    warden.restart().wait_pv("a", after=pv)
    assert os.listdir(root) == []


@pytest.mark.parametrize("sign", ["open", "writing"])
def test_it_waits_longer_for_a_tenant_that_shows_itself(agent, disks, sign):
    warden = blind(agent, "2s")
    root = disks.filesystem(warden.directory / "a")
    pv, claim = let(warden, "a")
    (root / "deep").mkdir()
    table = root / "deep/table"
    table.write_bytes(SECRET)

    def held():
        if sign == "writing":
            table.write_bytes(SECRET)
        return wipes_begun(warden) or sign in row(warden, "a").get("hold", {}).get("holder", "")

    with open(table if sign == "open" else os.devnull):
        claim.delete()
        warden.wait_for(held, "a hold")
        assert not wipes_begun(warden)
    warden.wait_pv("a", after=pv)
    assert os.listdir(root) == []


def test_it_waits_for_a_kubelet_that_is_down(agent, node, disks, cluster):
    def report(status):
        ready = {"type": "Ready", "status": status,
                 "lastTransitionTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        cluster.patch("node", f"{node.name}/status", {"status": {"conditions": [ready]}})

    warden = blind(agent, "1s")
    root = disks.filesystem(warden.directory / "a")
    pv, claim = let(warden, "a")
    (root / "table").write_bytes(SECRET)
    report("Unknown")
    claim.delete()
    assert "not Ready" in wait_hold(warden, "a", "in-use")["message"] and (root / "table").exists()
    report("True")
    warden.wait_pv("a", after=pv)


def test_a_directory_that_gains_a_file_is_withdrawn(agent, disks):
    warden = agent(settings=FILESYSTEM, args=["--discovery-period", "1h"])
    root = disks.filesystem(warden.directory / "a")
    first, claim = let(warden, "a")
    claim.delete()
    pv = warden.wait_pv("a", after=first)
    (root / "late").write_bytes(SECRET)
    wait_hold(warden, "a", "unknown-data")
    stays_unpublished(warden, "a")
    (root / "late").unlink()
    warden.wait_pv("a", after=pv)


def test_data_can_be_put_there_for_a_claim_that_is_named_first(agent, disks, cluster):
    warden = agent(settings=FILESYSTEM, args=["--discovery-period", "200ms"])
    root = disks.filesystem(warden.directory / "a")
    pv = warden.wait_pv("a")
    cluster.patch("pv", name(pv), {"spec": {"claimRef": {"namespace": "default", "name": "later"}}})
    (root / "seed").write_bytes(SECRET)
    wait_caught_up(warden, disks)
    rig.holds_for(lambda: uid(warden.pv("a")) == uid(pv), "the PV stays")


@pytest.mark.parametrize("fs_type, state", [("ext4", "kept"), ("ext4", "lost"), ("xfs", "kept")])
def test_the_root_returns_to_its_first_offer(agent, disks, fs_type, state):
    warden = agent(settings=FILESYSTEM, start=False)
    root = disks.filesystem(warden.directory / "a", 320 * MiB, fs_type)
    os.chown(root, 5, 6)
    root.chmod(0o1777)
    os.setxattr(root, "trusted.admin", b"\0\xff")
    first = look_of(root)
    warden.start()
    for _ in range(2):
        pv, claim = let(warden, "a")
        spoil(root)
        if state == "lost":
            warden.stop()
            shutil.rmtree(warden.directory / ".diskwarden")
            warden.start()
        claim.delete()
        warden.wait_pv("a", after=pv)
        assert look_of(root) == first


def test_a_root_whose_first_offer_is_unknown_becomes_that_of_a_new_filesystem(agent, node, disks):
    warden = agent(settings=FILESYSTEM, start=False)
    root = disks.filesystem(warden.directory / "a")
    new = look_of(root)
    pv = node.old_pv("a", 20 * MiB, warden.host_dir, mode="Filesystem")
    claim = node.claim(pv)
    spoil(root)
    wait_state(warden.start(), "a", "bound")
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert look_of(root) == new


def test_an_admin_can_give_the_root_another_state(agent, disks):
    warden = agent(settings=FILESYSTEM)
    root = disks.filesystem(warden.directory / "a")
    warden.wait_pv("a")
    root.chmod(0o777)
    wanted = look_of(root)
    warden.cli("release", "a", "--publish")
    warden.wait_for(lambda: any(f'"mode": {0o777}' in path.read_text() for path in records(warden)),
                    "the record")
    pv, claim = let(warden, "a")
    spoil(root)
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert look_of(root) == wanted


def test_files_in_a_bare_mount_point_reach_no_other_tenant(agent, disks, cluster):
    warden, disk = agent(settings=FILESYSTEM), disks.make().mkfs()
    root = disks.mount(disk, warden.directory / "a")
    pv, claim = let(warden, "a")
    warden.stop()
    disks.unmount(root)
    inside = give_to_pod(disks, root)
    (inside / "table").write_bytes(SECRET)
    wait_hold(warden.start(), "a", "not-mounted")
    disks.mount(disk, root)
    wait_event(cluster, name(pv), "VolumeStrayFiles")

    claim.delete()
    wait_hold(warden, "a", "in-use")
    assert (inside / "table").exists()
    disks.unmount(inside)
    warden.wait_pv("a", after=pv)
    warden.stop()
    disks.unmount(root)
    moved, = warden.directory.glob("lost+found/a-*/table")
    assert os.listdir(root) == [] and moved.read_bytes() == SECRET and str(moved.parent) in warden.logs()


def test_stray_files_that_cannot_be_moved_hold_the_volume(agent, disks):
    directory = disks.mount("links", None, "-t", "tmpfs")
    (directory / "a").mkdir()
    (directory / "a/table").write_bytes(SECRET)
    disks.filesystem(directory / "a")
    rig.run("mount", "-o", "remount,ro", directory)
    warden = agent(settings=FILESYSTEM, directory=directory, args=["--state-dir", scratch("state")])
    warden.wait_for(lambda: warden.metrics().value("diskwarden_holds", reason="stray-files"), "the hold")
    stays_unpublished(warden, "a")


def test_a_directory_that_is_bound_onto_itself_keeps_its_files(agent, disks):
    warden = agent(settings={**FILESYSTEM, "unknownData": "publish"},
                   directory=disks.mount("links", None, "-t", "tmpfs"))
    root = warden.directory / "a"
    root.mkdir()
    (root / "table").write_bytes(SECRET)
    disks.bind(root, root)
    warden.wait_pv("a")
    assert os.listdir(root) == ["table"]


def test_a_class_that_asks_to_shred_directories_is_told_and_the_receipt_is_true(agent, disks, cluster):
    warden = agent(settings={**FILESYSTEM, "blockCleanerCommand": None, "wipeMethod": "shred",
                             "wipeVerify": "full"})
    checked = warden.cli("check-config")
    assert "its blocks keep the data" in checked.stdout + checked.stderr
    disks.filesystem(warden.directory / "a")
    pv, claim = let(warden, "a")
    wait_event(cluster, name(pv), "VolumeWipeLimited")
    claim.delete()
    receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
    assert (receipt["requested"], receipt["method"], receipt["verification"]["level"]) == (
        "shred", "delete", "empty")
    assert [fallback["from"] for fallback in receipt["fallbacks"]] == ["shred"]


def test_an_empty_directory_whose_tenant_went_unseen_has_its_first_root(agent, node, disks, cluster):
    warden = agent(settings=FILESYSTEM)
    root = disks.filesystem(warden.directory / "a")
    pv = warden.wait_pv("a")
    first = look_of(root)
    warden.stop()
    claim = node.claim(pv)
    spoil(root)
    claim.delete()
    cluster.delete("pv", name(pv), force=True)
    warden.start().wait_pv("a", after=pv)
    assert look_of(root) == first


@pytest.mark.parametrize("files", [False, True])
def test_the_first_root_is_remembered_while_the_mount_is_away(agent, node, disks, cluster, files):
    warden = agent(settings=FILESYSTEM)
    tree, root = disks.filesystem(scratch("tree")), warden.directory / "a"
    os.chown(tree, 0, 2000)
    root.mkdir()
    disks.bind(tree, root)
    pv = warden.wait_pv("a")
    first = look_of(root)
    warden.stop()
    claim = node.claim(pv)
    if files:
        (root / "table").write_bytes(SECRET)
    spoil(root)
    claim.delete()
    cluster.delete("pv", name(pv), force=True)
    disks.unmount(root)
    root.rmdir()
    wait_caught_up(warden.start(), disks)
    root.mkdir()
    disks.bind(tree, root)
    if files:
        wait_hold(warden, "a", "orphan")
        warden.cli("release", "a", "--wipe")
    warden.wait_pv("a", after=pv)
    assert look_of(root) == first


def test_a_second_tenant_during_an_outage_gets_its_grace_period(agent, node, disks, cluster):
    warden = blind(agent, "3s", proxy=True)
    root = disks.filesystem(warden.directory / "a")
    pv = warden.wait_pv("a")
    node.claim(pv).delete()
    warden.wait_for(lambda: "waits 3 seconds" in warden.logs(), "the wait")
    warden.proxy.cut()
    cluster.patch("pv", name(pv), {"spec": {"claimRef": None}})
    second = node.claim(cluster.wait_phase("pv", name(pv), "Available"))
    (root / "table").write_bytes(SECRET)
    rig.holds_for(lambda: not wipes_begun(warden), "the first wait runs out", seconds=3)
    second.delete()
    cluster.wait_phase("pv", name(pv), "Released")
    cluster.compact()
    warden.proxy.restore()
    warden.wait_for(lambda: wipes_begun(warden), "the wipe")
    assert warden.logs().count("waits 3 seconds") == 2


def test_a_directory_under_an_unbindable_mount_is_offered(agent, disks):
    directory = disks.mount("links", None, "-t", "tmpfs")
    rig.run("mount", "--make-unbindable", directory)
    disks.filesystem(directory / "a")
    warden = agent(settings=FILESYSTEM, directory=directory)
    assert warden.wait_pv("a")


def test_our_own_available_pv_proves_nothing_once_its_record_is_lost(agent, disks):
    warden = agent(settings=FILESYSTEM)
    root = disks.filesystem(warden.directory / "a")
    warden.wait_pv("a")
    warden.stop()
    (root / "late").write_bytes(SECRET)
    shutil.rmtree(warden.directory / ".diskwarden")
    warden.start().wait_for(lambda: not warden.pv("a"), "the PV to be withdrawn")
