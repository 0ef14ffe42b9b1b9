/* Fingerprints, a stored format:
 *
 *   b1:SIZE:HEAD:REST:EPOCH:WRITES   a device
 *   d1:ENTRIES                       a directory
 *
 * HEAD hashes the start of the device, and REST the samples whose places depend on its size. WRITES is the
 * kernel's count of sectors written and discarded, and EPOCH names that counter's lifetime; both are empty
 * where the kernel does not count. */
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/block/content.h"
#include "lib/block/loop.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* No device has larger sectors, so offsets that are multiples of this suit direct I/O. */
#define CHUNK ((uint64_t)64 * 1024)
#define HEAD_BYTES (2 * CHUNK)
#define SPREAD_SAMPLES 16
#define SAMPLE_BYTES 4096
#define HASH_DIGITS 32

enum {
    FIELD_FORMAT,
    FIELD_SIZE,
    FIELD_HEAD,
    FIELD_REST,
    FIELD_EPOCH,
    FIELD_WRITES,
    FIELD_COUNT
};
/* Columns of a device's "stat". */
enum {
    STAT_SECTORS_WRITTEN = 6,
    STAT_SECTORS_DISCARDED = 13
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

typedef struct {
    int fd;
    const char *node;
    uint64_t size; /* in whole sectors */
    uint64_t sector;
    uint8_t *buffer; /* of CHUNK bytes */
} SampleReader;

static int hash_range(SampleReader *reader, GChecksum *sum, uint64_t offset, uint64_t length, GError **error)
{
    uint64_t end = MIN(offset + length, reader->size);

    while (offset < end) {
        ssize_t got = pread(reader->fd, reader->buffer, MIN(end - offset, CHUNK), (off_t)offset);

        if (got <= 0)
            return dw_fail_errno(error, got < 0 ? errno : EIO, "cannot read %s at byte %" PRIu64,
                                 reader->node, offset);
        g_checksum_update(sum, reader->buffer, got);
        offset += (uint64_t)got;
    }
    return 0;
}

/* "HEAD:REST". */
static char *hash_samples(SampleReader *reader, GError **error)
{
    g_autoptr(GChecksum) head = g_checksum_new(G_CHECKSUM_SHA256);
    g_autoptr(GChecksum) rest = g_checksum_new(G_CHECKSUM_SHA256);

    if (hash_range(reader, head, 0, HEAD_BYTES, error) < 0)
        return NULL;
    for (unsigned i = 1; i <= SPREAD_SAMPLES; i++) {
        uint64_t offset = reader->size / (SPREAD_SAMPLES + 1) * i / CHUNK * CHUNK;

        if (hash_range(reader, rest, offset, MAX(SAMPLE_BYTES, reader->sector), error) < 0)
            return NULL;
    }
    if (hash_range(reader, rest, reader->size - MIN(reader->size, CHUNK), CHUNK, error) < 0)
        return NULL;
    return g_strdup_printf("%.*s:%.*s", HASH_DIGITS, g_checksum_get_string(head), HASH_DIGITS,
                           g_checksum_get_string(rest));
}

/* "EPOCH:WRITES". */
char *content_counters(const BlockDevice *device, GError **error)
{
    g_autofree char *boot = sysfs_boot_id(error);
    g_autofree char *line = NULL;
    uint64_t columns[STAT_SECTORS_DISCARDED + 1] = { 0 };
    uint64_t counting = 0, diskseq = 0;
    struct stat st;

    if (!boot || sysfs_text(device->dir, "stat", &line, error) < 0)
        return NULL;
    /* Before diskseq (Linux 5.15) nothing tells one attachment of a loop device from the next. */
    if (!line || !sysfs_number(device->disk_dir, "queue/iostats", &counting) || !counting ||
        (!sysfs_number(device->disk_dir, "diskseq", &diskseq) && loop_is(device)))
        return g_strdup(":");
    /* A partition that is deleted and added again counts from zero, in a new sysfs directory. */
    if (stat(device->dir, &st) < 0) {
        dw_fail_errno(error, errno, "cannot inspect %s", device->dir);
        return NULL;
    }
    char *next = line;

    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        columns[i] = g_ascii_strtoull(next, &next, 10);
    return g_strdup_printf("%s,%" PRIu64 ",%" PRIu64 ":%" PRIu64 ",%" PRIu64, boot, diskseq,
                           (uint64_t)st.st_ino, columns[STAT_SECTORS_WRITTEN],
                           columns[STAT_SECTORS_DISCARDED]);
}

char *content_fingerprint(int fd, GError **error)
{
    g_autoptr(BlockDevice) device = block_device_of_descriptor(fd, error);
    g_autofree char *link = descriptor_link(fd);
    int sector = 0;

    if (!device)
        return NULL;
    dw_autoclose int direct = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);

    /* Writes that still wait in the page cache have not been counted yet. */
    if (direct < 0 || ioctl(direct, BLKSSZGET, &sector) < 0 ||
        sync_file_range(direct, 0, 0,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) <
            0) {
        dw_fail_errno(error, errno, "cannot read %s", device->node);
        return NULL;
    }
    SampleReader reader = {
        .fd = direct,
        .node = device->node,
        .size = device->size - device->size % (uint64_t)sector,
        .sector = (uint64_t)sector,
        .buffer = g_aligned_alloc(1, CHUNK, SAMPLE_BYTES),
    };
    g_autofree char *samples = hash_samples(&reader, error);
    g_autofree char *counters = samples ? content_counters(device, error) : NULL;

    g_aligned_free(reader.buffer);
    return counters ? g_strdup_printf("b1:%" PRIu64 ":%s:%s", device->size, samples, counters) : NULL;
}

static DIR *open_listing(int at, const char *name)
{
    dw_autoclose int fd = openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (listing)
        fd = -1;
    return listing;
}

/* NULL at the end, with errno 0 unless it failed. */
static const char *next_name(DIR *listing)
{
    const struct dirent *entry;

    while ((errno = 0, entry = readdir(listing)))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

static bool is_empty_lost_and_found(int at, const char *name)
{
    g_autoptr(DIR) listing = strcmp(name, "lost+found") == 0 ? open_listing(at, name) : NULL;

    return listing && !next_name(listing) && errno == 0;
}

/* Entries are combined by XOR, so their order does not matter and a million of them need no memory. */
static void mix_entry(uint8_t *total, const char *name, const struct stat *st)
{
    g_autofree char *text = g_strdup_printf(
        "%s/%o/%" PRId64 "/%" PRId64 ".%ld/%" PRId64 ".%ld", name, st->st_mode, (int64_t)st->st_size,
        (int64_t)st->st_mtim.tv_sec, st->st_mtim.tv_nsec, (int64_t)st->st_ctim.tv_sec, st->st_ctim.tv_nsec);
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    uint8_t digest[32];
    size_t length = sizeof(digest);

    g_checksum_update(sum, (const uint8_t *)text, -1);
    g_checksum_get_digest(sum, digest, &length);
    for (size_t i = 0; i < HASH_DIGITS / 2; i++)
        total[i] ^= digest[i];
}

char *content_fingerprint_directory(int fd, bool *ret_has_files, GError **error)
{
    g_autoptr(DIR) listing = open_listing(fd, ".");
    uint8_t total[HASH_DIGITS / 2] = { 0 };
    bool has_files = false;
    const char *name;

    while (listing && (name = next_name(listing))) {
        struct stat st = { 0 };

        if (is_empty_lost_and_found(fd, name))
            continue;
        if (fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0 && errno != ENOENT)
            break;
        mix_entry(total, name, &st);
        has_files = true;
    }
    if (errno != 0) {
        dw_fail_errno(error, errno, "cannot list the directory");
        return NULL;
    }
    GString *text = g_string_new("d1:");

    for (size_t i = 0; i < sizeof(total); i++)
        g_string_append_printf(text, "%02x", total[i]);
    *ret_has_files = has_files;
    return g_string_free(text, FALSE);
}

static bool is_hash(const char *text)
{
    return strlen(text) == HASH_DIGITS && strspn(text, "0123456789abcdef") == HASH_DIGITS;
}

static char **split_device(const char *fingerprint, uint64_t *ret_size)
{
    g_auto(GStrv) fields = g_strsplit(fingerprint, ":", FIELD_COUNT + 1);

    if (g_strv_length(fields) != FIELD_COUNT || !text_equal(fields[FIELD_FORMAT], "b1") ||
        !parse_number(fields[FIELD_SIZE], 0, G_MAXUINT64, ret_size) || !is_hash(fields[FIELD_HEAD]) ||
        !is_hash(fields[FIELD_REST]) || !*fields[FIELD_EPOCH] != !*fields[FIELD_WRITES])
        return NULL;
    return g_steal_pointer(&fields);
}

static bool same_epoch(char *const *old, char *const *new)
{
    return *old[0] && text_equal(old[0], new[0]);
}

ContentMatch content_compare(const char *before, const char *now)
{
    uint64_t old_size = 0, new_size = 0;

    if (!before || !now)
        return MATCH_CHANGED;
    if (g_str_has_prefix(before, "d1:"))
        return is_hash(before + strlen("d1:")) && text_equal(before, now) ? MATCH_SAME : MATCH_CHANGED;
    g_auto(GStrv) old = split_device(before, &old_size);
    g_auto(GStrv) new = split_device(now, &new_size);

    if (!old || !new || !text_equal(old[FIELD_HEAD], new[FIELD_HEAD]))
        return MATCH_CHANGED;
    bool counted = same_epoch(old + FIELD_EPOCH, new + FIELD_EPOCH);

    if (counted && !text_equal(old[FIELD_WRITES], new[FIELD_WRITES]))
        return MATCH_CHANGED;
    if (new_size == old_size)
        return text_equal(old[FIELD_REST], new[FIELD_REST]) ? MATCH_SAME : MATCH_CHANGED;
    /* A new size moves the samples, so only the counters can vouch for the disk, and not for a new part. */
    /* guard: proof-covers */
    if (new_size > old_size || !counted)
        return MATCH_RESIZED;
    return MATCH_SAME;
}

uint64_t content_size(const char *fingerprint)
{
    uint64_t size = 0;
    g_auto(GStrv) fields = fingerprint ? split_device(fingerprint, &size) : NULL;

    return fields ? size : 0;
}

bool content_is_counted(const char *fingerprint)
{
    return content_size(fingerprint) > 0 && !g_str_has_suffix(fingerprint, ":");
}

bool content_was_written(const char *fingerprint, const char *counters)
{
    uint64_t size;
    g_auto(GStrv) old = fingerprint ? split_device(fingerprint, &size) : NULL;
    g_auto(GStrv) new = g_strsplit(counters ?: ":", ":", 2);

    return old && same_epoch(old + FIELD_EPOCH, new) && !text_equal(old[FIELD_WRITES], new[1]);
}
