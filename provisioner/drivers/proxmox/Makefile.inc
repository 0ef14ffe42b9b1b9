libdiskwarden_a_SOURCES += \
	provisioner/drivers/proxmox/driver.c \
	provisioner/drivers/proxmox/attach.c \
	provisioner/drivers/proxmox/check.c provisioner/drivers/proxmox/check.h \
	provisioner/drivers/proxmox/class.c \
	provisioner/drivers/proxmox/class.h \
	provisioner/drivers/proxmox/client.c \
	provisioner/drivers/proxmox/client.h \
	provisioner/drivers/proxmox/config.c \
	provisioner/drivers/proxmox/config.h \
	provisioner/drivers/proxmox/discard.c \
	provisioner/drivers/proxmox/volumes.c provisioner/drivers/proxmox/volumes.h \
	provisioner/drivers/proxmox/guest.c \
	provisioner/drivers/proxmox/guest.h \
	provisioner/drivers/proxmox/identify.c \
	provisioner/drivers/proxmox/names.c \
	provisioner/drivers/proxmox/names.h \
	provisioner/drivers/proxmox/node_ops.c \
	provisioner/drivers/proxmox/notes.c \
	provisioner/drivers/proxmox/notes.h \
	provisioner/drivers/proxmox/volume_ops.c \
	provisioner/drivers/proxmox/reply.c \
	provisioner/drivers/proxmox/reply.h \
	provisioner/drivers/proxmox/storage.c \
	provisioner/drivers/proxmox/storage.h

test_drivers += tests/drivers/volume_ops
unit_tests += tests/unit/test_proxmox_names tests/unit/test_proxmox_replies
