# /etc/diskwarden/config.yaml; see diskwarden-config(5).
# "diskwarden check-config" checks this file. A running agent takes up a change by itself.
#
# Without a storage class, diskwarden touches no disk. A disk that you give to a class is offered
# to the cluster, and ERASED after each claim if the StorageClass has the reclaim policy Delete.

storageClassMap: {}

# To begin, remove the line above and take the "#" off those below that you need.

#storageClassMap:
#  # The name of a StorageClass.
#  local-disk:
#    # Each link to a block device, and each mount point, in this directory becomes a volume.
#    # On a host, the two keys are the same.
#    hostDir: /mnt/disks
#    mountDir: /mnt/disks
#    # Block or Filesystem.
#    volumeMode: Block
#    # auto, discard, secure-discard, zero, shred, quick or nvme-format.
#    wipeMethod: auto
#    # For a disk that is not blank and that no record proves clean: hold, wipe or publish.
#    #unknownData: hold
#    # For a cloud's instance disks: a replaced disk is wiped and offered. See instance-disks.md.
#    ephemeral: false
#    # Also take blank disks that match. "diskwarden list --all" shows which those are.
#    #deviceSelectors:
#    #  - transport: nvme
#    #    minSize: 500Gi

# Cut volumes to size from an LVM volume group, which the agent makes of the blank disks that
# match. This needs lvm2, and the drop-in /usr/share/diskwarden/csi.conf. See pools.md.
#pools: {fast: {deviceSelectors: [{transport: nvme}], thin: true}}

# Mount the volumes of TrueNAS, Proxmox or Hetzner for the kubelet. This needs the drop-in
# /usr/share/diskwarden/csi.conf, which says how to activate it.
#csiDrivers: [{backend: proxmox}]

# For a disk that may hold data when its PV has vanished: hold, wipe or publish.
#orphanPolicy: hold

# Labels of the Node to copy to each PV.
#nodeLabelsForPV: [topology.kubernetes.io/zone]
