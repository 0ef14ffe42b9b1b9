"""Datasets and snapshots. A zvol is a sparse file."""
import errno
import os
import time

from ..isolation import scratch, unique
from .schema import ABSENT, Field, Invalid, Method, Query, Refused, need, passes, prop
from .snapshots import Snapshots

BLOCK_SIZES = {"512": 512, **{f"{1 << shift}K": 1024 << shift for shift in range(8)}}
COMPRESSIONS = ["OFF", "LZ4", "GZIP", "GZIP-1", "GZIP-9", "ZSTD", "ZSTD-FAST", "ZLE", "LZJB",
                *(f"ZSTD-{level}" for level in range(1, 20))]
PROPERTY_NAME = Field(str, longest=255, pattern="[-a-z0-9._]*:[-a-z0-9._:]*")
PROPERTY_VALUE = Field(str, longest=1024)
DESCRIPTION = "org.freenas:description"  # where the server keeps `comments`


class Dataset:
    def __init__(self, name, settings):
        self.name, self.settings = name, settings
        self.properties = {}
        self.snapshots = []
        self.tasks = []  # the snapshot and replication tasks that name it
        self.locked = self.encrypted = False
        self.dormant = False  # empty, and not served by tgtd
        self.origin, self.created = None, int(time.time())
        self.path = None  # of a zvol's file

    def used(self):
        if not self.path or self.dormant:
            return 0
        return self.path.stat().st_blocks * 512 if self.settings.get("sparse") else self.settings["volsize"]


class Zfs:
    def __init__(self, nas):
        self.nas = nas
        self.directory = scratch("pool")
        self.capacity = 100 << 30
        self.datasets = {name: Dataset(name, {}) for name in ("main", "main/iscsi", "main/iscsi-snaps")}
        self.busy = set()  # datasets that ZFS refuses to destroy
        self.snapshots = Snapshots(self)

    def methods(self):
        core = self.nas.core
        common = {
            "volsize": Field(int, ABSENT), "force_size": Field(bool, ABSENT), "comments": Field(str, ABSENT),
            "compression": Field(str, ABSENT, among=COMPRESSIONS),
            "deduplication": Field(str, ABSENT, among=["ON", "VERIFY", "OFF"]),
        }
        create = {
            **common, "name": Field(str), "type": Field(str, "FILESYSTEM", among=["FILESYSTEM", "VOLUME"]),
            "volblocksize": Field(str, ABSENT, among=list(BLOCK_SIZES)), "sparse": Field(bool, ABSENT),
        }
        update = {**common, "refreservation": Field(int, ABSENT)}
        pair = {"name": PROPERTY_NAME, "value": PROPERTY_VALUE}
        if not core:
            whole = Field([Field({"key": PROPERTY_NAME, "value": PROPERTY_VALUE})], ABSENT)
            change = {"key": PROPERTY_NAME, "value": Field(str, ABSENT), "remove": Field(bool, ABSENT)}
            create.update(user_properties=whole, create_ancestors=Field(bool, ABSENT))
            update.update(user_properties=whole, user_properties_update=Field([Field(change)], ABSENT))
        methods = {
            "pool.dataset.query": Query(self.entries),
            "pool.dataset.create": Method(self.create, pool_dataset_create=Field(create)),
            "pool.dataset.update": Method(self.update, id=Field(str), pool_dataset_update=Field(update)),
            "pool.dataset.delete": Method(self.delete, id=Field(str), dataset_delete=Field(
                {"recursive": Field(bool, False), "force": Field(bool, False)}, {})),
            **self.snapshots.methods(),
        }
        if self.nas.version < (25, 4):
            methods.update({
                "pool.dataset.userprop.query": Query(self.all_userprops),
                "pool.dataset.userprop.create": Method(
                    lambda data: self.set_userprop(data["id"], data["property"], exists=False),
                    dataset_user_prop_create=Field({"id": Field(str), "property": Field(pair)})),
                "pool.dataset.userprop.update": Method(
                    lambda name, data: self.set_userprop(name, data, exists=True),
                    id=Field(str), dataset_user_prop_update=Field(pair)),
                "pool.dataset.userprop.delete": Method(
                    lambda name, data: bool(self.set_userprop(name, data, exists=True)),
                    id=Field(str), dataset_user_prop_delete=Field({"name": Field(str)})),
            })
        return methods

    def available(self):
        return max(0, self.capacity - sum(item.used() for item in self.datasets.values() if not item.dormant))

    def find(self, name):
        need(name in self.datasets, None, f"PoolDataset {name} does not exist", errno.ENOENT)
        return self.datasets[name]

    def below(self, name):
        return [dataset for dataset in self.datasets.values() if dataset.name.startswith(name + "/")]

    def encrypted(self, name):
        own = name in self.datasets and self.datasets[name].encrypted
        return own or ("/" in name and self.encrypted(name.rpartition("/")[0]))

    def properties(self, name):
        """With those of its ancestors, which 25.10 and later report as local too."""
        source = "LOCAL" if self.nas.version >= (25, 10) else "INHERITED"
        inherited = self.properties(name.rpartition("/")[0]) if "/" in name else {}
        return {**{key: prop(value["value"], source) for key, value in inherited.items()},
                **{key: prop(value) for key, value in self.datasets[name].properties.items()}}

    def entry(self, name, children=True, available=None):
        dataset = self.datasets[name]
        below = [] if dataset.path else self.below(name)
        entry = {
            "id": name, "name": name, "pool": name.split("/")[0], "locked": dataset.locked,
            "type": "VOLUME" if dataset.path else "FILESYSTEM", "encrypted": self.encrypted(name),
            "origin": prop(dataset.origin or "", "NONE"),
            "available": prop(available or self.available(), "NONE"),
            "used": prop(sum(item.used() for item in [dataset, *below] if not item.dormant), "NONE"),
            "children": [self.entry(child.name, True, available) for child in below
                         if children and "/" not in child.name[len(name) + 1:]],
        }
        if dataset.path:
            entry["volsize"] = prop(dataset.settings["volsize"])
            entry["volblocksize"] = prop(BLOCK_SIZES[dataset.settings["volblocksize"]])
        if not self.nas.core:
            entry.update(user_properties=self.properties(name), creation=prop(dataset.created, "NONE"))
        entry.get("user_properties", {}).pop(DESCRIPTION, None)
        if DESCRIPTION in dataset.properties:
            home = entry["user_properties"] if self.nas.version >= (25, 10) else entry
            home["comments"] = prop(dataset.properties[DESCRIPTION])
        return entry

    def named(self, filters):
        """Those that the filters on `id` leave, which spares the double the making of the other rows."""
        names = self.datasets
        for rule in filters:
            if rule[:2] in (["id", "="], ["id", "in"]):
                names = [name for name in ([rule[2]] if rule[1] == "=" else rule[2]) if name in names]
            elif rule[0] == "id":
                names = [name for name in names if passes({"id": name}, rule)]
        return names

    def entries(self, filters, options):
        """Up to 25.04 the server opens only the datasets that a filter names. Later ones walk them all."""
        version, children = self.nas.version, options["extra"].get("retrieve_children", True) or self.nas.core
        quick = [["id", "="]] + [["id", "in"]] * (version >= (25, 4))
        direct = version < (25, 10) and len(filters) == 1 and filters[0][:2] in quick
        self.nas.walks.extend(["datasets"] * (not direct))
        descends = direct or children or (version >= (25, 10) and filters)
        children &= not options["select"] or "children" in options["select"]
        available = self.available()
        return [self.entry(name, children, available) for name in self.named(filters)
                if descends or "/" not in name]

    def all_userprops(self, filters, _):
        self.nas.walks.append("datasets")
        return map(self.userprops, self.named(filters))

    def check_size(self, schema, data, block_size, used=0):
        need(data.get("force_size") or data["volsize"] <= (self.available() + used) * 0.8,
             f"{schema}.volsize",
             "It is not recommended to use more than 80% of your available space for VOLUME")
        need(data["volsize"] > 0 and data["volsize"] % BLOCK_SIZES[block_size] == 0, f"{schema}.volsize",
             "Volume size should be a multiple of volume block size")

    def add(self, name, settings, path=None):
        dataset = self.datasets[name] = Dataset(name, settings)
        dataset.path = path
        return dataset

    def create(self, data):
        name, schema = data["name"], "pool_dataset_create"
        above = name.rpartition("/")[0]
        if data.pop("create_ancestors", False) and "/" in above and above not in self.datasets:
            self.create({"name": above, "type": "FILESYSTEM", "create_ancestors": True})
        parent = self.datasets.get(above)
        need(parent, f"{schema}.name", f"Parent dataset ({above}) does not exist.")
        need(not parent.locked, f"{schema}.name", f"{parent.name} must be unlocked to create {name}.")
        need(not parent.path, f"{schema}.name", f"{parent.name} is a zvol")
        need(len(name) <= 200 or self.nas.core, f"{schema}.name", "Dataset name is too long")
        if data["type"] == "VOLUME":
            need("volsize" in data, f"{schema}.volsize", "This field is required for VOLUME")
            self.check_size(schema, data, data.setdefault("volblocksize", "16K"))
            if not data.get("sparse") and data["volsize"] > self.available():
                raise Refused("Failed to create dataset: out of space")
        else:
            for key in "volsize", "volblocksize", "sparse", "force_size":
                need(key not in data, f"{schema}.{key}", "This field is not valid for FILESYSTEM")
        if name in self.datasets:
            raise Refused(f"Failed to create dataset: cannot create '{name}': dataset already exists")
        dataset = self.add(name, data)
        dataset.properties = {item["key"]: item["value"] for item in data.pop("user_properties", [])}
        if "comments" in data:
            dataset.properties[DESCRIPTION] = data.pop("comments")
        if data["type"] == "VOLUME":
            dataset.path = self.directory / unique("zvol")
            dataset.path.touch()
            os.truncate(dataset.path, data["volsize"])
        return self.entry(name)

    def update(self, name, data):
        dataset, schema = self.find(name), "pool_dataset_update"
        if "volsize" in data:
            need(dataset.path, f"{schema}.volsize", "This field is not valid for FILESYSTEM")
            need(data["volsize"] >= dataset.settings["volsize"], f"{schema}.volsize",
                 "You cannot shrink a zvol from GUI, this may lead to data loss.")
            self.check_size(schema, data, dataset.settings["volblocksize"], dataset.used())
            os.truncate(dataset.path, data["volsize"])
            self.nas.iscsi.resync(dataset)
        if "user_properties" in data:
            dataset.properties = {item["key"]: item["value"] for item in data.pop("user_properties")}
        for item in data.pop("user_properties_update", []):
            need(("value" in item) != item.get("remove", False), f"{schema}.user_properties_update",
                 'Either "value" or "remove" must be specified')
            dataset.properties[item["key"]] = item.get("value")
            if item.get("remove"):
                del dataset.properties[item["key"]]
        if "comments" in data:
            dataset.properties[DESCRIPTION] = data.pop("comments")
        dataset.settings.update(data)
        return self.entry(name)

    def delete(self, name, options):
        """Like the server, it first drops the exports, in use or not, and the tasks that name the dataset."""
        doomed = [self.find(name), *self.below(name)]
        if len(doomed) > 1 and not options["recursive"]:
            raise Refused(f"Failed to delete dataset: cannot destroy '{name}': filesystem has children",
                          errno.ENOTEMPTY)
        for dataset in doomed:
            self.nas.iscsi.detach(dataset)
            dataset.tasks.clear()
        if doomed[0].snapshots and not options["recursive"]:
            if self.nas.version >= (26, 0):
                raise Invalid("zfs.resource.destroy", f"'{name}' has snapshots", errno.ENOTEMPTY)
            raise Refused(f"Failed to delete dataset: cannot destroy '{name}': volume has children")
        if name in self.busy:
            if self.nas.version >= (26, 0):
                return True  # It loses the outcome.
            raise Refused(f"Failed to delete dataset: cannot destroy '{name}': dataset is busy", errno.EBUSY)
        if self.nas.version < (26, 0) and any(self.clones(dataset) for dataset in doomed):
            raise Refused(f"Failed to delete dataset: cannot destroy '{name}': it has dependent clones")
        for dataset in doomed:
            self.destroy(dataset)
        return True

    def clones(self, dataset):
        return [clone for own in dataset.snapshots
                for clone in self.snapshots.clones(f"{dataset.name}@{own}")]

    def destroy(self, dataset):
        """With its snapshots and, as a recursive delete does from release 26, their clones."""
        for clone in self.clones(dataset):
            self.nas.iscsi.detach(clone)
            self.destroy(clone)
        for own in list(dataset.snapshots):
            self.snapshots.destroy(f"{dataset.name}@{own}")
        del self.datasets[dataset.name]
        if dataset.path:
            dataset.path.unlink()
        self.snapshots.release(dataset.origin)

    def userprops(self, name):
        return {"id": name, "properties": self.properties(name)}

    def set_userprop(self, name, item, exists):
        dataset = self.find(name)
        need((item["name"] in self.properties(name)) == exists, "dataset_user_prop.property.name",
             f"{item['name']} {'does not exist' if exists else 'exists'} in {name} user properties")
        dataset.properties[item["name"]] = item.get("value")
        if "value" not in item:
            del dataset.properties[item["name"]]
        return self.userprops(name)
