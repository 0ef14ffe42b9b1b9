"""What a create or a snapshot leaves on TrueNAS when nobody waits for it any more."""
import itertools
import threading
import time

import pytest

from csi_truenas_support import COPIES, DETACHED, SIZE, A, both_apis, cut_short
from csi_truenas_support import drive_fixture  # noqa: F401
from rig import faults, wait_for
from rig.csi import CsiError, capability
from rig.truenas import Refused
from rig.waiting import DEADLINE

RETAIN = {"csi": {"volume": {"deleteStrategy": "retain"}}}
MAKERS = {
    "blank": lambda csi: csi.create("b"),
    "clone": lambda csi: csi.create("b", volume="a"),
    "restore": lambda csi: csi.create("b", 2 * SIZE, snapshot="a@s"),
    "copy": lambda csi: csi.create("b", snapshot="a@s", parameters=COPIES),
    "snapshot": lambda csi: csi.snapshot("a", "t"),
    "detached": lambda csi: csi.snapshot("a", "t", DETACHED),
}


@pytest.mark.parametrize("release, kind", [
    *(("25.10", kind) for kind in MAKERS), ("13.0", "blank"),
    *(pytest.param(release, kind, marks=pytest.mark.release) for release in ("13.0", "24.10", "26.0")
      for kind in MAKERS if release != "13.0" or kind in ("clone", "restore", "snapshot"))])
def test_discard_removes_whatever_part_was_made(drive, release, kind):
    csi = drive(release, httpConnection={"api": None})
    csi.nas.login_limit = 1000
    csi.snapshot(csi.create("a")["volume_id"], "s")
    before = csi.state()
    for writes in itertools.count(1):
        unfinished = cut_short(csi, MAKERS[kind], writes)
        assert csi.state() != before
        outcome = csi.discard_snapshot("a", "t") if kind in ("snapshot", "detached") else csi.discard("b")
        assert outcome == "OK" and csi.state() == before, writes
        if not unfinished:
            break


@pytest.mark.parametrize("change", ["the source goes", "the pool fills", "the name is taken"])
def test_a_create_that_has_changed_something_ends_with_no_final_code(drive, change):
    """Nobody discards after a final code."""
    csi = drive()
    csi.create("a")

    def refuse(*_):
        if change == "the source goes":
            csi.nas.zvol("a").properties["diskwarden:csi1.deleted"] = "main/iscsi/a"
        elif change == "the pool fills":
            csi.nas.zfs.capacity = 0
        else:
            csi.nas.call("pool.dataset.create", {"name": "main/iscsi/b", "type": "VOLUME", "volsize": SIZE})
        raise Refused("Failed to clone snapshot")

    csi.nas.faults.at(1, refuse, when=lambda call: call.method == "pool.snapshot.clone")
    with pytest.raises(CsiError, match="UNAVAILABLE"):
        csi.create("b", volume="a")
    assert csi.nas.zvol("a").snapshots and csi.discard("b") == "OK" and not csi.nas.zvol("a").snapshots


def test_a_copy_is_discarded_once_its_job_has_ended(drive):
    csi = drive()
    csi.create("a")
    before, jobs = csi.state(), csi.nas.zfs.snapshots
    jobs.jobs_paused = True
    csi.nas.faults.at(1, faults.lost_reply, when=lambda call: call.method == "replication.run_onetime")
    with pytest.raises(CsiError):
        csi.create("b", volume="a", parameters=COPIES)
    assert csi.discard("b") == "Aborted" and csi.nas.zvol("b")
    jobs.jobs[0]["state"] = "FAILED"  # Half of the data has come, and no snapshot.
    assert csi.discard("b") == "OK" and csi.state() == before


@both_apis
def test_discard_leaves_what_another_name_made(drive, release):
    csi = drive(release)
    csi.site.old_volume("other", name="pvc-1")
    csi.attach(csi.create("used")["volume_id"], A)
    csi.detach("used", A)
    for name in "bare", "backup":
        csi.nas.call("pool.dataset.create", {"name": f"main/iscsi/{name}", "type": "VOLUME", "volsize": SIZE})
    csi.nas.zvol("backup").properties = {**csi.nas.zvol("other").properties,
                                         "democratic-csi:csi_volume_name": "x"}
    csi.nas.zvol("used").snapshots.append("nightly")
    before = csi.state()
    assert {csi.discard(name) for name in ("other", "bare", "backup", "x", "used")} == {"OK"}
    assert csi.discard_snapshot("used", "nightly") == "OK" and csi.state() == before

    csi.nas.calls.clear()
    assert csi.discard("nothing") == "OK" and len(csi.nas.calls) <= 5 and not csi.nas.changes()
    csi.nas.zfs.datasets.clear()
    assert csi.discard("nothing") == "Unavailable"


@pytest.mark.parametrize("release, kind", [("25.10", "blank"), ("25.10", "clone"), ("13.0", "blank")])
def test_find_gives_only_a_finished_volume_of_that_name(drive, release, kind):
    csi = drive(release, httpConnection={"api": None})
    csi.nas.login_limit = 1000
    csi.create("a")
    csi.site.old_volume("other", name="pvc-1")
    assert (csi.find("pvc-1"), csi.find("other")) == (["other"], [])
    for writes in itertools.count(1):
        unfinished, before = cut_short(csi, MAKERS[kind], writes), csi.state()
        assert csi.find("b") == (["b"] if "b" in csi.volumes() else []) and csi.state() == before
        if not unfinished:
            break
        assert csi.discard("b") == "OK"
    assert csi.find("b") == ["b"]
    csi.nas.zfs.datasets.clear()
    assert csi.find("b") == "Unavailable"


@pytest.mark.parametrize("config, whole", [(RETAIN, True), ({}, False)], ids=["retain", "unfinished"])
def test_discard_can_spare_a_whole_volume_and_no_other(drive, config, whole):
    csi = drive(_private=config)
    csi.create("a")
    before = csi.state()
    assert cut_short(csi, MAKERS["blank"], 2)
    assert csi.discard("a", whole=whole) == csi.discard("b", whole=whole) == "OK" and csi.state() == before


@pytest.mark.parametrize("source, held", [
    (None, "service.query"), ({"volume": {"volume_id": "a"}}, "pool.snapshot.create"),
    ("snapshot", "iscsi.extent.query")], ids=["blank", "clone", "snapshot"])
def test_a_call_that_outlives_its_caller_makes_nothing(drive, source, held):
    csi, resume = drive(), threading.Event()
    csi.create("a")
    before = csi.state()
    csi.nas.faults.at(1, faults.hook(lambda _: resume.wait(DEADLINE)), when=lambda call: call.method == held)
    with pytest.raises(CsiError, match="DEADLINE_EXCEEDED"):
        if source == "snapshot":
            csi.call("CreateSnapshot", name="s", source_volume_id="a", timeout=1)
        else:
            csi.call("CreateVolume", name="b", volume_capabilities=[capability()], timeout=1,
                     capacity_range={"required_bytes": SIZE}, volume_content_source=source)
    time.sleep(0.2)  # gRPC rounds up the deadline that it sends.
    resume.set()
    wait_for(lambda: " failed with " in csi.controller.logs(), "the call to end")
    assert csi.state() == before


def test_a_target_that_comes_after_the_delete_is_removed(drive):
    late = drive()
    other = drive(site=late.site)

    def overtake(_):
        other.delete(other.create("a")["volume_id"])

    late.nas.faults.at(1, faults.hook(overtake), when=lambda call: call.method == "iscsi.target.create")
    late.delete(late.create("a")["volume_id"])
    assert late.site.leftovers() == []
