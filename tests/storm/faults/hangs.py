"""Disks that hang and filesystems that are frozen.

The storm must not touch them itself, or it would wait too. So their drives are `sick`, which keeps away
tenants, pods, the admin and other faults. The oracle only reads, and reads a disk past its loop device.
"""
import contextlib
import threading
import time

import rig

from ..oracle import Violation
from ..progress import SILENCE
from .turns import take_any, until

LEAST = 12  # Seconds, which is past the agent's deadlines.
DEFAULT_SLOTS = 4
# These write to a discovery or state directory, or to a volume past its PV.
WRITERS = {"full", "by hand"}


def _take_host(storm, dice, kinds):
    hosts = dice.sample(storm.hosts, len(storm.hosts))
    host = yield from until(lambda: next((each for each in hosts if each.active.isdisjoint(kinds)), None))
    host.active |= kinds
    return host


@contextlib.contextmanager
def _watched(causes):
    """Should the storm come to wait for its own fault, another thread ends that."""
    with contextlib.ExitStack() as stack:
        for cause in causes:
            stack.enter_context(cause)
        watchdog = threading.Timer(2 * SILENCE, stack.close)
        watchdog.start()
        try:
            yield
            if watchdog.finished.is_set():
                raise Violation(f"stuck: a hang has not ended in {2 * SILENCE:.0f} s")
        finally:
            watchdog.cancel()


def _hang(storm, host, drives, event, causes):
    """Lasts until each of the drives has its hold, and a volume that was released after that has returned."""
    def mark(sick):
        for drive in drives:
            drive.sick = sick
            drive.note(event)

    def can_cycle():
        return any(not drive.sick and drive.entry.parent in host.discovery[::2] for drive in host.drives)

    storm.note(f"{event} on {host.name}: {' '.join(drive.name for drive in drives)}")
    with _watched(causes):
        mark(True)
        yield LEAST
        # An agent that is killed while it waits in the kernel cannot exit before the hang ends.
        yield from until(lambda: host.dying or all(map(storm.progress.is_accounted_for, drives)))
        since, cycled = time.monotonic(), storm.progress.last_cycle
        yield from until(lambda: host.dying or not can_cycle() or cycled.get(host, 0) > since)
    mark(False)


def _hang_disks(storm, dice, count, choose_io):
    host = yield from _take_host(storm, dice, {"hang"})
    wiped = [disk for disk in host.disks if disk.entry.parent == host.discovery[0]]
    drives = []
    while len(drives) < min(count, len(wiped) - 1):
        drives.append((yield from take_any(wiped, dice, lambda drive: True)))
    yield from _hang(storm, host, drives, "hung", [drive.disk.hung(choose_io()) for drive in drives])
    for drive in drives:
        drive.busy = False
    host.active.remove("hang")


def hang_disks(storm, dice):
    count = dice.choice([1, 2, 3])
    yield from _hang_disks(storm, dice, count, lambda: dice.choice(["all", "reads", "writes"]))


def hang_wipes(storm, dice):
    """More of them than there are slots, unless the config has been changed to eight."""
    yield from _hang_disks(storm, dice, DEFAULT_SLOTS + 1, lambda: "writes")


def _freeze(storm, dice, choose):
    """No other fault has a drive of the host meanwhile, since it might move a link or a mount."""
    host = yield from _take_host(storm, dice, {"hang", *WRITERS})
    host.active.add("frozen")
    yield from until(lambda: not any(drive.busy for drive in host.drives))
    path, drives, event = choose(host)
    yield from _hang(storm, host, drives, event, [rig.frozen(path)])
    host.active -= {"hang", *WRITERS, "frozen"}


def freeze_volumes(storm, dice):
    """The filesystem of a host's directory volumes."""
    yield from _freeze(storm, dice, lambda host: (host.trees, host.directories, "hung"))


def freeze_records(storm, dice):
    """The filesystem of a Delete class's discovery directory, or of the directory that has all records."""
    def choose(host):
        if host.own_state_dir and dice.random() < 0.5:
            return host.state_dirs[0], host.drives, "records blocked"
        directory = dice.choice(host.discovery[::2])
        return directory, [each for each in host.drives if each.entry.parent == directory], "records blocked"

    yield from _freeze(storm, dice, choose)
