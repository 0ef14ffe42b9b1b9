"""The inventory on a made-up /sys, /dev and /run, for hardware that the guest does not have.

The nodes lie on a nodev mount, so a disk that passes every other check ends at "cannot open".
"""
import json
import os
import stat

import pytest
import yaml

import rig

MAJOR = 60  # reserved for local use
PCI = "pci0000:00/0000:00:17.0"
PASSED = "cannot open"

ENTER = """
mount --bind "$1/sys" /sys
mount --bind -o nodev "$1/dev" /dev
mount --bind "$1/run" /run
exec "$2" "$1/config.yaml"
"""


def write(directory, files):
    for name, value in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if value is not None:
            path.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


class Machine:
    def __init__(self):
        self.root = rig.scratch("machine")
        self.sys, self.dev, self.entries = self.root / "sys", self.root / "dev", self.root / "entries"
        self.minors = {}
        for name in "sys/block", "dev", "run", "entries":
            (self.root / name).mkdir(parents=True)

    def block(self, name, parent=None, links=(), files=None):
        """Returns the disk's directory. `parent` is its device's, or None for a virtual one."""
        minor = self.minors[name] = len(self.minors)
        home = (parent or self.sys / "devices/virtual") / "block" / name
        write(home, {"uevent": f"MAJOR={MAJOR}\nMINOR={minor}\nDEVNAME={name}\nDEVTYPE=disk",
                     "dev": f"{MAJOR}:{minor}", "size": 2048, "ro": 0, "removable": 0, "queue/rotational": 0,
                     **(files or {})})
        link(home / "subsystem", self.sys / "class/block")
        for alias in f"block/{name}", f"class/block/{name}", f"dev/block/{MAJOR}:{minor}":
            link(self.sys / alias, home)
        if parent:
            link(home / "device", parent)
        os.mknod(self.dev / name, stat.S_IFBLK, os.makedev(MAJOR, minor))
        for path in links:
            link(self.dev / "disk" / path, self.dev / name)
        return home

    def scsi(self, name, host_class=None, driver="ahci", under=PCI, device=None, files=None, links=None):
        number = len(self.minors)
        host = self.sys / "devices" / under / f"host{number}"
        unit = host / f"target{number}:0:0/{number}:0:0:0"
        serial, digits = f"  SERIAL{number}".encode(), f"5000c500a1b2c3{number:02x}"
        write(host, {"uevent": "DEVTYPE=scsi_host"})
        link(host / "subsystem", self.sys / "bus/scsi")
        write(self.sys / f"class/scsi_host/host{number}", {"proc_name": driver})
        if host_class:
            write(self.sys / f"class/{host_class}_host/host{number}", {"uevent": ""})
        write(unit, {"vendor": "SEAGATE ", "model": "ST8000NM0075    ", "wwid": f"naa.{digits}",
                     "vpd_pg80": b"\0\x80\0" + bytes([len(serial)]) + serial, **(device or {})})
        return self.block(name, unit, [f"by-id/wwn-0x{digits}"] if links is None else links, files)

    def nvme(self, name, transports, multipath):
        parent = self.sys / "devices" / (f"virtual/nvme-subsystem/{name}" if multipath else f"{PCI}/{name}")
        write(parent, {"model": "Fast One   ", "serial": f"{name}   "})
        for index, transport in enumerate(transports):
            write(parent / f"nvme{index}" if multipath else parent, {"transport": transport})
        wwid = f"eui.00253{len(self.minors)}"
        self.block(name, parent, [f"by-id/nvme-{wwid}"], {"wwid": wwid, "nsid": 1})

    def udev(self, name, *properties):
        lines = ["I:1", *(f"E:{pair}" for pair in properties), "V:1"]
        write(self.root / "run/udev/data", {f"b{MAJOR}:{self.minors[name]}": "\n".join(lines)})

    def survey(self, *selectors):
        keys = {"hostDir": str(self.entries), "mountDir": str(self.entries), "volumeMode": "Block"}
        if selectors:
            keys["deviceSelectors"] = list(selectors)
        (self.root / "config.yaml").write_text(yaml.safe_dump({"storageClassMap": {"fast": keys}}))
        done = rig.run("unshare", "--mount", "sh", "-ec", ENTER, "enter", self.root, rig.binary("enrol"),
                       env={"SYSTEMD_DEVICE_VERIFY_SYSFS": "0"})
        return {os.path.basename(row["device"]): row for row in json.loads(done.stdout)}

    def selected(self, *selectors):
        return {name for name, row in self.survey(*selectors).items() if row.get("class") == "fast"}


@pytest.fixture
def machine():
    return Machine()


def identify_page(model):
    text = model.ljust(40).encode()
    return (bytes(114) + bytes(text[index ^ 1] for index in range(40))).ljust(572, b"\0")


def test_facts_of_a_sata_disk(machine):
    ata = {"vendor": "ATA     ", "model": "Samsung SSD 870 "}
    machine.scsi("sda", device={**ata, "vpd_pg89": identify_page("Samsung SSD 870 EVO 1TB")},
                 files={"queue/rotational": 1}, links=["by-id/wwn-0x5000c500a1b2c300", "by-path/ata-1"])
    row = machine.survey()["sda"]
    assert PASSED in row.pop("reason")
    assert row == {
        "device": "/dev/sda", "size": rig.MiB, "model": "Samsung SSD 870 EVO 1TB", "vendor": "ATA",
        "serial": "SERIAL0", "transport": "sata", "rotational": True,
        "identity": "wwid:naa.5000c500a1b2c300,serial=SERIAL0",
        "paths": ["/dev/disk/by-id/wwn-0x5000c500a1b2c300", "/dev/disk/by-path/ata-1"],
        "verdict": "skip", "eligible": False}

    machine.scsi("sdb", device=ata)
    assert machine.selected({"model": "*EVO*"}) == {"sda"}
    assert machine.selected({"model": "samsung*", "exclude": [{"model": "*QVO*"}]}) == {"sda"}
    assert machine.selected({"model": "samsung*", "exclude": [{"model": "Intel*"}]}) == {"sda", "sdb"}
    assert machine.selected({"path": "/dev/disk/by-path/*"}) == {"sda"}


def test_transports_and_remote_disks(machine):
    machine.scsi("sda", "sas", "mpt3sas")
    machine.scsi("sdb", driver="ata_piix")
    machine.scsi("sdc", driver="megaraid_sas")
    machine.scsi("sdd", driver="uas", under=f"{PCI}/usb2/2-1")
    machine.scsi("sde", "iscsi", "iscsi_tcp")
    machine.scsi("sdf", "fc", "lpfc")
    machine.scsi("sdg", "srp", "ib_srp")
    machine.nvme("nvme0n1", ["pcie"], multipath=False)
    machine.nvme("nvme1n1", ["pcie", "pcie"], multipath=True)
    machine.nvme("nvme2n1", ["tcp"], multipath=False)
    machine.nvme("nvme3n1", ["pcie", "rdma"], multipath=True)
    machine.nvme("nvme4n1", [], multipath=True)
    expected = {
        "sda": ("sas", PASSED), "sdb": ("ata", PASSED), "sdc": (None, PASSED), "sdd": ("usb", "no link"),
        "sde": ("iscsi", "iSCSI LUN"), "sdf": ("fc", "Fibre Channel"), "sdg": ("srp", "RDMA"),
        "nvme0n1": ("nvme", PASSED), "nvme1n1": ("nvme", PASSED), "nvme2n1": ("nvme", "Fabrics"),
        "nvme3n1": ("nvme", "Fabrics"), "nvme4n1": ("nvme", "cannot find its NVMe controller")}
    rows = machine.survey({"path": "*"})
    for name, (transport, reason) in expected.items():
        assert rows[name].get("transport") == transport and reason in rows[name]["reason"], rows[name]


def test_what_sysfs_and_the_directory_rule_out(machine):
    machine.scsi("sda", files={"sda1/partition": 1})
    machine.scsi("sdb", files={"holders/dm-0": ""})
    machine.scsi("sdc", files={"removable": 1})
    (machine.scsi("sdd", files={"ro": None}) / "ro").mkdir()
    machine.scsi("sde", device={"wwid": "naa.5000000000000001"}, links=["by-id/wwn-0x5000000000000001"])
    machine.scsi("sdf")
    (machine.dev / "sdf").unlink()
    machine.scsi("sdg")
    (machine.entries / ".mine").symlink_to("/dev/sdg")
    machine.block("zd0")
    machine.block("nbd0", files={"size": 0})
    machine.block("nvme0c0n1", files={"hidden": 1})
    expected = {"sda": "has partitions", "sdb": "in use by dm-0", "sdc": "removable", "sdd": "cannot read",
                "sde": "no link", "sdf": "/dev/sdf is missing", "sdg": ".mine leads to it",
                "zd0": "ZFS volume"}
    rows = machine.survey({"path": "*"})
    assert rows.keys() == expected.keys()
    for name, reason in expected.items():
        assert reason in rows[name]["reason"], rows[name]
    assert rows["sdg"]["verdict"] == "known"


def test_udev_properties(machine):
    for name in "sda", "sdb", "sdc", "sdd":
        machine.scsi(name)
    having = {"udevProperties": {"SHELF": "top*"}}
    lacking = {"path": "*", "exclude": [having]}
    assert machine.selected(having) == machine.selected(lacking) == set()

    machine.udev("sda", "SHELF=top-left")
    machine.udev("sdb", "SHELF=bottom")
    machine.udev("sdc", "SHELF=top-right", "ID_PROCESSING=1")
    assert machine.selected(having) == {"sda"}
    assert machine.selected(lacking) == {"sdb"}
    rows = machine.survey({"path": "*"})
    assert rows["sdc"]["reason"] == rows["sdd"]["reason"] == "udev has not finished with it"
