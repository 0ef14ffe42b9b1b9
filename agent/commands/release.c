#include "agent/commands/commands.h"

#include "agent/commands/client.h"
#include "lib/base/text.h"
#include "provisioner/local/provisioner.h"

/* The agent turns an order down while it is looking at the volume, which takes a moment. */
#define PATIENCE (5 * G_TIME_SPAN_SECOND)

int command_release(int argc, char **argv)
{
    g_auto(AgentClient) agent = { 0 };
    g_autoptr(GError) error = NULL;
    const char *entry = NULL;
    bool given[ORDER_COUNT] = { 0 };
    const Flag flags[] = {
        { "wipe", NULL, flag_switch, &given[ORDER_WIPE], "Erase the disk, then offer it" },
        { "keep-data", NULL, flag_switch, &given[ORDER_KEEP_DATA], "Offer its data to its old claim alone" },
        { "publish", NULL, flag_switch, &given[ORDER_PUBLISH], "Offer it to anyone, with its data" },
        { "accept-identity", NULL, flag_switch, &given[ORDER_ACCEPT_IDENTITY],
          "It is the same disk under a new identity" },
        { "accept-health", NULL, flag_switch, &given[ORDER_ACCEPT_HEALTH],
          "Keep it in service with its present warnings" },
        { "forget", NULL, flag_switch, &given[ORDER_FORGET], "Drop the record of a dead disk" },
        AGENT_CLIENT_FLAGS(agent),
        { 0 },
    };
    const CommandLine line = {
        "release",
        "Tells the running agent how to end a hold. ENTRY is an entry's name or path, or a PV's name.", flags,
        "ENTRY", &entry
    };
    unsigned count = 0;
    ReleaseOrder order = ORDER_COUNT;

    if (flags_parse(&line, argc, argv, &error) < 0)
        return command_usage(error);
    for (ReleaseOrder i = 0; i < ORDER_COUNT; i++) {
        count += given[i];
        order = given[i] ? i : order;
    }
    if (count != 1)
        return command_fail(
            EXIT_USAGE,
            "give one of --wipe, --keep-data, --publish, --accept-identity, --accept-health and --forget");
    if (agent_client_locate(&agent, &error) < 0)
        return command_usage(error);
    g_autoptr(json_object) request = json_object_new_object();

    json_set_text(request, "entry", entry);
    json_set_text(request, "order", order_names[order]);
    g_autoptr(json_object) answer = agent_client_ask(&agent, "release", request, PATIENCE, &error);

    if (!answer)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    print_line("%s", json_text(answer, "message") ?: "done");
    return EXIT_SUCCESS;
}
