"""What libiscsi finds out about a LUN, and the cause that it gives when it cannot, against tgtd."""
import contextlib
import json
import socket
import threading

import pytest

import rig
from rig import MiB
from rig.tgt import IPV6_ADDRESS, SECOND_ADDRESS, Tgt

INITIATOR = "iqn.2026-01.test.rig:driver"
OURS, THEIRS = ("node", "initiator-secret"), ("nas", "target-secret")


@pytest.fixture(scope="module")
def tgt():
    with Tgt([rig.HOST_ADDRESS, SECOND_ADDRESS, IPV6_ADDRESS, "127.0.0.1"]) as server:
        yield server


def check(portal, target, number=-1, chap=None, mutual=None, timeout_ms=60000):
    env = dict(zip(["CHAP_USER", "CHAP_SECRET", "MUTUAL_USER", "MUTUAL_SECRET"],
                   (chap or ()) + (mutual or ())))
    done = rig.run_binary("lun_check", portal, getattr(target, "iqn", target), number, timeout_ms, env=env)
    assert not any(account[1] in done.stdout + done.stderr for account in (chap, mutual) if account)
    return json.loads(done.stdout)


def fails(found, reason, *parts):
    __tracebackhide__ = True
    assert found.get("reason") == reason, found
    assert all(part in found["message"] for part in parts), found


@contextlib.contextmanager
def server(answer):
    """A portal that answers the first packet of each connection with answer(packet), and hangs up."""
    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    header = connection.recv(48, socket.MSG_WAITALL)
                    connection.recv(int.from_bytes(header[5:8], "big") + 3 & ~3, socket.MSG_WAITALL)
                    connection.sendall(answer(header))

    with socket.create_server((rig.HOST_ADDRESS, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield "%s:%d" % listener.getsockname()
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("block_size, unmap, size", [(512, True, 32 * MiB), (4096, False, 3 << 40)])
def test_a_lun_tells_its_naa_size_and_block_size(tgt, block_size, unmap, size):
    lun = tgt.add_target().add_lun(size, block_size=block_size, unmap=unmap)
    for portal in tgt.portals:
        assert check(portal, lun.target) == {"lun": 1, "naa": lun.naa, "size": size, "blockSize": block_size,
                                             "unmap": unmap, "address": portal}
    rig.wait_for(lambda: not lun.target.sessions(), "no login to be left")
    assert lun.allocated() == 0


def test_a_name_is_looked_up(tgt):
    lun = tgt.add_target().add_lun(MiB)
    assert check(f"LocalHost:{tgt.port}", lun.target)["address"] == f"127.0.0.1:{tgt.port}"


def test_one_of_several_luns_must_be_chosen(tgt):
    target = tgt.add_target()
    fails(check(tgt.portal, target), "no_such_lun", "has no disk")
    luns = [target.add_lun(MiB, number) for number in (3, 300)]
    fails(check(tgt.portal, target), "no_such_lun", "several disks", "3 and 300")
    assert [check(tgt.portal, target, lun.number)["naa"] for lun in luns] == [lun.naa for lun in luns]
    for number in 0, 4:  # the controller, and nothing
        fails(check(tgt.portal, target, number), "no_such_lun", f"no disk at LUN {number}")


def test_discovery_explains_a_missing_target():
    with Tgt() as tgt:
        closed = tgt.add_target(initiators=["iqn.2026-01.test.rig:another"])
        fails(check(tgt.portal, "iqn.2026-01.test.rig:typo"), "no_such_target", "offers no target")
        there = tgt.add_target()
        assert check(tgt.portal, "-") == {"targets": [there.iqn]}
        fails(check(tgt.portal, "iqn.2026-01.test.rig:typo"), "no_such_target", f"it offers {there.iqn}")
        # tgtd says the same of a target that it hides.
        fails(check(tgt.portal, closed), "no_such_target", f"initiator {INITIATOR} is not allowed")
        lun = closed.add_lun(MiB)
        closed.allow([INITIATOR])
        assert check(tgt.portal, closed)["naa"] == lun.naa


@pytest.mark.parametrize("status, reason, part", [
    (0x0202, "initiator_not_allowed", INITIATOR), (0x0301, "failed", "Service unavailable")])
def test_refusals_that_tgtd_never_gives(status, reason, part):
    def refuse(request):
        return b"\x23" + bytes(7) + request[8:20] + bytes(16) + status.to_bytes(2, "big") + bytes(10)

    with server(refuse) as portal:
        fails(check(portal, "iqn.2026-01.test.rig:a"), reason, part)


def test_chap(tgt):
    lun = tgt.add_target(chap=OURS).add_lun(MiB)
    assert check(tgt.portal, lun.target, chap=OURS)["naa"] == lun.naa
    fails(check(tgt.portal, lun.target), "chap_refused", "none is set")
    fails(check(tgt.portal, lun.target, chap=("node", "another-secret")), "chap_refused", "user node")
    fails(check(tgt.portal, lun.target, chap=("other", OURS[1])), "chap_refused", "user other")
    fails(check(tgt.portal, lun.target, chap=OURS, mutual=THEIRS), "chap_refused", "mutual CHAP")


def test_mutual_chap(tgt):
    lun = tgt.add_target(chap=OURS, mutual=THEIRS).add_lun(MiB)
    assert check(tgt.portal, lun.target, chap=OURS, mutual=THEIRS)["naa"] == lun.naa
    for mutual in ("nas", "another-secret"), ("other", THEIRS[1]):
        fails(check(tgt.portal, lun.target, chap=OURS, mutual=mutual), "chap_refused", "did not prove")
    # A target that asks for nothing has proved nothing either.
    fails(check(tgt.portal, tgt.add_target().add_lun(MiB).target, chap=OURS, mutual=THEIRS), "chap_refused")


def test_a_redirection_is_followed(tgt):
    with Tgt() as front:
        lun = tgt.add_target().add_lun(MiB)
        moved = front.add_target(lun.target.iqn)
        for name, value in ("Address", SECOND_ADDRESS), ("Port", tgt.port), ("Reason", "Temporary"):
            moved.admin("target", "update", "--name", f"Redirect{name}", "--value", value)
        assert check(front.portal, moved)["naa"] == lun.naa


def test_portals_that_are_none():
    target = "iqn.2026-01.test.rig:a"
    fails(check(f"{rig.HOST_ADDRESS}:{rig.free_port()}", target), "unreachable", "Connection refused")
    with socket.create_server((rig.HOST_ADDRESS, 0)) as silent:
        fails(check("%s:%d" % silent.getsockname(), target, timeout_ms=300), "unreachable", "within 0.3 s")
    for answer in b"", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 5, b"\x23" + bytes(20):
        with server(lambda _: answer) as portal:
            fails(check(portal, target), "unreachable", portal)
