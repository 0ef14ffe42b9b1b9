"""The routes under /api2/json that a CSI driver has use for. Any other gets 501."""
import re
import secrets
from urllib.parse import parse_qsl, unquote

from ..faults import Reply
from .schema import DRIVE_KEY, FLAG, NODE, STORAGE, VMID, Failure, bad_parameter, parse_drive, verify
from .storage import FILE_TYPES

FIVE_PRIVILEGES = {"VM.Audit", "VM.Config.Disk", "Datastore.Allocate", "Datastore.AllocateSpace",
                   "Datastore.Audit"}
MEMBER = rf"/nodes/(?P<node>{NODE})"
ON_STORAGE = rf"{MEMBER}/storage/(?P<storage>{STORAGE})"
ON_VM = rf"{MEMBER}/(?P<kind>qemu|lxc)/(?P<vm>{VMID})"
DIGEST, KEYS = {"digest": ".{0,40}"}, rf"({DRIVE_KEY}|unused\d+)(,({DRIVE_KEY}|unused\d+))*"
ROUTES = []


def route(method, path, needs="", required=None, optional=None):
    """`needs` lists privileges, of which one is enough."""
    def register(function):
        ROUTES.append((method, re.compile(f"/api2/json{path}"), needs.split(), required or {}, optional or {},
                       function))
        return function
    return register


class Api:
    def __init__(self, cluster, token_id, token_secret):
        self.cluster, self.token_id, self.token_secret = cluster, token_id, token_secret
        self.privileges = set(FIVE_PRIVILEGES)
        self.withheld = {}  # from a path such as /vms/101 to the privileges that the token lacks there
        self.passwords, self.tickets = {}, {}

    def answer(self, request):
        try:
            with self.cluster.lock:
                return Reply(200, {"data": self._dispatch(request)})
        except Failure as failure:
            body = {"data": None, **({} if self.cluster.old else {"message": failure.message + "\n"}),
                    **({"errors": failure.errors} if failure.errors else {})}
            bare = failure.status in (401, 595, 596)
            return Reply(failure.status, b"" if bare else body, {}, failure.message)

    def _authenticate(self, request):
        if request.headers.get("Authorization") == f"PVEAPIToken={self.token_id}={self.token_secret}":
            return
        csrf = self.tickets.get(request.headers.get("Cookie", "").removeprefix("PVEAuthCookie="))
        if not csrf or (request.method != "GET" and request.headers.get("CSRFPreventionToken") != csrf):
            raise Failure("authentication failure", 401)

    def _dispatch(self, request):
        path, _, query = request.path.partition("?")
        if path != "/api2/json/access/ticket":
            self._authenticate(request)
        if "Transfer-Encoding" in request.headers or (request.body and request.method in ("GET", "DELETE")):
            raise Failure(f"Unexpected content for method '{request.method}'", 501)
        if request.body and request.headers.get("Content-Type") != "application/x-www-form-urlencoded":
            raise Failure("unsupported content type", 501)
        fields = dict(parse_qsl(request.body.decode() or query, keep_blank_values=True))
        for method, pattern, needs, required, optional, function in ROUTES:
            match = method == request.method and pattern.fullmatch(unquote(path))
            if match:
                parts = match.groupdict()
                where = f"/vms/{parts['vm']}" if "vm" in parts else f"/storage/{parts.get('storage')}"
                if needs and self._granted(where).isdisjoint(needs):
                    raise Failure(f"Permission check failed ({where}, {'|'.join(needs)})", 403)
                verify(fields, required, optional)
                return function(self, fields, **self._resolve(**parts))
        raise Failure(f"Method '{request.method} {path}' not implemented", 501)

    def _granted(self, path):
        return self.privileges - self.withheld.get(path, set())

    def _resolve(self, kind=None, **parts):
        """Turns the names in a path into objects."""
        node = parts.get("node")
        if node and (node in self.cluster.down or node not in self.cluster.members):
            raise Failure("No route to host", 595)
        if name := parts.get("storage"):
            parts["storage"] = self.cluster.storages.get(name)
            if not parts["storage"]:
                raise Failure(f"storage '{name}' does not exist")
            if node and not parts["storage"].is_on(node):
                raise Failure(f"storage '{name}' is not available on node '{node}'")
            # Thick LVM only looks empty.
            if node in parts["storage"].broken_on and parts["storage"].kind != "lvm":
                raise Failure(f"could not activate storage '{name}'")
        if vmid := parts.get("vm"):
            vm = parts["vm"] = self.cluster.vms.get(int(vmid))
            if not vm or (vm.member, vm.kind) != (node, kind):
                raise Failure(f"Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist")
        return parts

    @route("POST", "/access/ticket", required={"username": ".+", "password": ".*"})
    def log_in(self, fields):
        if self.passwords.get(fields["username"]) != fields["password"]:
            raise Failure("authentication failure", 401)
        ticket = f"PVE:{fields['username']}:4EEC61E2::{secrets.token_hex()}+/=="
        self.tickets[ticket] = f"4EEC61E2:{secrets.token_hex()}"
        return {"username": fields["username"], "ticket": ticket, "CSRFPreventionToken": self.tickets[ticket]}

    @route("GET", "/version")
    def version(self, fields):
        return {"version": "9.0.3", "release": "9.0", "repoid": "0"}

    @route("GET", "/access/permissions", optional={"path": "/.*"})
    def permissions(self, fields):
        usual = ["/", "/access", "/nodes", "/pool", "/storage", "/vms", *self.withheld]
        return {path: dict.fromkeys(self._granted(path), 1)
                for path in ([fields["path"]] if "path" in fields else usual)}

    @route("GET", "/cluster/resources")
    def resources(self, fields):
        needs = {"qemu": "VM.Audit", "lxc": "VM.Audit", "storage": "Datastore.Audit"}
        return [row for row in self.cluster.resources()
                if row["type"] not in needs or needs[row["type"]] in self.privileges]

    @route("GET", f"/storage/(?P<storage>{STORAGE})", "Datastore.Allocate")
    def storage_settings(self, fields, storage):
        return {"storage": storage.name, "type": storage.kind, **storage.settings}

    @route("GET", f"{ON_STORAGE}/status", "Datastore.Audit Datastore.AllocateSpace")
    def storage_status(self, fields, node, storage):
        return {"type": storage.kind, "enabled": 1, "active": int(node not in storage.broken_on),
                "shared": int(storage.shared), "total": storage.total, "avail": storage.free(node),
                "used": storage.total - storage.free(node)}

    @route("GET", f"{ON_STORAGE}/content", "Datastore.Audit Datastore.AllocateSpace", optional={"vmid": VMID})
    def content(self, fields, node, storage):
        allowed = ("Datastore.Allocate" in self.privileges
                   or {"Datastore.Audit", "VM.Config.Disk"} <= self.privileges)
        volumes = [volume for volume in storage.volumes(node).values()
                   if node not in storage.broken_on and fields.get("vmid") in (None, str(volume.owner))
                   and not (volume.damaged and self.cluster.old)]
        for volume in volumes:
            volume.open()
        return [{"volid": volume.volid, "vmid": volume.owner, "format": volume.format, "content": "images",
                 "size": str(volume.size) if self.cluster.old else volume.size, "ctime": 1767225600,
                 **({"used": 0, "parent": None} if storage.kind in FILE_TYPES else {})}
                for volume in volumes if allowed]

    @route("GET", f"{ON_STORAGE}/content/(?P<volume>.+)", "Datastore.Allocate")
    def attributes(self, fields, node, storage, volume):
        found = storage.volumes(node).get(volume)
        if not found:
            raise Failure(f"volume_size_info on '{volume}' failed - no format" if storage.kind in FILE_TYPES
                          else f"can't get size of '{volume}'")
        found.open()
        return {"path": f"/var/lib/vz/images/{volume.split(':')[1]}", "size": found.size, "used": 0,
                "format": found.format}

    @route("POST", f"{ON_STORAGE}/content", "Datastore.AllocateSpace",
           {"vmid": VMID, "filename": ".+", "size": r"\d+[MG]?"}, {"format": "raw|qcow2|vmdk|subvol"})
    def allocate(self, fields, node, storage):
        size = int(fields["size"].rstrip("MG")) << {"M": 20, "G": 30}.get(fields["size"][-1], 10)
        return storage.allocate(node, int(fields["vmid"]), fields["filename"], size,
                                fields.get("format", "raw")).volid

    @route("DELETE", f"{ON_STORAGE}/content/(?P<volume>.+)", "Datastore.Allocate")
    def free(self, fields, node, storage, volume):
        volid = volume if ":" in volume else f"{storage.name}:{volume}"
        if not volid.startswith(f"{storage.name}:"):
            raise bad_parameter(volume="storage ID mismatch")
        return self.cluster.start_task(node, "imgdel", storage.name, self.token_id,
                                       lambda: self.cluster.free(storage, node, volid))

    @route("GET", f"{ON_VM}/pending", "VM.Audit")
    def pending(self, fields, node, vm):
        return vm.with_pending()

    @route("POST", f"{ON_VM}/config", "VM.Config.Disk",
           optional={**DIGEST, DRIVE_KEY: ".+", r"unused\d+": ".+", "delete": KEYS, "revert": KEYS,
                     "force": FLAG})
    def update(self, fields, node, vm):
        if "force" in fields or "digest" not in fields or "unused" in str([*fields, fields.get("delete")]):
            self.cluster.harm.append(f"VM {vm.id} got the reckless change {fields}")
        drives = {key: value for key, value in fields.items() if re.fullmatch(DRIVE_KEY, key)}
        delete, revert = (re.findall(r"\w+", fields.get(key, "")) for key in ("delete", "revert"))
        if not (drives or delete or revert):
            raise Failure("no options specified")
        for drive in drives.values():
            parse_drive(drive)
        vm.check(fields.get("digest"))
        return self.cluster.start_task(node, "qmconfig", vm.id, self.token_id,
                                       lambda: vm.update(drives, delete, revert, fields.get("digest")))

    @route("PUT", f"{ON_VM}/resize", "VM.Config.Disk",
           {"disk": DRIVE_KEY, "size": r"\+?\d+(\.\d+)?[KMGT]?"}, DIGEST)
    def resize(self, fields, node, vm):
        return self.cluster.start_task(node, "resize", vm.id, self.token_id,
                                       lambda: vm.resize(**fields))

    @route("GET", f"{MEMBER}/tasks/(?P<upid>[^/]+)/status")
    def task_status(self, fields, node, upid):
        if self.cluster.tasks.get(upid, {}).get("node") != node:
            raise bad_parameter(upid="no such task")
        return dict(self.cluster.tasks[upid])
