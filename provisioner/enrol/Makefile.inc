libdiskwarden_a_SOURCES += \
	provisioner/enrol/disk.c provisioner/enrol/disk.h \
	provisioner/enrol/enrol.h \
	provisioner/enrol/enroller.c \
	provisioner/enrol/entries.c provisioner/enrol/entries.h \
	provisioner/enrol/foreign.c provisioner/enrol/foreign.h \
	provisioner/enrol/inventory.c provisioner/enrol/inventory.h \
	provisioner/enrol/match.c provisioner/enrol/match.h \
	provisioner/enrol/reading.c provisioner/enrol/reading.h \
	provisioner/enrol/retarget.c provisioner/enrol/retarget.h \
	provisioner/enrol/relink.c provisioner/enrol/relink.h \
	provisioner/enrol/survey.c \
	provisioner/enrol/verdict.c provisioner/enrol/verdict.h

unit_tests += tests/unit/test_enrol_disk tests/unit/test_enrol_match tests/unit/test_enrol_verdict
unit_tests += tests/unit/test_enrol_relink
EXTRA_DIST += tests/unit/enrol_fixtures.h
test_drivers += tests/drivers/enrol
