"""`diskwarden doctor` on a node with csiDrivers. The tests stand in for the kubelet, and mount nothing."""
import socket

import pytest

import rig
from doctor_support import make_fixture  # noqa: F401
from rig.csi import Client
from test_doctor import findings

DRIVER = "csi.proxmox.sinextra.dev"


@pytest.fixture
def kubelet_dir():
    directory = rig.scratch("k")
    rig.run("mount", "--types=tmpfs", "--make-shared", "kubelet", directory)
    for name in "pods", "plugins_registry":
        (directory / name).mkdir()
    yield directory
    rig.run("umount", "--lazy", directory)


def serving(agent, kubelet_dir, *backends, **options):
    return agent(config={"storageClassMap": None, "kubeletDir": str(kubelet_dir),
                         "csiDrivers": [{"backend": backend} for backend in backends]}, **options)


def report(warden, *arguments, status=1):
    text = warden.cli("doctor", "--json", *arguments, status=status).stdout
    return (findings(text, each) for each in ("fail", "warn", "ok"))


def test_from_an_old_driver_to_a_registration(cluster, node, agent, kubelet_dir, make):
    registration = kubelet_dir / f"plugins_registry/{DRIVER}-reg.sock"
    admin = f"--kubeconfig={cluster.admin_kubeconfig}"
    with socket.create_server(str(registration), family=socket.AF_UNIX):
        warden = serving(agent, kubelet_dir, "proxmox")
        failed, warned, passed = report(warden)
        assert failed.keys() == {"agent", "old-driver"} and str(registration) in failed["old-driver"]
        assert "resources: [csinodes]" in warned["rights"] and "volumes" not in warned
        assert f"this node is {node.name}" in passed["csi-identity"]

    warden.wait_for(lambda: warden.json("list")["csiDrivers"][0]["state"] == "offered", "the agent's sockets")
    failed, _, passed = report(warden)
    assert failed.keys() == {"agent", "registration"} and "has not called yet" in failed["registration"]
    assert {"kubelet", "csi-mounts"} <= passed.keys()

    Client(registration).call("NotifyRegistrationStatus", plugin_registered=True)
    failed, _, _ = report(warden.wait_ready(), admin)
    assert failed.keys() == {"registration"} and "has no entry" in failed["registration"]
    make("CSINode", node.name, spec={"drivers": [{"name": DRIVER, "nodeID": node.name}]})
    assert "is in CSINode" in list(report(warden, admin, status=0))[2]["registration"]

    cluster.patch("node", node.name, {"metadata": {"labels": {"topology.proxmox.sinextra.dev/node": "pve9"}}})
    assert "zone=pve9, but the Node has the value zone-a" in next(report(warden))["csi-identity"]


def test_each_fault_of_a_node_is_named(agent, kubelet_dir):
    warden = serving(agent, kubelet_dir, "truenas", "hetzner", start=False)
    (kubelet_dir / "pods").rmdir()
    # As in a pod whose mounts are private, and whose directory of system programs is empty.
    text = rig.run("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /usr/sbin && exec "$@"', "-",
                   rig.binary(), "doctor", "--json", "--config", warden.config_dir, status=1,
                   env={**warden.env, "KUBERNETES_SERVICE_HOST": "127.0.0.1", "PATH": "/usr/bin"}).stdout
    failed, warned = findings(text, "fail"), findings(text, "warn")
    assert failed.keys() == {"agent", "kubelet", "csi-mounts", "csi-tools", "iscsid"}
    assert "--root-dir" in failed["kubelet"] and "Bidirectional" in failed["csi-mounts"]
    assert "e2fsprogs" in failed["csi-tools"] and "xfsprogs" in warned["csi-tools"]
    assert "cryptsetup" in warned["csi-tools"] and "Hetzner Cloud server" in warned["csi-identity"]
    assert [path.name for path in kubelet_dir.rglob("*")] == ["plugins_registry"]

    warden.configure({"kubeletDir": "/nonexistent"})
    assert "/nonexistent: No such file" in next(report(warden))["kubelet"]
