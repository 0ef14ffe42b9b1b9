"""Volume groups, arrays and partition maps that a tenant leaves active on the host, in the qemu guest."""
import re
from pathlib import Path

import pytest

from csi_node_support import refusal
from lun_support import NOTHING_LEFT, Relay, lists, plain, session_targets, start, wait_problem, wait_pv
from rig import MiB
from test_csi_node_guest import SECRETS, machine  # noqa: F401
from test_disks_guest import (DEFAULT_METHOD, OFTEN, claim_all, link_all, volumes, wait_back_and_zeroed,
                              wait_held)
from volumes import wait_event, wipes_begun

UNIT = Path(__file__).parents[2] / "systemd/diskwarden.service.in"
# The guest has no thin_check, and small extents suit its small disks.
TOOLS = """
    group() { vgcreate -q --physicalextentsize 1m "$@"; }
    volume() { lvcreate -q --zero n --config 'global/thin_check_executable=""' "$@"; }
    array() { name=$1; shift; mdadm --create "/dev/$name" --quiet --run --assume-clean "$@"; }
    split() { printf ',7M\\n,\\n' | sfdisk --quiet --lock "$1"; udevadm settle; }
"""


def restrictions():
    """What the packaged unit forbids. systemd-run takes only the last of several lists of capabilities."""
    text = UNIT.read_text()
    capabilities = " ".join(re.findall(r"^CapabilityBoundingSet=(.*)", text, re.MULTILINE))
    return [f"CapabilityBoundingSet={capabilities}",
            *re.findall(r"^(?:NoNew|Device|Restrict|SystemCall).*", text, re.MULTILINE)]


def stacked(guest):
    """The names of the device-mapper devices, and of the arrays that have a member."""
    listing = guest.run("cat /sys/block/dm-*/dm/name || :; grep -o '^md[0-9]*' /proc/mdstat || :")
    return set(listing.stdout.split())


def wait_in_use(agent, name, words):
    """Returns the hold, once its message has the words."""
    def found():
        hold = volumes(agent)[name].get("hold") or {}
        return hold.get("reason") == "in-use" and words in hold["message"] and hold

    return agent.wait_for(found, f"{name} to be held, with {words!r}")


def follow(guest, remedy):
    guest.run(re.search("`(.*)`", remedy)[1])


def test_what_is_idle_goes_and_what_is_mounted_or_the_hosts_stays(guest, guest_agent):
    disks = {name: guest.add_disk(size=24 * MiB) for name in ("deep", "inactive", "rescued")}
    hosts = guest.add_disk()
    deep, inactive, rescued = (disk.device for disk in disks.values())
    agent = guest_agent(settings={**DEFAULT_METHOD, "unknownData": "wipe"}, args=OFTEN,
                        properties=restrictions())
    link_all(agent, disks)
    pvs, claims = claim_all(agent, disks)
    guest.run(TOOLS + f"""
        array md1 --level=1 --raid-devices=2 {deep} missing; split /dev/md1
        group deep /dev/md1p2
        volume --thin --size 4m --poolmetadatasize 2m --poolmetadataspare n --virtualsize 8m deep/pool
        split {inactive}; array md2 --level=0 --raid-devices=2 {inactive}1 {inactive}2
        udevadm settle; mdadm --stop /dev/md2; mdadm --incremental --config=none {inactive}1
        grep inactive /proc/mdstat
        group rescued {rescued}; volume --size 8m --name data rescued; volume --size 1m --name idle rescued
        mkfs.ext4 -q /dev/rescued/data; mount --mkdir /dev/rescued/data /mnt/rescue
        array md3 --level=1 --raid-devices=2 {hosts.device} missing
    """)
    assert {"deep-pool-tpool", "deep-pool_tmeta"} <= stacked(guest)
    agent.link("hosts", hosts)
    for claim in claims:
        claim.delete()

    wait_back_and_zeroed(agent, {name: disks[name] for name in ("deep", "inactive")}, pvs)
    assert "the LVM volume deep-pool-tpool" in agent.logs() and "active: the md array" in agent.logs()
    wait_event(agent.cluster, pvs["deep"]["metadata"]["name"], "VolumeLeftoversRemoved")
    hold = wait_in_use(agent, "rescued", "is mounted on /mnt/rescue")
    wait_in_use(agent, "hosts", "md3")
    agent.cli("release", "hosts", "--wipe", status=1)
    assert stacked(guest) == {"rescued-data", "rescued-idle", "md3"}

    follow(guest, hold["remedy"])
    wait_back_and_zeroed(agent, {"rescued": disks["rescued"]}, pvs)
    assert stacked(guest) == {"md3"} and "the wipe failed" not in agent.logs()


@pytest.mark.release
def test_a_group_on_several_disks_goes_with_the_last_of_them(guest, guest_agent):
    """As in a container that started before device-mapper was loaded."""
    disks, hosts = {name: guest.add_disk() for name in ("a", "b", "half")}, guest.add_disk()
    a, b, half = (disk.device for disk in disks.values())
    guest.run("modprobe dm_mod")
    agent = guest_agent(settings=DEFAULT_METHOD, args=OFTEN,
                        properties=["TemporaryFileSystem=/dev/mapper /run/udev"])
    link_all(agent, disks)
    pvs, claims = claim_all(agent, disks)
    guest.run(TOOLS + f"""
        group two {a} {b}; volume --size 2m --name a two {a}; volume --size 2m --name b two {b}
        array md1 --level=1 --raid-devices=2 {half} {hosts.device}
    """)
    claims[0].delete()
    claims[2].delete()
    wait_in_use(agent, "a", f"two-b lies on {b}, which is another volume")
    agent.cli("release", "a", "--wipe", status=1)
    hold = wait_in_use(agent, "half", f"lies on {hosts.device}, which is not a volume")

    name = pvs["b"]["metadata"]["name"]
    agent.cluster.stop_controller_manager()
    agent.cluster.patch("pv", f"{name}/status", {"status": {"phase": "Released"}})
    wait_held(agent, "b", "claim-exists")
    wait_in_use(agent, "a", "another volume")
    agent.cluster.patch("pv", name, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    agent.cluster.start_controller_manager()
    claims[1].delete()
    agent.wait_for(lambda: volumes(agent)["b"]["state"] == "retained", "b to be retained")
    assert stacked(guest) == {"two-a", "two-b", "md1"} and not wipes_begun(agent)

    agent.cli("release", "b", "--wipe")
    wait_back_and_zeroed(agent, {name: disks[name] for name in "ab"}, pvs)
    assert stacked(guest) == {"md1"}
    follow(guest, hold["remedy"])
    wait_back_and_zeroed(agent, {"half": disks["half"]}, pvs)


@pytest.mark.release
def test_csi_volumes_leave_the_node_with_their_data(guest, machine):  # noqa: F811
    first, second = (machine.volume("proxmox", "block", size=16 * MiB) for _ in range(2))
    encrypted = machine.volume("hetzner", "block", size=16 * MiB, secrets=SECRETS)
    for volume in first, second, encrypted:
        volume.up()
    guest.run(TOOLS + f"""
        array md1 --level=1 --raid-devices=2 {first.disk.device} {second.disk.device}
        echo kept | dd of=/dev/md1 conv=fsync
        printf '0 2048 linear /dev/mapper/{encrypted.mapper} 0' | dmsetup create inner --uuid LVM-{"x" * 64}
        mkdir -p /mnt/rescue; mkfs.ext4 -q /dev/mapper/inner; mount /dev/mapper/inner /mnt/rescue
    """)
    refusal("FAILED_PRECONDITION", "another volume", first.down)
    refusal("FAILED_PRECONDITION", "umount", encrypted.down)
    assert stacked(guest) == {"md1", "inner", encrypted.mapper}

    guest.run("umount /mnt/rescue")
    second.down()
    first.unstage()
    encrypted.down()
    assert not stacked(guest) and all(b"kept\n" in each.disk.read() for each in (first, second))
    machine.assert_clean()


@pytest.mark.release
def test_partitions_on_a_multipath_lun(guest, guest_agent, node, tgt, request):
    request.addfinalizer(lambda: guest.run(NOTHING_LEFT))
    guest.run(["systemctl", "start", "iscsid", "multipathd"])
    lun, relay = tgt.add_target().add_lun(16 * MiB), Relay(guest, "[::1]", 3261, tgt.portal)
    warden = start(guest_agent, plain(node, [tgt.portal, relay.portal], ("a", lun)), args=OFTEN)
    pv = wait_pv(warden, lun)
    claim, (name,) = node.claim(pv), stacked(guest)
    stanza = f"/etc/multipath/conf.d/diskwarden-{lun.naa}.conf"
    guest.run(f"""echo , | sfdisk --quiet --no-tell-kernel /dev/mapper/{name}
                  udevadm settle; udevadm trigger --settle /dev/mapper/{name}""")
    assert stacked(guest) == {name}

    # Without the setting the host maps them, and the agent puts the setting back.
    warden.stop()
    guest.run(f"sed -i /skip_kpartx/d {stanza}; kpartx -as -p -part /dev/mapper/{name}")
    assert stacked(guest) == {name, f"{name}-part1"}
    warden.start()
    guest.wait_for(["grep", "skip_kpartx yes", stanza])
    guest.run(f"udevadm settle; kpartx -as -p -part /dev/mapper/{name}")
    claim.delete()
    wait_pv(warden, lun, after=pv)
    assert lun.is_zero() and stacked(guest) == {name} and f"the partition map {name}-part1" in warden.logs()

    # A map that outlived its partition table does not keep a LUN that leaves the list.
    guest.run(f"dmsetup create stale --uuid part1-stale --table '0 2048 linear /dev/mapper/{name} 2048'")
    warden.configure(lists())
    warden.wait_for(lambda: not session_targets(guest), "the logout")
    assert not stacked(guest) and "LUN a: removed what was active on it" in warden.logs()


@pytest.mark.release
def test_a_lun_that_the_host_logged_in_to_keeps_its_group_when_it_leaves(guest, guest_agent, node, tgt,
                                                                         request):
    request.addfinalizer(lambda: guest.run(NOTHING_LEFT))
    theirs, ours = (tgt.add_target().add_lun(16 * MiB) for _ in range(2))
    guest.run(f"""systemctl start iscsid
                  iscsiadm -m node -T {theirs.target.iqn} -p {tgt.portal} -o new
                  iscsiadm -m node -T {theirs.target.iqn} -p {tgt.portal} --login""")
    warden = start(guest_agent, plain(node, [tgt.portal], ("theirs", theirs), ("ours", ours)), args=OFTEN)
    for name, lun in ("theirs", theirs), ("ours", ours):
        wait_pv(warden, lun)
        # The agent's look at a free disk claims it for a moment.
        guest.wait_for(f"dmsetup create {name}-data --uuid LVM-{name[0] * 64}"
                       f" --table '0 2048 linear /dev/disk/by-id/wwn-0x{lun.naa} 0'")
    guest.settle()
    warden.configure(lists())
    warden.wait_for(lambda: session_targets(guest) == [theirs.target.iqn], "the logout")
    assert stacked(guest) == {"theirs-data"}
    wait_problem(warden, "theirs", "in_use")

    guest.run("dmsetup remove --retry theirs-data")
    warden.wait_for(lambda: not warden.json("list").get("luns"), "the LUN to leave")
    assert session_targets(guest) == [theirs.target.iqn]
