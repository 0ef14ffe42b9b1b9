libdiskwarden_a_SOURCES += \
	lib/kube/auth.c lib/kube/auth.h \
	lib/kube/cache.c lib/kube/cache.h \
	lib/kube/call.h lib/kube/client.c lib/kube/client.h \
	lib/kube/election.c lib/kube/election.h \
	lib/kube/events.c lib/kube/events.h \
	lib/kube/kubeconfig.c lib/kube/kubeconfig.h \
	lib/kube/list.c lib/kube/list.h \
	lib/kube/path.c lib/kube/path.h \
	lib/kube/plugin.c lib/kube/plugin.h \
	lib/kube/queue.c lib/kube/queue.h \
	lib/kube/split.c lib/kube/split.h \
	lib/kube/sync.c lib/kube/sync.h \
	lib/kube/watch.c lib/kube/watch.h

test_drivers += tests/drivers/kube_driver
unit_tests += tests/unit/test_kube_config tests/unit/test_kube_path tests/unit/test_kube_split
unit_tests += tests/unit/test_kube_reconciler
