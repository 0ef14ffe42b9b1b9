"""Claims find the nodes that have room, under the real scheduler. No kubelet runs the pods."""
import contextlib

import pytest

from pool_support import pools, used_group
from rig import MiB
from rig.isolation import unique
from rig.pool import NODE_LABEL
from rig.pool.node import SELECTED_NODE

__all__ = ["pools"]


@pytest.fixture
def two_nodes(pools, guest):
    """The agents of a node with room for 16 MiB and of one with 64. A third Node has no pool."""
    sizes = {"small": 20 * MiB, "large": 68 * MiB}
    for name, size in sizes.items():
        used_group(guest, name, size)
    agents = [pools.add_node({"fast": {"volumeGroup": name}}) for name in sizes]
    for node in [agent.node for agent in agents] + [pools.add_node({}, start=False).node]:
        pools.cluster.patch("node", f"{node.name}/status", {"status": {"allocatable": {"pods": "100"}}})
    with contextlib.ExitStack() as stack:
        stack.callback(pools.cluster.start_scheduler().kill)
        yield agents


def pod_for(pools, claim):
    name = unique("tenant")
    pools.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "containers": [{"name": "tenant", "image": "unused"}], "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}})
    return name


def node_of(pools, pod):
    return pools.cluster.get("pod", pod)["spec"].get("nodeName")


def lacks_room(pools, pod):
    conditions = pools.cluster.get("pod", pod)["status"].get("conditions", [])
    return any("did not have enough free storage" in each.get("message", "") for each in conditions)


def test_pods_land_where_there_is_room_and_twenty_race_for_the_rest(pools, two_nodes):
    small, large = two_nodes
    storage_class = pools.storage_class(volumeBindingMode="WaitForFirstConsumer")
    big, huge = (pod_for(pools, pools.claim(storage_class, size * MiB)) for size in (40, 100))
    assert pools.wait_for(lambda: node_of(pools, big), "the pod to be placed") == large.node.name
    pools.wait_for(lambda: lacks_room(pools, huge), "the scheduler's reason")

    claims = [pools.claim(storage_class, 8 * MiB) for _ in range(20)]
    pods = {claim: pod_for(pools, claim) for claim in claims}
    pools.wait_for(lambda: all(node_of(pools, pod) or lacks_room(pools, pod) for pod in pods.values()) and
                   sum(bool(node_of(pools, pod)) for pod in pods.values()) == 5, "the race to end")
    assert small.room() == large.room() == 0 and len(pools.volumes()) == 6
    for claim, pod in pods.items():
        if node_of(pools, pod):
            assert pools.pv(claim)["metadata"]["labels"][NODE_LABEL] == node_of(pools, pod)
        else:
            pools.wait_for(lambda: pools.cluster.get("pvc", claim)["metadata"]["finalizers"] ==
                           ["kubernetes.io/pvc-protection"], "the loser to be free to go")


def test_a_claim_that_binds_at_once_gets_a_node_or_a_reason(pools, two_nodes):
    small, large = two_nodes
    storage_class = pools.storage_class()
    assert pools.pv(pools.claim(storage_class, 40 * MiB))["metadata"]["labels"][NODE_LABEL] == large.node.name
    pools.wait_event(pools.claim(storage_class, 100 * MiB), "ProvisioningFailed", "no node has room for 100M")
    pools.wait_event(pools.claim(pools.storage_class({"pool": "fats"})), "ProvisioningFailed",
                     "no node has the pool")

    # Chosen on a figure that was out of date.
    moved = pools.claim(storage_class, 20 * MiB, annotations={SELECTED_NODE: small.node.name})
    assert pools.pv(moved)["metadata"]["labels"][NODE_LABEL] == large.node.name
    pools.wait_event(moved, "ProvisioningFailed",
                     f"on node {small.node.name} has room for 16M, and 20M are needed")

    pools.cluster.patch("pvc", moved, {"spec": {"resources": {"requests": {"storage": "28Mi"}}}})
    pools.wait_event(moved, "VolumeResizeFailed", "has room for 4M, and 8M are needed")
    assert len(pools.volumes()) == 2
