/* Signatures, and the test for a blank device. Fingerprints are in fingerprint.c. */
#include "lib/block/content.h"

#include "lib/base/text.h"

#include <blkid.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define END_BYTES (UINT64_C(1) << 20)
#define BUFFER_BYTES (UINT64_C(256) << 10)
/* No device has larger sectors, so offsets that are multiples of this suit direct I/O. */
#define ALIGNMENT (UINT64_C(64) << 10)
#define SAMPLE_BYTES UINT64_C(4096)
/* A multiple of a fingerprint's, so that the samples include those. */
#define STRETCHES 68
#define BLKID_AMBIVALENT (-2)

G_DEFINE_AUTO_CLEANUP_FREE_FUNC(blkid_probe, blkid_free_probe, NULL)

static const char *value_of(blkid_probe probe, const char *name)
{
    const char *value = NULL;

    return blkid_probe_lookup_value(probe, name, &value, NULL) == 0 ? value : NULL;
}

static char *describe(blkid_probe probe)
{
    static const struct {
        const char *type;
        const char *phrase;
    } phrases[] = {
        { "LVM2_member", "an LVM physical volume" }, { "linux_raid_member", "an md RAID member" },
        { "crypto_LUKS", "a LUKS volume" },          { "zfs_member", "a ZFS pool member" },
        { "ceph_bluestore", "a Ceph OSD" },          { "swap", "a swap area" },
    };
    const char *type = value_of(probe, "TYPE");
    const char *table = value_of(probe, "PTTYPE");
    const char *name = type ? type : table ? table : "unknown";
    const char *noun = !type && table                                       ? "partition table"
                       : text_equal(value_of(probe, "USAGE"), "filesystem") ? "filesystem"
                                                                            : "signature";

    for (size_t i = 0; i < G_N_ELEMENTS(phrases); i++)
        if (text_equal(type, phrases[i].type))
            return g_strdup(phrases[i].phrase);
    /* Those that are spelt out begin with the name of a letter: an xfs, an ntfs, an f2fs. */
    bool vowel = strchr("aeiox", name[0]) || text_equal(name, "ntfs") || text_equal(name, "f2fs");

    return g_strdup_printf("%s %s %s", vowel ? "an" : "a", name, noun);
}

/* A loop device can end in part of a sector, which cannot be read. 0 leaves the size to libblkid. */
static blkid_loff_t readable_size(int fd)
{
    blkid_loff_t size = blkid_get_dev_size(fd);
    int sector = 0;

    return ioctl(fd, BLKSSZGET, &sector) == 0 && sector > 0 ? size - size % sector : 0;
}

int content_identify(int fd, Content *ret_content, GError **error)
{
    /* libblkid seeks and makes unaligned reads, which the caller's descriptor may not allow. */
    g_autofree char *link = descriptor_link(fd);
    dw_autoclose int own = open(link, O_RDONLY | O_CLOEXEC);
    g_auto(blkid_probe) probe = blkid_new_probe();

    if (own < 0)
        return dw_fail_errno(error, errno, "cannot open the device to look for signatures");
    /* What was written through a partition, the whole disk or another host has bypassed this cache. */
    (void)posix_fadvise(own, 0, 0, POSIX_FADV_DONTNEED);
    /* A superblock with a bad checksum is still somebody's data. */
    if (!probe || blkid_probe_set_device(probe, own, 0, readable_size(own)) < 0 ||
        blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE | BLKID_SUBLKS_UUID |
                                                     BLKID_SUBLKS_LABEL | BLKID_SUBLKS_BADCSUM) < 0 ||
        blkid_probe_enable_partitions(probe, 1) < 0 ||
        blkid_probe_set_partitions_flags(probe, BLKID_PARTS_FORCE_GPT) < 0)
        return dw_fail(error, EIO, "cannot prepare to look for signatures");
    int result = blkid_do_safeprobe(probe);

    if (result < 0 && result != BLKID_AMBIVALENT)
        return dw_fail(error, EIO, "cannot read the device to look for signatures");
    if (result == 0)
        *ret_content = (Content){ describe(probe), g_strdup(value_of(probe, "TYPE")),
                                  g_strdup(value_of(probe, "UUID")), g_strdup(value_of(probe, "LABEL")) };
    else
        *ret_content = (Content){ result == 1 ? NULL : g_strdup("several signatures") };
    return 0;
}

void content_clear(Content *content)
{
    g_clear_pointer(&content->signature, g_free);
    g_clear_pointer(&content->type, g_free);
    g_clear_pointer(&content->uuid, g_free);
    g_clear_pointer(&content->label, g_free);
}

typedef struct {
    int fd;
    uint64_t size; /* in whole sectors */
    uint8_t *buffer;
    int fill; /* the device's first byte; -1 before that is read */
} BlankScan;

/* 1 if the range is erased, 0 if not, or -1. */
static int is_erased(BlankScan *scan, uint64_t offset, uint64_t length, GError **error)
{
    for (uint64_t end = MIN(offset + length, scan->size); offset < end;) {
        ssize_t got = pread(scan->fd, scan->buffer, MIN(end - offset, BUFFER_BYTES), (off_t)offset);

        if (got <= 0)
            return dw_fail_errno(error, got < 0 ? errno : EIO, "cannot read it at byte %" PRIu64, offset);
        if (scan->fill < 0)
            scan->fill = scan->buffer[0] == 0xff ? 0xff : 0;
        if (scan->buffer[0] != scan->fill || memcmp(scan->buffer, scan->buffer + 1, got - 1) != 0)
            return 0;
        offset += (uint64_t)got;
    }
    return 1;
}

/* Plain dm-crypt, a database on the raw device and a table that wipefs erased have no signature. */
static int find_data(int fd, char **ret_found, GError **error)
{
    g_autofree char *link = descriptor_link(fd);
    dw_autoclose int direct = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);
    uint64_t size = 0;
    int sector = 0;

    if (direct < 0 || ioctl(direct, BLKGETSIZE64, &size) < 0 || ioctl(direct, BLKSSZGET, &sector) < 0)
        return dw_fail_errno(error, errno, "cannot prepare to read it");
    g_autofree uint8_t *buffer = g_aligned_alloc(1, BUFFER_BYTES, ALIGNMENT);
    BlankScan scan = { direct, size - size % sector, buffer, -1 };
    const char *place = "its first MiB";
    int erased = is_erased(&scan, 0, END_BYTES, error);

    if (erased > 0) {
        place = "its last MiB";
        erased = is_erased(&scan, scan.size - MIN(scan.size, END_BYTES), END_BYTES, error);
    }
    for (unsigned i = 1; erased > 0 && i < STRETCHES; i++) {
        uint64_t offset = scan.size / STRETCHES * i + scan.size % STRETCHES * i / STRETCHES;

        place = "a sample between its ends";
        erased = is_erased(&scan, offset - offset % ALIGNMENT, MAX(SAMPLE_BYTES, (uint64_t)sector), error);
    }
    if (erased < 0)
        return -1;
    *ret_found = erased ? NULL : g_strconcat(place, " holds data of an unknown kind", NULL);
    return 0;
}

int blank_test(int fd, char **ret_found, char **ret_signature, GError **error)
{
    g_auto(Content) content = { 0 };

    if (content_identify(fd, &content, error) < 0)
        return -1;
    if (content.signature)
        *ret_found = g_strconcat("it holds ", content.signature, NULL);
    else if (find_data(fd, ret_found, error) < 0)
        return -1;
    if (ret_signature)
        *ret_signature = g_steal_pointer(&content.signature);
    return 0;
}
