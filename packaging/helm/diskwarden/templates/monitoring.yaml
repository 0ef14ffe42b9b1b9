{{- $name := include "diskwarden.name" . }}
{{- $scraped := not (.Values.csi).controllersOnly | ternary (dict "agent" (dict "name" $name "namespace" .Release.Namespace)) dict }}
{{- range include "diskwarden.servedDrivers" . | fromJson }}
{{- $_ := set $scraped .component (pick . "name" "namespace") }}
{{- end }}

{{- range $component, $object := $scraped }}
{{- if $.Values.service.enabled }}
---
apiVersion: v1
kind: Service
{{ include "diskwarden.metadata" (list $ $component $object.name (merge (pick $object "namespace") $.Values.service)) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "diskwarden.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}

{{- if $.Values.serviceMonitor.enabled }}
{{- if not $.Values.service.enabled }}
{{- fail "serviceMonitor.enabled needs service.enabled" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "diskwarden.metadata" (list $ $component $object.name $.Values.serviceMonitor) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $object.namespace }}]
  selector:
    matchLabels:
      {{- include "diskwarden.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_{{ eq $component "agent" | ternary "node_name" "name" }}], targetLabel: instance}
        {{- with $.Values.serviceMonitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with include "diskwarden.copy" (list $.Values.serviceMonitor "interval" "metricRelabelings") }}
      {{- trim . | nindent 6 }}
      {{- end }}
{{- end }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $unknown := .Values.prometheusRule.disabledAlerts | default list | uniq }}
{{- $rules := list }}
{{- range $group.rules }}
{{- if not (has .alert $unknown) }}
{{- $rules = append $rules . }}
{{- end }}
{{- $unknown = without $unknown .alert }}
{{- end }}
{{- range $unknown }}
{{- fail (printf "prometheusRule.disabledAlerts: there is no alert %s" .) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "diskwarden.metadata" (list . "agent" $name .Values.prometheusRule) }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "diskwarden.metadata" (list . "agent" (print $name "-dashboard") .Values.grafanaDashboard) }}
data:
  diskwarden.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
