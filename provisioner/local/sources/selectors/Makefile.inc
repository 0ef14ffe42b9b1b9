libdiskwarden_a_SOURCES += \
	provisioner/local/sources/selectors/disk.c provisioner/local/sources/selectors/disk.h \
	provisioner/local/sources/selectors/enrol.h \
	provisioner/local/sources/selectors/enroller.c \
	provisioner/local/sources/selectors/entries.c provisioner/local/sources/selectors/entries.h \
	provisioner/local/sources/selectors/foreign.c provisioner/local/sources/selectors/foreign.h \
	provisioner/local/sources/selectors/inventory.c provisioner/local/sources/selectors/inventory.h \
	provisioner/local/sources/selectors/match.c provisioner/local/sources/selectors/match.h \
	provisioner/local/sources/selectors/reading.c provisioner/local/sources/selectors/reading.h \
	provisioner/local/sources/selectors/retarget.c provisioner/local/sources/selectors/retarget.h \
	provisioner/local/sources/selectors/relink.c provisioner/local/sources/selectors/relink.h \
	provisioner/local/sources/selectors/survey.c \
	provisioner/local/sources/selectors/verdict.c provisioner/local/sources/selectors/verdict.h

unit_tests += tests/unit/test_enrol_disk tests/unit/test_enrol_match tests/unit/test_enrol_verdict
unit_tests += tests/unit/test_enrol_relink
EXTRA_DIST += tests/unit/enrol_fixtures.h
test_drivers += tests/drivers/enrol
