/* Creating and growing. Every check comes before the first change, and each change is made only if its
 * part is missing, so a run goes on from wherever another one stopped. */
#include "provisioner/drivers/truenas/job.h"

#include "lib/base/units.h"

#define MAX_SIZE (UINT64_C(1) << 60)

static int check_size(uint64_t size, GError **error)
{
    if (size == 0 || size > MAX_SIZE)
        return truenas_fail(error, TRUENAS_ERROR_BAD_SIZE, "a volume's size must be above 0 and at most 1Ei");
    return 0;
}

static int look(NasJob *job, const char *name, uint64_t size, GError **error)
{
    const View *view = &job->view;

    if (view_read(job->client, name, &job->inventory, &job->view, error) < 0)
        return -1;
    uint64_t unit = MAX(view->zvol_block_size, view->record.block_size);

    job->size = (size + unit - 1) / unit * unit;
    if (view->record.state == ZVOL_DELETING)
        return truenas_fail(error, TRUENAS_ERROR_DELETING,
                            "a delete of %s was cut short: finish it with \"diskwarden truenas delete %s\"",
                            view->dataset, name);
    return 0;
}

static int make_zvol(NasJob *job, GError **error)
{
    g_autoptr(json_object) properties = zvol_record_properties(&job->view, ZVOL_CREATING);

    return nas_job_make_zvol(job, properties, job->view.mark, error);
}

static int complete(NasJob *job, GError **error)
{
    View *view = &job->view;

    if ((!view->mapping || !view->exists) && nas_job_check_export(job, error) < 0)
        return -1;
    if (view->size < job->size && (nas_job_check_space(job, error) < 0 ||
                                   (view->exists ? nas_job_grow_zvol : make_zvol)(job, error) < 0))
        return -1;
    if (!view->recorded && nas_change_record(job->client, job->run, view, ZVOL_CREATING, error) < 0)
        return -1;
    if (nas_job_export(job, error) < 0)
        return -1;
    if (view->record.state == ZVOL_READY)
        return 0;
    return nas_change_record(job->client, job->run, view, ZVOL_READY, error);
}

static int count_parts(const View *view)
{
    return view->exists + view->recorded + !!view->extent + !!view->target + !!view->mapping;
}

/* "Already exists" has no code of its own. It shows in a second look, which finds that someone else, at the
 * same work, has come further. */
static int converge(NasJob *job, const char *name, uint64_t size, GError **error)
{
    for (int most_seen = 0;;) {
        g_autoptr(GError) cause = NULL;

        if (complete(job, &cause) == 0)
            return 0;
        most_seen = MAX(most_seen, count_parts(&job->view));
        if (cause->code != TRUENAS_ERROR_FAILED || look(job, name, size, NULL) < 0 ||
            count_parts(&job->view) <= most_seen) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return -1;
        }
    }
}

static TruenasVolume *describe(const NasJob *job, GError **error)
{
    TruenasVolume *volume = view_describe(&job->view, job->config, error);

    if (!volume)
        return NULL;
    volume->fresh = job->made_zvol && job->made_mapping && !is_dry(job->run);
    if (volume->size > job->size) {
        g_autofree char *actual = format_quantity(volume->size), *wanted = format_quantity(job->size);
        guint count = g_strv_length(volume->drift);

        volume->drift = g_renew(char *, volume->drift, count + 2);
        volume->drift[count] = g_strdup_printf("the zvol has size %s, not %s", actual, wanted);
        volume->drift[count + 1] = NULL;
    }
    return volume;
}

TruenasVolume *truenas_ensure(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error)
{
    if (check_zvol_name(client->config, name, error) < 0 || check_size(size, error) < 0)
        return NULL;
    g_autoptr(GMutexLocker) turn = nas_begin(client, error);
    g_auto(NasJob) job = { client, client->config, run };

    if (!turn || nas_service_check(client, error) < 0)
        return NULL;
    if (look(&job, name, size, error) < 0 || converge(&job, name, size, error) < 0)
        return NULL;
    return describe(&job, error);
}

TruenasVolume *truenas_resize(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error)
{
    if (check_zvol_name(client->config, name, error) < 0 || check_size(size, error) < 0)
        return NULL;
    g_autoptr(GMutexLocker) turn = nas_begin(client, error);
    g_auto(NasJob) job = { client, client->config, run };

    if (!turn || look(&job, name, size, error) < 0 || view_check_exists(client, &job.view, error) < 0)
        return NULL;
    if (job.size < job.view.size) {
        g_autofree char *actual = format_quantity(job.view.size);

        truenas_fail(error, TRUENAS_ERROR_BAD_SIZE, "%s has %s, and a volume cannot shrink", job.view.dataset,
                     actual);
        return NULL;
    }
    if (job.size > job.view.size &&
        (nas_job_check_space(&job, error) < 0 || nas_job_grow_zvol(&job, error) < 0))
        return NULL;
    return describe(&job, error);
}
