"""Waiting for conditions, with deadlines that hold on a loaded machine."""
import os
import time

DEADLINE = int(os.environ.get("DISKWARDEN_TEST_DEADLINE", 90))

# Asking costs the processor time that other tests need. A benchmark, which times its waits, turns this off.
back_off = True

# The daemons of the running test: a wait that fails shows their logs.
witnesses = []


def testimony():
    return "".join(f"\n--- end of the log of {daemon.name} ---\n{daemon.tail()}" for daemon in witnesses)


def wait_for(condition, what, timeout=DEADLINE, interval=0.05):
    """Returns the first true value of condition(). `what` completes "waiting for ...".

    With `back_off`, it asks less often as time passes.
    """
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        waited = time.monotonic() - started
        value = condition()
        if value:
            return value
        if waited > timeout:
            raise AssertionError(f"gave up after {timeout} s of waiting for {what}{testimony()}")
        time.sleep(max(interval, min(waited / 20, 0.5)) if back_off else interval)


def holds_for(condition, what, seconds=1.0):
    """Fails if condition() turns false in that time. First wait for a sign that the agent has looked."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)
    raise AssertionError(f"no longer true: {what}{testimony()}")
