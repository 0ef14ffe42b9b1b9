"""TrueNAS volumes on a node, with the kernel's initiator, open-iscsi, udev and multipathd against tgtd."""
import os

import pytest

import rig
from csi_truenas_support import SIZE, drive_fixture  # noqa: F401
from lun_support import AUTO_WIPE, lists, plain, read, session_ids, session_targets, wait_pv, write
from rig.csi import CsiError, capability
from rig.isolation import HOST_ADDRESS
from rig.tgt import SECOND_ADDRESS, new_naa

HANDLE = "pvc-0b7c1f52-6a0e-4c53-9d3b-2f6f8a1e4d77"
SECRET = "s3cret-of-the-pv"


class Volume:
    """The kubelet's calls for one volume."""

    def __init__(self, warden, handle, context, kind="ext4"):
        self.guest, self.call, self.handle, self.context = warden.guest, warden.client().call, handle, context
        self.capability, self.published = capability(kind), {}
        self.staging, self.path = f"{warden.kubelet_dir}/{handle}/stage", f"{warden.kubelet_dir}/{handle}/pod"
        self.guest.run(["mkdir", "-p", self.staging])

    def stage(self, **more):
        self.call("NodeStageVolume", **self.fields(), **more)

    def publish(self):
        self.call("NodePublishVolume", **self.fields(), target_path=self.path)

    def fields(self):
        return {"volume_id": self.handle, "volume_context": self.context, "publish_context": self.published,
                "staging_target_path": self.staging, "volume_capability": self.capability}

    def expand(self, size):
        return self.call("NodeExpandVolume", volume_id=self.handle, volume_path=self.path,
                         staging_target_path=self.staging, volume_capability=self.capability,
                         capacity_range={"required_bytes": size})["capacity_bytes"]

    def total(self):
        blocks, size = self.guest.run(["stat", "-f", "-c", "%b %S", self.path]).stdout.split()
        return int(blocks) * int(size)

    def release(self):
        self.call("NodeUnpublishVolume", volume_id=self.handle, target_path=self.path)
        self.call("NodeUnstageVolume", volume_id=self.handle, staging_target_path=self.staging)


def with_filesystem(csi, tmp_path, **options):
    """A volume of democratic-csi's that has been in use. Returns its attributes."""
    context = csi.site.old_volume(HANDLE, **options)
    (tmp_path / "file").write_text("from before")
    rig.run("mkfs.ext4", "-q", "-m", "0", "-d", tmp_path, csi.nas.zvol(HANDLE).path)
    return context


def log_in(guest, context):
    """As democratic-csi does. Returns the device."""
    node = f"iscsiadm -m node -T {context['iqn']} -p {context['portal']}"
    device = f"/dev/disk/by-path/ip-{context['portal']}-iscsi-{context['iqn']}-lun-{context['lun']}"
    guest.run(f"{node} -o new\n{node} --login")
    guest.wait_for(["test", "-b", device])
    return device


def assert_node_is_clean(guest):
    assert session_targets(guest) == []
    assert guest.run("find /etc/iscsi/nodes /etc/multipath/conf.d -type f", check=False).stdout == ""


def end(csi, handle):
    csi.detach(handle, csi.site.node_id)
    rig.wait_for(lambda: not csi.nas.tgt.sessions(), "the target to see the logout")
    csi.delete(handle)
    assert csi.site.leftovers() == []


def test_a_volume_of_democratic_csi_is_mounted_expanded_and_deleted(guest, drive, csi_node, node, tmp_path):
    csi = drive(guest=guest, node_name=node.name)
    csi.nas.call("iscsi.auth.create", {"tag": 1, "user": "k8s", "secret": SECRET})
    warden = csi_node([csi.site])
    assert warden.client().call("NodeGetInfo")["node_id"] == csi.site.node_id
    volume = Volume(warden, HANDLE, with_filesystem(csi, tmp_path, auth=1))
    secrets = {"node-db.node.session.auth.authmethod": "CHAP", "node-db.node.session.auth.username": "k8s",
               "node-db.node.session.timeo.replacement_timeout": "77"}
    with pytest.raises(CsiError, match="CHAP refused"):
        volume.stage(secrets={**secrets, "node-db.node.session.auth.password": "wrong-" + SECRET})
    assert_node_is_clean(guest)

    volume.stage(secrets={**secrets, "node-db.node.session.auth.password": SECRET + "\n"})
    volume.publish()
    assert guest.get(f"{volume.path}/file") == b"from before"
    assert guest.run("cat /sys/class/iscsi_session/*/recovery_tmo").stdout == "77\n"
    csi.refused("FAILED_PRECONDITION", csi.attach, HANDLE, "other/iqn.2026-01.test:other")
    csi.refused("FAILED_PRECONDITION", csi.delete, HANDLE)
    csi.attach(HANDLE, csi.site.node_id, volume.context)

    assert volume.expand(csi.expand(HANDLE, 2 * SIZE)) == 2 * SIZE
    assert volume.total() > SIZE and guest.get(f"{volume.path}/file") == b"from before"
    volume.release()
    assert_node_is_clean(guest)
    assert SECRET not in warden.logs() + guest.run(f"grep -rs {SECRET} /mnt /var/lib", check=False).stdout
    end(csi, HANDLE)


def test_a_filesystem_with_errors_grows_once_its_next_stage_has_repaired_it(guest, drive, csi_node, tmp_path):
    csi = drive(guest=guest)
    volume = Volume(csi_node([csi.site]), HANDLE, with_filesystem(csi, tmp_path))
    volume.stage()
    volume.publish()
    guest.run("for file in /sys/fs/ext4/sd*/trigger_fs_error; do echo test >$file; done")
    stats = {"volume_id": HANDLE, "volume_path": volume.path}
    rig.wait_for(lambda: "has errors" in str(volume.call("NodeGetVolumeStats", **stats)), "the condition")
    with pytest.raises(CsiError, match="delete every pod"):
        volume.expand(csi.expand(HANDLE, 2 * SIZE))
    volume.release()
    volume.stage()
    volume.publish()
    assert volume.expand(2 * SIZE) == 2 * SIZE
    assert volume.total() > SIZE and guest.get(f"{volume.path}/file") == b"from before"
    volume.release()


def test_what_democratic_csi_mounted_is_expanded_and_released(guest, drive, csi_node, tmp_path):
    csi = drive("13.0", guest=guest)
    volume = Volume(csi_node([csi.site]), HANDLE, with_filesystem(csi, tmp_path))
    device = log_in(guest, volume.context)
    guest.run(f"mount {device} {volume.staging}\nmkdir {volume.path}\n"
              f"mount --bind {volume.staging} {volume.path}")
    volume.expand(csi.expand(HANDLE, 2 * SIZE))
    assert volume.total() > SIZE and guest.get(f"{volume.path}/file") == b"from before"
    volume.release()
    assert_node_is_clean(guest)
    end(csi, HANDLE)


def test_another_lun_in_the_volumes_place_is_not_touched(guest, drive, csi_node):
    csi = drive(guest=guest)
    volume = Volume(csi_node([csi.site]), "a", csi.create("a")["volume_context"])
    volume.published, lun = csi.attach("a", csi.site.node_id), csi.nas.lun("a")
    log_in(guest, volume.context)
    lun.remove()
    stranger = lun.target.add_lun(SIZE, number=lun.number, naa=new_naa())
    for cause in "", f"has the NAA {stranger.naa}, not {lun.naa}":  # through the old session, then a new one
        with pytest.raises(CsiError, match=f"FAILED_PRECONDITION.*{cause}"):
            volume.stage()
        assert_node_is_clean(guest)
    assert stranger.is_zero()


def test_a_lun_that_was_replaced_after_staging_reaches_no_pod(guest, drive, csi_node):
    """The kernel still shows the NAA that it read at the login."""
    csi = drive(guest=guest)
    volume = Volume(csi_node([csi.site]), "a", csi.create("a")["volume_context"], "block")
    volume.published, lun = csi.attach("a", csi.site.node_id), csi.nas.lun("a")
    volume.stage()
    lun.remove()
    lun.target.add_lun(SIZE, number=lun.number, naa=new_naa())
    with pytest.raises(CsiError, match="FAILED_PRECONDITION"):
        volume.publish()
    volume.release()
    assert_node_is_clean(guest)


def test_a_staged_disk_is_not_offered_or_wiped_and_is_released_when_offline(guest, drive, csi_node, node):
    csi = drive(guest=guest)
    classes = {node.storage_class: {"hostDir": "/mnt/disks", "mountDir": "/mnt/disks", **AUTO_WIPE}}
    warden = csi_node([csi.site], config={"storageClassMap": classes})
    volume = Volume(warden, HANDLE, csi.site.old_volume(HANDLE), "block")
    volume.stage()
    [device] = [row["device"] for row in warden.json("list")["csiDrivers"][0]["volumes"]]
    refused = warden.cli("wipe", "--yes", "--config", warden.config_file, device, status=1)
    assert f"holds the CSI volume {HANDLE}" in refused.stderr
    warden.link("a", device)
    warden.wait_for(lambda: "left to the CSI driver" in warden.cli("list").stdout, "the disk to be held")
    warden.unlink("a")
    guest.run(f"echo offline >/sys/block/{os.path.basename(device)}/device/state")
    volume.release()
    assert_node_is_clean(guest)


def test_a_lun_in_use_is_not_logged_out(guest, drive, csi_node):
    csi = drive(guest=guest)
    context = csi.site.old_volume(HANDLE)
    volume = Volume(csi_node([csi.site]), HANDLE, context, "block")
    volume.stage()
    guest.run(f"systemd-run --quiet --unit=reader --service-type=exec --property=StandardInput=file:"
              f"/dev/disk/by-id/wwn-0x{csi.nas.lun(HANDLE).naa} sleep infinity")
    try:
        with pytest.raises(CsiError, match="FAILED_PRECONDITION.*sleep"):
            volume.release()
        assert session_targets(guest) == [context["iqn"]]
    finally:
        guest.run("systemctl stop reader")
    volume.release()
    assert_node_is_clean(guest)


def test_lun_lists_and_csi_keep_off_each_others_sessions(guest, drive, csi_node, guest_agent, node):
    csi = drive(guest=guest)
    listed, context = csi.site.old_volume(HANDLE), csi.create("a")["volume_context"]
    item = plain(node, [csi.nas.tgt.portal], ("l", csi.nas.lun(HANDLE)))
    guest.run("mkdir -p /mnt/kubelet /mnt/disks")
    classes = {node.storage_class: {"hostDir": "/mnt/disks", "mountDir": "/mnt/disks", **AUTO_WIPE}}
    warden = csi_node([csi.site], config={**lists(item), "storageClassMap": classes})
    wait_pv(warden, csi.nas.lun(HANDLE))
    mistake, volume = Volume(warden, HANDLE, listed, "block"), Volume(warden, "a", context, "block")
    with pytest.raises(CsiError, match="FAILED_PRECONDITION.*lunLists"):
        mistake.stage()
    sessions = session_ids(guest)
    mistake.release()
    assert session_ids(guest) == sessions, "the list would soon log in again, so the targets say nothing"
    volume.stage()
    assert session_targets(guest) == [context["iqn"], listed["iqn"]]

    warden.configure(config={**lists(), "storageClassMap": classes, "csiDrivers": warden.drivers,
                             "kubeletDir": warden.kubelet_dir})
    warden.wait_for(lambda: session_targets(guest) == [context["iqn"]], "the LUN's session alone to end")
    volume.release()
    assert_node_is_clean(guest)


@pytest.mark.release
def test_several_portals_make_a_map_that_grows_and_goes(guest, drive, csi_node):
    csi = drive(guest=guest, addresses=(HOST_ADDRESS, SECOND_ADDRESS))
    guest.run(["systemctl", "start", "multipathd"])
    volume = Volume(csi_node([csi.site]), "a", csi.create("a")["volume_context"], "block")
    volume.published, data = csi.attach("a", csi.site.node_id), os.urandom(rig.MiB)
    volume.stage()
    volume.publish()
    naa = volume.published["naa"]
    numbers = guest.run(["stat", "-Lc", "%t:%T", volume.path, f"/dev/disk/by-id/dm-uuid-mpath-3{naa}"]).stdout
    assert len(set(numbers.split())) == 1 and len(session_targets(guest)) == 2
    write(guest, volume.path, data)
    assert volume.expand(csi.expand("a", 2 * SIZE)) == 2 * SIZE
    assert read(guest, volume.path, rig.MiB) == data == csi.nas.lun("a").read(0, rig.MiB)
    volume.release()
    assert_node_is_clean(guest)
    assert naa not in guest.run("dmsetup ls; cat /etc/multipath/wwids").stdout.replace(f"#3{naa}", "")
    end(csi, "a")
