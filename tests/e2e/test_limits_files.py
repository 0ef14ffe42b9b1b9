"""Configuration, credentials and stored files, at their limits and far past them."""
import json
import os

import pytest

import rig
from kube_support import write_kubeconfig
from limits_support import MIB, capped_agent, run_capped

DIRECTORIES = {"hostDir": "/h", "mountDir": "/m"}


def one_class(**keys):
    return {"storageClassMap": {"a": {**DIRECTORIES, **keys}}}


def classes(count):
    return {"storageClassMap": {f"c{i}": DIRECTORIES for i in range(count)}}


def lun_lists(lists, luns, storage_class="a"):
    return {**one_class(), "lunLists": lists * [{
        "portals": ["192.0.2.1"], "storageClass": storage_class,
        "luns": [{"name": f"l{i}", "target": f"iqn.2020-01.a.b:t{i}"} for i in range(luns)]}]}


def check(tmp_path, content, status):
    (tmp_path / "config").write_text(content if isinstance(content, str) else json.dumps(content))
    return run_capped("check-config", "--config", tmp_path / "config", status=status)


def huge(path):
    """16 GiB that take no space."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, 16 << 30)
    return path


LARGEST = {
    "bytes": (lambda: "useAlphaAPI: true\n".ljust(4 * MIB, "#"), "useAlphaAPI: true", 1),
    "classes": (lambda: classes(1000), "hostDir", 1000),
    "labels": (lambda: {"labelsForPV": {f"k{i}": "v" for i in range(49_000)}}, '"v"', 49_000),
    "selectors": (lambda: one_class(deviceSelectors=[{"serial": f"s{i}"} for i in range(33_000)]),
                  "serial", 33_000),
    "luns": (lambda: lun_lists(19, 1000), "iqn.", 19_000),
}


@pytest.mark.parametrize("make, word, count", LARGEST.values(), ids=LARGEST)
def test_the_largest_configurations_are_read_whole(tmp_path, make, word, count):
    assert check(tmp_path, make(), 0).stdout.count(word) == count


TOO_LARGE = {
    "nesting": (lambda: "[" * (4 * MIB), "nested more than 32 deep"),
    "values": (lambda: "- a\n" * MIB, "more than 100000 keys and values"),
    "aliases": (lambda: "- &a x\n" + "- &a [*a, *a, *a, *a]\n" * 25, "more than 100000 keys and values"),
    "merges": (lambda: "- &a {k: v}\n" + "- &a {<<: [*a, *a]}\n" * 1000, "more than 100000 keys and values"),
    "text of aliases": (lambda: f"- &a {'x' * MIB}\n" + "- *a\n" * 90_000, "more than 4 MiB of text"),
    "unknown keys": (lambda: {f"key{i}": 1 for i in range(49_000)}, "key1000: more than 1000 unknown keys"),
    "classes": (lambda: classes(16_000), "storageClassMap: expected at most 1000 classes"),
    "luns": (lambda: lun_lists(1, 19_000), "luns: a list has at most 1000 LUNs"),
    "class of luns": (lambda: lun_lists(1, 1000, "x" * (3 * MIB)), "storageClassMap has no class"),
    "drivers": (lambda: {"csiDrivers": [{"backend": "hetzner"}] * 30_000}, "at most 16 drivers"),
}


@pytest.mark.parametrize("make, message", TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_configuration_past_a_limit_is_refused(tmp_path, make, message):
    lines = check(tmp_path, make(), 2).stderr.splitlines()
    assert f"{tmp_path}/config:" in lines[-1] and message in lines[-1]
    assert len(lines) <= 1001 and len(lines[-1]) < 1000


@pytest.mark.parametrize("files, size, message", [
    (1000, 4000, "has 1000 unknown keys"), (1001, 0, "holds more than 1000 files"),
    (1000, 4 * MIB, "holds more than 4 MiB")])
def test_the_files_of_a_directory_share_the_limits(tmp_path, files, size, message):
    (tmp_path / "0").write_text("#" * size)
    for number in range(1, files):
        os.link(tmp_path / "0", tmp_path / str(number))
    assert message in run_capped("check-config", "--config", tmp_path, status=2).stderr


@pytest.mark.parametrize("command", [
    "check-config --config", "node-cleanup --after 1h --storage-class a --kubeconfig",
    "truenas list --backend-config",
    *(f"controller --endpoint unix://csi.sock --backend {name} --backend-config"
      for name in ("truenas", "proxmox", "hetzner"))])
def test_no_command_reads_an_endless_file_to_its_end(tmp_path, command):
    done = run_capped(*command.split(), "/dev/zero", status=2, cwd=tmp_path)
    assert "/dev/zero is larger than 4 MiB" in done.stderr


@pytest.mark.parametrize("key", ["tokenFile", "certificate-authority"])
def test_a_huge_credential_is_not_read(tmp_path, key):
    server, user = {"server": "https://127.0.0.1:1"}, {}
    (user if key == "tokenFile" else server)[key] = huge(tmp_path / "huge")
    done = run_capped("node-cleanup", "--after", "1h", "--storage-class", "a", "--kubeconfig",
                      write_kubeconfig(server, user), status=2)
    assert f"{tmp_path}/huge is not a regular file of at most 1 MiB" in done.stderr


def test_an_agent_has_descriptors_for_the_most_classes(tmp_path):
    directories = [tmp_path / str(number) for number in range(1000)]
    rig.run("mount", "-t", "tmpfs", "none", tmp_path)  # A state directory is synced when it is made.
    try:
        for directory in directories:
            directory.mkdir()
        with capped_agent("--standalone", directories=directories) as agent:
            agent.wait_for(lambda: all((path / ".diskwarden/control.sock").exists() for path in directories),
                           "a control socket for each class")
            assert "Too many open files" not in agent.logs()
    finally:
        rig.run("umount", tmp_path)


def test_a_running_agent_refuses_a_huge_configuration():
    with capped_agent("--standalone") as agent:
        huge(agent.config.with_name("new")).rename(agent.config)
        agent.wait_log("config.yaml is larger than 4 MiB")
        assert agent.metrics().value("diskwarden_config_refused") == 1


def test_huge_stored_files_are_named_and_not_read(tmp_path):
    record = huge(tmp_path / ".diskwarden/volumes" / f"{'0' * 32}.json")
    attachment = huge(tmp_path / ".diskwarden/luns/a.json")
    huge(tmp_path / ".diskwarden/receipts/current.jsonl")
    with capped_agent("--standalone", directories=[tmp_path]) as agent:
        agent.wait_log(f"{record}: it is not a regular file of at most 1 MiB")
        agent.wait_log(f"{attachment} is damaged")
        done = run_capped("receipts", "--config", agent.config, status=1)
        assert f"{tmp_path}/.diskwarden/receipts: File too large" in done.stderr
