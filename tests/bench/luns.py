"""How fast LUNs become PVs in the guest, and at how many API calls. docs/luns.md has the method."""
import collections
import queue
import socket
import statistics
import sys
import threading
import time

import yaml

import rig
from rig import MiB
from rig.guest import image
from rig.guest.agent import GuestAgent
from rig.guest.machine import Guest
from rig.tgt import Tgt
from rig.truenas import TrueNAS

ROUNDS, MANY, PATIENCE = 9, 20, 600
BACKEND = "/etc/diskwarden/truenas.yaml"


class QuietGuest(Guest):
    """Runs no command after plugging a disk: under emulation that would slow the baseline down."""

    def _find(self, disk):
        pass


class Stamps:
    """The times, on this machine's clock, at which an iterator yields."""

    def __init__(self, items):
        self._times = queue.Queue()
        threading.Thread(target=self._follow, args=[items], daemon=True).start()

    def _follow(self, items):
        try:
            for _ in items:
                self._times.put(time.monotonic())
        except OSError:
            pass  # A watch that stays quiet times out.

    def next(self):
        return self._times.get(timeout=PATIENCE)


def kernel_arrivals(guest):
    with socket.create_server((rig.HOST_ADDRESS, 0)) as listener:
        address = "/dev/tcp/%s/%d" % listener.getsockname()
        guest.spawn(["bash", "-c", f"exec udevadm monitor --kernel --subsystem-match=block/disk >{address}"])
        lines = listener.accept()[0].makefile()
    return Stamps(line for line in lines if line.split()[1:2] == ["add"])


def new_pvs(node):
    events = node.cluster.watch("pv", labelSelector=f"diskwarden.io/node={node.name}")
    return Stamps(event for event in events if event["type"] == "ADDED")


def arrivals(guest, cluster):
    """Each round takes one disk of each kind, so a change in the machine's load hits all alike."""
    times, luns = collections.defaultdict(list), []
    settings = {"deviceSelectors": [{"serial": "SELECTED*"}]}
    with Tgt() as tgt, rig.Node(cluster) as node, GuestAgent(guest, node, settings=settings) as agent:
        agent.start().wait_ready()
        kernel, pvs = kernel_arrivals(guest), new_pvs(node)

        def measure(kind, act):
            guest.settle()
            time.sleep(2)
            act()
            arrived = kernel.next()
            times[kind].append(pvs.next() - arrived)

        for number in range(ROUNDS + 1):
            wwn = 0x5000C50000001000 + number
            agent.link(f"disk{number}", f"/dev/disk/by-id/wwn-{wwn:#x}")
            measure("linked", lambda: guest.add_disk(wwn=wwn))
            measure("selected", lambda: guest.add_disk(serial=f"SELECTED{number}"))
            luns.append({"name": f"n{number}", "target": tgt.add_target().add_lun(16 * MiB).target.iqn})
            measure("lun", lambda: agent.configure({"lunLists": [
                {"storageClass": node.storage_class, "portals": [tgt.portal], "luns": luns}]}))
    medians = {kind: statistics.median(each[1:]) for kind, each in times.items()}  # The first warms caches.
    for kind, what in [("lun", "a LUN"), ("selected", "a disk that a selector takes"),
                       ("linked", "a disk whose link waits for it")]:
        print(f"arrival in the kernel to PV, {what + ':':34} median {medians[kind]:5.2f} s, "
              f"slowest {max(times[kind][1:]):5.2f} s, LUN/this {medians['lun'] / medians[kind]:4.2f}")
    return medians["lun"] <= 2 * min(medians["selected"], medians["linked"])


def from_nothing(guest, cluster, release):
    with TrueNAS(release) as nas, rig.Node(cluster) as node:
        guest.put(BACKEND, yaml.safe_dump(nas.settings()))
        item = {"storageClass": node.storage_class, "backendConfig": BACKEND,
                "luns": [{"name": f"n{number}", "size": "1Gi"} for number in range(MANY)]}
        with GuestAgent(guest, node) as agent:
            agent.start().wait_ready()
            agent.configure({"lunLists": [item]})
            started, pvs = time.monotonic(), new_pvs(node)
            took = [pvs.next() - started for _ in range(MANY)]
            agent.wait_for(lambda: "diskwarden_truenas_info" in agent.metrics(), "the pool's status")
            made, requests = len(nas.calls), len(agent.requests())
            print(f"{MANY} LUNs on TrueNAS {release}: first PV after {took[0]:.1f} s, last {took[-1]:.1f} s")
            print(f"  for each: {made / MANY:.1f} TrueNAS calls, {len(nas.changes()) / MANY:.1f} of them "
                  f"changes, and {requests / MANY:.1f} Kubernetes requests")
            agent.restart()
            agent.wait_for(lambda: "diskwarden_truenas_info" in agent.metrics(), "the pool's status")
            print(f"  checking them again: {(len(nas.calls) - made) / MANY:.1f} TrueNAS calls for each")


def main():
    sys.stdout.reconfigure(line_buffering=True)
    rig.isolate()
    guest = QuietGuest(image.find(), rig.scratch("guest"), rig.binary(plain=True).parent)

    def fresh_guest():
        guest.start()
        guest.run("systemctl start iscsid; modprobe -a iscsi_tcp sd_mod")
        return guest

    try:
        with rig.Cluster() as cluster:
            holds = arrivals(fresh_guest(), cluster)
            print("holds:" if holds else "MISSED:", "a LUN takes at most twice as long as either disk")
            for release in "24.10", "25.10":
                from_nothing(fresh_guest(), cluster, release)
    finally:
        guest.stop()
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
