/* Text for people: names from a fixed list, times, sizes, and strings that are safe on a terminal. */
#pragma once

#include "lib/base/error.h"

/* The index of `name` among `names`, ignoring letter case; otherwise -1 and an error that lists them. */
int text_lookup(const char *const *names, size_t count, const char *name, GError **error);

/* Valid UTF-8 on one line: control characters are written as \xNN. */
char *text_printable(const char *text);

/* Prints a line on which no text of others can act as a control character. */
void print_line(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* RFC 3339 in UTC, from microseconds since the epoch. Stays within the years 1970 to 9999. */
char *text_time(int64_t usec);

/* As lsblk writes sizes: 512B, 20M, 931.5G. */
char *text_size(uint64_t bytes);

static inline bool text_equal(const char *a, const char *b)
{
    return g_strcmp0(a, b) == 0;
}

/* Replaces *field by a copy of `text`, which may be NULL or *field itself. Returns whether it changed. */
bool text_set(char **field, const char *text);

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *text_from_env(const char *name);
