#include "provisioner/local/sources/selectors/disk.h"

#include "lib/base/text.h"
#include "lib/block/overlaps.h"

#include <inttypes.h>
#include <string.h>

#define BY_ID "/dev/disk/by-id/"

Disk *host_disk_new(const char *node)
{
    Disk *disk = g_new(Disk, 1);

    *disk = (Disk){ .node = g_strdup(node), .links = g_ptr_array_new_with_free_func(g_free) };
    return disk;
}

void host_disk_free(Disk *disk)
{
    if (!disk)
        return;
    g_free(disk->node);
    g_free(disk->model);
    g_free(disk->vendor);
    g_free(disk->serial);
    g_free(disk->wwid);
    g_free(disk->fabric);
    g_free(disk->holder);
    g_free(disk->problem);
    g_clear_pointer(&disk->identity, identity_unref);
    g_ptr_array_unref(disk->links);
    g_strfreev(disk->properties);
    g_free(disk);
}

/* udev rewrites spaces and punctuation in the names of links, so names are compared as "_word_word". */
static char *words_of(const char *text)
{
    GString *words = g_string_new(NULL);
    bool gap = true;

    for (const char *p = text ? text : ""; *p; p++) {
        if (gap && g_ascii_isalnum(*p))
            g_string_append_c(words, '_');
        gap = !g_ascii_isalnum(*p);
        if (!gap)
            g_string_append_c(words, *p);
    }
    return g_string_free(words, FALSE);
}

/* Takes over the key. Returns the disk that had it before. */
static Disk *claim_key(GHashTable *seen, char *key, Disk *disk)
{
    Disk *earlier = g_hash_table_lookup(seen, key);

    g_hash_table_insert(seen, key, disk);
    return earlier;
}

/* An NVMe, SATA or USB disk whose WWID is only its alias. */
static bool goes_by_serial(const Disk *disk)
{
    return disk->identity && disk->identity->alias;
}

void disks_find_twins(GPtrArray *disks)
{
    g_autoptr(GHashTable) wwids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) drives = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (guint i = 0; i < disks->len; i++) {
        Disk *disk = disks->pdata[i];
        g_autofree char *model = words_of(disk->model);
        g_autofree char *serial = words_of(disk->serial);
        Disk *twin = disk->wwid ? claim_key(wwids, words_of(disk->wwid), disk) : NULL;

        if (twin) {
            disk->wwid_shared = twin->wwid_shared = true;
            disk->same_wwid = goes_by_serial(disk) ? NULL : twin->node;
            twin->same_wwid = goes_by_serial(twin) ? NULL : disk->node;
        }
        twin = disk->nsid ? claim_key(drives, g_strdup_printf("%s/%s", model, serial), disk) : NULL;
        if (twin)
            disk->has_siblings = twin->has_siblings = true;
        twin =
            *serial ? claim_key(labels, g_strdup_printf("%s/%s/%u", model, serial, disk->nsid), disk) : NULL;
        if (twin) {
            disk->same_label = twin->node;
            twin->same_label = disk->node;
        }
    }
}

void disks_add_known(const GPtrArray *disks, const GPtrArray *known, GHashTable *ids)
{
    g_autoptr(Overlaps) overlaps = overlaps_new();

    for (guint i = 0; i < known->len; i++)
        overlaps_add(overlaps, known->pdata[i]);
    for (guint i = 0; i < disks->len; i++) {
        const Disk *disk = disks->pdata[i];

        if (goes_by_serial(disk) && overlaps_find(overlaps, disk->identity)->len > 0)
            g_hash_table_add(ids, disk->identity->id);
    }
}

static bool reports_wwid(const Disk *disk)
{
    /* A USB enclosure answers with a number of its own, often the same in every unit. */
    if (!disk->wwid || text_equal(disk->transport, "usb"))
        return false;
    return g_str_has_prefix(disk->wwid, "naa.") || g_str_has_prefix(disk->wwid, "eui.") ||
           g_str_has_prefix(disk->wwid, "uuid.");
}

bool disk_has_wwid(const Disk *disk)
{
    return reports_wwid(disk) && !goes_by_serial(disk);
}

bool disk_links_ready(const Disk *disk)
{
    return disk->udev == UDEV_DONE || (disk->udev == UDEV_ABSENT && disk->links->len > 0);
}

/* From worst to best. A link counts only if its name is made of the disk's own identifiers: that leaves
 * out names of slots, and links of a departed disk that udev has not yet removed. */
typedef enum {
    LINK_UNFIT,
    LINK_SCSI_ALIAS, /* the WWID of a disk that goes by its serial */
    LINK_ALIAS,
    LINK_NVME_FALLBACK, /* the serial, model and namespace in hexadecimal; it goes if the drive gains an EUI
                         */
    LINK_NVME_DRIVE,    /* the model and serial of a drive with one namespace */
    LINK_SERIAL,
    LINK_SCSI_WWID,
    LINK_WWID,
} LinkRank;

static bool is_joined(const char *name, const char *prefix, const char *rest)
{
    return g_str_has_prefix(name, prefix) && strcmp(name + strlen(prefix), rest) == 0;
}

static LinkRank rank_wwid(const Disk *disk, LinkRank as_identity, LinkRank as_alias)
{
    if (!goes_by_serial(disk))
        return as_identity;
    return disk->wwid_shared ? LINK_UNFIT : as_alias;
}

static LinkRank rank_nvme(const Disk *disk, const char *name, const char *serial)
{
    g_autofree char *wwid = words_of(disk->wwid);
    /* Without the namespace's number, the link goes to whichever namespace udev saw last. */
    g_autofree char *ending = g_strdup_printf("%s_%u", serial, disk->nsid);

    if (*wwid && is_joined(name, "_nvme", wwid))
        return reports_wwid(disk) ? rank_wwid(disk, LINK_WWID, LINK_ALIAS) : LINK_NVME_FALLBACK;
    if (!*serial || !g_str_has_prefix(name, "_nvme_"))
        return LINK_UNFIT;
    if (g_str_has_suffix(name, ending))
        return LINK_SERIAL;
    /* Older udevs make no other name from the serial. */
    bool alone = goes_by_serial(disk) && disk->nsid == 1 && !disk->has_siblings;

    return alone && g_str_has_suffix(name, serial) ? LINK_NVME_DRIVE : LINK_UNFIT;
}

static LinkRank rank_link(const Disk *disk, const char *link)
{
    if (!g_str_has_prefix(link, BY_ID))
        return LINK_UNFIT;
    g_autofree char *name = words_of(link + strlen(BY_ID));
    g_autofree char *serial = words_of(disk->same_label ? NULL : disk->serial);

    if (text_equal(disk->transport, "nvme"))
        return rank_nvme(disk, name, serial);
    if (reports_wwid(disk)) {
        const char *digits = strchr(disk->wwid, '.') + 1;

        if (is_joined(name, "_wwn_0x", digits))
            return rank_wwid(disk, LINK_WWID, LINK_ALIAS);
        if (is_joined(name, "_scsi_3", digits) || is_joined(name, "_scsi_2", digits))
            return rank_wwid(disk, LINK_SCSI_WWID, LINK_SCSI_ALIAS);
    }
    if (*serial && g_str_has_suffix(name, serial) &&
        (g_str_has_prefix(name, "_ata_") || g_str_has_prefix(name, "_scsi_") ||
         is_joined(name, "_virtio", serial)))
        return LINK_SERIAL;
    return LINK_UNFIT;
}

const char *disk_stable_link(const Disk *disk)
{
    const char *best = NULL;
    LinkRank best_rank = LINK_UNFIT;

    for (guint i = 0; i < disk->links->len; i++) {
        LinkRank rank = rank_link(disk, disk->links->pdata[i]);

        if (rank > best_rank) {
            best = disk->links->pdata[i];
            best_rank = rank;
        }
    }
    return best;
}

bool disk_link_can_pass(const Disk *disk, const char *link)
{
    const char *stable = disk_stable_link(disk);
    LinkRank rank = rank_link(disk, link);

    return stable && rank != LINK_UNFIT && rank <= LINK_NVME_FALLBACK &&
           rank_link(disk, stable) > LINK_NVME_FALLBACK;
}

char *disk_stamp(const Disk *disk)
{
    g_autoptr(GString) facts = g_string_new(NULL);
    const char *texts[] = { disk->serial, disk->wwid, disk->holder, disk->same_wwid, disk->same_label };

    g_string_printf(facts, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d %d %d %d", disk->sequence, disk->written,
                    disk->size, disk->has_node, disk->read_only, disk->partitioned, disk->udev);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_string_append_printf(facts, "\n%s", texts[i] ? texts[i] : "");
    for (guint i = 0; i < disk->links->len; i++)
        g_string_append_printf(facts, "\n%s", (const char *)disk->links->pdata[i]);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, facts->str, (gssize)facts->len);
}
