"""A server of the user's own, as a file describes it. docs/testing.md has the file's keys.

That server may hold anyone's data. So every name gets a random prefix, a call that would change what was
there before is not sent, and the clean-up deletes only what our own calls returned.
"""
import contextlib
import dataclasses
import secrets
from pathlib import Path

import yaml

from .csi import Controller, CsiError
from .csi.client import Client
from .process import run
from .site import Site
from .waiting import DEADLINE, wait_for

ATTACH = "PUBLISH_UNPUBLISH_VOLUME"
LONGEST_NAME = 128
READS = {"ControllerGetVolume", "ListSnapshots"}
MADE = {"CreateVolume": "volume", "CreateSnapshot": "snapshot"}
# After any other failure, a create may have taken effect.
REFUSALS = {"INVALID_ARGUMENT", "ALREADY_EXISTS", "NOT_FOUND", "OUT_OF_RANGE", "UNIMPLEMENTED"}


class BadSiteFile(Exception):
    pass


@dataclasses.dataclass
class SiteFile:
    backend: str = None
    config: str = None
    kubeconfig: str = None
    env: dict = dataclasses.field(default_factory=dict)
    parameters: dict = dataclasses.field(default_factory=dict)
    topology: dict = dataclasses.field(default_factory=dict)
    nodes: list = dataclasses.field(default_factory=list)
    inventory: list = dataclasses.field(default_factory=list)


def read_site_file(path, kinds):
    """Paths in the result are absolute. Every scalar is text, so that `ssd: true` needs no quotes."""
    def refuse(problem):
        raise BadSiteFile(f"{path}: {problem}") from None

    try:
        keys = yaml.load(Path(path).read_bytes(), yaml.BaseLoader)
    except OSError as error:
        refuse(error.strerror)
    except yaml.YAMLError as error:
        # The error's own text quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        refuse(f"line {mark.line + 1} is not valid YAML" if mark else "it is not text")
    if not isinstance(keys, dict):
        refuse("it must be a map with the key backend")
    types = {field.name: field.type for field in dataclasses.fields(SiteFile)}
    for key, value in keys.items():
        if key not in types:
            refuse(f"{key}: unknown key; the keys are {', '.join(types)}")
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, types[key]) or not all(isinstance(item, str) for item in items):
            shape = {str: "a single value", dict: "a map of single values", list: "a list of single values"}
            refuse(f"{key}: it must be {shape[types[key]]}")
    file = SiteFile(**keys)
    if file.backend not in kinds:
        refuse(f"backend: it must be one of {', '.join(kinds)}")
    if ATTACH in kinds[file.backend].offers and not len(file.nodes) == len(set(file.nodes)) == 2:
        refuse("nodes: it must list the ids of two nodes")
    for key in "config", "kubeconfig":
        if key in keys:
            named = Path(path).absolute().parent / keys[key]
            if not named.is_file():
                refuse(f"{key}: {named} is not a file")
            setattr(file, key, named)
    return file


def configured(path, kinds):
    """The Site class of that file. What depends only on the driver is taken from its row in `kinds`."""
    file = read_site_file(path, kinds)
    kind = kinds[file.backend]
    return type("Site", (ConfiguredSite,), {
        **{name: getattr(kind, name) for name in ("backend", "driver_name", "size", "offers")},
        "file": file, "parameters": file.parameters, "topology": file.topology,
        "node_id": file.nodes[0] if file.nodes else None,
        "controller_options": {"config": file.config, "env": file.env, "kubeconfig": file.kubeconfig}})


class ConfiguredSite(contextlib.ExitStack, Site):
    """It looks at the server through a controller of its own, which no test kills or counts the calls of."""
    file: SiteFile

    def __enter__(self):
        self.prefix = f"contract-{secrets.token_hex(4)}-"
        self.made = []  # ("volume" or "snapshot", its id)
        self.unanswered = {}  # (rpc, fields) of each create whose outcome is not known
        with contextlib.ExitStack() as stack:
            self.observer = stack.enter_context(Controller(self.backend, **self.controller_options))
            self.foreign = {*self._listed("volume"), *self._listed("snapshot")}
            self.foreign_inventory = self._inventory()
            self.push(stack.pop_all())
        self.callback(self._clean_up)
        return self

    def unique(self, name):
        """A name at or past CSI's limit keeps its length, and an empty one stays empty."""
        return name and self.prefix + (name[len(self.prefix):] if len(name) >= LONGEST_NAME else name)

    def client(self, controller):
        return _Recorder(controller.socket, self)

    def add_node(self):
        return self.file.nodes[1]

    def volumes(self):
        return [handle for handle in self._listed("volume") if handle not in self.foreign]

    def leftovers(self):
        snapshots = [handle for handle in self._listed("snapshot") if handle not in self.foreign]
        return self.volumes() + snapshots + sorted(self._inventory() - self.foreign_inventory)

    def _listed(self, kind):
        if kind == "snapshot" and "LIST_SNAPSHOTS" not in self.offers:
            return []
        return [entry[kind][f"{kind}_id"] for entry in self.observer.call(f"List{kind.title()}s")["entries"]]

    def _inventory(self):
        return set(run(*self.file.inventory).stdout.splitlines()) if self.file.inventory else set()

    def _clean_up(self):
        """One thing that cannot be removed does not keep the rest."""
        client, failures = self.client(self.observer), []

        def settle(rpc, **fields):
            def is_taken():
                try:
                    client.call(rpc, **fields)
                except CsiError as error:
                    if error.code == "ABORTED":
                        return False
                    if not (rpc in MADE and error.code in REFUSALS):
                        failures.append(f"{fields.get('name') or fields}: {error}")
                return True

            wait_for(is_taken, f"the controller to take {rpc}", timeout=DEADLINE * 2)

        # Only a create that is repeated tells the id of what the first one made.
        for rpc, fields in list(self.unanswered.values()):
            settle(rpc, **fields)
        for kind, handle in reversed(list(dict.fromkeys(self.made))):
            if kind == "volume" and ATTACH in self.offers:
                settle("ControllerUnpublishVolume", volume_id=handle)
            settle(f"Delete{kind.title()}", **{f"{kind}_id": handle})
        left = self.leftovers()
        assert not failures + left, \
            f"Look on the server for the prefix {self.prefix}. Failed: {failures}. Still there: {left}"


class _Recorder(Client):
    def __init__(self, socket_path, site):
        super().__init__(socket_path)
        self.site = site

    def call(self, rpc, /, **fields):
        __tracebackhide__ = True
        site = self.site
        named = {fields.get(key) for key in ("volume_id", "source_volume_id", "snapshot_id")}
        named.update(handle for source in (fields.get("volume_content_source") or {}).values()
                     for handle in source.values())
        assert rpc in READS or not named & site.foreign, f"{rpc}: {named & site.foreign} is not ours"
        if rpc not in MADE:
            return super().call(rpc, **fields)

        assert not fields.get("name") or fields["name"].startswith(site.prefix), "the name is not unique"
        kind, request = MADE[rpc], object()
        site.unanswered[request] = rpc, fields
        try:
            reply = super().call(rpc, **fields)
        except CsiError as error:
            if error.code in REFUSALS:
                del site.unanswered[request]
            raise
        handle = reply[kind][f"{kind}_id"]
        del site.unanswered[request]
        assert handle not in site.foreign, f"{rpc} answered with {handle}, which was there before"
        site.made.append((kind, handle))
        return reply
