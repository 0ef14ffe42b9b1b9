{{- define "diskwarden.volumeRules" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get{{ if include "diskwarden.configFlag" (list . "removeNodeNotReadyTaint") }}, update{{ end }}]}
{{- if (.Values.csi).drivers }}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
{{- end }}
{{- end }}

{{- /* What an agent needs beside those to serve its pools' claims. systemd/rbac-pools.yaml has the same. */}}
{{- define "diskwarden.poolRules" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
{{- end }}

{{- define "diskwarden.capacityRules" }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, create, update, delete]}
{{- end }}

{{- define "diskwarden.eventRules" }}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "diskwarden.jobRules" }}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- end }}

{{- $name := include "diskwarden.name" . }}
{{- $account := include "diskwarden.account" (list .Values.serviceAccount $name) }}
{{- if and .Values.serviceAccount.create (not (.Values.csi).controllersOnly) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "diskwarden.metadata" (list . "agent" $account .Values.serviceAccount) }}
{{- end }}

{{- if and .Values.rbac.create (not (.Values.csi).controllersOnly) }}
{{- include "diskwarden.role" (list . "agent" "ClusterRole" "" $name $account (include "diskwarden.volumeRules" .)) }}
{{- /* Events about objects that have no namespace go in "default". */}}
{{- include "diskwarden.role" (list . "agent" "Role" "default" (print $name "-events") $account (include "diskwarden.eventRules" .)) }}
{{- if include "diskwarden.poolDriver" . }}
{{- include "diskwarden.role" (list . "agent" "ClusterRole" "" (print $name "-pools") $account (include "diskwarden.poolRules" .)) }}
{{- include "diskwarden.role" (list . "agent" "Role" .Release.Namespace (print $name "-pools") $account (include "diskwarden.capacityRules" .)) }}
{{- end }}
{{- if include "diskwarden.configFlag" (list . "useJobForCleaning") }}
{{- include "diskwarden.role" (list . "agent" "Role" .Release.Namespace (print $name "-jobs") $account (include "diskwarden.jobRules" .)) }}
{{- end }}
{{- end }}
