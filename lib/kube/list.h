/* A consistent, paged list that holds one item in memory at a time. */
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

/* The same, for a caller that may go away: the handle is valid until `done` is called. Unless `most` is 0,
 * the list ends after one item, with no error, if the set has more than that many or has a selector. */
KubeList *kube_list_start(KubeClient *client, const KubeTarget *target, unsigned most,
                          const KubeListHandlers *handlers, void *data);
/* No handler is called afterwards. Safe within `item`; accepts NULL. */
void kube_list_cancel(KubeList *list);
