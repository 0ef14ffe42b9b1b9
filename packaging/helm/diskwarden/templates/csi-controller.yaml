{{- $values := (.Values.csi).controller }}
{{- range $driver := include "diskwarden.csiDrivers" . | fromJson }}
{{- $traits := $driver.traits }}
{{- $selector := include "diskwarden.selector" (list $ $driver.component) }}

{{- with $driver.secret }}
---
apiVersion: v1
kind: Secret
{{ include "diskwarden.metadata" (list $ $driver.component $driver.name dict) }}
data:
  {{ quote $driver.secretKey }}: {{ b64enc . | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "diskwarden.metadata" (list $ $driver.component $driver.name dict) }}
spec:
  replicas: {{ int64 $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "diskwarden.labels" (list $ $driver.component $values.podLabels) | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: controller
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $driver.serviceAccountName | default $driver.name | quote }}
      securityContext:
        fsGroup: 65534
      {{- with print (include "diskwarden.copy" (list $.Values "imagePullSecrets")) (include "diskwarden.copy" (list $values "priorityClassName" "nodeSelector" "tolerations" "affinity")) }}
      {{- trim . | nindent 6 }}
      {{- end }}
      topologySpreadConstraints:
        {{- /* A wish and no demand, so that a cluster of one node gets both replicas. */}}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      containers:
        - name: controller
          image: {{ include "diskwarden.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - controller
            - --backend={{ $driver.backend }}
            - --driver-name={{ $driver.driverName }}
            - --backend-config={{ $traits.directory }}/{{ $driver.secretKey }}
            - --endpoint=unix:///csi/csi.sock
            - --listen=:8080
            {{- with $driver.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: DISKWARDEN_LOG_LEVEL
              value: {{ $.Values.log.level }}
            - name: DISKWARDEN_LOG_FORMAT
              value: {{ $.Values.log.format }}
            {{- if eq $driver.backend "hetzner" }}
            - name: KUBE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- end }}
            {{- with $driver.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- with print (include "diskwarden.copy" (list $values "resources")) (include "diskwarden.copy" (list $.Values "livenessProbe" "readinessProbe")) }}
          {{- trim . | nindent 10 }}
          {{- end }}
          {{- include "diskwarden.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: config, mountPath: {{ $traits.directory }}, readOnly: true}
            {{- with $driver.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}

        {{- $provisioner := list "--worker-threads=10" "--default-fstype=ext4" "--extra-create-metadata" }}
        {{- if $traits.topology }}
        {{- $provisioner = append $provisioner "--strict-topology" }}
        {{- end }}
        {{- if $traits.csiDriver.storageCapacity }}
        {{- /* Owned by the Deployment, so that they outlast its pods. */}}
        {{- $provisioner = concat $provisioner (list "--enable-capacity" "--capacity-ownerref-level=2") }}
        {{- end }}
        {{- include "diskwarden.sidecar" (list $ $driver "provisioner" 8081 $provisioner) | nindent 8 }}
        {{- include "diskwarden.sidecar" (list $ $driver "attacher" 8082 (list "--default-fstype=ext4")) | nindent 8 }}
        {{- /* Every back end grows a volume in use, so the resizer need not watch all pods. */}}
        {{- include "diskwarden.sidecar" (list $ $driver "resizer" 8083 (list "--handle-volume-inuse-error=false")) | nindent 8 }}
        {{- if $driver.snapshots }}
        {{- include "diskwarden.sidecar" (list $ $driver "snapshotter" 8084 list) | nindent 8 }}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        - name: config
          secret: {secretName: {{ $driver.existingSecret | default $driver.name | quote }}, defaultMode: 288}
        {{- with $driver.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

{{- if $values.podDisruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "diskwarden.metadata" (list $ $driver.component $driver.name dict) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
