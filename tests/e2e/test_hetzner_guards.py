"""Never detach from another server, never delete an attached volume, never attach to two."""
import pytest

from hetzner_support import handle, hetzner_fixture, refused  # noqa: F401
from rig import faults
from rig.hetzner.api import show_volume


@pytest.fixture
def taken(hetzner):
    """A volume that another server has."""
    return hetzner.cloud.add_volume("pvc-a", server=hetzner.cloud.add_server("node-2").id)


def test_a_volume_is_not_attached_to_a_second_server(hetzner, taken):
    assert str(taken.server) in refused("FAILED_PRECONDITION", hetzner.attach, taken)
    assert not hetzner.changes()


def test_a_volume_is_not_detached_from_another_server(hetzner, taken):
    hetzner.detach(taken)
    assert taken.server and not hetzner.changes()


def test_a_node_id_that_is_no_number_does_not_mean_every_server(hetzner, taken):
    hetzner.detach(taken, "node-1")
    assert taken.server
    hetzner.detach(taken, "")
    assert not taken.server


def test_an_attached_volume_is_not_deleted(hetzner, taken):
    assert str(taken.server) in refused("FAILED_PRECONDITION", hetzner.delete, taken)
    assert not hetzner.changes()


def test_a_volume_that_does_not_name_its_server_is_not_taken_for_detached(hetzner, taken):
    unclear = {**show_volume(taken), "server": {"id": taken.server}}
    hetzner.faults.at(2, faults.refuse(faults.Reply(200, {"volume": unclear})))
    refused("UNAVAILABLE", hetzner.detach, taken, taken.server)


@pytest.mark.parametrize("fault", [faults.too_many, faults.bad_gateway, faults.hang_up])
def test_a_detach_is_not_sent_again_once_the_volume_has_moved(hetzner, fault):
    def move(request, proceed):
        volume.server = other.id
        return fault(request, proceed)

    volume = hetzner.cloud.add_volume("pvc-a", server=hetzner.server.id)
    other = hetzner.cloud.add_server("node-2")
    hetzner.faults.on("POST", "detach", move)
    if fault is not faults.too_many:
        refused("UNAVAILABLE", hetzner.detach, volume)
    hetzner.detach(volume)
    assert volume.server == other.id and hetzner.changes() == ["detach"]


def test_a_server_that_takes_the_volume_after_our_read_keeps_it(hetzner):
    volume, other = hetzner.cloud.add_volume("pvc-a"), hetzner.cloud.add_server("node-2")
    hetzner.faults.on("POST", "attach", faults.hook(lambda _: setattr(volume, "server", other.id)))
    refused("FAILED_PRECONDITION", hetzner.attach, volume)
    assert volume.server == other.id


def test_a_detach_waits_for_an_attach_that_was_left_running(hetzner):
    volume = hetzner.cloud.add_volume("pvc-a")
    hetzner.cloud.attach(volume, hetzner.server)
    hetzner.detach(volume)
    hetzner.cloud.finish_actions()
    assert volume.server is None


def test_a_claim_never_gets_a_volume_of_another_name(hetzner, taken):
    hetzner.faults.on("GET", "name=", faults.refuse(faults.Reply(200, {"volumes": [show_volume(taken)]})))
    assert hetzner.create("pvc-b")["volume_id"] != handle(taken)


def test_a_volume_that_came_up_after_its_action_failed_is_kept(hetzner):
    hetzner.cloud.failures["create_volume"] = "timeout"
    volume = hetzner.cloud.create("pvc-a", 10, "fsn1", {}).volume
    hetzner.cloud.finish_actions()
    volume.status = "available"
    assert hetzner.create("pvc-a")["volume_id"] == handle(volume) and not hetzner.changes()


def test_a_missing_page_of_a_proxy_does_not_mean_that_the_volume_is_gone(hetzner, taken):
    hetzner.faults.at(1, faults.refuse(faults.Reply(404, b"<html>Not Found</html>")), times=2)
    refused("UNAVAILABLE", hetzner.delete, taken)
    refused("UNAVAILABLE", hetzner.detach, taken, taken.server)
