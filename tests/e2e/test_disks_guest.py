"""The agent on disks that lie, fail or are in use, in the qemu guest."""
import json
import os

import pytest

from rig import MiB
from rig.guest import members
from volumes import wipes_begun

pytestmark = pytest.mark.guest

OFTEN = ["--discovery-period", "2s"]
DEFAULT_METHOD = {"blockCleanerCommand": None}


def volumes(agent):
    return {row["entry"]: row for row in agent.json("list")["volumes"]}


def wait_metric(agent, name, value, **labels):
    agent.wait_for(lambda: agent.metrics().value(f"diskwarden_{name}", **labels) == value,
                   f"diskwarden_{name}{labels} to be {value}")


def wait_held(agent, entry, reason):
    wait_metric(agent, "volume_held", 1, entry=entry, reason=reason)


def link_all(agent, disks):
    for entry, disk in disks.items():
        agent.link(entry, disk)


def claim_all(agent, entries):
    """Returns the PVs by entry, and their claims, once the agent knows that they are bound."""
    pvs = {entry: agent.wait_pv(entry) for entry in entries}
    claims = [agent.node.claim(pv) for pv in pvs.values()]
    wait_metric(agent, "volumes", len(pvs), state="bound")
    return pvs, claims


def wait_back_and_zeroed(agent, disks, old_pvs):
    """Looks at each medium as soon as its new PV is there, not when the last one is."""
    waiting = set(disks)

    def all_back():
        for entry in list(waiting):
            pv = agent.pv(entry)
            if pv and pv["metadata"]["uid"] != old_pvs[entry]["metadata"]["uid"]:
                assert disks[entry].is_zeroed(), f"{entry} is offered with data on it"
                waiting.remove(entry)
        return not waiting

    agent.wait_for(all_back, "every PV to return", interval=0.05)


def receipts(agent, count):
    def filed():
        found = agent.json("receipts")
        return len(found) == count and {receipt["entry"]: receipt for receipt in found}

    return agent.wait_for(filed, f"{count} receipts")


def sysfs(disk, name):
    return f"/sys/block/{os.path.basename(disk.device)}/{name}"


@pytest.mark.parametrize("method,settings", [("discard", {}), ("auto", DEFAULT_METHOD)],
                         ids=["the example's blkdiscard.sh", "no method"])
def test_a_disk_reads_as_zeroes_before_its_pv_returns(guest, guest_agent, method, settings):
    kinds = [("scsi", "honoured"), ("scsi", "keeps-data"), ("scsi", "unsupported"), ("nvme", "keeps-data"),
             ("virtio", "keeps-data"), ("virtio", "unsupported")]
    disks = {f"{bus}-{discard}": guest.add_disk(bus, 8 * MiB, discard=discard) for bus, discard in kinds}
    # Slow enough that a PV which came back early would be caught beside its data.
    agent = guest_agent(config={"maxConcurrentWipes": len(disks), "wipeRateLimit": "4Mi"}, settings=settings)
    link_all(agent, disks)
    pvs, claims = claim_all(agent, disks)
    for disk in disks.values():
        disk.fill()

    for claim in claims:
        agent.cluster.delete("pvc", claim.name)
    wait_back_and_zeroed(agent, disks, pvs)

    excuses = {"keeps-data": "it did not leave zeroes", "unsupported": "the device does not support it"}
    for entry, receipt in receipts(agent, len(disks)).items():
        excuse = excuses.get(disks[entry].discard)
        assert receipt["requested"] == method
        if excuse:
            assert receipt["method"] == "zero", receipt
        if method == "discard" and excuse:
            assert {"from": "discard", "reason": excuse} in receipt["fallbacks"], receipt
        elif method == "discard":
            assert receipt["method"] == "discard", receipt


def test_a_disk_that_fails_writes_is_held_until_it_works(guest, guest_agent):
    disks = {bus: guest.add_disk(bus, 4 * MiB) for bus in ("scsi", "nvme", "virtio")}
    agent = guest_agent(settings=DEFAULT_METHOD, args=OFTEN)
    link_all(agent, disks)
    pvs, claims = claim_all(agent, disks)
    data = {entry: disk.fill() for entry, disk in disks.items()}
    for disk in disks.values():
        disk.fail_writes()

    for claim in claims:
        claim.delete()
    for entry in disks:
        # The second attempt shows that the first has not been taken for a wipe.
        agent.wait_log(f"/{entry}: the wipe failed", count=2)
        wait_held(agent, entry, "wipe-failed")
        row = agent.wait_for(lambda: (found := volumes(agent)[entry])["state"] == "held" and found,
                             "a pause between two attempts")
        assert row["hold"]["reason"] == "wipe-failed" and "--wipe" in row["hold"]["remedy"]
        assert agent.wait_pv(entry, "Released")["metadata"]["uid"] == pvs[entry]["metadata"]["uid"]
        assert disks[entry].read() == data[entry]
    assert agent.json("receipts") == []
    assert agent.metrics().value("diskwarden_wipes_total", result="success") is None

    for disk in disks.values():
        disk.fail_writes(False)
    wait_back_and_zeroed(agent, disks, pvs)


def swap(disk):
    return members.Member(disk, "swap", 'mkswap "$disk"', 'swapon "$disk"', 'swapoff "$disk"')


def mounted_partition(disk):
    create = 'echo , | sfdisk --lock "$disk"; udevadm wait --settle "$disk"1; mkfs.ext4 -q "$disk"1'
    return members.Member(disk, "", create, 'mount --mkdir "$disk"1 /mnt/tenant', "umount /mnt/tenant")


HOLDERS = {
    "swap": (swap, "is in use as swap"),
    "lvm": (members.lvm, "is held by the LVM volume"),
    "md": (members.md, "is held by the md array"),
    "luks": (members.luks, "is held by the LUKS volume"),
    "partition": (mounted_partition, "is mounted on /mnt/tenant"),
}


def test_a_disk_in_use_is_neither_offered_nor_wiped(guest, guest_agent):
    disks = {entry: guest.add_disk() for entry in HOLDERS}
    users = [make(disks[entry]).activate() for entry, (make, _) in HOLDERS.items()]
    agent = guest_agent(args=OFTEN)
    for entry, disk in disks.items():
        assert HOLDERS[entry][1] in agent.cli("wipe", disk.device, "--yes", status=1).stderr

    def all_are_held():
        wait_metric(agent, "holds", len(HOLDERS), reason="in-use")
        rows = volumes(agent)
        for entry, (_, holder) in HOLDERS.items():
            assert (rows[entry]["state"], rows[entry]["hold"]["reason"]) == ("held", "in-use")
            assert holder in rows[entry]["hold"]["holder"]

    link_all(agent, disks)
    all_are_held()
    assert agent.node.pvs() == []

    for user in users:
        user.deactivate()
    wait_metric(agent, "holds", len(HOLDERS), reason="unknown-data")
    agent.configure(settings={"unknownData": "publish"})
    pvs, claims = claim_all(agent, disks)

    for user in users:
        user.activate()
    # A tenant's group or array that is idle would be removed.
    guest.run(f"losetup -f /dev/{disks['lvm'].name}/data; losetup -f /dev/md/{disks['md'].name}")
    marker, offset = b"the tenant's data", 12 * MiB
    for disk in disks.values():
        disk.write(marker, offset)
    for claim in claims:
        claim.delete()
    all_are_held()
    for entry, disk in disks.items():
        agent.cli("release", entry, "--wipe", status=1)
        assert pvs[entry]["metadata"]["name"] in agent.cli("wipe", disk.device, "--yes", status=1).stderr
    agent.restart()
    all_are_held()
    assert not wipes_begun(agent)
    for entry, disk in disks.items():
        assert disk.read(offset, len(marker)) == marker
        assert agent.wait_pv(entry, "Released")["metadata"]["uid"] == pvs[entry]["metadata"]["uid"]

    guest.run("losetup --detach-all")
    for entry, user in zip(HOLDERS, users):
        if entry not in ("lvm", "md"):
            user.deactivate()
    wait_back_and_zeroed(agent, disks, pvs)
    guest.run(["test", "!", "-e", f"{disks['partition'].device}1"])


def test_links_to_kernel_names_lead_no_wipe_to_the_wrong_disk(guest, guest_agent):
    disks = {entry: guest.add_disk() for entry in "ab"}
    agent = guest_agent(args=OFTEN)
    link_all(agent, {entry: disk.device for entry, disk in disks.items()})
    _, claims = claim_all(agent, disks)
    data = {entry: disk.fill() for entry, disk in disks.items()}

    guest.reboot([disks["b"], disks["a"]])
    assert agent.links() == {"a": disks["b"].device, "b": disks["a"].device}
    agent.stop()
    claims[0].delete()
    agent.wait_pv("a", "Released")
    agent.start()

    wait_metric(agent, "holds", 2, reason="identity-changed")
    assert disks["a"].serial in volumes(agent)["a"]["hold"]["message"]
    assert {entry: disk.read() for entry, disk in disks.items()} == data


@pytest.mark.release
def test_health_of_scsi_disks(guest, guest_agent):
    disks = {"a": guest.add_disk(), "locked": guest.add_disk(read_only=True)}
    disk = disks["a"]
    agent = guest_agent(args=OFTEN)
    link_all(agent, disks)
    pv = agent.wait_pv("a")

    def io_errors():
        return int(guest.get(sysfs(disk, "device/ioerr_cnt")), 16)

    wait_held(agent, "locked", "read-only")
    rows, metrics = volumes(agent), agent.metrics()
    assert rows["a"]["present"] and rows["a"]["health"] == {"readOnly": False, "ioErrors": io_errors()}
    assert rows["locked"]["health"]["readOnly"] and not agent.pv("locked")
    assert [metrics.value("diskwarden_disk_read_only", entry=entry) for entry in disks] == [0, 1]
    assert metrics.value("diskwarden_disk_present") == 2 and "diskwarden_disk_wear_ratio" not in metrics

    # Errors are counted, and alone they withdraw nothing.
    with disk.failing_reads():
        guest.run(f"! dd if={disk.device} of=/dev/null bs=4k count=1 iflag=direct")
    guest.settle()
    errors = io_errors()
    assert errors > rows["a"]["health"]["ioErrors"]
    wait_metric(agent, "disk_io_errors_total", errors, entry="a")
    assert volumes(agent)["a"]["health"]["ioErrors"] == errors
    assert agent.pv("a")["metadata"]["uid"] == pv["metadata"]["uid"]

    guest.run(f"echo offline >{sysfs(disk, 'device/state')}")
    wait_held(agent, "a", "failing")
    agent.wait_for(lambda: not agent.pv("a"), "the PV to be withdrawn")
    row = volumes(agent)["a"]
    assert row["present"] and "offline" in row["health"]["failing"]
    assert agent.metrics().value("diskwarden_disk_failing", entry="a") == 1
    guest.run(f"echo running >{sysfs(disk, 'device/state')}")
    pv = agent.wait_pv("a", after=pv)

    disk.unplug()
    wait_held(agent, "a", "missing")
    agent.wait_for(lambda: not agent.pv("a"), "the PV to be withdrawn")
    assert not volumes(agent)["a"]["present"]
    assert agent.metrics().value("diskwarden_disk_present", entry="a") == 0
    disk.plug()
    agent.wait_pv("a", after=pv)


@pytest.mark.release
def test_health_of_nvme_disks(guest, guest_agent):
    disks = {entry: guest.add_disk("nvme") for entry in ("free", "bound", "hot", "worn")}
    disks["hot"].set_critical_warning(2)
    disks["worn"].set_critical_warning(1)
    agent = guest_agent(config={"minResyncPeriod": "1s"}, args=OFTEN)
    link_all(agent, disks)
    pvs, (claim,) = claim_all(agent, ["bound"])
    free = agent.wait_pv("free")
    agent.wait_pv("hot")
    wait_held(agent, "worn", "failing")

    rows, metrics = volumes(agent), agent.metrics()
    assert not agent.pv("worn") and "spare" in rows["worn"]["hold"]["message"]
    for entry, disk in disks.items():
        log = json.loads(guest.run(["nvme", "smart-log", "--output-format=json", disk.device]).stdout)
        for key, field, metric, scale in [("wearPercent", "percent_used", "wear_ratio", 100),
                                          ("sparePercent", "avail_spare", "spare_ratio", 100),
                                          ("criticalWarning", "critical_warning", "critical_warning", 1),
                                          ("mediaErrors", "media_errors", "media_errors_total", 1)]:
            assert rows[entry]["health"][key] == int(log[field])
            assert metrics.value(f"diskwarden_disk_{metric}", entry=entry) == int(log[field]) / scale
        assert metrics.value("diskwarden_disk_failing", entry=entry) == (entry == "worn")

    disks["bound"].fill()
    for entry in "free", "bound":
        disks[entry].set_critical_warning(4)
        wait_held(agent, entry, "failing")
    agent.wait_for(lambda: not agent.pv("free"), "the PV to be withdrawn")
    assert volumes(agent)["bound"]["state"] == "bound"
    assert "failing" in agent.cli("list").stdout

    claim.delete()
    agent.wait_for(lambda: not agent.pv("bound"), "the released PV to go")
    wait_metric(agent, "volumes", 3, state="held")
    assert disks["bound"].is_zeroed() and not agent.pv("bound")

    for entry in "free", "bound":
        disks[entry].set_critical_warning(0)
    agent.wait_pv("free", after=free)
    wait_back_and_zeroed(agent, {"bound": disks["bound"]}, pvs)
    assert not agent.pv("worn")
