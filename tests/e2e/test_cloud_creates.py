"""Creates on Proxmox and Hetzner that nobody waits for any more, and the removal of what they made."""
import json

import pytest

import rig
from controller_support import Csi, holding, order
from rig import faults
from rig.hetzner.site import Site as Hetzner
from rig.proxmox.site import Site as Proxmox


def direct(site, operation, name="pvc-a", **parameters):
    options = site.controller_options
    return json.loads(rig.run_binary("volume_ops", site.backend, options.get("config", ""), operation, name,
                                     json.dumps(parameters), env=options.get("env")).stdout)


def create(site, name="pvc-a", **parameters):
    return direct(site, "create", name, **{**site.parameters, **parameters})


@pytest.fixture(name="site", params=[Proxmox, Hetzner], ids=lambda kind: kind.backend)
def site_fixture(request):
    with request.param.for_sweep("lazy") as site:
        yield site


def only(kind):
    return pytest.mark.parametrize("site", [kind], ids=[kind.backend], indirect=True)


def test_a_create_that_its_caller_gave_up_makes_nothing(site, csi_controller):
    """By then another replica may have made the volume, and deleted it again."""
    csi = Csi(site, csi_controller(site.backend, **site.controller_options))
    with holding(site) as reached:
        assert csi.status("CreateVolume", None, timeout=1) == "DEADLINE_EXCEEDED"
        reached()
        assert csi.code("Probe") == "OK"
    csi.controller.wait_for(lambda: " CreateVolume " in csi.controller.logs(), "the call to end")
    assert site.leftovers() == []


@pytest.mark.parametrize("name", ["pvc-a", "a name/that is hashed"])
def test_a_find_and_a_discard_reach_the_volume_of_their_name_alone(site, name):
    kept = create(site, name + "b")["handle"]
    for parameters in site.parameters, {}:
        handle = create(site, name)["handle"]
        assert direct(site, "find", name, **parameters) == {"code": "OK", "found": [handle]}
        for operation in "discard", "discard", "find":
            assert direct(site, operation, name, **parameters) == {"code": "OK"}
            assert site.volumes() == [kept] and len(site.leftovers()) == 1


@pytest.mark.parametrize("operation", ["find", "discard"])
def test_a_search_that_cannot_ask_does_not_say_that_nothing_is_there(site, operation):
    create(site)
    site.faults.at(1, faults.bad_gateway, 100)
    assert direct(site, operation)["code"] == "Unavailable"


def test_a_discard_of_what_is_unfinished_leaves_a_whole_volume(site):
    handle = create(site)["handle"]
    assert direct(site, "discard-unfinished") == {"code": "OK"} and site.volumes() == [handle]


def test_a_discard_leaves_an_attached_volume(site):
    handle, _ = site.plant("pvc-a", attached=True)
    assert direct(site, "discard")["code"] == "FailedPrecondition" and site.volumes() == [handle]


@only(Hetzner)
def test_a_discard_waits_for_a_volume_that_is_being_made(site):
    site.faults.on("POST", "/volumes", faults.cut_short)
    assert create(site)["code"] == "Unavailable" and site.cloud.running()
    assert direct(site, "discard") == {"code": "OK"} and site.leftovers() == []


@only(Hetzner)
def test_a_find_waits_for_a_volume_that_is_being_made(site):
    site.faults.on("POST", "/volumes", faults.cut_short)
    assert create(site)["code"] == "Unavailable" and site.cloud.running()
    assert direct(site, "find")["found"] == site.volumes() and not site.cloud.running()


@only(Proxmox)
def test_a_discard_looks_on_every_member_and_storage(site):
    files = site.cluster.add_storage("files", "dir")
    site.cluster.storages["local-lvm"].allocate("pve2", 9999, "vm-9999-pvc-a", site.size)
    files.allocate("pve2", 9999, "vm-9999-pvc-a.raw", site.size)
    create(site, storage="files", storageFormat="qcow2")
    create(site, storage="ceph")
    assert sorted(direct(site, "find")["found"]) == sorted(site.volumes())
    site.faults.on("DELETE", "delete-0", faults.bad_gateway)
    assert direct(site, "discard", storage="ceph")["code"] == "Unavailable" and site.notes()
    assert direct(site, "discard-unfinished") == {"code": "OK"} and not site.notes()
    assert direct(site, "discard") == {"code": "OK"} and site.leftovers() == []
    site.faults.requests.clear()
    assert direct(site, "discard", storage="local-lvm") == {"code": "OK"}
    assert len(site.faults.requests) == 3
    assert direct(site, "discard", storage="mistyped") == {"code": "OK"}


@only(Proxmox)
def test_a_discard_works_beside_a_damaged_image_and_without_statistics(site):
    files = site.cluster.add_storage("files", "dir")
    files.allocate("pve1", 9999, "vm-9999-other.qcow2", site.size, "qcow2").damaged = True
    handle = create(site, storage="files")["handle"]
    site.cluster.unreported.add("pve1")
    assert direct(site, "find", storage="files")["found"] == [handle]
    assert direct(site, "discard", storage="files") == {"code": "OK"}
    assert site.leftovers() == ["homelab/pve1/files/9999/vm-9999-other.qcow2"]


@only(Proxmox)
def test_a_discard_fails_while_a_member_may_hide_the_volume(site):
    thick = site.cluster.add_storage("thick", "lvm")
    thick.allocate("pve1", 9999, "vm-9999-pvc-a", site.size)
    for blind in thick.broken_on, site.cluster.down:
        thick.allocate("pve2", 9999, "vm-9999-pvc-a", site.size)
        blind.add("pve1")
        result = direct(site, "discard", storage="thick")
        assert result["code"] == "Unavailable" and "pve1" in result["message"]
        assert site.volumes() == ["homelab/pve1/thick/vm-9999-pvc-a"]
        assert direct(site, "find", storage="thick")["code"] == "Unavailable"
        blind.clear()
    thick.settings["disable"] = 1
    assert "disabled" in direct(site, "discard", storage="thick")["message"]


@only(Proxmox)
def test_a_create_that_may_have_made_a_disk_ends_with_no_final_code(site, csi_controller):
    site.faults.on("POST", "/content", faults.refuse(faults.Reply(500, b"", {}, "proxy: no space left")))
    assert create(site)["code"] == "Unavailable"
    site.faults.on("POST", "/content", faults.hook(lambda _: site.old_volume("pvc-a")))
    csi = Csi(site, csi_controller(site.backend, **site.controller_options))
    assert csi.code("CreateVolume", **order(site, capacity_range={"required_bytes": 2**31})) == "UNAVAILABLE"
