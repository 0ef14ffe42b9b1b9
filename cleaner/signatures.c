#include "cleaner/signatures.h"

#include <fcntl.h>
#include <inttypes.h>

#define MAX_REGIONS 1024
#define MAX_SIGNATURES 1024 /* in one region */
#define BLKID_SECTOR 512

G_DEFINE_AUTO_CLEANUP_FREE_FUNC(blkid_probe, blkid_free_probe, NULL)

typedef struct {
    DirectIo *io;
    int fd;
    blkid_probe whole, part;
    const EraseRequest *request;
    GArray *regions; /* Extent: the device, then whatever is or was a partition */
    uint64_t verified;
} SignatureScan;

/* libblkid's reads are not aligned, so they need the page cache, which is emptied first. */
static int use_cache(const SignatureScan *scan, bool cached, GError **error)
{
    if (fcntl(scan->fd, F_SETFL, cached ? 0 : O_DIRECT) < 0)
        return dw_fail_errno(error, errno, "cannot switch direct I/O");
    int errnum = posix_fadvise(scan->fd, 0, 0, POSIX_FADV_DONTNEED);

    return errnum == 0 ? 0 : dw_fail_errno(error, errnum, "cannot drop cached pages");
}

static int fail_probe(Extent region, GError **error)
{
    return dw_fail(error, EIO, "cannot look for signatures from byte %" PRIu64, region.offset);
}

blkid_probe signatures_prepare(int fd)
{
    g_auto(blkid_probe) probe = blkid_new_probe();

    if (!probe || blkid_probe_set_device(probe, fd, 0, 0) < 0)
        return NULL;
    (void)blkid_probe_get_wholedisk_devno(probe);
    return g_steal_pointer(&probe);
}

/* The probe is borrowed until the next call, and remembers nothing that it read before. */
static blkid_probe open_probe(const SignatureScan *scan, Extent region, GError **error)
{
    bool whole = region.length == scan->request->size;
    blkid_probe probe = whole ? scan->whole : scan->part;

    if (use_cache(scan, true, error) < 0)
        return NULL;
    if (!probe ||
        (!whole && blkid_probe_set_device(probe, scan->fd, (off_t)region.offset, (off_t)region.length) < 0)) {
        fail_probe(region, error);
        return NULL;
    }
    blkid_reset_probe(probe);
    (void)blkid_probe_reset_buffers(probe);
    (void)blkid_probe_enable_superblocks(probe, 1);
    (void)blkid_probe_set_superblocks_flags(probe,
                                            BLKID_SUBLKS_TYPE | BLKID_SUBLKS_MAGIC | BLKID_SUBLKS_BADCSUM);
    (void)blkid_probe_enable_partitions(probe, 1);
    (void)blkid_probe_set_partitions_flags(probe, BLKID_PARTS_MAGIC | BLKID_PARTS_FORCE_GPT);
    return probe;
}

static int add_region(SignatureScan *scan, Extent region, GError **error)
{
    uint64_t size = scan->request->size;

    if (region.offset >= size || region.length == 0)
        return 0;
    region.length = MIN(region.length, size - region.offset);
    for (unsigned i = 0; i < scan->regions->len; i++)
        if (memcmp(&g_array_index(scan->regions, Extent, i), &region, sizeof(region)) == 0)
            return 0;
    if (scan->regions->len > MAX_REGIONS)
        return dw_fail(error, E2BIG, "it has more than %d partitions; use another method", MAX_REGIONS);
    g_array_append_val(scan->regions, region);
    return 0;
}

static int add_partitions_of(SignatureScan *scan, Extent region, GError **error)
{
    blkid_probe probe = open_probe(scan, region, error);

    if (!probe)
        return -1;
    /* The list is NULL for no table, for a failed read and for a damaged table; this tells them apart. */
    (void)blkid_probe_enable_superblocks(probe, 0);
    int result = blkid_do_fullprobe(probe);

    if (result != 0)
        return result == 1 ? 0 : fail_probe(region, error);
    blkid_partlist list = blkid_probe_get_partitions(probe);
    int count = list ? blkid_partlist_numof_partitions(list) : 0;

    /* Away from the start of the device, libblkid 2.38 also fails on a sound DOS table that has swap. */
    if (!list && probe == scan->whole)
        return dw_fail(error, EBADMSG, "its partition table cannot be followed; use another method");
    for (int i = 0; i < count; i++) {
        blkid_partition partition = blkid_partlist_get_partition(list, i);
        Extent inner = { region.offset + (uint64_t)blkid_partition_get_start(partition) * BLKID_SECTOR,
                         (uint64_t)blkid_partition_get_size(partition) * BLKID_SECTOR };

        if (add_region(scan, inner, error) < 0)
            return -1;
    }
    return 0;
}

/* Zeroes the sectors that hold these bytes, and reads them back. */
static int clear(SignatureScan *scan, uint64_t offset, uint64_t length, GError **error)
{
    unsigned sector = scan->request->sector;
    uint64_t end = MIN((offset + length + sector - 1) / sector * sector, scan->request->size);
    Extent extent = { offset - offset % sector };
    Transfer transfer = { { PATTERN_ZERO }, &extent, extent.offset < end, IO_PIECE_BYTES };

    extent.length = end - MIN(end, extent.offset);
    scan->verified += extent.length;
    if (use_cache(scan, false, error) < 0 || direct_io_write(scan->io, &transfer, error) < 0)
        return -1;
    return direct_io_compare(scan->io, &transfer, error);
}

/* Returns 1 and where its magic bytes are, or 0 if the region has no signature. */
static int find_signature(const SignatureScan *scan, Extent region, Extent *ret_magic, GError **error)
{
    blkid_probe probe = open_probe(scan, region, error);
    const char *offset = NULL;
    size_t length = 1;

    if (!probe)
        return -1;
    int result = blkid_do_probe(probe);

    if (result != 0)
        return result == 1 ? 0 : fail_probe(region, error);
    if (blkid_probe_lookup_value(probe, "SBMAGIC_OFFSET", &offset, NULL) == 0)
        (void)blkid_probe_lookup_value(probe, "SBMAGIC", NULL, &length);
    else if (blkid_probe_lookup_value(probe, "PTMAGIC_OFFSET", &offset, NULL) == 0)
        (void)blkid_probe_lookup_value(probe, "PTMAGIC", NULL, &length);
    else
        return dw_fail(error, ENOTSUP, "libblkid cannot locate a signature that it sees; use another method");
    *ret_magic = (Extent){ region.offset + g_ascii_strtoull(offset, NULL, 10), length };
    return 1;
}

static int clear_region(SignatureScan *scan, Extent region, GError **error)
{
    g_autoptr(GArray) places = samples_known(region.length, MAX(scan->request->sector, 4096));

    for (unsigned i = 0; i < places->len; i++) {
        Extent place = g_array_index(places, Extent, i);

        if (clear(scan, region.offset + place.offset, place.length, error) < 0)
            return -1;
    }
    /* One signature can hide another, so this ends only on a look that finds none. */
    for (int i = 0; i < MAX_SIGNATURES; i++) {
        Extent magic = { 0 };
        int found = find_signature(scan, region, &magic, error);

        if (found <= 0)
            return found;
        if (clear(scan, magic.offset, magic.length, error) < 0)
            return -1;
    }
    return dw_fail(error, EIO, "signatures from byte %" PRIu64 " do not go away", region.offset);
}

int signatures_erase(DirectIo *io, blkid_probe whole, const EraseRequest *request, uint64_t *ret_verified,
                     GError **error)
{
    g_autoptr(GArray) regions = g_array_new(FALSE, FALSE, sizeof(Extent));
    g_auto(blkid_probe) part = blkid_new_probe();

    if (!whole)
        return fail_probe((Extent){ 0 }, error);
    SignatureScan scan = { io, blkid_probe_get_fd(whole), whole, part, request, regions };

    if (direct_io_flush(io, error) < 0 || add_region(&scan, (Extent){ 0, request->size }, error) < 0)
        return -1;
    for (unsigned i = 0; i < request->partition_count; i++)
        if (add_region(&scan, request->partitions[i], error) < 0)
            return -1;
    /* The array grows as it is read, which also finds the tables of disk images inside partitions. */
    for (unsigned i = 0; i < regions->len; i++)
        if (add_partitions_of(&scan, g_array_index(regions, Extent, i), error) < 0)
            return -1;
    /* A table goes after what it points to, so that a second try can still find the rest. */
    for (unsigned i = regions->len; i-- > 0;)
        if (clear_region(&scan, g_array_index(regions, Extent, i), error) < 0 ||
            direct_io_flush(io, error) < 0)
            return -1;
    *ret_verified = scan.verified;
    return 0;
}
