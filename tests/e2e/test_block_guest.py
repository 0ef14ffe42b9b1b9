"""Identity, holders and health of SCSI, NVMe and virtio disks, in the qemu guest."""
import errno

import pytest
from block_driver import Driver

from rig import MiB
from rig.guest import members
from rig.guest.machine import BUILD_MOUNT

pytestmark = pytest.mark.guest

PROGRAM = f"{BUILD_MOUNT}/tests/drivers/block"


@pytest.fixture
def block(guest):
    return Driver(lambda arguments: guest.run([PROGRAM, *arguments]))


def identities(block, disks):
    return [probe["identity"] for probe in block.probe_all([disk.device for disk in disks])]


def test_identity_follows_the_disk_and_needs_no_udev(guest, block):
    disks = [guest.add_disk(wwn=0x5000C500A1B2C3D4, model="Fast One"),
             guest.add_disk(serial="S2", vendor="ACME", model="Slow One"),
             guest.add_disk("virtio", serial="V1"), guest.add_disk("virtio", serial="V2"),
             guest.add_disk("nvme", serial="N1")]
    before, names = identities(block, disks), [disk.device for disk in disks]
    no_udev = Driver(lambda arguments: guest.run(
        ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs run /run; exec "$@"', "sh", PROGRAM, *arguments]))

    assert [identity["id"] for identity in before[:4]] == [
        "wwid:naa.5000c500a1b2c3d4", "serial:ACME_Slow_One_S2", "serial:V1", "serial:V2"]
    assert before[4]["id"] == "serial:QEMU_NVMe_Ctrl_N1_1"
    assert before[4]["alias"].startswith(f"wwid:nvme.1b36-{b'N1'.hex()}-")
    assert not any("weak" in identity for identity in before)
    assert block.probe(disks[0].device)["model"] == "Fast One"
    assert identities(no_udev, disks) == before

    for disk in disks[:4]:
        disk.unplug()
    for disk in reversed(disks[:4]):
        disk.plug()
    disks[0].resize(32 * MiB)

    assert disks[0].device != names[0] and disks[2].device != names[2]
    assert identities(block, disks) == before
    assert [block.verify(disk.device, identity) for disk, identity in zip(disks, before)] == [None] * 5
    assert block.verify(disks[2].device, before[3])[0] == errno.ESTALE


def test_a_disk_without_a_serial_is_known_by_place_and_size(guest, block):
    disks = [guest.add_disk(bus, serial=None) for bus in ("scsi", "scsi", "virtio")]
    before = identities(block, disks)

    assert all(identity["weak"] for identity in before) and len({each["id"] for each in before}) == 3
    disks[2].unplug()
    disks[2].plug()
    assert identities(block, disks) == before
    disks[2].resize(32 * MiB)
    assert block.verify(disks[2].device, before[2])[0] == errno.ESTALE


def test_twins_are_refused_and_their_multipath_map_is_not(guest, block):
    first, second = (guest.add_disk(wwn=0x5000C500A1B2C3D4, serial="TWIN") for _ in range(2))
    identity = block.identity(first.device)

    code, message = block.verify(first.device, identity)
    assert code == errno.ESTALE and second.device in message

    guest.run(f"""
        modprobe -a dm-multipath dm-round-robin
        dmsetup create both --uuid mpath-35000c500a1b2c3d4 --table \
            "0 {first.size // 512} multipath 0 0 1 1 round-robin 0 2 1 {first.device} 1 {second.device} 1"
        udevadm settle""")
    assert block.verify("/dev/mapper/both", block.identity("/dev/mapper/both")) is None
    assert block.overlap("/dev/mapper/both", second.device)
    assert "is held by the multipath map both" in block.holder(first.device)


def test_sata_disks_with_one_wwn_are_told_apart(guest, block):
    first, second = (guest.add_disk(wwn=0x5000C500A1B2C3D4, vendor="ATA") for _ in range(2))
    identity = block.identity(first.device)
    by_wwn = {"id": "wwid:naa.5000c500a1b2c3d4", "disk": "wwid:naa.5000c500a1b2c3d4"}

    assert block.verify(first.device, identity) is None
    assert block.verify(second.device, identity)[0] == errno.ESTALE
    assert "could mean" in block.verify(first.device, by_wwn)[1]
    second.unplug()
    assert block.verify(first.device, by_wwn) is None


def test_a_lun_swapped_behind_the_kernels_back_is_refused(guest, block):
    guest.run("modprobe scsi_debug dev_size_mb=8 vpd_use_hostno=1")
    try:
        found = guest.wait_for("ls /sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block")
        device = f"/dev/{found.stdout.strip()}"
        guest.run(["udevadm", "wait", "--settle", device])
        identity = block.identity(device)
        assert block.verify(device, identity) is None
        guest.run(f"echo , | sfdisk -q {device}; udevadm wait --settle {device}1")
        no_rawio = Driver(lambda arguments: guest.run(
            ["setpriv", "--bounding-set=-sys_rawio", PROGRAM, *arguments]))
        partition = block.identity(f"{device}1")
        assert no_rawio.verify(f"{device}1", partition) is None

        # From now on the unit gives another name, and nothing tells the kernel.
        guest.run("echo 0 >/sys/module/scsi_debug/parameters/vpd_use_hostno")

        assert block.identity(device) == identity
        code, message = block.verify(device, identity)
        assert code == errno.ESTALE and "no longer the disk that the kernel scanned" in message
        assert no_rawio.verify(f"{device}1", partition)[0] == errno.ESTALE
    finally:
        guest.wait_for("modprobe -r scsi_debug")


@pytest.mark.parametrize("make,signature,holder,scheme", [
    (members.lvm, "an LVM physical volume", "is held by the LVM volume", "dm:LVM-"),
    (members.md, "an md RAID member", "is held by the md array", "md:"),
    (members.luks, "a LUKS volume", "is held by the LUKS volume", "dm:CRYPT-LUKS2-"),
], ids=["lvm", "md", "luks"])
def test_stacked_devices(guest, block, make, signature, holder, scheme):
    member = make(guest.add_disk())
    device = member.disk.device

    def stacked():
        return "/dev/" + guest.run(f"ls /sys/block/{device.removeprefix('/dev/')}/holders").stdout.strip()

    assert block.probe(device, "uc")["signature"] == signature
    member.activate()
    identity = block.identity(stacked())
    assert holder in block.holder(device) and block.holder(stacked()) is None
    assert identity["id"].startswith(scheme) and "weak" not in identity
    member.deactivate().activate()
    assert block.verify(stacked(), identity) is None


def test_a_filesystem_uuid_on_a_kernel_that_does_not_tell_it(guest, block):
    disk = guest.add_disk()
    uuid = "0a1b2c3d-0000-4000-8000-123456789abc"
    guest.run(f"mkfs.ext4 -q -U {uuid} {disk.device}; mkdir /mnt/a; mount {disk.device} /mnt/a")

    assert block.identity("/mnt/a")["id"] == f"fs:{uuid}#/"
    assert block.overlap("/mnt/a", disk.device)


@pytest.mark.parametrize("bus", ["scsi", "nvme", "virtio"])
def test_the_kernel_counts_writes(guest, block, bus):
    device = guest.add_disk(bus).device
    before = block.fingerprint(device)

    assert block.verify(device, block.identity(device)) is None
    block.probe(device, "uch")
    assert block.unchanged(before, device)
    guest.run(f"dd if=/dev/zero of={device} bs=4k seek=300 count=1")
    assert not block.unchanged(before, device)


def test_an_unreadable_part_is_not_a_blank_disk(guest, block):
    """The bad sectors lie where ZFS keeps a label, and where a fingerprint takes no sample."""
    disk = guest.add_disk(size=128 * MiB)
    sectors = disk.size // 512
    table = f"0 512 linear {disk.device} 0\n512 512 error\n1024 {sectors - 1024} linear {disk.device} 1024\n"
    guest.run("dmsetup create damaged; udevadm settle", input=table)

    found = block.probe("/dev/mapper/damaged", "c")

    assert found["kind"] == "failed" and "cannot read" in found["problem"]


def test_nvme_health(guest, block):
    disk = guest.add_disk("nvme")

    assert block.probe(disk.device)["health"] == {"readOnly": False}
    healthy = block.probe(disk.device, "h")["health"]
    assert healthy.keys() == {"readOnly", "wearPercent", "sparePercent", "criticalWarning", "mediaErrors"}
    disk.set_critical_warning(2)
    assert block.probe(disk.device, "h")["health"] == {**healthy, "criticalWarning": 2}
    disk.set_critical_warning(4)
    assert "no longer reliable" in block.probe(disk.device, "h")["health"]["failing"]


def test_an_offline_scsi_disk_is_failing_and_still_itself(guest, block):
    device = guest.add_disk().device
    before = block.probe(device)
    assert before["health"].keys() == {"readOnly", "ioErrors"}

    guest.run(f"echo offline >/sys/block/{device.removeprefix('/dev/')}/device/state")

    offline = block.probe(device, "h")
    assert offline["identity"] == before["identity"] and "offline" in offline["health"]["failing"]
    opened = block.probe(device, "uc")
    assert opened["kind"] == "failed" and "offline" in opened["problem"]
