libdiskwarden_a_SOURCES += \
	agent/agent.h \
	agent/csi_metrics.c agent/csi_metrics.h \
	agent/csi_views.c agent/csi_views.h \
	agent/lun_metrics.c agent/lun_tables.c agent/lun_views.h \
	agent/metrics.c \
	agent/options.c agent/options.h \
	agent/requests.c \
	agent/triggers.c agent/triggers.h
