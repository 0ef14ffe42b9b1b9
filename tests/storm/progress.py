"""Judges whether healthy volumes keep moving beside those that hang, and whether those say why they wait."""
import time

from rig.waiting import DEADLINE

from .oracle import EXPLANATIONS, Violation

# Seconds. Each round of hung wipes may keep the slots until the agent's deadline for them.
BOUND = DEADLINE
SILENCE = 1.5 * DEADLINE


class Progress:
    def __init__(self, admin):
        self.admin = admin
        self.cycles = 0  # From Released to a new PV, all beside a hang on the same node.
        self.slowest = 0
        self.last_cycle = {}  # Host -> when the latest of its completed cycles began
        self._released = {}  # Drive -> since when it has waited with no excuse
        self._silent = {}  # Drive -> the same for one that hangs, and has no hold

    def notice(self, change, volume):
        drive, now = volume.made_for, time.monotonic()
        if change == "ADDED" and drive in self._released:
            began = self._released.pop(drive)
            self.cycles += 1
            self.slowest = max(self.slowest, now - began)
            self.last_cycle[drive.host] = max(began, self.last_cycle.get(drive.host, 0))
        elif (change == "MODIFIED" and volume.phase == "Released" and not volume.retain
              and drive.host.hangs and not drive.sick):
            self._released.setdefault(drive, now)

    def _rows_of(self, drive):
        return [row for row in self.admin.rows.get(drive.host) or [] if row["path"] == str(drive.entry)]

    def is_accounted_for(self, drive):
        """Whether `list` gives it a hold, or shows that nothing is being asked of it."""
        return any("hold" in row or row["state"] in ("available", "bound") for row in self._rows_of(drive))

    def _is_excused(self, drive):
        """The oracle judges these holds, and the admin ends them."""
        return not drive.host.hangs or drive.host.dying or drive.sick or any(
            row.get("hold", {}).get("reason") in EXPLANATIONS for row in self._rows_of(drive))

    def check(self, hosts):
        now = time.monotonic()
        self._released = {drive: since for drive, since in self._released.items()
                          if not self._is_excused(drive)}
        self._silent = {drive: self._silent.get(drive, now) for host in hosts for drive in host.drives
                        if drive.sick and not self.is_accounted_for(drive)}
        for drive, since in self._released.items():
            if now - since > BOUND:
                sick = [each.name for each in drive.host.drives if each.sick]
                raise Violation(f"stall: {drive.name} at {drive.entry} is healthy, but has no new PV "
                                f"{BOUND} s after its release, while {sick} hang: {self._rows_of(drive)}")
        for drive, since in self._silent.items():
            if now - since > SILENCE:
                raise Violation(f"silent hang: {drive.name} at {drive.entry} has waited for {SILENCE:.0f} s "
                                f"without a hold: {self._rows_of(drive)}")
