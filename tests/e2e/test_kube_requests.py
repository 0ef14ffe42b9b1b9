"""Requests and lists of the Kubernetes client, against a real API server."""
import http.client
import ssl

import pytest

import rig
from kube_support import MAPS, PVS, Driver, admin, config_map, unique, volume


@pytest.fixture
def driver(cluster):
    with Driver(cluster.admin_kubeconfig) as started:
        yield started


def test_life_of_an_object(cluster, driver):
    name = unique("map")
    made = driver.ok("create", **MAPS, body=config_map(name, text="é\n\"ü\""))
    assert cluster.get("configmap", name)["data"] == {"text": "é\n\"ü\""}
    assert driver.ok("get", **MAPS, name=name) == made
    driver.ok("update", **MAPS, name=name, body={**made, "data": {"a": "1"}})
    assert driver.call("update", **MAPS, name=name, body=made)["code"] == 409
    assert driver.ok("patch", **MAPS, name=name, body={"data": {"b": "2"}})["data"] == {"a": "1", "b": "2"}
    driver.ok("delete", **MAPS, name=name)
    missing = driver.call("get", **MAPS, name=name)
    assert (missing["code"], missing["error"]) == (404, f'configmaps "{name}" not found (HTTP 404)')
    assert driver.attempts() == [201, 200, 200, 409, 200, 200, 404]


def test_delete_needs_its_preconditions(cluster, driver):
    name = unique("map")
    old = cluster.create(config_map(name))["metadata"]
    new = cluster.patch("configmap", name, {"data": {"a": "1"}})["metadata"]
    assert driver.call("delete", **MAPS, name=name, uid="another")["code"] == 409
    stale = driver.call("delete", **MAPS, name=name, uid=old["uid"], version=old["resourceVersion"])
    assert stale["code"] == 409 and "ResourceVersion in the precondition" in stale["error"]
    assert cluster.get("configmap", name)
    driver.ok("delete", **MAPS, name=name, uid=new["uid"], version=new["resourceVersion"],
              propagation="Background")
    assert not cluster.get("configmap", name)


def test_names_stay_names(cluster, driver):
    name = unique("map")
    cluster.create(config_map(name))
    for odd in "", ".", "..", f"x/../{name}":
        assert driver.call("delete", **MAPS, name=odd)["code"] == 400
    assert not driver.attempts()
    for odd in f"{name}?x=1", f"{name}#x", f"{name} é\r\n":
        assert driver.call("delete", **MAPS, name=odd)["code"] == 404
    for odd in f"{name},metadata.namespace=default", f"{name}&x=y", f"{name}\\":
        assert driver.ok("list", **MAPS, name=odd)["items"] == 0
    assert driver.ok("list", **MAPS, name=name)["items"] == 1


def test_a_burst_of_creates_and_the_pages_of_their_list(cluster):
    group = unique("burst")
    names = [f"{group}-{i:04}" for i in range(1001)]
    with cluster.proxy() as proxy, Driver(cluster.kubeconfig(admin(cluster), proxy.url)) as driver:
        jobs = [driver.send("create", **MAPS, body=config_map(name, group)) for name in names]
        assert [driver.wait(job)["object"]["metadata"]["name"] for job in jobs] == names
        job = driver.send("list", **MAPS, labels=f"group in ({group})")
        assert driver.wait(job)["object"]["version"].isdigit()
        assert [line["object"]["metadata"]["name"] for line in driver.lines(job, "listed")] == names
        assert driver.attempts("list").count(200) == 3
        assert proxy.connections == 1


def test_large_objects_side_by_side(driver):
    group = unique("large")
    texts = [str(i) * 900_000 for i in range(6)]
    jobs = [driver.send("create", **MAPS, body=config_map(f"{group}-{i}", group, text=text))
            for i, text in enumerate(texts)]
    assert [driver.wait(job)["object"]["data"]["text"] for job in jobs] == texts
    jobs = [driver.send("list", **MAPS, labels=f"group={group}", quiet=True) for _ in range(4)]
    assert [driver.wait(job)["object"]["items"] for job in jobs] == [6] * 4
    for i in range(6):
        driver.ok("delete", **MAPS, name=f"{group}-{i}")


def test_the_roles_of_the_example(cluster):
    name = unique("pv")
    with Driver(cluster.kubeconfig()) as driver:
        made = driver.ok("create", **PVS, body=volume(name))
        refused = driver.call("patch", **PVS, name=name, body={})
        assert refused["code"] == 403 and "cannot patch resource" in refused["error"]
        driver.ok("delete", **PVS, name=name, uid=made["metadata"]["uid"])


def test_a_silent_connection_is_not_used_again(cluster):
    with cluster.proxy() as proxy, Driver(cluster.kubeconfig(url=proxy.url)) as driver:
        driver.ok("list", **PVS, name="none")
        proxy.silence()
        proxy.restore()
        driver.send("timing", request_ms=500)
        lost = driver.call("get", **PVS, name="none")
        assert lost["code"] == 0 and "did not answer" in lost["error"]
        driver.send("timing", request_ms=30000)
        assert driver.call("get", **PVS, name="none")["code"] == 404
        assert proxy.connections == 2


def test_a_server_that_is_away(cluster):
    with cluster.proxy() as proxy, Driver(cluster.kubeconfig(url=proxy.url)) as driver:
        driver.ok("list", **PVS, name="none")
        proxy.cut()
        lost = [driver.wait(job) for job in [driver.send("get", **PVS, name="none") for _ in range(50)]]
        assert {line["code"] for line in lost} == {0}
        assert f"cannot connect to 127.0.0.1:{proxy.port}: Connection refused" in lost[-1]["error"]
        proxy.restore()
        assert driver.call("get", **PVS, name="none")["code"] == 404


@pytest.mark.parametrize("callback", ["listed", "done"])
def test_a_callback_may_free_the_client(cluster, callback):
    with Driver(cluster.admin_kubeconfig) as driver:
        driver.watch(resource="namespaces")
        job = driver.send("list", resource="namespaces", on={callback: {"op": "quit"}})
        rig.wait_for(lambda: driver.process.poll() is not None, "the driver to quit")
    assert driver.lines(job)[-1]["what"] == callback and len(driver.lines(job, callback)) == 1


def test_a_throttled_request_gets_through_in_the_end(cluster):
    name = unique("narrow")
    cert, key = cluster.authority.issue(name, f"/CN={name}")
    flow = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": name}}
    cluster.create({**flow, "kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": {
        "nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}}})
    cluster.create({**flow, "kind": "FlowSchema", "spec": {
        "priorityLevelConfiguration": {"name": name}, "matchingPrecedence": 10,
        "rules": [{"subjects": [{"kind": "User", "user": {"name": name}}], "resourceRules": [
            {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}]}]}})
    tls = ssl.create_default_context(cafile=cluster.ca)
    tls.load_cert_chain(cert, key)
    other = http.client.HTTPSConnection("127.0.0.1", cluster.port, context=tls)
    with Driver(cluster.kubeconfig({"client-certificate": str(cert), "client-key": str(key)})) as driver:
        def throttled():
            # This level serves one request at a time, and a request whose body has not come is that one.
            other.close()
            other.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews",
                          headers={"Content-Type": "application/json", "Content-Length": "2"})
            job = driver.send("get", **PVS, name="none")
            rig.wait_for(lambda: driver.lines(job) or 429 in driver.attempts(), "an answer")
            return 429 in driver.attempts() and job

        job = rig.wait_for(throttled, "the server to throttle us")
        other.close()
        assert driver.wait(job)["code"] == 403
    cluster.delete("flowschema", name)
    cluster.delete("prioritylevelconfiguration", name)


def test_a_list_of_any_size_ends_without_further_traffic(cluster):
    """Beside watches, libcurl 7.88 misses the end of a stream whose last frame overflows its 16 KiB."""
    group = unique("group")
    for index in range(6):
        cluster.create(config_map(f"{group}-{index}", group, text="x" * 2000))
    with cluster.proxy() as proxy, Driver(cluster.kubeconfig(admin(cluster), proxy.url)) as driver:
        for index in range(3):
            driver.wait(driver.send("watch", **MAPS, labels=f"group={group}-{index}"), "synced")
        proxy.lag = 0.003
        for size in range(2500, 4500, 20):
            cluster.patch("configmap", f"{group}-0", {"data": {"text": "x" * size}})
            job = driver.send("list", **MAPS, labels=f"group={group}")
            # The next bookmark, within a minute, would end it too.
            rig.wait_for(lambda: driver.lines(job, "done"), f"the list {size}", timeout=20, interval=0.005)
            assert len(driver.lines(job)) == 7 and "error" not in driver.lines(job)[-1]
