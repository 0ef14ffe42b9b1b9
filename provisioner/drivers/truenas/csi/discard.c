/* What was half made is first given the marks that it lacks, and then deleted like anything else. */
#include "provisioner/drivers/truenas/csi/discard.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/destroy.h"
#include "provisioner/drivers/truenas/csi/reap.h"
#include "provisioner/drivers/truenas/csi/reuse.h"
#include "provisioner/drivers/truenas/csi/source.h"

#include <string.h>

/* Where a create of one name may have left something. */
typedef struct {
    const char *name;
    GPtrArray *handles;
    ZvolSource source; /* all 0 unless a source has the create's mark */
} Remains;

static void remains_clear(Remains *remains)
{
    g_ptr_array_unref(remains->handles);
    source_clear(&remains->source);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Remains, remains_clear)

static void add_handle(Remains *remains, const char *handle)
{
    if (handle && name_is_plain(handle) &&
        !g_ptr_array_find_with_equal_func(remains->handles, handle, g_str_equal, NULL))
        g_ptr_array_add(remains->handles, g_strdup(handle));
}

/* By the marks, since the config or the class may have changed, and the name alone then gives no handle. */
static int find_remains(TruenasClient *client, Remains *remains, GError **error)
{
    const TruenasConfig *config = client->config;
    g_autofree char *mark = name_hashed(SOURCE_OF, remains->name);
    g_auto(NasPages) pages = {
        .client = client,
        .condition = filter_any(filter_property_is(client, VOLUME_NAME, remains->name),
                                filter_has_property(client, mark)),
    };
    int more;

    while ((more = nas_pages_next(&pages, error)) > 0)
        json_each (row, pages.page.zvols) {
            const char *dataset = json_text(row, "id");
            bool volume = dataset_depth(config->parent, dataset) == 1;
            g_auto(Zvol) zvol = { 0 };

            if (!volume && dataset_depth(config->snapshot_parent, dataset) != 2)
                continue;
            if (zvol_find(client, &pages.page, dataset, &zvol, error) < 0)
                return -1;
            if (volume && text_equal(zvol_get(&zvol, VOLUME_NAME), remains->name))
                add_handle(remains, zvol.name);
            if (!remains->source.snapshot && source_recall(&zvol, remains->name, &remains->source))
                add_handle(remains, strrchr(remains->source.dataset, '/') + 1);
        }
    return more;
}

/* For a zvol that does not count as a volume. Returns 1 or 0. */
static int is_half_made(const Remains *remains, const Zvol *zvol, GError **error)
{
    const ZvolSource *source = &remains->source;
    const char *origin = json_text(zvol->row, "origin", "rawvalue") ?: "";
    g_autofree char *helper = g_strconcat("@" FOR_VOLUME, zvol->name, NULL);

    if (zvol->size == 0 || zvol->other_extent || zvol_get(zvol, RECORD_PROPERTY))
        return 0;
    if (text_equal(source->dataset, zvol->dataset) && !zvol->extent)
        return source_may_have_made(source, zvol, error);
    /* democratic-csi and our earlier releases do not mark the source. */
    return zvol_was_begun_for(zvol, remains->name) ||
           (!zvol->extent && name_stands_for(zvol->name, remains->name) && g_str_has_suffix(origin, helper));
}

static int discard_volume(TruenasClient *client, const Remains *remains, const char *handle, bool whole,
                          GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", handle, NULL);
    g_auto(Zvol) zvol = { 0 };

    if (zvol_read(client, dataset, &zvol, error) < 0 ||
        (zvol.row && zvol_read_doomed(client, handle, &zvol, error) < 0))
        return -1;
    int half_made = zvol.row && !zvol_is_volume(&zvol) ? is_half_made(remains, &zvol, error) : 0;

    if (half_made < 0 ||
        (half_made &&
         zvol_set(&zvol, changes_add_volume(json_object_new_object(), &zvol, remains->name), error) < 0))
        return -1;
    /* guard: nas-csi-discard-own */
    if (!zvol_is_volume(&zvol) || !zvol_is_only_for(&zvol, remains->name))
        return 0;
    /* guard: nas-csi-discard-unfinished */
    if (zvol_is_live(&zvol) && !whole)
        return 0;
    /* A PV has had it after all, whatever the caller believes. */
    /* guard: nas-csi-discard-unused */
    if (holder_ever(&zvol)) {
        log_warning("%s stays on TrueNAS, since it has been attached to a node", dataset);
        return 0;
    }
    /* guard: nas-csi-discard-retain */
    if (client->config->retain && zvol_is_live(&zvol)) {
        log_info("%s and its export stay on TrueNAS, since deleteStrategy is retain", dataset);
        return 0;
    }
    if (text_equal(remains->source.dataset, dataset) && source_tidy_copy(&remains->source, &zvol, error) < 0)
        return -1;
    return zvol_destroy_volume(&zvol, error);
}

GPtrArray *nas_csi_find(TruenasClient *client, const char *name, GError **error)
{
    g_auto(Remains) remains = { name, g_ptr_array_new_with_free_func(g_free) };
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);

    if (nas_parent_check(client, error) < 0 || find_remains(client, &remains, error) < 0)
        return NULL;
    for (guint i = 0; i < remains.handles->len; i++) {
        g_auto(Zvol) zvol = { 0 };

        if (zvol_read_volume(client, remains.handles->pdata[i], &zvol, error) < 0)
            return NULL;
        /* guard: nas-csi-find-own */
        if (!zvol_is_volume(&zvol) || !zvol_is_live(&zvol) || !zvol_is_only_for(&zvol, name))
            continue;
        RemoteVolume *volume = zvol_as_remote(&zvol, error);

        if (!volume)
            return NULL;
        g_ptr_array_add(found, volume);
    }
    return g_steal_pointer(&found);
}

int nas_csi_discard(TruenasClient *client, const char *name, json_object *parameters, bool whole,
                    GError **error)
{
    g_auto(Remains) remains = { name, g_ptr_array_new_with_free_func(g_free) };
    const ZvolSource *source = &remains.source;
    g_autoptr(GError) cause = NULL;
    g_autofree char *usual = reuse_find_handle(client, name, parameters, &cause);

    /* A template may need a parameter that is no longer known. */
    if (cause && cause->domain != GRPC_ERROR)
        return pass_on(&cause, error);
    add_handle(&remains, usual);
    if (nas_parent_check(client, error) < 0 || find_remains(client, &remains, error) < 0 ||
        (source->copy && zfs_copy_check_idle(client, source->dataset, error) < 0))
        return -1;
    for (guint i = 0; i < remains.handles->len; i++)
        if (discard_volume(client, &remains, remains.handles->pdata[i], whole, error) < 0)
            return -1;
    if (!source->snapshot)
        return 0;
    /* The source may have been deleted since, and kept only by the helper snapshot. */
    g_autofree char *dataset = g_strndup(source->snapshot, strcspn(source->snapshot, "@"));

    return source_release(source, error) < 0 || reap_dataset(client, dataset, error) < 0 ? -1 : 0;
}

static int discard_attached(TruenasClient *client, const SnapshotId *id, GError **error)
{
    g_autofree char *handle = g_strconcat(id->volume, "@", id->name, NULL);
    g_autoptr(GPtrArray) found = nas_csi_list_snapshots(client, handle, NULL, error);

    if (!found || found->len == 0)
        return found ? 0 : -1;
    return nas_csi_destroy_snapshot(client, handle, error);
}

/* The helper snapshot is there from before the copy begins until the copy has its marks. */
static int discard_copy(const ZvolSource *source, const char *name, const SnapshotId *id, GError **error)
{
    g_autofree char *handle = g_strconcat(id->volume, "/", id->name, NULL);
    g_auto(Zvol) copy = { 0 };
    int begun = zfs_snapshot_exists(source->client, source->snapshot, error);

    if (begun < 0 || (begun && zfs_copy_check_idle(source->client, source->dataset, error) < 0) ||
        zvol_read(source->client, source->dataset, &copy, error) < 0)
        return -1;
    if (begun && copy.size > 0 && !zvol_is_detached_snapshot(&copy) &&
        zvol_set(&copy, changes_add_snapshot(json_object_new_object(), name, id->volume), error) < 0)
        return -1;
    /* guard: nas-csi-discard-own */
    if (zvol_is_detached_snapshot(&copy) && nas_csi_destroy_snapshot(source->client, handle, error) < 0)
        return -1;
    if (!begun)
        return 0;
    g_autofree char *volume = g_strndup(source->snapshot, strcspn(source->snapshot, "@"));

    return source_release(source, error) < 0 || reap_dataset(source->client, volume, error) < 0 ? -1 : 0;
}

static int discard_detached(TruenasClient *client, const char *name, const SnapshotId *id, GError **error)
{
    g_auto(ZvolSource) source = source_plan_detached(client, id);
    g_autofree char *home = g_path_get_dirname(source.dataset);

    return discard_copy(&source, name, id, error) < 0 || reap_dataset(client, home, error) < 0 ? -1 : 0;
}

int nas_csi_discard_snapshot(TruenasClient *client, const char *name, const char *volume, GError **error)
{
    g_auto(SnapshotId) id = { g_strdup(volume), name_in_zfs(name) };

    if (!name_is_plain(volume))
        return 0;
    if (nas_parent_check(client, error) < 0 || discard_attached(client, &id, error) < 0)
        return -1;
    return client->config->snapshot_parent ? discard_detached(client, name, &id, error) : 0;
}
