libdiskwarden_a_SOURCES += \
	lib/config/fields.c lib/config/fields.h \
	lib/config/key_table.c \
	lib/config/reloader.c lib/config/reloader.h \
	lib/config/source.c lib/config/source.h

unit_tests += tests/unit/test_fields
