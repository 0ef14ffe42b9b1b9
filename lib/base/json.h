/* Short forms over json-c. Every reader accepts NULL and values of the wrong type. */
#pragma once

#include "lib/base/error.h"

#include <json-c/json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

#define JSON_MAX_DEPTH 64

/* Parses one complete object or array. */
json_object *json_parse(const char *text, size_t length, GError **error);
/* One line; the text belongs to the object. */
const char *json_format(json_object *object);
const char *json_format_pretty(json_object *object);
json_object *json_copy(json_object *object);
/* The JSON merge patch that turns one object into another, or NULL if they are equal. It shares values with
 * `after`, which must hold no null. */
json_object *json_difference(json_object *before, json_object *after);
/* json_object_put() as a GDestroyNotify. */
void json_release(void *object);

/* json_at(pv, "spec", "local") is the borrowed value under those keys, or NULL. */
#define json_at(object, ...) json_walk((object), (const char *const[]){ __VA_ARGS__, NULL })
#define json_text(object, ...) json_as_text(json_at((object), __VA_ARGS__))
#define json_number(object, ...) json_as_number(json_at((object), __VA_ARGS__))
#define json_flag(object, ...) json_as_flag(json_at((object), __VA_ARGS__))

json_object *json_walk(json_object *object, const char *const *keys);
const char *json_as_text(json_object *value); /* NULL unless a string */
uint64_t json_as_number(json_object *value);  /* 0 unless a positive integer */
bool json_as_flag(json_object *value);        /* false unless true */
size_t json_length(json_object *array);       /* 0 unless an array */
/* The member as text_size() writes it, to be freed, or NULL if there is none. */
char *json_size_text(json_object *object, const char *key);

/* Loops over the borrowed items of an array. Anything else has none. */
#define json_each(item, array)                                                                               \
    for (size_t item##_index = 0; item##_index != SIZE_MAX; item##_index = SIZE_MAX)                         \
        for (json_object *item##_array = (array), *item; json_next(item##_array, &item##_index, &item);)
bool json_next(json_object *array, size_t *index, json_object **ret_item);

/* json_find(pods, "a", "metadata", "name") is the first item with that text under those keys, or NULL. */
#define json_find(array, text, ...) json_search((array), (text), (const char *const[]){ __VA_ARGS__, NULL })
json_object *json_search(json_object *array, const char *text, const char *const *keys);
bool json_has_text(json_object *array, const char *text);

/* json_set() takes over the value. A NULL value or text sets nothing. */
void json_set(json_object *object, const char *key, json_object *value);
void json_set_text(json_object *object, const char *key, const char *text);
void json_set_number(json_object *object, const char *key, uint64_t number);
void json_set_flag(json_object *object, const char *key, bool flag);

/* Accepts what has no such member. */
void json_unset(json_object *object, const char *key);

/* The borrowed object or array under the key, made if it is not there. */
json_object *json_child(json_object *object, const char *key);
json_object *json_list(json_object *object, const char *key);
/* Appends an empty object to an array and returns it, borrowed. */
json_object *json_append(json_object *array);
void json_append_text(json_object *array, const char *text);
/* Removes each item that is this text. Returns whether there was one. */
bool json_remove_text(json_object *array, const char *text);
