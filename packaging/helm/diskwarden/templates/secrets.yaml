{{- range $name, $files := .Values.secrets }}
{{- if hasKey ($.Values.existingSecrets | default dict) $name }}
{{- fail (printf "%s is in both secrets and existingSecrets" $name) }}
{{- end }}
---
apiVersion: v1
kind: Secret
{{ include "diskwarden.metadata" (list $ "agent" (printf "%s-%s" (include "diskwarden.name" $) $name) dict) }}
data:
  {{- range $key, $text := $files }}
  {{ quote $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
