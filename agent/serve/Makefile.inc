libdiskwarden_a_SOURCES += \
	agent/serve/control.h agent/serve/control_wire.h \
	agent/serve/control_client.c agent/serve/control_server.c

EXTRA_DIST += tests/unit/harness.h
unit_tests += \
	tests/unit/test_base_child \
	tests/unit/test_base_json \
	tests/unit/test_base_text \
	tests/unit/test_base_units \
	tests/unit/test_base_work \
	tests/unit/test_control \
	tests/unit/test_options \
	tests/unit/test_receipts \
	tests/unit/test_triggers
