#include "agent/commands/wipe_options.h"

#include "agent/commands/commands.h"
#include "lib/base/units.h"

static int parse_passes(const char *text, WipeSpec *spec, GError **error)
{
    guint64 passes = wipe_default_passes(spec->method);

    if (text && spec->method != WIPE_SHRED && spec->method != WIPE_ZERO)
        return dw_fail(error, EINVAL, "--passes: only --method shred and --method zero have passes");
    if (text && !parse_number(text, spec->method == WIPE_ZERO, WIPE_MAX_PASSES, &passes))
        return dw_fail(error, EINVAL, "--passes: \"%s\" is not a number from %d to %d", text,
                       spec->method == WIPE_ZERO, WIPE_MAX_PASSES);
    spec->passes = passes;
    return 0;
}

static int parse_verify(const char *text, void *field, GError **error)
{
    return wipe_verify_parse(text, field, error);
}

static int parse_rate(const char *text, void *field, GError **error)
{
    g_autofree char *size = g_strndup(text, strlen(text) - (g_str_has_suffix(text, "/s") ? 2 : 0));

    return parse_quantity(size, field, error);
}

static int parse_identity(const char *text, void *field, GError **error)
{
    g_autoptr(json_object) object = json_parse(text, strlen(text), error);
    Identity **identity = field;

    g_clear_pointer(identity, identity_unref);
    *identity = object ? identity_from_json(object, error) : NULL;
    return *identity ? 0 : -1;
}

int wipe_options_parse(int argc, char **argv, WipeOptions *options, GError **error)
{
    const char *method = NULL, *passes = NULL;
    WipeSpec *spec = &options->spec;
    const Flag flags[] = {
        { "method", "METHOD", flag_text, &method,
          "auto (the default), discard, secure-discard, zero, shred, quick or nvme-format" },
        { "passes", "N", flag_text, &passes,
          "Random passes of shred before its zero pass (3), or passes of zero (1)" },
        { "verify", "sample|full", parse_verify, &spec->verify,
          "Read back samples (the default) or every block" },
        { "rate-limit", "SIZE", parse_rate, &spec->rate_limit, "At most this much a second, such as 100Mi" },
        { "yes", NULL, flag_switch, &options->yes, "Do not ask", .letter = 'y' },
        { "json", NULL, flag_switch, &options->json, "Print the receipt as JSON" },
        AGENT_CLIENT_FLAGS(options->agent),
        { "kubeconfig", "FILE", flag_text, &options->kubeconfig,
          "If no agent runs: the credentials with which to look for PVs", "KUBECONFIG" },
        { "node-name", "NAME", flag_text, &options->node_name, "If no agent runs: this machine's Node",
          "MY_NODE_NAME" },
        { "standalone", NULL, flag_switch, &options->standalone,
          "If no agent runs: this machine is in no cluster" },
        { "expect-identity", "JSON", parse_identity, &options->expected, "Refuse any other disk" },
        { "command", "ARG", flag_list, &spec->command, "Run this instead of a method; once for each word" },
        { 0 },
    };
    const CommandLine line = { "wipe", "Erases a block device that is not in use.", flags, "DEVICE",
                               &options->device };

    if (flags_parse(&line, argc, argv, error) < 0)
        return -1;
    if (spec->command && (method || passes))
        return dw_fail(error, EINVAL, "--command cannot be combined with --method or --passes");
    if (spec->command)
        spec->method = WIPE_COMMAND;
    if (method && wipe_method_parse(method, &spec->method, error) < 0) {
        g_prefix_error(error, "--method: ");
        return -1;
    }
    return parse_passes(passes, spec, error);
}

void wipe_options_clear(WipeOptions *options)
{
    g_strfreev(options->spec.command);
    g_clear_pointer(&options->expected, identity_unref);
    agent_client_clear(&options->agent);
}
