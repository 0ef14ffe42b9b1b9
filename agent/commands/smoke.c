#include "agent/commands/commands.h"
#include "agent/daemon.h"
#include "agent/doctor/admin.h"
#include "agent/smoke/run.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

#include <signal.h>
#include <stdio.h>

static const char *const modes[] = { "Filesystem", "Block" };

static int check_wish(SmokeSpec *wish)
{
    g_autoptr(GError) error = NULL;
    uint64_t bytes = 1 << 20;
    int mode = wish->mode ? text_lookup(modes, G_N_ELEMENTS(modes), wish->mode, &error) : 0;

    if (!wish->class || !*wish->class)
        return command_fail(EXIT_USAGE, "--storage-class is missing; see \"diskwarden smoke --help\"");
    if (mode < 0)
        return command_fail(EXIT_USAGE, "--volume-mode: %s", error->message);
    if (wish->size && parse_quantity(wish->size, &bytes, &error) < 0)
        return command_fail(EXIT_USAGE, "--size: %s", error->message);
    if (bytes < 1 << 20)
        return command_fail(EXIT_USAGE, "--size must be at least 1Mi, which the test writes");
    wish->mode = wish->mode ? modes[mode] : NULL;
    return 0;
}

static int smoke(const AdminFlags *flags, SmokeSpec *wish)
{
    g_autoptr(GError) error = NULL;
    gint64 timeout = 0;

    if (check_wish(wish) != 0 || admin_timeout(flags, "3m", &timeout) != 0)
        return EXIT_USAGE;
    g_auto(KubeSync) sync = { kube_client_find(flags->kubeconfig, flags->context, &error) };

    if (!sync.client)
        return command_fail(EXIT_USAGE, "%s", error->message);
    /* A closed terminal or pipe must not skip the clean-up. */
    (void)signal(SIGPIPE, SIG_IGN);
    daemon_flag_signal(SIGINT, &sync.interrupted);
    daemon_flag_signal(SIGTERM, &sync.interrupted);
    daemon_flag_signal(SIGHUP, &sync.interrupted);

    g_autoptr(json_object) report = smoke_run(&sync, wish, timeout, flags->json);

    if (flags->json)
        (void)puts(json_format_pretty(report));
    if (command_flush("the report") != 0)
        return EXIT_FAILURE;
    return json_flag(report, "ok") && json_flag(report, "cleanedUp") ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_smoke(int argc, char **argv)
{
    g_auto(AdminFlags) admin = { 0 };
    g_autofree char *class = NULL, *mode = NULL, *size = NULL, *image = NULL;
    const GOptionEntry flags[] = {
        { "storage-class", 0, 0, G_OPTION_ARG_STRING, &class, "The class to test", "NAME" },
        { "volume-mode", 0, 0, G_OPTION_ARG_STRING, &mode,
          "Block or Filesystem (default: that of the class's PVs)", "MODE" },
        { "size", 0, 0, G_OPTION_ARG_STRING, &size, "What to claim (default: 1Mi, or 1Gi from a provisioner)",
          "SIZE" },
        { "image", 0, 0, G_OPTION_ARG_STRING, &image,
          "One with a shell and coreutils (default: the installed agent's)", "IMAGE" },
        { "namespace", 'n', 0, G_OPTION_ARG_STRING, &admin.namespace,
          "Where the claim and the Job go (default: the context's)", "NAME" },
        { "timeout", 0, 0, G_OPTION_ARG_STRING, &admin.timeout,
          "The time to pass, or to say why not (default: 3m)", "DURATION" },
        ADMIN_FLAGS(admin),
        G_OPTION_ENTRY_NULL,
    };

    if (command_parse(&argc, &argv, NULL,
                      "Claims a volume, writes to it and reads it back in a Job, and removes both again.\n"
                      "The volume is then reclaimed like any other: erased, or left Released under Retain.\n"
                      "One that a CSI driver made for the test is deleted under either policy.",
                      flags) != 0)
        return EXIT_USAGE;
    return smoke(
        &admin,
        &(SmokeSpec){
            .namespace = admin.namespace, .class = class, .mode = mode, .size = size, .image = image });
}
