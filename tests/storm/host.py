"""A node of the storm: its agent, its disks, and where each link leads."""
import contextlib
import json

import rig
from rig import KiB
from rig.isolation import unique

DISKS = 8
PIECE = 64 * KiB  # Disks are made, grown and read in whole pieces.
TMPFS = ("-t", "tmpfs", "-o")


class Drive:
    """A disk, and what the storm knows that it did to it."""

    def __init__(self, host, disk):
        self.host, self.disk = host, disk
        self.name = disk.backing.stem
        self.entry = None  # Its own link.
        self.attached = True
        self.busy = False  # A fault has it.
        self.tenant = None  # The last one to write to it.
        self._pasts = [set(), set()]

    def note(self, event):
        """Remembers something that can explain a hold."""
        self._pasts[-1].add(event)

    def offered(self):
        """A new PV makes the past void. One more is kept, since the storm learns of a PV late."""
        self._pasts = [self._pasts[-1], set()]

    @property
    def past(self):
        return set().union(*self._pasts)


class Host(contextlib.ExitStack):
    """Two classes, Delete and Retain, with a discovery directory each."""

    def __init__(self, cluster, disks, orphan_policy, own_state_dir=False):
        super().__init__()
        self.orphan_policy, self.own_state_dir = orphan_policy, own_state_dir
        self.node = self.enter_context(rig.Node(cluster))
        self.name = self.node.name
        self.classes = [self.node.storage_class, self.node.add_storage_class(reclaimPolicy="Retain")]
        state = disks.mount("state", None, *TMPFS, "size=4m") if own_state_dir else None
        self.directories = [disks.mount("links", None, *TMPFS, "size=4m") / "disks" for _ in self.classes]
        self.agent = self.enter_context(
            rig.Agent(self.node, config={"orphanPolicy": orphan_policy}, directory=self.directories[0],
                      args=["--state-dir", state] if state else [], proxy=True))
        self.agent.directories[self.classes[1]] = self.directories[1]
        self.agent.configure(classes={name: {} for name in self.classes})
        for directory in self.directories:
            directory.mkdir()
        self.state_dirs = [state] if state else [path / ".diskwarden" for path in self.directories]
        self.links = {}  # Path -> Drive
        self.outages = set()  # The faults that keep the agent from running.
        self.active = set()  # The kinds of fault that it has now.
        backing = disks.mount("disks", None, *TMPFS, "size=1g")
        self.drives = [Drive(self, disks.make(8 * PIECE, directory=backing)) for _ in range(DISKS)]
        for index, drive in enumerate(self.drives):
            drive.entry = self.new_entry(retain=index == 0)
            self.link(drive.entry, drive)

    def new_entry(self, retain):
        return self.directories[retain] / unique("entry")

    def link(self, path, drive):
        self.agent.link(path.name, drive.disk, self.classes[self.directories.index(path.parent)])
        self.links[path] = drive

    def unlink(self, path):
        path.unlink()
        del self.links[path]

    def reached_by(self, path):
        """The drive that a pod would get through this entry, or None."""
        drive = self.links.get(path)
        return drive if drive and drive.attached else None

    def named_in(self, text):
        """The drive whose file an identity names, or None."""
        return next((drive for drive in self.drives if f"/{drive.disk.backing.name}#" in text), None)

    def note(self, event):
        for drive in self.drives:
            drive.note(event)

    def cli(self, *arguments):
        return self.agent.cli(*arguments, *self.agent.args, status=None)

    def volumes(self):
        """What `list` says, or None if the agent cannot be asked or is not ready."""
        done = self.cli("list", "--json")
        listing = json.loads(done.stdout) if done.returncode == 0 else {}
        return listing["volumes"] if listing.get("running") and not listing.get("unready") else None

    def keep_running(self):
        """Does what the kubelet does for a pod, but fails if the agent ended by itself."""
        if self.agent.process:
            assert self.agent.running(), f"the agent of {self.name} has exited:\n{self.agent.tail()}"
        elif not self.outages:
            self.agent.start(wait=False)
