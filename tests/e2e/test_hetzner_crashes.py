"""kill -9 of the controller, or a fault, at each request of each operation: no volume leaks or is lost."""
from concurrent.futures import ThreadPoolExecutor

import pytest

from hetzner_support import handle, hetzner_fixture, refused  # noqa: F401
from rig import faults
from rig.hetzner import GB
from rig.hetzner.api import error_reply

# Whether the volume starts attached, the call, and then the volume's size and whether it is attached.
OPERATIONS = {
    "create": (None, lambda project, _: project.create("pvc-a"), (10, False)),
    "attach": (False, lambda project, volume: project.attach(volume), (10, True)),
    "expand": (True, lambda project, volume: project.expand(volume, 20 * GB), (20, True)),
    "detach": (True, lambda project, volume: project.detach(volume), (10, False)),
    "delete": (False, lambda project, volume: project.delete(volume), None),
}
FAULTS = {**faults.QUICK,
          "rate limit": faults.refuse(error_reply(429, "rate_limit_exceeded")),
          "maintenance": faults.refuse(error_reply(503, "maintenance")),
          "504 after the effect": faults.after_effect(faults.refuse(error_reply(504, "timeout"))),
          "not JSON": faults.after_effect(faults.refuse(faults.Reply(200, b"<html>"))),
          "empty JSON": faults.after_effect(faults.refuse(faults.Reply(200, {})))}
SAMPLE = {name: FAULTS[name] for name in ("rate limit", "504 after the effect", "lost reply")}


class Scene:
    """One operation on one volume, beside another that it must leave alone."""

    def __init__(self, project, name):
        self.project, self.cloud = project, project.cloud
        self.starts_attached, self.call, self.outcome = OPERATIONS[name]

    def prepare(self):
        self.cloud.volumes.clear()
        self.cloud.actions.clear()
        self.bystander = self.cloud.add_volume("pvc-other", server=self.project.server.id)
        self.volume = None if self.starts_attached is None else self.cloud.add_volume(
            "pvc-a", server=self.project.server.id if self.starts_attached else None)

    def run(self):
        return self.call(self.project, self.volume)

    def check(self, what, result):
        assert not self.cloud.running() and len(self.cloud.actions) == bool(self.outcome), what
        expected = {handle(self.bystander): (10, True)}
        if self.outcome:
            expected[handle(self.volume or result["volume_id"])] = self.outcome
        assert {handle(volume): (volume.size, bool(volume.server))
                for volume in self.cloud.volumes.values() if volume.status == "available"} == expected, what
        assert len(self.cloud.volumes) == len(expected), what


def sweep(project, operation, choose, times=1):
    scene, controller = Scene(project, operation), project.start().controller
    chosen, runs = choose(controller), 0
    for what, result in faults.sweep(project.faults, controller, chosen, scene.prepare, scene.run, times):
        scene.check(what, result)
        runs += 1
    assert runs == len(chosen) * (5 if operation in ("attach", "expand", "detach") else
                                  4 if operation == "create" else 3)


each_operation = pytest.mark.parametrize("operation", OPERATIONS)


@pytest.mark.parametrize("eager", [False, pytest.param(True, marks=pytest.mark.release)])
@each_operation
def test_kill_9_at_each_request(hetzner, operation, eager):
    hetzner.cloud.eager = eager
    sweep(hetzner, operation, faults.kills)


@each_operation
def test_a_fault_at_each_request(hetzner, operation):
    hetzner.cloud.eager = True
    sweep(hetzner, operation, lambda _: SAMPLE)


@pytest.mark.release
@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("times", [1, 6])
@each_operation
def test_every_fault_at_each_request_once_and_as_an_outage(hetzner, operation, times, eager):
    hetzner.cloud.eager = eager
    sweep(hetzner, operation, lambda _: FAULTS, times)


@pytest.mark.release
@each_operation
def test_a_timeout_at_each_request(hetzner, operation):
    sweep(hetzner, operation, lambda _: {"timeout": faults.after_effect(faults.time_out)})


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
