{{- define "diskwarden.nodeCleanupRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, delete]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}

{{- if .Values.nodeCleanup.enabled }}
{{- $values := .Values.nodeCleanup }}
{{- if not (and $values.storageClasses $values.after) }}
{{- fail "nodeCleanup deletes claims, so it has no default for nodeCleanup.storageClasses and nodeCleanup.after" }}
{{- end }}
{{- $name := print (include "diskwarden.name" .) "-node-cleanup" }}
{{- $account := include "diskwarden.account" (list $values.serviceAccount $name) }}

{{- if $values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "diskwarden.metadata" (list . "node-cleanup" $account $values.serviceAccount) }}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "diskwarden.role" (list . "node-cleanup" "ClusterRole" "" $name $account (include "diskwarden.nodeCleanupRules" .)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "diskwarden.metadata" (list . "node-cleanup" $name dict) }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "diskwarden.selector" (list . "node-cleanup") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "diskwarden.selector" (list . "node-cleanup") | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $account }}
      {{- with print (include "diskwarden.copy" (list .Values "imagePullSecrets")) (include "diskwarden.copy" (list $values "nodeSelector" "tolerations" "affinity")) }}
      {{- trim . | nindent 6 }}
      {{- end }}
      containers:
        - name: node-cleanup
          image: {{ include "diskwarden.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - node-cleanup
            - --after={{ $values.after }}
            {{- range $values.storageClasses }}
            - --storage-class={{ . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- with print (include "diskwarden.copy" (list $values "resources")) (include "diskwarden.copy" (list .Values "livenessProbe" "readinessProbe")) }}
          {{- trim . | nindent 10 }}
          {{- end }}
          {{- include "diskwarden.unprivileged" . | nindent 10 }}
{{- end }}
