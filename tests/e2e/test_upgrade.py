"""What an earlier release stored opens whole. tests/upgrade/record.py made each fixture by running it."""
import base64
import json
import lzma
import re
import uuid
from pathlib import Path

import pytest

import rig
from lun_support import lists, lun_row
from rig.process import TOP
from stored_state import ENTRIES, NAA, TARGET, Site, fill_in, record_name
from volumes import name, uid, wait_state

FIXTURES = sorted((TOP / "tests/upgrade").glob("*.json"))
UNDER_WAY = {"half-wiped", "ordered"}


def create(site, stored, values, key):
    """Makes the object, which gets a new UID."""
    metadata = {field: value for field, value in stored["metadata"].items()
                if field not in ("uid", "deletionTimestamp")}
    values[key] = uid(site.cluster.create(fill_in({**stored, "metadata": metadata, "status": {}}, values)))


def lay_down_objects(site, volumes, values):
    for entry, stored in volumes.items():
        # What has gone is remembered by a UID and a version that nothing has.
        values.update({f"{entry}.pv.uid": str(uuid.uuid4()), f"{entry}.claim.uid": str(uuid.uuid4()),
                       f"{entry}.pv.version": 1})
        if stored["claim"]:
            site.callback(site.cluster.delete, "pvc", name(stored["claim"]), force=True)
            # The controller would take a claim that was bound, and whose PV is not there yet, for lost.
            unbound = {**stored["claim"], "metadata": {**stored["claim"]["metadata"], "annotations": {}}}
            create(site, unbound, values, f"{entry}.claim.uid")
        if stored["pv"]:
            create(site, stored["pv"], values, f"{entry}.pv.uid")
    for entry, stored in volumes.items():
        if not stored["pv"]:
            continue
        site.wait_pv(entry, stored["pv"]["status"]["phase"])
        if "deletionTimestamp" in stored["pv"]["metadata"]:
            site.cluster.delete("pv", name(stored["pv"]))
        values[f"{entry}.pv.version"] = int(site.pv(entry)["metadata"]["resourceVersion"])


def lay_down(site, fixture):
    """Returns the fixture with this site's values."""
    for entry, stored in fixture["volumes"].items():
        site.write_secret(entry, stored["data"])
        if "image" in stored:
            site.disks[entry].write(lzma.decompress(base64.b64decode(stored["image"])))
    for volume in site.csi.values():
        first = site.store.mount(volume.disk.mkfs(), volume.staging if volume.stages else volume.target)
        (first / "file").write_text("kept")
        if volume.stages:
            site.store.bind(first, volume.target)
    values = site.values()
    lay_down_objects(site, fixture["volumes"], values)
    state = fill_in(fixture, values)
    files = {Path(stored["record"]["path"]).parent / ".diskwarden/volumes" / record_name(stored["record"]):
             json.dumps(stored["record"], indent=2) for stored in state["volumes"].values()}
    for path, text in {**files, **state["files"]}.items():
        Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        Path(path).write_text(text)
    return state


def check_nothing_has_changed(site, state):
    """But for the two wipes that were under way, which must go on from their checkpoints."""
    warden, volumes = site.warden, state["volumes"]
    for entry in UNDER_WAY:
        site.wait_pv(entry, after=volumes[entry]["pv"])
        assert not site.content(entry)
    holds = {entry: stored["hold"] for entry, stored in volumes.items() if stored["hold"]}
    warden.wait_for(lambda: holds.items() <= site.holds().items(), f"the old holds, {holds}")
    assert site.holds() == holds
    assert set(re.findall(r"/([^/ ]+): held \((.+?)\)", warden.logs())) <= holds.items()
    assert "damaged" not in warden.logs()
    for entry in volumes.keys() - UNDER_WAY:
        pv, stored = site.pv(entry), volumes[entry]["pv"]
        assert (pv and (uid(pv), pv["status"]["phase"])) == (
            stored and (uid(stored), stored["status"]["phase"])), entry
        assert site.content(entry) == volumes[entry]["data"], entry

    warden.wait_for(lambda: len(warden.json("receipts")) == len(state["receipts"]) + 2, "two more receipts")
    *old, first, second = warden.json("receipts")
    assert old == state["receipts"] and all(each["entry"] in warden.cli("receipts").stdout for each in old)
    for receipt in first, second:
        assert receipt["resumedAt"] == volumes[receipt["entry"]]["record"]["checkpoint"]["offset"]


def complete_the_cycles(site, volumes, occupant):
    warden, cluster = site.warden, site.cluster
    old = {entry: site.pv(entry) for entry in ENTRIES}
    occupant.close()
    for entry in "clean", "kept":
        cluster.patch("pv", name(old[entry]), {"metadata": {"finalizers": None}})
    old["kept"] = site.wait_pv("kept", after=old["kept"])
    assert old["kept"]["spec"]["claimRef"]["name"] == "upgraded-kept"
    warden.cli("release", "orphan", "--wipe")
    claims = {entry: site.node.claim(pv, f"upgraded-{entry}", wait=False) for entry, pv in old.items()
              if pv and pv["status"]["phase"] == "Available" and entry not in UNDER_WAY}
    for entry in claims:
        wait_state(warden, entry, "bound")
        assert site.content(entry) == volumes[entry]["data"], entry
        site.write_secret(entry)
    for entry in ENTRIES:
        cluster.delete("pvc", f"upgraded-{entry}")
    for entry in "retained", "handed-on", "kept":
        site.wait_pv(entry, "Released")
        assert site.content(entry)
        cluster.patch("pv", name(old[entry]), {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    for entry in ENTRIES.keys() - UNDER_WAY:
        site.wait_pv(entry, after=old[entry])
        assert not site.content(entry), entry
    warden.wait_for(lambda: not site.holds(), "every hold to end")


def let_the_lun_leave(site):
    """Only its record says that open-iscsi's entry for the target is the agent's to delete."""
    site.warden.wait_for(lambda: lun_row(site.warden, "far").get("naa") == NAA, "the LUN")
    site.warden.configure(lists())
    site.warden.wait_for(lambda: not lun_row(site.warden, "far"), "the LUN to leave")
    assert re.search(f"{TARGET} .*-o delete", (site.initiator / "calls").read_text())


def take_down_the_csi_volumes(site):
    """The kubelet sends no context with these calls, so the driver gets it from the records."""
    site.start_csi()
    for volume in site.csi.values():
        assert volume.trouble() is None and (volume.target / "file").read_text() == "kept"
        volume.down()
        assert ("disconnect", "stored") in site.loops.steps(volume)
    site.loops.assert_clean()


@pytest.mark.parametrize("state_home", [False, pytest.param(True, marks=pytest.mark.slow)],
                         ids=["in-place", "moved"])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_stored_state_opens_whole(cluster, fixture, state_home):
    with Site(cluster, env={"DISKWARDEN_STATE_HOME": rig.scratch("home") if state_home else ""}) as site:
        state = lay_down(site, json.loads(fixture.read_text()))
        (site.initiator / "known").touch()
        (site.initiator / "login-status").write_text("8")  # iscsiadm's for a timeout
        occupant = site.occupy("released")
        site.warden.start().wait_ready()
        check_nothing_has_changed(site, state)
        complete_the_cycles(site, state["volumes"], occupant)
        let_the_lun_leave(site)
        take_down_the_csi_volumes(site)
