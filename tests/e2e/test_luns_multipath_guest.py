"""LUNs under multipathd, and writes while their paths are away."""
import time

import pytest

import rig
from lun_support import initiator_fixture  # noqa: F401
from lun_support import Relay, entry, lists, plain, session_targets, start, wait_metric, wait_problem, wait_pv
from rig import MiB
from volumes import uid, wait_event

WRITER = """
    block=0
    while [ ! -e /run/enough ]; do
        printf '%-4096s' "block $block"
        block=$((block + 1))
        echo $block >/run/count-$$
        sleep 1
    done | dd of="$1" bs=4096 iflag=fullblock oflag=direct conv=nocreat status=none
    cat /run/count-$$
"""


class Writer:
    """Writes numbered blocks to a LUN, one after the other, and ends at the first error."""

    def __init__(self, warden, name, lun):
        self.warden, self.lun = warden, lun
        warden.guest.run(["rm", "-f", "/run/enough"])
        self.process = warden.guest.spawn(["sh", "-ec", WRITER, "writer", entry(warden, name)])

    def written(self):
        return self.lun.read(0, 8 * MiB).count(b"block ")

    def wait_progress(self):
        before = self.written()
        self.warden.wait_for(lambda: self.written() > before + 1 or self.process.poll() is not None, "writes")
        assert self.process.poll() is None, self.process.stderr

    def finish(self):
        self.warden.guest.run(["touch", "/run/enough"])
        self.warden.wait_for(lambda: self.process.poll() is not None, "the writer to end")
        assert self.process.returncode == 0, self.process.stderr
        count = int(self.process.stdout)
        expected = "".join(f"block {number}".ljust(4096) for number in range(count)).encode()
        assert self.lun.read(0, len(expected)) == expected


@pytest.mark.release
def test_writers_ride_out_a_minute_without_the_target(guest, guest_agent, node, tgt):
    """One LUN has a single path. The other has two, one of them over IPv6, and first loses only that."""
    single, double = (tgt.add_target().add_lun(16 * MiB) for _ in range(2))
    relay, disk = Relay(guest, "[::1]", 3261, tgt.portal), guest.add_disk()
    warden = start(guest_agent, plain(node, [tgt.portal], ("single", single)),
                   plain(node, [tgt.portal, relay.portal], ("double", double)))
    assert "running multipathd" in wait_problem(warden, "double", "no_multipath")
    guest.run(["systemctl", "start", "multipathd"])
    pvs = [wait_pv(warden, lun) for lun in (single, double)]
    assert guest.run(["readlink", entry(warden, "double")]).stdout.endswith(f"dm-uuid-mpath-3{double.naa}\n")
    guest.wait_for("[ $(ls /sys/block/dm-*/slaves | wc -l) = 2 ]")
    claims = [node.claim(pv) for pv in pvs]
    wait_metric(warden, 2, "diskwarden_volumes", state="bound")
    writers = [Writer(warden, "single", single), Writer(warden, "double", double)]

    relay.cut()
    wait_metric(warden, 0, "diskwarden_iscsi_session_up", lun="double", portal=relay.portal)
    assert warden.metrics().value("diskwarden_lun_up", lun="double") == 1
    for writer in writers:
        writer.wait_progress()
    relay.restore()
    wait_metric(warden, 2, "diskwarden_luns", state="linked")

    relay.cut()
    tgt.stop()
    stopped = time.monotonic()
    wait_metric(warden, 0, "diskwarden_lun_up")
    wait_metric(warden, 0, "diskwarden_iscsi_portal_up", portal=tgt.portal)
    wait_problem(warden, "single", "unreachable")
    wait_event(node.cluster, node.name, "LunDegraded")
    warden.link("local", disk)
    local = warden.wait_pv("local")
    claim = node.claim(local)
    disk.fill()
    claim.delete()
    warden.wait_pv("local", after=local)
    assert disk.is_zeroed()
    time.sleep(max(0, stopped + 60 - time.monotonic()))

    tgt.start()
    relay.restore()
    for writer in writers:
        writer.wait_progress()
    wait_metric(warden, 2, "diskwarden_luns", state="linked")
    for writer in writers:
        writer.finish()
    assert [uid(node.cluster.get("pv", pv["metadata"]["name"])) for pv in pvs] == [uid(pv) for pv in pvs]

    # The map is wiped, grows and goes like a single path.
    claims[1].delete()
    pv = wait_pv(warden, double, after=pvs[1])
    assert double.is_zero()
    double.grow(24 * MiB)
    warden.configure({"minResyncPeriod": "6m"})
    assert wait_pv(warden, double, after=pv)["spec"]["capacity"] == {"storage": "24Mi"}
    warden.configure(lists(plain(node, [tgt.portal], ("single", single))))
    wait_metric(warden, 1, "diskwarden_luns")
    assert session_targets(guest) == [single.target.iqn]
    assert not guest.run("ls /sys/block /etc/multipath/conf.d | grep -E 'dm-|diskwarden'", check=False).stdout


@pytest.mark.release
def test_a_single_path_by_host_name_that_multipathd_takes(guest, guest_agent, node, tgt):
    lun = tgt.add_target(chap=("node", "secret-secret")).add_lun(16 * MiB)
    guest.run(f"echo {rig.HOST_ADDRESS} nas.example >>/etc/hosts")
    guest.put("/etc/multipath/conf.d/greedy.conf", "defaults {\n    find_multipaths greedy\n}\n")
    guest.run(["systemctl", "start", "multipathd"])
    chap = {"username": "node", "secretEnv": "SECRET"}
    warden = start(guest_agent, plain(node, [f"nas.example:{tgt.port}"], ("a", lun), chap=chap),
                   env={"SECRET": "secret-secret"})
    wait_pv(warden, lun)
    assert guest.run(["readlink", entry(warden, "a")]).stdout.endswith(f"dm-uuid-mpath-3{lun.naa}\n")
    warden.configure(lists())
    warden.wait_log("LUN a: logged out")
    assert not session_targets(guest)
