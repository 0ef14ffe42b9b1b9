"""The guest's LVM, as an admin sees it, and a gate before each command that the agent runs."""
import contextlib
import json
import socketserver
import threading

from .. import faults
from ..guest.machine import HOST_LOOPBACK

REAL = "/usr/local/lib/lvm"
# Only the agent names its devices first. udev and the tests come through here too, by any of lvm's names.
WRAPPER = """#!/bin/bash
[[ $0 == */lvm ]] || exec {real} "${{0##*/}}" "$@"
[[ $2 == --devices ]] || exec {real} "$@"
exec 9<>/dev/tcp/{host}/{port} && echo "$*" >&9 && read -r <&9 || exit 5
{real} "$@" 9>&-
status=$?
echo done >&9 && read -r <&9 || exit 5
exit $status
"""


def volumes(guest, disks):
    """The logical volumes on those disks that are diskwarden's, but for thin pools, by their handles.

    Each is LVM's row, with `tags` as a dictionary and `path` for its node.
    """
    devices = ",".join(disk.device for disk in disks if disk.device)
    report = guest.run(["lvs", "--reportformat=json", "--units=b", "--nosuffix", f"--devices={devices}",
                        "-o", "vg_name,vg_uuid,lv_name,lv_size,lv_tags,lv_dm_path"]).stdout
    found = {}
    for row in json.loads(report)["report"][0]["lv"]:
        tags = dict(tag.removeprefix("diskwarden.").split("=", 1) for tag in row["lv_tags"].split(",")
                    if tag.startswith("diskwarden."))
        if tags and tags["kind"] != "thin":
            found[f"{row['vg_uuid'].replace('-', '')}/{row['lv_name']}"] = {
                **row, "tags": tags, "path": row["lv_dm_path"], "size": int(row["lv_size"])}
    return found


class _Command(socketserver.StreamRequestHandler):
    def handle(self):
        def proceed(_):
            self.wfile.write(b"\n")
            if not self.rfile.readline():
                raise ConnectionResetError

        verb, *words = self.rfile.readline().decode().split() or [""]
        with contextlib.suppress(ConnectionError):
            self.server.plan.serve(faults.Request(verb, " ".join(words[4:]), {}, b""), proceed)
            self.wfile.write(b"\n")


@contextlib.contextmanager
def gate(guest):
    """Yields a faults.Plan whose requests are the agent's commands: the method is such as "lvcreate".

    A fault that hangs up makes the command fail.
    """
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Command) as server:
        server.daemon_threads, server.block_on_close, server.plan = True, False, faults.Plan()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        guest.run(f"cp -n /usr/sbin/lvm {REAL}")
        wrapper = WRAPPER.format(real=REAL, host=HOST_LOOPBACK, port=server.server_address[1])
        guest.put("/usr/sbin/lvm", wrapper, mode=0o755)
        try:
            yield server.plan
        finally:
            server.plan.clear()
            server.shutdown()
            guest.run(f"mv {REAL} /usr/sbin/lvm")
