# What agents on hosts need beside rbac.yaml to serve the claims of their pools.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: diskwarden-host-pools}
rules:
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: diskwarden-host-pools}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: diskwarden-host-pools}
subjects:
- {kind: ServiceAccount, name: diskwarden-host, namespace: kube-system}
---
# An agent whose kubeconfig names no namespace publishes its pools' room in "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: diskwarden-host-pools, namespace: default}
rules:
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: diskwarden-host-pools, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: diskwarden-host-pools}
subjects:
- {kind: ServiceAccount, name: diskwarden-host, namespace: kube-system}
