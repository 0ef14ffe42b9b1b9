/* Decides from what the portals showed whether the kernel may connect to a LUN. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"

static Attachment *attachment_for(const Lun *lun, const LunJob *job, const LunFacts *facts)
{
    const Wish *wish = job->wish;
    Attachment *attachment = attachment_new();

    attachment->name = g_strdup(wish->name);
    attachment->dir = state_dir_of(wish->class, lun->owner->options.state_dir);
    attachment->path = g_build_filename(wish->class->mount_dir, wish->entry, NULL);
    attachment->target = g_strdup(job->target);
    attachment->number = facts->number;
    attachment->multipath = job->paths->len > 1;
    (void)g_strlcpy(attachment->naa, facts->naa, sizeof(attachment->naa));
    return attachment;
}

/* What may change while the LUN stays linked. */
static void update_attachment(const LunJob *job)
{
    Attachment *attachment = job->attachment;

    (void)text_set(&attachment->class, job->wish->class->name);
    g_free(attachment->host_path);
    attachment->host_path = g_build_filename(job->wish->class->host_dir, job->wish->entry, NULL);
    g_strfreev(attachment->portals);
    attachment->portals = g_new0(char *, job->paths->len + 1);
    for (guint i = 0; i < job->paths->len; i++)
        attachment->portals[i] = g_strdup(((const LunPath *)job->paths->pdata[i])->portal);
}

/* Closes the paths that lead to another LUN than `naa`, and returns the facts of one that is left. */
static const LunFacts *keep_paths_to(const LunJob *job, const char *naa)
{
    const LunFacts *facts = NULL;

    for (guint i = 0; i < job->paths->len; i++) {
        LunPath *path = job->paths->pdata[i];

        if (!path->error && *naa && !text_equal(path->facts.naa, naa))
            lun_fail(&path->error, LUN_ERROR_WRONG_LUN, "LUN %d of %s at %s has the NAA %s, not %s",
                     path->facts.number, job->target, path->portal, path->facts.naa, naa);
        if (!path->error && !facts) {
            facts = &path->facts;
            naa = facts->naa;
        }
    }
    return facts;
}

/* The NAA of another LUN, if all the portals that showed one showed another. */
static const char *find_successor(const LunJob *job)
{
    const char *other = NULL;

    for (guint i = 0; job->attachment && i < job->paths->len; i++) {
        const LunPath *path = job->paths->pdata[i];

        if (!path->error && text_equal(path->facts.naa, job->attachment->naa))
            return NULL;
        other = path->error ? other : path->facts.naa;
    }
    return other;
}

static int check_not_taken(const Lun *lun, const char *naa, GError **error)
{
    g_autoptr(GPtrArray) all = luns_list(lun->owner);

    for (guint i = 0; i < all->len; i++) {
        const Lun *other = all->pdata[i];

        if (other != lun && other->attachment && text_equal(other->attachment->naa, naa))
            return lun_fail(error, LUN_ERROR_DUPLICATE, "it has the same NAA as the LUN %s, %s", other->name,
                            naa);
    }
    return 0;
}

LunStep lun_judge(Lun *lun, LunJob *job, const char *expected)
{
    const char *successor = find_successor(job);

    if (successor) {
        (void)g_strlcpy(lun->successor, successor, sizeof(lun->successor));
        lun_fail(
            &job->error, LUN_ERROR_REPLACED, "%s now serves another LUN there: its NAA is %s, not %s; %s",
            job->target, successor, job->attachment->naa,
            lun->owner->options.client ? "that one is linked once no PV or tenant's data is tied to the entry"
                                       : "to take that one, remove the LUN from the config and put it back");
        return lun_unlink;
    }
    const LunFacts *facts =
        keep_paths_to(job, *expected || !job->attachment ? expected : job->attachment->naa);

    if (!facts || (!job->attachment && check_not_taken(lun, facts->naa, &job->error) < 0))
        return NULL;
    if (job->attachment && !text_equal(facts->naa, job->attachment->naa)) {
        lun_fail(&job->error, LUN_ERROR_WRONG_LUN, "the portals of %s lead to different LUNs", job->target);
        return NULL;
    }
    *lun->successor = '\0';
    lun->facts = *facts;
    job->attachment = job->attachment ?: attachment_for(lun, job, facts);
    update_attachment(job);
    attachment_free(lun->attachment);
    lun->attachment = attachment_copy(job->attachment);
    return lun_connect;
}
