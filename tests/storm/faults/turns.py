"""How faults wait for each other."""
import contextlib

BRIEF = [0, 0.02, 0.1, 0.3, 1, 2]
MOMENT = 0.05


@contextlib.contextmanager
def down(host):
    """If the host has a hang, its agent may still be there."""
    outage = object()
    host.outages.add(outage)
    host.kill()
    yield
    host.outages.remove(outage)


def until(condition):
    """Waits for the condition's first true value, and returns it."""
    while not (value := condition()):
        yield MOMENT
    return value


def take(storm, dice, kind="disks"):
    """Waits for a drive that no other fault has, and takes it."""
    drive = dice.choice(getattr(dice.choice(storm.hosts), kind))
    yield from until(lambda: drive.is_spare)
    drive.busy = True
    return drive


def take_any(drives, dice, is_fit):
    """Waits until one of the drives is fit and no other fault has it, and takes it."""
    fit = yield from until(lambda: [each for each in drives if each.is_spare and is_fit(each)])
    drive = dice.choice(fit)
    drive.busy = True
    return drive


def alone(host, *kinds):
    """Waits until the host has no fault of these kinds, and keeps them away."""
    yield from until(lambda: host.active.isdisjoint(kinds))
    host.active.update(kinds)
