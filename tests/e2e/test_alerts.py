"""The alert rules and the dashboard."""
import json
import re

import yaml

import rig
from rig import faults
from rig.chart import CHART
from rig.csi import Controller
from rig.hetzner.site import Site
from rig.process import TOP, program

CASES = TOP / "tests/examples/alert-cases.yaml"
RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]

# A loop device has none of these, so the agent's declaration of each has to do.
NEED_HARDWARE = {"diskwarden_disk_io_errors_total", "diskwarden_disk_media_errors_total",
                 "diskwarden_disk_wear_ratio", "diskwarden_iscsi_session_up", "diskwarden_lun_up",
                 "diskwarden_csi_registered", "diskwarden_csi_volumes", "diskwarden_csi_abnormal_volumes",
                 "diskwarden_csi_unsuited", "diskwarden_pool_holds", "diskwarden_pool_promised_bytes",
                 "diskwarden_pool_room_bytes", "diskwarden_pool_size_bytes", "diskwarden_pool_volumes",
                 "diskwarden_pool_thin_data_ratio", "diskwarden_pool_thin_metadata_ratio"}
POOL_SOURCE = TOP / "provisioner/drivers/pool"


def test_every_alert_fires_when_it_should_and_only_then():
    rig.run(program("promtool"), "test", "rules", CASES)
    fired = {check["alertname"] for case in yaml.safe_load(CASES.read_text())["tests"]
             for check in case["alert_rule_test"] if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}


def test_a_thin_pool_alerts_before_it_takes_no_claims_and_again_before_it_is_full():
    for part in "data", "metadata":
        limit = re.search(rf"THIN_{part.upper()}_FULL (\S+)", (POOL_SOURCE / "room.h").read_text())[1]
        shares = {rule["labels"]["severity"]: float(share) for rule in RULES
                  for share in re.findall(rf"thin_{part}_ratio >= (\S+)", rule["expr"])}
        assert shares["warning"] < float(limit) < shares["critical"] <= 0.95


def test_the_queries_of_the_dashboard_parse(tmp_path):
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    checked = rig.run(program("promtool"), "check", "rules", tmp_path / "rules").stdout
    assert f"{len(QUERIES)} rules found" in checked


def declared_labels(name):
    for source in TOP.glob("agent/**/*.c"):
        if found := re.search(rf'"{name}",\s*METRIC_\w+,[^{{}}]*\{{([^}}]*)\}}', source.read_text()):
            return set(re.findall(r"\w+", found[1]))


def test_every_metric_label_and_value_that_they_name_exists(agent, node, disks, csi_controller):
    warden = agent(settings={"blockCleanerCommand": ["/scripts/dd_zero.sh"], "wipeRateLimit": "1Mi"})
    disk = disks.make()
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    warden.link("twin", disk)
    rig.wait_for(lambda: "diskwarden_volume_held" in warden.metrics(), "a hold")
    samples = warden.metrics().samples
    warden.unlink("twin")
    node.claim(pv).delete()
    samples += rig.wait_for(lambda: "diskwarden_wipe_progress_ratio" in (now := warden.metrics()) and now,
                            "a wipe").samples
    warden.configure(settings={"wipeRateLimit": None})
    warden.restart()
    warden.wait_pv("a", after=pv)
    samples += warden.metrics().samples
    with Site() as site:
        controller = csi_controller(site.backend, **site.controller_options)
        controller.call("ControllerGetCapabilities")
        site.faults.at(1, faults.refuse(faults.Reply(401, b"")))
        assert controller.code("ListVolumes") != "OK"
        samples += controller.metrics().samples
        with Controller(site.backend, kubeconfig=node.cluster.admin_kubeconfig, endpoint=False,
                        **site.controller_options) as leader:
            leader.wait_for(leader.roles, "its Leases")
            samples += leader.metrics().samples
    with Controller("pool", kubeconfig=node.cluster.admin_kubeconfig, endpoint=False) as router:
        router.wait_for(router.roles, "its Lease")
        assert router.metrics().value("diskwarden_controller_leader", role="provisioner") == 1
        samples += router.metrics().samples

    labels = {name: set(has) for name, has, _ in samples}
    labels.update({name: declared_labels(name) for name in NEED_HARDWARE})
    values = {pair for _, has, _ in samples for pair in has.items()} | {("result", "failure")}
    reasons = re.search(r"pool_hold_reasons\[\] = \{(.*?)\}", (POOL_SOURCE / "status.c").read_text(), re.S)[1]
    values |= {("reason", reason) for reason in re.findall(r'"(.*?)"', reasons)}
    users = [*RULES, *DASHBOARD["panels"], *DASHBOARD["templating"]["list"][1:]]
    for text in (json.dumps(user).replace('\\"', "'") for user in users):
        names = re.findall(r"\bdiskwarden_\w+", text)
        assert names and all(labels.get(name) is not None for name in names), text
        matchers = re.findall(r"(\w+)(?:=~?|!~)'([^']*)'", text)
        used = {label for label, _ in matchers} | set(re.findall(r"(?:\$labels\.|\{\{)(\w+)", text))
        used.update(*(group.split(", ") for group in re.findall(r"by \((.*?)\)", text)))
        assert used <= {"instance"}.union(*(labels[name] for name in names)), text
        assert {(label, value) for label, choices in matchers for value in choices.split("|")
                if not value.startswith("$")} <= values, text
