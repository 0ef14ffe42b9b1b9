"""100 agents on one API server. docs/scale.md has the method and the figures."""
import contextlib
import resource
import time
from collections import Counter

import rig
from _crowd import Crowd
from _measure import cpu, finish, memory, report, traffic
from rig import KiB

AGENTS, WATCHES_EACH = 100, 3
MORE_WATCHES, CHANGES = 2000, 300


class Fleet:
    """The agents share a token, by which the audit log tells their requests. Each has one disk."""

    def __init__(self, cluster, disks, stack):
        self.cluster, self.token, self.counted = cluster, cluster.new_token(), 0
        self.agents = [stack.enter_context(rig.Agent(rig.Node(cluster), token=self.token))
                       for _ in range(AGENTS)]
        for agent in self.agents:
            agent.link("disk", disks.make())

    def news(self):
        return self.cluster.requests(self.token)[self.counted:]

    def watches(self):
        """Those opened since the last report that are still open, and are no short replay."""
        return sum(request["verb"] == "watch" and request["stage"] == "ResponseStarted"
                   and not request["requestURI"].endswith("timeoutSeconds=1") for request in self.news())

    def wait_watching(self):
        rig.wait_for(lambda: self.watches() >= AGENTS * WATCHES_EACH, "every watch", interval=0.5)
        for agent in self.agents:
            agent.wait_ready()

    def report(self, phase, most_requests=None, carried=0):
        """Figures for each agent. Returns the bytes that the connections have carried."""
        news, watches = self.news(), self.watches()
        connections, total = traffic(self.cluster, self.agents)
        self.counted += len(news)
        report(f"{phase}: requests for each agent", len(news) / AGENTS, "", most_requests)
        kinds = Counter(f"{request['verb']} {request.get('objectRef', {}).get('resource', 'version')}"
                        for request in news)
        for kind, count in sorted(kinds.items()):
            report(f"    {kind}", count / AGENTS, "")
        report(f"{phase}: lasting watches opened by each", watches / AGENTS, "", WATCHES_EACH)
        report(f"{phase}: connections of each", connections / AGENTS, "", 1)
        report(f"{phase}: traffic of each", (total - carried) / AGENTS / KiB, "KiB")
        return total


def fan_out(cluster, crowd):
    """The server tests each change of a PV against every node's watch, though it sends it to one."""
    def cost(first):
        used = cpu(cluster.apiserver)
        for serial in range(first, first + CHANGES):
            crowd.change(serial)
            time.sleep(0.02)
        return (cpu(cluster.apiserver) - used) / CHANGES

    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * MORE_WATCHES,) * 2)
    alone = cost(0)
    watches = [cluster.watch("pv", labelSelector=f"diskwarden.io/node=idle-{index}")
               for index in range(MORE_WATCHES)]
    time.sleep(2)
    each = (cost(CHANGES) - alone) / len(watches)
    report("server CPU for a change of a PV, for each watch", 1e6 * each, "us")


def main():
    rig.isolate()
    with rig.Cluster() as cluster, rig.Disks() as disks:
        crowd = Crowd(cluster).grow(100)
        with contextlib.ExitStack() as stack:
            fleet, started = Fleet(cluster, disks, stack), time.monotonic()
            for agent in fleet.agents:
                agent.start(wait=False)
            for agent in fleet.agents:
                agent.wait_pv("disk")
            report("start: time to the last PV", time.monotonic() - started, "s")
            fleet.wait_watching()
            carried = fleet.report("start")

            time.sleep(60)
            fleet.report("idle minute", 2, carried)
            report("resident memory, the most of any agent",
                   max(memory(agent)["VmRSS"] for agent in fleet.agents), "MiB", 20)

            cluster.stop_apiserver()
            cluster.start_apiserver()
            started = time.monotonic()
            fleet.wait_watching()
            report("server restart: time from its return to the last watch", time.monotonic() - started, "s")
            fleet.report("server restart")
        cluster.stop_controller_manager()
        fan_out(cluster, crowd)
    finish()


if __name__ == "__main__":
    main()
