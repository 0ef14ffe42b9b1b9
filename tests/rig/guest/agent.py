"""The program under test as a transient systemd unit of the guest."""

import base64
import json
import os
import signal
from pathlib import Path

import yaml

from ..agent import Agent
from ..isolation import HOST_ADDRESS, unique
from ..process import STRICT_ENV
from .channels import PATIENCE, poll
from .machine import ADDRESS, EXCHANGE_MOUNT


class Unit:
    """As much of Popen as rig.process.Daemon uses."""

    def __init__(self, guest, argv, env, log, properties):
        self.guest, self.name, self._boot = guest, unique("diskwarden"), guest.boots
        self._waiter = guest.spawn([
            "systemd-run", "--quiet", "--wait", "--collect", f"--unit={self.name}",
            *(f"--property={setting}" for setting in [f"StandardOutput=append:{log}", *properties]),
            *(f"--setenv={name}={value}" for name, value in env.items()), *argv])
        self.returncode = None
        poll(lambda: self.poll() is not None or self.pid, f"{self.name} to start")
        assert not self._waiter.stderr, self._waiter.stderr.decode()

    @property
    def pid(self):
        return int(self.guest.run(["systemctl", "show", "--value", "--property=MainPID", self.name]).stdout)

    @property
    def lost_in_reboot(self):
        return self._boot != self.guest.boots

    def poll(self):
        self.returncode = -signal.SIGKILL if self.lost_in_reboot else self._waiter.poll()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:  # It may yet end before the signal arrives.
            self.guest.run(["systemctl", "kill", "--kill-whom=main", f"--signal={number:d}", self.name],
                           check=False)


class GuestAgent(Agent):
    """rig.Agent in the guest: `directory` and `directories` are paths there, and the config is one file.

    It takes config, settings, classes, args and env as rig.Agent does, and `properties` of the unit, such as
    ["DevicePolicy=closed"]. A reboot ends it; start() brings it back with its config and records.
    """

    def __init__(self, guest, node, config=None, settings=None, classes=None, args=(), env=None,
                 properties=(), directory="/mnt/disks", token=None):
        self.guest, self.properties = guest, properties
        home = f"/etc/diskwarden/{unique('agent')}"
        self.config_file = f"{home}/config.yaml"
        super().__init__(node, config, settings, classes, args, plain=True, directory=directory, token=token,
                         env={"KUBECONFIG": f"{home}/kubeconfig", **(env or {})})
        guest.put(f"{home}/kubeconfig", json.dumps(self._kubeconfig()), mode=0o600)
        self.log_path = guest.exchange / f"{unique('agent')}.log"
        self.log_path.touch()

    def _kubeconfig(self):
        server = {"server": f"https://{HOST_ADDRESS}:{self.cluster.port}",
                  "certificate-authority-data": base64.b64encode(self.cluster.ca.read_bytes()).decode()}
        return {"apiVersion": "v1", "kind": "Config", "current-context": "rig",
                "clusters": [{"name": "rig", "cluster": server}],
                "users": [{"name": "rig", "user": {"token": self.token}}],
                "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}]}

    def _environment(self):
        return {name: value for name, value in {**STRICT_ENV, **self.env}.items() if value is not None}

    # What the admin does

    def configure(self, config=None, settings=None, classes=None):
        for name in classes or ():
            self.directories.setdefault(name, Path("/mnt", name))
        super().configure(config, settings, classes)
        document = {key: yaml.safe_load((self.config_dir / key).read_text())
                    for key, value in self.config.items() if value is not None}
        self.guest.run(["mkdir", "-p", *self.directories.values()])
        self.guest.put(self.config_file, yaml.safe_dump(document, sort_keys=False))

    def link(self, name, target, storage_class=None):
        """Makes an entry for a Disk or a path in the guest, or retargets it in one step."""
        path = self.directories[storage_class or self.storage_class] / name
        self.guest.run(["sh", "-ec", 'ln -s "$1" /mnt/.link; mv -T /mnt/.link "$2"', "link",
                        os.fspath(getattr(target, "path", target)), path])
        return path

    def unlink(self, name, storage_class=None):
        self.guest.run(["rm", self.directories[storage_class or self.storage_class] / name])

    def links(self, storage_class=None):
        """{entry: the device node that it leads to} for the links of a discovery directory."""
        script = r'find "$1" -maxdepth 1 -type l -printf "%f\0" -exec realpath -mz {} ";"'
        directory = self.directories[storage_class or self.storage_class]
        words = self.guest.run(["sh", "-ec", script, "links", directory]).stdout.split("\0")
        return dict(zip(words[::2], words[1::2]))

    # The process

    def start(self, wait=True):
        assert not self.running(), f"{self.name} is already running"
        self.guest.forward(self.port)
        argv = [self.guest.program, "--config", self.config_file, "--listen", f"{ADDRESS}:{self.port}"]
        self.process = Unit(self.guest, argv + self.args, self._environment(),
                            f"{EXCHANGE_MOUNT}/{self.log_path.name}", self.properties)
        if wait:
            self.wait_for(lambda: self._status("/healthz"), "the agent to listen")
        return self

    def stop(self):
        if self.process and self.process.lost_in_reboot:
            self.process = None
        super().stop()

    def wait_exit(self):
        poll(lambda: not self.running(), f"{self.name} to exit")
        return super().wait_exit()

    def wait_for(self, condition, what, timeout=PATIENCE, interval=0.25):
        __tracebackhide__ = True
        return super().wait_for(condition, what, timeout=timeout, interval=interval)

    def children(self):
        # A thread may end between the listing and the read.
        listed = self.guest.run(f"cat /proc/{self.pid}/task/*/children || [ -d /proc/{self.pid} ]").stdout
        return [int(pid) for pid in listed.split()]

    def cli(self, command, *arguments, status=0, input=None):
        __tracebackhide__ = True
        if command != "wipe":
            arguments += ("--config", self.config_file)
        done = self.guest.run(["env", *(f"{name}={value}" for name, value in self._environment().items()),
                               self.guest.program, command, *arguments], input=input, check=False)
        assert status in (None, done.returncode), \
            f"{command} {arguments} exited with {done.returncode}, not {status}:\n{done.stdout}{done.stderr}"
        return done
