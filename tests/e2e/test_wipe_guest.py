"""What loop devices cannot show: NVMe Format, SCSI's own commands, and disks that lie or fail."""
import json

import pytest

from rig.guest.channels import poll
from rig.guest.disks import MIB

SIZE = 8 * MIB


def attempt(guest, device, *flags):
    return guest.run([guest.program, "wipe", device, "--yes", "--json", *flags], check=False)


def wipe(guest, device, *flags):
    done = attempt(guest, device, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fallbacks(receipt):
    return {fallback["from"]: fallback["reason"] for fallback in receipt.get("fallbacks", [])}


def filled(guest, bus, **options):
    disk = guest.add_disk(bus, SIZE, **options)
    disk.fill()
    return disk


def partition(guest, disk):
    """Returns the device of a partition from 2 MiB to 4 MiB."""
    guest.run(["sfdisk", "--quiet", disk.device], input="label: gpt\nstart=2MiB, size=2MiB\n")
    guest.settle()
    return disk.device + ("p1" if disk.bus == "nvme" else "1")


@pytest.mark.parametrize("sector", [512, 4096])
def test_the_only_namespace_is_formatted_and_keeps_its_layout(guest, sector):
    disk = filled(guest, "nvme", sector_size=sector)
    receipt = wipe(guest, disk.device, "--method", "nvme-format")
    assert (receipt["method"], fallbacks(receipt)) == ("nvme-format", {})
    assert disk.is_zeroed()
    assert guest.run(["blockdev", "--getss", "--getsize64", disk.device]).stdout == f"{sector}\n{SIZE}\n"
    # The PV that comes next must mean the same disk.
    wipe(guest, disk.device, "--method", "quick", "--expect-identity", json.dumps(receipt["identity"]))


def test_hung_wipes_leave_room_in_the_queue_that_the_disks_of_a_controller_share(guest):
    healthy, sick, wipes = filled(guest, "scsi"), [], []
    # One by one, because the kernel keeps a share of the queue for each disk that was busy a moment ago.
    for number in range(8):
        sick.append(disk := guest.add_flaky_disk("scsi", SIZE))
        disk.hang("writes", after=number % 2 * MIB)  # At the first marker, or among them.
        wipes.append(guest.spawn([guest.program, "wipe", disk.device, "--yes"]))
        poll(disk.is_waited_for, f"a request to reach disk {number}")
    wipe(guest, healthy.device)
    assert healthy.is_zeroed()
    guest.recover()
    poll(lambda: all(process.poll() is not None for process in wipes), "the hung wipes to end")
    assert [process.returncode for process in wipes] == [0] * len(sick)
    assert all(disk.is_zeroed() for disk in sick)


def test_a_namespace_with_a_neighbour_is_zeroed_and_not_formatted(guest):
    first, second = guest.add_namespaces(2, SIZE)
    for ours, neighbour in (first, second), (second, first):
        ours.fill()
        data = neighbour.fill()
        receipt = wipe(guest, ours.device, "--method", "nvme-format")
        assert receipt["method"] == "zero"
        assert fallbacks(receipt) == {"nvme-format": "the drive has another namespace"}
        assert ours.is_zeroed() and neighbour.read() == data


def test_an_nvme_partition_is_zeroed_and_not_formatted(guest):
    disk = filled(guest, "nvme")
    part = partition(guest, disk)
    before = disk.read()
    receipt = wipe(guest, part, "--method", "nvme-format")
    assert fallbacks(receipt) == {"nvme-format": "the device is not a whole NVMe namespace"}
    assert disk.read() == before[:2 * MIB] + bytes(2 * MIB) + before[4 * MIB:]


@pytest.mark.parametrize("bus", ["scsi", "nvme"])
def test_an_unsupported_secure_discard_goes_on_to_zeroing(guest, bus):
    disk = filled(guest, bus)
    receipt = wipe(guest, disk.path, "--method", "secure-discard")
    assert receipt["method"] == "zero" and disk.is_zeroed()
    assert fallbacks(receipt)["secure-discard"] == "the device does not support it"


@pytest.mark.parametrize("discard, method, reason", [
    ("honoured", "discard", None),
    ("keeps-data", "zero", "it did not leave zeroes"),
    ("unsupported", "zero", "the device does not support it"),
])
def test_a_scsi_discard_counts_only_if_it_leaves_zeroes(guest, discard, method, reason):
    disk = filled(guest, "scsi", discard=discard)
    receipt = wipe(guest, disk.path, "--method", "discard")
    assert (receipt["method"], fallbacks(receipt).get("discard")) == (method, reason)
    assert disk.is_zeroed()


def test_markers_expose_an_ignored_discard_on_a_disk_that_is_nearly_blank(guest):
    disk = guest.add_disk("nvme", 64 * MIB, discard="keeps-data")
    disk.write(b"secret", 33 * MIB + 12345)
    assert fallbacks(wipe(guest, disk.path, "--method", "discard")) == {"discard": "it did not leave zeroes"}
    assert disk.is_zeroed()


def test_a_scsi_disk_is_shredded_and_loses_its_partitions_under_udev(guest):
    disk = filled(guest, "scsi", sector_size=4096)
    part = partition(guest, disk)
    guest.run(["test", "-b", part])
    receipt = wipe(guest, disk.path, "--method", "shred", "--passes", "1", "--verify", "full")
    assert receipt["verification"] == {"level": "full", "bytes": SIZE} and disk.is_zeroed()
    guest.settle()
    guest.run(["test", "!", "-e", part])
    assert "ID_PART_TABLE_TYPE" not in guest.properties(disk.device)


def test_a_disk_that_fails_writes_fails_the_wipe_until_it_mends(guest):
    disk = filled(guest, "scsi")
    disk.fail_writes()
    done = attempt(guest, disk.path)
    assert (done.returncode, done.stdout) == (1, "") and "cannot write at byte" in done.stderr
    disk.fail_writes(False)
    wipe(guest, disk.path)
    assert disk.is_zeroed()


def test_another_disk_under_the_same_name_is_left_alone(guest):
    first = guest.add_disk("scsi", SIZE)
    name, identity = first.device, wipe(guest, first.device, "--method", "quick")["identity"]
    first.unplug()
    second = guest.add_disk("scsi", SIZE)
    data = second.fill()
    assert second.device == name
    done = attempt(guest, name, "--expect-identity", json.dumps(identity))
    assert done.returncode == 1 and f"not {identity['id']}" in done.stderr
    assert second.read() == data


@pytest.mark.parametrize("bus, level", [("scsi", "full"), ("nvme", "sample")])
def test_an_offload_that_keeps_its_blocks_is_followed_by_a_trim(guest, bus, level):
    """qemu's SCSI disk does not say what an unmapped block reads as, and its NVMe drive promises zeroes."""
    disk = filled(guest, bus)
    receipt = wipe(guest, disk.path)
    assert disk.is_zeroed() and disk.file.stat().st_blocks * 512 < SIZE / 16
    assert (receipt["offloaded"], receipt["trimmed"], receipt["verification"]["level"]) == (True, True, level)


def test_a_format_that_fails_goes_on_to_zeroing(guest):
    disk = filled(guest, "nvme")
    done = guest.run(["setpriv", "--bounding-set=-sys_admin", guest.program, "wipe", disk.device,
                      "--yes", "--json", "--method", "nvme-format"])
    receipt = json.loads(done.stdout)
    assert receipt["method"] == "zero" and disk.is_zeroed()
    assert "Permission denied" in fallbacks(receipt)["nvme-format"]
