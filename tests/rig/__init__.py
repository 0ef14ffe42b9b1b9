"""Real parts for end-to-end tests, benchmarks and the demo. docs/testing.md has a tour.

Tests take the fixtures of rig.fixtures. A script does the same by hand:

    rig.isolate()
    with rig.Cluster() as cluster, rig.Disks() as disks, rig.Node(cluster) as node:
        with rig.Agent(node) as agent:
            agent.start()
            agent.link("a", disks.make())
            agent.wait_pv("a")
"""
from .agent import Agent
from .cluster import Cluster
from .disks import GiB, KiB, MiB, Disk, Disks
from .example import example
from .freezer import frozen
from .isolation import HOST_ADDRESS, free_port, isolate, scratch
from .kubeapi import ApiError
from .metrics import Metrics
from .node import Claim, Node, pv_name
from .process import Daemon, binary, check_sanitizers, run, run_binary
from .proxy import Proxy
from .waiting import holds_for, wait_for

__all__ = [
    "Agent", "ApiError", "Claim", "Cluster", "Daemon", "Disk", "Disks", "GiB", "HOST_ADDRESS", "KiB",
    "Metrics", "MiB", "Node", "Proxy", "binary", "check_sanitizers", "example", "free_port", "frozen",
    "holds_for", "isolate", "pv_name", "run", "run_binary", "scratch", "wait_for",
]
