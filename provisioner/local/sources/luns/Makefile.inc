libdiskwarden_a_SOURCES += \
	provisioner/local/sources/luns/attachment.c provisioner/local/sources/luns/attachment.h \
	provisioner/local/sources/luns/lists.c provisioner/local/sources/luns/lists.h \
	provisioner/local/sources/luns/lun.c provisioner/local/sources/luns/lun.h \
	provisioner/local/sources/luns/luns.c provisioner/local/sources/luns/luns.h \
	provisioner/local/sources/luns/scan.c provisioner/local/sources/luns/scan.h \
	provisioner/local/sources/luns/status.c provisioner/local/sources/luns/status.h \
	provisioner/local/sources/luns/steps.c provisioner/local/sources/luns/steps.h

unit_tests += tests/unit/test_luns
