libdiskwarden_a_SOURCES += \
	provisioner/local/aliases.c provisioner/local/aliases.h \
	provisioner/local/census.c provisioner/local/census.h \
	provisioner/local/cleaning.c provisioner/local/cleaning.h \
	provisioner/local/clearance.c provisioner/local/clearance.h \
	provisioner/local/cluster.c provisioner/local/cluster.h \
	provisioner/local/context.c provisioner/local/context.h \
	provisioner/local/directories.c provisioner/local/directories.h \
	provisioner/local/discovery.c provisioner/local/discovery.h \
	provisioner/local/dismantling.c provisioner/local/dismantling.h \
	provisioner/local/drift.c provisioner/local/drift.h \
	provisioner/local/facts.c provisioner/local/facts.h \
	provisioner/local/holds.c provisioner/local/holds.h \
	provisioner/local/inventory.c provisioner/local/inventory.h \
	provisioner/local/job.c provisioner/local/job.h \
	provisioner/local/lane.c provisioner/local/lane.h \
	provisioner/local/leftovers.c provisioner/local/leftovers.h \
	provisioner/local/losses.c provisioner/local/losses.h \
	provisioner/local/matching.c provisioner/local/matching.h \
	provisioner/local/node.c provisioner/local/node.h \
	provisioner/local/offer.c provisioner/local/offer.h \
	provisioner/local/orders.c provisioner/local/orders.h \
	provisioner/local/pass.c provisioner/local/pass.h \
	provisioner/local/planner.c provisioner/local/planner.h \
	provisioner/local/proof.c provisioner/local/proof.h \
	provisioner/local/provisioner.c provisioner/local/provisioner.h \
	provisioner/local/pv.c provisioner/local/pv.h \
	provisioner/local/pv_index.c provisioner/local/pv_index.h \
	provisioner/local/receipts.c provisioner/local/receipts.h \
	provisioner/local/recheck.c provisioner/local/recheck.h \
	provisioner/local/record.c provisioner/local/record.h provisioner/local/record_json.c \
	provisioner/local/scope.c provisioner/local/scope.h \
	provisioner/local/settings.c provisioner/local/settings.h \
	provisioner/local/slots.c provisioner/local/slots.h \
	provisioner/local/state_dirs.c provisioner/local/state_dirs.h \
	provisioner/local/state_files.c provisioner/local/state_files.h \
	provisioner/local/steps.c provisioner/local/steps.h \
	provisioner/local/store.c provisioner/local/store.h \
	provisioner/local/store_flush.c provisioner/local/store_private.h \
	provisioner/local/template.c provisioner/local/template.h \
	provisioner/local/volume.c provisioner/local/volume.h \
	provisioner/local/wipe_monitor.c provisioner/local/wipe_monitor.h

unit_tests += tests/unit/test_planner tests/unit/test_pv tests/unit/test_record
unit_tests += tests/unit/test_aliases tests/unit/test_job tests/unit/test_node tests/unit/test_scale
unit_tests += tests/unit/test_scope
