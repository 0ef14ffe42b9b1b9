"""One volume's latencies among 10 disks and among 1,000, beside the bare requests that bound them.

docs/scale.md has the method and the figures. Arguments replace the numbers of disks.
"""
import collections
import fcntl
import os
import statistics
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import rig
from _measure import cpu, finish, report, settle, until
from rig import GiB, MiB
from rig.isolation import unique

ROUNDS, IDLE_SECONDS = 31, 60
PAUSE = 0.3  # Lets the agent come to rest, and keeps kube-controller-manager within its rate limit.
BLKDISCARD = 0x1277
LABEL = "diskwarden.io/node"


class Run:
    """One agent with the default settings, which has published `count` disks."""

    def __init__(self, agent, disks, count):
        self.agent, self.disks, self.cluster = agent, disks, agent.cluster
        self.times = collections.defaultdict(list)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda index: agent.link(f"disk{index}", disks.make(GiB)), range(count)))
        self.events = self.cluster.watch("pv", labelSelector=f"{LABEL}={agent.node.name}")
        self.bare_events = self.cluster.watch("pv", labelSelector=f"{LABEL}=bare")
        agent.start(wait=False)
        available = set()
        while len(available) < count:
            pv = next(self.events)["object"]
            if pv["status"].get("phase") == "Available":
                available.add(pv["metadata"]["name"])
        settle(agent)

    def begin(self):
        time.sleep(PAUSE)
        return time.monotonic()

    def cycle(self, entry, disk):
        """Takes one more disk through an offer and a release, removes it again, and returns its PV."""
        name = self.agent.pv_name(entry)
        linked = self.begin()
        self.agent.link(entry, disk)
        self.times["link to PV"].append(until(self.events, name) - linked)
        pv = self.agent.wait_pv(entry)
        claim = self.agent.node.claim(pv)
        until(self.events, name, "Bound")
        disk.write(b"x" * MiB)
        self.begin()
        self.cluster.delete("pvc", claim.name)
        released = until(self.events, name, "Released")
        self.times["Released to Available"].append(until(self.events, name, "Available") - released)
        assert disk.read(MiB) == bytes(MiB)
        self.agent.unlink(entry)
        until(self.events, name, kind="DELETED")
        return pv

    def bare_cycle(self, pv, disk):
        """A create, and then a discard, a delete and a create, of a copy of the PV for another node."""
        name = unique("bare")
        pv = {**pv, "status": {}, "metadata": {
            "name": name, "labels": {**pv["metadata"]["labels"], LABEL: "bare"},
            "annotations": pv["metadata"]["annotations"]}}
        term = pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]
        term["matchExpressions"][0]["values"] = ["bare"]
        began = self.begin()
        self.cluster.create(pv)
        self.times["bare create"].append(until(self.bare_events, name) - began)
        until(self.bare_events, name, "Available")
        disk.write(b"x" * MiB)
        began = self.begin()
        fd = os.open(disk, os.O_WRONLY)
        fcntl.ioctl(fd, BLKDISCARD, struct.pack("QQ", 0, GiB))
        os.close(fd)
        self.cluster.delete("pv", name)
        until(self.bare_events, name, kind="DELETED")
        self.cluster.create(pv)
        self.times["bare cycle"].append(until(self.bare_events, name, "Available") - began)
        self.cluster.delete("pv", name)
        until(self.bare_events, name, kind="DELETED")

    def figures(self):
        """The medians in milliseconds, and the idle agent's share of a core in percent."""
        for index in range(ROUNDS):
            disk = self.disks.make(GiB)
            self.bare_cycle(self.cycle(f"extra{index}", disk), disk)
        self.times["the wipe alone"] = [receipt["seconds"] for receipt in self.agent.json("receipts")]
        settle(self.agent)
        used = cpu(self.agent)
        time.sleep(IDLE_SECONDS)
        idle = 100 * (cpu(self.agent) - used) / IDLE_SECONDS
        return {what: 1000 * statistics.median(times) for what, times in self.times.items()}, idle


def main():
    rig.isolate()
    runs = {}
    with rig.Cluster(audit=False) as cluster:
        for count in map(int, sys.argv[1:] or (10, 1000)):
            with rig.Disks() as disks, rig.Node(cluster) as node, rig.Agent(node) as agent:
                times, idle = Run(agent, disks, count).figures()
            runs[count] = times
            for what, took in times.items():
                report(f"{count} disks: {what}", took, "ms")
            report(f"{count} disks: link to PV, in bare creates",
                   times["link to PV"] / times["bare create"], "x", 3)
            report(f"{count} disks: Released to Available, in bare cycles",
                   times["Released to Available"] / times["bare cycle"], "x", 2)
            report(f"{count} disks: an idle agent's share of a core", idle, "%", 0.2)
    few, many = min(runs), max(runs)
    for what in "link to PV", "Released to Available":
        report(f"{what}, from {few} disks to {many}", runs[many][what] / runs[few][what], "x", 1.5)
    finish()


if __name__ == "__main__":
    main()
