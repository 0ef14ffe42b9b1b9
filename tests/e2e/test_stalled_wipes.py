"""Wipes that hang are held, keep nobody waiting and come back; wipes that are only slow are left alone."""
import contextlib
import os

import pytest

import rig
from rig import MiB, scratch
from job_support import Scene
from volumes import (SLOW_WIPE, has_secret, let, name, row, set_policy, uid, wait_event, wait_hold,
                     wait_state, wait_wiping)
from wiping import OWN_RUN, status_of

STALLED = "wipe-stalled"


def script(text, *arguments):
    return {"blockCleanerCommand": ["sh", "-c", text, *map(str, arguments)]}


def classes_of(node, **settings):
    """The `classes` of an agent, and the name of each by its keyword."""
    names = {key: node.add_storage_class() for key in settings}
    return {names[key]: keys for key, keys in settings.items()}, names


def waits_in(pid, directory):
    with contextlib.suppress(OSError):
        return status_of(pid).get("State", "")[:1] == "D" and os.path.samefile(f"/proc/{pid}/fd/3", directory)


def bind(warden, entry, storage_class=None):
    pv = warden.wait_pv(entry, storage_class=storage_class)
    claim = warden.node.claim(pv)
    wait_state(warden, entry, "bound")
    return pv, claim


@pytest.mark.parametrize("count", [pytest.param(4, marks=pytest.mark.slow),
                                   pytest.param(8, marks=pytest.mark.release)])
def test_hung_wipes_are_held_and_a_healthy_disk_is_wiped(agent, disks, cluster, count):
    warden, healthy = agent(), disks.make(4 * MiB)
    sick = {f"sick{number}": disks.make_flaky(4 * MiB) for number in range(count)}
    lets = {entry: let(warden, entry, disk) for entry, disk in sick.items()}
    pv, claim = let(warden, "healthy", healthy)
    for entry, disk in sick.items():
        disk.hang("writes")
        lets[entry][1].delete()
    warden.wait_for(lambda: sum(disk.is_waited_for() for disk in sick.values()) >= 4, "four wipes to hang")
    claim.delete()

    warden.wait_pv("healthy", after=pv)
    assert healthy.is_zero()
    for entry in sick:
        assert "requests to the disk are waiting" in wait_hold(warden, entry, STALLED)["message"]
        assert row(warden, entry)["state"] == "held"
        assert STALLED in wait_event(cluster, name(lets[entry][0]), "VolumeHeld")[0]["message"]
    assert warden.cli("list").stdout.splitlines()[2].endswith(STALLED)

    disks.recover()
    for entry, disk in sick.items():
        warden.wait_pv(entry, after=lets[entry][0])
        assert disk.is_zero()
    assert warden.logs().count(": wiping ") == count + 1
    assert not warden.metrics().value("diskwarden_holds")


@pytest.mark.slow
def test_each_kind_of_wipe_stalls_and_none_that_is_only_slow(agent, node, disks):
    go = scratch("gate") / "go"
    until_go = 'until test -e "$0"; do {}; sleep 1; done; blkdiscard -f "$LOCAL_PV_BLKDEVICE"'.format
    write = 'dd if=/dev/zero of="$LOCAL_PV_BLKDEVICE" bs=4k status=none'
    settings = {
        "midway": {"blockCleanerCommand": None, "wipeMethod": "shred", "wipePasses": 1},
        "verifying": {"blockCleanerCommand": None, "wipeVerify": "full"},
        "flushing": script(f"{write} count=1024"),
        "chatty": script(f"{write} count=1024 oflag=direct & " + until_go("echo busy") + "; wait", go),
        "proving": script("true"),
        "silent": script(until_go(":"), go),
        "frozen": {"volumeMode": "Filesystem"},
        "limited": {**SLOW_WIPE, "wipeRateLimit": "256Ki"},
        "printing": script(until_go("echo busy"), go),
        "writing": script(until_go(f"{write} count=1 oflag=direct"), go),
        # Each round dirties another page, and nothing flushes it.
        "caching": script(until_go(f"n=$((n + 1)); {write} count=1 seek=$n"), go),
    }
    slow = ["limited", "printing", "writing", "caching"]
    hangs = {"midway": ("writes", 6 * MiB), "verifying": ("reads", 8 * MiB), "flushing": ("writes", 0),
             "chatty": ("writes", 0), "proving": ("reads", 0)}
    classes, names = classes_of(node, **settings)
    warden = agent(classes=classes, config={"maxConcurrentWipes": len(settings)})
    devices = {entry: disks.make_flaky(8 * MiB) if entry in hangs else disks.make(4 * MiB)
               for entry in settings if entry != "frozen"}
    for entry, disk in devices.items():
        warden.link(entry, disk, names[entry])
    directory = disks.filesystem(warden.directories[names["frozen"]] / "frozen")
    lets = {entry: bind(warden, entry, names[entry]) for entry in settings}
    (directory / "secret").write_text("secret")
    for entry, (io, after) in hangs.items():
        devices[entry].hang(io, after)

    with rig.frozen(directory):
        for entry in [*slow, *(settings.keys() - slow)]:
            lets[entry][1].delete()
        holds = {entry: wait_hold(warden, entry, STALLED)["message"] for entry in settings.keys() - slow}
    assert "phase shred at" in holds["midway"] and "phase verify" in holds["verifying"]
    assert "phase proof" in holds["proving"]
    assert "prints nothing" in holds["silent"] and "frozen" in holds["frozen"]
    disks.recover()
    go.touch()
    for entry in settings:
        warden.wait_pv(entry, after=lets[entry][0], storage_class=names[entry])
    assert all(disk.is_zero() for disk in devices.values()) and not (directory / "secret").exists()
    assert not [entry for entry in slow if f"/{entry}: held" in warden.logs()]
    assert warden.logs().count(": wiping ") == len(settings)


@pytest.mark.slow
def test_a_neighbour_that_flushes_does_not_hide_a_frozen_directory(agent, disks):
    warden = agent(settings={"volumeMode": "Filesystem"})
    directory = disks.filesystem(warden.directory / "a")
    pv, claim = bind(warden, "a")
    (directory / "secret").write_text("secret")

    def is_held_despite_a_flush():
        rig.run("sync", "--file-system", directory)
        return row(warden, "a").get("hold", {}).get("reason") == STALLED

    with rig.frozen(directory):
        claim.delete()
        warden.wait_for(is_held_despite_a_flush, "a hold", interval=0.5)
    warden.wait_pv("a", after=pv)


@pytest.mark.slow
def test_a_wipe_that_cannot_stop_says_so(agent, disks):
    warden, disk = agent(), disks.make_flaky(4 * MiB)
    pv, claim = let(warden, "a", disk)
    with disk.hung("writes"):
        claim.delete()
        warden.wait_for(disk.is_waited_for, "the wipe to hang")
        set_policy(warden, pv, "Retain")
        warden.wait_for(lambda: "told to stop" in row(warden, "a").get("hold", {}).get("message", ""),
                        "a hold")
        assert (row(warden, "a")["state"], row(warden, "a")["hold"]["reason"]) == ("held", STALLED)
    wait_state(warden, "a", "retained")
    assert uid(warden.pv("a")) == uid(pv)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill", pytest.param("stop", marks=pytest.mark.release)])
def test_the_agent_can_end_and_start_again_while_wipes_hang(agent, node, disks, end):
    classes, names = classes_of(node, builtin={}, frozen={"volumeMode": "Filesystem"}, flushing=script(
        'dd if=/dev/zero of="$LOCAL_PV_BLKDEVICE" bs=1M count=4 status=none'))
    warden = agent(classes=classes, args=["--discovery-period", "500ms"])
    devices = {entry: disks.make_flaky(4 * MiB) for entry in ("builtin", "flushing")}
    for entry, disk in devices.items():
        warden.link(entry, disk, names[entry])
    directory = disks.filesystem(warden.directories[names["frozen"]] / "frozen")
    lets = {entry: bind(warden, entry, names[entry]) for entry in names}
    (directory / "secret").write_text("secret")
    for disk in devices.values():
        disk.fill()

    with rig.frozen(directory), devices["builtin"].hung("writes"), devices["flushing"].hung("writes"):
        for _, claim in lets.values():
            claim.delete()
        warden.wait_for(lambda: all(disk.is_waited_for() for disk in devices.values()), "the wipes to hang")
        warden.wait_for(lambda: any(waits_in(pid, directory) for pid in warden.children()), "the emptying")
        getattr(warden, end)()
        warden.start()
        for entry in names:
            wait_hold(warden, entry, "in-use")
            assert uid(warden.pv(entry, names[entry])) == uid(lets[entry][0])
    for entry in names:
        warden.wait_pv(entry, after=lets[entry][0], storage_class=names[entry])
    assert all(disk.is_zero() for disk in devices.values()) and not (directory / "secret").exists()


@pytest.mark.slow
def test_volumes_wait_for_a_slot_in_turn_and_say_so(agent, disks, cluster):
    go = scratch("gate") / "go"
    warden = agent(config={"maxConcurrentWipes": 1}, settings=script(
        'until test -e "$0"; do echo busy; sleep 0.2; done; blkdiscard "$LOCAL_PV_BLKDEVICE"', go))
    order = ["b", "d", "a", "c"]
    devices = {entry: disks.make(4 * MiB) for entry in order}
    lets = {entry: let(warden, entry, disk) for entry, disk in devices.items()}
    lets["b"][1].delete()
    wait_state(warden, "b", "wiping")
    for entry in order[1:]:
        lets[entry][1].delete()
        warden.wait_for(lambda: row(warden, entry).get("waitingForSlot"), f"{entry} to wait")

    assert row(warden, "a")["state"] == "released" and has_secret(devices["a"])
    assert warden.cli("list").stdout.count("waiting for a wipe slot") == 3
    assert warden.metrics().value("diskwarden_wipes_waiting") == 3
    event, = wait_event(cluster, name(lets["c"][0]), "VolumeWipeQueued")
    assert "maxConcurrentWipes is 1" in event["message"]
    go.touch()
    for entry in order:
        warden.wait_pv(entry, after=lets[entry][0])
    assert sorted(order, key=lambda entry: warden.logs().index(f"/{entry}: wiping ")) == order
    assert warden.logs().count("waits for a slot") == 3
    assert warden.metrics().value("diskwarden_wipes_waiting") == 0


@pytest.mark.slow
def test_a_job_stalls_with_its_disk_and_not_while_its_pod_starts(agent, disks, cluster):
    disk = disks.make_flaky(4 * MiB)
    scene = Scene(cluster, agent, disk)
    scene.allow()
    scene.release()
    pod = scene.wait_pod()
    warden = scene.warden
    warden.link("b", disks.make())
    warden.node.claim(warden.wait_pv("b")).delete()
    wait_state(warden, "b", "wiping")
    container, = scene.job()["spec"]["template"]["spec"]["containers"]
    cleaner = rig.Daemon("job")
    with disk.hung("writes"):
        cleaner.spawn([*OWN_RUN, warden.binary, *container["command"][1:]],
                      {variable["name"]: variable["value"] for variable in container["env"]})
        assert "phase job" in wait_hold(warden, "a", STALLED)["message"]
        rig.holds_for(lambda: row(warden, "b")["state"] == "wiping", "b waits for its pod", seconds=2)
    assert cleaner.wait_exit() == 0
    wait_state(warden, "a", "wiping")
    scene.end(pod, "Succeeded")
    warden.wait_pv("a", after=scene.pv)


@pytest.mark.slow
def test_a_long_wipe_tells_its_time_before_and_while_it_runs(agent, disks, cluster):
    warden, disk = agent(settings={**SLOW_WIPE, "wipeRateLimit": "1Mi"}), disks.make(1800 * MiB)
    warden.link("a", disk)
    pv, claim = bind(warden, "a")
    forecast = row(warden, "a")["wipeForecast"]
    assert forecast["method"] == "zero" and forecast["seconds"] == pytest.approx(1800, abs=2)
    assert ["a", "zero", forecast["mechanism"], "about", "30", "minutes"] in map(
        str.split, warden.cli("list").stdout.splitlines())

    claim.delete()
    assert "zero it takes about 30 minutes" in wait_event(cluster, name(pv), "VolumeDelete")[0]["message"]
    wait_wiping(warden, "a")
    assert "minutes left" in wait_event(cluster, name(pv), "VolumeWipeProgress")[0]["message"]
    assert "minutes left" in warden.cli("list").stdout
    # A loaded machine may be slower than the limit, and is never much faster.
    assert row(warden, "a")["wipe"]["secondsLeft"] > 1200
    assert warden.metrics().value("diskwarden_wipe_remaining_seconds", entry="a") > 1200
    assert warden.logs().count("the wipe is at") == 1
