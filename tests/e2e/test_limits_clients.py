"""Clients of the HTTP port, the control socket and the CSI socket that are too many, too slow or too large.

They all come from one address, as behind a NAT.
"""
import contextlib
import json
import socket

import pytest

from http2 import Connection, framed
from limits_support import MIB, cap, capped_agent, run_capped
from rig.hetzner.site import Site
from rig.waiting import DEADLINE

SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"
PROBE, CREATE = "/csi.v1.Identity/Probe", "/csi.v1.Controller/CreateVolume"
INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNAVAILABLE = 3, 8, 14


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def warden(tmp_path):
    with capped_agent("--standalone", directories=[tmp_path]) as agent:
        yield agent


@pytest.fixture
def controller(csi_controller):
    with Site() as site:
        yield cap(csi_controller(site.backend, plain=True, **site.controller_options))


def dial(stack, server):
    return stack.enter_context(socket.create_connection(("127.0.0.1", server.port), DEADLINE))


def send_until_refused(client, start, filler):
    """Returns what the server said."""
    with pytest.raises(ConnectionError):
        client.sendall(start)
        for _ in range(1024):
            client.sendall(filler * (MIB // len(filler)))
    return client.recv(4096)


# HTTP

@pytest.mark.parametrize("said", [b"", b"GET /metrics HTTP/1.1\r\nHo", SCRAPE, SCRAPE * 20],
                         ids=["silent", "slow", "idle", "not reading"])
def test_metrics_are_served_while_stalled_clients_keep_coming(warden, stack, said):
    for _ in range(3):
        scraper = dial(stack, warden)
        for _ in range(200):
            dial(stack, warden).sendall(said)
        assert warden.http("/healthz").status == 200
        scraper.sendall(SCRAPE.replace(b"1.1", b"1.0"))
        answer = stack.enter_context(scraper.makefile("rb")).read()
        assert answer.startswith(b"HTTP/1.1 200") and b"diskwarden_build_info" in answer
        assert warden.metrics().value("process_open_fds") < 128


@pytest.mark.parametrize("start, filler, status", [
    (b"GET /", b"a", b"414"),
    (b"GET /metrics HTTP/1.1\r\nA: ", b"a", b"431"),
    (b"GET /metrics HTTP/1.1\r\n", b"A: a\r\n", b"431"),
    (b"GET /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999999\r\n\r\n", b"a", b"413"),
    (b"GET /metrics HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\na\r\n", b"413"),
], ids=["path", "header", "headers", "body", "chunks"])
def test_an_endless_request_is_cut_off(warden, stack, start, filler, status):
    assert send_until_refused(dial(stack, warden), start, filler).startswith(b"HTTP/1.1 " + status)


# The control socket

def test_the_control_socket_refuses_too_much_and_too_many(warden, stack, tmp_path):
    def connect():
        client = stack.enter_context(socket.socket(socket.AF_UNIX))
        with contextlib.chdir(tmp_path / ".diskwarden"):
            client.connect("control.sock")
        client.settimeout(DEADLINE)
        return client

    warden.wait_for((tmp_path / ".diskwarden/control.sock").exists, "the control socket")
    answer = json.loads(send_until_refused(connect(), b"", b"["))
    assert answer["error"]["message"] == "the request is too large"
    for _ in range(200):
        connect()
    assert "too many commands" in run_capped("list", "--config", warden.config, status=1).stderr
    assert warden.metrics().value("process_open_fds") < 128
    stack.close()
    warden.wait_for(lambda: run_capped("list", "--config", warden.config, status=None).returncode == 0,
                    "a command to be served")


# gRPC

def field(number, value):
    head, length = bytes([number << 3 | 2]), len(value)
    while length > 127:
        head, length = head + bytes([length & 127 | 128]), length >> 7
    return head + bytes([length]) + value


def test_the_fields_of_a_message_are_counted_before_it_is_unpacked(controller):
    requirements = 7
    with Connection(controller.socket) as wire:
        for message in (field(requirements, field(1, b"")) * (MIB // 4),
                        field(requirements, field(1, b"") * (MIB // 2 - 2))):
            answer = wire.call(CREATE, framed(message))
            assert answer.status == RESOURCE_EXHAUSTED and "more than 20000 fields" in answer.message
        answer = wire.call(CREATE, framed(field(requirements, field(1, b"")) * 10_000))
        assert answer.status == INVALID_ARGUMENT and "name is missing" in answer.message


def test_nesting_in_an_unknown_field_is_not_followed(controller):
    message = b""
    for _ in range(10_000):
        message = field(15, message)
    with Connection(controller.socket) as wire:
        assert wire.call(PROBE, framed(message)).status == 0


def test_stalled_requests_of_all_connections_share_a_limit(controller, stack):
    wires = [stack.enter_context(Connection(controller.socket)) for _ in range(24)]
    for wire in wires:
        wire.write(wire.begin(PROBE), framed(bytes(MIB - 1000))[:-1], end=False)
        wire.ping()
    assert [wire.streams[1].ended for wire in wires] == [False] * 16 + [True] * 8
    assert wires[-1].streams[1].status == UNAVAILABLE and "all clients" in wires[-1].streams[1].message
    assert controller.code("Probe") == "OK" and controller.http("/metrics").status == 200
    stack.close()
    with Connection(controller.socket) as wire:
        controller.wait_for(lambda: wire.call(PROBE, framed(field(15, bytes(MIB - 4)))).status == 0,
                            "room for the largest message")
