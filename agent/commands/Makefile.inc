libdiskwarden_a_SOURCES += \
	agent/commands/check_config.c \
	agent/commands/client.c agent/commands/client.h \
	agent/commands/commands.h \
	agent/commands/controller.c \
	agent/commands/doctor.c \
	agent/commands/list.c \
	agent/commands/node_cleanup.c \
	agent/commands/receipts.c \
	agent/commands/recover.c \
	agent/commands/release.c \
	agent/commands/run.c \
	agent/commands/smoke.c \
	agent/commands/wipe.c agent/commands/wipe.h
