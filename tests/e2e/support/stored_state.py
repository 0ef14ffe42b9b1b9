"""The node on which tests/upgrade/record.py has a release store its state, and on which test_upgrade.py
lays that state down again. What differs between two such nodes is a ${placeholder} in the fixture."""
import contextlib
import hashlib
import os
import re
import uuid
from pathlib import Path

import rig
from csi_node_support import LoopNode, Volume
from lun_support import lists
from rig import MiB
from rig.tgt import Tgt
from volumes import SECRET

NODE, SIZE = "upgraded", 16 * MiB
PLAIN, SLOW, RETAIN, TREES = (f"upgraded-{name}" for name in ("plain", "slow", "retain", "trees"))
ENTRIES = {
    "offered": PLAIN, "offered-with-data": PLAIN, "recycled": PLAIN, "clean": PLAIN, "claimed": PLAIN,
    "adopted": PLAIN, "released": PLAIN, "orphan": PLAIN, "reserved": PLAIN,
    "half-wiped": SLOW, "ordered": SLOW, "retained": RETAIN, "handed-on": RETAIN, "kept": RETAIN,
    "tree-offered": TREES, "tree-claimed": TREES,
}
TARGET, NAA = "iqn.2026-01.test.rig:upgraded", "6001405" + "a" * 25
BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

# Without the kernel's initiator no session comes of a login, so this only notes what it is asked.
ISCSIADM = """#!/bin/sh
echo "$*" >>{notes}/calls
case "$*" in
*"-o new") touch {notes}/known ;;
*"-o update"*) [ -e {notes}/known ] || exit 21 ;;
*--login) exit "$(cat {notes}/login-status)" ;;
esac
"""


def record_name(record):
    return hashlib.sha256(record["identity"]["id"].encode()).hexdigest()[:32] + ".json"


def strings(item, change):
    """A copy of JSON data with `change` applied to each text and key."""
    if isinstance(item, dict):
        return {change(key): strings(value, change) for key, value in item.items()}
    if isinstance(item, list):
        return [strings(value, change) for value in item]
    return change(item) if isinstance(item, str) else item


def fill_in(item, values):
    """A placeholder that is a whole text takes its value's type, since some stand for numbers."""
    def change(text):
        whole = re.fullmatch(r"\$\{([^}]+)\}", text)
        return values[whole[1]] if whole else re.sub(r"\$\{([^}]+)\}", lambda m: str(values[m[1]]), text)

    return strings(item, change)


def sysfs(disk, name):
    return Path("/sys/class/block", disk.name, name)


class Site(contextlib.ExitStack):
    """The node, its classes, blank disks at all ENTRIES, a LUN and two CSI volumes. Nothing runs yet."""

    def __init__(self, cluster, **options):
        super().__init__()
        self.cluster, self._options = cluster, options

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._furnish(stack.enter_context)
            self.push(stack.pop_all())
        return self

    def _furnish(self, enter):
        self.store = enter(rig.Disks())
        self.node = enter(rig.Node(self.cluster, NODE))
        for name in PLAIN, SLOW, TREES:
            self.node.add_storage_class(name)
        self.node.add_storage_class(RETAIN, reclaimPolicy="Retain")
        self.tgt = enter(Tgt())
        self.tgt.add_target(TARGET).add_lun(MiB, naa=NAA)
        self._install_initiator()
        slow = {"blockCleanerCommand": None, "wipeMethod": "zero", "wipeRateLimit": "8Mi"}
        luns = {"storageClass": PLAIN, "portals": [self.tgt.portal],
                "luns": [{"name": "far", "target": TARGET}]}
        self.warden = enter(rig.Agent(self.node, config=lists(luns), **self._options, classes={
            PLAIN: {}, SLOW: slow, RETAIN: {}, TREES: {"volumeMode": "Filesystem"}}))
        self.disks = {entry: self.store.make(SIZE) for entry in ENTRIES}
        for entry, disk in self.disks.items():
            if ENTRIES[entry] == TREES:
                disk.mkfs("ext4", "-U", uuid.uuid5(uuid.NAMESPACE_DNS, entry))
                self.store.mount(disk, self.path(entry))
            else:
                self.path(entry).symlink_to(disk)
        self.loops = enter(LoopNode(self.store))
        self.csi = {driver: Volume(self.loops.client(driver), self.loops.kubelet_dir, f"pvc-{driver}",
                                   driver == "staged", context={"note": "stored"})
                    for driver in ("staged", "direct")}
        for volume in self.csi.values():
            self.loops.attach(volume, self.store.make(SIZE))

    def _add_file(self, directory, name, text):
        """To a directory of the machine, for this site's life and this run's eyes only."""
        upper = rig.scratch("upper")
        (upper / name).parent.mkdir(exist_ok=True)
        (upper / name).write_text(text)
        (upper / name).chmod(0o755)
        self.store.mount("added", directory, "-t", "overlay", "-o",
                         f"lowerdir={directory},upperdir={upper},workdir={rig.scratch('work')}")

    def _install_initiator(self):
        self.initiator = rig.scratch("initiator")
        (self.initiator / "calls").touch()
        self._add_file("/etc", "iscsi/initiatorname.iscsi", "InitiatorName=iqn.2026-01.test.rig:host\n")
        self._add_file("/usr/sbin", "iscsiadm", ISCSIADM.format(notes=self.initiator))

    def start_csi(self):
        """An earlier release's test program may lack the other drivers that LoopNode waits for."""
        self.loops.start(wait=False)
        self.loops.wait_for(lambda: all(each.client.code("Probe") == "OK" for each in self.csi.values()),
                            "the CSI drivers to serve")

    def path(self, entry):
        return self.warden.directories[ENTRIES[entry]] / entry

    def pv(self, entry):
        return self.warden.pv(entry, ENTRIES[entry])

    def wait_pv(self, entry, phase="Available", after=None):
        __tracebackhide__ = True
        return self.warden.wait_pv(entry, phase, after, ENTRIES[entry])

    def write_secret(self, entry, ranges=((0, SIZE),)):
        for start, end in ranges:
            if ENTRIES[entry] == TREES:
                (self.path(entry) / "file").write_bytes(SECRET)
            else:
                self.disks[entry].write(SECRET * ((end - start) // len(SECRET)), start)

    def content(self, entry):
        """The ranges of bytes, in whole MiB, that are not zero. A directory has all or none."""
        if ENTRIES[entry] == TREES:
            return [[0, SIZE]] if set(os.listdir(self.path(entry))) - {"lost+found"} else []
        data = self.disks[entry].read()
        used = "".join("." if data[at:at + MiB] == bytes(MiB) else "x" for at in range(0, SIZE, MiB))
        return [[match.start() * MiB, match.end() * MiB] for match in re.finditer("x+", used)]

    def occupy(self, entry):
        """Keeps the wipe off a disk, until the returned file is closed."""
        return self.enter_context(open(os.open(self.disks[entry], os.O_RDONLY | os.O_EXCL)))

    def holds(self):
        return {volume["entry"]: volume["hold"]["reason"]
                for volume in self.warden.json("list")["volumes"] if volume.get("hold")}

    def values(self):
        """{placeholder: its value here}, for all but the objects' UIDs and versions."""
        found = {"node.uid": self.node.uid, "boot": BOOT, "portal": self.tgt.portal,
                 "kubelet": self.loops.kubelet_dir, **self.warden.directories}
        for name, disk in [*self.disks.items(), *((each.handle, each.disk) for each in self.csi.values())]:
            stat = sysfs(disk, "stat").read_text().split()
            sequence = sysfs(disk, "diskseq").read_text().strip()
            found.update({
                f"{name}.device": disk.path, f"{name}.number": os.stat(disk).st_rdev,
                f"{name}.file#inode": f"{disk.backing}#{disk.backing.stat().st_ino}",
                f"{name}.attachment": f"{sequence} {sysfs(disk, '').resolve()}",
                f"{name}.epoch": f"{sequence},{sysfs(disk, '').stat().st_ino}",
                f"{name}.writes": f"{stat[6]},{stat[13]}",
            })
        found.update({f"{each.handle}.home": each.home for each in self.csi.values()})
        return {key: value if isinstance(value, int) else str(value) for key, value in found.items()}
