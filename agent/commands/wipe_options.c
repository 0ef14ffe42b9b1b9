#include "agent/commands/wipe_options.h"

#include "agent/commands/commands.h"
#include "lib/base/units.h"

static int parse_passes(const char *text, WipeSpec *spec, GError **error)
{
    guint64 passes = wipe_default_passes(spec->method);

    if (text && spec->method != WIPE_SHRED && spec->method != WIPE_ZERO)
        return dw_fail(error, EINVAL, "only --method shred and --method zero have passes");
    if (text && !parse_number(text, spec->method == WIPE_ZERO, WIPE_MAX_PASSES, &passes))
        return dw_fail(error, EINVAL, "\"%s\" is not a number from %d to %d", text, spec->method == WIPE_ZERO,
                       WIPE_MAX_PASSES);
    spec->passes = passes;
    return 0;
}

static int parse_rate(char *text, uint64_t *ret_rate, GError **error)
{
    if (g_str_has_suffix(text, "/s"))
        text[strlen(text) - 2] = '\0';
    return parse_quantity(text, ret_rate, error);
}

static Identity *parse_identity(const char *text, GError **error)
{
    g_autoptr(json_object) object = json_parse(text, strlen(text), error);

    return object ? identity_from_json(object, error) : NULL;
}

int wipe_options_parse(int argc, char **argv, WipeOptions *options)
{
    g_autofree char *method = NULL, *passes = NULL, *verify = NULL, *rate = NULL, *identity = NULL;
    g_autoptr(GError) error = NULL;
    WipeSpec *spec = &options->spec;
    const GOptionEntry flags[] = {
        { "method", 0, 0, G_OPTION_ARG_STRING, &method,
          "auto (the default), discard, secure-discard, zero, shred, quick or nvme-format", "METHOD" },
        { "passes", 0, 0, G_OPTION_ARG_STRING, &passes,
          "Random passes of shred before its zero pass (3), or passes of zero (1)", "N" },
        { "verify", 0, 0, G_OPTION_ARG_STRING, &verify, "Read back samples (the default) or every block",
          "sample|full" },
        { "rate-limit", 0, 0, G_OPTION_ARG_STRING, &rate, "At most this much a second, such as 100Mi",
          "SIZE" },
        { "yes", 'y', 0, G_OPTION_ARG_NONE, &options->yes, "Do not ask" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &options->json, "Print the receipt as JSON" },
        LOCATION_FLAGS(options->agent),
        { "kubeconfig", 0, 0, G_OPTION_ARG_FILENAME, &options->kubeconfig,
          "If no agent runs: the credentials with which to look for PVs", "FILE" },
        { "node-name", 0, 0, G_OPTION_ARG_STRING, &options->node_name,
          "If no agent runs: this machine's Node", "NAME" },
        { "standalone", 0, 0, G_OPTION_ARG_NONE, &options->standalone,
          "If no agent runs: this machine is in no cluster", NULL },
        { "expect-identity", 0, 0, G_OPTION_ARG_STRING, &identity, "Refuse any other disk", "JSON" },
        { "command", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &spec->command,
          "Run this instead of a method; once for each word", "ARG" },
        { NULL },
    };

    if (command_parse(&argc, &argv, "DEVICE", "Erases a block device that is not in use.", flags) != 0)
        return EXIT_USAGE;
    options->device = argv[1];
    if (spec->command && (method || passes))
        return command_fail(EXIT_USAGE, "--command cannot be combined with --method or --passes");
    if (spec->command)
        spec->method = WIPE_COMMAND;
    if (method && wipe_method_parse(method, &spec->method, &error) < 0)
        return command_fail(EXIT_USAGE, "--method: %s", error->message);
    if (parse_passes(passes, spec, &error) < 0)
        return command_fail(EXIT_USAGE, "--passes: %s", error->message);
    if (verify && wipe_verify_parse(verify, &spec->verify, &error) < 0)
        return command_fail(EXIT_USAGE, "--verify: %s", error->message);
    if (rate && parse_rate(rate, &spec->rate_limit, &error) < 0)
        return command_fail(EXIT_USAGE, "--rate-limit: %s", error->message);
    if (identity && !(options->expected = parse_identity(identity, &error)))
        return command_fail(EXIT_USAGE, "--expect-identity: %s", error->message);
    return 0;
}

void wipe_options_clear(WipeOptions *options)
{
    g_strfreev(options->spec.command);
    g_clear_pointer(&options->expected, identity_unref);
    g_free(options->kubeconfig);
    g_free(options->node_name);
    location_clear(&options->agent);
}
