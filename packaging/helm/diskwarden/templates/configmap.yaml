{{- $config := deepCopy (.Values.config | default dict) }}
{{- $given := keys $config | join " " | lower | splitList " " }}
{{- if has "storageclassmap" $given }}
{{- fail "config.storageClassMap: give the classes as storageClasses, so that their directories are mounted" }}
{{- end }}
{{- if or (has "csidrivers" $given) (has "kubeletdir" $given) }}
{{- fail "config: give csiDrivers as csi.drivers and kubeletDir as csi.kubeletDir, so that the kubelet's directory is mounted" }}
{{- end }}
{{- range $key, $value := $config }}
{{- if and (eq (lower $key) "lunlists") $value (not $.Values.iscsi.enabled) }}
{{- fail "config.lunLists needs iscsi.enabled, which gives the pods hostPID" }}
{{- end }}
{{- end }}
{{- if and (include "diskwarden.configFlag" (list . "useJobForCleaning")) .Values.tolerations (not (has "jobtolerations" $given)) }}
{{- $_ := set $config "jobTolerations" .Values.tolerations }}
{{- end }}

{{- $classes := dict }}
{{- range $name, $class := .Values.storageClasses }}
{{- /* To the agent, a misplaced "reclaimPolicy: Retain" would be worth a warning, and the disk would be wiped. */}}
{{- range keys ($class.config | default dict) }}
{{- if has (lower .) (list "hostdir" "mountdir" "create" "reclaimpolicy" "default" "mountoptions" "annotations") }}
{{- fail (printf "storageClasses.%s.config.%s: the chart sets this from the keys beside config" $name .) }}
{{- end }}
{{- end }}
{{- $directory := clean $class.hostDir }}
{{- $_ := set $classes $name (deepCopy ($class.config | default dict)) }}
{{- $_ = set (get $classes $name) "hostDir" $directory }}
{{- $_ = set (get $classes $name) "mountDir" $directory }}
{{- end }}
{{- $_ := set $config "storageClassMap" $classes }}

{{- range include "diskwarden.servedDrivers" . | fromJson }}
{{- if not .traits.onNodes }}
{{- $_ := set $config "csiDrivers" (append ($config.csiDrivers | default list) (dict "backend" .backend "name" .driverName)) }}
{{- end }}
{{- end }}
{{- range $name, $pool := .Values.pools }}
{{- if and (not ($.Values.csi).controllersOnly) (eq (empty $pool.deviceSelectors) (empty $pool.volumeGroup)) }}
{{- fail (printf "pools.%s needs either deviceSelectors or volumeGroup" $name) }}
{{- end }}
{{- $_ := set $config "pools" (set ($config.pools | default dict) $name (omit $pool "storageClasses" "snapshotClasses")) }}
{{- end }}
{{- $_ := set $config "kubeletDir" (include "diskwarden.kubeletDir" .) }}

{{- if (.Values.csi).controllersOnly }}
{{- if or .Values.storageClasses .Values.config (not (or (.Values.csi).drivers .Values.pools)) }}
{{- fail "csi.controllersOnly installs no agent: it needs csi.drivers or pools, and storageClasses and config would have no effect" }}
{{- end }}
{{- else -}}

apiVersion: v1
kind: ConfigMap
{{ include "diskwarden.metadata" (list . "agent" (include "diskwarden.name" .) dict) }}
data:
  {{- range $key, $value := $config }}
  {{ quote $key }}: |
    {{- toYaml $value | nindent 4 }}
  {{- end }}
{{- end }}
