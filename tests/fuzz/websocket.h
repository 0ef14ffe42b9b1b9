/* The part of the target "replies" that reads a WebSocket's upgrade and frames. */
#pragma once

#include "tests/fuzz/fuzz.h"

bool fuzz_websocket(const char *text, size_t length);
