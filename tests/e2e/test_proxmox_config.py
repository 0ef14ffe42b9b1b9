"""The config file, the credentials, and how a node's VM is found."""
import json
import textwrap
import uuid

import pytest

import rig
from proxmox_support import known_fixture, place, pve_fixture, refused  # noqa: F401
from rig.proxmox.site import REGION_KEY, Site, certificates

TOKEN = "  token_id: kubernetes-csi@pve!csi\n"


def flags(pve):
    return "--backend", "proxmox", "--backend-config", pve.site.config


def doctor(pve, status):
    """What doctor says of the config and the server."""
    result = rig.run_binary("diskwarden", "doctor", *flags(pve), status=status,
                            env={"KUBECONFIG": "/dev/null/none", "KUBERNETES_SERVICE_HOST": None})
    return " ".join((result.stdout + result.stderr).split())


def test_the_example_warns_of_insecure_and_keeps_its_secret(pve):
    pve.delete(pve.create())
    pve.site.api.token_secret, secret = "changed", pve.site.api.token_secret
    message = refused("UNAUTHENTICATED", pve.create)
    assert "clusters[0].insecure lets anyone" in pve.controller.logs()
    assert secret not in pve.controller.logs() + message + pve.controller.http("/metrics")[1]
    assert pve.controller.metrics().value("diskwarden_backend_requests_total", operation="resources",
                                          result="error") == 1


def test_a_config_as_people_save_it(pve):
    secret, directory = pve.site.api.token_secret, pve.site.config.parent
    (directory / "id").write_text("kubernetes-csi@pve!csi\r\n")
    (directory / "secret").write_text(f"\ufeff{secret}\n")
    pve.configure(TOKEN, "\n  Token_ID_File: id\n",
                  f"token_secret: {secret}", f"token_secret_file: {directory}/secret",
                  "/api2/json", "/", "insecure: true", 'insecure: "True"',
                  "clusters:", 'features: {provider: default, controllerVmID: "8000"}\nclusters:')
    pve.site.config.write_bytes(b"\xef\xbb\xbf" + pve.site.config.read_bytes().replace(b"\n", b"\r\n"))
    assert pve.create() == "homelab/pve1/local-lvm/vm-8000-pvc-a"


def test_the_values_of_the_old_drivers_chart(pve):
    config = "features: {controllerVmID: 8000, colour: red}\n" + pve.site.config.read_text()
    pve.site.config.write_text(f"replicaCount: 2\nexistingConfigSecret: ~\nconfig:\n"
                               f"{textwrap.indent(config, '  ')}"
                               "storageClass:\n- {name: encrypted, extraParameters: {luks: hunter2}}\n")
    assert pve.create() == "homelab/pve1/local-lvm/vm-8000-pvc-a"
    log = pve.controller.logs()
    assert "config.features.colour is not a known key" in log and "hunter2" not in log
    assert "storageClass is a value of proxmox-csi-plugin's chart" in log


@pytest.mark.parametrize("old, new, message", [
    ("url: https://", "url: https://user:hunter2@", "clusters[0].url must be written as"),
    ("region: homelab", "region: a/b", "clusters[0].region must be a label value"),
    (TOKEN, "", "clusters[0].token_id is missing"),
    ("!csi", "", "token_id must be written as USER@REALM!NAME"),
    ("token_secret: ", 'token_secret: "hunter2\\r\\nX: y"\n  x: ', "token_secret must be the token's value"),
    (TOKEN, TOKEN + "  username: root@pam\n  password: hunter2\n", "username and a token exclude each other"),
    (TOKEN, TOKEN + "  token_id_file: id\n", "token_id_file is one too many"),
    (TOKEN, TOKEN + "  ca: hunter2\n", "ca or ca_file holds no certificate"),
    ("clusters:", "features: {controllerVmID: 100}\nclusters:", "features.controllerVmID must be greater"),
    ("clusters:", "config: {clusters: []}\nservers:", "config.clusters must list from 1 to 64"),
    ("clusters:", "existingConfigSecret: pve\nservers:", "existingConfigSecret says that the config is in a"),
    ("clusters:", "features: {controllerVmID: 800}\nconfig:\n clusters: [{url: 'https://a', region: b,"
     " username: c, password: hunter2}]\nservers:", "features.controllerVmID must be under config"),
    ("clusters:", "servers:", "clusters must list from 1 to 64"),
])
def test_a_bad_config_names_file_key_and_cause(pve, old, new, message):
    pve.configure(old, new)
    result = rig.run_binary("diskwarden", "controller", *flags(pve),
                            "--endpoint", f"unix://{pve.site.config.parent}/csi.sock", status=2)
    assert str(pve.site.config) in result.stderr and message in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("key, file, trusted", [("ca_file", 0, True), ("pinned_certificate_file", 1, True),
                                                ("pinned_certificate_file", 0, False), (None, None, False)])
def test_certificates(pve, key, file, trusted):
    pve.configure("insecure: true",
                  f"insecure: true\n  {key}: {certificates()[file]}" if key else "insecure: false")
    if trusted:
        assert [pve.create()] == pve.site.volumes()
    else:
        assert "certificate" in refused("UNAVAILABLE", pve.create) and not pve.faults.requests


def test_a_password_gets_a_ticket_and_another_when_that_ends(pve):
    pve.site.api.passwords["csi@pve"] = password = "a&b=c +é%"
    pve.configure(TOKEN, "  username: csi@pve\n", f"token_secret: {pve.site.api.token_secret}",
                  f"password: {json.dumps(password)}")
    handle = pve.create()
    pve.site.api.tickets.clear()
    pve.attach(handle)
    assert sum("/ticket" in request.path for request in pve.faults.requests) == 2


def test_two_clusters(pve):
    with Site(node_name="far-1", region="far") as far:
        pve.configure("clusters:\n", "clusters:\n" + far.config.read_text().split("clusters:\n")[1])
        near, away = pve.create(), pve.create("pvc-b", places=[place("pve1", "far"), place("pve1")])
        pve.attach(away, "far-1")
        assert (pve.listed(), far.volumes()) == ({near: [], away: ["far-1"]}, [away])


def report_uuid(node, value):
    node.cluster.request("PATCH", f"/api/v1/nodes/{node.name}/status",
                         {"status": {"nodeInfo": {"systemUUID": value}}}, "application/merge-patch+json")


@pytest.mark.parametrize("way", ["providerID", "annotation", "name and uuid", "capmox"])
def test_ways_to_find_the_vm(known, node, way):
    if way == "capmox":
        known.configure("clusters:", "features: {provider: capmox}\nclusters:")
    handle = known.create()
    refused("NOT_FOUND", known.attach, handle)
    if way == "providerID":
        node.cluster.patch("node", node.name, {"spec": known.site.node_spec})
    elif way == "annotation":
        node.cluster.patch("node", node.name,
                           {"metadata": {"annotations": {"proxmox.sinextra.dev/instance-id": "101"}}})
    else:
        known.vm.name = "any" if way == "capmox" else f"{node.name}.lan"
        known.cluster.add_vm(100, node.name, smbios1=f"uuid={uuid.uuid4()}")
        report_uuid(node, known.vm.config["smbios1"].removeprefix("uuid=").upper())
    known.attach(handle)
    assert (known.holders(handle), known.listed()) == ([101], {handle: [node.name]})


@pytest.mark.parametrize("lie", ["uuid", "region"])
def test_a_node_that_claims_another_vms_id_moves_no_volume(known, node, lie):
    attached, free = known.create(), known.create("pvc-b")
    known.attach(attached, "node-1")
    if lie == "uuid":
        report_uuid(node, str(uuid.uuid4()))
    else:
        node.cluster.patch("node", node.name, {"metadata": {"labels": {REGION_KEY: "far"}}})
    assert lie in refused("NOT_FOUND", known.attach, free, f"{node.name}/101").lower()
    known.detach(attached, f"{node.name}/101")
    assert known.holders(attached) == [101]


def test_doctor_names_what_is_wrong_and_changes_nothing(pve):
    pve.cluster.down.add("pve2")
    pve.cluster.add_vm(9999, "unlucky")
    said = doctor(pve, 0)
    assert "pve2 is down" in said and "VM 9999 exists" in said
    pve.site.api.privileges.remove("Datastore.AllocateSpace")
    assert "lacks Datastore.AllocateSpace" in doctor(pve, 1)
    assert {request.method for request in pve.faults.requests} == {"GET"}
