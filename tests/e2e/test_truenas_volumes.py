"""Creating, listing, growing and deleting volumes."""
import hashlib
import json

import pytest
import yaml

from rig import GiB, HOST_ADDRESS, MiB, run, run_binary
from rig.tgt import IPV6_ADDRESS
from rig.truenas import EXAMPLE
from truenas_support import CREATE_A, IQN_A, NOTHING, ONLY_A, every_release, on, only_target, refused

SETTINGS = "insecure_tpc", "xen", "pblocksize", "blocksize", "rpm", "avail_threshold"


def settings(extent):
    return tuple(extent[key] for key in SETTINGS)


@every_release
def test_the_life_of_a_volume_with_the_example_config(truenas):
    made = truenas.json(*CREATE_A)
    extent = truenas.extent("a")
    assert truenas.inventory() == ONLY_A
    assert settings(extent) == (True, False, True, 512, "SSD", None)
    [sent] = [call.params[0] for call in truenas.calls if call.method == "iscsi.extent.create"]
    assert sent.keys() == {*SETTINGS, "name", "type", "disk", "comment"}
    assert only_target(truenas)["groups"] == [
        {"portal": 1, "initiator": 1, "authmethod": "NONE", "auth": None}]
    assert truenas.zvol("a").settings["sparse"]
    assert {"iqn": IQN_A, "portals": [truenas.tgt.portal], "naa": extent["naa"][2:], "size": 32 * MiB,
            "serial": extent["serial"], "blockSize": 512, "state": "ready", "new": True,
            "drift": []}.items() <= made.items()

    changes = truenas.changes()
    assert truenas.json(*CREATE_A) == {**made, "new": False, "steps": []}
    assert truenas.changes() == changes

    assert truenas.json("resize", "a", "--size", "64Mi")["naa"] == made["naa"]
    url = f"iscsi://{made['portals'][0]}/{made['iqn']}/{made['lun']}"
    assert f"Total size:{64 * MiB}\n" in run("iscsi-readcapacity16", url).stdout
    [listed] = truenas.json("list")["volumes"]
    assert (listed["name"], listed["size"], listed["state"]) == ("a", 64 * MiB, "ready")

    truenas.cli("delete", "a")
    assert truenas.inventory() == NOTHING and not truenas.tgt.targets
    assert list(truenas.iscsi.initiators) == [1]
    assert "nothing to delete" in truenas.cli("delete", "a").stdout
    transport = "websocket" if truenas.version >= (25, 4) else "rest"
    assert {call.transport for call in truenas.calls} == {transport}


def test_the_example_file_is_read_as_it_is(make_truenas):
    nas = make_truenas("24.10")
    path = nas.directory / "example.yaml"
    text = EXAMPLE.read_text().replace("API_KEY", nas.api_key)
    path.write_text(text.replace("nas.example, port: 80", f"{nas.address}, port: {nas.http_port}"))
    done = nas.cli(*CREATE_A, config=path)
    assert done.stderr == ""
    assert yaml.safe_load(done.stdout) == [{"portals": ["nas.example:3260"], "luns": [
        {"name": "a", "target": IQN_A, "lun": nas.lun("a").number, "naa": nas.lun("a").naa}]}]


@on("24.10")
def test_what_create_prints_goes_into_a_nodes_config(truenas):
    printed = truenas.cli(*CREATE_A).stdout
    path = truenas.directory / "node.yaml"
    path.write_text("storageClassMap: {nas: {hostDir: /mnt/nas, mountDir: /mnt/nas, volumeMode: Block}}\n"
                    f"lunLists:\n{printed}  nodes: [node-1]\n  storageClass: nas\n")
    summary = run_binary("diskwarden", "check-config", "--config", path).stdout
    assert IQN_A in summary and truenas.lun("a").naa in summary and truenas.tgt.portal in summary


def test_every_setting_is_honoured(truenas):
    nas = truenas
    nas.call("pool.dataset.create", {"name": "main/my disks"})
    nas.iscsi.portals.add({"tag": 7, "listen": []})
    nas.call("iscsi.auth.create", {"tag": 5, "user": "me", "secret": "my-own-secret", "peeruser": "nas",
                                   "peersecret": "the-nas-secret"})
    groups = [{"targetGroupPortalGroup": 2, "targetGroupAuthType": "CHAP Mutual", "targetGroupAuthGroup": 5},
              {"targetGroupPortalGroup": 1, "targetGroupInitiatorGroup": 1}]
    config = nas.config(
        zfs={"datasetParentName": "main/my disks", "zvolBlocksize": "64K", "zvolEnableReservation": True,
             "zvolCompression": "zstd", "zvolDedup": "off"},
        iscsi={"namePrefix": "K8s-", "nameSuffix": ".prod", "targetGroups": groups,
               "extentInsecureTpc": False, "extentXenCompat": True, "extentDisablePhysicalBlocksize": False,
               "extentBlocksize": 4096, "extentRpm": 7200, "extentAvailThreshold": 80})
    made = nas.json("create", "Db-1", "--size", "10M", config=config)

    [extent] = nas.iscsi.extents.values()
    assert settings(extent) == (False, True, False, 4096, "7200", 80)
    assert extent["name"] == only_target(nas)["name"] == "k8s-db-1.prod"
    assert only_target(nas)["groups"] == [
        {"portal": 2, "initiator": None, "authmethod": "CHAP_MUTUAL", "auth": 5},
        {"portal": 1, "initiator": 1, "authmethod": "NONE", "auth": None}]
    assert {"volsize": 153 * 65536, "volblocksize": "64K", "sparse": False, "compression": "ZSTD",
            "deduplication": "OFF"}.items() <= nas.zfs.datasets["main/my disks/Db-1"].settings.items()
    assert (made["auth"], made["blockSize"], made["drift"]) == ("CHAP_MUTUAL", 4096, [])
    url = f"iscsi://me%my-own-secret@{nas.tgt.portal}/{made['iqn']}/{made['lun']}"
    assert "BYTES:4096" in run("iscsi-readcapacity16", url).stdout
    assert "iscsi.auth.query" not in [call.method for call in nas.calls]
    nas.cli("delete", "Db-1", config=config)
    assert nas.inventory() == NOTHING


def test_ipv6_and_several_portals(make_truenas):
    nas = make_truenas(addresses=[HOST_ADDRESS, IPV6_ADDRESS])
    made = nas.json(*CREATE_A, config=nas.config(httpConnection={"host": "::1"}))
    assert made["portals"] == nas.tgt.portals


def test_the_marks_keep_their_stored_format(truenas):
    truenas.cli(*CREATE_A)
    mark = "diskwarden-1-" + hashlib.sha256(b"main/iscsi/a").hexdigest()[:32]
    assert json.loads(truenas.zvol("a").properties["diskwarden:volume"]) == {
        "version": 1, "dataset": "main/iscsi/a", "state": "ready", "export": "csi-a", "blockSize": 512}
    assert truenas.extent("a")["comment"] == only_target(truenas)["alias"] == mark


def test_a_dry_run_shows_the_steps_of_the_real_one(truenas):
    for order in [CREATE_A, ("create", "a", "--size", "40Mi"), ("resize", "a", "--size", "1Gi"),
                  ("delete", "a")]:
        before = truenas.changes()
        planned = truenas.json(*order, "--dry-run")["steps"]
        assert truenas.cli(*order, "--dry-run").stdout == "".join(f"# would {step}\n" for step in planned)
        assert truenas.changes() == before
        assert truenas.json(*order)["steps"] == planned
        assert len(truenas.changes()) - len(before) == len(planned) > 0


def test_a_volume_never_shrinks(truenas):
    truenas.cli(*CREATE_A)
    assert "cannot shrink" in refused(truenas, "bad_size", "resize", "a", "--size", "16Mi")
    assert truenas.json("create", "a", "--size", "16Mi")["drift"] == ["the zvol has size 32Mi, not 16Mi"]
    assert truenas.lun("a").size == 32 * MiB
    assert "no volume main/iscsi/b" in refused(truenas, "not_found", "resize", "b", "--size", "16Mi")


def test_drift_is_reported_and_left_alone(truenas):
    truenas.cli(*CREATE_A)
    truenas.call("iscsi.extent.update", truenas.extent("a")["id"], {
        "insecure_tpc": False, "xen": True, "pblocksize": False, "blocksize": 4096, "rpm": "5400",
        "avail_threshold": 9, "ro": True})
    truenas.call("iscsi.target.update", only_target(truenas)["id"],
                 {"name": "other", "groups": [{"portal": 1}]})
    changes = truenas.changes()
    again = truenas.json(*CREATE_A)
    assert sorted(again["drift"]) == sorted([
        "the extent has insecure_tpc false, not true", "the extent has xen true, not false",
        "the extent has pblocksize false, not true", "the extent has blocksize 4096, not 512",
        'the extent has rpm "5400", not "SSD"', "the extent has avail_threshold 9, not null",
        "the extent has ro true, not false", 'the target has name "other", not "csi-a"',
        "the target's group on portal 1 has initiator null, not 1"])
    assert again["iqn"].endswith(":other") and again["blockSize"] == 4096
    assert "drift in a: the extent has xen true" in truenas.cli("list").stdout
    assert truenas.changes() == changes


def test_a_lost_export_comes_back_as_it_was_whatever_the_config_says_now(truenas):
    truenas.cli(*CREATE_A)
    truenas.lun("a").write(0, b"data")
    truenas.call("iscsi.extent.delete", truenas.extent("a")["id"])
    config = truenas.config(iscsi={"namePrefix": "x" * 64, "extentBlocksize": 4096})
    assert truenas.json("list", config=config)["volumes"][0]["state"] == "incomplete"
    again = truenas.json(*CREATE_A, config=config)
    assert (again["iqn"], again["blockSize"], again["new"]) == (IQN_A, 512, False)
    assert truenas.lun("a").read(0, 4) == b"data"
    truenas.cli("delete", "a", config=config)
    assert truenas.inventory() == NOTHING


def test_list_shows_only_ours_in_a_fixed_number_of_calls(truenas):
    def list_and_count():
        before = len(truenas.calls)
        return truenas.json("list"), len(truenas.calls) - before

    truenas.cli("create", "true", "--size", "1Gi")
    _, calls_for_one = list_and_count()
    for name in "123", "a":
        truenas.cli("create", name, "--size", "1Gi")
    truenas.call("pool.dataset.create", {"name": "main/iscsi/theirs", "type": "VOLUME", "volsize": GiB})
    truenas.iscsi.extra_sessions.append((IQN_A, "iqn.2026-01.test:node", "192.0.2.99"))

    listed, calls = list_and_count()
    assert calls == calls_for_one
    assert [(volume["name"], len(volume["sessions"])) for volume in listed["volumes"]] == [
        ("123", 0), ("a", 1), ("true", 0)]
    assert (listed["used"], listed["available"], listed["iscsiRunning"]) == (GiB, 99 * GiB, True)
    assert truenas.cli("list").stdout.splitlines()[3].split() == [
        "a", "ready", "1G", "0B", IQN_A, truenas.lun("a").naa, "iqn.2026-01.test:node"]


@on("25.10")
@pytest.mark.parametrize("arguments, message", [
    (["create", "a"], "--size is missing"),
    (["create", "--size", "1Gi"], "NAME is missing"),
    (["create", "a", "--size", "10"], "give a unit"),
    (["create", "a", "--size", "big"], "--size:"),
    (["delete", "a", "--size", "1Gi"], "--size"),
    (["delete", "a", "b"], 'unexpected "b"'),
    (["delete", "../b"], "cannot name a volume"),
    (["delete", ""], "cannot name a volume"),
    (["create", "a_b", "--size", "1Gi"], "cannot name a volume"),
    (["remove", "a"], "create, list, resize or delete"),
])
def test_bad_usage(truenas, arguments, message):
    assert message in truenas.cli(*arguments, status=2).stderr
    assert not truenas.requests


def test_help_and_a_missing_config():
    assert "resize" in run_binary("diskwarden", "truenas", "--help").stdout
    assert "--dry-run" in run_binary("diskwarden", "truenas", "create", "--help").stdout
    assert "--backend-config is missing" in run_binary("diskwarden", "truenas", "list", status=2).stderr
    assert "/none.yaml" in run_binary("diskwarden", "truenas", "list", "--backend-config", "/none.yaml",
                                      status=2).stderr
