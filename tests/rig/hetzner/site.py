"""A Hetzner project with one server, in the form that the tests of all back ends share."""
import contextlib
import secrets
import shutil

from .. import faults
from ..isolation import scratch
from ..pki import SERVER_NAMES, Authority
from ..process import run
from .api import Api
from .cloud import GB, Cloud

LOCATION_KEY = "csi.hetzner.cloud/location"
SYSTEM_AUTHORITIES = "/etc/ssl/certs"


class Site:
    """With a guest, that is the server. `cloud`, `api` and `faults` are for Hetzner's own tests."""
    backend, driver_name = "hetzner", "csi.hetzner.cloud"
    size = 10 * GB

    def __init__(self, guest=None, node_name="node-1"):
        self.cloud = Cloud(guest)
        self.api = Api(self.cloud, secrets.token_hex(32))
        self.server = self.cloud.add_server(node_name, "fsn1", guest)
        self.node_name, self.node_id = node_name, str(self.server.id)
        self.parameters = {}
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
                    "HCLOUD_POLLING_INTERVAL_SECONDS": "0.5" if self.cloud.guest else "0.05"}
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
