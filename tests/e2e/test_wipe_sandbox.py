"""The child that wipes: what it holds, what it may do, and when it ends."""
import errno
import json
import os
import signal
from pathlib import Path

import pytest

from rig import MiB, binary, run, run_binary, scratch, wait_for
from wiping import Background, drive, is_gone, status_of

SLOW = {"method": "shred", "passes": 100, "rateLimit": 4 * MiB}


def can_claim(disk):
    try:
        os.close(os.open(disk, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        assert error.errno == errno.EBUSY
        return False
    return True


@pytest.mark.parametrize("method", ["shred", "quick"])
def test_open_socket_exec_and_other_ioctls_are_refused(disks, method):
    message = drive(disks.make(), program="wipe_escape", method=method).error["message"]
    assert message.endswith(": allowed: BLKDISCARD")


def test_the_child_has_the_device_a_pipe_and_no_privileges(disks, monkeypatch):
    disk = disks.make()
    monkeypatch.setenv("API_TOKEN", "hunter2")
    with Background.drive(disk, **SLOW) as wipe:
        wipe.wait_progress()
        child = wipe.child()
        status = status_of(child)
        held = {path.name: os.readlink(path) for path in Path(f"/proc/{child}/fd").iterdir()}
        if "libasan" in Path(f"/proc/{child}/maps").read_text():
            del held["2"]  # For its reports.

        assert sorted(held) == ["3", "4"] and held["3"] == disk.path and held["4"].startswith("pipe:")
        assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"], status["Threads"]) == ("1", "2", "1")
        assert b"hunter2" not in Path(f"/proc/{child}/environ").read_bytes()
        assert run("ionice", "-p", child).stdout == "idle\n"
        assert not can_claim(disk)


def test_the_child_dies_with_the_agent(disks):
    disk = disks.make()
    with Background.drive(disk, **SLOW) as wipe:
        wipe.wait_progress()
        child = wipe.child()
        os.kill(child, signal.SIGSTOP)  # Or a failed write to the pipe would end it just as well.
        wait_for(lambda: status_of(child)["State"].startswith("T"), "the child to stop")
        wipe.kill()
        wait_for(lambda: is_gone(child), "the child to die")
    wait_for(lambda: can_claim(disk), "the claim to end")


def test_a_cancelled_wipe_ends_with_the_child_gone(disks):
    disk = disks.make()
    with Background.drive(disk, **SLOW) as wipe:
        wipe.wait_progress()
        child = wipe.child()
        wipe.signal(signal.SIGTERM)
        wipe.wait_exit()
    assert wipe.events().error["errno"] == errno.ECANCELED
    assert status_of(child) == {} and can_claim(disk)


def test_a_sigterm_for_the_whole_service_is_left_to_the_agent(disks):
    with Background.drive(disks.make(8 * MiB), method="zero", rateLimit=4 * MiB) as wipe:
        wipe.wait_progress()
        os.kill(wipe.child(), signal.SIGTERM)
        wipe.wait_exit()
    assert wipe.events().report


def test_a_killed_child_fails_the_wipe(disks):
    with Background.drive(disks.make(), **SLOW) as wipe:
        wipe.wait_progress()
        os.kill(wipe.child(), signal.SIGKILL)
        wipe.wait_exit()
    assert "the cleaner was ended by signal 9" in wipe.events().error["message"]


def test_the_child_starts_beside_the_checks_and_gets_the_device_only_if_they_pass(disks):
    def calls(disk, **fields):
        trace, request = scratch("trace") / "calls", {"method": "auto", "verify": "sample", **fields}
        # LeakSanitizer cannot run under a tracer.
        run("env", "ASAN_OPTIONS=detect_leaks=0", "strace", "--follow-forks", "--trace=execve,sendmsg",
            "-o", trace, binary("wipe_driver"), json.dumps({"path": disk.path, **request}))
        return trace.read_text()

    disk = disks.make(MiB)
    refused = calls(disk, identityOf=disks.make(MiB).path)
    assert "cleaner-child" in refused and "SCM_RIGHTS" not in refused
    assert calls(disk).count("SCM_RIGHTS") == 1


def test_the_hidden_subcommand_does_nothing_by_hand():
    assert "own use" in run_binary("diskwarden", "cleaner-child", "erase", status=2).stderr
