"""The old driver's variables, the example's Secret, and tokens as people save them."""
import base64
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from hetzner_support import LOCATION_KEY, hetzner_fixture, refused  # noqa: F401
from rig import faults, run_binary, wait_for

SECRET, CLASS = yaml.safe_load_all((Path(__file__).parents[1] / "examples/hetzner.yaml").read_text())


def mount_secret(directory, version, data):
    """As the kubelet does: links into a directory that it swaps."""
    (directory / version).mkdir()
    (directory / "..new").symlink_to(version)
    for key, value in data.items():
        (directory / version / key).write_text(value)
        if not (directory / key).is_symlink():
            (directory / key).symlink_to(f"..data/{key}")
    (directory / "..new").rename(directory / "..data")


def test_the_examples_secret_serves_its_class_and_can_be_rotated(hetzner, tmp_path):
    hetzner.api.token = SECRET["stringData"]["token"]
    mount_secret(tmp_path, "..1", SECRET["stringData"])
    hetzner.start(config=tmp_path, HCLOUD_TOKEN="not this one")
    assert hetzner.call("GetPluginInfo")["name"] == CLASS["provisioner"]
    created = hetzner.create(parameters=CLASS.get("parameters", {}))

    hetzner.api.token = "the-second-token"
    assert "valid API token" in refused("UNAUTHENTICATED", hetzner.listed)
    refused("UNAVAILABLE", hetzner.create)  # It cannot tell that the volume exists.
    mount_secret(tmp_path, "..2", {"token": hetzner.api.token})
    assert hetzner.create() == created
    mount_secret(tmp_path, "..3", {"token": ""})
    assert hetzner.create() == created
    shown = hetzner.controller.logs() + hetzner.controller.metrics().text
    assert SECRET["stringData"]["token"] not in shown and hetzner.api.token not in shown


def test_a_busy_controller_takes_up_a_rotated_token(hetzner, tmp_path):
    mount_secret(tmp_path, "..1", {"token": hetzner.api.token})
    controller = hetzner.start(config=tmp_path).controller
    hetzner.faults.at(1, faults.hook(lambda _: hetzner.faults.wait_cleared()))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(controller.code, "ListVolumes")
        try:
            wait_for(lambda: hetzner.faults.struck, "a request to reach the server")
            hetzner.api.token = "the-second-token"
            mount_secret(tmp_path, "..2", {"token": hetzner.api.token})
            assert hetzner.listed() == {} and not running.done()
        finally:
            hetzner.faults.clear()


def test_a_token_as_people_save_it(hetzner, tmp_path):
    file = tmp_path / "a token.txt"
    file.write_text(f"\ufeff\r\n {hetzner.api.token} \r\n\r\n")
    assert hetzner.start(config=file, HCLOUD_TOKEN=None).listed() == {}
    assert hetzner.start(HCLOUD_TOKEN="", HCLOUD_TOKEN_FILE=str(file)).listed() == {}
    assert hetzner.start(HCLOUD_TOKEN=f"{hetzner.api.token}\n", HCLOUD_TOKEN_FILE=str(tmp_path / "none"),
                         HCLOUD_ENDPOINT=f"{hetzner.site.endpoint}/").listed() == {}


def test_a_read_only_token_is_named_as_the_cause(hetzner):
    hetzner.api.read_only = True
    assert "Read & Write" in refused("PERMISSION_DENIED", hetzner.create)


def test_the_location_of_a_claim_without_topology(hetzner):
    def location(name, **env):
        return hetzner.behind(hetzner.start(**env).create(name, locations=[])).location

    other = str(hetzner.cloud.add_server("node 2&x", "hel1").id)
    assert location("a", HCLOUD_VOLUME_DEFAULT_LOCATION="NBG1", HCLOUD_SERVER_ID=other) == "nbg1"
    assert location("b", HCLOUD_SERVER_ID=other) == location("c", KUBE_NODE_NAME="node 2&x") == "hel1"
    assert "HCLOUD_SERVER_ID" in refused("NOT_FOUND", location, "d", HCLOUD_SERVER_ID="7")
    assert "DEFAULT_LOCATION" in refused("INVALID_ARGUMENT", location, "d", KUBE_NODE_NAME="root-1")


def test_the_provided_by_topology(hetzner):
    assert hetzner.start(ENABLE_PROVIDED_BY_TOPOLOGY="true").create()["accessible_topology"] == [
        {"segments": {LOCATION_KEY: "fsn1", "instance.hetzner.cloud/provided-by": "cloud"}}]


def complaint(site, directory, *flags, **env):
    return run_binary("diskwarden", "controller", "--backend", "hetzner", "--endpoint",
                      f"unix://{directory}/csi.sock", *flags, env={**site.env, **env}, status=2).stderr


@pytest.mark.parametrize("name, value", [
    ("HCLOUD_TOKEN", None), ("HCLOUD_TOKEN", "two\r\nlines"), ("HCLOUD_ENDPOINT", "127.0.0.1/v1"),
    ("HCLOUD_POLLING_INTERVAL_SECONDS", "0"), ("HCLOUD_POLLING_INTERVAL_SECONDS", "30m"),
    ("HCLOUD_VOLUME_EXTRA_LABELS", "=a"), ("HCLOUD_SERVER_ID", "node-1"),
    ("HCLOUD_VOLUME_DEFAULT_LOCATION", "fsn1-dc14"), ("ENABLE_PROVIDED_BY_TOPOLOGY", "maybe")])
def test_a_bad_variable_is_named(hetzner, tmp_path, name, value):
    assert name in complaint(hetzner.site, tmp_path, **{name: value})


def test_a_bad_token_file_is_named_and_not_quoted(hetzner, tmp_path):
    file, token = tmp_path / "token", hetzner.api.token
    assert str(file) in complaint(hetzner.site, tmp_path, "--backend-config", tmp_path)
    for content in b"", f"token: {token}".encode(), token.encode("utf-16"), base64.b64encode(bytes(5 << 20)):
        file.write_bytes(content)
        message = complaint(hetzner.site, tmp_path, "--backend-config", file)
        assert str(file) in message and token not in message


def test_only_a_server_that_the_system_trusts_gets_the_token(hetzner):
    with hetzner.site.over_tls(trusted=False):
        assert "certificate" in refused("UNAVAILABLE", hetzner.create)
        assert hetzner.site.faults.requests == []
    with hetzner.site.over_tls():
        assert hetzner.behind(hetzner.start().create())
