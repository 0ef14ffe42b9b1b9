libdiskwarden_a_SOURCES += \
	provisioner/backends/api_pool.c \
	provisioner/backends/api_pool.h \
	provisioner/backends/backend.c \
	provisioner/backends/backend.h \
	provisioner/backends/fields.c \
	provisioner/backends/fields.h \
	provisioner/backends/node_driver.h \
	provisioner/backends/scsi_disk.c \
	provisioner/backends/scsi_disk.h \
	provisioner/backends/table.c \
	provisioner/backends/unread.c \
	provisioner/backends/unread.h
