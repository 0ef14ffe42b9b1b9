libdiskwarden_a_SOURCES += \
	provisioner/transports/iscsi/iscsi.c provisioner/transports/iscsi/iscsi.h \
	provisioner/transports/iscsi/paths.c provisioner/transports/iscsi/paths.h
