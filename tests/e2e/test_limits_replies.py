"""Replies of the Kubernetes and storage APIs, at their limits and far past them."""
import itertools
import json

import pytest

from kube_support import Scripted, says, write_kubeconfig
from limits_support import MIB, cap, capped_agent, run_capped
from rig import faults
from rig.csi import CsiError
from rig.hetzner.site import Site as Hetzner
from rig.proxmox.site import Site as Proxmox
from rig.truenas import rpc
from truenas_support import on

NODE = {"metadata": {"name": "n", "uid": "u", "labels": {"kubernetes.io/hostname": "n"}}}
EMPTY = {"metadata": {"resourceVersion": "1"}, "items": []}
ITEMS = b'{"metadata": {"resourceVersion": "1"}, "items": ['
TOO_DEEP = "nested too deep: the limit is 64"
TOO_MANY_OBJECTS, TOO_MANY_VALUES = "more than 400000 objects and arrays", "more than 2000000 values"


def filled(item, size):
    """An object of just under that size, with a list of the item."""
    return b'{"a":[' + (item + b",") * ((size - 100) // (len(item) + 1) - 1) + item + b"]}"


def nested(depth):
    return b'{"a":' * (depth - 1) + b"{}" + b"}" * (depth - 1)


# Kubernetes

def endless(start, filler):
    def script(exchange):
        exchange.wfile.write(b"HTTP/1.0 200 OK\r\n" + start)
        while True:
            exchange.wfile.write(filler * (65536 // len(filler)))

    return script


def endless_pages(exchange):
    token = str(len(exchange.server.seen))
    exchange.answer({"metadata": {"resourceVersion": "1", "continue": token}, "items": []})


def api_server(get=says(NODE), listing=says(EMPTY), watch=lambda exchange: exchange.hang()):
    def script(exchange):
        if "/persistentvolumes" not in exchange.path:
            return (get if "/nodes/n" in exchange.path else says({}))(exchange)
        return (watch if "watch" in exchange.query else listing)(exchange)

    return Scripted(script)


ANSWERS = {
    "endless body": ("get", endless(b"\r\n", b" "), "an answer of more than 8388608 bytes"),
    "endless header": ("get", endless(b"A: ", b"a"), "a header of more than 102400 bytes"),
    "endless headers": ("get", endless(b"", b"A: a\r\n"), "Too large response headers"),
    "objects": ("get", lambda exchange: exchange.answer(filled(b"{}", 8 * MIB)), TOO_MANY_OBJECTS),
    "endless item": ("listing", endless(b"\r\n" + ITEMS + b'{"a":', b"["), "larger than 8388608 bytes"),
    "deep item": ("listing", says(ITEMS, nested(50_000), b"]}"), TOO_DEEP),
    "endless pages": ("listing", endless_pages, "the list has more than 2000 pages"),
    "endless event": ("watch", endless(b'\r\n{"a":"', b"a"), "larger than 8388608 bytes"),
    "values in an event": ("watch", lambda exchange: exchange.answer(filled(b"0", 8 * MIB)), TOO_MANY_VALUES),
}


@pytest.mark.parametrize("request_kind, script, message", ANSWERS.values(), ids=ANSWERS)
def test_the_agent_outlives_an_answer_past_a_limit(request_kind, script, message):
    with api_server(**{request_kind: script}) as server, \
            capped_agent("--kubeconfig", server.kubeconfig) as agent:
        agent.wait_log(message)


@pytest.mark.slow
def test_a_list_of_the_largest_objects_need_not_fit_in_memory():
    item = filled(b'"' + b"x" * 1000 + b'"', 8 * MIB)
    with api_server(listing=says(ITEMS, *[item, b","] * 25, nested(64), b"]}")) as server, \
            capped_agent("--kubeconfig", server.kubeconfig) as agent:
        agent.wait_for(lambda: any("watch" in seen.query for seen in server.seen), "a watch after the list")
        assert "cannot list PVs" not in agent.logs()


def test_the_agent_outlives_a_plugin_that_never_stops_writing():
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "yes", "interactiveMode": "Never"}
    with capped_agent("--kubeconfig", write_kubeconfig({"server": "https://127.0.0.1:1"},
                                                       {"exec": plugin})) as agent:
        agent.wait_log("exec plugin yes: it wrote more than 1048576 bytes")


# Storage

def bad_bodies(limit):
    yield b" " * (2 * limit), f"larger than {limit} bytes"
    yield nested(50_000), TOO_DEEP
    yield filled(b"{}", limit), TOO_MANY_OBJECTS
    yield filled(b"0", limit), TOO_MANY_VALUES


def refusal(controller):
    with pytest.raises(CsiError) as caught:
        controller.call("ListVolumes")
    assert caught.value.code == "UNAVAILABLE"
    return caught.value.message


@pytest.mark.parametrize("kind, limit", [(Hetzner, 4 * MIB), (Proxmox, 32 * MIB)], ids=["hetzner", "proxmox"])
def test_a_controller_outlives_replies_past_the_limits(csi_controller, kind, limit):
    with kind() as site:
        controller = cap(csi_controller(site.backend, plain=True, **site.controller_options))
        for body, message in bad_bodies(limit):
            site.faults.at(1, faults.refuse(faults.Reply(200, body)), times=1000)
            assert message in refusal(controller)
            site.faults.clear()
        assert controller.code("ListVolumes") == "OK"


def test_hetzners_pages_have_an_end(csi_controller):
    with Hetzner() as site:
        controller = cap(csi_controller(site.backend, plain=True, **site.controller_options))
        page = {"volumes": [], "meta": {"pagination": {"next_page": 1 << 30}}}
        site.faults.on("GET", "/volumes", faults.refuse(faults.Reply(200, page)), times=1 << 30)
        assert "more than 10000 volumes" in refusal(controller)
        assert len(site.faults.struck) == 200


def truenas_list(truenas, **options):
    done = run_capped("truenas", "list", "--json", "--backend-config", truenas.config(), **options)
    return json.loads(done.stdout)


def test_truenas_replies_past_the_limits(truenas):
    for body, message in bad_bodies(32 * MIB):
        truenas.before = lambda call: body if call.method == "pool.dataset.query" else None
        result = truenas_list(truenas, status=1, memory=256 * MIB)
        assert result["error"] == "bad_reply" and message in result["message"]


@on("25.10")
@pytest.mark.parametrize("first, repeated", [
    (b"", rpc.frame(rpc.PING, bytes(125))),
    (b"", rpc.frame(rpc.TEXT, b'{"method": "collection_update"}')),
    (rpc.frame(rpc.TEXT, b"[", last=False), rpc.frame(rpc.CONTINUATION, b" ", last=False)),
], ids=["pings", "notifications", "fragments"])
def test_a_websocket_that_never_comes_to_the_reply(truenas, monkeypatch, first, repeated):
    def send(connection, reply):
        for data in itertools.chain([first], itertools.repeat(repeated * 1000)):
            connection.writer.write(data)

    monkeypatch.setattr(rpc.Connection, "send", send)
    assert "more than 65536 WebSocket frames" in truenas_list(truenas, status=1)["message"]


@pytest.mark.release
@on("25.10")
def test_a_reply_with_thousands_of_datasets_is_within_the_limits(truenas):
    """TrueNAS gives about 40 properties of each dataset, in this form."""
    properties = {f"property{i}": {"parsed": 16384, "rawvalue": "16384", "value": "16K", "source": "DEFAULT",
                                   "source_info": None} for i in range(40)}
    row = {"id": "other/a", "type": "VOLUME", **properties}
    rows = [row] * (32 * MIB // (len(json.dumps(row)) + 2) - 1)
    truenas.before = lambda call: rows if "^" in str(call.params) else None
    assert len(rows) > 7000 and truenas_list(truenas, memory=640 * MIB)["volumes"] == []
    assert any(truenas.before(call) for call in truenas.calls)
