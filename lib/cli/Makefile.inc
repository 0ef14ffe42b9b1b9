libdiskwarden_a_SOURCES += \
	lib/cli/command.c lib/cli/command.h

unit_tests += \
	tests/unit/test_flags
