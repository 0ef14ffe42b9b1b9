"""What the chart renders. test_chart_kubelet.py installs it."""
import base64
import json
import re

import pytest
import yaml

import rig
from rig.chart import CHART, EVERY_VALUE, every_value, helm, home, render

VALUES = every_value()
DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
DOCS = CHART.parents[2] / "docs"


@pytest.fixture(scope="module")
def objects():
    return render(**VALUES)


def pod(workload):
    return workload["spec"]["template"]["spec"]


def check_config(config_map):
    directory = rig.scratch("config")
    for key, text in config_map["data"].items():
        (directory / key).write_text(text)
    return yaml.safe_load(rig.run_binary("diskwarden", "check-config", "--config", directory).stdout)


def rights(objects, account):
    """(namespace, resource, verb) for all that is bound to an account."""
    return {(item["metadata"].get("namespace"), resource, verb)
            for item in objects.values() if account in [each["name"] for each in item.get("subjects", [])]
            for rule in objects[item["roleRef"]["kind"], item["roleRef"]["name"]]["rules"]
            for resource in rule["resources"] for verb in rule["verbs"]}


def grants(namespace, **verbs):
    return {(namespace, resource, verb) for resource in verbs for verb in verbs[resource].split()}


MAIN_JOB = grants("default", events="create patch") | grants(
    None, persistentvolumes="get list watch create delete", persistentvolumeclaims="get",
    storageclasses="list watch", nodes="get")
JOBS = grants("storage", jobs="list watch create delete", pods="list")


def test_lint():
    helm("lint", "--strict", CHART)
    helm("lint", "--strict", CHART, f"--values={EVERY_VALUE}")


def test_the_plain_manifests_are_current():
    made = rig.run(CHART.parent / "make-manifests", env=home()).stdout
    assert made == (CHART.parent / "manifests.yaml").read_text(), "run packaging/helm/make-manifests"


def test_the_chart_has_the_programs_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"]
    assert chart["version"] in rig.run_binary("diskwarden", "--version").stdout.split()


def test_the_schema_the_example_and_the_manual_know_every_value():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(DEFAULTS) == set(VALUES) == set(schema["properties"]) - {"global"}
    assert set(DEFAULTS) <= set(re.findall(r"`(\w+)[`.]", (DOCS / "chart.md").read_text()))


def test_by_default_it_takes_no_disk_and_has_the_least_rights():
    objects = render()
    assert yaml.safe_load(objects["ConfigMap", "diskwarden"]["data"]["storageClassMap"]) == {}
    assert {kind for kind, _ in objects}.isdisjoint({"StorageClass", "Deployment", "Secret"})
    assert not {"hostPID", "hostNetwork"} & set(pod(objects["DaemonSet", "diskwarden"]))
    assert rights(objects, "diskwarden") == MAIN_JOB


@pytest.mark.parametrize("config, more", [
    ({"usejobforcleaning": "Yes"}, JOBS),
    ({"useJobForCleaning": "false", "lunLists": []}, set()),
    ({"removeNodeNotReadyTaint": True}, grants(None, nodes="update")),
])
def test_rights_follow_the_config_as_the_agent_reads_it(config, more):
    assert rights(render(config=config), "diskwarden") == MAIN_JOB | more


def test_parts_can_be_left_out():
    objects = render(rbac={"create": False}, serviceAccount={"create": False, "name": "theirs"},
                     service={"enabled": False}, livenessProbe=None, readinessProbe=None, nodeSelector=None,
                     resources=None, config=None, storageClasses=None, secrets=None, existingSecrets=None)
    assert {kind for kind, _ in objects} == {"ConfigMap", "DaemonSet"}
    spec = pod(objects["DaemonSet", "diskwarden"])
    assert spec["serviceAccountName"] == "theirs" and "nodeSelector" not in spec
    assert not {"livenessProbe", "readinessProbe", "resources"} & set(spec["containers"][0])


def test_the_agent_reads_the_config_as_it_was_given(objects):
    read = check_config(objects["ConfigMap", "warden"])
    fast, slow = (read["storageClassMap"][name] for name in ("chart-fast", "chart-slow"))
    assert fast["hostDir"] == fast["mountDir"] == "/mnt/fast: a, b #c" and fast["volumeMode"] == "Block"
    assert slow["blockCleanerCommand"] == ["sh", "-c", "echo '{{ x }}'\nexit 1"]
    assert read["labelsForPV"] == {"rack": "1.10"}
    assert read["jobTolerations"] == VALUES["tolerations"]


def test_values_reach_the_pod(objects):
    daemons = objects["DaemonSet", "warden"]
    spec, metadata = pod(daemons), daemons["spec"]["template"]["metadata"]
    container, = spec["containers"]
    for key in ("imagePullSecrets", "nodeSelector", "tolerations", "affinity", "topologySpreadConstraints",
                "priorityClassName", "terminationGracePeriodSeconds"):
        assert spec[key] == VALUES[key]
    for key in "resources", "envFrom":
        assert container[key] == VALUES[key]
    for key in "livenessProbe", "readinessProbe":
        assert container[key] == {**DEFAULTS[key], **VALUES[key]}
    assert daemons["spec"]["updateStrategy"] == VALUES["updateStrategy"]
    assert metadata["annotations"] == VALUES["podAnnotations"] and metadata["labels"]["team"] == "storage"
    assert spec["hostPID"] and spec["serviceAccountName"] == "disks"
    assert container["args"] == ["run", *VALUES["extraArgs"]] and container["env"][-2:] == VALUES["env"]

    env = {each["name"]: each.get("value") for each in container["env"]}
    assert env["JOB_CONTAINER_IMAGE"] == container["image"] == "host.example:5000/team/diskwarden:1.10"
    assert container["imagePullPolicy"] == "Always"
    assert (env["DISKWARDEN_LOG_LEVEL"], env["DISKWARDEN_LOG_FORMAT"]) == ("debug", "json")

    volumes = {each["name"]: each for each in spec["volumes"]}
    mounts = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
    assert len(mounts) == len(container["volumeMounts"])
    assert {path for path in mounts if mounts[path].get("hostPath", {}).get("path") == path} == {
        "/dev", "/sys", "/run/udev", "/mnt/fast: a, b #c", "/var/lib/k0s: a/kubelet",
        env["DISKWARDEN_STATE_HOME"]}
    assert mounts["/scripts"] == VALUES["extraVolumes"][0]
    assert mounts["/etc/diskwarden/secrets/chap"]["secret"]["secretName"] == "their-chap"
    files = objects["Secret", mounts["/etc/diskwarden/secrets/truenas"]["secret"]["secretName"]]["data"]
    assert {key: base64.b64decode(files[key]).decode() for key in files} == VALUES["secrets"]["truenas"]


def host_mounts(objects):
    """The agent's mounts of a host path at the same path, by that path."""
    spec = pod(objects["DaemonSet", "diskwarden"])
    paths = {each["name"]: each.get("hostPath", {}).get("path") for each in spec["volumes"]}
    mounts = spec["containers"][0]["volumeMounts"]
    assert len({each["mountPath"] for each in mounts}) == len(mounts) == len(paths)
    return {each["mountPath"]: each for each in mounts if paths[each["name"]] == each["mountPath"]}


@pytest.mark.parametrize("values, root", [
    ({}, "/var/lib/kubelet"), ({"csi": None}, "/var/lib/kubelet"),
    ({"csi": {"kubeletDir": "/var/lib/k0s/kubelet/"}}, "/var/lib/k0s/kubelet")])
def test_without_a_csi_driver_the_agent_sees_the_kubelets_pods(values, root):
    objects = render(**values)
    mount = host_mounts(objects)[f"{root}/pods"]
    assert (mount["readOnly"], mount["mountPropagation"]) == (True, "HostToContainer")
    assert yaml.safe_load(objects["ConfigMap", "diskwarden"]["data"]["kubeletDir"]) == root


@pytest.mark.parametrize("path", ["/var/lib/kubelet/pods", "/var/lib/diskwarden"])
def test_a_path_that_the_admin_mounts_is_not_mounted_twice(path):
    objects = render(extraVolumes=[{"name": "state", "hostPath": {"path": path}}],
                     extraVolumeMounts=[{"name": "state", "mountPath": path}])
    assert host_mounts(objects)[path]["name"] == "state"


def test_values_reach_the_other_objects(objects):
    fast = objects["StorageClass", "chart-fast"]
    assert (fast["reclaimPolicy"], fast["mountOptions"]) == ("Retain", ["noatime"])
    assert fast["metadata"]["annotations"] == {
        "note": "yes", "storageclass.kubernetes.io/is-default-class": "true"}
    assert ("StorageClass", "chart-theirs") not in objects
    assert objects["ServiceAccount", "disks"]["metadata"]["annotations"] == {"role": "agent"}

    service, monitor = objects["Service", "warden"], objects["ServiceMonitor", "warden"]
    assert service["metadata"]["annotations"] == {"port": "8080"}
    assert service["spec"]["selector"] == objects["DaemonSet", "warden"]["spec"]["selector"]["matchLabels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() < service["metadata"]["labels"].items()
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    endpoint, = monitor["spec"]["endpoints"]
    assert (endpoint["port"], endpoint["interval"]) == (service["spec"]["ports"][0]["name"], "15s")
    assert endpoint["relabelings"][1:] == VALUES["serviceMonitor"]["relabelings"]
    assert endpoint["metricRelabelings"] == VALUES["serviceMonitor"]["metricRelabelings"]

    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
    assert objects["PrometheusRule", "warden"]["spec"]["groups"][0]["rules"] == [
        rule for rule in rules if rule["alert"] != "DiskwardenClassNearlyExhausted"]
    assert objects["ConfigMap", "warden-dashboard"]["data"]["diskwarden.json"] == (
        CHART / "files/dashboard.json").read_text()


def test_node_cleanup_has_its_own_account_with_the_rights_that_it_is_tested_under(objects):
    spec, given = pod(objects["Deployment", "warden-node-cleanup"]), VALUES["nodeCleanup"]
    container, = spec["containers"]
    assert container["args"] == [
        "node-cleanup", "--after=1h30m", "--storage-class=chart-fast", "--storage-class=chart-slow"]
    assert container["resources"] == given["resources"]
    assert spec["imagePullSecrets"] == VALUES["imagePullSecrets"]
    for key in "nodeSelector", "tolerations", "affinity":
        assert spec[key] == given[key]

    tested = yaml.safe_load_all(EVERY_VALUE.with_name("node-cleanup-role.yaml").read_text())
    tested = {(item["kind"], item["metadata"]["name"]): item for item in tested}
    assert rights(objects, spec["serviceAccountName"]) == rights(tested, "diskwarden-node-cleanup") != set()
    assert rights(render(**{**VALUES, "pools": {}}), "disks") == MAIN_JOB | JOBS | grants(
        None, nodes="update", csinodes="get")


def test_the_api_server_accepts_the_objects(objects, cluster):
    """All but the Prometheus operator's and the snapshot classes, which it does not know."""
    known = [item for item in objects.values() if not re.match("monitoring|snapshot", item["apiVersion"])]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": known})
    done = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-",
                           input=text.replace('"namespace": "storage"', '"namespace": "kube-system"'))
    assert (len(done.stdout.splitlines()), done.stderr) == (len(known), "")


def one_class(**keys):
    return {"storageClasses": {"a": {"hostDir": "/mnt/a", **keys}}}


@pytest.mark.parametrize("values, cause", [
    ({"image": {"repository": ""}}, "image.repository is required"),
    ({"image": {"repository": "diskwarden:1"}}, "/image/repository"),
    ({"toleration": []}, "toleration"),
    ({"log": {"level": "loud"}}, "/log/level"),
    ({"storageClasses": {"a": {}}}, "hostDir"),
    ({"storageClasses": {"Fast_1": {"hostDir": "/mnt/a"}}}, "Fast_1"),
    (one_class(hostDir="mnt"), "/storageClasses/a/hostDir"),
    (one_class(hostDir="/"), "/storageClasses/a/hostDir"),
    (one_class(volumeMode="Block"), "volumeMode"),
    (one_class(reclaimpolicy="Retain"), "reclaimpolicy"),
    (one_class(config={"reclaimPolicy": "Retain"}), "storageClasses.a.config.reclaimPolicy"),
    (one_class(create=False, reclaimPolicy="Retain"), "reclaimPolicy would have no effect"),
    ({"config": {"StorageClassMap": {"a": {}}}}, "give the classes as storageClasses"),
    ({"config": {"lunLists": [{}]}}, "needs iscsi.enabled"),
    ({"nodeCleanup": {"enabled": True, "after": "1h"}}, "nodeCleanup.storageClasses"),
    ({"secrets": {"a": {"b": "c"}}, "existingSecrets": {"a": "d"}}, "a is in both"),
    ({"serviceAccount": {"create": False}}, "needs a name"),
    ({"service": {"enabled": False}, "serviceMonitor": {"enabled": True}}, "needs service.enabled"),
    ({"prometheusRule": {"enabled": True, "disabledAlerts": ["Held"]}}, "there is no alert Held"),
])
def test_a_mistake_is_refused_by_name(values, cause):
    assert cause in helm("template", CHART, values={"image": {"repository": "r"}, **values}, status=1).stderr


def test_the_examples_of_the_manual_work():
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "install-cluster.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        check_config(render(**yaml.safe_load(example))["ConfigMap", "diskwarden"])


def test_the_manuals_values_for_instance_disks_make_valid_configs():
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "instance-disks.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    for values in map(yaml.safe_load, examples):
        objects = render(**values)
        (name, settings), = check_config(objects["ConfigMap", "diskwarden"])["storageClassMap"].items()
        assert settings["ephemeral"] and "unknownData" not in settings
        assert objects["StorageClass", name]["reclaimPolicy"] == "Delete"
