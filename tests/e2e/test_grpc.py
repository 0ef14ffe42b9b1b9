"""The gRPC server, as the controller has it, under grpcio and under frames made by hand."""
import contextlib
import os
import random
import resource
import select
import signal
import stat
import struct
from pathlib import Path

import grpc
import pytest

import rig
from controller_support import holding, order
from http2 import (CONTINUATION, DATA, END_STREAM, GOAWAY, HEADERS, PREFACE, RST_STREAM, SETTINGS, WINDOW,
                   WINDOW_UPDATE, Connection, frame, framed)
from rig.csi import Controller, CsiError, capability
from rig.csi.descriptors import method
from rig.hetzner.site import Site

PROBE, READY = "/csi.v1.Identity/Probe", framed(b"\n\x02\x08\x01")
INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE = 3, 8, 12, 13, 14
MAX_MESSAGE, MAX_STREAMS, MAX_CONNECTIONS, MAX_CALLS = 1 << 20, 256, 256, 256


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        yield site


@pytest.fixture(scope="module")
def server(site):
    with Controller(site.backend, **site.controller_options) as controller:
        yield controller


@pytest.fixture
def wire(server):
    with Connection(server.socket) as connection:
        yield connection


@pytest.fixture(scope="module")
def volume(site, server):
    return server.call("CreateVolume", **order(site))["volume"]["volume_id"]


def request(name, /, **fields):
    """The path and the body of a call."""
    path, kind, _ = method(name)
    return path, framed(kind(**fields).SerializeToString())


def echo(volume, size):
    """A request whose reply holds that many bytes of it."""
    return {"volume_id": volume, "volume_capabilities": [capability(mount_flags=["x" * size])]}


def run_another(site, path, status):
    return rig.run_binary("diskwarden", "controller", "--backend", "hetzner", "--endpoint", f"unix://{path}",
                          env=site.env, status=status).stderr


# The socket

def test_the_socket_is_its_owners_alone_whatever_the_umask(site, csi_controller):
    before = os.umask(0)
    try:
        controller = csi_controller(site.backend, **site.controller_options)
    finally:
        os.umask(before)
    assert stat.filemode(controller.socket.stat().st_mode) == "srw-------"


def test_a_stale_socket_is_replaced_and_a_stop_removes_it(site, csi_controller):
    controller = csi_controller(site.backend, **site.controller_options)
    controller.kill()
    assert controller.socket.is_socket()
    assert controller.start().code("Probe") == "OK"
    controller.stop()
    assert not controller.socket.exists()


def test_a_live_socket_is_not_taken(site, server):
    assert "another process serves it" in run_another(site, server.socket, 1)
    assert server.code("Probe") == "OK"


def test_a_stop_leaves_a_successors_socket(site, csi_controller):
    old = csi_controller(site.backend, **site.controller_options)
    assert old.http("/ready").status == 200
    old.socket.unlink()
    new = csi_controller(site.backend, socket_path=old.socket, **site.controller_options)
    assert old.http("/ready").status == 500
    old.stop()
    assert new.code("Probe") == "OK"


def test_paths_that_cannot_be_a_socket(site):
    directory = rig.scratch("socket")
    (directory / "file").write_text("precious")
    assert "is not a socket" in run_another(site, directory / "file", 1)
    assert (directory / "file").read_text() == "precious"
    assert "at most 107 bytes" in run_another(site, directory / ("x" * 108), 1)
    assert "No such file or directory" in run_another(site, directory / "missing/csi.sock", 1)


# Calls

@pytest.mark.parametrize("changes", [
    {":authority": "/var/lib/kubelet/plugins/a/csi.sock"}, {":authority": ""}, {":authority": None},
    {"content-type": "application/grpc+proto", "grpc-timeout": "119999m", "grpc-accept-encoding": "gzip"}])
def test_the_headers_of_old_and_new_kubelets(wire, changes):
    answer = wire.call(PROBE, changes=changes)
    assert (answer.headers[":status"], answer.status, answer.body) == ("200", 0, READY)


def test_a_call_in_frames_and_writes_of_one_byte(server, volume):
    path, body = request("ControllerGetVolume", volume_id=volume)
    with Connection(server.socket, preface=b"") as wire:
        data = PREFACE + frame(SETTINGS) + wire.header_frames(path)
        data += b"".join(frame(DATA, 0, 1, bytes([byte])) for byte in body) + frame(DATA, END_STREAM, 1)
        for byte in data:
            wire.send(bytes([byte]))
        assert wire.answer(1).status == 0 and volume.encode() in wire.streams[1].body


@pytest.mark.parametrize("body, changes, status, words", [
    (b"", {}, INTERNAL, "no message"),
    (framed(b"\x08\x01")[:-1], {}, INTERNAL, "ends inside"),
    (framed() * 2, {}, INTERNAL, "more than one"),
    (framed(flag=1), {"grpc-encoding": "gzip"}, UNIMPLEMENTED, "compressed"),
    (framed(b"\xff"), {}, INVALID_ARGUMENT, "well-formed"),
    (framed(), {":method": "GET"}, INTERNAL, "POST"),
    (framed(), {"content-type": "application/grpc-web"}, INTERNAL, "application/grpc"),
    (framed(), {":path": None}, INTERNAL, "path"),
    (framed(), {":path": PROBE + "\0x"}, INTERNAL, "path"),
    (framed(), {":path": "/csi.v1.Node/NodeGetInfo"}, UNIMPLEMENTED, "NodeGetInfo"),
    (framed(), {":path": "/csi.v1.Controller/Probe"}, UNIMPLEMENTED, "Probe"),
    (framed(), {"padding": "x" * 20000}, RESOURCE_EXHAUSTED, "headers"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_bad_call_is_refused_and_the_connection_goes_on(wire, body, changes, status, words):
    answer = wire.call(PROBE, body, changes)
    assert answer.status == status and words in answer.message
    assert wire.call(PROBE).body == READY


def test_a_message_past_the_limit_is_refused_before_it_comes(wire):
    number = wire.begin(PROBE)
    wire.write(number, struct.pack(">BI", 0, MAX_MESSAGE + 1), end=False)
    assert wire.answer(number).status == RESOURCE_EXHAUSTED
    wire.until(lambda: wire.streams[number].reset == 0)


def test_large_messages_both_ways(server, volume):
    fields = echo(volume, MAX_MESSAGE - 100)
    confirmed = server.call("ValidateVolumeCapabilities", **fields)["confirmed"]
    assert confirmed["volume_capabilities"][0]["mount"]["mount_flags"] == ["x" * (MAX_MESSAGE - 100)]
    assert server.code("ValidateVolumeCapabilities", **echo(volume, MAX_MESSAGE)) == "RESOURCE_EXHAUSTED"


def sleeps(server):
    return Path(f"/proc/{server.pid}/stat").read_text().split()[2] == "S"


def test_a_reply_waits_for_the_clients_window(server, wire, volume):
    number = wire.start(*request("ValidateVolumeCapabilities", **echo(volume, 200_000)))
    wire.until(lambda: len(wire.streams[number].body) >= WINDOW)
    for stream in 0, number:
        wire.ping()
        server.wait_for(lambda: sleeps(server), "the server to sleep")
        assert len(wire.streams[number].body) == WINDOW
        wire.send(frame(WINDOW_UPDATE, 0, stream, struct.pack(">I", 1 << 20)))
    assert wire.answer(number).status == 0 and b"x" * 200_000 in wire.streams[number].body


def test_a_client_that_does_not_read_holds_up_no_other(server, wire, volume):
    wire.send(frame(SETTINGS, payload=struct.pack(">HI", 4, 1 << 30)) +
              frame(WINDOW_UPDATE, payload=struct.pack(">I", 1 << 30)))
    number = wire.start(*request("ValidateVolumeCapabilities", **echo(volume, 900_000)))
    wire.until(lambda: wire.streams[number].body)
    assert server.code("Probe") == "OK"
    server.wait_for(lambda: sleeps(server), "the server to sleep")
    assert wire.answer(number).status == 0 and b"x" * 900_000 in wire.streams[number].body


def test_an_errors_text_arrives_as_it_was_written(server):
    with pytest.raises(CsiError) as refusal:
        server.call("ControllerGetVolume", volume_id="100% 盘\r\n%41 ")
    assert refusal.value.code == "NOT_FOUND" and "100% 盘\r\n%41 " in refusal.value.message
    assert "\n%41" not in server.logs()


def test_an_errors_text_is_utf8_and_short(wire):
    assert wire.call(b"/a\xff").message.endswith("/a\ufffd")
    answer = wire.call("/" + "盘" * 3000)
    assert answer.message.endswith("盘") and len(answer.headers["grpc-message"]) <= 4096


def test_fields_of_a_later_csi_are_ignored(wire):
    assert wire.call(PROBE, framed(b"\xfa\x07\x02\xff\x00\x08\x01")).body == READY


def test_a_handle_is_not_cut_short_at_a_nul(site, server):
    handle = server.call("CreateVolume", **order(site, "pvc-nul"))["volume"]["volume_id"]
    assert server.code("DeleteVolume", volume_id=handle + "\0-other") == "INVALID_ARGUMENT"
    assert handle in site.volumes()


# Going away

@pytest.mark.parametrize("how", ["reset", "close", "deadline"])
def test_a_volume_stays_locked_after_its_client_has_gone(site, server, how):
    fields = order(site, f"pvc-{how}")
    with holding(site) as reached, Connection(server.socket) as wire:
        if how == "deadline":
            while server.code("CreateVolume", timeout=0.3, **fields) != "ABORTED":
                pass
        else:
            number = wire.start(*request("CreateVolume", **fields))
        reached()
        if how == "reset":
            wire.send(frame(RST_STREAM, 0, number, struct.pack(">I", 8)))
            assert wire.call(PROBE).body == READY
        elif how == "close":
            wire.__exit__()
        assert server.code("CreateVolume", **fields) == "ABORTED"
    server.wait_for(lambda: server.code("CreateVolume", **fields) == "OK", "the first call to end")
    assert sum(f"named pvc-{how}" in line for line in site.leftovers()) == 1


def test_a_stop_answers_running_calls_and_says_goodbye(site, csi_controller):
    controller = csi_controller(site.backend, **site.controller_options)
    with holding(site) as reached, Connection(controller.socket) as wire:
        number = wire.start(*request("ListVolumes"))
        wire.begin(PROBE)
        reached()
        controller.stop()
        wire.read_to_end()
    assert wire.streams[number].status == UNAVAILABLE and wire.frames[-1].type == GOAWAY


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
                                  PREFACE + frame(SETTINGS) + frame(HEADERS, 5, 1, b"\xff" * 9),
                                  PREFACE + frame(SETTINGS) + frame(CONTINUATION, 0, 1)], ids=len)
def test_what_is_not_http2_ends_its_connection(server, data):
    with Connection(server.socket, preface=data) as wire:
        wire.read_to_end()
    assert server.code("Probe") == "OK"


def test_damaged_conversations(server):
    """The sanitizers judge this one, when the server stops."""
    chance = random.Random(os.environ.get("DISKWARDEN_TEST_SEED", "1"))
    path, body = request("CreateVolume", name="a", volume_capabilities=[capability(mode="UNKNOWN")])
    for _ in range(300):
        with Connection(server.socket) as wire, contextlib.suppress(ConnectionError):
            data = bytearray(b"".join(wire.header_frames(chance.choice([PROBE, path])) +
                                      frame(DATA, chance.randrange(2), wire.last, body) for _ in range(3)))
            for _ in range(chance.randrange(3)):
                data[chance.randrange(len(data))] = chance.randrange(256)
            wire.send(data[:chance.randrange(len(data) * 2)])
            wire.socket.shutdown(1)
            wire.file.read()
    assert server.code("Probe") == "OK"


# Limits

def test_a_stream_past_the_limit_is_refused(wire):
    numbers = [wire.begin(PROBE) for _ in range(MAX_STREAMS + 1)]
    assert wire.answer(numbers[-1]).reset == 7 and wire.settings[3] == MAX_STREAMS
    wire.write(numbers[0], framed())
    assert wire.answer(numbers[0]).body == READY


def test_unfinished_requests_share_a_limit(wire):
    numbers = [wire.begin(PROBE) for _ in range(5)]
    for number in numbers:
        wire.write(number, framed(bytes(MAX_MESSAGE - 100))[:-1], end=False)
    assert wire.answer(numbers[-1]).status == UNAVAILABLE
    assert not any(wire.streams[number].ended for number in numbers[:-1])
    for number in numbers[:-1]:
        wire.send(frame(RST_STREAM, 0, number, struct.pack(">I", 8)))
    assert wire.call(PROBE, framed((b"\x0a\x62" + bytes(98)) * 2000)).body == READY


@pytest.mark.parametrize("descriptors", [None, 40])
def test_a_connection_past_the_limit_waits_for_a_place(site, csi_controller, descriptors):
    controller = csi_controller(site.backend, **site.controller_options)
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Connection(controller.socket))
        first.ping()
        limits = resource.prlimit(controller.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(controller.pid, resource.RLIMIT_NOFILE, (descriptors or limits[0], limits[1]))
        with contextlib.ExitStack() as crowd:
            for _ in range(descriptors or MAX_CONNECTIONS - 1):
                crowd.enter_context(Connection(controller.socket))
            late = stack.enter_context(Connection(controller.socket))
            for _ in range(2 * MAX_CONNECTIONS):
                first.ping()
            assert not select.select([late.socket], [], [], 0)[0]
            controller.wait_for(lambda: sleeps(controller), "the server to sleep")
        assert late.call(PROBE).body == READY
        resource.prlimit(controller.pid, resource.RLIMIT_NOFILE, limits)


def test_calls_block_side_by_side_up_to_a_limit_and_leave_no_threads(site, csi_controller, volume):
    controller = csi_controller(site.backend, **site.controller_options)
    path, kind, _ = method("ControllerGetVolume")

    with controller.client.channel() as channel:
        with holding(site):
            calls = [channel.unary_unary(path).future(kind(volume_id=volume).SerializeToString())
                     for _ in range(MAX_CALLS)]
            controller.wait_for(lambda: controller.threads("csi") == MAX_CALLS, "a thread for each call")
            assert controller.code("ListVolumes") == "UNAVAILABLE"
            assert controller.code("Probe") == "OK" and controller.http("/healthz").status == 200
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}
    controller.wait_for(lambda: controller.threads("csi") == 0, "the threads to end")
    controller.signal(signal.SIGINT)
    assert controller.wait_exit() == 0
