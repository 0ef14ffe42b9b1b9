/* A paged list that holds one item in memory at a time. It is current unless the target has `not_before`. */
#pragma once

#include "lib/kube/client.h"

typedef struct {
    /* The item is borrowed, and may lack kind and apiVersion. */
    void (*item)(json_object *item, void *data);
    /* Called once. After an error the items seen so far are not the whole set. */
    void (*done)(const char *resource_version, const GError *error, void *data);
} KubeListHandlers;

void kube_list(KubeClient *client, const KubeTarget *target, const KubeListHandlers *handlers, void *data);

typedef struct KubeList KubeList;

/* The list ends after its first page, with no error, if the set has more than `most` items. That page has one
 * item, unless the set is `likely` to be within the bound. */
typedef struct {
    unsigned most;
    bool likely;
    uint64_t
        *ret_total; /* NULL, or gets the size of the set before `done`; G_MAXUINT64 if that is not told */
} KubeListBound;

/* The same, for a caller that may go away: the handle is valid until `done` is called. `bound` may be NULL.
 */
KubeList *kube_list_start(KubeClient *client, const KubeTarget *target, const KubeListBound *bound,
                          const KubeListHandlers *handlers, void *data);
/* No handler is called afterwards. Safe within `item`; accepts NULL. */
void kube_list_cancel(KubeList *list);
