/* Asks the running agent for its volumes or, if there is none, looks at the disks and records itself. */
#include "agent/commands/client.h"
#include "agent/commands/commands.h"
#include "agent/lun_views.h"
#include "agent/pools/views.h"
#include "agent/requests.h"
#include "cleaner/rate.h"
#include "lib/base/table.h"
#include "lib/base/text.h"
#include "provisioner/local/sources/selectors/survey.h"

#include <stdio.h>

#define PATIENCE (15 * G_TIME_SPAN_SECOND)
#define PAUSE (50 * G_TIME_SPAN_MILLISECOND)

static char *health_of(json_object *health)
{
    if (!health)
        return NULL;
    GString *text = g_string_new(json_at(health, "failing")      ? "failing"
                                 : json_flag(health, "readOnly") ? "ro"
                                                                 : "ok");

    if (json_number(health, "ioErrors"))
        g_string_append_printf(text, ",errors=%" G_GUINT64_FORMAT, json_number(health, "ioErrors"));
    if (json_at(health, "wearPercent"))
        g_string_append_printf(text, ",wear=%" G_GUINT64_FORMAT "%%,spare=%" G_GUINT64_FORMAT "%%",
                               json_number(health, "wearPercent"), json_number(health, "sparePercent"));
    return g_string_free(text, FALSE);
}

static char *note_of(json_object *volume)
{
    uint64_t total = json_number(volume, "wipe", "total");
    const char *phase = json_text(volume, "wipe", "phase");
    const char *reason = json_text(volume, "hold", "reason");

    if (!phase || (reason && !text_equal(json_text(volume, "state"), "wiping")))
        return g_strdup(reason ?: json_flag(volume, "waitingForSlot") ? "waiting for a wipe slot" : NULL);
    GString *note = g_string_new(phase);
    g_autofree char *left = wipe_duration_text(MAX(json_number(volume, "wipe", "secondsLeft"), 1));

    if (total)
        g_string_append_printf(note, " %.0f%%",
                               100.0 * (double)json_number(volume, "wipe", "done") / (double)total);
    if (json_at(volume, "wipe", "secondsLeft"))
        g_string_append_printf(note, ", about %s left", left);
    return g_string_free(note, FALSE);
}

static void print_forecasts(json_object *volumes)
{
    g_autoptr(Table) table = table_new("NEXT-WIPE", "METHOD", "BY", "TAKES");
    bool any = false;

    json_each (row, volumes) {
        json_object *forecast = json_at(row, "wipeForecast");

        if (!forecast)
            continue;
        g_autofree char *time = wipe_duration_text(json_number(forecast, "seconds"));
        g_autofree char *takes = json_at(forecast, "seconds") ? g_strconcat("about ", time, NULL) : NULL;

        any = true;
        table_add(table, json_text(row, "entry"), json_text(forecast, "method"),
                  json_text(forecast, "mechanism"), takes ?: "unknown");
    }
    if (any) {
        (void)putchar('\n');
        table_print(table);
    }
}

static void print_volumes(json_object *volumes)
{
    g_autoptr(Table) table =
        table_new("ENTRY", "DEVICE", "SIZE", "MODEL", "HEALTH", "CLASS", "STATE", "PV", "CLAIM", "WHY");

    json_each (row, volumes) {
        g_autofree char *size = json_size_text(row, "size");
        g_autofree char *health = health_of(json_at(row, "health"));
        g_autofree char *note = note_of(row);

        table_add(table, json_text(row, "entry"), json_text(row, "device"), size, json_text(row, "model"),
                  health, json_text(row, "class"), json_text(row, "state"), json_text(row, "pv"),
                  json_text(row, "claim"), note);
    }
    table_print(table);
    print_forecasts(volumes);
    json_each (row, volumes) {
        if (!json_at(row, "hold"))
            continue;
        (void)putchar('\n');
        print_line("%s: %s.", json_text(row, "entry") ?: "", json_text(row, "hold", "message") ?: "");
        print_line("  To end this: %s.", json_text(row, "hold", "remedy") ?: "");
    }
}

static void print_csi(json_object *drivers)
{
    g_autoptr(Table) driver_table = table_new("CSI-DRIVER", "BACKEND", "STATE", "NODE-ID", "WHY");
    g_autoptr(Table) volume_table = table_new("CSI-VOLUME", "DRIVER", "DEVICE", "LUKS", "PATHS", "TROUBLE");
    size_t volumes = 0;

    json_each (driver, drivers) {
        table_add(driver_table, json_text(driver, "name"), json_text(driver, "backend"),
                  json_text(driver, "state"), json_text(driver, "nodeId"), json_text(driver, "problem"));
        json_each (row, json_at(driver, "volumes")) {
            g_autofree char *paths = g_strdup_printf("%zu", json_length(json_at(row, "paths")));

            volumes++;
            table_add(volume_table, json_text(row, "handle"), json_text(driver, "name"),
                      json_text(row, "device"), json_flag(row, "encrypted") ? "yes" : "no", paths,
                      json_text(row, "trouble"));
        }
    }
    if (drivers) {
        (void)putchar('\n');
        table_print(driver_table);
    }
    if (volumes) {
        (void)putchar('\n');
        table_print(volume_table);
    }
}

static void print_disks(json_object *disks)
{
    g_autoptr(Table) table =
        table_new("DISK", "SIZE", "MODEL", "SERIAL", "TRANSPORT", "VERDICT", "CLASS", "WHY");

    json_each (row, disks) {
        g_autofree char *size = json_size_text(row, "size");

        table_add(table, json_text(row, "device"), size, json_text(row, "model"), json_text(row, "serial"),
                  json_text(row, "transport"), json_text(row, "verdict"),
                  json_text(row, "class") ?: json_text(row, "pool"), json_text(row, "reason"));
    }
    (void)putchar('\n');
    table_print(table);
}

static void print_listing(json_object *listing)
{
    print_volumes(json_at(listing, "volumes"));
    luns_print(listing);
    pools_print(json_at(listing, "pools"));
    print_csi(json_at(listing, "csiDrivers"));
    if (json_at(listing, "disks"))
        print_disks(json_at(listing, "disks"));
    if (!json_flag(listing, "running"))
        (void)command_fail(0, "no agent is running, so the states are those of its records");
    if (json_text(listing, "unready"))
        (void)command_fail(0, "not ready: %s", json_text(listing, "unready"));
}

/* A tenant's disk can look blank, so without these the survey would call it free. */
static GPtrArray *ask_identities(const AgentClient *agent, GError **error)
{
    for (gint64 deadline = g_get_monotonic_time() + PATIENCE; g_get_monotonic_time() < deadline;
         g_usleep(PAUSE)) {
        g_autoptr(json_object) answer = agent_client_ask(agent, "identities", NULL, 0, error);
        json_object *rows = json_at(answer, "identities");

        if (!answer)
            return NULL;
        if (!rows)
            continue;
        g_autoptr(GPtrArray) known = g_ptr_array_new_with_free_func((GDestroyNotify)identity_unref);

        json_each (row, rows) {
            Identity *identity = identity_from_json(row, error);

            if (!identity)
                return NULL;
            g_ptr_array_add(known, identity);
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

static json_object *look_alone(const AgentClient *agent, GPtrArray **ret_known, GError **error)
{
    bool settled = false;
    const ProvisionerOptions options = {
        .read_only = true,
        .state_dir = agent->state_dir,
        .settled = on_settled,
        .data = &settled,
    };
    Provisioner *provisioner = provisioner_new(&options, agent->settings, error);

    if (!provisioner)
        return NULL;
    while (!settled)
        g_main_context_iteration(NULL, TRUE);

    json_object *listing = requests_listing(provisioner, NULL);
    g_autofree char *unready = provisioner_unready(provisioner);

    csi_node_describe_records(agent->settings, listing);
    json_set_flag(listing, "running", false);
    json_set_text(listing, "unready", unready);
    *ret_known = provisioner_identities(provisioner);
    provisioner_close(provisioner);
    return listing;
}

static int list(AgentClient *agent, bool all, bool as_json)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GError) config_error = NULL;
    g_autoptr(GPtrArray) known = NULL;
    g_autoptr(json_object) listing = agent_client_ask(agent, "list", NULL, 0, &error);
    bool alone = !listing && error->code == ENOTCONN;

    if ((alone || all) && agent_client_load_settings(agent, &config_error) < 0)
        return command_usage(config_error);
    if (alone) {
        g_clear_error(&error);
        listing = look_alone(agent, &known, &error);
    } else if (listing && all) {
        known = ask_identities(agent, &error);
    }
    if (!error && all)
        json_set(listing, "disks", disks_survey(agent->settings, known, &error));
    if (error)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    if (as_json)
        (void)puts(json_format_pretty(listing));
    else
        print_listing(listing);
    return command_flush("the list");
}

int command_list(int argc, char **argv)
{
    g_auto(AgentClient) agent = { 0 };
    g_autoptr(GError) error = NULL;
    bool all = false, as_json = false;
    const Flag flags[] = {
        AGENT_CLIENT_FLAGS(agent),
        { "all", NULL, flag_switch, &all,
          "Also every disk of the host, and what the config would do with it" },
        { "json", NULL, flag_switch, &as_json, "Print JSON" },
        { 0 },
    };
    const CommandLine line = { "list", "Shows this node's volumes, and why any is not published.", flags };

    log_configure(LOG_LEVEL_ERROR, false);
    if (flags_parse(&line, argc, argv, &error) < 0 || agent_client_locate(&agent, &error) < 0)
        return command_usage(error);
    return list(&agent, all, as_json);
}
