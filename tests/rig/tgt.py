"""A real iSCSI target: tgtd, serving sparse files.

    with Tgt() as tgt:
        target = tgt.add_target(chap=("user", "secret-secret"))
        lun = target.add_lun(32 * MiB)      # at tgt.portal, target.iqn, lun.number

tgtd keeps LUN 0 for a controller, so disks begin at 1. To an initiator that is not allowed it answers
"target not found", and its NAA is the last of three designators in VPD page 0x83.
"""
import itertools
import os
import re
import secrets
import threading

from . import waiting
from .isolation import HOST_ADDRESS, free_port, scratch, unique
from .process import Daemon, program, run

SECOND_ADDRESS = "192.0.2.11"
IPV6_ADDRESS = "2001:db8::10"


def new_naa():
    """32 hex digits, with the prefix that all TrueNAS LUNs share."""
    return "6589cfc000000" + secrets.token_hex(10)[:19]


class Lun:
    def __init__(self, target, number, path, block_size, naa, serial, unmap, params):
        self.target, self.number, self.path = target, number, path
        self.block_size, self.naa, self.serial, self.unmap = block_size, naa, serial, unmap
        self.params = params

    @property
    def size(self):
        return self.path.stat().st_size

    def allocated(self):
        """The bytes that the backing file takes up."""
        return self.path.stat().st_blocks * 512

    def read(self, offset=0, length=-1):
        with open(self.path, "rb") as file:
            file.seek(offset)
            return file.read(length)

    def write(self, offset, data):
        with open(self.path, "r+b") as file:
            file.seek(offset)
            file.write(data)

    def is_zero(self):
        with open(self.path, "rb") as file:
            return not any(piece.strip(b"\0") for piece in iter(lambda: file.read(1 << 20), b""))

    def grow(self, size):
        """Initiators stay logged in, and see the new size when they rescan."""
        with self.target.tgt.lock:
            os.truncate(self.path, size)
            self._admin("update", "--params", "online=0")
            self._admin("update", "--params", f"path={self.path}")

    def remove(self):
        """The backing file stays."""
        with self.target.tgt.lock:
            self._admin("delete")
            del self.target.luns[self.number]

    def _admin(self, operation, *arguments):
        self.target.admin("logicalunit", operation, "--lun", self.number, *arguments)

    def serve(self):
        params = {"scsi_id": self.naa, "scsi_sn": self.serial, "thin_provisioning": int(self.unmap),
                  **self.params}
        self._admin("new", "--backing-store", self.path, "--blocksize", self.block_size)
        self._admin("update", "--params", ",".join(f"{key}={value}" for key, value in params.items()))


class Target:
    def __init__(self, tgt, tid, iqn, chap, mutual, initiators):
        self.tgt, self.tid, self.iqn = tgt, tid, iqn
        self.chap, self.mutual, self.initiators = chap, mutual, initiators
        self.luns = {}

    def add_lun(self, size=None, number=None, path=None, block_size=512, naa=None, serial=None, unmap=True,
                **params):
        """Serves a new sparse file of `size`, or the file at `path`. `params` go to tgtadm as they are."""
        with self.tgt.lock:
            number = number or next(free for free in itertools.count(1) if free not in self.luns)
            if not path:
                path = self.tgt.directory / unique("lun")
                path.touch()
                os.truncate(path, size)
            lun = Lun(self, number, path, block_size, naa or new_naa(), serial or secrets.token_hex(8)[:15],
                      unmap, params)
            lun.serve()
            self.luns[number] = lun
            return lun

    def allow(self, initiators):
        """Replaces the list of initiator names that may log in. None admits everyone."""
        with self.tgt.lock:
            self._access("unbind")
            self.initiators = initiators
            self._access("bind")

    def sessions(self):
        """(initiator name, address) for each login."""
        return [(name, address) for iqn, name, address in self.tgt.sessions() if iqn == self.iqn]

    def remove(self):
        """Drops the logins too. The backing files stay."""
        with self.tgt.lock:
            self.admin("target", "delete", "--force")
            del self.tgt.targets[self.iqn]

    def admin(self, mode, operation, *arguments):
        self.tgt.admin(mode, operation, "--tid", self.tid, *arguments)

    def _access(self, operation):
        if self.initiators is None:
            self.admin("target", operation, "--initiator-address", "ALL")
        for name in self.initiators or []:
            self.admin("target", operation, "--initiator-name", name)

    def serve(self):
        self.admin("target", "new", "--targetname", self.iqn)
        for account, direction in (self.chap, []), (self.mutual, ["--outgoing"]):
            if account:
                self.tgt.add_account(*account)
                self.admin("account", "bind", "--user", account[0], *direction)
        for lun in self.luns.values():
            lun.serve()
        self._access("bind")


class Tgt(Daemon):
    """Listens on a port of its own at each of `addresses`. Safe to use from several threads."""

    def __init__(self, addresses=(HOST_ADDRESS,), port=None):
        super().__init__("tgtd")
        self.directory = scratch("tgt")
        self.port = port or free_port()
        self.portals = [f"[{address}]:{self.port}" if ":" in address else f"{address}:{self.port}"
                        for address in addresses]
        self.portal = self.portals[0]
        self.targets = {}
        self.lock = threading.RLock()
        self._tids = itertools.count(1)
        self._accounts = {}
        self._serving = False
        self._env = {"TGT_IPC_SOCKET": self.directory / "control"}
        for address in set(addresses) - {HOST_ADDRESS, "127.0.0.1", "::1"}:
            run("ip", "address", "replace", address, "dev", "lo", *["nodad"] * (":" in address))

    def __enter__(self):
        waiting.witnesses.append(self)
        return self.start()

    def __exit__(self, *_):
        self.stop()
        waiting.witnesses.remove(self)

    def start(self):
        """The portals open last: an initiator that came back sooner would find no target and give up."""
        with self.lock:
            # Given no portal at all, tgtd would take port 3260.
            self.spawn([program("tgtd"), "--foreground", "--nr_iothreads", "2",
                        "--iscsi", f"portal=127.0.0.1:{free_port()}"], self._env)
            self.wait_for(lambda: self._tgtadm("system", "show", status=None).returncode == 0,
                          "tgtd to answer", interval=0.01)
            self._serving, self._accounts = True, {}
            for target in self.targets.values():
                target.serve()
            for portal in self.portals:
                self.open_portal(portal)
        return self

    def stop(self):
        """As a NAS that goes down. Targets may be changed meanwhile, and start() serves them all again."""
        with self.lock:
            self._serving = False
            self.kill()

    def add_target(self, iqn=None, chap=None, mutual=None, initiators=None):
        """`chap` is the initiator's (user, secret), `mutual` the target's. See allow() for `initiators`."""
        with self.lock:
            target = Target(self, next(self._tids), iqn or unique("iqn.2026-01.test.rig:target"), chap,
                            mutual, initiators)
            target.serve()
            self.targets[target.iqn] = target
            return target

    def open_portal(self, portal):
        self.admin("portal", "new", "--param", f"portal={portal}")

    def sessions(self):
        """(target IQN, initiator name, address) for each login."""
        found = []
        for block in self.admin("target", "show").split("\nTarget "):
            logins = re.findall(r"Initiator: (\S+).*\n\s+Connection: \d+\n\s+IP Address: (\S+)", block)
            found += [(block.split("\n", 1)[0].split()[-1], *login) for login in logins]
        return found

    def add_account(self, user, secret):
        if not self._serving:
            return
        if user not in self._accounts:
            self.admin("account", "new", "--user", user, "--password", secret)
        assert self._accounts.setdefault(user, secret) == secret, "tgtd has one secret for each user name"

    def admin(self, mode, operation, *arguments):
        """The output of tgtadm. It does nothing while the daemon is stopped."""
        with self.lock:
            return self._tgtadm(mode, operation, *arguments).stdout if self._serving else ""

    def _tgtadm(self, mode, operation, *arguments, **options):
        return run(program("tgtadm"), "--lld", "iscsi", "--mode", mode, "--op", operation, *arguments,
                   env=self._env, **options)
