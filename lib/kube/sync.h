/* Requests that return their answer, for code that does one thing after another. The main loop runs
 * meanwhile, so they must not be made from one of its callbacks. Errors are KUBE_ERROR. */
#pragma once

#include "lib/kube/client.h"

typedef struct {
    KubeClient *client;
    gint64 deadline;  /* on the monotonic clock, for all requests and pauses; 0 is none */
    bool interrupted; /* ends reads and pauses. A write that was sent is waited for */
} KubeSync;

/* Frees the client. */
void kube_sync_clear(KubeSync *sync);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KubeSync, kube_sync_clear)

/* Whether it is interrupted or past its deadline. */
bool kube_sync_over(const KubeSync *sync);
/* Lets the main loop run for that long, or until `wake` (may be NULL) is true. False if it is over. */
bool kube_sync_pause(KubeSync *sync, unsigned ms, const bool *wake);

json_object *kube_sync_get(KubeSync *sync, const KubeTarget *target, GError **error);
json_object *kube_sync_create(KubeSync *sync, const KubeTarget *target, json_object *object, GError **error);
json_object *kube_sync_patch(KubeSync *sync, const KubeTarget *target, json_object *patch, GError **error);
/* Returns 1, 0 if there was no such object, or -1. */
int kube_sync_delete(KubeSync *sync, const KubeTarget *target, const KubeDeletion *deletion, GError **error);

/* An array of what `keep` makes of each item: a new reference, or NULL to leave it out. With no `keep`,
 * the items themselves. Never a part of the list. */
typedef json_object *(*KubeKeep)(json_object *item, const void *data);
json_object *kube_sync_list(KubeSync *sync, const KubeTarget *target, KubeKeep keep, const void *data,
                            GError **error);

/* The last lines of a container's output, or of its previous run, up to 256 KiB and as valid UTF-8. */
char *kube_sync_log(KubeSync *sync, const KubeTarget *pod, const char *container, bool previous,
                    unsigned lines, GError **error);

static inline bool kube_error_is(const GError *error, int status)
{
    return g_error_matches(error, KUBE_ERROR, status);
}
