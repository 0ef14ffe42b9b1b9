libdiskwarden_a_SOURCES += \
	provisioner/transports/iscsi/iscsi.c provisioner/transports/iscsi/iscsi.h \
	provisioner/transports/iscsi/logins.c provisioner/transports/iscsi/logins.h \
	provisioner/transports/iscsi/paths.c provisioner/transports/iscsi/paths.h \
	provisioner/transports/iscsi/target_lock.c provisioner/transports/iscsi/target_lock.h
