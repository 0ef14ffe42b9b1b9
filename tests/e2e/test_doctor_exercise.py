"""`doctor --backend --exercise`: a scratch volume's life, its report, and what it leaves."""
import errno
import json
import math
import re
import signal
import threading

import pytest

import rig
from doctor_support import NO_CLUSTER, command, doctor, is_write, join, only, unchecked
from doctor_support import make_fixture, site_fixture  # noqa: F401
from rig import faults
from rig.process import Daemon, binary
from rig.truenas import Refused
from test_doctor import findings

SCRATCH = r"diskwarden-doctor-[0-9a-f]{12}"


def alone(site):
    """The arguments of an exercise that has no cluster."""
    return ["--exercise", *(["--parameter=storage=local-lvm"] if site.backend == "proxmox" else [])]


def others(site):
    """Lays down what is not the exercise's, and returns all that the server has."""
    if site.backend == "truenas":
        site.old_volume("pvc-old")
        site.old_snapshot("pvc-old", "a")
    else:
        site.plant("pvc-old", False)
    return site.leftovers()


@only("proxmox")
def test_a_member_that_is_down_keeps_no_scratch_disk_on_another(site):
    name = "diskwarden-doctor-0123456789ab"
    site.plant(name, False)
    site.cluster.down.add("pve2")
    text = doctor(site, NO_CLUSTER, f"--clean-up={name}", "--parameter=storage=local-lvm", status=1)
    assert site.leftovers() == [] and "cannot be read on pve2" in text


def test_a_volume_lives_and_leaves_a_report_and_nothing_else(cluster, site, make):
    before = others(site)
    join(site, make)
    make("StorageClass", "a-first", provisioner=site.driver_name, parameters=site.parameters)
    make("StorageClass", "usual", {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
         provisioner=site.driver_name,
         parameters={**site.parameters, "csi.storage.k8s.io/node-stage-secret-name": "hush"})
    text = doctor(site, cluster.admin_kubeconfig, "--exercise", "--json", status=0)
    report = json.loads(text)
    record, versions = report["exercise"], report["versions"]
    snapshots = ["snapshot", "delete snapshot"] * (site.backend == "truenas")
    assert [step["name"] for step in record["steps"]] == ["create", "grow", *snapshots, "delete"]
    assert all(step["ok"] and step["seconds"] >= step["requests"][0]["seconds"] for step in record["steps"])
    assert record["storageClass"] == "usual" and site.parameters.items() <= record["parameters"].items()
    assert re.fullmatch(SCRATCH, record["name"]) and record["cleanedUp"] and "hush" not in text
    assert versions["kubelet"] == "v1.34.1" and ("server" in versions) == (site.backend != "hetzner")
    assert "class a-first" in unchecked(text)["exercise"]
    assert ("only noted" in unchecked(text)["exercise"]) == (site.backend == "proxmox")
    assert site.leftovers() == before

    text = doctor(site, NO_CLUSTER, *alone(site), status=0, env={"KUBE_NODE_NAME": None})
    assert re.search(r"ok +exercise +grow: .* has (128M|1G|11G) \(\d+\.\d\d s, \d+ requests\)", text)
    assert f"Versions: diskwarden {versions['diskwarden']};" in text and "Requests to delete:\n" in text
    assert site.leftovers() == before


@only("proxmox")
def test_without_its_parameters_no_volume_is_tried(cluster, site):
    assert "needs the parameter storage" in doctor(site, NO_CLUSTER, "--exercise", status=1)
    text = doctor(site, cluster.admin_kubeconfig, "--exercise", "--storage-class=none", status=1)
    assert "no StorageClass none" in text
    doctor(site, None, *alone(site), "--kubeconfig=/nonexistent", status=2)
    assert not any(map(is_write, site.faults.requests))


def test_a_lost_reply_at_any_write_leaves_nothing(site):
    before = others(site)
    doctor(site, NO_CLUSTER, *alone(site), status=0)
    writes = sum(map(is_write, site.faults.requests))
    if site.backend == "truenas":
        site.nas.login_limit = math.inf
    for number in range(1, writes + 1):
        site.faults.at(number, faults.lost_reply, when=is_write)
        report = json.loads(doctor(site, NO_CLUSTER, *alone(site), "--json", status=None))
        site.faults.clear()
        assert report["exercise"]["cleanedUp"] and site.leftovers() == before, report
        assert report["ok"] == all(step["ok"] for step in report["exercise"]["steps"])
    assert len(site.faults.struck) == writes >= 3


@pytest.mark.parametrize("signals", [1, 2])
def test_a_signal_ends_it_after_the_step_and_a_second_at_once(site, signals):
    before, held, released = others(site), threading.Event(), threading.Event()

    def hold(request, proceed):
        reply = proceed()
        held.set()
        released.wait()
        return reply

    site.faults.at(1, hold, when=is_write)
    arguments, env = command(site, NO_CLUSTER, *alone(site))
    run = Daemon("doctor")
    run.spawn([binary(), *arguments], env)
    try:
        run.wait_for(held.is_set, "the first write")
        for number in (signal.SIGINT, signal.SIGTERM)[:signals]:
            run.signal(number)
        if signals == 1:
            released.set()
        assert run.wait_exit() == 1
    finally:
        released.set()
        run.kill()
    assert "not checked: grow" in run.logs() and "Sanitizer" not in run.logs()
    if signals == 1:
        assert "interrupted by a signal" in run.logs() and "clean up: nothing of" in run.logs()
    else:
        assert site.leftovers() != before
        doctor(site, NO_CLUSTER, *re.search(f"--clean-up {SCRATCH}", run.logs())[0].split(), status=0)
    assert site.leftovers() == before


@only("truenas")
def test_a_clean_up_takes_nothing_but_its_scratch_volume(site):
    def refuse(call):
        if call.method.endswith("snapshot.delete") and is_write(call):
            raise Refused("I/O error", errno.EIO)

    site.old_volume("a-first")
    site.old_snapshot("a-first", "a")
    before, site.nas.before = others(site), refuse
    text = doctor(site, NO_CLUSTER, "--exercise", "--json", status=1)
    record, failed = json.loads(text)["exercise"], findings(text, "fail")
    assert "I/O error" in record["steps"][3]["error"] and not record["cleanedUp"]
    assert any(request["failed"] for request in record["steps"][3]["requests"])
    assert f"{record['name']} and its snapshot may be left" in failed["leftover"]

    site.nas.before = None
    doctor(site, NO_CLUSTER, "--clean-up=pvc-old", status=2)
    doctor(site, NO_CLUSTER, f"--clean-up={record['name']}", status=0)
    assert site.leftovers() == before


@only("truenas")
def test_a_config_may_come_from_a_pipe_and_one_that_retains_gets_no_volume(site):
    def exercise(config):
        arguments, env = command(site, NO_CLUSTER, "--exercise", "--backend-config=/dev/stdin")
        return rig.run_binary("diskwarden", *arguments, env=env, input=config).stdout

    config = site.controller_options["config"].read_text()
    assert "would stay for good" in exercise(config + "_private: {csi: {volume: {deleteStrategy: retain}}}")
    assert not any(map(is_write, site.faults.requests))
    assert "delete: it is gone" in exercise(config)


@only("hetzner")
def test_a_create_that_is_not_answered_in_time_is_cleaned_up_and_doubted(site):
    site.faults.at(1, faults.after_effect(faults.time_out), when=is_write)
    text = doctor(site, NO_CLUSTER, "--exercise", "--json", "--timeout=3s", status=1)
    assert "create: no answer within the timeout" in findings(text, "fail")["exercise"]
    assert "--clean-up diskwarden-doctor-" in findings(text, "warn")["leftover"] and site.leftovers() == []
