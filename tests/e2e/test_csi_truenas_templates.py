"""democratic-csi's templates for the names and comments of volumes."""
import hashlib
import itertools
import zlib

import pytest

from csi_truenas_support import COPIES, SIZE, A, both_apis, cut_short, drive_fixture  # noqa: F401
from rig import faults
from rig.csi import CsiError

SPACE, NAME = "csi.storage.k8s.io/pvc/namespace", "csi.storage.k8s.io/pvc/name"
BY_CLAIM = f"{{{{ parameters.[{SPACE}] }}}}-{{{{ parameters.[{NAME}] }}}}"


def claim(text="db/data", **more):
    return dict(zip((SPACE, NAME), text.split("/")), **more)


def ids(template=BY_CLAIM, strategy=None):
    return {"csi": {"volume": {"idTemplate": template, "idHash": {"strategy": strategy}}}}


@both_apis
def test_every_template_is_obeyed(drive, release):
    csi = drive(release, _private=ids(), iscsi={
        "nameTemplate": "{{parameters.tier}}-" + BY_CLAIM,
        "extentCommentTemplate": "{{ name }} at {{ zfs.datasetName }}"
    }, zfs={"datasetProperties": {"org.freenas:description": BY_CLAIM, "site:tier": "<{{ parameters.tier }}>",
                                  "site:unset": "{{ parameters.none }}", "site:number": 7}})
    volume = csi.create("pvc-1", parameters=claim(tier="Gold"))
    assert csi.create("pvc-1", parameters=claim(tier="Gold")) == volume and volume["volume_id"] == "db-data"
    assert volume["volume_context"]["iqn"].endswith(":csi-gold-db-data")
    data = csi.fill("db-data")
    csi.create("pvc-2", volume="db-data", parameters=claim("db/twin", tier="b"))
    for handle, name, tier in ("db-data", "pvc-1", "Gold"), ("db-twin", "pvc-2", "b"):
        properties = csi.nas.zvol(handle).properties
        assert {key: value for key, value in properties.items() if key.startswith(("org.", "site:"))} == {
            "org.freenas:description": handle, "site:tier": f"<{tier}>", "site:number": "7"}
        assert csi.nas.extent(handle)["comment"] == f"{name} at main/iscsi/{handle}"
        assert csi.content(handle) == data
    assert csi.volumes().keys() == {"db-data", "db-twin"} and " warning " not in csi.controller.logs()
    csi.delete("db-data")
    csi.delete("db-twin")
    assert csi.site.leftovers() == []


@both_apis
def test_a_claim_that_is_made_again_gets_its_retained_volume(drive, release):
    """The first volume is democratic-csi's."""
    csi = drive(release, _private=ids(strategy="CRC32"), iscsi={"nameTemplate": BY_CLAIM})
    handle = str(zlib.crc32(b"db-data"))
    context = csi.site.old_volume(handle, name="pvc-1", export="csi-db-data")
    data = csi.fill(handle)
    csi.log_in(handle, A)
    assert "logged in" in csi.refused("FAILED_PRECONDITION", csi.create, "pvc-2", parameters=claim())
    csi.attach(handle, A, context)
    csi.nas.iscsi.extra_sessions.clear()
    assert "node-a" in csi.refused("FAILED_PRECONDITION", csi.create, "pvc-2", parameters=claim())
    assert csi.expand(handle, 2 * SIZE) == 2 * SIZE
    csi.nas.iscsi.detach(csi.nas.zvol(handle))
    csi.attach(handle, A, context)
    csi.detach(handle, A)

    csi.refused("ALREADY_EXISTS", csi.create, "pvc-2", 3 * SIZE, parameters=claim())
    csi.refused("ALREADY_EXISTS", csi.create, "pvc-2", volume="other", parameters=claim())
    for name in "pvc-2", "pvc-2", "pvc-3":
        volume = csi.create(name, parameters=claim())
        assert (volume["volume_id"], volume["volume_context"]) == (handle, context)
    assert "with the data that pvc-1 left" in csi.controller.logs()
    csi.refused("ALREADY_EXISTS", csi.create, "pvc-1", parameters=claim())
    assert [csi.discard(f"pvc-{n}", claim()) for n in (1, 2, 3)] == ["OK"] * 3 and csi.content(handle) == data
    csi.delete(handle)
    assert csi.site.leftovers() == []


def test_two_claims_never_share_a_volume(drive):
    csi = drive(_private=ids())
    csi.create("pvc-1", parameters=claim("a-b/c"))
    message = csi.refused("ALREADY_EXISTS", csi.create, "pvc-2", parameters=claim("a/b-c"))
    assert "volume of a-b/c" in message and "zfs set diskwarden:csi1.pvc=a/b-c 'main/iscsi/a-b-c'" in message
    assert csi.discard("pvc-2", claim("a/b-c")) == "OK" and csi.volumes() == {"a-b-c": []}
    csi.nas.zvol("a-b-c").properties["diskwarden:csi1.pvc"] = "a/b-c"
    assert csi.create("pvc-2", parameters=claim("a/b-c"))["volume_id"] == "a-b-c"

    fixed = drive(_private=ids("all"))
    fixed.site.old_volume("all", name="pvc-1")
    fixed.refused("ALREADY_EXISTS", fixed.create, "pvc-2", parameters=claim())
    short = drive(_private=ids(f"{{{{ parameters.[{NAME}] }}}}", "crc8"))
    short.site.old_volume("244", name="pvc-1")
    short.refused("ALREADY_EXISTS", short.create, "pvc-2", parameters=claim("db/123456789"))


BY_PATH = BY_CLAIM.replace("-", "/")


@pytest.mark.parametrize("template, strategy, handle, thief", [
    (BY_CLAIM, None, "a-b-c", "a/b-c"),
    (BY_CLAIM, "md5", hashlib.md5(b"a-b-c").hexdigest(), "a/b-c"),
    (f"{{{{ parameters.[{NAME}] }}}}", None, "c", "other/c"),
    # A tenant can work out a name that has any CRC.
    (BY_PATH, "crc32", str(zlib.crc32(b"db/plumless")), "db/buckeroo")], ids=["dash", "md5", "name", "crc"])
def test_a_volume_that_records_no_claim_goes_to_none_that_its_id_leaves_in_doubt(drive, template, strategy,
                                                                                 handle, thief):
    csi = drive(_private=ids(template, strategy))
    csi.site.old_volume(handle, name="pvc-1")
    message = csi.refused("ALREADY_EXISTS", csi.create, "pvc-2", parameters=claim(thief))
    assert f"zfs set diskwarden:csi1.pvc={thief} 'main/iscsi/{handle}'" in message


@both_apis
@pytest.mark.parametrize("place", ["org.freenas:description", "site:claim", "extent"])
def test_a_comment_shows_whose_volume_it_is(drive, release, place):
    csi = drive(release, _private=ids(), **({"iscsi": {"extentCommentTemplate": BY_PATH}} if place == "extent"
                                            else {"zfs": {"datasetProperties": {place: BY_PATH}}}))
    csi.site.old_volume("a-b-c", name="pvc-1")
    if place == "extent":
        csi.nas.extent("a-b-c")["comment"] = "a-b/c"
    else:
        csi.nas.zvol("a-b-c").properties[place] = "a-b/c"
    csi.refused("ALREADY_EXISTS", csi.create, "pvc-2", parameters=claim("a/b-c"))
    assert csi.create("pvc-3", parameters=claim("a-b/c"))["volume_id"] == "a-b-c"


def test_a_copy_that_has_no_marks_yet_is_no_other_claims(drive):
    csi = drive(_private=ids())
    for source in "secret", "own":
        csi.site.old_volume(source)
    data = csi.fill("secret")

    def copy(name, source, pvc):
        return csi.create(name, volume=source, parameters=claim(pvc, **COPIES))

    csi.nas.zfs.snapshots.job_error = "No luck"
    with pytest.raises(CsiError, match="No luck"):
        copy("pvc-2", "own", "a/b-c")
    assert cut_short(csi, lambda _: copy("pvc-1", "secret", "a-b/c"), 3)
    csi.refused("ABORTED", copy, "pvc-2", "own", "a/b-c")
    assert csi.discard("pvc-2", claim("a/b-c")) == "OK" and csi.nas.zvol("a-b-c")
    assert csi.content(copy("pvc-1", "secret", "a-b/c")["volume_id"]) == data


def test_a_clone_is_not_made_from_what_an_earlier_claim_left(drive):
    csi = drive(_private=ids())
    csi.site.old_volume("a")
    assert cut_short(csi, lambda _: csi.create("pvc-1", volume="a", parameters=claim()), 2)
    data = csi.fill("a")
    assert csi.content(csi.create("pvc-2", volume="a", parameters=claim())["volume_id"]) == data


def test_a_clone_that_democratic_csi_began_is_finished_but_a_used_one_is_not_taken(drive):
    csi = drive(_private=ids())
    csi.site.old_volume("a")
    helper = {"dataset": "main/iscsi/a", "name": "volume-source-for-volume-db-data", "properties": {}}
    csi.nas.zfs.snapshots.clone({"snapshot": csi.nas.zfs.snapshots.create(helper)["name"],
                                 "dataset_dst": "main/iscsi/db-data"})
    csi.delete(csi.create("pvc-1", volume="a", parameters=claim())["volume_id"])
    assert csi.nas.zvol("a").snapshots == []

    snapshot = csi.site.old_snapshot("a", "s")
    csi.site.old_volume("db-data", name="pvc-2", origin=f"main/iscsi/{snapshot}")
    csi.nas.iscsi.detach(csi.nas.zvol("db-data"))
    csi.refused("ALREADY_EXISTS", csi.create, "pvc-3", snapshot=snapshot, parameters=claim())


def test_two_claims_never_share_a_target(drive):
    one = drive(iscsi={"nameTemplate": BY_CLAIM})
    two = drive(site=one.site)
    one.nas.faults.at(1, faults.hook(lambda _: two.create("pvc-2", parameters=claim())),
                      when=lambda call: call.method == "iscsi.extent.create")
    with pytest.raises(CsiError, match="named csi-db-data exists"):
        one.create("pvc-1", parameters=claim())
    assert one.discard("pvc-1") == "OK"
    assert "csi-db-data" in one.refused("FAILED_PRECONDITION", one.create, "pvc-3", parameters=claim())
    assert one.nas.inventory() == {"zvols": ["main/iscsi/pvc-2"], "extents": ["csi-db-data"],
                                   "targets": ["csi-db-data"], "mappings": 1}


def test_a_name_that_cannot_be_made_is_refused_before_any_change(drive):
    csi = drive(_private=ids(), iscsi={"nameTemplate": "{{ parameters.tier }}"})
    for parameters, words in [({NAME: "data", "tier": "a"}, "--extra-create-metadata"),
                              (claim(), "parameter tier"), (claim(tier="a_b"), "cannot name a target"),
                              (claim(tier="a" * 61), "too long"), (claim("db/" + "a" * 126), "at most 128"),
                              ({SPACE: "a", NAME: "../b"}, "idTemplate gives"),
                              (claim("a/b:2"), "idTemplate")]:
        assert words in csi.refused("INVALID_ARGUMENT", csi.create, "pvc-1", parameters=parameters)


def test_a_deleted_volume_that_snapshots_keep_is_in_no_new_claims_way(drive):
    csi = drive(_private=ids(), iscsi={"nameTemplate": BY_CLAIM})
    csi.create("pvc-1", parameters=claim())
    csi.fill("db-data")
    csi.nas.zvol("db-data").snapshots.append("nightly")
    csi.delete("db-data")
    assert csi.create("pvc-2", parameters=claim())["volume_id"] == "db-data:2"
    assert csi.nas.lun("db-data:2").is_zero()
    csi.nas.zvol("db-data").snapshots.clear()
    assert csi.volumes() == {"db-data:2": []} and csi.nas.zvol("db-data")  # Its delete may still be at work.
    csi.nas.zvol("db-data").properties["diskwarden:csi1.deleted-at"] = "1700000000"
    assert csi.volumes() == {"db-data:2": []}
    assert csi.nas.inventory()["zvols"] == ["main/iscsi/db-data:2"]
    assert csi.create("pvc-3", parameters=claim())["volume_id"] == "db-data:2"


def test_a_new_claim_waits_for_a_delete_that_is_at_work(drive):
    csi = drive(_private=ids())
    csi.create("pvc-1", parameters=claim())
    assert cut_short(csi, lambda _: csi.delete("db-data"), 3)
    assert "being deleted" in csi.refused("ABORTED", csi.create, "pvc-2", parameters=claim())
    csi.delete("db-data")
    assert csi.create("pvc-2", parameters=claim())["volume_id"] == "db-data"


@pytest.mark.parametrize("release, source", [("13.0", None), ("25.10", "a")])
def test_discard_finds_a_half_made_volume_under_its_template(drive, release, source):
    csi = drive(release, _private=ids(), httpConnection={"api": None})
    csi.site.old_volume("a")
    before = csi.state()
    for writes in itertools.count(1, 2):
        unfinished = cut_short(csi, lambda _: csi.create("pvc-1", volume=source, parameters=claim()), writes)
        made = csi.state()
        assert csi.discard("pvc-2", claim()) == "OK" and csi.state() == made != before
        assert csi.discard("pvc-1", {} if source else claim()) == "OK" and csi.state() == before
        if not unfinished:
            break


@pytest.mark.parametrize("step, survives", [(1, True), (2, False)])
def test_a_discard_and_a_new_claim_never_both_win(drive, step, survives):
    csi, codes = drive(_private=ids()), []
    csi.create("pvc-1", parameters=claim())

    def make_again(_):
        try:
            codes.append(csi.create("pvc-2", parameters=claim())["volume_id"])
        except CsiError as error:
            codes.append(error.code)

    csi.nas.faults.at(step, faults.hook(make_again), when=lambda call: call.method == "pool.dataset.update")
    codes.append(csi.discard("pvc-1", claim()))
    assert codes == (["db-data", "Aborted"] if survives else ["ABORTED", "OK"])
    assert csi.discard("pvc-1", claim()) == "OK" and ("db-data" in csi.volumes()) == survives
