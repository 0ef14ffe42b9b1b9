#include "agent/commands/list_tables.h"

#include "agent/commands/commands.h"
#include "agent/csi_views.h"
#include "agent/lun_views.h"
#include "lib/base/table.h"
#include "lib/base/text.h"

#include <stdio.h>

static char *health_of(json_object *health)
{
    if (!health)
        return NULL;
    GString *text = g_string_new(json_at(health, "failing")      ? "failing"
                                 : json_flag(health, "readOnly") ? "ro"
                                                                 : "ok");

    if (json_number(health, "ioErrors"))
        g_string_append_printf(text, ",errors=%" G_GUINT64_FORMAT, json_number(health, "ioErrors"));
    if (json_at(health, "wearPercent"))
        g_string_append_printf(text, ",wear=%" G_GUINT64_FORMAT "%%,spare=%" G_GUINT64_FORMAT "%%",
                               json_number(health, "wearPercent"), json_number(health, "sparePercent"));
    return g_string_free(text, FALSE);
}

static char *note_of(json_object *volume)
{
    uint64_t total = json_number(volume, "wipe", "total");
    const char *phase = json_text(volume, "wipe", "phase");

    if (phase && total)
        return g_strdup_printf("%s %.0f%%", phase,
                               100.0 * (double)json_number(volume, "wipe", "done") / (double)total);
    return g_strdup(phase ?: json_text(volume, "hold", "reason"));
}

static void print_volumes(json_object *volumes)
{
    static const char *const headings[] = { "ENTRY", "DEVICE", "SIZE",  "MODEL", "HEALTH", "CLASS",
                                            "STATE", "PV",     "CLAIM", "WHY",   NULL };
    g_autoptr(Table) table = table_new(headings);

    json_each (row, volumes) {
        g_autofree char *size = json_size_text(row, "size");
        g_autofree char *health = health_of(json_at(row, "health"));
        g_autofree char *note = note_of(row);

        table_add(table, (const char *const[]){ json_text(row, "entry"), json_text(row, "device"), size,
                                                json_text(row, "model"), health, json_text(row, "class"),
                                                json_text(row, "state"), json_text(row, "pv"),
                                                json_text(row, "claim"), note });
    }
    table_print(table);
}

static void print_holds(json_object *volumes)
{
    json_each (row, volumes) {
        if (!json_at(row, "hold"))
            continue;
        g_autofree char *entry = text_printable(json_text(row, "entry") ?: "");
        g_autofree char *message = text_printable(json_text(row, "hold", "message") ?: "");
        g_autofree char *remedy = text_printable(json_text(row, "hold", "remedy") ?: "");

        (void)printf("\n%s: %s.\n  To end this: %s.\n", entry, message, remedy);
    }
}

static void print_disks(json_object *disks)
{
    static const char *const headings[] = { "DISK",    "SIZE",  "MODEL", "SERIAL", "TRANSPORT",
                                            "VERDICT", "CLASS", "WHY",   NULL };
    g_autoptr(Table) table = table_new(headings);

    json_each (row, disks) {
        g_autofree char *size = json_size_text(row, "size");

        table_add(table, (const char *const[]){ json_text(row, "device"), size, json_text(row, "model"),
                                                json_text(row, "serial"), json_text(row, "transport"),
                                                json_text(row, "verdict"), json_text(row, "class"),
                                                json_text(row, "reason") });
    }
    (void)putchar('\n');
    table_print(table);
}

void list_print(json_object *listing)
{
    print_volumes(json_at(listing, "volumes"));
    print_holds(json_at(listing, "volumes"));
    luns_print(listing);
    csi_print(listing);
    if (json_at(listing, "disks"))
        print_disks(json_at(listing, "disks"));
    if (!json_flag(listing, "running"))
        (void)command_fail(0, "no agent is running, so the states are those of its records");
    if (json_text(listing, "unready"))
        (void)command_fail(0, "not ready: %s", json_text(listing, "unready"));
}
