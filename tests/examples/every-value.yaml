# Every value of the chart, none at its default.
image: {repository: "host.example:5000/team/diskwarden", tag: "1.10", pullPolicy: Always}
imagePullSecrets: [{name: pull}]
storageClasses:
  chart-fast:
    hostDir: "/mnt/fast: a, b #c/"
    config: {volumeMode: Block, namePattern: "nvme*", wipeRateLimit: 200000000}
    create: true
    reclaimPolicy: Retain
    default: true
    mountOptions: [noatime]
    annotations: {note: "yes"}
  chart-slow:
    hostDir: "/mnt/fast: a, b #c"
    config: {namePattern: "sd*", blockCleanerCommand: [sh, -c, "echo '{{ x }}'\nexit 1"]}
    reclaimPolicy: Delete
  chart-theirs: {hostDir: /dev/disk/by-id, create: false, config: {namePattern: "wwn-*"}}
pools:
  chart-cut:
    deviceSelectors: [{transport: nvme, minSize: 100Gi}]
    thin: true
    overcommit: 1.5
    storageClasses:
      chart-kept: {reclaimPolicy: Retain, parameters: {csi.storage.k8s.io/fstype: xfs}}
    snapshotClasses:
      chart-cut-copies: {deletionPolicy: Retain}
  chart-shared: {volumeGroup: vg0, wipeMethod: zero, wipeVerify: full, wipeRateLimit: 200000000}
config:
  useJobForCleaning: true
  removeNodeNotReadyTaint: true
  provisionerNotReadyNodeTaintKey: example.com/not-ready
  labelsForPV: {rack: "1.10"}
iscsi: {enabled: true}
csi:
  drivers:
    truenas:
      config: "{httpConnection: {apiKey: \"1-hush,hush\"}}\n"
      storageClasses:
        chart-iscsi:
          reclaimPolicy: Retain
          volumeBindingMode: WaitForFirstConsumer
          allowVolumeExpansion: false
          parameters: {fsType: ext4}
          mountOptions: [noatime]
          default: false
          annotations: {note: "yes"}
      snapshotClasses:
        chart-copies:
          {deletionPolicy: Retain, parameters: {detachedSnapshots: "true"}, default: true, annotations: {note: "no"}}
      timeout: 7m
      env: [{name: A, value: "1"}]
      extraArgs: [--log-level=debug]
      extraVolumes: [{name: ca, configMap: {name: ca}}]
      extraVolumeMounts: [{name: ca, mountPath: /ca}]
    second:
      backend: truenas
      driverName: second.nas.example
      existingSecret: their-nas
      secretKey: nas.yaml
      snapshots: false
      serviceAccountName: theirs
      csiDriver: {create: true, attachRequired: false, podInfoOnMount: false, seLinuxMount: true, fsGroupPolicy: File}
    proxmox:
      namespace: default
      checkOnly: false
      existingSecret: proxmox-csi-plugin
      storageClasses:
        chart-proxmox:
          reclaimPolicy: Delete
          parameters: {storage: local-lvm}
          allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/region, values: [homelab]}]}]
    hetzner: {token: hush-hush, csiDriver: {create: false}}
  kubeletDir: "/var/lib/k0s: a/kubelet/"
  controllersOnly: false
  controller:
    replicas: 3
    podDisruptionBudget: true
    resources: {requests: {cpu: 40m, memory: 30Mi}}
    nodeSelector: {kubernetes.io/os: linux, control: "true"}
    tolerations: [{operator: Exists}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: control, operator: Exists}]}]
    priorityClassName: system-node-critical
    podAnnotations: {note: "1"}
    podLabels: {team: csi}
existingSecrets: {chap: their-chap}
secrets:
  truenas: {config: "{apiKey: \"1-hush,hush\\n=[0]\"}\n# é\n", number: "007"}
log: {level: debug, format: json}
env:
  - {name: A, value: "1"}
  - {name: B, valueFrom: {secretKeyRef: {name: their-chap, key: b}}}
envFrom: [{secretRef: {name: their-env}}]
extraArgs: [--discovery-period=5s]
extraVolumes: [{name: scripts, configMap: {name: scripts}}]
extraVolumeMounts: [{name: scripts, mountPath: /scripts}]
resources: {requests: {cpu: 20m, memory: 70Mi}, limits: {memory: 1Gi}}
nodeSelector: {kubernetes.io/os: linux, disks: "true"}
tolerations: [{key: example.com/not-ready, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {team: storage}}}
priorityClassName: system-cluster-critical
terminationGracePeriodSeconds: 0
podAnnotations: {prometheus.io/scrape: "true"}
podLabels: {team: storage}
livenessProbe: {periodSeconds: 21}
readinessProbe: {periodSeconds: 11}
updateStrategy: {type: OnDelete}
fullnameOverride: warden
rbac: {create: true}
serviceAccount: {create: true, name: disks, annotations: {role: agent}}
service: {enabled: true, annotations: {port: "8080"}, labels: {scrape: "yes"}}
serviceMonitor:
  enabled: true
  labels: {release: prometheus}
  interval: 15s
  relabelings: [{action: labeldrop, regex: pod}]
  metricRelabelings: [{action: labeldrop, regex: container}]
prometheusRule: {enabled: true, labels: {release: prometheus}, disabledAlerts: [DiskwardenClassNearlyExhausted]}
grafanaDashboard: {enabled: true, labels: {team: storage}, annotations: {grafana_folder: Storage}}
nodeCleanup:
  enabled: true
  storageClasses: [chart-fast, chart-slow]
  after: 1h30m
  resources: {requests: {cpu: 30m, memory: 40Mi}}
  nodeSelector: {kubernetes.io/os: linux, control: "true"}
  tolerations: [{operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: control, operator: Exists}]}]
  serviceAccount: {create: true, name: reaper, annotations: {role: cleanup}}
