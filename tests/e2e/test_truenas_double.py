"""The double is as strict as the tests that rest on it assume."""
import base64
import http.client
import json
import socket
import ssl

import pytest

from rig.truenas import rpc
from truenas_support import on


def rest(nas, verb, path, body=None):
    connection = http.client.HTTPConnection(nas.address, nas.http_port)
    connection.request(verb, f"/api/v2.0/{path}", body and json.dumps(body),
                       {"Authorization": f"Bearer {nas.api_key}"})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def websocket_call(nas, tls, method, *params):
    connection = socket.create_connection((nas.address, nas.https_port if tls else nas.http_port))
    if tls:
        context = ssl.create_default_context(cafile=nas.ca_file)
        connection = context.wrap_socket(connection, server_hostname=nas.address)
    with connection, connection.makefile("rb") as reader:
        connection.sendall(b"GET /api/current HTTP/1.1\r\nHost: nas\r\nUpgrade: websocket\r\n"
                           b"Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: "
                           + base64.b64encode(bytes(16)) + b"\r\n\r\n")
        while reader.readline().strip():
            pass
        text = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        connection.sendall(b"\x81\xfe" + len(text).to_bytes(2, "big") + bytes(4) + text)
        payloads = []
        while len(payloads) < 4:
            length = reader.read(2)[1]
            payloads.append(reader.read(length if length < 126 else int.from_bytes(reader.read(2), "big")))
    return json.loads(b"".join(payloads[1:]))


@on("25.10")
def test_a_login_without_tls_revokes_the_key_everywhere(truenas):
    def log_in(tls):
        return websocket_call(truenas, tls, "auth.login_with_api_key", truenas.api_key)["result"]

    refusal = websocket_call(truenas, True, "system.version")["error"]
    assert refusal["data"]["error"] == rpc.ENOTAUTHENTICATED
    assert log_in(tls=True) and rest(truenas, "GET", "system/version")[0] == 200
    assert not log_in(tls=False)
    assert not log_in(tls=True) and rest(truenas, "GET", "system/version")[0] == 401


@on("24.10")
@pytest.mark.parametrize("field, value", [
    ("avail_threshold", 0), ("blocksize", "512"), ("blocksize", 8192), ("rpm", 7200), ("xen", 0),
    ("pblocksize_disable", True), ("name", "n" * 65), ("disk", "zvol/main/iscsi/none"),
])
def test_a_bad_extent_is_refused(truenas, field, value):
    truenas.call("pool.dataset.create", {"name": "main/iscsi/a", "type": "VOLUME", "volsize": 16384})
    good = {"name": "a", "disk": "zvol/main/iscsi/a"}
    status, text = rest(truenas, "POST", "iscsi/extent", {**good, field: value})
    assert status == 422 and list(json.loads(text)) == [f"iscsi_extent_create.{field}"]
    assert rest(truenas, "POST", "iscsi/extent", good)[0] == 200


@pytest.mark.parametrize("release, verb, path, body, status", [
    ("13.0", "POST", "pool/dataset", {"name": "main/a", "user_properties": []}, 422),
    ("24.10", "POST", "pool/dataset", {"name": "main/a", "user_properties": []}, 200),
    ("25.04", "GET", "pool/dataset/userprop", None, 404),
    ("25.04", "GET", "iscsi/global/sessions", None, 404),
    ("25.10", "GET", "zfs/snapshot", None, 404),
    ("26.0", "GET", "system/version", None, 404),
])
def test_releases_differ(make_truenas, release, verb, path, body, status):
    assert rest(make_truenas(release), verb, path, body)[0] == status
