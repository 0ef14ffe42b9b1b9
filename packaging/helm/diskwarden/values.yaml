# docs/chart.md describes these values. values.schema.json refuses any other.

image:
  # Required: where you pushed the image of packaging/image/Containerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
# As in a Pod: [{name: my-pull-secret}]
imagePullSecrets: []

# With no class, no disk is taken.
storageClasses: {}
#  local-disk:
#    hostDir: /mnt/disks      # the discovery directory; required
#    config:                  # the agent's other class keys
#      volumeMode: Block
#      ephemeral: false       # true for a cloud's instance disks, which it replaces at each stop
#    create: true             # false if the StorageClass exists; then leave out the keys below
#    reclaimPolicy: Delete    # wipe a released disk and offer it again; or Retain
#    default: false
#    mountOptions: []
#    annotations: {}

# Volumes cut to size from LVM on each node. The pods get hostPID, to run the host's lvm2.
pools: {}
#  fast:
#    deviceSelectors: [{transport: nvme}]   # or volumeGroup: NAME; and the agent's other keys of a pool
#    thin: true
#    storageClasses:          # as under csi.drivers; by default one with the pool's name
#      fast: {reclaimPolicy: Delete}
#    snapshotClasses:
#      fast: {}

# The agent's top-level keys, all but storageClassMap. A change needs no restart.
config: {}

iscsi:
  # Lets the agent log in to LUNs with the host's open-iscsi. The pods get hostPID.
  enabled: false

# Volumes on demand from TrueNAS, Proxmox and Hetzner.
csi:
  # Each entry is a driver with its own controller. With none, only kubeletDir has an effect here.
  drivers: {}
  #  truenas:
  #    backend: truenas             # or proxmox, hetzner; by default the entry's name
  #    driverName: org.democratic-csi.iscsi   # by default that of the driver that it replaces
  #    namespace: iscsi-csi         # of its Secret and its controller; by default the release's
  #    checkOnly: false             # true checks the server from a pod, and serves nothing
  #    existingSecret: my-secret    # or the back end's config as "config", or Hetzner's "token"
  #    storageClasses:
  #      iscsi-truenas: {reclaimPolicy: Retain, parameters: {fsType: ext4}}
  #    snapshotClasses:
  #      truenas: {}
  # The kubelet's --root-dir, in which the agent also sees which directories pods still use.
  # k0s has /var/lib/k0s/kubelet, and MicroK8s /var/snap/microk8s/common/var/lib/kubelet.
  kubeletDir: /var/lib/kubelet
  # For nodes that run the agent under systemd: no DaemonSet.
  controllersOnly: false
  controller:
    replicas: 2
    podDisruptionBudget: true
    resources:
      requests:
        cpu: 10m
        memory: 24Mi
    nodeSelector:
      kubernetes.io/os: linux
    tolerations: []
    affinity: {}
    priorityClassName: system-cluster-critical
    podAnnotations: {}
    podLabels: {}

# Each key of a Secret is the file /etc/diskwarden/secrets/NAME/KEY.
# NAME: the name of a Secret in the release's namespace
existingSecrets: {}
# NAME: {KEY: text}, for Secrets that the chart makes
secrets: {}

log:
  # error, warning, info or debug
  level: info
  # text or json
  format: text

# These are as in a Pod or its container.
env: []
envFrom: []
extraArgs: []
extraVolumes: []
extraVolumeMounts: []
resources:
  requests:
    cpu: 10m
    memory: 64Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: system-node-critical
terminationGracePeriodSeconds: 30
podAnnotations: {}
podLabels: {}
# null removes a probe.
livenessProbe:
  httpGet:
    path: /healthz
    port: metrics
  periodSeconds: 20
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet:
    path: /ready
    port: metrics
  periodSeconds: 10
  timeoutSeconds: 5
# As in a DaemonSet.
updateStrategy: {}

# The name of the objects. If empty, the release's, with "-diskwarden" added unless it holds that word.
fullnameOverride: ""

rbac:
  create: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

# A headless Service for /metrics.
service:
  enabled: true
  annotations: {}
  labels: {}

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: ""
  relabelings: []
  metricRelabelings: []
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  disabledAlerts: []

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Deletes the PVs and claims of a Node that has been deleted. Read docs/lost-nodes.md first.
nodeCleanup:
  enabled: false
  # Both are required with enabled.
  storageClasses: []
  after: ""
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  serviceAccount:
    create: true
    name: ""
    annotations: {}
