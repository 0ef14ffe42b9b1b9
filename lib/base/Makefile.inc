libdiskwarden_a_SOURCES += \
	lib/base/backoff.h \
	lib/base/call.c lib/base/call.h \
	lib/base/checks.c lib/base/checks.h \
	lib/base/child.c lib/base/child.h \
	lib/base/cpu_time.h \
	lib/base/error.c lib/base/error.h \
	lib/base/grpc_status.h \
	lib/base/host_side.c lib/base/host_side.h \
	lib/base/json.c lib/base/json.h \
	lib/base/knock.c lib/base/knock.h \
	lib/base/locks.c lib/base/locks.h \
	lib/base/log.c lib/base/log.h \
	lib/base/record_dir.c lib/base/record_dir.h \
	lib/base/pool.c lib/base/pool.h \
	lib/base/table.c lib/base/table.h \
	lib/base/text.c lib/base/text.h \
	lib/base/units.c lib/base/units.h \
	lib/base/work.c lib/base/work.h

unit_tests += tests/unit/test_base_record_dir
