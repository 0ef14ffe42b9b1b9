/* The operations of truenas.h. Every check comes before the first change, and each change is made only if its
 * part is missing, so a run goes on from wherever another one stopped. */
#include "provisioner/drivers/truenas/change.h"

#include "lib/base/units.h"

#include <string.h>

/* Checks the arguments, and connects. */
static int begin_sizing(TruenasClient *client, const char *name, uint64_t size, GError **error)
{
    if (check_zvol_name(client->config, name, error) < 0)
        return -1;
    if (size == 0 || size > MAX_VOLUME_SIZE)
        return truenas_fail(error, TRUENAS_ERROR_BAD_SIZE, "a volume's size must be above 0 and at most 1Ei");
    return nas_connect(client, error);
}

static int read_volume(TruenasClient *client, Zvol *zvol, const char *name, uint64_t size, GError **error)
{
    if (zvol_read_lun(client, name, zvol, error) < 0)
        return -1;
    uint64_t unit = zvol_size_unit(zvol);

    zvol->wanted_size = (size + unit - 1) / unit * unit;
    if (zvol->record.state == ZVOL_DELETING)
        return truenas_fail(error, TRUENAS_ERROR_DELETING,
                            "a delete of %s was cut short: finish it with \"diskwarden truenas delete %s\"",
                            zvol->dataset, name);
    return 0;
}

static int complete(Zvol *zvol, GError **error)
{
    if ((!zvol->mapping || !zvol->exists) && zvol_check_export(zvol, error) < 0)
        return -1;
    if (zvol->size < zvol->wanted_size &&
        (zvol_check_space(zvol, error) < 0 || (zvol->exists && zvol_grow(zvol, error) < 0)))
        return -1;
    if (!zvol->exists && zvol_make(zvol, zvol_record_property(zvol, ZVOL_INCOMPLETE), zvol->mark, error) < 0)
        return -1;
    if (!zvol->recorded && zvol_change_record(zvol, ZVOL_INCOMPLETE, error) < 0)
        return -1;
    if (zvol_make_export(zvol, error) < 0)
        return -1;
    if (zvol->record.state == ZVOL_READY)
        return 0;
    return zvol_change_record(zvol, ZVOL_READY, error);
}

static int count_parts(const Zvol *zvol)
{
    return zvol->exists + zvol->recorded + !!zvol->extent + !!zvol->target + !!zvol->mapping;
}

/* "Already exists" has no code of its own. It shows in a second look, which finds that someone else, at the
 * same work, has come further. */
static int converge(Zvol *zvol, const char *name, uint64_t size, GError **error)
{
    for (int most_seen = 0;;) {
        g_autoptr(GError) cause = NULL;

        if (complete(zvol, &cause) == 0)
            return 0;
        most_seen = MAX(most_seen, count_parts(zvol));
        if (cause->code != TRUENAS_ERROR_FAILED || read_volume(zvol->client, zvol, name, size, NULL) < 0 ||
            count_parts(zvol) <= most_seen)
            return pass_on(&cause, error);
    }
}

TruenasVolume *truenas_ensure(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error)
{
    g_auto(Zvol) zvol = { run ? *run : (TruenasRun){ 0 } };

    if (begin_sizing(client, name, size, error) < 0 || nas_service_check(client, error) < 0 ||
        read_volume(client, &zvol, name, size, error) < 0 || converge(&zvol, name, size, error) < 0)
        return NULL;
    return zvol_describe(&zvol, error);
}

TruenasVolume *truenas_resize(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error)
{
    g_auto(Zvol) zvol = { run ? *run : (TruenasRun){ 0 } };

    if (begin_sizing(client, name, size, error) < 0 || read_volume(client, &zvol, name, size, error) < 0 ||
        (!zvol.exists && zvol_check_parent(&zvol, error) < 0))
        return NULL;
    if (!zvol.exists) {
        truenas_fail(error, TRUENAS_ERROR_NOT_FOUND, "there is no volume %s", zvol.dataset);
        return NULL;
    }
    if (zvol.wanted_size < zvol.size) {
        g_autofree char *actual = format_quantity(zvol.size);

        truenas_fail(error, TRUENAS_ERROR_BAD_SIZE, "%s has %s, and a volume cannot shrink", zvol.dataset,
                     actual);
        return NULL;
    }
    if (zvol.wanted_size > zvol.size && (zvol_check_space(&zvol, error) < 0 || zvol_grow(&zvol, error) < 0))
        return NULL;
    return zvol_describe(&zvol, error);
}

/* A clone rests on a snapshot, so this covers clones. */
static int check_no_snapshots(const Zvol *zvol, GError **error)
{
    int64_t count = zvol_count_snapshots(zvol, error);

    if (count > 0)
        return truenas_fail(error, TRUENAS_ERROR_HAS_SNAPSHOTS,
                            "%s has snapshots (%" G_GINT64_FORMAT
                            "): delete them, and any clones of them, on TrueNAS first",
                            zvol->dataset, count);
    return count < 0 ? -1 : 0;
}

/* The mark keeps an agent from exporting the zvol again between our steps. */
static int mark_and_remove(Zvol *zvol, GError **error)
{
    ZvolState before = zvol->record.state;
    g_autoptr(GError) cause = NULL;

    if (zvol->recorded && before != ZVOL_DELETING)
        (void)zvol_change_record(zvol, ZVOL_DELETING, &cause);
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_NOT_FOUND))
        return 0; /* Another delete has finished. */
    /* A full pool may have no room even for the mark, and deleting is the cure for that. */
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_POOL_FULL))
        g_clear_error(&cause);
    if (!cause && zvol_remove_export(zvol, &cause) == 0 && zvol_remove_dataset(zvol, &cause) == 0 &&
        zvol_check_gone(zvol, &cause) == 0)
        return 0;
    /* After a refusal the volume is to stay usable. After a lost connection, nobody can be told. */
    if (zvol->record.state != before && zvol->client->release != 0)
        (void)zvol_change_record(zvol, before, NULL);
    return pass_on(&cause, error);
}

int truenas_delete(TruenasClient *client, const char *name, const TruenasRun *run, GError **error)
{
    g_auto(Zvol) zvol = { run ? *run : (TruenasRun){ 0 } };

    if (check_zvol_name(client->config, name, error) < 0 || nas_connect(client, error) < 0 ||
        zvol_read_lun(client, name, &zvol, error) < 0)
        return -1;
    if (!zvol.exists && zvol_check_parent(&zvol, error) < 0)
        return -1;
    /* guard: nas-not-shared */
    if (zvol_check_exclusive(&zvol, error) < 0)
        return -1;
    /* guard: nas-no-logins */
    if (zvol.target && zvol_check_no_logins(&zvol, error) < 0)
        return -1;
    /* guard: nas-no-snapshots */
    if (zvol.exists && check_no_snapshots(&zvol, error) < 0)
        return -1;
    return mark_and_remove(&zvol, error);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(TruenasVolume *const *)a)->name, (*(TruenasVolume *const *)b)->name);
}

static int list_page(TruenasClient *client, NasInventory *page, GPtrArray *volumes, GError **error)
{
    if (zvol_read_page_exports(client, zvol_find_lun, page, error) < 0)
        return -1;
    json_each (item, page->zvols) {
        const char *dataset = json_text(item, "id");
        g_autoptr(GError) cause = NULL;
        g_auto(Zvol) zvol = { 0 };

        if (check_zvol_name(client->config, dataset + strlen(client->config->parent) + 1, NULL) < 0)
            continue;
        if (zvol_find_lun(client, page, dataset, &zvol, &cause) < 0 && cause->code == TRUENAS_ERROR_NOT_OURS)
            continue;
        TruenasVolume *volume = pass_on(&cause, error) < 0 ? NULL : zvol_describe(&zvol, error);

        if (!volume)
            return -1;
        g_ptr_array_add(volumes, volume);
    }
    return 0;
}

GPtrArray *truenas_list(TruenasClient *client, GError **error)
{
    g_autoptr(GPtrArray) volumes = g_ptr_array_new_with_free_func((GDestroyNotify)truenas_volume_free);
    g_auto(NasPages) pages = { client, client->config->parent };
    int more;

    if (nas_connect(client, error) < 0 || nas_parent_check(client, error) < 0)
        return NULL;
    while ((more = nas_pages_next(&pages, error)) > 0)
        if (list_page(client, &pages.page, volumes, error) < 0)
            return NULL;
    g_ptr_array_sort(volumes, by_name);
    return more < 0 ? NULL : g_steal_pointer(&volumes);
}

GPtrArray *truenas_sessions(TruenasClient *client, const char *iqn, GError **error)
{
    return nas_connect(client, error) < 0 ? NULL : nas_sessions_read(client, iqn, error);
}

int truenas_status(TruenasClient *client, LunServerStatus *ret_status, GError **error)
{
    g_autoptr(json_object) parent = nas_connect(client, error) < 0 ? NULL : nas_parent_read(client, error);
    int running = parent ? nas_service_runs(client, error) : -1;

    if (running < 0)
        return -1;
    *ret_status = (LunServerStatus){
        .api = client->socket ? "websocket" : "rest",
        .iscsi_running = running,
        .available = dataset_number(parent, "available"),
        .used = dataset_number(parent, "used"),
    };
    (void)g_strlcpy(ret_status->release, client->release_name, sizeof(ret_status->release));
    return 0;
}
