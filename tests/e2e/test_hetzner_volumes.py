"""The Hetzner back end's main job and its limits, through the controller's socket."""
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from hetzner_support import LOCATION_KEY, handle, hetzner_fixture, refused  # noqa: F401
from rig import faults, wait_for
from rig.csi import capability
from rig.hetzner import GB


def test_a_volume_looks_as_the_old_driver_would_make_it(hetzner):
    hetzner.start(HCLOUD_VOLUME_EXTRA_LABELS="cluster=blue,team=ops")
    created = hetzner.create("pvc-1", size=1, parameters={
        "csi.storage.k8s.io/pvc/name": "x" * 10 + "-" + "d" * 62, "csi.storage.k8s.io/pvc/namespace": "shop",
        "csi.storage.k8s.io/pv/name": "pvc-1", "Labels": "team=web, tier", "fsFormatOptions": "-L 'a b'"})
    volume = hetzner.behind(created)
    assert created == {"volume_id": str(volume.id), "capacity_bytes": 10 * GB,
                       "volume_context": {"fsFormatOptions": "-L 'a b'"},
                       "accessible_topology": [{"segments": {LOCATION_KEY: "fsn1"}}]}
    assert (volume.name, volume.size, volume.location, volume.status) == ("pvc-1", 10, "fsn1", "available")
    assert volume.labels == {"managed-by": "csi-driver", "pvc-name": "d" * 62, "pvc-namespace": "shop",
                             "pv-name": "pvc-1", "cluster": "blue", "team": "web", "tier": ""}
    assert hetzner.attach(volume) == {"devicePath": f"/dev/disk/by-id/scsi-0HC_Volume_{volume.id}"}
    assert hetzner.call("GetPluginInfo")["name"] == "csi.hetzner.cloud"


def test_a_whole_life_takes_few_requests_and_repeats_change_nothing(hetzner):
    def twice(operation, *args):
        before = len(hetzner.faults.requests)
        result = operation(*args)
        costs.append(len(hetzner.faults.requests) - before)
        assert operation(*args) == result
        return result

    hetzner.cloud.polls, costs = 1, []
    volume = hetzner.behind(twice(hetzner.create))
    twice(hetzner.attach, volume)
    assert hetzner.listed() == {handle(volume): [hetzner.site.node_id]}
    assert twice(hetzner.expand, volume, 11 * GB + 1) == {"capacity_bytes": 12 * GB,
                                                          "node_expansion_required": True}
    assert volume.size == 12 and hetzner.expand(volume, GB)["capacity_bytes"] == 12 * GB
    twice(hetzner.detach, volume)
    assert hetzner.listed() == {handle(volume): []}
    twice(hetzner.delete, volume)
    assert costs == [3, 4, 4, 4, 3] and not hetzner.site.leftovers()
    assert hetzner.changes() == ["volumes", "attach", "resize", "detach", "delete"]
    assert hetzner.controller.metrics().value("diskwarden_backend_requests_total", backend="hetzner",
                                              operation="attach_volume", result="ok") == 1


def test_bad_requests_are_refused_without_asking_the_api(hetzner):
    refused("OUT_OF_RANGE", hetzner.create, size=10240 * GB + 1)
    refused("OUT_OF_RANGE", hetzner.create, size=GB, limit=9 * GB)
    refused("OUT_OF_RANGE", hetzner.expand, 7, 10241 * GB)
    assert "labels" in refused("INVALID_ARGUMENT", hetzner.create, parameters={"labels": 'a="b"'})
    assert "quote" in refused("INVALID_ARGUMENT", hetzner.create, parameters={"fsFormatOptions": "-L 'a"})
    for segments in {"zone": "a"}, {LOCATION_KEY: "fsn1", "instance.hetzner.cloud/provided-by": "robot"}:
        assert LOCATION_KEY in refused("INVALID_ARGUMENT", hetzner.create, locations=[],
                                       accessibility_requirements={"requisite": [{"segments": segments}]})
    for source in {"volume": {"volume_id": "7"}}, {"snapshot": {"snapshot_id": "7"}}:
        refused("INVALID_ARGUMENT", hetzner.create, volume_content_source=source)
    for text in "pvc-a", "7/../8", "7?a":
        refused("NOT_FOUND", hetzner.attach, text)
        refused("NOT_FOUND", hetzner.attach, 7, text)
        refused("NOT_FOUND", hetzner.expand, text, 20 * GB)
        hetzner.detach(text)
        hetzner.delete(text)
    assert not hetzner.faults.requests


def test_a_name_that_exists_must_fit(hetzner):
    created = hetzner.create(size=20 * GB, locations=["hel1", "fsn1"])
    assert hetzner.behind(created).location == "hel1"
    assert hetzner.create(size=15 * GB, locations=["fsn1", "hel1"]) == created
    for other in {"size": 21 * GB}, {"limit": 19 * GB}, {"locations": ["fsn1"]}:
        message = refused("ALREADY_EXISTS", hetzner.create, **{"locations": ["hel1"], **other})
        assert "20 GB in hel1" in message


def test_names_that_the_api_would_refuse_stay_apart(hetzner):
    names = ["a" * 128, "a" * 127, 'ü "&name=#?', "-"]
    handles = [hetzner.create(name)["volume_id"] for name in names * 2]
    assert handles == hetzner.site.volumes() * 2 and not hetzner.api.refusals


def test_a_full_project_location_or_server(hetzner):
    hetzner.cloud.quota = 10
    created = hetzner.create()
    assert hetzner.create() == created
    assert "raise the project's limit" in refused("RESOURCE_EXHAUSTED", hetzner.create, "pvc-b")
    refused("RESOURCE_EXHAUSTED", hetzner.expand, created["volume_id"], 11 * GB)
    hetzner.cloud.quota, hetzner.cloud.full_locations = math.inf, {"fsn1"}
    refused("RESOURCE_EXHAUSTED", hetzner.create, "pvc-b")
    for number in range(16):
        hetzner.cloud.add_volume(f"other-{number}", server=hetzner.server.id)
    assert "16 volumes" in refused("RESOURCE_EXHAUSTED", hetzner.attach, created["volume_id"])


def test_what_cannot_be_attached_or_deleted_says_why(hetzner):
    volume = hetzner.cloud.add_volume("pvc-a", location="hel1", protected=True)
    assert "is in hel1" in refused("FAILED_PRECONDITION", hetzner.attach, volume)
    assert "no server 7" in refused("NOT_FOUND", hetzner.attach, volume, 7)
    refused("NOT_FOUND", hetzner.attach, 7)
    assert f"disable-protection {volume.id}" in refused("FAILED_PRECONDITION", hetzner.delete, volume)
    hetzner.detach(volume, 7)
    hetzner.detach(7)
    assert hetzner.site.volumes() == [handle(volume)]


def test_changes_to_one_server_queue_and_never_meet_its_lock(hetzner):
    hetzner.start()
    volumes = [hetzner.cloud.add_volume(f"pvc-{number}") for number in range(8)]
    with ThreadPoolExecutor(len(volumes)) as pool:
        list(pool.map(hetzner.attach, volumes))
        assert len(hetzner.cloud.attached_to(hetzner.server)) == len(volumes)
        list(pool.map(hetzner.detach, volumes))
    assert not hetzner.cloud.attached_to(hetzner.server) and not hetzner.api.refusals


def test_a_locked_server_is_waited_for(hetzner):
    volume = hetzner.cloud.add_volume("pvc-a")
    hetzner.server.locked = True
    assert "another action" in refused("UNAVAILABLE", hetzner.attach, volume)
    assert hetzner.changes() == ["attach"] * 5
    hetzner.faults.on("POST", "attach", faults.after_effect(
        faults.hook(lambda _: setattr(hetzner.server, "locked", False))))
    hetzner.attach(volume)
    assert volume.server == hetzner.server.id


@pytest.mark.parametrize("eager", [False, True])
def test_an_action_that_fails_fails_the_call(hetzner, eager):
    hetzner.cloud.eager = eager
    hetzner.cloud.failures = dict.fromkeys(
        ["create_volume", "attach_volume", "resize_volume", "detach_volume"], "unknown_error")
    assert "create_volume failed" in refused("UNAVAILABLE", hetzner.create)
    assert not hetzner.site.leftovers()
    volume = hetzner.behind(hetzner.create())
    for operation in hetzner.attach, lambda it: hetzner.expand(it, 20 * GB), hetzner.detach:
        assert "unknown_error" in refused("UNAVAILABLE", operation, volume)
        operation(volume)
    assert (volume.size, volume.server) == (20, None)


def test_a_creation_that_failed_while_nobody_watched_is_cleared_away(hetzner):
    hetzner.cloud.failures["create_volume"] = "no_space_left_in_location"
    hetzner.faults.on("POST", "/volumes", faults.lost_reply)
    refused("UNAVAILABLE", hetzner.create)
    hetzner.cloud.finish_actions()
    hetzner.faults.on("DELETE", "/volumes", faults.bad_gateway)
    refused("UNAVAILABLE", hetzner.create)  # A final code would leak the volume.
    refused("RESOURCE_EXHAUSTED", hetzner.create)
    assert not hetzner.site.leftovers()


def test_a_long_list_is_paged_and_used_again_until_something_changes(hetzner):
    volumes = [hetzner.cloud.add_volume(f"pvc-{number}") for number in range(251)]
    assert hetzner.listed() == hetzner.listed() == {handle(volume): [] for volume in volumes}
    assert len(hetzner.faults.requests) == 6
    hetzner.attach(volumes[-1])
    assert hetzner.listed()[handle(volumes[-1])] == [hetzner.site.node_id]


def test_probes_ask_the_api_nothing(hetzner):
    for rpc in "Probe", "GetPluginCapabilities", "ControllerGetCapabilities":
        hetzner.call(rpc)
    assert not hetzner.faults.requests


def test_work_goes_on_when_the_rate_limit_is_used_up(hetzner):
    def create(name):
        return wait_for(lambda: hetzner.controller.code(
            "CreateVolume", name=name, volume_capabilities=[capability()]) == "OK", f"{name} to be made")

    hetzner.start(HCLOUD_POLLING_INTERVAL_SECONDS="0.04", HCLOUD_VOLUME_DEFAULT_LOCATION="fsn1")
    hetzner.api.budget, hetzner.api.refill = 0, 0
    assert "3600 requests" in refused("UNAVAILABLE", hetzner.listed)
    hetzner.api.refill = 50  # As with the real figures, two requests come back between two reads.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, "abcdefgh"))
    assert len(hetzner.site.volumes()) == 8 and len(hetzner.api.refusals) <= 8


def test_stopping_does_not_wait_for_an_action(hetzner):
    hetzner.start(HCLOUD_POLLING_INTERVAL_SECONDS="60")
    hetzner.cloud.delay = 600
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(hetzner.create)
        wait_for(hetzner.cloud.running, "the action to start")
        hetzner.controller.stop()
        assert call.exception().code in faults.UNCERTAIN
    assert hetzner.changes() == ["volumes"] and len(hetzner.faults.requests) == 2


@pytest.mark.slow
def test_changes_that_take_effect_and_then_time_out(hetzner):
    """All at once, since each waits for the controller's deadline."""
    servers = [hetzner.cloud.add_server(name) for name in "ab"]
    grown, doomed, free = (hetzner.cloud.add_volume(name) for name in "abc")
    held = hetzner.cloud.add_volume("d", server=servers[1].id)
    calls = [(hetzner.create,), (hetzner.expand, grown, 20 * GB), (hetzner.delete, doomed),
             (hetzner.attach, free, servers[0]), (hetzner.detach, held, servers[1])]
    hetzner.start()
    hetzner.faults.at(1, faults.after_effect(faults.time_out), len(calls), lambda it: it.method != "GET")
    with ThreadPoolExecutor(len(calls)) as pool:
        for message in pool.map(lambda call: refused("UNAVAILABLE", *call), calls):
            assert "did not answer in time" in message
    for operation, *arguments in calls:
        operation(*arguments)
    assert sorted(volume.name for volume in hetzner.cloud.volumes.values()) == ["a", "c", "d", "pvc-a"]
    assert (grown.size, free.server, held.server) == (20, servers[0].id, None)
    assert len(hetzner.changes()) == len(calls)


@pytest.mark.parametrize("gone", ["Node", "server", "server, after our read"])
def test_a_volume_is_detached_when_its_node_is_gone(hetzner, gone):
    """The controller has no cluster here, so no Node is ever there."""
    volume = hetzner.cloud.add_volume("pvc-a", server=hetzner.server.id)
    if gone == "server":
        hetzner.cloud.remove_server(hetzner.server)
    elif gone != "Node":
        hetzner.faults.on("POST", "/detach",
                          faults.hook(lambda _: hetzner.cloud.remove_server(hetzner.server)))
        refused("UNAVAILABLE", hetzner.detach, volume)
    hetzner.detach(volume)
    hetzner.attach(volume, hetzner.site.add_node())
