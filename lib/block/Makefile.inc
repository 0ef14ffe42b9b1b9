libdiskwarden_a_SOURCES += \
	lib/block/content.c lib/block/content.h \
	lib/block/disk_table.c lib/block/disk_table.h \
	lib/block/health.c lib/block/health.h \
	lib/block/host.c lib/block/host.h \
	lib/block/identify.h \
	lib/block/identity.c lib/block/identity.h \
	lib/block/identity_device.c \
	lib/block/identity_mount.c \
	lib/block/identity_verify.c \
	lib/block/loop.c lib/block/loop.h \
	lib/block/loop_table.c lib/block/loop_table.h \
	lib/block/mapper.c lib/block/mapper.h \
	lib/block/mount_point.c lib/block/mount_point.h \
	lib/block/mounts.c lib/block/mounts.h \
	lib/block/overlaps.c lib/block/overlaps.h \
	lib/block/probe.c lib/block/probe.h \
	lib/block/read_batch.c lib/block/read_batch.h \
	lib/block/root.c lib/block/root.h \
	lib/block/scsi.c lib/block/scsi.h \
	lib/block/stack.c lib/block/stack.h \
	lib/block/stamp.c lib/block/stamp.h \
	lib/block/sysfs.c lib/block/sysfs.h \
	lib/block/traits.c lib/block/traits.h \
	lib/block/usage.c lib/block/usage.h \
	lib/block/virtio.c lib/block/virtio.h

unit_tests += tests/unit/test_block_content tests/unit/test_block_identity tests/unit/test_block_mounts \
	tests/unit/test_block_sysfs
unit_tests += tests/unit/test_block_disk_table
tests_unit_test_block_disk_table_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=g_file_get_contents
tests_unit_test_block_sysfs_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=block_device_open,--wrap=ioctl
unit_tests += tests/unit/test_block_traits
unit_tests += tests/unit/test_block_stack
tests_unit_test_block_stack_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=block_device_open,--wrap=device_open_without_node \
	-Wl,--wrap=host_loops,--wrap=ioctl,--wrap=loop_table_all,--wrap=loop_table_select,--wrap=usage_check_device
test_drivers += tests/drivers/block
