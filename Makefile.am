AM_CPPFLAGS = -include config.h -I$(top_srcdir) $(DEPS_CFLAGS) $(ISCSI_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = $(DW_CFLAGS)
AM_LDFLAGS = $(DW_LDFLAGS)
ARFLAGS = cr

# Everything but main() is in one archive, which the program and the unit tests link.
noinst_LIBRARIES = libdiskwarden.a
libdiskwarden_a_SOURCES =

bin_PROGRAMS = diskwarden
diskwarden_SOURCES = agent/main.c
diskwarden_LDADD = libdiskwarden.a $(DEPS_LIBS)

# A unit test is one line in its module's Makefile.inc: its source is its name plus ".c".
# Programs that only the end-to-end tests run go in test_drivers.
unit_tests =
test_drivers =
check_PROGRAMS = $(unit_tests) $(test_drivers)
TESTS = $(unit_tests)
LDADD = libdiskwarden.a $(DEPS_LIBS) $(CMOCKA_LIBS)

.PHONY: e2e-programs test-programs
e2e-programs: $(bin_PROGRAMS) $(test_drivers)
test-programs: $(bin_PROGRAMS) $(check_PROGRAMS)

# "make dist" packs every tracked file by itself; see packaging/Makefile.inc.
EXTRA_DIST =

include lib/base/Makefile.inc
include lib/cli/Makefile.inc
include lib/daemon/Makefile.inc
include lib/yaml/Makefile.inc
include lib/config/Makefile.inc
include lib/net/Makefile.inc
include lib/kube/Makefile.inc
include lib/block/Makefile.inc
include lib/iscsi/Makefile.inc
include cleaner/Makefile.inc
include provisioner/local/Makefile.inc
include provisioner/local/sources/luns/Makefile.inc
include provisioner/local/sources/selectors/Makefile.inc
include provisioner/control/Makefile.inc
include provisioner/control/lost/Makefile.inc
include provisioner/csi/Makefile.inc
include provisioner/csi/node/Makefile.inc
include provisioner/drivers/Makefile.inc
include provisioner/drivers/hetzner/Makefile.inc
include provisioner/drivers/pool/Makefile.inc
include provisioner/drivers/proxmox/Makefile.inc
include provisioner/drivers/truenas/Makefile.inc
include provisioner/transports/iscsi/Makefile.inc
include provisioner/transports/scsi/Makefile.inc
include agent/Makefile.inc
include agent/commands/Makefile.inc
include agent/config/Makefile.inc
include agent/doctor/Makefile.inc
include agent/pools/Makefile.inc
include agent/smoke/Makefile.inc
include tests/fuzz/Makefile.inc
include packaging/Makefile.inc
