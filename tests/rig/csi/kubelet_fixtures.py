"""The guest's kubelet, and a driver on it, as pytest fixtures."""
import contextlib

import pytest

from ..cluster import Cluster
from ..guest.kubelet import GuestKubelet
from .installation import NAMESPACE, Installation
from .release import DRIVER_NAMESPACE, Release
from .snapshot_controller import define_snapshots


@contextlib.contextmanager
def one_node_cluster(guest):
    """Yields the GuestKubelet of a new control plane."""
    controllers = ["persistentvolume-attach-detach-controller", "statefulset"]
    with Cluster(controllers) as own, GuestKubelet(guest, own) as started:
        own.delete("sc", "local-disk")
        for name in NAMESPACE, DRIVER_NAMESPACE:
            own.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        define_snapshots(own)
        yield started


@pytest.fixture(scope="session")
def guest_kubelet(guest):
    """A one-node cluster, apart from `cluster` so that its controllers and drivers reach no other test."""
    with one_node_cluster(guest) as started:
        yield started


@pytest.fixture
def install(guest_kubelet):
    """install(backend) returns a started Installation."""
    with contextlib.ExitStack() as stack:
        yield lambda backend: stack.enter_context(Installation(guest_kubelet, backend)).start()


@pytest.fixture
def helm_release(guest_kubelet):
    """helm_release(backend) returns a Release that has yet to be installed."""
    with contextlib.ExitStack() as stack:
        yield lambda backend: stack.enter_context(Release(guest_kubelet, backend)).prepare()
