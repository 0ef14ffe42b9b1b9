#include "provisioner/drivers/truenas/csi/reap.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/naming.h"
#include "provisioner/drivers/truenas/csi/periodic.h"
#include "provisioner/drivers/truenas/csi/snapshots.h"

#include <string.h>

/* Periodic snapshots may keep hundreds of zvols for weeks, and a look at each takes a few requests. */
#define MOST_KEPT_AT_A_TIME 5
/* Of clones of clones. A sweep takes the rest. */
#define LONGEST_CHAIN 64

unsigned dataset_depth(const char *parent, const char *dataset)
{
    unsigned depth = 0;

    if (!parent || !g_str_has_prefix(dataset, parent) || dataset[strlen(parent)] != '/')
        return 0;
    for (const char *at = dataset + strlen(parent); *at; at++)
        depth += *at == '/';
    return depth;
}

/* Returns how many snapshots it let go of that existed only to be cloned or copied. */
static int drop_temporary(const Zvol *zvol, const GPtrArray *names, GError **error)
{
    int dropped = 0;

    for (guint i = 0; i < names->len; i++) {
        const char *id = names->pdata[i], *name = strchr(id, '@') + 1;
        g_autoptr(ZfsSnapshot) snapshot = NULL;

        if (!g_str_has_prefix(name, FOR_VOLUME) && !g_str_has_prefix(name, FOR_SNAPSHOT))
            continue;
        if (zfs_snapshot_read(zvol->client, id, &snapshot, error) < 0)
            return -1;
        if (!snapshot || snapshot->ours || snapshot->deleted)
            continue;
        if (zfs_snapshot_drop(zvol->client, id, error) < 0)
            return -1;
        dropped++;
    }
    return dropped;
}

/* Returns 1 if the dataset is gone, and 0 if snapshots keep it. */
static int reap(Zvol *zvol, GError **error)
{
    g_autoptr(GPtrArray) names = zfs_snapshot_names(zvol->client, zvol->dataset, error);
    int dropped = names ? drop_temporary(zvol, names, error) : -1;

    if (dropped == 0 && names->len > 0)
        dropped = periodic_drop_late(zvol, names, error);
    if (dropped < 0)
        return -1;
    int64_t left = dropped ? zvol_count_snapshots(zvol, error) : names->len;

    if (left != 0)
        return left < 0 ? -1 : 0;
    return zvol_remove_dataset(zvol, error) < 0 ? -1 : 1;
}

static bool is_home(const Zvol *zvol)
{
    return dataset_depth(zvol->config->snapshot_parent, zvol->dataset) == 1 &&
           text_equal(zvol_get(zvol, SNAPSHOT_HOME), zvol->dataset);
}

static bool is_doomed(const Zvol *zvol)
{
    const TruenasConfig *config = zvol->config;

    /* guard: nas-csi-sweep-only-deleted */
    if (!zvol_is_deleted(zvol))
        return false;
    /* A zvol may have been marked before the config said to retain, or by a release that did not read that.
     */
    /* guard: nas-csi-retain-marked */
    if (dataset_depth(config->parent, zvol->dataset) == 1)
        return !config->retain;
    return dataset_depth(config->snapshot_parent, zvol->dataset) == 2;
}

/* Returns 1 or 0. */
static int is_empty_home(const Zvol *zvol, GError **error)
{
    g_auto(NasPages) children = { zvol->client, zvol->dataset };
    int found = is_home(zvol) ? nas_pages_next(&children, error) : 1;

    return found < 0 ? -1 : !found;
}

/* The dataset that it was cloned from or, for a detached snapshot, lay in. NULL if there is none. */
static char *find_base(const Zvol *zvol)
{
    const char *origin = json_text(zvol->row, "origin", "rawvalue") ?: "";

    if (dataset_depth(zvol->config->snapshot_parent, zvol->dataset) == 2)
        return g_path_get_dirname(zvol->dataset);
    return strchr(origin, '@') ? g_strndup(origin, strcspn(origin, "@")) : NULL;
}

static bool is_refusal(const GError *cause)
{
    return cause && (cause->code == TRUENAS_ERROR_IN_USE || cause->code == TRUENAS_ERROR_HAS_SNAPSHOTS);
}

int reap_dataset(TruenasClient *client, const char *dataset, GError **error)
{
    g_autofree char *next = g_strdup(dataset);

    for (int left = LONGEST_CHAIN; next && left > 0; left--) {
        g_autoptr(GError) cause = NULL;
        g_auto(Zvol) zvol = { 0 };

        if (zvol_read(client, next, &zvol, error) < 0)
            return -1;
        int due = is_doomed(&zvol) ? 1 : is_empty_home(&zvol, error);

        if (due <= 0)
            return due;
        int gone = reap(&zvol, &cause);

        /* One that TrueNAS will not let go of does not fail another's delete. */
        if (is_refusal(cause))
            log_debug("%s is deleted, but stays for now: %s", next, cause->message);
        if (gone <= 0)
            return gone == 0 || is_refusal(cause) ? 1 : pass_on(&cause, error);
        g_free(next);
        next = find_base(&zvol);
    }
    return 0;
}

/* For a zvol that has snapshots. Some may be only our helpers. */
static int keep(Zvol *zvol, GError **error)
{
    int kept = reap_dataset(zvol->client, zvol->dataset, error);

    if (kept <= 0)
        return kept;
    log_info("%s is deleted, and stays on TrueNAS until its snapshots have gone", zvol->dataset);
    if (!zvol->config->reserve)
        return 0;
    /* Nothing will be written to it again. */
    json_object *settings = json_object_new_object();

    json_set_number(settings, "refreservation", 0);
    return zvol_update(zvol, settings, error);
}

/* A delete that ZFS refuses is not harmless: the server has by then removed each snapshot task and
 * replication task that names the zvol, and its snapshots would never expire. */
int reap_now(Zvol *zvol, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *base = find_base(zvol);
    int64_t snapshots = zvol_count_snapshots(zvol, error);

    if (snapshots < 0)
        return -1;
    /* guard: nas-csi-tasks-kept */
    if (snapshots > 0)
        return keep(zvol, error);
    if (zvol_remove_dataset(zvol, &cause) == 0)
        return base && reap_dataset(zvol->client, base, error) < 0 ? -1 : 0;
    return cause->code == TRUENAS_ERROR_HAS_SNAPSHOTS ? keep(zvol, error) : pass_on(&cause, error);
}

static bool has_children(const NasInventory *page, const char *dataset)
{
    json_each (row, page->zvols)
        if (dataset_depth(dataset, json_text(row, "id")) > 0)
            return true;
    return false;
}

/* Its own delete may still be at work. Where a new volume can then take the name, a second request to destroy
 * it, if that were slow, would hit the new one. */
static bool is_too_fresh(const Zvol *zvol)
{
    return naming_may_repeat(zvol->config) && zvol_was_deleted_lately(zvol);
}

/* A home's children inherit its mark, so they come along and show which homes are not worth a look. */
static GPtrArray *find_marked(TruenasClient *client, GError **error)
{
    g_autoptr(GPtrArray) datasets = g_ptr_array_new_with_free_func(g_free);
    g_auto(NasPages) pages = {
        .client = client,
        .condition =
            filter_any(filter_has_property(client, DELETED), filter_has_property(client, SNAPSHOT_HOME)),
    };
    int more;

    while ((more = nas_pages_next(&pages, error)) > 0)
        json_each (row, pages.page.zvols) {
            g_auto(Zvol) zvol = { 0 };

            if (zvol_find(client, &pages.page, json_text(row, "id"), &zvol, error) < 0)
                return NULL;
            /* guard: nas-csi-sweep-not-fresh */
            if ((is_doomed(&zvol) && !is_too_fresh(&zvol)) ||
                (is_home(&zvol) && !has_children(&pages.page, zvol.dataset)))
                g_ptr_array_add(datasets, g_strdup(zvol.dataset));
        }
    return more < 0 ? NULL : g_steal_pointer(&datasets);
}

int reap_some(TruenasClient *client, GError **error)
{
    g_autoptr(GPtrArray) datasets = find_marked(client, error);

    if (!datasets)
        return -1;
    /* By chance, so that none has to be remembered and none is always last. */
    for (int kept = 0; datasets->len > 0 && kept < MOST_KEPT_AT_A_TIME;) {
        g_autofree char *dataset =
            g_ptr_array_steal_index_fast(datasets, g_random_int_range(0, (gint32)datasets->len));
        int stays = reap_dataset(client, dataset, error);

        if (stays < 0)
            return -1;
        kept += stays;
    }
    return 0;
}
