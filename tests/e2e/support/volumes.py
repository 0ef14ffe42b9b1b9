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


def wait_offered(warden, entry, after=None):
    """wait_pv() for an entry whose lost claim lives on. The binder may give it the new PV at any moment."""
    __tracebackhide__ = True

    def offered():
        pv = warden.pv(entry)
        if not pv or after and uid(pv) == uid(after):
            return None
        rebound = "pv.kubernetes.io/bound-by-controller" in pv["metadata"]["annotations"]
        return (rebound or pv["status"].get("phase") == "Available" and "claimRef" not in pv["spec"]) and pv

    return warden.wait_for(offered, f"{entry} to be offered to any claim")


def wait_event(cluster, about, reason):
    __tracebackhide__ = True
    return rig.wait_for(lambda: cluster.events(about, reason), f"an Event {reason} about {about}")


def _wipes_in_metrics(warden):
    value = warden.metrics().value
    return (value("diskwarden_wipes_total") or 0) + (value("diskwarden_volumes", state="wiping") or 0)


def _wipes_in_events(warden):
    if not warden.cluster.apiserver.running():
        return 0
    return sum(event["count"] for event in warden.cluster.list("event", fieldSelector="reason=VolumeDelete")
               if event["source"].get("host") == warden.node.name)


def wipes_begun(warden):
    """The metrics know at once, but not of a wipe that was stopped or came before a restart.

    Events do, and so does the log while an Event is late or the API server is down.
    """
    return max(_wipes_in_metrics(warden), _wipes_in_events(warden), warden.logs().count(": wiping "))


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


def wait_at_rest(warden):
    """Returns once the agent has seen the phase of each PV and has nothing under way, or has begun a wipe."""
    __tracebackhide__ = True

    def rests(volume):
        if volume["state"] in ("pending", "released"):
            return False
        if volume["state"] not in ("available", "bound") or not warden.cluster.apiserver.running():
            return True
        pv = warden.cluster.get("pv", volume["pv"])
        return pv and pv["status"]["phase"].lower() == volume["state"]

    warden.wait_for(lambda: _wipes_in_metrics(warden) or all(map(rests, warden.json("list")["volumes"])),
                    "the agent to come to rest")


def wait_caught_up(warden, disks, storage_class=None):
    """For a change that shows nowhere: a volume that comes after it gets its PV, and the agent sees that."""
    __tracebackhide__ = True
    storage_class = storage_class or warden.storage_class
    if warden.classes[storage_class]["volumeMode"] == "Block":
        warden.link("marker", disks.make(), storage_class)
    else:
        disks.filesystem(warden.directories[storage_class] / "marker")
    wait_state(warden, "marker", "available")


def stays_untouched(warden, *disks):
    """The agent comes to rest with no wipe begun, begins none then, and each disk has its tenant's data."""
    __tracebackhide__ = True
    wait_at_rest(warden)
    rig.holds_for(lambda: not _wipes_in_metrics(warden), "no wipe has begun", seconds=0.5)
    assert not wipes_begun(warden) and all(has_secret(disk) for disk in disks)


def stays_unpublished(warden, entry):
    """The agent decides to hold the entry, and makes no PV then."""
    __tracebackhide__ = True
    warden.wait_for(lambda: warden.pv(entry) or warden.metrics().value("diskwarden_volume_held", entry=entry),
                    f"a decision about {entry}")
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
    warden.wait_for(lambda: _wipes_in_metrics(warden) or row(warden, entry).get("hold"), "a decision")
