"""A killed iscsiadm, and servers and directories that do not answer, up to the point of a LUN's login.

The targets are real. iscsiadm is a script that locks and makes records as open-iscsi 2.1.10 does, so that it
can be caught at a chosen moment, and that reaches no portal.
"""
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import rig
from lun_support import lists, plain, wait_problem
from rig import MiB
from rig.tgt import Tgt
from test_luns_agent import name_file  # noqa: F401

LOCK = Path("/run/lock/iscsi/lock.write")

ISCSIADM = """#!/bin/bash
cd /run/lock/iscsi
hook() { [[ ! -e $1 ]] || . "./$1" "${@:2}"; }
record="record $4 $6"
touch lock
for ((tries = 0; ; tries++)); do
    ln lock lock.write 2>/dev/null && break
    ((tries < 600)) || { echo Timeout on acquiring lock on DB; exit 6; }
    sleep 0.05
done
hook locked "$@"
status=0
case "$*" in
*"-o new") echo automatic >"$record" ;;
*node.startup*) echo manual >"$record" ;;
*) [[ -e $record ]] || status=21 ;;
esac
rm lock.write
[[ $* == *--login ]] || exit $status
echo "$4 $6" >>logins
hook login "$@"
exit 8
"""


class Host:
    def __init__(self, programs):
        self.programs, self.processes = programs, []

    def start(self, name):
        """A process of that name which only sleeps."""
        path = shutil.copy("/bin/sleep", rig.scratch("bin") / name)
        self.processes.append(subprocess.Popen([path, "infinity"]))
        return self.processes[-1]

    def hook(self, name, script):
        (LOCK.parent / name).write_text(script)

    def leave_lock(self):
        (LOCK.parent / "lock").touch()
        LOCK.hardlink_to(LOCK.parent / "lock")

    def wait_login(self, warden, portal, lun):
        logins = LOCK.parent / "logins"
        warden.wait_for(lambda: logins.exists() and f"{lun.target.iqn} {portal}\n" in logins.read_text(),
                        f"a login to {lun.target.iqn} at {portal}")

    def startup(self, portal, lun):
        return (LOCK.parent / f"record {lun.target.iqn} {portal}").read_text().strip()


@pytest.fixture
def host(disks):
    host = Host(disks.bind(rig.scratch("sbin"), "/usr/local/sbin"))
    disks.bind(rig.scratch("lock"), "/run/lock")
    LOCK.parent.mkdir()
    (host.programs / "iscsiadm").write_text(ISCSIADM)
    (host.programs / "iscsiadm").chmod(0o755)
    own = shutil.which("iscsiadm", path="/usr/sbin:/sbin")
    if own:
        rig.run("mount", "--bind", host.programs / "iscsiadm", own)
    host.iscsid = host.start("iscsid")
    yield host
    for process in host.processes:
        process.kill()
        process.wait()
    if own:
        rig.run("umount", "--lazy", own)


@pytest.fixture
def lun(tgt):
    return tgt.add_target().add_lun(MiB)


def test_the_end_of_a_pod_leaves_neither_a_lock_nor_a_half_made_record(host, agent, node, tgt, lun):
    host.hook("locked", '[[ $* != *node.startup* ]] || { rm locked; kill -KILL $PPID $$; }')
    warden = agent(start=False, config=lists(plain(node, [tgt.portal], ("a", lun))))
    assert warden.start(wait=False).wait_exit() == -signal.SIGKILL
    assert LOCK.exists() and host.startup(tgt.portal, lun) == "automatic"

    host.wait_login(warden.start(), tgt.portal, lun)
    assert "removed the stale lock" in warden.logs()
    warden.stop()
    assert host.startup(tgt.portal, lun) == "manual" and not LOCK.exists()


def test_a_record_whose_second_step_failed_stays_ours(host, agent, node, tgt, lun):
    host.hook("locked", '[[ $* != *node.startup* ]] || { rm locked lock.write; exit 1; }')
    warden = agent(config=lists(plain(node, [tgt.portal], ("a", lun))))
    host.wait_login(warden, tgt.portal, lun)
    warden.stop()
    assert host.startup(tgt.portal, lun) == "manual"


def test_the_admins_record_keeps_its_startup(host, agent, node, tgt, lun):
    (LOCK.parent / f"record {lun.target.iqn} {tgt.portal}").write_text("onboot")
    host.wait_login(agent(config=lists(plain(node, [tgt.portal], ("a", lun)))), tgt.portal, lun)
    assert host.startup(tgt.portal, lun) == "onboot"


@pytest.mark.parametrize("holder", ["iscsiadm", "a stopped iscsid"])
def test_the_lock_stays_while_a_process_may_hold_it(host, agent, node, tgt, lun, holder):
    process = host.start(holder.split()[-1])
    if "stopped" in holder:
        process.send_signal(signal.SIGSTOP)
    host.leave_lock()
    warden = agent(config=lists(plain(node, [tgt.portal], ("a", lun), {"name": "b", "target": "iqn.none:b"})))
    wait_problem(warden, "b", "no_such_target")  # Each check looks at the lock first.
    assert "stale lock" not in warden.logs() and LOCK.exists()

    process.kill()
    host.wait_login(warden, tgt.portal, lun)


def test_the_lock_stays_if_the_hosts_processes_are_out_of_sight(host, agent, node, tgt, lun):
    host.iscsid.kill()
    host.leave_lock()
    warden = agent(config=lists(plain(node, [tgt.portal], {"name": "b", "target": "iqn.none:b"})))
    wait_problem(warden, "b", "no_such_target")
    assert LOCK.exists()


@pytest.mark.slow
@pytest.mark.parametrize("hold", ["sleep 3; rm lock.write; sleep 600", "sleep 600"], ids=["ends", "stuck"])
def test_a_stop_leaves_no_lock(host, agent, node, tgt, lun, hold):
    host.hook("locked", hold)
    warden = agent(config=lists(plain(node, [tgt.portal], ("a", lun))))
    warden.wait_for(LOCK.exists, "iscsiadm to take the lock")
    warden.stop()
    assert not LOCK.exists()


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", [True, False], ids=["its name on another server", "another target"])
def test_logins_that_hang_delay_no_other_target(host, agent, node, tgt, elsewhere):
    hung = [tgt.add_target(f"iqn.2026-01.test:hung{number}").add_lun(MiB) for number in range(3)]
    host.hook("login", f'[[ $4 != *hung* || $6 != {tgt.portal} ]] || sleep 600')
    item = plain(node, [tgt.portal], *((f"a{number}", each) for number, each in enumerate(hung)))
    warden = agent(config=lists(item))
    for each in hung:
        host.wait_login(warden, tgt.portal, each)
    with Tgt() as other:
        server = other if elsewhere else tgt
        sound = server.add_target(hung[0].target.iqn if elsewhere else None).add_lun(MiB)
        warden.configure(lists(item, plain(node, [server.portal], ("z", sound))))
        host.wait_login(warden, server.portal, sound)


@pytest.mark.slow
def test_a_frozen_directory_stalls_only_its_own_luns(host, agent, node, tgt, disks):
    cold, warm = tgt.add_target().add_lun(MiB), tgt.add_target().add_lun(MiB)
    other = f"{node.storage_class}-other"
    warden = agent(directory=disks.filesystem(), classes={node.storage_class: {}, other: {}})
    with rig.frozen(warden.directory):
        warden.configure(lists(plain(node, [tgt.portal], ("cold", cold)),
                               plain(node, [tgt.portal], ("warm", warm), storageClass=other)))
        host.wait_login(warden, tgt.portal, warm)
        warden.wait_log(f"LUN cold is not linked: {warden.directory}/.* has not answered")
        assert warden.metrics().value("diskwarden_lun_problem", lun="cold", reason="timeout") == 1
    host.wait_login(warden, tgt.portal, cold)
