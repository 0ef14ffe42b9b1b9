/* The flags of the cluster-wide controller for lost nodes. */
#include "agent/commands/commands.h"
#include "lib/base/units.h"
#include "lib/cli/command.h"
#include "provisioner/control/lost/controller.h"

#define MAX_AFTER (365 * G_TIME_SPAN_DAY)

static int parse_after(const char *text, void *field, GError **error)
{
    uint64_t usec = 0;

    if (parse_duration(text, &usec, error) < 0)
        return -1;
    if (usec < G_TIME_SPAN_SECOND || usec > MAX_AFTER)
        return dw_fail(error, EINVAL, "it must be between 1s and 8760h");
    *(gint64 *)field = (gint64)usec;
    return 0;
}

int command_node_cleanup(int argc, char **argv)
{
    g_auto(GStrv) given = NULL;
    g_autoptr(GError) error = NULL;
    NodeCleanupOptions options = { 0 };
    const Flag flags[] = {
        { "storage-class", "NAME", flag_list, &given, "A class to look after; repeat it, or use commas",
          .required = true },
        { "after", "DURATION", parse_after, &options.after_usec, "How long a Node must have been gone",
          .required = true },
        { "kubeconfig", "FILE", flag_text, &options.kubeconfig, "Default: the pod's service account",
          "KUBECONFIG" },
        { "listen", "HOST:PORT", flag_text, &options.listen, "For /metrics, /ready and /healthz", NULL,
          ":8080" },
        { 0 },
    };
    const CommandLine line = {
        "node-cleanup", "Deletes the local PVs and the claims of nodes that were deleted. It wipes nothing.",
        flags
    };

    if (flags_parse(&line, argc, argv, &error) < 0)
        return command_usage(error);
    g_autofree char *joined = g_strjoinv(",", given);
    g_auto(GStrv) classes = g_strsplit(joined, ",", -1);

    for (char **name = classes; *name; name++)
        (void)g_strstrip(*name);
    /* An empty name would stand for the PVs that have no class. */
    if (!*classes || g_strv_contains((const char *const *)classes, ""))
        return command_fail(EXIT_USAGE, "--storage-class: a name is empty");
    options.classes = classes;
    return node_cleanup_run(&options);
}
