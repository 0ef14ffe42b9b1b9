"""One project: its servers, volumes and actions, and the rules between them."""
import itertools
import threading
import traceback
from dataclasses import dataclass, field

GB = 1 << 30
LOCATIONS = "fsn1", "nbg1", "hel1", "ash", "hil", "sin"
VOLUMES_PER_SERVER = 16


class Refusal(Exception):
    def __init__(self, status, code, message, details=None):
        super().__init__(message)
        self.status, self.error = status, {"code": code, "message": message, "details": details}


def invalid(name, why):
    return Refusal(422, "invalid_input", f"invalid input in field '{name}'",
                   {"fields": [{"name": name, "messages": [why]}]})


@dataclass
class Server:
    id: int
    name: str
    location: str
    guest: object = None
    locked: bool = False  # by something other than a volume's action, such as a backup


@dataclass
class Volume:
    id: int
    name: str
    size: int  # GB
    location: str
    labels: dict = field(default_factory=dict)
    server: int = None
    status: str = "available"
    protected: bool = False
    disk: object = None


@dataclass
class Action:
    id: int
    command: str
    volume: Volume
    server: int
    after: dict  # what it changes in the volume
    before: dict
    error: dict
    status: str = "running"
    polls: int = 0
    due: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)


class Cloud:
    """An action ends after `delay` seconds, or at its `polls`th poll if that comes first.

    It is not known whether the real API shows an action's outcome in the volume from the action's start
    (`eager`) or only from its end, so tests try both.
    """

    def __init__(self, guest=None):
        self.guest = guest
        self.lock, self.hardware = threading.RLock(), threading.Lock()
        self.servers, self.volumes, self.actions, self.bugs = {}, {}, {}, []
        self.delay, self.polls, self.eager = 0.05, None, False
        self.quota = 1 << 20  # GB
        self.full_locations = set()
        self.failures = {}  # command -> the error code that its next action ends in
        self._ids = itertools.count((1 << 32) + 1)

    def add_server(self, name, location="fsn1", guest=None):
        server = Server(next(self._ids), name, location, guest)
        self.servers[server.id] = server
        return server

    def remove_server(self, server):
        """Its volumes stay, and are detached."""
        with self.lock:
            for number in self.attached_to(server):
                self.volumes[number].server = None
            del self.servers[server.id]

    def add_volume(self, name, size=10, location="fsn1", **members):
        """One that is there at once. With a guest, its `disk` is a sparse file."""
        volume = Volume(next(self._ids), name, size, location, **members)
        if self.guest:
            volume.disk = self.guest.add_disk("scsi", size * GB, serial=str(volume.id), vendor="HC",
                                              model="Volume", plug=False)
        with self.lock:
            self.volumes[volume.id] = volume
        self._move_disk(volume, {"server": volume.server})
        return volume

    def find(self, kind, number):
        try:
            return getattr(self, f"{kind}s")[int(number)]
        except KeyError:
            raise Refusal(404, "not_found", f"{kind} with ID '{number}' not found") from None

    def running(self):
        return [action for action in list(self.actions.values()) if action.status == "running"]

    def is_locked(self, server):
        return server.locked or any(action.server == server.id for action in self.running())

    def attached_to(self, server):
        return [volume.id for volume in self.volumes.values() if volume.server == server.id]

    def finish_actions(self):
        for action in self.running():
            action.due.set()
            action.ended.wait()

    # What the API does, with the lock held

    def create(self, name, size, location, labels):
        self._need_room(size, location)
        if any(volume.name == name for volume in self.volumes.values()):
            raise Refusal(409, "uniqueness_error", "name is already used", {"fields": [{"name": "name"}]})
        volume = self.add_volume(name, size, location, labels=labels, status="creating")
        return self._start("create_volume", volume, None, status="available")

    def attach(self, volume, server):
        self._need_idle(volume, server.id)
        if volume.server:
            raise Refusal(422, "volume_already_attached", "volume is already attached to a server")
        if volume.location != server.location:
            raise invalid("server", "must be in the volume's location")
        if len(self.attached_to(server)) >= VOLUMES_PER_SERVER:
            raise Refusal(422, "limit_exceeded_error", "the server has too many volumes")
        return self._start("attach_volume", volume, server.id, server=server.id)

    def detach(self, volume):
        self._need_idle(volume, volume.server)
        if not volume.server:
            raise Refusal(422, "service_error", "volume is not attached")
        return self._start("detach_volume", volume, volume.server, server=None)

    def resize(self, volume, size):
        self._need_idle(volume, volume.server)
        if size <= volume.size:
            raise invalid("size", "volume size is too small")
        self._need_room(size - volume.size, volume.location)
        return self._start("resize_volume", volume, volume.server, size=size)

    def delete(self, volume):
        self._need_idle(volume, None)
        if volume.protected:
            raise Refusal(423, "protected", "volume deletion is protected")
        if volume.server:
            raise Refusal(422, "service_error", "volume is still attached to a server")
        del self.volumes[volume.id]
        if volume.disk:
            self.guest.disks.remove(volume.disk)
            volume.disk.file.unlink()

    def _need_room(self, size, location):
        if size + sum(volume.size for volume in self.volumes.values()) > self.quota:
            raise Refusal(403, "resource_limit_exceeded", "volume limit exceeded")
        if location in self.full_locations:
            raise Refusal(412, "no_space_left_in_location", "there is no volume space left in the location")

    def _need_idle(self, volume, server):
        if any(action.volume is volume for action in self.running()):
            raise Refusal(423, "locked", "cannot perform operation because volume is locked")
        if server and self.is_locked(self.servers[server]):
            raise Refusal(423, "locked", "cannot perform operation because server is locked")

    def _start(self, command, volume, on_server, **after):
        code = self.failures.pop(command, None)
        action = Action(next(self._ids), command, volume, on_server, after,
                        {name: getattr(volume, name) for name in after},
                        code and {"code": code, "message": "Action failed"})
        self.actions[action.id] = action
        if self.eager and command != "create_volume":
            vars(volume).update(after)
        threading.Thread(target=self._run, args=[action], daemon=True).start()
        return action

    def _run(self, action):
        action.due.wait(self.delay)
        try:
            if not action.error:
                self._move_disk(action.volume, action.after)
        except Exception:
            self.bugs.append(traceback.format_exc())
        with self.lock:
            vars(action.volume).update(action.before if action.error else action.after)
            action.status = "error" if action.error else "success"
        action.ended.set()

    def _move_disk(self, volume, change):
        disk = volume.disk
        if not disk:
            return
        with self.hardware:
            if "size" in change and disk.device:
                self.guest.qmp("block_resize", {"node-name": disk.name, "size": change["size"] * GB})
            elif "size" in change:
                with open(disk.file, "r+b") as file:
                    file.truncate(change["size"] * GB)
            elif change.get("server") and self.servers[change["server"]].guest:
                disk.plug()
            elif "server" in change and disk.device:
                disk.unplug()
