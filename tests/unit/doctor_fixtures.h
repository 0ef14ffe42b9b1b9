/* Objects for the tests of `doctor` and `smoke`. */
#pragma once

#include "lib/base/json.h"
#include "tests/unit/unit.h"

#include <string.h>

/* With ' for ". */
static inline json_object *parse(const char *text)
{
    g_autofree char *quoted = text ? g_strdelimit(g_strdup(text), "'", '"') : NULL;
    json_object *object = quoted ? json_parse(quoted, strlen(quoted), NULL) : NULL;

    if (text && !object)
        fail_msg("not JSON: %s", text);
    return object;
}

/* Gives some members another type, or none. */
static inline void damage(GRand *random, json_object *value)
{
    for (size_t i = 0; i < json_length(value); i++)
        damage(random, json_object_array_get_idx(value, i));
    if (!json_object_is_type(value, json_type_object))
        return;
    json_object_object_foreach (value, key, member) {
        int roll = g_rand_int_range(random, 0, 20);

        if (roll < 2)
            (void)json_object_object_add(value, key, roll ? json_object_new_int(-1) : NULL);
        else
            damage(random, member);
    }
}
