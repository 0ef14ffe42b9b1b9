libdiskwarden_a_SOURCES += \
	agent/luns/attachment.c agent/luns/attachment.h \
	agent/luns/connect.c \
	agent/luns/examine.c \
	agent/luns/judge.c \
	agent/luns/leave.c \
	agent/luns/link.c agent/luns/link.h \
	agent/luns/lists.c agent/luns/lists.h \
	agent/luns/lun.c agent/luns/lun.h \
	agent/luns/lun_metrics.c \
	agent/luns/lun_tables.c \
	agent/luns/luns.c agent/luns/luns.h \
	agent/luns/nas.c agent/luns/nas.h \
	agent/luns/status.c \
	agent/luns/steps.h \
	agent/luns/task.c \
	agent/luns/views.h

unit_tests += tests/unit/test_luns
