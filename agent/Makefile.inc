libdiskwarden_a_SOURCES += \
	agent/agent.h \
	agent/control_socket.c agent/control_socket.h \
	agent/csi_metrics.c agent/csi_metrics.h \
	agent/lun_views.c agent/lun_views.h \
	agent/metrics.c agent/metrics.h \
	agent/options.c agent/options.h \
	agent/requests.c agent/requests.h \
	agent/triggers.c agent/triggers.h

EXTRA_DIST += tests/unit/harness.h
unit_tests += \
	tests/unit/test_base_child \
	tests/unit/test_base_json \
	tests/unit/test_base_knock \
	tests/unit/test_base_text \
	tests/unit/test_base_units \
	tests/unit/test_base_work \
	tests/unit/test_control \
	tests/unit/test_options \
	tests/unit/test_receipts \
	tests/unit/test_state_files \
	tests/unit/test_triggers
