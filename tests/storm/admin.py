"""The admin reads `diskwarden list`, has each lasting hold judged, and then ends it as the manual says."""
import collections
import time
from pathlib import Path

from .oracle import EXPLANATIONS

ROUND = 1.0  # Seconds between visits to a node. A hold is ended at the second visit that finds it.
STRANDED = {"missing", "identity-changed", "shared-device"}


class Admin:
    def __init__(self, view, oracle, tenants):
        self.view, self.oracle, self.tenants = view, oracle, tenants
        self.giving_orders = True
        self.holds = collections.Counter()  # Those that were judged and ended, by reason.
        self.rows = {}  # Host -> what `list` last said, or None
        self._due = collections.defaultdict(float)

    def visit(self, host):
        if time.monotonic() < self._due[host]:
            return
        before = {self._gist(row) for row in self.rows.get(host) or []}
        self.rows[host] = host.volumes() if host.agent.process else None
        for row in self.rows[host] or []:
            if "hold" in row and self._gist(row) in before:
                self._attend(host, row)
        self._due[host] = time.monotonic() + ROUND

    @staticmethod
    def _gist(row):
        return row["path"], row.get("pv"), row.get("claim"), row.get("hold", {}).get("reason")

    def _attend(self, host, row):
        reason, drive = row["hold"]["reason"], host.reached_by(Path(row["path"]))
        volume = self.view.named(row.get("pv"))
        if reason in STRANDED and volume and volume.phase == "Released" and not volume.made_for.busy:
            # Its entry was renamed or taken over for good.
            self.holds[reason] += 1
            self.tenants.delete_pv(volume)
        if reason not in EXPLANATIONS or not drive or drive is not host.named_in(row["identity"]["id"]):
            return
        self.oracle.check_hold(drive, row["hold"])
        if self.giving_orders and not drive.busy and not self._is_let(drive):
            self.oracle.check_data(drive)
            if drive.tenant:
                drive.tenant.owed = False
            drive.note("claimed")  # To the agent, a disk that waits for its wipe has a tenant's data.
            self.holds[reason] += host.cli("release", row["path"], "--wipe").returncode == 0

    def _is_let(self, drive):
        wanted = {tenant.pv_name for tenant in self.tenants.living.values()}
        return any(tenant.drive is drive for tenant in self.tenants.living.values()) or any(
            volume.made_for is drive and volume.name in wanted for volume in self.view.volumes.values())
