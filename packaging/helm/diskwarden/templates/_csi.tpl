{{/* The entry of csi.drivers that the pools stand for, as JSON. Empty if there are none, in `pools` or in `config`. */}}
{{- define "diskwarden.poolDriver" -}}
{{- $entry := dict "storageClasses" dict "snapshotClasses" dict }}
{{- $any := .Values.pools }}
{{- range $key, $value := .Values.config }}
{{- if and (eq (lower $key) "pools") $value }}
{{- if $any }}
{{- fail "pools and config.pools are both given; keep the first" }}
{{- end }}
{{- $any = true }}
{{- end }}
{{- end }}
{{- range $pool, $given := .Values.pools }}
{{- range $name, $class := hasKey $given "storageClasses" | ternary $given.storageClasses (dict $pool dict) }}
{{- if hasKey $entry.storageClasses $name }}
{{- fail (printf "pools.%s.storageClasses.%s: there is another class of that name" $pool $name) }}
{{- end }}
{{- $class = deepCopy ($class | default dict) }}
{{- if ne (dig "pool" $pool ($class.parameters | default dict) | toString) $pool }}
{{- fail (printf "pools.%s.storageClasses.%s.parameters.pool names another pool: move the class there" $pool $name) }}
{{- end }}
{{- $_ := set $entry.storageClasses $name (set $class "parameters" (set ($class.parameters | default dict) "pool" $pool)) }}
{{- end }}
{{- range $name, $class := $given.snapshotClasses }}
{{- if hasKey $entry.snapshotClasses $name }}
{{- fail (printf "pools.%s.snapshotClasses.%s: there is another class of that name" $pool $name) }}
{{- end }}
{{- $_ := set $entry.snapshotClasses $name $class }}
{{- end }}
{{- end }}
{{- if $any }}
{{- toJson $entry }}
{{- end }}
{{- end }}

{{/*
The entries of csi.drivers as a JSON object, checked and with every default filled in. Each also gets "traits"
from files/backends.yaml, "component", "name" for its objects, and "secret" if it is given inline.
*/}}
{{- define "diskwarden.csiDrivers" -}}
{{- $backends := .Files.Get "files/backends.yaml" | fromYaml }}
{{- $drivers := dict }}
{{- $owners := dict }}
{{- $classes := deepCopy (.Values.storageClasses | default dict) }}
{{- $snapshotClasses := dict }}
{{- $entries := deepCopy ((.Values.csi).drivers | default dict) }}
{{- if hasKey $entries "pool" }}
{{- fail "csi.drivers.pool: give pools as the value pools" }}
{{- end }}
{{- with include "diskwarden.poolDriver" . }}
{{- $_ := set $entries "pool" (fromJson .) }}
{{- end }}
{{- range $key, $given := $entries }}
{{- $place := eq $key "pool" | ternary "pools" (print "csi.drivers." $key) }}
{{- /* Only with a driver, since --reuse-values brings the earlier chart's defaults to every release. */}}
{{- if or $.Values.csi.sidecars $given.sidecarSecrets }}
{{- fail (printf "csi.sidecars and %s.sidecarSecrets are gone, since the controller does the sidecars' work itself. Remove them from your values, which `helm get values %s -n %s -o yaml` prints, and upgrade with --values and without --reuse-values" $place $.Release.Name $.Release.Namespace) }}
{{- end }}
{{- $driver := merge (dict "backend" ($given.backend | default $key)) (deepCopy $given) }}
{{- $traits := get $backends $driver.backend }}
{{- if not $traits }}
{{- fail (printf "%s.backend is required: truenas, proxmox or hetzner" $place) }}
{{- end }}

{{- range without (list "config" "token") ($traits.secretValue | default "") }}
{{- if get $given . }}
{{- fail (printf "%s.%s: the back end %s takes a %s" $place . $driver.backend $traits.secretValue) }}
{{- end }}
{{- end }}
{{- $secret := get $given ($traits.secretValue | default "") }}
{{- if and $traits.secretValue (eq (empty $secret) (empty $given.existingSecret)) }}
{{- fail (printf "%s needs either %s or existingSecret" $place $traits.secretValue) }}
{{- end }}
{{- if $secret }}
{{- $_ := set $driver "secret" (kindIs "string" $secret | ternary $secret (toYaml $secret)) }}
{{- end }}

{{- $_ := set $driver "driverName" ($given.driverName | default $traits.driverName) }}
{{- if hasKey $owners $driver.driverName }}
{{- fail (printf "%s and %s are both called %s: give each its own driverName" (get $owners $driver.driverName) $place $driver.driverName) }}
{{- end }}
{{- $_ = set $owners $driver.driverName $place }}

{{- range $name, $_ := $given.storageClasses }}
{{- if hasKey $classes $name }}
{{- fail (printf "%s.storageClasses.%s: there is another class of that name" $place $name) }}
{{- end }}
{{- $_ = set $classes $name true }}
{{- end }}
{{- range $name, $_ := $given.snapshotClasses }}
{{- if not $traits.snapshots }}
{{- fail (printf "%s.snapshotClasses: the back end %s has no snapshots" $place $driver.backend) }}
{{- else if hasKey $snapshotClasses $name }}
{{- fail (printf "%s.snapshotClasses.%s: there is another class of that name" $place $name) }}
{{- else if not (dig "snapshots" true $given) }}
{{- fail (printf "%s.snapshotClasses would have no effect with snapshots: false" $place) }}
{{- end }}
{{- $_ = set $snapshotClasses $name true }}
{{- end }}

{{- $_ = set $driver "snapshots" (and (not (empty $traits.snapshots)) (dig "snapshots" true $given)) }}
{{- $_ = set $driver "secretKey" ($given.secretKey | default $traits.secretKey) }}
{{- $_ = set $driver "timeout" ($given.timeout | default $traits.timeout) }}
{{- $_ = set $driver "namespace" ($given.namespace | default $.Release.Namespace) }}
{{- $_ = set $driver "traits" $traits }}
{{- $_ = set $driver "component" (print "csi-" $key) }}
{{- /* A Service's name has at most 63 characters. */}}
{{- $_ = set $driver "name" (printf "%s-csi-%s" (include "diskwarden.name" $ | trunc 38 | trimSuffix "-") $key) }}
{{- $_ = set $drivers $key $driver }}
{{- end }}
{{- toJson $drivers }}
{{- end }}

{{/* The same without those that are only being checked. */}}
{{- define "diskwarden.servedDrivers" -}}
{{- $served := dict }}
{{- range $key, $driver := include "diskwarden.csiDrivers" . | fromJson }}
{{- if not $driver.checkOnly }}
{{- $_ := set $served $key $driver }}
{{- end }}
{{- end }}
{{- toJson $served }}
{{- end }}

{{/* Takes (list $ DRIVER COMPONENT COMMAND FLAGS): the pod of a controller, or of its check. It ends within its container. */}}
{{- define "diskwarden.csiPod" -}}
{{- $root := first . }}{{ $driver := index . 1 }}{{ $component := index . 2 }}{{ $command := index . 3 }}
{{- $values := $root.Values.csi.controller -}}
metadata:
  labels:
    {{- include "diskwarden.labels" (list $root $component $values.podLabels) | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ $driver.serviceAccountName | default $driver.name | quote }}
  securityContext:
    fsGroup: 65534
  {{- with print (include "diskwarden.copy" (list $root.Values "imagePullSecrets")) (include "diskwarden.copy" (list $values "priorityClassName" "nodeSelector" "tolerations" "affinity")) }}
  {{- trim . | nindent 2 }}
  {{- end }}
  {{- if $driver.traits.secretValue }}
  volumes:
    - name: config
      secret: {secretName: {{ $driver.existingSecret | default $driver.name | quote }}, defaultMode: 288}
    {{- with $driver.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ $command }}
      image: {{ include "diskwarden.image" $root }}
      imagePullPolicy: {{ $root.Values.image.pullPolicy }}
      args:
        - {{ $command }}
        - --backend={{ $driver.backend }}
        {{- if $driver.traits.secretValue }}
        - --driver-name={{ $driver.driverName }}
        - --backend-config={{ $driver.traits.directory }}/{{ $driver.secretKey }}
        {{- end }}
        {{- with last . }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      env:
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
        - name: DISKWARDEN_LOG_LEVEL
          value: {{ $root.Values.log.level }}
        - name: DISKWARDEN_LOG_FORMAT
          value: {{ $root.Values.log.format }}
        {{- if eq $driver.backend "hetzner" }}
        - name: KUBE_NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        {{- end }}
        {{- with $driver.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with include "diskwarden.copy" (list $values "resources") }}
      {{- trim . | nindent 6 }}
      {{- end }}
      {{- include "diskwarden.unprivileged" . | nindent 6 }}
      {{- if $driver.traits.secretValue }}
      volumeMounts:
        - {name: config, mountPath: {{ $driver.traits.directory }}, readOnly: true}
        {{- with $driver.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- end }}

{{/* Takes a class. Kubernetes wants text, and people write ssd: true. JSON spells 1000000 without an exponent. */}}
{{- define "diskwarden.parameters" -}}
{{- with .parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ toJson $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
{{- end }}
{{- end }}
