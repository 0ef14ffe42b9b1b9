"""The provisioner, attacher, resizer and snapshotter beside a controller.

No package has them, so the rig plays their part, unless DISKWARDEN_CSI_TOOLS names a directory of real ones.
"""
import contextlib
import os
from pathlib import Path

from .. import waiting
from ..kubeapi import ApiError
from ..process import Daemon
from .sidecars_played import PlayedSidecars, snapshot_definitions

TOOLS_VARIABLE = "DISKWARDEN_CSI_TOOLS"
# Added to the chart's arguments, so that no test waits for minutes.
HASTE = {"attacher": ["--reconcile-sync=2s"], "provisioner": ["--capacity-poll-interval=5s"]}


def are_real():
    return bool(os.environ.get(TOOLS_VARIABLE))


def tool(name):
    """The path of a real sidecar, of csi-sanity or of crds/."""
    assert are_real(), f"{TOOLS_VARIABLE} must name the directory that holds {name}"
    path = Path(os.environ[TOOLS_VARIABLE], name).resolve()
    assert path.exists(), f"{TOOLS_VARIABLE} holds no {name}"
    return path


def define_snapshots(cluster):
    """Gives a cluster the kinds of object that snapshots need."""
    def served():
        with contextlib.suppress(ApiError):
            return cluster.list("volumesnapshot") == cluster.list("volumesnapshotclass") == []

    if are_real():
        cluster.kubectl("create", "--filename", tool("crds"))
    else:
        for definition in snapshot_definitions():
            cluster.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    waiting.wait_for(served, "the API server to serve snapshots")


@contextlib.contextmanager
def _real(name, arguments, env=None):
    daemon = Daemon(name)
    daemon.spawn([tool(name), *arguments], env)
    waiting.witnesses.append(daemon)
    try:
        yield
        assert daemon.running(), f"{name} has ended:\n{daemon.tail()}"
        refusals = [line for line in daemon.logs().splitlines() if "is forbidden: User" in line]
        assert not refusals, f"the chart's roles are too narrow for {name}:\n{refusals[0]}"
    finally:
        waiting.witnesses.remove(daemon)
        daemon.kill()


@contextlib.contextmanager
def sidecars(cluster, controller, pod, kubeconfig):
    """Serves the claims on the controller's driver for as long as the `with` lasts.

    Real ones stand in for the containers of `pod`, one of the chart's, with their arguments and its account.
    """
    env = {"NAMESPACE": pod["metadata"]["namespace"], "POD_NAME": pod["metadata"]["name"]}
    arguments = {container["name"]: container["args"] for container in pod["spec"]["containers"]}
    del arguments["controller"]
    own = [f"--csi-address={controller.socket}", f"--kubeconfig={kubeconfig}"]
    with contextlib.ExitStack() as stack:
        if are_real():
            for name, given in arguments.items():
                stack.enter_context(_real(f"csi-{name}", given + own + HASTE.get(name, []), env))
            if "snapshotter" in arguments:
                as_admin = [f"--kubeconfig={cluster.admin_kubeconfig}"]
                stack.enter_context(_real("snapshot-controller", as_admin))
        else:
            stack.enter_context(PlayedSidecars(cluster, controller))
        yield
