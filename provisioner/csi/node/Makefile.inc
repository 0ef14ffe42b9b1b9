libdiskwarden_a_SOURCES += \
	provisioner/csi/node/check.c provisioner/csi/node/check.h \
	provisioner/csi/node/device.c provisioner/csi/node/device.h \
	provisioner/csi/node/features.c provisioner/csi/node/features.h \
	provisioner/csi/node/filesystem.c provisioner/csi/node/filesystem.h \
	provisioner/csi/node/grpc.c provisioner/csi/node/grpc.h \
	provisioner/csi/node/leftovers.c provisioner/csi/node/leftovers.h \
	provisioner/csi/node/luks.c provisioner/csi/node/luks.h \
	provisioner/csi/node/mount.c provisioner/csi/node/mount.h \
	provisioner/csi/node/plugins.h \
	provisioner/csi/node/operation.c provisioner/csi/node/operation.h \
	provisioner/csi/node/plugins.c \
	provisioner/csi/node/publish.c provisioner/csi/node/publish.h \
	provisioner/csi/node/records.c provisioner/csi/node/records.h \
	provisioner/csi/node/volumes.c provisioner/csi/node/volumes.h

test_drivers += tests/drivers/csi_node
unit_tests += tests/unit/test_csi_features tests/unit/test_csi_node tests/unit/test_fs_kinds \
	tests/unit/test_truenas_node_options
