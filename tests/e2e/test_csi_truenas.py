"""TrueNAS's CSI back end against the double: volumes, snapshots, clones, and what democratic-csi needs."""
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rig
from csi_truenas_support import COPIES, DETACHED, SIZE, A, B, both_apis, drive_fixture, on  # noqa: F401
from rig import MiB, faults
from rig.csi import CsiError
from rig.truenas import RELEASES, Refused
from rig.truenas.site import Site
from sweep import staged


@on(*RELEASES)
def test_a_volume_from_start_to_end(drive, release):
    csi = drive(release)
    volume = csi.create("pvc-1", SIZE - 1)
    assert (volume["volume_id"], volume["capacity_bytes"]) == ("pvc-1", SIZE)
    assert csi.create("pvc-1") == volume
    csi.refused("ALREADY_EXISTS", csi.create, "pvc-1", 2 * SIZE)
    csi.refused("ALREADY_EXISTS", csi.create, "pvc-1", MiB, limit=MiB)

    assert csi.attach("pvc-1", A, volume["volume_context"]) == {"naa": csi.nas.lun("pvc-1").naa}
    assert csi.volumes() == {"pvc-1": [A]}
    assert csi.expand("pvc-1", 2 * SIZE) == csi.expand("pvc-1", SIZE) == csi.nas.lun("pvc-1").size == 2 * SIZE
    csi.detach("pvc-1", A)
    csi.attach("pvc-1", B)
    csi.detach("pvc-1")
    assert csi.volumes() == {"pvc-1": []}

    for _ in range(2):
        csi.delete("pvc-1")
    assert csi.site.leftovers() == [] and list(csi.nas.iscsi.initiators) == [1]
    csi.refused("NOT_FOUND", csi.attach, "pvc-1", A)
    csi.detach("pvc-1", A)
    assert csi.controller.metrics().value("diskwarden_backend_requests_total", backend="truenas",
                                          operation="pool.dataset.create", result="ok") == 1
    assert csi.nas.api_key not in csi.controller.logs()


@both_apis
def test_our_volumes_and_snapshots_are_as_democratic_csi_makes_them(drive, release):
    csi = drive(release)
    old_context = csi.site.old_volume("pvc-1")
    old_marks, old_extent = dict(csi.nas.zvol("pvc-1").properties), csi.nas.extent("pvc-1")
    csi.site.old_snapshot("pvc-1", "s")
    old_snapshot = csi.nas.zfs.snapshots.content("main/iscsi/pvc-1@s").properties
    csi.delete_snapshot("pvc-1@s")
    csi.delete("pvc-1")
    assert csi.site.leftovers() == []

    assert csi.create("pvc-1")["volume_context"] == old_context
    ours = csi.nas.zvol("pvc-1").properties
    [target], [mapping] = csi.nas.iscsi.targets.values(), csi.nas.iscsi.mappings.values()
    ids = {"target": target["id"], "extent": mapping["extent"], "targettoextent": mapping["id"]}
    old_marks.update({f"democratic-csi:freenas_iscsi_{kind}_id": str(n) for kind, n in ids.items()})
    context = "democratic-csi:csi_share_volume_context"
    assert json.loads(ours[context]) == json.loads(old_marks.pop(context))
    assert old_marks.items() <= ours.items()
    assert {key for key, value in csi.nas.extent("pvc-1").items() if old_extent[key] != value} <= {
        "id", "naa", "serial"}
    assert csi.snapshot("pvc-1", "s") == "pvc-1@s"
    assert csi.nas.zfs.snapshots.content("main/iscsi/pvc-1@s").properties == old_snapshot


@on("13.0", "26.0")
def test_what_democratic_csi_made_works_whatever_its_config_was(drive, release):
    csi = drive(release)
    context = csi.site.old_volume("db-data", name="pvc-1", export="k8s-db-data", block_size=4096)
    for key in "assets_name", "target_id":  # Old volumes lack the first, and ids go stale.
        del csi.nas.zvol("db-data").properties[f"democratic-csi:freenas_iscsi_{key}"]
    data = csi.fill("db-data")
    handles = [csi.site.old_snapshot("db-data", "far", detached=True),
               csi.site.old_snapshot("db-data", "near")]
    csi.nas.zfs.snapshots.create({"dataset": "main/iscsi/db-data", "name": "volume-source-for-volume-twin",
                                  "properties": {}})
    csi.site.old_volume("twin", origin="main/iscsi/db-data@volume-source-for-volume-twin")
    assert csi.volumes() == {"db-data": [], "twin": []}
    assert csi.snapshots() == csi.snapshots(source_volume_id="db-data") == handles
    assert csi.call("ControllerGetVolume", volume_id="db-data")["volume"]["volume_context"] == context

    csi.delete("twin")
    assert csi.nas.zvol("db-data").snapshots == ["near"]
    csi.delete("db-data")
    for number, handle in enumerate(handles):
        csi.create(f"new-{number}", snapshot=handle)
        assert csi.content(f"new-{number}") == data
        csi.delete_snapshot(handle)
    assert csi.nas.lun("new-1").block_size == 4096
    csi.delete("new-0")
    csi.delete("new-1")
    assert csi.site.leftovers() == []


@pytest.mark.parametrize("release, copies",
                         [("13.0", False), ("24.10", True), ("25.10", False), ("26.0", True)])
def test_restores_and_clones_have_the_data_and_nothing_else_of_the_source(drive, release, copies):
    csi = drive(release, zfs={"zvolEnableReservation": True})
    parameters = COPIES if copies else None
    csi.site.old_volume("source", block_size=4096)
    csi.attach("source", A)
    then = csi.fill("source")
    snapshot = csi.snapshot("source", "s", DETACHED if copies else None)
    assert csi.snapshot("source", "s", DETACHED if copies else None) == snapshot
    assert snapshot == ("source/s" if copies else "source@s")
    now = csi.fill("source")
    csi.refused("OUT_OF_RANGE", csi.create, "small", MiB, limit=MiB, snapshot=snapshot)

    restored = csi.create("restored", 2 * SIZE, snapshot=snapshot, parameters=parameters)
    clone = csi.create("clone", volume="source", parameters=parameters)
    assert csi.create("clone", volume="source", parameters=parameters) == clone
    assert (restored["capacity_bytes"], csi.content("restored")) == (2 * SIZE, then)
    assert (clone["capacity_bytes"], csi.content("clone")) == (SIZE, now)
    assert csi.volumes() == {"source": [A], "restored": [], "clone": []}
    assert csi.snapshots() == csi.snapshots(snapshot_id=snapshot) == [snapshot]
    luns = [csi.nas.lun(name) for name in csi.volumes()]
    assert len({lun.naa for lun in luns}) == len({lun.target.iqn for lun in luns}) == 3
    assert {lun.block_size for lun in luns} == {4096}
    for key in "target_id", "extent_id", "assets_name":
        assert len({csi.nas.zvol(name).properties[f"democratic-csi:freenas_iscsi_{key}"]
                    for name in csi.volumes()}) == 3
    assert csi.nas.zvol("restored").settings["refreservation"] == 2 * SIZE
    assert (csi.nas.zvol("clone").origin is None) == copies
    assert not copies or csi.nas.zfs.snapshots.names() == []
    csi.refused("ALREADY_EXISTS", csi.snapshot, "clone", "s")


def orders(step):
    return list(itertools.permutations(["a", "snapshot", "b", "c"]))[step // 2::step]


@pytest.mark.parametrize("release, detached, step", [
    ("13.0", False, 8), ("26.0", False, 5), ("26.0", True, 8),
    *(pytest.param(release, detached, 1, marks=pytest.mark.release) for release in RELEASES
      for detached in (False, True) if not (detached and release == "13.0"))])
def test_deletes_in_any_order_take_nothing_else_and_leave_nothing(drive, release, detached, step):
    """b is restored from a snapshot of a, and c is a clone of b."""
    csi = drive(release)
    for order in orders(step):
        csi.create("a")
        data = csi.fill("a")
        snapshot = csi.snapshot("a", "s", DETACHED if detached else None)
        csi.create("b", snapshot=snapshot)
        csi.create("c", volume="b")
        left = set(order)
        for name in order:
            csi.delete_snapshot(snapshot) if name == "snapshot" else csi.delete(name)
            left.remove(name)
            assert csi.snapshots() == [snapshot] * ("snapshot" in left), order
            assert csi.volumes().keys() == left - {"snapshot"}, order
            assert all(csi.content(volume) == data for volume in left - {"snapshot"}), order
        assert csi.site.leftovers() == [], order


@on("26.0")
def test_what_is_deleted_but_kept_cannot_be_used(drive, release):
    csi = drive(release)
    csi.create("a")
    csi.create("b", snapshot=csi.snapshot("a", "s"))
    csi.delete_snapshot("a@s")
    csi.refused("NOT_FOUND", csi.create, "c", snapshot="a@s")
    csi.refused("ALREADY_EXISTS", csi.snapshot, "a", "s")
    csi.delete("b")
    assert [csi.snapshot("a", "s")] == csi.snapshots()

    csi.delete("a")
    csi.refused("ALREADY_EXISTS", csi.create, "a")
    csi.refused("NOT_FOUND", csi.create, "c", volume="a")
    csi.refused("NOT_FOUND", csi.attach, "a", A)
    csi.refused("NOT_FOUND", csi.expand, "a", 2 * SIZE)


def test_a_long_or_failed_copy_is_not_final(drive):
    csi = drive()
    jobs = csi.nas.zfs.snapshots
    csi.create("a")
    jobs.job_error = "No space left on device"
    with pytest.raises(CsiError, match="UNAVAILABLE.*No space left"):
        csi.snapshot("a", "s", DETACHED)
    jobs.jobs_paused = True
    with pytest.raises(CsiError, match="ABORTED.*still copying"):
        csi.snapshot("a", "s", DETACHED)
    assert "still copying" in csi.refused("ABORTED", csi.snapshot, "a", "s", DETACHED)
    assert csi.snapshots() == []
    jobs.jobs_paused = False
    jobs.poll(None)
    assert [csi.snapshot("a", "s", DETACHED)] == csi.snapshots()
    assert (len(jobs.jobs), jobs.names()) == (2, [])


@pytest.mark.parametrize("encrypted", ["main/iscsi", "main/iscsi-snaps"])
def test_a_copy_is_encrypted_if_its_parent_is(drive, encrypted):
    csi = drive()
    csi.nas.zfs.datasets[encrypted].encrypted = True
    csi.create("a")
    data = csi.fill("a")
    csi.create("b", snapshot=csi.snapshot("a", "s", DETACHED), parameters=COPIES)
    assert csi.content("b") == data


def test_class_parameters(drive):
    csi = drive()
    csi.create("a")
    assert csi.snapshot("a", "s", {"democratic-csi.org/truenas-iscsi/detachedSnapshots": " True\n"}) == "a/s"
    assert csi.snapshot("a", "t", {"democratic-csi.org/other/detachedSnapshots": "true"}) == "a@t"
    assert "detachedSnapshots" in csi.refused("INVALID_ARGUMENT", csi.snapshot, "a", "u",
                                              {"detachedSnapshots": "perhaps"})
    core = drive("13.0")
    core.create("a")
    assert "replication.run_onetime" in core.refused("INVALID_ARGUMENT", core.snapshot, "a", "s", DETACHED)


@both_apis
def test_any_name_makes_a_volume_of_its_own(drive, release):
    csi = drive(release)
    names = ["Data", "data", "a_b", "../up", "x@y ü&%2F\"", "7", "n" * 128]
    handles = [csi.create(name)["volume_id"] for name in names]
    assert handles[:3] == names[:3] and csi.volumes().keys() == set(handles) and len(csi.volumes()) == 7
    for name, handle in zip(names, handles):
        snapshot = csi.snapshot(handle, name)
        assert len(snapshot) <= 128 and csi.snapshots(source_volume_id=handle) == [snapshot]
        csi.delete_snapshot(snapshot)
        csi.delete(handle)
    assert csi.site.leftovers() == []


@both_apis
def test_an_export_that_was_lost_is_noticed_and_made_again(drive, release):
    csi = drive(release)
    context = csi.create("a")["volume_context"]
    data, before = csi.fill("a"), csi.attach("a", A, context)
    csi.nas.iscsi.detach(csi.nas.zvol("a"))
    assert csi.volumes() == {"a": []}
    assert csi.call("ControllerGetVolume", volume_id="a")["status"]["volume_condition"]["abnormal"]
    csi.refused("FAILED_PRECONDITION", csi.attach, "a", B, context)
    assert csi.attach("a", A, context) == {"naa": csi.nas.lun("a").naa} != before
    assert (csi.volumes(), csi.content("a"), csi.nas.lun("a").target.iqn) == (
        {"a": [A]}, data, context["iqn"])


def test_twenty_creates_run_side_by_side_on_a_few_logins(drive):
    csi = drive()
    together = threading.Barrier(4, timeout=rig.waiting.DEADLINE)

    def meet(call):
        if call.method == "pool.dataset.create":
            together.wait()

    csi.nas.before = meet
    with ThreadPoolExecutor(20) as pool:
        made = list(pool.map(csi.create, [f"pvc-{n}" for n in range(20)]))
    assert len({volume["volume_context"]["iqn"] for volume in made}) == 20
    assert sum(call.method.startswith("auth.") for call in csi.nas.calls) == 4


def test_failures_are_final_only_while_nothing_is_made(drive):
    csi = drive()
    free = csi.nas.zfs.available()
    assert csi.call("GetCapacity")["available_capacity"] == free // 5 * 4
    assert "zfs.overcommit" in csi.refused("RESOURCE_EXHAUSTED", csi.create, "a", free)
    csi.nas.iscsi.running = False
    assert "service" in csi.refused("UNAVAILABLE", csi.create, "a")
    csi.nas.iscsi.running = True

    def full(call):
        if call.method == "pool.dataset.update":
            raise Refused("out of space")

    csi.nas.before = full
    for _ in "the call that makes the zvol", "one that finds it":
        with pytest.raises(CsiError, match="UNAVAILABLE.*pool is full"):
            csi.create("a")
    assert csi.volumes() == {}
    csi.delete("a")  # A full pool must not stand in the way of that.
    assert csi.site.leftovers() == []


def test_the_slower_of_two_deletes_succeeds_too(drive):
    csi = drive()
    csi.create("a")
    lost = Refused("Failed to delete dataset: cannot open 'main/iscsi/a': dataset does not exist")

    def refuse(*_):
        raise lost

    csi.nas.faults.at(1, faults.after_effect(refuse), when=lambda call: call.method == "pool.dataset.delete")
    csi.delete("a")
    assert csi.nas.faults.struck and csi.site.leftovers() == []


def test_a_deleted_volume_that_snapshots_keep_reserves_no_space(drive):
    csi = drive(zfs={"zvolEnableReservation": True})
    csi.snapshot(csi.create("a")["volume_id"], "s")
    csi.delete("a")
    assert csi.nas.zvol("a").settings["refreservation"] == 0


def test_a_call_that_lands_after_the_controller_gave_it_up():
    with staged(Site, "24.10", impatient=True) as scene:
        assert [scene.sweep(case, lambda step: "timeout", [7]) for case in ("create", "delete")] == [1, 1]


def test_overlapping_parents_are_refused(make_truenas):
    config = make_truenas("25.10").config(zfs={"detachedSnapshotsDatasetParentName": "main/iscsi/snaps"})
    done = rig.run_binary("diskwarden", "controller", "--backend", "truenas", "--backend-config", config,
                          "--endpoint", f"unix://{config}.sock", status=2)
    assert f"{config}: zfs.detachedSnapshotsDatasetParentName" in done.stderr
