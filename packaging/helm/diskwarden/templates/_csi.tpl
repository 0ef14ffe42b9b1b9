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
{{- range $key, $given := (.Values.csi).drivers }}
{{- $place := print "csi.drivers." $key }}
{{- $driver := merge (dict "backend" ($given.backend | default $key)) (deepCopy $given) }}
{{- $traits := get $backends $driver.backend }}
{{- if not $traits }}
{{- fail (printf "%s.backend is required: truenas, proxmox or hetzner" $place) }}
{{- end }}

{{- range without (list "config" "token") $traits.secretValue }}
{{- if get $given . }}
{{- fail (printf "%s.%s: the back end %s takes a %s" $place . $driver.backend $traits.secretValue) }}
{{- end }}
{{- end }}
{{- $secret := get $given $traits.secretValue }}
{{- if eq (empty $secret) (empty $given.existingSecret) }}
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
{{- $_ = set $driver "traits" $traits }}
{{- $_ = set $driver "component" (print "csi-" $key) }}
{{- /* A Service's name has at most 63 characters. */}}
{{- $_ = set $driver "name" (printf "%s-csi-%s" (include "diskwarden.name" $ | trunc 38 | trimSuffix "-") $key) }}
{{- $_ = set $drivers $key $driver }}
{{- end }}
{{- toJson $drivers }}
{{- end }}

{{/* Takes (list $ DRIVER SIDECAR PORT ARGUMENTS). The port serves its metrics and the health of its lease. */}}
{{- define "diskwarden.sidecar" -}}
{{- $root := first . }}{{ $driver := index . 1 }}{{ $name := index . 2 }}{{ $port := index . 3 }}
{{- $all := $root.Values.csi.sidecars }}
{{- $own := get $all $name }}
{{- $repository := $own.repository }}
{{- if not $repository }}
{{- $prefix := required "csi.sidecars.registry is required: the registry and path from which your nodes pull csi-provisioner and the other stock sidecars, such as HOST/sig-storage" $all.registry }}
{{- $repository = printf "%s/csi-%s" (trimSuffix "/" $prefix) $name }}
{{- end -}}
- name: {{ $name }}
  image: {{ printf "%s:%s" $repository $own.tag | quote }}
  imagePullPolicy: {{ $all.pullPolicy }}
  args:
    {{- $common := list "--csi-address=/csi/csi.sock" (print "--timeout=" $driver.timeout) (printf "--http-endpoint=:%d" $port) }}
    {{- $election := list "--leader-election" (print "--leader-election-namespace=" $root.Release.Namespace) }}
    {{- concat $common $election (last .) ($own.extraArgs | default list) | toYaml | nindent 4 }}
  env:
    - name: NAMESPACE
      valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
    - name: POD_NAME
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
  ports:
    - {name: {{ $name }}, containerPort: {{ $port }}}
  livenessProbe:
    httpGet: {path: /healthz/leader-election, port: {{ $name }}}
    periodSeconds: 20
    timeoutSeconds: 10
    failureThreshold: 6
  {{- with $all.resources }}
  resources:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- include "diskwarden.unprivileged" . | nindent 2 }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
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
