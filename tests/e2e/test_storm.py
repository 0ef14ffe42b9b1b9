"""A short storm, with one fault of each kind and few other PVs. `tests/run storm` is the long one."""
import os

import pytest

from storm import Storm
from storm.faults import SHARES


@pytest.mark.slow
def test_a_short_storm_leaks_and_loses_nothing(cluster):
    with Storm(cluster, seed=int(os.environ.get("DISKWARDEN_TEST_SEED", 1)), crowd=24) as storm:
        storm.run(cycles=90, count=len(SHARES))
        assert set(storm.dealt) == {fault.__name__ for fault in SHARES}
        assert storm.progress.cycles > 0 and storm.admin.holds["wipe-stalled"] > 0
        assert not any(drive.first_mark() for host in storm.hosts for drive in host.drives)
