libdiskwarden_a_SOURCES += \
	provisioner/local/sources/selectors/disk_cache.c provisioner/local/sources/selectors/disk_cache.h \
	provisioner/local/sources/selectors/entries.c provisioner/local/sources/selectors/entries.h \
	provisioner/local/sources/selectors/entry_cache.c provisioner/local/sources/selectors/entry_cache.h \
	provisioner/local/sources/selectors/host_disk.c provisioner/local/sources/selectors/host_disk.h \
	provisioner/local/sources/selectors/linker.c provisioner/local/sources/selectors/linker.h \
	provisioner/local/sources/selectors/repairs.c provisioner/local/sources/selectors/repairs.h \
	provisioner/local/sources/selectors/survey.c provisioner/local/sources/selectors/survey.h \
	provisioner/local/sources/selectors/verdict.c provisioner/local/sources/selectors/verdict.h

unit_tests += tests/unit/test_host_disk tests/unit/test_verdict_match tests/unit/test_verdict
unit_tests += tests/unit/test_verdict_relink
EXTRA_DIST += tests/unit/selector_fixtures.h
test_drivers += tests/drivers/enrol
