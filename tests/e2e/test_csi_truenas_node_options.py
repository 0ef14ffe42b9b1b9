"""From democratic-csi's config and a class's fsType, through the controller, to a node over loop devices."""
import re

import pytest
import yaml

import rig
from csi_node_support import loops_fixture  # noqa: F401
from csi_truenas_support import SIZE, A, drive_fixture  # noqa: F401
from rig import MiB
from rig.csi import capability

NODE = {
    "format": {"ext4": {"customOptions": ["-E", "nodiscard", "-m", 3]}, "xfs": {"customOptions": []}},
    "mount": {"mount_flags": "noatime, commit=41", "checkFilesystem": {
        "ext4": {"enabled": True, "customOptions": ["-T", "-y"], "customFilesystemOptions": ["-D"]},
        "xfs": {"enabled": False, "customOptions": []}}},
}


def test_the_node_section_reaches_a_volume_that_democratic_csi_made(drive, loops):
    site = drive().site
    config = site.controller_options["config"]
    config.write_text(config.read_text() + yaml.safe_dump({"node": NODE}))
    csi = drive(site=site)
    attachment = csi.attach("pvc-old", A, csi.site.old_volume("pvc-old"))
    volume, checks = loops.volume(), loops.spy("e2fsck")
    volume.fields["publish_context"] = attachment
    volume.up()
    assert {"noatime", "commit=41"} <= set(loops.mounts()[volume.target]["options"].split(","))
    volume.down()
    header = rig.run("dumpe2fs", "-h", volume.disk).stdout
    blocks, reserved = map(int, re.findall(r"(?:Block|Reserved block) count: +(\d+)", header))
    assert reserved == blocks * 3 // 100
    volume.up()
    assert checks() == [f"-y -D -f {volume.disk.path}"]


def create(csi, fs_type):
    return csi.call("CreateVolume", name="pvc-new", volume_capabilities=[capability(fs_type)],
                    capacity_range={"required_bytes": SIZE})["volume"]


def test_a_filesystem_that_no_node_makes_is_refused_before_a_zvol_is(drive):
    csi = drive()
    for fs_type in "vfat", "exfat", "ntfs", "ext5":
        assert fs_type in csi.refused("INVALID_ARGUMENT", create, csi, fs_type)
    csi.call("ControllerPublishVolume", volume_id="pvc-old", node_id=A, volume_capability=capability("vfat"),
             volume_context=csi.site.old_volume("pvc-old"))


@pytest.mark.parametrize("fs_type, size", [("ext3", SIZE), ("btrfs", 128 * MiB), ("xfs", 300 * MiB)])
def test_a_small_claim_gets_a_volume_that_its_mkfs_takes(drive, loops, disks, fs_type, size):
    assert create(drive(), fs_type)["capacity_bytes"] == size
    (loops.volume("staged", fs_type, disks.make(size)).up() / "file").write_text("fits")
