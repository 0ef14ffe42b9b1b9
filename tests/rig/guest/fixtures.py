"""The guest as pytest fixtures."""

import contextlib

import pytest

from ..isolation import scratch
from ..process import binary
from . import image
from .agent import GuestAgent
from .machine import Guest


@pytest.fixture(scope="session")
def guest():
    """One running guest for the whole run. Its disks and /mnt are cleared after each test."""
    # scratch() exists only in the run's own network namespace, which is all that qemu can reach.
    machine = Guest(image.find(), scratch("guest"), binary(plain=True).parent)
    try:
        machine.start()
        yield machine
    finally:
        machine.stop()


@pytest.fixture(autouse=True)
def _clean_guest(request):
    used = request.getfixturevalue("guest") if "guest" in request.fixturenames else None
    # Set up first, a target stops last. A read that it leaves unanswered would wait for 15 minutes.
    for target in "tgt", "make_truenas":
        if used and target in request.fixturenames:
            request.getfixturevalue(target)
    yield
    if not used:
        return
    try:
        used.clean_up()
    except Exception:
        used.start()  # A test that wrecks the guest must not take the next ones with it.
        raise


@pytest.fixture
def guest_agent(guest, node):
    """guest_agent(start=True, **options of GuestAgent). Each is stopped, and checked, at the end."""
    with contextlib.ExitStack() as stack:
        def make(start=True, node=node, **options):
            made = stack.enter_context(GuestAgent(guest, node, **options))
            return made.start() if start else made

        yield make
        guest.recover()  # An agent that waits for a disk cannot exit.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "guest" in item.fixturenames:
            item.add_marker("guest")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    machine = item.funcargs.get("guest") if report.failed and item.funcargs else None
    if machine:
        report.sections.append(("console of the guest", "\n".join(machine.console().splitlines()[-40:])))
