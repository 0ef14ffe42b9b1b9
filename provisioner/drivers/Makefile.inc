libdiskwarden_a_SOURCES += \
	provisioner/drivers/api_client.c \
	provisioner/drivers/api_client.h \
	provisioner/drivers/backend.c \
	provisioner/drivers/backend.h \
	provisioner/drivers/lun_server.h \
	provisioner/drivers/node_driver.h \
	provisioner/drivers/driver.c provisioner/drivers/driver.h \
	provisioner/drivers/unread.c \
	provisioner/drivers/unread.h
