"""An agent that wipes in Jobs, for tests that say how each pod ends."""
import rig
from rig.isolation import unique

OLD_VERBS = ["list", "watch", "create", "delete"]


class Scene:
    """An agent with useJobForCleaning, a namespace of its own, and one disk."""

    def __init__(self, cluster, agent, disk):
        self.cluster, self.disk, self.namespace = cluster, disk, unique("jobs")
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        self.warden = agent(start=False, config={"useJobForCleaning": True},
                            env={"MY_NAMESPACE": self.namespace})
        self.name = f"cleanup-{self.warden.pv_name('a')}"
        self.pv = None

    def allow(self, verbs=OLD_VERBS, pods=False):
        rules = [{"apiGroups": ["batch"], "resources": ["jobs"], "verbs": verbs}]
        rules += [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}] if pods else []
        common = {"apiVersion": "rbac.authorization.k8s.io/v1",
                  "metadata": {"name": "jobs", "namespace": self.namespace}}
        self.cluster.create({**common, "kind": "Role", "rules": rules})
        self.cluster.create({**common, "kind": "RoleBinding", "roleRef": {"kind": "Role", "name": "jobs"},
                             "subjects": [{"kind": "ServiceAccount", "name": "local-storage-admin",
                                           "namespace": "kube-system"}]})

    def release(self):
        self.warden.start()
        self.warden.link("a", self.disk)
        self.pv = self.warden.wait_pv("a")
        claim = self.warden.node.claim(self.pv)
        self.disk.fill()
        claim.delete()

    def job(self):
        return self.cluster.get("job", self.name, self.namespace)

    def wait_pod(self, after=None):
        def pods():
            return [pod["metadata"]["name"] for pod in self.cluster.list("pod", self.namespace)
                    if pod["metadata"]["name"] != after]

        return rig.wait_for(pods, "a pod of the Job")[0]

    def end(self, pod, phase, **status):
        self.cluster.patch("pod", f"{pod}/status", {"status": {"phase": phase, **status}}, self.namespace)

    def wait_failure(self, cause):
        rig.wait_for(lambda: cause in self.warden.logs(), f"a failure that says {cause!r}")
        self.assert_not_offered()

    def assert_not_offered(self):
        assert self.warden.pv("a")["metadata"]["uid"] == self.pv["metadata"]["uid"]

    def succeed(self, pod):
        self.assert_not_offered()
        self.end(pod, "Succeeded")
        self.warden.wait_pv("a", after=self.pv)
        assert not self.job() and not self.cluster.list("pod", self.namespace)
