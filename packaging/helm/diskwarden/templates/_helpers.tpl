{{/* At most 50 characters, which leaves room for "-node-cleanup". */}}
{{- define "diskwarden.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "diskwarden.selector" -}}
app.kubernetes.io/name: diskwarden
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT LABELS). The chart's own labels win, since selectors rest on them. */}}
{{- define "diskwarden.labels" -}}
{{- merge (include "diskwarden.selector" (initial .) | fromYaml) (last . | default dict) | toYaml -}}
{{- end }}

{{/* Takes (list $ COMPONENT NAME VALUES), and the labels, annotations and namespace that VALUES has. */}}
{{- define "diskwarden.metadata" -}}
metadata:
  name: {{ index . 2 | quote }}
  namespace: {{ (last .).namespace | default (first .).Release.Namespace | quote }}
  labels:
    {{- include "diskwarden.labels" (list (first .) (index . 1) (last .).labels) | nindent 4 }}
  {{- with (last .).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT NAME VALUES PREFIX), for an object with no namespace. PREFIX begins the default class's annotation. */}}
{{- define "diskwarden.clusterMetadata" -}}
{{- $annotations := deepCopy ((index . 3).annotations | default dict) }}
{{- if (index . 3).default }}
{{- $_ := set $annotations (print (last .) "/is-default-class") "true" }}
{{- end -}}
metadata:
  name: {{ index . 2 | quote }}
  labels:
    {{- include "diskwarden.selector" (slice . 0 2) | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The keys of a container that needs nothing of its node. */}}
{{- define "diskwarden.unprivileged" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "diskwarden.kubeletDir" -}}
{{- (.Values.csi).kubeletDir | default "/var/lib/kubelet" | clean -}}
{{- end }}

{{- define "diskwarden.image" -}}
{{- $repository := required "image.repository is required: build the image, push it and name it here" .Values.image.repository -}}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end }}

{{/* Takes (list VALUES DEFAULT-NAME). Never the namespace's default account, which every pod there has. */}}
{{- define "diskwarden.account" -}}
{{- if not (or (first .).create (first .).name) -}}
{{- fail "a serviceAccount with create: false needs a name" -}}
{{- end -}}
{{- (first .).name | default (last .) -}}
{{- end }}

{{/* Takes (list VALUES KEY...), and gives those of the keys that are not empty. */}}
{{- define "diskwarden.copy" -}}
{{- range $key := rest . -}}
{{- with get (first $) $key }}
{{ dict $key . | toYaml }}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list $ KEY). Not empty if the agent, to which case and quotes are nothing, reads that key as true. */}}
{{- define "diskwarden.configFlag" -}}
{{- range $key, $value := (first .).Values.config -}}
{{- if and (eq (lower $key) (lower (last $))) (has (toString $value | trim | lower) (list "true" "yes" "y" "on")) -}}
true
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list $ COMPONENT KIND NAMESPACE NAME ACCOUNT RULES): a role and its binding.
ACCOUNT is a name in the release's namespace, or NAMESPACE/NAME. */}}
{{- define "diskwarden.role" -}}
{{- $root := first . }}{{ $component := index . 1 }}{{ $kind := index . 2 }}{{ $namespace := index . 3 }}
{{- $name := index . 4 }}{{ $account := index . 5 | splitList "/" }}{{ $rules := last . }}
{{- range list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "diskwarden.selector" (list $root $component) | nindent 4 }}
{{- if eq . $kind }}
rules:
  {{- trim $rules | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ last $account | quote }}
    namespace: {{ initial $account | first | default $root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
