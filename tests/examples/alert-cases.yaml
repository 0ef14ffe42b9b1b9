# For `promtool test rules`. Each alert has series that must fire it, and near misses that must not.
rule_files: [../../packaging/helm/diskwarden/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="a",reason="orphan"}', values: 1x30}
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="kept",reason="retained"}', values: 1x30}
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="brief",reason="in-use"}', values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: DiskwardenVolumeHeld}
      - eval_time: 16m
        alertname: DiskwardenVolumeHeld
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", class: c, entry: a, reason: orphan}
            exp_annotations:
              summary: "a on n is held: orphan"
              description: Run "diskwarden list" on that node to see how to end the hold.

  - interval: 1m
    input_series:
      - series: diskwarden_volume_held{instance="n",class="c",entry="a",reason="wipe-failed"}
        values: 1x3 stale _ 1x3 stale _ 1x3 stale
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="once",reason="wipe-failed"}', values: 1 stale}
    alert_rule_test:
      - {eval_time: 16m, alertname: DiskwardenVolumeHeld}
      - eval_time: 16m
        alertname: DiskwardenWipeFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", class: c, entry: a, reason: wipe-failed}
            exp_annotations:
              summary: The wipe of a on n keeps failing
              description: The disk is not offered until a wipe succeeds. The PV's Events give the cause.
      - {eval_time: 30m, alertname: DiskwardenWipeFailing}

  - interval: 1m
    input_series:
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="a",reason="wipe-stalled"}', values: 1x30}
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="brief",reason="wipe-stalled"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: DiskwardenWipeStalled}
      - {eval_time: 16m, alertname: DiskwardenVolumeHeld}
      - eval_time: 11m
        alertname: DiskwardenWipeStalled
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", class: c, entry: a, reason: wipe-stalled}
            exp_annotations:
              summary: The wipe of a on n shows no progress
              description: Check the disk and the kernel's log. "diskwarden list" on that node says what the wipe waits for.

  - interval: 1h
    input_series:
      - {series: 'diskwarden_wipes_total{instance="n",class="c",result="failure"}', values: 1 1 1 2 2 2 3}
      - {series: 'diskwarden_wipes_total{instance="n",class="c",result="success"}', values: 0+5x6}
    alert_rule_test:
      - {eval_time: 5h, alertname: DiskwardenWipesRepeated}
      - eval_time: 6h
        alertname: DiskwardenWipesRepeated
        exp_alerts:
          - exp_labels: {severity: info, instance: "n", class: c, result: failure}
            exp_annotations:
              summary: Several wipes of c on n have failed in 12 hours
              description: The agent's log gives the causes.

  - interval: 1m
    input_series:
      - {series: 'diskwarden_disk_present{instance="n",class="c",entry="a"}', values: 1 0x9}
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="a",reason="missing"}', values: _ 1x9}
      - {series: 'diskwarden_disk_present{instance="n",class="c",entry="replugged"}', values: 1 0 0 1x7}
      - {series: 'diskwarden_disk_present{instance="n",class="c",entry="README"}', values: 0x10}
      - {series: 'diskwarden_volume_held{instance="n",class="c",entry="README",reason="unsuitable"}', values: 1x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: DiskwardenDiskMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", class: c, entry: a}
            exp_annotations:
              summary: a on n leads to no disk
              description: >-
                Bring the disk back. If it is gone for good, delete its PV and run "diskwarden release --forget".

  - interval: 1m
    input_series:
      - {series: 'diskwarden_disk_failing{instance="n",entry="a"}', values: 1x9}
      - {series: 'diskwarden_disk_read_only{instance="n",entry="a"}', values: 1x9}
      - {series: 'diskwarden_disk_failing{instance="n",entry="b"}', values: 0x9}
      - {series: 'diskwarden_disk_read_only{instance="n",entry="b"}', values: 1x9}
      - {series: 'diskwarden_disk_failing{instance="n",entry="well"}', values: 0x9}
    alert_rule_test:
      - eval_time: 6m
        alertname: DiskwardenDiskFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", entry: a}
            exp_annotations:
              summary: a on n is failing or read-only
              description: &replace Move its tenant's data and replace it. "diskwarden list" on that node shows its health.
          - exp_labels: {severity: critical, instance: "n", entry: b}
            exp_annotations: {summary: b on n is failing or read-only, description: *replace}

  - interval: 1m
    input_series:
      - {series: 'diskwarden_volumes{instance="n",class="full",state="available"}', values: 1x40}
      - {series: 'diskwarden_volumes{instance="n",class="full",state="bound"}', values: 19x40}
      - {series: 'diskwarden_volumes{instance="n",class="uneven",state="available"}', values: 0x40}
      - {series: 'diskwarden_volumes{instance="n",class="uneven",state="bound"}', values: 9x40}
      - {series: 'diskwarden_volumes{instance="m",class="uneven",state="available"}', values: 1x40}
      - {series: 'diskwarden_volumes{instance="n",class="empty",state="available"}', values: 0x40}
    alert_rule_test:
      - eval_time: 31m
        alertname: DiskwardenClassNearlyExhausted
        exp_alerts:
          - exp_labels: {severity: warning, class: full}
            exp_annotations:
              summary: Only 5% of the volumes of full are available
              description: New claims may stay Pending. Add disks, or free held and retained ones.

  - interval: 1m
    input_series:
      - {series: 'diskwarden_ready{instance="n"}', values: 0x20}
      - {series: 'diskwarden_ready{instance="m"}', values: 0x3 1x16}
      - {series: 'diskwarden_config_refused{instance="n"}', values: 0x20}
      - {series: 'diskwarden_config_refused{instance="m"}', values: 1x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: DiskwardenNotReady
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n"}
            exp_annotations:
              summary: The agent on n is not ready
              description: Run "diskwarden doctor" on that node.
      - eval_time: 16m
        alertname: DiskwardenConfigRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: m}
            exp_annotations:
              summary: The agent on m has refused its new configuration
              description: It goes on with the earlier one, but cannot restart. Its log names the error.

  - interval: 1m
    input_series:
      - {series: 'diskwarden_iscsi_session_up{instance="n",lun="a",portal="p:3260"}', values: 1 0x9}
      - {series: 'diskwarden_iscsi_session_up{instance="n",lun="a",portal="q:3260"}', values: 1 0 0 1x5 0x9}
      - {series: 'diskwarden_lun_up{instance="n",lun="a"}', values: 1 0 0 1x5 0x9}
    alert_rule_test:
      - {eval_time: 7m, alertname: DiskwardenLunDown}
      - eval_time: 7m
        alertname: DiskwardenSessionDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", lun: a, portal: "p:3260"}
            exp_annotations:
              summary: n has no iSCSI session for a at p:3260
              description: Run "diskwarden list" on that node for the cause.
      - eval_time: 15m
        alertname: DiskwardenLunDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", lun: a}
            exp_annotations:
              summary: The LUN a cannot be used on n
              description: Its tenant's I/O waits, and fails after recoveryTimeout. Run "diskwarden list" on that node.

  - interval: 1m
    input_series:
      # m lacks open-iscsi, and is not of the kind of "some" or "none".
      - {series: 'diskwarden_csi_registered{instance="m",driver="nas"}', values: 0x35}
      - {series: 'diskwarden_csi_unsuited{instance="m",driver="nas"}', values: 1x35}
      - {series: 'diskwarden_csi_unsuited{instance="m",driver="some"}', values: 1x35}
      - {series: 'diskwarden_csi_unsuited{instance="m",driver="none"}', values: 1x35}
      - {series: 'diskwarden_csi_registered{instance="n",driver="nas"}', values: 1x35}
      - {series: 'diskwarden_csi_unsuited{instance="n",driver="nas"}', values: 0x35}
      - {series: 'diskwarden_csi_registered{instance="n",driver="some"}', values: 1x35}
      - {series: 'diskwarden_csi_unsuited{instance="n",driver="some"}', values: 0x35}
      - {series: 'diskwarden_csi_unsuited{instance="n",driver="none"}', values: 1x35}
    alert_rule_test:
      - {eval_time: 31m, alertname: DiskwardenDriverNotRegistered}
      - eval_time: 11m
        alertname: DiskwardenInitiatorMissing
        exp_alerts:
          - exp_labels: {severity: warning, instance: m, driver: nas}
            exp_annotations:
              summary: m has no iSCSI initiator for the driver nas
              description: A pod with a volume of it cannot start there. Install open-iscsi on that node.
      - eval_time: 31m
        alertname: DiskwardenNoSuitedNode
        exp_alerts:
          - exp_labels: {severity: warning, driver: none}
            exp_annotations:
              summary: No node can mount the volumes of the driver none
              description: '"diskwarden list" on a node says what it lacks, such as the labels of its region and zone.'

  - interval: 1m
    input_series:
      - {series: 'diskwarden_csi_registered{instance="n",driver="a"}', values: 0x5 1x30}
      - {series: 'diskwarden_csi_registered{instance="n",driver="b"}', values: 0x35}
      - {series: 'diskwarden_csi_abnormal_volumes{instance="n",driver="a"}', values: 0 1 1 0x5 2x20}
      # One replica of a's controller ends, and the only one of b's. A node's calls do not stand in for it.
      - series: 'diskwarden_csi_calls_total{instance="a1",driver="a",method="ControllerGetCapabilities",code="OK"}'
        values: 3x3 stale
      - series: 'diskwarden_csi_calls_total{instance="a2",driver="a",method="ControllerGetCapabilities",code="OK"}'
        values: 3x35
      - series: 'diskwarden_csi_calls_total{instance="b1",driver="b",method="ControllerGetCapabilities",code="OK"}'
        values: 3x3 stale
      - {series: 'diskwarden_csi_calls_total{instance="n",driver="b",method="NodeGetInfo",code="OK"}', values: 1x35}
    alert_rule_test:
      - {eval_time: 9m, alertname: DiskwardenDriverNotRegistered}
      - {eval_time: 9m, alertname: DiskwardenVolumeAbnormal}
      - {eval_time: 12m, alertname: DiskwardenNoController}
      - eval_time: 11m
        alertname: DiskwardenDriverNotRegistered
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", driver: b}
            exp_annotations:
              summary: The kubelet of n has not accepted the driver b
              description: No volume of it can be mounted there. Run "diskwarden doctor" on that node.
      - eval_time: 16m
        alertname: DiskwardenNoController
        exp_alerts:
          - exp_labels: {severity: critical, driver: b}
            exp_annotations:
              summary: No controller of the driver b is up
              description: Its volumes cannot be made, attached or detached. Run "diskwarden doctor --cluster".
      - eval_time: 16m
        alertname: DiskwardenVolumeAbnormal
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", driver: a}
            exp_annotations:
              summary: "n has abnormal volumes of a: 2"
              description: A device is gone or a filesystem has failed. "diskwarden list" on that node names the volume.

  - interval: 1m
    input_series:
      # A stage that fails at each try, a create that fails now and then, and one burst of failed deletions.
      - series: 'diskwarden_csi_calls_total{instance="n",driver="a",method="NodeStageVolume",code="Internal"}'
        values: 0+1x30
      - {series: 'diskwarden_csi_calls_total{instance="c",driver="a",method="CreateVolume",code="Aborted"}', values: 0+1x30}
      - {series: 'diskwarden_csi_calls_total{instance="c",driver="a",method="CreateVolume",code="OK"}', values: 0+3x30}
      - series: 'diskwarden_csi_calls_total{instance="c",driver="a",method="DeleteVolume",code="Unavailable"}'
        values: 0 5 9x30
      - series: 'diskwarden_backend_requests_total{instance="c",backend="proxmox",operation="list",result="error"}'
        values: 0+1x30
      - series: 'diskwarden_backend_requests_total{instance="d",backend="hetzner",operation="list",result="error"}'
        values: 0+1x30
      - series: 'diskwarden_backend_requests_total{instance="d",backend="hetzner",operation="get",result="ok"}'
        values: 0+9x30
    alert_rule_test:
      - {eval_time: 14m, alertname: DiskwardenCallsFailing}
      - {eval_time: 14m, alertname: DiskwardenBackendFailing}
      - eval_time: 18m
        alertname: DiskwardenCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", driver: a, method: NodeStageVolume}
            exp_annotations:
              summary: Most NodeStageVolume calls of a fail on n
              description: Its log gives the cause, as do the Events of the claim or pod.
      - eval_time: 18m
        alertname: DiskwardenBackendFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: c, backend: proxmox}
            exp_annotations:
              summary: Most requests of c to proxmox fail
              description: Run "diskwarden doctor --backend" with that controller's config.

  - interval: 1m
    input_series:
      # The driver a has a leader with two claims that fail, and b has only a standby.
      - {series: 'diskwarden_csi_registered{instance="n",driver="a"}', values: 1x40}
      - {series: 'diskwarden_csi_registered{instance="n",driver="b"}', values: 1x40}
      - {series: 'diskwarden_controller_leader{instance="c",driver="a",role="attacher"}', values: 1x40}
      - {series: 'diskwarden_controller_leader{instance="d",driver="b",role="attacher"}', values: 0x40}
      - {series: 'diskwarden_controller_failing{instance="c",driver="a",role="provisioner"}', values: 2x40}
      - {series: 'diskwarden_controller_failing{instance="c",driver="a",role="attacher"}', values: 1x20 0x19}
    alert_rule_test:
      - {eval_time: 29m, alertname: DiskwardenControllerFailing}
      - eval_time: 31m
        alertname: DiskwardenControllerFailing
        exp_alerts:
          - exp_labels: {severity: warning, driver: a, role: provisioner}
            exp_annotations:
              summary: "The provisioner of a keeps failing on some objects: 2"
              description: The controller's log names them, and the Events of each claim or pod give the cause.
      - eval_time: 11m
        alertname: DiskwardenNoController
        exp_alerts:
          - exp_labels: {severity: critical, driver: b}
            exp_annotations:
              summary: No controller of the driver b is up
              description: Its volumes cannot be made, attached or detached. Run "diskwarden doctor --cluster".

  - interval: 1m
    input_series:
      # The holds of a last, and its wipe is tried again now and then. Those of b pass.
      - {series: 'diskwarden_pool_holds{instance="n",pool="a",reason="no-pv"}', values: 3x20}
      - {series: 'diskwarden_pool_holds{instance="n",pool="a",reason="missing-disk"}', values: 1x20}
      - {series: 'diskwarden_pool_holds{instance="n",pool="a",reason="wipe-failed"}', values: 1x4 0x2 1x4 0x2 1x4}
      - {series: 'diskwarden_pool_holds{instance="n",pool="a",reason="full"}', values: 0x20}
      - {series: 'diskwarden_pool_holds{instance="n",pool="b",reason="no-pv"}', values: 1x9 0x10}
      - {series: 'diskwarden_pool_holds{instance="n",pool="b",reason="unreadable"}', values: 1x3 0x16}
      - {series: 'diskwarden_pool_holds{instance="n",pool="b",reason="wipe-failed"}', values: 1 0x19}
    alert_rule_test:
      - {eval_time: 4m, alertname: DiskwardenPoolFailing}
      - {eval_time: 14m, alertname: DiskwardenPoolHeld}
      - eval_time: 6m
        alertname: DiskwardenPoolFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", pool: a, reason: missing-disk}
            exp_annotations:
              summary: "The pool a on n is failing: missing-disk"
              description: Its volumes are at risk. "diskwarden list" on that node gives the cause and the remedy.
      - eval_time: 15m
        alertname: DiskwardenPoolHeld
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", pool: a, reason: no-pv}
            exp_annotations:
              summary: "The pool a on n has a hold: no-pv"
              description: Run "diskwarden list" on that node to see how to end the hold.
          - exp_labels: {severity: warning, instance: "n", pool: a, reason: wipe-failed}
            exp_annotations:
              summary: "The pool a on n has a hold: wipe-failed"
              description: Run "diskwarden list" on that node to see how to end the hold.

  - interval: 1m
    input_series:
      # The data of a fills, and the metadata of b. Both warn while they still take claims.
      - {series: 'diskwarden_pool_thin_data_ratio{instance="n",pool="a"}', values: 0.79x4 0.8x4 0.94x4 0.95x4}
      - {series: 'diskwarden_pool_thin_metadata_ratio{instance="n",pool="a"}', values: 0.1x19}
      - {series: 'diskwarden_pool_thin_data_ratio{instance="n",pool="b"}', values: 0.1x19}
      - {series: 'diskwarden_pool_thin_metadata_ratio{instance="n",pool="b"}', values: 0.69x4 0.7x4 0.89x4 0.9x4}
    alert_rule_test:
      - {eval_time: 4m, alertname: DiskwardenPoolDataFilling}
      - {eval_time: 4m, alertname: DiskwardenPoolMetadataFilling}
      - {eval_time: 14m, alertname: DiskwardenPoolNearlyFull}
      - eval_time: 6m
        alertname: DiskwardenPoolDataFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", pool: a}
            exp_annotations:
              summary: "The thin data of a on n is 80% full"
              description: At 90% the pool takes no more claims. Add a disk, or delete claims or snapshots.
      - eval_time: 6m
        alertname: DiskwardenPoolMetadataFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", pool: b}
            exp_annotations:
              summary: "The thin metadata of b on n is 70% full"
              description: At 80% the pool takes no more claims. Add a disk, or delete claims or snapshots.
      - eval_time: 15m
        alertname: DiskwardenPoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", pool: a}
            exp_annotations:
              summary: "The thin pool a on n is nearly full"
              description: Writes fail once its data or metadata is full. Add a disk now, or delete claims or snapshots.
          - exp_labels: {severity: critical, instance: "n", pool: b}
            exp_annotations:
              summary: "The thin pool b on n is nearly full"
              description: Writes fail once its data or metadata is full. Add a disk now, or delete claims or snapshots.

  - interval: 1m
    input_series:
      # The pools' controller leads for 15 minutes. For another driver, a provisioner is not enough.
      - {series: 'diskwarden_csi_registered{instance="n",driver="pool.diskwarden.io"}', values: 1x30}
      - {series: 'diskwarden_controller_leader{instance="c",driver="pool.diskwarden.io",role="provisioner"}', values: 1x15 0x14}
      - {series: 'diskwarden_csi_registered{instance="n",driver="b"}', values: 1x30}
      - {series: 'diskwarden_controller_leader{instance="d",driver="b",role="provisioner"}', values: 1x30}
      - {series: 'diskwarden_controller_leader{instance="d",driver="b",role="attacher"}', values: 0x15 1x14}
    alert_rule_test:
      - eval_time: 14m
        alertname: DiskwardenNoController
        exp_alerts:
          - exp_labels: {severity: critical, driver: b}
            exp_annotations:
              summary: No controller of the driver b is up
              description: Its volumes cannot be made, attached or detached. Run "diskwarden doctor --cluster".
      - eval_time: 27m
        alertname: DiskwardenNoController
        exp_alerts:
          - exp_labels: {severity: critical, driver: pool.diskwarden.io}
            exp_annotations:
              summary: No controller of the driver pool.diskwarden.io is up
              description: Its volumes cannot be made, attached or detached. Run "diskwarden doctor --cluster".
