# The storage classes that go with truenas.yaml, proxmox.yaml and hetzner.yaml.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: iscsi-truenas}
provisioner: org.democratic-csi.iscsi
reclaimPolicy: Retain
volumeBindingMode: Immediate
allowVolumeExpansion: true
parameters: {fsType: ext4}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: proxmox-csi}
provisioner: csi.proxmox.sinextra.dev
reclaimPolicy: Retain
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
mountOptions: [noatime]
parameters: {csi.storage.k8s.io/fstype: ext4, storage: local-lvm, cache: writethrough, ssd: "true"}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: hcloud-volumes}
provisioner: csi.hetzner.cloud
reclaimPolicy: Delete
volumeBindingMode: Immediate
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: pool.diskwarden.io
parameters: {pool: fast}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
