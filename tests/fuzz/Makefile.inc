# libFuzzer brings a main() and so draws libfuzzer.c from this archive. Without it, replay.c is drawn.
check_LIBRARIES = tests/fuzz/libfuzz.a
tests_fuzz_libfuzz_a_SOURCES = \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/libfuzzer.c \
	tests/fuzz/mutate.c \
	tests/fuzz/replay.c \
	tests/fuzz/seeds.c tests/fuzz/seeds.h
fuzz_libraries = tests/fuzz/libfuzz.a libdiskwarden.a $(DEPS_LIBS)

unit_tests += tests/fuzz/config tests/fuzz/grpc tests/fuzz/handles tests/fuzz/records tests/fuzz/replies \
	tests/fuzz/watch

tests_fuzz_grpc_LDADD = $(fuzz_libraries)
tests_fuzz_handles_LDADD = $(fuzz_libraries)
tests_fuzz_records_LDADD = $(fuzz_libraries)

tests_fuzz_config_LDADD = $(fuzz_libraries)
tests_fuzz_config_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=yaml_read_at

tests_fuzz_replies_SOURCES = tests/fuzz/replies.c tests/fuzz/server.c tests/fuzz/server.h \
	tests/fuzz/websocket.c tests/fuzz/websocket.h
tests_fuzz_replies_LDADD = $(fuzz_libraries)
tests_fuzz_replies_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=api_client_pause,--wrap=g_usleep,--wrap=g_get_monotonic_time \
	-Wl,--wrap=http_call,--wrap=http_caller_new,--wrap=http_caller_free,--wrap=http_caller_reason \
	-Wl,--wrap=http_caller_location \
	-Wl,--wrap=websocket_open,--wrap=websocket_close,--wrap=websocket_alive \
	-Wl,--wrap=websocket_send,--wrap=websocket_receive \
	-Wl,--wrap=caller_perform,--wrap=caller_check,--wrap=caller_wait,--wrap=caller_release \
	-Wl,--wrap=curl_easy_getinfo,--wrap=curl_easy_recv,--wrap=curl_easy_send,--wrap=RAND_bytes

tests_fuzz_watch_LDADD = $(fuzz_libraries)
tests_fuzz_watch_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=kube_call_start,--wrap=kube_call_cancel,--wrap=kube_client_timing,--wrap=g_timeout_add
