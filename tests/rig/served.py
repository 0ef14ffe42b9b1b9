"""One of our daemons, with an HTTP port."""
import http.client
import signal
from collections import namedtuple

from . import waiting
from .metrics import Metrics
from .process import Daemon, check_sanitizers

Response = namedtuple("Response", "status text headers")


class Served(Daemon):
    """A subclass sets `port`, and has joined `waiting.witnesses` once it is entered as a context."""

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.kill()
            waiting.witnesses.remove(self)

    def stop(self):
        """SIGTERM. Fails unless it exits with 0 and its log holds no sanitizer report."""
        status = 0
        if self.process:
            self.signal(signal.SIGCONT)  # First: one that meets the leak check at exit hangs it.
            self.signal(signal.SIGTERM)
            status = self.wait_exit()
        check_sanitizers(self.logs())
        assert status == 0, f"{self.name} exited with {status}:\n{self.tail()}"

    def http(self, path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=waiting.DEADLINE)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return Response(response.status, response.read().decode(), response.headers)
        finally:
            connection.close()

    def metrics(self):
        response = self.http("/metrics")
        assert response.status == 200, response
        return Metrics(response.text)
