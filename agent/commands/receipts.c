#include "agent/commands/commands.h"

#include "agent/commands/client.h"
#include "lib/base/table.h"
#include "provisioner/local/receipts.h"
#include "provisioner/local/state_dirs.h"

#include <stdio.h>
#include <unistd.h>

static char *format_seconds(double seconds)
{
    if (seconds < 60)
        return g_strdup_printf("%.1fs", seconds);
    unsigned whole = (unsigned)MIN(seconds, G_MAXINT);

    if (whole < 3600)
        return g_strdup_printf("%um%02us", whole / 60, whole % 60);
    return g_strdup_printf("%uh%02um", whole / 3600, whole / 60 % 60);
}

static void print_table(json_object *receipts)
{
    g_autoptr(Table) table = table_new("FINISHED", "ENTRY", "CLASS", "DEVICE", "METHOD", "SIZE", "TOOK",
                                       "VERIFIED", "TRIGGER", "PV", "CLAIM");

    json_each (receipt, receipts) {
        json_object *seconds = json_at(receipt, "seconds");
        bool wiped = !json_at(receipt, "wiped") || json_flag(receipt, "wiped");
        g_autofree char *size = json_size_text(receipt, "bytes");
        g_autofree char *took = seconds ? format_seconds(json_object_get_double(seconds)) : NULL;

        table_add(table, json_text(receipt, "finished"), json_text(receipt, "entry"),
                  json_text(receipt, "class"), json_text(receipt, "device"),
                  wiped ? json_text(receipt, "method") : "never wiped by the agent", size, took,
                  json_text(receipt, "verification", "level"), json_text(receipt, "trigger"),
                  json_text(receipt, "pv"), json_text(receipt, "claim"));
    }
    table_print(table);
}

int command_receipts(int argc, char **argv)
{
    g_auto(AgentClient) agent = { 0 };
    g_autoptr(GError) error = NULL;
    bool as_json = false;
    const Flag flags[] = {
        AGENT_CLIENT_FLAGS(agent),
        { "json", NULL, flag_switch, &as_json, "Print the whole receipts as a JSON array" },
        { 0 },
    };
    const CommandLine line = { "receipts", "Shows the agent's wipes on this node, oldest first.", flags };

    if (flags_parse(&line, argc, argv, &error) < 0 || agent_client_locate(&agent, &error) < 0)
        return command_usage(error);
    /* Not `agent.dirs`: a read-only discovery directory still has the receipts that were moved. */
    g_auto(GStrv) dirs = state_dirs_with_receipts(agent.settings, agent.state_dir);
    g_autoptr(json_object) receipts = receipts_read((const char *const *)dirs, &error);

    if (!receipts)
        return command_fail(EXIT_FAILURE, "%s%s", error->message,
                            error->code == EACCES && geteuid() != 0 ? "; run this as root" : "");
    if (as_json) {
        (void)puts(json_format_pretty(receipts));
    } else if (json_length(receipts) > 0) {
        print_table(receipts);
    } else {
        g_autofree char *places = g_strjoinv(", ", dirs);

        return command_fail(EXIT_SUCCESS, "no receipts in %s", *places ? places : "a config with no class");
    }
    return command_flush("the receipts");
}
