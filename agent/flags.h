/* Flags as Go reads them, from a table. GOption cannot: their long names take one dash as well as two. */
#pragma once

#include "lib/base/error.h"

typedef int (*FlagParser)(const char *text, void *field, GError **error);

typedef struct {
    const char *name;
    const char *operand; /* NULL for a switch, which takes a value only after "=" */
    FlagParser parse;    /* NULL if the flag is accepted and ignored */
    size_t offset;
    const char *help; /* NULL hides it */
    const char *variable;
    const char *preset;
} Flag;

typedef struct {
    const char *command;
    const Flag *flags;
    size_t count;
} FlagSet;

/* Sets the fields of `options` from the presets, the environment and argv, each winning over the one before.
 * argv[0] is skipped. */
int flags_parse(const FlagSet *set, int argc, char **argv, void *options, GError **error);
/* One line for each flag that has a help text. */
void flags_print(const FlagSet *set);
