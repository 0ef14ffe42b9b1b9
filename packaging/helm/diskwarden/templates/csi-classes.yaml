{{- range $driver := include "diskwarden.servedDrivers" . | fromJson }}
{{- if dig "csiDriver" "create" true $driver }}
{{- $spec := deepCopy $driver.traits.csiDriver }}
{{- range $key, $value := omit ($driver.csiDriver | default dict) "create" }}
{{- $_ := set $spec $key $value }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "diskwarden.clusterMetadata" (list $ $driver.component $driver.driverName dict "") }}
spec:
  {{- set $spec "volumeLifecycleModes" (list "Persistent") | toYaml | nindent 2 }}
{{- end }}

{{- range $name, $class := $driver.storageClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "diskwarden.clusterMetadata" (list $ $driver.component $name $class "storageclass.kubernetes.io") }}
provisioner: {{ quote $driver.driverName }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default $driver.traits.bindingMode }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
{{- include "diskwarden.copy" (list $class "mountOptions" "allowedTopologies") }}
{{- include "diskwarden.parameters" $class }}
{{- end }}

{{- range $name, $class := $driver.snapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
{{ include "diskwarden.clusterMetadata" (list $ $driver.component $name $class "snapshot.storage.kubernetes.io") }}
driver: {{ quote $driver.driverName }}
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- include "diskwarden.parameters" $class }}
{{- end }}
{{- end }}
