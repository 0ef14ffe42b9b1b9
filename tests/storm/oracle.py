"""Judges the agents by what the disks and directories hold, which it reads past their entries."""
import time

from rig.waiting import DEADLINE

from .directory import Directory

# What must have happened to a drive for a lasting hold to be true: one event out of each set.
# To an agent, a new identity behind a claimed PV looks like a link that was retargeted.
EXPLANATIONS = {
    "retained": [{"claimed", "restored"}],
    "orphan": [{"claimed", "restored", "retargeted", "hand-made pv", "written on offer"},
               {"pv deleted", "node deleted", "restored", "retargeted", "hand-made pv", "new identity"}],
    "pv-mismatch": [{"restored", "damaged"}],
    "record-damaged": [{"damaged"}],
    "contested": [{"retargeted", "restored", "damaged", "hand-made pv", "written on offer", "renamed",
                   "new identity"}],
    "unknown-data": [{"claimed", "restored", "hand-made pv", "written on offer"},
                     {"records lost", "new identity", "hand-made pv", "written on offer"}],
    "identity-changed": [{"new identity", "retargeted"}],
    "node-renamed": [{"claimed"}, {"renamed"}],
    "foreign-pv": [{"hand-made pv"}],
}
# The same for the holds that end by themselves, which no volume may have after the faults.
AILMENTS = {
    "wipe-stalled": [{"hung"}],
    "unreadable": [{"hung"}],
    "directory-hung": [{"records blocked"}],
    "record-unsaved": [{"records blocked"}],
}


class Violation(AssertionError):
    pass


class Oracle:
    def __init__(self, view):
        self.view = view
        self.restored = set()  # The UIDs of the PVs that the last restore left.
        self.spoilt = set()  # The UIDs of the PVs that existed when their drive was written to past them.
        self.exposed = {}  # UID -> since when a PV shows data through a fault of the storm's own.
        self.looks = 0

    @staticmethod
    def _find(drive):
        """Whatever a tenant would find of an earlier one, or None."""
        return drive.first_mark() or (drive.changed_root() if isinstance(drive, Directory) else None)

    def check_offer(self, volume):
        """No PV on offer shows a mark. True if this one may be claimed."""
        drive = volume.drive
        self.looks += 1
        mark = drive and volume.on_offer and self._find(drive)
        if not mark:
            self.exposed.pop(volume.uid, None)
            return volume.on_offer
        what = (f"leak: PV {volume.name} at {volume.path} is on offer, and {drive.name} holds {mark!r}, "
                f"after {sorted(drive.past)}")
        # No agent can keep a link from being retargeted, etcd from bringing a PV back, or root from writing
        # to a free volume. It can withdraw the PV.
        if drive is volume.made_for and volume.uid not in self.restored and volume.uid not in self.spoilt:
            raise Violation(what)
        if time.monotonic() - self.exposed.setdefault(volume.uid, time.monotonic()) > DEADLINE:
            raise Violation(f"{what}; it was not withdrawn in {DEADLINE} s")
        return False

    def check_first_use(self, volume):
        mark = self._find(volume.drive)
        if mark:
            raise Violation(f"leak: the new tenant of PV {volume.name} at {volume.path} finds {mark!r}")

    def check_data(self, drive):
        """Data that nobody gave up is whole, and so is that of a pod that still runs."""
        tenant = drive.tenant
        if not tenant or not tenant.needs_data:
            return
        self.looks += 1
        if not drive.has_data_of(tenant.name) and tenant.needs_data:  # A pod's time can run out meanwhile.
            raise Violation(f"loss: {drive.name} at {drive.entry} no longer has the data of {tenant.name}"
                            + ("" if tenant.owed else f", whose pod still runs ({tenant.pod.manner})"))

    def check_hold(self, drive, hold):
        if not all(drive.past & events for events in (EXPLANATIONS | AILMENTS)[hold["reason"]]):
            raise Violation(f"false hold: {drive.name} at {drive.entry} is held as {hold['reason']} "
                            f"({hold['message']}), after no more than {sorted(drive.past)}")

    def check_all(self, hosts):
        self.exposed = {uid: since for uid, since in self.exposed.items() if uid in self.view.volumes}
        for volume in self.view.volumes.values():
            self.check_offer(volume)
        for host in hosts:
            for drive in host.drives:
                self.check_data(drive)

    @staticmethod
    def check_bystanders(hosts, crowd):
        """What no agent has a reason to destroy is still there."""
        for directory in (directory for host in hosts for directory in host.directories):
            if lost := directory.lost_strays():
                raise Violation(f"loss: {sorted(lost)}, written under the mount at {directory.entry}")
        if touched := crowd.touched():
            raise Violation(f"loss: PVs of other nodes and drivers were deleted or changed: {touched}")
