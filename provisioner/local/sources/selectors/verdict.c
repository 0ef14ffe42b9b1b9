#include "provisioner/local/sources/selectors/verdict.h"

#include "lib/base/text.h"
#include "lib/block/overlaps.h"
#include "provisioner/drivers/driver.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

/* The first sign that applies is reported: one of these, then a driver's, then one of the volumes below. */
static const DiskSign virtual_devices[] = {
    { "a loop device", { .node = "/dev/loop*" } },
    { "a device-mapper device", { .node = "/dev/dm-*" } },
    { "an md array", { .node = "/dev/md*" } },
    { "a ZFS volume", { .node = "/dev/zd*" } },
    { "a RAM disk", { .node = "/dev/zram*" } },
    { "a RAM disk", { .node = "/dev/ram*" } },
    { "an optical drive", { .node = "/dev/sr*" } },
    { "a Ceph RBD image", { .node = "/dev/rbd*" } },
    { "a network block device", { .node = "/dev/nbd*" } },
    { "a DRBD device", { .node = "/dev/drbd*" } },
    { 0 },
};

static const DiskSign volumes[] = {
    { "a DigitalOcean volume", { .vendor = "DO", .model = "Volume*" } },
    { "a Linode volume", { .vendor = "Linode", .model = "Volume*" } },
    { "a Scaleway volume", { .vendor = "SCW", .model = "sbs*" } },
    { "a Scaleway volume", { .vendor = "SCW", .model = "b_ssd*" } },
    { "an Amazon EBS volume", { .model = "Amazon Elastic Block Store*" } },
    { "a Google persistent disk", { .vendor = "Google", .model = "PersistentDisk*" } },
    { "a Google persistent disk", { .model = "nvme_card-pd*" } },
    { "an Azure or Hyper-V virtual disk", { .vendor = "Msft", .model = "Virtual Disk*" } },
    { "an Azure managed disk", { .model = "MSFT NVMe Accelerator*" } },
    { "an Oracle Cloud block volume", { .vendor = "ORACLE", .model = "BlockVolume*" } },
    { "an Alibaba Cloud disk", { .model = "Alibaba Cloud Elastic Block Storage*" } },
    { "a Tencent Cloud disk", { .transport = "virtio", .serial = "disk-????????" } },
    { "a Vultr volume", { .transport = "virtio", .serial = "[a-z][a-z][a-z]-" HEX4 HEX4 HEX4 "*" } },
    { "a Nutanix virtual disk", { .vendor = "NUTANIX" } },
    /* Nothing in the guest tells the volumes of vSphere's CSI driver from the VM's other disks. */
    { "a VMware virtual disk, as vSphere CSI volumes are", { .vendor = "VMware" } },
    { "a VMware virtual disk, as vSphere CSI volumes are", { .model = "VMware Virtual*" } },
    { "a CSI volume, by the claim's name in its serial", { .serial = "pvc-*" } },
    { "a Cinder, KubeVirt or oVirt volume, by the UUID in its serial",
      { .serial = HEX4 HEX4 "-" HEX4 "-" HEX4 "-*" } },
    /* Clouds cut a volume's id to the 20 bytes that virtio has for a serial. */
    { "probably a cloud volume, by its virtio serial of full length",
      { .transport = "virtio", .serial = "????????????????????" } },

    /* These are LUNs even where a hypervisor passes them on and hides the transport. */
    { "a Longhorn volume or another tgt LUN", { .vendor = "IET" } },
    { "a LUN of a Linux SCSI target", { .vendor = "LIO-ORG" } },
    { "an SPDK volume, as Longhorn's and Mayastor's are", { .model = "SPDK*" } },
    { "an iSCSI LUN", { .transport = "iscsi" } },
    { "a Fibre Channel LUN", { .transport = "fc" } },
    { "a Fibre Channel LUN", { .transport = "fcoe" } },
    { "a SCSI RDMA LUN", { .transport = "srp" } },
    { 0 },
};

const char *foreign_kind(const HostDisk *disk)
{
    const DiskLabels labels = { disk->node,  disk->transport, disk->vendor,
                                disk->model, disk->serial,    disk->wwid };
    const DiskSign *sign = disk_sign_find(virtual_devices, &labels);

    for (size_t i = 0; !sign && all_drivers[i]; i++)
        sign = disk_sign_find(all_drivers[i]->signs, &labels);
    sign = sign ?: disk_sign_find(volumes, &labels);
    if (sign)
        return sign->kind;
    if (disk->fabric)
        return "an NVMe over Fabrics namespace";
    /* Storage products keep bringing block drivers of their own, so only these three are trusted. */
    if (!g_regex_match_simple("^/dev/(sd[a-z]|vd[a-z]|nvme[0-9])", disk->node, 0, 0))
        return "not a SCSI, SATA, NVMe or virtio disk";
    return NULL;
}

/* The answer of one selector so far, and the first condition that lowered it that far. */
typedef struct {
    Match match;
    char *why;
} SelectorMatch;

G_GNUC_PRINTF(3, 4) static void lower(SelectorMatch *result, Match match, const char *format, ...)
{
    va_list arguments;

    if (match >= result->match)
        return;
    result->match = match;
    g_free(result->why);
    va_start(arguments, format);
    result->why = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

static bool any_glob(char *const *globs, const char *text, int flags)
{
    for (; text && *globs; globs++) {
        if (fnmatch(*globs, text, flags) == 0)
            return true;
    }
    return false;
}

static void check_text(SelectorMatch *result, const char *key, char *const *globs, const char *text)
{
    if (globs && !text)
        lower(result, MATCH_NO, "it has no %s", key);
    else if (globs && !any_glob(globs, text, FNM_CASEFOLD))
        lower(result, MATCH_NO, "its %s is \"%s\"", key, text);
}

/* Whether the glob could match some text that begins with `start`, going by its literal beginning. */
static bool any_could_follow(char *const *globs, const char *start)
{
    for (; *globs; globs++) {
        if (g_ascii_strncasecmp(*globs, start, MIN(strcspn(*globs, "*?[\\"), strlen(start))) == 0)
            return true;
    }
    return false;
}

static void check_paths(SelectorMatch *result, char *const *globs, const HostDisk *disk)
{
    if (!globs || any_glob(globs, disk->node, 0))
        return;
    for (guint i = 0; i < disk->links->len; i++) {
        if (any_glob(globs, disk->links->pdata[i], 0))
            return;
    }
    if (!host_disk_links_ready(disk) && any_could_follow(globs, "/dev/disk/"))
        lower(result, MATCH_UNKNOWN, "udev has not made its links in /dev/disk");
    else
        lower(result, MATCH_NO, "none of its paths matches");
}

static void check_property(SelectorMatch *result, const char *key, char *const *globs, const HostDisk *disk)
{
    const char *value = g_environ_getenv(disk->properties, key);

    if (disk->udev == UDEV_ABSENT)
        lower(result, MATCH_UNKNOWN, "%s cannot be read without udev's database in /run/udev", key);
    else if (disk->udev == UDEV_PENDING)
        lower(result, MATCH_UNKNOWN, "%s cannot be read until udev has finished with the disk", key);
    else if (!value)
        lower(result, MATCH_NO, "it has no udev property %s", key);
    else if (!any_glob(globs, value, 0))
        lower(result, MATCH_NO, "its %s is \"%s\"", key, value);
}

static void check_conditions(SelectorMatch *result, const DeviceSelector *selector, const HostDisk *disk)
{
    GHashTableIter iter;
    void *key, *globs;

    check_paths(result, selector->paths, disk);
    if (selector->models && disk->model_cut && !any_glob(selector->models, disk->model, FNM_CASEFOLD) &&
        any_could_follow(selector->models, disk->model))
        lower(result, MATCH_UNKNOWN, "the kernel shows only the start of its model, \"%s\"", disk->model);
    else
        check_text(result, "model", selector->models, disk->model);
    check_text(result, "vendor", selector->vendors, disk->vendor);
    check_text(result, "serial", selector->serials, disk->serial);
    check_text(result, "transport", selector->transports, disk->transport);
    if (selector->has_rotational && selector->rotational != disk->rotational)
        lower(result, MATCH_NO, "it is %srotational", disk->rotational ? "" : "not ");
    if (disk->size < selector->min_size)
        lower(result, MATCH_NO, "it is smaller than minSize");
    if (selector->max_size > 0 && disk->size > selector->max_size)
        lower(result, MATCH_NO, "it is larger than maxSize");
    g_hash_table_iter_init(&iter, selector->properties);
    while (g_hash_table_iter_next(&iter, &key, &globs))
        check_property(result, key, globs, disk);
}

Match match_selectors(const GPtrArray *selectors, const HostDisk *disk, char **ret_why)
{
    g_autofree char *why = NULL;
    Match best = MATCH_NO;

    for (guint i = 0; i < selectors->len; i++) {
        const DeviceSelector *selector = selectors->pdata[i];
        SelectorMatch result = { MATCH_YES };
        g_autofree char *doubt = NULL;
        Match excluded = match_selectors(selector->exclusions, disk, &doubt);

        check_conditions(&result, selector, disk);
        if (excluded == MATCH_YES)
            lower(&result, MATCH_NO, "it is excluded");
        if (excluded == MATCH_UNKNOWN)
            lower(&result, MATCH_UNKNOWN, "it counts as excluded because %s", doubt);
        if (result.match == MATCH_YES)
            return MATCH_YES;
        if (!why || result.match > best) {
            best = result.match;
            text_set(&why, result.why);
        }
        g_free(result.why);
    }
    *ret_why = g_steal_pointer(&why);
    return best;
}

bool selector_owner_at(const Settings *settings, guint index, SelectorOwner *ret_owner)
{
    guint classes = settings->classes->len;
    const VolumeClass *class = index < classes ? settings->classes->pdata[index] : NULL;
    const PoolConfig *pool =
        !class && index - classes < settings->pools->len ? settings->pools->pdata[index - classes] : NULL;

    if (class)
        *ret_owner = (SelectorOwner){ "class", class->name, class->device_selectors, class };
    else if (pool)
        *ret_owner = (SelectorOwner){ "pool", pool->name, pool->device_selectors, .pool = pool };
    return class || pool;
}

GHashTable *known_ids(const GPtrArray *identities, const GPtrArray *disks)
{
    g_autoptr(Overlaps) overlaps = overlaps_new();
    GHashTable *ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (guint i = 0; i < identities->len; i++) {
        Identity *identity = identities->pdata[i];

        overlaps_add(overlaps, identity);
        g_hash_table_add(ids, g_strdup(identity->id));
        if (identity->disk)
            g_hash_table_add(ids, g_strdup(identity->disk));
    }
    for (guint i = 0; i < disks->len; i++) {
        const Identity *identity = ((const HostDisk *)disks->pdata[i])->identity;

        if (identity && identity->alias && overlaps_find(overlaps, identity)->len > 0)
            g_hash_table_add(ids, g_strdup(identity->id));
    }
    return ids;
}

/* Each of these returns the reason that it finds, or NULL. */

static char *why_known(const VerdictContext *context, const HostDisk *disk)
{
    const char *entry = g_hash_table_lookup(context->entries->by_devno, &disk->devno);

    if (entry)
        return g_strdup_printf("%s leads to it", entry);
    if (disk->identity && g_hash_table_contains(context->known, disk->identity->id))
        return g_strdup("it holds a volume that has an entry, a record or a PV");
    return NULL;
}

static char *why_unfit(const HostDisk *disk)
{
    const char *kind = foreign_kind(disk);

    if (kind)
        return g_strdup_printf("it is %s", kind);
    if (disk->problem)
        return g_strdup(disk->problem->message);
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

static char *why_unnamed(const HostDisk *disk)
{
    const char *twin = disk->same_wwid || host_disk_has_wwid(disk) ? disk->same_wwid : disk->same_label;

    if (twin)
        return g_strdup_printf("it cannot be told from %s, which has the same %s", twin,
                               disk->same_wwid ? "WWID" : "serial");
    if (!disk->identity || disk->identity->weak || (!disk->serial && !host_disk_has_wwid(disk)))
        return g_strdup("it has no serial or WWID to know it by after a reboot");
    if (!disk->has_node)
        return g_strdup_printf("%s is missing; a container needs the host's /dev", disk->node);
    if (disk->udev == UDEV_PENDING)
        return g_strdup("udev has not finished with it");
    if (!host_disk_stable_link(disk))
        return g_strdup("udev has made no link in /dev/disk/by-id from its serial or WWID");
    return NULL;
}

static char *describe_rivalry(const SelectorOwner *first, const SelectorOwner *second)
{
    if (first->class && second->class)
        return g_strdup_printf("classes %s and %s both select it; exclude it from one", first->name,
                               second->name);
    return g_strdup_printf("%s %s and %s %s both select it; exclude it from one", first->kind, first->name,
                           second->kind, second->name);
}

/* Sets verdict->wanted, and verdict->class or verdict->pool. These differ in how they wipe and in who may
 * claim them, so a disk that a second one asks for, or might, goes to neither. */
static char *why_no_owner(const Settings *settings, const HostDisk *disk, Verdict *verdict)
{
    g_autoptr(GString) misses = g_string_new(NULL);
    g_autofree char *doubt = NULL;
    SelectorOwner owner, chosen = { 0 };

    for (guint i = 0; selector_owner_at(settings, i, &owner); i++) {
        g_autofree char *why = NULL;
        Match match = match_selectors(owner.selectors, disk, &why);

        verdict->wanted |= match != MATCH_NO;
        if (match == MATCH_YES && chosen.name)
            return describe_rivalry(&chosen, &owner);
        if (match == MATCH_YES)
            chosen = owner;
        else if (match == MATCH_UNKNOWN && !doubt)
            doubt = g_strdup_printf("cannot tell whether %s %s selects it: %s", owner.kind, owner.name, why);
        else if (why)
            g_string_append_printf(misses, "%s%s: %s", misses->len ? "; " : " (", owner.name, why);
    }
    if (doubt)
        return g_steal_pointer(&doubt);
    if (!chosen.name)
        return g_strdup_printf("no selector matches it%s%s", misses->str, misses->len ? ")" : "");
    verdict->class = chosen.class;
    verdict->pool = chosen.pool;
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
static char *why_no_link(const VerdictContext *context, const HostDisk *disk, Verdict *verdict)
{
    const VolumeClass *class = verdict->class;
    const char *target = host_disk_stable_link(disk);
    const char *unwritable = g_hash_table_lookup(context->entries->unwritable, class->mount_dir);
    g_autofree char *name = entry_name(class, target);

    if (unwritable)
        return g_strdup_printf("cannot make links in %s: %s", class->mount_dir, unwritable);
    if (!name)
        return g_strdup_printf("namePattern \"%s\" of class %s does not take the name %s",
                               class->name_pattern, class->name, strrchr(target, '/') + 1);
    g_autofree char *link = g_build_filename(class->mount_dir, name, NULL);

    if (g_hash_table_contains(context->entries->paths, link))
        return g_strdup_printf("%s exists and does not lead to it", link);
    for (guint i = 0; i < context->settings->classes->len; i++) {
        const VolumeClass *other = context->settings->classes->pdata[i];

        if (other != class && volume_class_matches(other, name) &&
            (text_equal(other->mount_dir, class->mount_dir) || text_equal(other->host_dir, class->host_dir)))
            return g_strdup_printf("%s would also be an entry of class %s", link, other->name);
    }
    verdict->link = g_steal_pointer(&link);
    verdict->target = target;
    return NULL;
}

Verdict *verdict_decide(const VerdictContext *context, const HostDisk *disk, const BlankCheck *check)
{
    Verdict *verdict = g_new(Verdict, 1);

    *verdict = (Verdict){ .kind = VERDICT_KNOWN, .reason = why_known(context, disk) };
    if (verdict->reason)
        return verdict;

    g_autofree char *no_owner = why_no_owner(context->settings, disk, verdict);

    verdict->kind = VERDICT_SKIP;
    verdict->reason = why_unfit(disk) ?: why_unnamed(disk);
    if (!verdict->reason && context->entries->problem)
        verdict->reason = g_strdup_printf("it may already have an entry: %s", context->entries->problem);
    if (!verdict->reason && check && check->kind != BLANK_CHECK_PASSED &&
        !(check->noise && verdict->class && verdict->class->wipes_new_devices))
        verdict->reason = g_strdup(check->reason);
    if (verdict->reason)
        return verdict;

    verdict->eligible = true;
    if (no_owner) {
        verdict->reason = g_strconcat(check && !verdict->wanted ? "it is blank and could be taken, but " : "",
                                      no_owner, NULL);
        return verdict;
    }
    verdict->reason = verdict->class ? why_no_link(context, disk, verdict) : NULL;
    if (verdict->reason)
        return verdict;

    verdict->kind = check ? VERDICT_LINK : VERDICT_READ;
    const char *content = !check ? "" : check->noise ? "it has no signature and " : "it is blank and ";

    g_assert(verdict->class || verdict->pool);
    verdict->reason = g_strdup_printf("%s%s %s selects it", content, verdict->class ? "class" : "pool",
                                      verdict->class ? verdict->class->name : verdict->pool->name);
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

static bool has_rival(const GPtrArray *disks, const HostDisk *disk)
{
    for (guint i = 0; i < disks->len; i++) {
        const HostDisk *other = disks->pdata[i];

        if (other != disk && other->identity &&
            identity_alias_conflict(other->identity, disk->identity) != ALIAS_CONFLICT_NONE)
            return true;
    }
    return false;
}

const HostDisk *relink_choose(const GPtrArray *disks, const VolumeClass *class, const Identity *identity)
{
    const HostDisk *found = NULL;
    g_autofree char *why = NULL;

    for (guint i = 0; i < disks->len; i++) {
        const HostDisk *disk = disks->pdata[i];

        /* guard: relink-same-disk */
        if (!disk->identity || identity_match(disk->identity, identity) == IDENTITY_DIFFERENT)
            continue;
        if (found)
            return NULL;
        found = disk;
    }
    if (!found || found->identity->weak || found->problem || !host_disk_stable_link(found))
        return NULL;
    if (identity_match(found->identity, identity) == IDENTITY_BY_ALIAS && has_rival(disks, found))
        return NULL;
    return match_selectors(class->device_selectors, found, &why) == MATCH_YES ? found : NULL;
}
