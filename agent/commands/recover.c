#include "agent/commands/client.h"
#include "agent/commands/commands.h"
#include "lib/base/table.h"
#include "lib/base/text.h"

#include <stdio.h>

/* An agent that has just started has yet to read its pools. */
#define PATIENCE (30 * G_TIME_SPAN_SECOND)

static void print_answer(json_object *answer, bool dry_run)
{
    g_autoptr(Table) table = table_new("VOLUME", "ACTION", "PV", "CLAIM", "NOTE");

    json_each (row, json_at(answer, "volumes"))
        table_add(table, json_text(row, "name"), json_text(row, "action"), json_text(row, "pv"),
                  json_text(row, "claim"), json_text(row, "note"));
    if (json_length(json_at(answer, "volumes")) == 0) {
        print_line("No volume in the pools of node %s lacks its PV.", json_text(answer, "node") ?: "");
        return;
    }
    table_print(table);
    if (dry_run)
        print_line("%s", "This was a dry run, so nothing has been changed.");
}

int command_recover(int argc, char **argv)
{
    g_auto(AgentClient) agent = { 0 };
    g_autoptr(GError) error = NULL;
    bool dry_run = false, as_json = false;
    const Flag flags[] = {
        { "dry-run", NULL, flag_switch, &dry_run, "Only show what would be done" },
        { "json", NULL, flag_switch, &as_json, "Print JSON" },
        AGENT_CLIENT_FLAGS(agent),
        { 0 },
    };
    const CommandLine line = {
        "recover", "Makes the PVs of the volumes in this node's pools again, each reserved for its claim.",
        flags
    };

    if (flags_parse(&line, argc, argv, &error) < 0 || agent_client_locate(&agent, &error) < 0)
        return command_usage(error);
    g_autoptr(json_object) request = json_object_new_object();

    json_set_flag(request, "dryRun", dry_run);
    g_autoptr(json_object) answer = agent_client_ask(&agent, "recover", request, PATIENCE, &error);

    if (!answer)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    if (as_json)
        (void)puts(json_format_pretty(answer));
    else
        print_answer(answer, dry_run);
    return command_flush("the report");
}
