"""Faults of the control plane."""
import rig

from .turns import MOMENT, alone, down, until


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
    for each in storm.hosts:
        yield from alone(each, "node", "by hand")
    yield from until(lambda: not host.hangs)
    with down(host):
        backup = storm.cluster.snapshot()
        yield dice.choice([0.3, 1, 3])
        storm.cluster.restore(backup)
        rig.run("rm", "-r", backup)
        storm.view.connect()
        storm.oracle.restored = set(storm.view.volumes)
        for each in storm.hosts:
            each.note("restored")
        for volume in storm.view.volumes.values():
            if volume.made_for.label not in volume.annotation:  # It is back from before that change.
                volume.made_for.note("new identity")
        storm.tenants.after_restore(storm.hosts)
    for each in storm.hosts:
        each.active -= {"node", "by hand"}


def force_delete_pv(storm, dice):
    host, which = dice.choice(storm.hosts), dice.random()
    while not (volumes := storm.view.of(host)):
        yield MOMENT
    storm.tenants.delete_pv(volumes[int(which * len(volumes))])
