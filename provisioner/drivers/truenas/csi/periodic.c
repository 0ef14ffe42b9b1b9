#include "provisioner/drivers/truenas/csi/periodic.h"

#include "lib/base/log.h"
#include "lib/base/units.h"
#include "provisioner/drivers/truenas/csi/snapshots.h"

#include <string.h>

#define USUAL_SCHEMA "auto-%Y-%m-%d_%H-%M"
#define MAX_SCHEMA 150
/* Our clock dates the delete, and the server's the snapshots. Even one set to the wrong zone is within this.
 */
#define CLOCK_SLACK_S (G_TIME_SPAN_DAY / G_TIME_SPAN_SECOND)

char *periodic_pattern(TruenasClient *client, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(json_object) tasks =
        nas_query(client, "pool.snapshottask.query",
                  list_of(json_object_new_array(), select_only("naming_schema")), &cause);
    g_autoptr(GPtrArray) patterns = g_ptr_array_new_null_terminated(1, g_free, TRUE);

    /* Reading the tasks takes a role of its own, which only those with another schema need to grant. */
    if (cause && cause->code != TRUENAS_ERROR_FORBIDDEN) {
        (void)pass_on(&cause, error);
        return NULL;
    }
    g_ptr_array_add(patterns, naming_schema_pattern(USUAL_SCHEMA));
    json_each (task, tasks) {
        const char *schema = json_text(task, "naming_schema") ?: "";
        g_autofree char *pattern = strlen(schema) <= MAX_SCHEMA ? naming_schema_pattern(schema) : NULL;

        if (pattern && !g_ptr_array_find_with_equal_func(patterns, pattern, g_str_equal, NULL))
            g_ptr_array_add(patterns, g_steal_pointer(&pattern));
    }
    g_autofree char *any = g_strjoinv("|", (char **)patterns->pdata);

    return g_strconcat("(?:", any, ")$", NULL);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Returns 1 or 0. The oldest tend to come first by name, so a zvol that has to wait costs one read. */
static int are_all_late(const Zvol *zvol, const GPtrArray *names, int64_t after, GError **error)
{
    g_autofree char *periodic = periodic_pattern(zvol->client, error);
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();

    if (!periodic)
        return -1;
    for (guint i = 0; i < names->len; i++) {
        if (!g_regex_match_simple(periodic, strchr(names->pdata[i], '@') + 1, G_REGEX_ANCHORED, 0))
            return 0;
        g_ptr_array_add(sorted, names->pdata[i]);
    }
    g_ptr_array_sort(sorted, by_text);
    for (guint i = 0; i < sorted->len; i++) {
        g_autoptr(ZfsSnapshot) snapshot = NULL;

        if (zfs_snapshot_read(zvol->client, sorted->pdata[i], &snapshot, error) < 0)
            return -1;
        if (snapshot && (snapshot->ours || snapshot->created <= after))
            return 0;
    }
    return 1;
}

int periodic_drop_late(Zvol *zvol, const GPtrArray *names, GError **error)
{
    int64_t now = g_get_real_time() / G_USEC_PER_SEC;
    guint64 deleted;

    /* Earlier releases did not record the time, and a filesystem is never deleted by a call. */
    if (!parse_number(zvol_get(zvol, DELETED_AT) ?: "", 1, G_MAXINT64 / 2, &deleted)) {
        json_object *changes = json_object_new_object();

        changes_set_number(changes, DELETED_AT, now);
        return zvol_set(zvol, changes, error);
    }
    int64_t after = (int64_t)deleted + CLOCK_SLACK_S;
    int late = now > after ? are_all_late(zvol, names, after, error) : 0;

    /* With an export, someone may have written to it since. */
    /* guard: nas-csi-periodic-kept */
    if (late <= 0 || zvol_check_unexported(zvol, error) < 0)
        return late ? -1 : 0;
    log_info("%s has only snapshots left that tasks took after its delete: destroying them", zvol->dataset);
    for (guint i = 0; i < names->len; i++)
        if (zfs_snapshot_destroy(zvol->client, names->pdata[i], error) < 0)
            return -1;
    return 1;
}
