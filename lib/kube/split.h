/* Cuts a stream of JSON into objects, so that only one is held at a time. Private to lib/kube. */
#pragma once

#include "lib/base/json.h"

/* etcd stores objects of up to 1.5 MiB, and JSON is longer than the stored form. */
#define KUBE_MAX_OBJECT ((size_t)8 * 1024 * 1024)

typedef enum {
    KUBE_SPLIT_EVENTS, /* objects one after another, as in a watch */
    KUBE_SPLIT_ITEMS,  /* the objects in the array "items" of one object, as in a list */
} KubeSplitMode;

typedef struct KubeSplit KubeSplit;

KubeSplit *kube_split_new(KubeSplitMode mode);
void kube_split_free(KubeSplit *split);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KubeSplit, kube_split_free)

/* Consumes input up to the end of the next object. Returns 1 and the object, 0 when the input is used up,
 * or -1, after which the splitter can only be freed. */
int kube_split_next(KubeSplit *split, const char **bytes, size_t *length, json_object **ret_object,
                    GError **error);

/* Checks that the stream was whole. For a list, `ret_rest` gets what surrounded the items. */
int kube_split_end(KubeSplit *split, json_object **ret_rest, GError **error);
