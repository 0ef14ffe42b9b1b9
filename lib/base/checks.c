#include "lib/base/checks.h"

#include "lib/base/text.h"

void check_flag(Checks *checks, Severity severity, const char *name, const char *fix, const char *format, ...)
{
    static const char *const statuses[] = { "ok", "skip", "skip", "warn", "warn", "fail" };
    va_list args;

    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    bool unchecked = severity == CHECK_OMIT || severity == CHECK_BARRED;
    g_autofree char *whole = g_strconcat(unchecked ? "not checked: " : "", raw, NULL);
    g_autofree char *message = g_utf8_make_valid(whole, -1);
    const char *remedy = severity >= CHECK_BARRED ? fix : NULL;
    json_object *row = json_append(json_list(checks->report, "checks"));

    checks->failures += severity == CHECK_FAIL;
    checks->warnings += severity == CHECK_WARN || severity == CHECK_BARRED;
    checks->unchecked += unchecked;
    json_set_text(row, "name", name);
    json_set_text(row, "status", statuses[severity]);
    json_set_text(row, "message", message);
    json_set_text(row, "fix", remedy);
    if (unchecked)
        json_set_flag(row, "checked", false);
    if (!checks->quiet)
        print_line("%-4s  %-13s  %s", statuses[severity], name, message);
    if (!checks->quiet && remedy)
        print_line("%21sTo fix: %s.", "", remedy);
}
