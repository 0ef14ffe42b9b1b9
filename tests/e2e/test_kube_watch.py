"""Watches of the Kubernetes client, against a real API server."""
import re

import pytest

import rig
from kube_support import MAPS, PVS, Driver, admin, config_map, unique, volume


@pytest.fixture
def proxy(cluster):
    with cluster.proxy() as started:
        yield started


@pytest.fixture
def driver(cluster, proxy):
    with Driver(cluster.kubeconfig(admin(cluster), proxy.url)) as started:
        yield started


@pytest.fixture
def group():
    return unique("group")


def test_list_then_events(cluster, driver, group):
    cluster.create(config_map(f"{group}-a", group))
    job = driver.watch(**MAPS, labels=f"group={group}")
    cluster.create(config_map(f"{group}-other"))
    cluster.patch("configmap", f"{group}-a", {"data": {"state": "last"}})
    cluster.delete("configmap", f"{group}-a")
    assert driver.wait(job, "deleted")["object"]["data"] == {"state": "last"}
    assert driver.story(job) == \
        ["listing", f"listed {group}-a", "synced", f"changed {group}-a", f"deleted {group}-a"]


def test_a_timeout_resumes_without_a_list(cluster, driver, group):
    version = cluster.create(config_map(group))["metadata"]["resourceVersion"]
    driver.send("timing", watch_ms=1000)
    job = driver.watch(**MAPS, name=group, version=version)
    for turn in 1, 2:
        cluster.patch("configmap", group, {"data": {"turn": str(turn)}})
        driver.wait(job, "changed", turn)
        opened = len(driver.attempts("watch"))
        rig.wait_for(lambda: len(driver.attempts("watch")) > opened, "the next request")
    assert [line["what"] for line in driver.lines(job)] == ["changed", "changed"]


def test_a_bookmark_moves_the_version_on(cluster, group):
    """The server sends one shortly before the timeout of a watch."""
    token = cluster.new_token()

    def versions():
        return [int(re.search(r"resourceVersion=(\d+)", request["requestURI"])[1])
                for request in cluster.requests(token) if request["verb"] == "watch"]

    with Driver(cluster.kubeconfig({"token": token}), watch_ms=4000) as driver:
        job = driver.watch(**PVS, name="none")
        unseen = int(cluster.create(volume(group))["metadata"]["resourceVersion"])
        rig.wait_for(lambda: max(versions(), default=0) >= unseen, "a watch from a later version")
        assert [line["what"] for line in driver.lines(job)] == ["listing", "synced"]
    cluster.delete("pv", group)


def test_a_restart_of_the_server(cluster, driver, group):
    old = cluster.create(config_map(group))["metadata"]["resourceVersion"]
    running = driver.watch(**MAPS, name=group)
    cluster.create(config_map(f"{group}-later"))
    cluster.stop_apiserver()
    driver.wait(running, "failed", 2)
    cluster.start_apiserver()
    driver.wait(running, "synced", 2)
    # The new server has no history, so it answers this one with a 410.
    job = driver.send("watch", **MAPS, name=group, version=old)
    driver.wait(job, "synced")
    cluster.delete("configmap", group)
    driver.wait(job, "deleted")
    assert driver.story(job) == ["listing", f"listed {group}", "synced", f"deleted {group}"]
    assert not driver.lines(job, "failed")
    driver.wait(running, "deleted")
    assert driver.story(running) == ["listing", f"listed {group}", "synced", *driver.story(job)]


@pytest.mark.parametrize("outage", ["cut", "silence"])
def test_what_was_missed_is_replayed_before_the_list(cluster, proxy, driver, group, outage):
    for name in "ab":
        cluster.create(config_map(f"{group}-{name}", group))
    driver.send("timing", silence_ms=500)
    job = driver.watch(**MAPS, labels=f"group={group}")
    driver.send("timing", request_ms=1000)
    getattr(proxy, outage)()
    cluster.patch("configmap", f"{group}-a", {"data": {"state": "last"}})
    cluster.delete("configmap", f"{group}-a")
    assert driver.wait(job, "failed")["code"] == 0
    driver.send("timing", request_ms=30000)
    proxy.restore()
    driver.wait(job, "synced", 2)
    cluster.delete("configmap", f"{group}-b")
    driver.wait(job, "deleted", 2)
    assert driver.story(job)[4:] == [f"changed {group}-a", f"deleted {group}-a",
                                     "listing", f"listed {group}-b", "synced", f"deleted {group}-b"]
    assert driver.lines(job, "deleted")[0]["object"]["data"] == {"state": "last"}


def test_a_quiet_connection_is_tested_and_kept(cluster, proxy, driver, group):
    driver.send("timing", silence_ms=200)
    job = driver.watch(**MAPS, name=group)
    rig.wait_for(lambda: driver.attempts("get").count(200) >= 3, "three probes")
    assert [line["what"] for line in driver.lines(job)] == ["listing", "synced"]
    assert proxy.connections == 1


@pytest.mark.slow
def test_etcd_restored_from_a_backup(cluster, driver, group):
    cluster.create(config_map(f"{group}-old", group))
    backup = cluster.snapshot()
    job = driver.watch(**MAPS, labels=f"group={group}")
    cluster.create(config_map(f"{group}-lost", group))
    for turn in range(300):  # So that the restored cluster stays behind our version.
        cluster.patch("configmap", f"{group}-lost", {"data": {"turn": str(turn)}})
    reached = int(driver.wait(job, "changed", 301)["object"]["metadata"]["resourceVersion"])
    cluster.restore(backup)
    driver.wait(job, "synced", 2)
    assert int(cluster.create(config_map(f"{group}-new", group))["metadata"]["resourceVersion"]) < reached
    driver.wait(job, "changed", 302)
    assert driver.story(job)[-4:] == ["listing", f"listed {group}-old", "synced", f"changed {group}-new"]
    assert driver.lines(job, "failed")


@pytest.mark.slow
def test_hundreds_of_watches(cluster, proxy, driver, group):
    names = [f"{group}-{i}" for i in range(300)]
    jobs = [driver.send("watch", **MAPS, name=name) for name in names]
    rig.wait_for(lambda: driver.attempts("watch").count(200) == len(names), "every watch to open")
    for name in names:
        driver.send("create", **MAPS, body=config_map(name, text="x" * 20000))
    assert [driver.wait(job, "changed")["object"]["metadata"]["name"] for job in jobs] == names
    assert not any(driver.lines(job, "failed") for job in jobs)
    assert proxy.connections <= 4  # The server allows 100 streams on each.

    proxy.cut()
    proxy.restore()
    for job in jobs:
        driver.wait(job, "synced", 2)
    for name in names:
        driver.send("delete", **MAPS, name=name)
    assert [driver.wait(job, "deleted")["object"]["metadata"]["name"] for job in jobs] == names


def test_ending_watches_leaves_the_others_alone(cluster, proxy, driver, group):
    kept = driver.watch(**MAPS, name=group)
    for _ in range(120):
        driver.send("unwatch", watch=driver.watch(**MAPS, name=group))
    cluster.create(config_map(group))
    driver.wait(kept, "changed")
    assert [line["what"] for line in driver.lines(kept)] == ["listing", "synced", "changed"]
    assert proxy.connections == 1


@pytest.mark.parametrize("callback", ["listing", "listed", "synced", "changed", "failed"])
def test_a_handler_may_free_its_watch(cluster, proxy, driver, group, callback):
    for name in "ab":
        cluster.create(config_map(f"{group}-{name}", group))
    witness = driver.watch(**MAPS, labels=f"group={group}")
    job = driver.send("watch", id="doomed", **MAPS, labels=f"group={group}",
                      on={callback: {"op": "unwatch", "watch": "doomed"}})
    driver.wait(job, callback if callback.startswith("list") else "synced")
    for name in "cd":
        cluster.create(config_map(f"{group}-{name}", group))
    if callback == "failed":
        driver.wait(job, "changed", 2)
        proxy.cut()
        proxy.restore()
    driver.wait(job, callback)
    cluster.delete("configmap", f"{group}-a")
    driver.wait(witness, "deleted")
    assert driver.lines(job)[-1]["what"] == callback and len(driver.lines(job, callback)) == 1


def test_a_handler_may_start_a_request(cluster, driver, group):
    driver.watch(**MAPS, name=group, on={"changed": {"op": "delete", "id": "inner", **MAPS, "name": group}})
    cluster.create(config_map(group))
    assert "error" not in driver.wait("inner")
    assert not cluster.get("configmap", group)
