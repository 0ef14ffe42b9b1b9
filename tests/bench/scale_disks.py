"""100 and 1,000 volumes on one node. docs/scale.md has the method and the figures.

Arguments choose among the kinds: disks, adopted and directories.
"""
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import rig
from _measure import Cost, cpu, finish, memory, report, settle, until
from rig import GiB, MiB

FEW, MANY, ROUNDS = 100, 1000, 5
SCAN_PERIOD, SCANS = 1, 8  # One scan in eight compares all of 1,000 entries.


def median(costs):
    return Cost(*(None if None in values else statistics.median(values) for values in zip(*costs)))


def timed(action):
    started = time.monotonic()
    action()
    return Cost(time.monotonic() - started, None)


def measure(agent, action):
    """The time that the action takes, and the agent's CPU time up to the end of all that it sets off."""
    used, started = cpu(agent) if agent.running() else 0, time.monotonic()
    took = action() or time.monotonic() - started
    settle(agent)
    return Cost(took, cpu(agent) - used)


class Run:
    """One agent with `count` loop disks, which it publishes."""

    settings = {}
    most_mib, peak = 32, 0

    def __init__(self, agent, disks, count):
        self.agent, self.disks, self.count, self.cluster = agent, disks, count, agent.cluster
        agent.configure(settings=self.settings)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.provide, (f"volume{index}" for index in range(count))))
        self.events = self.cluster.watch("pv", labelSelector=f"diskwarden.io/node={agent.node.name}")

    def provide(self, entry):
        self.agent.link(entry, self.disks.make(GiB))

    def prepare(self, entry):
        """Returns what makes the entry appear, and where its tenant writes."""
        disk = self.disks.make(GiB)
        return lambda: self.agent.link(entry, disk), disk.path

    def first_start(self):
        self.agent.start(wait=False)
        added = (event for event in self.events if event["type"] == "ADDED")
        for _ in range(self.count):
            next(added)

    def start(self):
        agent = self.agent.start(wait=False)
        agent.wait_for(lambda: agent._status("/ready") == 200, "the agent to be ready", interval=0.005)

    def restart(self, scan_period):
        self.peak = max(self.peak, memory(self.agent)["VmHWM"])
        self.agent.stop()
        self.agent.args = ["--discovery-period", scan_period]
        return measure(self.agent, self.start)

    def add(self, entry, appear):
        appear()
        until(self.events, self.agent.pv_name(entry))

    def release(self, claim):
        self.cluster.delete("pvc", claim.name)
        released = until(self.events, claim.pv_name, "Released")
        return until(self.events, claim.pv_name, "Available") - released

    def scrape(self):
        assert self.agent.http("/metrics").text.count("\ndiskwarden_disk_present{") >= self.count

    def list(self):
        assert self.agent.cli("list").stdout.count("available") >= self.count

    def one_volume(self, entry):
        """The costs of its offer and of its release."""
        appear, path = self.prepare(entry)
        settle(self.agent)
        offer = measure(self.agent, lambda: self.add(entry, appear))
        claim = self.agent.node.claim(self.agent.wait_pv(entry))
        until(self.events, claim.pv_name, "Bound")
        with open(path, "wb") as data:
            data.write(b"x" * MiB)
        settle(self.agent)
        return offer, measure(self.agent, lambda: self.release(claim))

    def figures(self):
        """Returns the costs and the sizes, both by name."""
        agent = self.agent
        costs = {"first start": measure(agent, self.first_start)}
        costs["restart"] = median(self.restart("1h") for _ in range(3))
        offers, cycles = zip(*(self.one_volume(f"extra{index}") for index in range(ROUNDS)))
        costs["one more entry to PV"], costs["Released to Available"] = median(offers), median(cycles)
        costs["scrape"] = median(timed(self.scrape) for _ in range(ROUNDS))
        costs["list"] = median(timed(self.list) for _ in range(ROUNDS))
        self.restart(f"{SCAN_PERIOD}s")
        used = cpu(agent)
        time.sleep(SCANS * SCAN_PERIOD)
        costs["idle rescan"] = Cost(None, (cpu(agent) - used) / SCANS)
        now = memory(agent)
        return costs, {
            "resident": now["VmRSS"], "anonymous": now["RssAnon"],
            "peak resident": max(self.peak, now["VmHWM"]),
            "threads": len(os.listdir(f"/proc/{agent.pid}/task")),
            "descriptors": len(os.listdir(f"/proc/{agent.pid}/fd")),
        }


class Adopted(Run):
    """The disks have the old provisioner's PVs."""

    most_mib = 24

    def provide(self, entry):
        self.agent.old_pv(entry, self.disks.make(GiB))

    def first_start(self):
        self.start()


class Directories(Run):
    """Bind mounts of one filesystem, so that every volume has the same disk."""

    settings = {"volumeMode": "Filesystem"}

    def __init__(self, agent, disks, count):
        self.filesystem = disks.filesystem(size=GiB)
        super().__init__(agent, disks, count)

    def provide(self, entry):
        self.prepare(entry)[0]()

    def prepare(self, entry):
        source, target = self.filesystem / entry, self.agent.directory / entry
        source.mkdir()
        return lambda: self.disks.bind(source, target), target / "data"


KINDS = {"disks": Run, "adopted": Adopted, "directories": Directories}


def run(cluster, kind, count):
    with rig.Disks() as disks, rig.Node(cluster) as node, rig.Agent(node) as agent:
        return KINDS[kind](agent, disks, count).figures()


def compare(kind, what, few, many, unit, target=None):
    report(f"{kind}: {what}, {FEW}", few, unit)
    report(f"{kind}: {what}, {MANY}", many, unit, target)
    report(f"{kind}: {what}, growth", many / few, "x", MANY // FEW)


def main():
    rig.isolate()
    with rig.Cluster() as cluster:
        for kind in sys.argv[1:] or KINDS:
            (costs, sizes), (big_costs, big_sizes) = run(cluster, kind, FEW), run(cluster, kind, MANY)
            for what, few in costs.items():
                many = big_costs[what]
                if few.wall:
                    compare(kind, what, 1000 * few.wall, 1000 * many.wall, "ms",
                            50 if what == "scrape" else None)
                if few.cpu:
                    compare(kind, f"{what}, CPU", 1000 * few.cpu, 1000 * many.cpu, "ms")
            limits = {"resident": KINDS[kind].most_mib, "peak resident": Run.most_mib}
            for what, few in sizes.items():
                unit = "" if what in ("threads", "descriptors") else "MiB"
                compare(kind, what, few, big_sizes[what], unit, limits.get(what))
    finish()


if __name__ == "__main__":
    main()
