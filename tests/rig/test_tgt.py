"""The rig's iSCSI target, as libiscsi's own tools see it."""
from rig import HOST_ADDRESS, MiB, run
from rig.tgt import IPV6_ADDRESS, SECOND_ADDRESS, Tgt


def url(portal, lun, account=""):
    return f"iscsi://{account}{portal}/{lun.target.iqn}/{lun.number}"


def test_a_lun_is_served_on_every_portal_and_again_after_a_restart():
    with Tgt([HOST_ADDRESS, SECOND_ADDRESS, IPV6_ADDRESS]) as tgt:
        lun = tgt.add_target().add_lun(8 * MiB, block_size=4096, serial="abc123")
        lun.grow(16 * MiB)
        for portal in tgt.portals:
            capacity = run("iscsi-readcapacity16", url(portal, lun)).stdout
            assert f"Total size:{16 * MiB}" in capacity and "BYTES:4096" in capacity and "LBPME:1" in capacity
        tgt.stop()
        assert run("iscsi-inq", url(tgt.portal, lun), status=None).returncode != 0
        tgt.start()
        assert "abc123]" in run("iscsi-inq", "-e", 1, "-c", 0x80, url(tgt.portal, lun)).stdout


def test_chap_and_initiator_lists_keep_others_out():
    def admitted(name, account, query=""):
        address = url(tgt.portal, lun, account) + query
        return run("iscsi-inq", "-i", name, address, status=None).returncode == 0

    with Tgt() as tgt:
        target = tgt.add_target(chap=("me", "my-own-secret"), mutual=("nas", "the-nas-secret"),
                                initiators=["iqn.2026-01.test:a"])
        lun = target.add_lun(8 * MiB)
        mutual = "?target_user=nas&target_password="
        assert admitted("iqn.2026-01.test:a", "me%my-own-secret@", mutual + "the-nas-secret")
        assert not admitted("iqn.2026-01.test:a", "me%my-own-secret@", mutual + "another-secret")
        assert not admitted("iqn.2026-01.test:a", "me%another-secret@")
        assert not admitted("iqn.2026-01.test:b", "me%my-own-secret@")
        target.allow(None)
        assert admitted("iqn.2026-01.test:b", "me%my-own-secret@")
