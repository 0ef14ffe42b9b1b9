"""`diskwarden controller`, with a config of its own, and a socket unless it serves the cluster itself."""
import contextlib
import signal
import socket
from pathlib import Path

import yaml

from .. import waiting
from ..agent import project
from ..isolation import free_port, scratch
from ..process import binary, run
from ..served import Served
from .client import Client


class Controller(Served):
    """The controller of one back end. Entering it as a context starts it, and so does start().

    config      a Path is used as it is; a str is the file's text; all else becomes YAML; None gives no file
    env, args   more variables and arguments
    kubeconfig  where it reads Nodes; without one it has no cluster
    socket_path where it listens, by default in a new directory
    endpoint    False has it do the sidecars' work, which needs a kubeconfig
    plain       use the build without sanitizers
    """

    def __init__(self, backend, config=None, env=None, driver_name=None, kubeconfig=None, args=(),
                 socket_path=None, plain=False, endpoint=True):
        super().__init__(f"controller-{backend}")
        self.socket = Path(socket_path or scratch("csi") / "csi.sock")
        self.client = Client(self.socket)
        self.call, self.code = self.client.call, self.client.code
        self.port = free_port()
        self.env = {"KUBECONFIG": None, "KUBERNETES_SERVICE_HOST": None, "POD_NAMESPACE": None, **(env or {})}
        self.config_path = config if isinstance(config, Path | None) else scratch("config") / "config.yaml"
        if self.config_path is not config:
            self.configure(config)
        self.endpoint = endpoint and f"unix://{self.socket}"
        self.argv = [binary(plain=plain), "controller", "--backend", backend, "--listen",
                     f"127.0.0.1:{self.port}", *args]
        for flag, value in [("--backend-config", self.config_path), ("--driver-name", driver_name),
                            ("--kubeconfig", kubeconfig), ("--endpoint", self.endpoint)]:
            if value:
                self.argv += [flag, value]

    def __enter__(self):
        waiting.witnesses.append(self)
        return self.start()

    def configure(self, config):
        """Replaces the config as the kubelet updates a Secret's volume."""
        text = config if isinstance(config, str) else yaml.safe_dump(config)
        project(self.config_path.parent, {self.config_path.name: text})

    def start(self):
        """Returns once it accepts calls, or has read the cluster. Does nothing if it is running."""
        if not self.running():
            self.spawn(self.argv, self.env)
            self.wait_for(self._accepts, "the controller to listen", interval=0.02)
        return self

    def reload(self):
        """SIGHUP. Returns once the config that it read is in use."""
        before = self.logs().count("reloaded the configuration")
        self.signal(signal.SIGHUP)
        self.wait_log("reloaded the configuration", before + 1)

    def threads(self, name):
        """How many of its threads have that name. Each call that may block has one named "csi"."""
        return run("ps", "-Lo", "comm=", self.pid).stdout.split().count(name)

    def roles(self):
        """The sidecars whose Leases it holds."""
        return {labels["role"] for labels, value in self.metrics().series("diskwarden_controller_leader")
                if value}

    def _accepts(self):
        if not self.endpoint:
            with contextlib.suppress(OSError):
                return self.http("/ready").status == 200
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0
