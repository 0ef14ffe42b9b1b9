libdiskwarden_a_SOURCES += \
	cleaner/attempt.c cleaner/attempt.h \
	cleaner/builtin.c \
	cleaner/checkpoint.c cleaner/checkpoint.h \
	cleaner/child.c cleaner/child.h \
	cleaner/command.c \
	cleaner/direct_io.c cleaner/direct_io.h \
	cleaner/directory.c \
	cleaner/emptier.c cleaner/emptier.h \
	cleaner/eraser.c cleaner/eraser.h \
	cleaner/forecast.c cleaner/forecast.h \
	cleaner/nvme.c cleaner/nvme.h \
	cleaner/pattern.c cleaner/pattern.h \
	cleaner/plan.c cleaner/plan.h \
	cleaner/protocol.h \
	cleaner/rate.c cleaner/rate.h \
	cleaner/sandbox.c cleaner/sandbox.h \
	cleaner/signatures.c cleaner/signatures.h \
	cleaner/spec.c cleaner/spec.h \
	cleaner/supervisor.c cleaner/supervisor.h \
	cleaner/survivors.c cleaner/survivors.h \
	cleaner/watchdog.c cleaner/watchdog.h \
	cleaner/wipe.c cleaner/wipe.h

unit_tests += tests/unit/test_wipe_checkpoint tests/unit/test_wipe_eraser tests/unit/test_wipe_nvme \
	tests/unit/test_wipe_pattern tests/unit/test_wipe_progress tests/unit/test_wipe_samples \
	tests/unit/test_wipe_sandbox tests/unit/test_wipe_signatures tests/unit/test_wipe_spec
unit_tests += tests/unit/test_wipe_forecast
unit_tests += tests/unit/test_wipe_watchdog
test_drivers += tests/drivers/wipe_driver
test_drivers += tests/drivers/wipe_escape
tests_drivers_wipe_escape_SOURCES = tests/drivers/wipe_driver.c tests/drivers/wipe_escape.c
tests_drivers_wipe_escape_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=eraser_run
