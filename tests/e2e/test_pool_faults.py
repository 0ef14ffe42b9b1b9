"""The fault sweep on pools: the agent is killed before and after each lvm command that changes something."""
import pytest

from rig.pool.site import SweptSite, SweptThickSite
from sweep import quick_faults, staged_in_guest

KINDS = {"thick": SweptThickSite, "thin": SweptSite}


@pytest.mark.parametrize("kind, case, fault", [("thick", "expand detached", "kill after")])
def test_a_sample_of_faults(request, guest, kind, case, fault):
    with staged_in_guest(KINDS[kind], request) as scene:
        assert scene.sweep(case, lambda step: fault, [4]) == 1


@pytest.mark.release
@pytest.mark.parametrize("fault", quick_faults(SweptSite))
@pytest.mark.parametrize("kind", KINDS)
def test_every_fault_at_every_command(request, guest, kind, fault, record_property):
    with staged_in_guest(KINDS[kind], request) as scene:
        runs = [scene.sweep(case, lambda step: fault) for case in scene.cases()]
    assert all(runs)
    record_property("faults", sum(runs))
