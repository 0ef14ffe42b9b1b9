"""The guest's disks behave as the other guest tests assume. Without this, those could pass for nothing."""

import functools
import http.server
import threading
import time

import pytest

from rig.guest.channels import poll
from rig.guest.disks import MIB
from rig.guest.machine import CARD_QUEUE, EXCHANGE_MOUNT, SCSI_QUEUE
from rig.isolation import HOST_ADDRESS


@pytest.mark.parametrize("bus", ["scsi", "nvme", "virtio"])
@pytest.mark.release
def test_discard_and_write_errors(guest, bus):
    def discard(disk):
        return guest.run(["blkdiscard", disk.path], check=False)

    honest, liar = (guest.add_disk(bus, MIB, discard=kind) for kind in ("honoured", "keeps-data"))
    honest.fill()
    data = liar.fill()
    assert discard(honest).returncode == 0 and honest.is_zeroed()
    assert discard(liar).returncode == 0 and liar.read() == data

    if bus != "nvme":
        assert "not supported" in discard(guest.add_disk(bus, MIB, discard="unsupported")).stderr

    liar.fail_writes()
    assert guest.run(["blkdiscard", "--zeroout", liar.path], check=False).returncode != 0
    assert guest.get(liar.path) == data
    liar.fail_writes(False)
    guest.run(["blkdiscard", "--zeroout", liar.path])
    assert liar.is_zeroed()

    liar.resize(2 * MIB)
    assert guest.get(liar.path) == bytes(2 * MIB)


def test_every_request_that_fits_a_queue_can_hang_while_the_rest_of_the_guest_works(guest):
    sick = [guest.add_flaky_disk(bus, 4 * MIB) for bus in ("nvme", "scsi", "scsi", "nvme")]
    healthy = guest.add_disk("virtio", MIB)
    data = healthy.fill()
    for disk in sick:  # One read is then 1,024 requests, which come all at once.
        guest.run(f"echo 4 >{disk.queue}/max_sectors_kb")
        disk.hang("reads")
    readers = [guest.spawn(f"dd if={disk.device} of=/dev/null bs=4M iflag=direct") for disk in sick]
    poll(lambda: sum(disk.hanging() for disk in sick) == SCSI_QUEUE + 2 * CARD_QUEUE, "the queues to fill")
    guest.run(f"dd if={healthy.device} of={EXCHANGE_MOUNT}/{healthy.name} bs=1M iflag=direct")
    assert (guest.exchange / healthy.name).read_bytes() == data
    guest.recover()
    poll(lambda: all(reader.poll() == 0 for reader in readers), "the reads to succeed")


@pytest.mark.release
def test_a_disk_keeps_identity_and_data_under_another_name(guest):
    ssd = guest.add_disk(serial="S1", wwn=0x5000C50000000001, model="Fast", rotational=False,
                         sector_size=4096)
    nameless = guest.add_disk(serial=None)
    data = ssd.fill()
    assert (ssd.device, ssd.path) == ("/dev/sda", "/dev/disk/by-id/wwn-0x5000c50000000001")
    assert nameless.path.startswith("/dev/disk/by-path/")

    ssd.unplug()
    nameless.unplug()
    nameless.plug()
    ssd.plug()
    assert (nameless.device, ssd.device) == ("/dev/sda", "/dev/sdb")
    columns = guest.run(["lsblk", "--noheadings", "--output", "MODEL,ROTA,LOG-SEC", ssd.path]).stdout
    assert columns.split() == ["Fast", "0", "4096"]
    assert guest.get("/sys/block/sdb/device/vpd_pg80")[4:] == b"S1"
    assert guest.run(["head", "--bytes=4096", ssd.path], text=False).stdout == data[:4096]


def test_files_and_statuses_cross_unchanged(guest):
    data = bytes(range(256)) * 100
    guest.put("/mnt/a b/$file", data)
    assert guest.get("/mnt/a b/$file") == data
    done = guest.run("echo out; echo err >&2; exit 3", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, "out\n", "err\n")
    assert guest.run([guest.program, "--version"]).stdout.startswith("diskwarden ")


def test_the_guest_reaches_servers_of_the_rig(guest, tmp_path):
    (tmp_path / "page").write_text("from the host")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer((HOST_ADDRESS, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetched = guest.run(["curl", "-sS", f"http://{HOST_ADDRESS}:{server.server_port}/page"], check=False)
        server.shutdown()
    assert fetched.stdout == "from the host", fetched.stderr


def test_the_guest_keeps_the_hosts_time(guest):
    """Leases, probes and the kubelet's own deadlines all go by it."""
    def reading():
        return time.monotonic(), float(guest.run("cat /proc/uptime").stdout.split()[0]), time.monotonic()

    asked, first, answered = reading()
    time.sleep(1)
    asked_again, second, answered_again = reading()
    assert 0.9 * (asked_again - answered) < second - first < 1.1 * (answered_again - asked)
