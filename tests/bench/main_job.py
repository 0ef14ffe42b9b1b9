"""Latency, memory and API traffic of the agent. docs/benchmarks.md has the method and the figures."""
import contextlib
import statistics
import time

import rig
from _crowd import Crowd
from _measure import finish, memory, report, until
from rig import GiB, MiB

ROUNDS, STARTS, FOREIGN_PVS = 21, 3, 5000


@contextlib.contextmanager
def fresh(cluster):
    """An agent that has not been started, disks for it, and a watch on its PVs."""
    with rig.Disks() as disks, rig.Node(cluster) as node, rig.Agent(node) as agent:
        yield agent, disks, cluster.watch("pv", labelSelector=f"diskwarden.io/node={node.name}")


def latencies(cluster, where):
    offers, cycles = [], []
    with fresh(cluster) as (agent, disks, events):
        agent.start().wait_ready()
        for index in range(ROUNDS):
            entry, disk = f"disk{index}", disks.make(GiB)
            time.sleep(0.2)
            linked = time.monotonic()
            agent.link(entry, disk)
            offers.append(until(events, agent.pv_name(entry)) - linked)
            claim = agent.node.claim(agent.wait_pv(entry))
            until(events, claim.pv_name, "Bound")
            disk.write(b"x" * MiB)
            cluster.delete("pvc", claim.name)
            released = until(events, claim.pv_name, "Released")
            cycles.append(until(events, claim.pv_name, "Available") - released)
            assert disk.read(MiB) == bytes(MiB)
    for what, times, target in ("link to PV", offers, 25), ("Released to Available", cycles, 500):
        report(f"{what}, median, {where}", 1000 * statistics.median(times), "ms", target)
        report(f"{what}, slowest, {where}", 1000 * max(times), "ms")


def start_up(cluster):
    with fresh(cluster) as (agent, disks, events):
        for index in range(100):
            agent.link(f"disk{index}", disks.make(GiB))
        started = time.monotonic()
        agent.start(wait=False)
        added = (event for event in events if event["type"] == "ADDED")
        for _ in range(100):
            next(added)
        return time.monotonic() - started


def at_rest(cluster):
    with fresh(cluster) as (agent, disks, _):
        for index in range(10):
            agent.link(f"disk{index}", disks.make(GiB))
        agent.start()
        for index in range(10):
            agent.wait_pv(f"disk{index}")
        time.sleep(2)
        before = len(agent.requests())
        for _ in range(4):
            agent.metrics()
            time.sleep(15)
        report("API requests in an idle minute", len(agent.requests()) - before, "", 2)
        used = memory(agent)
    report("resident with 10 volumes", used["VmRSS"], "MiB", 20)
    report("of that, anonymous", used["RssAnon"], "MiB", 4)
    report("peak resident", used["VmHWM"], "MiB")


def main():
    rig.isolate()
    with rig.Cluster() as cluster:
        latencies(cluster, "alone")
        report("100 disks published after the start, median",
               1000 * statistics.median(start_up(cluster) for _ in range(STARTS)), "ms", 2000)
        at_rest(cluster)
        Crowd(cluster).grow(FOREIGN_PVS)
        latencies(cluster, f"among {FOREIGN_PVS} PVs")
    finish()


if __name__ == "__main__":
    main()
