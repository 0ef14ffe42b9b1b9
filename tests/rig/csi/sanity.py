"""csi-sanity on the host, against a node service in the guest."""
import json
import os
import re
import select

from ..isolation import scratch
from ..process import Daemon
from .node import GuestNode
from .sidecars import tool

# csi-sanity runs a command for each directory that it needs. Ours ask this process, which has the guest.
SCRIPTS = {
    "create": 'mkdir -p "$1"; echo "$1"',
    "remove": 'rmdir "$1"',
    "check": '[ -e "$1" ] || exec echo not_found; [ -d "$1" ] && echo directory || echo file',
}
COMMAND = """#!/bin/sh
echo "${0##*/} $1" >"${0%/*}/requests"
{ read -r status; cat; } <"${0%/*}/reply"
exit "$status"
"""


def _options(directory, site, kubelet_dir):
    (directory / "parameters.json").write_text(json.dumps(site.parameters))
    options = {"testvolumeparameters": directory / "parameters.json", "testvolumesize": site.size,
               "testvolumeexpandsize": 2 * site.size, "checkpathcmd": directory / "check"}
    for kind in "mount", "staging":
        options[f"{kind}dir"] = f"{kubelet_dir}/sanity/{kind}"
        options.update({f"{verb}{kind}pathcmd": directory / verb for verb in ("create", "remove")})
    return {**options, **{f"{verb}pathcmdtimeout": "5m" for verb in SCRIPTS}}


def run_sanity(guest, site, controller_socket, node_socket, kubelet_dir=GuestNode.kubelet_dir, **options):
    """Returns the exit status and the output. `options` are further --csi.* flags."""
    directory, sanity = scratch("sanity"), Daemon("csi-sanity")
    for name in SCRIPTS:
        (directory / name).write_text(COMMAND)
        (directory / name).chmod(0o755)
    for name in "requests", "reply":
        os.mkfifo(directory / name)
    options.update(_options(directory, site, kubelet_dir), endpoint=f"unix://{node_socket}",
                   controllerendpoint=f"unix://{controller_socket}")
    with open(directory / "requests", "r+b", buffering=0) as requests:
        sanity.spawn([tool("csi-sanity"), "--ginkgo.no-color", "--ginkgo.seed=1",
                      *(f"--csi.{name}={value}" for name, value in options.items())])
        while sanity.running():
            if select.select([requests], [], [], 0.5)[0]:
                name, path = requests.readline().decode().split()
                done = guest.run(["sh", "-ec", SCRIPTS[name], name, path], check=False)
                (directory / "reply").write_text(f"{done.returncode}\n{done.stdout}")
    return sanity.wait_exit(), sanity.logs()


def counts(output):
    """Such as {"Passed": 60, "Failed": 0, "Pending": 1, "Skipped": 30}."""
    found = re.findall(r"(\d+) (Passed|Failed|Pending|Skipped)\b", output)
    return {name: int(count) for count, name in found}
