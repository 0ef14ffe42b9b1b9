# A Prometheus rule file. The chart's PrometheusRule holds the same rules.
groups:
  - name: diskwarden
    rules:
      - alert: DiskwardenVolumeHeld
        # The reasons left out need nothing done, or have an alert of their own.
        expr: diskwarden_volume_held{reason!~"retained|resized|wipe-failed|wipe-stalled|missing|not-mounted|failing|read-only"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.entry }} on {{ $labels.instance }} is held: {{ $labels.reason }}"
          description: Run "diskwarden list" on that node to see how to end the hold.

      - alert: DiskwardenWipeFailing
        # The window spans the pause between tries, and is too short for one failure to fire the alert.
        expr: max_over_time(diskwarden_volume_held{reason="wipe-failed"}[10m]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The wipe of {{ $labels.entry }} on {{ $labels.instance }} keeps failing"
          description: The disk is not offered until a wipe succeeds. The PV's Events give the cause.

      - alert: DiskwardenWipeStalled
        expr: diskwarden_volume_held{reason="wipe-stalled"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The wipe of {{ $labels.entry }} on {{ $labels.instance }} shows no progress"
          description: Check the disk and the kernel's log. "diskwarden list" on that node says what the wipe waits for.

      - alert: DiskwardenWipesRepeated
        # A wipe that fails after hours is tried again at once, so no scrape sees its hold.
        expr: increase(diskwarden_wipes_total{result="failure"}[12h]) >= 2
        labels: {severity: info}
        annotations:
          summary: "Several wipes of {{ $labels.class }} on {{ $labels.instance }} have failed in 12 hours"
          description: The agent's log gives the causes.

      - alert: DiskwardenDiskMissing
        expr: diskwarden_disk_present == 0 unless ignoring (reason) diskwarden_volume_held{reason="unsuitable"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.entry }} on {{ $labels.instance }} leads to no disk"
          description: Bring the disk back. If it is gone for good, delete its PV and run "diskwarden release --forget".

      - alert: DiskwardenDiskFailing
        expr: diskwarden_disk_failing == 1 or diskwarden_disk_read_only == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.entry }} on {{ $labels.instance }} is failing or read-only"
          description: Move its tenant's data and replace it. "diskwarden list" on that node shows its health.

      - alert: DiskwardenSessionDown
        expr: diskwarden_iscsi_session_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no iSCSI session for {{ $labels.lun }} at {{ $labels.portal }}"
          description: Run "diskwarden list" on that node for the cause.

      - alert: DiskwardenLunDown
        expr: diskwarden_lun_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The LUN {{ $labels.lun }} cannot be used on {{ $labels.instance }}"
          description: Its tenant's I/O waits, and fails after recoveryTimeout. Run "diskwarden list" on that node.

      - alert: DiskwardenClassNearlyExhausted
        expr: sum by (class) (diskwarden_volumes{state="available"}) / sum by (class) (diskwarden_volumes) < 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the volumes of {{ $labels.class }} are available"
          description: New claims may stay Pending. Add disks, or free held and retained ones.

      - alert: DiskwardenNotReady
        expr: diskwarden_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} is not ready"
          description: Run "diskwarden doctor" on that node.

      - alert: DiskwardenConfigRefused
        expr: diskwarden_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} has refused its new configuration"
          description: It goes on with the earlier one, but cannot restart. Its log names the error.

      - alert: DiskwardenDriverNotRegistered
        expr: diskwarden_csi_registered == 0 unless diskwarden_csi_unsuited == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The kubelet of {{ $labels.instance }} has not accepted the driver {{ $labels.driver }}"
          description: No volume of it can be mounted there. Run "diskwarden doctor" on that node.

      - alert: DiskwardenInitiatorMissing
        # A node that is merely of another kind than the driver's has no diskwarden_csi_registered.
        expr: diskwarden_csi_registered == 0 and diskwarden_csi_unsuited == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no iSCSI initiator for the driver {{ $labels.driver }}"
          description: A pod with a volume of it cannot start there. Install open-iscsi on that node.

      - alert: DiskwardenNoSuitedNode
        expr: min by (driver) (diskwarden_csi_unsuited) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No node can mount the volumes of the driver {{ $labels.driver }}"
          description: '"diskwarden list" on a node says what it lacks, such as the labels of its region and zone.'

      - alert: DiskwardenNoController
        # A controller with --endpoint elects no leader, and each of its sidecars makes this call at start.
        # That of the pools attaches nothing, and has only the provisioner's role.
        expr: >-
          count by (driver) (diskwarden_csi_registered)
          unless count by (driver) (diskwarden_controller_leader{role="attacher"} == 1)
          unless count by (driver) (diskwarden_controller_leader{driver="pool.diskwarden.io", role="provisioner"} == 1)
          unless count by (driver) (diskwarden_csi_calls_total{method="ControllerGetCapabilities"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No controller of the driver {{ $labels.driver }} is up"
          description: Its volumes cannot be made, attached or detached. Run "diskwarden doctor --cluster".

      - alert: DiskwardenControllerFailing
        expr: max by (driver, role) (diskwarden_controller_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} of {{ $labels.driver }} keeps failing on some objects: {{ $value }}"
          description: The controller's log names them, and the Events of each claim or pod give the cause.

      - alert: DiskwardenCallsFailing
        # A share, since callers repeat a call whose work is still running. The window spans their longest pause.
        expr: >-
          sum by (instance, driver, method) (rate(diskwarden_csi_calls_total{code!="OK"}[10m]))
          / sum by (instance, driver, method) (rate(diskwarden_csi_calls_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.method }} calls of {{ $labels.driver }} fail on {{ $labels.instance }}"
          description: Its log gives the cause, as do the Events of the claim or pod.

      - alert: DiskwardenBackendFailing
        expr: >-
          sum by (instance, backend) (rate(diskwarden_backend_requests_total{result="error"}[10m]))
          / sum by (instance, backend) (rate(diskwarden_backend_requests_total[10m])) > 0.5
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Most requests of {{ $labels.instance }} to {{ $labels.backend }} fail"
          description: Run "diskwarden doctor --backend" with that controller's config.

      - alert: DiskwardenVolumeAbnormal
        expr: diskwarden_csi_abnormal_volumes > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has abnormal volumes of {{ $labels.driver }}: {{ $value }}"
          description: A device is gone or a filesystem has failed. "diskwarden list" on that node names the volume.

      - alert: DiskwardenPoolHeld
        # The window spans the pause between the tries of a wipe.
        expr: >-
          diskwarden_pool_holds{reason!~"unreadable|missing-disk|failing-disk|damaged|wipe-failed"} > 0
          or max_over_time(diskwarden_pool_holds{reason="wipe-failed"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} on {{ $labels.instance }} has a hold: {{ $labels.reason }}"
          description: Run "diskwarden list" on that node to see how to end the hold.

      - alert: DiskwardenPoolFailing
        expr: diskwarden_pool_holds{reason=~"unreadable|missing-disk|failing-disk|damaged"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} on {{ $labels.instance }} is failing: {{ $labels.reason }}"
          description: Its volumes are at risk. "diskwarden list" on that node gives the cause and the remedy.

      - alert: DiskwardenPoolDataFilling
        # A pool takes no claims from 0.9 on.
        expr: diskwarden_pool_thin_data_ratio >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The thin data of {{ $labels.pool }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: At 90% the pool takes no more claims. Add a disk, or delete claims or snapshots.

      - alert: DiskwardenPoolMetadataFilling
        # A pool takes no claims from 0.8 on. The agent enlarges the metadata from 0.5 on, if the group has space.
        expr: diskwarden_pool_thin_metadata_ratio >= 0.7
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The thin metadata of {{ $labels.pool }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: At 80% the pool takes no more claims. Add a disk, or delete claims or snapshots.

      - alert: DiskwardenPoolNearlyFull
        # It does not wait, since the volumes that exist go on writing.
        expr: diskwarden_pool_thin_data_ratio >= 0.95 or diskwarden_pool_thin_metadata_ratio >= 0.9
        labels: {severity: critical}
        annotations:
          summary: "The thin pool {{ $labels.pool }} on {{ $labels.instance }} is nearly full"
          description: Writes fail once its data or metadata is full. Add a disk now, or delete claims or snapshots.
