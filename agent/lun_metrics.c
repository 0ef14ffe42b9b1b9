#include "agent/lun_views.h"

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
    calls = { "diskwarden_truenas_api_calls_total", METRIC_COUNTER, "Calls to the API.", { "backend", "method" } },
    failures = { "diskwarden_truenas_api_failures_total", METRIC_COUNTER,
        "Calls to the API that failed.", { "backend", "method" } },
    seconds = { "diskwarden_truenas_api_seconds_total", METRIC_COUNTER,
        "Time that calls to the API took.", { "backend", "method" } };
/* clang-format on */

/* `portals` maps each portal to whether any LUN has found it reachable. */
static void add_lun(Registry *registry, json_object *lun, json_object *portals)
{
    const char *name = json_text(lun, "name");
    json_object *paths = json_at(lun, "paths");
    bool seen = false, up = false;

    json_each (path, paths) {
        const char *portal = json_text(path, "portal");

        seen |= json_at(path, "session") != NULL;
        up |= json_flag(path, "session", "up");
        registry_add(registry, &session_up, json_flag(path, "session", "up"), name, portal);
        if (json_at(path, "reachable"))
            json_set_flag(portals, portal, json_flag(portals, portal) || json_flag(path, "reachable"));
    }
    registry_add(registry, &lun_count, 1, json_text(lun, "state"));
    /* The device may come through someone else's session at a portal that the config does not name. */
    registry_add(registry, &lun_up, json_text(lun, "device") && (seen ? up : !json_at(lun, "problem")), name,
                 json_text(lun, "class"));
    registry_add(registry, &lun_drift, (double)json_length(json_at(lun, "drift")), name);
    if (json_at(lun, "problem"))
        registry_add(registry, &lun_problem, 1, name, json_text(lun, "problem", "reason"));
    if (json_at(lun, "size"))
        registry_add(registry, &lun_size, (double)json_number(lun, "size"), name);
    if (json_at(lun, "used"))
        registry_add(registry, &lun_used, (double)json_number(lun, "used"), name);
}

static void add_server(Registry *registry, json_object *nas)
{
    const char *backend = json_text(nas, "backendConfig"), *dataset = json_text(nas, "dataset");

    if (json_at(nas, "problem") || json_at(nas, "release"))
        registry_add(registry, &nas_up, !json_at(nas, "problem"), backend);
    if (json_at(nas, "problem"))
        registry_add(registry, &nas_problem, 1, backend, json_text(nas, "problem", "reason"));
    if (json_at(nas, "release")) {
        registry_add(registry, &nas_info, 1, backend, json_text(nas, "release"), json_text(nas, "api"));
        registry_add(registry, &nas_service, json_flag(nas, "iscsiRunning"), backend);
        registry_add(registry, &pool_available, (double)json_number(nas, "available"), backend, dataset);
        registry_add(registry, &pool_used, (double)json_number(nas, "used"), backend, dataset);
    }
    json_each (call, json_at(nas, "calls")) {
        const char *method = json_text(call, "method");

        registry_add(registry, &calls, (double)json_number(call, "calls"), backend, method);
        registry_add(registry, &failures, (double)json_number(call, "failures"), backend, method);
        registry_add(registry, &seconds, json_object_get_double(json_at(call, "seconds")), backend, method);
    }
}

void luns_add_metrics(Registry *registry, json_object *listing)
{
    static const char *const states[] = { "pending", "linked", "degraded", "failed", "kept", "leaving" };
    json_object *luns = json_at(listing, "luns"), *servers = json_at(listing, "truenas");
    g_autoptr(json_object) portals = json_object_new_object();

    for (size_t i = 0; luns && i < G_N_ELEMENTS(states); i++)
        registry_add(registry, &lun_count, 0, states[i]);
    json_each (lun, luns)
        add_lun(registry, lun, portals);
    json_object_object_foreach (portals, portal, reachable)
        registry_add(registry, &portal_up, json_as_flag(reachable), portal);
    json_each (server, servers)
        add_server(registry, server);
}
