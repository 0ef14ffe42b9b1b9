"""The agent's node service in the guest, with no kubelet: the tests make the kubelet's calls."""
import contextlib
import socket
import threading

import pytest

from ..guest.agent import GuestAgent
from ..guest.machine import ADDRESS
from ..isolation import free_port, scratch, unique
from .client import Client

DEFAULT_NAMES = {"truenas": "org.democratic-csi.iscsi", "proxmox": "csi.proxmox.sinextra.dev",
                 "hetzner": "csi.hetzner.cloud"}


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Relay:
    """`socket` on the host leads to a Unix socket of the guest. It outlives the server, but not a reboot."""

    def __init__(self, guest, path):
        self.guest, self.boot, self.unit, self.port = guest, guest.boots, unique("relay"), free_port()
        self.socket = scratch("relay") / "csi.sock"
        guest.run(["systemd-run", "--quiet", f"--unit={self.unit}",
                   f"--socket-property=ListenStream={ADDRESS}:{self.port}", "--socket-property=NoDelay=yes",
                   "/lib/systemd/systemd-socket-proxyd", path])
        guest.forward(self.port)
        self._listener = socket.create_server(str(self.socket), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client):
        with client, contextlib.suppress(OSError), \
                socket.create_connection(("127.0.0.1", self.port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_pump, args=[server, client], daemon=True)
            back.start()
            _pump(client, server)
            back.join()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        if self.boot == self.guest.boots:
            self.guest.run(["systemctl", "stop", f"{self.unit}.socket", f"{self.unit}.service"], check=False)


class GuestNode(GuestAgent):
    """A GuestAgent with csiDrivers and no storage class.

    drivers       back ends' names, items of csiDrivers, or Sites, whose labels and spec the Node then gets
    node          a rig.Node
    labels, spec  more for the Node

    Paths under `kubelet_dir` are unmounted and removed after each test.
    """
    kubelet_dir = "/mnt/kubelet"

    def __init__(self, guest, drivers, node, labels=None, spec=None, config=None, **options):
        self.drivers, self._relays = [], {}
        labels, spec = dict(labels or {}), dict(spec or {})
        for driver in drivers:
            if hasattr(driver, "node_spec"):
                labels, spec = {**driver.node_labels, **labels}, {**driver.node_spec, **spec}
                driver = {"backend": driver.backend, "name": driver.driver_name}
            self.drivers.append({"backend": driver} if isinstance(driver, str) else driver)
        self.names = [driver.get("name") or DEFAULT_NAMES[driver["backend"]] for driver in self.drivers]
        node.cluster.patch("node", node.name, {"metadata": {"labels": labels}, "spec": spec})
        guest.run(["mkdir", "-p", self.kubelet_dir])
        super().__init__(guest, node, {"storageClassMap": None, "csiDrivers": self.drivers,
                                       "kubeletDir": self.kubelet_dir, **(config or {})}, **options)

    def __exit__(self, *arguments):
        for relay in self._relays.values():
            relay.close()
        super().__exit__(*arguments)

    def start(self, wait=True):
        """With `wait`, returns once every driver serves its socket."""
        super().start(wait)
        for name in self.names if wait else ():
            self.wait_for(lambda: self.client(name).code("Probe") == "OK", f"{name} to serve", interval=0.1)
        return self

    def client(self, driver_name=None):
        """A Client of that driver, by default the first. Its `socket` also serves programs on the host."""
        name = driver_name or self.names[0]
        if name not in self._relays or self._relays[name].boot != self.guest.boots:
            self._relays[name] = Relay(self.guest, f"{self.kubelet_dir}/plugins/{name}/csi.sock")
        return Client(self._relays[name].socket)


@pytest.fixture
def csi_node(guest, node):
    """csi_node(drivers, start=True, **options of GuestNode). Each is stopped, and checked, at the end."""
    with contextlib.ExitStack() as stack:
        def make(drivers, start=True, node=node, **options):
            made = stack.enter_context(GuestNode(guest, drivers, node, **options))
            return made.start() if start else made

        yield make
