"""lunLists under `diskwarden check-config`."""
import re

import pytest
import yaml

import rig
from rig.process import TOP

CLASSES = {"c": {"hostDir": "/h", "mountDir": "/m"},
           "picky": {"hostDir": "/i", "mountDir": "/n", "namePattern": "ssd*"}}
LUN = {"name": "a", "target": "iqn.x:a"}
LIST = {"storageClass": "c", "portals": ["nas"], "luns": [LUN]}
CHAP = {"username": "u", "secretFile": "/s"}


def check(tmp_path, *items, status=0):
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump({"lunLists": list(items), "storageClassMap": CLASSES}))
    return rig.run_binary("diskwarden", "check-config", "--config", path, status=status)


def test_the_summary_gives_one_spelling_and_reads_back(tmp_path, truenas):
    backend = str(truenas.config())
    done = check(tmp_path, {
        "Nodes": "n1", "nodeLabels": {"a": 1}, "storageClass": "c", "portals": ["NAS", "FD00:0::1"],
        "chap": CHAP, "mutualChap": {"username": "t", "secretEnv": "T"}, "recoveryTimeout": "90s",
        "luns": [{**LUN, "lun": "0", "size": 1048576, "naa": "0x6589CFC000000123"}],
    }, {"backendConfig": backend, "luns": [{"name": "b-$(NODE_NAME)", "size": "1Gi", "storageClass": "c"}]})
    found = yaml.safe_load(done.stdout)["lunLists"]
    assert found == [
        {"nodes": ["n1"], "nodeLabels": {"a": "1"}, "portals": ["nas:3260", "[fd00::1]:3260"], "chap": CHAP,
         "mutualChap": {"username": "t", "secretEnv": "T"}, "recoveryTimeout": "90s",
         "luns": [{**LUN, "storageClass": "c", "lun": 0, "size": "1Mi", "naa": "6589cfc000000123"}]},
        {"backendConfig": backend, "recoveryTimeout": "15m",
         "luns": [{"name": "b-$(NODE_NAME)", "size": "1Gi", "storageClass": "c"}]}]
    assert check(tmp_path, *found).stdout == done.stdout
    assert done.stderr == "" and not truenas.requests


@pytest.mark.parametrize("changes, complaint", [
    ({"node": ["n1"]}, 'could put data at risk; did you mean "nodes"?'),
    ({"size": "1Gi"}, '"size" belongs in an item of luns'),
    ({"nodes": []}, "nodes: the list is empty"),
    ({"nodes": None}, "nodes: has no value"),
    ({"nodes": "n1, n2"}, "neither a node's name nor a pattern"),
    ({"nodeLabels": {}}, "nodeLabels: the mapping is empty"),
    ({"storageClass": "nope"}, 'storageClassMap has no class "nope"'),
    ({"storageClass": "picky"}, "the namePattern of class picky does not take its entry, lun-a"),
    ({"portals": ["nas:x"]}, '"nas:x" is not a portal'),
    ({"portals": []}, "expected 1 to 16 portals"),
    ({"portals": ["nas", "NAS:3260"]}, "nas:3260 is given twice"),
    ({"portals": ...}, "needs backendConfig"),
    ({"storageClass": ...}, "luns[0]: needs a storageClass"),
    ({"backendConfig": "truenas.yaml"}, "backendConfig: expected the absolute path"),
    ({"backendConfig": "/t"}, "a LUN on TrueNAS needs a size"),
    ({"backendConfig": "/t", "luns": [{**LUN, "size": "1Gi"}]}, "TrueNAS decides target"),
    ({"chap": {"username": "u", "password": "hunter2"}}, "use secretFile or secretEnv"),
    ({"chap": {"username": "u", "secretFile": "hunter2"}}, "expected the absolute path"),
    ({"chap": "u:hunter2"}, "chap: expected a mapping"),
    ({"chap": {"username": "u"}}, "needs either secretFile or secretEnv"),
    ({"chap": {**CHAP, "username": "u\nnode.startup = automatic"}}, "username: expected one line"),
    ({"mutualChap": CHAP}, "mutualChap needs chap"),
    ({"recoveryTimeout": "1s"}, "not between 5s and 24h"),
    ({"luns": [{"name": "a"}]}, "needs a target"),
    ({"luns": [{**LUN, "name": "../a"}]}, "is not a LUN's name"),
    ({"luns": [{**LUN, "name": "a-${NODE}"}]}, "$(NODE_NAME) stands for"),
    ({"luns": [{**LUN, "target": "a"}]}, "is not an iSCSI name"),
    ({"luns": [{**LUN, "lun": 16384}]}, "from 0 to 16383"),
    ({"luns": [{**LUN, "size": 10}]}, "is a unit such as Mi or Gi missing?"),
    ({"luns": [{**LUN, "naa": "0x6589"}]}, "is not an NAA"),
    ({"luns": [LUN, {"name": "A", "target": "iqn.x:b"}]}, 'luns[1]: the name "A" is given twice'),
    ({"luns": [LUN, {**LUN, "name": "b", "lun": 1}]}, 'has the same target as "a"'),
    ({"luns": [dict(LUN) for _ in range(1001)]}, "at most 1000 LUNs"),
], ids=lambda value: value[:40] if isinstance(value, str) else "")
def test_mistakes_are_named(tmp_path, changes, complaint):
    item = {key: value for key, value in {**LIST, **changes}.items() if value is not ...}
    said = check(tmp_path, item, status=2).stderr
    assert complaint in said and re.search(r"config\.yaml:\d+: lunLists\[0\]", said)
    assert "hunter2" not in said


def test_one_lun_for_many_nodes_gets_a_warning(tmp_path):
    assert "only one can publish it" in check(tmp_path, {**LIST, "nodeLabels": {"a": "b"}}).stderr
    assert check(tmp_path, {**LIST, "nodes": ["n1"]}).stderr == ""


def test_a_backend_config_is_checked_where_it_exists(tmp_path, truenas):
    def item(config, name="a"):
        return {"storageClass": "c", "backendConfig": str(config), "luns": [{"name": name, "size": "1Gi"}]}

    assert "is not here, so it was not checked" in check(tmp_path, item(tmp_path / "absent")).stderr
    by_variable = truenas.config(httpConnection={"apiKey": None, "apiKeyEnv": "UNSET"})
    assert "the rest was not checked" in check(tmp_path, item(by_variable)).stderr
    assert "extentRpm" in check(tmp_path, item(truenas.config(iscsi={"extentRpm": "fast"})), status=2).stderr
    assert "a" * 50 in check(tmp_path, item(truenas.config(), "a" * 150), status=2).stderr


def test_the_manuals_examples_are_valid(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (TOP / "docs/luns.md").read_text(), re.S)
    examples = [yaml.safe_load(block) for block in blocks if "lunLists:" in block]
    assert len(examples) > 1
    for example in examples:
        (tmp_path / "example.yaml").write_text(yaml.safe_dump({**examples[0], **example}))
        rig.run_binary("diskwarden", "check-config", "--config", tmp_path / "example.yaml")
