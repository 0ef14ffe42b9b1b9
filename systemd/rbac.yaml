# An account for agents that run on hosts, with the rights of the main job and no others.
apiVersion: v1
kind: ServiceAccount
metadata: {name: diskwarden-host, namespace: kube-system}
automountServiceAccountToken: false
---
# Kubernetes fills in a token that lasts until this Secret is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: diskwarden-host
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: diskwarden-host}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: diskwarden-host}
rules:
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims, nodes], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
# For `diskwarden doctor`, on a host with csiDrivers.
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: diskwarden-host}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: diskwarden-host}
subjects:
- {kind: ServiceAccount, name: diskwarden-host, namespace: kube-system}
---
# Events about PVs and Nodes live in the namespace "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: diskwarden-host, namespace: default}
rules:
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: diskwarden-host, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: diskwarden-host}
subjects:
- {kind: ServiceAccount, name: diskwarden-host, namespace: kube-system}
