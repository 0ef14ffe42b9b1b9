#include "provisioner/local/sources/selectors/survey.h"

#include "lib/block/content.h"
#include "lib/block/probe.h"
#include "lib/block/usage.h"

#include <fcntl.h>

static BlankCheck *outcome(BlankCheckResult kind, char *reason)
{
    return g_memdup2(&(BlankCheck){ kind, reason }, sizeof(BlankCheck));
}

BlankCheck *blank_check_run(Host *host, const char *node, const Identity *identity)
{
    g_autoptr(Probe) probe = probe_entry(host, node, PROBE_HEALTH);
    g_autoptr(GError) error = NULL;
    g_autofree char *found = NULL, *signature = NULL;

    if (probe->kind != PROBE_DEVICE)
        return outcome(BLANK_CHECK_SKIPPED, g_strdup(probe->problem ?: "it is not a block device"));
    if (probe->health.failing)
        return outcome(BLANK_CHECK_SKIPPED, g_strdup_printf("it is failing: %s", probe->health.failing));
    dw_autoclose int fd = usage_claim_device(host, node, O_RDONLY, &error);

    if (fd < 0 || identity_verify(fd, identity, &error) < 0)
        return outcome(BLANK_CHECK_SKIPPED, g_strdup(error->message));
    if (content_test_blank(fd, &found, &signature, &error) < 0)
        return outcome(BLANK_CHECK_FAILED, g_strdup(error->message));
    if (found)
        return g_memdup2(&(BlankCheck){ BLANK_CHECK_FAILED, g_strdup(found), !signature },
                         sizeof(BlankCheck));
    return outcome(BLANK_CHECK_PASSED, NULL);
}

void blank_check_free(BlankCheck *check)
{
    if (!check)
        return;
    g_free(check->reason);
    g_free(check);
}

static void describe(json_object *row, const HostDisk *disk, const Verdict *verdict)
{
    const char *name = verdict->kind == VERDICT_KNOWN ? "known" : "skip";

    json_set_text(row, "device", disk->node);
    json_set_number(row, "size", disk->size);
    json_object *paths = json_list(row, "paths");

    for (guint i = 0; i < disk->links->len; i++)
        json_append_text(paths, disk->links->pdata[i]);
    json_set_text(row, "model", disk->model);
    json_set_text(row, "vendor", disk->vendor);
    json_set_text(row, "serial", disk->serial);
    json_set_text(row, "transport", disk->transport);
    json_set_flag(row, "rotational", disk->rotational);
    json_set_text(row, "identity", disk->identity ? disk->identity->id : NULL);
    json_set_text(row, "verdict", verdict->kind == VERDICT_LINK ? "link" : name);
    json_set_text(row, "reason", verdict->reason);
    json_set_flag(row, "eligible", verdict->eligible);
    json_set_text(row, "class", verdict->class ? verdict->class->name : NULL);
    json_set_text(row, "pool", verdict->pool ? verdict->pool->name : NULL);
    json_set_text(row, "link", verdict->link);
    json_set_text(row, "target", verdict->target);
}

json_object *disks_survey(const Settings *settings, GPtrArray *known, GError **error)
{
    g_autoptr(GPtrArray) disks = host_disks_read(error);

    if (!disks)
        return NULL;
    g_autoptr(Entries) entries = entries_read(settings);
    g_autoptr(GHashTable) ids = known_ids(known, disks);
    g_autoptr(Host) host = host_new();
    const VerdictContext context = { settings, entries, ids };
    json_object *rows = json_object_new_array();

    for (guint i = 0; i < disks->len; i++) {
        const HostDisk *disk = disks->pdata[i];
        g_autoptr(Verdict) unread = verdict_decide(&context, disk, NULL);
        /* Unlike the agent, this also reads what no selector asks for, to say whether one could. */
        g_autoptr(BlankCheck) check =
            unread->eligible ? blank_check_run(host, disk->node, disk->identity) : NULL;
        g_autoptr(Verdict) verdict = verdict_decide(&context, disk, check);

        describe(json_append(rows), disk, verdict);
    }
    return rows;
}
