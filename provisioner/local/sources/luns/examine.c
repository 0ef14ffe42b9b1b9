#include "provisioner/local/sources/luns/steps.h"

#include "lib/iscsi/initiator.h"

#define CHECK_TIMEOUT_MS 10000

static void path_free(void *data)
{
    LunPath *path = data;

    g_free(path->portal);
    g_clear_error(&path->error);
    g_free(path);
}

GPtrArray *lun_paths_new(char *const *portals)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(path_free);

    for (; *portals; portals++) {
        LunPath *path = g_new0(LunPath, 1);

        path->portal = g_strdup(*portals);
        g_ptr_array_add(paths, path);
    }
    return paths;
}

int lun_examine(LunJob *job, GError **error)
{
    const LunList *list = job->wish->list;
    g_autofree char *initiator = initiator_name(error);
    g_auto(Chap) chap = { 0 };
    const Credentials credentials = { initiator, job->target, &chap, CHECK_TIMEOUT_MS };

    if (!initiator || libiscsi_load(error) < 0 || chap_load(&list->chap, &list->mutual, &chap, error) < 0)
        return -1;
    for (guint i = 0; i < job->paths->len; i++) {
        LunPath *path = job->paths->pdata[i];

        (void)lun_check(path->portal, &credentials, job->number, &path->facts, &path->error);
        path->answered = !g_error_matches(path->error, LUN_ERROR, LUN_ERROR_UNREACHABLE);
    }
    return 0;
}
