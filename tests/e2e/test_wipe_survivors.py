"""An external cleaner whose agent and supervisor are both killed dies too, or else keeps its disk."""
import os
import signal

import pytest

from rig import MiB, run, scratch, wait_for
from volumes import let, uid, wait_hold
from wiping import is_gone, wipe_argv

# Its first run leaves a daemon with no descriptor and no variable of the wipe. A later one only wipes.
CLEANER = """
test -e "$0" && exec blkdiscard "$LOCAL_PV_BLKDEVICE"
(env -i setsid sleep 1000 <&- >&- 2>&- & echo $! > "$0.new")
mv "$0.new" "$0"
sleep 1000
"""
# Runs its arguments with ptrace(2) forbidden, as the systemd unit does.
WITHOUT_TRACING = """
import ctypes, errno, os, sys
seccomp, allow, refuse = ctypes.CDLL("libseccomp.so.2"), 0x7fff0000, 0x50000 | errno.EPERM
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
assert seccomp.seccomp_rule_add(rules, refuse, seccomp.seccomp_syscall_resolve_name(b"ptrace"), 0) == 0
assert seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def kill_both_in_a_wipe(agent, disk, prefix=()):
    """Returns the dead agent, the released PV, and the ids of the cleaner's daemon and of its group."""
    note = scratch("cleaner") / "pid"
    warden = agent(start=False, settings={"blockCleanerCommand": ["sh", "-c", CLEANER, str(note)]})
    command = warden._command
    warden._command = lambda *arguments: [*prefix, *command(*arguments)]
    warden.start()
    warden._command = command
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_for(note.exists, "the cleaner to start")
    supervisor, = map(int, run("pgrep", "--parent", warden.pid, "diskwarden-wipe").stdout.split())
    warden.signal(signal.SIGSTOP)  # So that neither sees the other die.
    os.kill(supervisor, signal.SIGKILL)
    warden.kill()
    return warden, pv, int(note.read_text()), supervisor


def test_a_cleaner_dies_with_its_supervisor(agent, disks):
    disk = disks.make(4 * MiB)
    warden, pv, daemon, _ = kill_both_in_a_wipe(agent, disk)
    wait_for(lambda: is_gone(daemon), "the cleaner's daemon to die")
    warden.start().wait_pv("a", after=pv)
    assert disk.is_zero()


@pytest.mark.slow
def test_a_cleaner_that_cannot_be_traced_holds_its_disk(agent, disks):
    disk = disks.make(4 * MiB)
    warden, pv, daemon, group = kill_both_in_a_wipe(agent, disk, ["/usr/bin/python3", "-c", WITHOUT_TRACING])
    try:
        run("kill", "-KILL", "--", -group, status=None)
        warden.start()
        warden.wait_for(lambda: f"process {daemon} (sleep) of an earlier wipe is still running"
                        in wait_hold(warden, "a", "in-use")["message"], "the hold to name the daemon")
        assert uid(warden.pv("a")) == uid(pv) and not disk.is_zero()
    finally:
        os.kill(daemon, signal.SIGKILL)
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_a_traced_cleaner_gets_its_signals_and_can_be_stopped(disks):
    script = """
        trap 'echo caught' USR1; kill -USR1 $$
        sleep 1000 & kill -STOP $!
        until grep -qi '^State:.t' /proc/$!/status; do :; done
        kill -TERM $!; sleep 0.2; grep -qi '^State:.t' /proc/$!/status && echo stopped
        kill -CONT $!; wait $!; echo "status $?"
    """
    flags = [f"--command={word}" for word in ("sh", "-c", script)]
    said = run(*wipe_argv(disks.make(), "--yes", *flags)).stderr
    assert all(f": {line}\n" in said for line in ("caught", "stopped", "status 143"))
