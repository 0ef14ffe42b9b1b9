"""The node service as a part of the agent: its keys, its registration, /ready, the metrics and `list`."""
import signal
import socket

import pytest
import yaml

import rig
from rig.csi import Client
from rig.csi.node import DEFAULT_NAMES

HETZNER, PROXMOX = DEFAULT_NAMES["hetzner"], DEFAULT_NAMES["proxmox"]


def check(tmp_path, config, status=0):
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    return rig.run_binary("diskwarden", "check-config", "--config", path, status=status)


def test_the_summary_has_the_default_names_and_reads_back(tmp_path):
    drivers = [{"backend": "TrueNAS"}, {"Backend": "proxmox"}, {"backend": " hetzner"},
               {"backend": "truenas", "name": "Second.example"}]
    done = check(tmp_path, {"csiDrivers": drivers, "kubeletDir": "/var//lib/k0s/kubelet/"})
    found = yaml.safe_load(done.stdout)
    assert found["csiDrivers"] == [*({"backend": backend, "name": name}
                                     for backend, name in DEFAULT_NAMES.items()),
                                   drivers[3]]
    assert found["kubeletDir"] == "/var/lib/k0s/kubelet" and done.stderr == ""
    assert check(tmp_path, found).stdout == done.stdout


@pytest.mark.parametrize("config, complaint", [
    ({"csiDrivers": [{"backend": "ceph"}]}, "csiDrivers[0].backend"),
    ({"csiDrivers": [{"name": "a"}]}, "backend"),
    ({"csiDrivers": ["hetzner"]}, "expected a mapping"),
    ({"csiDrivers": [{"backend": "hetzner", "nmae": "a"}]}, 'did you mean "name"'),
    ({"csiDrivers": [{"backend": "hetzner", "name": None}]}, "has no value"),
    ({"csiDrivers": [{"backend": "hetzner", "name": "../a"}]}, "is not a driver name"),
    ({"csiDrivers": [{"backend": "hetzner", "name": ""}]}, "name"),
    ({"csiDrivers": [{"backend": "hetzner"}, {"backend": "proxmox", "name": HETZNER.upper()}]},
     "given twice"),
    ({"csiDrivers": [{"backend": "hetzner", "name": f"n{i}"} for i in range(17)]}, "at most 16"),
    ({"csiDrivers": [{"backend": "hetzner"}], "kubeletDir": "kubelet"}, "not an absolute path"),
    ({"csiDrivers": [{"backend": "hetzner"}], "kubeletDir": "/" + "k" * 70}, "over 107 bytes"),
])
def test_a_mistake_is_refused_with_its_place(tmp_path, config, complaint):
    stderr = check(tmp_path, config, status=2).stderr
    assert complaint in stderr and "config.yaml:" in stderr


class Registry:
    """An agent with no storage class, and the kubelet's side of its registration."""

    def __init__(self, agent):
        self.directory = rig.scratch("k")
        self.agent = agent(start=False, config={"storageClassMap": None, "kubeletDir": str(self.directory),
                                                "csiDrivers": [{"backend": "proxmox"}]})

    def socket(self, name=PROXMOX):
        return self.directory / "plugins_registry" / f"{name}-reg.sock"

    def answer(self, name=PROXMOX, error=""):
        """Returns what the driver says of itself and of the node."""
        client = Client(self.socket(name))
        self.agent.wait_for(lambda: client.code("GetInfo") == "OK", f"{name} to be offered")
        plugin = client.call("GetInfo")
        node = Client(plugin["endpoint"]).call("NodeGetInfo")
        client.call("NotifyRegistrationStatus", plugin_registered=not error, error=error)
        return plugin, node

    def states(self):
        return {row["name"]: row["state"] for row in self.agent.json("list").get("csiDrivers", [])}

    def registered(self, name=PROXMOX):
        return self.agent.metrics().value("diskwarden_csi_registered", driver=name)

    def unsuited(self, name):
        return self.agent.metrics().value("diskwarden_csi_unsuited", driver=name)

    def wait_unready(self, words):
        self.agent.wait_for(lambda: words in self.agent.http("/ready").text, f"/ready to say {words}")
        assert self.agent.http("/ready").status == 500


@pytest.fixture
def registry(agent):
    return Registry(agent)


def test_it_registers_again_after_a_refusal_or_the_loss_of_a_socket(registry, node):
    agent = registry.agent.start()
    registry.wait_unready("has not called yet")
    registry.answer(error="a label has another value")
    registry.wait_unready("a label has another value")
    assert registry.registered() == 0
    registry.wait_unready("has not called yet")

    for lost in registry.socket(), registry.directory / "plugins" / PROXMOX / "csi.sock", None:
        plugin, info = registry.answer()
        agent.wait_ready()
        assert registry.registered() == 1 and registry.states() == {PROXMOX: "registered"}
        if lost:
            lost.unlink()
            registry.wait_unready("has not called yet")
    assert plugin == {"type": "CSIPlugin", "name": PROXMOX, "supported_versions": ["1.0.0"],
                      "endpoint": f"{registry.directory}/plugins/{PROXMOX}/csi.sock"}
    assert info["node_id"] == node.name
    assert agent.metrics().value("diskwarden_csi_calls_total", driver=PROXMOX, method="NodeGetInfo",
                                 code="OK") == 4
    assert [PROXMOX, "proxmox", "registered", node.name, "-"] in map(
        str.split, agent.cli("list").stdout.splitlines())

    agent.kill()
    agent.start()
    registry.answer()
    agent.stop()
    assert not list(registry.directory.glob("plugins*/**/*.sock"))
    assert registry.states() == {PROXMOX: "stopped"}


@pytest.mark.parametrize("path", [f"plugins/{PROXMOX}/csi.sock", f"plugins/{PROXMOX}/socket",
                                  f"plugins_registry/{PROXMOX}-reg.sock"],
                         ids=["csi", "hetzner", "registrar"])
def test_it_waits_for_an_old_driver_to_leave(registry, path):
    path = registry.directory / path
    path.parent.mkdir(parents=True)
    with socket.create_server(str(path), family=socket.AF_UNIX):
        inode = path.stat().st_ino
        registry.agent.start()
        registry.wait_unready(f"waiting for the driver that serves {path}")
        assert [each.stat().st_ino for each in registry.directory.glob("plugins*/**/*")
                if each.is_socket()] == [inode]
    registry.answer()


def test_it_gives_way_to_an_old_driver_that_comes_back(registry):
    registry.agent.start()
    registry.answer()
    registry.socket().unlink()
    with socket.create_server(str(registry.socket()), family=socket.AF_UNIX):
        registry.wait_unready("waiting for the driver")
        registry.agent.stop()
        assert registry.socket().is_socket()


def test_a_reload_adds_and_removes_drivers_and_a_root_server_stays_ready(registry, node):
    node.cluster.patch("node", node.name, {"spec": {"providerID": "hrobot://7"}})
    agent = registry.agent.start()
    registry.answer()
    agent.configure({"csiDrivers": [{"backend": "hetzner"}, {"backend": "proxmox", "name": "second"}]})
    agent.signal(signal.SIGHUP)
    registry.answer("second")
    agent.wait_ready()
    assert registry.states() == {HETZNER: "unsuited", "second": "registered"}
    assert "is a root server" in agent.cli("list").stdout
    assert list(registry.socket().parent.iterdir()) == [registry.socket("second")]
    assert f'diskwarden_csi_registered{{driver="{HETZNER}"}}' not in agent.http("/metrics").text
    assert (registry.unsuited(HETZNER), registry.unsuited("second")) == (1, 0)

    agent.configure({"csiDrivers": []})
    agent.signal(signal.SIGHUP)
    agent.wait_for(lambda: not registry.socket("second").exists(), "the driver to go")
    assert "diskwarden_csi_volumes" not in agent.http("/metrics").text and registry.states() == {}


def test_it_waits_for_the_kubelets_directory(registry):
    registry.directory.rmdir()
    registry.agent.start()
    registry.wait_unready("kubeletDir")
    registry.directory.mkdir()
    registry.answer()


@pytest.mark.kubelet
def test_a_real_kubelet_registers_two_drivers(kubelet):
    cluster, directory = kubelet.cluster, rig.scratch("node")
    config = directory / "config.yaml"
    config.write_text(yaml.safe_dump({"csiDrivers": [{"backend": "proxmox"},
                                                     {"backend": "proxmox", "name": "b"}]}))

    def drivers():
        return {each["name"]: each["nodeID"]
                for each in cluster.get("csinode", kubelet.node_name)["spec"].get("drivers") or []}

    agent = rig.Daemon("agent")
    agent.spawn(["nsenter", f"--target={kubelet.pid}", "--mount",
                 f"--pid=/proc/{kubelet.pid}/ns/pid_for_children",
                 rig.binary(plain=True), "--config", config, "--kubeconfig", cluster.admin_kubeconfig,
                 "--node-name", kubelet.node_name, "--listen", f"127.0.0.1:{rig.free_port()}"])
    try:
        agent.wait_log("is registered", count=2)
        assert drivers() == {PROXMOX: kubelet.node_name, "b": kubelet.node_name}
    finally:
        rig.run("kill", *rig.run("pgrep", "--parent", agent.pid).stdout.split())
    assert agent.wait_exit() == 0
    rig.wait_for(lambda: not drivers(), "the kubelet to forget the drivers")


@pytest.mark.slow
def test_a_frozen_kubelet_directory_stalls_only_the_driver(registry, disks):
    disks.filesystem(registry.directory)
    with rig.frozen(registry.directory):
        agent = registry.agent.start()
        registry.wait_unready(f"{registry.directory} (kubeletDir) does not answer")
        assert registry.states() == {PROXMOX: "waiting"}
    registry.answer()
    agent.wait_ready()
    with rig.frozen(registry.directory):
        agent.stop()
    agent.start()
    registry.answer()
    agent.wait_ready().stop()
    assert not registry.socket().exists()


def test_a_node_without_open_iscsi_stays_ready_and_shows_the_driver_as_not_registered(registry):
    name = DEFAULT_NAMES["truenas"]
    registry.agent.configure({"csiDrivers": [{"backend": "truenas"}]})
    agent = registry.agent.start()
    agent.wait_ready()
    assert registry.states() == {name: "unsuited"} and "open-iscsi" in agent.cli("list").stdout
    assert (registry.registered(name), registry.unsuited(name)) == (0, 1)
