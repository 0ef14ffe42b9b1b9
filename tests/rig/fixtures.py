"""The rig as pytest fixtures."""
import contextlib

import pytest

from . import Agent, Cluster, Disks, Node, waiting
from .kubelet import Kubelet
from .tgt import Tgt


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as started:
        yield started


@pytest.fixture(autouse=True)
def _revive_cluster(request):
    """A test that stops a part of the control plane and fails must not take the next ones with it.

    Nor must the Leases that a controller leaves behind.
    """
    used = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if used:
        used.revive()
        for metadata in (lease["metadata"] for lease in used.list("lease")):
            if "csi-" in metadata["name"]:
                used.delete("lease", metadata["name"], metadata["namespace"])


@pytest.fixture
def make_node(cluster):
    """make_node(name=None, labels=None), for a second node or an odd one."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Node(cluster, **options))


@pytest.fixture
def node(make_node):
    return make_node()


@pytest.fixture
def disks():
    with Disks() as made:
        yield made


@pytest.fixture
def agent(node, disks):
    """agent(start=True, node=node, **options of rig.Agent). Each is stopped, and checked, at the end."""
    with contextlib.ExitStack() as stack:
        def make(start=True, node=node, **options):
            made = stack.enter_context(Agent(node, **options))
            return made.start() if start else made

        yield make
        disks.recover()  # An agent that waits for a disk cannot exit.


@pytest.fixture
def tgt():
    with Tgt() as server:
        yield server


@pytest.fixture(scope="session")
def kubelet():
    """A one-node cluster, apart from `cluster` so that its DaemonSets and roles reach no other test."""
    with Cluster() as own, Kubelet(own) as started:
        yield started


def pytest_collection_modifyitems(items):
    """The kubelet's tests go last, so that it does not run beside all the others."""
    items.sort(key=lambda item: bool(item.get_closest_marker("kubelet")))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        report.sections += [(f"log of {daemon.name}", daemon.tail(200)) for daemon in waiting.witnesses]


def pytest_report_collectionfinish(items):
    """tests/run reads this line to set up no more than a selection of tests needs."""
    needs = [name for name in ("arm64", "guest", "kubelet")
             if any(item.get_closest_marker(name) for item in items)]
    return [f"needs: {' '.join(needs)}"] if needs else []
