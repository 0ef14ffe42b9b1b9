"""`diskwarden doctor` on a node, and from an admin's machine."""
import json
import re

import pytest

import rig
from test_kubelet import deployment  # noqa: F401 (a fixture)


def findings(text, status):
    """Name -> the messages and fixes of the checks with that status."""
    report, found = json.loads(text), {}
    assert report["ok"] == all(check["status"] != "fail" for check in report["checks"])
    for check in report["checks"]:
        assert bool(check.get("fix")) == (check["status"] in ("warn", "fail")), check
        if check["status"] == status:
            found[check["name"]] = f"{found.get(check['name'], '')}{check['message']} {check.get('fix')}\n"
    return found


def failures(warden, *arguments, status=1):
    return findings(warden.cli("doctor", "--json", *arguments, status=status).stdout, "fail")


def from_outside(cluster, *arguments, status):
    return rig.run_binary("diskwarden", "doctor", "--cluster", *arguments, status=status,
                          env={"KUBECONFIG": cluster.admin_kubeconfig}).stdout


def test_a_sound_node_passes_and_a_hold_fails(cluster, agent, disks):
    warden = agent()
    warden.link("a", disks.make())
    warden.wait_pv("a")
    token = cluster.new_token()
    text = warden.wait_ready().cli("doctor", "--kubeconfig", cluster.kubeconfig({"token": token})).stdout
    assert text.endswith("ok: 0 failed, 0 with a warning\n") and token not in text
    assert set(re.findall(r"^ok +(\S+)", text, re.M)) >= {
        "config", "agent", "volumes", "api", "node", "rights", "storage-class", "directory", "state"}
    requests = rig.wait_for(lambda: cluster.requests(token), "the audit log")
    written = {each["objectRef"]["resource"] for each in requests if each["verb"] not in ("get", "list")}
    assert written == {"selfsubjectaccessreviews"}

    warden.link("b\x1b", "/nonexistent")
    rig.wait_for(lambda: "held" in warden.cli("list").stdout, "a hold")
    text = warden.cli("doctor", status=1).stdout
    assert re.search(r"fail +volumes +\S+/b\\x1b is held \(missing\).*\n +To fix: ", text, re.I)


def test_each_fault_of_a_node_is_named_and_nothing_is_made(cluster, node, agent):
    warden = agent(start=False, config={"useJobForCleaning": True},
                   classes={node.storage_class: {}, "absent": {"mountDir": "/nonexistent"}})
    found = failures(warden, "--node-name=stranger")
    assert found.keys() == {"agent", "node", "rights", "storage-class", "directory"}
    assert "no agent is running" in found["agent"] and "no Node stranger" in found["node"]
    assert "verbs: [list, watch, create, delete]} in a Role of the namespace kube-system" in found["rights"]
    assert "absent does not exist" in found["storage-class"] and "/nonexistent" in found["directory"]
    assert not list(warden.directory.iterdir())

    refused = failures(warden, "--kubeconfig", cluster.kubeconfig({"token": "hush-hush"}))
    assert "HTTP 401" in refused["api"] and "hush" not in str(refused)
    assert failures(warden, "--standalone").keys() == {"agent", "directory"}

    warden.configure({"orphanPolicy": "sometimes"})
    assert "orphanPolicy" in failures(warden, status=2)["config"]
    assert "do not go with" in warden.cli("doctor", "--cluster", status=2).stderr


def test_a_pod_without_propagation_or_udev(agent):
    warden = agent(start=False, pod=True, settings={
        "volumeMode": "Filesystem", "deviceSelectors": [{"udevProperties": {"ID_MODEL": "none such"}}]})
    rig.run("mount", "--bind", "--make-private", warden.directory, warden.directory)
    found = failures(warden)
    assert "HostToContainer" in found["propagation"] and "/run/udev" in found["udev"]
    rig.run("mount", "--make-shared", warden.directory)
    assert failures(warden).keys() == {"agent", "udev"}
    rig.run("umount", warden.directory)


def test_truenas_and_iscsid(node, agent, make_truenas):
    nas = make_truenas()
    warden = agent(start=False, config={"lunLists": [
        {"backendConfig": nas.config(), "storageClass": node.storage_class,
         "luns": [{"name": "a", "size": "20Mi"}]}]})
    text = warden.cli("doctor", "--json", status=1).stdout
    assert "TrueNAS-25.10" in findings(text, "ok")["truenas"]
    # No iscsid runs in the rig's network.
    assert "iscsid" in findings(text, "fail") and not nas.changes()

    nas.set_service(False)
    assert "start the iSCSI service" in failures(warden)["truenas"]
    nas.key_revoked = True
    warden.start()
    rig.wait_for(lambda: [lun["state"] for lun in warden.json("list").get("luns", [])] == ["failed"],
                 "the agent to give up")
    found = failures(warden)
    assert "new API key" in found["truenas"] and "new API key" in found["lun"]
    assert nas.api_key.partition("-")[2][:16] not in text + str(found)


def test_a_cluster_without_the_agent(cluster):
    assert "no DaemonSet" in findings(from_outside(cluster, "--json", status=1), "fail")["rollout"]


@pytest.mark.kubelet
def test_the_example_passes_and_a_crash_is_explained(deployment):  # noqa: F811
    cluster = deployment.cluster
    # A node keeps a previous log only while the container's next run lasts, so a sidecar fails once.
    script = "test -e /disks/.once && echo second run && exec sleep 999; touch /disks/.once; echo first run"
    sidecar = {"name": "side", "image": deployment.kubelet.image, "command": ["sh", "-c", script],
               "env": [{"name": "API_KEY", "value": "hush-hush"}],
               "volumeMounts": [{"name": "vol-local-disk", "mountPath": "/disks"}]}
    more = f"      - {json.dumps(sidecar)}\n      terminationGracePeriodSeconds: 1\n      volumes:\n"
    deployment.deploy({"      volumes:\n": more, "volumeMode: Block": "volumeMode: Raw"})
    rig.wait_for(lambda: "second run" in deployment.tail() and any(
        each["name"] == "side" and each["restartCount"] and "running" in each["state"]
        for each in deployment.agent_pods()[0]["status"].get("containerStatuses", [])),
        "the sidecar's second run")
    text = from_outside(cluster, status=1)
    assert re.search(r"fail +pod +container provisioner of pod", text)
    assert "DaemonSet kube-system/local-volume-provisioner: 1 wanted" in text
    assert '"Raw" is not one of' in text and "unable to retrieve" not in text
    assert re.search(r"Log:\s+second run\s+Previous log:\s+first run", text)
    assert "Started" in text.partition("Events:")[2] and "hush" not in text

    (deployment.kubelet.disks / ".once").unlink()
    deployment.deploy({"volumeMode: Block": "volumeMode: Filesystem"})
    assert "is ready on all of its 1 nodes" in from_outside(cluster, status=0)
    deployment.kubelet.link(deployment.disk.name, deployment.disk)
    cluster.wait_phase("pv", deployment.pv_name, "Available")
    text = deployment.cli("doctor", "--json")
    assert list(findings(text, "warn")) == ["state"]  # The node's /mnt/disks is on tmpfs.
    assert "reach this pod" in findings(text, "ok")["propagation"]
