libdiskwarden_a_SOURCES += \
	agent/config/affinity.c \
	agent/config/class.c \
	agent/config/cleaning.c \
	agent/config/config.c agent/config/config.h \
	agent/config/csi_drivers.c \
	agent/config/keys.h \
	agent/config/kubernetes.c agent/config/kubernetes.h \
	agent/config/lun_lists.c \
	agent/config/reader.c agent/config/reader.h \
	agent/config/reload.c agent/config/reload.h \
	agent/config/selectors.c \
	agent/config/summary.c agent/config/summary.h \
	agent/config/tolerations.c \
	agent/config/values.c agent/config/values.h

unit_tests += tests/unit/test_config tests/unit/test_config_reload tests/unit/test_settings
