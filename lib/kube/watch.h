/* A watch that never gives up: it survives 410, bookmarks, silence and a restart of the server. */
#pragma once

#include "lib/kube/client.h"

typedef struct KubeWatch KubeWatch;

/* Any handler may be NULL, and may free the watch. Objects are borrowed. */
typedef struct {
    void (*changed)(json_object *object, void *data); /* ADDED or MODIFIED */
    void (*deleted)(json_object *object, void *data); /* with the object's last state */

    /* A consistent list of the whole set, taken whenever events may have been missed: `listing` just
     * before the request is sent, `listed` for each object, then `synced`. What was known before `listing`
     * and is not listed is gone. A list that fails ends in `failed`, and starts over later.
     * Missed events that the server still has are replayed before `listing`. No event comes between
     * `listing` and `synced`, and none afterwards is older than the list, with one exception: an object
     * deleted just before the list was taken is reported by `deleted` just after `synced`. */
    void (*listing)(void *data);
    void (*listed)(json_object *object, void *data);
    void (*synced)(void *data);

    /* Contact is lost. The watch retries with back-off, and the next `synced` ends the outage. */
    void (*failed)(const GError *error, void *data);
} KubeWatchHandlers;

/* Starts after `resource_version`, or with a list if that is NULL. */
KubeWatch *kube_watch_new(KubeClient *client, const KubeTarget *target, const char *resource_version,
                          const KubeWatchHandlers *handlers, void *data);
void kube_watch_free(KubeWatch *watch);

/* False from a break, with or without `failed`, until the next `synced`. */
bool kube_watch_is_current(const KubeWatch *watch);
