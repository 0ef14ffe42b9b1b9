"""What the test_kube_* files share: the driver of lib/kube, and a server that says what it is told to."""
import collections
import contextlib
import http.server
import json
import os
import subprocess
import threading
import time
from urllib.parse import parse_qsl, urlsplit

import rig
from rig.isolation import unique
from rig.process import STRICT_ENV

PVS = {"resource": "persistentvolumes"}
MAPS = {"resource": "configmaps", "namespace": "default"}


def config_map(name, group="none", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "data": data,
            "metadata": {"name": name, "namespace": "default", "labels": {"group": group}}}


def volume(name, group="none"):
    return {"apiVersion": "v1", "kind": "PersistentVolume",
            "metadata": {"name": name, "labels": {"group": group}},
            "spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                     "storageClassName": group, "hostPath": {"path": "/nonexistent"}}}


def write_kubeconfig(server, user=None, directory=None):
    path = (directory or rig.scratch("kube")) / "kubeconfig"
    path.write_text(json.dumps({
        "current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": server}], "users": [{"name": "u", "user": user or {}}],
    }, default=str))
    return path


def admin(cluster):
    return {"client-certificate": str(cluster.admin_cert), "client-key": str(cluster.admin_key)}


class Driver:
    """tests/drivers/kube_driver.c. Keywords shorten the client's KubeTiming."""

    def __init__(self, kubeconfig=None, prefix=(), env=None, plain=False, **timing):
        self.log = rig.scratch("driver") / "stderr"
        argv = [*prefix, rig.binary("kube_driver", plain), *([kubeconfig] if kubeconfig else [])]
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
                                            text=True, env={**STRICT_ENV, **os.environ, **(env or {})})
        self._lines = collections.defaultdict(list)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.send("timing", **timing)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        status = self.process.wait(rig.waiting.DEADLINE)
        self._reader.join()
        self.process.stdout.close()
        rig.check_sanitizers(self.log.read_text())
        assert status == 0, self.log.read_text()

    def _read(self):
        for text in self.process.stdout:
            line = json.loads(text)
            self._lines[line["id"]].append(line)

    def send(self, op, **command):
        """Returns the id of the job."""
        command.setdefault("id", unique(op))
        print(json.dumps({"op": op, **command}), file=self.process.stdin, flush=True)
        return command["id"]

    def lines(self, job, what=None):
        return [line for line in self._lines[job][:] if what in (None, line["what"])]

    def story(self, job):
        """The callbacks so far, such as "listed a", without the failures."""
        return [" ".join([line["what"], *([line["object"]["metadata"]["name"]] if "object" in line else [])])
                for line in self.lines(job) if line["what"] != "failed"]

    def wait(self, job, what="done", count=1):
        """Returns the callback of that kind with that number."""
        def arrived():
            assert self.process.poll() is None or self._reader.is_alive() or self.lines(job, what), \
                self.log.read_text()
            return self.lines(job, what)[count - 1:]

        try:
            return rig.wait_for(arrived, f"{what} number {count} of {job}", interval=0.005)[0]
        except AssertionError as error:
            raise AssertionError(f"{error}; so far: {str(self.lines(job)[-10:])[:3000]}") from None

    def call(self, op, **command):
        return self.wait(self.send(op, **command))

    def ok(self, op, **command):
        line = self.call(op, **command)
        assert "error" not in line, line["error"]
        return line["object"]

    def attempts(self, verb=None):
        """The statuses that the observer was told of."""
        return [line["object"]["status"] for line in self.lines("client")
                if verb in (None, line["object"]["verb"])]

    def watch(self, **command):
        """Returns once the watch is open."""
        before = self.attempts("watch").count(200)
        job = self.send("watch", **command)
        rig.wait_for(lambda: self.attempts("watch").count(200) > before, "the watch to open", interval=0.005)
        return job


class Exchange(http.server.BaseHTTPRequestHandler):
    """One request to a Scripted server. The end of an answer's body is the end of the connection."""

    def handle_request(self):
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.time = time.monotonic()
        self.server.seen.append(self)
        with contextlib.suppress(ConnectionError):
            self.server.script(self)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_request

    def answer(self, *parts, status=200, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.write(*parts)

    def write(self, *parts):
        for part in parts:
            self.wfile.write(part if isinstance(part, bytes) else json.dumps(part).encode() + b"\n")

    def hang(self):
        """Says nothing more until the client leaves."""
        self.rfile.read()

    def log_message(self, *_):
        pass


class Scripted(http.server.ThreadingHTTPServer):
    """Calls script(exchange) for each request. For answers that a real API server cannot be made to give."""

    request_queue_size = 128

    def __init__(self, script):
        super().__init__(("127.0.0.1", rig.free_port()), Exchange)
        self.script, self.seen = script, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.kubeconfig = write_kubeconfig({"server": self.url})
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def in_turn(*scripts):
    """A script that gives each request to the next of these, and the rest to the last."""
    left = list(scripts)
    return lambda exchange: (left.pop(0) if len(left) > 1 else left[0])(exchange)


def says(*parts, **options):
    return lambda exchange: exchange.answer(*parts, **options)
