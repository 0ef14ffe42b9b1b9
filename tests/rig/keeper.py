"""A process outside the run's namespaces, which ends every hang that a test has caused.

A process that waits for a frozen filesystem or a hung disk cannot be killed, and keeps its namespaces and
mounts alive. So what makes it wait is in the hands of a process that outlives the run, even a killed one.
"""
import contextlib
import os
import pickle
import re
import signal
import socket
import struct
import traceback
from pathlib import Path

TICK = 0.2  # How often a task looks at its owner.

_requests = None


def start():
    """Forks the keeper, which ends with the last process of the run. Call it before any unshare."""
    global _requests
    _requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork():
        theirs.close()
        return
    with _until_exit():
        _requests.close()
        os.setsid()
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD:
            signal.signal(number, signal.SIG_IGN)
        while True:
            message, fds, _, _ = socket.recv_fds(theirs, 4096, 8)
            if not message:
                break
            if not os.fork():
                with _until_exit():
                    theirs.close()
                    pickle.loads(message)(Owner(fds[0]), *fds[1:])
            for fd in fds:
                os.close(fd)


@contextlib.contextmanager
def _until_exit():
    try:
        yield
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def run(task, *fds):
    """Calls task(Owner, *fds) in a child of the keeper, and returns our end of the Owner's socket."""
    assert _requests, "call rig.isolate() first"
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        socket.send_fds(_requests, [pickle.dumps(task)], [theirs.fileno(), *fds])
    return ours


class Owner:
    """The process that asked for a task, as the task sees it."""

    def __init__(self, fd):
        self.socket = socket.socket(fileno=fd)
        self.pid, = struct.unpack("i8x", self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))

    def is_dying(self):
        """Its socket says nothing of that: it stays open while one thread waits in the kernel."""
        try:
            status = dict(re.findall(r"(\w+):\t(\S+)", Path(f"/proc/{self.pid}/status").read_text()))
        except OSError:
            return True
        pending = int(status["SigPnd"], 16) | int(status["ShdPnd"], 16)
        return status["State"] in "ZX" or bool(pending >> (signal.SIGKILL - 1) & 1)
