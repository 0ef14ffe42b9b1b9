"""A TCP proxy that fails the ways networks do."""
import contextlib
import socket
import threading
import time

from .isolation import free_port


def _shut(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Forwards `port` to a port on loopback. `connections` counts those accepted."""

    lag = 0  # Seconds for which bytes are left to gather, so that they arrive together.

    def __init__(self, target_port, address="127.0.0.1", port=None):
        self.address, self.port = address, port or free_port()
        self.url = f"https://{address}:{self.port}"
        self.connections = 0
        self._target = ("127.0.0.1", target_port)
        self._lock = threading.Lock()
        self._listener = None
        self._silent = False
        self._sockets = []
        self._muted = set()
        self.restore()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()

    def cut(self):
        """Closes every connection and refuses new ones."""
        with self._lock:
            for sock in self._sockets + ([self._listener] if self._listener else []):
                _shut(sock)
            self._listener, self._sockets, self._muted = None, [], set()

    def silence(self, answers_only=False):
        """Swallows traffic and closes nothing. These connections stay dead after restore()."""
        with self._lock:
            self._silent = True
            self._muted.update(self._sockets[1::2] if answers_only else self._sockets)

    def restore(self):
        """Lets new connections through."""
        with self._lock:
            self._silent = False
            if not self._listener:
                self._listener = socket.create_server((self.address, self.port))
                threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener):
        with listener, contextlib.suppress(OSError):
            while True:
                self._connect(listener, listener.accept()[0])

    def _connect(self, listener, client):
        with self._lock:
            self.connections += 1
            try:
                server = socket.create_connection(self._target)
            except OSError:
                server = None
            if not server or listener is not self._listener:
                client.close()
                return
            self._sockets += [client, server]
            if self._silent:
                self._muted.update([client, server])
        for source, sink in (client, server), (server, client):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=[source, sink], daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while source.recv(1, socket.MSG_PEEK):
                time.sleep(self.lag)
                data = source.recv(1 << 20)
                if source not in self._muted:
                    sink.sendall(data)
        if source not in self._muted:
            _shut(sink)
