/* Empties a Filesystem volume on a worker thread: unlike a device, it needs paths and root's privileges. */
#include "cleaner/child.h"
#include "cleaner/job.h"
#include "cleaner/tree.h"
#include "lib/base/work.h"

#include <sys/statvfs.h>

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
    (void)tree_empty(wipe->fd, &wipe->cancelled, &job->removed, &wipe->error);
    child_set_idle_io(false);
}

static void emptied(void *data)
{
    g_autofree DirectoryJob *job = data;

    (void)g_source_remove(job->ticker);
    (void)tell_progress(job);
    wipe_describe(job->wipe, METHOD, job->size, "empty", 0);
    json_set_number(job->wipe->report, "files", job->removed);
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
