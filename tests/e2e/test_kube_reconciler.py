"""The watch cache and leader election of lib/kube, against a real API server."""
import contextlib
import signal
import time

import pytest

import rig
from kube_support import MAPS, Driver, admin, config_map, unique

LEASE_SECONDS = 3


def test_a_cache_keeps_its_fields_and_reports_what_it_missed(cluster):
    group = unique("group")
    a, b, c = (f"{group}-{letter}" for letter in "abc")
    for name in a, b:
        cluster.create(config_map(name, group, kept="1", other="1"))
    with cluster.proxy() as proxy, Driver(cluster.kubeconfig(admin(cluster), proxy.url)) as driver:
        job = driver.send("cache", labels=f"group={group}", **MAPS)

        def changes():
            return [(line["object"]["key"], *(line["object"].get(when, {}).get("data", {}).get("kept")
                                              for when in ("before", "after")))
                    for line in driver.lines(job, "changed")]

        driver.wait(job, "synced")
        assert sorted(changes()) == [(f"default/{name}", None, "1") for name in (a, b)]
        assert len(driver.wait(job, "changed")["object"]["all"]) == 2
        cluster.patch("configmap", a, {"data": {"other": "2"}})
        cluster.patch("configmap", a, {"data": {"kept": "2"}})
        cluster.patch("configmap", a, {"data": {"unwanted": "yes"}})
        assert driver.wait(job, "changed", 4)["object"]["all"] == [
            {"metadata": {"name": b, "namespace": "default"}, "data": {"kept": "1"}}]
        assert changes()[2:] == [(f"default/{a}", "1", "2"), (f"default/{a}", "2", None)]

        proxy.cut()
        driver.wait(job, "failed")
        cluster.delete("configmap", b)
        cluster.create(config_map(c, group, kept="3"))
        proxy.restore()
        driver.wait(job, "synced", 2)
        assert changes()[4:] == [(f"default/{b}", "1", None), (f"default/{c}", None, "3")]
    for name in a, c:
        cluster.delete("configmap", name)


class Contender(Driver):
    def __init__(self, kubeconfig, lease, seconds):
        super().__init__(kubeconfig)
        self.job = self.send("elect", namespace="default", name=lease, lease_seconds=seconds,
                             renew_ms=seconds * 1000 - 1000, retry_ms=400)
        self.look(1)

    def look(self, times):
        """Waits until it has read the Lease that many times more."""
        wanted = len(self.attempts("get")) + times
        rig.wait_for(lambda: len(self.attempts("get")) >= wanted, "the Lease to be read")

    def when(self, what, count=1):
        """The time of a callback, as time.monotonic() counts."""
        return self.wait(self.job, what, count)["usec"] / 1e6

    def has_led(self):
        return bool(self.lines(self.job, "leads"))

    def __exit__(self, *_):
        if self.process.returncode == -signal.SIGKILL:
            self.process.stdin.close()
            self._reader.join()
            self.process.stdout.close()
        else:
            super().__exit__()


@pytest.fixture
def lease(cluster):
    name = unique("lease")
    yield name
    cluster.delete("lease", name)


@pytest.fixture
def contender(cluster, lease):
    with contextlib.ExitStack() as stack:
        yield lambda seconds=LEASE_SECONDS, url=None: stack.enter_context(
            Contender(cluster.kubeconfig(admin(cluster), url), lease, seconds))


def test_a_leader_that_stops_hands_over_at_once(cluster, lease, contender):
    first = contender(3600)
    first.when("leads")
    second = contender()
    second.look(2)
    assert not second.has_led()
    first.process.stdin.close()
    second.when("leads")
    spec = cluster.get("lease", lease)["spec"]
    assert (spec["leaseTransitions"], spec["leaseDurationSeconds"]) == (1, LEASE_SECONDS)


def test_a_leader_that_is_killed_is_waited_for(contender):
    started = time.monotonic()
    first = contender()
    first.when("leads")
    second = contender()
    first.process.kill()
    first.process.wait()
    assert second.when("leads") >= started + LEASE_SECONDS


def test_a_leader_that_is_cut_off_stops_before_another_begins(cluster, contender):
    with cluster.proxy() as proxy:
        first = contender(url=proxy.url)
        first.when("leads")
        second = contender()
        proxy.silence()
        began = second.when("leads")
        last = first.lines(first.job)[-1]
        assert last["what"] == "follows" and last["usec"] / 1e6 < began


def test_a_foreign_lease_lasts_while_it_is_renewed_whatever_its_clock_says(cluster, lease, contender):
    def renew(second, **spec):
        cluster.patch("lease", lease, {"spec": {"renewTime": f"2001-01-01T00:00:{second:02}.000000Z", **spec}})

    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"name": lease, "labels": {"theirs": "yes"}},
                    "spec": {"holderIdentity": "sidecar", "leaseDurationSeconds": 3600, "leaseTransitions": 4}})
    renew(0)
    ours = contender(2)
    for second in range(1, 3):
        ours.look(4)
        renew(second)
    assert not ours.has_led()
    last = time.monotonic()
    renew(3, leaseDurationSeconds=1)
    assert ours.when("leads") >= last + 1
    taken = cluster.get("lease", lease)
    assert taken["metadata"]["labels"] == {"theirs": "yes"} and taken["spec"]["leaseTransitions"] == 5

    renew(4, holderIdentity="sidecar", leaseDurationSeconds=3600)
    ours.when("follows")
    ours.process.stdin.close()
    ours.process.wait(rig.waiting.DEADLINE)
    assert cluster.get("lease", lease)["spec"]["holderIdentity"] == "sidecar"
