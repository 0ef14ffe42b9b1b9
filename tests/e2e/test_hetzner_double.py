"""The double against an independent client, Hetzner's own library for Python."""
import hcloud
import pytest
from hcloud.locations.domain import Location
from hcloud.servers.domain import Server

from rig.hetzner import Site


def refusal(operation, *args):
    with pytest.raises(hcloud.APIException) as caught:
        operation(*args)
    return caught.value.code


def test_hetzners_library_takes_a_volume_through_its_life():
    with Site() as site:
        client = hcloud.Client(site.api.token, api_endpoint=site.endpoint, poll_interval=0.01)
        site.cloud.delay, site.cloud.polls = 60, 2
        for number in range(60):
            site.cloud.add_volume(f"other-{number}")
        made = client.volumes.create(10, "data", labels={"a": "b"}, location=Location(name="fsn1"))
        volume, server = made.volume, Server(id=site.server.id)
        assert (volume.status, refusal(volume.attach, server)) == ("creating", "locked")
        made.action.wait_until_finished()
        assert refusal(client.volumes.create, 10, "data", None, Location(name="fsn1")) == "uniqueness_error"

        volume.attach(server).wait_until_finished()
        assert refusal(volume.resize, 10) == "invalid_input"
        volume.resize(20).wait_until_finished()
        found = client.volumes.get_by_name("data")
        assert (found.size, found.server.id, found.location.name) == (20, server.id, "fsn1")
        assert [it.id for it in client.servers.get_by_name(site.node_name).volumes] == [volume.id]
        assert len({it.id for it in client.volumes.get_all()}) == 61

        volume.detach().wait_until_finished()
        assert [action.command for action in volume.get_actions(sort=["id:asc"])] == [
            "create_volume", "attach_volume", "resize_volume", "detach_volume"]
        volume.delete()
        assert refusal(client.volumes.get_by_id, volume.id) == "not_found"
        assert refusal(hcloud.Client("wrong", api_endpoint=site.endpoint).volumes.get_all) == "unauthorized"
