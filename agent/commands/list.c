/* Asks the running agent for its volumes or, if there is none, looks at the disks and records itself. */
#include "agent/agent.h"
#include "agent/commands/commands.h"
#include "agent/commands/list_tables.h"
#include "agent/commands/locate.h"

#include <stdio.h>

#define PATIENCE (15 * G_TIME_SPAN_SECOND)
#define PAUSE (50 * G_TIME_SPAN_MILLISECOND)

/* A tenant's disk can look blank, so without these the survey would call it free. */
static GPtrArray *ask_identities(const Location *location, GError **error)
{
    for (gint64 deadline = g_get_monotonic_time() + PATIENCE; g_get_monotonic_time() < deadline;
         g_usleep(PAUSE)) {
        g_autoptr(json_object) answer = location_ask(location, "identities", error);
        json_object *rows = json_at(answer, "identities");

        if (!answer)
            return NULL;
        if (!rows)
            continue;
        g_autoptr(GPtrArray) known = g_ptr_array_new_with_free_func((GDestroyNotify)identity_unref);

        for (size_t i = 0; i < json_length(rows); i++) {
            g_ptr_array_add(known, identity_from_json(json_object_array_get_idx(rows, i), error));
            if (!known->pdata[i])
                return NULL;
        }
        return g_steal_pointer(&known);
    }
    dw_fail(error, EAGAIN, "the agent does not know yet which disks are volumes; see its log");
    return NULL;
}

static void on_settled(void *settled)
{
    *(bool *)settled = true;
}

static json_object *look_alone(const Location *location, GPtrArray **ret_known, GError **error)
{
    bool settled = false;
    const ProvisionerOptions options = {
        .read_only = true,
        .state_dir = location->state_dir,
        .settled = on_settled,
        .data = &settled,
    };
    Provisioner *provisioner = provisioner_new(&options, location->settings, error);

    if (!provisioner)
        return NULL;
    while (!settled)
        g_main_context_iteration(NULL, TRUE);

    json_object *listing = requests_listing(provisioner, NULL);
    g_autofree char *unready = provisioner_unready(provisioner);

    csi_node_describe_records(location->settings, listing);
    json_set_flag(listing, "running", false);
    json_set_text(listing, "unready", unready);
    *ret_known = provisioner_identities(provisioner);
    provisioner_close(provisioner);
    return listing;
}

static int list(Location *location, bool all, bool as_json)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) known = NULL;
    g_autoptr(json_object) listing = location_ask(location, "list", &error);
    bool alone = !listing && error->code == ENOTCONN;

    if ((alone || all) && location_load_settings(location) != 0)
        return EXIT_USAGE;
    if (alone) {
        g_clear_error(&error);
        listing = look_alone(location, &known, &error);
    } else if (listing && all) {
        known = ask_identities(location, &error);
    }
    if (!error && all)
        json_set(listing, "disks", enrol_survey(location->settings, known, &error));
    if (error)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    if (as_json)
        (void)puts(json_format_pretty(listing));
    else
        list_print(listing);
    return command_flush("the list");
}

int command_list(int argc, char **argv)
{
    g_auto(Location) location = { 0 };
    gboolean all = FALSE, as_json = FALSE;
    const GOptionEntry flags[] = {
        LOCATION_FLAGS(location),
        { "all", 0, 0, G_OPTION_ARG_NONE, &all,
          "Also every disk of the host, and what the config would do with it", NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print JSON", NULL },
        G_OPTION_ENTRY_NULL,
    };

    if (command_parse(&argc, &argv, NULL, "Shows this node's volumes, and why any is not published.",
                      flags) != 0)
        return EXIT_USAGE;
    log_configure(LOG_LEVEL_ERROR, false);
    return location_resolve(&location) ?: list(&location, all, as_json);
}
