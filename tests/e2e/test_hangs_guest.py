"""A node on which most disks hang or fail, and a directory is frozen, in the qemu guest."""
import contextlib
import signal

import pytest

from rig import MiB
from volumes import uid

pytestmark = [pytest.mark.guest, pytest.mark.slow]

SIZE = 4 * MiB
STALLED = "wipe-stalled", "no progress"
LEFT_BEHIND = "in-use", "an earlier wipe that still waits"
SILENT = "unreadable", "does not answer"
# Entry: its bus, what it is doing when its fault begins, the fault, and the hold's reason and words.
SICK = {
    "scsi-wipe": ("scsi", "bound", ("hang", "writes"), STALLED),
    "nvme-wipe": ("nvme", "bound", ("hang", "writes"), STALLED),
    "scsi-mid-wipe": ("scsi", "bound", ("hang", "writes", SIZE // 2), STALLED),
    "virtio-mid-wipe": ("virtio", "bound", ("hang", "writes", SIZE // 2), STALLED),
    "wipe-reads": ("scsi", "bound", ("hang", "reads"), STALLED),
    "dead": ("scsi", "bound", ("hang", "all"), STALLED),
    "first-look": ("scsi", "new", ("hang", "all"), SILENT),
    "offer": ("nvme", "available", ("hang", "reads"), SILENT),
    "failing-writes": ("scsi", "bound", ("fail", "writes"), ("wipe-failed", "Input/output error")),
    "failing-reads": ("scsi", "new", ("fail", "reads"), ("unreadable", "Input/output error")),
}
FROZEN = "record-unsaved", "has taken no write"


class Ward:
    """An agent with default settings. It has the sick disks, a healthy one, and in another class a directory
    that shares a filesystem with that class's records."""

    def __init__(self, guest, guest_agent, node, sick):
        self.guest, self.node, self.sick = guest, node, {entry: SICK[entry] for entry in sick}
        self.disks = {entry: guest.add_flaky_disk(SICK[entry][0], SIZE) for entry in sick}
        self.disks["healthy"] = guest.add_disk("scsi", SIZE)
        self.other = node.add_storage_class()
        self.top, store = f"/mnt/{self.other}", guest.add_disk().device
        guest.run(f"""mkfs.ext4 -q {store}; mkdir -p {self.top}; mount {store} {self.top}; cd {self.top}
                      mkdir tree directory; mount --bind tree directory""")
        defaults = {"blockCleanerCommand": None}
        self.agent = guest_agent(
            start=False,
            classes={node.storage_class: defaults,
                     self.other: {**defaults, "volumeMode": "Filesystem", "namePattern": "dir*"}})
        self._link("healthy", *self._in_stage("bound"), *self._in_stage("available"))
        self.agent.start()
        self.pvs = {entry: self.agent.wait_pv(entry)
                    for entry in self._in_stage("bound") + self._in_stage("available")}
        self.pvs["directory"] = self.agent.wait_pv("directory", storage_class=self.other)
        self.claims = [node.claim(self.pvs[entry]) for entry in [*self._in_stage("bound"), "directory"]]
        self._wait_bound(len(self.claims))
        for entry in self._in_stage("bound"):
            self.disks[entry].fill()
        guest.put(f"{self.top}/tree/data", "tenant's secret")

    def _in_stage(self, stage):
        return [entry for entry, (_, its_stage, _, _) in self.sick.items() if its_stage == stage]

    def _link(self, *entries):
        self.guest.run("\n".join(f"ln -s {self.disks[entry].path} {self.agent.directory}/{entry}"
                                 for entry in entries))

    def _wait_bound(self, count):
        self.agent.wait_for(lambda: self.agent.metrics().value("diskwarden_volumes", state="bound") == count,
                            f"{count} volumes to be bound")

    def _pv(self, entry):
        return self.agent.pv(entry, self.other if entry == "directory" else None)

    def _is_back(self, entry):
        """Whether it has a new PV. If so it must be clean."""
        pv = self._pv(entry)
        if not pv or entry in self.pvs and uid(pv) == uid(self.pvs[entry]):
            return False
        if entry == "directory":
            assert not self.guest.run(["ls", "-A", f"{self.top}/tree"]).stdout
        else:
            assert self.disks[entry].is_zeroed(), f"{entry} is offered with data on it"
        return True

    @contextlib.contextmanager
    def outbreak(self):
        """Returns once the agent waits for each disk that hangs. The end of the `with` cures all."""
        with self.guest.frozen(self.top):
            for entry, (_, _, (fault, *arguments), _) in self.sick.items():
                getattr(self.disks[entry], fault)(*arguments)
            for claim in self.claims:
                claim.delete()
            for entry in self._in_stage("available"):
                self.node.cluster.delete("pv", self.agent.pv_name(entry))
            if self._in_stage("new"):
                self._link(*self._in_stage("new"))
            hung = [self.disks[entry] for entry in self.sick if SICK[entry][2][0] == "hang"]
            self.agent.wait_for(lambda: sum(disk.is_waited_for() for disk in hung) >= min(len(hung), 6),
                                "the disks to hang")
            yield
            self.guest.recover()

    def cycle_healthy_disk(self):
        self.pvs["healthy"] = self.agent.wait_pv("healthy")
        claim = self.node.claim(self.pvs["healthy"])
        self.disks["healthy"].fill()
        claim.delete()
        self.agent.wait_for(lambda: self._is_back("healthy"), "the healthy disk to be wiped and offered")

    def check_holds(self, expected):
        """The metrics and `list` name these holds and no other, and no sick volume is on offer."""
        def in_metrics():
            return {labels["entry"]: labels["reason"]
                    for labels, value in self.agent.metrics().series("diskwarden_volume_held") if value}

        def in_list():  # A wipe that fails has no hold while it is tried again.
            holds = {row["entry"]: row["hold"] for row in self.agent.json("list")["volumes"] if "hold" in row}
            return holds.keys() == expected.keys() and holds

        reasons = {entry: reason for entry, (reason, _) in expected.items()}
        self.agent.wait_for(lambda: in_metrics() == reasons, f"the holds to be {reasons}")
        for entry, hold in self.agent.wait_for(in_list, "`list` to show the holds").items():
            assert hold["reason"] == reasons[entry] and expected[entry][1] in hold["message"], (entry, hold)
            assert not self._is_back(entry)

    def wait_all_back(self):
        waiting = {*self.sick, "directory"}

        def all_back():
            waiting.difference_update([entry for entry in waiting if self._is_back(entry)])
            return not waiting

        self.agent.wait_for(all_back, "every volume to be offered again")
        self.agent.wait_for(lambda: not self.agent.metrics().value("diskwarden_volume_held"), "no hold")


def test_a_healthy_disk_cycles_beside_eight_that_hang_and_all_come_back(guest, guest_agent, node):
    ward = Ward(guest, guest_agent, node, SICK)
    with ward.outbreak():
        ward.cycle_healthy_disk()
        ward.check_holds({"directory": FROZEN, **{entry: hold for entry, (*_, hold) in SICK.items()}})
        unready = ward.agent.http("/ready")
        assert unready.status == 500 and ward.top in unready.text
        assert 0 < ward.disks["scsi-mid-wipe"].read().count(0) < SIZE
    ward.wait_all_back()


@pytest.mark.release
@pytest.mark.parametrize("number, sick", [(signal.SIGKILL, ["scsi-wipe", "scsi-mid-wipe"]),
                                          (signal.SIGTERM, ["nvme-wipe", "first-look"])],
                         ids=["kill", "stop"])
def test_a_new_agent_takes_over_while_disks_hang(guest, guest_agent, node, number, sick):
    ward = Ward(guest, guest_agent, node, sick)
    agent, holds = ward.agent, {"directory": FROZEN, **{entry: SICK[entry][3] for entry in sick}}
    with ward.outbreak():
        ward.check_holds(holds)
        agent.signal(number)
        guest.wait_for(f'[ -z "$(ss -Hltn sport = {agent.port})" ]')
        agent.process = None  # Its unit lasts for as long as one of its processes waits for a disk.
        agent.start()
        ward.cycle_healthy_disk()
        ward.check_holds({entry: LEFT_BEHIND if hold == STALLED else hold for entry, hold in holds.items()})
    ward.wait_all_back()
