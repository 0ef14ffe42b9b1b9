"""The iSCSI tables, and keeping tgtd in step with them."""
import errno
import secrets

from ..tgt import new_naa
from .schema import ABSENT, Field, Method, Query, Refused, need, simple_rules

FIRST_LUN = 1  # The server begins at 0, where tgtd can serve no disk.
FORCE = Field(bool, False)
GROUP = {
    "portal": Field(int), "initiator": Field(int, None), "auth": Field(int, None),
    "authmethod": Field(str, "NONE", among=["NONE", "CHAP", "CHAP_MUTUAL"]),
}
AUTH = {
    "tag": Field(int), "user": Field(str), "secret": Field(str, pattern="[^#]{12,16}"),
    "peeruser": Field(str, ""), "peersecret": Field(str, "", pattern="|[^#]{12,16}"),
}
MAPPING = {"target": Field(int), "extent": Field(int), "lunid": Field(int, None, among=range(16383))}


class Table(dict):
    """Rows by id. CORE gives the highest id out again once its row is gone; SCALE never does."""

    def __init__(self, title, reuse_ids):
        super().__init__()
        self.title, self.reuse_ids, self.last = title, reuse_ids, 0

    def add(self, row):
        self.last = (max(self, default=0) if self.reuse_ids else self.last) + 1
        self[self.last] = {**row, "id": self.last}
        return self[self.last]

    def find(self, number):
        need(number in self, None, f"{self.title} {number} does not exist", errno.ENOENT)
        return self[number]

    def where(self, **wanted):
        return [row for row in self.values() if wanted.items() <= row.items()]

    def query(self, walks, *columns):
        """The server completes every row before it filters, unless told to leave that to its database."""
        def rows(filters, options):
            if not options["force_sql_filters"]:
                walks.extend([self.title] * bool(columns))
                return self.values()
            rules = list(simple_rules(filters))
            for field, comparison, _ in rules:
                if field not in ("id", *columns) or comparison not in ("=", "in"):
                    raise Refused(f"KeyError: {field!r}", errno.EINVAL)
            found = self.keys() if not rules else {
                number for field, comparison, value in rules
                for wanted in [set(value if comparison == "in" else [value])]
                for number, row in self.items() if row[field] in wanted}
            return [self[number] for number in sorted(found)]

        return Query(rows)


class Iscsi:
    def __init__(self, nas):
        self.nas, self.tgt = nas, nas.tgt
        self.basename = "iqn.2005-10.org.freenas.ctl"
        self.running = True
        self.portals, self.initiators, self.auths, self.targets, self.extents, self.mappings = (
            Table(f"iSCSI{title}", nas.core) for title in
            ("Portal", "Initiator", "AuthCredential", "Target", "TargetExtent", "TargetToExtent"))
        self.portals.add({"tag": 1, "comment": "", "listen": [{"ip": "0.0.0.0", "port": self.tgt.port}]})
        self.initiators.add({"initiators": [], "comment": ""})
        self.extra_sessions = []  # (IQN, initiator, address) of logins that only the API knows of
        self.dormant = set()  # ids of extents that tgtd is spared until a test asks for their LUN
        self._served = set()

    def methods(self):
        core, walks = self.nas.core, self.nas.walks
        target = {
            "name": Field(str, longest=120, pattern="[-a-z0-9.:]+"), "groups": Field([Field(GROUP)], []),
            "alias": Field(str, None, pattern='(?!target$)[^"]*'),
            "mode": Field(str, "ISCSI", among=["ISCSI"]),
            **({} if core else {"auth_networks": Field([Field(str)], [])}),
        }
        extent = {
            "name": Field(str, longest=None if core else 64, pattern='[^"]+'),
            "type": Field(str, "DISK", among=["DISK"]), "disk": Field(str, pattern="zvol/.+"),
            "serial": Field(str, None, longest=15 if core else 20), "comment": Field(str, ""),
            "blocksize": Field(int, 512, among=[512, 1024, 2048, 4096]), "pblocksize": Field(bool, False),
            "avail_threshold": Field(int, None, among=range(1, 100)), "insecure_tpc": Field(bool, True),
            "xen": Field(bool, False), "ro": Field(bool, False), "enabled": Field(bool, True),
            "rpm": Field(str, "SSD", among=["UNKNOWN", "SSD", "5400", "7200", "10000", "15000"]),
        }
        initiator = {"initiators": Field([Field(str)], []), "comment": Field(str, "")}
        return {
            "service.query": Query(self.services),
            "iscsi.global.config": Method(lambda: {
                "id": 1, "basename": self.basename, "isns_servers": [], "pool_avail_threshold": None,
                "alua": False, **({} if core else {"listen_port": self.tgt.port})}),
            "iscsi.global.sessions": Query(self.sessions),
            "iscsi.portal.query": self.portals.query(walks),
            "iscsi.initiator.query": self.initiators.query(walks),
            "iscsi.initiator.create": Method(self.initiators.add, iscsi_initiator_create=Field(initiator)),
            "iscsi.initiator.update": self.updater(self.initiators, initiator),
            "iscsi.auth.query": self.auths.query(walks),
            "iscsi.auth.create": Method(self.auths.add, iscsi_auth_create=Field(AUTH)),
            "iscsi.target.query": self.targets.query(walks, "name", "alias"),
            "iscsi.target.create": Method(self.create_target, iscsi_target_create=Field(target)),
            "iscsi.target.update": self.updater(self.targets, target),
            "iscsi.target.delete": Method(self.delete_target, id=Field(int), force=FORCE),
            "iscsi.extent.query": self.extents.query(walks, "name", "path"),
            "iscsi.extent.create": Method(self.create_extent, iscsi_extent_create=Field(extent)),
            "iscsi.extent.update": self.updater(self.extents, extent),
            "iscsi.extent.delete": Method(self.delete_extent, id=Field(int), remove=FORCE, force=FORCE),
            "iscsi.targetextent.query": self.mappings.query(walks, "target", "extent"),
            "iscsi.targetextent.create": Method(self.create_mapping,
                                                iscsi_targetextent_create=Field(MAPPING)),
            "iscsi.targetextent.delete": Method(self.delete_mapping, id=Field(int), force=FORCE),
        }

    def updater(self, table, fields):
        def update(number, data):
            table.find(number).update(data)
            self.reload()
            return table[number]

        optional = {key: Field(field.kind, ABSENT, field.null, field.among, field.longest, field.pattern)
                    for key, field in fields.items()}
        return Method(update, id=Field(int), data=Field(optional))

    def services(self, *_):
        return [{"id": 4, "service": "cifs", "enable": True, "state": "RUNNING", "pids": []},
                {"id": 7, "service": "iscsitarget", "enable": True, "pids": [],
                 "state": "RUNNING" if self.running else "STOPPED"}]

    def iqn(self, target):
        name = target["name"]
        return name if name.startswith(("iqn.", "naa.", "eui.")) else f"{self.basename}:{name}"

    def disk(self, dataset):
        return "zvol/" + (dataset.name if self.nas.core else dataset.name.replace(" ", "+"))

    def zvol(self, disk):
        dataset = self.nas.zfs.datasets.get(disk.removeprefix("zvol/").replace("+", " "))
        return dataset if dataset and dataset.path and self.disk(dataset) == disk else None

    def sessions(self, *_):
        return [{"target": iqn, "target_alias": iqn.rpartition(":")[2], "initiator": name,
                 "initiator_addr": address, "initiator_alias": None}
                for iqn, name, address in self.tgt.sessions() + self.extra_sessions]

    def check_unused(self, target, force):
        if not force and any(row["target"] == self.iqn(target) for row in self.sessions()):
            raise Refused(f"Target {target['name']} is in use.")

    def create_target(self, data):
        schema = "iscsi_target_create"
        need(not self.targets.where(name=data["name"]), f"{schema}.name",
             "Target name already exists" if self.nas.core else "Target with this name already exists")
        need(data["alias"] is None or not self.targets.where(alias=data["alias"]), f"{schema}.alias",
             "Alias already exists")
        for i, group in enumerate(data["groups"]):
            at = f"{schema}.groups.{i}"
            need(group["portal"] not in [other["portal"] for other in data["groups"][:i]], f"{at}.portal",
                 f"Portal {group['portal']} cannot be duplicated on a target")
            need(group["portal"] in self.portals, f"{at}.portal",
                 f"{group['portal']} Portal not found in database")
            need(not group["initiator"] or group["initiator"] in self.initiators, f"{at}.initiator",
                 f"{group['initiator']} Initiator not found in database")
            need(group["auth"] or group["authmethod"] == "NONE", f"{at}.auth",
                 "Authentication group is required for CHAP and CHAP Mutual")
            if group["authmethod"] == "CHAP_MUTUAL":
                auths = self.auths.where(tag=group["auth"])
                need(auths, f"{at}.auth", "Authentication group not found", errno.ENOENT)
                need(auths[0]["peeruser"], f"{at}.auth",
                     f"Authentication group {group['auth']} does not support CHAP Mutual")
        return self.targets.add(data)

    def create_extent(self, data):
        def flat(name):
            return name.replace(".", "_").replace("/", "-") if self.nas.version >= (25, 10) else name

        schema = "iscsi_extent_create"
        need(flat(data["name"]) not in [flat(row["name"]) for row in self.extents.values()],
             f"{schema}.name", "Extent name must be unique")
        need(self.zvol(data["disk"]), f"{schema}.disk", f"Device /dev/{data['disk']} does not exist")
        need(self.nas.version < (25, 10) or not self.extents.where(disk=data["disk"]), f"{schema}.disk",
             "Disk currently in use by another extent")
        return self.extents.add({**data, "serial": data["serial"] or secrets.token_hex(8)[:15],
                                 "path": data["disk"], "naa": "0x" + new_naa(), "vendor": "TrueNAS",
                                 "filesize": "0", "locked": False})

    def create_mapping(self, data):
        schema = "iscsi_targetextent_create"
        taken = {row["lunid"] for row in self.mappings.where(target=data["target"])}
        if data["lunid"] is None:
            data["lunid"] = min(set(range(FIRST_LUN, len(taken) + FIRST_LUN + 1)) - taken)
        need(data["lunid"] not in taken, f"{schema}.lunid", "LUN ID is already being used for this target.")
        if self.nas.core:
            need(not self.mappings.where(target=data["target"], extent=data["extent"]), f"{schema}.target",
                 "Extent is already in this target.")
        else:
            need(not self.mappings.where(extent=data["extent"]), f"{schema}.extent",
                 "Extent is already in use.")
        if data["target"] not in self.targets or data["extent"] not in self.extents:
            raise Refused("FOREIGN KEY constraint failed", errno.EINVAL)
        row = self.mappings.add(data)
        self.reload()
        return row

    def delete_mapping(self, number, force):
        self.check_unused(self.targets[self.mappings.find(number)["target"]], force)
        del self.mappings[number]
        self.reload()
        return True

    def delete_target(self, number, force):
        self.check_unused(self.targets.find(number), force)
        for row in self.mappings.where(target=number):
            self.delete_mapping(row["id"], force)
        groups = self.targets.pop(number)["groups"]
        if self.nas.version == (24, 10):  # It takes an initiator group along with its last target.
            used = {group["initiator"] for target in self.targets.values() for group in target["groups"]}
            for initiator in {group["initiator"] for group in groups} - used:
                self.initiators.pop(initiator, None)
        return True

    def delete_extent(self, number, _remove, force):
        self.extents.find(number)
        for row in self.mappings.where(extent=number):
            self.delete_mapping(row["id"], force)
        del self.extents[number]
        self.dormant.discard(number)
        return True

    def detach(self, dataset):
        """What deleting a zvol does to its exports."""
        for extent in self.extents.where(disk=self.disk(dataset), enabled=True):
            targets = {row["target"] for row in self.mappings.where(extent=extent["id"])}
            self.delete_extent(extent["id"], False, True)
            for number in targets:
                if not self.mappings.where(target=number):
                    self.delete_target(number, True)

    def luns(self, dataset):
        if dataset.dormant:
            with self.nas.lock:
                dataset.dormant = False
                self.dormant -= {row["id"] for row in self.extents.where(disk=self.disk(dataset))}
                self.reload()
        return [lun for target in self.tgt.targets.values() for lun in target.luns.values()
                if lun.path == dataset.path]

    def resync(self, dataset):
        for lun in [] if dataset.dormant else self.luns(dataset):
            lun.grow(lun.size)

    def reload(self):
        """As with SCST, a target without a usable LUN or without a group is not served at all."""
        wanted = {}
        for row in self.mappings.values():
            if row["extent"] in self.dormant:
                continue
            target, extent = self.targets[row["target"]], self.extents[row["extent"]]
            if target["groups"] and extent["enabled"] and row["lunid"] >= FIRST_LUN:
                wanted.setdefault(self.iqn(target), (target, {}))[1][row["lunid"]] = extent
        for iqn in self._served - wanted.keys():
            self.tgt.targets[iqn].remove()
        self._served = set(wanted)
        for target, extents in wanted.values():
            self.serve(target["groups"][0], self.iqn(target), extents)

    def serve(self, group, iqn, extents):
        """tgtd has one rule for all portals, so the first group decides."""
        auth = next(iter(self.auths.where(tag=group["auth"])), None)
        chap = (auth["user"], auth["secret"]) if auth and group["authmethod"] != "NONE" else None
        mutual = (auth["peeruser"], auth["peersecret"]) if group["authmethod"] == "CHAP_MUTUAL" else None
        allowed = self.initiators.get(group["initiator"], {}).get("initiators") or None
        served = self.tgt.targets.get(iqn)
        if served and (served.chap, served.mutual) != (chap, mutual):
            served = served.remove()
        served = served or self.tgt.add_target(iqn, chap, mutual, allowed)
        if served.initiators != allowed:
            served.allow(allowed)
        for lun in list(served.luns.values()):
            if extents.get(lun.number, {}).get("naa") != "0x" + lun.naa:
                lun.remove()
        for number, extent in extents.items():
            if number not in served.luns:
                served.add_lun(number=number, path=self.zvol(extent["disk"]).path, naa=extent["naa"][2:],
                               block_size=extent["blocksize"], serial=extent["serial"], vendor_id="TrueNAS",
                               product_id="iSCSI Disk", readonly=int(extent["ro"]),
                               rotation_rate=1 if extent["rpm"] == "SSD" else 7200,
                               **({"lbppbe": 0} if extent["pblocksize"] else {}))
