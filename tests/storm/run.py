"""One storm. Tenants, faults, the admin and the oracle take turns on one thread, so the oracle always knows
what the others have done; only the agents and the control plane run beside it."""
import collections
import contextlib
import itertools
import random
import time

import rig
from rig.waiting import DEADLINE

from . import faults
from .admin import Admin
from .crowd import Crowd
from .gauges import Gauges
from .host import Host
from .oracle import EXPLANATIONS, Oracle, Violation
from .progress import Progress
from .tenants import Tenants
from .view import View

SWEEP = 0.25  # Seconds between two checks of all disks.
MAX_FAULTS_AT_ONCE = 6
CROWD = 520  # An agent lists all PVs before a routine wipe only in a cluster of up to 500.


class Storm(contextlib.ExitStack):
    def __init__(self, cluster, seed, crowd=CROWD):
        super().__init__()
        self.cluster, self.seed = cluster, seed
        disks = self.enter_context(rig.Disks())
        self.mortals = [self.enter_context(Host(cluster, disks, "hold", blind=True)),
                        self.enter_context(Host(cluster, disks, "wipe", own_state_dir=True))]
        survivor = self.enter_context(Host(cluster, disks, "hold"))
        self.hosts = [*self.mortals, survivor]
        self.crowd = self.enter_context(Crowd(cluster, self.hosts, crowd))
        self.view = View(cluster, self.hosts)
        self.oracle = Oracle(self.view)
        self.tenants = Tenants(cluster, self.view, self.oracle, seed)
        self.callback(self.tenants.end_pods)
        self.admin = Admin(cluster, self.view, self.oracle, self.tenants, self.note, seed)
        self.progress = Progress(self.admin)
        self.gauges = Gauges(survivor.agent)
        self.dealt = collections.Counter()
        self.kills_in_wipe = 0
        self.journal = []  # (time, cycles, what)
        self._running = {}  # Fault -> when it goes on
        self._swept = 0
        self.callback(self._drop_faults)
        for host in self.hosts:
            host.agent.start().wait_ready()

    def run(self, cycles, count, progress=lambda: None, only=None):
        """Fault N begins after N / `count` of the cycles. Returns the holds that were left at the end."""
        deck = faults.deal(random.Random(f"faults {self.seed}"), only)
        for number, fault in enumerate(itertools.islice(deck, count)):
            self._until(lambda: self.tenants.cycles * count >= number * cycles and not self.oracle.exposed
                        and len(self._running) < MAX_FAULTS_AT_ONCE, f"the turn of fault {number}")
            self.note(f"fault {number}: {fault.__name__}")
            self.dealt[fault.__name__] += 1
            self._running[fault(self, random.Random(f"fault {number} {self.seed}"))] = 0
            progress()
        self._until(lambda: self.tenants.cycles >= cycles - 1 and not self._running, "the last fault to end")
        self.admin.wiping = False
        self._until(lambda: self.tenants.cycles >= cycles, "the last cycle")
        self.tenants.arriving = False
        self._until(lambda: self._is_calm(EXPLANATIONS), "every disk to be Available, or held for good")
        left = self._judge_holds()
        self.admin.wiping = True
        self._until(lambda: self._is_calm({}), "every disk to be Available after the admin's orders")
        self.oracle.check_bystanders(self.hosts, self.crowd)
        return left

    def note(self, what):
        self.journal.append((time.time(), self.tenants.cycles, what))

    def _drop_faults(self):
        """After a verdict, this ends their hangs."""
        for fault in self._running:
            fault.close()

    def _until(self, condition, what):
        deadline = time.monotonic() + 2 * DEADLINE
        self._turn()
        while not condition():
            if time.monotonic() > deadline:
                raise Violation(f"stuck: waited {2 * DEADLINE} s for {what}\n{self._describe()}")
            self._turn()

    def _turn(self):
        for change, volume in self.view.changes(timeout=0.01):
            self.note(f"{change} {volume.name} {volume.path.name} {volume.made_for.name} {volume.phase} "
                      f"{volume.claim_name or ''}")
            if change == "ADDED":
                volume.made_for.offered()
            if volume.claim_name:
                volume.made_for.note("claimed")
            if "deletionTimestamp" in volume.item["metadata"] and not self._has_its_node(volume):
                volume.made_for.note("node deleted")
            self.tenants.notice(change, volume)
            self.progress.notice(change, volume)
            if change != "DELETED":
                self.oracle.check_offer(volume)
        self.tenants.act()
        for fault, due in list(self._running.items()):
            if time.monotonic() >= due:
                self._advance(fault)
        for host in self.hosts:
            host.keep_running()
            self.admin.visit(host)
        if time.monotonic() > self._swept + SWEEP:
            self.oracle.check_all(self.hosts)
            self.progress.check(self.hosts)
            self._swept = time.monotonic()
        self.gauges.sample()

    @staticmethod
    def _has_its_node(volume):
        return volume.item["metadata"]["ownerReferences"][0]["uid"] == volume.host.node.uid

    def _advance(self, fault):
        pause = next(fault, None)
        if pause is None:
            self.note(f"end of {fault.__name__}")
            del self._running[fault]
        else:
            self._running[fault] = time.monotonic() + pause

    def _is_calm(self, holds):
        """Whether each disk has its entry, no other entry is listed, and each is on offer or so held."""
        def settled(row):
            volume = self.view.named(row.get("pv"))
            if "hold" in row:
                return row["hold"]["reason"] in holds
            return row["state"] == "available" and volume and self.oracle.check_offer(volume)

        return not self.tenants.living and not self.tenants.pods and all(
            (rows := self.admin.rows[host]) and {row["path"] for row in rows} == set(map(str, host.links))
            and all(settled(row) for row in rows) for host in self.hosts)

    def _judge_holds(self):
        left = collections.Counter()
        for host in self.hosts:
            for row in self.admin.rows[host]:
                if "hold" in row:
                    self.oracle.check_hold(host.named_in(row["identity"]["id"]), row["hold"])
                    left[row["hold"]["reason"]] += 1
        return left

    def _describe(self):
        lines = [f"running: {[fault.__name__ for fault in self._running]}"]
        for host in self.hosts:
            lines += [f"{host.name}:", "it cannot exit" if host.dying else host.cli("list").stdout]
        return "\n".join(lines)
