#include "lib/base/checks.h"

#include "lib/base/text.h"

G_GNUC_PRINTF(5, 0)
static void add(Checks *checks, const char *status, const char *name, const char *fix, const char *format,
                va_list args)
{
    g_autofree char *raw = g_strdup_vprintf(format, args);
    g_autofree char *message = g_utf8_make_valid(raw, -1);
    json_object *row = json_append(json_list(checks->report, "checks"));

    json_set_text(row, "name", name);
    json_set_text(row, "status", status);
    json_set_text(row, "message", message);
    json_set_text(row, "fix", fix);
    if (!checks->quiet)
        print_line("%-4s  %-13s  %s", status, name, message);
    if (!checks->quiet && fix)
        print_line("%21sTo fix: %s.", "", fix);
}

void check_pass(Checks *checks, const char *name, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add(checks, "ok", name, NULL, format, args);
    va_end(args);
}

void check_skip(Checks *checks, const char *name, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add(checks, "skip", name, NULL, format, args);
    va_end(args);
}

void check_flag(Checks *checks, Severity severity, const char *name, const char *fix, const char *format, ...)
{
    va_list args;

    checks->failures += severity == CHECK_FAIL;
    checks->warnings += severity == CHECK_WARN;
    va_start(args, format);
    add(checks, severity == CHECK_FAIL ? "fail" : "warn", name, fix, format, args);
    va_end(args);
}
