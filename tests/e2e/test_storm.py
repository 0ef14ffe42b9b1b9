"""A short storm, with one fault of each kind and few other PVs. `tests/run storm` is the long one."""
import os

import pytest

from rig.isolation import scratch
from storm import Storm
from storm.directory import PLAIN_ROOT, Directory
from storm.faults import SHARES


@pytest.mark.slow
def test_a_short_storm_leaks_and_loses_nothing(cluster):
    with Storm(cluster, seed=int(os.environ.get("DISKWARDEN_TEST_SEED", 1)), crowd=24) as storm:
        storm.run(cycles=90, count=len(SHARES))
        assert set(storm.dealt) == {fault.__name__ for fault in SHARES}
        assert storm.progress.cycles > 0 and storm.admin.holds["wipe-stalled"] > 0
        assert not any(drive.first_mark() for host in storm.hosts for drive in host.drives)


@pytest.mark.parametrize("event, read_between, excused", [
    ("records lost", False, True), ("records lost", True, False), ("claimed", False, False)])
def test_the_oracle_excuses_a_plain_root_only_until_it_has_read_a_later_offer(disks, event, read_between,
                                                                              excused):
    directory = Directory(None, disks.filesystem(scratch("trees")), scratch("links") / "a")
    directory.note(event)
    for _ in range(3):
        directory.offered()
        assert not read_between or directory.changed_root() is None
    os.removexattr(directory.fd, "user.admin")
    os.chown(directory.fd, 0, 0)
    os.chmod(directory.fd, 0o755)
    found = directory.changed_root()
    directory.close()
    directory.unplug()
    assert found == (None if excused else PLAIN_ROOT)
