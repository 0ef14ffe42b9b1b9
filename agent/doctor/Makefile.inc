libdiskwarden_a_SOURCES += \
	agent/doctor/adoption.c agent/doctor/adoption.h \
	agent/doctor/driver.c agent/doctor/driver.h \
	agent/doctor/exercise.c agent/doctor/exercise.h \
	agent/doctor/handover.c \
	agent/doctor/lookup.c \
	agent/doctor/node.c agent/doctor/node.h \
	agent/doctor/node_csi.c \
	agent/doctor/node_host.c \
	agent/doctor/node_iscsi.c \
	agent/doctor/node_pools.c \
	agent/doctor/pools.c agent/doctor/pools.h \
	agent/doctor/rollout.c agent/doctor/rollout.h \
	agent/doctor/server.c agent/doctor/server.h \
	agent/doctor/trouble.c agent/doctor/trouble.h

unit_tests += tests/unit/test_doctor tests/unit/test_doctor_adoption
