#include "agent/commands/truenas_text.h"

#include "lib/base/table.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

#include <stdio.h>

void truenas_print_each(const char *label, json_object *texts)
{
    json_each (text, texts) {
        g_autofree char *line = text_printable(json_as_text(text));

        (void)printf("%s%s\n", label, line);
    }
}

static void print_drift(json_object *volume)
{
    g_autofree char *label = g_strdup_printf("# drift in %s: ", json_text(volume, "name"));

    truenas_print_each(label, json_at(volume, "drift"));
}

void truenas_print_volume(json_object *volume)
{
    g_autofree char *size = format_quantity(json_number(volume, "size"));
    const char *auth = json_text(volume, "auth");

    print_drift(volume);
    if (!text_equal(json_text(volume, "state"), "ready") || json_flag(volume, "dryRun"))
        return;
    (void)printf("# %s has %s, in blocks of %u bytes.\n", json_text(volume, "dataset"), size,
                 (unsigned)json_number(volume, "blockSize"));
    (void)printf("# For a node without the API key, add this to lunLists, with nodes%s and storageClass:\n",
                 text_equal(auth, "NONE")   ? ""
                 : text_equal(auth, "CHAP") ? ", chap"
                                            : ", chap, mutualChap");
    (void)printf(
        "- portals: %s\n  luns:\n  - name: \"%s\"\n    target: \"%s\"\n    lun: %u\n    naa: \"%s\"\n",
        json_format(json_at(volume, "portals")), json_text(volume, "name"), json_text(volume, "iqn"),
        (unsigned)json_number(volume, "lun"), json_text(volume, "naa"));
}

static void add_row(Table *table, json_object *volume)
{
    json_object *sessions = json_at(volume, "sessions");
    g_autofree char *size = text_size(json_number(volume, "size"));
    g_autofree char *used = text_size(json_number(volume, "used"));
    g_autoptr(GString) initiators = g_string_new(NULL);

    for (size_t i = 0; i < json_length(sessions); i++)
        g_string_append_printf(initiators, "%s%s", i ? "," : "",
                               json_text(json_object_array_get_idx(sessions, i), "initiator"));
    table_add(table, (const char *const[]){ json_text(volume, "name"), json_text(volume, "state"), size, used,
                                            json_text(volume, "iqn"), json_text(volume, "naa"),
                                            initiators->len ? initiators->str : NULL });
}

void truenas_print_list(json_object *result)
{
    static const char *const headings[] = {
        "NAME", "STATE", "SIZE", "USED", "IQN", "NAA", "LOGGED IN", NULL
    };
    json_object *volumes = json_at(result, "volumes");
    g_autofree char *used = text_size(json_number(result, "used"));
    g_autofree char *available = text_size(json_number(result, "available"));
    g_autoptr(Table) table = table_new(headings);

    (void)printf("%s over %s; iSCSI is %s; %s has %s used and %s available\n", json_text(result, "release"),
                 json_text(result, "api"), json_flag(result, "iscsiRunning") ? "on" : "off",
                 json_text(result, "dataset"), used, available);
    json_each (item, volumes)
        add_row(table, item);
    table_print(table);
    json_each (volume, volumes)
        print_drift(volume);
}
