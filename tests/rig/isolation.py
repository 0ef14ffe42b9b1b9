"""Gives a run its own network, mounts and process tree, and clears up after it however it ends."""
import ctypes
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from . import keeper, loop

HOST_ADDRESS = "192.0.2.10"  # On lo. Unlike 127.0.0.1, it means the same inside a qemu guest.

CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET = 0x00020000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)
_root = None
_own_network = True
_ports = itertools.count(20000)
_serials = itertools.count(1)


def unique(prefix):
    """A name that nothing else in this run has."""
    return f"{prefix}-{next(_serials)}"


def free_port():
    """In a network that is ours alone, counting is enough: these lie below the ephemeral range."""
    if _own_network:
        return next(_ports)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def scratch(prefix):
    """A new directory that goes with the run. Its path is short enough to hold a Unix socket."""
    assert _root, "call rig.isolate() first"
    path = _root / unique(prefix)
    path.mkdir()
    return path


def isolate(own_network=True):
    """Returns in a grandchild that has the new namespaces. Call it before starting any thread.

    The original process stays behind to remove the scratch files and loop devices. Its child is the
    init of the new PID namespace: when that ends, the kernel kills whatever the run left running.
    Without `own_network`, the run has the machine's network and proxies, and no HOST_ADDRESS.
    """
    global _root, _own_network
    if _root:
        return
    _own_network = own_network
    if os.geteuid() != 0:
        sys.exit("The test rig needs root: it makes namespaces, mounts and loop devices.")
    _root = Path(tempfile.mkdtemp(prefix="dw-"))
    loop.ledger = scratch("loops")
    sys.stdout.flush()
    sys.stderr.flush()
    keeper.start()
    _enter_namespaces(_supervise)


def isolate_again(name):
    """The same for a fork of an isolated process. Its files and loop devices go with those of the run."""
    global _root
    _root /= name
    _root.mkdir()
    _enter_namespaces(_reap_until)


def _enter_namespaces(stay_behind):
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
    _check(_libc.unshare(CLONE_NEWPID))
    init = os.fork()
    if init:
        _check(_libc.setns(own_pids, CLONE_NEWPID))  # Until then the kernel refuses us threads.
        stay_behind(init)
    os.close(own_pids)

    _check(_libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL))
    _check(_libc.unshare(CLONE_NEWNS | (CLONE_NEWNET if _own_network else 0)))
    worker = os.fork()
    if worker:
        _reap_until(worker)
    _furnish()


def _check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _exit_like(status):
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _supervise(init):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the worker too.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: os.kill(init, signal.SIGKILL))
    _, status = os.waitpid(init, 0)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    for number in loop.clear_up():
        print(f"rig: /dev/loop{number} is still in use and stays behind", file=sys.stderr, flush=True)
    shutil.rmtree(_root, ignore_errors=True)
    if _root.exists():  # A failed test may leave immutable files, or a tree too deep for Python.
        subprocess.run(["chattr", "-R", "-f", "-ia", _root])
        subprocess.run(["rm", "-rf", "--one-file-system", _root])
    _exit_like(status)


def _reap_until(worker):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        pid, status = os.wait()
        if pid == worker:
            _exit_like(status)


def _furnish():
    def call(*argv):
        subprocess.run(argv, check=True)

    # A run started in the background ignores SIGINT, and so would each program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    # Cut off from the host, then shared again so that pods see the mounts that tests make later.
    call("mount", "--make-rprivate", "/")
    call("mount", "--make-rshared", "/")
    call("mount", "-t", "proc", "proc", "/proc")
    # An agent with no usable state directory listens here, and `list` looks here for one.
    call("mount", "--mkdir", "-t", "tmpfs", "run", "/run/diskwarden")
    if _own_network:
        call("ip", "link", "set", "lo", "up")
        call("ip", "address", "add", f"{HOST_ADDRESS}/32", "dev", "lo")
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]

    # Nothing under test, however wrong, may open a disk of the machine's own.
    for device in Path("/sys/class/block").iterdir():
        node = Path("/dev", device.name)
        if not device.name.startswith("loop") and node.is_block_device():
            call("mount", "--bind", "-o", "nodev", node, node)

    os.environ.pop("KUBECONFIG", None)
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch("tmp"))
