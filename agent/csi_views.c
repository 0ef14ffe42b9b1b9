#include "agent/csi_views.h"

#include "lib/base/table.h"

#include <stdio.h>

static void add_volumes(Table *table, json_object *driver)
{
    json_object *volumes = json_at(driver, "volumes");

    json_each (row, volumes) {
        g_autofree char *paths = g_strdup_printf("%zu", json_length(json_at(row, "paths")));

        table_add(table, (const char *const[]){
                             json_text(row, "handle"), json_text(driver, "name"), json_text(row, "device"),
                             json_flag(row, "encrypted") ? "yes" : "no", paths, json_text(row, "trouble") });
    }
}

void csi_print(json_object *listing)
{
    json_object *drivers = json_at(listing, "csiDrivers");
    g_autoptr(Table) driver_table =
        table_new((const char *const[]){ "CSI-DRIVER", "BACKEND", "STATE", "NODE-ID", "WHY", NULL });
    g_autoptr(Table) volume_table = table_new(
        (const char *const[]){ "CSI-VOLUME", "DRIVER", "DEVICE", "LUKS", "PATHS", "TROUBLE", NULL });
    size_t volumes = 0;

    json_each (row, drivers) {
        table_add(driver_table, (const char *const[]){ json_text(row, "name"), json_text(row, "backend"),
                                                       json_text(row, "state"), json_text(row, "nodeId"),
                                                       json_text(row, "problem") });
        add_volumes(volume_table, row);
        volumes += json_length(json_at(row, "volumes"));
    }
    if (drivers) {
        (void)putchar('\n');
        table_print(driver_table);
    }
    if (volumes) {
        (void)putchar('\n');
        table_print(volume_table);
    }
}
