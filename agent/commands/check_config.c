#include "agent/commands/commands.h"

#include "agent/config/config.h"
#include "provisioner/drivers/lun_server.h"
#include "provisioner/local/sources/luns/lists.h"

#include <stdio.h>

/* The file is often a Secret that only the nodes have. */
static int check_backend(const LunList *list)
{
    g_auto(GStrv) names = g_new0(char *, list->luns->len + 1);
    g_auto(GStrv) warnings = NULL;
    g_autoptr(GError) error = NULL;

    if (!list->backend)
        return EXIT_SUCCESS;
    if (!g_file_test(list->backend, G_FILE_TEST_EXISTS))
        return command_fail(EXIT_SUCCESS, "warning: %s is not here, so it was not checked", list->backend);
    for (guint i = 0; i < list->luns->len; i++)
        names[i] = lun_expand(((const LunSpec *)list->luns->pdata[i])->name, "n");
    (void)lun_server_ops()->check_config(list->backend, names, &warnings, &error);
    if (g_error_matches(error, DW_ERROR, ENOKEY))
        return command_fail(EXIT_SUCCESS, "warning: %s, so the rest was not checked", error->message);
    for (char **warning = warnings; warning && *warning; warning++)
        (void)command_fail(EXIT_SUCCESS, "warning: %s", *warning);
    return error ? command_fail(EXIT_USAGE, "%s", error->message) : EXIT_SUCCESS;
}

int command_check_config(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    const char *path = NULL;
    const Flag flags[] = {
        { "config", "DIR|FILE", flag_text, &path,
          "What to check (default: /etc/provisioner/config, or else /etc/diskwarden/config.yaml)" },
        { 0 },
    };
    const CommandLine line = { "check-config",
                               "Checks a configuration and prints the settings that would be in effect.\n"
                               "The exit status is 2 if it has an error or an unknown key.",
                               flags };

    if (flags_parse(&line, argc, argv, &error) < 0)
        return command_usage(error);
    path = path ?: config_default_path();
    g_autoptr(ConfigSource) source = config_source_read(path, &error);
    g_auto(ConfigReport) report = { 0 };

    if (!source)
        return command_fail(EXIT_USAGE, "%s", error->message);
    g_autoptr(Settings) settings = config_parse(source, &report, NULL);

    for (guint i = 0; i < report.warnings->len; i++)
        (void)command_fail(EXIT_SUCCESS, "warning: %s", (char *)report.warnings->pdata[i]);
    for (guint i = 0; i < report.errors->len; i++)
        (void)command_fail(EXIT_USAGE, "%s", (char *)report.errors->pdata[i]);
    bool valid = settings != NULL;

    for (guint i = 0; settings && i < settings->lun_lists->len; i++)
        valid &= check_backend(settings->lun_lists->pdata[i]) == EXIT_SUCCESS;
    if (!valid)
        return EXIT_USAGE;
    if (report.unknown_keys > 0)
        return command_fail(EXIT_USAGE, "%s has %u unknown key%s, which the agent would ignore", path,
                            report.unknown_keys, report.unknown_keys == 1 ? "" : "s");
    g_autofree char *summary = config_summary(settings);

    (void)printf("# The configuration is valid. These settings would be in effect:\n%s", summary);
    return command_flush("the summary");
}
