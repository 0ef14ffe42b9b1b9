#include "lib/kube/events.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/kube/call.h"

#include <string.h>

#define MAX_MESSAGE 1024
#define MAX_NAME_PREFIX 230
#define MAX_UNSENT 1000
#define MAX_REMEMBERED 256
#define BURST 100
#define PER_SECOND 10

typedef struct {
    GList link;
    GQueue *queue;  /* NULL while it is being sent */
    char *identity; /* the JSON of all that a repeat has in common with it */
    char *name;
    char *namespace;
    gint64 first;
    gint64 last;
    unsigned count;
    unsigned sent_count; /* in the request under way */
    bool created;
} EventSeries;

struct KubeEvents {
    KubeClient *client;
    char *component;
    char *host;
    GHashTable *all; /* by identity */
    GQueue unsent;
    GQueue remembered;
    EventSeries *sending;
    KubeCall *call;
    guint timer;
    unsigned failures;
    double allowance;
    gint64 allowance_at;
};

static void series_free(void *data)
{
    EventSeries *series = data;

    g_free(series->identity);
    g_free(series->name);
    g_free(series->namespace);
    g_free(series);
}

static void move(EventSeries *series, GQueue *queue)
{
    if (series->queue)
        g_queue_unlink(series->queue, &series->link);
    series->queue = queue;
    if (queue)
        g_queue_push_tail_link(queue, &series->link);
}

/* The oldest go first: the newest describe the present. */
static void trim(KubeEvents *events, GQueue *queue, unsigned most)
{
    while (queue->length > most) {
        EventSeries *series = queue->head->data;

        move(series, NULL);
        g_hash_table_remove(events->all, series->identity);
    }
}

static char *identify(const KubeEvent *event)
{
    g_autoptr(json_object) object = json_object_new_object();
    g_autofree char *message = g_utf8_make_valid(event->message, -1);
    json_object *involved = json_child(object, "involvedObject");

    if (strlen(message) > MAX_MESSAGE)
        *g_utf8_find_prev_char(message, message + MAX_MESSAGE + 1) = '\0';
    json_set_text(involved, "apiVersion", event->api_version ?: "v1");
    json_set_text(involved, "kind", event->kind);
    json_set_text(involved, "name", event->name);
    json_set_text(involved, "namespace", event->namespace);
    json_set_text(involved, "uid", event->uid);
    json_set_text(object, "type", event->warning ? "Warning" : "Normal");
    json_set_text(object, "reason", event->reason);
    json_set_text(object, "message", message);
    return g_strdup(json_format(object));
}

static char *invent_name(const char *object_name)
{
    g_autofree char *prefix = g_ascii_strdown(object_name, (gssize)MIN(strlen(object_name), MAX_NAME_PREFIX));

    g_strcanon(prefix, G_CSET_a_2_z G_CSET_DIGITS, '-');
    return g_strdup_printf("%s-%08x%08x", prefix, g_random_int(), g_random_int());
}

static json_object *describe(const KubeEvents *events, const EventSeries *series)
{
    json_object *object = series->created ? json_object_new_object()
                                          : json_parse(series->identity, strlen(series->identity), NULL);
    g_autofree char *first = text_time(series->first), *last = text_time(series->last);

    json_set_number(object, "count", series->count);
    json_set_text(object, "lastTimestamp", last);
    if (series->created)
        return object;
    json_set_text(object, "apiVersion", "v1");
    json_set_text(object, "kind", "Event");
    json_set_text(json_child(object, "metadata"), "name", series->name);
    json_set_text(json_child(object, "source"), "component", events->component);
    json_set_text(json_child(object, "source"), "host", events->host);
    json_set_text(object, "reportingComponent", events->component);
    json_set_text(object, "reportingInstance", events->host);
    json_set_text(object, "firstTimestamp", first);
    return object;
}

static gboolean send_next(void *data);

static void schedule(KubeEvents *events)
{
    gint64 now = g_get_monotonic_time();

    if (events->timer || events->sending || !events->unsent.head)
        return;
    events->allowance += (double)(now - events->allowance_at) * PER_SECOND / G_USEC_PER_SEC;
    events->allowance = MIN(events->allowance, BURST) - 1;
    events->allowance_at = now;
    unsigned delay_ms = events->allowance < 0 ? (unsigned)(-events->allowance * 1000 / PER_SECOND) : 0;

    if (events->failures)
        delay_ms += backoff_ms(events->failures, 500, 10000);
    events->timer = g_timeout_add(delay_ms, send_next, events);
}

static void on_reply(json_object *object G_GNUC_UNUSED, const GError *error, void *data)
{
    KubeEvents *events = data;
    EventSeries *series = g_steal_pointer(&events->sending);
    int status = error ? error->code : 200;
    /* An earlier attempt arrived after all, or the server has expired the Event. */
    bool mistaken = status == (series->created ? 404 : 409);
    bool away = status == 0 || status == 401 || status == 429 || status >= 500;

    events->call = NULL;
    events->failures = away ? events->failures + 1 : 0;
    series->created = mistaken ? !series->created : series->created || !error;
    if (error && !away && !mistaken)
        log_debug("the Event %s was refused: %s", series->name, error->message);
    move(series,
         away || mistaken || series->count != series->sent_count ? &events->unsent : &events->remembered);
    trim(events, &events->remembered, MAX_REMEMBERED);
    schedule(events);
}

static gboolean send_next(void *data)
{
    KubeEvents *events = data;
    EventSeries *series = events->unsent.head->data;
    g_autoptr(json_object) body = describe(events, series);
    KubeTarget target = { "/api/v1", "events", series->namespace ?: "default", series->name };

    move(series, NULL);
    series->sent_count = series->count;
    events->timer = 0;
    events->sending = series;
    events->call = kube_call_object(events->client, series->created ? KUBE_PATCH : KUBE_CREATE, &target, body,
                                    on_reply, events);
    return G_SOURCE_REMOVE;
}

void kube_events_emit(KubeEvents *events, const KubeEvent *event)
{
    g_autofree char *identity = identify(event);
    EventSeries *series = g_hash_table_lookup(events->all, identity);

    if (!series) {
        series = g_new(EventSeries, 1);
        *series = (EventSeries){
            .link.data = series,
            .identity = g_steal_pointer(&identity),
            .name = invent_name(event->name),
            .namespace = g_strdup(event->namespace),
            .first = g_get_real_time(),
        };
        g_hash_table_insert(events->all, series->identity, series);
    }
    series->count++;
    series->last = g_get_real_time();
    if (series != events->sending && series->queue != &events->unsent)
        move(series, &events->unsent);
    trim(events, &events->unsent, MAX_UNSENT);
    schedule(events);
}

KubeEvents *kube_events_new(KubeClient *client, const char *component, const char *host)
{
    KubeEvents *events = g_new(KubeEvents, 1);

    *events = (KubeEvents){
        .client = client,
        .component = g_strdup(component),
        .host = g_strdup(host),
        .all = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, series_free),
        .allowance = BURST,
        .allowance_at = g_get_monotonic_time(),
    };
    return events;
}

void kube_events_free(KubeEvents *events)
{
    if (!events)
        return;
    kube_call_cancel(events->call);
    g_clear_handle_id(&events->timer, g_source_remove);
    g_hash_table_unref(events->all);
    g_free(events->component);
    g_free(events->host);
    g_free(events);
}
