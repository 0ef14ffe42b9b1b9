"""The watch cache and leader election of lib/kube, and node-cleanup's use of it, on a real API server."""
import contextlib
import json
import signal
import time

import pytest
import yaml

import rig
from kube_support import MAPS, Driver, admin, config_map, unique
from rig.example import MANIFEST

LEASE_SECONDS = 4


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
                             renew_ms=seconds * 500, retry_ms=400)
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
        spec["renewTime"] = f"2001-01-01T00:00:{second:02}.000000Z"
        cluster.patch("lease", lease, {"spec": spec})

    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"name": lease, "labels": {"theirs": "yes"}},
                    "spec": {"holderIdentity": "sidecar", "leaseDurationSeconds": 3600,
                             "leaseTransitions": 4}})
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


@pytest.fixture
def node_cleanup(cluster, node):
    """Starts replicas that have the manual's rights and a namespace. Its argument adds those to Leases."""
    account, made = unique("cleanup"), []
    text = MANIFEST.with_name("node-cleanup-role.yaml").read_text()
    objects = list(yaml.safe_load_all(text.replace("diskwarden-node-cleanup", account)))
    for item in objects:
        cluster.create(item)

    def start(leases, after="1s"):
        if leases and not made:
            cluster.patch("clusterrole", account, {"rules": [*objects[1]["rules"], {
                "apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
                "verbs": ["get", "create", "update"]}]})
        replica = rig.Daemon("node-cleanup")
        replica.token = cluster.new_token(account)
        path = cluster.kubeconfig({"token": replica.token})
        config = json.loads(path.read_text())
        config["contexts"][0]["context"]["namespace"] = "kube-system"
        path.write_text(json.dumps(config))
        replica.spawn([rig.binary(), "node-cleanup", f"--storage-class={node.storage_class}",
                       f"--after={after}", f"--listen=127.0.0.1:{rig.free_port()}", f"--kubeconfig={path}"])
        made.append(replica)
        return replica

    yield start
    running = [each for each in made if each.running()]
    for each in running:
        each.signal(signal.SIGCONT)
        each.signal(signal.SIGTERM)
    statuses = [each.wait_exit() for each in running]
    for item in objects:
        cluster.delete(item["kind"], account, "kube-system")
    rig.check_sanitizers("".join(each.logs() for each in made))
    assert not any(statuses)


def verbs_on(cluster, replica, resource):
    return [event["verb"] for event in cluster.requests(replica.token)
            if event.get("objectRef", {}).get("resource") == resource]


def test_node_cleanup_works_in_silence_without_a_right_to_leases(cluster, node, node_cleanup):
    claim = node.claim(node.old_pv("a", rig.MiB))
    replica = node_cleanup(leases=False)
    cluster.delete("node", node.name)
    replica.wait_for(lambda: not cluster.get("pvc", claim.name), "the claim to go")
    assert set(verbs_on(cluster, replica, "leases")) == {"get"} and "Lease" not in replica.logs()


def test_node_cleanup_leaves_removals_to_a_leader_with_the_same_settings(cluster, node, node_cleanup):
    claim = node.claim(node.old_pv("a", rig.MiB))
    node_cleanup(leases=True, after="1h").wait_log("this replica holds the Lease")
    leader = node_cleanup(leases=True)
    leader.wait_log("this replica holds the Lease")
    standby = node_cleanup(leases=True)
    standby.wait_for(lambda: "list" in verbs_on(cluster, standby, "persistentvolumes"), "its first list")

    leader.signal(signal.SIGSTOP)
    cluster.delete("node", node.name)
    standby.wait_for(lambda: "get" in verbs_on(cluster, standby, "persistentvolumes"), "its timer to end")
    rig.holds_for(lambda: not verbs_on(cluster, standby, "persistentvolumeclaims"), "the standby waits")
    leader.signal(signal.SIGTERM)
    leader.signal(signal.SIGCONT)
    assert leader.wait_exit() == 0
    standby.wait_log("this replica holds the Lease")
    standby.wait_for(lambda: not cluster.get("pvc", claim.name), "the claim to go")


def test_node_cleanup_refuses_an_empty_class_before_a_good_one():
    done = rig.run_binary("diskwarden", "node-cleanup", "--storage-class=a,", "--storage-class=b",
                          "--after=1m", status=2)
    assert "a name is empty" in done.stderr
