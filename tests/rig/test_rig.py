"""Tests of the rig: a fault here would let the other tests pass for the wrong reason."""
import os
import ssl
import urllib.error
import urllib.request

import pytest

import rig
from rig import MiB


def fetch(cluster, url, token, timeout=60):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    try:
        context = ssl.create_default_context(cafile=cluster.ca)
        with urllib.request.urlopen(request, timeout=timeout, context=context) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("sector_size", [512, 4096])
def test_disk_keeps_its_data_across_a_replug(disks, sector_size):
    disk = disks.make(16 * MiB, sector_size)
    assert disk.is_zero()
    disk.write(b"x", -1)
    assert not disk.is_zero()
    first, second = disk.partition(4 * MiB, None)
    second.write(b"data", 4095)
    old_path = disk.path
    disk.detach()
    assert not os.path.exists(old_path)
    disk.attach()
    disk.detach(keep_node=True)
    assert disk.size == 0
    disk.attach(disk.number).grow(20 * MiB)
    assert (disk.size, first.size, second.read(4, 4095)) == (20 * MiB, 4 * MiB, b"data")


def test_mounts(disks):
    mounted = disks.filesystem()
    (mounted / "file").write_text("data")
    bound = disks.bind(mounted)
    assert (bound / "file").read_text() == "data"
    disks.unmount(bound)
    assert not (bound / "file").exists()


def test_pv_names_are_the_old_provisioners():
    assert rig.pv_name("disk1", "node-1", "local-disk") == "local-pv-9b246a1e"
    assert rig.pv_name("a", "dup", "local-disk") == "local-pv-24113ee"


def test_token_has_only_the_examples_roles(cluster, node):
    token = cluster.new_token()
    assert fetch(cluster, f"{cluster.guest_url}/api/v1/nodes/{node.name}", token) == 200
    assert fetch(cluster, f"{cluster.url}/api/v1/nodes", token) == 403
    rig.wait_for(lambda: [event["verb"] for event in cluster.requests(token)] == ["get", "list"], "the audit")


def test_claim_binds_and_releases(cluster, node):
    pv = node.old_pv("a", 20975616)
    assert pv["spec"]["capacity"] == {"storage": "20Mi"}
    node.claim(pv).delete()
    cluster.wait_phase("pv", pv["metadata"]["name"], "Released")


def test_proxy(cluster):
    with cluster.proxy() as proxy:
        url = f"{proxy.url}/version"
        for fault, symptom in (proxy.cut, "refused"), (proxy.silence, "timed out"):
            fault()
            with pytest.raises(OSError, match=symptom):
                fetch(cluster, url, cluster.token, timeout=0.5)
            proxy.restore()
            assert fetch(cluster, url, cluster.token) == 200


@pytest.mark.slow
def test_restore_goes_back_in_time(cluster, node):
    cluster.compact()
    backup = cluster.snapshot()
    node.old_pv("a", MiB)
    cluster.restore(backup)
    assert cluster.get("node", node.name) and not node.pvs()


@pytest.mark.parametrize("pod", [False, True])
def test_agent_runs_the_built_program(agent, pod):
    assert "diskwarden" in agent(start=False, pod=pod).cli("--version").stdout
