"""The members, guests, storages and tasks of one cluster."""
import threading
import time
import traceback

from .schema import Failure
from .storage import FILE_TYPES, Storage
from .vm import Vm

TASK_SECONDS = 0.004  # so that a client sees tasks running


class Cluster:
    """Tests may add members to `down`, and types of task to `held`: those wait for finish_tasks().

    An `old` one is Proxmox 7.4: it leaves the text of an error to the status line, sends sizes as text,
    misspells "mismatch", and leaves a damaged image out of a list.
    """

    def __init__(self, members=("pve1", "pve2")):
        self.members, self.down = list(members), set()
        self.unreported = set()  # members whose pvestatd has stopped
        self.vms, self.storages, self.tasks, self.threads = {}, {}, {}, []
        self.harm, self.bugs = [], []
        self.lock, self.held = threading.RLock(), set()
        self.lock_seconds, self.old = 10, False

    def add_storage(self, name, kind, **settings):
        self.storages[name] = Storage(name, kind, **settings)
        return self.storages[name]

    def add_vm(self, vmid, name, member="pve1", **options):
        self.vms[vmid] = Vm(self, vmid, name, member, **options)
        return self.vms[vmid]

    def volume(self, member, volid):
        storage = self.storages.get(volid.split(":")[0])
        return storage.volumes(member).get(volid) if storage and storage.is_on(member) else None

    def users(self, volume):
        return [vm for vm in self.vms.values()
                if vm.slot_of(volume.volid) and self.volume(vm.member, volume.volid) is volume]

    def free(self, storage, member, volid):
        with self.lock:
            volume = storage.volumes(member).get(volid)
            if not volume and storage.kind not in {"lvmthin", *FILE_TYPES}:
                raise Failure(f"no such volume '{volid}'")
            if storage.settings.get("saferemove") and volid in storage.half_zeroed:
                raise Failure(f"lvrename '{volid}' error: Logical Volume del-NAME already exists")
            if storage.cut_zeroing_short:
                storage.half_zeroed.add(volid)
            if volume and self.users(volume):
                self.harm.append(f"{volid} was deleted while attached")
            storage.volumes(member).pop(volid, None)

    def start_task(self, member, kind, subject, user, work):
        numbers = f"{len(self.tasks) + 1:08X}:0000A1B2:{int(time.time()):08X}"
        upid = f"UPID:{member}:{numbers}:{kind}:{subject}:{user}:"
        task = self.tasks[upid] = {"upid": upid, "node": member, "type": kind, "id": str(subject),
                                   "user": user, "status": "running"}

        def run():
            outcome = "OK"
            time.sleep(TASK_SECONDS)
            try:
                work()
            except Failure as failure:
                details = [f"{key}: {text}" for key, text in (failure.errors or {}).items()]
                outcome = " ".join([*["400"] * bool(details), failure.message, *details])
            except Exception:
                outcome = "the double crashed"
                self.bugs.append(traceback.format_exc())
            task.update(status="stopped", exitstatus=outcome)

        thread = threading.Thread(target=run, daemon=True)
        if kind not in self.held:
            thread.start()
        self.threads.append(thread)
        return upid

    def finish_tasks(self):
        while self.threads:
            thread = self.threads.pop(0)
            if not thread.ident:
                thread.start()
            thread.join()

    def resources(self):
        def status(member, word):
            return "unknown" if member in self.down | self.unreported else word

        rows = [{"id": f"node/{member}", "type": "node", "node": member,
                 "status": "offline" if member in self.down else "online"} for member in self.members]
        rows += [{"id": f"{vm.kind}/{vm.id}", "type": vm.kind, "vmid": vm.id, "node": vm.member,
                  "status": status(vm.member, "running" if vm.running else "stopped"),
                  **({} if vm.member in self.down else
                     {"name": vm.name, "template": vm.config.get("template", 0)})}
                 for vm in self.vms.values()]
        return rows + [{"id": f"storage/{member}/{storage.name}", "type": "storage", "storage": storage.name,
                        "node": member, "plugintype": storage.kind, "shared": int(storage.shared),
                        "content": storage.settings["content"],
                        "status": status(member, "unknown" if member in storage.broken_on else "available")}
                       for storage in self.storages.values()
                       for member in self.members if storage.is_on(member)]
