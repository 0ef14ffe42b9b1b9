"""The time to cut a volume from a pool, and the agent's memory. docs/benchmarks.md has the method.

Arguments choose among the parts: thin and thick.
"""
import contextlib
import re
import statistics
import sys
import time

import rig
from _measure import finish, report, until
from rig import GiB, MiB
from rig.csi import capability
from rig.guest import image
from rig.guest.channels import PATIENCE
from rig.guest.machine import EXCHANGE_MOUNT, Guest
from rig.isolation import unique
from rig.pool.node import SELECTED_NODE, PoolCluster, selecting

ROUNDS, MANY, BATCH, SIZE = 9, 200, 10, 4 * MiB
# lvcreate as an admin types it, and as the agent runs it, which leaves the activation to the stage.
BARE = {"lvcreate": [], "inactive lvcreate": ["--activate=n", "--setactivationskip=y"]}
# The guest's own clock times it, and the answer comes by file, since asking the guest would slow it down.
TIMED = 'began=$EPOCHREALTIME; "${@:2}" >&2; echo $? $began $EPOCHREALTIME >$1'


class Bench:
    def __init__(self, pools, thin):
        self.pools, self.cluster, self.guest, self.thin = pools, pools.cluster, pools.guest, thin
        self.disk = self.guest.add_disk("scsi", 2 * GiB)
        self.agent = pools.add_node({"fast": {**selecting(self.disk), "thin": thin}}).wait_disks(1)
        self.group = self.lvm("vgs", "--noheadings", "--options=vg_name").strip()
        self.storage_class = pools.storage_class(volumeBindingMode="WaitForFirstConsumer")
        self.pid, self.count = self.agent.pid, 0

    def lvm(self, command, *arguments):
        return self.guest.run([command, f"--devices={self.disk.device}", *arguments]).stdout

    def rest(self):
        """Returns once every volume is ready and the agent runs nothing."""
        def idle():  # A thread may end before its file is read.
            return not self.guest.run(f"cat /proc/{self.pid}/task/*/children", check=False).stdout

        def ready():
            return (self.agent.metrics().value("diskwarden_pool_volumes", state="bound") or 0) == self.count

        self.agent.wait_for(ready, f"{self.count} volumes to be ready", interval=1)
        self.guest.settle()
        self.agent.wait_for(lambda: idle() and not time.sleep(0.3) and idle(), "the agent to rest")

    def choose_node(self, claim):
        """As the scheduler does."""
        self.count += 1
        self.cluster.patch("pvc", claim, {"metadata": {"annotations": {SELECTED_NODE: self.agent.node.name}}})

    def watch(self, name):
        return self.cluster.list_and_watch("pv", fieldSelector=f"metadata.name={name}")[1]

    def by_claim(self):
        """The seconds to its PV, and to the end of a stage that is asked for at once."""
        claim = self.pools.block(self.storage_class, SIZE)
        name = "pvc-" + self.cluster.get("pvc", claim)["metadata"]["uid"]
        fields = {"staging_target_path": f"{self.agent.kubelet_dir}/{claim}", "timeout": PATIENCE}
        self.guest.run(["mkdir", fields["staging_target_path"]])
        self.rest()
        events, began = self.watch(name), time.monotonic()
        self.choose_node(claim)
        made = until(events, name)
        fields["volume_id"] = self.cluster.get("pv", name)["spec"]["csi"]["volumeHandle"]
        self.agent.client().call("NodeStageVolume", volume_capability=capability("block"), **fields)
        staged = time.monotonic()
        self.agent.client().call("NodeUnstageVolume", **fields)
        return {"claim to PV": made - began, "claim to staged": staged - began}

    def by_hand(self, what):
        name = unique("bare")
        answer = self.guest.exchange / name
        place = ([f"--virtualsize={SIZE}b", f"{self.group}/diskwarden-thin"] if self.thin else
                 [f"--size={SIZE}b", *(["--zero=n"] if BARE[what] else []), self.group])
        self.rest()
        self.guest.spawn(["bash", "-c", TIMED, "timed", f"{EXCHANGE_MOUNT}/{name}", "lvcreate", "--yes",
                          f"--devices={self.disk.device}", "--config=activation/monitoring=0",
                          f"--name={name}", *BARE[what], *place])
        status, began, ended = self.pools.wait_for(lambda: answer.exists() and answer.read_text().split(),
                                                   "lvcreate to end")
        assert status == "0", f"{what} has failed"
        events, asked = self.watch(name), time.monotonic()
        self.cluster.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
                             "spec": {"capacity": {"storage": str(SIZE)}, "accessModes": ["ReadWriteOnce"],
                                      "csi": {"driver": "bare.example", "volumeHandle": name}}})
        seconds = float(ended) - float(began) + until(events, name) - asked
        self.cluster.delete("pv", name)
        self.lvm("lvremove", "--force", f"{self.group}/{name}")
        return {f"{what} and PV": seconds}

    def compare(self, title):
        ways, times = [self.by_claim, *(lambda what=what: self.by_hand(what) for what in BARE)], {}
        for number in range(ROUNDS):
            for way in ways[number % 3:] + ways[:number % 3]:
                for what, seconds in way().items():
                    times.setdefault(what, []).append(seconds)
        for what, seconds in times.items():
            report(f"{title}: {what}, median", statistics.median(seconds), "s")
            report(f"{title}: {what}, slowest", max(seconds), "s")
        for what in BARE:
            report(f"{title}: claim to PV against {what}",
                   statistics.median(times["claim to PV"]) / statistics.median(times[f"{what} and PV"]),
                   "x", 1.5)

    def fill(self):
        while self.count < MANY:
            for _ in range(min(BATCH, MANY - self.count)):
                self.choose_node(self.pools.block(self.storage_class, SIZE))
            self.rest()

    def report_memory(self, title):
        assert len(self.agent.pool()["volumes"]) == self.count
        self.rest()
        status = self.guest.run(["cat", f"/proc/{self.pid}/status"]).stdout
        memory = {key: int(kib) / 1024 for key, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}
        report(f"{title}: resident", memory["VmRSS"], "MiB", 24)
        report(f"{title}: of that, anonymous", memory["RssAnon"], "MiB")
        report(f"{title}: peak resident", memory["VmHWM"], "MiB")


def measure(kind):
    guest = Guest(image.find(), rig.scratch("guest"), rig.binary(plain=True).parent)
    with contextlib.ExitStack() as stack:
        stack.callback(guest.stop)
        cluster = stack.enter_context(rig.Cluster(audit=False))
        guest.start()
        bench = Bench(stack.enter_context(PoolCluster(cluster, guest)), {"thin": True, "thick": False}[kind])
        bench.compare(f"{kind}, few")
        began = time.monotonic()
        bench.fill()
        report(f"{kind}: {MANY - ROUNDS} more volumes, {BATCH} at a time", time.monotonic() - began, "s")
        bench.compare(f"{kind}, among {MANY}")
        bench.report_memory(f"{kind}, agent with {bench.count} volumes")


def main():
    rig.isolate()
    for kind in sys.argv[1:] or ["thin", "thick"]:
        measure(kind)
    finish()


if __name__ == "__main__":
    main()
