"""A strict double of TrueNAS, written from the middleware's schemas. It serves real LUNs through tgtd.

    with TrueNAS("25.10") as nas:
        config = nas.config()                  # the example file, pointed at this server
        volume = nas.json("create", "a", "--size", "32Mi")
        nas.lun("a").is_zero()                 # a rig.tgt.Lun

It knows only the methods and fields that the tests need, and refuses the rest. Its one deliberate
difference: the lowest free LUN number is 1, since tgtd can serve no disk at 0.

It looks rows up quickly where TrueNAS goes through all of them. `walks` tells of each such query.
"""
import collections
import errno
import functools
import json
import secrets
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import yaml

from ..faults import Plan
from ..isolation import HOST_ADDRESS, free_port, scratch, unique
from ..pki import SERVER_NAMES, Authority
from ..process import run_binary
from ..tgt import Tgt
from .iscsi import Iscsi
from .schema import Invalid, Method, Refused
from .server import Proxy, Server, Status
from .zfs import Zfs

__all__ = ["EXAMPLE", "RELEASES", "Invalid", "Proxy", "Refused", "Status", "TrueNAS"]

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "truenas.yaml"
RELEASES = {
    "13.0": "TrueNAS-13.0-U6.3", "24.10": "TrueNAS-SCALE-24.10.2", "25.04": "TrueNAS-25.04.2.6",
    "25.10": "TrueNAS-25.10.7", "26.0": "TrueNAS-26.0.0-BETA.1",
}

Call = collections.namedtuple("Call", "transport method params")


@functools.cache
def certificates():
    authority = Authority()
    return authority.cert, authority.issue("nas", "/CN=nas", SERVER_NAMES)


class TrueNAS:
    """`addresses` are those of the iSCSI portals. The API answers on every address, with and without TLS."""

    def __init__(self, release="25.10", addresses=(HOST_ADDRESS,)):
        self.version = tuple(map(int, release.split(".")))
        self.core = self.version < (20, 0)
        self.address, self.http_port, self.https_port = HOST_ADDRESS, free_port(), free_port()
        self.ca_file, self.certificate = certificates()  # `certificate` is (file, key file)
        self.api_key = f"1-{secrets.token_hex(32)}"
        self.username, self.password = "admin", secrets.token_hex(12)
        self.directory = scratch("nas")

        # What a test may change at any time.
        self.key_revoked = False
        self.full_admin = True  # or else the key has single roles, for which REST refuses it from 25.04
        self.needs_username = False  # as is announced for release 27
        self.proxy = None  # a Proxy, which then is what answers on the https port
        self.denied = set()  # methods that the key has no role for
        self.address_refused = self.redirect_to_https = self.starting = False
        self.logins_ended = 0  # add 1 to end every WebSocket login
        self.login_limit = 20  # a minute
        # Hooks get the Call. They may block, or raise Refused, Status or, to hang up, ConnectionError.
        # What `before` returns, unless None, is the result in place of the call's; bytes go out as they are.
        self.before = self.after = None
        self.faults = Plan()  # Its requests are Calls, and its faults raise what a hook may.

        self.calls = []  # every Call that came over the network and was allowed
        self.requests = []  # (verb, path, over TLS, with credentials)
        self.traffic = []  # the size of each request and reply, without headers
        self.walks = []  # what TrueNAS would have loaded in full for a query, such as "datasets"
        self.logins = []  # when each of the last minute's was tried
        self.bugs = []
        self.lock = threading.RLock()
        self.tgt = Tgt(addresses)
        self.zfs, self.iscsi = Zfs(self), Iscsi(self)
        self.methods = {"system.version": Method(lambda: RELEASES[release]), **self.zfs.methods(),
                        **self.iscsi.methods()}
        self._servers = []

    def __enter__(self):
        self.tgt.__enter__()
        self.start_api()
        return self

    def __exit__(self, *_):
        self.stop_api()
        self.tgt.__exit__()
        assert not self.bugs, f"the double itself failed:\n{self.bugs[0]}"

    def start_api(self):
        self.https = Server(self, self.https_port, self.certificate)
        self._servers = [Server(self, self.http_port), self.https]

    def stop_api(self):
        while self._servers:
            self._servers.pop().close()

    def hang_up(self):
        """Closes the API's connections."""
        for server in self._servers:
            server.hang_up()

    def set_service(self, running):
        """The iSCSI service's switch. For an outage that the API does not admit, stop `tgt`."""
        self.iscsi.running = running
        self.tgt.start() if running else self.tgt.stop()

    def call(self, method, *params):
        """What an administrator does: checked like any call, but not logged."""
        with self.lock:
            return self.methods[method](*params)

    def serve(self, transport, method, params, function=None):
        call = Call(transport, method, params)
        self.calls.append(call)
        return self.faults.serve(call, lambda _: self._attempt(call, function)).result()

    def _attempt(self, call, function):
        """The outcome as a Future, so that a fault can take the place of a refusal too."""
        outcome = Future()
        try:
            outcome.set_result(self._answer(call, function))
        except Exception as error:
            outcome.set_exception(error)
        return outcome

    def _answer(self, call, function):
        if self.before and (result := self.before(call)) is not None:
            return result
        try:
            with self.lock:
                return (function or self.methods[call.method])(*call.params)
        finally:
            if self.after:
                self.after(call)

    def count_login(self):
        self.logins = [when for when in self.logins if when > time.monotonic() - 60] + [time.monotonic()]
        if len(self.logins) > self.login_limit:
            raise Refused("Rate Limit Exceeded", errno.EBUSY)

    def changes(self):
        """The methods, in order, of the calls that could change something."""
        return [call.method for call in self.calls if call.method.endswith((".create", ".update", ".delete"))]

    def inventory(self):
        """The names of the zvols, extents and targets, and the number of mappings."""
        with self.lock:
            return {"zvols": sorted(name for name, dataset in self.zfs.datasets.items() if dataset.path),
                    "extents": sorted(row["name"] for row in self.iscsi.extents.values()),
                    "targets": sorted(row["name"] for row in self.iscsi.targets.values()),
                    "mappings": len(self.iscsi.mappings)}

    def zvol(self, name):
        return self.zfs.datasets[f"main/iscsi/{name}"]

    def extent(self, name):
        [row] = self.iscsi.extents.where(disk=self.iscsi.disk(self.zvol(name)))
        return row

    def lun(self, name):
        [lun] = self.iscsi.luns(self.zvol(name))
        return lun

    def settings(self, tls=None, **sections):
        """The example with this server's addresses and key; by default on the WebSocket from 25.04 on.

        Each of `sections` is merged into the section of that name, where None removes a key.
        """
        settings = yaml.load(EXAMPLE.read_text(), yaml.CSafeLoader)
        settings["httpConnection"].update(host=self.address, port=self.http_port, apiKey=self.api_key)
        settings["iscsi"].update(targetPortal=self.tgt.portal)
        if len(self.tgt.portals) > 1:
            settings["iscsi"].update(targetPortals=self.tgt.portals[1:])
        if self.version >= (25, 4) if tls is None else tls:
            settings["httpConnection"].update(protocol="https", port=self.https_port,
                                              ca=self.ca_file.read_text())
        if self.version >= (25, 4) and tls is None:
            settings["httpConnection"].update(api="websocket")
        for name, changes in sections.items():
            merged = {**settings.get(name, {}), **changes}
            settings[name] = {key: value for key, value in merged.items() if value is not None}
        return settings

    def config(self, tls=None, **sections):
        """settings() as a file, which needs no other."""
        path = self.directory / f"{unique('truenas')}.yaml"
        path.write_text(yaml.dump(self.settings(tls, **sections), Dumper=yaml.CSafeDumper))
        return path

    def cli(self, *arguments, config=None, **options):
        """Runs `diskwarden truenas`, as rig.run() does, and fails if it prints a secret or a trace."""
        __tracebackhide__ = True
        done = run_binary("diskwarden", "truenas", *arguments, "--backend-config", config or self.config(),
                          **options)
        for secret in self.api_key.partition("-")[2][:16], self.password, "PRIVATE_KEY", "Traceback":
            assert secret not in done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        __tracebackhide__ = True
        return json.loads(self.cli(*arguments, "--json", **options).stdout)
