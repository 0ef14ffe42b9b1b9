{{- /* Each takes a driver. */}}
{{- define "diskwarden.routerRules" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csistoragecapacities], verbs: [get, list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
{{- end }}

{{- define "diskwarden.csiClusterRules" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get{{ if .traits.topology }}, list, watch{{ end }}]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get], resourceNames: [{{ quote .driverName }}]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
{{- if .snapshots }}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
{{- end }}
{{- end }}

{{- define "diskwarden.csiNamespaceRules" }}
{{- /* In kube-system, a right to all leases would include those of the scheduler and the controller manager. */}}
{{- $dashed := regexReplaceAll "[^a-zA-Z0-9-]" .driverName "-" }}
{{- $leases := list $dashed (print "external-attacher-leader-" $dashed) (print "external-resizer-" $dashed) (print "diskwarden-sweeps-" $dashed) }}
{{- if .traits.onNodes }}
{{- $leases = list $dashed }}
{{- else if .snapshots }}
{{- $leases = append $leases (print "external-snapshotter-leader-" $dashed) }}
{{- end }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: {{ toJson $leases }}}
{{- /* Whether it publishes any is up to the CSIDriver, which may not be the chart's. */}}
{{- if .traits.capacity }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, delete]}
{{- end }}
{{- end }}

{{- range $driver := include "diskwarden.csiDrivers" . | fromJson }}
{{- $account := $driver.serviceAccountName | default $driver.name }}
{{- if not $driver.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "diskwarden.metadata" (list $ $driver.component $account (pick $driver "namespace")) }}
{{- end }}

{{- if $.Values.rbac.create }}
{{- $subject := print $driver.namespace "/" $account }}
{{- include "diskwarden.role" (list $ $driver.component "ClusterRole" "" $driver.name $subject (include (empty $driver.traits.onNodes | ternary "diskwarden.csiClusterRules" "diskwarden.routerRules") $driver)) }}
{{- include "diskwarden.role" (list $ $driver.component "Role" $driver.namespace $driver.name $subject (include "diskwarden.csiNamespaceRules" $driver)) }}
{{- end }}
{{- end }}
