libdiskwarden_a_SOURCES += \
	agent/smoke/cause.c agent/smoke/cause.h \
	agent/smoke/clean_up.c \
	agent/smoke/objects.c agent/smoke/objects.h \
	agent/smoke/reclaim.c agent/smoke/reclaim.h \
	agent/smoke/run.c agent/smoke/run.h agent/smoke/run_state.h \
	agent/smoke/sweep.c agent/smoke/sweep.h
