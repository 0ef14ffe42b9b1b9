# The values of manifests.yaml.
image:
  repository: REPOSITORY
storageClasses:
  local-disk:
    hostDir: /mnt/disks
    config:
      volumeMode: Block
