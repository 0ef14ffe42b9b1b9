"""The faults. Each is a generator that yields the seconds for which it lasts before it goes on."""
import contextlib
import errno

import rig

from .host import PIECE

BRIEF = [0, 0.02, 0.1, 0.3, 1, 2]
MOMENT = 0.05


@contextlib.contextmanager
def down(host):
    outage = object()
    host.outages.add(outage)
    host.agent.kill()
    yield
    host.outages.remove(outage)


def take(storm, dice, host=None):
    """Waits for a drive that no other fault has, and takes it."""
    drive = dice.choice((host or dice.choice(storm.hosts)).drives)
    while drive.busy:
        yield MOMENT
    drive.busy = True
    return drive


def alone(holder, kind):
    """Waits until the host, or the storm, has no fault of this kind."""
    while kind in holder.active:
        yield MOMENT
    holder.active.add(kind)


def kill(storm, dice):
    host, pause = dice.choice(storm.mortals), dice.choice(BRIEF)
    while not host.agent.process:
        yield MOMENT
    storm.kills_in_wipe += bool(host.agent.children())
    with down(host):
        yield pause


def partition(storm, dice):
    host, manner = dice.choice(storm.hosts), dice.choice(["refused", "silent", "no answers"])
    yield from alone(host, "partition")
    if manner == "refused":
        host.agent.proxy.cut()
    else:
        host.agent.proxy.silence(answers_only=manner == "no answers")
    yield dice.choice(BRIEF)
    host.agent.proxy.cut()
    host.agent.proxy.restore()
    host.active.remove("partition")


def restart_apiserver(storm, dice):
    yield 0
    storm.cluster.stop_apiserver()
    storm.cluster.stop_controller_manager()  # Its own back-off would only slow the storm down.
    storm.cluster.revive()
    storm.view.connect()


def compact_etcd(storm, dice):
    yield 0
    storm.cluster.compact()


def restore_etcd(storm, dice):
    """One agent is down from before the backup, and so sees nothing of what the restore erases."""
    host = dice.choice(storm.mortals)
    yield from alone(storm, "node or restore")
    with down(host):
        backup = storm.cluster.snapshot()
        yield dice.choice([0.3, 1, 3])
        storm.cluster.restore(backup)
        rig.run("rm", "-r", backup)
        storm.view.connect()
        storm.oracle.restored = set(storm.view.volumes)
        for each in storm.hosts:
            each.note("restored")
        storm.tenants.after_restore(storm.hosts)
    storm.active.remove("node or restore")


def register_node_anew(storm, dice):
    """The garbage collector deletes the old Node's PVs."""
    host = dice.choice(storm.hosts)
    yield from alone(storm, "node or restore")
    storm.cluster.delete("node", host.name)
    host.note("node deleted")
    yield dice.choice(BRIEF)
    host.node.register()
    storm.active.remove("node or restore")


def force_delete_pv(storm, dice):
    host, which = dice.choice(storm.hosts), dice.random()
    while not (volumes := storm.view.of(host)):
        yield MOMENT
    storm.tenants.delete_pv(volumes[int(which * len(volumes))])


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
    other = dice.choice([each for each in host.drives if each is not drive])
    while other.busy:
        drive.busy = False
        yield MOMENT
        while drive.busy:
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


def detach_disk(storm, dice):
    """It returns under another device name."""
    drive = yield from take(storm, dice)
    drive.attached = False
    drive.disk.detach()
    yield dice.choice(BRIEF)
    drive.disk.attach()
    drive.attached = True
    drive.host.link(drive.entry, drive)
    drive.busy = False


def grow_disk(storm, dice):
    drive = yield from take(storm, dice)
    drive.disk.grow(drive.disk.size + PIECE)
    drive.busy = False


def fill_state_directory(storm, dice):
    host = dice.choice(storm.hosts)
    filler = dice.choice(host.state_dirs) / "filler"
    yield from alone(host, "full")
    while not filler.parent.exists():
        yield MOMENT
    for _ in range(dice.choice([1, 5, 20])):  # The agent frees space as it replaces files.
        try:
            with open(filler, "ab", buffering=0) as file:
                while True:
                    file.write(bytes(PIECE))
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
        yield 0.1
    filler.unlink()
    host.active.remove("full")


def damage_record(storm, dice):
    """Only a start reads the records, so the agent is killed too."""
    host, which, where = dice.choice(storm.mortals), dice.random(), dice.random()
    manner = dice.choice(["cut", "zeroed", "bit"])
    while not (records := sorted(path for top in host.state_dirs for path in top.glob("volumes/*.json"))):
        yield MOMENT
    with down(host), contextlib.suppress(FileNotFoundError):
        with open(records[int(which * len(records))], "r+b") as file:
            content = file.read()
            (host.named_in(content.decode(errors="replace")) or host).note("damaged")
            offset = int(where * len(content))
            file.seek(offset)
            if manner == "cut":
                file.truncate()
            elif manner == "zeroed":
                file.write(bytes(len(content) - offset))
            else:
                file.write(bytes(byte ^ 1 << dice.randrange(8) for byte in content[offset:offset + 1]))


def change_config(storm, dice):
    """The way of wiping changes for good, and something else for a while."""
    host = dice.choice(storm.hosts)
    yield from alone(host, "config")
    keys = {"blockCleanerCommand": None, "wipeMethod": dice.choice(["auto", "discard", "zero", "shred"]),
            "wipeRateLimit": dice.choice([None, None, "8Mi"]), "wipeVerify": dice.choice(["sample", "full"])}
    classes = {name: keys for name in host.classes}
    top = {"maxConcurrentWipes": dice.choice([2, 4, 8]), "labelsForPV": {"round": str(dice.randrange(100))}}
    passing, name = dice.choice(["broken", "no entries", "no class"]), dice.choice(host.classes)
    if passing == "broken":
        host.outages.add("broken config")
        while host.agent.process and host.volumes() is None:  # It has to have read the good one.
            yield MOMENT
        host.agent.configure({"maxConcurrentWipes": "[unclosed"})
    elif passing == "no class" and host.own_state_dir:  # Elsewhere, its records would go with it.
        host.agent.configure(top, classes={name: keys})
    else:
        host.agent.configure(top, classes={**classes, name: {**keys, "namePattern": "none-*"}})
    yield dice.choice(BRIEF)
    host.agent.configure(top, classes=classes)
    host.outages.discard("broken config")
    host.active.remove("config")


# How many of a hundred faults are of each kind.
SHARES = {
    kill: 22, partition: 10, restart_apiserver: 1, compact_etcd: 3, restore_etcd: 1, register_node_anew: 4,
    force_delete_pv: 12, rename_link: 7, retarget_link: 8, double_link: 6, detach_disk: 6, grow_disk: 4,
    fill_state_directory: 6, damage_record: 4, change_config: 6,
}


def deal(dice):
    """Endless faults: first one of each kind, then shuffled hundreds."""
    deck = list(SHARES)
    while True:
        dice.shuffle(deck)
        yield from deck
        deck = [fault for fault, share in SHARES.items() for _ in range(share)]
