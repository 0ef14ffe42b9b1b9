libdiskwarden_a_SOURCES += \
	provisioner/drivers/hetzner/driver.c \
	provisioner/drivers/hetzner/volume_ops.c provisioner/drivers/hetzner/volume_ops.h \
	provisioner/drivers/hetzner/check.c provisioner/drivers/hetzner/check.h \
	provisioner/drivers/hetzner/client.c \
	provisioner/drivers/hetzner/client.h \
	provisioner/drivers/hetzner/config.c \
	provisioner/drivers/hetzner/config.h \
	provisioner/drivers/hetzner/create.c provisioner/drivers/hetzner/create.h \
	provisioner/drivers/hetzner/names.c \
	provisioner/drivers/hetzner/names.h \
	provisioner/drivers/hetzner/node_ops.c \
	provisioner/drivers/hetzner/reply.c \
	provisioner/drivers/hetzner/reply.h

unit_tests += tests/unit/test_hetzner_names tests/unit/test_hetzner_node tests/unit/test_hetzner_replies
