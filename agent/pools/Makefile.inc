libdiskwarden_a_SOURCES += \
	agent/pools/orders.c agent/pools/orders.h \
	agent/pools/recovery.c agent/pools/recovery.h \
	agent/pools/service.c agent/pools/service.h \
	agent/pools/views.c agent/pools/views.h

unit_tests += tests/unit/test_pool_recovery
