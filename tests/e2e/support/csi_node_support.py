"""The kubelet's calls for one volume, and the node service over loop devices."""
import contextlib
import fcntl
import json
import os
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rig
from rig import MiB, waiting
from rig.csi import Client, CsiError, capability
from rig.isolation import unique

FS_SHUTDOWN = 0x8004587D
XFS_SIZE = 320 * MiB  # mkfs.xfs makes nothing smaller than 300 MiB.
both_drivers = pytest.mark.parametrize("driver", ["staged", "direct"])


def size_for(fs_type):
    return XFS_SIZE if fs_type in ("xfs", "btrfs") else 32 * MiB


def debugfs(disk, *commands):
    rig.run("debugfs", "-w", "-f", "-", disk, input="".join(f"{command}\n" for command in commands))


def shut_down(path):
    """As a crash would, with what has been synced still in the journal."""
    directory = os.open(path, os.O_RDONLY)
    try:
        fcntl.ioctl(directory, FS_SHUTDOWN, struct.pack("I", 1))
    finally:
        os.close(directory)


def refusal(code, words, call, *arguments, **keywords):
    __tracebackhide__ = True
    with pytest.raises(CsiError) as caught:
        call(*arguments, **keywords)
    assert caught.value.code == code and words in caught.value.message, caught.value


@contextlib.contextmanager
def background(call, *arguments):
    """Yields the call's Future, and waits for it at the end."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(call, *arguments)


class Volume:
    """Keywords of the calls replace fields of the request."""

    def __init__(self, client, kubelet_dir, handle, stages, fs_type="ext4", context=None, secrets=None,
                 **how):
        self.client, self.handle, self.stages = client, handle, stages
        self.home = Path(kubelet_dir, unique("volume"))
        self.staging, self.target = self.home / "globalmount", self.pod("first")
        self.fields = {"volume_id": handle, "volume_capability": capability(fs_type, **how),
                       "volume_context": context or {}, "secrets": secrets or {}}

    def pod(self, name):
        return self.home / name / "mount"

    def stage(self, **fields):
        self.client.call("NodeStageVolume",
                         **{**self.fields, "staging_target_path": str(self.staging), **fields})

    def publish(self, target=None, **fields):
        paths = {"target_path": str(target or self.target),
                 "staging_target_path": str(self.staging) if self.stages else ""}
        self.client.call("NodePublishVolume", **{**self.fields, **paths, **fields})
        return target or self.target

    def unpublish(self, target=None):
        self.client.call("NodeUnpublishVolume", volume_id=self.handle, target_path=str(target or self.target))

    def unstage(self):
        self.client.call("NodeUnstageVolume", volume_id=self.handle, staging_target_path=str(self.staging))

    def up(self):
        if self.stages:
            self.stage()
        return self.publish()

    def down(self):
        self.unpublish()
        if self.stages:
            self.unstage()

    def stats(self, path=None, **fields):
        return self.client.call("NodeGetVolumeStats", volume_id=self.handle,
                                volume_path=str(path or self.target), **fields)

    def trouble(self, path=None):
        condition = self.stats(path)["volume_condition"]
        return condition["message"] if condition["abnormal"] else None

    def total(self):
        return self.stats()["usage"][0]["total"]

    def expand(self, size, path=None, **fields):
        return self.client.call("NodeExpandVolume", volume_id=self.handle,
                                volume_path=str(path or self.target),
                                capacity_range={"required_bytes": size}, **fields)["capacity_bytes"]


class LoopNode(rig.Daemon):
    """tests/drivers/csi_node, which says how its drivers find their devices."""

    def __init__(self, disks, plain=False):
        super().__init__("csi_node")
        self.disks, self.binary = disks, rig.binary("csi_node", plain=plain)
        self.kubelet_dir, self.directory, self.programs = (
            rig.scratch(name) for name in ("k", "loops", "bin"))
        disks.bind(self.kubelet_dir, self.kubelet_dir)  # As the kubelet does, which lists each mount twice.
        (self.directory / "steps").touch()

    def __enter__(self):
        waiting.witnesses.append(self)
        return self

    def __exit__(self, *_):
        try:
            if self.running():
                self.signal(signal.SIGTERM)
                assert self.wait_exit() == 0, self.tail()
            rig.check_sanitizers(self.logs())
        finally:
            self.kill()
            waiting.witnesses.remove(self)

    def start(self, *wrapper, wait=True):
        self.spawn([*wrapper, self.binary, self.kubelet_dir, self.directory],
                   {"PATH": f"{self.programs}:{os.environ['PATH']}"})
        for driver in ("staged", "direct", "encrypting") if wait else ():
            self.wait_for(lambda: self.client(driver).code("Probe") == "OK", f"{driver} to serve",
                          interval=0.01)
        return self

    def crash(self):
        self.kill()
        self.start()

    def client(self, driver):
        return Client(self.kubelet_dir / "plugins" / driver / "csi.sock")

    def volume(self, driver="staged", fs_type="ext4", disk=None, **options):
        made = Volume(self.client(driver), self.kubelet_dir, unique("pvc"), driver == "staged", fs_type,
                      **options)
        self.attach(made, disk or self.disks.make(size_for(fs_type)))
        return made

    def attach(self, volume, disk):
        """From now on that disk is the volume."""
        volume.disk = disk
        self.link(f"{volume.handle}.file", disk.backing)
        self.link(volume.handle, disk.path)

    def link(self, name, target):
        (self.directory / name).unlink(missing_ok=True)
        (self.directory / name).symlink_to(target)

    def program(self, name, script):
        """Puts a shell script in front of a program that the service runs. $real is that program."""
        path = self.programs / name
        path.write_text(f"#!/bin/sh\nreal=$(PATH=${{PATH#*:}} command -v {name})\n{script}\n")
        path.chmod(0o755)
        return path

    def spy(self, name):
        """Returns a function that gives the arguments of each run of that program but for its version."""
        log = self.directory / f"{name}.runs"
        log.touch()
        self.program(name, f'[ "$1" = -V ] || echo "$*" >>{log}; exec "$real" "$@"')
        return lambda: log.read_text().splitlines()

    def gate(self, volume, step):
        """That step of the driver hangs until the returned file is removed."""
        path = self.directory / f"{volume.handle}.{step}"
        path.touch()
        return path

    def steps(self, volume):
        """(step, the `note` of its context) for each call of the driver."""
        lines = [line.split() for line in (self.directory / "steps").read_text().splitlines()]
        return [(step, note) for step, handle, note in lines if handle == volume.handle]

    def count(self, volume, step):
        return sum(name == step for name, _ in self.steps(volume))

    def record_files(self):
        return list(self.kubelet_dir.glob("plugins/*/diskwarden/*"))

    def mounts(self):
        """{path: its line of findmnt} for what is mounted below the kubelet's directory."""
        rows = json.loads(rig.run("findmnt", "--json", "--list", "-o+ID,PARENT").stdout)["filesystems"]
        below = [row for row in rows if row["target"].startswith(f"{self.kubelet_dir}/")]
        assert {row["id"] for row in below}.isdisjoint(row["parent"] for row in below), f"stacked: {below}"
        return {Path(row["target"]): row for row in below}

    def assert_clean(self):
        __tracebackhide__ = True
        assert (self.mounts(), self.record_files()) == ({}, [])


@pytest.fixture(name="loops")
def loops_fixture(disks):
    with LoopNode(disks) as node:
        yield node.start()
