"""A VM's config: changes are stored as pending, and then hot-plugged."""
import contextlib
import hashlib
import re
import threading

from .schema import DRIVE_KEY, Failure, bad_parameter, parse_drive, print_drive


def volid_of(drive):
    return drive.split(",")[0].removeprefix("file=")


class Vm:
    """Tests may set `config`, `member`, `running`, `busy` (the guest releases no controller until wake()),
    `broken` (plugging fails) and `refusals` (the words with which it fails, by key)."""

    def __init__(self, cluster, vmid, name, member, guest=None, kind="qemu", **config):
        self.cluster, self.id, self.name, self.member = cluster, vmid, name, member
        self.guest, self.kind = guest, kind
        self.config = {"name": name, "scsihw": "virtio-scsi-single", "cores": 2, **config}
        self.pending, self.leaving = {}, set()
        self.running, self.busy, self.broken = True, False, False
        self.refusals = {}
        self.unplugged = set()  # keys that the config has, and QEMU has not
        self.ejecting = set()  # keys whose controller the guest has been asked to release
        self.file_lock = threading.Lock()

    @property
    def digest(self):
        return hashlib.sha1(repr((self.config, self.pending, sorted(self.leaving))).encode()).hexdigest()

    def slot_of(self, volid):
        return next((key for key, value in list(self.config.items())
                     if re.fullmatch(rf"{DRIVE_KEY}|mp\d+", key) and volid_of(value) == volid), None)

    def sees(self, volid):
        return self.slot_of(volid) not in {None, *self.unplugged}

    def wake(self):
        """The guest releases the controllers, with any disk that has been put on one since."""
        for key in self.ejecting & self.config.keys():
            self._unplug(key)
        self.busy, self.ejecting = False, set()

    def with_pending(self):
        current = {**self.config, "digest": self.digest}
        rows = {key: {"key": key, "value": value} for key, value in current.items()}
        for key, value in self.pending.items():
            rows.setdefault(key, {"key": key})["pending"] = value
        for key in self.leaving:
            rows[key]["delete"] = 1
        return list(rows.values())

    def check(self, digest):
        if digest and digest != self.digest:
            raise Failure(f"checksum mis{'s' * self.cluster.old}match (file change by other user?)")
        if "lock" in self.config:
            raise Failure(f"VM is locked ({self.config['lock']})")

    @contextlib.contextmanager
    def locked(self):
        if not self.file_lock.acquire(timeout=self.cluster.lock_seconds):
            raise Failure(f"can't lock file '/var/lock/qemu-server/lock-{self.id}.conf' - got timeout")
        try:
            yield
        finally:
            self.file_lock.release()

    def update(self, drives, delete=(), revert=(), digest=None):
        with self.locked():
            with self.cluster.lock:
                self.check(digest)
                self._store(drives, delete, revert)
            for key in [*delete, *drives]:
                if not self.running or "disk" in self.config.get("hotplug", "network,disk,usb").split(","):
                    self._apply(key)

    def _store(self, drives, delete, revert):
        for key in [*delete, *(key for key in revert if key not in self.config)]:
            if self.config.get("protection") and (key in self.config or key in self.pending):
                raise Failure(f"can't remove drive '{key}' - protection mode enabled")
        for key in [*delete, *revert]:
            self.pending.pop(key, None)
        self.leaving = (self.leaving | (set(delete) & self.config.keys())) - {*revert, *drives}
        for key, text in drives.items():
            options = parse_drive(text)
            volume = self.cluster.volume(self.member, options["file"])
            if not volume:
                raise Failure(f"volume {options['file']} does not exist")
            volume.open()
            if volid_of(self.pending.get(key) or self.config.get(key) or text) != volume.volid:
                self.cluster.harm.append(f"{key} of VM {self.id} was replaced")
            self.pending[key] = print_drive(options, volume.size)

    def _apply(self, key):
        if key in self.leaving or (key in self.pending and key in self.config):
            if self.running and self.busy and key not in self.unplugged:
                self._unplug(key)
                self.ejecting.add(key)
                raise bad_parameter(**{key: "hotplug problem - error on hot-unplugging device "
                                            f"'virtio{key}' - still busy in guest?"})
            self.pull(key)
        if key in self.pending:
            if self.running and (self.broken or key in self.refusals):
                why = self.refusals.get(key, "adding drive failed")
                raise bad_parameter(**{key: f"hotplug problem - {why}"})
            self._plug(key)

    def _plug(self, key):
        options = parse_drive(self.pending[key])
        volume = self.cluster.volume(self.member, options["file"])
        if not volume:
            raise bad_parameter(**{key: "hotplug problem - no such volume"})
        if self.guest:
            disk = volume.medium(self.guest)
            disk.wwn, disk.serial = int(options.get("wwn", "0"), 16) or None, options.get("serial")
            disk.rotational, disk.read_only = options.get("ssd") != "1", options.get("ro") == "1"
            disk.plug()
        with self.cluster.lock:
            if self.cluster.users(volume):
                self.cluster.harm.append(f"{volume.volid} was attached twice")
            self.config[key] = self.pending.pop(key)

    def _unplug(self, key):
        volume = self.cluster.volume(self.member, volid_of(self.config[key]))
        if volume and volume.disk and volume.disk.device:
            volume.disk.unplug()
        self.unplugged.add(key)
        return volume

    def pull(self, key):
        """Removes a drive, as an admin could."""
        volume = self._unplug(key)
        with self.cluster.lock:
            del self.config[key]
            self.unplugged.discard(key)
            self.leaving.discard(key)
            if volume and volume.owner == self.id:
                unused = next(f"unused{n}" for n in range(256) if f"unused{n}" not in self.config)
                self.config[unused] = volume.volid

    def resize(self, disk, size, digest=None):
        with self.locked(), self.cluster.lock:
            self.check(digest)
            if disk not in self.config:
                raise Failure(f"disk '{disk}' does not exist")
            options = parse_drive(self.config[disk])
            volume = self.cluster.volume(self.member, options["file"])
            sign, number, unit = re.fullmatch(r"(\+?)([\d.]+)(.?)", size).groups()
            wanted = int(float(number) * 1024 ** " KMGT".index(unit or " ")) + (volume.size if sign else 0)
            if wanted < volume.size:
                raise Failure("shrinking disks is not supported")
            storage = self.cluster.storages[volume.volid.split(":")[0]]
            volume.resize(storage.rounded(self.member, wanted, volume.size))
            self.config[disk] = print_drive(options, volume.size)
