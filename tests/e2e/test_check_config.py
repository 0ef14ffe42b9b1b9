"""`diskwarden check-config`, and with it the reading of both forms of the configuration."""
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

import rig
from rig.agent import project

TOP = Path(__file__).resolve().parents[2]
EVERY_KEY = TOP / "tests/examples/every-key.yaml"
DIRECTORIES = {"hostDir": "/h", "mountDir": "/m"}


def check(path, status=0):
    return rig.run_binary("diskwarden", "check-config", "--config", path, status=status)


def settings(path):
    """The summary, with every value as text."""
    done = check(path)
    assert done.stderr == ""
    return yaml.load(done.stdout, yaml.BaseLoader)


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def configmap(tmp_path):
    directory = tmp_path / "config"
    directory.mkdir()
    project(directory, rig.example("ConfigMap")[0]["data"])
    return directory


def test_the_example_means_the_same_in_both_forms(configmap, tmp_path):
    data = {key: yaml.safe_load(text) for key, text in rig.example("ConfigMap")[0]["data"].items()}
    found = settings(configmap)
    assert found == settings(write(tmp_path / "config.yaml", yaml.dump(data)))
    assert found == settings(write(tmp_path / "config.json", json.dumps(data, indent="\t")))
    assert found["nodeLabelsForPV"] == ["topology.kubernetes.io/region", "topology.kubernetes.io/zone"]
    assert found["setPVOwnerRef"] == "true"
    assert found["storageClassMap"] == {"local-disk": {
        "hostDir": "/mnt/disks", "mountDir": "/mnt/disks", "volumeMode": "Block", "fsType": "ext4",
        "accessMode": "ReadWriteOnce", "namePattern": "*", "wipeMethod": "discard", "wipeVerify": "sample",
        "wipeRateLimit": "0", "orphanPolicy": "hold", "unknownData": "hold"}}


def test_every_key_takes_effect():
    expected = yaml.load(EVERY_KEY.read_text(), yaml.BaseLoader)
    fast, bulk = expected["storageClassMap"]["fast"], expected["storageClassMap"]["bulk"]
    expected["minResyncPeriod"] = "90m"
    fast["wipeRateLimit"] = "1500000000/s"
    fast["deviceSelectors"] = [{
        "path": ["/dev/nvme*"], "model": ["Samsung SSD 9*", "INTEL*"], "vendor": ["*"], "serial": ["0123*"],
        "transport": ["nvme"], "rotational": "false", "minSize": "100Gi", "maxSize": "7812500000Ki",
        "udevProperties": {"ID_PATH": ["pci-0000:3b*"]}, "exclude": [{"serial": ["0123456"]}]}]
    cut, shared = expected["pools"].values()
    cut.update(deviceSelectors=[{"transport": ["sas"]}], wipeMethod="auto", wipeVerify="full",
               wipeRateLimit="200Mi/s")
    shared.update(thin="false", wipeRateLimit="50Mi/s")
    expected["kubeletDir"] = "/var/lib/kubelet"
    del bulk["blockCleanerCommand"]
    bulk.update(volumeMode="Filesystem", accessMode="ReadWriteOnce", namePattern="*", wipeMethod="zero",
                unknownData="hold", wipePasses="2", wipeRateLimit=expected.pop("wipeRateLimit") + "/s",
                wipeVerify=expected.pop("wipeVerify"), orphanPolicy=expected.pop("orphanPolicy"))
    assert settings(EVERY_KEY) == expected


def keys_in_capitals(text):
    return re.sub(r"\b([a-z]+[A-Z]\w*|key|operator|path|exclude):", lambda key: key[0].upper(), text)


@pytest.mark.parametrize("save", [
    pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), id="notepad"),
    pytest.param(lambda text: text.encode("utf-16"), id="powershell"),
    pytest.param(lambda text: "---\n" + text.replace("\n", "  \n\n") + "---\n", id="spaced"),
    pytest.param(lambda text: re.sub(r": (\d+|true|false)$", r': "\1"', text, flags=re.M), id="quoted"),
    pytest.param(lambda text: re.sub(r"true|Block|shred|Equal", lambda word: word[0].upper(), text),
                 id="values-in-capitals"),
    pytest.param(keys_in_capitals, id="keys-in-capitals"),
])
def test_how_a_file_was_saved_does_not_matter(tmp_path, save):
    assert settings(write(tmp_path / "config.yaml", save(EVERY_KEY.read_text()))) == settings(EVERY_KEY)


def test_every_mistake_is_reported_with_its_place(configmap):
    project(configmap, {"setPVOwnerRefs": "true", "maxConcurrentWipes": "\nmany\n", "labelsForPV": "a: [b\n",
                        "storageClassMap": "fast:\n  hostDir: /h\n  mountdri: /m\n  colour: red\n"})
    done = check(configmap, status=2)
    assert done.stdout == ""
    assert done.stderr.replace(f"{configmap}/", "").replace("diskwarden: ", "").splitlines() == [
        'warning: setPVOwnerRefs:1: setPVOwnerRefs: unknown key; did you mean "setPVOwnerRef"?',
        'warning: storageClassMap:3: storageClassMap.fast.mountdri: unknown key; did you mean "mountDir"?',
        "warning: storageClassMap:4: storageClassMap.fast.colour: unknown key",
        "labelsForPV:2: invalid YAML: did not find expected ',' or ']' while parsing a flow sequence "
        "that begins on line 1",
        'maxConcurrentWipes:2: maxConcurrentWipes: "many" is not a whole number from 1 to 1024',
        "storageClassMap:2: storageClassMap.fast.mountDir: this key is required"]


def test_an_unknown_key_fails_the_check_and_other_warnings_do_not(configmap):
    write(configmap / "minResyncPeriod", "0s")
    assert "5m is used" in check(configmap).stderr
    write(configmap / "README", "Not: YAML: at all")
    assert "has 1 unknown key" in check(configmap, status=2).stderr


def test_a_directory_may_hold_leftovers_and_share_anchors(tmp_path):
    write(tmp_path / "labelsForPV", "filesystem: &fs xfs")
    write(tmp_path / "storageclassmap", "c: {hostDir: /h, mountDir: /m, fsType: *fs}")
    for leftover in [".labelsForPV.swp", "labelsForPV~", "#labelsForPV#"]:
        write(tmp_path / leftover, b"\0\xff")
    (tmp_path / "old").mkdir()
    assert settings(tmp_path)["storageClassMap"]["c"]["fsType"] == "xfs"


@pytest.mark.parametrize("make, message", [
    (os.mkfifo, "is not a regular file"),
    (lambda path: path.symlink_to("gone"), "No such file or directory"),
    (lambda path: write(path, "#" * (4 << 20)), "holds more than 4 MiB"),
    (lambda path: [write(path.with_name(str(n)), "") for n in range(1000)], "holds more than 1000 files"),
])
def test_a_directory_that_cannot_be_read_whole_is_refused(configmap, make, message):
    make(configmap / "jobTolerations")
    assert message in check(configmap, status=2).stderr


def test_the_wrong_kind_of_path_is_explained(tmp_path):
    manifest = TOP / "tests/examples/local-volume.yaml"
    assert "is a Kubernetes manifest" in check(manifest, status=2).stderr
    assert "No such file or directory" in check(tmp_path / "absent", status=2).stderr
    shutil.copy(manifest, tmp_path)
    shutil.copy(EVERY_KEY, tmp_path)
    said = check(tmp_path, status=2).stderr
    assert "is a Kubernetes manifest" in said and "give its path to --config" in said


def test_default_paths_and_a_script_of_the_admins_own(configmap, tmp_path):
    root = tmp_path / "root"
    for directory in ["scripts", "etc/diskwarden", "etc/provisioner"]:
        (root / directory).mkdir(parents=True)
    shutil.copy(rig.binary(), root)
    enter = """for d in usr lib lib64 proc; do
                   if [ -d /$d ]; then mkdir -p $d && mount --rbind /$d $d || exit; fi
               done; exec chroot . /diskwarden check-config"""

    def classes():
        done = rig.run("unshare", "--mount", "--propagation=private", "sh", "-c", enter, cwd=root)
        return yaml.safe_load(done.stdout)["storageClassMap"]

    shutil.copy(EVERY_KEY, root / "etc/diskwarden/config.yaml")
    assert list(classes()) == ["bulk", "fast"]
    configmap.rename(root / "etc/provisioner/config")
    assert classes()["local-disk"]["wipeMethod"] == "discard"
    write(root / "scripts/blkdiscard.sh", "#!/bin/sh\n").chmod(0o755)
    assert classes()["local-disk"]["blockCleanerCommand"] == ["/scripts/blkdiscard.sh"]


def test_the_manual_has_valid_examples_and_every_key(tmp_path):
    manual = (TOP / "docs/configuration.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.S)
    assert examples
    for example in examples:
        assert settings(write(tmp_path / "config.yaml", example))["storageClassMap"]
    config = yaml.safe_load(EVERY_KEY.read_text())
    fast, bulk = config["storageClassMap"].values()
    assert [key for key in [*config, *fast, *bulk] if f"`{key}`" not in manual] == []
    selectors = (TOP / "docs/selectors.md").read_text()
    assert [key for key in fast["deviceSelectors"][0] if f"`{key}`" not in selectors] == []


def expression(key, operator, *values, kind="matchExpressions"):
    return {"selector": [{kind: [{"key": key, "operator": operator, "values": values}]}]}


WORDS = ["a", "A", "1.10", "a_b", "a b", "-a", "a-", "a..b", "é", "a/b", "A/b", "a/B", "a/", "/a", "a/b/c",
         "a.-b/c", "a" * 63, "a" * 64, "a" * 253, "a" * 254, "a" * 253 + "/b", "a" * 254 + "/b"]
CHOICES = [
    *({"name": word} for word in WORDS),
    *({"labels": {word: "a"}} for word in WORDS + [""]),
    *({"labels": {"a": word}} for word in WORDS + [""]),
    *({"accessMode": mode} for mode in ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod", "RWO"]),
    {"selector": [{}]},
    *(expression(word, "Exists") for word in WORDS),
    *(expression("a", "In", word) for word in WORDS + [""]),
    *(expression(key, operator, *values, kind=kind)
      for kind in ["matchExpressions", "matchFields"] for key in ["metadata.name", "spec.podCIDR"]
      for operator in ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Equal"]
      for values in [[], ["1"], ["1", "2"]]),
    expression("metadata.name", "In", "Node", kind="matchFields"),
    *({"tolerations": [{"key": key, "operator": operator, "value": value}]}
      for key in ["", "a", "a b"] for value in ["", "a", "a b"]
      for operator in ["", "Equal", "Exists", "In"]),
    *({"tolerations": [{"key": "a", "effect": effect, "tolerationSeconds": seconds}]}
      for effect in ["", "NoSchedule", "PreferNoSchedule", "NoExecute", "Never"]
      for seconds in [None, 0, -1]),
]


def api_server_takes(cluster, name="c", labels=None, accessMode="ReadWriteOnce", selector=(), tolerations=()):
    own_term = expression("kubernetes.io/hostname", "In", "node")["selector"]
    pod = {"restartPolicy": "Never", "tolerations": tolerations, "containers": [{"name": "c", "image": "i"}]}
    try:
        cluster.request("POST", "/api/v1/persistentvolumes?dryRun=All", {
            "metadata": {"name": "v", "labels": labels},
            "spec": {"storageClassName": name, "accessModes": [accessMode], "capacity": {"storage": "1Gi"},
                     "local": {"path": "/h/v"},
                     "nodeAffinity": {"required": {"nodeSelectorTerms": [*own_term, *selector]}}}})
        cluster.request("POST", "/apis/batch/v1/namespaces/default/jobs?dryRun=All",
                        {"metadata": {"name": "j"}, "spec": {"template": {"spec": pod}}})
    except rig.ApiError as error:
        assert error.status == 422
        return False
    return True


def we_take(path, name="c", labels=None, tolerations=(), **class_keys):
    config = {"labelsForPV": labels, "useJobForCleaning": True, "jobTolerations": tolerations,
              "storageClassMap": {name: {**DIRECTORIES, **class_keys}}}
    return check(write(path, json.dumps(config)), status=None).returncode == 0


@pytest.mark.slow
def test_we_refuse_just_what_the_api_server_refuses(cluster, tmp_path):
    taken = [choice for choice in CHOICES if we_take(tmp_path / "config.json", **choice)]
    assert taken == [choice for choice in CHOICES if api_server_takes(cluster, **choice)]
    assert 0 < len(taken) < len(CHOICES)
