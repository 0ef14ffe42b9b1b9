"""The guest's kubelet, and a driver on it, as pytest fixtures."""
import contextlib

import pytest

from ..cluster import Cluster
from ..guest.kubelet import GuestKubelet
from .installation import NAMESPACE, Installation
from .snapshot_controller import define_snapshots


@pytest.fixture(scope="session")
def guest_kubelet(guest):
    """A one-node cluster, apart from `cluster` so that its controllers and drivers reach no other test."""
    with Cluster(["persistentvolume-attach-detach-controller"]) as own, GuestKubelet(guest, own) as started:
        own.delete("sc", "local-disk")
        own.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        define_snapshots(own)
        yield started


@pytest.fixture
def install(guest_kubelet):
    """install(backend, **values of the chart) returns a started Installation."""
    with contextlib.ExitStack() as stack:
        def make(backend, **values):
            return stack.enter_context(Installation(guest_kubelet, backend)).start(**values)

        yield make
