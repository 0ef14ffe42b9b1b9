"""`diskwarden controller` as a program: its flags, its changing config, and its view of the cluster."""
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import rig
from controller_support import holding, order
from rig.csi import CsiError, capability
from rig.proxmox.site import Site


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.mark.parametrize("arguments, words", [
    ("--endpoint unix://s", "--backend is missing"),
    ("--backend proxmox --timeout 0", "--timeout"),
    ("--backend ceph", '--backend: "ceph" is not truenas, proxmox, hetzner or pool'),
    ("--backend pool --endpoint unix://s", "--backend pool takes no --backend-config"),
    ("--endpoint /csi.sock", "such as unix:///csi/csi.sock"),
    ("--endpoint unix://", "such as unix:///csi/csi.sock"),
    ("--driver-name a/b", '--driver-name: "a/b" is not a driver name'),
    ("--listen 8080", "--listen: "),
    ("--standalone", "diskwarden controller --help"),
    ("--backend TrueNAS --endpoint unix://s", "--backend-config"),
    ("--backend proxmox --endpoint unix://s --backend-config missing.yaml", "missing.yaml"),
    ("--backend proxmox --endpoint unix://s --backend-config {config} --kubeconfig absent", "absent"),
])
def test_bad_usage(site, tmp_path, arguments, words):
    done = rig.run_binary("diskwarden", "controller", *arguments.format(config=site.config).split(), status=2,
                          cwd=tmp_path)
    assert words in done.stderr and not list(tmp_path.iterdir())


def test_help():
    assert "--backend-config FILE" in rig.run_binary("diskwarden", "controller", "--help").stdout


def test_another_name_a_json_log_and_no_port(site, csi_controller):
    controller = csi_controller("proxmox", site.config, driver_name="csi.example.org",
                                args=["--log-format=json"])

    def listeners():
        return rig.run("ss", "-Hltnp").stdout.count(f"pid={controller.pid},")

    assert listeners() == 1
    controller.stop()
    at = controller.argv.index("--listen")
    del controller.argv[at:at + 2]
    assert controller.start().call("GetPluginInfo")["name"] == "csi.example.org" and listeners() == 0
    controller.call("CreateVolume", **order(site))
    line = json.loads(controller.tail(1))
    assert (line["driver"], line["name"]) == ("csi.example.org", "pvc-a")


def test_a_rotated_secret_is_taken_up_and_a_bad_config_is_not(site, csi_controller):
    text, old = site.config.read_text(), site.api.token_secret
    controller = csi_controller("proxmox", text)
    site.api.token_secret = old[::-1]
    assert controller.code("ListVolumes") != "OK"
    controller.configure(text.replace(old, old[::-1]))
    controller.wait_log("reloaded the configuration")
    assert controller.code("ListVolumes") == "OK"
    controller.configure("clusters: 7")
    controller.wait_log("keeping the configuration as it was: .*config.yaml.*clusters")
    assert controller.code("ListVolumes") == "OK"
    assert controller.logs().count("reloaded") == 1


def test_a_reload_waits_for_running_calls(site, csi_controller):
    controller = csi_controller("proxmox", site.config)
    with ThreadPoolExecutor() as pool, holding(site) as reached:
        running = pool.submit(controller.code, "CreateVolume", **order(site))
        reached()
        controller.signal(signal.SIGHUP)
        rig.holds_for(lambda: controller.code("Probe") == "OK" and "reloaded" not in controller.logs(),
                      "the old configuration to stay", 0.3)
    assert running.result() == "OK"
    controller.wait_log("reloaded the configuration")


def test_the_node_comes_from_the_api_server(site, csi_controller, cluster, node):
    proxy = cluster.proxy()
    controller = csi_controller("proxmox", site.config, kubeconfig=cluster.kubeconfig(url=proxy.url))
    handle = controller.call("CreateVolume", **order(site))["volume"]["volume_id"]

    def attach(node_id):
        return controller.code("ControllerPublishVolume", volume_id=handle, node_id=node_id,
                               volume_capability=capability())

    for node_id in "no-such-node", "..", "/x", "a%2Fb", "a?watch=1", "é":
        assert attach(node_id) == "NOT_FOUND", node_id
    # No VM has the Node's name, so only its providerID can lead to one.
    assert attach(node.name) == "NOT_FOUND"
    cluster.patch("node", node.name, {"spec": site.node_spec, "metadata": {"labels": site.node_labels}})
    assert attach(node.name) == "OK"

    proxy.cut()
    with pytest.raises(CsiError, match=f"UNAVAILABLE: cannot read the Node {node.name}"):
        controller.call("ControllerUnpublishVolume", volume_id=handle, node_id=node.name)
    proxy.restore()
    proxy.silence()
    # A caller that gives up must not leave the volume locked until the read times out.
    assert controller.code("ControllerUnpublishVolume", volume_id=handle, node_id=node.name,
                           timeout=2) == "DEADLINE_EXCEEDED"
    controller.wait_log(f"cannot read the Node {node.name}: interrupted")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(attach, node.name)
        controller.wait_for(lambda: controller.threads("csi"), "the call to begin")
        controller.stop()
    proxy.cut()
    assert waiting.result() == "UNAVAILABLE" and controller.logs().endswith(" stopped\n")
