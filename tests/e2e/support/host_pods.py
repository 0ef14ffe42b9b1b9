"""For a cluster with no scheduler or kubelet: the chart's CSI pods as processes."""
import base64
import contextlib

import rig
from rig.player import Player
from rig.served import Served


class Container(Served):
    """Has its pod's arguments, variables, account and Secret, whose directory lies below a scratch one."""

    def __init__(self, cluster, pod, secret):
        super().__init__(pod["metadata"]["name"])
        spec, namespace = pod["spec"], pod["metadata"]["namespace"]
        container, = spec["containers"]
        mount, = (each["mountPath"] for each in container["volumeMounts"] if each["name"] == "config")
        directory, self.port = rig.scratch("secret"), rig.free_port()
        for key, text in secret["data"].items():
            (directory / key).write_bytes(base64.b64decode(text))
        node, = cluster.list("node")
        fields = {"metadata.namespace": namespace, "spec.nodeName": node["metadata"]["name"]}
        env = {each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
               for each in container["env"]}
        env["KUBECONFIG"] = cluster.kubeconfig(
            {"token": cluster.new_token(spec["serviceAccountName"], namespace)})
        self.probe = container.get("readinessProbe", {}).get("httpGet", {}).get("path")
        self.spawn([rig.binary(), *(each.replace(f"={mount}/", f"={directory}/")
                                    .replace("=:8080", f"=127.0.0.1:{self.port}")
                                    for each in container["args"])], env)

    def phase(self):
        """That of its pod. One that runs counts only once it is ready."""
        if not self.running():
            return "Failed" if self.process.returncode else "Succeeded"
        with contextlib.suppress(OSError):
            if self.probe and self.http(self.probe).status == 200:
                return "Running"
        return "Pending"


class HostPods(Player):
    """Started by `with`. An agent's pod, or anyone else's, is ready at once, and runs nothing."""

    def __init__(self, cluster):
        super().__init__("pods", cluster)
        self.containers = {}

    def __exit__(self, *_):
        super().__exit__()
        for container in self.containers.values():
            container.kill()
        rig.check_sanitizers(self.logs())
        assert not super().logs()

    def logs(self):
        return "".join([super().logs(), *(each.logs() for each in list(self.containers.values()))])

    def look(self):
        pods = {pod["metadata"]["uid"]: pod for pod in self.cluster.list("pod")}
        for uid, container in self.containers.items():
            if uid not in pods and container.running():
                container.stop()
        for pod in pods.values():
            if pod["status"]["phase"] == "Pending" and (phase := self._phase(pod)) != "Pending":
                ready = {"type": "Ready", "status": str(phase == "Running")}
                with contextlib.suppress(rig.ApiError):  # It may have gone meanwhile.
                    self.cluster.patch("pod", pod["metadata"]["name"] + "/status",
                                       {"status": {"phase": phase, "conditions": [ready]}},
                                       pod["metadata"]["namespace"])

    def _phase(self, pod):
        uid, namespace = pod["metadata"]["uid"], pod["metadata"]["namespace"]
        labels = pod["metadata"]["labels"]
        if labels.get("app.kubernetes.io/name") != "diskwarden" or "agent" in labels.values():
            return "Running"
        if uid not in self.containers:
            name, = (each["secret"]["secretName"] for each in pod["spec"]["volumes"] if "secret" in each)
            if not (secret := self.cluster.get("secret", name, namespace)):
                return "Pending"
            self.containers[uid] = Container(self.cluster, pod, secret)
        return self.containers[uid].phase()
