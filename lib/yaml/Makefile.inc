libdiskwarden_a_SOURCES += \
	lib/yaml/scalar.c lib/yaml/scalar.h \
	lib/yaml/tree.c lib/yaml/tree.h \
	lib/yaml/yaml.c lib/yaml/yaml.h

unit_tests += tests/unit/test_yaml
