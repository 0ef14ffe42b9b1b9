"""What the tests of `doctor --backend` share."""
import contextlib
import importlib
import json

import pytest

import rig

SNAPSHOTS = "snapshot.storage.k8s.io"
NO_CLUSTER = "/nonexistent"


def only(*backends):
    return pytest.mark.parametrize("site", backends, indirect=True)


@pytest.fixture(params=["truenas", "proxmox", "hetzner"], name="site")
def site_fixture(request):
    with importlib.import_module(f"rig.{request.param}.site").Site() as started:
        yield started


@pytest.fixture(name="make")
def make_fixture(cluster):
    """make(kind, name, **fields) creates an object, which goes at the end of the test."""
    versions = {"CSIDriver": "storage.k8s.io/v1", "StorageClass": "storage.k8s.io/v1",
                "CSINode": "storage.k8s.io/v1", "VolumeAttachment": "storage.k8s.io/v1",
                "Lease": "coordination.k8s.io/v1", "VolumeSnapshotContent": f"{SNAPSHOTS}/v1"}
    with contextlib.ExitStack() as stack:
        def create(kind, name, metadata=None, **fields):
            stack.callback(cluster.delete, kind, name, force=True)
            return cluster.create({"apiVersion": versions.get(kind, "v1"), "kind": kind,
                                   "metadata": {"name": name, **(metadata or {})}, **fields})
        yield create


def command(site, kubeconfig, *arguments, env=None):
    """The arguments and the variables."""
    options = site.controller_options
    from_secret = any(str(argument).startswith("--backend-secret") for argument in arguments)
    config = ["--backend-config", options["config"]] if "config" in options and not from_secret else []
    env = {**options.get("env", {}), "KUBECONFIG": kubeconfig, "KUBERNETES_SERVICE_HOST": None, **(env or {})}
    return ["doctor", "--backend", site.backend, *config, *arguments], env


def doctor(site, kubeconfig, *arguments, status, env=None):
    arguments, env = command(site, kubeconfig, *arguments, env=env)
    done = rig.run_binary("diskwarden", *arguments, status=status, env=env)
    assert credential(site) not in done.stdout + done.stderr
    return done.stdout


def credential(site):
    if site.backend == "truenas":
        return site.nas.api_key
    return getattr(site.api, "token_secret", None) or site.api.token


def unchecked(text):
    """Name -> the messages of what was not checked."""
    report, found = json.loads(text), {}
    rows = [check for check in report["checks"] if check.get("checked") is False]
    assert len(rows) == report["notChecked"]
    for check in rows:
        assert check["message"].startswith("not checked: ")
        found[check["name"]] = found.get(check["name"], "") + check["message"]
    return found


def join(site, make, name=None, labels=None, **spec):
    """Makes the Node of the site's machine."""
    make("Node", name or site.node_name, {"labels": {**site.node_labels, **(labels or {})}},
         spec={**site.node_spec, **spec}, status={"nodeInfo": {"kubeletVersion": "v1.34.1"}})


def pv_spec(site, handle, size=None, **csi):
    return {"capacity": {"storage": str(size or site.size)}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": site.driver_name, "volumeHandle": handle, **csi}}


def is_write(request):
    """Not those that cannot mean anything, by which a right is proven."""
    if hasattr(request, "params"):
        return (request.method.endswith((".create", ".update", ".delete", ".clone"))
                and "diskwarden-doctor!" not in str(request.params))
    return request.method != "GET" and (request.path, request.body) != ("/v1/volumes", b"{}")


def changes(site):
    return sum(map(is_write, site.faults.requests))
