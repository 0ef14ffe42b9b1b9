"""LUNs from the config to PVs, with the kernel's initiator, open-iscsi and udev against tgtd."""
import json
import os

import pytest
import yaml

import rig
from lun_support import initiator_fixture  # noqa: F401
from lun_support import (all_that_shows, check_metrics, entry, lists, lun_row, on_truenas, plain,
                         pv_name, read, session_ids, session_targets, start, wait_metric, wait_problem,
                         wait_pv, write)
from rig import MiB
from volumes import SLOW_WIPE, uid, wait_event, wait_hold, wait_state, wipes_begun

DATA = os.urandom(MiB)
SECRETS = "/etc/diskwarden/secrets"


def forget(warden, name):
    warden.wait_for(lambda: warden.cli("release", name, "--forget", status=None).returncode == 0,
                    f"the record of {name} to be dropped")


def put_backend(guest, nas, name="truenas", **sections):
    guest.put(f"{SECRETS}/{name}.yaml", yaml.safe_dump(nas.settings(**sections)), mode=0o600)
    return f"{SECRETS}/{name}.yaml"


def test_a_lun_becomes_a_pv_grows_and_leaves_with_its_data(guest, guest_agent, node, tgt):
    lun = tgt.add_target().add_lun(16 * MiB)
    item = plain(node, [tgt.portal], ("a", lun))
    warden = start(guest_agent, item)
    pv = wait_pv(warden, lun)
    assert pv["spec"]["local"]["path"] == entry(warden, "a")
    assert guest.run(["readlink", entry(warden, "a")]).stdout == f"/dev/disk/by-id/wwn-0x{lun.naa}\n"
    assert guest.run("cat /sys/class/iscsi_session/*/recovery_tmo").stdout == "900\n"
    wait_metric(warden, 1, "diskwarden_iscsi_session_up", lun="a", portal=tgt.portal)
    row = lun_row(warden, "a")
    assert (row["state"], row["naa"], row["size"], row["unmap"]) == ("linked", lun.naa, 16 * MiB, True)
    assert row["paths"][0]["session"]["ours"]
    assert f"{tgt.portal}=up" in warden.cli("list").stdout
    check_metrics(warden)

    # It grows on the target, and a reload looks at once.
    lun.grow(24 * MiB)
    warden.configure({"minResyncPeriod": "6m"})
    pv = wait_pv(warden, lun, after=pv)
    assert pv["spec"]["capacity"] == {"storage": "24Mi"}

    # Neither a stop nor a removal from the config takes it from its tenant.
    claim, sessions = node.claim(pv), session_ids(guest)
    wait_state(warden, "lun-a", "bound")
    write(guest, entry(warden, "a"), DATA)
    warden.stop()
    warden.configure(lists())
    warden.start()
    wait_metric(warden, 1, "diskwarden_luns", state="kept")
    wait_event(node.cluster, node.name, "LunKept")
    assert session_ids(guest) == sessions
    assert read(guest, entry(warden, "a"), MiB) == DATA

    # Even a lost session comes back.
    guest.run(["iscsiadm", "-m", "session", "--logout"])
    warden.wait_log("LUN a: logged in", count=2)
    guest.wait_for(["test", "-b", entry(warden, "a")])
    assert read(guest, entry(warden, "a"), MiB) == DATA

    claim.delete()
    warden.wait_log("LUN a: logged out")
    wait_metric(warden, None, "diskwarden_luns")
    assert lun.is_zero()
    assert not node.pvs() and not warden.links() and not session_targets(guest)
    assert not guest.run("find /etc/iscsi/nodes /mnt/disks/.diskwarden/luns -type f").stdout


def test_only_our_own_idle_sessions_are_closed(guest, guest_agent, node, tgt):
    theirs = tgt.add_target().add_lun(16 * MiB)
    shared = tgt.add_target()
    first, second, unlisted = (shared.add_lun(16 * MiB) for _ in range(3))
    guest.run(f"iscsiadm -m node -T {theirs.target.iqn} -p {tgt.portal} -o new\n"
              f"iscsiadm -m node -T {theirs.target.iqn} -p {tgt.portal} --login")
    one, two = ({"name": f"n{number}", "target": shared.iqn, "lun": number} for number in (1, 2))
    warden = start(guest_agent, plain(node, [tgt.portal], ("theirs", theirs), one, two))
    for lun in theirs, first, second:
        wait_pv(warden, lun)
    both = sorted([theirs.target.iqn, shared.iqn])
    assert session_targets(guest) == both

    warden.configure(lists(plain(node, [tgt.portal], two)))
    wait_metric(warden, 1, "diskwarden_luns")
    assert session_targets(guest) == both
    assert [pv["metadata"]["name"] for pv in node.pvs()] == [pv_name(second)]

    # A process has another LUN of the session open, without claiming it.
    guest.settle()
    guest.run(["systemd-run", "--quiet", "--unit=rig-path-reader", "sh", "-c",
               f"exec sleep 1000 </dev/disk/by-id/wwn-0x{unlisted.naa}"])
    guest.wait_for("grep -x sleep /proc/$(systemctl show --value -p MainPID rig-path-reader)/comm")
    warden.configure(lists())
    assert "(sleep)" in wait_problem(warden, "n2", "in_use")
    assert session_targets(guest) == both
    guest.run(["systemctl", "stop", "rig-path-reader"])
    wait_metric(warden, None, "diskwarden_luns")
    assert session_targets(guest) == [theirs.target.iqn]
    assert guest.run(["iscsiadm", "-m", "node"]).stdout.split()[1:] == [theirs.target.iqn]


def test_the_link_never_leads_to_another_lun(guest, guest_agent, node, tgt):
    old = tgt.add_target().add_lun(16 * MiB)
    twin = tgt.add_target().add_lun(16 * MiB, naa=old.naa)
    warden = start(guest_agent, plain(node, [tgt.portal], ("a", old)))
    claim = node.claim(wait_pv(warden, old))
    wait_state(warden, "lun-a", "bound")
    warden.configure(lists(plain(node, [tgt.portal], ("a", old), ("twin", twin))))
    wait_problem(warden, "twin", "duplicate")
    assert session_targets(guest) == [old.target.iqn]

    old.remove()
    new = old.target.add_lun(16 * MiB, number=old.number)
    warden.configure(lists(plain(node, [tgt.portal], ("a", new))))
    assert new.naa in wait_problem(warden, "a", "replaced")
    assert not warden.links()

    # A kept LUN gets no check with libiscsi, and the kernel still shows the new disk under the old NAA.
    warden.stop()
    warden.configure(lists())
    warden.start()
    warden.wait_for(lambda: warden.links() or lun_row(warden, "a").get("problem"), "a look at the kept LUN")
    assert not warden.links()
    wait_problem(warden, "a", "replaced")
    warden.configure(lists(plain(node, [tgt.portal], ("a", new))))

    claim.delete()
    node.cluster.wait_phase("pv", pv_name(old), "Released")
    node.cluster.delete("pv", pv_name(old))
    forget(warden, "lun-a")
    wait_pv(warden, new)

    # With no tenant, the config may point the name elsewhere.
    warden.configure(lists(plain(node, [tgt.portal], ("a", twin))))
    assert "forgotten" in wait_hold(warden, "lun-a", "unknown-data")["message"]  # It has the old one's NAA.
    warden.cli("release", "lun-a", "--publish")
    wait_pv(warden, twin)
    assert session_targets(guest) == [twin.target.iqn] and len(node.pvs()) == 1
    assert not wipes_begun(warden)


def test_truenas_luns_outlast_a_restart_and_a_reboot_and_are_wiped_by_unmap(guest, guest_agent, node,
                                                                            make_truenas):
    """One agent has a server of each API generation, so that they share the reboot."""
    rest, websocket = make_truenas("24.10"), make_truenas("25.10")
    servers = {"r1": rest, "r2": rest, "w1": websocket, "w2": websocket}
    warden = start(guest_agent, on_truenas(node, put_backend(guest, rest, "rest"), "r1", "r2"),
                   on_truenas(node, put_backend(guest, websocket, "websocket"), "w1", "w2"))
    wait_metric(warden, 4, "diskwarden_luns", state="linked")
    luns = {name: nas.lun(name) for name, nas in servers.items()}
    pvs = {name: wait_pv(warden, lun) for name, lun in luns.items()}
    assert len(node.pvs()) == 4
    for name, nas in servers.items():
        assert {"insecure_tpc": True, "xen": False, "pblocksize": True, "blocksize": 512, "rpm": "SSD",
                "avail_threshold": None}.items() <= nas.extent(name).items()
    assert {call.transport for call in rest.calls}.isdisjoint(call.transport for call in websocket.calls)
    assert all(over_tls for _, _, over_tls, _ in websocket.requests)
    check_metrics(warden)

    claims = {name: node.claim(pv) for name, pv in pvs.items()}
    wait_metric(warden, 4, "diskwarden_volumes", state="bound")
    data = {name: os.urandom(MiB) for name in servers}
    for name in servers:
        write(guest, entry(warden, name), data[name])
    sessions, changes = session_ids(guest), rest.changes() + websocket.changes()
    warden.restart()
    wait_metric(warden, 4, "diskwarden_lun_up")
    assert session_ids(guest) == sessions

    # A local disk takes the name sda, and one API is down: the LUNs come back all the same.
    guest.add_disk()
    guest.reboot()
    assert guest.run("find -L /mnt/disks -maxdepth 1 -type b").stdout == ""
    rest.stop_api()
    warden.start()
    wait_metric(warden, 4, "diskwarden_lun_up")
    rest.start_api()
    for name in servers:
        assert read(guest, entry(warden, name), MiB) == data[name]
        assert uid(node.cluster.get("pv", pv_name(luns[name]))) == uid(pvs[name])

    for name in "r1", "w1":
        assert luns[name].allocated() >= MiB
        claims[name].delete()
        pvs[name] = wait_pv(warden, luns[name], after=pvs[name])
        assert luns[name].is_zero() and luns[name].allocated() < MiB / 8
        assert read(guest, entry(warden, name), MiB) == bytes(MiB)
    assert all(luns[name].read(0, MiB) == data[name] for name in ("r2", "w2"))
    assert rest.changes() + websocket.changes() == changes

    # A larger size reaches the PV, and a LUN that leaves the config stays on the server.
    warden.configure(lists(on_truenas(node, f"{SECRETS}/websocket.yaml", "w1", size="48Mi")))
    assert wait_pv(warden, luns["w1"], after=pvs["w1"])["spec"]["capacity"] == {"storage": "48Mi"}
    warden.wait_log("LUN r1: logged out")
    assert len(rest.inventory()["zvols"]) == 2
    shown = all_that_shows(warden)
    assert rest.api_key[2:] not in shown and websocket.api_key[2:] not in shown


def test_two_agents_make_one_pv_of_a_lun_and_spare_its_tenant(guest, guest_agent, node, make_node, tgt):
    lun, other = tgt.add_target().add_lun(16 * MiB), make_node()
    first = start(guest_agent, plain(node, [tgt.portal], ("a", lun)))
    pv = wait_pv(first, lun)
    second = start(guest_agent, plain(other, [tgt.portal], ("a", lun)), node=other, directory="/mnt/other")
    assert node.name in wait_hold(second, "lun-a", "other-node")["message"]
    assert len(node.pvs()) == 1 and not other.pvs()

    node.claim(pv)
    write(guest, entry(first, "a"), DATA)
    second.cli("release", "lun-a", "--wipe", status=None)
    second.restart()
    second.wait_for(lambda: second.metrics().value("diskwarden_volume_held", entry="lun-a"), "a hold")
    rig.holds_for(lambda: not wipes_begun(second) and not other.pvs(), "the second keeps off", seconds=3)
    assert lun.read(0, MiB) == DATA
    assert node.cluster.get("pv", pv_name(lun))["status"]["phase"] == "Bound"

    # The session is the first agent's.
    second.configure(lists())
    wait_metric(second, 1, "diskwarden_luns", state="kept")
    assert "PV" not in lun_row(second, "a")["note"]
    second.unlink("lun-a")
    forget(second, "lun-a")
    wait_metric(second, None, "diskwarden_luns")
    assert read(guest, entry(first, "a"), MiB) == DATA

    # An admin takes the LUN off the first node too, with its data.
    first.configure(lists())
    node.cluster.delete("pv", pv_name(lun), force=True)
    wait_hold(first, "lun-a", "orphan")
    wait_metric(first, 1, "diskwarden_luns", state="kept")
    first.unlink("lun-a")
    forget(first, "lun-a")
    first.wait_log("LUN a: logged out")
    assert lun.read(0, MiB) == DATA


def test_a_lun_with_unknown_data_waits_for_an_order_and_is_wiped_under_a_lock(guest, guest_agent, node, tgt):
    lun = tgt.add_target().add_lun(16 * MiB)
    with open(lun.path, "r+b") as backing:
        backing.write(DATA)
    warden = guest_agent(config=lists(plain(node, [tgt.portal], ("a", lun))),
                         settings={**SLOW_WIPE, "wipeRateLimit": "64Ki"})
    wait_hold(warden, "lun-a", "unknown-data")
    assert not node.pvs()

    # Any node can use the LUN through a PV of the kind iscsi.
    direct = node.claim(node.cluster.create({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"direct-{node.name}"},
        "spec": {"capacity": {"storage": "16Mi"}, "accessModes": ["ReadWriteOnce"], "volumeMode": "Block",
                 "storageClassName": "by-hand",
                 "iscsi": {"targetPortal": tgt.portal, "iqn": lun.target.iqn, "lun": lun.number}}}))
    assert direct.pv_name in warden.cli("release", "lun-a", "--wipe", status=1).stderr
    node.cluster.delete("pv", direct.pv_name, force=True)

    warden.cli("release", "lun-a", "--wipe")
    wait_state(warden, "lun-a", "wiping")
    lock = node.cluster.wait_phase("pv", pv_name(lun), "Released")
    node.cluster.delete("pv", pv_name(lun), force=True)
    lock = warden.wait_for(lambda: [pv for pv in node.pvs() if uid(pv) != uid(lock)], "a new lock")[0]

    # Another node may have had it while neither the lock nor the agent was there.
    warden.stop()
    node.cluster.delete("pv", pv_name(lun), force=True)
    warden.configure({"orphanPolicy": "wipe"}, {"wipeRateLimit": None})
    warden.start()
    wait_hold(warden, "lun-a", "orphan")
    assert not node.pvs()

    warden.cli("release", "lun-a", "--wipe")
    assert "claimRef" not in wait_pv(warden, lun, after=lock)["spec"]
    assert lun.is_zero()
    assert warden.wait_for(lambda: warden.json("receipts"), "the receipt")[-1]["trigger"] == "order"


WRAPPER = """#!/bin/sh
{ echo "$@"; env; } >>/mnt/calls
exec /mnt/iscsiadm "$@"
"""


def test_chap_secrets_show_nowhere(guest, guest_agent, node, make_truenas):
    """A wrapper around iscsiadm notes every command line and environment that it is given."""
    ours, theirs, wrong = "initiator's #secret", "target=secret 2", "not-the-secret"
    nas = make_truenas("25.10")
    tgt = nas.tgt
    one_way = tgt.add_target(chap=("node", ours)).add_lun(16 * MiB)
    mutual = tgt.add_target(chap=("node", ours), mutual=("nas", theirs)).add_lun(16 * MiB)
    guest.put(f"{SECRETS}/ours", wrong + "\r\n", mode=0o600)
    guest.run("cp /usr/sbin/iscsiadm /mnt/")
    guest.put("/mnt/wrapper", WRAPPER, mode=0o755)
    guest.run(["mount", "--bind", "/mnt/wrapper", "/usr/sbin/iscsiadm"])
    try:
        chap = {"username": "node", "secretFile": f"{SECRETS}/ours"}
        backend = put_backend(guest, nas, httpConnection={"apiKey": None, "apiKeyEnv": "NAS_KEY"})
        warden = start(guest_agent, plain(node, [tgt.portal], ("one-way", one_way), chap=chap),
                       plain(node, [tgt.portal], ("mutual", mutual), chap=chap,
                             mutualChap={"username": "nas", "secretEnv": "THEIRS"}),
                       on_truenas(node, backend, "made"), args=["--log-level", "debug"], start=False)
        guest.put(f"{SECRETS}/env", f"THEIRS='{theirs}'\nNAS_KEY={nas.api_key}\n", mode=0o600)
        warden.properties = [f"EnvironmentFile={SECRETS}/env"]
        warden.start()
        wait_problem(warden, "one-way", "chap_refused")
        guest.put(f"{SECRETS}/ours", ours + "\r\n", mode=0o600)
        wait_metric(warden, 3, "diskwarden_lun_up")
        wait_pv(warden, mutual)
    finally:
        guest.run(["umount", "--lazy", "/usr/sbin/iscsiadm"])
    assert guest.run("grep -l '^nas$' /sys/class/iscsi_session/*/username_in | wc -l").stdout == "1\n"
    assert guest.run("find /etc/iscsi/nodes -type f -perm /077").stdout == ""
    calls = guest.get("/mnt/calls").decode()
    assert calls.count("--login") == 3
    shown = "\n".join([all_that_shows(warden), calls, guest.run(
        "cat /proc/[0-9]*/cmdline /mnt/disks/.diskwarden/luns/* || true; journalctl --no-pager").stdout])
    for secret in ours, theirs, wrong, nas.api_key[2:]:
        assert secret not in shown and json.dumps(secret)[1:-1] not in shown


@pytest.mark.release
def test_a_standalone_agent_in_a_container_logs_in_through_the_host(guest, guest_agent, node, tgt):
    """It has no network, no iscsiadm and no /etc/iscsi of its own; only the host's processes and /dev."""
    lun = tgt.add_target(chap=("node", "secret-secret")).add_lun(16 * MiB)
    item = plain(node, [tgt.portal], ("a", lun), chap={"username": "node", "secretEnv": "SECRET"})
    walls = ["PrivateNetwork=yes", "TemporaryFileSystem=/usr/sbin /etc/iscsi /var/lib /run"]
    warden = start(guest_agent, item, args=["--standalone", "--listen", "127.0.0.1:8080"], start=False,
                   env={"SECRET": "secret-secret"}, properties=walls)
    guest.run("systemctl stop iscsid.socket iscsid; systemctl mask --runtime iscsid.socket iscsid.service")
    warden.start(wait=False).wait_log("LUN a is not linked: no iscsid")
    guest.run("systemctl unmask --runtime iscsid.socket iscsid.service; systemctl start iscsid")
    warden.wait_log("LUN a is linked")
    assert guest.run(["ls", f"/proc/{warden.pid}/root/usr/sbin"]).stdout == ""
    assert not node.pvs()

    # Nothing here knows of tenants, so what keeps a LUN is its use. Leaving deletes no data.
    disk = entry(warden, "a")
    guest.run(f"mkfs.ext4 -q {disk}; mkdir /mnt/a; mount {disk} /mnt/a; echo kept >/mnt/a/file")
    warden.configure(lists())
    warden.wait_log("LUN a is leaving: ")
    assert lun_row(warden, "a")["problem"]["reason"] == "in_use"
    assert list(warden.links()) == ["lun-a"]
    guest.run(["umount", "/mnt/a"])
    warden.wait_log("LUN a: logged out")
    assert not session_targets(guest) and b"kept\n" in lun.read()
