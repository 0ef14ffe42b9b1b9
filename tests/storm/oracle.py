"""Judges the agents by the bytes on the disks, which it reads from the files behind the loop devices."""
import time

from rig.waiting import DEADLINE

from .host import PIECE

# What must have happened to a disk for a lasting hold to be true: one event out of each set.
EXPLANATIONS = {
    "retained": [{"claimed", "restored"}],
    "orphan": [{"claimed", "restored", "retargeted"},
               {"pv deleted", "node deleted", "restored", "retargeted"}],
    "pv-mismatch": [{"restored", "damaged"}],
    "record-damaged": [{"damaged"}],
    "contested": [{"retargeted", "restored", "damaged"}],
}
ZEROES = bytes(PIECE)


class Violation(AssertionError):
    pass


def pieces(drive):
    with open(drive.disk.backing, "rb", buffering=0) as file:
        yield from iter(lambda: file.read(len(ZEROES)), b"")


def first_mark(drive):
    """The start of whatever is on the disk, or None if it is all zeroes."""
    return next((piece.lstrip(b"\0")[:32] for piece in pieces(drive) if piece != ZEROES), None)


class Oracle:
    def __init__(self, view):
        self.view = view
        self.restored = set()  # The UIDs of the PVs that the last restore left.
        self.exposed = {}  # UID -> since when a PV shows data through a fault of the storm's own.
        self.looks = 0

    def check_offer(self, volume):
        """No PV on offer shows a mark. True if this one may be claimed."""
        drive = volume.drive
        self.looks += 1
        mark = drive and volume.on_offer and first_mark(drive)
        if not mark:
            self.exposed.pop(volume.uid, None)
            return volume.on_offer
        what = f"leak: PV {volume.name} at {volume.path} is on offer, and {drive.name} holds {mark!r}"
        # No agent can keep a link from being retargeted, or etcd from bringing a PV back. It can withdraw it.
        if drive is volume.made_for and volume.uid not in self.restored:
            raise Violation(what)
        if time.monotonic() - self.exposed.setdefault(volume.uid, time.monotonic()) > DEADLINE:
            raise Violation(f"{what}; it was not withdrawn in {DEADLINE} s")
        return False

    def check_first_use(self, volume):
        mark = first_mark(volume.drive)
        if mark:
            raise Violation(f"leak: the new tenant of PV {volume.name} at {volume.path} finds {mark!r}")

    def check_data(self, drive):
        """Data that nobody gave up is whole."""
        tenant = drive.tenant
        if not tenant or not tenant.owed:
            return
        self.looks += 1
        if list(pieces(drive))[:tenant.pieces] != [tenant.mark] * tenant.pieces:
            raise Violation(f"loss: {drive.name} at {drive.entry} no longer has the data of {tenant.name}")

    def check_hold(self, drive, hold):
        if not all(drive.past & events for events in EXPLANATIONS[hold["reason"]]):
            raise Violation(f"false hold: {drive.name} at {drive.entry} is held as {hold['reason']} "
                            f"({hold['message']}), after no more than {sorted(drive.past)}")

    def check_all(self, hosts):
        self.exposed = {uid: since for uid, since in self.exposed.items() if uid in self.view.volumes}
        for volume in self.view.volumes.values():
            self.check_offer(volume)
        for host in hosts:
            for drive in host.drives:
                self.check_data(drive)
