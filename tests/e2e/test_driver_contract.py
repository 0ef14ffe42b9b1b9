"""What CSI demands of a controller, on every driver alike. rig/site.py has all that is known of one.

`tests/run contract FILE` runs this on a server that holds other volumes, so a test makes up no id but
through site.unique(), and changes only what it has made.
"""
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import controller_support
import rig
from controller_support import Csi, holding
from rig.configured_site import BadSiteFile, configured
from rig.csi import CsiError, capability
from rig.pool.site import Site as Pool
from rig.site import ServerSite

ATTACH, SNAPSHOTS, CLONES = "PUBLISH_UNPUBLISH_VOLUME", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME"
SERVER = "a double of its server"
REPLICAS = "two controllers at once"

SITES = {**controller_support.SITES, "pool": Pool}
if site_file := os.environ.get("DISKWARDEN_CONTRACT_SITE"):
    try:
        SITES = {"configured": configured(site_file, controller_support.SITES)}
    except BadSiteFile as error:
        pytest.fail(str(error), pytrace=False)


def has(kind, need):
    return {SERVER: issubclass(kind, ServerSite), REPLICAS: kind.replicas}.get(need, need in kind.offers)


def row(name, *guest_marks):
    return pytest.param(name, marks=[pytest.mark.guest, *guest_marks] if SITES[name].needs_guest else [])


def drivers(*needs, without=None):
    """Runs a test on the drivers that have all of these. If a site file leaves none, it is no test."""
    names = [row(name) for name, kind in SITES.items()
             if not has(kind, without) and all(has(kind, need) for need in needs)]
    return pytest.mark.parametrize("csi", names, indirect=True) if names else lambda test: None


@pytest.fixture(params=map(row, SITES))
def csi(request):
    with controller_support.entered(SITES[request.param], request) as site, site.controller() as controller:
        yield Csi(site, controller)


def served(csi, *rpcs):
    """Those of the methods that this driver has."""
    return [rpc for rpc in rpcs if ATTACH in csi.site.offers or "publish" not in rpc.lower()]


def at_once(functions):
    barrier = threading.Barrier(len(functions))
    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(lambda function: (barrier.wait(), function())[1], functions))


def test_the_capabilities_are_the_methods_that_it_serves(csi):
    assert csi.call("GetPluginInfo")["name"] == csi.site.driver_name
    plugin = csi.call("GetPluginCapabilities")["capabilities"]
    assert {"service": {"type": "CONTROLLER_SERVICE"}} in plugin
    assert {"volume_expansion": {"type": "ONLINE"}} in plugin
    assert ({"service": {"type": "VOLUME_ACCESSIBILITY_CONSTRAINTS"}} in plugin) == bool(csi.site.topology)

    offered = {item["rpc"]["type"] for item in csi.call("ControllerGetCapabilities")["capabilities"]}
    assert offered >= {"CREATE_DELETE_VOLUME", "EXPAND_VOLUME", "LIST_VOLUMES",
                       "LIST_VOLUMES_PUBLISHED_NODES", "GET_VOLUME", "VOLUME_CONDITION"}
    assert offered & {ATTACH, "GET_CAPACITY", SNAPSHOTS, "LIST_SNAPSHOTS", CLONES} == set(csi.site.offers)
    for name, rpc in [("GET_CAPACITY", "GetCapacity"), ("CREATE_DELETE_SNAPSHOT", "CreateSnapshot"),
                      ("CREATE_DELETE_SNAPSHOT", "DeleteSnapshot"), ("LIST_SNAPSHOTS", "ListSnapshots"),
                      (ATTACH, "ControllerPublishVolume"), (ATTACH, "ControllerUnpublishVolume"),
                      ("MODIFY_VOLUME", "ControllerModifyVolume")]:
        assert (name in offered) == (csi.code(rpc) != "UNIMPLEMENTED"), rpc


def test_every_step_of_a_life_can_be_repeated(csi):
    site, volume = csi.site, csi.create()
    handle = volume["volume_id"]
    assert csi.create() == volume and site.volumes() == [handle]
    assert volume["capacity_bytes"] == site.size and csi.nodes(handle) == []
    assert volume["accessible_topology"] == ([{"segments": site.topology}] if site.topology else [])

    if ATTACH in site.offers:
        attached = csi.do("ControllerPublishVolume", handle, volume_context=volume["volume_context"])
        assert csi.do("ControllerPublishVolume", handle, volume_context=volume["volume_context"]) == attached
        assert csi.nodes(handle) == [site.node_id]
    for size in 2 * site.size, 2 * site.size, site.size:
        assert csi.do("ControllerExpandVolume", handle, capacity_range={"required_bytes": size}) == \
            {"capacity_bytes": 2 * site.size, "node_expansion_required": True}
    for rpc in 2 * served(csi, "ControllerUnpublishVolume"):
        csi.do(rpc, handle)
        assert csi.nodes(handle) == []
    for _ in range(2):
        csi.do("DeleteVolume", handle)
        assert site.leftovers() == []


@drivers(ATTACH)
def test_a_volume_has_one_node_and_is_not_deleted_under_it(csi):
    handle, other = csi.handle(), csi.site.add_node()
    csi.do("ControllerPublishVolume", handle)
    assert csi.status("ControllerPublishVolume", handle, node_id=other) == "FAILED_PRECONDITION"
    assert csi.status("DeleteVolume", handle) == "FAILED_PRECONDITION"
    csi.do("ControllerUnpublishVolume", handle, node_id=other)
    assert csi.nodes(handle) == [csi.site.node_id]
    csi.do("ControllerUnpublishVolume", handle, node_id="")
    csi.do("ControllerPublishVolume", handle, node_id=other)
    assert csi.nodes(handle) == [other]


def test_what_does_not_exist(csi):
    gone, handle = csi.handle("pvc-gone"), csi.handle()
    csi.do("DeleteVolume", gone)
    for missing in gone, csi.site.unique("fake-vol-id"), "../" + handle, handle + "?x":
        for rpc in served(csi, "ControllerPublishVolume", "ControllerExpandVolume",
                          "ValidateVolumeCapabilities", "ControllerGetVolume"):
            assert csi.status(rpc, missing) == "NOT_FOUND", (rpc, missing)
        for rpc in served(csi, "ControllerUnpublishVolume", "DeleteVolume"):
            assert csi.status(rpc, missing) == "OK", (rpc, missing)
    if ATTACH in csi.site.offers:
        node = csi.site.unique("fake-node-id")
        assert csi.status("ControllerPublishVolume", handle, node_id=node) == "NOT_FOUND"
        assert csi.status("ControllerUnpublishVolume", handle, node_id=node) == "OK"
    assert csi.site.volumes() == [handle]


def test_names_and_sizes(csi):
    size = csi.site.size
    names = ["x" * 128, "X" * 128, "x" * 127 + "y", "a b/../é\"%41&\n", "a b/../c,ro=1&é", "disk-0"]
    handles = [csi.create(name, capacity_range=None)["volume_id"] for name in names]
    assert sorted(handles) == sorted(csi.site.volumes()) and len(set(handles)) == len(names)
    assert max(len(handle.encode()) for handle in handles) <= 128
    csi.create()
    assert csi.status("CreateVolume", None, capacity_range={"required_bytes": 2 * size}) == "ALREADY_EXISTS"
    for impossible in {"limit_bytes": 1}, {"required_bytes": (1 << 63) - 1}:
        assert csi.status("CreateVolume", None, name="pvc-b", capacity_range=impossible) == "OUT_OF_RANGE"


def test_bad_requests_reach_no_server(csi):
    bad_capabilities = [{}, {"mount": {}}, {"access_mode": {"mode": 1}}, capability(mode="UNKNOWN"),
                        capability(mode=99), capability(mode="MULTI_NODE_READER_ONLY"),
                        capability("block", "MULTI_NODE_MULTI_WRITER")]
    bad_ranges = [{"required_bytes": -1}, {"limit_bytes": -1}, {"required_bytes": 2, "limit_bytes": 1}]
    handle, itself = csi.site.unique("1"), csi.site.unique("pvc-a")
    cases = {
        "CreateVolume": {
            "name": ["", "x" * 129, "a\x01", "a\x85", "a\0b"], "capacity_range": bad_ranges,
            "volume_capabilities": [[], [capability(), capability("xfs")],
                                    *([capability(), bad] for bad in bad_capabilities)],
            "mutable_parameters": [{"iops": "1"}], "parameters": [{"a": "\0"}],
            "volume_content_source": [{}, {"snapshot": {}}, {"volume": {"volume_id": itself}}]},
        "ControllerPublishVolume": {"volume_id": [""], "node_id": ["", "x" * 257],
                                    "volume_capability": [None, *bad_capabilities]},
        "ControllerExpandVolume": {"volume_id": [""], "capacity_range": [None, {}, *bad_ranges]},
        "ValidateVolumeCapabilities": {"volume_id": [""], "volume_capabilities": [[], [{}]]},
        **{rpc: {"volume_id": [""]}
           for rpc in ("DeleteVolume", "ControllerUnpublishVolume", "ControllerGetVolume")}}
    for rpc in served(csi, *cases):
        for field, values in cases[rpc].items():
            for value in values:
                assert csi.status(rpc, handle, **{field: value}) == "INVALID_ARGUMENT", (rpc, field, value)
    assert csi.code("ListVolumes", max_entries=-1) == "INVALID_ARGUMENT"
    assert csi.code("ListVolumes", starting_token="invalid-token") == "ABORTED"
    assert csi.call("Probe") == {"ready": {"value": True}}
    assert "diskwarden_backend_requests_total" not in csi.controller.metrics()


def test_a_claim_for_many_nodes_is_refused(csi):
    shared = [capability(), capability("block", "MULTI_NODE_MULTI_WRITER")]
    with pytest.raises(CsiError, match="INVALID_ARGUMENT: .*MULTI_NODE_MULTI_WRITER.*ReadWriteOnce"):
        csi.create(volume_capabilities=shared)
    handle = csi.handle()
    answer = csi.do("ValidateVolumeCapabilities", handle, volume_capabilities=shared)
    assert "confirmed" not in answer and "one node" in answer["message"]
    single = [capability("block", f"SINGLE_NODE_{mode}")
              for mode in ("WRITER", "READER_ONLY", "SINGLE_WRITER", "MULTI_WRITER")]
    answer = csi.do("ValidateVolumeCapabilities", handle, volume_capabilities=single)
    assert answer["confirmed"]["volume_capabilities"] == single


@drivers(without=CLONES)
def test_a_source_that_cannot_be_copied_gives_no_empty_volume(csi):
    handle = csi.handle("pvc-source")
    snapshots = [] if SNAPSHOTS in csi.site.offers else [{"snapshot": {"snapshot_id": handle}}]
    for source in {"volume": {"volume_id": handle}}, *snapshots:
        with pytest.raises(CsiError, match="INVALID_ARGUMENT: .* cannot make a volume from"):
            csi.create(volume_content_source=source)
    assert csi.site.volumes() == [handle]


@drivers("GET_CAPACITY")
def test_capacity_as_the_provisioner_asks_for_it(csi):
    fields = {"parameters": {**csi.site.parameters, "csi.storage.k8s.io/fstype": "ext4"},
              "accessible_topology": {"segments": csi.site.topology} if csi.site.topology else None}
    for mode, has_room in ("UNKNOWN", True), ("MULTI_NODE_MULTI_WRITER", False):
        answer = csi.call("GetCapacity", volume_capabilities=[capability("", mode)], **fields)
        assert (answer["available_capacity"] >= csi.site.size) == has_room
    assert csi.code("GetCapacity") == "OK"


@pytest.mark.parametrize("csi", [row(name, pytest.mark.release) for name in SITES], indirect=True)
def test_twenty_claims_at_once_and_their_list_in_pages(csi):
    handles = at_once([lambda n=n: csi.handle(f"pvc-{n}") for n in range(20)])
    assert sorted(csi.site.volumes()) == sorted(handles) and len(set(handles)) == 20
    everything = [entry["volume"]["volume_id"] for entry in csi.call("ListVolumes")["entries"]]
    assert sorted(set(everything) - csi.site.foreign) == sorted(handles)
    listed, token, size = [], "", len(everything) // 3 + 1
    for expected in size, size, len(everything) - 2 * size:
        page = csi.call("ListVolumes", max_entries=size, starting_token=token)
        assert len(page["entries"]) == expected
        listed += [entry["volume"]["volume_id"] for entry in page["entries"]]
        token = page["next_token"]
        # A token outlives its volume and its controller.
        if listed[-1] in handles:
            csi.do("DeleteVolume", listed[-1])
        csi.controller.kill()
        csi.controller.start()
    assert sorted(listed) == sorted(everything) and token == ""
    at_once([lambda handle=handle: csi.do("DeleteVolume", handle) for handle in handles])
    assert csi.site.leftovers() == []


@drivers(REPLICAS)
def test_two_replicas_make_one_volume_of_a_name(csi, csi_controller):
    other = Csi(csi.site, csi_controller(csi.site.backend, **csi.site.controller_options))
    codes = at_once([lambda one=one: one.status("CreateVolume", None) for one in [csi, other] * 3])
    assert "OK" in codes and set(codes) <= {"OK", "ABORTED", "UNAVAILABLE"}
    assert [csi.handle()] == [other.handle()] == csi.site.volumes()
    other.do("DeleteVolume", csi.handle())
    assert csi.site.leftovers() == []


@drivers(SERVER, ATTACH)
def test_a_second_call_for_a_volume_is_aborted(csi):
    handle = csi.handle()
    with ThreadPoolExecutor() as pool, holding(csi.site) as reached:
        first = pool.submit(csi.do, "ControllerPublishVolume", handle)
        reached()
        for rpc in ("ControllerPublishVolume", "ControllerUnpublishVolume", "ControllerExpandVolume",
                    "DeleteVolume"):
            assert csi.status(rpc, handle, timeout=rig.waiting.DEADLINE) == "ABORTED"
    first.result()
    assert csi.nodes(handle) == [csi.site.node_id]


@drivers(SERVER, ATTACH)
@pytest.mark.parametrize("rpc", ["ControllerPublishVolume", "ControllerUnpublishVolume"])
def test_a_call_that_its_caller_gave_up_moves_nothing(csi, rpc):
    """By then the other replica may have done it, and a later call the opposite."""
    handle = csi.handle()
    if rpc == "ControllerUnpublishVolume":
        csi.do("ControllerPublishVolume", handle)
    before = csi.nodes(handle)
    with holding(csi.site) as reached:
        assert csi.status(rpc, handle, timeout=1) == "DEADLINE_EXCEEDED"
        reached()
        assert csi.code("Probe") == "OK"
    csi.controller.wait_for(lambda: f" {rpc} " in csi.controller.logs(), "the call to end")
    assert csi.nodes(handle) == before
    csi.do(rpc, handle)
    assert csi.nodes(handle) != before


@drivers(SERVER)
def test_sigterm_ends_running_calls_as_ones_to_repeat(csi):
    with ThreadPoolExecutor() as pool, holding(csi.site) as reached:
        first = pool.submit(csi.status, "CreateVolume", None)
        reached()
        csi.controller.stop()
    assert first.result() == "UNAVAILABLE" and csi.controller.logs().endswith(" stopped\n")
    csi.controller.start()
    assert [csi.handle()] == csi.site.volumes()


def test_metrics_and_the_log(csi):
    secret = {"secrets": {"key": "s3cret"}, "volume_capabilities": [capability(mount_flags=["pass=s3cret"])]}
    handle = csi.create(**secret)["volume_id"]
    csi.status("CreateVolume", None, name="x" * 129, **secret)
    csi.nodes(handle)
    metrics, labels = csi.controller.metrics(), {"driver": csi.site.driver_name, "method": "CreateVolume"}
    for code in "OK", "InvalidArgument":
        assert metrics.value("diskwarden_csi_calls_total", code=code, **labels) == 1
    assert metrics.value("diskwarden_csi_call_duration_seconds_count", **labels) == 2
    if isinstance(csi.site, ServerSite):
        assert metrics.value("diskwarden_backend_requests_total", backend=csi.site.backend, result="ok") > 0
    assert metrics.value("diskwarden_backend_requests_total") == \
        metrics.value("diskwarden_backend_request_duration_seconds_count")
    logs = csi.controller.logs()
    assert [line.split()[1:4] for line in logs.splitlines() if "Volume" in line] == \
        [["info", "CreateVolume", "done"], ["warning", "CreateVolume", "failed"]]
    assert "s3cret" not in logs + metrics.text


@drivers(SNAPSHOTS, "LIST_SNAPSHOTS")
def test_snapshots_and_sources(csi):
    handle, other = csi.handle(), csi.handle("pvc-b")
    snapshot = csi.do("CreateSnapshot", handle)["snapshot"]
    assert csi.do("CreateSnapshot", handle)["snapshot"] == snapshot
    assert snapshot["ready_to_use"] and snapshot["creation_time"]["seconds"] > 0
    assert (snapshot["source_volume_id"], snapshot["size_bytes"]) == (handle, csi.site.size)
    assert csi.status("CreateSnapshot", other) == "ALREADY_EXISTS"
    for bad in {"name": ""}, {"name": "x" * 129}, {"source_volume_id": ""}:
        assert csi.status("CreateSnapshot", handle, **bad) == "INVALID_ARGUMENT"
    second = csi.do("CreateSnapshot", other, name="x" * 128)["snapshot"]

    def listed(**fields):
        page = csi.call("ListSnapshots", **fields)
        return [entry["snapshot"] for entry in page["entries"]
                if entry["snapshot"]["snapshot_id"] not in csi.site.foreign], page["next_token"]

    none = csi.site.unique("none")
    assert listed(snapshot_id=snapshot["snapshot_id"]) == listed(source_volume_id=handle) == ([snapshot], "")
    assert listed(snapshot_id=none) == listed(source_volume_id=none) == ([], "")
    first, token = listed(max_entries=1)
    assert first + listed(starting_token=token)[0] in ([snapshot, second], [second, snapshot])

    sources = {"snapshot": snapshot["snapshot_id"]}
    if CLONES in csi.site.offers:
        sources["volume"] = handle
    for kind, source in sources.items():
        wanted = {kind: {f"{kind}_id": source}}
        for _ in range(2):
            assert csi.create(f"pvc-{kind}", volume_content_source=wanted)["content_source"] == wanted
        assert csi.status("CreateVolume", None, volume_content_source=wanted,
                          name="pvc-b") == "ALREADY_EXISTS"
        assert csi.status("CreateVolume", None, name="pvc-c",
                          volume_content_source={kind: {f"{kind}_id": none}}) == "NOT_FOUND"
    assert csi.code("DeleteSnapshot") == "INVALID_ARGUMENT"
    for gone in second["snapshot_id"], second["snapshot_id"], none:
        csi.call("DeleteSnapshot", snapshot_id=gone)
    assert listed() == ([snapshot], "")


@drivers(SERVER, SNAPSHOTS, CLONES)
@pytest.mark.parametrize("kind", ["snapshot", "volume"])
def test_a_source_is_shared_by_its_copies_and_kept_from_other_calls(csi, kind):
    handle = csi.handle()
    source = {f"{kind}_id": csi.do("CreateSnapshot", handle)["snapshot"]["snapshot_id"]
              if kind == "snapshot" else handle}
    with ThreadPoolExecutor() as pool, holding(csi.site) as reached:
        copies = [pool.submit(csi.create, f"pvc-{n}", volume_content_source={kind: source}) for n in range(3)]
        reached()
        assert csi.code(f"Delete{kind.title()}", **source) == "ABORTED"
        if kind == "volume":
            assert csi.status("CreateSnapshot", handle, name="snap-b") == "ABORTED"
    assert sorted([handle] + [copy.result()["volume_id"] for copy in copies]) == sorted(csi.site.volumes())
