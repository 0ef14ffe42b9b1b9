"""What the benchmarks share: verdicts, and what a process has used."""
import os
import re
import sys
import time
from collections import namedtuple
from pathlib import Path

import rig

rig.waiting.back_off = False
verdicts = []
Cost = namedtuple("Cost", "wall cpu")


def report(what, value, unit, target=None):
    verdict = "" if target is None else f"{'holds' if value <= target else 'MISSED'}: {target} or less"
    verdicts.append(target is None or value <= target)
    print(f"{what:62}{value:8.{2 if value < 10 else 1}f} {unit:4} {verdict}", flush=True)


def finish():
    sys.exit(0 if all(verdicts) else 1)


def memory(daemon):
    """In MiB, by the names in /proc/PID/status."""
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return {key: int(kib) / 1024 for key, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}


def cpu(daemon):
    """The seconds used by its threads, and by the children that it has waited for."""
    ticks = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    own_clock = ~daemon.pid << 3 | 2  # What clock_getcpuclockid() returns.
    return time.clock_gettime(own_clock) + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def settle(agent):
    """Returns once the agent has nothing left to do."""
    def resting():
        before = cpu(agent)
        time.sleep(0.5)
        return cpu(agent) - before < 0.01

    agent.wait_for(resting, "the agent to rest", interval=0)


def until(events, name, phase=None, kind="ADDED"):
    """The time at which a watch showed the PV in that phase or, given none, in an event of that kind."""
    for event in events:
        pv = event["object"]
        if pv["metadata"]["name"] == name and (
                event["type"] != "DELETED" and pv["status"].get("phase") == phase if phase
                else event["type"] == kind):
            return time.monotonic()
    sys.exit("the watch ended")


def traffic(cluster, agents):
    """The agents' open connections to the API server, and the bytes that these have carried both ways."""
    pids = {str(agent.pid) for agent in agents}
    listing = rig.run("ss", "-HOtinp", "state", "established", "dport", f":{cluster.port}").stdout
    ours = [line for line in listing.splitlines() if pids.intersection(re.findall(r"pid=(\d+)", line))]
    return len(ours), sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", "\n".join(ours))))
