libdiskwarden_a_SOURCES += \
	provisioner/drivers/pool/bystander.c \
	provisioner/drivers/pool/create.c provisioner/drivers/pool/create.h \
	provisioner/drivers/pool/devices.c provisioner/drivers/pool/devices.h \
	provisioner/drivers/pool/driver.c \
	provisioner/drivers/pool/join.c \
	provisioner/drivers/pool/lvm.c provisioner/drivers/pool/lvm.h \
	provisioner/drivers/pool/names.c provisioner/drivers/pool/names.h \
	provisioner/drivers/pool/node_ops.c \
	provisioner/drivers/pool/origin.c provisioner/drivers/pool/origin.h \
	provisioner/drivers/pool/pools.c provisioner/drivers/pool/pools.h \
	provisioner/drivers/pool/report.c provisioner/drivers/pool/report.h \
	provisioner/drivers/pool/room.c provisioner/drivers/pool/room.h \
	provisioner/drivers/pool/scrub.c provisioner/drivers/pool/scrub.h \
	provisioner/drivers/pool/status.c provisioner/drivers/pool/status.h \
	provisioner/drivers/pool/turn.c \
	provisioner/drivers/pool/upkeep.c provisioner/drivers/pool/upkeep.h \
	provisioner/drivers/pool/volume_ops.c \
	provisioner/drivers/pool/pool.h

unit_tests += tests/unit/test_pool_names tests/unit/test_pool_report tests/unit/test_pool_room
EXTRA_DIST += tests/unit/pool_fixtures.h
