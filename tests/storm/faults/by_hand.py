"""Faults of someone who uses a volume past its PV."""
import math

from rig.isolation import unique

from .. import manifests
from ..directory import Directory
from ..tenants import Tenant
from .turns import BRIEF, alone, take_any, until


def _is_on_offer(storm, drive):
    return any(volume.drive is drive and volume.on_offer for volume in storm.view.volumes.values())


def _is_free(storm, drive):
    """Whether it is on offer and clean, and no tenant has asked for it."""
    volumes = [volume for volume in storm.view.volumes.values() if volume.made_for is drive]
    return (len(volumes) == 1 and volumes[0].drive is drive and storm.oracle.check_offer(volumes[0])
            and volumes[0].name not in storm.tenants.wanted())


def _take_free(storm, dice, drives):
    """Tenants take a volume as soon as it is offered, so they are kept from these until one is."""
    for drive in drives:
        drive.reserved += 1
    taken = yield from take_any(drives, dice, lambda drive: _is_free(storm, drive))
    for drive in drives:
        drive.reserved -= drive is not taken
    return taken


def _excuse_offers(storm, drive):
    """The PVs that exist by now were made in good faith."""
    storm.oracle.spoilt |= {volume.uid for volume in storm.view.fetch(drive.host) if volume.made_for is drive}


def _make_pv(storm, dice, drive, path):
    """Returns its tenant, once the claim is Bound."""
    kind = dice.choice(["local", "hostPath"])
    node = drive.host.name if kind == "local" or dice.random() < 0.5 else None
    mode = "Filesystem" if isinstance(drive, Directory) else "Block"
    item = storm.cluster.create(manifests.pv(unique("by-hand"), {kind: {"path": str(path)}}, node, mode))
    drive.note("hand-made pv")
    tenant = Tenant(storm.cluster, item, dice)
    storm.note(f"{tenant.pv_name}: {kind} {path} on {node}, for {drive.name} and {tenant.name}")
    yield from until(lambda: storm.cluster.get("pv", tenant.pv_name)["status"].get("phase") == "Bound")
    return tenant


def _stay_and_leave(storm, dice, drive, tenant):
    """The PV is Retain, so its data is given up only when the PV is deleted too."""
    yield dice.choice([0.3, 1, 3])
    yield from until(lambda: not any(volume.drive is drive and volume.on_offer
                                     for volume in storm.view.fetch(drive.host)))
    storm.cluster.delete("pvc", tenant.name)
    yield dice.choice(BRIEF)
    storm.oracle.check_data(drive)
    tenant.owed = False
    drive.note("hand-made pv")
    storm.cluster.delete("pv", tenant.pv_name)
    yield from until(lambda: not storm.cluster.get("pv", tenant.pv_name) and not _is_on_offer(storm, drive))
    drive.busy = False
    drive.host.active.remove("by hand")


def make_pv_on_bound(storm, dice):
    """Its tenant takes the data over from the first, who then gives the volume up."""
    host = dice.choice(storm.hosts)
    yield from alone(host, "by hand")
    drive = yield from take_any(host.drives, dice, storm.tenants.occupant)
    first = drive.tenant
    first.leaves_at = math.inf
    tenant = yield from _make_pv(storm, dice, drive, dice.choice([drive.entry, drive.source]))
    if first.owed:  # Otherwise its PV was deleted meanwhile, and a wipe may have begun with every right.
        storm.oracle.check_data(drive)
        tenant.write(drive)
    first.leaves_at = 0
    yield from _stay_and_leave(storm, dice, drive, tenant)


def make_pv_on_free(storm, dice):
    """On the entry, on the device or tree, or on a path to which the disk's link is then moved."""
    host = dice.choice(storm.hosts)
    yield from alone(host, "by hand")
    drive = yield from _take_free(storm, dice, dice.sample(host.drives, 2))
    paths = [drive.entry, drive.source, *([host.new_entry(retain=False)] if drive in host.disks else [])]
    path = dice.choice(paths)
    tenant = yield from _make_pv(storm, dice, drive, path)
    if path in paths[2:]:
        host.unlink(drive.entry)
        drive.entry = path
        host.link(path, drive)
        yield dice.choice(BRIEF)
    tenant.write(drive)
    _excuse_offers(storm, drive)
    yield from _stay_and_leave(storm, dice, drive, tenant)
    drive.reserved -= 1


def write_on_offer(storm, dice):
    """Someone copies files into an Available directory."""
    host = dice.choice(storm.hosts)
    yield from alone(host, "node")
    directory = yield from _take_free(storm, dice, dice.sample(host.directories, 2))
    directory.fill(unique("stranger"))
    directory.note("written on offer")
    _excuse_offers(storm, directory)
    yield from until(lambda: not _is_on_offer(storm, directory))
    directory.reserved -= 1
    directory.busy = False
    host.active.remove("node")
