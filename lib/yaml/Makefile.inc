libdiskwarden_a_SOURCES += \
	lib/yaml/tree.c \
	lib/yaml/yaml.c lib/yaml/yaml.h

unit_tests += tests/unit/test_yaml
