"""A small Kubernetes client. Objects are plain dictionaries."""
import http.client
import json
import select
import ssl
import threading
from urllib.parse import urlencode

from .waiting import DEADLINE

_RBAC = "apis/rbac.authorization.k8s.io/v1"
_STORAGE, _SNAPSHOT = "apis/storage.k8s.io/v1", "apis/snapshot.storage.k8s.io/v1"
_KINDS = {  # kind: (prefix, resource, namespaced)
    "clusterrole": (_RBAC, "clusterroles", False),
    "clusterrolebinding": (_RBAC, "clusterrolebindings", False),
    "configmap": ("api/v1", "configmaps", True),
    "csidriver": (_STORAGE, "csidrivers", False),
    "csinode": (_STORAGE, "csinodes", False),
    "csistoragecapacity": (_STORAGE, "csistoragecapacities", True),
    "daemonset": ("apis/apps/v1", "daemonsets", True),
    "event": ("api/v1", "events", True),
    "flowschema": ("apis/flowcontrol.apiserver.k8s.io/v1", "flowschemas", False),
    "job": ("apis/batch/v1", "jobs", True),
    "lease": ("apis/coordination.k8s.io/v1", "leases", True),
    "namespace": ("api/v1", "namespaces", False),
    "node": ("api/v1", "nodes", False),
    "persistentvolume": ("api/v1", "persistentvolumes", False),
    "persistentvolumeclaim": ("api/v1", "persistentvolumeclaims", True),
    "pod": ("api/v1", "pods", True),
    "prioritylevelconfiguration":
        ("apis/flowcontrol.apiserver.k8s.io/v1", "prioritylevelconfigurations", False),
    "role": (_RBAC, "roles", True),
    "rolebinding": (_RBAC, "rolebindings", True),
    "secret": ("api/v1", "secrets", True),
    "serviceaccount": ("api/v1", "serviceaccounts", True),
    "statefulset": ("apis/apps/v1", "statefulsets", True),
    "storageclass": (_STORAGE, "storageclasses", False),
    "volumeattachment": (_STORAGE, "volumeattachments", False),
    "volumesnapshot": (_SNAPSHOT, "volumesnapshots", True),
    "volumesnapshotclass": (_SNAPSHOT, "volumesnapshotclasses", False),
    "volumesnapshotcontent": (_SNAPSHOT, "volumesnapshotcontents", False),
}
_SHORT = {"pv": "persistentvolume", "pvc": "persistentvolumeclaim", "sc": "storageclass"}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def _path(kind, namespace, name=None):
    prefix, resource, namespaced = _KINDS[_SHORT.get(kind, kind.lower())]
    scope = f"/namespaces/{namespace}" if namespaced and namespace else ""
    return f"/{prefix}{scope}/{resource}" + (f"/{name}" if name else "")


class Client:
    """A `kind` is a Kind in any letter case, or "pv", "pvc" or "sc". Safe to share between threads."""

    def __init__(self, port, ca, cert, key):
        self.port = port
        self._tls = ssl.create_default_context(cafile=ca)
        self._tls.load_cert_chain(cert, key)
        self._local = threading.local()

    def _connection(self):
        connection = getattr(self._local, "connection", None)
        if connection and connection.sock:
            idle = select.poll()
            idle.register(connection.sock, select.POLLIN)
            if not idle.poll(0):  # Readable between requests means that the server has gone.
                return connection
        if connection:
            connection.close()
        self._local.connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls,
                                                             timeout=DEADLINE)
        return self._local.connection

    def request(self, method, path, body=None, content_type="application/json"):
        """Returns the answer, parsed if it is JSON. Raises ApiError unless it is a success."""
        connection = self._connection()
        try:
            connection.request(method, path, None if body is None else json.dumps(body).encode(),
                               {"Content-Type": content_type})
            response = connection.getresponse()
            text = response.read().decode()
        except BaseException:
            connection.close()
            raise
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {text}")
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def _unless_missing(self, *request):
        try:
            return self.request(*request)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def get(self, kind, name, namespace="default"):
        """The object, or None if there is none."""
        return self._unless_missing("GET", _path(kind, namespace, name))

    def list(self, kind, namespace=None, **query):
        """The objects of every namespace or of one: list("pv", labelSelector="a=b")."""
        return self.request("GET", f"{_path(kind, namespace)}?{urlencode(query)}")["items"]

    def watch(self, kind, **query):
        """Opens a watch, and returns an iterator over its events."""
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=DEADLINE)
        connection.request("GET", f"{_path(kind, None)}?watch=1&{urlencode({'resourceVersion': 0, **query})}")
        return map(json.loads, connection.getresponse())

    def list_and_watch(self, kind, **query):
        """The objects, and an iterator over the events that follow."""
        listing = self.request("GET", f"{_path(kind, None)}?{urlencode(query)}")
        version = listing["metadata"]["resourceVersion"]
        return listing["items"], self.watch(kind, resourceVersion=version, **query)

    def create(self, item):
        return self.request("POST", _path(item["kind"], item["metadata"].get("namespace", "default")), item)

    def update(self, item):
        metadata = item["metadata"]
        return self.request("PUT", _path(item["kind"], metadata.get("namespace"), metadata["name"]), item)

    def patch(self, kind, name, changes, namespace="default"):
        """A JSON merge patch: None removes a key. `name` may end in "/status"."""
        return self.request("PATCH", _path(kind, namespace, name), changes, "application/merge-patch+json")

    def delete(self, kind, name, namespace="default", force=False, uid=None):
        """Deletes the object if it is there. `force` also strips its finalizers, as a hasty admin does.

        Given a `uid`, another object of that name is an ApiError 409."""
        path = _path(kind, namespace, name)
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid},
                   **({"gracePeriodSeconds": 0} if force else {})}
        metadata = (self._unless_missing("DELETE", path, options) or {}).get("metadata", {})
        if force and metadata.get("finalizers"):
            try:  # The UID spares a successor of the same name.
                self.patch(kind, name, {"metadata": {"uid": metadata["uid"], "finalizers": None}}, namespace)
            except ApiError as error:
                if error.status not in (404, 409, 422):
                    raise
