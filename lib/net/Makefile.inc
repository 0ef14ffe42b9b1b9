libdiskwarden_a_SOURCES += \
	lib/net/caller.c lib/net/caller.h lib/net/caller_private.h \
	lib/net/easy.c lib/net/easy.h \
	lib/net/grpc.c lib/net/grpc.h \
	lib/net/grpc_wire.c lib/net/grpc_wire.h \
	lib/net/http.c lib/net/http.h \
	lib/net/websocket.c lib/net/websocket.h

unit_tests += tests/unit/test_grpc_wire
