"""What the agent says on systemd's socket. test_package.py runs it under the real systemd."""
import signal
import socket

import pytest

import rig


class Manager:
    """The receiving end of NOTIFY_SOCKET."""

    def __init__(self):
        self.path = rig.scratch("notify") / "socket"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.socket.bind(str(self.path))
        self.unread = []

    def _receive(self):
        try:
            while True:
                self.unread += self.socket.recv(65536).decode().split("\n")
        except BlockingIOError:
            return self.unread

    def expect(self, start):
        """Drops the lines up to the next that begins so, and returns it."""
        line = rig.wait_for(lambda: [line for line in self._receive() if line.startswith(start)], start)[0]
        del self.unread[:self.unread.index(line) + 1]
        return line


@pytest.fixture
def manager():
    made = Manager()
    with made.socket:
        yield made


def test_systemd_hears_of_start_volumes_reload_and_stop(agent, node, disks, manager):
    warden = agent(env={"NOTIFY_SOCKET": manager.path})
    manager.expect("READY=1")
    for name in "abc":
        warden.link(name, disks.make())
    node.claim(warden.wait_pv("b"))
    counts = "STATUS=3 volumes: 2 available, 1 bound"
    assert manager.expect(counts) == counts

    warden.configure({"orphanPolicy": "sometimes"})
    manager.expect(counts + "; the new configuration was refused")
    warden.configure({"orphanPolicy": None})
    assert manager.expect("STATUS=") == counts
    manager.expect("READY=1")

    warden.signal(signal.SIGHUP)
    manager.expect("RELOADING=1")
    manager.expect("MONOTONIC_USEC=")
    manager.expect("READY=1")
    warden.stop()
    manager.expect("STOPPING=1")


def test_it_starts_and_feeds_the_watchdog_without_an_api_server(agent, manager):
    warden = agent(start=False, proxy=True, env={"NOTIFY_SOCKET": manager.path, "WATCHDOG_USEC": 900000})
    warden.proxy.cut()
    warden.start()
    manager.expect("READY=1")
    assert "cannot connect" in manager.expect(f"STATUS=0 volumes; not ready: Node {warden.node.name}")
    manager.expect("WATCHDOG=1")
    manager.expect("WATCHDOG=1")
    # A full socket would block the agent, and nobody reads this one while it stops.
    manager.socket.close()


def test_the_status_names_a_csi_driver_that_is_not_registered(agent, manager):
    agent(env={"NOTIFY_SOCKET": manager.path},
          config={"kubeletDir": str(rig.scratch("k")), "csiDrivers": [{"backend": "proxmox"}]})
    manager.expect("STATUS=0 volumes; not ready: the CSI driver csi.proxmox.sinextra.dev is not registered")


def test_a_host_name_in_capitals_finds_its_node(agent, node, disks):
    warden = agent(env={"MY_NODE_NAME": node.name.upper()})
    warden.link("a", disks.make())
    assert warden.wait_pv("a")["metadata"]["labels"]["diskwarden.io/node"] == node.name
