"""Where the records are kept, whether they last there, and how they move to the node's state home."""
import os
import shutil

import pytest

import rig
from test_doctor import findings
from volumes import SLOW_WIPE, has_secret, let, name, records, row, wait_hold, wait_state

HOME = "DISKWARDEN_STATE_HOME"


def make_orphan(warden, entry, disk):
    pv, claim = let(warden, entry, disk)
    warden.cluster.delete("pv", name(pv), force=True)
    claim.delete(force=True)
    wait_hold(warden, entry, "orphan")


def make_receipt(warden, entry, disk):
    pv, claim = let(warden, entry, disk)
    claim.delete()
    warden.wait_pv(entry, after=pv)
    warden.wait_for(lambda: entry in receipts(warden), "the receipt")


def receipts(warden):
    return [os.path.basename(each["entry"]) for each in warden.json("receipts")]


def state_finding(warden, result):
    return findings(warden.cli("doctor", "--json", status=None).stdout, result).get("state", "")


def give_home(warden, home=None):
    warden.env[HOME] = home or rig.scratch("home")
    return warden.env[HOME]


@pytest.fixture
def var_lib(disks):
    """A /var/lib that only this test sees."""
    return disks.bind(rig.scratch("lib"), "/var/lib")


@pytest.mark.parametrize("fs_type, target", [("tmpfs", "/dev/shm"), ("tmpfs", None), ("ramfs", None)])
def test_records_in_memory_outlast_a_restart_and_are_reported(agent, disks, fs_type, target):
    directory = disks.mount("links", target, "-t", fs_type) / "fast"
    directory.mkdir()
    warden = agent(directory=directory)
    make_orphan(warden, "a", disks.make())
    wait_hold(warden.restart(), "a", "orphan")
    assert "in memory, so its records will not outlast a reboot" in warden.logs()
    assert "in memory" in state_finding(warden, "warn")


def test_a_directory_under_dev_is_judged_by_its_filesystem(agent, disks):
    warden = agent(directory=disks.bind(rig.scratch("links"), "/dev/shm")).wait_ready()
    assert "outlast" not in warden.logs() and state_finding(warden, "ok")


def test_a_containers_own_filesystem_does_not_last(agent):
    warden, root = agent(start=False, args=["--standalone"]), rig.scratch("root")
    script = f"""
        mount -t tmpfs layers {root}; mkdir {root}/upper {root}/work {root}/merged; cd {root}
        mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work container merged
        for path in /proc /sys /dev /tmp {warden.binary}; do mount --rbind $path merged$path; done
        exec chroot merged {warden.binary} doctor --json --standalone --state-dir /var \\
            --config {warden.config_dir}
    """
    done = rig.run("unshare", "--mount", "sh", "-ec", script, status=None)
    assert "container's own filesystem" in findings(done.stdout, "warn")["state"]


def test_with_a_state_home_a_hold_outlasts_a_reboot(agent, disks):
    directory, disk = disks.mount("links", None, "-t", "tmpfs"), disks.make()
    warden = agent(directory=directory, env={HOME: rig.scratch("home")})
    make_orphan(warden, "a", disk)
    warden.stop()
    disks.unmount(directory)
    disks.mount("links", directory, "-t", "tmpfs")
    warden.link("a", disk)
    wait_hold(warden.start(), "a", "orphan")
    assert "outlast" not in warden.logs() and state_finding(warden, "ok")


def test_records_and_receipts_move_and_commands_follow_with_no_flag(agent, disks, var_lib):
    warden, disk = agent(), disks.make()
    make_receipt(warden, "a", disks.make())
    make_orphan(warden, "b", disk)
    warden.stop()
    give_home(warden, var_lib / "diskwarden")
    warden.start()
    del warden.env[HOME]  # An admin's shell does not have the unit's environment.

    wait_hold(warden, "b", "orphan")
    assert os.listdir(warden.directory / ".diskwarden") == ["control.sock"]
    assert receipts(warden) == ["a"] and "/var/lib/diskwarden/" in state_finding(warden, "ok")
    refused = rig.run(warden.binary, "wipe", "--yes", "--config", warden.config_dir, warden.directory / "a",
                      status=1)
    assert warden.pv_name("a") in refused.stderr
    warden.stop()
    assert row(warden, "b")["state"] == "claimed"

    # So does an agent that is started by hand.
    wait_hold(warden.start(), "b", "orphan")
    warden.cli("release", "b", "--wipe")
    warden.wait_for(lambda: receipts(warden) == ["a", "b"], "the second receipt")
    assert disk.is_zero()


@pytest.mark.parametrize("how", ["read-only", "restored", "older"])
def test_a_stale_copy_never_comes_back(agent, disks, how):
    """The copy orders a wipe, which by then would hit the next tenant."""
    directory, disk = disks.mount("links", None, "-t", "tmpfs"), disks.make()
    warden, inside, backup = agent(directory=directory), directory / ".diskwarden", rig.scratch("backup")
    make_receipt(warden, "a", disk)
    warden.stop()
    warden.configure(settings=SLOW_WIPE)
    warden.unlink("a")
    warden.start()
    make_orphan(warden, "a", disk)
    warden.cli("release", "a", "--wipe")
    warden.stop()
    warden.configure(settings={"wipeRateLimit": None})
    shutil.copytree(inside, backup, dirs_exist_ok=True)
    if how == "read-only":
        rig.run("mount", "-o", "remount,ro", directory)
    give_home(warden)
    pv = warden.start().wait_pv("a")
    claim = warden.node.claim(pv)
    wait_state(warden, "a", "bound")
    disk.fill()
    warden.stop()
    warden.cluster.delete("pv", name(pv), force=True)
    claim.delete(force=True)

    if how == "restored":
        shutil.copytree(backup, inside, dirs_exist_ok=True, copy_function=shutil.copy)
    elif how == "older":
        record, = backup.glob("volumes/*")
        then = record.stat().st_mtime
        record.write_text(record.read_text() + "\n")
        os.utime(record, (then, then))
        shutil.copytree(backup, inside, dirs_exist_ok=True)
    wait_hold(warden.start(), "a", "orphan")
    assert has_secret(disk) and receipts(warden) == ["a", "a"]


def test_what_an_agent_without_the_state_home_wrote_meanwhile_counts(agent, disks):
    warden, disk = agent(env={HOME: rig.scratch("home")}), disks.make()
    make_receipt(warden, "a", disk)
    warden.stop()
    home = warden.env.pop(HOME)
    warden.start()
    make_receipt(warden, "b", disks.make())
    pv, claim = warden.pv("a"), warden.node.claim(warden.pv("a"))
    wait_state(warden, "a", "bound")
    warden.cluster.delete("pv", name(pv), force=True)
    claim.delete(force=True)
    wait_hold(warden, "a", "orphan")
    warden.stop()
    give_home(warden, home)
    wait_hold(warden.start(), "a", "orphan")
    assert row(warden, "a")["claim"] == f"default/{claim.name}" and receipts(warden) == ["a", "b"]


def test_a_record_that_cannot_be_read_still_holds_its_disk_after_the_move(agent, disks):
    warden = agent()
    make_orphan(warden, "a", disks.make())
    warden.stop()
    record, = records(warden)
    record.unlink()
    record.mkdir()
    give_home(warden)
    wait_hold(warden.start(), "a", "record-damaged")


def test_nothing_is_offered_or_removed_until_the_move_has_succeeded(agent, disks):
    warden, home = agent(args=["--discovery-period=200ms"]), disks.filesystem()
    make_orphan(warden, "a", disks.make())
    warden.stop()
    rig.run("chattr", "+i", give_home(warden, home))
    warden.link("b", disks.make())
    warden.start().wait_for(lambda: "cannot move the records" in warden.http("/ready").text, "the reason")
    rig.holds_for(lambda: not warden.pv("b"), "b has no PV", seconds=0.5)
    assert records(warden)
    rig.run("chattr", "-i", home)
    warden.wait_pv("b")
    wait_hold(warden, "a", "orphan")
    warden.stop()


def test_no_records_move_to_a_state_home_that_does_not_last(agent, disks):
    home = disks.mount("home", None, "-t", "tmpfs")
    warden = agent(env={HOME: home})
    let(warden, "a", disks.make())
    assert records(warden) and not os.listdir(home) and "are not moved there" in warden.logs()


def test_a_state_dir_wins_over_the_state_home(agent, disks):
    home, state = rig.scratch("home"), rig.scratch("state")
    warden = agent(env={HOME: home}, args=["--state-dir", state])
    warden.link("a", disks.make())
    warden.wait_pv("a")
    assert list(state.glob("volumes/*.json")) and not os.listdir(home)
    assert os.listdir(warden.directory) == ["a"]


def test_a_state_home_keeps_out_a_second_agent_of_the_same_directory_only(agent, make_node):
    home = rig.scratch("home")
    warden = agent(env={HOME: home}).wait_ready()
    for warden.env[HOME] in "", rig.scratch("home"), home:
        assert "another agent" in warden.cli("run", "--listen", "127.0.0.1:0", status=1).stderr
    with rig.Agent(make_node(), env={HOME: home}) as other:
        other.start().wait_ready()
        assert all(each.json("list")["node"] == each.node.name for each in (warden, other))


def test_a_class_in_memory_keeps_its_records_with_one_that_lasts(agent, node, disks):
    directory, other = disks.mount("links", None, "-t", "tmpfs"), node.add_storage_class()
    warden = agent(directory=directory, classes={node.storage_class: {}, other: {}})
    make_orphan(warden, "a", disks.make())
    warden.stop()
    shutil.rmtree(directory / ".diskwarden")
    wait_hold(warden.start(), "a", "orphan")
