"""A drive that reports wear is not offered, but is still wiped, and an admin can keep it in service."""
import pytest

from volumes import row, uid, wait_hold, wait_state

pytestmark = pytest.mark.guest

SPARE, UNRELIABLE, READ_ONLY = 1, 4, 8
OFTEN = {"config": {"minResyncPeriod": "1s"}, "args": ["--discovery-period", "2s"]}


def test_a_worn_disk_is_wiped_and_then_held_until_its_warnings_are_accepted(guest, guest_agent):
    disk, agent = guest.add_disk("nvme"), guest_agent(**OFTEN)
    agent.link("a", disk)
    pv = agent.wait_pv("a")
    claim = agent.node.claim(pv)
    wait_state(agent, "a", "bound")
    disk.fill()
    assert "not failing" in agent.cli("release", "a", "--accept-health", status=1).stderr

    disk.set_critical_warning(UNRELIABLE)
    assert "may hold a tenant's data" in wait_hold(agent, "a", "failing")["message"]
    claim.delete()
    agent.wait_for(lambda: not agent.pv("a"), "the spent PV to go")
    hold = wait_hold(agent, "a", "failing")
    assert disk.is_zeroed() and "has been wiped" in hold["message"]
    assert hold["remedy"].startswith("replace the disk")
    assert f"`diskwarden release {agent.host_dir}/a --accept-health`" in hold["remedy"]
    agent.cli("release", "a", "--accept-health")
    agent.wait_pv("a", after=pv)


@pytest.mark.release
def test_accepted_warnings_last_until_another_comes(guest, guest_agent):
    disk, new, agent = guest.add_disk("nvme"), guest.add_disk("nvme"), guest_agent(**OFTEN)
    for entry, each, warning in ("a", disk, UNRELIABLE), ("new", new, SPARE):
        each.set_critical_warning(warning)
        agent.link(entry, each)
        wait_hold(agent, entry, "failing")
        agent.cli("release", entry, "--accept-health")
    agent.wait_pv("new")
    pv = agent.wait_pv("a")
    agent.restart()
    wait_state(agent, "a", "available")
    health = row(agent, "a")["health"]
    assert health["accepted"] and "reliable" in health["failing"] and uid(agent.pv("a")) == uid(pv)
    assert agent.metrics().value("diskwarden_disk_failing", entry="a") == 1
    agent.node.claim(pv).delete()
    agent.wait_pv("a", after=pv)

    disk.set_critical_warning(UNRELIABLE | SPARE)
    new.set_critical_warning(SPARE | READ_ONLY)
    assert "spare" in wait_hold(agent, "a", "failing")["message"] and not agent.pv("a")
    assert "will be wiped, and then held" in agent.cli("release", "a", "--wipe").stdout
    assert wait_hold(agent, "new", "failing")["remedy"] == "replace the disk"
    assert "read-only" in agent.cli("release", "new", "--accept-health", status=1).stderr
    agent.wait_for(lambda: [each["trigger"] for each in agent.json("receipts")] == ["released", "order"],
                   "the wipe")
