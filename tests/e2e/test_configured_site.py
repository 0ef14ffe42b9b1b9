"""`tests/run contract FILE`, with a double in the place of a server that holds someone's data."""
import re
import sys

import pytest
import yaml

import rig
from controller_support import SITES, Csi
from rig import faults
from rig.configured_site import BadSiteFile, configured
from rig.csi import Controller

CONTRACT = "tests/e2e/test_driver_contract.py"


def describe(site, **changes):
    path = rig.scratch("site") / "site.yaml"
    options = {key: value if key == "env" else str(value) for key, value in site.controller_options.items()}
    path.write_text(yaml.safe_dump({"backend": site.backend, "parameters": site.parameters, **options,
                                    "topology": site.topology, "nodes": [site.node_id, site.add_node()],
                                    **changes}))
    return path


def run_suite(site_file, *arguments, status=0):
    done = rig.run(sys.executable, "-m", "pytest", *arguments, cwd=rig.process.TOP, status=status,
                   timeout=600, env={"DISKWARDEN_CONTRACT_SITE": site_file, "PYTEST_ADDOPTS": None})
    return done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["truenas", *(pytest.param(name, marks=pytest.mark.release)
                                                  for name in SITES if name != "truenas")])
def test_the_suite_passes_among_other_volumes_and_leaves_them_as_they_were(backend):
    with SITES[backend]() as site, Controller(backend, **site.controller_options) as controller:
        if backend == "truenas":
            site.nas.login_limit = 100000
        # Under the names that the suite uses on a double, and on both sides of its own in a list.
        owner = Csi(site, controller)
        attached, detached, _ = [owner.handle(name) for name in ("pvc-a", "pvc-b", "1")]
        owner.do("ControllerPublishVolume", attached)
        data = site.fill(detached)
        if "CREATE_DELETE_SNAPSHOT" in site.offers:
            owner.do("CreateSnapshot", detached)
        before = site.leftovers(), owner.call("ListVolumes")

        said = run_suite(describe(site), CONTRACT)
        assert re.search(r"= 1\d passed in ", said), said
        assert (site.leftovers(), owner.call("ListVolumes")) == before
        assert data is None or site.content(detached) == data


@pytest.fixture
def hetzner():
    """Its handles do not tell whose a volume is."""
    with SITES["hetzner"]().hurry() as site:
        yield site


def test_only_what_the_test_made_is_changed_or_cleaned_up(hetzner):
    earlier, _ = hetzner.plant("earlier", attached=False)
    with pytest.raises(AssertionError, match="Still there") as caught:
        with configured(describe(hetzner), SITES)() as site, \
                Controller(site.backend, **site.controller_options) as controller:
            csi = Csi(site, controller)
            for rpc in "DeleteVolume", "ControllerPublishVolume", "ControllerExpandVolume":
                with pytest.raises(AssertionError, match="is not ours"):
                    csi.do(rpc, earlier)
            csi.do("ControllerPublishVolume", csi.handle())
            meanwhile, _ = hetzner.plant("meanwhile", attached=False)
    assert f"Failed: []. Still there: ['{meanwhile}']" in str(caught.value)
    assert hetzner.volumes() == [earlier, meanwhile]


def test_a_volume_whose_create_got_no_answer_is_cleaned_up(hetzner):
    with configured(describe(hetzner), SITES)() as site, \
            Controller(site.backend, **site.controller_options) as controller:
        def die_once_it_exists(_):
            if hetzner.volumes():
                controller.kill()

        hetzner.faults.at(1, faults.hook(die_once_it_exists), 100)
        assert Csi(site, controller).status("CreateVolume", None) == "UNAVAILABLE" and hetzner.volumes()
        hetzner.faults.clear()
    assert hetzner.leftovers() == []


def test_the_inventory_shows_a_leak_that_csi_does_not(hetzner, tmp_path):
    (tmp_path / "old").touch()
    with pytest.raises(AssertionError, match=r"Still there: \['leak'\]"):
        with configured(describe(hetzner, inventory=["ls", str(tmp_path)]), SITES)():
            (tmp_path / "leak").touch()


def test_a_file_as_people_save_it(tmp_path):
    (tmp_path / "pve.yaml").touch()
    (tmp_path / "site.yaml").write_text("\ufeffbackend: proxmox\r\nconfig: pve.yaml\r\nnodes: [101, 102]\r\n"
                                        "parameters: {ssd: true}\r\n")
    kind = configured(tmp_path / "site.yaml", SITES)
    assert (kind.node_id, kind.parameters) == ("101", {"ssd": "true"})
    assert kind.controller_options["config"] == tmp_path / "pve.yaml"


@pytest.mark.parametrize("text, problem", [
    ("", "it must be a map"),
    ("env: {HCLOUD_TOKEN: s3cret: }", "line 1 is not valid YAML$"),
    ("backend: zfs", "backend: it must be one of truenas"),
    ("backend: hetzner\nnode: 1", "node: unknown key"),
    ("backend: hetzner\nnodes: 1", "nodes: it must be a list"),
    ("backend: hetzner\nnodes: [1, 1]", "nodes: it must list the ids of two nodes"),
    ("backend: hetzner\nenv: {a: [b]}", "env: it must be a map of single values"),
    ("backend: truenas\nnodes: [a, b]\nconfig: nas.yaml", "config: .*/nas.yaml is not a file")])
def test_a_bad_file_is_refused(tmp_path, text, problem):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(BadSiteFile, match=f"/site.yaml: {problem}"):
        configured(tmp_path / "site.yaml", SITES)


@pytest.mark.parametrize("arguments, status, problem", [
    (["tests/e2e/test_grpc.py"], 4, "is only for"), ([CONTRACT, "--shards=2"], 4, "one at a time"),
    ([CONTRACT], 2, "none.yaml: No such file")])
def test_nothing_else_runs_with_the_machines_network(tmp_path, arguments, status, problem):
    assert problem in run_suite(tmp_path / "none.yaml", *arguments, status=status)
