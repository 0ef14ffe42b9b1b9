libdiskwarden_a_SOURCES += \
	provisioner/backends/truenas/change.c \
	provisioner/backends/truenas/client.c \
	provisioner/backends/truenas/client.h \
	provisioner/backends/truenas/config.c \
	provisioner/backends/truenas/config.h \
	provisioner/backends/truenas/csi/backend.c \
	provisioner/backends/truenas/csi/context.c \
	provisioner/backends/truenas/csi/context.h \
	provisioner/backends/truenas/csi/create.c \
	provisioner/backends/truenas/csi/destroy.c \
	provisioner/backends/truenas/csi/export.c \
	provisioner/backends/truenas/csi/holder.c \
	provisioner/backends/truenas/csi/holder.h \
	provisioner/backends/truenas/csi/names.c \
	provisioner/backends/truenas/csi/names.h \
	provisioner/backends/truenas/csi/node.c \
	provisioner/backends/truenas/csi/node_paths.c \
	provisioner/backends/truenas/csi/node_paths.h \
	provisioner/backends/truenas/csi/operations.h \
	provisioner/backends/truenas/csi/snapshots.c \
	provisioner/backends/truenas/csi/source.c \
	provisioner/backends/truenas/csi/source.h \
	provisioner/backends/truenas/csi/volumes.c \
	provisioner/backends/truenas/csi/zfs.c \
	provisioner/backends/truenas/csi/zfs.h \
	provisioner/backends/truenas/csi/zvol.c \
	provisioner/backends/truenas/csi/zvol.h \
	provisioner/backends/truenas/delete.c \
	provisioner/backends/truenas/ensure.c \
	provisioner/backends/truenas/inventory.c \
	provisioner/backends/truenas/job.c \
	provisioner/backends/truenas/job.h \
	provisioner/backends/truenas/marks.c \
	provisioner/backends/truenas/marks.h \
	provisioner/backends/truenas/reply.c \
	provisioner/backends/truenas/reply.h \
	provisioner/backends/truenas/rest.c \
	provisioner/backends/truenas/rpc.c \
	provisioner/backends/truenas/transport.c \
	provisioner/backends/truenas/truenas.h \
	provisioner/backends/truenas/unread_keys.c \
	provisioner/backends/truenas/unread_keys.h \
	provisioner/backends/truenas/view.c \
	provisioner/backends/truenas/view.h \
	provisioner/backends/truenas/volume.c

test_drivers += tests/drivers/truenas_driver
unit_tests += tests/unit/test_truenas_config tests/unit/test_truenas_csi tests/unit/test_truenas_replies
