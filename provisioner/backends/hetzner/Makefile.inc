libdiskwarden_a_SOURCES += \
	provisioner/backends/hetzner/change.c \
	provisioner/backends/hetzner/client.c \
	provisioner/backends/hetzner/client.h \
	provisioner/backends/hetzner/config.c \
	provisioner/backends/hetzner/config.h \
	provisioner/backends/hetzner/create.c \
	provisioner/backends/hetzner/hetzner.c \
	provisioner/backends/hetzner/list.c \
	provisioner/backends/hetzner/names.c \
	provisioner/backends/hetzner/names.h \
	provisioner/backends/hetzner/node.c \
	provisioner/backends/hetzner/operations.h \
	provisioner/backends/hetzner/reply.c \
	provisioner/backends/hetzner/reply.h

unit_tests += tests/unit/test_hetzner_names tests/unit/test_hetzner_node tests/unit/test_hetzner_replies
