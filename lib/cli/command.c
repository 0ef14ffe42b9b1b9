#include "lib/cli/command.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <stdio.h>

typedef struct {
    const CommandLine *line;
    char **next, **end; /* the words that are left */
    GHashTable *given;  /* each Flag that has a value: what is wrong with that, or NULL */
    bool help;
} FlagReader;

int flag_switch(const char *text, void *field, GError **error)
{
    static const char *const words[] = { "false", "true", "f", "t", "0", "1" };
    int index = text_lookup(words, G_N_ELEMENTS(words), text, error);

    if (index < 0)
        return -1;
    *(bool *)field = index % 2;
    return 0;
}

int flag_text(const char *text, void *field, GError **error G_GNUC_UNUSED)
{
    *(const char **)field = text;
    return 0;
}

int flag_nonempty(const char *text, void *field, GError **error)
{
    return *text ? flag_text(text, field, error) : dw_fail(error, EINVAL, "the value is empty");
}

int flag_list(const char *text, void *field, GError **error G_GNUC_UNUSED)
{
    char ***list = field;
    guint length = *list ? g_strv_length(*list) : 0;

    *list = g_renew(char *, *list, length + 2);
    (*list)[length] = g_strdup(text);
    (*list)[length + 1] = NULL;
    return 0;
}

int flag_timeout(const char *text, void *field, GError **error)
{
    uint64_t usec;

    if (parse_duration(text, &usec, error) < 0)
        return -1;
    if (usec < G_TIME_SPAN_SECOND || usec > G_TIME_SPAN_DAY)
        return dw_fail(error, EINVAL, "it must be between 1s and 24h");
    *(gint64 *)field = (gint64)usec;
    return 0;
}

static int fail_with_help(const CommandLine *line, GError **error)
{
    g_autofree char *usage = g_strjoin(" ", line->command, "[OPTION...]", line->operand, NULL);
    g_autoptr(GString) rows = g_string_new(NULL);

    for (const Flag *flag = line->flags; flag->name || flag->variable; flag++) {
        if (!flag->help)
            continue;
        const char letter[] = { flag->letter ? '-' : '\0', flag->letter, ',', ' ', '\0' };
        g_autofree char *form = g_strdup_printf("%s--%s %s", letter, flag->name, flag->argument ?: "");

        g_string_append_printf(rows, "  %-27s%s", form, flag->help);
        if (flag->preset)
            g_string_append_printf(rows, " (default %s)", flag->preset);
        if (flag->variable)
            g_string_append_printf(rows, " [$%s]", flag->variable);
        g_string_append_c(rows, '\n');
    }
    return dw_fail(error, ECANCELED, "Usage: diskwarden %s\n\n%s\n\nOptions:\n%s  %-27sShow this help%s%s",
                   line->usage ?: usage, line->summary, rows->str, "-h, --help", line->notes ? "\n\n" : "",
                   line->notes ?: "");
}

/* `origin` names the flag or variable in an error. */
static int apply(FlagReader *reader, const Flag *flag, const char *origin, const char *text, GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool failed = flag->parse && flag->parse(text, flag->field, &failure) < 0;

    if (failed && (reader->line->go_style || !flag->argument))
        return dw_fail(error, EINVAL, "%s: %s", origin, failure->message);
    g_hash_table_insert(reader->given, (void *)flag,
                        failed ? g_strconcat(origin, ": ", failure->message, NULL) : NULL);
    return 0;
}

/* A variable that is empty counts as unset, as templates and environment files often leave one. */
static int read_environment(FlagReader *reader, GError **error)
{
    for (const Flag *flag = reader->line->flags; flag->name || flag->variable; flag++) {
        g_autofree char *value = flag->variable ? g_strdup(g_getenv(flag->variable)) : NULL;
        const char *text = value && *g_strstrip(value) ? g_intern_string(value) : flag->preset;

        if (text && apply(reader, flag, flag->variable ?: flag->name, text, error) < 0)
            return -1;
    }
    return 0;
}

/* `written` is a flag with its dashes. NULL if there is no such flag. */
static const Flag *find_flag(const CommandLine *line, const Flag *flags, const char *written)
{
    g_autofree char *name = g_strdup(written + (written[1] == '-' ? 2 : 1));
    bool is_letter = strlen(name) == 1 && (written[1] != '-' || line->go_style);

    if (line->go_style)
        (void)g_strdelimit(name, "_", '-');
    for (const Flag *flag = flags; flag->name || flag->variable; flag++)
        if (text_equal(flag->name, name) || (is_letter && flag->letter == name[0]))
            return flag;
    return NULL;
}

/* `value` is what followed "=", or NULL. */
static int read_flag(FlagReader *reader, const char *written, const char *value, GError **error)
{
    const CommandLine *line = reader->line;
    const Flag help[] = {
        { "help", NULL, flag_switch, &reader->help, .letter = 'h' },
        { "help-all", NULL, flag_switch, &reader->help, .letter = '?' },
        { 0 },
    };
    const Flag *flag = find_flag(line, line->flags, written) ?: find_flag(line, help, written);

    if (!flag)
        return dw_fail(error, EINVAL, "unknown option %s; see \"diskwarden %s --help\"", written,
                       line->command);
    if (!flag->argument)
        return apply(reader, flag, written, value ?: "true", error);
    /* To a daemon, "--state-dir --standalone" is a forgotten value. `wipe --command` does take such words. */
    if (!value && (reader->next == reader->end || (line->go_style && g_str_has_prefix(*reader->next, "--"))))
        return dw_fail(error, EINVAL, "%s needs a value: %s", written, flag->argument);
    return apply(reader, flag, written, value ?: *reader->next++, error);
}

/* The word begins with a dash. */
static int read_word(FlagReader *reader, const char *word, GError **error)
{
    if (reader->line->go_style || word[1] == '-') {
        const char *equals = strchrnul(word, '=');
        g_autofree char *written = g_strndup(word, (size_t)(equals - word));

        return read_flag(reader, written, *equals ? equals + 1 : NULL, error);
    }
    for (const char *letter = word + 1; *letter; letter++)
        if (read_flag(reader, (const char[]){ '-', *letter, '\0' }, NULL, error) < 0)
            return -1;
    return 0;
}

int flags_parse(const CommandLine *line, int argc, char **argv, GError **error)
{
    g_autoptr(GHashTable) given = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GPtrArray) operands = g_ptr_array_new();
    FlagReader reader = { line, argv + MIN(argc, 1), argv + argc, given };
    guint wanted = line->operand ? 1 : 0;
    bool flags_ended = false;

    if (read_environment(&reader, error) < 0)
        return -1;
    while (reader.next < reader.end && !reader.help) {
        char *word = *reader.next++;

        if (flags_ended || word[0] != '-' || (!word[1] && !line->go_style))
            g_ptr_array_add(operands, word);
        else if (text_equal(word, "--"))
            flags_ended = true;
        else if (read_word(&reader, word, error) < 0)
            return -1;
    }
    if (reader.help)
        return fail_with_help(line, error);
    if (operands->len > wanted)
        return dw_fail(error, EINVAL, "unexpected \"%s\"; see \"diskwarden %s --help\"",
                       (char *)operands->pdata[wanted], line->command);
    if (operands->len < wanted)
        return dw_fail(error, EINVAL, "%s is missing; see \"diskwarden %s --help\"", line->operand,
                       line->command);
    for (const Flag *flag = line->flags; flag->name || flag->variable; flag++) {
        const char *mistake = g_hash_table_lookup(given, flag);

        if (mistake)
            return dw_fail(error, EINVAL, "%s", mistake);
        if (flag->required && !g_hash_table_contains(given, flag))
            return dw_fail(error, EINVAL, "--%s is missing; see \"diskwarden %s --help\"", flag->name,
                           line->command);
    }
    if (wanted)
        *line->ret_operand = operands->pdata[0];
    return 0;
}

int command_usage(const GError *error)
{
    if (!g_error_matches(error, DW_ERROR, ECANCELED))
        return command_fail(EXIT_USAGE, "%s", error->message);
    (void)puts(error->message);
    return EXIT_SUCCESS;
}

int command_fail(int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *printable = text_printable(message);

    (void)fflush(stdout);
    (void)fprintf(stderr, "diskwarden: %s\n", printable);
    return status;
}

int command_flush(const char *what)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return command_fail(EXIT_FAILURE, "cannot write %s: %s", what, g_strerror(errno));
    return EXIT_SUCCESS;
}
