"""The agent keeps no free volume from being unmounted."""
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from block_driver import follow

import rig


def test_a_probe_that_waits_for_its_disk_keeps_no_mount_busy(disks):
    disk = disks.make_flaky().mkfs()
    volume = disks.mount(disk)

    with follow("c", volume) as look, ThreadPoolExecutor(1) as pool:
        with disk.hung("reads"):
            probing = pool.submit(look)
            rig.wait_for(disk.is_waited_for, "the probe to read the directory")
            rig.run("umount", "--no-canonicalize", volume, timeout=20)
        assert probing.result()[0]["kind"] == "directory"
    assert not os.path.ismount(volume)


@pytest.mark.slow
def test_free_volumes_are_unmounted_all_at_once(agent, disks):
    warden, whole = agent(settings={"volumeMode": "Filesystem"}), disks.filesystem()
    entries = [f"v{number}" for number in range(8)]
    targets = [warden.directory / entry for entry in entries]

    for _ in range(5):
        for entry, target in zip(entries, targets):
            (whole / entry).mkdir(exist_ok=True)
            disks.bind(whole / entry, target)
        for entry in entries:
            warden.wait_pv(entry)
        unmounts = [subprocess.Popen(["umount", target]) for target in targets]
        assert [unmount.wait() for unmount in unmounts] == [0] * 8
        warden.wait_for(lambda: not any(map(warden.pv, entries)), "the PVs to be withdrawn")
