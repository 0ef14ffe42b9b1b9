"""A way to the API server on which single requests can be struck, as those of a double can."""
import contextlib
import http.client
import socket
import socketserver
import ssl
import threading
import traceback
from http.server import BaseHTTPRequestHandler

from .faults import Plan, Reply, Request
from .pki import SERVER_NAMES


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _open(self, request):
        self.upstream.request(request.method, request.path, request.body, dict(request.headers))
        return self.upstream.getresponse()

    def _forward(self, request):
        response = self._open(request)
        return Reply(response.status, response.read())

    def _stream(self, request):
        if self.server.cut and self.server.cut in request.path:
            raise ConnectionResetError
        self.server.watches.append((request.path, self.connection))
        response = self._open(request)
        self.send_response(response.status)
        self.send_header("Connection", "close")
        self.end_headers()
        while piece := response.read1():
            self.wfile.write(piece)

    def handle(self):
        self.upstream = http.client.HTTPSConnection("127.0.0.1", self.server.target,
                                                    context=self.server.trust)
        with contextlib.closing(self.upstream):
            super().handle()

    def do_GET(self):
        request = Request(self.command, self.path, self.headers,
                          self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if "watch=true" in self.path:
            return self._stream(request)
        reply = self.server.faults.serve(request, self._forward)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


class FaultyApiServer(socketserver.ThreadingTCPServer):
    """Started by `with`. Attributes: url, and `faults`, the Plan of all requests but watches."""
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.faults, self.target = Plan(), cluster.port
        self.cut, self.watches, self.bugs = None, [], []
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.trust = ssl.create_default_context(cafile=cluster.ca)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*cluster.authority.issue("faulty", "/CN=server", SERVER_NAMES))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.bugs, "\n".join(self.bugs)

    def handle_error(self, *_):
        self.bugs.append(traceback.format_exc())

    def cut_watches(self, resource):
        """Breaks the watches of that resource, and refuses new ones until it is given None."""
        self.cut = resource
        for path, stream in self.watches:
            if resource and resource in path:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(stream, socket.SHUT_RDWR)

    def finish_request(self, request, address):
        with contextlib.suppress(OSError, http.client.HTTPException), \
                self._tls.wrap_socket(request, server_side=True) as stream:
            _Handler(stream, address, self)
