"""A selector's links in a discovery directory that a reboot empties."""
import pytest

import rig
from test_enrol import EVERYTHING, wait_enrolled
from volumes import name, uid, wait_hold, wait_state

pytestmark = pytest.mark.guest


@pytest.fixture
def in_memory(guest):
    guest.run("mkdir -p /mnt/disks; mount -t tmpfs links /mnt/disks")
    yield
    guest.run("umount --lazy /mnt/disks")


def test_a_selectors_link_comes_back_under_a_bound_pv(guest, in_memory, guest_agent, node):
    """No record is left either: the PVs' annotations say which disks they mean."""
    warden = guest_agent(settings=EVERYTHING)
    disk, gone = guest.add_disk(), guest.add_disk()
    (entry, pv), (gone_entry, gone_pv) = wait_enrolled(warden, disk), wait_enrolled(warden, gone)
    for each in pv, gone_pv:
        node.claim(each)
    warden.stop()
    guest.run("find /mnt/disks -mindepth 1 -delete")
    gone.unplug()

    wait_state(warden.start(), entry, "bound")
    assert warden.links() == {entry: disk.device} and uid(node.cluster.get("pv", name(pv))) == uid(pv)
    wait_hold(warden, gone_entry, "missing")

    # One that an admin removes stays away, also when another disk is looked at.
    warden.unlink(entry)
    gone.plug()
    wait_state(warden, gone_entry, "bound")
    rig.holds_for(lambda: entry not in warden.links(), "the link stays away", seconds=1)
