/* Empties a Filesystem volume on a worker thread: unlike a device, it needs paths and root's privileges. */
#include "cleaner/child.h"
#include "cleaner/job.h"
#include "cleaner/tree.h"
#include "lib/base/work.h"
#include "lib/block/root.h"

#include <sys/statvfs.h>
#include <unistd.h>

#define PROGRESS_MS 250
#define METHOD "delete"

typedef struct {
    Wipe *wipe;
    gsize removed; /* atomic */
    uint64_t size;
    guint ticker;
} DirectoryJob;

static gboolean tell_progress(void *data)
{
    DirectoryJob *job = data;

    wipe_tell_progress(job->wipe, METHOD, (gsize)g_atomic_pointer_get(&job->removed), 0);
    return G_SOURCE_CONTINUE;
}

static void empty(void *data)
{
    DirectoryJob *job = data;
    Wipe *wipe = job->wipe;
    struct statvfs filesystem;

    if (fstatvfs(wipe->fd, &filesystem) == 0)
        job->size = (uint64_t)filesystem.f_blocks * filesystem.f_frsize;
    child_set_idle_io(true);
    if (tree_empty(wipe->fd, &wipe->cancelled, &job->removed, &wipe->error) == 0 &&
        root_restore(wipe->fd, wipe->root, &wipe->error) == 0 && syncfs(wipe->fd) < 0)
        dw_fail_errno(&wipe->error, errno, "cannot flush its filesystem");
    child_set_idle_io(false);
}

static void emptied(void *data)
{
    g_autofree DirectoryJob *job = data;

    (void)g_source_remove(job->ticker);
    (void)tell_progress(job);
    wipe_describe(job->wipe, METHOD, job->size, "empty", 0);
    json_set_number(job->wipe->report, "files", job->removed);
    if (wipe_needs_device(&job->wipe->spec)) {
        json_object *fallback = json_append(json_list(job->wipe->report, "fallbacks"));

        json_set_text(fallback, "from", wipe_method_name(job->wipe->spec.method));
        json_set_text(fallback, "reason",
                      "a directory can only be emptied: no block was erased or read back");
    }
    wipe_conclude(job->wipe);
}

void directory_job_start(Wipe *wipe)
{
    static const WorkType emptying = { empty, emptied };
    DirectoryJob *job = g_new(DirectoryJob, 1);

    *job = (DirectoryJob){ .wipe = wipe, .ticker = g_timeout_add(PROGRESS_MS, tell_progress, job) };
    wipe->job = job;
    (void)tell_progress(job);
    work_start(&emptying, job);
}
