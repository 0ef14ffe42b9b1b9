#include "agent/commands/commands.h"

#include "lib/base/text.h"

#include <stdio.h>

int command_parse(int *argc, char ***argv, const char *operand, const char *summary,
                  const GOptionEntry *flags)
{
    g_autofree char *name = g_strdup_printf("diskwarden %s", (*argv)[0]);
    g_autoptr(GOptionContext) context = g_option_context_new(operand);
    g_autoptr(GError) error = NULL;
    int words = operand ? 2 : 1;

    g_set_prgname(name);
    g_option_context_set_summary(context, summary);
    g_option_context_add_main_entries(context, flags, NULL);
    if (!g_option_context_parse(context, argc, argv, &error))
        return command_fail(EXIT_USAGE, "%s; see \"%s --help\"", error->message, name);
    /* GLib leaves "--" in place when a word after it begins with a dash. */
    if (*argc == 3 && operand && text_equal((*argv)[1], "--"))
        (*argv)[1] = (*argv)[--*argc];
    if (*argc < words)
        return command_fail(EXIT_USAGE, "%s is missing; see \"%s --help\"", operand, name);
    if (*argc > words)
        return command_fail(EXIT_USAGE, "unexpected \"%s\"; see \"%s --help\"", (*argv)[words], name);
    return 0;
}
