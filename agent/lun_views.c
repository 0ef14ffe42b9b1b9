#include "agent/lun_views.h"

#include "lib/base/table.h"
#include "lib/base/text.h"

#include <inttypes.h>
#include <stdio.h>

/* clang-format off */
static const Metric
    lun_count = { "diskwarden_luns", METRIC_GAUGE, "iSCSI LUNs of this node.", { "state" } },
    lun_up = { "diskwarden_lun_up", METRIC_GAUGE,
        "Whether the LUN is linked and one of its sessions is logged in.", { "lun", "class" } },
    lun_problem = { "diskwarden_lun_problem", METRIC_GAUGE, "1 for each LUN that has one.", { "lun", "reason" } },
    lun_size = { "diskwarden_lun_size_bytes", METRIC_GAUGE, "Size of the LUN.", { "lun" } },
    lun_used = { "diskwarden_lun_used_bytes", METRIC_GAUGE, "Pool space that the LUN takes on TrueNAS.", { "lun" } },
    lun_drift = { "diskwarden_lun_drifted_settings", METRIC_GAUGE,
        "Settings of the LUN that differ from the config.", { "lun" } },
    session_up = { "diskwarden_iscsi_session_up", METRIC_GAUGE,
        "Whether the LUN has a session at the portal that is logged in.", { "lun", "portal" } },
    portal_up = { "diskwarden_iscsi_portal_up", METRIC_GAUGE, "Whether the portal answers.", { "portal" } },
    nas_up = { "diskwarden_truenas_up", METRIC_GAUGE, "Whether the API can be used.", { "backend" } },
    nas_problem = { "diskwarden_truenas_problem", METRIC_GAUGE, "1 if it cannot.", { "backend", "reason" } },
    nas_info = { "diskwarden_truenas_info", METRIC_GAUGE, "Always 1.", { "backend", "release", "api" } },
    nas_service = { "diskwarden_truenas_iscsi_running", METRIC_GAUGE, "Whether its iSCSI service runs.", { "backend" } },
    pool_available = { "diskwarden_truenas_pool_available_bytes", METRIC_GAUGE,
        "Space left for the parent dataset.", { "backend", "dataset" } },
    pool_used = { "diskwarden_truenas_pool_used_bytes", METRIC_GAUGE,
        "Space that the parent dataset takes.", { "backend", "dataset" } },
    api_calls = { "diskwarden_truenas_api_calls_total", METRIC_COUNTER, "Calls to the API.", { "backend", "method" } },
    api_failures = { "diskwarden_truenas_api_failures_total", METRIC_COUNTER,
        "Calls to the API that failed.", { "backend", "method" } },
    api_seconds = { "diskwarden_truenas_api_seconds_total", METRIC_COUNTER,
        "Time that calls to the API took.", { "backend", "method" } };
/* clang-format on */

/* `portals` maps each portal to whether any LUN has found it reachable. */
static void add_lun(Registry *registry, const LunStatus *lun, json_object *portals)
{
    bool seen = false, up = false;

    for (guint i = 0; i < lun->portals->len; i++) {
        const LunPortalStatus *each = &g_array_index(lun->portals, LunPortalStatus, i);
        const char *portal = each->portal->name;

        seen |= each->session != NULL;
        up |= each->session && each->session->up;
        registry_add(registry, &session_up, each->session && each->session->up, lun->name, portal);
        if (each->tried)
            json_set_flag(portals, portal, json_flag(portals, portal) || each->reachable);
    }
    registry_add(registry, &lun_count, 1, lun_state_name(lun->state));
    /* The device may come through someone else's session at a portal that the config does not name. */
    registry_add(registry, &lun_up, lun->device && (seen ? up : !lun->reason), lun->name, lun->class);
    registry_add(registry, &lun_drift, lun->drift->len, lun->name);
    if (lun->reason)
        registry_add(registry, &lun_problem, 1, lun->name, lun->reason);
    if (lun->device || lun->size)
        registry_add(registry, &lun_size, (double)lun->size, lun->name);
    if (lun->export)
        registry_add(registry, &lun_used, (double)lun->export->used, lun->name);
}

static void add_server(Registry *registry, const LunServer *server)
{
    const char *backend = server->path;
    g_autoptr(GArray) counters = lun_server_ops()->counters(server);

    if (server->problem || server->has_status)
        registry_add(registry, &nas_up, !server->problem, backend);
    if (server->problem)
        registry_add(registry, &nas_problem, 1, backend, lun_server_reason(server));
    if (server->has_status) {
        registry_add(registry, &nas_info, 1, backend, server->status.release, server->status.api);
        registry_add(registry, &nas_service, server->status.iscsi_running, backend);
        registry_add(registry, &pool_available, (double)server->status.available, backend, server->dataset);
        registry_add(registry, &pool_used, (double)server->status.used, backend, server->dataset);
    }
    for (guint i = 0; i < counters->len; i++) {
        const LunServerCounter *counter = &g_array_index(counters, LunServerCounter, i);

        registry_add(registry, &api_calls, (double)counter->calls, backend, counter->method);
        registry_add(registry, &api_failures, (double)counter->failures, backend, counter->method);
        registry_add(registry, &api_seconds, counter->seconds, backend, counter->method);
    }
}

void luns_add_metrics(Registry *registry, const Luns *luns)
{
    g_autoptr(GPtrArray) all = luns_status(luns);
    const GPtrArray *servers = luns_servers(luns);
    g_autoptr(json_object) portals = json_object_new_object();

    for (LunState state = 0; all->len > 0 && state < LUN_STATE_COUNT; state++)
        registry_add(registry, &lun_count, 0, lun_state_name(state));
    for (guint i = 0; i < all->len; i++)
        add_lun(registry, all->pdata[i], portals);
    json_object_object_foreach (portals, portal, reachable)
        registry_add(registry, &portal_up, json_as_flag(reachable), portal);
    for (guint i = 0; i < servers->len; i++)
        add_server(registry, servers->pdata[i]);
}

static char *portals_of(json_object *paths)
{
    GString *text = g_string_new(json_length(paths) ? "" : "-");

    json_each (path, paths) {
        const char *state =
            json_at(path, "reachable") && !json_flag(path, "reachable") ? "unreachable" : "no-session";

        if (json_at(path, "session"))
            state = json_flag(path, "session", "up") ? "up" : "reconnecting";
        g_string_append_printf(text, "%s%s=%s", text->len ? "," : "", json_text(path, "portal") ?: "", state);
    }
    return g_string_free(text, FALSE);
}

static void print_remark(const char *name, const char *kind, const char *remark)
{
    if (!remark)
        return;
    (void)putchar('\n');
    print_line("%s: %s%s", name ?: "", kind, remark);
}

static void print_luns(json_object *luns)
{
    g_autoptr(Table) table =
        table_new("LUN", "DEVICE", "SIZE", "CLASS", "STATE", "TARGET", "SESSIONS", "WHY");

    json_each (row, luns) {
        g_autofree char *size = json_size_text(row, "size");
        g_autofree char *portals = portals_of(json_at(row, "paths"));
        const char *why = json_text(row, "problem", "reason")
                              ?: json_length(json_at(row, "drift")) ? "drift"
                                                                    : NULL;

        table_add(table, json_text(row, "name"), json_text(row, "device"), size, json_text(row, "class"),
                  json_text(row, "state"), json_text(row, "target"), portals, why);
    }
    (void)putchar('\n');
    table_print(table);
    json_each (row, luns) {
        print_remark(json_text(row, "name"), "", json_text(row, "problem", "message"));
        print_remark(json_text(row, "name"), "", json_text(row, "note"));
        json_each (item, json_at(row, "drift"))
            print_remark(json_text(row, "name"), "drift: ", json_as_text(item));
    }
}

static char *count_calls(json_object *calls)
{
    uint64_t total = 0, failed = 0;

    json_each (call, calls) {
        total += json_number(call, "calls");
        failed += json_number(call, "failures");
    }
    return g_strdup_printf("%" PRIu64 "/%" PRIu64, total, failed);
}

static void print_servers(json_object *servers)
{
    g_autoptr(Table) table =
        table_new("TRUENAS", "RELEASE", "API", "DATASET", "USED", "AVAILABLE", "CALLS/FAILED", "WHY");

    json_each (row, servers) {
        g_autofree char *used = json_size_text(row, "used");
        g_autofree char *available = json_size_text(row, "available");
        g_autofree char *calls = count_calls(json_at(row, "calls"));

        table_add(table, json_text(row, "address"), json_text(row, "release"), json_text(row, "api"),
                  json_text(row, "dataset"), used, available, calls, json_text(row, "problem", "reason"));
    }
    (void)putchar('\n');
    table_print(table);
    json_each (row, servers)
        print_remark(json_text(row, "backendConfig"), "", json_text(row, "problem", "message"));
}

void luns_print(json_object *listing)
{
    if (json_at(listing, "luns"))
        print_luns(json_at(listing, "luns"));
    if (json_at(listing, "truenas"))
        print_servers(json_at(listing, "truenas"));
}
