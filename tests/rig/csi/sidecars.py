"""The stock provisioner, attacher, resizer and snapshotter, on the host, beside a controller's --endpoint.

No package has them. DISKWARDEN_CSI_TOOLS names the directory that holds them.
"""
import contextlib
import os
from pathlib import Path

import yaml

from .. import waiting
from ..chart import CHART
from ..process import Daemon

TOOLS_VARIABLE = "DISKWARDEN_CSI_TOOLS"
# So that no test waits for minutes.
HASTE = {"attacher": ["--reconcile-sync=2s"], "provisioner": ["--capacity-poll-interval=5s"]}


def are_real():
    return bool(os.environ.get(TOOLS_VARIABLE))


def tool(name):
    """The path of a real sidecar, of csi-sanity or of crds/."""
    assert are_real(), f"{TOOLS_VARIABLE} must name the directory that holds {name}"
    path = Path(os.environ[TOOLS_VARIABLE], name).resolve()
    assert path.exists(), f"{TOOLS_VARIABLE} holds no {name}"
    return path


@contextlib.contextmanager
def run_tool(name, arguments, env=None):
    """Yields its Daemon. At the end it must be running, and the API server must have refused it nothing."""
    daemon = Daemon(name)
    daemon.spawn([tool(name), *arguments], env)
    waiting.witnesses.append(daemon)
    try:
        yield daemon
        assert daemon.running(), f"{name} has ended:\n{daemon.tail()}"
        refusals = [line for line in daemon.logs().splitlines() if "is forbidden: User" in line]
        assert not refusals, f"the account's roles are too narrow for {name}:\n{refusals[0]}"
    finally:
        waiting.witnesses.remove(daemon)
        daemon.kill()


def chart_arguments(backend, namespace):
    """{sidecar: arguments}, as the chart of 731d7d6 gave them. With no pod, capacities get no owner."""
    traits = yaml.safe_load((CHART / "files/backends.yaml").read_text())[backend]
    own = {"provisioner": ["--worker-threads=10", "--default-fstype=ext4", "--extra-create-metadata"],
           "attacher": ["--default-fstype=ext4"], "resizer": ["--handle-volume-inuse-error=false"]}
    if traits.get("topology"):
        own["provisioner"].append("--strict-topology")
    if traits["csiDriver"].get("storageCapacity"):
        own["provisioner"] += ["--enable-capacity", "--capacity-ownerref-level=-1"]
    if traits.get("snapshots"):
        own["snapshotter"] = []
    common = [f"--timeout={traits['timeout']}", "--leader-election",
              f"--leader-election-namespace={namespace}"]
    return {name: common + arguments for name, arguments in own.items()}


@contextlib.contextmanager
def real_sidecars(backend, socket, kubeconfig, namespace, more=HASTE, without=()):
    """Yields {sidecar: Daemon}. `more` is {sidecar: further arguments}, and `without` those to leave out.

    `namespace` is that of their Leases and capacities.
    """
    ways = [f"--csi-address={socket}", f"--kubeconfig={kubeconfig}"]
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(run_tool(f"csi-{name}", arguments + ways + more.get(name, []),
                                                  {"NAMESPACE": namespace}))
               for name, arguments in chart_arguments(backend, namespace).items() if name not in without}
