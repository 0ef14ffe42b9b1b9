"""A crash or a fault at each API call of each operation: no volume is leaked, doubled or lost."""
import errno
import itertools
import threading

import pytest

from csi_truenas_support import COPIES, DETACHED, SIZE, A, B, drive_fixture  # noqa: F401
from rig import wait_for
from rig.csi import CsiError
from rig.faults import UNCERTAIN
from rig.truenas import Refused, Status

FAULTS = ["kill after", "lost reply", "429", "kill before", "502 after", "rival", "500", "timeout"]


def with_source(csi):
    csi.create("a")
    return csi.fill("a")


def with_snapshot(parameters):
    return lambda csi: (with_source(csi), csi.snapshot("a", "s", parameters))[0]


def with_attachment(csi):
    return (with_source(csi), csi.attach("a", A))[0]


def with_last_clone(parameters):
    """Deleting b then frees a deleted snapshot, and that a deleted volume."""
    def prepare(csi):
        with_source(csi)
        snapshot = csi.snapshot("a", "s", parameters)
        csi.create("b", snapshot=snapshot)
        csi.delete("a")
        csi.delete_snapshot(snapshot)
    return prepare


def with_restored(csi):
    data = with_snapshot(None)(csi)
    csi.create("b", snapshot="a@s")
    return data


# (what sets the scene, the operation, the volumes with their nodes afterwards, the snapshots)
ONLY_A, BOTH = {"a": []}, {"a": [], "b": []}
CASES = {
    "create": (lambda csi: bytes(4096), lambda csi: csi.create("a"), ONLY_A, []),
    "delete": (with_source, lambda csi: csi.delete("a"), {}, []),
    "expand": (with_source, lambda csi: csi.expand("a", 2 * SIZE), ONLY_A, []),
    "attach": (with_source, lambda csi: csi.attach("a", A), {"a": [A]}, []),
    "detach": (with_attachment, lambda csi: csi.detach("a", A), ONLY_A, []),
    "snapshot": (with_source, lambda csi: csi.snapshot("a", "s"), ONLY_A, ["a@s"]),
    "restore": (with_snapshot(None), lambda csi: csi.create("b", 2 * SIZE, snapshot="a@s"), BOTH, ["a@s"]),
    "clone": (with_source, lambda csi: csi.create("b", volume="a"), BOTH, []),
    "delete-source": (with_restored, lambda csi: csi.delete("a"), {"b": []}, ["a@s"]),
    "delete-snapshot": (with_restored, lambda csi: csi.delete_snapshot("a@s"), BOTH, []),
    "delete-last": (with_last_clone(None), lambda csi: csi.delete("b"), {}, []),
}
COPYING = {
    "copy": (with_source, lambda csi: csi.create("b", volume="a", parameters=COPIES), BOTH, []),
    "detached": (with_source, lambda csi: csi.snapshot("a", "s", DETACHED), ONLY_A, ["a/s"]),
    "restore-detached": (with_snapshot(DETACHED), lambda csi: csi.create("b", snapshot="a/s"), BOTH, ["a/s"]),
    "delete-detached": (with_snapshot(DETACHED), lambda csi: csi.delete_snapshot("a/s"), ONLY_A, []),
    "delete-last-detached": (with_last_clone(DETACHED), lambda csi: csi.delete("b"), {}, []),
}


def repeated(operation):
    """As a sidecar does it. Returns the result."""
    results = []

    def done():
        try:
            results.append(operation())
        except CsiError as error:
            assert error.code in UNCERTAIN, error
        return results

    return wait_for(done, "the call to succeed", interval=0.01)[0]


class Strike:
    """One fault at one call, counted from now."""

    def __init__(self, csi, fault, step, rival):
        self.csi, self.fault, self.step, self.rival = csi, fault, step, rival
        self.count, self.call, self.given_up = itertools.count(1), None, threading.Event()
        self.over = threading.Event()
        csi.nas.before, csi.nas.after = self.before, self.after

    def before(self, call):
        if call.method.startswith(("auth.", "system.")) or next(self.count) != self.step:
            return
        self.call = call
        if self.fault == "timeout":  # The call takes effect after the controller has given up on it.
            self.given_up.wait()
        elif self.fault == "rival":
            self.rival()
        elif self.fault in ("429", "500", "kill before"):
            self.hit(call)

    def after(self, call):
        if call is self.call:
            self.hit(call)

    def hit(self, call):
        if self.fault.startswith("kill"):
            self.csi.controller.kill()
        self.over.set()
        if self.fault[0].isdigit() and call.transport == "rest":
            raise Status(int(self.fault[:3]))
        if self.fault in ("429", "500"):
            raise Refused(*{"429": ("Rate Limit Exceeded", errno.EBUSY), "500": ("Internal",)}[self.fault])
        if self.fault != "rival":
            raise ConnectionResetError

    def end(self):
        self.given_up.set()
        assert not self.call or self.over.wait(60)
        self.csi.nas.before = self.csi.nas.after = None
        self.csi.controller.start()


def run_once(csi, other, case, fault, step):
    """Returns whether the operation has that many calls. `other` is a controller that meets no fault."""
    prepare, operation, volumes, snapshots = {**CASES, **COPYING}[case]
    data, results = prepare(other), []
    strike = Strike(csi, fault, step, lambda: results.append(repeated(lambda: operation(other))))
    try:
        results.append(operation(csi))
    except CsiError as error:
        assert error.code in UNCERTAIN, f"{fault} at {strike.call}: {error}"
        strike.end()
        results.append(repeated(lambda: operation(other)))
    strike.end()

    what = f"{case}: {fault} at call {step}, {strike.call}"
    assert results[0] == results[-1], what
    assert (other.volumes(), other.snapshots()) == (volumes, snapshots), what
    assert volumes or snapshots or csi.site.leftovers() == [], what
    assert csi.nas.inventory()["targets"] == [f"csi-{name}" for name in volumes], what
    assert all(csi.content(name) == data for name in volumes), what
    assert case not in ("copy", "detached") or csi.nas.zfs.snapshots.names() == [], what
    if case in ("attach", "detach"):
        other.detach("a", A)
        other.attach("a", B)
        other.detach("a", B)
    for name in volumes:
        other.delete(name)
    for handle in snapshots:
        other.delete_snapshot(handle)
    assert csi.site.leftovers() == [], what
    return strike.call is not None


def controllers(drive, release, fault):
    other = drive(release)
    other.nas.login_limit = 100000
    if fault == "timeout":
        other.site.controller_options["config"] = other.nas.config(httpConnection={"timeout": "500ms"})
    return drive(site=other.site), other


def cases(release):
    return [*CASES, *(COPYING if release != "13.0" else [])]


@pytest.mark.parametrize("release, fault", [("13.0", None), ("26.0", None), ("24.10", "timeout")])
def test_a_sample_of_faults(drive, release, fault):
    csi, other = controllers(drive, release, fault)
    faults = itertools.cycle([fault] if fault else FAULTS[:-1])
    struck = []
    for number, case in enumerate(cases(release)[:2 if fault else None]):
        for step in [7] if fault else [6 + number % 4, 11 + number % 7]:
            struck.append(run_once(csi, other, case, next(faults), step))
    assert sum(struck) >= (2 if fault else len(CASES))


@pytest.mark.release
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("release", ["13.0", "24.10", "26.0"])
def test_every_fault_at_every_call(drive, release, fault, record_property):
    csi, other = controllers(drive, release, fault)
    total = 0
    for case in cases(release):
        steps = next(step for step in itertools.count(1) if not run_once(csi, other, case, fault, step)) - 1
        assert steps >= 5
        total += steps
    record_property("faults", total)
