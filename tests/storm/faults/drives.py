"""Faults of disks, directories and the entries that lead to them."""
from ..drive import PIECE
from .turns import BRIEF, MOMENT, take, take_any


def rename_link(storm, dice):
    drive = yield from take(storm, dice)
    old, drive.entry = drive.entry, drive.host.new_entry(retain=dice.random() < 0.15)
    if old.parent == drive.entry.parent:
        old.rename(drive.entry)
        drive.host.links[drive.entry] = drive.host.links.pop(old)
    else:
        drive.host.unlink(old)
        drive.host.link(drive.entry, drive)
    drive.busy = False


def retarget_link(storm, dice):
    drive = yield from take(storm, dice)
    host = drive.host
    other = dice.choice([each for each in host.disks if each is not drive])
    while other.busy:
        drive.busy = False
        yield MOMENT
        while not drive.is_spare:
            yield MOMENT
        drive.busy = True
    other.busy = True
    host.link(drive.entry, other)
    for each in drive, other:
        each.note("retargeted")
    yield dice.choice(BRIEF)
    while any(volume.uid in storm.oracle.exposed for volume in storm.view.of(host)):
        yield MOMENT
    host.link(drive.entry, drive)
    for each in drive, other:
        each.note("retargeted")
        each.busy = False


def double_link(storm, dice):
    drive = yield from take(storm, dice)
    entries = [drive.entry, drive.host.new_entry(retain=dice.random() < 0.15)]
    drive.host.link(entries[1], drive)
    yield dice.choice(BRIEF)
    drive.entry = entries.pop(dice.randrange(2))
    drive.host.unlink(entries[0])
    drive.busy = False


def grow_disk(storm, dice):
    drive = yield from take(storm, dice)
    drive.disk.grow(drive.disk.size + PIECE)
    drive.busy = False


def detach_drive(storm, dice):
    """A disk returns under another device name. A directory loses its mount for a while."""
    drive = yield from take(storm, dice, "drives")
    drive.unplug()
    yield dice.choice(BRIEF)
    drive.plug()
    drive.busy = False


def change_identity(storm, dice):
    """It returns with its data, as another disk or tree."""
    drive = yield from take(storm, dice, "drives")
    drive.unplug()
    drive.change_identity()
    drive.note("new identity")
    yield dice.choice(BRIEF)
    drive.plug()
    drive.busy = False


def write_under_mount(storm, dice):
    """A tenant's pod starts again while the mount is missing, and gets the bare mount point."""
    directory = yield from take_any(dice.choice(storm.hosts).directories, dice, storm.tenants.occupant)
    directory.unplug()
    directory.leave_stray(f"stray of {directory.tenant.name}")
    yield dice.choice(BRIEF)
    directory.plug()
    directory.busy = False
