"""Finding the API, TLS, credentials, and servers that misbehave."""
import json
import signal
import threading

import pytest

from rig import Daemon, binary, check_sanitizers, wait_for
from rig.pki import Authority
from rig.truenas import Proxy, Refused, Status
from truenas_support import CREATE_A, NOTHING, ONLY_A, on, refused


def answer(nas, method, result):
    nas.before = lambda call: result if call.method == method else None


@on("25.04", "25.10")
def test_plain_http_uses_rest_and_keeps_the_key_alive(truenas):
    config = truenas.config(tls=False)
    truenas.cli(*CREATE_A, config=config)
    assert truenas.inventory() == ONLY_A
    truenas.zvol("a").snapshots.append("nightly")
    refused(truenas, "has_snapshots", "delete", "a", config=config)
    truenas.zvol("a").snapshots.clear()
    truenas.cli("delete", "a", config=config)
    assert truenas.inventory() == NOTHING and not truenas.key_revoked
    assert all(path.startswith(("/api/v2.0/", "/api/versions")) for _, path, *_ in truenas.requests)


@on("26.0")
def test_plain_http_without_rest_says_what_to_change_and_sends_no_key(truenas):
    message = refused(truenas, "needs_tls", *CREATE_A, config=truenas.config(tls=False))
    assert "set httpConnection.protocol to https" in message
    assert truenas.requests == [("GET", "/api/versions", False, False)]


PLAIN_PROXIES = Proxy(), Proxy(rewrites=True), Proxy(only_api=True)


def transports(nas):
    return {call.transport for call in nas.calls}


@on("25.04", "25.10")
def test_a_key_that_rest_takes_works_behind_any_proxy(truenas):
    for truenas.proxy in *PLAIN_PROXIES, None:
        truenas.cli(*CREATE_A, config=truenas.config(tls=True))
    assert not truenas.key_revoked and transports(truenas) == {"rest"}


@on("25.10", "26.0")
def test_the_websocket_gets_no_key_through_a_proxy_in_doubt(truenas):
    truenas.full_admin, config = False, truenas.config(tls=True)
    for truenas.proxy in *PLAIN_PROXIES, Proxy(tls=True, rewrites=True):
        message = refused(truenas, "needs_tls", "list", config=config)
        assert ("api to websocket" if truenas.proxy.rewrites else "forwards plain http") in message
        assert ("FULL_ADMIN" in message) == (truenas.version < (26, 0))
    assert not truenas.calls and not truenas.key_revoked
    truenas.cli("list", config=truenas.config(tls=True, httpConnection={"api": "websocket"}))
    for truenas.proxy in None, Proxy(tls=True):
        truenas.cli("list", config=config)
    assert transports(truenas) == {"websocket"}


@on("25.10")
def test_a_plain_proxy_gets_a_password_but_no_key_whatever_the_config_says(truenas):
    truenas.proxy = Proxy()
    refused(truenas, "needs_tls", "list", config=truenas.config(httpConnection={"api": "websocket"}))
    assert not truenas.key_revoked
    login = {"apiKey": None, "username": truenas.username, "password": truenas.password}
    truenas.cli("list", config=truenas.config(tls=True, httpConnection=login))
    assert transports(truenas) == {"websocket"}


@on("25.10")
def test_rest_says_which_role_it_needs(truenas):
    truenas.full_admin = False
    for config in truenas.config(tls=False), truenas.config(httpConnection={"api": "rest"}):
        assert "FULL_ADMIN" in refused(truenas, "forbidden", "list", config=config)


def test_a_redirect_to_https_is_explained_and_not_followed(truenas):
    truenas.redirect_to_https = True
    assert "redirects to https" in refused(truenas, "needs_tls", "list", config=truenas.config(tls=False))
    assert truenas.requests == [("GET", "/api/versions", False, False)]


def test_tls_is_verified_by_authority_or_by_pin(truenas):
    def config(**keys):
        return truenas.config(tls=True, httpConnection={"ca": None, **keys})

    stranger = Authority()
    for keys in ({}, {"caFile": str(stranger.cert)}, {"pinnedCertificateFile": str(stranger.cert)},
                 {"pinnedCertificateFile": str(stranger.cert), "allowInsecure": True},
                 {"caFile": str(truenas.ca_file), "host": "127.0.0.2"}):
        assert "pinnedCertificateFile" in refused(truenas, "certificate", "list", config=config(**keys))
    assert not truenas.requests
    assert truenas.cli("list", config=config(caFile=str(truenas.ca_file))).stderr == ""

    # As TrueNAS comes: self-signed, for another name.
    truenas.stop_api()
    truenas.certificate = stranger.cert, stranger.key
    truenas.start_api()
    assert truenas.cli("list", config=config(pinnedCertificateFile=str(stranger.cert))).stderr == ""
    assert "warning" in truenas.cli("list", config=config(allowInsecure=True)).stderr


@on("25.10")
def test_the_websocket_has_its_certificate_checked_too(truenas):
    class Swap(list):
        def append(self, request):
            if request[1] == "/":
                server.context.load_cert_chain(stranger.cert, stranger.key)
            super().append(request)

    stranger, server = Authority(), truenas.https
    config = truenas.config(httpConnection={"ca": None, "pinnedCertificateFile": str(truenas.certificate[0])})
    truenas.requests = Swap()
    refused(truenas, "certificate", "list", config=config)
    assert [path for _, path, *_ in truenas.requests] == ["/api/versions", "/"]


def test_credentials_from_a_file_the_environment_or_a_password(truenas):
    (truenas.directory / "key").write_text(f"\ufeff{truenas.api_key}\r\n")
    for keys in ({"apiKeyFile": "key"}, {"apiKeyEnv": "NAS_KEY"},
                 {"apiKey": truenas.api_key, "username": truenas.username},
                 {"apiKey": truenas.api_key, "username": "root", "password": "unused"},
                 {"username": truenas.username, "password": truenas.password}):
        truenas.cli("list", config=truenas.config(httpConnection={"apiKey": None, **keys}),
                    env={"NAS_KEY": truenas.api_key})


@on("26.0")
def test_a_server_without_the_older_login_gets_the_name_of_the_keys_owner(truenas):
    truenas.needs_username = True
    assert "httpConnection.username" in refused(truenas, "forbidden", "list")
    truenas.cli("list", config=truenas.config(httpConnection={"username": truenas.username}))


def test_wrong_credentials(truenas):
    config = truenas.config(httpConnection={"apiKey": "1-other"})
    message = refused(truenas, "wrong_key", "list", config=config)
    assert "refused the API key" in message and "1-other" not in message
    config = truenas.config(httpConnection={"apiKey": None, "username": "admin", "password": "other"})
    assert "username and password" in refused(truenas, "wrong_key", "list", config=config)
    truenas.key_revoked = True
    refused(truenas, "wrong_key", "list")


def test_a_missing_role(truenas):
    truenas.denied.add("pool.dataset.create")
    assert "does not allow pool.dataset.create" in refused(truenas, "forbidden", *CREATE_A)


@on("25.10")
def test_the_allow_list_and_the_login_limit(truenas):
    truenas.login_limit = 0
    refused(truenas, "rate_limited", "list")
    truenas.address_refused = True
    assert "allowed addresses" in refused(truenas, "forbidden", "list")


@on("25.10")
def test_a_login_that_ends_is_renewed(truenas):
    def end_logins(call):
        truenas.logins_ended += call.method == "iscsi.extent.create"

    truenas.after = end_logins
    truenas.cli(*CREATE_A)
    assert truenas.inventory() == ONLY_A
    assert sum(call.method.startswith("auth.") for call in truenas.calls) == 2


def test_a_server_that_is_down_starting_or_silent(truenas):
    release = threading.Event()
    truenas.before = lambda call: release.wait()
    refused(truenas, "timeout", "list", config=truenas.config(httpConnection={"timeout": "300ms"}))
    release.set()
    truenas.starting = True
    assert "is not up" in refused(truenas, "unreachable", "list")
    truenas.stop_api()
    assert "Connection refused" in refused(truenas, "unreachable", "list")


def test_a_server_that_echoes_the_key_does_not_get_it_printed(truenas):
    def echo(call):
        if call.method == "service.query":
            raise Refused(f"bad \x1b[2J input {truenas.api_key}\nTraceback (most recent call last)")

    truenas.before = echo
    assert refused(truenas, "failed", *CREATE_A).endswith("bad \\x1b[2J input ...")


@on("13.0")
def test_a_traceback_in_a_rest_reply_is_left_out(truenas):
    def crash(_):
        raise Status(500, {"message": "KeyError", "traceback": f"Traceback: key={truenas.api_key}"})

    truenas.before = crash
    assert refused(truenas, "failed", "list").endswith(": KeyError")


@pytest.mark.parametrize("reply, message", [
    (lambda: b"<html>", "invalid JSON"), (lambda: b"[" * 5000, "too deep"),
    (lambda: b" " * (33 << 20), "larger than"),
], ids=["html", "deep", "huge"])
def test_replies_past_the_limits(truenas, reply, message):
    answer(truenas, "iscsi.extent.query", reply())
    assert message in refused(truenas, "bad_reply", *CREATE_A)


def test_a_large_reply_within_the_limit(truenas):
    answer(truenas, "iscsi.extent.query", [{"id": i + 100, "name": f"x{i}", "comment": "é" * 200}
                                           for i in range(2000)])
    assert truenas.json(*CREATE_A)["state"] == "ready"


@pytest.mark.parametrize("method, result", [
    ("iscsi.global.sessions", {}), ("iscsi.global.sessions", [1]), ("iscsi.target.query", [{"name": "x"}]),
    ("pool.dataset.query", "none"), ("iscsi.global.config", []), ("snapshot.query", {}),
    ("system.version", 1),
])
def test_a_reply_that_cannot_be_read_never_permits_a_delete(truenas, method, result):
    truenas.cli(*CREATE_A)
    truenas.before = lambda call: result if call.method.endswith(method) else None
    refused(truenas, "bad_reply", "delete", "a")


def drive(nas, *steps):
    driver = Daemon("truenas_driver")
    driver.spawn([binary("truenas_driver"), nas.config(), *steps])
    return driver


def finish(driver):
    status = driver.wait_exit()
    check_sanitizers(driver.logs())
    assert status == 0, driver.logs()
    return [json.loads(line) for line in driver.logs().splitlines()]


def test_a_client_outlives_a_restart_of_the_server_and_counts_its_calls(truenas):
    truenas.cli(*CREATE_A)
    truenas.calls.clear()
    driver = drive(truenas, "get", "get", "pause", "get", "counters")
    driver.wait_log("paused")
    truenas.stop_api()
    truenas.start_api()
    driver.signal(signal.SIGUSR1)
    first, second, _, third, counters = finish(driver)
    assert first == second == third == {"naa": truenas.lun("a").naa}
    methods = [call.method for call in truenas.calls]
    del counters["api.versions"]
    assert counters == {method: methods.count(method) for method in methods}
    assert counters.get("auth.login_with_api_key") == (None if truenas.core else 2)


def test_cancel_ends_a_call_that_hangs(truenas):
    release = threading.Event()
    truenas.before = lambda call: release.wait() if call.method == "pool.dataset.query" else None
    driver = drive(truenas, "cancel-on-signal", "get", "get")
    wait_for(lambda: truenas.calls and truenas.calls[-1].method == "pool.dataset.query", "the call")
    calls = len(truenas.calls)
    driver.signal(signal.SIGUSR1)
    assert finish(driver) == [{"error": "cancelled"}] * 2
    assert len(truenas.calls) == calls
    release.set()
