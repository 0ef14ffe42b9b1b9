"""The guest as tests see it: commands, files, disks and reboots."""

import contextlib
import itertools
import shutil
import subprocess
import time
from pathlib import Path

from ..isolation import scratch
from ..process import binary
from . import image as cache, qemu
from .channels import PATIENCE, CommandError, Process, QemuError, poll
from .disks import MIB, Disk, FlakyDisk

ADDRESS = "10.0.2.15"
HOST_LOOPBACK = "10.0.2.2"  # qemu leads its gateway's address to the run's own 127.0.0.1.
BUILD_MOUNT, EXCHANGE_MOUNT = "/opt/build", "/opt/exchange"
SCSI_TARGETS = range(256)
UNIQUE = object()
# The requests in flight: of all SCSI disks together, and of one flaky NVMe or virtio disk.
SCSI_QUEUE, CARD_QUEUE = 256, 64
SPARE_THREADS, MOST_THREADS = 64, 2048

AFTER_BOOT = f"""
    ip link set eth0 up
    ip address add {ADDRESS}/24 dev eth0
    ip route add default via {HOST_LOOPBACK}
    mkdir -p {BUILD_MOUNT} {EXCHANGE_MOUNT}
    mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 build {BUILD_MOUNT}
    mount -t 9p -o trans=virtio,msize=262144 exchange {EXCHANGE_MOUNT}
    udevadm settle --timeout={PATIENCE}
"""
# Holders may be stacked in either order, so go round until all have let go.
RELEASE_DISKS = """
    swapoff --all
    findmnt --list --noheadings --output TARGET | grep ^/mnt/ | sort -r | xargs -r -d '\\n' umount --lazy
    losetup --detach-all
    for round in 1 2 3 4 5; do
        ls /sys/block | grep -qE '^(dm-|md)' || break
        udevadm settle
        dmsetup remove_all || true
        mdadm --stop --scan || true
    done
"""


class Guest:
    def __init__(self, image, directory, build):
        self.image, self.directory, self.build = image, Path(directory), build
        self.exchange = self.directory / "exchange"  # writable from both sides, at EXCHANGE_MOUNT
        self.boots = 0
        self.disks = []
        self._numbers = itertools.count(1)
        self._qemu = None

    @property
    def program(self):
        return f"{BUILD_MOUNT}/{binary(plain=True).relative_to(self.build)}"

    # Power

    def start(self):
        """Brings up a new guest without disks, in place of any that is running."""
        self.stop()
        self._remove_disks()
        shutil.rmtree(self.directory)
        qemu.copy_state(cache.saved_state(self.image), self.directory)
        self._power_on(resume=True)

    def _power_on(self, **options):
        self._qemu = qemu.Qemu(self.image, self.directory, self.build, favoured=True, **options)
        self.boots += 1
        self._qemu.wait_until_up()
        self.run(f"date --set=@{time.time()}\n{AFTER_BOOT}")

    def stop(self):
        if self._qemu:
            self.recover()  # qemu cannot end while it waits for a disk.
            self._qemu.kill()
            self._qemu = None

    def reboot(self, order=None):
        """Syncs, cuts the power and boots. The disks of `order` come back, named in that order."""
        order = [disk for disk in self.disks if disk.device] if order is None else list(order)
        self.run(["sync"])
        self.qmp("stop")  # makes qemu write out what it holds of the root disk's layer
        self.stop()
        for disk in self.disks:
            disk.address = disk.device = disk.path = None

        # qemu cannot hot-plug a namespace, so controllers with several are there from power-on.
        cold = [disk for disk in order if len(disk.siblings) > 1]
        controllers = list(dict.fromkeys(disk.siblings[0] for disk in cold))
        for disk in controllers:
            self._assign_address(disk)
        namespaces = [disk for first in controllers for disk in first.siblings]
        self._power_on(nodes=[node for disk in namespaces for node in disk.nodes()],
                       devices=[device for first in controllers for device in first.devices()])
        # The rest arrive one by one, because the kernel names disks that it probes together in any order.
        for disk in order:
            if disk in cold:
                self._find(disk)
            else:
                self.plug(disk)

    def salvage(self):
        """Cuts the power with no sync, and starts a new guest. Returns the old one's disks, for adopt()."""
        self.stop()
        disks, self.disks, shelf = self.disks, [], scratch("salvaged")
        for disk in disks:
            disk.address = disk.device = disk.path = None
            disk.file = disk.file.rename(shelf / disk.file.name)
        self.start()
        return disks

    def adopt(self, disks):
        for disk in disks:
            self.disks.append(disk)
            self.plug(disk)

    def console(self):
        return qemu.console_text(self.directory)

    def qmp(self, command, arguments=None):
        return self._qemu.monitor.call(command, arguments)

    # Commands and files

    def spawn(self, command, input=None):
        """Starts an argument list, or a string as a script of `sh -e`, as root, and does not wait."""
        argv = ["/bin/sh", "-ec", command] if isinstance(command, str) else [str(word) for word in command]
        return Process(self._qemu.commands, argv, input.encode() if isinstance(input, str) else input)

    def run(self, command, *, input=None, check=True, text=True, timeout=PATIENCE):
        """spawn(), then waits. Returns a CompletedProcess."""
        process = self.spawn(command, input)
        poll(lambda: process.poll() is not None, f"{command!r} to end in the guest", timeout)
        status, stdout, stderr = process.returncode, process.stdout, process.stderr
        if text:
            stdout, stderr = stdout.decode(errors="replace"), stderr.decode(errors="replace")
        if check and status != 0:
            raise CommandError(status, command, stdout, stderr)
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def wait_for(self, command, timeout=PATIENCE):
        """Runs the command until it succeeds, and returns that result."""
        def succeeded():
            result = self.run(command, check=False)
            return result if result.returncode == 0 else None

        return poll(succeeded, f"{command!r} to succeed in the guest", timeout)

    def put(self, path, data, mode=0o644):
        """Writes text or bytes to a file, which appears whole or not at all."""
        script = 'mkdir -p "${1%/*}"; cat >"$1.new"; chmod "$2" "$1.new"; mv "$1.new" "$1"'
        self.run(["/bin/sh", "-ec", script, "put", path, f"{mode:o}"], input=data)

    def get(self, path):
        return self.run(["cat", path], text=False).stdout

    def settle(self):
        self.run(["udevadm", "settle", f"--timeout={PATIENCE}"])

    def properties(self, device):
        """What udev knows of a device, as a dictionary."""
        lines = self.run(["udevadm", "info", "--query=property", device]).stdout.splitlines()
        return dict(line.split("=", 1) for line in lines)

    def forward(self, port):
        """Leads this port of the host's loopback to the same port of the guest, until the next reboot."""
        def monitor(line):
            return self.qmp("human-monitor-command", {"command-line": line})

        monitor(f"hostfwd_remove net tcp:127.0.0.1:{port}")
        if complaint := monitor(f"hostfwd_add net tcp:127.0.0.1:{port}-:{port}"):
            raise QemuError(complaint)

    # Disks

    def add_disk(self, bus="scsi", size=16 * MIB, *, serial=UNIQUE, plug=True, kind=Disk, **options):
        """Makes a blank disk and, by default, hot-plugs it. See Disk for the options."""
        name = f"disk{next(self._numbers)}"
        disk = kind(self, name, bus, size, serial=name.upper() if serial is UNIQUE else serial, **options)
        self.disks.append(disk)
        if plug:
            self.plug(disk)
        return disk

    def add_flaky_disk(self, bus="scsi", size=16 * MIB, **options):
        """One that hangs or fails on command, until the next reboot at most. No timeout ends a hang."""
        disk = self.add_disk(bus, size, kind=FlakyDisk, **options)
        if bus == "nvme":  # The virtio drivers wait for ever as it is.
            self.run(f"echo 3600000 >{disk.queue}/io_timeout")
        if bus != "scsi":
            self.run(f"echo {CARD_QUEUE} >{disk.queue}/nr_requests")
        cards = sum(isinstance(other, FlakyDisk) and other.bus != "scsi" for other in self.disks)
        self._keep_threads(SPARE_THREADS + SCSI_QUEUE + cards * CARD_QUEUE)
        return disk

    def _keep_threads(self, count):
        """Each request that hangs takes up a thread of the pool that serves all disks and shared directories.

        Left to itself qemu starts too few in a burst, and never makes up for it: the requests of healthy
        disks then wait behind the hung ones. So it gets a thread beforehand for each request that can hang.
        """
        if {"name": "main", "type": "child<main-loop>"} not in self.qmp("qom-list", {"path": "/objects"}):
            self.qmp("object-add", {"qom-type": "main-loop", "id": "main", "thread-pool-max": MOST_THREADS})
        self.qmp("qom-set", {"path": "/objects/main", "property": "thread-pool-min", "value": count})

    def recover(self):
        """Ends the faults of all flaky disks."""
        for disk in self.disks:
            if isinstance(disk, FlakyDisk):
                disk.recover()

    @contextlib.contextmanager
    def frozen(self, mount_point):
        """Freezes a filesystem that the test has mounted."""
        assert Path(mount_point).is_relative_to("/mnt"), f"{mount_point} is not a test's"
        self.run(["sh", "-ec", 'mountpoint "$1"; fsfreeze --freeze "$1"', "freeze", mount_point])
        try:
            yield
        finally:
            self.run(["fsfreeze", "--unfreeze", mount_point])

    def add_namespaces(self, count=2, size=16 * MIB, **options):
        """Adds one NVMe controller with several namespaces, at the price of a reboot. Returns their disks."""
        present = [disk for disk in self.disks if disk.device]
        first = self.add_disk("nvme", size, plug=False, **options)
        options["serial"] = first.serial
        siblings = [first, *(self.add_disk("nvme", size, plug=False, **options) for _ in range(count - 1))]
        for disk in siblings:
            disk.siblings = siblings
        self.reboot(present + siblings)
        return siblings

    def plug(self, disk):
        """Hot-plugs a disk, and returns once udev has made its links."""
        if len(disk.siblings) > 1:
            raise ValueError("a controller with several namespaces comes back only by reboot()")
        for node in disk.nodes():
            self.qmp("blockdev-add", node)
        self._assign_address(disk)
        self.qmp("device_add", disk.devices()[0])
        self._find(disk)

    def unplug(self, disk):
        """Pulls a disk, in use or not, and its controller's other namespaces with it. The data stays."""
        self._unplug_all(disk.siblings)

    def clean_up(self):
        """Removes every disk, whatever held them, and all that is under /mnt."""
        self.recover()
        self.run(RELEASE_DISKS)
        self._unplug_all([disk for disk in self.disks if disk.address is not None])
        self.run("rm -rf --one-file-system /mnt; mkdir /mnt")
        self._remove_disks()

    def _remove_disks(self):
        while self.disks:
            self.disks.pop().remove()

    def _assign_address(self, disk):
        on_scsi = disk.bus == "scsi"
        taken = {other.address for other in self.disks if (other.bus == "scsi") == on_scsi}
        address = min(set(SCSI_TARGETS if on_scsi else qemu.FREE_PCI_SLOTS) - taken)
        for sibling in disk.siblings:
            sibling.address = address

    def _find(self, disk):
        name, *links = self.wait_for(f"""
            cd {disk.sysfs_pattern()}
            udevadm wait --settle --timeout={PATIENCE} "$PWD"
            echo "${{PWD##*/}}"
            udevadm info --query=symlink --root "$PWD"
        """).stdout.split()
        disk.device = f"/dev/{name}"
        # The last in order is wwn-* for SCSI, and the one with the namespace's number for NVMe.
        by_id, by_path = ([link for link in links if f"/{kind}/" in link] for kind in ("by-id", "by-path"))
        disk.path = max(by_id or by_path)

    def _unplug_all(self, disks):
        def still_attached():
            return {user.get("inserted", {}).get("node-name") for user in self.qmp("query-block")}

        for name in {disk.siblings[0].name for disk in disks}:
            self.qmp("device_del", {"id": name})
        gone = "".join(f"[ ! -e {disk.device} ]; " for disk in disks if disk.device)
        self.wait_for(f"{gone}udevadm settle --timeout={PATIENCE}")
        poll(lambda: still_attached().isdisjoint(disk.name for disk in disks), f"qemu to let go of {disks}")
        for disk in disks:
            for node in reversed(disk.nodes()):
                self.qmp("blockdev-del", {"node-name": node["node-name"]})
            disk.address = disk.device = disk.path = None
