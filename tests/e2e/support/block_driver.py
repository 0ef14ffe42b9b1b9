"""Calls lib/block through tests/drivers/block, and makes loop devices of unusual kinds."""
import contextlib
import fcntl
import json
import os
import select
import struct
import subprocess

import rig
from rig.waiting import DEADLINE

LOOP_SET_STATUS64, LOOP_GET_STATUS64 = 0x4C04, 0x4C05


class Driver:
    """`run` takes the driver's arguments and returns a CompletedProcess."""

    def __init__(self, run):
        self._run = run

    def _call(self, *arguments):
        return json.loads(self._run([str(argument) for argument in arguments]).stdout)

    def probe_all(self, paths, flags=""):
        return self._call("probe", flags, *paths)

    def probe(self, path, flags=""):
        return self.probe_all([path], flags)[0]

    def _volume(self, path, flags):
        found = self.probe(path, flags)
        assert found["kind"] in ("device", "directory"), found
        return found

    def identity(self, path):
        return self._volume(path, "")["identity"]

    def holder(self, path):
        return self._volume(path, "u").get("holder")

    def signature(self, path):
        return self._volume(path, "c").get("signature")

    def fingerprint(self, path):
        return self._volume(path, "c")["fingerprint"]

    def unchanged(self, before, path):
        return self._call("unchanged", before, self.fingerprint(path))

    def overlap(self, first, second):
        return self._call("overlaps", json.dumps(self.identity(first)), json.dumps(self.identity(second)))

    def verify(self, path, identity):
        """None if a wipe may begin, or else (errno, message)."""
        result = self._call("verify", path, json.dumps(identity))
        return (result["errno"], result["message"]) if result else None


def driver(*wrapper, env=None):
    """The driver on this machine, run through the wrapper command if there is one."""
    return Driver(lambda arguments: rig.run(*wrapper, rig.binary("block"), *arguments, env=env))


@contextlib.contextmanager
def follow(flags, *paths):
    """One driver for many looks. Yields a function that returns a probe of each path, with "current" for the
    stamp of the probe before."""
    with subprocess.Popen([rig.binary("block"), "follow", flags, *map(str, paths)], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as process:
        def look(request="probes"):
            print(request, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], DEADLINE)[0], "the driver hangs"
            return json.loads(process.stdout.readline())

        yield look
        process.communicate()
        assert process.returncode == 0


def after(script):
    """The driver in a mount namespace of its own, which the shell script prepares."""
    return driver("unshare", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh")


def in_new_root(script):
    """The driver in a container with only programs, /proc and /sys. The script furnishes its root, "."."""
    root, program = rig.scratch("root"), rig.binary("block")
    return after(f"""
        mount -t tmpfs root {root}
        cd {root}
        for path in /usr /bin /lib /lib64 /proc /sys {program.parent}; do
            [ -e $path ] || continue
            mkdir -p .$path
            mount --rbind $path .$path
        done
        {script}
        mkdir host
        pivot_root . host
        umount --lazy /host""")


class ExtraLoop(rig.Disk):
    """A loop device on any file or device, for the length of a `with`."""

    def __init__(self, backing, offset=0, length=0):
        super().__init__(os.fsencode(backing))
        info = bytearray(fcntl.ioctl(self._fd, LOOP_GET_STATUS64, bytes(232)))
        struct.pack_into("QQ", info, 24, offset, length)
        fcntl.ioctl(self._fd, LOOP_SET_STATUS64, bytes(info))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.detach()
