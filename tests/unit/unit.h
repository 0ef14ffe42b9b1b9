/* What every unit test includes: cmocka with the headers that it needs first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

/* Property tests draw from this. DISKWARDEN_TEST_SEED picks another sequence. */
static inline GRand *unit_random(void)
{
    const char *seed = g_getenv("DISKWARDEN_TEST_SEED");

    return g_rand_new_with_seed(seed ? (guint32)g_ascii_strtoull(seed, NULL, 10) : 1);
}
