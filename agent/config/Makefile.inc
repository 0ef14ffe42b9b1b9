libdiskwarden_a_SOURCES += \
	agent/config/class.c \
	agent/config/config.c agent/config/config.h \
	agent/config/keys.h \
	agent/config/kubernetes.c \
	agent/config/lun_lists.c \
	agent/config/pools.c \
	agent/config/summary.c

unit_tests += tests/unit/test_config tests/unit/test_config_reload tests/unit/test_settings
