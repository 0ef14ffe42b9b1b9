"""`diskwarden controller` with what only TrueNAS has: ids that repeat, and a limit on logins."""
import time
import uuid

import pytest

import rig
from control_support import handle_of, name_of, serve
from rig.isolation import unique
from rig.truenas.site import Site

__all__ = ["serve"]
BY_CLAIM = {"csi": {"volume": {"idTemplate": "{{ parameters.[csi.storage.k8s.io/pvc/namespace] }}-"
                                             "{{ parameters.[csi.storage.k8s.io/pvc/name] }}"}}}


def serve_nas(serve, **sections):
    return serve("truenas", site=Site(node_name=unique("node"), **sections))


@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_a_claim_that_is_made_again_at_once_has_its_data_only_under_retain(serve, policy):
    csi = serve_nas(serve, _private=BY_CLAIM).start()
    site, chosen = csi.site, csi.storage_class(reclaimPolicy=policy)
    claim = csi.claim(chosen)
    old, handle = csi.pv(claim), f"default-{claim}"
    data = site.fill(handle)
    # It stays attached, and so whole, until the new claim has asked for it.
    attachment = name_of(csi.wait_attached(csi.attachment(old)))
    csi.cluster.delete("pvc", claim)
    csi.wait_gone("pvc", claim)
    csi.claim(chosen, name=claim)
    csi.wait_event(claim, "ProvisioningFailed", "cannot have yet")
    csi.detach(attachment)
    for _ in range(3):
        new = csi.pv(claim)
        assert name_of(new) != name_of(old) and handle_of(new) == handle and site.volumes() == [handle]
        assert site.content(handle) == (data if policy == "Retain" else bytes(len(data)))
        assert bool(csi.cluster.get("pv", name_of(old))) == (policy == "Retain")
        old, data = new, site.fill(handle)
        csi.cluster.delete("pvc", claim)
        csi.wait_gone("pvc", claim)
        csi.claim(chosen, name=claim)
    last = csi.pv(claim)
    if policy == "Delete":
        csi.delete(claim)
        csi.wait_nothing_left()
    else:
        assert site.content(handle_of(last)) == data


def test_an_earlier_pv_shows_whose_volume_it_is(serve):
    """democratic-csi has made both, and so recorded no claim."""
    csi = serve_nas(serve, _private=BY_CLAIM).start()
    own, other = unique("own"), unique("other")
    for name, namespace in (own, "default"), (other, "elsewhere"):
        handle = f"default-{name}"
        csi.make("PersistentVolume", spec={
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": str(csi.site.size)},
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())},
            "csi": {"driver": csi.driver, "volumeHandle": handle,
                    "volumeAttributes": csi.site.old_volume(handle, name=f"pvc-{name}")}})
    rig.wait_for(lambda: [pv["status"]["phase"] for pv in csi.pvs()] == ["Released"] * 2, "their release")
    theirs = csi.site.nas.zvol(f"default-{other}")
    data, marks = csi.site.fill(f"default-{own}"), dict(theirs.properties)
    assert csi.site.content(handle_of(csi.pv(csi.claim(name=own)))) == data
    csi.wait_event(csi.claim(name=other), "ProvisioningFailed", f"keeps for the claim elsewhere/{other}")
    assert theirs.properties == marks and len(csi.pvs()) == 3


@pytest.mark.release
def test_dropped_connections_cause_no_storm_of_logins(serve, monkeypatch):
    """The server takes 20 logins a minute and counts those that it refuses, so this may last a minute."""
    csi = serve_nas(serve, httpConnection={"api": "websocket"})
    nas, refused = csi.site.nas, []
    count_login = nas.count_login

    def count():
        refused.append(True)
        count_login()
        refused[-1] = False

    monkeypatch.setattr(nas, "count_login", count)
    csi.start()
    nas.before = lambda _: time.sleep(0.06)  # The claims outlast the six seconds.
    chosen, began = csi.storage_class(), time.monotonic()
    claims = [csi.claim(chosen) for _ in range(40)]
    for _ in range(6):
        nas.hang_up()
        time.sleep(1)
    nas.before = lambda _: None
    rig.wait_for(lambda: len(csi.pvs()) == 40, "40 PVs", timeout=180)
    assert sorted(handle_of(csi.pv(claim)) for claim in claims) == csi.site.volumes()
    print(f"{len(refused)} logins, {sum(refused)} refused, {time.monotonic() - began:.0f} s")
    assert 6 < len(refused) <= 45 and sum(refused) <= 15
