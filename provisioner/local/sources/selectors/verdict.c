#include "provisioner/local/sources/selectors/verdict.h"

#include "lib/base/text.h"
#include "provisioner/local/sources/selectors/foreign.h"
#include "provisioner/local/sources/selectors/match.h"

#include <limits.h>
#include <string.h>

GHashTable *known_ids(const GPtrArray *identities)
{
    GHashTable *ids = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i < identities->len; i++) {
        const Identity *identity = identities->pdata[i];

        g_hash_table_add(ids, identity->id);
        if (identity->disk)
            g_hash_table_add(ids, identity->disk);
    }
    return ids;
}

/* Each of these returns the reason that it finds, or NULL. */

static char *why_known(const Scene *scene, const Disk *disk)
{
    const char *entry = g_hash_table_lookup(scene->entries->by_devno, &disk->devno);

    if (entry)
        return g_strdup_printf("%s leads to it", entry);
    if (disk->identity && g_hash_table_contains(scene->known, disk->identity->id))
        return g_strdup("it holds a volume that has an entry, a record or a PV");
    return NULL;
}

static char *why_unfit(const Disk *disk)
{
    const char *kind = foreign_kind(disk);

    if (kind)
        return g_strdup_printf("it is %s", kind);
    if (disk->problem)
        return g_strdup(disk->problem);
    if (disk->partitioned)
        return g_strdup("it has partitions");
    if (disk->holder)
        return g_strdup_printf("it is in use by %s", disk->holder);
    if (disk->removable)
        return g_strdup("it is removable");
    if (disk->read_only)
        return g_strdup("it is read-only");
    if (disk->size == 0)
        return g_strdup("its size is 0");
    return NULL;
}

static char *why_unnamed(const Disk *disk)
{
    const char *twin = disk->same_wwid || disk_has_wwid(disk) ? disk->same_wwid : disk->same_label;

    if (twin)
        return g_strdup_printf("it cannot be told from %s, which has the same %s", twin,
                               disk->same_wwid ? "WWID" : "serial");
    if (!disk->identity || disk->identity->weak || (!disk->serial && !disk_has_wwid(disk)))
        return g_strdup("it has no serial or WWID to know it by after a reboot");
    if (!disk->has_node)
        return g_strdup_printf("%s is missing; a container needs the host's /dev", disk->node);
    if (disk->udev == UDEV_PENDING)
        return g_strdup("udev has not finished with it");
    if (!disk_stable_link(disk))
        return g_strdup("udev has made no link in /dev/disk/by-id from its serial or WWID");
    return NULL;
}

static char *why_never(const Scene *scene, const Disk *disk, const Reading *reading)
{
    char *reason = why_unfit(disk);

    if (!reason)
        reason = why_unnamed(disk);
    if (!reason && scene->entries->problem)
        reason = g_strdup_printf("it may already have an entry: %s", scene->entries->problem);
    if (!reason && reading && reading->kind != READING_BLANK)
        reason = g_strdup(reading->reason);
    return reason;
}

/* Sets verdict->wanted and verdict->class. Classes differ in how they wipe and in who may claim them, so a
 * disk that a second class asks for, or might, goes to neither. */
static char *why_no_class(const Settings *settings, const Disk *disk, Verdict *verdict)
{
    g_autoptr(GString) misses = g_string_new(NULL);
    g_autofree char *doubt = NULL;
    const VolumeClass *chosen = NULL;

    for (guint i = 0; i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];
        g_autofree char *why = NULL;
        Match match = match_selectors(class->device_selectors, disk, &why);

        verdict->wanted |= match != MATCH_NO;
        if (match == MATCH_YES && chosen)
            return g_strdup_printf("classes %s and %s both select it; exclude it from one", chosen->name,
                                   class->name);
        if (match == MATCH_YES)
            chosen = class;
        else if (match == MATCH_UNKNOWN && !doubt)
            doubt = g_strdup_printf("cannot tell whether class %s selects it: %s", class->name, why);
        else if (why)
            g_string_append_printf(misses, "%s%s: %s", misses->len ? "; " : " (", class->name, why);
    }
    if (doubt)
        return g_steal_pointer(&doubt);
    if (!chosen)
        return g_strdup_printf("no selector matches it%s%s", misses->str, misses->len ? ")" : "");
    verdict->class = chosen;
    return NULL;
}

/* The target's own name if the class takes that; otherwise a glob of namePattern with it for a "*". */
static char *entry_name(const VolumeClass *class, const char *target)
{
    g_autofree char *plain = g_path_get_basename(target);

    if (volume_class_matches(class, plain))
        return g_steal_pointer(&plain);
    g_auto(GStrv) globs = g_strsplit(class->name_pattern, ",", -1);

    for (char **glob = globs; *glob; glob++) {
        g_autoptr(GString) name = g_string_new(*glob);

        if (g_string_replace(name, "*", plain, 1) == 0 || strpbrk(*glob, "?[\\/"))
            continue;
        g_string_replace(name, "*", "", 0);
        if (name->len <= NAME_MAX && volume_class_matches(class, name->str))
            return g_strdup(name->str);
    }
    return NULL;
}

/* Sets verdict->link and verdict->target. */
static char *why_no_link(const Scene *scene, const Disk *disk, Verdict *verdict)
{
    const VolumeClass *class = verdict->class;
    const char *target = disk_stable_link(disk);
    const char *unwritable = g_hash_table_lookup(scene->entries->unwritable, class->mount_dir);
    g_autofree char *name = entry_name(class, target);

    if (unwritable)
        return g_strdup_printf("cannot make links in %s: %s", class->mount_dir, unwritable);
    if (!name)
        return g_strdup_printf("namePattern \"%s\" of class %s does not take the name %s",
                               class->name_pattern, class->name, strrchr(target, '/') + 1);
    g_autofree char *link = g_build_filename(class->mount_dir, name, NULL);

    if (g_hash_table_contains(scene->entries->paths, link))
        return g_strdup_printf("%s exists and does not lead to it", link);
    for (guint i = 0; i < scene->settings->classes->len; i++) {
        const VolumeClass *other = scene->settings->classes->pdata[i];

        if (other != class && volume_class_matches(other, name) &&
            (text_equal(other->mount_dir, class->mount_dir) || text_equal(other->host_dir, class->host_dir)))
            return g_strdup_printf("%s would also be an entry of class %s", link, other->name);
    }
    verdict->link = g_steal_pointer(&link);
    verdict->target = target;
    return NULL;
}

Verdict *verdict_decide(const Scene *scene, const Disk *disk, const Reading *reading)
{
    Verdict *verdict = g_new(Verdict, 1);

    *verdict = (Verdict){ .kind = VERDICT_KNOWN, .reason = why_known(scene, disk) };
    if (verdict->reason)
        return verdict;

    g_autofree char *no_class = why_no_class(scene->settings, disk, verdict);

    verdict->kind = VERDICT_SKIP;
    verdict->reason = why_never(scene, disk, reading);
    if (verdict->reason)
        return verdict;

    verdict->eligible = true;
    if (!verdict->class) {
        verdict->reason = g_strconcat(
            reading && !verdict->wanted ? "it is blank and could be taken, but " : "", no_class, NULL);
        return verdict;
    }
    verdict->reason = why_no_link(scene, disk, verdict);
    if (verdict->reason)
        return verdict;

    verdict->kind = reading ? VERDICT_LINK : VERDICT_READ;
    verdict->reason =
        g_strdup_printf("%sclass %s selects it", reading ? "it is blank and " : "", verdict->class->name);
    return verdict;
}

void verdict_free(Verdict *verdict)
{
    if (!verdict)
        return;
    g_free(verdict->reason);
    g_free(verdict->link);
    g_free(verdict);
}
