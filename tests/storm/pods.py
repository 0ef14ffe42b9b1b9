"""The container of a directory's tenant, which can outlive the claim and go on writing."""
import math
import os
import time

from rig import mounts

from .host import GRACE

# A pod that a blind agent cannot know of is taken to have ended when this much of the time that it was
# promised has passed. The storm itself can stall for longer, as when the API server starts.
MARGIN = 0.6


class Pod:
    """Its manner is the only sign of life that it gives once its claim has gone:

    mounted  the kubelet's mount, on a node whose agent sees those. It saves when it ends
    silent   none, so it ends within the grace period. It saves when it ends
    open     a file that it keeps open, and appends to
    busy     files that it makes and closes
    """

    def __init__(self, tenant, dice):
        self.name, self.directory = tenant.name, tenant.drive
        host = self.directory.host
        self.manner = dice.choice(["silent", "open", "busy"]) if host.blind else "mounted"
        self.lingers = dice.choice([0, 0.3, 1, 2 * GRACE] if host.blind else [0, 0, 0.3, 1, 3])
        self.ends_at = self._promised_until = math.inf
        self.late_writes = 0
        self._mount = self._log = None
        self._ended, self._due = False, 0
        if self.manner == "mounted":
            self._mount = host.pods / self.name / "volumes/kubernetes.io~local-volume" / tenant.pv_name
            self._mount.mkdir(parents=True)
            mounts.bind(self.directory.source, self._mount)
        if self.manner == "open":
            self._log = self._open("log")
        if dice.random() < 0.3:
            self.directory.change_root(self.name)

    @property
    def alive(self):
        return not self._ended and time.monotonic() < self._promised_until

    def _open(self, what):
        return os.open(f"{what} of {self.name}", os.O_WRONLY | os.O_CREAT, dir_fd=self.directory.fd)

    def _write(self):
        began = time.monotonic()
        if self._log:
            os.write(self._log, b"more\n")
        else:
            os.close(self._open(f"file {self.late_writes}"))
        self.late_writes += 1
        if self.manner == "busy":
            self._promised_until = max(self._promised_until, began + MARGIN * GRACE / 2)

    def lose_claim(self):
        """Called just before the claim is deleted."""
        now = time.monotonic()
        self.ends_at = now + self.lingers
        if self.manner in ("silent", "busy"):
            self._promised_until = now + MARGIN * GRACE
        if self.manner == "silent":
            self.ends_at = min(self.ends_at, now + GRACE / 2)
        if not self.lingers:
            self.end()

    def act(self):
        now = time.monotonic()
        if self.ends_at == math.inf or now < self._due:
            return
        self._due = now + 0.1
        writes = now >= self.ends_at or self.manner in ("open", "busy")
        if writes and self.alive and not self.directory.sick:
            self._write()
        if now >= self.ends_at or not self.alive:
            self.end()

    def end(self):
        if self._ended:
            return
        self._ended = True
        if self._log:
            os.close(self._log)
        if self._mount:
            mounts.detach(self._mount)
            for path in [self._mount, *self._mount.parents[:3]]:
                path.rmdir()
