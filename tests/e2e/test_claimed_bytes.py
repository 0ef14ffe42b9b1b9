"""Invariant 2: nothing is erased that a claimed PV reaches, whoever made it and whatever node it names."""
import re
import shlex
import shutil

import pytest

import rig
from rig.isolation import unique
from rig.node import HOSTNAME, ZONE
from volumes import (SECRET, has_secret, let, name, row, stays_unpublished, stays_untouched, uid,
                     wait_caught_up, wait_decision, wait_hold, wait_saved, wait_state, wipes_begun)
from wiping import OWN_RUN

LABEL = "diskwarden.io/node"


def affinity(key, operator, *values):
    requirement = {"key": key, "operator": operator, **({"values": values} if values else {})}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}}}


def pv_object(spec, **metadata):
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": unique("pv"), **metadata},
            "spec": {"capacity": {"storage": "32Mi"}, "accessModes": ["ReadWriteOnce"],
                     "storageClassName": "by-hand", "volumeMode": "Block", **spec}}


@pytest.fixture
def make_pv(cluster, node):
    """Makes a PV by hand and a claim for it, and returns the Claim."""
    made = []

    def make(spec, **metadata):
        made.append(cluster.create(pv_object(spec, **metadata)))
        return node.claim(made[-1])

    yield make
    cluster.revive()
    for pv in made:
        cluster.delete("pv", name(pv), force=True)


@pytest.fixture(scope="class")
def crowd(cluster):
    """More PVs of other nodes than are listed before a routine step."""
    for index in range(600):
        other = f"other-{index // 10}"
        spec = {"local": {"path": f"/mnt/disks/{index}"}, **affinity(HOSTNAME, "In", other)}
        cluster.create(pv_object(spec, labels={LABEL: other, "crowd": ""}))
    yield
    cluster.revive()
    cluster.request("DELETE", "/api/v1/persistentvolumes?labelSelector=crowd")
    rig.wait_for(lambda: not cluster.list("pv", labelSelector="crowd"), "the crowd to go")


def local(node, path):
    return {"local": {"path": str(path)}, **affinity(HOSTNAME, "In", node.name)}


def rename(agent, warden, make_node, **options):
    """The same machine and class under another Node."""
    warden.stop()
    return agent(node=make_node(), directory=warden.directory, classes={warden.storage_class: {}}, **options)


def set_ready(cluster, node, status):
    ready = {"type": "Ready", "status": status}
    cluster.patch("node", f"{node.name}/status", {"status": {"conditions": [ready]}})


def follow(warden, remedy):
    """Runs the commands of a remedy as they are printed."""
    for command in re.findall(r"`(.*?)`", remedy):
        program, *arguments = shlex.split(command)
        (warden.cluster.kubectl if program == "kubectl" else warden.cli)(*arguments)


def wipe_by_hand(warden, disk, *flags, **env):
    return rig.run(*OWN_RUN, warden.binary, "wipe", disk, "--yes", *flags, env={**warden.env, **env},
                   status=None)


@pytest.mark.slow
@pytest.mark.usefixtures("crowd")
class TestAmong600PVs:
    @pytest.mark.parametrize("kind", ["entry", "device", "zone", "any node", "hostPath"])
    def test_a_second_pv_keeps_the_wipe_off(self, agent, node, disks, make_pv, kind):
        warden, disk = agent(), disks.make()
        _, claim = let(warden, "a", disk)
        second = make_pv({
            "entry": local(node, warden.directory / "a"),
            "device": local(node, disk.path),
            "zone": {"local": {"path": disk.path}, **affinity(ZONE, "In", node.labels[ZONE])},
            "any node": {"local": {"path": disk.path}, **affinity(HOSTNAME, "Exists")},
            "hostPath": {"hostPath": {"path": disk.path}},
        }[kind])
        claim.delete()
        warden.wait_pv("a", "Released")
        assert second.pv_name in wait_hold(warden, "a", "shared-device")["holder"]
        assert second.pv_name in warden.cli("release", "a", "--wipe", status=1).stderr
        stays_untouched(warden, disk)

    def test_so_does_one_with_another_nodes_label(self, agent, node, disks, make_pv):
        warden, disk = agent(), disks.make()
        _, claim = let(warden, "a", disk)
        second = make_pv(local(node, disk.path), labels={LABEL: "other"})
        claim.delete()
        assert second.pv_name in wait_hold(warden, "a", "shared-device")["holder"]
        stays_untouched(warden, disk)

    def test_a_disk_linked_at_the_path_of_a_pv_made_by_hand_is_not_offered(self, agent, node, disks, make_pv):
        warden = agent().wait_ready()
        make_pv(local(node, warden.directory / "a"))
        warden.link("a", disks.make())
        wait_hold(warden, "a", "foreign-pv")
        stays_unpublished(warden, "a")

    def test_nor_if_that_pv_is_for_a_label_that_came_later(self, agent, node, disks, cluster, make_pv):
        warden = agent().wait_ready()
        make_pv({"local": {"path": str(warden.directory / "a")}, **affinity("database", "In", node.name)})
        cluster.patch("node", node.name, {"metadata": {"labels": {"database": node.name}}})
        warden.link("a", disks.make())
        wait_hold(warden, "a", "foreign-pv")
        stays_unpublished(warden, "a")

    def test_a_pv_for_the_same_path_on_other_nodes_is_of_no_concern(self, agent, disks, make_pv):
        warden, disk = agent(), disks.make()
        make_pv({"local": {"path": str(warden.directory / "a")}, **affinity(ZONE, "In", "another-zone")})
        pv, claim = let(warden, "a", disk)
        claim.delete()
        warden.wait_pv("a", after=pv)

    def test_a_start_and_an_offer_read_none_of_them(self, agent, disks):
        warden = agent()
        let(warden, "a", disks.make())
        lists = [event["requestURI"] for event in warden.requests()
                 if event["verb"] == "list" and "/persistentvolumes?" in event["requestURI"]]
        assert lists and all("labelSelector" in uri or "limit=1&" in uri for uri in lists)

    def test_a_renamed_node_keeps_its_bound_volume_until_that_is_moved(self, agent, node, make_node, disks,
                                                                       cluster):
        old, bound, free, released = agent(), disks.make(), disks.make(), disks.make()
        pv, claim = let(old, "bound", bound)
        _, leaving = let(old, "released", released)
        old.link("free", free)
        old.wait_pv("free")
        warden = rename(agent, old, make_node, start=False, config={"orphanPolicy": "wipe"})
        leaving.delete()
        hold = wait_hold(warden.start(), "bound", "node-renamed")
        for flag in "--wipe", "--publish", "--keep-data":
            assert name(pv) in warden.cli("release", "bound", flag, status=1).stderr
        warden.wait_pv("free")
        warden.wait_pv("released")
        assert [uid(each) for each in node.pvs()] == [uid(pv)] and released.is_zero()

        follow(warden, hold["remedy"])
        wait_state(warden, "bound", "bound")
        cluster.wait_phase("pvc", claim.name, "Bound")
        assert name(pv) in map(name, warden.node.pvs()) and has_secret(bound) and wipes_begun(warden) == 1

    @pytest.mark.parametrize("policy", ["hold", "wipe", "publish"])
    def test_without_records_the_pv_of_the_old_name_still_counts(self, agent, make_node, disks, cluster,
                                                                 policy):
        old, disk = agent(), disks.make()
        pv, claim = let(old, "a", disk)
        warden = rename(agent, old, make_node, start=False, settings={"unknownData": policy})
        shutil.rmtree(warden.directory / ".diskwarden")
        wait_hold(warden.start(), "a", "unknown-data" if policy == "hold" else "contested")
        assert name(pv) in wipe_by_hand(warden, disk, "--config", warden.config_dir).stderr
        refusal = warden.cli("release", "a", "--wipe", status=1).stderr
        assert name(pv) in refusal and claim.name in refusal
        stays_untouched(warden, disk)
        stays_unpublished(warden, "a")

        follow(warden, refusal)
        rig.wait_for(lambda: name(pv) in map(name, warden.node.pvs()), "the PV to be for the new name")
        cluster.wait_phase("pvc", claim.name, "Bound")
        assert has_secret(disk)


@pytest.mark.parametrize("here", [True, False], ids=["by path", "by annotation"])
def test_a_copy_with_another_nodes_label_keeps_the_wipe_off(agent, node, disks, make_pv, here):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    spec = local(node, disk.path) if here else {"local": {"path": "/a"}, **affinity(HOSTNAME, "In", "other")}
    copy = make_pv(spec, labels={LABEL: "other"}, annotations={
        "diskwarden.io/volume": pv["metadata"]["annotations"]["diskwarden.io/volume"]})
    claim.delete()
    assert copy.pv_name in wait_hold(warden, "a", "shared-device" if here else "contested")["holder"]
    stays_untouched(warden, disk)


def test_a_pv_on_the_source_of_a_bind_mount_keeps_the_wipe_off(agent, node, disks, make_pv):
    warden, source = agent(settings={"volumeMode": "Filesystem"}), disks.filesystem() / "volume"
    source.mkdir()
    disks.bind(source, warden.directory / "a")
    claim = node.claim(warden.wait_pv("a"))
    (source / "inner").mkdir()
    (source / "inner/table").write_bytes(SECRET)
    make_pv({**local(node, source / "inner"), "volumeMode": "Filesystem"})
    claim.delete()
    warden.wait_pv("a", "Released")
    wait_hold(warden, "a", "shared-device")
    stays_untouched(warden)
    assert (source / "inner/table").read_bytes() == SECRET


@pytest.mark.parametrize("state", ["offered", "claimed"])
def test_without_agent_and_cluster_a_wipe_is_refused_from_the_record(agent, node, disks, state):
    warden, disk = agent(), disks.make()
    warden.link("a", disk)
    pv = warden.wait_pv("a")
    if state == "offered":
        warden.stop()
    node.claim(pv)
    wait_saved(warden, state)
    warden.kill()
    disk.fill(SECRET)
    for flags in ["--config", warden.config_dir], ["--state-dir", warden.directory / ".diskwarden"]:
        done = wipe_by_hand(warden, disk, *flags, KUBECONFIG=None)
        assert done.returncode == 1 and f'"{state}"' in done.stderr and name(pv) in done.stderr
    assert has_secret(disk)


@pytest.mark.parametrize("running", [True, False])
def test_a_wipe_by_hand_is_refused_for_a_pv_that_is_none_of_ours(agent, node, disks, make_pv, running):
    warden, disk, spare = agent(start=running), disks.make(), disks.make()
    disk.fill(SECRET)
    claim = make_pv(local(node, disk.path))
    flags = ["--config", warden.config_dir] if running else []
    done = wipe_by_hand(warden, disk, *flags)
    assert done.returncode == 1 and claim.pv_name in done.stderr and has_secret(disk)
    assert wipe_by_hand(warden, spare, *flags).returncode == 0


def test_a_cluster_that_cannot_be_asked_is_not_taken_for_empty(agent, disks):
    warden, disk = agent(start=False, proxy=True), disks.make()
    disk.fill(SECRET)
    warden.proxy.cut()
    done = wipe_by_hand(warden, disk)
    assert done.returncode == 1 and "--standalone" in done.stderr and has_secret(disk)
    assert wipe_by_hand(warden, disk, "--standalone").returncode == 0 and disk.is_zero()


def test_the_receipt_of_a_wipe_by_hand_names_the_claim(agent, disks, cluster):
    warden, disk = agent(), disks.make()
    pv, claim = let(warden, "a", disk)
    cluster.delete("pv", name(pv), force=True)
    wait_hold(warden, "a", "orphan")
    assert wipe_by_hand(warden, disk, "--config", warden.config_dir).returncode == 0
    assert [receipt["claim"] for receipt in warden.json("receipts")] == [f"default/{claim.name}"]
    assert row(warden, "a")["state"] == "held"


def test_a_pv_for_a_label_that_the_node_gained_keeps_the_wipe_off(agent, node, disks, cluster, make_pv):
    warden, disk = agent(), disks.make()
    _, claim = let(warden, "a", disk)
    cluster.patch("node", node.name, {"metadata": {"labels": {"database": node.name}}})
    make_pv({"local": {"path": disk.path}, **affinity("database", "In", node.name)})
    claim.delete()
    wait_decision(warden, "a")
    stays_untouched(warden, disk)


def test_an_order_sees_a_pv_for_a_label_that_the_node_gained(agent, node, disks, cluster, make_pv):
    warden, disk = agent(), disks.make()
    disk.fill(SECRET)
    warden.link("a", disk)
    wait_hold(warden, "a", "unknown-data")
    cluster.patch("node", node.name, {"metadata": {"labels": {"database": node.name}}})
    make_pv({"local": {"path": str(warden.directory / "a")}, **affinity("database", "In", node.name)})
    warden.cli("release", "a", "--wipe", status=1)


def test_a_pv_whose_link_was_made_after_it_keeps_the_wipe_off(agent, node, disks, make_pv):
    warden, disk = agent(), disks.make()
    _, claim = let(warden, "a", disk)
    link = disks.directory / "database"
    make_pv(local(node, link))
    wait_caught_up(warden, disks)
    rig.holds_for(lambda: not row(warden, "a").get("hold"), "the PV reaches nothing")
    link.symlink_to(disk)
    claim.delete()
    wait_decision(warden, "a")
    stays_untouched(warden, disk)


def test_a_running_node_with_a_disk_of_the_same_identity_is_another(agent, make_node, disks, cluster):
    """As two virtual machines have that were set up alike."""
    twin, disk = agent(), disks.make()
    let(twin, "a", disk)
    twin.stop()
    set_ready(cluster, twin.node, "Unknown")
    warden = agent(node=make_node())
    warden.link("a", disk)
    wait_hold(warden, "a", "unknown-data")
    assert "when it is Ready" in warden.cli("release", "a", "--wipe", status=1).stderr
    set_ready(cluster, twin.node, "True")
    warden.cli("release", "a", "--wipe")
    receipt, = warden.wait_for(lambda: warden.json("receipts"), "the receipt")
    assert "claim" not in receipt and "pv" not in receipt


def test_a_ready_node_of_the_same_machine_is_not_another(agent, make_node, disks, cluster):
    old, disk = agent(), disks.make()
    let(old, "a", disk)
    set_ready(cluster, old.node, "True")
    warden = rename(agent, old, make_node, start=False, settings={"unknownData": "wipe"})
    for each in old.node, warden.node:
        cluster.patch("node", f"{each.name}/status", {"status": {"nodeInfo": {"systemUUID": "u"}}})
    shutil.rmtree(warden.directory / ".diskwarden")
    wait_decision(warden.start(), "a")
    stays_untouched(warden, disk)


def test_a_wipe_by_hand_of_an_entry_reads_the_record_beside_it(agent, disks):
    warden, disk = agent(), disks.make()
    let(warden, "a", disk)
    wait_saved(warden, "claimed")
    warden.stop()
    done = wipe_by_hand(warden, warden.directory / "a", KUBECONFIG=None)
    assert done.returncode == 1 and has_secret(disk), done.stderr


def test_a_wipe_by_hand_without_config_reads_the_state_home(agent, disks):
    home = rig.scratch("home")
    warden, disk = agent(env={"DISKWARDEN_STATE_HOME": home}), disks.make()
    let(warden, "a", disk)
    warden.stop()
    assert list(home.glob("*/volumes/*.json"))
    done = wipe_by_hand(warden, disk, KUBECONFIG=None)
    assert done.returncode == 1 and has_secret(disk), done.stderr
