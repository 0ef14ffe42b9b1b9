"""NVMe drives and LUNs on a made-up /sys, with partitions of a loop device as their media."""
import contextlib
import json
import os

import pytest

import rig
from rig import MiB

EUI, MODEL = "eui.0000000001000000", "Fast One"
BY_EUI = {"id": f"wwid:{EUI}", "disk": f"wwid:{EUI}"}


class Drive:
    def __init__(self, sys, medium, serial, place):
        self.medium, self.serial = medium, serial
        self.dir = sys / "devices" / place / medium.name
        rdev = os.stat(medium).st_rdev
        devno = f"{os.major(rdev)}:{os.minor(rdev)}"
        self.set({"dev": devno, "size": medium.size // 512})
        (sys / "block" / medium.name).symlink_to(self.dir)
        (sys / "dev/block" / devno).symlink_to(self.dir)

    def set(self, attributes):
        for name, value in attributes.items():
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / name).write_text(f"{value}\n")
        return self

    def lose_eui(self):
        return self.set({"wwid": f"nvme.1e4b-{self.serial.encode().hex()}-{MODEL.encode().hex()}-00000001"})


class Machine:
    def __init__(self, disks, agent):
        self.sys, self._agent = rig.scratch("sys"), agent
        self.media = disks.make(40 * MiB).partition(*[8 * MiB] * 4)
        self.drives = []
        for name in "block", "dev/block":
            (self.sys / name).mkdir(parents=True)
        self.enter = ["unshare", "--mount", "sh", "-ec", f'mount --bind {self.sys} /sys; exec "$@"', "sh"]

    def add(self, place, attributes):
        self.drives.append(Drive(self.sys, self.media[len(self.drives)], f"S{len(self.drives)}", place))
        return self.drives[-1].set(attributes)

    def nvme(self, wwid=None, transport="pcie"):
        drive = self.add(f"pci0000:00/nvme/nvme{len(self.drives)}",
                         {"nsid": 1, "device/model": MODEL, "device/transport": transport})
        return drive.lose_eui().set({"device/serial": drive.serial, **({"wwid": wwid} if wwid else {})})

    def sata(self):
        drive = self.add(f"pci0000:00/host{len(self.drives)}/block",
                         {"device/vendor": "ATA", "device/wwid": "naa.5002538f41a2b3c4"})
        (drive.dir / "device/vpd_pg80").write_bytes(b"\0\x80\0\2" + drive.serial.encode())
        return drive

    @contextlib.contextmanager
    def known_by_wwid(self):
        """With their serials hidden, disks are recorded as earlier releases recorded them."""
        serials = [path for name in ("serial", "vpd_pg80") for path in self.sys.glob(f"devices/**/{name}")]
        for path in serials:
            path.rename(path.with_suffix(".hidden"))
        yield
        for path in serials:
            path.with_suffix(".hidden").rename(path)

    def agent(self, **options):
        warden = self._agent(start=False, **options)
        warden._command = lambda *arguments: [*self.enter, warden.binary, *arguments]
        return warden

    def wipe(self, drive, identity, status):
        return rig.run(*self.enter, rig.binary(), "wipe", drive.medium, "--yes", "--expect-identity",
                       json.dumps(identity), status=status)


@pytest.fixture
def machine(disks, agent):
    return Machine(disks, agent)


def pass_eui(giver, taker):
    giver.lose_eui()
    taker.set({"wwid": EUI})


def volumes(warden):
    return {row["entry"]: row for row in warden.json("list")["volumes"]}


def wait_hold(warden, entry, reason):
    warden.wait_for(lambda: volumes(warden).get(entry, {}).get("hold", {}).get("reason") == reason,
                    f"{entry} to be held as {reason}")


def test_a_release_does_not_wipe_the_drive_that_took_the_eui(machine, node):
    first, second, warden = machine.nvme(EUI), machine.nvme(), machine.agent()
    warden.link("a", first.medium)
    pv = warden.start().wait_pv("a")
    claim = node.claim(pv)
    first.medium.fill()
    second.medium.fill()
    warden.stop()

    pass_eui(first, second)
    warden.link("a", second.medium)
    claim.delete()
    wait_hold(warden.start(), "a", "identity-changed")
    warden.link("a", first.medium)
    warden.wait_pv("a", after=pv)
    assert first.medium.is_zero() and second.medium.read(6) == b"tenant"


def test_an_expected_eui_wipes_only_where_one_drive_can_be_meant(machine):
    first = machine.nvme(EUI)
    first.medium.fill()
    machine.wipe(first, BY_EUI, status=0)
    assert first.medium.is_zero()

    second = machine.nvme()
    second.medium.fill()
    pass_eui(first, second)
    assert "could mean" in machine.wipe(second, BY_EUI, status=1).stderr
    assert second.medium.read(6) == b"tenant"


@pytest.mark.parametrize("transport", ["fc", "nvme-tcp"])
def test_a_lun_on_any_fabric_gets_one_pv_among_all_nodes(machine, make_node, transport):
    if transport == "fc":
        lun = machine.add("pci0000:00/host5/rport-5:0-1/target5:0:0/5:0:0:1/block",
                          {"device/wwid": f"naa.6{os.urandom(16).hex()[1:]}"})
    else:
        lun = machine.nvme(f"eui.{os.urandom(16).hex()}", "tcp")
    first, second = machine.agent(), machine.agent(node=make_node())
    first.link("a", lun.medium)
    second.link("b", lun.medium)
    first.start().wait_for(lambda: volumes(first).get("a", {}).get("pv"), "the LUN's PV")
    wait_hold(second.start(), "b", "other-node")


def records(warden):
    paths = warden.directory.glob(".diskwarden/volumes/*.json")
    return {path: json.loads(path.read_text()) for path in paths}


def recorded_ids(warden):
    with contextlib.suppress(FileNotFoundError):
        return sorted(record["identity"]["id"] for record in records(warden).values())


def wait_state(warden, entry, state):
    warden.wait_for(lambda: any(record["path"].endswith(f"/{entry}") and record["state"] == state
                                for record in records(warden).values()), f"{entry} to be recorded as {state}")


@pytest.mark.parametrize("left", ["all records", "no record", "both forms"])
def test_what_names_drives_by_wwid_keeps_meaning_them(machine, node, left):
    first, second, spare, warden = machine.nvme(EUI), machine.nvme(), machine.sata(), machine.agent()
    with machine.known_by_wwid():
        for entry, drive in zip("abc", (first, second, spare)):
            warden.link(entry, drive.medium)
        warden.start()
        pvs = {entry: warden.wait_pv(entry) for entry in "abc"}
        claims = {entry: node.claim(pvs[entry]) for entry in "ab"}
        first.medium.fill()
        second.medium.fill()
        wait_state(warden, "a", "claimed")
        wait_state(warden, "b", "claimed")
        warden.stop()
    before = records(warden)
    pinned = ["serial:Fast_One_S0_1", "serial:Fast_One_S1_1", "wwid:naa.5002538f41a2b3c4,serial=S2"]
    assert not set(pinned) & set(recorded_ids(warden))

    if left == "no record":
        for path in before:
            path.unlink()
    warden.start().wait_for(lambda: recorded_ids(warden) == pinned, "the records to be pinned")
    warden.stop()
    if left == "both forms":
        for path, record in before.items():
            path.write_text(json.dumps(record))
    pass_eui(first, second)
    claims["b"].delete()
    warden.start().wait_pv("b", after=pvs["b"])

    assert second.medium.is_zero() and first.medium.read(6) == b"tenant"
    assert all(warden.pv(entry)["metadata"]["uid"] == pvs[entry]["metadata"]["uid"] for entry in "ac")
    assert "held (" not in warden.logs() and recorded_ids(warden) == pinned


@pytest.mark.parametrize("kind", ["sata", "nvme"])
def test_a_record_that_could_mean_two_disks_is_held(machine, node, kind):
    ours, _ = (machine.sata(), machine.sata()) if kind == "sata" else (machine.nvme(EUI), machine.nvme())
    warden = machine.agent()
    with machine.known_by_wwid():
        warden.link("a", ours.medium)
        claim = node.claim(warden.start().wait_pv("a"))
        ours.medium.fill()
        with open(os.open(ours.medium, os.O_RDONLY | os.O_EXCL)):
            claim.delete()
            wait_state(warden, "a", "released")
            warden.stop()

    wait_hold(warden.start(), "a", "identity-changed")
    assert ours.medium.read(6) == b"tenant"
    warden.cli("release", "a", "--accept-identity")
    warden.wait_for(lambda: "wiping" in warden.logs(), "the wipe to begin")


def test_a_damaged_record_under_a_wwid_still_holds_its_drive(machine, node):
    drive, warden = machine.nvme(EUI), machine.agent()
    with machine.known_by_wwid():
        warden.link("a", drive.medium)
        warden.start().wait_pv("a")
        warden.stop()
    [damaged] = records(warden)
    damaged.write_text("{")

    wait_hold(warden.start(), "a", "record-damaged")
    warden.wait_for(lambda: not warden.pv("a"), "the PV to be withdrawn")
    warden.wait_for(lambda: warden.cli("release", "a", "--wipe", status=None).returncode == 0, "the order")
    warden.wait_pv("a")
    assert not damaged.exists()


def test_another_nodes_disk_of_the_same_batch_stops_no_wipe(machine, node, make_node):
    theirs, ours, far = machine.sata(), machine.sata(), make_node()
    other, warden = machine.agent(node=far), machine.agent()
    with machine.known_by_wwid():
        other.link("a", theirs.medium)
        far.claim(other.start().wait_pv("a"))
        other.stop()
    warden.link("a", ours.medium)
    node.claim(warden.start().wait_pv("a")).delete()
    warden.wait_for(lambda: "wiping" in warden.logs(), "the wipe to begin")
