#include "agent/commands/commands.h"
#include "agent/smoke/run.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/daemon/daemon.h"

#include <signal.h>
#include <stdio.h>

static int parse_mode(const char *text, void *field, GError **error)
{
    static const char *const modes[] = { "Filesystem", "Block" };
    int mode = text_lookup(modes, G_N_ELEMENTS(modes), text, error);

    return mode < 0 ? -1 : flag_text(modes[mode], field, error);
}

static int parse_size(const char *text, void *field, GError **error)
{
    uint64_t bytes;

    if (parse_quantity(text, &bytes, error) < 0)
        return -1;
    if (bytes < 1 << 20)
        return dw_fail(error, EINVAL, "it must be at least 1Mi, which the test writes");
    return flag_text(text, field, error);
}

int command_smoke(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    SmokeSpec spec = { 0 };
    const char *kubeconfig = NULL, *context = NULL;
    gint64 timeout = 0;
    bool as_json = false;
    const Flag flags[] = {
        { "storage-class", "NAME", flag_nonempty, &spec.class, "The class to test", .required = true },
        { "volume-mode", "MODE", parse_mode, &spec.mode,
          "Block or Filesystem (default: that of the class's PVs)" },
        { "size", "SIZE", parse_size, &spec.size, "What to claim (default: 1Mi, or 1Gi from a provisioner)" },
        { "image", "IMAGE", flag_text, &spec.image,
          "One with a shell and coreutils (default: the installed agent's)" },
        { "namespace", "NAME", flag_text, &spec.namespace,
          "Where the claim and the Job go (default: the context's)", .letter = 'n' },
        { "timeout", "DURATION", flag_timeout, &timeout, "The time to pass, or to say why not", NULL, "3m" },
        { "kubeconfig", "FILE", flag_text, &kubeconfig, "The cluster (default: as kubectl finds it)" },
        { "context", "NAME", flag_text, &context, "The kubeconfig's context" },
        { "json", NULL, flag_switch, &as_json, "Print JSON" },
        { 0 },
    };
    const CommandLine line = {
        "smoke",
        "Claims a volume, writes to it and reads it back in a Job, and removes both again.\n"
        "The volume is then reclaimed like any other: erased, or left Released under Retain.\n"
        "One that a CSI driver made for the test is deleted under either policy.",
        flags
    };

    if (flags_parse(&line, argc, argv, &error) < 0)
        return command_usage(error);
    g_auto(KubeSync) sync = { kube_client_find(kubeconfig, context, &error) };

    if (!sync.client)
        return command_usage(error);
    /* A closed terminal or pipe must not skip the clean-up. */
    (void)signal(SIGPIPE, SIG_IGN);
    daemon_flag_signal(SIGINT, &sync.interrupted);
    daemon_flag_signal(SIGTERM, &sync.interrupted);
    daemon_flag_signal(SIGHUP, &sync.interrupted);

    g_autoptr(json_object) report = smoke_run(&sync, &spec, timeout, as_json);

    if (as_json)
        (void)puts(json_format_pretty(report));
    if (command_flush("the report") != 0)
        return EXIT_FAILURE;
    return json_flag(report, "ok") && json_flag(report, "cleanedUp") ? EXIT_SUCCESS : EXIT_FAILURE;
}
