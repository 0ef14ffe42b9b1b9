libdiskwarden_a_SOURCES += \
	provisioner/drivers/truenas/change.c provisioner/drivers/truenas/change.h \
	provisioner/drivers/truenas/client.c provisioner/drivers/truenas/client.h \
	provisioner/drivers/truenas/command.c provisioner/drivers/truenas/command.h \
	provisioner/drivers/truenas/config.c provisioner/drivers/truenas/config.h \
	provisioner/drivers/truenas/csi/volume_ops.c provisioner/drivers/truenas/csi/volume_ops.h \
	provisioner/drivers/truenas/csi/check.c provisioner/drivers/truenas/csi/check.h \
	provisioner/drivers/truenas/csi/context.c provisioner/drivers/truenas/csi/context.h \
	provisioner/drivers/truenas/csi/create.c provisioner/drivers/truenas/csi/create.h \
	provisioner/drivers/truenas/csi/destroy.c provisioner/drivers/truenas/csi/destroy.h \
	provisioner/drivers/truenas/csi/discard.c provisioner/drivers/truenas/csi/discard.h \
	provisioner/drivers/truenas/csi/names.c provisioner/drivers/truenas/csi/names.h \
	provisioner/drivers/truenas/csi/naming.c provisioner/drivers/truenas/csi/naming.h \
	provisioner/drivers/truenas/csi/node_options.c provisioner/drivers/truenas/csi/node_options.h \
	provisioner/drivers/truenas/csi/node_ops.c \
	provisioner/drivers/truenas/csi/periodic.c provisioner/drivers/truenas/csi/periodic.h \
	provisioner/drivers/truenas/csi/reap.c provisioner/drivers/truenas/csi/reap.h \
	provisioner/drivers/truenas/csi/reuse.c provisioner/drivers/truenas/csi/reuse.h \
	provisioner/drivers/truenas/csi/snapshots.c provisioner/drivers/truenas/csi/snapshots.h \
	provisioner/drivers/truenas/csi/source.c provisioner/drivers/truenas/csi/source.h \
	provisioner/drivers/truenas/csi/volume.c provisioner/drivers/truenas/csi/volume.h \
	provisioner/drivers/truenas/driver.c \
	provisioner/drivers/truenas/inventory.c provisioner/drivers/truenas/inventory.h \
	provisioner/drivers/truenas/logins.c provisioner/drivers/truenas/logins.h \
	provisioner/drivers/truenas/lun_server.c \
	provisioner/drivers/truenas/marks.c provisioner/drivers/truenas/marks.h \
	provisioner/drivers/truenas/reply.c provisioner/drivers/truenas/reply.h \
	provisioner/drivers/truenas/template.c provisioner/drivers/truenas/template.h \
	provisioner/drivers/truenas/truenas.c provisioner/drivers/truenas/truenas.h \
	provisioner/drivers/truenas/zvol.c provisioner/drivers/truenas/zvol.h

test_drivers += tests/drivers/truenas_driver
unit_tests += tests/unit/test_truenas_config tests/unit/test_truenas_csi tests/unit/test_truenas_replies \
	tests/unit/test_truenas_templates
