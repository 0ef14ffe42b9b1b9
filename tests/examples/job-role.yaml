# What local-volume.yaml needs besides `useJobForCleaning: true`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cleaning-jobs, namespace: kube-system}
rules:
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}   # optional: says why a Job failed
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cleaning-jobs, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cleaning-jobs}
subjects:
- {kind: ServiceAccount, name: local-storage-admin, namespace: kube-system}
