libdiskwarden_a_SOURCES += \
	provisioner/drivers/api_client.c \
	provisioner/drivers/api_client.h \
	provisioner/drivers/volume_ops.c \
	provisioner/drivers/volume_ops.h \
	provisioner/drivers/lun_server.h \
	provisioner/drivers/node_ops.h \
	provisioner/drivers/fs_kinds.c provisioner/drivers/fs_kinds.h \
	provisioner/drivers/mount_options.c provisioner/drivers/mount_options.h \
	provisioner/drivers/driver.c provisioner/drivers/driver.h \
	provisioner/drivers/unread.c \
	provisioner/drivers/unread.h
