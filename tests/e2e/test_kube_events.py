"""Events that the Kubernetes client sends with the example's roles, against a real API server."""
import rig
from kube_support import Driver, unique


def emit(driver, name, message="held"):
    driver.send("event", kind="PersistentVolume", name=name, warning=True, reason="Held", message=message)


def wait_count(cluster, name, count):
    rig.wait_for(lambda: [event["count"] for event in cluster.events(name)] == [count], f"a count of {count}")
    return cluster.events(name)[0]


def test_a_repeat_raises_the_count_even_after_expiry(cluster):
    name = unique("pv")
    with Driver(cluster.kubeconfig()) as driver:
        for count in 1, 2:
            emit(driver, name, "x" + "é" * 2000)
            event = wait_count(cluster, name, count)
        assert (event["type"], event["reason"], event["message"]) == ("Warning", "Held", "x" + "é" * 511)
        assert event["source"] == {"component": "kube-driver", "host": "some-node"}
        cluster.delete("event", event["metadata"]["name"])
        emit(driver, name, "x" + "é" * 2000)
        wait_count(cluster, name, 3)


def test_events_wait_for_the_server(cluster):
    name = unique("pv")
    with cluster.proxy() as proxy, Driver(cluster.kubeconfig(url=proxy.url)) as driver:
        proxy.cut()
        for _ in range(3):
            emit(driver, name)
        rig.wait_for(driver.attempts, "an attempt to fail")
        proxy.restore()
        wait_count(cluster, name, 3)
