/* This only finds where objects end. json-c parses, and so validates, every byte but the separators. */
#include "lib/kube/split.h"

#include <string.h>

/* A buffer that one large object made grow is not kept. */
#define KEPT_BUFFER 16384

typedef struct {
    unsigned depth;
    bool quoted;
    bool escaped;
} Scanner;

typedef enum {
    AROUND_ITEMS,
    FIRST_OBJECT, /* or the end */
    NEXT_OBJECT,  /* after a comma */
    IN_OBJECT,
    AFTER_ITEM,
} SplitState;

struct KubeSplit {
    KubeSplitMode mode;
    SplitState state;
    Scanner inner;
    GString *object; /* NULL until needed */
    Scanner outer;
    GString *rest;   /* a list without its items */
    size_t key_from; /* in `rest`, the last string at the top level */
    bool had_items;
};

static void scan(Scanner *scanner, char c)
{
    if (scanner->escaped)
        scanner->escaped = false;
    else if (c == '"')
        scanner->quoted = !scanner->quoted;
    else if (scanner->quoted)
        scanner->escaped = c == '\\';
    else if (c == '{' || c == '[')
        scanner->depth++;
    else if ((c == '}' || c == ']') && scanner->depth > 0)
        scanner->depth--;
}

static int refuse_size(GError **error)
{
    return dw_fail(error, EMSGSIZE, "an object is larger than %zu bytes", KUBE_MAX_OBJECT);
}

static int take_around(KubeSplit *split, char c, GError **error)
{
    bool top = split->outer.depth == 1 && !split->outer.quoted;

    if (split->rest->len >= KUBE_MAX_OBJECT)
        return refuse_size(error);
    if (top && c == '"')
        split->key_from = split->rest->len;
    if (top && c == '[' && g_str_has_prefix(split->rest->str + split->key_from, "\"items\"")) {
        if (split->had_items)
            return dw_fail(error, EBADMSG, "the list has two sets of items");
        split->had_items = true;
        split->state = FIRST_OBJECT;
    }
    scan(&split->outer, c);
    g_string_append_c(split->rest, c);
    return 0;
}

static int take_between(KubeSplit *split, char c, GError **error)
{
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n')
        return 0;
    if (c == ',' && split->state == AFTER_ITEM) {
        split->state = NEXT_OBJECT;
        return 0;
    }
    if (c == ']' && split->mode == KUBE_SPLIT_ITEMS && split->state != NEXT_OBJECT) {
        split->state = AROUND_ITEMS;
        return take_around(split, c, error);
    }
    return dw_fail(error, EBADMSG, "invalid JSON: expected an object");
}

static int take_object(KubeSplit *split, const char **bytes, size_t *length, json_object **ret_object,
                       GError **error)
{
    size_t used = 0;

    do
        scan(&split->inner, (*bytes)[used++]);
    while (used < *length && split->inner.depth > 0);
    if (!split->object)
        split->object = g_string_new(NULL);
    if (used > KUBE_MAX_OBJECT - split->object->len)
        return refuse_size(error);
    g_string_append_len(split->object, *bytes, (gssize)used);
    *bytes += used;
    *length -= used;
    if (split->inner.depth > 0)
        return 0;
    json_object *object = json_parse(split->object->str, split->object->len, error);

    g_string_truncate(split->object, 0);
    if (split->mode == KUBE_SPLIT_EVENTS || split->object->allocated_len > KEPT_BUFFER)
        g_string_free(g_steal_pointer(&split->object), TRUE);
    split->state = split->mode == KUBE_SPLIT_ITEMS ? AFTER_ITEM : FIRST_OBJECT;
    if (!object)
        return -1;
    *ret_object = object;
    return 1;
}

int kube_split_next(KubeSplit *split, const char **bytes, size_t *length, json_object **ret_object,
                    GError **error)
{
    for (; *length > 0; (*bytes)++, (*length)--) {
        char c = **bytes;

        if (c == '{' && (split->state == FIRST_OBJECT || split->state == NEXT_OBJECT))
            split->state = IN_OBJECT;
        if (split->state == IN_OBJECT)
            return take_object(split, bytes, length, ret_object, error);
        if ((split->state == AROUND_ITEMS ? take_around : take_between)(split, c, error) < 0)
            return -1;
    }
    return 0;
}

int kube_split_end(KubeSplit *split, json_object **ret_rest, GError **error)
{
    if (split->state != (split->mode == KUBE_SPLIT_ITEMS ? AROUND_ITEMS : FIRST_OBJECT))
        return dw_fail(error, EBADMSG, "the JSON text is cut short");
    if (split->mode == KUBE_SPLIT_EVENTS)
        return 0;
    g_autoptr(json_object) rest = json_parse(split->rest->str, split->rest->len, error);
    json_object *items = NULL;

    if (!rest)
        return -1;
    /* Go writes an empty list as null. Anything else without items must not pass for an empty set. */
    if (!json_object_object_get_ex(rest, "items", &items) || (items && !split->had_items) ||
        json_length(items) > 0)
        return dw_fail(error, EBADMSG, "the answer is not a list");
    *ret_rest = g_steal_pointer(&rest);
    return 0;
}

KubeSplit *kube_split_new(KubeSplitMode mode)
{
    KubeSplit *split = g_new(KubeSplit, 1);

    *split = (KubeSplit){
        .mode = mode,
        .state = mode == KUBE_SPLIT_ITEMS ? AROUND_ITEMS : FIRST_OBJECT,
        .rest = g_string_new(NULL),
    };
    return split;
}

void kube_split_free(KubeSplit *split)
{
    if (!split)
        return;
    if (split->object)
        g_string_free(split->object, TRUE);
    g_string_free(split->rest, TRUE);
    g_free(split);
}
