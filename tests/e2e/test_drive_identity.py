"""NVMe drives and LUNs on a made-up /sys, with partitions of a loop device as their media."""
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
