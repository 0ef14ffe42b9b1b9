"""External commands, and the supervisor that outlives none of their processes."""
import json
import os
import signal

import pytest

from rig import MiB, run, scratch, wait_for
from wiping import Background, is_gone, refusal, wipe_argv

# The command, a child that ignores SIGTERM, and an orphan in a session of its own each note their id.
FAMILY = """
echo $$ >> "$0"
(trap '' TERM; exec sleep 1000) & echo $! >> "$0"
(setsid sleep 1000 > /dev/null 2>&1 & echo $! >> "$0")
"""


def command(*argv):
    return [f"--command={word}" for word in argv]


def shell(script, *arguments):
    return command("sh", "-c", script, *arguments)


def family(path):
    pids = [int(word) for word in path.read_text().split()] if path.exists() else []
    return pids if len(pids) == 3 else None


def test_the_command_gets_the_resolved_unclaimed_device(disks):
    disk = disks.make(4 * MiB)
    disk.fill()
    link = scratch("links") / "a disk"
    link.symlink_to(disk)
    script = 'echo "device $LOCAL_PV_BLKDEVICE, $INHERITED"; ls /proc/$$/fd | xargs echo fds >&2; ' \
             'blkdiscard "$LOCAL_PV_BLKDEVICE"'  # It opens with O_EXCL.
    done = run(*wipe_argv(link, "--yes", "--json", *shell(script)), env={"INHERITED": "from the agent"})
    assert disk.is_zero()
    assert f"sh on {link}: device {disk.path}, from the agent\n" in done.stderr
    assert f"sh on {link}: fds 0 1 2" in done.stderr
    receipt = json.loads(done.stdout)
    assert (receipt["method"], receipt["bytes"]) == ("command", 4 * MiB)
    assert receipt["verification"] == {"level": "none", "bytes": 0}


def test_the_command_inherits_no_other_descriptor(disks):
    done = run(*wipe_argv(disks.make(), "--yes", *command("ls", "-m", "/proc/self/fd")))
    assert ": 0, 1, 2, 3\n" in done.stderr  # The last is the directory that ls reads.


def test_the_command_has_idle_io_priority(disks):
    assert run(*wipe_argv(disks.make(), "--yes", *command("ionice"))).stderr.endswith(": idle\n")


def test_arguments_meet_no_shell(disks):
    done = run(*wipe_argv(disks.make(), "--yes", *command("printf", "<%s>\\n", "$HOME; *", "", "--yes")))
    printed = [line.rpartition(": ")[2] for line in done.stderr.splitlines()[-3:]]
    assert printed == ["<$HOME; *>", "<>", "<--yes>"]


@pytest.mark.parametrize("flags, message", [
    (shell("echo first; printf 'out of \\033luck'; exit 3"), "sh exited with status 3: out of \\x1bluck"),
    (shell("kill -9 $$"), "sh exited with status 137: it printed nothing"),
    (command("no-such-cleaner"), "cannot run no-such-cleaner: No such file or directory"),
])
def test_a_failure_is_reported(disks, flags, message):
    assert message in refusal(disks.make(), *flags)


def test_output_is_bounded(disks):
    script = "head -c 3000000 /dev/zero | tr '\\0' x; seq 200000"
    done = run(*wipe_argv(disks.make(), "--yes", *shell(script)))
    assert len(done.stderr) < 200000 and max(map(len, done.stderr.splitlines())) < 1200
    assert "more lines were not logged" in done.stderr


def test_a_device_in_use_never_reaches_the_command(disks):
    disk, ran = disks.make().mkfs(), scratch("command") / "ran"
    disks.mount(disk)
    assert "is mounted on" in refusal(disk, *command("touch", ran))
    assert not ran.exists()


def test_what_the_command_leaves_running_is_gone_when_the_wipe_ends(disks):
    pids = scratch("command") / "pids"
    run(*wipe_argv(disks.make(), "--yes", *shell(FAMILY, pids)))
    assert all(map(is_gone, family(pids)))


def test_cancelling_ends_all_descendants_first(disks):
    pids = scratch("command") / "pids"
    with Background(wipe_argv(disks.make(), "--yes", *shell(FAMILY + "wait", pids))) as wipe:
        members = wipe.wait_for(lambda: family(pids), "the command to start")
        wipe.signal(signal.SIGTERM)
        assert wipe.wait_exit() == 1
        assert all(map(is_gone, members))
    assert "was cancelled" in wipe.logs()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_all_descendants_die_with_the_agent(disks, kill):
    pids = scratch("command") / "pids"
    with Background(wipe_argv(disks.make(), "--yes", *shell(FAMILY + "wait", pids))) as wipe:
        members = wipe.wait_for(lambda: family(pids), "the command to start") + [wipe.child()]
        assert not any(map(is_gone, members))
        kill(wipe.pid, signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, members)), "the command's processes to end")
