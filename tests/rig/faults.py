"""The web server of an API's double, the faults that it can be told to have, and a sweep over them.

A fault is a function `fault(request, proceed)` that returns the reply. `proceed()` lets the double work.
"""
import contextlib
import itertools
import json
import socket
import socketserver
import ssl
import threading
import traceback
from collections import namedtuple
from http.server import BaseHTTPRequestHandler

Request = namedtuple("Request", "method path headers body")  # The path has its query; the body is bytes.
Reply = namedtuple("Reply", "status body headers reason", defaults=[b"", {}, None])  # Body: bytes, or JSON.

# The codes after which the sidecars assume that the work may have been done.
UNCERTAIN = "UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED", "CANCELLED"


class Silence(Exception):
    """No reply comes, and the connection stays open until the client gives up."""


def refuse(reply):
    """That reply, and no effect."""
    return lambda request, proceed: reply


def after_effect(fault):
    """The request takes effect, and then `fault` gives the answer."""
    def late(request, proceed):
        reply = proceed()
        return fault(request, lambda: reply)
    return late


def hook(function):
    """Calls function(request) and goes on. The double is not locked, so the function may change it."""
    def hooked(request, proceed):
        function(request)
        return proceed()
    return hooked


def hang_up(request, proceed):
    raise ConnectionResetError


def time_out(request, proceed):
    raise Silence


def cut_short(request, proceed):
    """The effect, and half of the reply. Unlike after a hang-up, libcurl does not repeat the request."""
    return proceed()._replace(status=200, body=b'{"', headers={"Content-Length": 100, "Connection": "close"})


too_many = refuse(Reply(429, b"Too Many Requests"))
bad_gateway = refuse(Reply(502, b"<html>502 Bad Gateway</html>"))
lost_reply = after_effect(hang_up)

# Those that cost no time. A timeout costs the client's deadline.
QUICK = {"429": too_many, "502": bad_gateway, "502 after the effect": after_effect(bad_gateway),
         "hang-up": hang_up, "lost reply": lost_reply, "half a reply": cut_short}


def kills(controller):
    """kill -9 of the controller before a request takes effect, and after."""
    def kill(request, proceed):
        controller.kill()
        raise ConnectionResetError
    return {"kill before": kill, "kill after": after_effect(kill)}


class Plan:
    """Which request meets which fault. `requests` are all that came, and `struck` those that met one."""

    def __init__(self):
        self.lock = threading.Lock()
        self.requests, self.struck, self.rules = [], [], []
        self.running, self.idle = 0, threading.Condition(self.lock)

    def at(self, number, fault, times=1, when=lambda request: True):
        """Of the coming requests that `when` accepts, the `number`th (from 1) and `times` - 1 more fail."""
        with self.lock:
            self.rules.append((when, itertools.count(1), number, times, fault))

    def on(self, method, text, fault, times=1):
        """The next requests with that method and that text in their path. `times` may be math.inf."""
        self.at(1, fault, times, lambda request: request.method == method and text in request.path)

    def clear(self):
        """Drops the rules, and waits for the requests that are being served."""
        with self.idle:
            self.rules = []
            self.idle.notify_all()
            self.idle.wait_for(lambda: not self.running)

    def wait_cleared(self):
        """For a fault that holds its request until the test has gone on."""
        with self.idle:
            self.idle.wait_for(lambda: not self.rules)

    def serve(self, request, answer):
        with self.lock:
            self.requests.append(request)
            due = [fault for when, seen, number, times, fault in self.rules
                   if when(request) and number <= next(seen) < number + times]
            self.struck += [request] * bool(due)
            self.running += 1
        try:
            return due[0](request, lambda: answer(request)) if due else answer(request)
        finally:
            with self.idle:
                self.running -= 1
                self.idle.notify_all()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        request = Request(self.command, self.path, self.headers,
                          self.rfile.read(int(self.headers.get("Content-Length", 0))))
        try:
            status, body, headers, reason = self.server.faults.serve(request, self.server.answer)
        except Silence:
            self.rfile.read()
            raise ConnectionResetError from None
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **headers}
        self.send_response(status, reason)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET


class Server(socketserver.ThreadingTCPServer):
    """Serves answer(Request) -> Reply on `port` of 127.0.0.1, through the Plan `faults`.

    With `certificate`, a pair of files, it speaks TLS. close() fails if the double or a hook has crashed.
    """
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.faults, self.port = answer, Plan(), self.server_address[1]
        self.bugs, self.sockets, self.tls = [], [], None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(*certificate)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, address):
        try:
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
                self.sockets.append(stream)
                Handler(stream, address, self)
        except (ConnectionError, ssl.SSLError):
            pass
        except Exception:
            self.bugs.append(traceback.format_exc())

    def close(self):
        self.shutdown()
        self.server_close()
        for stream in self.sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
        assert not self.bugs, "\n".join(self.bugs)


def sweep(plan, choose, prepare, operation, steps=None, times=1, when=lambda request: True):
    """Runs operation() with the fault choose(1) at its first request, then choose(2) at its second, and on.

    prepare() sets the scene before each run. Yields for each (the step, the request that was struck, the
    number of requests, the result). The last run is the one that ended before its step, and has no request.
    """
    for step in steps or itertools.count(1):
        prepare()
        seen, struck = len(plan.requests), len(plan.struck)
        plan.at(step, choose(step), times, when)
        try:
            result = operation()
        finally:
            plan.clear()
        request = next(iter(plan.struck[struck:]), None)
        yield step, request, sum(map(when, plan.requests[seen:])), result
        if not request:
            return
