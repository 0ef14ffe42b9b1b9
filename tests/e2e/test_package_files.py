"""The man pages, the completion and the shipped config agree with the program."""
import re

import pytest
import yaml

import rig
from rig.process import TOP


def helps(*command):
    """{command: its --help}, for this command and all below it."""
    text = rig.run_binary("diskwarden", *command, "--help").stdout
    found = {command: text}
    listed = re.search(r"(?ms)^(?:Commands|Actions):\n(.*?)\n\n", text)
    for name in re.findall(r"(?m)^  (\S+)", listed[1]) if listed else ():
        found.update(helps(*command, name))
    return found


def flags(text):
    return set(re.findall(r"(?m)^ +(?:-\w, )?(--[-\w]+)", text))


@pytest.fixture(scope="module")
def commands():
    found = helps()
    assert "--dry-run" in flags(found["truenas", "create"])
    return found


def page(name):
    return re.sub(r"\\f[BIRP]", "", (TOP / "docs/man" / name).read_text()).replace("\\-", "-")


def complete(*words):
    script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _diskwarden "$1"; echo "${COMPREPLY[@]}"'
    done = rig.run("bash", "-c", script, TOP / "packaging/completion/diskwarden", rig.binary(), *words)
    assert not done.stderr
    return set(done.stdout.split())


def test_the_man_page_has_every_command_with_its_flags_and_no_others(commands):
    sections = dict(re.findall(r'(?ms)^\.SS "?([-a-z]+)[^\n]*\n(.*?)(?=^\.S[SH] )', page("diskwarden.8")))
    assert sections.keys() == {command[0] for command in commands if command}
    for name, section in sections.items():
        own = {command: text for command, text in commands.items() if command[:1] == (name,)}
        tags = " ".join(re.findall(r"(?m)^\.T[PQ]\n(.*)", section))
        assert set(re.findall(r"--[-\w]+", tags)) == set().union(*map(flags, own.values())) - {"--help"}, name
        assert all(command[-1] in section for command in own if command[1:]), name


def test_the_man_page_of_the_config_names_every_key():
    example = yaml.safe_load((TOP / "tests/examples/every-key.yaml").read_text())
    keys = set(example).union(*example["storageClassMap"].values(), *example["pools"].values())
    assert keys - set(re.findall(r"\w+", page("diskwarden-config.5"))) == set()


def test_the_completion_has_every_command_and_flag(commands):
    for command, text in commands.items():
        below = {other[-1] for other in commands if other and other[:-1] == command}
        assert complete(*command, "") == below
        expected = flags(text) if command else flags(commands[("run",)]) | {"--version"}
        assert complete(*command, "--") == expected


def test_the_completion_goes_by_what_is_typed():
    assert complete("rece") == {"receipts"}
    assert complete("wipe", "/dev/null", "--pa") == {"--passes"}
    assert complete("wipe", "--method", "s") == complete("wipe", "--method", "=", "s") == \
        {"secure-discard", "shred"}
    assert complete("controller", "--backend", "p") == {"proxmox", "pool"}
    assert complete("--config", "") == complete("wipe", "/dev/") == set()


def test_the_shipped_config_has_no_class_until_its_examples_are_uncommented(tmp_path):
    def classes(text):
        (tmp_path / "config.yaml").write_text(text)
        done = rig.run_binary("diskwarden", "check-config", "--config", tmp_path / "config.yaml")
        return yaml.safe_load(done.stdout).get("storageClassMap") or {}

    shipped = (TOP / "systemd/config.yaml").read_text()
    assert classes(shipped) == {}
    edited = re.sub(r"(?m)^#(?=\w|  )", "", shipped.replace("storageClassMap: {}", ""))
    assert classes(edited)["local-disk"]["hostDir"] == "/mnt/disks"
    assert classes(re.sub(r"(?m)^    #(?=\w|  )", "    ", edited))["local-disk"]["deviceSelectors"]
