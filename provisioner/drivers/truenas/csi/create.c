/* Each step is taken only if its result is missing, so a call goes on from wherever another one, or
 * democratic-csi, stopped. */
#include "provisioner/drivers/truenas/csi/create.h"

#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/naming.h"
#include "provisioner/drivers/truenas/csi/reuse.h"
#include "provisioner/drivers/truenas/csi/source.h"

#define USUAL_SIZE (UINT64_C(1) << 30)
/* Each time another controller, at the same work, may have been one step ahead. */
#define ATTEMPTS 6

typedef struct {
    TruenasClient *client;
    Call *call;
    const CreateRequest *request;
    const char *handle;
    VolumeTexts texts;
    ZvolSource source; /* all 0 for a blank volume */
    Zvol zvol;
    bool nothing_made; /* is certain, so that a failure can be final */
    bool making;       /* an attempt of this call may have made something */
    bool exporting;    /* an attempt has come that far */
} NewZvol;

static void new_zvol_clear(NewZvol *wanted)
{
    source_clear(&wanted->source);
    zvol_clear(&wanted->zvol);
    volume_texts_clear(&wanted->texts);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NewZvol, new_zvol_clear)

static int look(NewZvol *wanted, GError **error)
{
    return zvol_read_planned(wanted->client, wanted->handle, wanted->texts.export_name, &wanted->zvol, error);
}

static const char *source_type(const CreateRequest *request)
{
    return request->source_volume ? "volume" : request->source_snapshot ? "snapshot" : NULL;
}

static json_object *first_marks(const NewZvol *wanted)
{
    const CreateRequest *request = wanted->request;
    const TruenasConfig *config = wanted->client->config;
    const ZvolRecord *record = &wanted->zvol.record;
    json_object *marks = map_of({ DRIVER, config->driver }, { INSTANCE, config->instance_id },
                                { EXPORT_NAME, record->export_name }, { PVC, wanted->texts.pvc });

    changes_set_number(marks, BLOCK_SIZE, wanted->source.block_size ?: record->block_size);
    json_set_text(marks, SOURCE_TYPE, source_type(request));
    json_set_text(marks, SOURCE_ID, request->source_volume ?: request->source_snapshot);
    return changes_add_volume(marks, &wanted->zvol, request->name);
}

static int choose_size(NewZvol *wanted, uint64_t least, uint64_t unit, GError **error)
{
    const SizeRules rules = { unit, least, MAX_VOLUME_SIZE, least ?: USUAL_SIZE };

    return driver_choose_size(wanted->request->size, &rules, &wanted->zvol.wanted_size, error);
}

static int check_new(NewZvol *wanted, GError **error)
{
    ZvolSource *source = &wanted->source;
    const Zvol *zvol = &wanted->zvol;

    if (source->snapshot && source_read(source, error) < 0)
        return -1;
    /* guard: nas-csi-source-is-ours */
    if (source->snapshot && !source->usable)
        return grpc_fail(error, GRPC_NOT_FOUND, "TrueNAS has no CSI %s %s", source_type(wanted->request),
                         wanted->request->source_volume ?: wanted->request->source_snapshot);
    if (choose_size(wanted, source->size, source->unit ?: zvol_size_unit(zvol), error) < 0 ||
        nas_service_check(wanted->client, error) < 0)
        return -1;
    return zvol_check_export(zvol, error) < 0 ? -1 : zvol_check_space(zvol, error);
}

/* If someone else has finished and deleted the volume meanwhile, the target of our last attempt came after
 * that. */
static int remove_late_target(NewZvol *wanted, GError **error)
{
    Zvol *zvol = &wanted->zvol;

    zvol->target = wanted->exporting ? zvol_bare_target(zvol) : NULL;
    if (!zvol->target)
        return 0;
    if (zvol_remove_export(zvol, error) < 0)
        return -1;
    return look(wanted, error);
}

/* The zvol is then known without another look. */
static int make_blank(NewZvol *wanted, GError **error)
{
    Zvol *zvol = &wanted->zvol;
    g_autofree char *comment = zvol_first_comment(zvol, wanted->request->name);
    g_autoptr(json_object) marks = first_marks(wanted);

    /* guard: nas-csi-not-late */
    if (call_check(wanted->call, error) < 0 || zvol_make(zvol, json_object_get(marks), comment, error) < 0)
        return -1;
    zvol->row = map_of({ "id", zvol->dataset }, { "type", "VOLUME" });
    (void)json_object_array_add(zvol->inventory->zvols, zvol->row);
    zvol->recorded = true;
    if (nas_is_core(wanted->client)) {
        json_set_text(zvol->properties, DESCRIPTION, comment);
        return zvol_set(zvol, g_steal_pointer(&marks), error);
    }
    json_object_put(zvol->properties);
    zvol->properties = g_steal_pointer(&marks);
    return 0;
}

static int make(NewZvol *wanted, GError **error)
{
    Zvol *zvol = &wanted->zvol;

    if (remove_late_target(wanted, error) < 0)
        return -1;
    wanted->nothing_made = true;
    if (check_new(wanted, error) < 0)
        return -1;
    wanted->nothing_made = false;
    wanted->making = true;
    if (!wanted->source.snapshot)
        return make_blank(wanted, error);
    if (source_make(&wanted->source, wanted->call, error) < 0 || look(wanted, error) < 0)
        return -1;
    return zvol->row ? 0 : grpc_fail(error, GRPC_ABORTED, "%s went as it was made", zvol->dataset);
}

static int mark(NewZvol *wanted, GError **error)
{
    Zvol *zvol = &wanted->zvol;
    ZvolSource *source = &wanted->source;

    if (source->snapshot &&
        (source_check_made(source, zvol, error) < 0 || (!source->unit && source_read(source, error) < 0)))
        return -1;
    /* guard: nas-csi-create-takes-nothing */
    if (!source->snapshot && !zvol_was_begun_for(zvol, wanted->request->name))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists, and is not a CSI volume", zvol->dataset);
    zvol->record.block_size = source->block_size ?: zvol->record.block_size;
    return zvol_set(zvol, first_marks(wanted), error);
}

static int accept_existing(NewZvol *wanted, GError **error)
{
    const CreateRequest *request = wanted->request;
    Zvol *zvol = &wanted->zvol;
    bool may_grow = wanted->source.snapshot && !zvol_is_live(zvol);
    bool reused = !zvol_is_only_for(zvol, request->name);
    /* A claim that is made again need not name what its forerunner was restored from. */
    bool any_source = reused && zvol_is_live(zvol) && !source_type(request);

    if (zvol_is_deleted(zvol))
        return grpc_fail(
            error, GRPC_ALREADY_EXISTS,
            "%s is a deleted volume, which its snapshots keep: use another name, or destroy them on TrueNAS",
            zvol->dataset);
    if (reused && reuse_check(zvol, request, &wanted->texts, error) < 0)
        return -1;
    /* guard: nas-csi-same-order */
    if (!any_source &&
        !text_equal(zvol_get(zvol, SOURCE_ID), request->source_volume ?: request->source_snapshot))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists with another source", zvol->dataset);
    if ((zvol->size < request->size.required && !may_grow) ||
        (request->size.limit && zvol->size > request->size.limit))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists with a size of %" G_GUINT64_FORMAT " bytes",
                         zvol->dataset, zvol->size);
    if (!reused)
        return 0;
    wanted->nothing_made = true;
    if (call_check(wanted->call, error) < 0 || reuse_take(zvol, request->name, wanted->texts.pvc, error) < 0)
        return -1;
    wanted->nothing_made = false;
    return 0;
}

/* A clone or copy has its source's size, and no settings of its own. */
static int shape(NewZvol *wanted, GError **error)
{
    Zvol *zvol = &wanted->zvol;
    g_autoptr(json_object) settings =
        map_of({ "compression", zvol->config->compression }, { "deduplication", zvol->config->dedup });

    if (choose_size(wanted, zvol->size, zvol_size_unit(zvol), error) < 0 ||
        (zvol->wanted_size > zvol->size && zvol_grow(zvol, error) < 0))
        return -1;
    if (zvol->config->reserve)
        json_set_number(settings, "refreservation", zvol->size);
    return json_object_object_length(settings) ? zvol_update(zvol, json_object_get(settings), error) : 0;
}

static int complete(NewZvol *wanted, GError **error)
{
    Zvol *zvol = &wanted->zvol;
    const ZvolSource *source = &wanted->source;

    if (look(wanted, error) < 0 || (!zvol->row && make(wanted, error) < 0) ||
        (!zvol_is_volume(zvol) && mark(wanted, error) < 0) || accept_existing(wanted, error) < 0)
        return -1;
    if (source->snapshot && (source_tidy_copy(source, zvol, error) < 0 || source_release(source, error) < 0))
        return -1;
    if (zvol_is_live(zvol))
        return 0;
    wanted->exporting = true;
    zvol->wanted_comment = wanted->texts.extent_comment;
    return source->snapshot && shape(wanted, error) < 0 ? -1
                                                        : zvol_finish(zvol, wanted->texts.properties, error);
}

static bool is_passing(const GError *cause)
{
    return cause->domain == GRPC_ERROR && (cause->code == GRPC_ABORTED || cause->code == GRPC_CANCELLED ||
                                           cause->code == GRPC_DEADLINE_EXCEEDED);
}

RemoteVolume *nas_csi_create(TruenasClient *client, Call *call, const CreateRequest *request, GError **error)
{
    g_autofree char *handle = reuse_find_handle(client, request->name, request->parameters, error);
    g_auto(NewZvol) wanted = { client, call, request, handle };
    g_autoptr(GError) cause = NULL;

    if (!handle || naming_texts(client->config, request, handle, &wanted.texts, error) < 0)
        return NULL;
    if (source_type(request) && source_plan(client, request, handle, &wanted.source, error) < 0)
        return NULL;
    for (int left = ATTEMPTS; complete(&wanted, &cause) < 0; g_clear_error(&cause)) {
        if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_FAILED) && !wanted.nothing_made && --left)
            continue;
        /* After a final code, nobody would come back for the half-made volume. */
        /* guard: nas-csi-not-final */
        if (cause->domain == TRUENAS_ERROR && !wanted.nothing_made)
            cause->code = TRUENAS_ERROR_FAILED;
        /* guard: nas-csi-not-final-once-making */
        if (wanted.making && !is_passing(cause))
            *cause = (GError){ GRPC_ERROR, GRPC_UNAVAILABLE, cause->message };
        g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }
    return zvol_as_remote(&wanted.zvol, error);
}

/* Snapshots. */

/* A zvol names its deleted snapshots for as long as clones keep them. */
static int forget_deleted(Zvol *zvol, const char *name, GError **error)
{
    json_object *changes = json_object_new_object();

    json_object_object_foreach (zvol->properties, key, value) {
        if (!g_str_has_prefix(key, DELETED_SNAPSHOT))
            continue;
        g_autofree char *id = g_strconcat(zvol->dataset, "@", json_as_text(value), NULL);
        int exists = zfs_snapshot_exists(zvol->client, id, error);

        if (exists > 0 && text_equal(json_as_text(value), name))
            exists = grpc_fail(error, GRPC_ALREADY_EXISTS, "%s is a deleted snapshot, which clones keep", id);
        if (exists < 0) {
            json_object_put(changes);
            return -1;
        }
        if (!exists)
            changes_remove(changes, key);
    }
    return zvol_set(zvol, changes, error);
}

static int take_attached(TruenasClient *client, Call *call, const char *name, const SnapshotId *id,
                         GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    if (zvol_read_live(client, id->volume, &zvol, error) < 0 || forget_deleted(&zvol, id->name, error) < 0)
        return -1;
    /* guard: nas-csi-not-late */
    if (call_check(call, error) < 0)
        return -1;
    g_autofree char *whole = g_strconcat(zvol.dataset, "@", id->name, NULL);
    json_object *marks = changes_add_snapshot(json_object_new_object(), name, id->volume);

    json_set_text(marks, FINISHED, "true");
    return zfs_snapshot_take(client, whole, marks, error);
}

/* The filesystem that holds one volume's detached snapshots. */
static int make_home(TruenasClient *client, Call *call, const char *snapshot, GError **error)
{
    g_autofree char *dataset = g_path_get_dirname(snapshot);
    g_auto(Zvol) home = { 0 };

    if (zvol_read(client, dataset, &home, error) < 0)
        return -1;
    if (home.row)
        return 0;
    if (call_check(call, error) < 0)
        return -1;
    g_autoptr(json_object) marks = map_of({ SNAPSHOT_HOME, dataset });
    json_object *data = map_of({ "name", dataset }, { "type", "FILESYSTEM" });

    json_set(data, "user_properties", properties_as_list(marks));
    json_set_flag(data, "create_ancestors", true);
    return nas_call(client, "pool.dataset.create", list_of(data), NULL, error);
}

static int copy_out(ZvolSource *source, Call *call, Zvol *copy, const char *name, const char *volume,
                    GError **error)
{
    if (source_read(source, error) < 0)
        return -1;
    if (!copy->row && !source->usable)
        return grpc_fail(error, GRPC_NOT_FOUND, "TrueNAS has no CSI volume %s", volume);
    if (!copy->row &&
        (make_home(source->client, call, source->dataset, error) < 0 ||
         source_make(source, call, error) < 0 || zvol_read(source->client, source->dataset, copy, error) < 0))
        return -1;
    if (source_check_made(source, copy, error) < 0)
        return -1;
    json_object *marks = json_object_new_object();

    changes_set_number(marks, BLOCK_SIZE, source->block_size);
    return zvol_set(copy, changes_add_snapshot(marks, name, volume), error);
}

static int take_detached(TruenasClient *client, Call *call, const char *name, const SnapshotId *id,
                         GError **error)
{
    const TruenasConfig *config = client->config;

    if (!config->snapshot_parent)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "detachedSnapshots needs zfs.detachedSnapshotsDatasetParentName in the config");
    g_auto(Zvol) copy = { 0 };
    g_auto(ZvolSource) source = source_plan_detached(client, id);

    if (zfs_copy_check_offered(client, error) < 0 || zvol_read(client, source.dataset, &copy, error) < 0 ||
        (!zvol_is_detached_snapshot(&copy) && copy_out(&source, call, &copy, name, id->volume, error) < 0) ||
        source_tidy_copy(&source, &copy, error) < 0 || source_release(&source, error) < 0)
        return -1;
    return zvol_set_one(&copy, FINISHED, "true", error);
}

RemoteSnapshot *nas_csi_snapshot(TruenasClient *client, Call *call, const char *name, const char *volume,
                                 json_object *parameters, GError **error)
{
    int detached = class_flag(client->config, parameters, "detachedSnapshots", error);
    g_auto(SnapshotId) id = { g_strdup(volume), name_in_zfs(name), detached > 0 };
    g_autofree char *handle = g_strconcat(volume, id.detached ? "/" : "@", id.name, NULL);

    if (detached < 0)
        return NULL;
    g_autoptr(GPtrArray) all = snapshot_name_is_unique(name)
                                   ? nas_csi_list_snapshots(client, handle, NULL, error)
                                   : nas_csi_snapshots_named(client, id.name, error);

    if (!all)
        return NULL;
    /* A name belongs to one volume. */
    for (guint i = 0; i < all->len; i++) {
        const RemoteSnapshot *known = all->pdata[i];

        if (!text_equal(known->handle + strlen(known->volume) + 1, id.name))
            continue;
        if (!text_equal(known->volume, volume)) {
            (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "the snapshot %s is of another volume",
                            known->handle);
            return NULL;
        }
        /* A copy goes through its steps again: a slower controller may have left a temporary snapshot. */
        if (id.detached && text_equal(known->handle, handle))
            break;
        return g_ptr_array_steal_index(all, i);
    }
    if (!name_is_plain(volume)) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "that is not the handle of a volume on TrueNAS");
        return NULL;
    }
    if ((id.detached ? take_detached : take_attached)(client, call, name, &id, error) < 0)
        return NULL;
    g_autoptr(GPtrArray) made = nas_csi_list_snapshots(client, handle, NULL, error);

    if (made && made->len == 0)
        (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists, but is deleted or not a CSI snapshot",
                        handle);
    return made && made->len ? g_ptr_array_steal_index(made, 0) : NULL;
}
