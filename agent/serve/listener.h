/* TCP addresses to listen on: HOST:PORT, [IPV6]:PORT, or :PORT for every address of both families. */
#pragma once

#include "lib/base/error.h"

/* Checks the form only: the host is not looked up. */
int listener_check(const char *address, GError **error);

/* A listening socket, non-blocking and close-on-exec, or -1. */
int listener_open(const char *address, GError **error);
