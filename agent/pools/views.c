#include "agent/pools/views.h"

#include "lib/base/table.h"
#include "lib/base/text.h"
#include "provisioner/drivers/pool/status.h"

#include <stdio.h>

/* clang-format off */
static const Metric
    size = { "diskwarden_pool_size_bytes", METRIC_GAUGE, "Size of the pool's volume groups.", { "pool" } },
    room = { "diskwarden_pool_room_bytes", METRIC_GAUGE, "The largest volume that the pool would make now.", { "pool" } },
    promised = { "diskwarden_pool_promised_bytes", METRIC_GAUGE, "Size of the pool's volumes and snapshots.", { "pool" } },
    data = { "diskwarden_pool_thin_data_ratio", METRIC_GAUGE,
        "Share of a thin pool's data that is used, of the most that it can grow to.", { "pool" } },
    metadata = { "diskwarden_pool_thin_metadata_ratio", METRIC_GAUGE, "Share of a thin pool's metadata that is used.", { "pool" } },
    volumes = { "diskwarden_pool_volumes", METRIC_GAUGE, "Volumes and snapshots of the pool.", { "pool", "state" } },
    holds = { "diskwarden_pool_holds", METRIC_GAUGE, "Holds of the pool and of its volumes.", { "pool", "reason" } };
/* clang-format on */

static void count_holds(Registry *gauges, const char *pool, json_object *row)
{
    json_each (hold, json_at(row, "holds"))
        registry_add(gauges, &holds, 1, pool, json_text(hold, "reason"));
}

void pools_add_metrics(Registry *gauges, json_object *pools)
{
    json_each (pool, pools) {
        const char *name = json_text(pool, "name");

        if (text_equal(json_text(pool, "state"), "absent"))
            continue;
        registry_add(gauges, &size, (double)json_number(pool, "size"), name);
        registry_add(gauges, &room, (double)json_number(pool, "room"), name);
        registry_add(gauges, &promised, (double)json_number(pool, "promised"), name);
        if (json_at(pool, "dataRatio")) {
            registry_add(gauges, &data, json_object_get_double(json_at(pool, "dataRatio")), name);
            registry_add(gauges, &metadata, json_object_get_double(json_at(pool, "metadataRatio")), name);
        }
        for (const char *const *reason = pool_hold_reasons; *reason; reason++)
            registry_add(gauges, &holds, 0, name, *reason);
        count_holds(gauges, name, pool);
        json_each (volume, json_at(pool, "volumes")) {
            registry_add(gauges, &volumes, 1, name, json_text(volume, "state"));
            count_holds(gauges, name, volume);
        }
    }
}

static char *percent(json_object *share)
{
    return share ? g_strdup_printf("%.0f%%", 100 * json_object_get_double(share)) : NULL;
}

static const char *first_reason(json_object *row)
{
    return json_length(json_at(row, "holds"))
               ? json_text(json_object_array_get_idx(json_at(row, "holds"), 0), "reason")
               : NULL;
}

static void add_pool(Table *table, json_object *pool)
{
    g_autofree char *total = json_size_text(pool, "size"), *left = json_size_text(pool, "room");
    g_autofree char *used = percent(json_at(pool, "dataRatio")),
                    *mapped = percent(json_at(pool, "metadataRatio"));
    g_autoptr(GString) disks = g_string_new(NULL);

    json_each (group, json_at(pool, "groups"))
        json_each (disk, json_at(group, "disks"))
            g_string_append_printf(disks, "%s%s", disks->len ? "," : "", json_as_text(disk));
    table_add(table, json_text(pool, "name"), json_flag(pool, "thin") ? "thin" : "thick",
              json_text(pool, "state"), total, left, used, mapped, disks->len ? disks->str : NULL,
              first_reason(pool) ?: json_text(pool, "note"));
}

static void add_volume(Table *table, json_object *pool, json_object *volume)
{
    g_autofree char *bytes = json_size_text(volume, "size");
    uint64_t total = json_number(volume, "wipe", "total");
    g_autofree char *progress =
        total ? g_strdup_printf("%.0f%%", 100.0 * (double)json_number(volume, "wipe", "done") / (double)total)
              : NULL;

    table_add(table, json_text(volume, "name"), json_text(pool, "name"), bytes, json_text(volume, "class"),
              json_text(volume, "state"), json_text(volume, "claim"), first_reason(volume) ?: progress);
}

static void print_holds(const char *kind, json_object *row)
{
    json_each (hold, json_at(row, "holds")) {
        (void)putchar('\n');
        print_line("%s%s: %s.", kind, json_text(row, "name") ?: "", json_text(hold, "message") ?: "");
        print_line("  To end this: %s.", json_text(hold, "remedy") ?: "");
    }
}

void pools_print(json_object *pools)
{
    g_autoptr(Table) pool_table =
        table_new("POOL", "KIND", "STATE", "SIZE", "ROOM", "DATA", "METADATA", "DISKS", "WHY");
    g_autoptr(Table) volume_table =
        table_new("POOL-VOLUME", "POOL", "SIZE", "CLASS", "STATE", "CLAIM", "WHY");
    size_t count = 0;

    if (json_length(pools) == 0)
        return;
    json_each (pool, pools) {
        add_pool(pool_table, pool);
        count += json_length(json_at(pool, "volumes"));
        json_each (volume, json_at(pool, "volumes"))
            add_volume(volume_table, pool, volume);
    }
    (void)putchar('\n');
    table_print(pool_table);
    if (count > 0) {
        (void)putchar('\n');
        table_print(volume_table);
    }
    json_each (pool, pools) {
        print_holds("pool ", pool);
        json_each (volume, json_at(pool, "volumes"))
            print_holds("", volume);
    }
}
