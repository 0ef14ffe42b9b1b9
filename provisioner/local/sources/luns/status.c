/* A LUN's state and its cause, as `list`, the metrics, the log and Events give them. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

/* The API server drops an Event after an hour. */
#define REPEAT_USEC (30 * G_TIME_SPAN_MINUTE)

static void set_problem(json_object *status, const char *reason, const char *message)
{
    g_autofree char *printable = text_printable(message);

    json_set_text(json_child(status, "problem"), "reason", reason);
    json_set_text(json_child(status, "problem"), "message", printable);
}

static void set_error(json_object *status, const GError *error, LunError otherwise)
{
    g_autofree char *reason =
        error->domain == TRUENAS_ERROR
            ? g_strconcat("truenas_", truenas_error_name(error->code), NULL)
            : g_strdup(lun_error_name(error->domain == LUN_ERROR ? (LunError)error->code : otherwise));

    set_problem(status, reason, error->message);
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

/* iscsid can get stuck for good on a portal that takes a connection and drops it at once. */
static void set_broken(json_object *status, const Session *session)
{
    g_autofree char *text =
        g_strdup_printf("the session at %s is down; if it stays so while the portal answers, restart iscsid",
                        session->portal);

    set_problem(status, lun_error_name(LUN_ERROR_UNREACHABLE), text);
}

/* The cause that is nearest to the root. */
static void add_problem(json_object *status, const Lun *lun)
{
    const Luns *luns = lun->owner;
    const Nas *nas = lun_nas(lun);
    const Session *broken = find_broken_session(lun);

    if (lun->wish && lun->wish->flaw)
        set_problem(status, lun_error_name(LUN_ERROR_BAD_CONFIG), lun->wish->flaw);
    else if (g_error_matches(lun->refusal, TRUENAS_ERROR, TRUENAS_ERROR_SERVICE_OFF))
        set_error(status, lun->refusal, LUN_ERROR_FAILED);
    else if (lun->problem)
        set_error(status, lun->problem, LUN_ERROR_FAILED);
    else if (broken && lun->device)
        set_broken(status, broken);
    else if (lun->refusal)
        set_error(status, lun->refusal, LUN_ERROR_FAILED);
    else if (nas && nas->problem && !lun->attachment)
        set_error(status, nas->problem, LUN_ERROR_BAD_CONFIG);
    else if (luns->look_problem && !lun->device)
        set_problem(status, lun_error_name(LUN_ERROR_FAILED), luns->look_problem);
}

static const char *state_of(const Lun *lun, bool troubled)
{
    if (lun->retiring && lun->tenancy != TENANCY_UNKNOWN)
        return lun_is_kept(lun) ? "kept" : "leaving";
    if (lun->device)
        return troubled ? "degraded" : "linked";
    return troubled ? "failed" : "pending";
}

static void add_drift(json_object *status, const Lun *lun)
{
    json_object *drift = json_list(status, "drift");

    for (char **line = lun->volume ? lun->volume->drift : NULL; line && *line; line++)
        json_append_text(drift, *line);
    if (lun->wish && !lun->wish->list->backend && lun->wish->spec->size && lun->facts.size &&
        lun->wish->spec->size != lun->facts.size) {
        g_autofree char *is = format_quantity(lun->facts.size),
                        *wanted = format_quantity(lun->wish->spec->size);
        g_autofree char *line = g_strdup_printf("its size is %s, and the config says %s", is, wanted);

        json_append_text(drift, line);
    }
}

static void add_path(json_object *row, const Lun *lun, const IscsiPortal *portal)
{
    const Luns *luns = lun->owner;
    const Session *session = lun_session(lun, portal->name);

    json_set_text(row, "portal", portal->name);
    if (session || portal->answered || portal->error)
        json_set_flag(row, "reachable", session ? session->up : portal->answered);
    if (portal->error)
        set_error(row, portal->error, LUN_ERROR_FAILED);
    if (!session)
        return;
    const IscsiLogin *login = iscsi_login_find(&lun->attachment->iscsi, portal->name);
    json_object *about = json_child(row, "session");

    json_set_number(about, "id", session->id);
    json_set_flag(about, "up", session->up);
    json_set_flag(about, "ours",
                  iscsi_login_session(login, session->target, luns->sessions, luns->boot) == session);
}

static void add_note(json_object *status, const Lun *lun)
{
    g_autofree char *note = g_strdup_printf(
        "%s until its volume has been released and wiped; to let it go with its data, %sremove %s and run "
        "`diskwarden release " LUN_ENTRY_PREFIX "%s --forget`",
        lun->wish ? "its new settings wait" : "it is not in the config, but stays",
        lun->tenancy == TENANCY_CLAIMED ? "delete its PV, " : "", lun->attachment->host_path, lun->name);

    json_set_text(status, "note", note);
}

static json_object *lun_status(const Lun *lun)
{
    json_object *status = json_object_new_object();
    const LunAttachment *attachment = lun->attachment;
    const Wish *wish = lun->wish;

    json_set_text(status, "name", lun->name);
    json_set_text(status, "class", attachment ? attachment->class : wish->class->name);
    add_problem(status, lun);
    json_set_text(status, "state", state_of(lun, json_at(status, "problem") != NULL));
    json_set_text(status, "backendConfig", wish ? wish->list->backend : NULL);
    json_set_text(status, "target",
                  attachment    ? attachment->iscsi.target
                  : lun->volume ? lun->volume->iqn
                                : wish->target);
    if (attachment) {
        json_set_number(status, "lun", attachment->iscsi.number);
        json_set_text(status, "naa", attachment->iscsi.naa);
        json_set_text(status, "path", attachment->host_path);
        json_set_flag(status, "multipath", attachment->iscsi.multipath);
    }
    json_set_text(status, "device", lun->device ? lun->device->node : NULL);
    if (lun->device || lun->facts.size)
        json_set_number(status, "size", lun->device ? lun->device->size : lun->facts.size);
    if (lun->facts.size) {
        json_set_number(status, "blockSize", lun->facts.block_size);
        json_set_flag(status, "unmap", lun->facts.unmap);
    }
    if (lun->volume)
        json_set_number(status, "used", lun->volume->used);
    add_drift(status, lun);
    json_object *paths = json_list(status, "paths");

    for (guint i = 0; lun->portals && i < lun->portals->len; i++)
        add_path(json_append(paths), lun, lun->portals->pdata[i]);
    if (lun_is_kept(lun))
        add_note(status, lun);
    return status;
}

/* While the labels are unknown, a list may well be another node's. */
static bool is_shown(const Lun *lun)
{
    return lun->attachment || (lun->wish && !lun->wish->unsure);
}

static char *sentence_for(json_object *status)
{
    const char *state = json_text(status, "state"), *problem = json_text(status, "problem", "message");
    GString *text = g_string_new(NULL);

    g_string_printf(text, "LUN %s is %s", json_text(status, "name"),
                    text_equal(state, "failed") ? "not linked" : state);
    if (text_equal(state, "linked"))
        g_string_append_printf(text, ": %s leads to %s", json_text(status, "path"),
                               json_text(status, "device"));
    if (problem || json_text(status, "note"))
        g_string_append_printf(text, ": %s", problem ?: json_text(status, "note"));
    json_each (item, json_at(status, "drift"))
        g_string_append_printf(text, "; drift: %s", json_as_text(item));
    return g_string_free(text, FALSE);
}

static const char *event_reason(json_object *status)
{
    static const char *const reasons[][2] = {
        { "failed", "LunNotLinked" },
        { "degraded", "LunDegraded" },
        { "kept", "LunKept" },
        { "leaving", "LunLeaving" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(reasons); i++)
        if (text_equal(json_text(status, "state"), reasons[i][0]))
            return reasons[i][1];
    return json_length(json_at(status, "drift")) ? "LunDrifted" : "LunLinked";
}

void lun_tell(Lun *lun)
{
    Luns *luns = lun->owner;
    g_autoptr(json_object) status = is_shown(lun) ? lun_status(lun) : NULL;

    if (!status || text_equal(json_text(status, "state"), "pending"))
        return;
    g_autofree char *sentence = sentence_for(status);
    bool warning = json_at(status, "problem") || json_length(json_at(status, "drift"));
    gint64 now = g_get_monotonic_time();

    if (!text_set(&lun->told, sentence) && (!warning || now - lun->told_at < REPEAT_USEC))
        return;
    lun->told_at = now;
    log_write(warning ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, NULL, "%s", sentence);
    if (!luns->options.client)
        return;
    const char *node = luns->options.node_name;

    luns->events = luns->events ?: kube_events_new(luns->options.client, PACKAGE_NAME, node);
    /* The kubelet gives the name as the UID too, and `kubectl describe node` looks for that. */
    kube_events_emit(luns->events,
                     &(KubeEvent){ "Node", node, node, warning, event_reason(status), sentence });
}

static gboolean describe_server(void *path, void *value, void *listing)
{
    const Nas *nas = value;
    json_object *row = json_append(json_list(listing, "truenas"));
    g_autoptr(GArray) counters = nas->client ? truenas_client_counters(nas->client) : NULL;

    json_set_text(row, "backendConfig", path);
    json_set_text(row, "address", nas->config ? nas->config->address : NULL);
    json_set_text(row, "dataset", nas->config ? nas->config->parent : NULL);
    if (nas->problem)
        set_error(row, nas->problem, LUN_ERROR_BAD_CONFIG);
    if (nas->has_status) {
        json_set_text(row, "release", nas->status.release);
        json_set_text(row, "api", nas->status.api);
        json_set_flag(row, "iscsiRunning", nas->status.iscsi_running);
        json_set_number(row, "available", nas->status.available);
        json_set_number(row, "used", nas->status.used);
    }
    json_object *calls = json_list(row, "calls");

    for (guint i = 0; counters && i < counters->len; i++) {
        const TruenasCounter *counter = &g_array_index(counters, TruenasCounter, i);
        json_object *call = json_append(calls);

        json_set_text(call, "method", counter->method);
        json_set_number(call, "calls", counter->calls);
        json_set_number(call, "failures", counter->failures);
        json_set(call, "seconds", json_object_new_double(counter->seconds));
    }
    return FALSE;
}

void luns_describe(const Luns *luns, json_object *listing)
{
    g_autoptr(GPtrArray) all = luns_list(luns);

    for (guint i = 0; i < all->len; i++)
        if (is_shown(all->pdata[i]))
            (void)json_object_array_add(json_list(listing, "luns"), lun_status(all->pdata[i]));
    g_tree_foreach(luns->servers, describe_server, listing);
}
