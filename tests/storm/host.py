"""A node of the storm: its agent, its disks and directories, and where each entry leads."""
import contextlib
import json
import signal
import socket

import rig
from rig.isolation import unique

from .directory import Directory
from .drive import PIECE, BlockDrive

DISKS, DIRECTORIES = 8, 4
GRACE = 2  # Seconds that a blind agent gives a directory's last pod.
TMPFS = ("-t", "tmpfs", "-o")


class AgentWithRun(rig.Agent):
    """It has a /run of its own, where it listens if it starts while its only state directory is frozen."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.run = rig.scratch("run")

    def _command(self, *arguments):
        return ["unshare", "--mount", "--propagation", "slave", "sh", "-ec",
                'mount -n --bind "$0" /run; exec "$@"', self.run, *super()._command(*arguments)]


class Host(contextlib.ExitStack):
    """Four classes with a discovery directory each: Delete and Retain for disks, and for directories.

    A blind host's agent takes itself for a pod that lacks the kubelet's directory."""

    def __init__(self, cluster, disks, orphan_policy, own_state_dir=False, blind=False):
        super().__init__()
        self.orphan_policy, self.own_state_dir, self.blind = orphan_policy, own_state_dir, blind
        self.node = self.enter_context(rig.Node(cluster))
        self.classes = [self.node.storage_class, *(self.node.add_storage_class(reclaimPolicy=policy)
                                                   for policy in ("Retain", "Delete", "Retain"))]
        backing = disks.mount("disks", None, *TMPFS, "size=1g")

        def filesystem(size):
            return disks.mount(disks.make(size, directory=backing).mkfs("ext4", "-b", "4096", "-i", "4096"))

        state = filesystem(8 * rig.MiB) if own_state_dir else None
        self.discovery = [filesystem(8 * rig.MiB) / "disks" for _ in self.classes]
        self.pods = disks.mount("pods", None, *TMPFS, "size=4m")
        self.agent = self.enter_context((AgentWithRun if state else rig.Agent)(
            self.node, config={"orphanPolicy": orphan_policy}, directory=self.discovery[0],
            args=["--state-dir", state] if state else [], proxy=True))
        if blind:
            self.agent.env.update(KUBERNETES_SERVICE_HOST="127.0.0.1",
                                  KUBERNETES_SERVICE_PORT=self.agent.proxy.port)
            self.agent.configure({"kubeletDir": str(rig.scratch("kubelet"))})
        self.agent.directories.update(zip(self.classes, self.discovery))
        self.agent.configure(classes=self.settings({}))
        for directory in self.discovery:
            directory.mkdir()
        self.state_dirs = [state] if state else [path / ".diskwarden" for path in self.discovery]
        self.links = {}  # Path -> Drive
        self.outages = set()  # The faults that keep the agent from running.
        self.active = set()  # The kinds of fault that it has now.
        self.dying = False  # The agent was killed during a hang, and has yet to exit.
        self.disks = [BlockDrive(self, disks.make_flaky(8 * PIECE, directory=backing)) for _ in range(DISKS)]
        for index, drive in enumerate(self.disks):
            drive.disk.detach(keep_node=True)
            drive.change_identity()  # To the name of its label.
            drive.disk.attach(drive.disk.number)
            drive.entry = self.new_entry(retain=index == 0)
            self.link(drive.entry, drive)
        self.trees = filesystem(32 * rig.MiB)
        self.directories = [Directory(self, self.trees, self.discovery[2 + (index == 0)] / unique("entry"))
                            for index in range(DIRECTORIES)]
        for drive in self.directories:
            self.callback(drive.close)
            self.links[drive.entry] = drive
        self.drives = self.disks + self.directories

    @property
    def name(self):
        return self.node.name

    @property
    def hangs(self):
        return any(drive.sick for drive in self.drives)

    def settings(self, disk_keys):
        """Each class with its keys."""
        directory_keys = {"volumeMode": "Filesystem", "podGracePeriod": f"{GRACE}s"}
        return dict(zip(self.classes, [disk_keys, disk_keys, directory_keys, directory_keys]))

    def rename(self):
        """Registers a Node of another name, under which the agent next starts."""
        self.node = self.agent.node = rig.Node(self.node.cluster)
        self.agent.env["MY_NODE_NAME"] = self.name
        self.push(self.node)
        self.callback(self.agent.kill)  # Or it would replace the PVs that go with this Node.

    def new_entry(self, retain):
        return self.discovery[retain] / unique("entry")

    def link(self, path, drive):
        self.agent.link(path.name, drive.disk, self.classes[self.discovery.index(path.parent)])
        self.links[path] = drive

    def unlink(self, path):
        path.unlink()
        del self.links[path]

    def reached_by(self, path):
        """The drive that a pod would get through this entry, or None."""
        drive = self.links.get(path)
        return drive if drive and drive.attached else None

    def named_in(self, text):
        """The drive that an identity names, be it a present or an earlier one, or None."""
        return next((drive for drive in self.drives if f"/{drive.name}." in text), None)

    def note(self, event):
        for drive in self.drives:
            drive.note(event)

    def records(self):
        return sorted(path for top in self.state_dirs for path in top.glob("volumes/*.json"))

    def cli(self, *arguments):
        return self.agent.cli(*arguments, *self.agent.args, status=None)

    def _listens(self):
        for top in self.state_dirs + ([self.agent.run / "diskwarden"] if self.own_state_dir else []):
            with socket.socket(socket.AF_UNIX) as client:
                if client.connect_ex(str(top / "control.sock")) == 0:
                    return True
        return False

    def volumes(self):
        """What `list` says, or None if the agent cannot be asked or is unready with nothing frozen."""
        if self.dying or self.hangs and not self._listens():  # `list` would read the hung disks itself.
            return None
        done = self.cli("list", "--json")
        listing = json.loads(done.stdout) if done.returncode == 0 else {}
        ready = not listing.get("unready") or "frozen" in self.active
        return listing["volumes"] if listing.get("running") and ready else None

    def kill(self):
        self.dying = bool(self.hangs and self.agent.process)
        if self.dying:
            self.agent.signal(signal.SIGKILL)
        else:
            self.agent.kill()

    def keep_running(self):
        """Does what the kubelet does for a pod, but fails if the agent ended by itself."""
        if self.dying:
            if not self.agent.running():
                self.agent.wait_exit()
                self.dying = False
        elif self.agent.process:
            assert self.agent.running(), f"the agent of {self.name} has exited:\n{self.agent.tail()}"
        elif not self.outages:
            self.agent.start(wait=False)
