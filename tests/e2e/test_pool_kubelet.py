"""Pools as users install them, on the guest's kubelet. Only the snapshot controller is played."""
import contextlib
import itertools
import json
import re

import pytest

from rig import GiB, MiB
from rig.csi.kubelet_fixtures import one_node_cluster
from rig.csi.release import Release
from rig.guest.kubelet import BUSYBOX
from rig.guest.pods import TOOLS, Pod
from rig.pool.node import selecting

pytestmark = pytest.mark.kubelet

CLASSES = {
    "ext4": {},
    "xfs": {"parameters": {"csi.storage.k8s.io/fstype": "xfs"}},
    "encrypted": {"parameters": {"csi.storage.k8s.io/node-stage-secret-name": "key",
                                 "csi.storage.k8s.io/node-stage-secret-namespace": "default"}},
}
SMALLEST_XFS = 320 * MiB
CLAIMS_OF_A_POD = 7


def install(csi):
    csi.cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"},
                        "stringData": {"encryption-passphrase": "open sesame"}})
    csi.install(csi.values(**selecting(*csi.site.disks), storageClasses=CLASSES))


def mixed_claims(count):
    """The kind and size of each. The first four are one of each kind."""
    kinds = itertools.chain(["encrypted"], itertools.cycle(["xfs", "block", *["ext4", "block"] * 2, "ext4"]))
    return [(kind, (SMALLEST_XFS if kind == "xfs" else 16 * MiB) + number % 5 * 12 * MiB)
            for number, kind in zip(range(count), kinds)]


class Neighbour(Pod):
    """In each round it reads back from every volume what it wrote in the last, and writes something new."""

    def __init__(self, csi, wanted):
        self.claims, mounts, devices = {}, {}, {}
        for kind, size in wanted:
            claim = csi.claim("ext4", size, volumeMode="Block") if kind == "block" else csi.claim(kind, size)
            (devices if kind == "block" else mounts)[claim] = claim
            self.claims[claim] = kind, size
        files = " ".join([f"/{name}/file" for name in mounts] + [f"/{name}" for name in devices])
        super().__init__(csi.kubelet, f"""{TOOLS}
            for name in {" ".join(self.claims)}; do echo $name has $(size /$name); done
            grep ' /claim' /proc/mounts
            block() {{ printf %4096s $file$1; }}
            dd() {{ command dd status=none "$@"; }}
            round=0
            while true; do
                for file in {files}; do
                    [ $round = 0 ] || [ "$(dd if=$file bs=4k count=1 iflag=direct)" = "$(block $round)" ]
                    block $((round + 1)) | dd of=$file bs=4k iflag=fullblock conv=fsync
                done
                echo round $((round += 1))
                sleep 5
            done
        """, mounts, devices)

    def check_volumes(self, csi):
        self.wait_line("round 1")
        for claim, (kind, size) in self.claims.items():
            seen = int(self.wait_line(rf"{claim} has (\d+)")[1])
            assert csi.capacity(claim) == size
            assert seen == size if kind == "block" else size // 2 < seen <= size
            if kind != "block":
                device = "diskwarden_" if kind == "encrypted" else ""
                self.wait_line(rf"/dev/\S*{device}\S+ /{claim} {'xfs' if kind == 'xfs' else 'ext4'} rw.*")

    def rounds(self):
        return len(re.findall("^round ", self.output(), re.MULTILINE))


@pytest.mark.parametrize("count", [7, pytest.param(30, marks=pytest.mark.release)], ids=["seven", "thirty"])
def test_mixed_claims_are_served_filled_grown_and_restored(helm_release, count):
    """Three of the claims are the one that grows, the one that fills up and the one that is restored."""
    csi, size = helm_release("pool"), 32 * MiB
    for disk in csi.site.disks:
        disk.resize(2 * GiB if count == 30 else 384 * MiB)
    install(csi)

    wanted = mixed_claims(count - 3)
    neighbours = [Neighbour(csi, wanted[first:first + CLAIMS_OF_A_POD])
                  for first in range(0, len(wanted), CLAIMS_OF_A_POD)]
    growing = csi.claim("ext4", size)
    # It keeps its log open and writes to it until the filesystem has grown.
    writer = Pod(csi.kubelet, f"""{TOOLS}
        echo old >/data/file; sync /data/file; echo written
        lines=0
        while within /data {size}; do echo $((lines += 1)); sync /data/log; sleep 1; done >/data/log
        seq $lines | cmp - /data/log
        echo new >/data/file
        dd if=/dev/zero of=/data/large bs=1M count={size // MiB + 1} conv=fsync
        echo grown after $lines lines
        sleep 86400
    """, {"data": growing})
    for neighbour in neighbours:
        neighbour.check_volumes(csi)
    writer.wait_line("written")
    snapshot = csi.snapshot(growing)

    filler = Pod(csi.kubelet, """
        dd if=/dev/zero of=/data/all bs=1M || sync /data/all
        echo full at $(stat -c %s /data/all)
        sleep 86400
    """, {"data": csi.claim("ext4", size // 2)})
    csi.expand(writer, {growing: 2 * size})
    writer.wait_line(r"grown after [1-9]\d* lines")
    assert size // 4 < int(filler.wait_line(r"full at (\d+)")[1]) < size // 2
    filler.wait_line(".*No space left on device")
    rounds = [neighbour.rounds() for neighbour in neighbours]

    reader = Pod(csi.kubelet, f"""{TOOLS}
        within /restored {size}
        echo read $(cat /restored/file /source/file)
    """, {"restored": csi.claim("ext4", size, dataSource=snapshot), "source": growing})
    reader.wait_line("read old new")
    # The second of these rounds began after the filling, and the third reads what it wrote.
    for neighbour, before in zip(neighbours, rounds):
        neighbour.wait_line(f"round {before + 3}")
    assert len(csi.site.volumes()) == count

    csi.finish()
    csi.check_pods()


# Each of its volumes gets a word of its own, unless it has one.
DATABASE = """
    for file in /plain/word /private/word /raw; do
        grep -qsx 'word-.*' $file || echo word-$(cat /proc/sys/kernel/random/uuid) | dd of=$file conv=fsync
    done
    echo has $(for file in /plain/word /private/word /raw; do head -n1 $file; done)
    sleep 86400
"""


def run_stateful_set(csi):
    """Returns the words that each replica has on its volumes, and the handle of each claim."""
    def template(name, storage_class, mode="Filesystem"):
        return {"metadata": {"name": name},
                "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class,
                         "volumeMode": mode, "resources": {"requests": {"storage": "16Mi"}}}}

    def words(pod):
        return csi.wait_for(lambda: re.findall(r"word-\S+", csi.kubelet.pod_logs("default", pod)),
                            f"{pod} to print its words")

    labels = {"app": "db"}
    container = {"name": "db", "image": BUSYBOX, "command": ["sh", "-ec", DATABASE],
                 "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("plain", "private")],
                 "volumeDevices": [{"name": "raw", "devicePath": "/raw"}]}
    csi.cluster.create({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
        "replicas": 2, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels},
                     "spec": {"containers": [container], "hostNetwork": True, "dnsPolicy": "Default",
                              "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1}},
        "volumeClaimTemplates": [template("plain", "ext4"), template("private", "encrypted"),
                                 template("raw", "ext4", "Block")]}})
    found = {pod: words(pod) for pod in ("db-0", "db-1")}
    claims = [claim["metadata"]["name"] for claim in csi.cluster.list("pvc")]
    return found, {claim: csi.handle(claim) for claim in claims}


@contextlib.contextmanager
def new_cluster(guest):
    with one_node_cluster(guest) as kubelet, Release(kubelet, "pool") as csi:
        yield csi.prepare()


@pytest.mark.release
def test_a_stateful_set_outlives_its_cluster_and_the_system_disk(guest):
    """The power is cut under the running pods. Only the pool's two disks reach the second cluster."""
    guest.start()  # It may be the node of another test's cluster.
    with new_cluster(guest) as csi:
        install(csi)
        words, handles = run_stateful_set(csi)
        assert len({*words["db-0"], *words["db-1"]}) == len(handles) == 6
        disks = guest.salvage()

    guest.adopt(disks)
    with new_cluster(guest) as csi:
        csi.site.disks = disks
        install(csi)
        assert not csi.cluster.list("pv")
        recovered = json.loads(csi.cli("recover", "--json").stdout)["volumes"]
        assert {row["claim"]: row["action"] for row in recovered} == {
            f"default/{claim}": "reserve" for claim in handles}
        assert run_stateful_set(csi) == (words, handles)

        csi.cluster.delete("statefulset", "db")
        csi.finish()
        csi.check_pods()
