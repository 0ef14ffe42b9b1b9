"""One driver as users install it: by Helm, with the controller and the agent as pods in the guest."""
from .. import chart, image, waiting
from ..guest.channels import PATIENCE
from ..guest.machine import HOST_LOOPBACK
from ..isolation import unique
from .installation import NAMESPACE, Installation, secret_and_env

DRIVER_NAMESPACE = "old-driver"


class Release(Installation):
    """Its `controller` and `agent` stay None: pods() and logs() tell of them."""
    name = "the chart's pods"

    def prepare(self):
        super().prepare()
        self.kubelet.load_our_image()
        waiting.witnesses.append(self)
        self.callback(waiting.witnesses.remove, self)
        self.callback(self._uninstall)
        return self

    def helm(self, *arguments, **options):
        __tracebackhide__ = True
        return chart.helm(*arguments, f"--namespace={NAMESPACE}",
                          f"--kubeconfig={self.cluster.admin_kubeconfig}", **options)

    def _uninstall(self):
        self.helm("uninstall", "diskwarden", "--ignore-not-found")
        # Otherwise the guest is replaced, or has been.
        if not self.cluster.list("volumeattachment") and self.kubelet.kubelet.running():
            self.wait_for(lambda: not self.pods(), "the chart's pods to go")

    def values(self, **driver):
        """The image and the driver's entry, which has these keys too. The rest keeps the chart's defaults."""
        ours = dict(zip(("repository", "tag"), image.NAME.split(":")))
        if self.backend == "pool":
            return {"image": ours, "pools": {"fast": {**self.site.pools["fast"], **driver}}}
        secret, env = secret_and_env(self.site)
        key = "token" if self.backend == "hetzner" else "config"
        entry = {key: secret.replace("127.0.0.1", HOST_LOOPBACK),
                 "env": [{"name": name, "value": value.replace("127.0.0.1", HOST_LOOPBACK)}
                         for name, value in env.items()]}
        return {"image": ours, "csi": {"drivers": {self.backend: {**entry, **driver}}}}

    def install(self, values, source=chart.CHART):
        """Or upgrades. Returns once Helm has found every pod ready."""
        __tracebackhide__ = True
        done = self.helm("upgrade", "--install", "diskwarden", source, "--wait", f"--timeout={PATIENCE}s",
                         values=values, status=None, timeout=2 * PATIENCE)
        assert done.returncode == 0, done.stderr + waiting.testimony()
        return self

    def pods(self, component=None):
        """Without the pod of a check that has passed, which stays for its log."""
        label = f"component={component}" if component else "name=diskwarden"
        return self.cluster.list("pod", labelSelector=f"app.kubernetes.io/{label}",
                                 fieldSelector="status.phase!=Succeeded")

    def cli(self, *arguments):
        """Runs diskwarden in the agent's container, as `kubectl exec` would if the kubelet had its server."""
        [pod] = self.pods("agent")
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        return self.guest.run(["ctr", "--namespace=k8s.io", "tasks", "exec", f"--exec-id={unique('cli')}",
                               container, "diskwarden", *arguments])

    def logs(self):
        """Not those of an earlier test, whose pods lost their rights before they ended."""
        return "".join(self.kubelet.pod_logs(name=pod["metadata"]["name"]) for pod in self.pods())

    def tail(self, lines=30):
        return "\n".join(line for pod in self.pods() for line in [
            f"{pod['metadata']['name']}: {pod['status'].get('containerStatuses')}",
            *self.kubelet.pod_logs(name=pod["metadata"]["name"]).splitlines()[-lines:]])

    def check_pods(self):
        """All are ready and have never restarted, and the API server has refused none a request."""
        __tracebackhide__ = True

        def containers():
            return [each for pod in self.pods() for each in pod["status"]["containerStatuses"]]

        self.wait_for(lambda: all(each["ready"] for each in containers()), "the chart's pods to be ready")
        assert not any(each["restartCount"] for each in containers()), self.tail()
        assert "forbidden" not in self.logs(), self.tail()

    def restart(self):
        """Deletes the agent's pod and both of the controller's. Returns once the driver is back."""
        def replaced():
            pods = self.pods()
            return len(pods) == len(old) and all(
                pod["metadata"]["uid"] not in old and pod["status"]["phase"] == "Running" for pod in pods)

        self.check_pods()
        old = {pod["metadata"]["uid"]: pod["metadata"] for pod in self.pods()}
        for metadata in old.values():
            self.cluster.delete("pod", metadata["name"], metadata["namespace"])
        self.wait_for(replaced, "new pods")
        self.wait_registered()
