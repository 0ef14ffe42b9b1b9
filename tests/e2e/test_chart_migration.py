"""docs/migrating-csi.md, command by command, on a cluster that has all three old drivers."""
import contextlib
import json
import os
import re

import pytest
import yaml

import rig
from host_pods import HostPods
from rig.chart import CHART, helm, home
from rig.csi.installation import BACKENDS, example_class, make_site, secret_and_env
from rig.isolation import unique
from rig.process import TOP, program

pytestmark = pytest.mark.slow

GUIDE = (TOP / "docs/migrating-csi.md").read_text()
TRAITS = yaml.safe_load((CHART / "files/backends.yaml").read_text())
NODE = "node-1"
# Hetzner takes the usual labels.
PROXMOX_LABELS = {"topology.proxmox.sinextra.dev/region": "homelab",
                  "topology.proxmox.sinextra.dev/node": "pve1"}


def blocks(heading, language):
    section, = (each for each in GUIDE.split("\n## ") if each.startswith(heading))
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL))


def variables(backend):
    line, = (each for each in blocks("# Moving", "sh").splitlines() if each.startswith(f"DRIVER={backend} "))
    return dict(word.split("=") for word in line.split())


def old_chart(site):
    """Has what matters of the old drivers' charts: it owns the Secret, the class and the CSIDriver."""
    names, directory = variables(site.backend), rig.scratch("chart")
    old, traits = names["OLD"], TRAITS[site.backend]

    def item(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, **fields,
                "metadata": {"name": name, "labels": {"app.kubernetes.io/instance": old}}}

    def workload(kind, part):
        labels = {"app.kubernetes.io/instance": old, "part": part}
        container = {"name": "old", "image": "old", "args": [f"--csi-name={site.driver_name}"]}
        return item("apps/v1", kind, f"{old}-{part}", spec={
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}})

    (directory / "Chart.yaml").write_text(f"{{apiVersion: v2, name: {old}, version: 1.0.0}}")
    (directory / "templates").mkdir()
    (directory / "templates/all.yaml").write_text(yaml.safe_dump_all([
        workload("Deployment", "controller"), workload("DaemonSet", "node"), example_class(site),
        item("v1", "Secret", names["SECRET"], stringData={traits["secretKey"]: secret_and_env(site)[0]}),
        item("storage.k8s.io/v1", "CSIDriver", site.driver_name, spec=traits["csiDriver"]),
        item("rbac.authorization.k8s.io/v1", "ClusterRole", old)]))
    return directory


class Admin:
    """Types the guide's commands."""

    def __init__(self, cluster, sites):
        self.cluster, self.sites, self.directory = cluster, sites, rig.scratch("admin")
        (self.directory / "packaging").symlink_to(TOP / "packaging")
        for path in program("helm"), program("kubectl"), rig.binary():
            (self.directory / os.path.basename(path)).symlink_to(path)
        self.env = {**home(), "KUBECONFIG": cluster.admin_kubeconfig,
                    "PATH": f"{self.directory}:{os.environ['PATH']}", **secret_and_env(sites["hetzner"])[1]}
        self.values = yaml.safe_load(blocks("2.", "yaml"))
        self.values["csi"]["drivers"]["hetzner"]["env"] = [
            {"name": name, "value": value} for name, value in secret_and_env(sites["hetzner"])[1].items()]
        (self.directory / "values.yaml").write_text(json.dumps(self.values))

    def follow(self, heading, backend="truenas", status=0):
        """No pod of a tenant can run here, so there is no `smoke`."""
        script = re.sub(r"diskwarden smoke .*", "", blocks(heading, "sh"))
        done = rig.run("bash", "-euo", "pipefail", "-c", script, cwd=self.directory, status=status,
                       env={**self.env, **variables(backend)})
        return done.stdout + done.stderr

    def pods(self, label):
        return [pod["metadata"]["namespace"] for pod in self.cluster.list("pod", labelSelector=label)]

    def assert_served(self, *ours):
        """Each driver is served by diskwarden or else by the old one, and never by both."""
        config = self.cluster.get("configmap", "diskwarden", "kube-system")["data"]
        assert {each["backend"] for each in yaml.safe_load(config.get("csiDrivers", "[]"))} == set(ours)
        for backend in BACKENDS:
            names = variables(backend)
            two = [names["NAMESPACE"]] * 2
            expected = (two, []) if backend in ours else ([], two)
            rig.wait_for(lambda: expected == (self.pods(f"app.kubernetes.io/component=csi-{backend}"),
                                              self.pods(f"app.kubernetes.io/instance={names['OLD']}")),
                         f"the pods of {backend}")

    def bind_claim(self, backend):
        """Returns the name of its PV."""
        name, site = unique("claim"), self.sites[backend]
        self.cluster.create({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "annotations": {"volume.kubernetes.io/selected-node": NODE}},
            "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": variables(backend)["CLASS"],
                     "resources": {"requests": {"storage": str(site.size)}}}})
        pv = self.cluster.get("pv", self.cluster.wait_phase("pvc", name, "Bound")["spec"]["volumeName"])
        assert pv["spec"]["csi"]["volumeHandle"] in site.volumes()
        return pv["metadata"]["name"]

    def what_must_stay(self):
        return {backend: [self.cluster.get(kind, name, variables(backend)["NAMESPACE"])
                          for kind, name in (("secret", variables(backend)["SECRET"]),
                                             ("sc", variables(backend)["CLASS"]),
                                             ("csidriver", site.driver_name))]
                for backend, site in self.sites.items()}


@pytest.fixture
def admin():
    """In a cluster of its own, since the drivers' names and namespaces are the real ones."""
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(rig.Cluster())
        sites = {backend: stack.enter_context(make_site(backend, None, NODE)) for backend in BACKENDS}
        hetzner = sites["hetzner"]
        rig.Node(cluster, NODE, {"kubernetes.io/os": "linux", **hetzner.node_labels, **hetzner.topology,
                                 **PROXMOX_LABELS})
        cluster.patch("node", NODE, {"spec": {**hetzner.node_spec, "taints": None}})
        keys = {"truenas": [], "proxmox": list(PROXMOX_LABELS), "hetzner": list(hetzner.topology)}
        cluster.create({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": NODE},
                        "spec": {"drivers": [{"name": site.driver_name, "nodeID": site.node_id,
                                              "topologyKeys": keys[backend]}
                                             for backend, site in sites.items()]}})
        for backend, site in sites.items():
            names = variables(backend)
            helm("install", names["OLD"], old_chart(site), f"--namespace={names['NAMESPACE']}",
                 "--create-namespace", f"--kubeconfig={cluster.admin_kubeconfig}")
        pods = stack.enter_context(HostPods(cluster))
        yield Admin(cluster, sites)
        assert "forbidden" not in pods.logs()


def test_three_drivers_move_one_at_a_time_and_back(admin):
    cluster, before = admin.cluster, admin.what_must_stay()
    for backend in BACKENDS:
        admin.follow("1.", backend)

    # A server that the pod cannot use stops the move while all old drivers still run.
    nas = admin.sites["truenas"].nas
    nas.key_revoked = True
    assert "iscsi-csi/diskwarden-csi-truenas" in admin.follow("2.", status=1)
    nas.key_revoked = False
    admin.follow("2.")
    admin.assert_served()
    agents = cluster.get("daemonset", "diskwarden", "kube-system")["spec"]

    volumes = {}
    for backend in BACKENDS:
        admin.follow("3.", backend)
        volumes[backend] = admin.bind_claim(backend)
        admin.assert_served(*volumes)
    assert cluster.get("daemonset", "diskwarden", "kube-system")["spec"] == agents

    cluster.create({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "a"},
                    "spec": {"attacher": admin.sites["truenas"].driver_name, "nodeName": NODE,
                             "source": {"persistentVolumeName": volumes["truenas"]}}})
    rig.wait_for(lambda: cluster.get("volumeattachment", "a")["status"]["attached"], "the attachment")
    for count, backend in enumerate(BACKENDS, 1):
        admin.follow("Going back", backend)
        admin.assert_served(*BACKENDS[count:])
    assert "finalizers" not in cluster.get("volumeattachment", "a")["metadata"]
    assert "kubernetes.io/pv-protection" in cluster.get("pv", volumes["truenas"])["metadata"]["finalizers"]
    assert "external-attacher" not in str(cluster.get("pv", volumes["truenas"])["metadata"]["finalizers"])

    for backend in BACKENDS:
        admin.follow("3.", backend)
        admin.follow("4.", backend)
    admin.follow("2.")  # A later upgrade, from the file as the steps have left it.
    admin.assert_served(*BACKENDS)
    for backend in BACKENDS:
        admin.bind_claim(backend)
    assert admin.what_must_stay() == before
    releases = helm("list", "--all-namespaces", "--short", f"--kubeconfig={cluster.admin_kubeconfig}").stdout
    assert releases.split() == ["diskwarden"]
