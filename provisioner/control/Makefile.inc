libdiskwarden_a_SOURCES += \
	provisioner/control/attach.c \
	provisioner/control/capacity.c \
	provisioner/control/control.c provisioner/control/control.h \
	provisioner/control/forced.c \
	provisioner/control/found.c provisioner/control/found.h \
	provisioner/control/loop.c provisioner/control/loop.h \
	provisioner/control/objects.c provisioner/control/objects.h \
	provisioner/control/order.c provisioner/control/order.h \
	provisioner/control/parameters.c provisioner/control/parameters.h \
	provisioner/control/plan.c provisioner/control/plan.h \
	provisioner/control/protection.c \
	provisioner/control/provision.c \
	provisioner/control/reclaim.c \
	provisioner/control/remember.c \
	provisioner/control/resize.c \
	provisioner/control/route.c provisioner/control/route_plan.c provisioner/control/route.h \
	provisioner/control/settle.c provisioner/control/settle.h \
	provisioner/control/snapshot.c \
	provisioner/control/sweep.c provisioner/control/sweep.h \
	provisioner/control/task.c provisioner/control/task.h \
	provisioner/control/topology.c provisioner/control/topology.h \
	provisioner/control/watches.c provisioner/control/watches.h

unit_tests += tests/unit/test_control_order tests/unit/test_control_plan tests/unit/test_control_route
EXTRA_DIST += tests/unit/control_fixtures.h
