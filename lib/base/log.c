#include "lib/base/log.h"

#include "lib/base/text.h"

#include <stdio.h>

static const char *const level_names[] = { "error", "warning", "info", "debug" };
static LogLevel threshold = LOG_LEVEL_INFO;
static bool json_lines;

int log_level_parse(const char *name, LogLevel *ret_level, GError **error)
{
    int level = text_lookup(level_names, G_N_ELEMENTS(level_names),
                            g_ascii_strcasecmp(name, "warn") == 0 ? "warning" : name, error);

    if (level < 0)
        return -1;
    *ret_level = level;
    return 0;
}

void log_configure(LogLevel level, bool as_json)
{
    threshold = level;
    json_lines = as_json;
}

static void write_json(const char *time, LogLevel level, const char *message, json_object *fields)
{
    g_autoptr(json_object) line = json_object_new_object();

    json_set_text(line, "time", time);
    json_set_text(line, "level", level_names[level]);
    json_set_text(line, "message", message);
    if (fields) {
        json_object_object_foreach (fields, key, value)
            if (!json_at(line, key))
                json_set(line, key, json_object_get(value));
    }
    (void)fprintf(stderr, "%s\n", json_format(line));
}

static void write_text(const char *time, LogLevel level, const char *message, json_object *fields)
{
    g_autoptr(GString) line = g_string_new(message);

    if (fields) {
        json_object_object_foreach (fields, key, value)
            g_string_append_printf(line, " %s=%s", key, json_format(value));
    }
    g_autofree char *printable = text_printable(line->str);

    (void)fprintf(stderr, "%s %s %s\n", time, level_names[level], printable);
}

void log_write(LogLevel level, json_object *fields, const char *format, ...)
{
    va_list args;

    if (level > threshold)
        return;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *time = text_time(g_get_real_time());

    (json_lines ? write_json : write_text)(time, level, message, fields);
}
