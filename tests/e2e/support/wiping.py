"""What the tests of the cleaner share."""
import json
import os
from pathlib import Path

from rig import Daemon, binary, check_sanitizers, run, run_binary, scratch

# With no agent in --state-dir the command goes on to /run/diskwarden, which must not be the machine's.
OWN_RUN = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"]


def wipe_argv(device, *flags, state_dir=None):
    state_dir = state_dir or scratch("state")
    return [str(word) for word in [*OWN_RUN, binary(), "wipe", "--state-dir", state_dir, device, *flags]]


def wipe(device, *flags):
    """Wipes by hand and returns the receipt."""
    return json.loads(run(*wipe_argv(device, "--yes", "--json", *flags)).stdout)


def refusal(device, *flags, status=1, **options):
    """The last line of a wipe that must fail."""
    done = run(*wipe_argv(device, "--yes", *flags, **options), status=status)
    assert done.stdout == ""
    return done.stderr.splitlines()[-1]


def _request(path, **fields):
    return json.dumps({"path": str(path), "method": "auto", "passes": 1, "verify": "sample", **fields})


class Events(list):
    """What tests/drivers/wipe_driver.c printed."""

    def __init__(self, output):
        super().__init__(json.loads(line) for line in output.split("\n")[:-1] if line.startswith("{"))

    def all(self, kind):
        return [event[kind] for event in self if kind in event]

    @property
    def report(self):
        assert "report" in self[-1], self[-1]
        return self[-1]["report"]

    @property
    def error(self):
        assert "error" in self[-1], self[-1]
        return self[-1]["error"]


def drive(path, program="wipe_driver", **fields):
    return Events(run_binary(program, _request(path, **fields)).stdout)


class Background(Daemon):
    """A wipe that runs while the test looks on."""

    def __init__(self, argv):
        super().__init__("wipe")
        self.spawn(argv)

    @classmethod
    def drive(cls, path, **fields):
        return cls([binary("wipe_driver"), _request(path, **fields)])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        check_sanitizers(self.logs())

    def events(self):
        return Events(self.logs())

    def wait_progress(self):
        self.wait_for(lambda: any(step["done"] for step in self.events().all("progress")), "some progress")

    def child(self):
        """The id of the sandboxed child or the supervisor."""
        return self.wait_for(lambda: children(self.pid), "the child")[0]


def status_of(pid):
    """/proc/PID/status as a dict; empty once the process is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def children(pid):
    return [int(name) for name in os.listdir("/proc")
            if name.isdigit() and status_of(name).get("PPid") == str(pid)]


def is_gone(pid):
    return status_of(pid).get("State", "Z").startswith("Z")


def plain_disk(disks, size):
    """A disk with neither discard nor write-zeroes, as ramfs cannot punch holes."""
    return disks.make(size, directory=disks.mount("ramfs", None, "-t", "ramfs"))
