/* Core v1 Events. Those about cluster-wide objects go into the namespace "default". */
#pragma once

#include "lib/kube/client.h"

typedef struct KubeEvents KubeEvents;

KubeEvents *kube_events_new(KubeClient *client, const char *component, const char *host);
void kube_events_free(KubeEvents *events);

typedef struct {
    const char *kind; /* such as "PersistentVolume" */
    const char *name;
    const char *uid; /* may be NULL */
    bool warning;
    const char *reason;
    const char *message;
    const char *namespace;   /* NULL for a cluster-wide object */
    const char *api_version; /* NULL for the core group */
} KubeEvent;

/* Queues a copy. Events are sent a few at a time so that they never delay other requests, and are kept,
 * up to a bound, while the server is away. A repeat raises the count of the earlier Event. */
void kube_events_emit(KubeEvents *events, const KubeEvent *event);
