"""The fault sweep, on every driver that asks a server. `tests/run release` leaves out nothing of it."""
import itertools

import pytest

from controller_support import SITES
from rig.site import ServerSite
from sweep import quick_faults, staged

SERVERS = [kind for kind in SITES.values() if issubclass(kind, ServerSite)]


def row(kind, variant, *more, marks=()):
    name = "-".join(str(word) for word in (kind.backend, variant, *more) if word is not None)
    return pytest.param(kind, variant, *more, id=name, marks=marks)


def samples():
    for kind in SERVERS:
        for variant in dict.fromkeys([kind.variants[0], kind.variants[-1]]):
            # `tests/run quick` has one half of the cases on the first variant and the other on the last.
            for part, daily in (1, kind.variants[0]), (2, kind.variants[-1]):
                yield row(kind, variant, part, marks=() if variant == daily else pytest.mark.slow)


def everything():
    for kind in SERVERS:
        for variant in kind.variants:
            yield from (row(kind, variant, fault, 1) for fault in quick_faults(kind))
            yield from (row(kind, variant, fault, kind.outage) for fault in kind.own_faults if kind.outage)
            if kind.timeout and (kind.impatient_options or variant == kind.variants[0]):
                yield row(kind, variant, "timeout", 1)


@pytest.mark.parametrize("kind, variant, part", samples())
def test_a_sample_of_faults(kind, variant, part):
    """The faults take turns. Each part has half of the cases, so that they can run side by side."""
    names = quick_faults(kind)
    with staged(kind, variant) as scene:
        cases, runs = list(enumerate(scene.cases()))[part - 1::2], 0
        for number, case in cases:
            runs += scene.sweep(case, lambda step: names[(number + step // kind.stride) % len(names)],
                                itertools.count(1 + number % kind.stride, kind.stride))
    assert runs >= len(cases)


@pytest.mark.release
@pytest.mark.parametrize("kind, variant, fault, times", everything())
def test_every_fault_at_every_request(kind, variant, fault, times, record_property):
    with staged(kind, variant, impatient=fault == "timeout") as scene:
        runs = [scene.sweep(case, lambda step: fault, times=times) for case in scene.cases()]
    assert all(runs)
    record_property("faults", sum(runs))
