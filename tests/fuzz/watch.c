/* What an API server sends: the framing of watches and lists, their events, and PVs. */
#include "lib/kube/watch.h"
#include "lib/kube/call.h"
#include "lib/kube/split.h"
#include "provisioner/control/lost/removal.h"
#include "provisioner/local/job.h"
#include "provisioner/local/pv.h"
#include "tests/fuzz/fuzz.h"

#define NODE "node-1"
/* Above the longest back-off, and below the wait for a bookmark. */
#define HOUR_MS (3600 * 1000)

static bool read_pv(json_object *object)
{
    g_autoptr(Pv) pv = pv_parse(object, &(Node){ NODE, .hostname = "host-1" });

    if (!pv)
        return false;
    const char *maker = json_text(object, "metadata", "annotations", PV_PROVISIONER_ANNOTATION);
    g_autofree char *claim = claim_format(&pv->claim);

    require(pv->name && pv->uid && pv->path[0] == '/' && !strstr(pv->path, "/../"));
    require(!pv->owned || g_str_has_prefix(maker, PV_PROVISIONER_PREFIX NODE));
    require(!claim == !pv->claim.name);
    /* The one state that leads to a wipe. */
    if (pv->state == PV_RELEASED) {
        require(pv->owned && pv->claim.uid && *pv->claim.uid);
        require_text(json_text(object, "spec", "persistentVolumeReclaimPolicy"), "Delete");
        require(pv->identity || !json_text(object, "metadata", "annotations", PV_VOLUME_ANNOTATION));
    }
    return true;
}

/* node-cleanup must never take a PV for lost while one of its homes is there. */
static void read_affinity(json_object *pv)
{
    bool open;
    g_autoptr(GPtrArray) homes = reach_homes(pv, &open);

    for (guint i = 0; i < homes->len; i++)
        require(reach_from(pv, homes->pdata[i], NULL));
    (void)reach_from(pv, NODE, json_at(pv, "metadata", "labels"));
}

static bool fuzz_pod(const char *text, size_t length)
{
    g_autoptr(json_object) pod = json_parse(text, length, NULL);
    g_autofree char *problem = job_pod_problem(pod), *printable = text_printable(problem ?: "");

    require_text(printable, problem ?: "");
    return problem;
}

static bool fuzz_pv(const char *text, size_t length)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) object = json_parse(text, length, &error);

    read_affinity(object);
    return succeeded(object, &error) && read_pv(object);
}

/* The objects, then what surrounded them or an error's message. */
static json_object *split_stream(KubeSplitMode mode, const char *text, size_t length, unsigned pieces)
{
    g_autoptr(KubeSplit) split = kube_split_new(mode);
    g_autoptr(GError) error = NULL;
    json_object *outcome = json_object_new_object(), *items = json_list(outcome, "items"), *object = NULL;
    int result = 0;

    for (size_t at = 0, size; at < length && result >= 0; at += size) {
        size_t left = size = fuzz_piece(&pieces, length - at);
        g_autofree char *piece = fuzz_exact(text + at, size);
        const char *bytes = piece;

        while ((result = kube_split_next(split, &bytes, &left, &object, &error)) > 0)
            json_object_array_add(items, g_steal_pointer(&object));
        require(bytes + left == piece + size && (result < 0 || left == 0));
    }
    if (result == 0)
        result = kube_split_end(split, &object, &error);
    json_set(outcome, "rest", object);
    json_set_text(outcome, "error", error ? error->message : NULL);
    (void)succeeded(result == 0, &error);
    return outcome;
}

static json_object *split_every_way(KubeSplitMode mode, const char *text, size_t length)
{
    json_object *whole = split_stream(mode, text, length, 0);
    g_autoptr(json_object) cut = split_stream(mode, text, length, 1 + length % 2 * length);

    require_text(json_format(whole), json_format(cut));
    return whole;
}

static bool fuzz_events(const char *text, size_t length)
{
    g_autoptr(json_object) outcome = split_every_way(KUBE_SPLIT_EVENTS, text, length);
    g_autoptr(json_object) alone = json_parse(text, length, NULL);

    if (json_at(outcome, "error"))
        return false;
    if (alone) {
        require(json_length(json_at(outcome, "items")) == 1);
        require_text(json_format(json_object_array_get_idx(json_at(outcome, "items"), 0)),
                     json_format(alone));
    }
    return true;
}

/* No item that json-c finds in the whole text is lost: its PV would count as deleted. */
static bool fuzz_list(const char *text, size_t length)
{
    g_autoptr(json_object) outcome = split_every_way(KUBE_SPLIT_ITEMS, text, length);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) whole = json_parse(text, length, &error);

    if (json_at(outcome, "error"))
        return false;
    /* An item may nest as deeply by itself as the whole may. */
    require(whole || error->code == EMSGSIZE);
    if (json_length(json_at(whole, "items")) > 0)
        require_text(json_format(json_at(outcome, "items")), json_format(json_at(whole, "items")));
    return true;
}

/* The linker puts the following in place of the client's transport, and of the waits between requests. */

struct KubeCall {
    KubeCallHandlers handlers;
    void *data;
};

static KubeCall *open_call;
static GString *story;

KubeCall *__wrap_kube_call_start(KubeClient *client, const KubeRequest *request,
                                 const KubeCallHandlers *handlers, void *data);
void __wrap_kube_call_cancel(KubeCall *call);
KubeTiming *__wrap_kube_client_timing(KubeClient *client);
guint __wrap_g_timeout_add(guint ms, GSourceFunc function, void *data);

KubeCall *__wrap_kube_call_start(KubeClient *client G_GNUC_UNUSED, const KubeRequest *request,
                                 const KubeCallHandlers *handlers, void *data)
{
    g_autoptr(GString) path = request->path;

    /* Versions and tokens are the server's text, and stay within their parameter. */
    require(!open_call && path->str[strspn(path->str, G_CSET_a_2_z G_CSET_A_2_Z "0123456789/?&=%-._~")] == 0);
    g_string_append_printf(story, "request %s\n", path->str);
    open_call = g_memdup2(&(KubeCall){ *handlers, data }, sizeof(KubeCall));
    return open_call;
}

void __wrap_kube_call_cancel(KubeCall *call)
{
    require(!call || call == open_call);
    if (call)
        g_clear_pointer(&open_call, g_free);
}

KubeTiming *__wrap_kube_client_timing(KubeClient *client G_GNUC_UNUSED)
{
    static KubeTiming timing = { HOUR_MS, HOUR_MS, HOUR_MS, HOUR_MS };

    return &timing;
}

guint __wrap_g_timeout_add(guint ms, GSourceFunc function, void *data)
{
    return g_timeout_add_full(G_PRIORITY_DEFAULT, ms < HOUR_MS ? 0 : ms, function, data, NULL);
}

typedef struct {
    bool listing, synced;
} Owner;

static void tell(const char *what, json_object *object)
{
    g_string_append_printf(story, "%s %d %s\n", what, read_pv(object), json_format(object));
}

static void on_changed(json_object *object, void *data)
{
    require(!((Owner *)data)->listing && json_text(object, "metadata", "resourceVersion"));
    tell("changed", object);
}

static void on_deleted(json_object *object, void *data)
{
    require(!((Owner *)data)->listing && json_text(object, "metadata", "resourceVersion"));
    tell("deleted", object);
}

static void on_listing(void *data)
{
    require(!((Owner *)data)->listing);
    ((Owner *)data)->listing = true;
}

static void on_listed(json_object *object, void *data)
{
    require(((Owner *)data)->listing);
    tell("listed", object);
}

static void on_synced(void *data)
{
    require(((Owner *)data)->listing);
    *(Owner *)data = (Owner){ .synced = true };
    g_string_append(story, "synced\n");
}

static void on_failed(const GError *error, void *data)
{
    g_autofree char *printable = text_printable(error->message);

    require(error->domain == KUBE_ERROR);
    require_text(printable, error->message);
    *(Owner *)data = (Owner){ 0 };
    g_string_append_printf(story, "failed %s\n", error->message);
}

static void answer(const char *text, size_t length, unsigned *pieces)
{
    /* A watch never gives up. */
    while (!open_call)
        require(g_main_context_iteration(NULL, FALSE));
    for (size_t at = 0, size; at < length && open_call; at += size) {
        size = fuzz_piece(pieces, length - at);
        g_autofree char *piece = fuzz_exact(text + at, size);

        open_call->handlers.received(piece, size, open_call->data);
    }
    g_autofree KubeCall *call = g_steal_pointer(&open_call);

    if (call)
        call->handlers.done(NULL, NULL, call->data);
}

static GString *follow(const char *text, size_t length, unsigned pieces, Owner *owner)
{
    static const KubeTarget target = { "/api/v1", "persistentvolumes" };
    static const KubeWatchHandlers handlers = { on_changed, on_deleted, on_listing,
                                                on_listed,  on_synced,  on_failed };

    story = g_string_new(NULL);
    KubeWatch *watch = kube_watch_new(NULL, &target, NULL, &handlers, owner);

    for (const char *end = text + length, *stop; text < end; text = stop + 1) {
        stop = memchr(text, '\f', (size_t)(end - text)) ?: end;
        answer(text, (size_t)(stop - text), &pieces);
    }
    kube_watch_free(watch);
    require(!open_call && !g_main_context_pending(NULL));
    return g_steal_pointer(&story);
}

/* The answers to a watch's requests, with a form feed between them. */
static bool fuzz_session(const char *text, size_t length)
{
    Owner first = { 0 }, second = { 0 };
    g_autoptr(GString) whole = follow(text, length, 0, &first);
    g_autoptr(GString) cut = follow(text, length, 2 + length, &second);

    require_text(whole->str, cut->str);
    return first.synced;
}

const char fuzz_target[] = "watch";
const FuzzPart fuzz_parts[] = {
    { "pv", fuzz_pv },     { "pod", fuzz_pod },         { "events", fuzz_events },
    { "list", fuzz_list }, { "session", fuzz_session }, { 0 },
};
