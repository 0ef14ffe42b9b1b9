"""What the tests of LUNs share."""
import json

import pytest

import rig
from rig.guest.machine import EXCHANGE_MOUNT
from rig.process import program

AUTO_WIPE = {"blockCleanerCommand": None}
NOTHING_LEFT = """
    systemctl stop 'rig-path-*'
    findmnt --list --noheadings --output TARGET | grep ^/mnt/ | xargs -r umount --lazy
    if systemctl is-active multipathd; then
        multipathd disablequeueing maps
        multipath -F || true
        systemctl stop multipathd.socket multipathd
    fi
    systemctl unmask --runtime iscsid.socket iscsid.service
    iscsiadm -m session --logout || true
    sed -i /nas.example/d /etc/hosts || true
    rm -rf /etc/iscsi/nodes /etc/multipath /etc/diskwarden/secrets
"""


def lists(*items):
    return {"lunLists": list(items)}


@pytest.fixture(autouse=True)
def initiator_fixture(guest):
    guest.run(["systemctl", "start", "iscsid"])
    yield
    guest.run(NOTHING_LEFT)


def start(guest_agent, *items, **options):
    return guest_agent(config=lists(*items), settings=AUTO_WIPE, **options)


def entry(warden, name):
    return f"{warden.directory}/lun-{name}"


def plain(node, portals, *luns, **keys):
    """An item of lunLists for targets that exist; a LUN is a (name, rig.tgt.Lun) or its mapping."""
    luns = [lun if isinstance(lun, dict) else {"name": lun[0], "target": lun[1].target.iqn} for lun in luns]
    return {"storageClass": node.storage_class, "portals": portals, "luns": luns, **keys}


def on_truenas(node, config, *names, size="32Mi", **keys):
    return {"storageClass": node.storage_class, "backendConfig": str(config),
            "luns": [{"name": name, "size": size} for name in names], **keys}


def lun_row(warden, name):
    """The LUN's element of `list --json`, or {}."""
    return next((lun for lun in warden.json("list").get("luns", []) if lun["name"] == name), {})


def wait_metric(warden, value, metric, **labels):
    __tracebackhide__ = True
    warden.wait_for(lambda: warden.metrics().value(metric, **labels) == value,
                    f"{metric}{labels} to be {value}")


def wait_problem(warden, name, reason):
    """Returns the message, once the metrics, `list` and the log all give it."""
    __tracebackhide__ = True
    wait_metric(warden, 1, "diskwarden_lun_problem", lun=name, reason=reason)
    problem = lun_row(warden, name)["problem"]
    assert problem["reason"] == reason
    assert problem["message"] in warden.logs()
    return problem["message"]


def pv_name(lun):
    return f"local-pv-naa-{lun.naa}"


def wait_pv(warden, lun, after=None):
    """The LUN's PV, once it is Available and is not the earlier one."""
    __tracebackhide__ = True

    def arrived():
        pv = warden.cluster.get("pv", pv_name(lun))
        fresh = pv and not (after and pv["metadata"]["uid"] == after["metadata"]["uid"])
        return fresh and pv["status"].get("phase") == "Available" and pv

    return warden.wait_for(arrived, f"{'a new' if after else 'the'} PV of {lun.target.iqn}")


def check_metrics(warden):
    ours = [line for line in warden.metrics().text.splitlines() if "local_volume_provisioner_" not in line]
    rig.run(program("promtool"), "check", "metrics", input="\n".join(ours) + "\n")


def all_that_shows(warden):
    """Everything that the agent has let out."""
    return "\n".join([warden.logs(), warden.metrics().text, warden.cli("list").stdout,
                      warden.cli("list", "--json").stdout, warden.cli("check-config").stdout,
                      json.dumps(warden.cluster.list("event")), json.dumps(warden.node.pvs())])


def session_targets(guest):
    """The target of each of the kernel's sessions."""
    return sorted(guest.run("cat /sys/class/iscsi_session/*/targetname", check=False).stdout.split())


def session_ids(guest):
    return guest.run(["ls", "/sys/class/iscsi_session"]).stdout.split()


def write(guest, path, data):
    (guest.exchange / "data").write_bytes(data)
    guest.run(["dd", f"if={EXCHANGE_MOUNT}/data", f"of={path}", "bs=1M", "iflag=fullblock", "oflag=direct",
               "conv=nocreat"])


def read(guest, path, length):
    guest.run(["dd", f"if={path}", f"of={EXCHANGE_MOUNT}/data", f"bs={length}", "count=1", "iflag=direct"])
    return (guest.exchange / "data").read_bytes()


class Relay:
    """A portal inside the guest that leads to a real one, and that a test can cut."""

    def __init__(self, guest, address, port, portal):
        self.guest, self.destination = guest, portal
        self.portal, self.unit = f"{address}:{port}", f"rig-path-{port}"
        self.restore()

    def restore(self):
        self.guest.run(["systemd-run", "--quiet", "--collect", f"--unit={self.unit}",
                        "--property=DefaultDependencies=no", "--socket-property=DefaultDependencies=no",
                        f"--socket-property=ListenStream={self.portal}",
                        "/lib/systemd/systemd-socket-proxyd", self.destination])

    def cut(self):
        self.guest.run(["systemctl", "stop", f"{self.unit}.socket", f"{self.unit}.service"])
