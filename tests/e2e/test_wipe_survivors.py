"""An external cleaner whose agent and supervisor are both killed dies too, or else keeps its disk."""
import contextlib
import os
import signal

import pytest

from rig import MiB, run, scratch, wait_for
from volumes import let, name, row, set_policy, uid, wait_hold
from wiping import OWN_RUN, Background, is_gone, refusal, wipe_argv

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
os.environ["ASAN_OPTIONS"] = os.getenv("ASAN_OPTIONS", "") + ":detect_leaks=0"  # LeakSanitizer traces too.
os.execvp(sys.argv[1], sys.argv[1:])
"""
UNTRACED = ["/usr/bin/python3", "-c", WITHOUT_TRACING]
OFTEN = ["--discovery-period", "500ms"]


def command(*argv):
    return [f"--command={word}" for word in argv]


def begin_a_wipe(agent, disk, prefix=(), **options):
    """Returns the agent, the released PV, and the ids of the cleaner's daemon and of its supervisor."""
    note = scratch("cleaner") / "pid"
    warden = agent(start=False, settings={"blockCleanerCommand": ["sh", "-c", CLEANER, str(note)]}, **options)
    plain = warden._command
    warden._command = lambda *arguments: [*prefix, *plain(*arguments)]
    warden.start()
    warden._command = plain
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_for(note.exists, "the cleaner to start")
    supervisor, = map(int, run("pgrep", "--parent", warden.pid, "diskwarden-wipe").stdout.split())
    return warden, pv, int(note.read_text()), supervisor


def kill_both_in_a_wipe(agent, disk, prefix=(), **options):
    warden, pv, daemon, supervisor = begin_a_wipe(agent, disk, prefix, **options)
    warden.signal(signal.SIGSTOP)  # So that neither sees the other die.
    os.kill(supervisor, signal.SIGKILL)
    warden.kill()
    run("kill", "-KILL", "--", -supervisor, status=None)
    return warden, pv, daemon


@contextlib.contextmanager
def surviving(daemon):
    """Gives the words that name it, and ends it afterwards."""
    try:
        yield f"process {daemon} (sleep) of an earlier wipe is still running"
    finally:
        os.kill(daemon, signal.SIGKILL)


def wait_held_for(warden, words):
    warden.wait_for(lambda: words in wait_hold(warden, "a", "in-use")["message"], "the hold to name it")


def test_a_cleaner_dies_with_its_supervisor(agent, disks):
    disk = disks.make(4 * MiB)
    warden, pv, daemon = kill_both_in_a_wipe(agent, disk)
    wait_for(lambda: is_gone(daemon), "the cleaner's daemon to die")
    warden.start().wait_pv("a", after=pv)
    assert disk.is_zero()


@pytest.mark.slow
def test_a_cleaner_that_cannot_be_traced_holds_its_disk(agent, disks):
    disk = disks.make(4 * MiB)
    warden, pv, daemon = kill_both_in_a_wipe(agent, disk, UNTRACED, args=OFTEN)
    with surviving(daemon) as words:
        wait_held_for(warden.start(), words)
        assert uid(warden.pv("a")) == uid(pv) and not disk.is_zero()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero() and "the wipe failed" not in warden.logs()


@pytest.mark.slow
def test_no_order_or_policy_offers_a_disk_while_its_cleaner_lives(agent, disks, cluster):
    disk = disks.make(4 * MiB)
    warden, pv, daemon, supervisor = begin_a_wipe(agent, disk, UNTRACED, args=OFTEN,
                                                  config={"orphanPolicy": "publish"})
    with surviving(daemon) as words:
        os.kill(supervisor, signal.SIGKILL)
        wait_held_for(warden, words)
        set_policy(warden, pv, "Retain")
        warden.wait_for(lambda: row(warden, "a").get("state") == "retained", "the wipe to be called off")
        assert words in warden.cli("release", "a", "--publish", status=1).stderr
        cluster.delete("pv", name(pv))
        wait_held_for(warden, words)
        assert not warden.pv("a")
    warden.wait_pv("a", after=pv)


@pytest.mark.slow
def test_a_cleaner_left_by_a_wipe_by_hand_holds_a_blank_disk(agent, disks):
    warden, disk, note = agent(args=OFTEN), disks.make(4 * MiB), scratch("cleaner") / "pid"
    warden.link("b", disks.make(4 * MiB))
    warden.wait_pv("b")
    with Background([*UNTRACED, *OWN_RUN, warden.binary, "wipe", disk.path, "--yes", "--config",
                     str(warden.config_dir), *command("sh", "-c", CLEANER, note)]) as wipe:
        wipe.wait_for(note.exists, "the cleaner to start")
        os.kill(wipe.child(), signal.SIGKILL)
        assert wipe.wait_exit() == 1
    with surviving(int(note.read_text())) as words:
        assert words in refusal(disk)
        warden.link("a", disk)
        wait_held_for(warden, words)
        assert not warden.pv("a")
    warden.wait_pv("a")


@pytest.mark.parametrize("prefix", [[], UNTRACED], ids=["traced", "untraced"])
def test_a_cleaner_with_threads_jobs_and_other_users_runs_the_same_either_way(disks, prefix):
    threads = ("import os, threading as t; t.Thread(target=os.system, args=['true']).start();"
               "t.Thread(target=os.execvp, args=['sh', ['sh', '-c', 'exit 7']]).start(); t.Event().wait()")
    script = """
        /usr/bin/python3 -c "$0"; echo "threads $?"
        set -m; sleep 1000 & kill -STOP %1; wait %1; echo "job $?"; kill -KILL %1; set +m
        setpriv --reuid 65534 --clear-groups sh -c 'echo "user $(id -u)"'
        yes | head -n 1 > /dev/null; echo "pipe ${PIPESTATUS[0]}"
        timeout 0.01 sleep 1000; echo "timeout $?"
        sh -c 'kill -TRAP $$'; echo "trap $?"
        ionice -c 3 shred -zf -n 1 "$LOCAL_PV_BLKDEVICE" && exit 42
    """
    disk = disks.make(MiB)
    disk.fill()
    said = run(*prefix, *wipe_argv(disk, "--yes", *command("bash", "-c", "ulimit -c 0" + script, threads)),
               status=1).stderr
    for line in "threads 7", "job 147", "user 65534", "pipe 141", "timeout 124", "trap 133":
        assert f": {line}\n" in said
    assert "exited with status 42" in said and disk.is_zero()


def test_a_traced_cleaner_gets_its_signals_and_can_be_stopped(disks):
    script = """
        trap 'echo caught' USR1; kill -USR1 $$
        sleep 1000 & kill -STOP $!
        until grep -qi '^State:.t' /proc/$!/status; do :; done
        kill -TERM $!; sleep 0.2; grep -qi '^State:.t' /proc/$!/status && echo stopped
        kill -CONT $!; wait $!; echo "status $?"
    """
    said = run(*wipe_argv(disks.make(), "--yes", *command("sh", "-c", script))).stderr
    assert all(f": {line}\n" in said for line in ("caught", "stopped", "status 143"))
