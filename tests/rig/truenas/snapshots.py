"""Snapshots, clones and replication jobs. Each holds a real copy of the zvol's data."""
import errno
import re
import time

from ..isolation import unique
from ..process import run
from .schema import ABSENT, Field, Invalid, Method, Query, Refused, need, prop

NAME = Field(str, pattern="[-_.: a-zA-Z0-9]+")
REPLICATION = {
    "direction": Field(str, among=["PUSH"]), "transport": Field(str, among=["LOCAL"]),
    "source_datasets": Field([Field(str)]), "target_dataset": Field(str), "name_regex": Field(str),
    "recursive": Field(bool, among=[False]), "properties": Field(bool, True),
    "only_from_scratch": Field(bool, False), "retention_policy": Field(str, among=["NONE"]),
    "readonly": Field(str, "SET", among=["SET", "REQUIRE", "IGNORE"]),
    "encryption": Field(bool, False), "encryption_inherit": Field(bool, None),
}


class Snapshot:
    def __init__(self, path=None, settings=None, properties=None):
        self.path, self.settings, self.properties = path, settings or {}, properties or {}
        self.created, self.deferred = int(time.time()), False


class Snapshots:
    """A dataset's `snapshots` are names. One that a test put there has no data."""

    def __init__(self, zfs):
        self.zfs, self.nas = zfs, zfs.nas
        self.contents = {}  # by full name
        self.schemas = []  # the naming schema of each periodic task
        self.jobs = []
        self.jobs_paused = False
        self.job_error = None  # with which the next job fails

    def methods(self):
        core, version = self.nas.core, self.nas.version
        service = "pool.snapshot" if version >= (25, 10) else "zfs.snapshot"
        query = Query(self.rows)
        clone = {"snapshot": Field(str), "dataset_dst": Field(str)}
        options = {"defer": Field(bool, False), **({} if core else {"recursive": Field(bool, False)})}
        if core:  # Its quick way to count forgets to, when there are none.
            query.function = lambda *params: query.select(*params) if self.names() else []
        methods = {
            f"{service}.query": query,
            f"{service}.create": Method(self.create, data=Field(
                {"dataset": Field(str), "name": NAME, "properties": Field(dict, {})})),
            f"{service}.delete": Method(self.delete, id=Field(str), options=Field(options, {})),
            f"{service}.clone": Method(self.clone, data=Field(clone)),
            "pool.snapshottask.query": Query(lambda *_: [
                {"id": number, "naming_schema": schema} for number, schema in enumerate(self.schemas, 1)]),
            "core.get_jobs": Query(self.poll),
        }
        if not core:
            methods["replication.run_onetime"] = Method(self.replicate, data=Field(REPLICATION))
        if version >= (26, 0):
            methods["zfs.resource.snapshot.query"] = Method(self.resources, data=Field({
                "paths": Field([Field(str)], []), "recursive": Field(bool, False),
                "properties": Field([Field(str)], ABSENT), "get_user_properties": Field(bool, False)}))
        return methods

    def names(self):
        return [f"{name}@{snapshot}" for name, dataset in self.zfs.datasets.items()
                for snapshot in dataset.snapshots]

    def exists(self, name):
        dataset, _, own = name.partition("@")
        return dataset in self.zfs.datasets and own in self.zfs.datasets[dataset].snapshots

    def rows(self, filters, options):
        """The server is quick with one snapshot, and with the names of one dataset's. Otherwise, before 26,
        it loads all snapshots with all their properties."""
        fields = {"name", "pool"} if self.nas.core else {"name", "pool", "dataset"}
        bare = (options["select"] == ["name"] or options["count"]) and {rule[0] for rule in filters} <= fields
        if not bare and len(filters) == 1 and filters[0][:2] == ["id", "="]:
            return [self.entry(name) for name in [filters[0][2]] if self.exists(name)]
        if not bare:
            self.nas.walks.append("snapshots")
            return map(self.entry, self.names())
        places = [rule for rule in filters if rule[0] != "name" and rule[1] == "=" and not self.nas.core]
        field, _, place = places[-1] if places else (None, None, "")
        filters[:] = [rule for rule in filters if rule not in places]
        if field == "dataset":
            dataset = self.zfs.datasets.get(place)
            return [{"name": f"{place}@{own}"} for own in (dataset.snapshots if dataset else [])]
        self.nas.walks.append("snapshot names")  # SCALE takes any dataset for a pool.
        return [{"name": name, "pool": name.split("/")[0]} for name in self.names()
                if not field or name.startswith((f"{place}@", f"{place}/"))]

    def content(self, name):
        return self.contents.setdefault(name, Snapshot())

    def clones(self, name):
        return [dataset for dataset in self.zfs.datasets.values() if dataset.origin == name]

    def describe(self, name):
        """(what every row has, native properties, user properties, which include the dataset's)"""
        dataset, _, own = name.partition("@")
        content = self.content(name)
        inherited = {key: value["rawvalue"] for key, value in self.zfs.properties(dataset).items()}
        return ({"name": name, "dataset": dataset, "snapshot_name": own, "pool": name.split("/")[0],
                 "type": "SNAPSHOT"},
                {"creation": content.created, "volsize": content.settings.get("volsize", 0)},
                {**inherited, **content.properties})

    def entry(self, name):
        row, native, user = self.describe(name)
        every = {**native, **user, "defer_destroy": "on" if self.content(name).deferred else "off"}
        shown = {} if self.nas.version >= (26, 0) else every
        return {"id": name, **row, "properties": {key: prop(value) for key, value in shown.items()}}

    def resources(self, data):
        rows = []
        for path in data["paths"]:
            need(path in self.zfs.datasets or self.exists(path), "zfs.resource.snapshot.query",
                 f"{path!r} not found", errno.ENOENT)
            for name in [path] if "@" in path else self.names():
                if name == path or name.startswith((path + "@", path + "@/"[data["recursive"]])):
                    row, native, user = self.describe(name)
                    rows.append({**row, "user_properties": user if data["get_user_properties"] else None,
                                 "properties": {key: {"raw": str(value), "value": value, "source": None}
                                                for key, value in native.items()
                                                if key in data.get("properties", [])}})
        return rows

    def copy(self, path):
        if not path:
            return None
        copy = self.zfs.directory / unique("copy")
        run("cp", "--sparse=always", path, copy)
        return copy

    def create(self, data):
        name = f"{data['dataset']}@{data['name']}"
        dataset = self.zfs.datasets.get(data["dataset"])
        if not dataset or len(name) > 255:
            raise Refused(f"Failed to snapshot {name}: no such dataset, or the name is too long")
        if self.exists(name):
            need(self.nas.version < (26, 0), "pool.snapshot.create", "It already exists.", errno.EEXIST)
            raise Refused(f"Failed to snapshot {name}: dataset already exists",
                          errno.EFAULT if self.nas.core else errno.EEXIST)
        need(all(":" in key and isinstance(value, str) for key, value in data["properties"].items()),
             "snapshot_create.properties", "Only user properties can be set on a snapshot")
        dataset.snapshots.append(data["name"])
        self.contents[name] = Snapshot(self.copy(dataset.path), dict(dataset.settings), data["properties"])
        return self.entry(name)

    def find(self, name):
        if not self.exists(name):
            raise Refused(f"Snapshot {name} not found") if self.nas.core else Invalid(
                None, f"Snapshot {name} not found", errno.ENOENT)
        return self.content(name)

    def delete(self, name, options):
        content = self.find(name)
        if self.clones(name) and not options["defer"]:
            need(self.nas.core, "options.defer", f"Set this, as {name!r} has dependent clones")
            raise Refused(f"Cannot destroy {name}: snapshot has dependent clones")
        content.deferred = True
        self.release(name)
        return True

    def release(self, name):
        """Destroys a snapshot that waited only for its clones."""
        if name in self.contents and self.contents[name].deferred and not self.clones(name):
            self.destroy(name)

    def destroy(self, name):
        dataset, _, own = name.partition("@")
        self.zfs.datasets[dataset].snapshots.remove(own)
        content = self.contents.pop(name, Snapshot())
        if content.path:
            content.path.unlink()

    def derive(self, snapshot, name):
        """A new zvol with the snapshot's data and geometry, and none of its properties."""
        content = self.content(snapshot)
        if name in self.zfs.datasets or name.rpartition("/")[0] not in self.zfs.datasets:
            raise Refused(f"Failed to clone snapshot: {name} already exists, or its parent does not")
        geometry = {key: content.settings[key] for key in ("volsize", "volblocksize")}
        return self.zfs.add(name, {**geometry, "sparse": True}, self.copy(content.path))

    def clone(self, data):
        if not self.exists(data["snapshot"]):
            raise Refused(f"Failed to clone snapshot: Snapshot {data['snapshot']} not found")
        self.derive(data["snapshot"], data["dataset_dst"]).origin = data["snapshot"]
        return True

    def replicate(self, task):
        """The target is there at once. It gets its snapshot when someone has seen the job run."""
        job = {"id": len(self.jobs) + 1, "method": "replication.run_onetime", "arguments": [task],
               "state": "RUNNING", "error": None}
        [source], target = task["source_datasets"], task["target_dataset"]
        sent = [name for name in self.names()
                if name.partition("@")[0] == source and re.match(task["name_regex"], name.partition("@")[2])]
        error, self.job_error = self.job_error, None
        if target in self.zfs.datasets:
            assert task["only_from_scratch"], "this would write into a dataset that exists"
            error = f"Target dataset {target!r} already exists"
        elif task["encryption"] and not task["encryption_inherit"]:
            error = "encryption_key: This property is required"
        elif task["encryption"] != self.zfs.encrypted(target):
            error = f"{target!r} must be encrypted if, and only if, its parent is"
        if error or len(sent) != 1:
            job.update(state="FAILED", error=f"[EFAULT] {error or 'No snapshots to send'}.\n")
        else:
            dataset = self.derive(sent[0], target)
            dataset.properties = dict(self.zfs.datasets[source].properties) if task["properties"] else {}
            dataset.receiving = sent[0].partition("@")[2]
        self.jobs.append(job)
        return job["id"]

    def poll(self, *_):
        seen = [dict(job) for job in self.jobs]
        for job in self.jobs:
            if job["state"] == "RUNNING" and not self.jobs_paused:
                target = self.zfs.datasets[job["arguments"][0]["target_dataset"]]
                self.create({"dataset": target.name, "name": target.receiving, "properties": {}})
                job["state"] = "SUCCESS"
        return seen
