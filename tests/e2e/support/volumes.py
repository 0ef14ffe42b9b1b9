"""What the tests of the agent's main job share."""
import json
import os

import rig

SECRET = b"tenant's secret\n"
SLOW_WIPE = {"blockCleanerCommand": None, "wipeMethod": "zero", "wipeRateLimit": "4Mi"}


def uid(item):
    return item["metadata"]["uid"]


def name(item):
    return item["metadata"]["name"]


def row(warden, entry):
    """The entry's element of `list --json`, or {}."""
    return next((volume for volume in warden.json("list")["volumes"] if volume["entry"] == entry), {})


def wait_hold(warden, entry, reason):
    """Returns the hold, as `list --json` gives it."""
    __tracebackhide__ = True
    warden.wait_for(lambda: warden.metrics().value("diskwarden_volume_held", entry=entry, reason=reason),
                    f"{entry} to be held as {reason}")
    return warden.wait_for(lambda: row(warden, entry).get("hold"), f"the hold of {entry}")


def wait_state(warden, entry, state):
    __tracebackhide__ = True
    warden.wait_for(lambda: row(warden, entry).get("state") == state, f"{entry} to be {state}")


def wait_event(cluster, about, reason):
    __tracebackhide__ = True
    return rig.wait_for(lambda: cluster.events(about, reason), f"an Event {reason} about {about}")


def wipes_begun(warden):
    return warden.logs().count(": wiping ")


def has_secret(disk):
    return disk.read() == SECRET * (disk.size // len(SECRET))


def let(warden, entry, disk):
    """Publishes a disk, gives it a tenant who fills it, and returns its PV and the claim."""
    warden.link(entry, disk)
    pv = warden.wait_pv(entry)
    claim = warden.node.claim(pv)
    wait_state(warden, entry, "bound")
    disk.fill(SECRET)
    return pv, claim


def stays_untouched(warden, *disks):
    """No wipe has begun or begins now, and each disk has its tenant's data."""
    __tracebackhide__ = True
    rig.holds_for(lambda: not wipes_begun(warden), "no wipe has begun", seconds=0.5)
    assert all(has_secret(disk) for disk in disks)


def stays_unpublished(warden, entry):
    __tracebackhide__ = True
    rig.holds_for(lambda: not warden.pv(entry), f"{entry} has no PV", seconds=0.5)


def records(warden):
    return sorted((warden.directory / ".diskwarden/volumes").glob("*.json"))


def set_policy(warden, pv, policy):
    warden.cluster.patch("pv", name(pv), {"spec": {"persistentVolumeReclaimPolicy": policy}})


def wait_saved(warden, state):
    """Returns once a record in this state is on disk."""
    __tracebackhide__ = True
    warden.wait_for(lambda: any(json.loads(path.read_text())["state"] == state for path in records(warden)),
                    f"a record that says {state}")


def progress(warden, entry):
    return warden.metrics().value("diskwarden_wipe_progress_ratio", entry=entry) or 0


def wait_wiping(warden, entry, past=0.0):
    __tracebackhide__ = True
    warden.wait_for(lambda: progress(warden, entry) > past, f"the wipe of {entry} to pass {past:.0%}")


def by_hand(warden, path):
    """An admin's own PV on this node for a 32 MiB device, Available."""
    pv = warden.node.old_pv(os.path.basename(path), 32 * rig.MiB, os.path.dirname(path),
                            warden.node.add_storage_class())
    warden.cluster.patch("pv", name(pv), {"metadata": {"annotations": None}})
    return pv


def wait_decision(warden, entry):
    """Returns once a wipe has begun or the entry is held."""
    __tracebackhide__ = True
    warden.wait_for(lambda: wipes_begun(warden) or row(warden, entry).get("hold"), "a decision")
