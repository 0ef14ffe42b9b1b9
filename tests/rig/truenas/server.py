"""The web server in front of the API."""
import base64
import collections
import contextlib
import hashlib
import json
import socket
import socketserver
import ssl
import threading
import traceback
from http.server import BaseHTTPRequestHandler

from . import rest, rpc

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
REDIRECTS = {"/": "/ui/", "/api/docs": "/api/docs/current"}
API_VERSIONS = {(24, 10): "v24.10", (25, 4): "v25.04.0", (25, 10): "v25.10.0", (26, 0): "v26.0.0"}

# It ends TLS. `tls`: it speaks TLS to TrueNAS too. `rewrites`: it puts its own address into redirects.
# `only_api`: it answers 404 outside /api. `drops_bodies`: those of GET requests.
Proxy = collections.namedtuple("Proxy", "tls rewrites only_api drops_bodies", defaults=[False] * 4)


class Status(Exception):
    """Status(502), or Status(500, body): raised by a hook to answer a REST call so."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body, indent=True).encode()
        self.server.nas.traffic.append(len(body))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        nas, secure = self.server.nas, bool(self.server.context)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        nas.requests.append((self.command, self.path, secure, "Authorization" in self.headers))
        nas.traffic.append(len(self.path) + len(body))
        proxy = nas.proxy if secure else None
        if proxy and proxy.drops_bodies and self.command == "GET":
            body = b""
        secure = proxy.tls if proxy else secure
        versions = [name for version, name in API_VERSIONS.items() if version <= nas.version]
        if nas.redirect_to_https and not secure:
            self.reply(307, Location=f"https://{nas.address}:{nas.https_port}{self.path}")
        elif proxy and proxy.only_api and not self.path.startswith("/api"):
            self.reply(404, b"404 page not found")
        elif nas.version >= (25, 4) and self.path in REDIRECTS:
            origin = f"{'https' if secure else 'http'}://{self.headers['Host']}"
            if proxy and proxy.rewrites:
                origin = f"https://{nas.address}:{nas.https_port}"
            self.reply(302, Location=origin + REDIRECTS[self.path])
        elif nas.starting:
            self.reply(502, b"<html>502 Bad Gateway</html>")
        elif self.path.startswith("/api/v2.0/") and nas.version < (26, 0):
            try:
                self.reply(*rest.answer(nas, self.command, self.path, self.headers.get("Authorization", ""),
                                        body))
            except Status as status:
                self.reply(*status.args)
        elif nas.version >= (25, 4) and self.path == "/api/versions":
            self.reply(200, versions)
        elif nas.version >= (25, 4) and self.path.removeprefix("/api/") in ["current", *versions]:
            self.upgrade(nas, secure)
        elif nas.core:
            self.reply(302, Location="/ui/")
        else:
            self.reply(404, b"404: Not Found")

    do_POST = do_PUT = do_DELETE = do_GET

    def upgrade(self, nas, secure):
        key = self.headers.get("Sec-WebSocket-Key", "")
        wanted = {"Upgrade": "websocket", "Connection": "upgrade", "Sec-WebSocket-Version": "13"}
        if (len(base64.b64decode(key)) != 16 or not self.headers.get("Host")
                or any(self.headers.get(name, "").lower() != value for name, value in wanted.items())):
            return self.reply(400, b"Bad WebSocket handshake")
        accept = base64.b64encode(hashlib.sha1((key + WEBSOCKET_GUID).encode()).digest()).decode()
        self.reply(101, Upgrade="websocket", Connection="upgrade", **{"Sec-WebSocket-Accept": accept})
        self.close_connection = True
        rpc.Connection(nas, self.rfile, self.wfile, secure).run()


class Server(socketserver.ThreadingTCPServer):
    """With `certificate`, a pair of files, it speaks TLS. It listens on IPv4 and IPv6."""
    address_family = socket.AF_INET6
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, nas, port, certificate=None):
        super().__init__(("::", port), Handler)
        self.nas, self.context, self.connections = nas, None, set()
        if certificate:
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.context.load_cert_chain(*certificate)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, address):
        with request.dup() as handle:
            self.connections.add(handle)
            try:
                if self.context:
                    request = self.context.wrap_socket(request, server_side=True)
                with request:
                    Handler(request, address, self)
            except OSError:
                pass  # The client went away, or a hook hung up on it.
            except Exception:
                self.nas.bugs.append(traceback.format_exc())
            finally:
                self.connections.discard(handle)

    def hang_up(self):
        for handle in list(self.connections):
            with contextlib.suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.shutdown()
        self.server_close()
        self.hang_up()
