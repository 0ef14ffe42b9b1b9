/* Decides from what the portals showed whether the kernel may connect to a LUN. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"

static LunAttachment *attachment_for(const Lun *lun, const LunJob *job, const LunFacts *facts)
{
    const Wish *wish = job->wish;
    LunAttachment *attachment = g_new0(LunAttachment, 1);

    attachment->iscsi.name = g_strdup(wish->name);
    attachment->dir = state_dir_of(wish->class, lun->owner->options.state_dir);
    attachment->path = g_build_filename(wish->class->mount_dir, wish->entry, NULL);
    attachment->iscsi.target = g_strdup(job->target);
    attachment->iscsi.number = facts->number;
    attachment->iscsi.multipath = job->portals->len > 1;
    (void)g_strlcpy(attachment->iscsi.naa, facts->naa, sizeof(attachment->iscsi.naa));
    return attachment;
}

/* What may change while the LUN stays linked. */
static void update_attachment(const LunJob *job)
{
    LunAttachment *attachment = job->attachment;

    (void)text_set(&attachment->class, job->wish->class->name);
    g_free(attachment->host_path);
    attachment->host_path = g_build_filename(job->wish->class->host_dir, job->wish->entry, NULL);
    g_strfreev(attachment->iscsi.portals);
    attachment->iscsi.portals = g_new0(char *, job->portals->len + 1);
    for (guint i = 0; i < job->portals->len; i++)
        attachment->iscsi.portals[i] = g_strdup(((const IscsiPortal *)job->portals->pdata[i])->name);
}

/* Closes the paths that lead to another LUN than `naa`, and returns the facts of one that is left. */
static const LunFacts *keep_paths_to(const LunJob *job, const char *naa)
{
    const LunFacts *facts = NULL;

    for (guint i = 0; i < job->portals->len; i++) {
        IscsiPortal *portal = job->portals->pdata[i];

        if (!portal->error && *naa && !text_equal(portal->facts.naa, naa))
            lun_fail(&portal->error, LUN_ERROR_WRONG_LUN, "LUN %d of %s at %s has the NAA %s, not %s",
                     portal->facts.number, job->target, portal->name, portal->facts.naa, naa);
        if (!portal->error && !facts) {
            facts = &portal->facts;
            naa = facts->naa;
        }
    }
    return facts;
}

/* The NAA of another LUN, if all the portals that showed one showed another. */
static const char *find_successor(const LunJob *job)
{
    const char *other = NULL;

    for (guint i = 0; job->attachment && i < job->portals->len; i++) {
        const IscsiPortal *portal = job->portals->pdata[i];

        if (!portal->error && text_equal(portal->facts.naa, job->attachment->iscsi.naa))
            return NULL;
        other = portal->error ? other : portal->facts.naa;
    }
    return other;
}

static int check_not_taken(const Lun *lun, const char *naa, GError **error)
{
    g_autoptr(GPtrArray) all = luns_list(lun->owner);

    for (guint i = 0; i < all->len; i++) {
        const Lun *other = all->pdata[i];

        if (other != lun && other->attachment && text_equal(other->attachment->iscsi.naa, naa))
            return lun_fail(error, LUN_ERROR_DUPLICATE, "it has the same NAA as the LUN %s, %s", other->name,
                            naa);
    }
    return 0;
}

LunStep lun_judge(Lun *lun, LunJob *job)
{
    const char *expected = job->expected;
    const char *successor = find_successor(job);

    if (successor) {
        (void)g_strlcpy(lun->successor, successor, sizeof(lun->successor));
        lun_fail(
            &job->error, LUN_ERROR_REPLACED, "%s now serves another LUN there: its NAA is %s, not %s; %s",
            job->target, successor, job->attachment->iscsi.naa,
            lun->owner->options.client ? "that one is linked once no PV or tenant's data is tied to the entry"
                                       : "to take that one, remove the LUN from the config and put it back");
        return lun_step_unlink;
    }
    const LunFacts *facts =
        keep_paths_to(job, *expected || !job->attachment ? expected : job->attachment->iscsi.naa);

    if (!facts || (!job->attachment && check_not_taken(lun, facts->naa, &job->error) < 0))
        return NULL;
    if (job->attachment && !text_equal(facts->naa, job->attachment->iscsi.naa)) {
        lun_fail(&job->error, LUN_ERROR_WRONG_LUN, "the portals of %s lead to different LUNs", job->target);
        return NULL;
    }
    *lun->successor = '\0';
    lun->facts = *facts;
    job->attachment = job->attachment ?: attachment_for(lun, job, facts);
    update_attachment(job);
    attachment_free(lun->attachment);
    lun->attachment = attachment_copy(job->attachment);
    return lun_step_attach;
}
