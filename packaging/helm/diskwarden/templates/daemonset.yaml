{{- $name := include "diskwarden.name" . }}

{{- /* Classes may share a directory, and one under /dev is there already. */}}
{{- $directories := list }}
{{- range .Values.storageClasses }}
{{- if not (hasPrefix "/dev/" (print (clean .hostDir) "/")) }}
{{- $directories = append $directories (clean .hostDir) | uniq | sortAlpha }}
{{- end }}
{{- end }}

{{- $secrets := deepCopy (.Values.existingSecrets | default dict) }}
{{- range keys (.Values.secrets | default dict) }}
{{- $_ := set $secrets . (printf "%s-%s" $name .) }}
{{- end }}

{{- /* The agent gets no Secret of a driver: only the controllers talk to a storage API. A driver that is only
being checked counts, so that the pods have restarted with these mounts before the old driver stops. */}}
{{- $backends := list }}
{{- range include "diskwarden.csiDrivers" . | fromJson }}
{{- $backends = append $backends .backend }}
{{- end }}
{{- $kubelet := include "diskwarden.kubeletDir" . }}

{{- /* A path can be mounted only once, and the admin's own mount of it counts. */}}
{{- $theirs := list }}
{{- range .Values.extraVolumeMounts }}
{{- $theirs = append $theirs (clean (toString .mountPath)) }}
{{- end }}

{{- /* The kubelet's mounts for pods show which directories are in use. Without HostToContainer, the pod's copies of
them would outlive the kubelet's unmounts and keep their devices busy. DirectoryOrCreate lets the agent start on a
node whose kubelet has another root. */}}
{{- $pods := print $kubelet "/pods" }}
{{- $mountsPods := not (or $backends (has $pods $theirs)) }}
{{- /* A VM's disks are rescanned and removed through /sys, which containerd leaves read-only in a privileged pod that has
a network of its own. */}}
{{- $mountsSys := and $backends (not (has "/sys" $theirs)) }}
{{- $home := "/var/lib/diskwarden" }}

{{- if not (.Values.csi).controllersOnly -}}

apiVersion: apps/v1
kind: DaemonSet
{{ include "diskwarden.metadata" (list . "agent" $name dict) }}
spec:
  selector:
    matchLabels:
      {{- include "diskwarden.selector" (list . "agent") | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "diskwarden.labels" (list . "agent" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "diskwarden.account" (list .Values.serviceAccount $name) | quote }}
      {{- if or .Values.iscsi.enabled (has "truenas" $backends) (has "pool" $backends) }}
      hostPID: true
      {{- end }}
      {{- if hasKey .Values "terminationGracePeriodSeconds" }}
      terminationGracePeriodSeconds: {{ int64 .Values.terminationGracePeriodSeconds }}
      {{- end }}
      {{- with include "diskwarden.copy" (list .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints") }}
      {{- trim . | nindent 6 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "diskwarden.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- concat (list "run") (.Values.extraArgs | default list) | toYaml | nindent 12 }}
          env:
            - name: MY_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: MY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: JOB_CONTAINER_IMAGE
              value: {{ include "diskwarden.image" . }}
            - name: DISKWARDEN_STATE_HOME
              value: {{ $home }}
            - name: DISKWARDEN_LOG_LEVEL
              value: {{ .Values.log.level }}
            - name: DISKWARDEN_LOG_FORMAT
              value: {{ .Values.log.format }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- with include "diskwarden.copy" (list .Values "envFrom" "resources" "livenessProbe" "readinessProbe") }}
          {{- trim . | nindent 10 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/provisioner/config, readOnly: true}
            - {name: dev, mountPath: /dev}
            - {name: udev, mountPath: /run/udev, readOnly: true}
            - {name: run, mountPath: /run/diskwarden}
            - {name: tmp, mountPath: /tmp}
            {{- if not (has $home $theirs) }}
            - {name: state-home, mountPath: {{ $home }}}
            {{- end }}
            {{- if $backends }}
            - {name: kubelet, mountPath: {{ toJson $kubelet }}, mountPropagation: Bidirectional}
            - {name: cryptsetup, mountPath: /run/cryptsetup}
            {{- end }}
            {{- if $mountsSys }}
            - {name: host-sys, mountPath: /sys}
            {{- end }}
            {{- if $mountsPods }}
            - {name: kubelet-pods, mountPath: {{ toJson $pods }}, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- range $index, $directory := $directories }}
            - {name: disks-{{ $index }}, mountPath: {{ toJson $directory }}, mountPropagation: HostToContainer}
            {{- end }}
            {{- range $key, $_ := $secrets }}
            - {name: secret-{{ $key }}, mountPath: /etc/diskwarden/secrets/{{ $key }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ quote $name }}}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: udev, hostPath: {path: /run/udev, type: DirectoryOrCreate}}
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if not (has $home $theirs) }}
        - {name: state-home, hostPath: {path: {{ $home }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $backends }}
        - {name: kubelet, hostPath: {path: {{ toJson $kubelet }}, type: Directory}}
        - {name: cryptsetup, emptyDir: {}}
        {{- end }}
        {{- if $mountsSys }}
        - {name: host-sys, hostPath: {path: /sys, type: Directory}}
        {{- end }}
        {{- if $mountsPods }}
        - {name: kubelet-pods, hostPath: {path: {{ toJson $pods }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $index, $directory := $directories }}
        - {name: disks-{{ $index }}, hostPath: {path: {{ toJson $directory }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $key, $secret := $secrets }}
        - {name: secret-{{ $key }}, secret: {secretName: {{ quote $secret }}, defaultMode: 256}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
