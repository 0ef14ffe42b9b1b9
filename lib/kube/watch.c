/* A watch is in one of three steps:
 *
 *   FOLLOW  the long request, renewed from the last version whenever it reaches its timeout;
 *   REPLAY  after lost contact, a short request from the last version, because only an event tells the last
 *           state of a deleted object;
 *   LIST    after that, because a resumed watch cannot tell that etcd was restored from a backup.
 *
 * They never overlap, so the owner is not shown an older state of an object after a newer one. */
#include "lib/kube/watch.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/kube/call.h"
#include "lib/kube/list.h"
#include "lib/kube/path.h"
#include "lib/kube/split.h"

#include <string.h>

#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 10000
/* A stream that lasted this long was healthy, so back-off starts over. */
#define HEALTHY_USEC (10 * G_USEC_PER_SEC)
#define REPLAY_SECONDS 1
#define MAX_REPLAYS 5

typedef enum {
    FOLLOW,
    REPLAY,
    LIST,
} WatchStep;

/* Reference counted, so that it outlives a handler that frees it. */
struct KubeWatch {
    KubeClient *client;
    KubeTarget *target;
    KubeWatchHandlers handlers;
    void *data;
    bool freed;

    WatchStep step;
    char *version; /* of the last event; NULL if it cannot be resumed from */
    unsigned failures;
    unsigned replays;
    guint timer; /* until the step starts, or while it runs, until a bookmark is overdue */
    KubeList *list;
    gint64 heard;  /* when the list last brought an item */
    gint64 wasted; /* on the lists that have failed since the last good one */

    KubeCall *call;
    KubeSplit *split;
    gint64 started;
    unsigned seconds;
    bool had_events;

    /* FOLLOW starts where REPLAY ended, so it first passes through events that the list already reflects. */
    guint64 listed_version; /* 0 once they are behind us */
    GHashTable *listed_names;
};

static void clear_watch(void *data)
{
    KubeWatch *watch = data;

    g_free(watch->target);
    g_free(watch->version);
}

/* 0 if the version is not a number, and so cannot be ordered. */
static guint64 version_number(const char *version)
{
    guint64 number = 0;

    return version && parse_number(version, 0, G_MAXUINT64, &number) ? number : 0;
}

static char *full_name(json_object *object)
{
    return g_strjoin("/", kube_name(object), json_text(object, "metadata", "namespace"), NULL);
}

static void forget_list(KubeWatch *watch)
{
    watch->listed_version = 0;
    g_clear_pointer(&watch->listed_names, g_hash_table_unref);
}

static void stop(KubeWatch *watch)
{
    g_clear_handle_id(&watch->timer, g_source_remove);
    g_clear_pointer(&watch->call, kube_call_cancel);
    g_clear_pointer(&watch->list, kube_list_cancel);
    g_clear_pointer(&watch->split, kube_split_free);
}

static gboolean begin_step(void *data);

static void schedule(KubeWatch *watch, WatchStep step, unsigned delay_ms)
{
    stop(watch);
    watch->step = watch->version ? step : LIST;
    watch->timer = g_timeout_add(delay_ms, begin_step, watch);
}

/* `error` is NULL if the server is there and has only ended the stream or forgotten our version. */
static void recover(KubeWatch *watch, const GError *error)
{
    if (watch->step == FOLLOW && g_get_monotonic_time() - watch->started >= HEALTHY_USEC)
        watch->failures = 0;
    watch->replays = 0;
    schedule(watch, REPLAY,
             backoff_ms(++watch->failures, FIRST_RETRY_MS, LONGEST_RETRY_MS) +
                 backoff_wasted_ms(watch->wasted));
    if (error && watch->handlers.failed)
        watch->handlers.failed(error, watch->data);
}

static void fail_stream(KubeWatch *watch, const GError *error)
{
    bool refused = error->code == 410 || strstr(error->message, "Too large resource version");

    if (refused || error->code == 400 || error->code == 422)
        g_clear_pointer(&watch->version, g_free);
    /* The usual answer of a server that has restarted. It is back, so there is nothing to wait for. */
    if (refused && watch->step == REPLAY)
        schedule(watch, LIST, 0);
    else
        recover(watch, refused ? NULL : error);
}

static void reject_stream(KubeWatch *watch, const GError *cause)
{
    g_autoptr(GError) error = kube_unanswered_error(cause);

    /* Resuming would meet the same event again. */
    g_clear_pointer(&watch->version, g_free);
    recover(watch, error);
}

static gboolean on_bookmark_overdue(void *data)
{
    KubeWatch *watch = data;

    watch->timer = 0;
    kube_call_reconnect(watch->client);
    return G_SOURCE_REMOVE;
}

/* A server that has sent one bookmark sends one every minute. This notices a stream that went silent while
 * the client still hears from others, which may be on another connection. */
static void expect_bookmark(KubeWatch *watch)
{
    g_clear_handle_id(&watch->timer, g_source_remove);
    watch->timer =
        g_timeout_add(3 * kube_client_timing(watch->client)->silence_ms, on_bookmark_overdue, watch);
}

/* Whether the list told the owner something newer about this object. */
static bool is_superseded(KubeWatch *watch, json_object *object, bool deleted)
{
    if (!watch->listed_version)
        return false;
    if (version_number(watch->version) > watch->listed_version) {
        forget_list(watch);
        return false;
    }
    g_autofree char *name = full_name(object);

    return !deleted || g_hash_table_contains(watch->listed_names, name);
}

static void take_event(KubeWatch *watch, json_object *event)
{
    static const char *const types[] = { "ADDED", "MODIFIED", "DELETED", "BOOKMARK", NULL };
    const char *type = json_text(event, "type");
    json_object *object = json_at(event, "object");
    const char *version = json_text(object, "metadata", "resourceVersion");
    g_autoptr(GError) error = NULL;

    if (text_equal(type, "ERROR")) {
        error = kube_status_error((int)MIN(json_number(object, "code"), 999), object);
        fail_stream(watch, error);
        return;
    }
    if (!type || !g_strv_contains(types, type) || !version || !*version) {
        dw_fail(&error, EBADMSG, "a watch event has an unknown type or no resourceVersion");
        reject_stream(watch, error);
        return;
    }
    bool bookmark = text_equal(type, "BOOKMARK");
    bool deleted = text_equal(type, "DELETED");
    void (*handler)(json_object *, void *) = deleted ? watch->handlers.deleted : watch->handlers.changed;

    text_set(&watch->version, version);
    if (bookmark || watch->timer)
        expect_bookmark(watch);
    watch->had_events = watch->had_events || !bookmark;
    if (!is_superseded(watch, object, deleted) && !bookmark && handler)
        handler(object, watch->data);
}

static void on_received(const char *bytes, size_t length, void *data)
{
    KubeWatch *watch = g_rc_box_acquire(data);

    while (length > 0 && watch->call) {
        g_autoptr(json_object) event = NULL;
        g_autoptr(GError) error = NULL;

        if (kube_split_next(watch->split, &bytes, &length, &event, &error) < 0)
            reject_stream(watch, error);
        else if (event)
            take_event(watch, event);
    }
    g_rc_box_release_full(watch, clear_watch);
}

static void on_stream_done(json_object *unused G_GNUC_UNUSED, const GError *error, void *data)
{
    KubeWatch *watch = data;
    /* The server's clock may run a little faster than ours. */
    bool timed_out = g_get_monotonic_time() - watch->started >= (gint64)watch->seconds * 990000;

    watch->call = NULL;
    if (error) {
        fail_stream(watch, error);
    } else if (watch->step == REPLAY) {
        /* Only a request that brought nothing shows that the timeout cut nothing off. */
        schedule(watch, watch->had_events && ++watch->replays < MAX_REPLAYS ? REPLAY : LIST, 0);
    } else if (timed_out && kube_split_end(watch->split, NULL, NULL) == 0) {
        watch->failures = 0;
        schedule(watch, FOLLOW, 0);
    } else {
        recover(watch, NULL);
    }
}

static void open_stream(KubeWatch *watch)
{
    static const KubeCallHandlers handlers = { on_received, on_stream_done };
    double seconds = kube_client_timing(watch->client)->watch_ms * g_random_double_range(1, 2) / 1000;
    KubeRequest request = {
        .verb = KUBE_WATCH,
        .resource = watch->target->resource,
        .path = kube_path_selected(watch->target),
        .watch_seconds = watch->step == REPLAY ? REPLAY_SECONDS : (unsigned)MAX(seconds, 1),
    };

    kube_path_add(request.path, "watch", "true");
    kube_path_add(request.path, "allowWatchBookmarks", "true");
    kube_path_add(request.path, "resourceVersion", watch->version);
    watch->seconds = request.watch_seconds;
    watch->started = g_get_monotonic_time();
    watch->had_events = false;
    watch->split = kube_split_new(KUBE_SPLIT_EVENTS);
    watch->call = kube_call_start(watch->client, &request, &handlers, watch);
}

static void on_listed(json_object *item, void *data)
{
    KubeWatch *watch = data;

    watch->heard = g_get_monotonic_time();
    if (watch->listed_names)
        g_hash_table_add(watch->listed_names, full_name(item));
    if (watch->handlers.listed)
        watch->handlers.listed(item, watch->data);
}

static void on_list_done(const char *version, const GError *error, void *data)
{
    KubeWatch *watch = data;
    guint64 resumed = version_number(watch->version);

    watch->list = NULL;
    watch->wasted = error ? watch->wasted + MAX(watch->heard - watch->started, 0) : 0;
    if (error) {
        /* Part of the list may have been shown, and a replay would then go back in time. */
        if (watch->listed_names && g_hash_table_size(watch->listed_names) > 0)
            g_clear_pointer(&watch->version, g_free);
        forget_list(watch);
        recover(watch, error);
        return;
    }
    if (resumed && resumed < version_number(version)) {
        watch->listed_version = version_number(version);
    } else {
        forget_list(watch);
        text_set(&watch->version, version);
    }
    schedule(watch, FOLLOW, 0);
    if (watch->handlers.synced)
        watch->handlers.synced(watch->data);
}

static gboolean begin_step(void *data)
{
    static const KubeListHandlers handlers = { on_listed, on_list_done };
    KubeWatch *watch = data;

    watch->timer = 0;
    if (watch->step != LIST) {
        open_stream(watch);
        return G_SOURCE_REMOVE;
    }
    /* Still behind the previous list: with that one forgotten, those events could not be told apart. */
    if (version_number(watch->version) < watch->listed_version)
        g_clear_pointer(&watch->version, g_free);
    forget_list(watch);
    if (watch->version)
        watch->listed_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    watch->started = g_get_monotonic_time();
    (void)g_rc_box_acquire(watch);
    if (watch->handlers.listing)
        watch->handlers.listing(watch->data);
    if (!watch->freed)
        watch->list = kube_list_start(watch->client, watch->target, NULL, &handlers, watch);
    g_rc_box_release_full(watch, clear_watch);
    return G_SOURCE_REMOVE;
}

KubeWatch *kube_watch_new(KubeClient *client, const KubeTarget *target, const char *resource_version,
                          const KubeWatchHandlers *handlers, void *data)
{
    KubeWatch *watch = g_rc_box_new(KubeWatch);

    *watch = (KubeWatch){ client, kube_target_copy(target), *handlers, data };
    watch->version = g_strdup(resource_version);
    schedule(watch, FOLLOW, 0);
    return watch;
}

void kube_watch_free(KubeWatch *watch)
{
    if (!watch)
        return;
    stop(watch);
    forget_list(watch);
    watch->freed = true;
    g_rc_box_release_full(watch, clear_watch);
}

bool kube_watch_is_current(const KubeWatch *watch)
{
    return watch->step == FOLLOW;
}
