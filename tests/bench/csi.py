"""Memory and latency of the CSI controller and the node service. docs/benchmarks.md has the method.

Arguments choose among the parts: controller, stage and agent.
"""
import contextlib
import math
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig
from _measure import report, verdicts
from rig.csi import Controller, capability
from rig.csi.node import GuestNode
from rig.guest import image
from rig.guest.machine import Guest

sys.path.append(str(rig.process.TOP / "tests/e2e/support"))
from controller_support import SITES, order  # noqa: E402
from csi_node_support import LoopNode, Volume  # noqa: E402

ROUNDS, MANY = 21, 20


def report_memory(what, status, target):
    memory = {key: int(kib) / 1024 for key, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}
    report(f"{what}: resident", memory["VmRSS"], "MiB", target)
    report(f"{what}: of that, anonymous", memory["RssAnon"], "MiB")
    report(f"{what}: peak resident", memory["VmHWM"], "MiB")


def report_share(what, operations, others):
    """others() lists the spans of time so far that are not ours."""
    shares = []
    for operation in operations:
        before, started = len(others()), time.monotonic()
        operation()
        shares.append(time.monotonic() - started - sum(others()[before:]))
    report(f"{what}, our share, median", 1000 * statistics.median(shares), "ms", 50)
    report(f"{what}, our share, slowest", 1000 * max(shares), "ms")


def time_the_server(site):
    """Returns a list that gets the seconds in which the double works on each request."""
    spent, began = [], {}

    def timed(request, proceed):
        started = time.monotonic()
        try:
            return proceed()
        finally:
            spent.append(time.monotonic() - started)

    if site.backend == "truenas":
        site.nas.before = lambda call: began.update({id(call): time.monotonic()})
        site.nas.after = lambda call: spent.append(time.monotonic() - began.pop(id(call)))
    else:
        site.faults.at(1, timed, math.inf)
    return spent


@contextlib.contextmanager
def hetzner_over_tls(node_name):
    with SITES["hetzner"](node_name=node_name) as site, site.over_tls():
        site.cloud.delay = 0  # The wait for an action would be the server's time.
        site.env["HCLOUD_POLLING_INTERVAL_SECONDS"] = "0.01"
        yield site


def controller_of(cluster, backend):
    make_site = hetzner_over_tls if backend == "hetzner" else SITES[backend]
    with rig.Node(cluster) as node, make_site(node_name=node.name) as site:
        labels = {**site.node_labels, **site.topology}
        cluster.patch("node", node.name, {"metadata": {"labels": labels}, "spec": site.node_spec})
        with Controller(backend, kubeconfig=cluster.kubeconfig(), **site.controller_options) as controller:
            spent = time_the_server(site)
            creates = [lambda n=n: controller.call("CreateVolume", **order(site, f"v{n}"))
                       for n in range(ROUNDS)]
            report_share(f"{backend}: create", creates, lambda: spent)
            with ThreadPoolExecutor(MANY) as pool:
                handles = set(pool.map(lambda n: controller.call("CreateVolume", **order(site, f"many{n}"))
                                       ["volume"]["volume_id"], range(MANY)))
                list(pool.map(lambda handle: controller.call(
                    "ControllerPublishVolume", volume_id=handle, node_id=site.node_id,
                    volume_capability=capability()), sorted(handles)[:16]))  # a Hetzner server's limit
            controller.call("ListVolumes")
            controller.metrics()
            report_memory(f"{backend}: controller", Path(f"/proc/{controller.pid}/status").read_text(), 20)


def controller():
    with rig.Cluster() as cluster:
        for backend in SITES:
            controller_of(cluster, backend)


def stage():
    with rig.Disks() as disks, LoopNode(disks) as node:
        times = node.directory / "mkfs"
        times.touch()
        node.start()
        for fs_type in "ext4", "xfs":
            node.program(f"mkfs.{fs_type}",
                         f'began=$(date +%s%N) && "$real" "$@" && echo $(($(date +%s%N) - began)) >>{times}')
            volumes = [node.volume("staged", fs_type) for _ in range(ROUNDS)]
            for what in "blank", "formatted":
                report_share(f"stage of a {what} {fs_type} volume", [volume.stage for volume in volumes],
                             lambda: [int(line) / 1e9 for line in times.read_text().split()])
                for volume in volumes:
                    volume.unstage()


def mount(agent, site, controller, name):
    created = controller.call("CreateVolume", **order(site, name))["volume"]
    handle, context = created["volume_id"], created["volume_context"]
    attached = controller.call("ControllerPublishVolume", volume_id=handle, node_id=site.node_id,
                               volume_capability=capability(), volume_context=context)
    client = agent.client(site.driver_name)
    stages = {"rpc": {"type": "STAGE_UNSTAGE_VOLUME"}} in client.call("NodeGetCapabilities")["capabilities"]
    volume = Volume(client, agent.kubelet_dir, handle, stages, context=context)
    volume.fields.update(attached)
    volume.up()
    return volume


def agent():
    guest = Guest(image.find(), rig.scratch("guest"), rig.binary(plain=True).parent)
    with contextlib.ExitStack() as stack:
        stack.callback(guest.stop)
        node = stack.enter_context(rig.Node(stack.enter_context(rig.Cluster())))
        guest.start()
        sites = [stack.enter_context(kind(guest, node.name)) for kind in SITES.values()]
        controllers = [stack.enter_context(Controller(site.backend, **site.controller_options))
                       for site in sites]
        # Hetzner takes the usual labels, and the providerID.
        own = {"topology.proxmox.sinextra.dev/region": "homelab",
               "topology.proxmox.sinextra.dev/node": "pve1"}
        running = stack.enter_context(GuestNode(guest, sites, node, own, sites[-1].node_spec)).start()
        volumes = [mount(running, sites[n % 3], controllers[n % 3], f"pvc-{n}") for n in range(MANY)]
        with ThreadPoolExecutor(MANY) as pool:
            assert not any(pool.map(Volume.trouble, volumes))
        assert running.metrics().value("diskwarden_csi_volumes") == MANY
        report_memory(f"agent with 3 drivers and {MANY} mounted volumes",
                      guest.run(["cat", f"/proc/{running.pid}/status"]).stdout, 24)
        for volume in volumes:
            volume.down()


def main():
    rig.isolate()
    parts = {part.__name__: part for part in (controller, stage, agent)}
    for name in sys.argv[1:] or parts:
        parts[name]()
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
