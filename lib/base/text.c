#include "lib/base/text.h"

#include <stdio.h>
#include <string.h>

#define END_OF_YEAR_9999_USEC INT64_C(253402300799999999)

int text_lookup(const char *const *names, size_t count, const char *name, GError **error)
{
    g_autoptr(GString) choices = g_string_new(NULL);

    for (size_t i = 0; i < count; i++) {
        if (name && g_ascii_strcasecmp(names[i], name) == 0)
            return (int)i;
        g_string_append_printf(choices, "%s%s", i ? ", " : "", names[i]);
    }
    return dw_fail(error, EINVAL, "\"%s\" is not one of: %s", name ? name : "", choices->str);
}

char *text_printable(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *out = g_string_sized_new(strlen(valid));

    for (const char *p = valid; *p; p = g_utf8_next_char(p)) {
        gunichar c = g_utf8_get_char(p);

        if (g_unichar_iscntrl(c))
            g_string_append_printf(out, "\\x%02x", c);
        else
            g_string_append_unichar(out, c);
    }
    return g_string_free(out, FALSE);
}

char *text_time(int64_t usec)
{
    usec = CLAMP(usec, 0, END_OF_YEAR_9999_USEC);
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(usec / G_USEC_PER_SEC);
    g_autofree char *seconds = g_date_time_format(time, "%Y-%m-%dT%H:%M:%S");

    return g_strdup_printf("%s.%03dZ", seconds, (int)(usec % G_USEC_PER_SEC / 1000));
}

char *text_size(uint64_t bytes)
{
    const char *unit = "BKMGTPE";
    double value = (double)bytes;

    for (; bytes >= 1024; bytes /= 1024, value /= 1024)
        unit++;
    unsigned tenths = (unsigned)(value * 10 + 0.5);

    if (tenths % 10 == 0)
        return g_strdup_printf("%u%c", tenths / 10, *unit);
    return g_strdup_printf("%u.%u%c", tenths / 10, tenths % 10, *unit);
}

bool text_set(char **field, const char *text)
{
    if (text_equal(*field, text))
        return false;
    char *copy = g_strdup(text);

    g_free(*field);
    *field = copy;
    return true;
}

void print_line(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *line = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *printable = text_printable(line);

    (void)puts(printable);
    (void)fflush(stdout);
}

const char *text_from_env(const char *name)
{
    const char *value = g_getenv(name);

    return value && *value ? value : NULL;
}
