"""A Hetzner project with one server, in the form that the tests of all back ends share."""
import contextlib
import secrets
import shutil

from .. import faults
from ..isolation import scratch
from ..pki import SERVER_NAMES, Authority
from ..process import run
from ..site import ServerSite
from .api import Api, error_reply
from .cloud import GB, Cloud

LOCATION_KEY = "csi.hetzner.cloud/location"
SYSTEM_AUTHORITIES = "/etc/ssl/certs"


class Site(ServerSite):
    """With a guest, that is the server. `cloud`, `api` and `faults` are for Hetzner's own tests."""
    backend, driver_name = "hetzner", "csi.hetzner.cloud"
    size = 10 * GB
    offers = {"PUBLISH_UNPUBLISH_VOLUME"}

    def __init__(self, guest=None, node_name="node-1"):
        self.cloud = Cloud(guest)
        self.api = Api(self.cloud, secrets.token_hex(32))
        self.server = self.cloud.add_server(node_name, "fsn1", guest)
        self.node_name, self.node_id = node_name, str(self.server.id)
        self.polling_interval = "0.5" if guest else "0.05"
        self.topology = {LOCATION_KEY: "fsn1"}
        self.node_spec = {"providerID": f"hcloud://{self.server.id}"}
        self.node_labels = {"topology.kubernetes.io/region": "fsn1",
                            "topology.kubernetes.io/zone": "fsn1-dc14",
                            "instance.hetzner.cloud/provided-by": "cloud"}

    def __enter__(self):
        self._web = faults.Server(self.api.answer)
        self.faults, self.endpoint = self._web.faults, f"http://127.0.0.1:{self._web.port}/v1"
        self.env = {"HCLOUD_ENDPOINT": self.endpoint, "HCLOUD_TOKEN": self.api.token,
                    "KUBE_NODE_NAME": self.node_name,
                    "HCLOUD_POLLING_INTERVAL_SECONDS": self.polling_interval}
        self.controller_options = {"env": self.env}
        return self

    def __exit__(self, *_):
        self._web.close()
        self.cloud.finish_actions()
        assert not self.cloud.bugs, "\n".join(self.cloud.bugs)

    def volumes(self):
        return [str(number) for number in list(self.cloud.volumes)]

    def leftovers(self):
        return [f"volume {volume.id} named {volume.name}" for volume in list(self.cloud.volumes.values())]

    def add_node(self):
        return str(self.cloud.add_server("node-2", "fsn1").id)

    def hurry(self):
        """Before it is entered: an action ends at its second poll, and that comes at once."""
        self.polling_interval, self.cloud.delay, self.cloud.polls = "0.01", 60, 2
        return self

    @contextlib.contextmanager
    def over_tls(self, trusted=True):
        """As the real one is reached: by the system's authorities, to which the run's mounts add one."""
        authority, copy = Authority(), scratch("authorities")
        shutil.copytree(SYSTEM_AUTHORITIES, copy, symlinks=True, dirs_exist_ok=True)
        if trusted:
            shutil.copy(authority.cert, copy / "rig.pem")
            run("openssl", "rehash", copy)
        web = faults.Server(self.api.answer, authority.issue("api", "/CN=api", SERVER_NAMES))
        run("mount", "--bind", copy, SYSTEM_AUTHORITIES)
        try:
            self.faults, self.endpoint = web.faults, f"https://127.0.0.1:{web.port}/v1"
            self.env["HCLOUD_ENDPOINT"] = self.endpoint
            yield
        finally:
            run("umount", SYSTEM_AUTHORITIES)
            web.close()

    # For the fault sweep

    variants, outage, timeout = ("lazy", "eager"), 6, staticmethod(faults.after_effect(faults.time_out))
    own_faults = {**faults.QUICK,
                  "rate limit": faults.refuse(error_reply(429, "rate_limit_exceeded")),
                  "maintenance": faults.refuse(error_reply(503, "maintenance")),
                  "504 after the effect": faults.after_effect(faults.refuse(error_reply(504, "timeout"))),
                  "not JSON": faults.after_effect(faults.refuse(faults.Reply(200, b"<html>"))),
                  "empty JSON": faults.after_effect(faults.refuse(faults.Reply(200, {})))}

    @classmethod
    def for_sweep(cls, variant):
        site = cls().hurry()
        site.cloud.eager = variant == "eager"
        return site

    def plant(self, name, attached):
        return str(self.cloud.add_volume(name, server=self.server.id if attached else None).id), self.size

    def plant_many(self, names):
        """Returns the volume attributes by handle."""
        return {str(self.cloud.add_volume(name).id): {} for name in names}

    def before_operation(self):
        self.cloud.actions.clear()

    def audit(self, scene):
        assert not self.cloud.running() and len(self.cloud.actions) == ("a" in scene.volumes)
        assert {str(volume.id): (volume.size * GB, bool(volume.server), volume.status)
                for volume in self.cloud.volumes.values()} == \
            {volume.handle: (volume.size, volume.attached, "available") for volume in scene.volumes.values()}

    def is_usual(self, verb, count):
        return count == {"create": 4, "delete": 3}.get(verb, 5)
