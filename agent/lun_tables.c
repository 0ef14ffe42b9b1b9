#include "agent/lun_views.h"

#include "lib/base/table.h"
#include "lib/base/text.h"

#include <inttypes.h>
#include <stdio.h>

static char *portals_of(json_object *paths)
{
    GString *text = g_string_new(json_length(paths) ? "" : "-");

    for (size_t i = 0; i < json_length(paths); i++) {
        json_object *path = json_object_array_get_idx(paths, i);
        const char *state =
            json_at(path, "reachable") && !json_flag(path, "reachable") ? "unreachable" : "no-session";

        if (json_at(path, "session"))
            state = json_flag(path, "session", "up") ? "up" : "reconnecting";
        g_string_append_printf(text, "%s%s=%s", i ? "," : "", json_text(path, "portal") ?: "", state);
    }
    return g_string_free(text, FALSE);
}

static void print_remark(const char *name, const char *kind, const char *remark)
{
    g_autofree char *line = remark ? g_strconcat(name ?: "", ": ", kind, remark, NULL) : NULL;
    g_autofree char *printable = line ? text_printable(line) : NULL;

    if (printable)
        (void)printf("\n%s\n", printable);
}

static void print_luns(json_object *luns)
{
    static const char *const headings[] = { "LUN",    "DEVICE",   "SIZE", "CLASS", "STATE",
                                            "TARGET", "SESSIONS", "WHY",  NULL };
    g_autoptr(Table) table = table_new(headings);

    json_each (row, luns) {
        g_autofree char *size = json_size_text(row, "size");
        g_autofree char *portals = portals_of(json_at(row, "paths"));
        const char *why = json_text(row, "problem", "reason")
                              ?: json_length(json_at(row, "drift")) ? "drift"
                                                                    : NULL;

        table_add(table, (const char *const[]){ json_text(row, "name"), json_text(row, "device"), size,
                                                json_text(row, "class"), json_text(row, "state"),
                                                json_text(row, "target"), portals, why });
    }
    (void)putchar('\n');
    table_print(table);
    json_each (row, luns) {
        json_object *drift = json_at(row, "drift");

        print_remark(json_text(row, "name"), "", json_text(row, "problem", "message"));
        print_remark(json_text(row, "name"), "", json_text(row, "note"));
        json_each (item, drift)
            print_remark(json_text(row, "name"), "drift: ", json_as_text(item));
    }
}

static char *count_calls(json_object *calls)
{
    uint64_t total = 0, failed = 0;

    json_each (call, calls) {
        total += json_number(call, "calls");
        failed += json_number(call, "failures");
    }
    return g_strdup_printf("%" PRIu64 "/%" PRIu64, total, failed);
}

static void print_servers(json_object *servers)
{
    static const char *const headings[] = { "TRUENAS",   "RELEASE",      "API", "DATASET", "USED",
                                            "AVAILABLE", "CALLS/FAILED", "WHY", NULL };
    g_autoptr(Table) table = table_new(headings);

    json_each (row, servers) {
        g_autofree char *used = json_size_text(row, "used");
        g_autofree char *available = json_size_text(row, "available");
        g_autofree char *calls = count_calls(json_at(row, "calls"));

        table_add(table, (const char *const[]){ json_text(row, "address"), json_text(row, "release"),
                                                json_text(row, "api"), json_text(row, "dataset"), used,
                                                available, calls, json_text(row, "problem", "reason") });
    }
    (void)putchar('\n');
    table_print(table);
    json_each (row, servers)
        print_remark(json_text(row, "backendConfig"), "", json_text(row, "problem", "message"));
}

void luns_print(json_object *listing)
{
    if (json_at(listing, "luns"))
        print_luns(json_at(listing, "luns"));
    if (json_at(listing, "truenas"))
        print_servers(json_at(listing, "truenas"));
}
