#include "lib/base/json.h"

#include "lib/base/text.h"

/* json-c takes about 800 bytes for "{}" and 70 for "0", so a limit on the text alone is none on memory. Both
 * are above what 32 MiB of TrueNAS's datasets have. */
#define MAX_COLLECTIONS 400000
#define MAX_VALUES 2000000

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_tokener, json_tokener_free)

/* Says nothing of the syntax. */
static int check_counts(const char *text, size_t length, GError **error)
{
    size_t collections = 0, commas = 0;
    char quote = '\0';

    for (size_t i = 0; i < length; i++) {
        char c = text[i];

        if (quote && c == '\\')
            i++;
        else if (quote && c == quote)
            quote = '\0';
        else if (quote)
            continue;
        else if (c == '"' || c == '\'') /* json-c takes a key in either */
            quote = c;
        else if ((c == '{' || c == '[') && ++collections > MAX_COLLECTIONS)
            return dw_fail(error, EMSGSIZE, "the JSON text has more than %d objects and arrays",
                           MAX_COLLECTIONS);
        else if (c == ',' && ++commas >= MAX_VALUES)
            return dw_fail(error, EMSGSIZE, "the JSON text has more than %d values", MAX_VALUES);
    }
    return 0;
}

static json_object *parse(const char *text, size_t length, int flags, GError **error)
{
    g_autoptr(json_tokener) tokener = json_tokener_new_ex(JSON_MAX_DEPTH);

    json_tokener_set_flags(tokener, flags);
    g_autoptr(json_object) value = json_tokener_parse_ex(tokener, text, (int)MIN(length, G_MAXINT));
    enum json_tokener_error status = json_tokener_get_error(tokener);

    if (status == json_tokener_continue)
        dw_fail(error, EBADMSG, "the JSON text is cut short");
    else if (status == json_tokener_error_depth)
        dw_fail(error, EMSGSIZE, "the JSON text is nested too deep: the limit is %d", JSON_MAX_DEPTH);
    else if (status != json_tokener_success)
        dw_fail(error, EBADMSG, "invalid JSON: %s", json_tokener_error_desc(status));
    else if (json_tokener_get_parse_end(tokener) != length) /* json-c stops at a NUL */
        dw_fail(error, EBADMSG, "invalid JSON: more follows the value");
    else if (!json_object_is_type(value, json_type_object) && !json_object_is_type(value, json_type_array))
        dw_fail(error, EBADMSG, "expected a JSON object or array");
    else
        return g_steal_pointer(&value);
    return NULL;
}

/* json-c 0.18, which Debian 13 has, refuses every byte above ASCII in strict mode. So the syntax of such a
 * text is checked on a copy without them. */
json_object *json_parse(const char *text, size_t length, GError **error)
{
    g_autofree char *ascii = NULL;

    if (length > MAX_COLLECTIONS && check_counts(text, length, error) < 0)
        return NULL;
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)text[i] <= G_MAXINT8)
            continue;
        ascii = ascii ?: g_memdup2(text, length);
        ascii[i] = '_';
    }
    json_object *value = parse(ascii ?: text, length, JSON_TOKENER_STRICT, error);

    if (!value || !ascii)
        return value;
    json_object_put(value);
    return parse(text, length, 0, error);
}

const char *json_format(json_object *object)
{
    return json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

const char *json_format_pretty(json_object *object)
{
    return json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                      JSON_C_TO_STRING_NOSLASHESCAPE);
}

json_object *json_copy(json_object *object)
{
    json_object *copy = NULL;

    if (object)
        (void)json_object_deep_copy(object, &copy, NULL);
    return copy;
}

json_object *json_difference(json_object *before, json_object *after)
{
    if (json_object_equal(before, after))
        return NULL;
    if (!json_object_is_type(before, json_type_object) || !json_object_is_type(after, json_type_object))
        return json_object_get(after);
    json_object *patch = json_object_new_object();

    json_object_object_foreach (before, old_key, old_value)
        if (old_value && !json_at(after, old_key))
            (void)json_object_object_add(patch, old_key, NULL);
    json_object_object_foreach (after, key, value)
        json_set(patch, key, json_difference(json_at(before, key), value));
    return patch;
}

void json_release(void *object)
{
    json_object_put(object);
}

json_object *json_walk(json_object *object, const char *const *keys)
{
    for (; *keys; keys++)
        if (!json_object_object_get_ex(object, *keys, &object))
            return NULL;
    return object;
}

const char *json_as_text(json_object *value)
{
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

uint64_t json_as_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) ? json_object_get_uint64(value) : 0;
}

bool json_as_flag(json_object *value)
{
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

size_t json_length(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

bool json_next(json_object *array, size_t *index, json_object **ret_item)
{
    if (*index >= json_length(array))
        return false;
    *ret_item = json_object_array_get_idx(array, (*index)++);
    return true;
}

json_object *json_search(json_object *array, const char *text, const char *const *keys)
{
    json_each (item, array)
        if (text && text_equal(json_as_text(json_walk(item, keys)), text))
            return item;
    return NULL;
}

bool json_has_text(json_object *array, const char *text)
{
    return json_search(array, text, (const char *const[]){ NULL });
}

char *json_size_text(json_object *object, const char *key)
{
    json_object *value = json_at(object, key);

    return value ? text_size(json_as_number(value)) : NULL;
}

void json_set(json_object *object, const char *key, json_object *value)
{
    if (value)
        (void)json_object_object_add(object, key, value);
}

void json_unset(json_object *object, const char *key)
{
    if (json_object_is_type(object, json_type_object))
        json_object_object_del(object, key);
}

/* File names and sysfs values are bytes, but JSON is text. */
static json_object *new_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_object_new_string(valid);
}

void json_set_text(json_object *object, const char *key, const char *text)
{
    if (text)
        json_set(object, key, new_text(text));
}

void json_set_number(json_object *object, const char *key, uint64_t number)
{
    json_set(object, key, json_object_new_uint64(number));
}

void json_set_flag(json_object *object, const char *key, bool flag)
{
    json_set(object, key, json_object_new_boolean(flag));
}

json_object *json_child(json_object *object, const char *key)
{
    if (!json_object_is_type(json_at(object, key), json_type_object))
        json_set(object, key, json_object_new_object());
    return json_at(object, key);
}

json_object *json_list(json_object *object, const char *key)
{
    if (!json_object_is_type(json_at(object, key), json_type_array))
        json_set(object, key, json_object_new_array());
    return json_at(object, key);
}

json_object *json_append(json_object *array)
{
    json_object *item = json_object_new_object();

    (void)json_object_array_add(array, item);
    return item;
}

bool json_remove_text(json_object *array, const char *text)
{
    size_t before = json_length(array);

    for (size_t i = before; i-- > 0;)
        if (text_equal(json_as_text(json_object_array_get_idx(array, i)), text))
            (void)json_object_array_del_idx(array, i, 1);
    return json_length(array) < before;
}

void json_append_text(json_object *array, const char *text)
{
    (void)json_object_array_add(array, new_text(text));
}
