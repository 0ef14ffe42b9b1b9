libdiskwarden_a_SOURCES += \
	provisioner/backends/proxmox/attach.c \
	provisioner/backends/proxmox/class.c \
	provisioner/backends/proxmox/class.h \
	provisioner/backends/proxmox/client.c \
	provisioner/backends/proxmox/client.h \
	provisioner/backends/proxmox/config.c \
	provisioner/backends/proxmox/config.h \
	provisioner/backends/proxmox/create.c \
	provisioner/backends/proxmox/delete.c \
	provisioner/backends/proxmox/detach.c \
	provisioner/backends/proxmox/expand.c \
	provisioner/backends/proxmox/guest.c \
	provisioner/backends/proxmox/guest.h \
	provisioner/backends/proxmox/identity.c \
	provisioner/backends/proxmox/identity.h \
	provisioner/backends/proxmox/list.c \
	provisioner/backends/proxmox/names.c \
	provisioner/backends/proxmox/names.h \
	provisioner/backends/proxmox/node.c \
	provisioner/backends/proxmox/notes.c \
	provisioner/backends/proxmox/notes.h \
	provisioner/backends/proxmox/proxmox.c \
	provisioner/backends/proxmox/proxmox.h \
	provisioner/backends/proxmox/reply.c \
	provisioner/backends/proxmox/reply.h \
	provisioner/backends/proxmox/status.c \
	provisioner/backends/proxmox/storage.c \
	provisioner/backends/proxmox/storage.h

unit_tests += tests/unit/test_proxmox_names tests/unit/test_proxmox_replies
