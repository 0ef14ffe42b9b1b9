# A configuration with every key, none of them at its default.
nodeLabelsForPV:
  - topology.kubernetes.io/zone
labelsForPV:
  example.com/generation: 1.10
  encrypted: yes
setPVOwnerRef: true
useNodeNameOnly: true
useAlphaAPI: true
useJobForCleaning: true
jobTolerations:
  - key: example.com/storage
    operator: Equal
    value: dedicated
    effect: NoExecute
    tolerationSeconds: 300
minResyncPeriod: 1h30m
removeNodeNotReadyTaint: true
provisionerNotReadyNodeTaintKey: example.com/disks-not-ready
maxConcurrentWipes: 2
wipeRateLimit: 200Mi
wipeVerify: full
orphanPolicy: wipe
storageClassMap:
  fast:
    hostDir: /mnt/fast
    mountDir: /discovery/fast
    volumeMode: Block
    fsType: xfs
    accessMode: ReadWriteOncePod
    namePattern: "nvme-*,wwn-*"
    selector:
      - matchExpressions:
          - key: example.com/rack
            operator: In
            values: [7, r8]
        matchFields:
          - key: metadata.name
            operator: NotIn
            values: [node-9]
    wipeMethod: shred
    wipePasses: 2
    wipeVerify: sample
    wipeRateLimit: 1.5G
    orphanPolicy: publish
    unknownData: wipe
    ephemeral: true
    deviceSelectors:
      - path: /dev/nvme*
        model: ["Samsung SSD 9*", "INTEL*"]
        vendor: "*"
        serial: 0123*
        transport: nvme
        rotational: false
        minSize: 100Gi
        maxSize: 8T
        udevProperties:
          ID_PATH: pci-0000:3b*
        exclude:
          - serial: 0123456
  bulk:
    hostDir: /mnt/bulk
    mountDir: /mnt/bulk
    blockCleanerCommand: [/scripts/dd_zero.sh, "2"]
    podGracePeriod: 5m
pools:
  cut:
    deviceSelectors:
      - transport: sas
    thin: true
    overcommit: 1.5
  shared:
    volumeGroup: vg0
    wipeMethod: zero
    wipeVerify: sample
    wipeRateLimit: 50Mi
