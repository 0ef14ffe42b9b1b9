#include "agent/commands/commands.h"

#include "agent/commands/locate.h"
#include "agent/serve/control.h"
#include "lib/base/text.h"
#include "provisioner/local/provisioner.h"

#include <stdio.h>

/* The agent turns an order down while it is looking at the volume, which takes a moment. */
#define PATIENCE (5 * G_TIME_SPAN_SECOND)
#define PAUSE (50 * G_TIME_SPAN_MILLISECOND)

static int give_order(const Location *location, const char *entry, Order order)
{
    g_autoptr(json_object) request = json_object_new_object();
    g_autoptr(json_object) answer = NULL;
    g_autoptr(GError) error = NULL;
    gint64 deadline = 0;

    json_set_text(request, "command", "release");
    json_set_text(request, "entry", entry);
    json_set_text(request, "order", order_names[order]);
    while (!(answer = control_ask((const char *const *)location->dirs, request, &error))) {
        deadline = deadline ?: g_get_monotonic_time() + PATIENCE;
        if (error->code != EAGAIN || g_get_monotonic_time() > deadline)
            return command_fail(EXIT_FAILURE, "%s", error->message);
        g_clear_error(&error);
        g_usleep(PAUSE);
    }
    g_autofree char *message = text_printable(json_text(answer, "message") ?: "done");

    (void)puts(message);
    return EXIT_SUCCESS;
}

int command_release(int argc, char **argv)
{
    g_auto(Location) location = { 0 };
    gboolean given[ORDER_COUNT] = { 0 };
    const GOptionEntry flags[] = {
        { "wipe", 0, 0, G_OPTION_ARG_NONE, &given[ORDER_WIPE], "Erase the disk, then offer it", NULL },
        { "keep-data", 0, 0, G_OPTION_ARG_NONE, &given[ORDER_KEEP_DATA],
          "Offer its data to its old claim alone", NULL },
        { "publish", 0, 0, G_OPTION_ARG_NONE, &given[ORDER_PUBLISH], "Offer it to anyone, with its data",
          NULL },
        { "accept-identity", 0, 0, G_OPTION_ARG_NONE, &given[ORDER_ACCEPT_IDENTITY],
          "It is the same disk under a new identity", NULL },
        { "forget", 0, 0, G_OPTION_ARG_NONE, &given[ORDER_FORGET], "Drop the record of a dead disk", NULL },
        LOCATION_FLAGS(location),
        G_OPTION_ENTRY_NULL,
    };
    unsigned count = 0;
    Order order = ORDER_COUNT;

    if (command_parse(
            &argc, &argv, "ENTRY",
            "Tells the running agent how to end a hold. ENTRY is an entry's name or path, or a PV's name.",
            flags) != 0)
        return EXIT_USAGE;
    for (Order i = 0; i < ORDER_COUNT; i++) {
        count += given[i];
        order = given[i] ? i : order;
    }
    if (count != 1)
        return command_fail(EXIT_USAGE,
                            "give one of --wipe, --keep-data, --publish, --accept-identity and --forget");
    return location_resolve(&location) ?: give_order(&location, argv[1], order);
}
