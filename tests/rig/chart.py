"""Helm and the chart in packaging/helm."""
import contextlib
import json

import yaml

from .isolation import scratch
from .process import TOP, program, run

CHART = TOP / "packaging/helm/diskwarden"
EVERY_VALUE = TOP / "tests/examples/every-value.yaml"
ACCOUNT_KINDS = {"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "CSIDriver"}


def home():
    """Variables that keep Helm and OpenTofu from the user's own files."""
    directory = scratch("home")
    return {"HOME": directory, **{f"XDG_{name}_HOME": directory for name in ("CACHE", "CONFIG", "DATA")}}


def helm(*arguments, values=None, **options):
    __tracebackhide__ = True
    return run(program("helm"), *arguments, *(["--values=-"] if values else []),
               input=json.dumps(values), env=home(), **options)


def render(**values):
    """The chart's objects by (kind, name)."""
    text = helm("template", "diskwarden", CHART, "--namespace=storage",
                values={"image": {"repository": "example/diskwarden"}, **values}).stdout
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text) if item}


@contextlib.contextmanager
def controller_account(cluster, backend, namespace="kube-system", **driver):
    """Makes the chart's account, roles and CSIDriver for a controller that runs on the host.

    Yields a kubeconfig with that account's token. `driver` has more keys of the entry in csi.drivers.
    """
    driver = {"existingSecret": "unused", "namespace": namespace, **driver}
    objects = render(csi={"drivers": {backend: driver}, "controllersOnly": True})
    kept = [item for (kind, _), item in objects.items() if kind in ACCOUNT_KINDS]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": kept})
    cluster.kubectl("create", "--filename=-", input=manifest)
    try:
        yield cluster.kubeconfig({"token": cluster.new_token(f"diskwarden-csi-{backend}", namespace)})
    finally:
        cluster.kubectl("delete", "--filename=-", "--wait=false", "--ignore-not-found", input=manifest)


def every_value():
    return yaml.safe_load(EVERY_VALUE.read_text())
