"""What a PV leads to, and what the storm knows that it did to it."""
from rig import KiB

PIECE = 64 * KiB  # Disks are made, grown and read in whole pieces.
ZEROES = bytes(PIECE)


class Drive:
    """A disk or a directory. Each kind can be read, filled, unplugged and given a new identity."""

    def __init__(self, host, name):
        self.host, self.name = host, name
        self.entry = None  # Its own link or mount point.
        self.attached = True
        self.busy = False  # A fault has it.
        self.sick = False  # Whoever writes to it, or to its record, waits.
        self.reserved = 0  # How many faults keep tenants from claiming it.
        self.tenant = None  # The last one to write to it.
        self._identities = 0
        self._pasts = [set(), set()]

    @property
    def label(self):
        """The name of its file or tree, which is part of its identity."""
        return f"{self.name}.{self._identities}.id"

    @property
    def is_spare(self):
        """Whether a fault may take it."""
        return not self.busy and "frozen" not in self.host.active

    def next_label(self):
        self._identities += 1
        return self.label

    def note(self, event):
        """Remembers something that can explain a hold."""
        self._pasts[-1].add(event)

    def offered(self):
        """A new PV makes the past void. One more is kept, since the storm learns of a PV late."""
        self._pasts = [self._pasts[-1], set()]

    @property
    def past(self):
        return set().union(*self._pasts)


class BlockDrive(Drive):
    """A loop disk. It is read from the file behind the device."""

    def __init__(self, host, disk):
        super().__init__(host, disk.backing.stem)
        self.disk = disk
        self._filled = 0

    @property
    def source(self):
        return self.disk.path

    def _pieces(self):
        with open(self.disk.backing, "rb", buffering=0) as file:
            yield from iter(lambda: file.read(PIECE), b"")

    @staticmethod
    def _piece_of(name):
        return f"data of {name}".ljust(32, ".").encode() * (PIECE // 32)

    def first_mark(self):
        """The start of whatever is on the disk, or None if it is all zeroes."""
        return next((piece.lstrip(b"\0")[:32] for piece in self._pieces() if piece != ZEROES), None)

    def fill(self, name):
        self._filled = self.disk.size // PIECE
        self.disk.write(self._piece_of(name) * self._filled)

    def has_data_of(self, name):
        return list(self._pieces())[:self._filled] == [self._piece_of(name)] * self._filled

    def unplug(self):
        self.attached = False
        self.disk.detach()

    def plug(self):
        """It returns under another device name."""
        self.disk.attach()
        self.attached = True
        self.host.link(self.entry, self)

    def change_identity(self):
        self.disk.rename(self.next_label())
