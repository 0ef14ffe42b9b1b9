"""A change to one volume looks at that volume, and what is saved by that costs no check."""
import contextlib
import ctypes
import os
import stat
import struct
import time

import pytest

from block_driver import ExtraLoop
from rig import MiB
from rig.isolation import unique
from rig.node import HOSTNAME
from volumes import (SECRET, let, name, row, stays_unpublished, stays_untouched, wait_caught_up,
                     wait_decision, wait_hold, wait_state)

IN_OPEN = 0x20


def pv_lists(warden):
    return [event["requestURI"] for event in warden.requests()
            if event["verb"] == "list" and "/persistentvolumes?" in event["requestURI"]]


def test_a_release_lists_none_of_the_nodes_own_pvs(agent, disks):
    warden = agent()
    pv, claim = let(warden, "a", disks.make())
    before = len(pv_lists(warden))
    claim.delete()
    warden.wait_pv("a", after=pv)
    census, count = pv_lists(warden)[before:before + 2]
    assert "limit=1&" in count and not any("?limit=500&timeout" in uri for uri in pv_lists(warden)[before:])
    assert f"%21%3D{warden.node.name}&" in census and "resourceVersionMatch=NotOlderThan" in census


@pytest.mark.parametrize("other", ["unaccounted", "unclaimed"])
def test_a_cached_list_that_may_be_behind_is_followed_by_a_current_one(agent, node, cluster, disks, other):
    """A PV that has the node's label and is not local is in neither the agent's index nor that list."""
    warden = agent()
    pv, claim = let(warden, "a", disks.make())
    spec = {key: pv["spec"][key] for key in ("capacity", "accessModes")}
    elsewhere = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["other"]}]}
    if other == "unaccounted":
        spec.update(nfs={"server": "nas.example.com", "path": "/a"})
    else:
        spec.update(local={"path": "/a"}, nodeAffinity={"required": {"nodeSelectorTerms": [elsewhere]}})
    made = cluster.create({"apiVersion": "v1", "kind": "PersistentVolume", "spec": spec, "metadata": {
        "name": unique("pv"), "annotations": pv["metadata"]["annotations"],
        "labels": {"diskwarden.io/node": node.name if other == "unaccounted" else "other"}}})
    try:
        before = len(pv_lists(warden))
        claim.delete()
        warden.wait_pv("a", after=pv)
        assert any("?limit=500&timeout" in uri for uri in pv_lists(warden)[before:])
    finally:
        cluster.delete("pv", name(made), force=True)


def test_a_wipe_that_had_to_wait_takes_a_current_list(agent, disks):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    mounted = disks.mount(disk.mkfs())
    claim.delete()
    wait_hold(warden, "a", "in-use")
    time.sleep(1.1)  # The release has to be older than a second.
    before = len(pv_lists(warden))
    disks.unmount(mounted)
    warden.wait_pv("a", after=pv)
    census = pv_lists(warden)[before]
    assert "labelSelector" not in census and "resourceVersion" not in census


def test_a_loop_device_that_is_newer_than_the_remembered_table_keeps_the_wipe_off(agent, disks):
    warden, disk = agent(), disks.make()
    _, claim = let(warden, "a", disk)
    with ExtraLoop(disk) as loop:
        claim.delete()
        wait_decision(warden, "a")
        stays_untouched(warden, disk)
        assert str(loop) in wait_hold(warden, "a", "in-use")["holder"]


def test_a_disk_that_goes_missing_casts_doubt_on_one_that_nothing_ties_it_to(agent, disks):
    warden, claimed, other = agent(), disks.make(), disks.make()
    let(warden, "a", claimed)
    other.fill(SECRET)
    warden.link("b", other)
    assert "is missing" not in wait_hold(warden, "b", "unknown-data")["message"]
    warden.unlink("a")
    warden.wait_for(lambda: "is missing" in row(warden, "b")["hold"]["message"], "the doubt")
    stays_unpublished(warden, "b")


@contextlib.contextmanager
def watching_opens(warden, made):
    """Yields a function that returns the entries that were opened since it was last called."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        entries = {libc.inotify_add_watch(events.fileno(), bytes(warden.directory / entry), IN_OPEN): entry
                   for entry in made}
        yield lambda: {entries[wd] for wd, *_ in struct.iter_unpack("iIII", events.read(1 << 20) or b"")}


def claim_of(disk):
    with contextlib.suppress(OSError):
        return os.open(disk, os.O_RDONLY | os.O_EXCL)


def start_among(warden, disks, count):
    """Returns the free disks by entry, once all have their PVs. Each has a node that nobody else opens."""
    nodes = disks.mount("nodes", None, "-t", "tmpfs")
    made = {f"disk{index:02}": disks.make(MiB) for index in range(count)}
    for entry, disk in made.items():
        os.mknod(nodes / entry, stat.S_IFBLK | 0o600, os.stat(disk).st_rdev)
        warden.link(entry, nodes / entry)
    warden.start()
    for entry in made:
        wait_state(warden, entry, "available")
    return made


@pytest.mark.slow
def test_a_cycle_and_a_mount_open_no_other_disk_and_find_a_write(agent, disks):
    warden = agent(start=False, args=["--discovery-period", "1h"])
    made = start_among(warden, disks, 20)
    wait_caught_up(warden, disks)
    with watching_opens(warden, made) as opened:
        opened()
        pv, claim = let(warden, "a", disks.make())
        claim.delete()
        warden.wait_pv("a", after=pv)
        made["disk07"].write(SECRET)
        disks.filesystem()
        wait_hold(warden, "disk07", "unknown-data")
        assert opened() == {"disk07"}


@pytest.mark.slow
def test_on_a_large_node_the_scans_between_comparisons_find_a_write(agent, disks):
    """Entries that lead nowhere make the node large."""
    warden = agent(start=False, args=["--discovery-period", "1s"])
    for index in range(400):
        warden.link(f"absent{index}", "/nonexistent")
    made = start_among(warden, disks, 3)
    for entry, disk in made.items():
        disk.write(SECRET)
        wait_hold(warden, entry, "unknown-data")


@pytest.mark.slow
def test_a_change_that_leaves_no_trace_is_found_in_turn(agent, disks):
    warden = agent(start=False, args=["--discovery-period", "1s"])
    made = start_among(warden, disks, 30)
    with contextlib.ExitStack() as claims:
        for disk in made.values():
            claims.callback(os.close, warden.wait_for(lambda: claim_of(disk), "the agent's probe to end"))
        for entry in made:
            wait_hold(warden, entry, "in-use")
    for entry in made:
        warden.wait_pv(entry)
