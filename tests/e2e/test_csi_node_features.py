"""A new filesystem has no feature that would keep a node's kernel from mounting it."""
import re

import pytest

import rig
from csi_node_support import LoopNode, loops_fixture  # noqa: F401


def xfs_features(volume):
    volume.stage()
    volume.unstage()
    version = rig.run("xfs_db", "-r", "-c", "version", volume.disk).stdout
    return set(re.split(r"[\s,]+", version))


def test_xfs_follows_an_old_kernel(disks):
    with LoopNode(disks) as loops:
        loops.start("setarch", "--uname-2.6")
        features = xfs_features(loops.volume(fs_type="xfs"))
    assert "CRC" in features and not features & {"BIGTIME", "INOBTCNT", "REFLINK", "NREXT64", "RMAPBT"}


def test_xfs_on_a_new_kernel_keeps_its_long_timestamps(loops):
    features = xfs_features(loops.volume(fs_type="xfs"))
    assert "BIGTIME" in features and not features & {"NREXT64", "RMAPBT"}


@pytest.mark.parametrize("options, kept", [({}, False), ({"mkfs": "-Oorphan_file"}, True)])
def test_ext4_has_an_orphan_file_only_on_request(loops, options, kept):
    config = loops.directory / "mke2fs.conf"
    config.write_text("[fs_types]\next4 = {\nfeatures = has_journal,extent,orphan_file\n}\n")
    loops.program("mkfs.ext4", f'MKE2FS_CONFIG={config} exec "$real" "$@"')
    volume = loops.volume(context=options)
    volume.stage()
    volume.unstage()
    features = re.search("features:(.*)", rig.run("dumpe2fs", "-h", volume.disk).stdout)[1].split()
    assert "extent" in features and ("orphan_file" in features) == kept
