{{- define "diskwarden.volumeRules" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get{{ if include "diskwarden.configFlag" (list . "removeNodeNotReadyTaint") }}, update{{ end }}]}
{{- if (.Values.csi).drivers }}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
{{- end }}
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
{{- if include "diskwarden.configFlag" (list . "useJobForCleaning") }}
{{- include "diskwarden.role" (list . "agent" "Role" .Release.Namespace (print $name "-jobs") $account (include "diskwarden.jobRules" .)) }}
{{- end }}
{{- end }}
