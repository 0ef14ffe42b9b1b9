/* A fuzz target is a table of parts. The first line of an input names a part, which is given the rest. */
#pragma once

#include "lib/base/log.h"
#include "lib/base/text.h"

#include <string.h>

typedef struct {
    const char *name;
    /* `text` may hold any bytes, and a NUL follows them. Returns whether the parser accepted it. */
    bool (*run)(const char *text, size_t length);
} FuzzPart;

/* Each target defines these. The table ends with an empty row. */
extern const char fuzz_target[];
extern const FuzzPart fuzz_parts[];

void fuzz_start(void);
bool fuzz_run(const void *input, size_t length);

/* Ends the program with a finding. */
G_NORETURN void fuzz_fail(const char *place, const char *format, ...) G_GNUC_PRINTF(2, 3);
#define require(condition) ((condition) ? (void)0 : fuzz_fail(G_STRLOC, "not true: %s", #condition))
#define require_text(a, b) fuzz_require_text(G_STRLOC, (a), (b))
void fuzz_require_text(const char *place, const char *a, const char *b);

/* Returns `success`, which must hold exactly if *error is unset. Clears the error. */
#define succeeded(success, error) fuzz_succeeded(G_STRLOC, (success), (error))
static inline bool fuzz_succeeded(const char *place, bool success, GError **error)
{
    if (success && *error)
        fuzz_fail(place, "a success has the error: %s", (*error)->message);
    if (!success && (!*error || !*(*error)->message))
        fuzz_fail(place, "a failure has no error");
    if (*error)
        log_debug("%s: %s", place, (*error)->message);
    g_clear_error(error);
    return success;
}

/* The bytes in a block of exactly their size, so that ASan sees a read past their end. */
void *fuzz_exact(const void *bytes, size_t length);
/* The size of the next piece of a stream. `*state` starts at 0 for all at once, 1 for single bytes, and any
 * other number for uneven pieces. */
size_t fuzz_piece(unsigned *state, size_t left);
/* Exactly `count` lines, of which the last takes the rest and missing ones are empty. */
char **fuzz_lines(const char *text, unsigned count);

/* The working directory is the target's own, and is removed at the end. Makes parents, and does not sync. */
void fuzz_write(const char *path, const void *bytes, size_t length);
