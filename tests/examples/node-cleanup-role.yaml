# All that `diskwarden node-cleanup` needs. Its tests run with these rights and no others.
apiVersion: v1
kind: ServiceAccount
metadata: {name: diskwarden-node-cleanup, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: diskwarden-node-cleanup}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, delete]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: diskwarden-node-cleanup}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: diskwarden-node-cleanup}
subjects:
- {kind: ServiceAccount, name: diskwarden-node-cleanup, namespace: kube-system}
