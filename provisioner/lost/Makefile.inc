libdiskwarden_a_SOURCES += \
	provisioner/lost/controller.c provisioner/lost/controller.h \
	provisioner/lost/reach.c provisioner/lost/reach.h \
	provisioner/lost/removal.c provisioner/lost/removal.h

unit_tests += tests/unit/test_lost
