"""What `diskwarden truenas` refuses to touch, and the causes that it names."""
import errno
import json
import signal

import pytest

from rig import Daemon, GiB, MiB, wait_for
from rig.truenas import Refused
from truenas_support import CREATE_A, IQN_A, NOTHING, ONLY_A, every_release, on, only_target, refused

LOGIN = IQN_A, "iqn.2026-01.test:node", "192.0.2.99"


def make_zvol(nas, name):
    nas.call("pool.dataset.create", {"name": f"main/iscsi/{name}", "type": "VOLUME", "volsize": 16 * MiB})
    return nas.zvol(name)


def make_extent(nas, name, zvol):
    return nas.call("iscsi.extent.create", {"name": name, "disk": f"zvol/main/iscsi/{zvol}"})["id"]


def record(**changes):
    return {"diskwarden:volume": json.dumps({"version": 1, "dataset": "main/iscsi/a", "state": "ready",
                                             "export": "csi-a", "blockSize": 512, **changes})}


@pytest.mark.parametrize("properties, message", [
    ({"democratic-csi:managed_resource": "true"}, "lacks the property"),
    (record(dataset="main/iscsi/b"), "belongs to another dataset"),
    (record(version=2), "newer diskwarden"),
    ({"diskwarden:volume": "{"}, "damaged"),
])
def test_a_zvol_that_is_not_ours_is_left_alone(truenas, properties, message):
    make_zvol(truenas, "a").properties = properties
    for order in CREATE_A, ("resize", "a", "--size", "1Gi"), ("delete", "a"):
        assert message in refused(truenas, "not_ours", *order)
    assert truenas.json("list")["volumes"] == []


def test_neither_a_filesystem_nor_an_inherited_mark_is_ours(truenas):
    truenas.call("pool.dataset.create", {"name": "main/iscsi/a"})
    truenas.zvol("a").properties = record()
    refused(truenas, "not_ours", "delete", "a")
    make_zvol(truenas, "b")
    truenas.zfs.datasets["main/iscsi"].properties = record(dataset="main/iscsi")
    refused(truenas, "not_ours", "delete", "b")


def test_removing_the_property_disowns_a_volume(truenas):
    truenas.cli(*CREATE_A)
    truenas.zvol("a").properties.clear()
    refused(truenas, "not_ours", "delete", "a")


@pytest.mark.parametrize("what", ["an extent", "a target"])
def test_a_name_that_someone_else_has_stops_create_before_any_change(truenas, what):
    make_zvol(truenas, "theirs")
    if what == "an extent":
        make_extent(truenas, "csi-a", "theirs")
    else:
        truenas.call("iscsi.target.create", {"name": "csi-a"})
    assert f"{what} named csi-a exists" in refused(truenas, "not_ours", *CREATE_A)
    assert truenas.json("delete", "a")["steps"] == []


def test_names_that_differ_only_in_case_do_not_share_an_export(truenas):
    truenas.cli(*CREATE_A)
    refused(truenas, "not_ours", "create", "A", "--size", "32Mi")
    truenas.cli("delete", "A")
    assert truenas.inventory() == ONLY_A


def second_extent(nas):
    make_extent(nas, "backup", "a")


def second_lun(nas):
    make_zvol(nas, "theirs")
    nas.call("iscsi.targetextent.create", {"target": only_target(nas)["id"],
                                           "extent": make_extent(nas, "theirs", "theirs")})


def second_target(nas):
    target = nas.call("iscsi.target.create", {"name": "theirs"})
    nas.call("iscsi.targetextent.create", {"target": target["id"], "extent": nas.extent("a")["id"]})


@on("13.0")  # It allows the most sharing.
@pytest.mark.parametrize("meddle, message", [
    (second_extent, "the extent backup, which is not ours"),
    (second_lun, "serves an extent that is not ours"),
    (second_target, "a target that is not ours"),
    (lambda nas: nas.extent("a").update(comment="mine now"), "the extent csi-a has lost our mark"),
    (lambda nas: only_target(nas).update(alias=None), "the target csi-a has lost our mark"),
])
def test_a_volume_that_is_tied_to_something_else_works_but_is_not_deleted(truenas, meddle, message):
    truenas.cli(*CREATE_A)
    meddle(truenas)
    again = truenas.json(*CREATE_A)
    assert again["state"] == "ready" and again["steps"] == [] and message in again["drift"][0]
    assert message in refused(truenas, "not_ours", "delete", "a")


@every_release
def test_no_delete_with_a_login_or_a_snapshot(truenas):
    truenas.cli(*CREATE_A)
    truenas.iscsi.extra_sessions.append(LOGIN)
    for dry in [], ["--dry-run"]:
        assert "test:node is logged in from 192.0.2.99" in refused(truenas, "in_use", "delete", "a", *dry)
    truenas.iscsi.extra_sessions[0] = (IQN_A + "b", *LOGIN[1:])
    truenas.zvol("a").snapshots.append("nightly")
    assert "has snapshots (1)" in refused(truenas, "has_snapshots", "delete", "a")

    truenas.zvol("a").snapshots.clear()
    make_zvol(truenas, "ab").snapshots.append("nightly")
    truenas.cli("delete", "a")
    assert truenas.inventory() == {**NOTHING, "zvols": ["main/iscsi/ab"]}


@on("13.0", "25.10", "26.0")
@pytest.mark.parametrize("cause, method, interfere", [
    ("in_use", "iscsi.target.delete", lambda nas: nas.iscsi.extra_sessions.append(LOGIN)),
    ("has_snapshots", "pool.dataset.delete", lambda nas: nas.zvol("a").snapshots.append("nightly")),
    ("in_use", "pool.dataset.delete", lambda nas: nas.zfs.busy.add("main/iscsi/a")),
])
def test_what_comes_after_the_checks_still_stops_the_delete(truenas, cause, method, interfere):
    truenas.cli(*CREATE_A)
    truenas.lun("a").write(0, b"data")
    truenas.before = lambda call: interfere(truenas) if call.method == method else None
    assert truenas.json("delete", "a", status=1)["error"] == cause
    assert not truenas.json(*CREATE_A)["new"]
    assert truenas.inventory() == ONLY_A and truenas.lun("a").read(0, 4) == b"data"


@on("24.10")
def test_a_late_login_keeps_the_groups_of_its_target(truenas):
    made = truenas.json(*CREATE_A)
    truenas.before = lambda call: (truenas.iscsi.extra_sessions.append(LOGIN)
                                   if call.method == "pool.dataset.update" else None)
    assert truenas.json("delete", "a", status=1)["error"] == "in_use"
    assert truenas.json(*CREATE_A) == {**made, "new": False, "steps": []}


def test_an_export_made_during_a_delete_saves_the_zvol(truenas):
    truenas.cli(*CREATE_A)
    truenas.after = lambda call: second_extent(truenas) if call.method == "iscsi.extent.delete" else None
    assert "exported again" in truenas.cli("delete", "a", status=1).stderr
    assert truenas.inventory() == {**NOTHING, "zvols": ["main/iscsi/a"], "extents": ["backup"]}


@on("13.0")
def test_an_id_that_was_given_out_again_is_not_deleted(truenas):
    def replace_the_export(call):
        if call.method == "zfs.snapshot.query":
            truenas.call("iscsi.target.delete", 1)
            truenas.call("iscsi.extent.delete", 1)
            make_zvol(truenas, "theirs")
            assert make_extent(truenas, "theirs", "theirs") == 1
            assert truenas.call("iscsi.target.create", {"name": "theirs"})["id"] == 1

    truenas.cli(*CREATE_A)
    truenas.after = replace_the_export
    truenas.cli("delete", "a")
    assert truenas.inventory() == {"zvols": ["main/iscsi/theirs"], "extents": ["theirs"],
                                   "targets": ["theirs"], "mappings": 0}


def test_a_real_login_stops_a_delete(truenas):
    made = truenas.json(*CREATE_A)
    initiator = Daemon("iscsi-perf")
    initiator.spawn(["iscsi-perf", "-i", "iqn.2026-01.test:reader", "-m", 1, "-b", 1,
                     f"iscsi://{truenas.tgt.portal}/{made['iqn']}/{made['lun']}"])
    try:
        initiator.wait_for(truenas.tgt.sessions, "the login")
        initiator.signal(signal.SIGSTOP)
        assert "test:reader is logged in" in refused(truenas, "in_use", "delete", "a")
    finally:
        initiator.kill()
    wait_for(lambda: not truenas.tgt.sessions(), "the login to end")
    truenas.cli("delete", "a")


def test_an_extent_that_outlived_its_zvol_is_not_given_a_new_one(truenas):
    truenas.cli(*CREATE_A)
    del truenas.zfs.datasets["main/iscsi/a"]
    assert "its extent is left" in refused(truenas, "deleting", *CREATE_A)
    truenas.cli("delete", "a")
    assert truenas.inventory() == NOTHING


def test_a_pool_that_is_out_of_sight_is_not_an_empty_one(truenas):
    truenas.cli(*CREATE_A)
    truenas.zfs.datasets.clear()
    for order in CREATE_A, ("delete", "a"), ("list",), ("create", "b", "--size", "1Gi"):
        assert "has no dataset main/iscsi" in refused(truenas, "no_dataset", *order)


def test_a_parent_that_cannot_hold_volumes(truenas):
    make_zvol(truenas, "z")
    assert "is a zvol" in refused(truenas, "no_dataset", *CREATE_A,
                                  config=truenas.config(zfs={"datasetParentName": "main/iscsi/z"}))
    truenas.zfs.datasets["main/iscsi"].locked = True
    assert "is locked" in refused(truenas, "no_dataset", *CREATE_A)


def test_pool_full(truenas):
    truenas.zfs.capacity = GiB
    assert "80% of the 1G available" in refused(truenas, "pool_full", "create", "a", "--size", "900Mi")
    truenas.cli(*CREATE_A)
    refused(truenas, "pool_full", "resize", "a", "--size", "900Mi", "--dry-run")
    config = truenas.config(zfs={"overcommit": True})
    assert truenas.json("resize", "a", "--size", "2Gi", config=config)["size"] == 2 * GiB
    assert truenas.json("create", "b", "--size", "2Gi", config=config)["size"] == 2 * GiB

    reserved = truenas.config(zfs={"overcommit": True, "zvolEnableReservation": True})
    assert "the pool is full" in truenas.cli("create", "c", "--size", "2Gi", config=reserved, status=1).stderr
    truenas.before = lambda call: setattr(truenas.zfs, "capacity", 0) if "create" in call.method else None
    assert truenas.json("create", "c", "--size", "32Mi", status=1)["error"] == "pool_full"


def test_a_pool_too_full_for_a_property_still_allows_a_delete(truenas):
    def no_room(call):
        if call.method.endswith(".update"):
            raise Refused("cannot set property for 'main/iscsi/a': out of space", errno.EFAULT)

    truenas.cli(*CREATE_A)
    truenas.before = no_room
    truenas.cli("delete", "a")
    assert truenas.inventory() == NOTHING


def test_name_too_long(truenas):
    assert "has 65 characters" in refused(truenas, "bad_name", "create", "n" * 61, "--size", "1Gi", status=2)
    truenas.cli("create", "n" * 60, "--size", "1Gi")


def test_service_off(truenas):
    truenas.cli(*CREATE_A)
    truenas.set_service(False)
    assert "iSCSI service" in refused(truenas, "service_off", "create", "b", "--size", "1Gi")
    assert truenas.json("list")["iscsiRunning"] is False
    truenas.cli("delete", "a")
    assert truenas.inventory() == NOTHING


def test_target_groups_that_do_not_exist(truenas):
    def config(**group):
        return truenas.config(iscsi={"targetGroups": [{"targetGroupPortalGroup": 1, **group}]})

    assert "no iSCSI portal with id 3 (it has: 1)" in refused(truenas, "no_group", *CREATE_A,
                                                              config=config(targetGroupPortalGroup=3))
    assert "targetGroupInitiatorGroup" in refused(truenas, "no_group", *CREATE_A,
                                                  config=config(targetGroupInitiatorGroup=2))
    failed = truenas.json(*CREATE_A, status=1,
                          config=config(targetGroupAuthType="CHAP_MUTUAL", targetGroupAuthGroup=4))
    assert failed["error"] == "no_group" and "Authentication group not found" in failed["message"]
    assert "create extent csi-a" in failed["steps"]
    truenas.cli(*CREATE_A)
    assert truenas.inventory() == ONLY_A
