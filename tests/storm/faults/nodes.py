"""Faults that take a node's name, its Node object or its records."""
import shutil

from .turns import BRIEF, alone, down, until

# The kinds of fault that stay away until the agent has made new records.
WHILE_ADOPTING = {"node", "config", "full", "hang"}


def register_node_anew(storm, dice):
    """The garbage collector deletes the old Node's PVs."""
    host = dice.choice(storm.hosts)
    yield from alone(host, "node")
    storm.cluster.delete("node", host.name)
    host.note("node deleted")
    yield dice.choice(BRIEF)
    host.node.register()
    host.active.remove("node")


def _is_stale(storm, volume):
    """Whether a restore brought the PV back over the data of a later tenant."""
    drive = volume.made_for
    return (volume.uid in storm.oracle.restored and drive.first_mark()
            and drive.tenant and drive.tenant.claim.uid != volume.claim_uid)


def _await_turn(storm, host, *more):
    """Only the records can tell that a restored PV is out of date, so the two are never lost together."""
    yield from alone(host, "node", *more)
    yield from until(lambda: not any(_is_stale(storm, volume) for volume in storm.view.of(host)))
    yield from alone(host, *WHILE_ADOPTING - {"node"})


def _erase_records(host):
    for directory in host.state_dirs:
        shutil.rmtree(directory / "volumes" if host.own_state_dir else directory, ignore_errors=True)
    host.note("records lost")


def _await_agent(storm, host):
    storm.admin.rows[host] = None
    yield from until(lambda: storm.admin.rows[host])
    yield 0.5


def lose_records(storm, dice):
    host = dice.choice(storm.mortals)
    yield from _await_turn(storm, host)
    with down(host):
        _erase_records(host)
        yield dice.choice(BRIEF)
    yield from _await_agent(storm, host)
    host.active -= WHILE_ADOPTING


def reinstall_node(storm, dice):
    """The Node, its PVs, its pods and its records go. The data stays, and no policy may wipe it."""
    host = dice.choice(storm.mortals)
    yield from _await_turn(storm, host, "by hand")
    with down(host):
        _erase_records(host)
        storm.cluster.delete("node", host.name)
        host.note("node deleted")
        storm.tenants.end_pods(host)
        for volume in storm.view.fetch(host):
            storm.tenants.delete_pv(volume, on_record=False)
        yield dice.choice(BRIEF)
        host.node.register()
    yield from _await_agent(storm, host)
    host.active -= {*WHILE_ADOPTING, "by hand"}


def _rename(storm, dice, with_records):
    """The old Node is deleted at once, or when the last of its tenants has left or been moved."""
    host, at_once = dice.choice(storm.mortals), dice.random() < 0.3
    yield from _await_turn(storm, host, "by hand")
    yield from until(lambda: any(map(storm.tenants.occupant, host.drives)))
    old_name = host.name
    with down(host):
        if not with_records:
            _erase_records(host)
        host.rename()
        host.note("renamed")
        stayers = storm.tenants.after_rename(host, stayers=2 if with_records else 0)
        if at_once:
            storm.cluster.delete("node", old_name)
            host.note("node deleted")
        yield dice.choice(BRIEF)
    yield from _await_agent(storm, host)
    yield from until(lambda: not any(map(storm.tenants.is_living, stayers)))
    storm.cluster.delete("node", old_name)
    host.note("node deleted")
    host.active -= {*WHILE_ADOPTING, "by hand"}


def rename_node(storm, dice):
    yield from _rename(storm, dice, with_records=True)


def rename_node_and_lose_records(storm, dice):
    yield from _rename(storm, dice, with_records=False)
