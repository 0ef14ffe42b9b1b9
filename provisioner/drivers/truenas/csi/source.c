#include "provisioner/drivers/truenas/csi/source.h"

#include "lib/base/text.h"

#include <string.h>

void source_clear(ZvolSource *source)
{
    g_clear_pointer(&source->dataset, g_free);
    g_clear_pointer(&source->snapshot, g_free);
}

static char *snapshot_for(const TruenasConfig *config, const CreateRequest *request, const char *handle)
{
    g_auto(SnapshotId) id = { 0 };

    if (request->source_volume)
        return name_is_plain(request->source_volume)
                   ? g_strconcat(config->parent, "/", request->source_volume, "@" FOR_VOLUME, handle, NULL)
                   : NULL;
    if (!snapshot_id_parse(request->source_snapshot, &id) || (id.detached && !config->snapshot_parent))
        return NULL;
    if (id.detached)
        return g_strconcat(config->snapshot_parent, "/", request->source_snapshot, "@" FOR_VOLUME, handle,
                           NULL);
    return g_strconcat(config->parent, "/", request->source_snapshot, NULL);
}

int source_plan(TruenasClient *client, const CreateRequest *request, const char *handle, ZvolSource *source,
                GError **error)
{
    int copy = class_flag(
        client->config, request->parameters,
        request->source_volume ? "detachedVolumesFromVolumes" : "detachedVolumesFromSnapshots", error);

    if (copy < 0 || (copy && zfs_copy_check_offered(client, error) < 0))
        return -1;
    *source = (ZvolSource){
        .client = client,
        .dataset = g_strconcat(client->config->parent, "/", handle, NULL),
        .snapshot = snapshot_for(client->config, request, handle),
        .temporary = request->source_volume || !strchr(request->source_snapshot, '@'),
        .copy = copy,
    };
    if (!source->snapshot)
        return grpc_fail(error, GRPC_NOT_FOUND, "the source's handle names nothing on TrueNAS");
    return 0;
}

int source_read(ZvolSource *source, GError **error)
{
    TruenasClient *client = source->client;
    g_autofree char *dataset = g_strndup(source->snapshot, strcspn(source->snapshot, "@"));
    g_autofree char *home = g_path_get_dirname(dataset);
    bool volume = text_equal(home, client->config->parent);
    g_auto(Zvol) zvol = { 0 };

    if ((volume ? zvol_read_volume(client, dataset + strlen(home) + 1, &zvol, error)
                : zvol_read(client, dataset, &zvol, error)) < 0)
        return -1;
    source->usable = volume ? zvol_is_volume(&zvol) : zvol_is_detached_snapshot(&zvol);
    source->size = zvol.size;
    source->block_size = zvol.record.block_size;
    source->unit = zvol_size_unit(&zvol);
    if (source->temporary) {
        source->usable &= zvol_is_live(&zvol);
        return 0;
    }
    g_autoptr(GPtrArray) found = zfs_snapshots(client, source->snapshot, error);
    const ZfsSnapshot *snapshot = found && found->len ? found->pdata[0] : NULL;

    source->usable &= snapshot && snapshot->ours && !snapshot->deleted;
    if (snapshot && snapshot->size)
        source->size = snapshot->size;
    return found ? 0 : -1;
}

int source_check_made(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);
    int made = text_equal(json_text(zvol->row, "origin", "rawvalue"), source->snapshot);

    if (source->copy && (zfs_copy_check_idle(source->client, source->dataset, error) < 0 ||
                         (made = zfs_snapshot_exists(source->client, copied, error)) < 0))
        return -1;
    /* Not final for a copy, whose job another controller may have started just now. */
    /* guard: nas-csi-made-from-source */
    if (!made || zvol->extent || zvol->other_extent)
        return grpc_fail(error, source->copy ? GRPC_ABORTED : GRPC_ALREADY_EXISTS,
                         "%s exists, and was not made from %s%s", source->dataset, source->snapshot,
                         source->copy ? "; if a failed copy left it, delete it on TrueNAS" : "");
    return 0;
}

int source_make(const ZvolSource *source, GError **error)
{
    if ((source->copy && zfs_copy_check_idle(source->client, source->dataset, error) < 0) ||
        (source->temporary && zfs_snapshot_take(source->client, source->snapshot, NULL, error) < 0))
        return -1;
    return (source->copy ? zfs_copy : zfs_clone)(source->client, source->snapshot, source->dataset, error);
}

int source_tidy(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);

    if (source->copy && !zvol_is_live(zvol) && zfs_snapshot_drop(source->client, copied, error) < 0)
        return -1;
    return source->temporary ? zfs_snapshot_drop(source->client, source->snapshot, error) : 0;
}
