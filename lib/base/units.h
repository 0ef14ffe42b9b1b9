/* Numbers, durations and sizes as Go and Kubernetes write them. */
#pragma once

#include "lib/base/error.h"

/* Decimal digits and nothing else. `ret_number` may be NULL. */
bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *ret_number);

/* "90s", "1h5m", "1.5s", "0". */
int parse_duration(const char *text, uint64_t *ret_usec, GError **error);

/* A quantity of bytes: "5243392", "20Mi", "1.5T", "1e9". Fractions of a byte round up. */
int parse_quantity(const char *text, uint64_t *ret_bytes, GError **error);

/* With the largest binary suffix that is exact: "20Mi", "5243392". */
char *format_quantity(uint64_t bytes);
