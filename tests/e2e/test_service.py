"""The agent as a service: metrics, `list`, reloads, the lock and its API traffic."""
import re
import signal

import rig
from rig.process import program
from volumes import let, name, row, wait_hold, wait_state

OLD = "local_volume_provisioner_"


def test_metrics(agent, disks):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    claim.delete()
    warden.wait_pv("a", after=pv)
    let(warden, "b", disks.make())
    warden.link('odd "name"\\', "/dev/no-such-disk")
    wait_hold(warden, 'odd "name"\\', "missing")

    metrics = warden.metrics()
    check = rig.run(program("promtool"), "check", "metrics", input=metrics.text)
    assert check.stdout + check.stderr == ""
    assert {labels["state"]: count for labels, count in metrics.series("diskwarden_volumes") if count} == {
        "available": 1, "bound": 1, "held": 1}
    assert metrics.value("diskwarden_volume_bytes", state="bound") == disk.size
    assert metrics.value("diskwarden_wipes_total", method="discard", result="success") == 1
    assert metrics.value("diskwarden_wipe_duration_seconds_count") == 1
    version = rig.run(warden.binary, "--version").stdout.split()[1]
    assert metrics.value("diskwarden_build_info", version=version) == 1
    assert metrics.value(OLD + "persistentvolume_capacity_bytes", mode="Block") == 2 * disk.size
    assert metrics.value(OLD + "persistentvolume_discovery_total", mode="Block") == 3
    assert metrics.value(OLD + "persistentvolume_discovery_duration_seconds_count", mode="Block") == 3
    assert metrics.value(OLD + "persistentvolume_delete_total", mode="Block", type="process") == 1
    assert metrics.value(OLD + "persistentvolume_delete_duration_seconds_count", capacity="500G",
                         cleanup_command="/scripts/blkdiscard.sh") == 1
    for verb, count in ("create", 3), ("delete", 1):
        assert metrics.value(OLD + "apiserver_requests_total", method=verb) == count
    for kind, count in ("running", 0), ("succeeded", 1), ("failed", 0):
        assert metrics.value(OLD + "proctable_" + kind) == count


def test_list_with_and_without_an_agent(agent, node, disks):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    warden.link("b", disk)
    wait_hold(warden, "b", "duplicate")

    heading, first, second, *notes = warden.cli("list").stdout.splitlines()
    assert dict(zip(heading.split(), first.split(), strict=True)) == {
        "ENTRY": "a", "DEVICE": disk.path, "SIZE": "32M", "MODEL": "-", "HEALTH": "ok", "STATE": "bound",
        "CLASS": node.storage_class, "PV": name(pv), "CLAIM": f"default/{claim.name}", "WHY": "-"}
    assert re.search(r"held +- +- +duplicate$", second) and "remove one of the two" in notes[-1]
    assert warden.json("list")["running"] is True

    warden.stop()
    assert "no agent is running" in warden.cli("list").stderr
    assert [row(warden, "a")[key] for key in ("state", "pv", "size")] == ["claimed", name(pv), disk.size]
    assert row(warden, "b")["hold"]["reason"] == "duplicate"


def test_list_changes_nothing_on_a_node_that_has_never_run_the_agent(agent, disks):
    warden = agent(start=False)
    warden.link("a", disks.make())
    assert row(warden, "a")["state"] == "unpublished"
    assert [path.name for path in warden.directory.iterdir()] == ["a"]


def test_a_changed_config_is_taken_and_a_bad_one_is_not(agent, disks):
    warden = agent(config={"notAKey": "1"}).wait_ready()
    assert "notAKey" in warden.logs()

    def reloads(result):
        return warden.metrics().value("diskwarden_config_reloads_total", result=result)

    warden.configure({"labelsForPV": {"tier": "fast"}})
    warden.wait_for(lambda: reloads("success"), "the reload")
    warden.configure({"labelsForPV": {"tier": "slow"}, "setPVOwnerRef": "perhaps"})
    warden.wait_for(lambda: reloads("failure") == 1, "the refusal")
    warden.signal(signal.SIGHUP)
    warden.wait_for(lambda: reloads("failure") == 2, "SIGHUP to read it again")
    assert warden.metrics().value("diskwarden_config_refused") == 1 and "perhaps" in warden.logs()
    warden.link("a", disks.make())
    assert warden.wait_pv("a")["metadata"]["labels"]["tier"] == "fast"


def test_a_bad_config_at_the_start_ends_with_status_2(agent):
    warden = agent(start=False, settings={"volumeMode": "Raw"})
    assert "volumeMode" in warden.cli("run", status=2).stderr


def test_a_second_agent_is_kept_out(agent):
    warden = agent().wait_ready()
    assert "another agent" in warden.cli("run", "--listen", "127.0.0.1:0", status=1).stderr
    assert warden.json("list")["running"]


def test_a_discovery_directory_may_come_later(agent, disks):
    directory = rig.scratch("parent") / "later"
    warden = agent(directory=directory, args=["-discovery-period=200ms"])
    warden.wait_for(lambda: "later" in warden.http("/ready").text, "/ready to name the directory")
    directory.mkdir()
    warden.link("a", disks.make())
    warden.wait_ready().wait_pv("a")
    assert row(warden, "a")


def test_a_standalone_agent_keeps_the_inventory_and_asks_no_server(agent, disks):
    warden = agent(args=["--standalone"]).wait_ready()
    warden.link("a", disks.make())
    wait_state(warden, "a", "unpublished")
    assert warden.metrics().value("diskwarden_disk_present", entry="a") == 1
    assert warden.requests() == []


def test_scans_cost_no_request(agent, disks):
    warden = agent(args=["--discovery-period", "100ms"])
    let(warden, "a", disks.make())
    warden.link("b", disks.make())
    wait_state(warden, "b", "available")
    before = len(warden.requests())
    rig.holds_for(lambda: len(warden.requests()) == before, "no request is made", seconds=2)


def test_the_start_up_taint_is_removed_once_ready(agent, node, cluster):
    account = f"untainter-{node.name}"
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount",
                    "metadata": {"name": account, "namespace": "kube-system"}})
    cluster.kubectl("create", "clusterrolebinding", account, "--clusterrole=cluster-admin",
                    f"--serviceaccount=kube-system:{account}")
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("starting", "other")]
    cluster.patch("node", node.name, {"spec": {"taints": taints}})
    warden = agent(config={"removeNodeNotReadyTaint": True, "provisionerNotReadyNodeTaintKey": "starting"},
                   token=cluster.new_token(account))
    warden.wait_for(lambda: cluster.get("node", node.name)["spec"]["taints"] == taints[1:], "the taint to go")
