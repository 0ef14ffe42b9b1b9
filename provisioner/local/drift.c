#include "provisioner/local/drift.h"

#include "lib/base/text.h"
#include "provisioner/local/context.h"

static const Template *known_template(const Volume *volume)
{
    return volume->pv->template.digests[TEMPLATE_CLASS] ? &volume->pv->template : &volume->record->template;
}

/* An admin can change a PV's class, but not its name. */
static bool was_made_for(const Volume *volume, const VolumeClass *class)
{
    uint32_t known = known_template(volume)->digests[TEMPLATE_CLASS];

    if (known)
        return known == template_digest(class->name);
    g_autofree char *name = pv_name(volume->entry, cluster_node(volume->owner->cluster)->name, class->name);

    return text_equal(name, volume->pv->name) || text_equal(class->name, volume->pv->class);
}

/* Of the classes that take the entry, the one that the PV was made for, or else the first. */
static const VolumeClass *class_to_follow(const Volume *volume)
{
    const GPtrArray *classes = volume->owner->settings->classes;
    const VolumeClass *first = NULL;

    for (guint i = 0; i < classes->len; i++) {
        const VolumeClass *class = classes->pdata[i];

        if (!text_equal(class->host_dir, volume->class->host_dir) ||
            !volume_class_matches(class, volume->entry))
            continue;
        if (was_made_for(volume, class))
            return class;
        first = first ?: class;
    }
    return first;
}

static bool lacks_label(const Volume *volume)
{
    g_autoptr(json_object) wanted =
        template_labels(volume->owner->settings, cluster_node(volume->owner->cluster));

    json_object_object_foreach (wanted, key, value)
        if (value && !json_at(volume->pv->labels, key))
            return true;
    return false;
}

/* A PV that carries no template is taken to have been made from the first one that is seen beside it, except
 * where it differs in a way that is unlikely to be an admin's doing. */
static void infer_template(const Volume *volume, const VolumeClass *class, Template template)
{
    const Pv *pv = volume->pv;

    if (!was_made_for(volume, class))
        template.digests[TEMPLATE_CLASS] = template_digest(pv->class);
    template.digests[TEMPLATE_VOLUME_MODE] = template_digest(volume_mode_name(pv->mode));
    if (pv->mode == VOLUME_FILESYSTEM && !volume_is_directory(volume))
        template.digests[TEMPLATE_FS_TYPE] = template_digest(pv->fs_type);
    if (lacks_label(volume))
        template.digests[TEMPLATE_LABELS] = template_digest("others");
    record_complete_template(volume->record, &template);
}

/* NULL if there are none. Sets the error if the class cannot publish. */
static char *find_differences(const Volume *volume, GError **error)
{
    const Provisioner *provisioner = volume->owner;
    const VolumeClass *class = class_to_follow(volume);

    if (!class)
        return NULL;
    Template wanted = template_make(provisioner->settings, class, cluster_node(provisioner->cluster),
                                    cluster_storage_class(provisioner->cluster, class->name, error));

    if (!volume->pv->template.digests[TEMPLATE_CLASS])
        infer_template(volume, class, wanted);
    return template_differences(known_template(volume), &wanted);
}

DriftFact drift_fact(const Volume *volume)
{
    const Facts *facts = &volume->facts;

    if (facts->origin != ORIGIN_RECORDED || facts->pv != PV_AVAILABLE || facts->past != PAST_CLEAN ||
        facts->disk != DISK_PRESENT || !volume->wanted)
        return DRIFT_NONE;
    g_autoptr(GError) error = NULL;
    g_autofree char *differences = find_differences(volume, &error);

    if (!differences)
        return DRIFT_NONE;
    /* Only its proof lets a volume be offered again, and the look that takes or checks it is yet to come. */
    if (!volume->record->fingerprint || volume->record->gap != GAP_NONE)
        return DRIFT_NONE;
    if (!cluster_knows_classes(volume->owner->cluster))
        return DRIFT_UNSURE;
    return error ? DRIFT_STUCK : DRIFT_FOUND;
}

char *drift_explain(const Volume *volume)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *differences = find_differences(volume, &error);

    if (error)
        return g_strdup_printf("%s, so PV %s cannot be replaced and keeps its %s", error->message,
                               volume->pv->name, differences);
    return g_steal_pointer(&differences);
}
