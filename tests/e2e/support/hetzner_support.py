"""A controller and the Hetzner double behind it."""
import pytest

from controller_support import refused  # noqa: F401
from rig.csi import capability
from rig.hetzner import GB, Site
from rig.hetzner.site import LOCATION_KEY


class Project:
    """The calls that the sidecars make. A volume or server is the double's object, or an id as it is."""

    def __init__(self, site, make_controller):
        self.site, self.cloud, self.api, self.faults = site, site.cloud, site.api, site.faults
        self.server, self._make, self.controller = site.server, make_controller, None

    def start(self, config=None, **env):
        """Starts a controller. A variable that is None is left out, but the endpoint is always the double."""
        env = {**self.site.env, **env}
        assert env["HCLOUD_ENDPOINT"].startswith(self.site.endpoint)
        self.controller = self._make("hetzner", config=config, env=env)
        return self

    def call(self, rpc, **fields):
        return (self.controller or self.start().controller).call(rpc, **fields)

    def create(self, name="pvc-a", size=10 * GB, limit=0, locations=("fsn1",), **fields):
        allowed = [{"segments": {LOCATION_KEY: location}} for location in locations]
        if allowed:
            fields["accessibility_requirements"] = {"requisite": allowed, "preferred": allowed}
        return self.call("CreateVolume", name=name, volume_capabilities=[capability()],
                         capacity_range={"required_bytes": size, "limit_bytes": limit}, **fields)["volume"]

    def attach(self, volume, server=None):
        return self.call("ControllerPublishVolume", volume_id=handle(volume), volume_capability=capability(),
                         node_id=handle(server or self.server))["publish_context"]

    def detach(self, volume, server=None):
        self.call("ControllerUnpublishVolume", volume_id=handle(volume),
                  node_id=handle(self.server if server is None else server))

    def expand(self, volume, size):
        return self.call("ControllerExpandVolume", volume_id=handle(volume),
                         capacity_range={"required_bytes": size})

    def delete(self, volume):
        self.call("DeleteVolume", volume_id=handle(volume))

    def listed(self):
        """Handle -> the nodes that have it."""
        return {entry["volume"]["volume_id"]: entry.get("status", {}).get("published_node_ids", [])
                for entry in self.call("ListVolumes")["entries"]}

    def behind(self, created):
        """The double's volume for what create() returned."""
        return self.cloud.volumes[int(created["volume_id"])]

    def changes(self):
        """The requests so far that could change anything, by their last word."""
        return [request.path.split("/")[-1] if request.method == "POST" else "delete"
                for request in self.faults.requests if request.method != "GET"]


def handle(thing):
    return str(getattr(thing, "id", thing))


@pytest.fixture(name="hetzner")
def hetzner_fixture(csi_controller):
    with Site().hurry() as site:
        yield Project(site, csi_controller)
