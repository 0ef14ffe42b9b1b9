"""The agent and its LUNs, as far as it goes without the kernel's initiator: no LUN here passes its check."""
import socket

import pytest
import yaml

import rig
from lun_support import check_metrics, lists, lun_row, on_truenas, plain, wait_metric, wait_problem
from rig import MiB
from volumes import wait_event

INITIATOR = "iqn.2026-01.test.rig:host"
STRANGER = ["iqn.2026-01.test.rig:another"]


@pytest.fixture(autouse=True)
def name_file():
    """An /etc/iscsi that only this run sees."""
    upper = rig.scratch("etc")
    (upper / "iscsi").mkdir()
    rig.run("mount", "-t", "overlay", "overlay", "-o",
            f"lowerdir=/etc,upperdir={upper},workdir={rig.scratch('work')}", "/etc")
    path = rig.scratch("iscsi") / "initiatorname.iscsi"
    path.write_text(f"## InitiatorName=iqn.example\r\nInitiatorName = {INITIATOR}\r\n")
    rig.run("mount", "--bind", path.parent, "/etc/iscsi")
    yield path
    rig.run("umount", "--lazy", "/etc")


def closed(nas):
    """Makes the example's initiator group admit another host only."""
    nas.iscsi.initiators[1]["initiators"] = STRANGER
    return nas


def test_an_agent_without_luns_loads_no_libiscsi_and_shows_nothing(agent):
    warden = agent().wait_ready()
    assert "libiscsi" not in open(f"/proc/{warden.pid}/maps").read()
    assert not {"luns", "truenas"} & warden.json("list").keys()
    assert "diskwarden_luns" not in warden.metrics()


def test_each_lun_says_why_it_is_not_linked(agent, node, tgt, disks):
    def target(**options):
        return tgt.add_target(**options).add_lun(MiB)

    chap = {"username": "node", "secretEnv": "SECRET"}
    with socket.create_server((rig.HOST_ADDRESS, 0)) as silent:
        warden = agent(env={"SECRET": "a-wrong-secret"}, config=lists(
            plain(node, ["%s:%d" % silent.getsockname()],
                  *({"name": f"a-hung{number}", "target": f"iqn.hung:{number}"} for number in range(20))),
            plain(node, [tgt.portal], ("hidden", target(initiators=STRANGER)),
                  {"name": "pinned", "target": target().target.iqn, "naa": "0x" + "6" * 32},
                  {"name": "absent", "target": target().target.iqn, "lun": 9}),
            plain(node, [tgt.portal], ("chap", target(chap=("node", "the-right-secret"))), chap=chap),
            plain(node, [tgt.portal], ("secret", target()), chap={**chap, "secretEnv": "UNSET"}),
            plain(node, [f"{rig.HOST_ADDRESS}:{rig.free_port()}"], ("down", target()))))
        for name, reason, part in [("hidden", "no_such_target", INITIATOR), ("pinned", "wrong_lun", "6" * 32),
                                   ("absent", "no_such_lun", "LUN 9"), ("chap", "chap_refused", "user node"),
                                   ("secret", "no_secret", "UNSET"), ("down", "unreachable", "refused")]:
            message = wait_problem(warden, name, reason)
            assert part in message and f"{name}: {message}" in warden.cli("list").stdout
            rig.wait_for(lambda: any(message in event["message"]
                                     for event in node.cluster.events(node.name, "LunNotLinked")), "an Event")
        warden.link("local", disks.make())
        warden.wait_pv("local")
        metrics = warden.metrics()
        assert metrics.value("diskwarden_lun_up") == 0
        assert metrics.value("diskwarden_iscsi_portal_up", portal=tgt.portal) == 1
        check_metrics(warden)
        warden.wait_ready().stop()
    assert "leaving behind" not in warden.logs() and "a-wrong-secret" not in warden.logs()


@pytest.mark.parametrize("text, reason", [(None, "no_initiator"), ("GenerateName=yes\n", "no_iscsid")])
def test_a_host_without_open_iscsi(agent, node, tgt, name_file, text, reason):
    name_file.write_text(text) if text else name_file.unlink()
    warden = agent(config=lists(plain(node, [tgt.portal], ("a", tgt.add_target().add_lun(MiB)))))
    assert "initiatorname.iscsi" in wait_problem(warden, "a", reason)


def test_lists_follow_node_names_labels_and_reloads(agent, node, tgt):
    def item(name, **keys):
        return plain(node, [tgt.portal], {"name": name, "target": f"iqn.none:{name}"}, **keys)

    def wait_names(*names):
        warden.wait_for(lambda: [lun["name"] for lun in warden.json("list").get("luns", [])] == list(names),
                        f"the LUNs {names}")

    warden = agent(config={"minResyncPeriod": "1s", **lists(
        item("a", nodes=[node.name]), item("b", nodes=["elsewhere"]),
        item("c-$(NODE_NAME)", nodeLabels={"storage": "nas"}))})
    wait_names("a")
    node.cluster.patch("node", node.name, {"metadata": {"labels": {"storage": "nas"}}})
    wait_names("a", f"c-{node.name}")
    node.cluster.patch("node", node.name, {"metadata": {"labels": {"storage": None}}})
    wait_names("a")
    warden.configure(lists())
    wait_names()


def test_truenas_makes_the_luns_and_keeps_them(agent, node, truenas):
    config = closed(truenas).config()
    warden = agent(config=lists(on_truenas(node, config, "a", "b")))
    assert "initiator and portal groups" in wait_problem(warden, "a", "initiator_not_allowed")
    wait_metric(warden, 1, "diskwarden_truenas_iscsi_running")
    assert truenas.inventory()["zvols"] == ["main/iscsi/a", "main/iscsi/b"]
    metrics = warden.metrics()
    assert metrics.value("diskwarden_truenas_up") == 1
    assert metrics.value("diskwarden_truenas_pool_available_bytes", dataset="main/iscsi") > 0
    assert metrics.value("diskwarden_truenas_api_calls_total", method="iscsi.extent.create") == 2
    assert "main/iscsi" in warden.cli("list").stdout
    check_metrics(warden)

    truenas.extent("a")["rpm"] = "7200"
    warden.configure(lists(on_truenas(node, config, "a", size="64Mi")))
    wait_metric(warden, 1, "diskwarden_lun_drifted_settings", lun="a")
    assert "7200" in lun_row(warden, "a")["drift"][0]
    assert truenas.lun("a").size == 64 * MiB

    truenas.set_service(False)
    warden.configure({"minResyncPeriod": "6m"})
    wait_problem(warden, "a", "truenas_service_off")
    warden.configure(lists())
    wait_metric(warden, None, "diskwarden_truenas_up")
    assert len(truenas.inventory()["zvols"]) == 2
    assert not any(method.endswith(".delete") for method in truenas.changes())


def test_a_wrong_key_costs_one_login_for_all_luns_and_a_new_one_needs_no_restart(agent, node, make_truenas):
    nas = closed(make_truenas("25.10"))
    config = rig.scratch("backend") / "truenas.yaml"
    names = [f"n{number}" for number in range(25)]
    warden = agent(config=lists(on_truenas(node, config, *names)))
    assert str(config) in wait_problem(warden, "n0", "bad_config")

    config.write_text(yaml.safe_dump(nas.settings(httpConnection={"apiKey": "1-wrong-key"})))
    wait_metric(warden, 25, "diskwarden_lun_problem", reason="truenas_wrong_key")
    wait_event(node.cluster, node.name, "LunNotLinked")
    assert warden.metrics().value("diskwarden_truenas_up") == 0

    # One login for each LUN would have used up the server's twenty a minute.
    config.write_text(yaml.safe_dump(nas.settings()))
    warden.wait_for(lambda: len(nas.inventory()["zvols"]) == 25, "the zvols")
    assert "Rate Limit" not in warden.logs() and "wrong-key" not in warden.logs()


def test_a_lun_that_truenas_refuses_holds_up_no_other(agent, node, truenas):
    item = on_truenas(node, closed(truenas).config(), "a" * 100, "fine")
    item["luns"].append({"name": "huge", "size": "900Ti"})
    warden = agent(config=lists(item))
    wait_problem(warden, "a" * 100, "truenas_bad_name")
    wait_problem(warden, "huge", "truenas_pool_full")
    wait_problem(warden, "fine", "initiator_not_allowed")
