# What the chart knows of each back end. The driver's name, its CSIDriver, the Secret's key and the directory
# are those of the driver that it replaces, so that its objects and the paths in its config work as they are.
truenas:
  driverName: org.democratic-csi.iscsi
  csiDriver: {attachRequired: true, podInfoOnMount: true}
  secretValue: config
  secretKey: driver-config-file.yaml
  directory: /config
  # A call is several requests of up to a minute each, and a detached snapshot is a whole copy.
  timeout: 5m
  bindingMode: Immediate
  snapshots: true
  capacity: true
proxmox:
  driverName: csi.proxmox.sinextra.dev
  csiDriver: {attachRequired: true, podInfoOnMount: true, storageCapacity: true}
  secretValue: config
  secretKey: config.yaml
  directory: /etc/proxmox
  # Changes of one VM wait for each other, and for its lock.
  timeout: 3m
  bindingMode: WaitForFirstConsumer
  topology: true
  capacity: true
hetzner:
  driverName: csi.hetzner.cloud
  csiDriver: {attachRequired: true, podInfoOnMount: true, fsGroupPolicy: File, seLinuxMount: true}
  secretValue: token
  secretKey: token
  directory: /etc/hcloud
  # The actions of one server wait for each other, and for the project's rate limit.
  timeout: 3m
  bindingMode: WaitForFirstConsumer
  topology: true
# It replaces no driver, and its controller has no config. The value `pools` stands for its entry in csi.drivers.
pool:
  driverName: pool.diskwarden.io
  csiDriver: {attachRequired: false, podInfoOnMount: false, fsGroupPolicy: File, storageCapacity: true}
  timeout: 1m
  bindingMode: WaitForFirstConsumer
  snapshots: true
  topology: true
  onNodes: true
