#include "provisioner/local/sources/luns/status.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/local/sources/luns/lun.h"

/* The API server drops an Event after an hour. */
#define REPEAT_USEC (30 * G_TIME_SPAN_MINUTE)

static const struct {
    const char *name, *event;
} states[LUN_STATE_COUNT] = {
    [LUN_PENDING] = { "pending" },
    [LUN_LINKED] = { "linked", "LunLinked" },
    [LUN_DEGRADED] = { "degraded", "LunDegraded" },
    [LUN_FAILED] = { "failed", "LunNotLinked" },
    [LUN_KEPT] = { "kept", "LunKept" },
    [LUN_LEAVING] = { "leaving", "LunLeaving" },
};

const char *lun_state_name(LunState state)
{
    return states[state].name;
}

static const char *reason_of(const GError *error, LunError otherwise)
{
    return lun_server_ops()->reason(error)
               ?: lun_error_name(error->domain == LUN_ERROR ? (LunError)error->code : otherwise);
}

const char *lun_server_reason(const LunServer *server)
{
    return server->problem ? reason_of(server->problem, LUN_ERROR_BAD_CONFIG) : NULL;
}

static const Session *find_broken_session(const Lun *lun)
{
    for (char **portal = lun->attachment ? lun->attachment->iscsi.portals : NULL; portal && *portal;
         portal++) {
        const Session *session = lun_session(lun, *portal);

        if (session && !session->up)
            return session;
    }
    return NULL;
}

static void set_problem(LunStatus *status, const char *reason, const char *message)
{
    status->reason = reason;
    status->message = text_printable(message);
}

static const GError *find_place_problem(const Lun *lun)
{
    const LunPlace *places[] = { lun_link_dir(lun), lun_state_dir(lun),
                                 lun->device ? NULL : &lun->set->sysfs };

    for (size_t i = 0; i < G_N_ELEMENTS(places); i++)
        if (places[i] && places[i]->problem)
            return places[i]->problem;
    return NULL;
}

/* The cause that is nearest to the root. */
static void find_problem(LunStatus *status, const Lun *lun)
{
    const LunServer *server = lun_server(lun);
    const Session *broken = lun->device ? find_broken_session(lun) : NULL;
    const GError *error = lun->refusal && lun_server_ops()->stops_logins(lun->refusal)
                              ? lun->refusal
                              : lun->problem ?: (broken ? NULL : lun->refusal);
    /* iscsid can get stuck for good on a portal that takes a connection and drops it at once. */
    g_autofree char *down =
        broken ? g_strdup_printf(
                     "the session at %s is down; if it stays so while the portal answers, restart iscsid",
                     broken->portal)
               : NULL;

    if (lun->desired && lun->desired->flaw)
        set_problem(status, lun_error_name(LUN_ERROR_BAD_CONFIG), lun->desired->flaw);
    else if (error)
        set_problem(status, reason_of(error, LUN_ERROR_FAILED), error->message);
    else if (down)
        set_problem(status, lun_error_name(LUN_ERROR_UNREACHABLE), down);
    else if (server && server->problem && !lun->attachment)
        set_problem(status, lun_server_reason(server), server->problem->message);
    else if ((error = find_place_problem(lun)))
        set_problem(status, reason_of(error, LUN_ERROR_FAILED), error->message);
}

static LunState state_of(const Lun *lun, bool troubled)
{
    if (lun->retiring && lun->use != ENTRY_USE_UNKNOWN)
        return lun_is_kept(lun) ? LUN_KEPT : LUN_LEAVING;
    if (lun->device)
        return troubled ? LUN_DEGRADED : LUN_LINKED;
    return troubled ? LUN_FAILED : LUN_PENDING;
}

static void find_drift(GPtrArray *drift, const Lun *lun)
{
    uint64_t size = lun->desired && !lun->desired->list->backend ? lun->desired->spec->size : 0;

    for (char **line = lun->export ? lun->export->drift : NULL; line && *line; line++)
        g_ptr_array_add(drift, g_strdup(*line));
    if (size && lun->facts.size && size != lun->facts.size) {
        g_autofree char *is = format_quantity(lun->facts.size), *wanted = format_quantity(size);

        g_ptr_array_add(drift, g_strdup_printf("its size is %s, and the config says %s", is, wanted));
    }
}

/* NULL for a LUN that is not to be shown. */
static LunStatus *status_new(const Lun *lun)
{
    /* While the labels are unknown, a list may well be another node's. */
    if (!lun->attachment && (!lun->desired || lun->desired->unsure))
        return NULL;
    LunStatus *status = g_new(LunStatus, 1);

    *status = (LunStatus){
        .lun = lun,
        .name = lun->name,
        .class = lun->attachment ? lun->attachment->class : lun->desired->class->name,
        .device = lun->device ? lun->device->node : NULL,
        .size = lun->device ? lun->device->size : lun->facts.size,
        .export = lun->export,
        .drift = g_ptr_array_new_with_free_func(g_free),
        .portals = g_array_new(FALSE, FALSE, sizeof(LunPortalStatus)),
    };
    find_problem(status, lun);
    status->state = state_of(lun, status->reason != NULL);
    find_drift(status->drift, lun);
    for (guint i = 0; lun->portals && i < lun->portals->len; i++) {
        const IscsiPortal *portal = lun->portals->pdata[i];
        const Session *session = lun_session(lun, portal->name);
        LunPortalStatus each = { portal, session, session || portal->answered || portal->error,
                                 session ? session->up : portal->answered };

        g_array_append_val(status->portals, each);
    }
    return status;
}

static void status_free(LunStatus *status)
{
    g_free(status->message);
    g_ptr_array_unref(status->drift);
    g_array_unref(status->portals);
    g_free(status);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LunStatus, status_free)

GPtrArray *luns_status(const Luns *luns)
{
    GPtrArray *all = g_ptr_array_new_with_free_func((GDestroyNotify)status_free);

    for (guint i = 0; i < luns->all->len; i++) {
        LunStatus *status = status_new(luns->all->pdata[i]);

        if (status)
            g_ptr_array_add(all, status);
    }
    return all;
}

const GPtrArray *luns_servers(const Luns *luns)
{
    return luns->servers;
}

/* NULL unless it is kept. */
static char *note_on(const Lun *lun)
{
    if (!lun_is_kept(lun))
        return NULL;
    return g_strdup_printf(
        "%s until its volume has been released and wiped; to let it go with its data, %sremove %s and run "
        "`diskwarden release " LUN_ENTRY_PREFIX "%s --forget`",
        lun->desired ? "its new settings wait" : "it is not in the config, but stays",
        lun->use == ENTRY_USE_CLAIMED ? "delete its PV, " : "", lun->attachment->host_path, lun->name);
}

static void describe_problem(json_object *row, const char *reason, const char *message)
{
    g_autofree char *printable = text_printable(message);

    json_set_text(json_child(row, "problem"), "reason", reason);
    json_set_text(json_child(row, "problem"), "message", printable);
}

static void describe_portal(json_object *row, const Lun *lun, const LunPortalStatus *status)
{
    const IscsiPortal *portal = status->portal;
    const Session *session = status->session;

    json_set_text(row, "portal", portal->name);
    if (status->tried)
        json_set_flag(row, "reachable", status->reachable);
    if (portal->error)
        describe_problem(row, reason_of(portal->error, LUN_ERROR_FAILED), portal->error->message);
    if (!session)
        return;
    const IscsiLogin *login = iscsi_login_find(&lun->attachment->iscsi, portal->name);
    json_object *about = json_child(row, "session");

    json_set_number(about, "id", session->id);
    json_set_flag(about, "up", session->up);
    json_set_flag(about, "ours",
                  iscsi_login_session(login, session->target, lun->set->sessions, lun->set->boot) == session);
}

static void describe_lun(json_object *row, const LunStatus *status)
{
    const Lun *lun = status->lun;
    const LunAttachment *attachment = lun->attachment;
    g_autofree char *note = note_on(lun);

    json_set_text(row, "name", status->name);
    json_set_text(row, "class", status->class);
    if (status->reason)
        describe_problem(row, status->reason, status->message);
    json_set_text(row, "state", states[status->state].name);
    json_set_text(row, "backendConfig", lun->desired ? lun->desired->list->backend : NULL);
    json_set_text(row, "target",
                  attachment     ? attachment->iscsi.target
                  : lun->export  ? lun->export->target
                  : lun->desired ? lun->desired->target
                                 : NULL);
    if (attachment) {
        json_set_number(row, "lun", attachment->iscsi.number);
        json_set_text(row, "naa", attachment->iscsi.naa);
        json_set_text(row, "path", attachment->host_path);
        json_set_flag(row, "multipath", attachment->iscsi.multipath);
    }
    json_set_text(row, "device", status->device);
    if (status->device || status->size)
        json_set_number(row, "size", status->size);
    if (lun->facts.size) {
        json_set_number(row, "blockSize", lun->facts.block_size);
        json_set_flag(row, "unmap", lun->facts.unmap);
    }
    if (lun->export)
        json_set_number(row, "used", lun->export->used);
    json_object *drift = json_list(row, "drift"), *paths = json_list(row, "paths");

    for (guint i = 0; i < status->drift->len; i++)
        json_append_text(drift, status->drift->pdata[i]);
    for (guint i = 0; i < status->portals->len; i++)
        describe_portal(json_append(paths), lun, &g_array_index(status->portals, LunPortalStatus, i));
    json_set_text(row, "note", note);
}

static void describe_server(json_object *row, const LunServer *server)
{
    g_autoptr(GArray) counters = lun_server_ops()->counters(server);

    json_set_text(row, "backendConfig", server->path);
    json_set_text(row, "address", server->address);
    json_set_text(row, "dataset", server->dataset);
    if (server->problem)
        describe_problem(row, lun_server_reason(server), server->problem->message);
    if (server->has_status) {
        json_set_text(row, "release", server->status.release);
        json_set_text(row, "api", server->status.api);
        json_set_flag(row, "iscsiRunning", server->status.iscsi_running);
        json_set_number(row, "available", server->status.available);
        json_set_number(row, "used", server->status.used);
    }
    json_object *calls = json_list(row, "calls");

    for (guint i = 0; i < counters->len; i++) {
        const LunServerCounter *counter = &g_array_index(counters, LunServerCounter, i);
        json_object *call = json_append(calls);

        json_set_text(call, "method", counter->method);
        json_set_number(call, "calls", counter->calls);
        json_set_number(call, "failures", counter->failures);
        json_set(call, "seconds", json_object_new_double(counter->seconds));
    }
}

void luns_describe(const Luns *luns, json_object *listing)
{
    g_autoptr(GPtrArray) all = luns_status(luns);

    for (guint i = 0; i < all->len; i++)
        describe_lun(json_append(json_list(listing, "luns")), all->pdata[i]);
    for (guint i = 0; i < luns->servers->len; i++)
        describe_server(json_append(json_list(listing, "truenas")), luns->servers->pdata[i]);
}

static char *sentence_for(const LunStatus *status)
{
    g_autofree char *note = note_on(status->lun);
    GString *text = g_string_new(NULL);

    g_string_printf(text, "LUN %s is %s", status->name,
                    status->state == LUN_FAILED ? "not linked" : states[status->state].name);
    if (status->state == LUN_LINKED)
        g_string_append_printf(text, ": %s leads to %s", status->lun->attachment->host_path, status->device);
    if (status->message || note)
        g_string_append_printf(text, ": %s", status->message ?: note);
    for (guint i = 0; i < status->drift->len; i++)
        g_string_append_printf(text, "; drift: %s", (const char *)status->drift->pdata[i]);
    return g_string_free(text, FALSE);
}

void lun_report(Lun *lun)
{
    const LunsOptions *options = &lun->set->options;
    g_autoptr(LunStatus) status = status_new(lun);

    if (!status || status->state == LUN_PENDING)
        return;
    g_autofree char *sentence = sentence_for(status);
    bool warning = status->reason || status->drift->len > 0;
    const char *reason = status->state == LUN_LINKED && warning ? "LunDrifted" : states[status->state].event;
    gint64 now = g_get_monotonic_time();

    if (!text_set(&lun->reported, sentence) && (!warning || now - lun->reported_at < REPEAT_USEC))
        return;
    lun->reported_at = now;
    log_write(warning ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, NULL, "%s", sentence);
    if (!options->client)
        return;
    lun->set->events = lun->set->events ?: kube_events_new(options->client, PACKAGE_NAME, options->node_name);
    /* The kubelet gives the name as the UID too, and `kubectl describe node` looks for that. */
    kube_events_emit(lun->set->events, &(KubeEvent){ "Node", options->node_name, options->node_name, warning,
                                                     reason, sentence });
}
