"""Removes each safety check in turn, and expects the tests named for it to fail. Run by `tests/run guards`.

A check is an `if` under a comment /* guard: NAME */. Arguments are names; the default is all of them.
All mutants share one pytest session, so a shard starts its control plane or its guest once.
"""
import collections
import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from rig import process, shards

TOP = Path(__file__).resolve().parent.parent
WIPE, OFFER = "tests/e2e/test_no_wrong_wipe.py::test_", "tests/e2e/test_no_dirty_offer.py::test_"
CYCLE, BY_HAND = "tests/e2e/test_cycle.py::test_", "tests/e2e/test_wipe_command.py::test_"
NAS = "tests/e2e/test_truenas_guards.py::test_"
CLOUDS = "tests/e2e/test_cloud_creates.py::test_"
PVE = "tests/e2e/test_proxmox_guards.py::test_"
PVE_NODE = "tests/e2e/test_proxmox_config.py::test_a_node_that_claims_another_vms_id_moves_no_volume"
HETZNER = "tests/e2e/test_hetzner_guards.py::test_"
CSI = "tests/e2e/test_driver_contract.py::test_"
REPAIR = "tests/e2e/test_csi_node_repair.py::test_"
NODE_OPTIONS = "tests/e2e/test_csi_node_options.py::test_"
NODE, NODE_GUEST = "tests/e2e/test_csi_node_safety.py::test_", "tests/e2e/test_csi_node_guest.py::test_"
NAS_CSI = "tests/e2e/test_csi_truenas_guards.py::test_"
NAS_DISCARD = "tests/e2e/test_csi_truenas_discard.py::test_"
NAS_TEMPLATES = "tests/e2e/test_csi_truenas_templates.py::test_"
NAS_NODE = "tests/e2e/test_csi_truenas_guest.py::test_"
DRIVES = "tests/e2e/test_drive_identity.py::test_"
SETTINGS = "tests/e2e/test_csi_settings.py::test_"
NAS_KEY = "tests/e2e/test_truenas_connection.py::test_"
STATE = "tests/e2e/test_state_dirs.py::test_"
FULL = "tests/e2e/test_full_filesystems.py::test_"
SICK = "tests/e2e/test_sick_directories.py::test_"
UNKNOWN, CLAIMED = "tests/e2e/test_unknown_data.py::test_", "tests/e2e/test_claimed_bytes.py::test_"
CROWD = "tests/e2e/test_claimed_bytes.py::TestAmong600PVs::test_"
DIRECTORY = "tests/e2e/test_directories.py::test_"
STACK, LEFTOVERS = "tests/unit/test_block_stack", "tests/e2e/test_leftovers_guest.py::test_"
INSTANCE = "tests/e2e/test_instance_disks.py::test_"
EVENTS = "tests/e2e/test_work_follows_events.py::test_"
EXERCISE = "tests/e2e/test_doctor_exercise.py::test_"
PLANNER = "tests/unit/test_planner"
POOL, POOL_HOLDS = "tests/e2e/test_pool_data.py::test_", "tests/e2e/test_pool_holds.py::test_"

# Every test of a guard must fail without it.
CONTROL = "tests/e2e/test_control_volumes.py::test_"
LEADERS = "tests/e2e/test_control_leaders.py::test_"
DOUBTS = "tests/e2e/test_control_doubts.py::test_"
SWEEPS = "tests/e2e/test_control_sweeps.py::test_"
CONTROL_PLAN, CONTROL_ORDER = "tests/unit/test_control_plan", "tests/unit/test_control_order"
TESTS = {
    "deposed-leader-is-silent": [LEADERS + "a_leader_that_wakes_up_replaced_sends_nothing_more"],
    "settle-only-unpublished": [CONTROL_PLAN, DOUBTS + "a_volume_that_has_had_a_pv_is_never_discarded"],
    "settle-before-other-request": [DOUBTS + "a_class_that_is_made_anew_in_mid_create_doubles_no_volume"],
    "settle-one-volume": [
        DOUBTS + "a_claim_with_two_volumes_waits_for_an_admin_and_gives_up_both_when_it_goes"],
    "found-no-second-pv": [DOUBTS + "a_volume_that_an_admin_has_given_a_pv_is_left_to_that",
                           DOUBTS + "a_volume_that_another_driver_has_taken_up_is_left_to_its_pv",
                           SWEEPS + "a_sweep_spares_what_a_pv_names_and_ends_only_after_a_look"],
    "forced-only-unsettled": [DOUBTS + "a_volume_that_has_had_a_pv_is_never_discarded"],
    "found-volume-retained": [CONTROL_PLAN],
    "found-volume-not-given-up": [
        CONTROL_PLAN, DOUBTS + "the_volume_of_a_claim_that_lives_on_with_another_is_retained"],
    "publish-not-for-bound-claim": [
        DOUBTS + "a_volume_is_retained_if_its_claim_is_bound_to_another_while_it_is_asked_for"],
    "sweep-only-released-handle": [SWEEPS + "a_deleted_volume_takes_no_disk_in_another_zone_with_it"],
    "sweep-spares-kept": [SWEEPS + "a_create_that_lands_after_its_claim_has_moved_is_retained"],
    "sweep-deletes-at-first-sight": [SWEEPS + "a_sweep_does_not_overrule_an_admin_who_retains_its_volume"],
    "content-no-namer": [
        SWEEPS + "a_snapshot_that_an_admin_has_imported_outlasts_the_content_that_asked_for_it"],
    "content-no-rival": [
        "tests/e2e/test_control_snapshots.py::test_a_snapshot_that_another_content_names_is_not_deleted"],
    "publish-no-rival": [CONTROL_PLAN],
    "reclaim-only-policy-delete": [CONTROL_PLAN],
    "reclaim-only-released": [CONTROL_PLAN],
    "reclaim-claim-gone": [CONTROL + "a_pv_that_says_released_under_its_claim_keeps_its_volume"],
    "reclaim-no-twin": [CONTROL + "a_volume_that_another_pv_names_is_not_deleted"],
    "reclaim-not-attached": [CONTROL + "a_volume_is_not_deleted_while_an_attachment_names_it"],
    "reclaim-interrupted": [CONTROL + "retain_still_counts_while_the_server_is_slow_to_answer_a_delete"],
    "cache-is-current": [CONTROL + "nothing_is_deleted_while_the_attachments_cannot_be_followed"],
    "content-only-policy-delete": [CONTROL_PLAN],
    "clone-source-bound": [CONTROL_ORDER],
    "restore-source-bound": [CONTROL_ORDER],
    "source-kept-for-claims": [
        "tests/e2e/test_control_snapshots.py::test_a_clones_source_is_kept_until_the_clone_is_made"],
    # 1. No wipe without a release
    "smoke-owns-volume": ["tests/e2e/test_smoke_csi.py::test_a_volume_that_was_there_before_is_retained"],
    "released-with-delete": [WIPE + "a_retain_volume_is_not_wiped"],
    "retain-is-never-wiped": [WIPE + "no_policy_wipes_a_retain_volume_whose_pv_is_deleted"],
    "deleted-when-released": [WIPE + "a_pv_deleted_before_its_claim_still_ends_in_a_wipe"],
    "recorded-pv": [WIPE + "a_released_copy_of_the_pv_is_not_the_recorded_one"],
    "served-pv": ["tests/e2e/test_others_pvs.py::test_the_pvs_of_others_are_not_mentioned"],
    "disks-last": [INSTANCE + "without_the_key_a_replaced_disk_waits_for_an_admin"],
    "stranger-is-not-new": [INSTANCE + "a_retain_class_wipes_noise_only_after_a_loss"],
    "stranger-is-no-heir": [INSTANCE + "a_formatted_device_is_wiped_only_in_the_place_of_one_like_it"],
    "heir-has-no-tenant": [INSTANCE + "an_orphan_is_not_wiped_for_the_release_of_another"],
    "loss-claim-is-gone": [INSTANCE + "what_a_living_claim_wrote_to_the_new_disk_stays"],
    "loss-spares-claims": [PLANNER],
    "loss-spares-kept-data": [INSTANCE + "retain_keeps_what_the_tenant_wrote_to_the_new_disk", PLANNER],
    "rollback": [WIPE + "an_etcd_restore_wipes_no_later_tenant"],
    "claim-is-gone": [WIPE + "a_pv_that_looks_released_while_its_claim_exists_is_not_wiped"],
    "stop-wipe": [WIPE + "a_wipe_stops_when_the_pv_leaves_its_state"],
    "pvs-unknown": [WIPE + "nothing_happens_while_the_api_server_is_down_at_the_start"],
    "moved-once": [STATE + "a_stale_copy_never_comes_back[restored]"],
    "moved-if-newer": [STATE + "a_stale_copy_never_comes_back[older]"],
    "no-policy-while-unread": [SICK + "no_policy_takes_a_disk_whose_record_may_be_in_a_hung_directory"],
    "records-outlast-their-directory": [
        SICK + "records_in_the_state_home_count_while_their_discovery_directory_is_missing"],
    "writes-need-the-lock": ["tests/unit/test_state_files"],
    "unrecorded-wipe-of-a-release": [FULL + "a_device_is_not_wiped_without_its_record"],
    "unrecorded-wipe-when-full": [FULL + "only_a_want_of_space_lets_a_wipe_go_without_its_record"],
    "writes-in-order": [SICK + "a_late_write_does_not_undo_a_newer_one"],
    "home-lasts": [STATE + "no_records_move_to_a_state_home_that_does_not_last"],
    "selector-unlisted-directory": [
        "tests/e2e/test_selectors_stall.py::test_no_disk_is_taken_while_a_directory_was_never_listed"],
    "iscsi-lock-has-holder": [
        "tests/e2e/test_luns_stall.py::test_the_lock_stays_while_a_process_may_hold_it[iscsiadm]"],
    "relink-same-disk": ["tests/e2e/test_relink_guest.py::test_a_selectors_link_comes_back_under_a_bound_pv"],
    "fresh-read": [CLAIMED + "a_copy_with_another_nodes_label_keeps_the_wipe_off[by path]"],
    "census": [CLAIMED + "a_copy_with_another_nodes_label_keeps_the_wipe_off[by path]",
               CROWD + "so_does_one_with_another_nodes_label",
               CROWD + "without_records_the_pv_of_the_old_name_still_counts[publish]"],
    "claimed-elsewhere": [CLAIMED + "a_copy_with_another_nodes_label_keeps_the_wipe_off[by annotation]"],
    "claimed-under-old-name": [CROWD + "without_records_the_pv_of_the_old_name_still_counts[wipe]"],
    "order-census": [CROWD + "without_records_the_pv_of_the_old_name_still_counts[hold]"],
    "recorded-elsewhere": [CROWD + "a_renamed_node_keeps_its_bound_volume_until_that_is_moved"],
    "no-policy-for-a-move": [CROWD + "a_renamed_node_keeps_its_bound_volume_until_that_is_moved"],
    "no-policy-for-a-suspect": [UNKNOWN + "no_policy_wipes_what_may_be_the_disk_of_a_claimed_pv"],
    "cache-is-complete": [
        EVENTS + "a_cached_list_that_may_be_behind_is_followed_by_a_current_one[unaccounted]"],
    "census-is-recent": [EVENTS + "a_wipe_that_had_to_wait_takes_a_current_list"],
    "census-fits-the-offer": [CROWD + "without_records_the_pv_of_the_old_name_still_counts[publish]"],
    "relabelled-node": [CROWD + "nor_if_that_pv_is_for_a_label_that_came_later"],
    "foreign-paths-are-fresh": [CLAIMED + "a_pv_whose_link_was_made_after_it_keeps_the_wipe_off"],
    "wipe-no-pv": [CLAIMED + "a_wipe_by_hand_is_refused_for_a_pv_that_is_none_of_ours"],
    "wipe-no-record": [CLAIMED + "without_agent_and_cluster_a_wipe_is_refused_from_the_record"],
    "job-clearance": ["tests/e2e/test_jobs.py::test_a_job_erases_only_on_the_word_of_a_running_agent"],
    # 2. The wipe hits the disk that was released
    "same-identity": [WIPE + "a_link_retargeted_while_bound_wipes_neither_disk",
                      WIPE + "another_disk_under_the_same_device_name_is_not_wiped"],
    "right-disk": [WIPE + "a_filesystem_volume_whose_mount_is_missing_is_left_alone"],
    "shared-alias": [DRIVES + "a_record_that_could_mean_two_disks_is_held"],
    "wipe-alias": [DRIVES + "an_expected_eui_wipes_only_where_one_drive_can_be_meant"],
    "wipe-identity": [BY_HAND + "a_link_retargeted_during_the_question_wipes_nothing"],
    # 3. No dirty disk is offered
    "finished-wipe": [CYCLE + "an_external_cleaner_that_fails_is_retried_and_never_ends_in_a_pv",
                      OFFER + "a_wipe_whose_child_is_killed_is_done_again"],
    "unfinished-wipe": [OFFER + "a_wipe_that_was_cut_short_is_finished_before_the_pv_returns[kill]"],
    "orphan": [OFFER + "a_force_deleted_bound_pv_is_held",
               OFFER + "a_half_wiped_disk_whose_pv_goes_unseen_is_not_offered"],
    "changed-unseen": [OFFER + "a_whole_tenancy_that_the_agent_missed_shows_in_the_content"],
    "changed-on-offer": [OFFER + "a_tenant_that_an_etcd_restore_erased_shows_in_the_content"],
    "cleared-claim": [OFFER + "clearing_the_claim_of_a_delete_volume_does_not"],
    "damaged-record": [OFFER + "a_damaged_record_holds_its_own_volume_and_no_other"],
    "overlapping-data": [PLANNER],
    "proven-or-blank": [UNKNOWN + "a_reinstalled_node_holds_its_tenants_disks[Delete]", PLANNER],
    "proof-covers": [UNKNOWN + "a_proof_does_not_cover_what_a_disk_gained[quick]"],
    "proof-is-of-the-wipe": [UNKNOWN + "a_disk_that_grows_during_its_wipe_is_wiped_again"],
    "resume-is-proven": [
        "tests/e2e/test_wipe_resume.py::test_gigabytes_count_as_done_only_if_the_kernel_saw_no_write"],
    "trim-is-read-back": ["tests/unit/test_wipe_eraser"],
    "failed-trim-is-undone": ["tests/unit/test_wipe_eraser"],
    "written-on-offer": [UNKNOWN + "a_disk_that_is_written_to_while_on_offer_is_withdrawn",
                         DIRECTORY + "a_directory_that_gains_a_file_is_withdrawn"],
    "bare-mount-point": [DIRECTORY + "files_in_a_bare_mount_point_reach_no_other_tenant"],
    # 4. One disk, one PV
    "one-disk-one-pv": [WIPE + "two_pvs_that_already_share_a_disk_keep_any_wipe_off_it"],
    "shared-disk": [WIPE + "two_links_to_one_disk_make_one_pv", WIPE + "a_disk_and_its_partition_make_one_pv",
                    OFFER + "a_renamed_link_is_not_a_new_disk"],
    "scope-follows-ties": ["tests/unit/test_scope"],
    "lun-lock": [PLANNER],
    # 5. A device in use is neither offered nor wiped
    "in-use": [WIPE + "a_mounted_disk_is_not_offered",
               WIPE + "a_released_disk_is_not_wiped_while_it_is_mounted"],
    "loops-are-current": [
        EVENTS + "a_loop_device_that_is_newer_than_the_remembered_table_keeps_the_wipe_off"],
    "silent-loop": ["tests/e2e/test_block_loops.py::test_a_silent_loop_of_the_kubelets_may_hold_any_disk"],
    "stack-is-idle": [STACK],
    "stack-is-unasked": [STACK],
    "stack-holds-no-volume": [STACK],
    "stack-on-released-volumes": [STACK],
    "stack-is-unchanged": [STACK],
    "leftovers-of-a-tenant": [LEFTOVERS + "what_is_idle_goes_and_what_is_mounted_or_the_hosts_stays"],
    "lun-leftovers-of-our-login": [
        LEFTOVERS + "a_lun_that_the_host_logged_in_to_keeps_its_group_when_it_leaves"],
    "leftovers-all-checked": [LEFTOVERS + "a_group_on_several_disks_goes_with_the_last_of_them"],
    "pod-has-directory": [DIRECTORY + "a_directory_is_not_emptied_while_a_pod_has_it"],
    "tenant-has-gone": [DIRECTORY + "an_agent_that_cannot_see_pods_gives_them_their_grace_period"],
    "tenant-is-quiet": [DIRECTORY + "it_waits_longer_for_a_tenant_that_shows_itself[open]"],
    "kubelet-is-up": [DIRECTORY + "it_waits_for_a_kubelet_that_is_down"],
    "earlier-wipe-has-ended": [
        "tests/e2e/test_wipe_survivors.py::test_a_cleaner_left_by_a_wipe_by_hand_holds_a_blank_disk"],
    "survivor-is-a-user": [
        "tests/e2e/test_wipe_survivors.py::test_no_order_or_policy_offers_a_disk_while_its_cleaner_lives"],
    "wipe-in-use": ["tests/e2e/test_wipe_external.py::test_a_device_in_use_never_reaches_the_command"],
    # 6. A hold is never silent
    "hold-is-told": [OFFER + "a_force_deleted_bound_pv_is_held"],
    # On Proxmox, a volume is on one VM at most, and only what is ours and unused is deleted
    "pve-attached-elsewhere": [PVE + "an_attached_volume_goes_to_no_other_vm"],
    "pve-delete-attached": [PVE + "an_attached_volume_is_not_deleted"],
    "pve-attach-in-doubt": [PVE + "a_member_that_is_down_may_have_a_shared_volume[attach]"],
    "pve-delete-in-doubt": [PVE + "a_member_that_is_down_may_have_a_shared_volume[delete]"],
    "pve-rival-note": [PVE + "two_replicas_never_attach_or_delete_at_once"],
    "pve-unsure-note": [PVE + "an_attachment_that_may_yet_land_keeps_others_off"],
    "pve-unannounced": [PVE + "without_room_for_a_note_the_later_attachment_is_undone",
                        PVE + "a_late_attachment_whose_note_was_removed_is_undone"],
    "pve-storage-away": [PVE + "a_volume_whose_volume_group_is_away_is_not_reported_deleted"],
    "pve-slot-taken": [PVE + "a_slot_that_is_taken_or_pending_is_passed_over"],
    "pve-own-disk": [PVE + "a_vms_own_disk_is_not_deleted"],
    "pve-foreign-drive": [PVE + "a_drive_that_no_driver_attached_is_left_alone"],
    "pve-other-member": [PVE + "a_namesake_on_another_member_is_not_attached"],
    "api-late-request": [CLOUDS + "a_create_that_its_caller_gave_up_makes_nothing"],
    **{f"{kind}-discard-unfinished": [CLOUDS + "a_discard_of_what_is_unfinished_leaves_a_whole_volume"]
       for kind in ("pve", "hetzner")},
    "pve-discard-unseen": [CLOUDS + "a_discard_fails_while_a_member_may_hide_the_volume"],
    "pve-plug-timeout": ["tests/e2e/test_proxmox_mishaps.py::"
                         "test_a_hot_plug_that_may_have_worked_is_not_tried_in_another_slot"],
    "pve-made-elsewhere": [PVE + "a_retry_that_prefers_another_zone_makes_no_second_volume"],
    "pve-thick-lvm": [PVE + "no_block_volume_on_lvm_that_keeps_deleted_data",
                      PVE + "no_block_volume_grows_into_deleted_data"],
    "pve-namesakes": [PVE + "two_vms_of_one_name_are_no_node"],
    "pve-unknown-node": [PVE + "a_node_that_cannot_be_told_detaches_nothing"],
    "pve-node-uuid": [PVE_NODE + "[uuid]"],
    "pve-node-region": [PVE_NODE + "[region]"],
    "pve-slot-reused": ["tests/e2e/test_proxmox_guest.py::test_another_volume_in_the_old_slot_is_not_taken"],
    # On TrueNAS, only what is ours and unused is deleted
    "nas-zvol-is-ours": [NAS + "a_zvol_that_is_not_ours_is_left_alone"],
    "nas-mark-names-dataset": [NAS + "a_zvol_that_is_not_ours_is_left_alone"],
    "nas-not-shared": [NAS + "a_volume_that_is_tied_to_something_else_works_but_is_not_deleted"],
    "nas-no-logins": [NAS + "no_delete_with_a_login_or_a_snapshot"],
    "nas-no-snapshots": [NAS + "no_delete_with_a_login_or_a_snapshot"],
    "nas-still-unexported": [NAS + "an_export_made_during_a_delete_saves_the_zvol"],
    "nas-reused-id": [NAS + "an_id_that_was_given_out_again_is_not_deleted"],
    # Every CSI back end
    "config-closed-source": ["tests/e2e/test_doctor_proofs.py::test_a_secrets_config_reads_no_local_file"],
    "doctor-scratch-name": [EXERCISE + "a_clean_up_takes_nothing_but_its_scratch_volume[truenas]"],
    "doctor-own-snapshot": [EXERCISE + "a_clean_up_takes_nothing_but_its_scratch_volume[truenas]"],
    "csi-one-call-per-volume": [CSI + "a_second_call_for_a_volume_is_aborted[truenas]"],
    "csi-single-node-modes": [CSI + "a_claim_for_many_nodes_is_refused[truenas]"],
    "csi-source-supported": [CSI + "a_source_that_cannot_be_copied_gives_no_empty_volume[hetzner]"],
    "csi-whole-strings": ["tests/e2e/test_grpc.py::test_a_handle_is_not_cut_short_at_a_nul"],
    "csi-abandoned": [CSI + f"a_call_that_its_caller_gave_up_moves_nothing[{name}-ControllerUnpublishVolume]"
                      for name in ("truenas", "proxmox", "hetzner")],
    # The node formats only a blank device that is the volume, and gives a pod no other
    "csi-identity": [NODE + "another_device_than_the_volume_is_not_written"],
    "csi-blank": [NODE + "an_unexpected_signature_is_never_formatted"],
    "csi-readable": [NODE_GUEST + "a_disk_that_fails_reads_is_never_formatted"],
    "csi-unused": [NODE + "a_blank_device_in_use_is_not_formatted"],
    "csi-may-format": [NODE + "a_blank_device_is_not_formatted_for_a_reader"],
    "csi-had-filesystem": [NODE + "a_repair_formats_nothing"],
    "csi-never-mounted": [NODE + "mkfs_ends_with_the_agent_and_a_filesystem_that_was_used_since_is_kept"],
    "csi-check-not-for-readers": [REPAIR + "nothing_is_repaired_for_a_reader[mode-staged]"],
    "csi-check-unused": [REPAIR + "a_filesystem_that_is_mounted_out_of_sight_is_not_checked"],
    "csi-check-identity": [REPAIR + "a_device_that_is_no_longer_the_volume_is_not_checked"],
    "csi-options-one-device": [NODE_OPTIONS + "no_option_reaches_another_device"],
    "csi-secret-mount-flags": [
        NODE_OPTIONS + "a_stale_mount_is_not_renewed_without_the_options_of_its_secret"],
    "csi-luks-blank": [NODE_GUEST + "a_luks_header_goes_over_nothing"],
    "csi-luks-has-key": [NODE_GUEST + "a_luks_header_goes_over_nothing"],
    "csi-luks-may-format": [NODE_GUEST + "a_luks_header_goes_over_nothing"],
    "csi-block-read-only": [NODE + "a_block_volume_is_read_only_only_if_its_device_is"],
    "csi-staged": [NODE + "a_pod_gets_no_directory_of_the_node_and_no_other_volume"],
    "csi-anothers-mount": [NODE + "a_mount_of_another_volume_stays"],
    "csi-anothers-path": [NODE + "a_mount_of_another_volume_stays"],
    "csi-inside-kubelet-dir": [NODE + "a_path_that_the_agent_may_not_see_is_never_called_unmounted"],
    "csi-block-not-in-clear": [NODE + "a_blank_block_volume_is_not_handed_out_in_clear_against_its_secret"],
    "csi-delete-by-current-config": [
        SETTINGS + "nothing_is_deleted_by_a_config_that_a_bad_one_was_to_replace"],
    "nas-csi-retain": [SETTINGS + "a_retained_volume_stays_whole_under_any_later_config"],
    "nas-csi-retain-marked": [SETTINGS + "retain_keeps_a_volume_that_was_deleted_before_it_was_set"],
    "nas-key-not-through-plain-proxy": [
        NAS_KEY + "a_plain_proxy_gets_a_password_but_no_key_whatever_the_config_says"],
    "nas-key-not-through-unknown-proxy": [NAS_KEY + "the_websocket_gets_no_key_through_a_proxy_in_doubt"],
    "risky-key-refused": ["tests/unit/test_truenas_config"],
    "risky-parameter-refused": [SETTINGS + "a_class_parameter_that_is_not_read_is_reported"],
    "csi-keep-data": [NODE + "unpublishing_removes_no_data"],
    "csi-disconnect-unused": [NODE + "a_volume_in_use_is_not_disconnected"],
    "csi-propagation": [NODE + "nothing_is_served_where_the_kubelet_would_not_see_the_mounts"],
    "csi-old-driver": ["tests/e2e/test_csi_node_agent.py::test_it_waits_for_an_old_driver_to_leave"],
    "csi-not-local": [NAS_NODE + "a_staged_disk_is_not_offered_or_wiped_and_is_released_when_offline"],
    "wipe-not-csi": [NAS_NODE + "a_staged_disk_is_not_offered_or_wiped_and_is_released_when_offline"],
    "scsi-disk-name": ["tests/e2e/test_hetzner_guest.py::test_another_volumes_mount_is_not_grown"],
    "scsi-disk-ambiguous": [
        "tests/e2e/test_hetzner_guest.py::test_two_disks_with_one_identity_are_both_left_alone"],
    # TrueNAS under CSI
    "nas-csi-one-holder": [NAS_CSI + "an_attached_volume_goes_to_no_other_node_and_is_not_deleted"],
    "nas-csi-delete-unused": [NAS_CSI + "a_detached_node_that_is_still_logged_in_keeps_the_volume"],
    "nas-csi-no-other-login": [NAS_CSI + "a_detached_node_that_is_still_logged_in_keeps_the_volume"],
    "nas-csi-node-let-go": [NAS_CSI + "a_node_that_is_cut_off_keeps_the_volume"],
    "nas-csi-shared-initiator": [NAS_CSI + "nodes_that_share_an_initiator_name_are_told_apart"],
    "nas-csi-claim": [NAS_CSI + "of_two_controllers_at_most_one_wins"],
    "nas-csi-one-export": [NAS_CSI + "a_volume_with_another_export_is_neither_attached_nor_deleted"],
    "nas-csi-context": [NAS_CSI + "a_pv_that_names_another_target_is_not_attached"],
    "nas-csi-made-from-source": [NAS_CSI + "a_copy_never_takes_the_place_of_another_zvol"],
    "nas-csi-same-order": [NAS_CSI + "a_name_is_not_reused_for_another_source"],
    **{f"nas-csi-{name}": [NAS_CSI + "what_is_not_ours_is_never_listed_used_or_changed"]
       for name in ("live", "volume-is-ours", "snapshot-is-ours", "source-is-ours", "create-takes-nothing",
                    "sweep-only-deleted")},
    "nas-csi-find-own": [NAS_DISCARD + "find_gives_only_a_finished_volume_of_that_name"],
    "nas-csi-discard-own": [NAS_DISCARD + "discard_leaves_what_another_name_made"],
    "nas-csi-discard-unused": [NAS_DISCARD + "discard_leaves_what_another_name_made"],
    "nas-csi-discard-unfinished": [NAS_DISCARD + "discard_can_spare_a_whole_volume_and_no_other[unfinished]"],
    "nas-csi-discard-retain": [NAS_DISCARD + "discard_can_spare_a_whole_volume_and_no_other[retain]"],
    "nas-csi-not-late": [NAS_DISCARD + "a_call_that_outlives_its_caller_makes_nothing"],
    "nas-csi-periodic-kept": [NAS_CSI + "a_deleted_volume_lasts_as_long_as_the_snapshots_that_it_had"],
    "nas-csi-template-complete": [NAS_TEMPLATES + "a_name_that_cannot_be_made_is_refused_before_any_change"],
    "nas-csi-reuse-same-claim": [NAS_TEMPLATES + "two_claims_never_share_a_volume"],
    "nas-csi-tasks-kept": [
        NAS_CSI + "a_deleted_volume_keeps_the_tasks_that_expire_and_replicate_its_snapshots"],
    "nas-csi-not-final-once-making": [
        NAS_DISCARD + "a_create_that_has_changed_something_ends_with_no_final_code"],
    "create-not-anothers-volume": [
        "tests/e2e/test_control_truenas.py::test_an_earlier_pv_shows_whose_volume_it_is"],
    "nas-csi-reuse-unused": [NAS_TEMPLATES + "a_claim_that_is_made_again_gets_its_retained_volume"],
    "nas-csi-sweep-not-fresh": [
        NAS_TEMPLATES + "a_deleted_volume_that_snapshots_keep_is_in_no_new_claims_way"],
    "nas-csi-not-final": [
        "tests/e2e/test_csi_truenas.py::test_failures_are_final_only_while_nothing_is_made"],
    "nas-csi-naa": [NAS_NODE + "another_lun_in_the_volumes_place_is_not_touched"],
    "nas-csi-not-replaced": [NAS_NODE + "a_lun_that_was_replaced_after_staging_reaches_no_pod"],
    "nas-csi-logout-unused": [NAS_NODE + "a_lun_in_use_is_not_logged_out"],
    "nas-csi-not-a-listed-lun": [NAS_NODE + "lun_lists_and_csi_keep_off_each_others_sessions"],
    "nas-csi-stay-in-listed-lun": [NAS_NODE + "lun_lists_and_csi_keep_off_each_others_sessions"],
    # Hetzner
    "hetzner-attached-elsewhere": [HETZNER + "a_volume_is_not_attached_to_a_second_server"],
    "hetzner-detach-elsewhere": [HETZNER + "a_volume_is_not_detached_from_another_server"],
    "hetzner-detach-unknown-node": [HETZNER + "a_node_id_that_is_no_number_does_not_mean_every_server"],
    "hetzner-delete-attached": [HETZNER + "an_attached_volume_is_not_deleted"],
    "hetzner-unclear-server": [HETZNER + "a_volume_that_does_not_name_its_server_is_not_taken_for_detached"],
    "hetzner-running-action": [HETZNER + "a_detach_waits_for_an_attach_that_was_left_running"],
    "hetzner-other-name": [HETZNER + "a_claim_never_gets_a_volume_of_another_name"],
    "hetzner-finished-volume": [HETZNER + "a_volume_that_came_up_after_its_action_failed_is_kept"],
    # Pools
    "agent-serves-its-own": ["tests/unit/test_control_route"],
    "pool-full-takes-nothing": ["tests/unit/test_pool_room"],
    **{f"recover-{name}": ["tests/unit/test_pool_recovery"]
       for name in ("keeps-released", "moves-released-as-retained", "no-second-pv")},
    **{f"pool-{name}": [POOL + "neither_old_data_nor_an_earlier_tenants_is_found[thick]"]
       for name in ("new-is-marked", "zeroes-new", "erases-before-removal")},
    "pool-waits-for-zeroes": [POOL + "a_new_volume_is_not_staged_before_it_is_zeroed"],
    **{f"pool-{name}": [POOL + "retain_keeps_a_volume_and_stops_an_erasure"]
       for name in ("order-no-pv", "erasure-stops", "half-erased-is-unusable")},
    **{name: [POOL + "nothing_is_erased_that_is_in_use_or_that_another_pv_names"]
       for name in ("pool-erase-unused", "reclaim-only-unshared")},
    "pool-erasure-asks-again": [POOL + "a_claim_that_is_restored_while_its_volume_waits_keeps_it"],
    **{f"pool-{name}": [POOL + "an_encrypted_volume_has_its_size_and_is_erased_by_its_header"]
       for name in ("secret-has-passphrase", "key-only-if-encrypted")},
    "pool-ignores-tenants-groups": [POOL + "a_tenants_group_with_the_pools_name_disturbs_nothing"],
    "pool-ignores-pvs": [POOL + "a_group_on_a_local_pv_is_not_the_pool"],
    "pool-new-only-on-selected": [POOL + "a_group_that_only_bears_the_pools_tag_gets_no_volumes"],
    **{name: [POOL + "a_pools_disk_is_no_local_volume_and_is_not_wiped_by_hand"]
       for name in ("wipe-not-pool", "wipe-not-unread-pool", "pool-holds-unread-members")},
    "pool-absent-is-not-gone": [POOL_HOLDS + "a_missing_disk_names_its_claims_and_spares_the_others"],
    **{f"pool-order-{name}": [POOL_HOLDS + "a_volume_without_a_pv_is_held_until_an_order"]
       for name in ("no-claim", "unused")},
}


def is_unit(test):
    return "::" not in test


def find_guards():
    """Name -> the source file that has it."""
    return {name: path for top in ("agent", "cleaner", "lib", "provisioner")
            for path in (TOP / top).rglob("*.c")
            for name in re.findall(r"/\* guard: ([\w-]+) \*/", path.read_text())}


def without(guard, source):
    """The source with the guard's condition made false."""
    for marker in reversed(list(re.finditer(rf"/\* guard: {guard} \*/\s*if \(", source))):
        end, depth = marker.end(), 1
        while depth:
            depth += {"(": 1, ")": -1}.get(source[end], 0)
            end += 1
        source = f"{source[:marker.end()]}0 && ({source[marker.end():end]}){source[end:]}"
    return source


class BuildError(Exception):
    pass


@functools.cache
def make_variable(build, name):
    return shlex.split(subprocess.check_output(
        ["make", "-s", "--no-print-directory", f"--eval=show: ; $(info $({name}))@:", "show"],
        cwd=build, text=True))


class Mutant:
    """The build without one guard. A program is linked when a test first asks for it."""

    def __init__(self, build, guard, source):
        self.build, self.guard, self.source, self.lock = build, guard, source, threading.Lock()
        self.compile = make_variable(build, "COMPILE")
        self.libraries = make_variable(build, "LDADD") + make_variable(build, "LIBS")

    @functools.cached_property
    def directory(self):
        """Below the build, where the guest sees it. It stays to the end: the guest caches files by inode."""
        return Path(tempfile.mkdtemp(prefix=self.guard, dir=self.build / "mutants"))

    def _call(self, *argv):
        done = subprocess.run(argv, cwd=self.build, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(done.stderr)

    def program(self, original):
        with self.lock:
            name, changed = original.relative_to(self.build), self.directory / "changed.o"
            if not changed.exists():
                changed.with_suffix(".c").write_text(without(self.guard, self.source.read_text()))
                self._call(*self.compile, "-w", "-g0", "-c", changed.with_suffix(".c"), "-o", changed)
            made = self.directory / name
            if not made.exists():
                made.parent.mkdir(parents=True, exist_ok=True)
                objects = make_variable(self.build, re.sub(r"\W", "_", f"{name}_OBJECTS"))
                self._call("gcc", "-Wl,-S", "-o", made, *objects, changed, *self.libraries)
            return made

    @contextlib.contextmanager
    def in_place(self):
        process.substitute = self.program
        yield
        process.substitute = None


# A failure that the machine's load may have caused is SLOW, and counts only if a second run ends alike.
CAUGHT, SLOW, MISSED, UNCLEAR = "caught", "slow", "MISSED", "UNCLEAR"
TIMEOUT = re.compile(r"gave up after|Timeout|timed out|DEADLINE_EXCEEDED")


def reason(report):
    """Where and why a test failed, in one line."""
    if isinstance(report.longrepr, str):
        return report.longrepr.splitlines()[0]
    places = re.findall(r"(?m)^tests/e2e/test_\w+\.py:(\d+): ", report.longreprtext)
    crash = getattr(report.longrepr, "reprcrash", None)
    message = (crash.message if crash else report.longreprtext).strip().splitlines()[0]
    return f"line {places[0] if places else '?'}: {message.removeprefix('AssertionError: ')}"


def judge(control, mutated):
    """The verdict and its reason, from the reports of a run with the guard and of one without it."""
    for report in control:
        if not report.passed:
            return UNCLEAR, f"it fails with the guard in place: {reason(report)}"
    report = next((report for report in mutated if not report.passed), None)
    if not report:
        return MISSED, "it passes"
    why = reason(report)
    if report.when != "call" or BuildError.__name__ in why:
        return UNCLEAR, f"not the test but its {report.when.replace('call', 'build')} failed: {why}"
    return SLOW if TIMEOUT.search(why) else CAUGHT, why


class Trial:
    """One guard and one of its tests. Of a test with parameters, one case has to fail."""

    def __init__(self, mutant, test, items):
        self.mutant, self.test = mutant, test
        self.runs = {item: [] for item in items if test in (item.nodeid, item.nodeid.partition("[")[0])}

    def verdict(self):
        found = []
        for runs in filter(None, self.runs.values()):
            verdict, why = runs[-1]
            if verdict == SLOW:
                alike = [(each, text.partition(":")[0]) for each, text in runs].count(
                    (SLOW, why.partition(":")[0]))
                verdict, why = (CAUGHT, f"twice, {why}") if alike > 1 else (UNCLEAR, f"only once, {why}")
            found.append((verdict, why))
        return min(found, key=lambda pair: [CAUGHT, UNCLEAR, MISSED].index(pair[0]))

    def cases_to_run(self):
        """At first one. If that settles nothing: the others, and again those that left a doubt."""
        if not any(self.runs.values()):
            return list(self.runs)[:1]
        if self.verdict()[0] == CAUGHT:
            return []
        return [item for item, runs in self.runs.items()
                if len(runs) < 3 and not (runs and runs[-1][0] == MISSED)]


class Campaign:
    """A plugin of pytest. Each mutant runs straight after the real build has passed in the same shard."""

    def __init__(self, pairs):
        self.pairs, self.verdicts = pairs, collections.Counter()

    def tell(self, mutant, test, verdict, why):
        self.verdicts[verdict] += 1
        print(f"{mutant.guard:35}{verdict} by {test.split('::')[-1]}\n{'':42}{why[:150]}", flush=True)

    def try_unit(self, mutant, test):
        control, mutated = (subprocess.run([program], cwd=TOP, capture_output=True, errors="replace")
                            for program in (mutant.build / test, mutant.program(mutant.build / test)))
        failed = re.findall(r"\[  FAILED  \] (\w+)\n", mutated.stdout + mutated.stderr)
        if control.returncode:
            self.tell(mutant, test, UNCLEAR, "it fails with the guard in place")
        else:
            self.tell(mutant, test, CAUGHT if mutated.returncode else MISSED,
                      failed[0] if failed else f"exit status {mutated.returncode}")

    def pytest_runtestloop(self, session):
        def spoils(job, reports):
            """Perhaps an earlier mutant has left something behind."""
            return job.setting is contextlib.nullcontext and not all(report.passed for report in reports)

        if session.testsfailed:
            return None
        trials = [Trial(mutant, test, session.items) for mutant, test in self.pairs if not is_unit(test)]
        while cases := [(trial, item) for trial in trials for item in trial.cases_to_run()]:
            batches = [[shards.Job(item), shards.Job(item, trial.mutant.in_place)] for trial, item in cases]
            owners = {id(mutated): (trial, control) for (trial, _), (control, mutated) in zip(cases, batches)}
            owed, seen = collections.Counter(trial for trial, _ in cases), {}
            for job, reports in shards.run(session, batches, 3 * shards.CORES, spoils):
                if id(job) in seen:
                    print(f"a shard did not end in order:\n{reports[0].longrepr}", flush=True)
                    continue
                seen[id(job)] = reports
                if id(job) in owners:
                    trial, control = owners[id(job)]
                    trial.runs[job.item].append(judge(seen[id(control)], reports))
                    owed[trial] -= 1
                    if not owed[trial] and not trial.cases_to_run():
                        self.tell(trial.mutant, trial.test, *trial.verdict())
        return True


def main():
    build, guards = Path(os.environ["DISKWARDEN_BUILD"]).resolve(), find_guards()
    pairs = [(Mutant(build, name, guards[name]), test)
             for name in sys.argv[1:] or TESTS for test in TESTS[name]]
    campaign, end_to_end = Campaign(pairs), sorted({test for _, test in pairs if not is_unit(test)})
    (build / "mutants").mkdir(exist_ok=True)
    try:
        for mutant, test in pairs:
            if is_unit(test):
                campaign.try_unit(mutant, test)
        if end_to_end:
            pytest.main(["-qq", "--disable-warnings", *end_to_end], plugins=[campaign])
    finally:
        shutil.rmtree(build / "mutants")
    caught = campaign.verdicts[CAUGHT]
    print(f"{caught} of {len(pairs)} tests fail without their guard")
    sys.exit(caught != len(pairs))


if __name__ == "__main__":
    main()
