libdiskwarden_a_SOURCES += \
	provisioner/control/lost/controller.c provisioner/control/lost/controller.h \
	provisioner/control/lost/removal.c provisioner/control/lost/removal.h

unit_tests += tests/unit/test_lost
