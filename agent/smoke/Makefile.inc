libdiskwarden_a_SOURCES += \
	agent/smoke/objects.c agent/smoke/objects.h \
	agent/smoke/run.c agent/smoke/run.h
