"""An agent among 5,000 and 50,000 PVs of other nodes or drivers. docs/scale.md has the method."""
import itertools
import statistics
import time

import rig
from _crowd import Crowd, DriversCrowd
from _measure import cpu, finish, memory, report, traffic
from rig import GiB, KiB

SIZES, VOLUMES = (5000, 50000), 10
CHANGES_PER_SECOND = 20
serials = itertools.count()


def server_cpu(cluster):
    return cpu(cluster.apiserver) + cpu(cluster.etcd)


def wait_ready(agent):
    agent.wait_for(lambda: agent._status("/ready") == 200, "the agent to be ready", timeout=600)


def start(agent, among, most_kib):
    cluster = agent.cluster
    asked, served, started = len(agent.requests()), server_cpu(cluster), time.monotonic()
    wait_ready(agent.start())
    report(f"start to ready, {among}", time.monotonic() - started, "s")
    report(f"start: the agent's CPU, {among}", cpu(agent), "s")
    report(f"start: CPU of the API server and etcd, {among}", server_cpu(cluster) - served, "s")
    report(f"start: requests, {among}", len(agent.requests()) - asked, "")
    report(f"start: traffic, {among}", traffic(cluster, [agent])[1] / KiB, "KiB", most_kib)


def steady_minute(agent, crowd, among):
    """Returns the requests and the KiB."""
    cluster = agent.cluster
    asked, (_, carried), end = len(agent.requests()), traffic(cluster, [agent]), time.monotonic() + 60
    while time.monotonic() < end:
        crowd.change(next(serials))
        time.sleep(1 / CHANGES_PER_SECOND)
    requests, kib = len(agent.requests()) - asked, (traffic(cluster, [agent])[1] - carried) / KiB
    assert kib > 0, "the connection was replaced, or no bookmark came"
    report(f"a minute of others' changes: requests, {among}", requests, "", 2)
    report(f"a minute of others' changes: traffic, {among}", kib, "KiB")
    return requests, kib


def relist(agent, among):
    """What the server spends on the list that an agent asks for after it has lost its watch."""
    def cost(**query):
        served = server_cpu(agent.cluster)
        pvs = agent.cluster.list("pv", labelSelector=f"diskwarden.io/node={agent.node.name}", **query)
        assert len(pvs) == VOLUMES
        return 1000 * (server_cpu(agent.cluster) - served)

    report(f"list by label from etcd: server CPU, {among}",
           statistics.median(cost(limit=500) for _ in range(3)), "ms")
    report(f"list by label from the cache: server CPU, {among}",
           statistics.median(cost(resourceVersion=0) for _ in range(9)), "ms")


def start_peak(cluster, among):
    """Of an agent with no disks, because reads of disks move the peak by 1 MiB from one start to the next."""
    with rig.Node(cluster) as node, rig.Agent(node) as agent:
        wait_ready(agent.start())
        peak = memory(agent)["VmHWM"]
    report(f"peak resident with no disks, {among}", peak, "MiB")
    return peak


def figures(agent, crowd):
    ours = not isinstance(crowd, DriversCrowd)
    among = f"{crowd.size} of other {'nodes' if ours else 'drivers'}"
    start(agent, among, 256 if ours else None)
    time.sleep(2)
    requests, kib = steady_minute(agent, crowd, among)
    used = memory(agent)
    report(f"resident, {among}", used["VmRSS"], "MiB", 20)
    report(f"of that, anonymous, {among}", used["RssAnon"], "MiB", 4)
    report(f"peak resident, {among}", used["VmHWM"], "MiB")
    agent.stop()
    if ours:
        relist(agent, among)
    return used["VmRSS"], start_peak(agent.cluster, among), requests, kib


def growth(make_crowd):
    with rig.Cluster() as cluster, rig.Disks() as disks, rig.Agent(rig.Node(cluster)) as agent:
        crowd = make_crowd(cluster)
        for index in range(VOLUMES):
            agent.link(f"disk{index}", disks.make(GiB))
        agent.start()
        for index in range(VOLUMES):
            agent.wait_pv(f"disk{index}")
        agent.stop()
        cluster.stop_controller_manager()  # It would release the copies, whose claim has gone.
        few, many = [figures(agent, crowd.grow(size)) for size in SIZES]
    return [after - before for before, after in zip(few, many)]


def main():
    rig.isolate()
    # The allowances are for the allocator, and for one bookmark more or less in a minute.
    limits = [("resident memory", "MiB", 0.5), ("the peak with no disks", "MiB", 0.5),
              ("steady requests", "", 0), ("steady traffic", "KiB", 0.5)]
    for (what, unit, most), grown in zip(limits, growth(lambda cluster: Crowd(cluster, bound=True))):
        report(f"among other nodes' PVs, growth in {what}", grown, unit, most)
    # Other drivers' changes reach every agent, so only its memory has a limit.
    for (what, unit, most), grown in zip(limits[:2], growth(DriversCrowd)):
        report(f"among other drivers' PVs, growth in {what}", grown, unit, most)
    finish()


if __name__ == "__main__":
    main()
