#include "provisioner/local/sources/selectors/enrol.h"

#include "provisioner/local/sources/selectors/inventory.h"
#include "provisioner/local/sources/selectors/verdict.h"

static void describe_disk(json_object *row, const Disk *disk)
{
    json_object *paths = json_list(row, "paths");

    for (guint i = 0; i < disk->links->len; i++)
        json_append_text(paths, disk->links->pdata[i]);
    json_set_text(row, "model", disk->model);
    json_set_text(row, "vendor", disk->vendor);
    json_set_text(row, "serial", disk->serial);
    json_set_text(row, "transport", disk->transport);
    json_set_flag(row, "rotational", disk->rotational);
    json_set_text(row, "identity", disk->identity ? disk->identity->id : NULL);
}

static void describe_verdict(json_object *row, const Verdict *verdict)
{
    const char *name = verdict->kind == VERDICT_KNOWN ? "known" : "skip";

    json_set_text(row, "verdict", verdict->kind == VERDICT_LINK ? "link" : name);
    json_set_text(row, "reason", verdict->reason);
    json_set_flag(row, "eligible", verdict->eligible);
    json_set_text(row, "class", verdict->class ? verdict->class->name : NULL);
    json_set_text(row, "link", verdict->link);
    json_set_text(row, "target", verdict->target);
}

static Verdict *read_and_decide(const Scene *scene, Host *host, const Disk *disk)
{
    g_autoptr(Verdict) unread = verdict_decide(scene, disk, NULL);

    /* Unlike the agent, this also reads what no selector asks for, to say whether one could. */
    if (!unread->eligible)
        return g_steal_pointer(&unread);
    g_autoptr(Reading) reading = reading_take(host, disk->node, disk->identity);

    return verdict_decide(scene, disk, reading);
}

json_object *enrol_survey(const Settings *settings, GPtrArray *known, GError **error)
{
    g_autoptr(GPtrArray) disks = inventory_read(error);

    if (!disks)
        return NULL;
    g_autoptr(Entries) entries = entries_read(settings);
    g_autoptr(GHashTable) ids = known_ids(known);
    g_autoptr(Host) host = host_new();
    const Scene scene = { settings, entries, ids };
    json_object *rows = json_object_new_array();

    disks_add_known(disks, known, ids);
    for (guint i = 0; i < disks->len; i++) {
        const Disk *disk = disks->pdata[i];
        g_autoptr(Verdict) verdict = read_and_decide(&scene, host, disk);
        json_object *row = json_append(rows);

        json_set_text(row, "device", disk->node);
        json_set_number(row, "size", disk->size);
        describe_disk(row, disk);
        describe_verdict(row, verdict);
    }
    return rows;
}
