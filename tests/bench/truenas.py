"""What TrueNAS's calls cost among 100 and 1,000 volumes. docs/benchmarks.md has the method."""
import contextlib
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import rig
from _measure import finish, memory, report
from rig.csi import Controller
from rig.truenas.site import Site

sys.path.append(str(rig.process.TOP / "tests/e2e/support"))
from csi_truenas_support import A, Driver, costs  # noqa: E402

ROUNDS, FEW, MANY, LISTS, AT_ONCE = 21, 100, 1000, 20, 10
STEPS = "create", "delete", "attach", "detach", "expand", "get", "snapshot"


def new_names(count):
    return [f"pvc-{uuid.uuid4()}" for _ in range(count)]


def start(stack, api, volumes):
    site = stack.enter_context(Site(httpConnection={"api": api}))
    site.plant_many(new_names(volumes))
    return Driver(site, stack.enter_context(Controller("truenas", **site.controller_options)))


def compare(api, few, many):
    """The two take turns, so that a busy machine slows both. The best of the rounds counts."""
    rounds = [[costs(csi, name) for csi in (few, many)] for name in new_names(1 + ROUNDS)][1:]
    for step in STEPS:
        def least(side, field):
            return min(getattr(both[side][step], field) for both in rounds)

        report(f"{api}, {step} among {MANY}: requests", least(1, "requests"), "", 12)
        for field, unit, scale in ("size", "kB", 1e-3), ("seconds", "ms", 1e3):
            report(f"{api}, {step} among {MANY}", least(1, field) * scale, unit)
            report(f"{api}, {step}: that over the same among {FEW}", least(1, field) / least(0, field), "x",
                   1.5)


def measure_memory(api, csi):
    def use(name):
        csi.attach(csi.create(name)["volume_id"], A)
        csi.detach(name)

    names = new_names(AT_ONCE)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for _ in range(LISTS):
            listed = pool.submit(csi.volumes)
            list(pool.map(use, names))
            assert len(listed.result()) >= MANY
            started = time.monotonic()
            list(pool.map(csi.delete, names))
            deletes = time.monotonic() - started
    report(f"{api}, {AT_ONCE} deletes at once", deletes, "s")
    for log in csi.nas.calls, csi.nas.traffic:
        log.clear()
    csi.volumes()
    report(f"{api}, a list of {MANY}: requests", len(csi.nas.calls), "")
    report(f"{api}, a list of {MANY}", sum(csi.nas.traffic) / 1e6, "MB")
    report(f"{api}, the controller's peak resident memory", memory(csi.controller)["VmHWM"], "MiB", 32)


def main():
    rig.isolate()
    for api in sys.argv[1:] or ["rest", "websocket"]:
        with contextlib.ExitStack() as stack:
            few, many = start(stack, api, FEW), start(stack, api, MANY)
            compare(api, few, many)
            measure_memory(api, many)
    finish()


if __name__ == "__main__":
    main()
