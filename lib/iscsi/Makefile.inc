libdiskwarden_a_SOURCES += \
	lib/iscsi/cause.c lib/iscsi/cause.h \
	lib/iscsi/chap.c lib/iscsi/chap.h \
	lib/iscsi/check.c lib/iscsi/check.h \
	lib/iscsi/db_lock.c lib/iscsi/db_lock.h \
	lib/iscsi/initiator.c lib/iscsi/initiator.h \
	lib/iscsi/multipath.c lib/iscsi/multipath.h \
	lib/iscsi/names.c lib/iscsi/names.h \
	lib/iscsi/on_host.c lib/iscsi/on_host.h \
	lib/iscsi/sessions.c lib/iscsi/sessions.h

unit_tests += tests/unit/test_iscsi
test_drivers += tests/drivers/lun_check
