#include "agent/flags.h"

#include "lib/base/text.h"

#include <stdio.h>

/* `origin` names the flag or variable in an error. */
static int apply(const Flag *flag, const char *origin, const char *text, void *options, GError **error)
{
    if (!flag->parse || flag->parse(text, (char *)options + flag->offset, error) == 0)
        return 0;
    g_prefix_error(error, "%s: ", origin);
    return -1;
}

static const Flag *find_flag(const FlagSet *set, const char *written)
{
    g_autofree char *name = g_strdelimit(g_strdup(written + (written[1] == '-' ? 2 : 1)), "_", '-');

    for (size_t i = 0; i < set->count; i++)
        if (text_equal(set->flags[i].name, name))
            return &set->flags[i];
    return NULL;
}

static int parse_arguments(const FlagSet *set, int argc, char **argv, void *options, GError **error)
{
    for (int i = 1; i < argc; i++) {
        if (text_equal(argv[i], "--") && i + 1 == argc)
            break;
        if (argv[i][0] != '-')
            return dw_fail(error, EINVAL, "unexpected \"%s\"; see \"diskwarden %s --help\"", argv[i],
                           set->command);
        g_auto(GStrv) parts = g_strsplit(argv[i], "=", 2);
        const Flag *flag = find_flag(set, parts[0]);
        const char *value = parts[1];

        if (!flag)
            return dw_fail(error, EINVAL, "unknown option %s; see \"diskwarden %s --help\"", parts[0],
                           set->command);
        /* "--state-dir --standalone" is a forgotten value, not a directory of that name. */
        if (!value && flag->operand && (i + 1 == argc || g_str_has_prefix(argv[i + 1], "--")))
            return dw_fail(error, EINVAL, "%s needs a value: %s", parts[0], flag->operand);
        if (!value)
            value = flag->operand ? argv[++i] : "true";
        if (apply(flag, parts[0], value, options, error) < 0)
            return -1;
    }
    return 0;
}

/* A variable that is empty counts as unset, as templates and environment files often leave one. */
static int parse_environment(const FlagSet *set, void *options, GError **error)
{
    for (const Flag *flag = set->flags; flag < set->flags + set->count; flag++) {
        g_autofree char *value = flag->variable ? g_strdup(g_getenv(flag->variable)) : NULL;
        const char *text = value && *g_strstrip(value) ? value : flag->preset;

        if (text && apply(flag, flag->variable ? flag->variable : flag->name, text, options, error) < 0)
            return -1;
    }
    return 0;
}

int flags_parse(const FlagSet *set, int argc, char **argv, void *options, GError **error)
{
    return parse_environment(set, options, error) < 0 ? -1 : parse_arguments(set, argc, argv, options, error);
}

void flags_print(const FlagSet *set)
{
    for (const Flag *flag = set->flags; flag < set->flags + set->count; flag++) {
        if (!flag->help)
            continue;
        g_autofree char *usage = g_strjoin(" ", flag->name, flag->operand, NULL);

        (void)printf("  --%-25s%s", usage, flag->help);
        if (flag->preset)
            (void)printf(" (default %s)", flag->preset);
        if (flag->variable)
            (void)printf(" [$%s]", flag->variable);
        (void)putchar('\n');
    }
}
