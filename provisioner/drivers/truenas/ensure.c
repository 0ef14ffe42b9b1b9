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

static int read_volume(TruenasClient *client, Zvol *zvol, const char *name, uint64_t size, GError **error)
{
    if (zvol_read_lun(client, name, zvol, error) < 0)
        return -1;
    uint64_t unit = MAX(zvol->zvol_block_size, zvol->record.block_size);

    zvol->wanted_size = (size + unit - 1) / unit * unit;
    if (zvol->record.state == ZVOL_DELETING)
        return truenas_fail(error, TRUENAS_ERROR_DELETING,
                            "a delete of %s was cut short: finish it with \"diskwarden truenas delete %s\"",
                            zvol->dataset, name);
    return 0;
}

static int make_zvol(Zvol *zvol, GError **error)
{
    g_autoptr(json_object) properties = zvol_record_properties(zvol, ZVOL_CREATING);

    return zvol_make(zvol, properties, zvol->mark, error);
}

static int complete(Zvol *zvol, GError **error)
{
    if ((!zvol->mapping || !zvol->exists) && zvol_check_export(zvol, error) < 0)
        return -1;
    if (zvol->size < zvol->wanted_size &&
        (zvol_check_space(zvol, error) < 0 || (zvol->exists ? zvol_grow : make_zvol)(zvol, error) < 0))
        return -1;
    if (!zvol->recorded && zvol_change_record(zvol, ZVOL_CREATING, error) < 0)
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
            count_parts(zvol) <= most_seen) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return -1;
        }
    }
}

static TruenasVolume *describe(const Zvol *zvol, GError **error)
{
    TruenasVolume *volume = zvol_describe(zvol, error);

    if (!volume)
        return NULL;
    volume->fresh = zvol->made_zvol && zvol->made_mapping && !is_dry(zvol->run);
    if (volume->size > zvol->wanted_size) {
        g_autofree char *actual = format_quantity(volume->size), *wanted = format_quantity(zvol->wanted_size);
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
    g_auto(Zvol) zvol = { run };

    if (!turn || nas_service_check(client, error) < 0)
        return NULL;
    if (read_volume(client, &zvol, name, size, error) < 0 || converge(&zvol, name, size, error) < 0)
        return NULL;
    return describe(&zvol, error);
}

TruenasVolume *truenas_resize(TruenasClient *client, const char *name, uint64_t size, const TruenasRun *run,
                              GError **error)
{
    if (check_zvol_name(client->config, name, error) < 0 || check_size(size, error) < 0)
        return NULL;
    g_autoptr(GMutexLocker) turn = nas_begin(client, error);
    g_auto(Zvol) zvol = { run };

    if (!turn || read_volume(client, &zvol, name, size, error) < 0 || zvol_check_exists(&zvol, error) < 0)
        return NULL;
    if (zvol.wanted_size < zvol.size) {
        g_autofree char *actual = format_quantity(zvol.size);

        truenas_fail(error, TRUENAS_ERROR_BAD_SIZE, "%s has %s, and a volume cannot shrink", zvol.dataset,
                     actual);
        return NULL;
    }
    if (zvol.wanted_size > zvol.size && (zvol_check_space(&zvol, error) < 0 || zvol_grow(&zvol, error) < 0))
        return NULL;
    return describe(&zvol, error);
}
