"""What the Kubernetes client makes of overload and of broken answers, which a scripted server gives."""
import pytest

from kube_support import PVS, Driver, Scripted, in_turn, says


def item(name, version):
    return {"metadata": {"name": name, "resourceVersion": str(version)}}


def page(version, *items, more=None):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def event(kind, name, version):
    return {"type": kind, "object": item(name, version)}


def stays_open(*events):
    def script(exchange):
        exchange.answer(*events)
        exchange.hang()

    return script


def test_retry_after_is_obeyed():
    with Scripted(in_turn(says(status=429, headers={"Retry-After": "1"}), says(item("a", 1)))) as server:
        with Driver(server.kubeconfig) as driver:
            assert driver.ok("create", **PVS, body=item("a", 0)) == item("a", 1)
        first, second = server.seen
        assert second.time - first.time >= 1 and second.body == first.body


@pytest.mark.parametrize("script, code, cause", [
    (says({"message": "busy"}, status=429, headers={"Retry-After": "86400"}), 429, "busy (HTTP 429)"),
    (says(b"<html>Bad gateway</html>", status=502), 502, "the API server refused (HTTP 502)"),
    (says(status=307, headers={"Location": "/elsewhere"}), 307, "(HTTP 307)"),
    (says(b'{"metadata":'), 0, "cut short"),
    (says(b" " * (9 << 20)), 0, "more than 8388608 bytes"),
    (lambda exchange: None, 0, "Empty reply"),
])
def test_a_delete_that_failed_is_not_repeated(script, code, cause):
    with Scripted(script) as server, Driver(server.kubeconfig) as driver:
        line = driver.call("delete", **PVS, name="a", uid="u")
        assert line["code"] == code and cause in line["error"]
        assert len(server.seen) == 1


@pytest.mark.parametrize("script, cause", [
    (says(b'{"metadata": {"resourceVersion": "1"}, "items": [{}'), "cut short"),
    (says({"items": []}), "no resourceVersion"),
    (says(page(1, more="again")), "repeats a page"),
    (in_turn(says(page(1, more="next")), says({"message": "too old"}, status=410)), "too old"),
])
def test_part_of_a_list_is_not_a_list(script, cause):
    with Scripted(script) as server, Driver(server.kubeconfig) as driver:
        assert cause in driver.call("list", **PVS)["error"]


@pytest.mark.parametrize("ending, reported", [
    (says({"message": "too old"}, status=410), False),
    (stays_open({"type": "ERROR", "object": {"code": 410, "message": "too old"}}), False),
    (stays_open(b"nonsense"), True),
    (stays_open(event("RENAMED", "a", 2)), True),
])
def test_a_watch_that_cannot_resume_lists_again(ending, reported):
    script = in_turn(ending, says(page(7, item("a", 6))), stays_open(event("DELETED", "a", 8)))
    with Scripted(script) as server, Driver(server.kubeconfig) as driver:
        job = driver.send("watch", **PVS, version="1")
        driver.wait(job, "deleted")
        assert driver.story(job) == ["listing", "listed a", "synced", "deleted a"]
        assert [seen.query.get("resourceVersion") for seen in server.seen] == ["1", None, "7"]
        assert bool(driver.lines(job, "failed")) == reported


def test_events_older_than_the_list_are_dropped_except_a_deletion():
    late = [event("MODIFIED", "a", 3), event("DELETED", "b", 4), event("MODIFIED", "a", 8)]
    script = in_turn(says(status=500), says(), says(page(7, item("a", 6))), stays_open(*late))
    with Scripted(script) as server, Driver(server.kubeconfig) as driver:
        job = driver.send("watch", **PVS, version="1")
        assert driver.wait(job, "changed")["object"] == item("a", 8)
        assert driver.story(job) == ["listing", "listed a", "synced", "deleted b", "changed a"]


def test_bookmarks_that_stop_end_the_connection():
    def script(exchange):
        if "watch" in exchange.query:
            stays_open(event("BOOKMARK", "", 5))(exchange)
        else:
            exchange.answer({})

    with Scripted(script) as server, Driver(server.kubeconfig, silence_ms=100) as driver:
        job = driver.send("watch", **PVS, version="1")
        assert "went silent" in driver.wait(job, "failed")["error"]


def test_a_failing_watch_backs_off():
    with Scripted(says(status=503)) as server, Driver(server.kubeconfig) as driver:
        driver.wait(driver.send("watch", **PVS), "failed", 6)
        times = [seen.time for seen in server.seen[:6]]
    for failures, (before, after) in enumerate(zip(times, times[1:])):
        assert after - before >= 0.045 * 2 ** failures
