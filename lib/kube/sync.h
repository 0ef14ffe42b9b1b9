/* Requests that return their answer, for code that does one thing after another. Errors are KUBE_ERROR.
 *
 * The request itself always runs on the main loop. A command runs that loop while it waits, so it must not
 * call from one of the loop's callbacks. Any other thread sleeps, and needs the main thread to run the loop.
 * Threads may share a KubeSync, but no json_object: json-c does not count references atomically. */
#pragma once

#include "lib/base/call.h"
#include "lib/kube/client.h"

typedef struct KubeSync {
    KubeClient *client;
    gint64 deadline;  /* on the monotonic clock, for all requests and pauses; 0 is none */
    bool interrupted; /* set on the main loop; ends reads and pauses. A write that has begun is waited for */
    Call *call;       /* may be NULL; its end is an interruption too */
    const struct KubeSync *parent; /* may be NULL; whatever interrupts it interrupts this one */
} KubeSync;

/* Frees the client. */
void kube_sync_clear(KubeSync *sync);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KubeSync, kube_sync_clear)

/* Whether it is interrupted or past its deadline. */
bool kube_sync_over(const KubeSync *sync);
/* Waits for that long. False if it is over. */
bool kube_sync_pause(KubeSync *sync, unsigned ms);
/* Calls the function on the main loop and waits for it, even if `sync` is over. */
void kube_sync_invoke(KubeSync *sync, void (*function)(void *data), void *data);

json_object *kube_sync_get(KubeSync *sync, const KubeTarget *target, GError **error);
json_object *kube_sync_create(KubeSync *sync, const KubeTarget *target, json_object *object, GError **error);
json_object *kube_sync_update(KubeSync *sync, const KubeTarget *target, json_object *object, GError **error);
json_object *kube_sync_patch(KubeSync *sync, const KubeTarget *target, json_object *patch, GError **error);
/* Returns 1, 0 if there was no such object, or -1. */
int kube_sync_delete(KubeSync *sync, const KubeTarget *target, const KubeDeletion *deletion, GError **error);

/* An array of what `keep` makes of each item: a new reference, or NULL to leave it out. With no `keep`,
 * the items themselves. Never a part of the list. `keep` runs on the main loop. */
typedef json_object *(*KubeKeep)(json_object *item, const void *data);
json_object *kube_sync_list(KubeSync *sync, const KubeTarget *target, KubeKeep keep, const void *data,
                            GError **error);

/* The last lines of a container's output, or of its previous run, up to 256 KiB and as valid UTF-8. */
char *kube_sync_log(KubeSync *sync, const KubeTarget *pod, const char *container, bool previous,
                    unsigned lines, GError **error);
