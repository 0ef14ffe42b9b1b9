{{- $values := (.Values.csi).controller }}
{{- range $key, $driver := include "diskwarden.csiDrivers" . | fromJson }}
{{- $selector := include "diskwarden.selector" (list $ $driver.component) }}
{{- $metadata := include "diskwarden.metadata" (list $ $driver.component $driver.name (pick $driver "namespace")) }}

{{- with $driver.secret }}
---
apiVersion: v1
kind: Secret
{{ $metadata }}
data:
  {{ quote $driver.secretKey }}: {{ b64enc . | quote }}
{{- end }}

{{- if $driver.checkOnly }}
{{- /* A hook, so that Helm waits for it and fails with it. Helm never removes a hook that may still be read. */}}
{{- $hook := dict "helm.sh/hook" "post-install,post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $component := print "check-" $key }}
---
apiVersion: batch/v1
kind: Job
{{ include "diskwarden.metadata" (list $ $component $driver.name (dict "namespace" $driver.namespace "annotations" $hook)) }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    {{- include "diskwarden.csiPod" (list $ $driver $component "doctor" list) | nindent 4 }}
      restartPolicy: Never

{{- else }}
{{- $flags := list "--listen=:8080" (print "--timeout=" $driver.timeout) }}
{{- if and $driver.traits.snapshots (not $driver.snapshots) }}
{{- $flags = append $flags "--no-snapshots" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ int64 $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    {{- include "diskwarden.csiPod" (list $ $driver $driver.component "controller" (concat $flags ($driver.extraArgs | default list))) | nindent 4 }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- with include "diskwarden.copy" (list $.Values "livenessProbe" "readinessProbe") }}
          {{- trim . | nindent 10 }}
          {{- end }}
      topologySpreadConstraints:
        {{- /* A wish and no demand, so that a cluster of one node gets both replicas. */}}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}

{{- if $values.podDisruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
