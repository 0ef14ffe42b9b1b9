"""The admin reads `diskwarden list`, has each lasting hold judged, and ends it by its printed remedy."""
import collections
import random
import re
import shlex
import time
from pathlib import Path

from .oracle import AILMENTS, EXPLANATIONS

ROUND = 1.0  # Seconds between visits to a node. A hold is ended at the second visit that finds it.
RESERVATION = 2  # Seconds for which data is kept for a claim that has gone.
STRANDED = {"missing", "identity-changed", "shared-device"}


def commands(row, word):
    """The commands in the hold's remedy that have this word."""
    printed = map(shlex.split, re.findall(r"`([^`]+)`", row["hold"]["remedy"]))
    return [command for command in printed if word in command]


class Admin:
    def __init__(self, cluster, view, oracle, tenants, note, seed):
        self.cluster, self.view, self.oracle, self.tenants, self._note = cluster, view, oracle, tenants, note
        self.wiping = True
        self.holds = collections.Counter()  # Those that lasted, by reason.
        self.orders = collections.Counter()  # Those that were accepted, by option.
        self.rows = {}  # Host -> what `list` last said, or None
        self._due = collections.defaultdict(float)
        self._dice = random.Random(f"admin {seed}")
        self._reserved = {}  # UID -> when the admin stops waiting for the PV's claim to come back
        self._lasting = collections.defaultdict(set)

    def visit(self, host):
        if time.monotonic() < self._due[host]:
            return
        before = {self._gist(row) for row in self.rows.get(host) or []}
        self.rows[host] = host.volumes() if host.agent.process else None
        lasting = {self._gist(row): row for row in self.rows[host] or []
                   if "hold" in row and self._gist(row) in before}
        for gist, row in lasting.items():
            self.holds[row["hold"]["reason"]] += gist not in self._lasting[host]
            self._attend(host, row)
        self._lasting[host] = set(lasting)
        self._end_reservations(host)
        self._due[host] = time.monotonic() + ROUND

    @staticmethod
    def _gist(row):
        return row["path"], row.get("pv"), row.get("claim"), row.get("hold", {}).get("reason")

    def _order(self, host, row, option):
        """Gives the order as the remedy prints it, if it does. True if it was accepted."""
        printed = commands(row, option)
        if not printed or "partition" in host.active:  # The whole storm would wait for the answer.
            return False
        done = host.cli(*printed[0][1:])
        answer = (done.stdout + done.stderr).strip()
        self._note(f"{row['hold']['reason']}: {shlex.join(printed[0])}: {answer}")
        self.orders[option] += done.returncode == 0
        return done.returncode == 0

    def _attend(self, host, row):
        reason, drive = row["hold"]["reason"], host.reached_by(Path(row["path"]))
        named = host.named_in(row.get("identity", {}).get("id", ""))
        if reason in AILMENTS and drive:
            self.oracle.check_hold(drive, row["hold"])
        if reason in EXPLANATIONS and drive and drive is named:
            self.oracle.check_hold(drive, row["hold"])
            if not drive.busy and not drive.sick and self._end_hold(host, row, drive):
                return
        if reason in STRANDED and "frozen" not in host.active:
            self._clear_away(host, row, named)

    def _end_hold(self, host, row, drive):
        tenant = drive.tenant if drive.tenant in self.tenants.living.values() else None
        if row["hold"]["reason"] == "identity-changed":
            is_that_disk = row["hold"]["message"].count(f"/{drive.name}.") == 2
            return is_that_disk and self._order(host, row, "--accept-identity")
        if tenant and row["hold"]["reason"] == "node-renamed" and row["pv"] == tenant.pv_name:
            self.tenants.begin_move(tenant)
            for command in commands(row, "kubectl"):
                self.cluster.kubectl(*command[1:], status=None)  # The PV can go before it is patched.
        if tenant and tenant.moving:
            return self._order(host, row, "--keep-data")
        if not self.wiping or self._is_let(drive) or not commands(row, "--wipe"):
            return False
        self.oracle.check_data(drive)
        if self._dice.random() < 0.1 and self._order(host, row, "--keep-data"):
            return True
        if drive.tenant:
            drive.tenant.owed = False
        drive.note("claimed")  # To the agent, a disk that waits for its wipe has a tenant's data.
        return self._order(host, row, "--wipe")

    def _clear_away(self, host, row, drive):
        """For an entry that was renamed or taken over for good."""
        volume = self.view.named(row.get("pv"))
        if volume and volume.phase == "Released" and not volume.made_for.busy:
            assert re.search(r"delete (its|the|one of the two) PV", row["hold"]["remedy"]), row
            self.tenants.delete_pv(volume)
        elif not volume and drive and drive.label not in row["identity"]["id"]:
            self._order(host, row, "--forget")  # No disk will have that identity again.

    def _end_reservations(self, host):
        """Deletes the PVs that have kept data for a claim which did not come back."""
        living = {tenant.name for tenant in self.tenants.living.values()}
        for volume in self.view.of(host):
            if volume.claim_name and not volume.claim_uid and volume.claim_name not in living:
                if time.monotonic() > self._reserved.setdefault(volume.uid, time.monotonic() + RESERVATION):
                    self.tenants.delete_pv(volume)

    def _is_let(self, drive):
        """Whether a claim has it, or waits for it."""
        wanted = self.tenants.wanted()
        return any(tenant.drive is drive for tenant in self.tenants.living.values()) or any(
            volume.made_for is drive and volume.name in wanted for volume in self.view.volumes.values())
