"""`doctor --backend` passes only what it has seen: rights to write, labels, and who serves a driver."""
import pytest

from doctor_support import NO_CLUSTER, changes, doctor, is_write, join, only, pv_spec, unchecked
from doctor_support import make_fixture, site_fixture  # noqa: F401
from rig.proxmox.site import REGION_KEY, ZONE_KEY
from rig.truenas import Status
from rig.truenas.site import COPIES, Site as Nas
from test_doctor import findings

LOCATION_KEY = "csi.hetzner.cloud/location"


def failures(site, cluster, *arguments, status=1, **options):
    text = doctor(site, cluster.admin_kubeconfig, "--json", *arguments, status=status, **options)
    return findings(text, "fail")


def pinned(key, value):
    condition = {"key": key, "operator": "In", "values": [value]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [condition]}]}}}


@pytest.mark.parametrize("release, transport", [("13.0", "rest"), ("24.10", "rest"), ("25.04", "websocket"),
                                                ("25.10", "rest"), ("26.0", "websocket")])
def test_each_right_that_a_volumes_life_needs_on_truenas_is_proven(release, transport):
    with Nas(release=release, tls=None if transport == "websocket" else False) as site:
        nas = site.nas
        site.old_volume("pvc-old")
        site.old_snapshot("pvc-old", "a")
        before = site.leftovers()
        assert "rights" in findings(doctor(site, NO_CLUSTER, "--json", status=0), "ok")
        assert site.leftovers() == before and changes(site) == 0
        assert {call.transport for call in nas.calls} == {transport}

        doctor(site, NO_CLUSTER, "--exercise", status=0)
        # CORE, which alone has these methods for properties, has no roles.
        used = {call.method for call in nas.calls if is_write(call) and ".userprop." not in call.method}
        nas.denied = set(used)
        text = doctor(site, NO_CLUSTER, "--json", "--exercise", status=1)
        assert len(used) >= 9
        assert all(f"call {method}," in findings(text, "fail")["rights"] for method in used)
        assert "rights" not in findings(text, "ok") and "exercise" in unchecked(text)
        assert site.leftovers() == before and not nas.key_revoked


def test_a_right_that_truenas_does_not_show_is_not_passed(cluster, make):
    def proxy_fails(call):
        if call.method == "iscsi.target.create":
            raise Status(500)

    with Nas(release="24.10") as site:
        make("StorageClass", "copies", provisioner=site.driver_name, parameters=COPIES)
        site.nas.before, site.nas.denied = proxy_fails, {"zfs.snapshot.clone"}
        text = doctor(site, cluster.admin_kubeconfig, "--json", status=0)
        assert "rights" not in findings(text, "ok") and "cannot clone" in findings(text, "warn")["rights"]
        assert "create a target" in unchecked(text)["rights"] and "class copies" in unchecked(text)["rights"]


def test_a_portal_that_truenas_lacks_fails():
    with Nas(iscsi={"targetGroups": [{"targetGroupPortalGroup": 7}]}) as site:
        assert "portal with id 7" in findings(doctor(site, NO_CLUSTER, "--json", status=1), "fail")["iscsi"]


@only("hetzner")
def test_a_hetzner_token_must_write_and_be_of_the_nodes_project(cluster, site, make):
    join(site, make)
    site.api.read_only = True
    assert "token_readonly" in failures(site, cluster, "--exercise")["rights"] and changes(site) == 0
    site.api.read_only = False

    join(site, make, "stranger", providerID="hcloud://999999")
    join(site, make, "moved", {LOCATION_KEY: "hel1"}, providerID=f"hcloud://{site.add_node()}")
    join(site, make, "metal", providerID="hrobot://7")
    make("PersistentVolume", "astray", spec={**pv_spec(site, site.plant("a", False)[0]),
                                             **pinned(LOCATION_KEY, "hel1")})
    make("StorageClass", "far", provisioner=site.driver_name,
         allowedTopologies=[{"matchLabelExpressions": [{"key": REGION_KEY, "values": ["sin"]}]}])
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=1,
                  env={"HCLOUD_VOLUME_DEFAULT_LOCATION": "ash"})
    failed, warned = findings(text, "fail"), findings(text, "warn")
    assert "stranger is server 999999" in failed["topology"] and "1 of 4" in findings(text, "ok")["topology"]
    assert f"moved has the label {LOCATION_KEY}=hel1, and its server is in fsn1" in failed["topology"]
    assert "affinity of astray" in failed["volume"] and "Node metal" in unchecked(text)["topology"]
    assert "far asks for a place where no Node is" in warned["storage-class"]
    assert "default location ash" in warned["topology"]


@only("proxmox")
def test_proxmox_labels_must_fit_the_config_and_the_cluster(cluster, site, make):
    join(site, make, "elsewhere", {REGION_KEY: "region-1"}, providerID=None)
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=1)
    assert "region region-1, and the config has only homelab" in findings(text, "fail")["topology"]
    assert "topology" not in findings(text, "ok") and "the VMs and storages" in unchecked(text)["rights"]

    join(site, make)
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=0)
    assert "elsewhere" in findings(text, "warn")["topology"] and "1 Nodes" in findings(text, "ok")["topology"]
    make("CSINode", "elsewhere", spec={"drivers": [{"name": site.driver_name, "nodeID": "elsewhere"}]})
    site.cluster.add_vm(102, "moved", "pve2")
    site.cluster.add_vm(103, "cold", hotplug="network,usb")
    for name in "moved", "cold", "no-vm":
        join(site, make, name, providerID=None)
    join(site, make, "typo", {ZONE_KEY: "pve9"})
    failed = failures(site, cluster)["topology"]
    for words in ("elsewhere has the region", "moved has the zone pve1, and its VM 102 runs on pve2",
                  "cold has hotplug: network,usb", "no VM for the node no-vm", "pve9, which is no member"):
        assert words in failed


@only("proxmox")
def test_proxmox_privileges_count_where_they_are_used(cluster, site, make):
    join(site, make)
    site.cluster.add_storage("old", "lvmthin")
    make("StorageClass", "fast", provisioner=site.driver_name, parameters=site.parameters)
    make("PersistentVolume", "old", spec=pv_spec(site, site.old_volume("pvc-a", "old")[0]))
    site.api.withheld = {"/vms/500": {"VM.Config.Disk"}, "/storage/local": {"Datastore.Allocate"}}
    assert not failures(site, cluster, status=0)

    site.api.withheld = {"/vms/101": {"VM.Config.Disk"}, "/storage/old": {"Datastore.AllocateSpace"}}
    failed = failures(site, cluster, "--exercise")["rights"]
    assert "VM.Config.Disk on /vms/101" in failed and "Datastore.AllocateSpace on /storage/old" in failed

    site.api.withheld = {}
    site.cluster.add_storage("remote", "lvmthin", nodes="pve2")
    for storage in "local", "absent", "remote":
        make("StorageClass", storage, provisioner=site.driver_name, parameters={"storage": storage})
    text = doctor(site, cluster.admin_kubeconfig, "--json", status=1)
    assert findings(text, "fail")["storage-class"].count("which no Node can use") == 3
    assert findings(text, "ok")["storage-class"].count("works") == 1 and changes(site) == 0


def test_the_config_is_read_from_its_secret(cluster, site, make):
    key = {"truenas": "driver-config-file.yaml", "proxmox": "config.yaml", "hetzner": "token"}[site.backend]
    config = site.api.token if key == "token" else site.controller_options["config"].read_text()
    make("Secret", "usual", stringData={key: config, "network": "n"})
    make("Secret", "single", stringData={"any": config})
    make("Secret", "other", stringData={"a": "{", "b": config})
    env = {"HCLOUD_TOKEN": "stale"}
    for reference in "default/usual", "default/single", "default/other/b":
        assert not failures(site, cluster, f"--backend-secret={reference}", status=0, env=env)
    failed = failures(site, cluster, "--backend-secret=default/other", status=2)
    assert f"no key {key} (it has: a, b)" in failed["config"]
    assert "HTTP 404" in failures(site, cluster, "--backend-secret=default/none", status=2)["config"]
    assert "fail  api" in doctor(site, NO_CLUSTER, "--backend-secret=default/usual", status=2)


@only("proxmox")
def test_a_secrets_config_reads_no_local_file(cluster, site, make):
    local = site.config.with_name("hidden")
    local.write_text(site.api.token_secret)
    config = site.config.read_text().replace(f"token_secret: {site.api.token_secret}",
                                             f"token_secret_file: {local}")
    make("Secret", "whole", stringData={"config.yaml": config, "hidden": site.api.token_secret})
    make("Secret", "prying", stringData={"config.yaml": config})
    failed = failures(site, cluster, "--backend-secret=default/prying", status=2)["config"]
    assert "is not in the Secret default/prying" in failed and not site.faults.requests
    assert not failures(site, cluster, "--backend-secret=default/whole", status=0)


@only("hetzner")
def test_what_is_in_the_way_of_a_handover_is_named(cluster, site, make):
    def said(status):
        return findings(doctor(site, cluster.admin_kubeconfig, "--json", status=0), status)

    def claim(name, driver):
        make("PersistentVolumeClaim", name, {"finalizers": ["diskwarden.io/provisioning"], "annotations": {
            "volume.kubernetes.io/storage-provisioner": driver}},
            spec={"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}})

    make("Pod", "ours", spec={"containers": [
        {"name": "controller", "image": "i", "args": ["controller", f"--driver-name={site.driver_name}"]}]})
    make("Lease", "csi-hetzner-cloud", spec={"holderIdentity": "ours_diskwarden_1"})
    make("Lease", "external-attacher-leader-csi-hetzner-cloud", spec={"holderIdentity": "hcloud-csi-0"})
    make("Lease", "external-resizer-csi-hetzner-cloud", spec={"holderIdentity": "ours_diskwarden_1"})
    claim("foreign", "other.example")
    claim("half-made", site.driver_name)
    warned = said("warn")
    assert "leader-csi-hetzner-cloud is held by hcloud-csi-0" in warned["controller"]
    assert "made: default/half-made before" in warned["claims"]

    cluster.patch("Lease", "external-attacher-leader-csi-hetzner-cloud",
                  {"spec": {"holderIdentity": "ours_diskwarden_1"}})
    cluster.delete("pvc", "half-made", force=True)
    passed = said("ok")
    assert "hold 3 Leases" in passed["controller"] and "claims" in passed
