"""The program under test, with a discovery directory, a config and credentials of its own."""
import contextlib
import http.client
import json
import os
import shutil
from pathlib import Path

import yaml

from . import waiting
from .example import example
from .isolation import free_port, scratch, unique
from .node import pv_name
from .process import binary, run
from .served import Served


def project(directory, files):
    """Lays out or updates a ConfigMap or Secret volume in the kubelet's way: by swapping the link ..data."""
    data = directory / "..data"
    old = data.resolve() if data.exists() else None
    new = directory / unique("..version")
    new.mkdir()
    for name, text in files.items():
        (new / name).write_text(text)
    (directory / "..data_tmp").symlink_to(new.name)
    (directory / "..data_tmp").rename(data)
    visible = {path.name for path in directory.iterdir() if not path.name.startswith("..")}
    for name in files.keys() - visible:
        (directory / name).symlink_to(f"..data/{name}")
    for name in visible - files.keys():
        (directory / name).unlink()
    if old:
        shutil.rmtree(old)


class Agent(Served):
    """diskwarden on one Node, under the example's ConfigMap and roles.

    config    top-level keys to change: a str is the file's text, None removes it, all else becomes YAML
    settings  keys to change in the one class, such as {"volumeMode": "Filesystem"}; None removes one
    classes   instead, {storage class: settings}; the first uses `directory`, see `directories`
    args, env more arguments for the daemon and more variables for all commands
    proxy     reach the API server through `self.proxy`
    pod       run as the example's pod: no arguments, port 8080, class local-disk, `directory` at /mnt/disks
    plain     use the build without sanitizers
    """

    def __init__(self, node, config=None, settings=None, classes=None, args=(), env=None, proxy=False,
                 pod=False, plain=False, token=None, directory=None):
        super().__init__(f"diskwarden-{node.name}")
        self.node, self.cluster, self.pod = node, node.cluster, pod
        self.binary = binary(plain=plain)
        self.args = list(args)
        self.port = 8080 if pod else free_port()
        self.proxy = self.cluster.proxy() if proxy else None
        self.token = token or self.cluster.new_token()
        self.kubeconfig = self.cluster.kubeconfig({"token": self.token}, self.proxy and self.proxy.url)
        self.env = {"MY_NODE_NAME": node.name, "MY_NAMESPACE": "kube-system", "JOB_CONTAINER_IMAGE": "IMAGE"}
        if pod:
            self._pod_root, self.secrets = scratch("root"), scratch("secrets")
            self.rotate_token(self.token)
            self.env.update(KUBERNETES_SERVICE_HOST="127.0.0.1",
                            KUBERNETES_SERVICE_PORT=(self.proxy or self.cluster).port)
        else:
            self.env.update(KUBECONFIG=self.kubeconfig)
        self.env.update(env or {})

        self.storage_class = next(iter(classes or ["local-disk" if pod else node.storage_class]))
        self.directory = Path(directory or scratch("discovery"))
        self.directories = {self.storage_class: self.directory}
        self.host_dir = "/mnt/disks" if pod else str(self.directory)
        self.config_dir = scratch("config")
        self.config = example("ConfigMap")[0]["data"]
        self.classes = {}
        self.configure(config, settings, classes or {self.storage_class: {}})
        waiting.witnesses.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            super().__exit__()
        finally:
            if self.proxy:
                self.proxy.cut()

    # What the admin and the kubelet do

    def configure(self, config=None, settings=None, classes=None):
        """Changes the ConfigMap volume, also under a running agent. `classes` replaces all classes."""
        if classes is not None:
            self.classes = {name: {**self._example_class(name), **changes}
                            for name, changes in classes.items()}
        if settings:
            self.classes[self.storage_class].update(settings)
        if settings or classes is not None:
            self.config["storageClassMap"] = {
                name: {key: value for key, value in keys.items() if value is not None}
                for name, keys in self.classes.items()}
        self.config.update(config or {})
        project(self.config_dir, {key: value if isinstance(value, str) else _to_yaml(value)
                                  for key, value in self.config.items() if value is not None})

    def _example_class(self, name):
        keys = yaml.safe_load(example("ConfigMap")[0]["data"]["storageClassMap"])["local-disk"]
        if name not in self.directories:
            self.directories[name] = scratch("discovery")
        path = self.host_dir if name == self.storage_class else str(self.directories[name])
        return {**keys, "hostDir": path, "mountDir": path}

    def rotate_token(self, token):
        """Replaces the token of a pod's service account."""
        self.token = token
        project(self.secrets,
                {"token": token, "ca.crt": self.cluster.ca.read_text(), "namespace": "kube-system"})

    def link(self, name, target, storage_class=None):
        """Makes an entry, or retargets it in one step, and returns its path."""
        path = self.directories[storage_class or self.storage_class] / name
        if path.is_symlink():
            staged = path.parent.with_name(unique("link"))
            staged.symlink_to(target)
            staged.rename(path)
        else:
            path.symlink_to(target)
        return path

    def unlink(self, name, storage_class=None):
        (self.directories[storage_class or self.storage_class] / name).unlink()

    def old_pv(self, entry, disk, **options):
        """Links a disk and lays down the old provisioner's PV for it."""
        self.link(entry, disk)
        return self.node.old_pv(entry, disk.size, self.host_dir, self.storage_class, **options)

    # The process

    def _command(self, *arguments):
        if not self.pod:
            return [self.binary, *arguments]
        return ["unshare", "--mount", "--propagation", "slave", Path(__file__).with_name("pod.sh"),
                self._pod_root, self.binary, self.config_dir, self.directory, self.secrets, *arguments]

    def start(self, wait=True):
        """Returns once the agent answers on its port, which it does with or without an API server."""
        own = [] if self.pod else ["--config", self.config_dir, "--listen", f"127.0.0.1:{self.port}"]
        self.spawn(self._command(*own, *self.args), self.env)
        if wait:
            self.wait_for(lambda: self._status("/healthz"), "the agent to listen", interval=0.02)
        return self

    def wait_ready(self):
        self.wait_for(lambda: self._status("/ready") == 200, "the agent to be ready")
        return self

    def restart(self):
        self.stop()
        return self.start()

    def children(self):
        """The process IDs of its children, but for the brief ones that try a directory for it."""
        def has_exit_signal(pid):
            with contextlib.suppress(OSError):
                return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[35] != "0"

        listed = run("pgrep", "--parent", self.pid, status=None).stdout.split()
        return [int(pid) for pid in listed if has_exit_signal(pid)]

    def cli(self, command, *arguments, **options):
        """Runs another command with the agent's config, as rig.run() does: cli("release", "a", status=1)."""
        __tracebackhide__ = True
        if not self.pod and command != "wipe":
            arguments += ("--config", self.config_dir)
        return run(*self._command(command, *arguments), env=self.env, **options)

    def json(self, command, *arguments):
        """What a command prints under --json, parsed."""
        return json.loads(self.cli(command, *arguments, "--json").stdout)

    # What can be seen from outside

    def _status(self, path):
        try:
            return self.http(path).status
        except (OSError, http.client.HTTPException):
            return None

    def requests(self):
        """The API server's audit events for this agent's present token."""
        return self.cluster.requests(self.token)

    def pv_name(self, entry, storage_class=None):
        return pv_name(entry, self.node.name, storage_class or self.storage_class)

    def pv(self, entry, storage_class=None):
        """The entry's PV, or None."""
        return self.cluster.get("pv", self.pv_name(entry, storage_class))

    def wait_pv(self, entry, phase="Available", after=None, storage_class=None):
        """Returns the entry's PV once it is in that phase and, given an earlier PV, has replaced it."""
        __tracebackhide__ = True

        def arrived():
            pv = self.pv(entry, storage_class)
            stale = pv and after and pv["metadata"]["uid"] == after["metadata"]["uid"]
            return pv and not stale and pv["status"].get("phase") == phase and pv

        what = f"{'a new' if after else 'the'} PV of {entry} to be {phase}"
        return (self.wait_for if self.process else waiting.wait_for)(arrived, what)


def _to_yaml(value):
    plain = json.loads(json.dumps(value, default=os.fspath))
    return yaml.safe_dump(plain, sort_keys=False).removesuffix("...\n")
