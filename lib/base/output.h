/* Where a child program writes, for the sake of an error message. It is not a pipe, so nobody has to read it
 * meanwhile, and a daemon that the program starts holds nothing up. */
#pragma once

#include "lib/base/error.h"

/* It is memory, so writes past this fail. */
#define OUTPUT_MAX_BYTES (16 << 20)

int output_open(const char *program, GError **error);
/* The first few hundred bytes, as one printable line. */
char *output_beginning(int fd, const char *program, GError **error);
