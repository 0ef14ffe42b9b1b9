"""Runs a build until it has stored every kind of state, and prints that as a fixture for test_upgrade.py.

    DISKWARDEN_BUILD=DIR /usr/bin/python3 tests/upgrade/record.py >tests/upgrade/RELEASE.json

DIR is a build of that release, with `make test-programs`. docs/testing.md says what must be on PATH.
"""
import base64
import json
import lzma
import re
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "e2e/support")]

import rig  # noqa: E402
from stored_state import ENTRIES, PLAIN, SIZE, Site, record_name, strings  # noqa: E402
from volumes import name, uid, wait_hold, wait_state, wait_wiping  # noqa: E402


def records(site):
    """{entry: its record}"""
    found = {}
    for directory in site.warden.directories.values():
        for path in directory.glob(".diskwarden/volumes/*.json"):
            record = json.loads(path.read_text())
            assert path.name == record_name(record)
            found[Path(record["path"]).name] = record
    return found


def live(site):
    """Takes each entry to the state that it is named for, and stops the agent. Returns its holds."""
    warden, cluster = site.warden, site.cluster
    (site.initiator / "login-status").write_text("0")
    site.write_secret("offered-with-data")
    site.node.old_pv("adopted", SIZE, warden.host_dir, PLAIN)
    warden.start()
    pvs = {entry: site.wait_pv(entry) for entry in ENTRIES}
    claims = {entry: site.node.claim(pv, f"upgraded-{entry}") for entry, pv in pvs.items()
              if "offered" not in entry}
    for entry in claims:
        wait_state(warden, entry, "bound")
        site.write_secret(entry)

    site.occupy("released")
    for entry in "clean", "kept":  # These states last only while the spent PV cannot be deleted.
        cluster.patch("pv", name(pvs[entry]), {"metadata": {"finalizers": ["example.com/backup"]}})
    for entry in "orphan", "reserved", "ordered":
        cluster.delete("pv", name(pvs[entry]), force=True)
        claims[entry].delete(force=True)
        wait_hold(warden, entry, "orphan")
    for entry in "recycled", "clean", "released", "retained", "handed-on", "kept":
        claims[entry].delete()
    wait_hold(warden, "kept", "retained")
    for entry in "reserved", "kept":
        warden.cli("release", entry, "--keep-data")
    site.wait_pv("reserved")
    site.wait_pv("recycled", after=pvs["recycled"])
    wait_hold(warden, "handed-on", "retained")
    cluster.patch("pv", name(pvs["handed-on"]), {"spec": {"claimRef": None}})
    wait_state(warden, "handed-on", "available")
    wait_hold(warden, "released", "in-use")
    wait_hold(warden, "retained", "retained")
    for entry in "clean", "kept":
        wait_hold(warden, entry, "pv-terminating")
    warden.wait_for(lambda: "--login" in (site.initiator / "calls").read_text(), "the login")

    claims["half-wiped"].delete()
    warden.cli("release", "ordered", "--wipe")
    for entry in "half-wiped", "ordered":
        wait_wiping(warden, entry, past=0.25)
    holds = site.holds()
    warden.stop()

    site.start_csi()
    for volume in site.csi.values():
        volume.up()
    return holds


def as_made(item, kind):
    """An object without what only the API server may set."""
    metadata = {key: value for key, value in item["metadata"].items()
                if key not in ("creationTimestamp", "managedFields", "deletionGracePeriodSeconds")}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": item["spec"],
            "status": {"phase": item["status"]["phase"]}}


def collect(site, holds):
    volumes, values = {}, site.values()
    for entry, record in sorted(records(site).items()):
        pv, claim = site.pv(entry), site.cluster.get("pvc", f"upgraded-{entry}")
        volumes[entry] = {"data": site.content(entry), "hold": holds.get(entry), "record": record,
                          "pv": pv and as_made(pv, "PersistentVolume"),
                          "claim": claim and as_made(claim, "PersistentVolumeClaim")}
        if "checkpoint" in record:  # A wipe goes on only if the marks that it left are there.
            volumes[entry]["image"] = base64.b64encode(lzma.compress(site.disks[entry].read())).decode()
        for kind, item in ("pv", pv), ("claim", claim):
            if item:
                values[f"{entry}.{kind}.uid"] = uid(item)
                del volumes[entry][kind]["metadata"]["resourceVersion"]
        if pv and "claimRef" in pv["spec"]:
            pv["spec"]["claimRef"].pop("resourceVersion", None)
        if record.get("pvUid"):
            values.setdefault(f"{entry}.pv.uid", record["pvUid"])
        if record.get("claim", {}).get("uid"):
            values.setdefault(f"{entry}.claim.uid", record["claim"]["uid"])
        record["pvVersion"] = record["pvVersion"] and f"${{{entry}.pv.version}}"
        # Alike for all unwritten disks, so it is known only by its place.
        counters = f"{values[f'{entry}.epoch']}:{values.pop(f'{entry}.writes')}"
        if record.get("fingerprint", "").endswith(counters):
            record["fingerprint"] = record["fingerprint"].rpartition(":")[0] + f":${{{entry}.writes}}"
    assert volumes.keys() == ENTRIES.keys()
    assert {each["record"]["state"] for each in volumes.values()} == {
        "offered", "clean", "claimed", "released", "ordered", "kept"}

    files = {str(path): path.read_text() for directory in site.warden.directories.values()
             for pattern in ("luns/*", "receipts/*") for path in directory.glob(f".diskwarden/{pattern}")}
    files.update({str(path): path.read_text() for path in sorted(site.loops.record_files())})
    state = {"volumes": volumes, "files": files, "receipts": site.warden.json("receipts")}

    keys = {str(value): key for key, value in values.items() if not key.endswith(".writes")}
    known = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(keys, key=len, reverse=True)))})(?!\w)")
    return strings(state, lambda text: known.sub(lambda match: f"${{{keys[match[1]]}}}", text))


def main():
    rig.isolate()
    with rig.Cluster() as cluster, Site(cluster) as site:
        print(json.dumps(collect(site, live(site)), indent=2), flush=True)


if __name__ == "__main__":
    main()
