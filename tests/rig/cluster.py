"""A real control plane: etcd, kube-apiserver and kube-controller-manager."""
import base64
import http.client
import json
import shutil
import signal
import urllib.request

from .example import example
from .isolation import HOST_ADDRESS, free_port, scratch, unique
from .kubeapi import ApiError, Client
from .pki import SERVER_NAMES, Authority
from .process import Daemon, program, run
from .proxy import Proxy
from .waiting import wait_for

START_DEADLINE = 300
CONTROLLERS = ("persistentvolume-binder", "pv-protection", "pvc-protection", "garbagecollector",
               "serviceaccount", "serviceaccount-token", "root-ca-cert-publisher", "daemonset",
               "deployment", "replicaset", "job")
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Cluster(Client):
    """Started by `with`. Its requests are an admin's.

    Attributes: url, guest_url (the same server as a qemu guest reaches it), port, the paths ca,
    admin_cert, admin_key and admin_kubeconfig, and token, which has only the example's two roles.
    """

    def __init__(self, more_controllers=(), audit=True):
        self._audit_policy = AUDIT_POLICY if audit else {**AUDIT_POLICY, "rules": [{"level": "None"}]}
        self._controllers = (*CONTROLLERS, *more_controllers)
        self.directory = scratch("cluster")
        run("mount", "-t", "tmpfs", "cluster", self.directory)  # Spares etcd its syncs.
        self.authority = Authority()
        self.ca = self.authority.cert
        self.admin_cert, self.admin_key = self.authority.issue("admin", "/O=system:masters/CN=admin")
        self._server_cert, self._server_key = self.authority.issue("server", "/CN=server", SERVER_NAMES)
        super().__init__(free_port(), self.ca, self.admin_cert, self.admin_key)
        self.url = f"https://127.0.0.1:{self.port}"
        self.guest_url = f"https://{HOST_ADDRESS}:{self.port}"
        self.admin_kubeconfig = self.kubeconfig(
            user={"client-certificate": str(self.admin_cert), "client-key": str(self.admin_key)})
        self.token = None
        self._etcd_url, self._peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.etcd = Daemon("etcd")
        self.apiserver = Daemon("kube-apiserver")
        self.controller_manager = Daemon("kube-controller-manager")

    def __enter__(self):
        (self.directory / "audit.json").write_text(json.dumps(self._audit_policy))
        self._start_etcd()
        self.start_apiserver()
        for item in example("StorageClass", "ServiceAccount", "ClusterRole", "ClusterRoleBinding"):
            self.create(item)
        self.token = self.new_token()
        self.start_controller_manager()
        return self

    def __exit__(self, *_):
        for daemon in self.controller_manager, self.apiserver, self.etcd:
            daemon.kill()

    def revive(self):
        """Starts whatever a test has left stopped."""
        if not self.apiserver.running():
            self.start_apiserver()
        if not self.controller_manager.running():
            self.start_controller_manager()

    # Credentials

    def new_token(self, account="local-storage-admin", namespace="kube-system"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]

    def kubeconfig(self, user=None, url=None):
        """Writes a kubeconfig, by default with the restricted token, and returns its path."""
        path = self.directory / unique("kubeconfig")
        server = {"server": url or self.url,
                  "certificate-authority-data": base64.b64encode(self.ca.read_bytes()).decode()}
        path.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": server}],
            "users": [{"name": "rig", "user": user or {"token": self.token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        }, indent=2))
        return path

    def kubectl(self, *arguments, **options):
        __tracebackhide__ = True
        return run(program("kubectl"), f"--kubeconfig={self.admin_kubeconfig}",
                   f"--cache-dir={self.directory}/kubectl", *arguments, **options)

    def proxy(self):
        """A new way to the API server, at proxy.url, that can be cut and silenced."""
        return Proxy(self.port)

    def requests(self, token):
        """The audit events (verb, requestURI, objectRef ...) of the requests made with a token."""
        identity = "JTI=" + json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["jti"]
        with open(self.directory / "audit.log") as log:
            events = [json.loads(line) for line in log if identity in line and line.endswith("\n")]
        return list({event["auditID"]: event for event in events}.values())

    def events(self, name, reason=None):
        """The Events about the object of this name."""
        events = self.list("event", fieldSelector=f"involvedObject.name={name}")
        return [event for event in events if reason in (None, event.get("reason"))]

    def wait_phase(self, kind, name, phase, namespace="default"):
        """Returns the object once it is in that phase."""
        __tracebackhide__ = True

        def arrived():
            item = self.get(kind, name, namespace)
            return item and item.get("status", {}).get("phase") == phase and item

        return wait_for(arrived, f"{kind} {name} to be {phase}")

    # The API server

    def start_apiserver(self):
        self.apiserver.spawn([
            program("kube-apiserver"), f"--etcd-servers={self._etcd_url}", f"--secure-port={self.port}",
            f"--advertise-address={HOST_ADDRESS}", "--service-cluster-ip-range=10.96.0.0/24",
            "--endpoint-reconciler-type=none", f"--client-ca-file={self.ca}",
            f"--tls-cert-file={self._server_cert}", f"--tls-private-key-file={self._server_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._server_cert}",
            f"--service-account-signing-key-file={self._server_key}",
            "--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
            "--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={self.admin_cert}", f"--kubelet-client-key={self.admin_key}",
            f"--audit-policy-file={self.directory}/audit.json",
            f"--audit-log-path={self.directory}/audit.log", "--profiling=false",
        ], env={"GOGC": "400"})
        self.apiserver.wait_for(self._ready, "the API server", timeout=START_DEADLINE, interval=0.2)

    def _ready(self):
        try:
            return self.request("GET", "/readyz") and self.get("namespace", "default")
        except (OSError, http.client.HTTPException, ApiError):
            return False

    def stop_apiserver(self):
        """Kills it: asked politely, it waits a minute for its watchers."""
        self.apiserver.kill()

    # The controller manager

    def start_controller_manager(self):
        self.controller_manager.spawn([
            program("kube-controller-manager"), f"--kubeconfig={self.admin_kubeconfig}",
            f"--controllers={','.join(self._controllers)}", "--leader-elect=false", "--secure-port=0",
            "--kube-api-qps=2000", "--kube-api-burst=4000", "--pvclaimbinder-sync-period=2s",
            f"--service-account-private-key-file={self._server_key}",
            f"--root-ca-file={self.ca}", f"--flex-volume-plugin-dir={self.directory}/flex",
        ])
        # It is at work once it has marked a PV Available and let it go again.
        name = unique("canary")
        self.create({"kind": "PersistentVolume", "apiVersion": "v1", "metadata": {"name": name},
                     "spec": {"capacity": {"storage": "1"}, "accessModes": ["ReadWriteOnce"],
                              "storageClassName": name, "hostPath": {"path": "/nonexistent"}}})
        self.controller_manager.wait_for(lambda: self.get("pv", name)["status"]["phase"] == "Available",
                                         "the controller manager", timeout=START_DEADLINE, interval=0.2)
        self.delete("pv", name)
        self.controller_manager.wait_for(lambda: not self.get("pv", name), "the PV protection controller")

    def stop_controller_manager(self):
        self.controller_manager.kill()

    def start_scheduler(self):
        """Returns its Daemon, for the caller to kill."""
        scheduler = Daemon("kube-scheduler")
        scheduler.spawn([program("kube-scheduler"), f"--kubeconfig={self.admin_kubeconfig}",
                         "--leader-elect=false", "--secure-port=0"])
        return scheduler

    # etcd

    def _start_etcd(self):
        self.etcd.spawn([
            program("etcd"), f"--data-dir={self.directory}/etcd", f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}", f"--listen-peer-urls={self._peer_url}",
            "--heartbeat-interval=20", "--election-timeout=200",
        ], env={"ETCD_UNSUPPORTED_ARCH": "arm64"})
        self.etcd.wait_for(self._revision, "etcd", timeout=START_DEADLINE)

    def _call_etcd(self, path, body):
        with urllib.request.urlopen(f"{self._etcd_url}/v3/{path}", json.dumps(body).encode(), 60) as answer:
            return json.load(answer)

    def _revision(self):
        try:
            return self._call_etcd("kv/range", {"key": "AA=="})["header"]["revision"]
        except OSError:
            return None

    def compact(self):
        """Drops etcd's history. The API server's watch cache keeps its own until it is restarted."""
        self._call_etcd("kv/put", {"key": "AQ=="})  # Compacting one revision twice is an error.
        self._call_etcd("kv/compaction", {"revision": self._revision(), "physical": True})

    def snapshot(self):
        """A backup of etcd, for restore()."""
        backup = self.directory / unique("snapshot")
        self.etcd.signal(signal.SIGSTOP)
        try:
            run("cp", "-a", "--sparse=always", self.directory / "etcd", backup)
        finally:
            self.etcd.signal(signal.SIGCONT)
        return backup

    def restore(self, backup):
        """Takes the whole control plane back to a snapshot, resource versions included."""
        self.__exit__()
        shutil.rmtree(self.directory / "etcd")
        run("cp", "-a", backup, self.directory / "etcd")
        self._start_etcd()
        self.revive()
