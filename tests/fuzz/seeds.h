/* The inputs in tests/fuzz/seeds/, whose format docs/fuzzing.md gives, and changes to them. */
#pragma once

#include "tests/fuzz/fuzz.h"

typedef struct {
    GString *input;
    bool accepted;
    char *place; /* file and line */
} Seed;

/* The target's seeds, from the tree that $srcdir names, by default the working directory. */
GPtrArray *seeds_load(void);
/* As a seed file has it. */
char *seed_format(const GString *input);

/* Makes one change after the first line. Most keep JSON and YAML well-formed, since their parsers are
 * libraries whose coverage guides nothing. */
void seed_mutate(GString *input, GRand *random);
