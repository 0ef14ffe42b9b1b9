"""Selectors on the guest's SCSI, NVMe and virtio disks, with a real udev."""
import os
import re

import pytest

from rig import MiB
from rig.guest import members

pytestmark = pytest.mark.guest

EVERYTHING = {"deviceSelectors": [{"path": "*"}]}
EVENTS_ONLY = ["--discovery-period", "1h"]
WITHOUT_UDEV = ["TemporaryFileSystem=/run/udev"]


def survey(agent):
    return {row["device"]: row for row in agent.json("list", "--all")["disks"]}


def wait_enrolled(agent, disk, storage_class=None):
    """Returns the disk's entry and its Available PV."""
    def entry():
        return next((name for name, node in agent.links(storage_class).items() if node == disk.device), None)

    name = agent.wait_for(entry, f"a link to {disk}")
    return name, agent.wait_pv(name, storage_class=storage_class)


def wait_refused(agent, disk, reason):
    pattern = f"not enrolling {disk.device}: .*{reason}"
    agent.wait_for(lambda: re.search(pattern, agent.logs()), f"the log to say {pattern!r}")


def reads(guest, disk):
    return int(guest.get(f"/sys/block/{os.path.basename(disk.device)}/stat").split()[0])


def add_forbidden_disks(guest):
    """Returns {disk: a pattern for the reason why it is never taken}."""
    reasons = {}
    for kind, reason in ("zfs", "ZFS"), ("lvm", "LVM"), ("md", "RAID"), ("luks", "LUKS"), ("ceph", "Ceph"):
        disk = guest.add_disk(size=members.ZFS_MINIMUM if kind == "zfs" else 16 * MiB)
        members.MAKERS[kind](disk)
        reasons[disk] = f"holds .*{reason}"

    def add(reason, *bus, content=None, **options):
        disk = guest.add_disk(*bus, plug=False, **options)
        if content:
            disk.write(*content)
        disk.plug()
        reasons[disk] = reason
        return disk

    add("no serial or WWID", serial=None)
    add("no serial or WWID", "virtio", serial=None)
    add("Hetzner", vendor="HC", model="Volume", serial="101234567")
    add("Proxmox CSI", wwn=0x5056432D49443031)
    add("Cinder", "virtio", serial="0c1d2e3f-4a5b-4c6d-8")
    add("read-only", read_only=True)
    add("same WWID", wwn=0x5000C500AAAA0001)
    add("same WWID", wwn=0x5000C500AAAA0001)
    add("partition table", content=(b"\x55\xaa", 510))
    add("first MiB holds data", content=(b"\1", MiB - 1))
    add("last MiB holds data", content=(b"\1", 15 * MiB), sector_size=4096)
    add("failing", "nvme").set_critical_warning(4)
    guest.run(["losetup", "--find", add("held by the loop device").device])
    return reasons


def test_only_blank_local_disks_are_taken(guest, guest_agent):
    reasons = add_forbidden_disks(guest)
    contents = {disk: disk.read() for disk in reasons}
    root = guest.run(["findmnt", "--noheadings", "--output=SOURCE", "/"]).stdout.strip()
    present = guest.add_disk("virtio")

    # Before any selector is enabled, without an agent and with one.
    agent = guest_agent(start=False, args=EVENTS_ONLY)
    rows = survey(agent)
    assert survey(agent.start().wait_ready()) == rows
    assert {device for device, row in rows.items() if row["eligible"]} == {present.device}
    assert "could be taken" in rows[present.device]["reason"]
    assert agent.links() == {}
    agent.stop()

    agent.configure(settings=EVERYTHING)
    rows = survey(agent)
    assert {device for device, row in rows.items() if row["verdict"] != "skip"} == {present.device}
    for disk, reason in reasons.items():
        assert re.search(reason, rows[disk.device]["reason"]), rows[disk.device]
    assert "is mounted on /" in rows[root]["reason"]
    promised = rows[present.device]["link"]

    taken = [present]
    for properties, bus in ([], "scsi"), (WITHOUT_UDEV, "nvme"):
        agent.properties = properties
        agent.log_path.write_text("")
        agent.start().wait_ready()
        assert wait_enrolled(agent, present)[1]["spec"]["local"]["path"] == promised
        taken.append(guest.add_disk(bus))
        wait_enrolled(agent, taken[-1])
        for disk, reason in reasons.items():
            wait_refused(agent, disk, reason)
        assert sorted(agent.links().values()) == sorted(disk.device for disk in taken)
        assert len(agent.node.pvs()) == len(taken)
        agent.stop()

    table = agent.cli("list", "--all").stdout
    for disk, reason in reasons.items():
        assert re.search(f"{disk.device} .*{reason}", table), table
        assert disk.read() == contents[disk]


def test_every_pv_means_the_same_disk_after_a_reboot(guest, guest_agent):
    namespaces = guest.add_namespaces()
    disks = [guest.add_disk(wwn=0x5000C500BBBB0001), guest.add_disk(wwn=0x5000C500BBBB0002), guest.add_disk(),
             guest.add_disk(), guest.add_disk("virtio"), guest.add_disk("virtio"), guest.add_disk("nvme"),
             guest.add_disk("nvme")]
    agent = guest_agent(settings=EVERYTHING)
    agent.wait_for(lambda: len(agent.node.pvs()) == len(disks + namespaces), "a PV for every disk")
    entries = {device: name for name, device in agent.links().items()}
    volumes = {disk: (entries[disk.device], agent.wait_pv(entries[disk.device]))
               for disk in disks + namespaces}
    claims = {disk: agent.node.claim(pv) for disk, (_, pv) in volumes.items()}
    for disk in volumes:
        disk.write(f"<{disk.name}>".encode())
    names = [disk.device for disk in disks]

    guest.reboot(namespaces + disks[::-1])
    assert all(disk.device != name for disk, name in zip(disks, names))
    # As the kubelet finds them, with no agent.
    for disk, (_, pv) in volumes.items():
        start = guest.run(["head", "--bytes=64", pv["spec"]["local"]["path"]]).stdout
        assert start.startswith(f"<{disk.name}>")

    agent.stop()
    agent.start().wait_ready()
    latecomer = guest.add_disk()
    entry, first = wait_enrolled(agent, latecomer)
    # A link that was lost with no agent to see it is made again.
    agent.stop()
    agent.unlink(entry)
    agent.start().wait_pv(entry, after=first)
    links = {name: disk.device for disk, (name, _) in volumes.items()}
    assert agent.links() == {**links, entry: latecomer.device}
    for name, pv in volumes.values():
        assert agent.wait_pv(name, "Bound")["metadata"]["uid"] == pv["metadata"]["uid"]
    assert not any("hold" in row for row in agent.json("list")["volumes"])

    released = [disks[0], disks[4], namespaces[1]]
    for disk in released:
        claims[disk].delete()
    for disk in released:
        name, pv = volumes[disk]
        agent.wait_pv(name, after=pv)
    assert [disk for disk in volumes if disk.is_zeroed()] == released


@pytest.mark.release
def test_facts_are_those_of_lsblk(guest, guest_agent):
    disks = [guest.add_disk(vendor="ACME", model="Fast Disk", rotational=False), guest.add_disk("nvme")]
    rows = survey(guest_agent().wait_ready())
    for disk in disks:
        row = rows[disk.device]
        ours = [row.get(key, "") for key in ("vendor", "model", "serial", "transport")]
        ours += [str(int(row["rotational"])), str(row["size"])]
        assert ours == [guest.run(["lsblk", "-bdno", column, disk.device]).stdout.strip()
                        for column in ("VENDOR", "MODEL", "SERIAL", "TRAN", "ROTA", "SIZE")]


@pytest.mark.release
def test_classes_and_udev_properties(guest, guest_agent, node):
    ssd, both = (guest.add_disk(model=model, rotational=False) for model in ("SSD", "BOTH"))
    hdd = guest.add_disk(model="HDD")
    fast, slow = node.storage_class, node.add_storage_class()
    agent = guest_agent(properties=WITHOUT_UDEV, classes={
        fast: {"namePattern": "ssd-*", "deviceSelectors": [{"rotational": False, "path": "/dev/sd*"}]},
        slow: {"deviceSelectors": [
            {"model": "both"}, {"model": "hdd", "exclude": [{"udevProperties": {"ID_BUS": "usb"}}]}]}})
    entry, _ = wait_enrolled(agent, ssd)
    assert entry == f"ssd-scsi-0QEMU_SSD_{ssd.serial}"
    wait_refused(agent, both, "both select it")
    wait_refused(agent, hdd, "counts as excluded because ID_BUS cannot be read without udev's database")
    assert agent.links(slow) == {}

    agent.properties = []
    agent.restart()
    wait_enrolled(agent, hdd, slow)
    assert [*agent.links(fast).values(), *agent.links(slow).values()] == [ssd.device, hdd.device]


@pytest.mark.release
def test_disks_are_left_in_peace(guest, guest_agent):
    unmatched, tenants, dirty, busy = guest.add_disk(model="OTHER"), *(guest.add_disk() for _ in range(3))
    dirty.write(b"old data")
    loop = guest.run(["losetup", "--find", "--show", busy.device]).stdout.strip()
    guest.settle()
    counts = {unmatched: reads(guest, unmatched)}
    agent = guest_agent(settings={"deviceSelectors": [{"model": "QEMU HARDDISK"}]})
    wait_refused(agent, dirty, "first MiB")
    wait_refused(agent, busy, "loop device")
    counts[dirty] = reads(guest, dirty)

    # A tenant's disk may still be blank when its link is lost.
    entry, pv = wait_enrolled(agent, tenants)
    agent.node.claim(pv)
    agent.unlink(entry)

    # No event says that a holder has gone.
    guest.run(["losetup", "--detach", loop])
    wait_enrolled(agent, busy)
    assert {disk: reads(guest, disk) for disk in counts} == counts

    agent.cli("wipe", dirty.device, "--method", "zero", "--yes")
    wait_enrolled(agent, dirty)
    links = agent.links()
    assert sorted(links.values()) == sorted([dirty.device, busy.device])
    assert survey(agent)[tenants.device]["verdict"] == "known"

    # Other selectors, and the links of the old ones stay.
    agent.configure(settings={"deviceSelectors": [{"model": "OTHER"}]})
    entry, _ = wait_enrolled(agent, unmatched)
    assert agent.links() == {**links, entry: unmatched.device}


def test_entries_reach_their_drives_by_serial(guest, guest_agent):
    sata, added = guest.add_disk(vendor="ATA", model="SSD", wwn=0x5000C500AAAA0002), guest.add_disk("nvme")
    by_wwn = "/dev/disk/by-id/wwn-0x5000c500aaaa0002"
    entry = os.path.basename(by_wwn)
    agent = guest_agent()
    agent.link(entry, by_wwn)
    pv = agent.wait_pv(entry)

    agent.stop()
    agent.configure(settings=EVERYTHING)
    agent.start().wait_for(lambda: "by the serial" in agent.logs(), "the entry to be pointed anew")
    assert guest.run(["readlink", f"/mnt/disks/{entry}"]).stdout.strip().endswith(sata.serial)
    assert wait_enrolled(agent, added)[0] == f"nvme-QEMU_NVMe_Ctrl_{added.serial}_1"
    twin = guest.add_disk(vendor="ATA", model="SSD", wwn=sata.wwn)
    assert wait_enrolled(agent, twin)[0].endswith(twin.serial)
    assert agent.links()[entry] == sata.device and agent.pv(entry)["metadata"]["uid"] == pv["metadata"]["uid"]
