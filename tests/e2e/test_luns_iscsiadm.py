"""The real iscsiadm, on a host where others use it too."""
import pytest

from lun_support import AUTO_WIPE, NOTHING_LEFT, lists, lun_row, plain, session_targets, wait_metric, wait_pv
from rig import MiB
from rig.tgt import Tgt

# To iscsiadm, a dangling link is a directory that came or went between two of its system calls.
CROWDED = """#!/bin/sh
if ! grep -sqxF -- "$*" /mnt/seen; then
    echo "$*" >>/mnt/seen
    case "$*" in
    *--logout) /mnt/iscsiadm "$@" ;;
    *"-o new") rm -rf /run/lock/iscsi; ln -s absent /run/lock/iscsi ;;
    *) mkdir -p /etc/iscsi/nodes; ln -s absent /etc/iscsi/nodes/iqn.2000-01.test:leaving ;;
    esac
fi
/mnt/iscsiadm "$@"
status=$?
echo "$status $*" >>/mnt/statuses
find /run/lock/iscsi /etc/iscsi/nodes -maxdepth 1 -type l -delete
exit $status
"""


@pytest.fixture
def crowded(guest):
    guest.put("/mnt/wrapper", CROWDED, mode=0o755)
    guest.run("""
        systemctl start iscsid
        cp /usr/sbin/iscsiadm /etc/iscsi/iscsid.conf /mnt/
        echo node.session.scan = manual >>/mnt/iscsid.conf
        mount --bind /mnt/iscsid.conf /etc/iscsi/iscsid.conf
        mount --bind /mnt/wrapper /usr/sbin/iscsiadm
    """)
    yield
    guest.run("umount --lazy /usr/sbin/iscsiadm /etc/iscsi/iscsid.conf\n" + NOTHING_LEFT)


@pytest.mark.release
def test_other_users_of_open_iscsi_fail_no_step(guest, crowded, guest_agent, node):
    """They turn off the scan after a login, win each race for the database, and log out before the agent."""
    with Tgt() as tgt:
        lun = tgt.add_target().add_lun(16 * MiB)
        warden = guest_agent(config=lists(plain(node, [tgt.portal], ("a", lun))), settings=AUTO_WIPE)
        wait_pv(warden, lun)
        assert lun_row(warden, "a")["paths"][0]["session"]["ours"]
        warden.configure(lists())
        wait_metric(warden, None, "diskwarden_luns")
        assert not session_targets(guest)
    assert not guest.run("find /etc/iscsi/nodes -type f").stdout
    assert "iscsiadm exited" not in warden.logs()
    calls = [line.split() for line in guest.get("/mnt/statuses").decode().splitlines()]
    assert {word: [call[0] for call in calls if word in call] for word in
            ["new", "--login", "--rescan", "--logout", "delete"]} == {
        "new": ["6", "0"], "--login": ["6", "15"], "--rescan": [], "--logout": ["22"], "delete": ["6", "21"]}


@pytest.mark.release
def test_a_stale_lock_is_removed_beside_the_real_iscsid(guest, guest_agent, node):
    guest.run("""
        systemctl start iscsid
        mkdir -p /run/lock/iscsi
        touch /run/lock/iscsi/lock
        ln /run/lock/iscsi/lock /run/lock/iscsi/lock.write
    """)
    try:
        with Tgt() as tgt:
            lun = tgt.add_target().add_lun(16 * MiB)
            warden = guest_agent(config=lists(plain(node, [tgt.portal], ("a", lun))), settings=AUTO_WIPE)
            wait_pv(warden, lun)
            assert "removed the stale lock" in warden.logs()
            assert "node.startup = manual" in guest.run(["iscsiadm", "-m", "node", "-o", "show"]).stdout
            warden.configure(lists())
            wait_metric(warden, None, "diskwarden_luns")
    finally:
        guest.run("rm -f /run/lock/iscsi/lock.write\n" + NOTHING_LEFT)
