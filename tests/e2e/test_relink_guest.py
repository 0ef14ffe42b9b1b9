"""A selector's links in a discovery directory that a reboot empties."""
import pytest

import rig
from test_enrol import EVERYTHING, wait_enrolled, wait_refused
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


@pytest.mark.release
def test_a_selector_takes_the_disks_that_replace_instance_disks(guest, guest_agent, node):
    warden = guest_agent(settings={**EVERYTHING, "ephemeral": True}, args=["--discovery-period", "2s"])
    old = [guest.add_disk("nvme"), guest.add_disk()]
    (entry, pv), _ = (wait_enrolled(warden, disk) for disk in old)
    claim = node.claim(pv)
    wait_state(warden, entry, "bound")
    warden.stop()
    for disk in old:
        disk.unplug()
    new = guest.add_disk("nvme", plug=False)
    new.fill()
    new.plug()
    formatted = guest.add_disk()
    guest.run(["mkfs.ext4", "-q", formatted.device])

    new_entry, _ = wait_enrolled(warden.start(), new)
    assert new.is_zeroed() and "delete the claim" in wait_hold(warden, entry, "missing")["remedy"]
    wait_refused(warden, formatted, "ext4")
    claim.delete()
    warden.wait_for(lambda: [row["entry"] for row in warden.json("list")["volumes"]] == [new_entry],
                    "the old volumes and their links to go")
    assert len(node.pvs()) == 1
    assert [each["entry"] for each in warden.json("receipts") if each["trigger"] == "lost"] == [entry]


@pytest.mark.release
def test_an_instance_disk_whose_link_is_late_is_not_written_off(guest, guest_agent, node):
    warden = guest_agent(settings={"ephemeral": True})
    disks = {bus: guest.add_disk(bus) for bus in ("virtio", "nvme")}
    for entry, disk in disks.items():
        warden.link(entry, disk)
    claims = [node.claim(warden.wait_pv(entry)) for entry in disks]
    warden.stop()
    for entry, claim in zip(disks, claims):
        warden.unlink(entry)
        claim.delete()
    pvs = {entry: warden.wait_pv(entry, "Released") for entry in disks}
    warden.start()
    for entry in disks:
        wait_hold(warden, entry, "missing")
    rig.holds_for(lambda: len(node.pvs()) == 2, "the PVs stay", seconds=1)
    for entry, disk in disks.items():
        warden.link(entry, disk)
        warden.wait_pv(entry, after=pvs[entry])
    assert [each["trigger"] for each in warden.json("receipts")] == ["released"] * 2
