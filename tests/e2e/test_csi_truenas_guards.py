"""TrueNAS checks nothing for us: one writer, no delete in use, and nothing touched that is not ours."""
import itertools
import json
import threading
import time

import pytest

from csi_truenas_support import COPIES, SIZE, A, B, both_apis, drive_fixture  # noqa: F401
from rig.csi import CsiError
from rig.isolation import unique


def make_zvol(nas, name, parent="main/iscsi"):
    nas.call("pool.dataset.create", {"name": f"{parent}/{name}", "type": "VOLUME", "volsize": SIZE})
    return nas.zfs.datasets[f"{parent}/{name}"]


@both_apis
def test_an_attached_volume_goes_to_no_other_node_and_is_not_deleted(drive, release):
    csi = drive(release)
    csi.create("a")
    csi.attach("a", A)
    assert "node-a" in csi.refused("FAILED_PRECONDITION", csi.attach, "a", B)
    assert "node-a" in csi.refused("FAILED_PRECONDITION", csi.delete, "a")
    csi.detach("a", B)
    assert csi.volumes() == {"a": [A]}
    csi.detach("a", "node-a")  # the id that democratic-csi gave the node
    assert csi.volumes() == {"a": []}


def test_a_detached_node_that_is_still_logged_in_keeps_the_volume(drive):
    csi = drive()
    csi.create("a")
    csi.attach("a", A)
    csi.log_in("a", A)
    csi.detach("a", A)
    assert "test:a is logged in from 192.0.2.77" in csi.refused("FAILED_PRECONDITION", csi.attach, "a", B)
    csi.refused("FAILED_PRECONDITION", csi.delete, "a")
    csi.attach("a", A)
    csi.detach("a", A)
    csi.nas.iscsi.extra_sessions.clear()  # The node is dead.
    csi.attach("a", B)
    assert csi.volumes() == {"a": [B]}


@pytest.mark.parametrize("change", [
    {"status": {"volumesInUse": ["kubernetes.io/csi/org.democratic-csi.iscsi^another-a"]}},
    {"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}},
], ids=["unmounted", "off"])
def test_a_node_that_is_cut_off_keeps_the_volume(drive, cluster, node, change):
    """It has no session, and its kubelet last said that the volume is in use."""
    csi, holder = drive(kubeconfig=cluster.admin_kubeconfig), f"{node.name}/iqn.2026-01.test:a"

    def patch(parts):
        cluster.kubectl("patch", "node", node.name, "--type=merge", f"--patch={json.dumps(parts)}",
                        *["--subresource=status"] * ("status" in parts))

    csi.create("a")
    csi.attach("a", holder)
    patch({"status": {"volumesInUse": ["kubernetes.io/csi/org.democratic-csi.iscsi^a"]}})
    assert "out-of-service" in csi.refused("FAILED_PRECONDITION", csi.detach, "a", holder)
    csi.refused("FAILED_PRECONDITION", csi.attach, "a", B)
    patch(change)
    csi.detach("a", holder)
    csi.attach("a", B)


def test_nodes_that_share_an_initiator_name_are_told_apart(drive):
    csi, twin = drive(), "node-b/" + A.partition("/")[2]
    csi.create("a")
    csi.attach("a", A)
    csi.log_in("a", A)
    csi.detach("a", A)
    csi.refused("FAILED_PRECONDITION", csi.attach, "a", twin)


def test_a_volume_that_democratic_csi_has_mounted_is_attached_only_there(drive, cluster):
    """It records no holder, and its node plugin calls a node by its name alone."""
    csi = drive(kubeconfig=cluster.admin_kubeconfig)
    here, there = unique("old"), unique("old")
    for name, address in (here, "192.0.2.77"), (there, "192.0.2.78"):
        cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
                        "status": {"addresses": [{"type": "InternalIP", "address": address}]}})
    try:
        context = csi.site.old_volume("a")
        csi.log_in("a", A)
        csi.refused("NOT_FOUND", csi.attach, "a", "no-such-node", context)
        for other in there, B:
            csi.refused("FAILED_PRECONDITION", csi.attach, "a", other, context)
        for node in here, f"{here}/{A.partition('/')[2]}":
            csi.attach("a", node, context)
            assert csi.volumes() == {"a": [node]}
    finally:
        for name in here, there:
            cluster.delete("node", name)


def outcome(operation):
    try:
        operation()
    except CsiError as error:
        return error.code
    return "OK"


@both_apis
@pytest.mark.parametrize("first, second", [(A, B), (A, None), (None, A)])
def test_of_two_controllers_at_most_one_wins(drive, release, first, second):
    """The second runs from start to end in each pause of the first. None stands for a delete."""
    one = drive(release)
    two = drive(site=one.site)

    def act(csi, node):
        return outcome(lambda: csi.attach("a", node) if node else csi.delete("a"))

    for step in itertools.count(1):
        one.create("a")
        count, codes = itertools.count(1), []

        def interleave(call):
            writes = call.method.endswith((".create", ".update", ".delete"))
            if (writes or "userprop" in call.method or "sessions" in call.method) and next(count) == step:
                one.nas.before = None
                codes.append(act(two, second))

        one.nas.before = interleave
        codes.insert(0, act(one, first))
        one.nas.before = None
        winners = [node for node, code in zip((first, second), codes) if code == "OK"]
        assert len(winners) == 1, (step, codes)
        assert one.volumes() == ({"a": winners} if winners[0] else {})
        one.detach("a")
        one.delete("a")
        assert one.site.leftovers() == []
        if len(codes) == 1:
            break


def test_two_claims_at_the_same_moment_both_give_way_or_one_does(drive):
    one = drive()
    two = drive(site=one.site)
    one.create("a")
    together, codes = threading.Barrier(2, timeout=60), []

    def meet(call):
        if call.method == "pool.dataset.update" and "remove" not in str(call.params):
            together.wait()

    one.nas.before = one.nas.after = meet
    threads = [threading.Thread(target=lambda csi=csi, node=node: codes.append(
        outcome(lambda: csi.attach("a", node)))) for csi, node in ((one, A), (two, B))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    one.nas.before = one.nas.after = None
    assert "ABORTED" in codes and len(one.volumes()["a"]) == codes.count("OK")
    assert not [key for key in one.nas.zvol("a").properties if "claim" in key]


def test_a_claim_that_a_crash_left_counts_until_it_lapses(drive):
    csi = drive()
    csi.create("a")
    marks = csi.nas.zvol("a").properties
    marks[f"diskwarden:csi1.claim.{time.time():.0f}.x"] = A
    csi.refused("ABORTED", csi.attach, "a", B)
    csi.detach("a", A)
    marks[f"diskwarden:csi1.claim.{time.time() - 700:.0f}.x"] = A
    csi.attach("a", B)
    assert not [key for key in marks if "claim" in key]


@both_apis
def test_what_is_not_ours_is_never_listed_used_or_changed(drive, release):
    csi = drive(release)
    nas = csi.nas
    csi.create("ours")
    nas.cli("create", "lun", "--size", "32Mi")
    make_zvol(nas, "bare")
    make_zvol(nas, "backup").properties = dict(nas.zvol("ours").properties)
    nas.call("pool.dataset.create", {"name": "main/iscsi/files"})
    nas.zfs.datasets["main/iscsi"].properties = {"democratic-csi:managed_resource": "true",
                                                 "democratic-csi:provision_success": "true"}
    nas.call("pool.dataset.create", {"name": "main/iscsi-snaps/ours"})
    make_zvol(nas, "nightly", "main/iscsi-snaps/ours")
    nas.zfs.snapshots.create({"dataset": "main/iscsi/ours", "name": "nightly", "properties": {}})
    assert (csi.volumes(), csi.snapshots()) == ({"ours": []}, [])

    for name in "lun", "bare", "backup", "files":
        csi.refused("FAILED_PRECONDITION", csi.delete, name)
        csi.refused("ALREADY_EXISTS", csi.create, name)
        csi.refused("ALREADY_EXISTS", csi.create, name, volume="ours")
        csi.refused("NOT_FOUND", csi.attach, name, A)
        csi.refused("NOT_FOUND", csi.expand, name, 2 * SIZE)
        csi.refused("NOT_FOUND", csi.snapshot, name, "s")
        csi.refused("NOT_FOUND", csi.create, "copy", volume=name)
    for handle in "ours@nightly", "ours/nightly":
        csi.refused("FAILED_PRECONDITION", csi.delete_snapshot, handle)
        csi.refused("NOT_FOUND", csi.create, "copy", snapshot=handle)
    before = csi.state()
    for handle in "gone", "../iscsi", "ours@nightly", "ours/", "ours@%":
        csi.delete(handle)
    for handle in "ours", "ours@%", "ours@gone", "ours/gone", "../iscsi/ours":
        csi.delete_snapshot(handle)
    assert csi.state() == before

    assert [volume["name"] for volume in nas.json("list")["volumes"]] == ["lun"]
    for command in ["delete", "ours"], ["create", "ours", "--size", "64Mi"]:
        assert nas.json(*command, status=1)["error"] == "not_ours"
    assert csi.state() == before


DAY = 24 * 3600


@pytest.mark.parametrize("release", ["13.0", "25.10", "26.0"])
def test_a_deleted_volume_lasts_as_long_as_the_snapshots_that_it_had(drive, release):
    """The task goes on taking snapshots of it, and those alone must not keep it for ever."""
    csi = drive(release)
    nas, snapshots = csi.nas, csi.nas.zfs.snapshots
    snapshots.schemas.append("daily.%Y%m%d-%H%M")

    def take(name, days_ago):
        snapshots.create({"dataset": "main/iscsi/a", "name": name, "properties": {}})
        snapshots.content(f"main/iscsi/a@{name}").created -= int(days_ago * DAY)
        return f"main/iscsi/a@{name}"

    def stays():
        before = csi.state()
        assert csi.volumes() == {} and csi.snapshots() == []
        csi.delete("a")
        return csi.state() == before

    csi.create("a")
    data, kept = csi.fill("a"), take("daily.20260101-0000", 11)
    csi.delete("a")
    assert nas.inventory() == {"zvols": ["main/iscsi/a"], "extents": [], "targets": [], "mappings": 0}
    assert snapshots.content(kept).path.read_bytes()[8192:][:4096] == data

    marks = nas.zvol("a").properties
    marks["diskwarden:csi1.deleted-at"] = str(int(marks["diskwarden:csi1.deleted-at"]) - 10 * DAY)
    late = [take("auto-2026-01-09_00-00", 3), take("daily.20260110-0000", 2)]
    assert stays()
    # The first may be from before the delete, if the clocks differ. No task took the second.
    for name, days_ago in ("daily.20260102-1200", 9.5), ("rescue", 1):
        snapshots.destroy(kept)
        kept = take(name, days_ago)
        assert stays()
    snapshots.destroy(kept)
    extent = nas.call("iscsi.extent.create", {"name": "rescue", "disk": "zvol/main/iscsi/a"})
    assert csi.volumes() == {} and snapshots.names() == late
    nas.call("iscsi.extent.delete", extent["id"])
    snapshots.derive(late[0], "main/rescue").origin = late[0]
    assert stays()
    nas.call("pool.dataset.delete", "main/rescue")
    nas.denied.add("pool.snapshottask.query")
    assert stays()
    nas.denied.clear()
    assert csi.volumes() == {} and csi.site.leftovers() == []


@both_apis
def test_a_deleted_volume_keeps_the_tasks_that_expire_and_replicate_its_snapshots(drive, release):
    csi = drive(release)
    zvol = csi.nas.zvol(csi.create("a")["volume_id"])
    zvol.snapshots.append("auto-2026-01-01_00-00")
    zvol.tasks.append("nightly")
    csi.delete("a")
    assert csi.volumes() == {} and zvol.tasks == ["nightly"]


def test_a_zvol_that_an_earlier_release_marked_is_dated_when_it_is_seen(drive):
    csi = drive()
    csi.create("a")
    csi.nas.zvol("a").snapshots.append("auto-2026-01-01_00-00")
    csi.delete("a")
    marks = csi.nas.zvol("a").properties
    deleted = int(marks.pop("diskwarden:csi1.deleted-at"))
    assert csi.volumes() == {} and int(marks["diskwarden:csi1.deleted-at"]) >= deleted
    csi.nas.zvol("a").snapshots.clear()
    assert csi.volumes() == {} and csi.site.leftovers() == []


def test_a_copy_never_takes_the_place_of_another_zvol(drive):
    csi = drive()
    csi.create("a")
    make_zvol(csi.nas, "b")
    csi.refused("ABORTED", csi.create, "b", volume="a", parameters=COPIES)


def test_a_name_is_not_reused_for_another_source(drive):
    csi = drive()
    csi.create("a")
    csi.create("b")
    csi.refused("ALREADY_EXISTS", csi.create, "b", volume="a")


def test_a_volume_with_another_export_is_neither_attached_nor_deleted(drive):
    csi = drive("24.10")
    csi.create("a")
    csi.nas.call("iscsi.extent.create", {"name": "backup", "disk": "zvol/main/iscsi/a"})
    assert "backup" in csi.refused("FAILED_PRECONDITION", csi.attach, "a", A)
    assert "backup" in csi.refused("FAILED_PRECONDITION", csi.delete, "a")
    csi.nas.call("iscsi.target.create", {"name": "csi-b"})
    assert "csi-b" in csi.refused("FAILED_PRECONDITION", csi.create, "b")


@pytest.mark.parametrize("source", [None, "a"])
def test_no_volume_is_made_under_an_extent_that_outlived_its_zvol(drive, source):
    csi = drive()
    csi.create("a")
    extent = csi.nas.extent("a")
    csi.nas.iscsi.extents.add({**extent, "name": "theirs", "disk": "zvol/main/iscsi/b",
                               "path": "zvol/main/iscsi/b"})
    assert "theirs" in csi.refused("FAILED_PRECONDITION", csi.create, "b", volume=source)


def test_a_pv_that_names_another_target_is_not_attached(drive):
    csi = drive()
    csi.create("a")
    assert "csi-b" in csi.refused("FAILED_PRECONDITION", csi.attach, "a", A,
                                  csi.create("b")["volume_context"])


def test_a_pool_that_is_out_of_sight_is_not_an_empty_one(drive):
    csi = drive()
    csi.nas.zfs.datasets.clear()
    csi.refused("UNAVAILABLE", csi.delete, "a")
    csi.refused("UNAVAILABLE", csi.delete_snapshot, "a@s")
    csi.refused("UNAVAILABLE", csi.detach, "a", A)
    csi.refused("UNAVAILABLE", csi.volumes)
