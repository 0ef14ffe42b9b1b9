"""A setting of a replaced driver is obeyed, reported or refused."""
import signal

import pytest
import yaml

import rig
from csi_truenas_support import DETACHED, drive_fixture  # noqa: F401
from proxmox_support import pve_fixture  # noqa: F401
from rig.csi import capability
from rig.csi.installation import make_site


def strategy(word, key="deleteStrategy"):
    return {"_private": {"csi": {"volume": {key: word}}}}


def reconfigure(driver, settings, outcome="reloaded the configuration"):
    seen = driver.controller.logs().count(outcome)
    driver.site.controller_options["config"].write_text(yaml.safe_dump({**driver.nas.settings(), **settings}))
    driver.controller.signal(signal.SIGHUP)
    rig.wait_for(lambda: driver.controller.logs().count(outcome) > seen, outcome)


def test_a_retained_volume_stays_whole_under_any_later_config(drive):
    driver = drive()
    driver.create("a")
    data, before = driver.fill("a"), driver.state()
    reconfigure(driver, strategy("retain"))
    driver.delete("a")
    driver.delete("never-made")
    assert driver.state() == before
    for parameters in None, DETACHED:
        driver.delete_snapshot(driver.snapshot("a", "s", parameters))
    assert driver.site.leftovers() == before[0]
    reconfigure(driver, strategy("delete"))
    driver.delete(driver.create("b")["volume_id"])
    assert driver.site.leftovers() == before[0] and driver.content("a") == data


def test_retain_keeps_a_volume_that_was_deleted_before_it_was_set(drive):
    driver = drive()
    driver.create("a")
    snapshot = driver.snapshot("a", "s")
    driver.delete("a")
    reconfigure(driver, strategy("Retain"))
    driver.delete_snapshot(snapshot)
    assert driver.nas.inventory()["zvols"] == ["main/iscsi/a"] and not driver.snapshots()


def test_nothing_is_deleted_by_a_config_that_a_bad_one_was_to_replace(drive):
    driver = drive()
    driver.create("a")
    snapshot = driver.snapshot("a", "s")
    reconfigure(driver, strategy("retian"), "deleteStrategy must be one of delete, retain")
    driver.refused("UNAVAILABLE", driver.delete, "a")
    driver.refused("UNAVAILABLE", driver.delete_snapshot, snapshot)
    reconfigure(driver, {})
    driver.delete_snapshot(snapshot)
    driver.delete("a")
    assert not driver.site.leftovers()


def test_a_key_that_only_csi_volumes_would_miss_stops_only_the_controller(drive):
    nas = drive().nas
    config = nas.directory / "template.yaml"
    config.write_text(yaml.safe_dump({**nas.settings(), **strategy("{{ lower name }}", "idTemplate")}))
    done = rig.run_binary("diskwarden", "doctor", "--backend=truenas", "--backend-config", config, status=2)
    assert "_private.csi.volume.idTemplate has an expression" in done.stdout
    assert "idTemplate applies only to CSI volumes" in nas.cli("list", config=config).stderr


@pytest.mark.parametrize("backend", ["truenas", "proxmox", "hetzner"])
def test_a_class_parameter_that_is_not_read_is_reported(csi_controller, backend):
    with make_site(backend, None, "node-1") as site:
        controller = csi_controller(backend, **site.controller_options)

        def create(**more):
            return controller.code(
                "CreateVolume", name="pvc-a", volume_capabilities=[capability()],
                capacity_range={"required_bytes": site.size},
                accessibility_requirements={"requisite": [{"segments": site.topology}]},
                parameters={**site.parameters, "csi.storage.k8s.io/pv/name": "pvc-a", **more})

        assert create(encrypted="true") == "INVALID_ARGUMENT" and not site.leftovers()
        assert create() == "OK" and "is ignored" not in controller.logs()
        assert create(**{"replicateZones": "a", "example.org/tier": "b"}) == "OK"
        for key in "replicateZones", "example.org/tier":
            assert f"parameter {key} is not known, and is ignored" in controller.logs()


def test_a_snapshot_class_is_read_in_any_letter_case_or_reported(drive):
    driver = drive()
    driver.create("a")
    assert driver.snapshot("a", "s", {"democratic-csi.org/DetachedSnapshots": "true", "keep": "7"}) == "a/s"
    assert driver.controller.logs().count("is ignored") == 1 and "parameter keep" in driver.controller.logs()


def test_unsafemount_has_proxmox_back_the_volumes_up(pve):
    replica = pve.replica(env={"UNSAFEMOUNT": "true"})
    replica.attach(replica.create())
    assert "backup=1" in pve.vm.config["scsi1"]


def test_the_variables_of_hcloud_csi_that_flags_replace_are_reported(csi_controller):
    with make_site("hetzner", None, "node-1") as site:
        options = site.controller_options
        env = {**options["env"], "METRICS_ENDPOINT": ":9189"}
        controller = csi_controller("hetzner", **{**options, "env": env})
        assert "METRICS_ENDPOINT is not supported, and is ignored: give --listen" in controller.logs()
