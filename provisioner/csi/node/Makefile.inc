libdiskwarden_a_SOURCES += \
	provisioner/csi/node/blank.c provisioner/csi/node/blank.h \
	provisioner/csi/node/filesystem.c provisioner/csi/node/filesystem.h \
	provisioner/csi/node/ledger.c provisioner/csi/node/ledger.h \
	provisioner/csi/node/luks.c provisioner/csi/node/luks.h \
	provisioner/csi/node/measure.c \
	provisioner/csi/node/methods.c provisioner/csi/node/methods.h \
	provisioner/csi/node/mounting.c provisioner/csi/node/mounting.h \
	provisioner/csi/node/node.c provisioner/csi/node/node.h \
	provisioner/csi/node/plugin.c provisioner/csi/node/plugin.h \
	provisioner/csi/node/publish.c \
	provisioner/csi/node/release.c \
	provisioner/csi/node/spot.c provisioner/csi/node/spot.h \
	provisioner/csi/node/task.c provisioner/csi/node/task.h \
	provisioner/csi/node/volume.h

test_drivers += tests/drivers/csi_node
unit_tests += tests/unit/test_csi_node
