"""`proxy-url`, with a real API server behind the proxy. Only the proxy knows the server's name."""
import contextlib
import select
import socket
import socketserver
import threading

import pytest

import rig
from kube_support import PVS, Driver, write_kubeconfig

NAME = "behind-the-proxy.invalid"


class Tunnel(socketserver.StreamRequestHandler):
    def open_socks5(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        assert self.rfile.read(4) == b"\5\1\0\3", "a request to connect to a name"
        name, port = self.rfile.read(self.rfile.read(1)[0]), self.rfile.read(2)
        return f"{name.decode()}:{int.from_bytes(port, 'big')}", b"\5\0\0\1" + bytes(6)

    def open_http(self):
        head = list(iter(lambda: self.rfile.readline().strip(), b""))
        return head[0].decode().split()[1], b"HTTP/1.1 200 OK\r\n\r\n"

    def handle(self):
        destination, welcome = getattr(self, f"open_{self.server.scheme}")()
        self.server.destinations.add(destination)
        with socket.create_connection(self.server.target) as server, contextlib.suppress(ConnectionError):
            self.wfile.write(welcome)
            other = {server: self.request, self.request: server}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)


class Proxy(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, scheme, port, target_port):
        super().__init__(("127.0.0.1", port), Tunnel)
        self.scheme, self.target, self.destinations = scheme, ("127.0.0.1", target_port), set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def through(cluster, proxy_url):
    return Driver(write_kubeconfig({"server": f"https://{NAME}:6443", "tls-server-name": "localhost",
                                    "certificate-authority": cluster.ca, "proxy-url": proxy_url},
                                   {"token": cluster.token}))


@pytest.mark.parametrize("scheme, default_port", [("http", None), ("http", 80), ("socks5", None)])
def test_the_proxy_is_used_as_kubectl_uses_it(cluster, scheme, default_port):
    port = default_port or rig.free_port()
    url = f"{scheme}://127.0.0.1" + ("" if default_port else f":{port}")
    with Proxy(scheme, port, cluster.port) as proxy, through(cluster, url) as driver:
        driver.ok("list", **PVS, name="none")
    assert proxy.destinations == {f"{NAME}:6443"}


def test_a_malformed_address_keeps_its_password(cluster):
    with through(cluster, "http://me:SECRET@127.0.0.1:port") as driver:
        error = driver.call("get", **PVS, name="none")["error"]
    assert "SECRET" not in error and "the proxy's address is malformed" in error
