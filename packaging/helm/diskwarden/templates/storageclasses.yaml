{{- range $name, $class := .Values.storageClasses }}
{{- if dig "create" true $class }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "diskwarden.clusterMetadata" (list $ "agent" $name $class "storageclass.kubernetes.io") }}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
{{- include "diskwarden.copy" (list $class "mountOptions") }}
{{- else }}
{{- range $key, $_ := omit $class "create" "hostDir" "config" }}
{{- fail (printf "storageClasses.%s.%s would have no effect with create: false; set it on your StorageClass" $name $key) }}
{{- end }}
{{- end }}
{{- end }}
