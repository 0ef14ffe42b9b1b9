"""The two sockets of a running qemu: its monitor (QMP), and the guest agent that runs commands inside."""

import base64
import json
import socket
import subprocess
import threading
import time

from ..waiting import DEADLINE

PATIENCE = DEADLINE * 10 // 3


class QemuError(Exception):
    pass


class CommandError(subprocess.CalledProcessError):
    def __str__(self):
        return f"in the guest, {self.cmd!r} exited with {self.returncode}:\n{self.stdout}{self.stderr}"


def poll(condition, what, timeout=PATIENCE):
    """Returns the first true value of condition(), asking less often as time passes: asking costs CPU."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        if waited > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(min(0.02 + waited / 8, 1))
    return value


class Channel:
    """Requests and replies as lines of JSON, which both sockets speak."""

    def __init__(self):
        self._socket, self.far_end = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        self._lines = self._socket.makefile("rb")
        self._lock = threading.Lock()
        self._last_id = 0

    def call(self, command, arguments=None):
        with self._lock:
            self._last_id += 1
            request = {"execute": command, "arguments": arguments or {}, "id": self._last_id}
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            # Whatever else arrives is a greeting, an event, or the reply to an interrupted call.
            reply = next((r for r in map(json.loads, self._lines) if r.get("id") == self._last_id), None)
        if reply is None:
            raise QemuError(f"{command}: qemu has ended")
        if "error" in reply:
            raise QemuError(f"{command}: {reply['error']['desc']}")
        return reply["return"]

    def close(self):
        self._lines.close()
        self._socket.close()


class Process:
    """A program that the guest agent has started. Its output arrives when it has ended."""

    def __init__(self, channel, argv, stdin=None):
        request = {"path": argv[0], "arg": argv[1:], "capture-output": True}
        if stdin:
            request["input-data"] = base64.b64encode(stdin).decode()
        self._channel, self._handle = channel, channel.call("guest-exec", request)
        self.returncode = self.stdout = self.stderr = None

    def poll(self):
        """As Popen.poll: None while it runs, then its exit status, or minus the signal that killed it."""
        if self.returncode is None:
            status = self._channel.call("guest-exec-status", self._handle)
            if status.get("out-truncated") or status.get("err-truncated"):
                raise QemuError("a command wrote more than the guest agent keeps")
            if status["exited"]:
                self.returncode = -status["signal"] if "signal" in status else status["exitcode"]
                self.stdout = base64.b64decode(status.get("out-data", ""))
                self.stderr = base64.b64decode(status.get("err-data", ""))
        return self.returncode
