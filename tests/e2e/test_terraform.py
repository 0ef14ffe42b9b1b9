"""The Terraform module, applied by OpenTofu. No kubelet runs its pods; test_chart_kubelet.py does that."""
import base64
import copy
import json
import re
from pathlib import Path

import pytest
import yaml

import rig
from rig.chart import CHART, every_value, helm, home
from rig.process import TOP, program

MODULE = TOP / "packaging/terraform"
IMAGE = {"repository": "example/diskwarden"}


class Tofu:
    """Runs in `directory`, and keeps its state elsewhere."""

    def __init__(self, directory):
        self.directory, self.data = directory, rig.scratch("tofu")
        provider = Path(program("terraform-provider-helm")).parent
        (self.data / "rc").write_text(
            f'provider_installation {{\n dev_overrides {{ "hashicorp/helm" = "{provider}" }}\n}}\n')
        self.env = {**home(), "TF_CLI_CONFIG_FILE": self.data / "rc", "TF_DATA_DIR": self.data,
                    "TF_CLI_ARGS": "-no-color", "TF_INPUT": "0"}

    def run(self, *arguments, status=0):
        done = rig.run(program("tofu"), *arguments, cwd=self.directory, env=self.env, status=status)
        return done.stdout + done.stderr

    def with_state(self, command, *arguments, **options):
        self.run("get")
        return self.run(command, f"-state={self.data}/state", *arguments, **options)


def caller(cluster, **variables):
    """A configuration that calls the module."""
    directory = rig.scratch("caller")
    (directory / "packaging").symlink_to(MODULE.parent)
    (directory / "main.tf.json").write_text(json.dumps({
        "provider": {"helm": {"kubernetes": {"config_path": str(cluster.admin_kubeconfig)}}},
        "module": {"diskwarden": {"source": "./packaging/terraform", **variables}}}))
    return Tofu(directory)


def snake(name):
    return re.sub(r"[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def planned_values(shown):
    return re.search(r"<<-EOT\n(.*?)\n *EOT", shown, re.DOTALL)[1]


def csi_variables(csi):
    drivers = copy.deepcopy(csi["drivers"])
    secrets = {name: {key: driver.pop(key)} for name, driver in drivers.items() for key in ("config", "token")
               if key in driver}
    drivers["truenas"]["extraVolumes"] = json.dumps(drivers["truenas"]["extraVolumes"])
    return {"csi": {key: csi[key] for key in ("kubeletDir", "controllersOnly")}, "csi_drivers": drivers,
            "csi_secrets": secrets, "csi_controller": csi["controller"]}


def test_the_files_parse_and_are_formatted():
    assert ".tf" not in Tofu(MODULE).run("fmt", "-check", "-recursive")


@pytest.mark.slow
def test_every_value_is_applied_and_destroyed_and_no_secret_is_shown(cluster):
    values = every_value()
    values["serviceMonitor"]["enabled"] = values["prometheusRule"]["enabled"] = False
    # Other tests share this cluster, and their claims must get no default class.
    values["storageClasses"]["chart-fast"]["default"] = False
    # The cluster has no API for them, so only a plan can show them.
    snapshot_classes = values["csi"]["drivers"]["truenas"].pop("snapshotClasses")
    pool_snapshot_classes = values["pools"]["chart-cut"].pop("snapshotClasses")
    variables = {snake(key): value for key, value in values.items()} | csi_variables(values["csi"])
    variables["storage_classes"] = {name: {**keys, "config": json.dumps(keys["config"])}
                                    for name, keys in values["storageClasses"].items()}
    tofu = caller(cluster, **variables, namespace="terraformed", create_namespace=True, wait=False)
    try:
        shown = tofu.with_state("apply", "-auto-approve")
        given = helm("get", "values", "diskwarden", "--namespace=terraformed", "--output=json",
                     f"--kubeconfig={cluster.admin_kubeconfig}").stdout
        assert without_nulls(json.loads(given)) == values
        assert cluster.get("daemonset", "warden", "terraformed") and cluster.get("sc", "chart-fast")
        stored = cluster.get("secret", "warden-truenas", "terraformed")["data"]["config"]
        assert base64.b64decode(stored).decode() == values["secrets"]["truenas"]["config"]
        shown += tofu.with_state("plan", "-detailed-exitcode")
    finally:
        destroyed = tofu.with_state("destroy", "-auto-approve")
    assert "their-chap" in destroyed and "hush" not in shown + destroyed
    assert not cluster.get("daemonset", "warden", "terraformed") and not cluster.get("sc", "chart-fast")

    variables["csi_drivers"]["truenas"]["snapshotClasses"] = snapshot_classes
    variables["pools"]["chart-cut"]["snapshotClasses"] = pool_snapshot_classes
    planned = yaml.safe_load(planned_values(caller(cluster, **variables).with_state("plan")))
    assert planned["csi"]["drivers"]["truenas"]["snapshotClasses"] == snapshot_classes
    assert planned["pools"] == every_value()["pools"]


def test_the_example_makes_a_valid_plan(cluster):
    shown = Tofu(MODULE / "examples/basic").with_state(
        "plan", f"-var=kubeconfig={cluster.admin_kubeconfig}", "-var=repository=example/diskwarden")
    assert "1 to add" in shown and "null" not in shown
    path = rig.scratch("values") / "values.yaml"
    path.write_text(planned_values(shown))
    assert "volumeMode: Block" in helm("template", CHART, f"--values={path}").stdout


@pytest.mark.parametrize("variables, cause", [
    ({"storage_classes": {"a": {"hostDir": "/a", "reclaim_policy": "Retain"}}}, "needs a reclaimPolicy"),
    ({"secrets": {"a": {"config.yaml": "hush"}}}, "may have only letters"),
    ({"csi_secrets": {"hetzner": {"Token": "hush"}}}, "has either config or token"),
    ({"csi_drivers": {"hetzner": {"storageClasses": {"a": {"reclaim_policy": "Retain"}}}}},
     '"reclaimPolicy" is required'),
])
def test_a_mistake_is_refused_by_name(cluster, variables, cause):
    shown = caller(cluster, image=IMAGE, **variables).with_state("plan", status=1)
    assert cause in " ".join(shown.split())
