libdiskwarden_a_SOURCES += \
	lib/daemon/daemon.c lib/daemon/daemon.h \
	lib/daemon/httpd.c lib/daemon/httpd.h \
	lib/daemon/registry.c lib/daemon/registry.h

unit_tests += \
	tests/unit/test_daemon \
	tests/unit/test_httpd \
	tests/unit/test_registry
