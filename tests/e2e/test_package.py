"""The Debian package and its unit, built once from the `make dist` tarball of a clone."""
import functools
import json
import re
import tarfile

import pytest
import yaml

import rig
from rig.csi import Client, capability
from rig.csi.node import Relay
from rig.guest.channels import PATIENCE
from rig.guest.machine import EXCHANGE_MOUNT
from rig.pool.node import PoolCluster, selecting
from rig.process import TOP, program
from rig.proxmox.site import Site
from shipping import JOBS, build, make_dist
from test_doctor import findings
from test_doctor_backend import create_volume

# Also those that need no guest: on shards of two kinds, the package would be built twice.
pytestmark = pytest.mark.guest

CONFIG, KUBECONFIG = "/etc/diskwarden/config.yaml", "/etc/diskwarden/kubeconfig"
SECRET = b"tenant's secret\n" * 256


@pytest.fixture(scope="module")
def dist():
    return make_dist()


@pytest.fixture(scope="module")
def deb(dist):
    directory = rig.scratch("deb")
    build(f"{TOP}/packaging/deb/build-package {dist[0]}", directory,
          env={"DEB_BUILD_OPTIONS": f"noautodbgsym parallel={JOBS}"})
    made, = directory.iterdir()
    return made


def test_the_tarball_holds_every_tracked_file_and_no_stray_one(dist):
    tarball, tracked = dist
    with tarfile.open(tarball) as archive:
        files = {member.name.split("/", 1)[1]: member for member in archive if not member.isdir()}
    assert set(tracked) <= files.keys()
    assert {name for name in files.keys() - set(tracked) if not name.startswith("build-aux/")} == \
        {"Makefile.in", "aclocal.m4", "config.h.in", "configure"}
    assert files["tests/run"].mode & 0o111


def test_lintian_has_no_error_or_warning(deb):
    rig.run("lintian", "--fail-on", "error,warning", deb, timeout=PATIENCE)


def next_version(deb, directory):
    """The same package with a higher version, which spares a second build."""
    tree = rig.scratch("unpacked") / "tree"
    rig.run("dpkg-deb", "--raw-extract", deb, tree)
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>.1", control.read_text()))
    rig.run("dpkg-deb", "-Znone", "--build", tree, directory / "next.deb")


def least_kubeconfig(cluster):
    """What make-kubeconfig gives an admin who reaches the cluster at the address that the guest knows."""
    admin = cluster.kubeconfig({"client-certificate": str(cluster.admin_cert),
                                "client-key": str(cluster.admin_key)},
                               f"https://{rig.HOST_ADDRESS}:{cluster.port}")
    path = f"{program('kubectl').rpartition('/')[0]}:/usr/bin:/bin"
    return rig.run(TOP / "systemd/make-kubeconfig",
                   env={"KUBECONFIG": admin, "PATH": path, "HOME": rig.scratch("home")}).stdout


class Host:
    """The guest as its admin sees it."""

    def __init__(self, guest, node):
        self.guest, self.node, self.run = guest, node, guest.run

    def apt(self, *arguments):
        self.run(["env", "DEBIAN_FRONTEND=noninteractive", "apt", "--yes", *arguments])

    def unit(self):
        return dict(line.split("=", 1) for line in self.run("systemctl show diskwarden").stdout.splitlines())

    def wait_status(self, text):
        rig.wait_for(lambda: self.unit()["StatusText"] == text, f"the status {text!r}", PATIENCE, 1)

    def wait_pv(self, entry, after=None):
        def arrived():
            return next((pv for pv in self.node.pvs()
                         if pv["spec"]["local"]["path"].endswith(f"/{entry}")
                         and pv["status"]["phase"] == "Available"
                         and not (after and pv["metadata"]["uid"] == after["metadata"]["uid"])), None)

        return rig.wait_for(arrived, f"a new PV of {entry}", PATIENCE, 0.5)

    def pvs(self):
        return {pv["metadata"]["uid"]: pv["status"]["phase"] for pv in self.node.pvs()}

    def records(self):
        text = self.run("cat /var/lib/diskwarden/*/volumes/*.json").stdout
        return sorted(re.findall(r'"(?:state|pvUid)": ?"([^"]+)"', text))

    def exposure(self):
        text = self.run("systemd-analyze security diskwarden").stdout
        return float(re.search(r"Overall exposure level .*: ([\d.]+)", text)[1])

    def sessions(self):
        return self.run("ls /sys/class/iscsi_session").stdout.split()


@pytest.fixture
def host(guest, node):
    yield Host(guest, node)
    print(guest.run("systemctl status diskwarden; journalctl --unit=diskwarden", check=False).stdout)
    guest.start()


def test_the_life_of_a_host(deb, host, guest, node, cluster, tgt):
    """One test, since each step builds on the last and the guest is slow."""
    (guest.exchange / "first.deb").write_bytes(deb.read_bytes())
    next_version(deb, guest.exchange)
    kept, lying, custom, mounted = (guest.add_disk(discard="keeps-data") for _ in range(4))

    # A new install starts nothing, and takes no disk when it is started.
    host.run(f"echo {node.name.upper()} >/etc/hostname; hostname --file /etc/hostname")
    host.apt("install", f"{EXCHANGE_MOUNT}/first.deb")
    unit = host.unit()
    assert (unit["UnitFileState"], unit["ActiveState"]) == ("disabled", "inactive")
    assert host.exposure() <= 5

    host.run("sed -i '/--standalone/s/^#//' /etc/default/diskwarden; systemctl start diskwarden")
    host.wait_status("0 volumes")
    assert "diskwarden_" in host.run("curl --fail --silent http://127.0.0.1:8080/metrics").stdout
    assert kept.device in host.run("diskwarden list --all; ! find /mnt -mindepth 1 | grep .").stdout

    # In a cluster, under its host name and with the least rights.
    classes = {name: node.add_storage_class() for name in ("disks", "nvme", "custom", "trees")}
    settings = {"disks": {"volumeMode": "Block"},
                "nvme": {"volumeMode": "Block", "wipeMethod": "nvme-format",
                         "deviceSelectors": [{"transport": "nvme"}]},
                "custom": {"volumeMode": "Block", "blockCleanerCommand": ["/usr/local/bin/cleaner"]},
                "trees": {"volumeMode": "Filesystem"}}
    lun = tgt.add_target(chap=("user", "secret-secret")).add_lun(16 * rig.MiB)
    config = yaml.safe_dump({
        "storageClassMap": {classes[name]: {"hostDir": f"/mnt/{name}", "mountDir": f"/mnt/{name}", **keys}
                            for name, keys in settings.items()},
        "lunLists": [{"storageClass": classes["disks"], "portals": [tgt.portal],
                      "chap": {"username": "user", "secretEnv": "CHAP_SECRET"},
                      "luns": [{"name": "far", "target": lun.target.iqn}]}]})
    guest.put(KUBECONFIG, least_kubeconfig(cluster), mode=0o600)
    guest.put("/usr/local/bin/cleaner", '#!/bin/sh -e\nwipefs --all "$LOCAL_PV_BLKDEVICE"\n'
              'blkdiscard --zeroout "$LOCAL_PV_BLKDEVICE"\n! touch /usr/escaped\n', mode=0o755)
    host.run(f"""
        systemctl stop diskwarden
        echo CHAP_SECRET=secret-secret >/etc/default/diskwarden
        cat >{CONFIG}
        mkdir /mnt/disks /mnt/nvme /mnt/custom /mnt/trees
        ln -s {kept.path} /mnt/disks/kept
        ln -s {lying.path} /mnt/disks/lying
        ln -s {custom.path} /mnt/custom/custom
        systemctl enable --now diskwarden
    """, input=config)

    # It sees a mount and a disk that come after its start.
    host.run(f"mkfs.ext4 -q {mounted.device}; mkdir /mnt/trees/tree; mount {mounted.device} /mnt/trees/tree")
    nvme = guest.add_disk("nvme")
    host.wait_status("6 volumes: 6 available")
    host.run("diskwarden doctor --timeout 5m")
    entries = {pv["spec"]["local"]["path"].rpartition("/")[2]: pv for pv in node.pvs()}
    claims = {entry: node.claim(pv) for entry, pv in entries.items()}
    lun_entry, = (entry for entry in entries if entry.endswith("far"))

    # Confined as it is, it wipes in every way.
    for disk in kept, lying, custom, nvme:
        disk.write(SECRET, 0)
    lun.write(0, SECRET)
    host.run("""
        cd /mnt/trees/tree
        mkdir private; echo secret >private/file
        chown -R 1000 private; chmod 1000 private; chattr +i private/file private
    """)
    for entry in entries.keys() - {"kept", lun_entry}:
        claims[entry].delete()
    for entry in entries.keys() - {"kept", lun_entry}:
        host.wait_pv(entry, after=entries[entry])
    assert lying.is_zeroed() and custom.is_zeroed() and nvme.is_zeroed()
    assert "private" not in host.run("ls /mnt/trees/tree").stdout
    status = "6 volumes: 4 available, 2 bound"
    host.wait_status(status)
    assert not re.search("(?i)not permitted|denied|forbidden", host.run("journalctl -u diskwarden").stdout)

    # A reload fails on a bad config, and the agent goes on.
    before = host.unit()
    host.run(f"echo 'orphanPolicy: sometimes' >>{CONFIG}")
    assert host.run("systemctl reload diskwarden", check=False).returncode != 0
    host.wait_status(f"{status}; the new configuration was refused")
    host.run(f"sed -i /^orphanPolicy/d {CONFIG}; systemctl reload diskwarden")
    host.wait_status(status)
    rig.wait_for(lambda: int(host.unit()["WatchdogTimestampMonotonic"]) >
                 int(before["ActiveEnterTimestampMonotonic"]), "the watchdog to be fed", PATIENCE, 1)
    assert host.unit()["MainPID"] == before["MainPID"]

    pvs, records, sessions = host.pvs(), host.records(), host.sessions()
    assert len(sessions) == 1 and records.count("claimed") == 2

    def nothing_is_lost():
        assert (host.pvs(), host.records()) == (pvs, records)
        assert kept.read()[:len(SECRET)] == lun.read(0, len(SECRET)) == SECRET

    host.apt("install", f"{EXCHANGE_MOUNT}/next.deb")
    assert host.unit()["MainPID"] not in ("0", before["MainPID"])
    host.wait_status(status)
    nothing_is_lost()
    assert (guest.get(CONFIG).decode(), host.sessions()) == (config, sessions)

    # The guest boots into a target of its own. The agent then starts before the network and the disks.
    host.run("""
        find /etc/systemd/system/multi-user.target.wants /usr/lib/systemd/system/multi-user.target.wants \\
            -type l ! -name diskwarden.service -delete
        systemctl add-wants --no-reload rig.target multi-user.target
        umount /mnt/trees/tree
    """)
    guest.reboot([mounted, custom, lying, kept, nvme])
    host.run(f"mount {mounted.device} /mnt/trees/tree")
    guest.wait_for(f"test -b /mnt/disks/{lun_entry}")
    host.wait_status(status)
    assert kept.read()[:len(SECRET)] == lun.read(0, len(SECRET)) == SECRET
    bound = {uid for uid, phase in pvs.items() if phase == "Bound"}
    assert bound <= host.pvs().keys()
    assert len(json.loads(host.run("diskwarden receipts --json").stdout)) == 4

    pvs, records, sessions = host.pvs(), host.records(), host.sessions()
    host.apt("purge", "diskwarden")
    assert host.unit()["ActiveState"] == "inactive"
    host.run(f"[ ! -e /usr/bin/diskwarden ]; [ ! -e {CONFIG} ]; [ -b /mnt/disks/kept ]")
    assert "diskwarden" not in host.run("ls /etc/systemd/system/multi-user.target.wants || true").stdout
    nothing_is_lost()
    assert host.sessions() == sessions


@pytest.mark.release
@pytest.mark.parametrize("fs_type, secrets", [
    ("ext4", {}), ("xfs", {}), ("ext4", {"encryption-passphrase": "open sesame"})])
def test_with_the_drop_in_the_host_sees_a_csi_mount(deb, host, guest, node, cluster, csi_controller, fs_type,
                                                    secrets):
    """The test makes the kubelet's calls. Each step needs a right that the unit takes away."""
    def doctor():
        return host.run(f"diskwarden doctor --json --timeout 5m --node-name {node.name}", check=False).stdout

    def wait_listed(text):
        guest.wait_for(f"diskwarden list --json | grep '{text}'")

    with Site(guest, node.name) as site:
        cluster.patch("node", node.name, {"metadata": {"labels": site.node_labels}, "spec": site.node_spec})
        (guest.exchange / "first.deb").write_bytes(deb.read_bytes())
        host.run(f"dpkg --install {EXCHANGE_MOUNT}/first.deb")
        guest.put(KUBECONFIG, least_kubeconfig(cluster), mode=0o600)
        host.run(f"""
            mkdir -p /var/lib/kubelet/pods
            sed -i /csiDrivers:/s/^#// {CONFIG}
            echo MY_NODE_NAME={node.name} >>/etc/default/diskwarden
            systemctl start diskwarden
        """)
        wait_listed("drop-in")
        assert "/usr/share/diskwarden/csi.conf" in findings(doctor(), "fail")["csi-mounts"]

        host.run("sed -n 's/^#   //p' /usr/share/diskwarden/csi.conf | sh -e")
        wait_listed("offered")
        passed = findings(doctor(), "ok")
        assert {"kubelet", "csi-mounts", "csi-tools", "csi-identity", "rights"} <= passed.keys()
        assert host.exposure() <= 5.7  # as docs/install-host.md says

        controller = csi_controller(site.backend, kubeconfig=cluster.admin_kubeconfig,
                                    **site.controller_options)
        made = create_volume(site, controller, "pvc-unit")
        volume = {"volume_id": made["volume_id"]}
        use = {**volume, "volume_capability": capability(fs_type), "volume_context": made["volume_context"]}
        use.update(controller.call("ControllerPublishVolume", **use, node_id=site.node_id))
        staging, target = "/var/lib/kubelet/staging", "/var/lib/kubelet/pods/a/mount"
        relay = Relay(guest, f"/var/lib/kubelet/plugins/{site.driver_name}/csi.sock")
        call = functools.partial(Client(relay.socket).call, timeout=PATIENCE)
        call("NodeStageVolume", **use, staging_target_path=staging, secrets=secrets)
        call("NodePublishVolume", **use, staging_target_path=staging, target_path=target)
        larger = {"required_bytes": 2 * site.size}
        controller.call("ControllerExpandVolume", **volume, capacity_range=larger)
        call("NodeExpandVolume", **volume, volume_path=target, capacity_range=larger)

        host.run("systemctl restart diskwarden")
        seen = host.run(f"findmnt --json --bytes -o SOURCE,FSTYPE,SIZE {target}")
        mount, = json.loads(seen.stdout)["filesystems"]
        assert mount["fstype"] == fs_type and int(mount["size"]) > site.size
        assert mount["source"].startswith("/dev/mapper/") == bool(secrets)
        wait_listed("offered")
        call("NodeUnpublishVolume", **volume, target_path=target)
        call("NodeUnstageVolume", **volume, staging_target_path=staging)
        assert "/var/lib/kubelet" not in host.run("cat /proc/mounts").stdout
        controller.call("ControllerUnpublishVolume", **volume, node_id=site.node_id)
        relay.close()


@pytest.mark.release
def test_a_pool_is_made_and_serves_under_the_unit(deb, host, guest, cluster):
    """Each step needs a right that the unit or the host's account might lack."""
    disk = guest.add_disk("scsi", 256 * rig.MiB)
    (guest.exchange / "first.deb").write_bytes(deb.read_bytes())
    host.run(f"dpkg --install {EXCHANGE_MOUNT}/first.deb")
    guest.put(KUBECONFIG, least_kubeconfig(cluster), mode=0o600)
    guest.put(CONFIG, json.dumps({"pools": {"fast": {**selecting(disk), "thin": True}}}))
    cluster.kubectl("apply", "--filename", TOP / "systemd/rbac-pools.yaml")
    with PoolCluster(cluster, guest) as pools:
        host.run(f"""
            mkdir -p /var/lib/kubelet/pods
            echo MY_NODE_NAME={pools.register_node().name} >>/etc/default/diskwarden
            sed -n 's/^#   //p' /usr/share/diskwarden/csi.conf | sh -e
        """)
        storage_class = pools.storage_class()
        claim = pools.claim(storage_class, 16 * rig.MiB)
        volume = {"volume_id": pools.handle(claim), "staging_target_path": "/var/lib/kubelet/staging"}
        relay = Relay(guest, f"/var/lib/kubelet/plugins/{pools.driver_name}/csi.sock")
        call = functools.partial(Client(relay.socket).call, timeout=PATIENCE)
        call("NodeStageVolume", **volume, volume_capability=capability("ext4"))
        assert volume["staging_target_path"] in host.run("cat /proc/mounts").stdout
        host.run(f"yes secret | head -c 1M >{volume['staging_target_path']}/file; sync")
        pools.grow(claim, 32 * rig.MiB)
        copy = pools.claim(storage_class, 32 * rig.MiB,
                           dataSource={"kind": "PersistentVolumeClaim", "name": claim})
        pools.pv(copy)
        call("NodeUnstageVolume", **volume)
        relay.close()
        pools.release(copy, claim)
        assert not pools.volumes() and b"secret\nsecret" not in disk.read()
        assert len(json.loads(host.run("diskwarden receipts --json").stdout)) == 2
        assert "HTTP 403" not in host.run("journalctl --unit=diskwarden").stdout


@pytest.mark.release
def test_a_multipath_lun_comes_grows_and_goes_under_the_unit(deb, host, guest, tgt):
    """Standalone. Each step needs a right that the unit might have taken away."""
    second = f"{rig.HOST_ADDRESS}:{rig.free_port()}"
    tgt.open_portal(second)
    lun, link = tgt.add_target().add_lun(16 * rig.MiB), "/mnt/luns/lun-far"

    def configure(*luns):
        lists = [{"storageClass": "luns", "portals": [tgt.portal, second], "luns": list(luns)}]
        guest.put(CONFIG, json.dumps({
            "storageClassMap": {"luns": {"hostDir": "/mnt/luns", "mountDir": "/mnt/luns"}},
            "lunLists": lists if luns else []}))

    (guest.exchange / "first.deb").write_bytes(deb.read_bytes())
    host.apt("install", f"{EXCHANGE_MOUNT}/first.deb")
    configure({"name": "far", "target": lun.target.iqn})
    host.run("""
        mkdir /mnt/luns
        echo DISKWARDEN_OPTIONS=--standalone >>/etc/default/diskwarden
        systemctl start multipathd diskwarden
    """)
    guest.wait_for(f"test -b {link} && readlink {link} | grep dm-uuid-mpath")
    rig.wait_for(lambda: len(host.sessions()) == 2, "both logins", PATIENCE, 1)

    lun.grow(32 * rig.MiB)
    host.run("systemctl reload diskwarden")
    guest.wait_for(f"[ $(blockdev --getsize64 {link}) = {32 * rig.MiB} ]")

    host.run(["systemd-run", "--unit=reader", "--uid=nobody", f"--property=StandardInput=file:{link}",
              "sleep", "infinity"])
    guest.wait_for("readlink /proc/$(systemctl show --value -p MainPID reader)/fd/0 | grep /dev/dm-")
    configure()
    guest.wait_for("diskwarden list | grep 'is open in process'")
    host.run("systemctl stop reader")
    rig.wait_for(lambda: not host.sessions(), "both logouts", PATIENCE, 1)
    guest.wait_for(f"[ ! -L {link} ]; ! ls /etc/multipath/conf.d | grep diskwarden")
