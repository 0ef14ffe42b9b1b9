#include "lib/block/content.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/block/loop.h"
#include "lib/block/read_batch.h"

#include <blkid.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define END_BYTES (UINT64_C(1) << 20)
/* Holds the samples of a test, where a sector is no larger than one. */
#define BUFFER_BYTES (UINT64_C(320) << 10)
/* No device has larger sectors, so offsets that are multiples of this suit direct I/O. Stored fingerprints
 * depend on it, and on the size of a sample. */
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
    int fd;           /* direct */
    const char *name; /* for errors */
    uint64_t size;    /* in whole sectors */
    uint64_t sector;
    uint8_t *buffer;
    uint64_t buffer_bytes;
} SampleReader;

/* Reads the next piece of a range into the buffer. Returns its length, or 0 at the end. */
static ssize_t read_piece(const SampleReader *reader, uint64_t offset, uint64_t end, GError **error)
{
    end = MIN(end, reader->size);
    if (offset >= end)
        return 0;
    ssize_t got = pread(reader->fd, reader->buffer, MIN(end - offset, reader->buffer_bytes), (off_t)offset);

    if (got <= 0)
        return dw_fail_errno(error, got < 0 ? errno : EIO, "cannot read %s at byte %" PRIu64, reader->name,
                             offset);
    return got;
}

static uint64_t sample_bytes(const SampleReader *reader)
{
    return MAX(SAMPLE_BYTES, reader->sector);
}

/* Whether the buffer has been filled with those samples, in one go. */
static bool read_samples(const SampleReader *reader, const uint64_t *offsets, size_t count)
{
    return count * sample_bytes(reader) <= reader->buffer_bytes &&
           read_batch(reader->fd, offsets, count, sample_bytes(reader), reader->buffer);
}

static bool is_filled(const uint8_t *bytes, size_t length, int fill)
{
    return bytes[0] == fill && memcmp(bytes, bytes + 1, length - 1) == 0;
}

/* 1 if the range is erased, 0 if not, or -1. The device's first byte sets *fill. */
static int is_erased(const SampleReader *reader, int *fill, uint64_t offset, uint64_t length, GError **error)
{
    ssize_t got;

    for (uint64_t end = offset + length; (got = read_piece(reader, offset, end, error)) > 0; offset += got) {
        if (*fill < 0)
            *fill = reader->buffer[0] == 0xff ? 0xff : 0;
        if (!is_filled(reader->buffer, got, *fill))
            return 0;
    }
    return got < 0 ? -1 : 1;
}

static int samples_are_erased(const SampleReader *reader, int fill, GError **error)
{
    uint64_t offsets[STRETCHES - 1];
    int erased = 1;

    for (unsigned i = 1; i < STRETCHES; i++) {
        uint64_t offset = reader->size / STRETCHES * i + reader->size % STRETCHES * i / STRETCHES;

        offsets[i - 1] = offset - offset % ALIGNMENT;
    }
    if (read_samples(reader, offsets, G_N_ELEMENTS(offsets)))
        return is_filled(reader->buffer, G_N_ELEMENTS(offsets) * sample_bytes(reader), fill);
    for (size_t i = 0; erased > 0 && i < G_N_ELEMENTS(offsets); i++)
        erased = is_erased(reader, &fill, offsets[i], sample_bytes(reader), error);
    return erased;
}

/* Plain dm-crypt, a database on the raw device and a table that wipefs erased have no signature. */
static int find_data(int fd, char **ret_found, GError **error)
{
    g_autofree char *link = descriptor_link(fd);
    dw_autoclose int direct = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);
    uint64_t size = 0;
    int sector = 0, fill = -1;

    if (direct < 0 || ioctl(direct, BLKGETSIZE64, &size) < 0 || ioctl(direct, BLKSSZGET, &sector) < 0)
        return dw_fail_errno(error, errno, "cannot prepare to read it");
    g_autofree uint8_t *buffer = g_aligned_alloc(1, BUFFER_BYTES, ALIGNMENT);
    SampleReader reader = { direct, "it", size - size % sector, sector, buffer, BUFFER_BYTES };
    const char *place = "its first MiB";
    int erased = is_erased(&reader, &fill, 0, END_BYTES, error);

    if (erased > 0) {
        place = "its last MiB";
        erased = is_erased(&reader, &fill, reader.size - MIN(reader.size, END_BYTES), END_BYTES, error);
    }
    if (erased > 0) {
        place = "a sample between its ends";
        erased = samples_are_erased(&reader, fill, error);
    }
    if (erased < 0)
        return -1;
    *ret_found = erased ? NULL : g_strconcat(place, " holds data of an unknown kind", NULL);
    return 0;
}

int content_test_blank(int fd, char **ret_found, char **ret_signature, GError **error)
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

/* Fingerprints, a stored format:
 *
 *   b1:SIZE:HEAD:REST:EPOCH:WRITES   a device
 *   d1:ENTRIES                       a directory
 *
 * HEAD hashes the start of the device, and REST the samples whose places depend on its size. WRITES is the
 * kernel's count of sectors written and discarded, and EPOCH names that counter's lifetime; both are empty
 * where the kernel does not count. */
#define HEAD_BYTES (2 * ALIGNMENT)
#define SPREAD_SAMPLES 16
#define HASH_DIGITS 32
#define HEX "0123456789abcdef"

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

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

static int hash_failure(GError **error)
{
    return dw_fail(error, EIO, "cannot compute a SHA-256 hash");
}

static int hash_range(const SampleReader *reader, EVP_MD_CTX *sum, uint64_t offset, uint64_t length,
                      GError **error)
{
    ssize_t got;

    for (uint64_t end = offset + length; (got = read_piece(reader, offset, end, error)) > 0; offset += got)
        if (!EVP_DigestUpdate(sum, reader->buffer, got))
            return hash_failure(error);
    return got < 0 ? -1 : 0;
}

static int hash_head(const SampleReader *reader, EVP_MD_CTX *sum, GError **error)
{
    return hash_range(reader, sum, 0, HEAD_BYTES, error);
}

static int hash_rest(const SampleReader *reader, EVP_MD_CTX *sum, GError **error)
{
    uint64_t offsets[SPREAD_SAMPLES];

    for (unsigned i = 1; i <= SPREAD_SAMPLES; i++)
        offsets[i - 1] = reader->size / (SPREAD_SAMPLES + 1) * i / ALIGNMENT * ALIGNMENT;
    bool batched = read_samples(reader, offsets, SPREAD_SAMPLES);

    if (batched && !EVP_DigestUpdate(sum, reader->buffer, SPREAD_SAMPLES * sample_bytes(reader)))
        return hash_failure(error);
    for (unsigned i = 0; !batched && i < SPREAD_SAMPLES; i++)
        if (hash_range(reader, sum, offsets[i], sample_bytes(reader), error) < 0)
            return -1;
    return hash_range(reader, sum, reader->size - MIN(reader->size, ALIGNMENT), ALIGNMENT, error);
}

/* "HEAD:REST". OpenSSL's SHA-256 uses the processor's instructions, which GLib's does not. */
static char *hash_samples(const SampleReader *reader, GError **error)
{
    /* Or the end of the process would free what a worker is still using. */
    (void)OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    g_autoptr(EVP_MD_CTX) sum = EVP_MD_CTX_new();
    g_autoptr(GString) text = g_string_new(NULL);
    uint8_t digest[EVP_MAX_MD_SIZE];

    for (int field = FIELD_HEAD; field <= FIELD_REST; field++) {
        int result = sum && EVP_DigestInit_ex(sum, EVP_sha256(), NULL) ? 0 : hash_failure(error);

        if (result == 0)
            result = (field == FIELD_HEAD ? hash_head : hash_rest)(reader, sum, error);
        if (result == 0 && !EVP_DigestFinal_ex(sum, digest, NULL))
            result = hash_failure(error);
        if (result != 0)
            return NULL;
        for (int i = 0; i < HASH_DIGITS / 2; i++)
            g_string_append_printf(text, "%s%02x", i == 0 && text->len ? ":" : "", digest[i]);
    }
    return g_string_free(g_steal_pointer(&text), FALSE);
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
    g_autofree uint8_t *buffer = g_aligned_alloc(1, HEAD_BYTES, SAMPLE_BYTES);
    SampleReader reader = { direct, device->node, device->size - device->size % sector,
                            sector, buffer,       HEAD_BYTES };
    g_autofree char *samples = hash_samples(&reader, error);
    g_autofree char *counters = samples ? content_counters(device, error) : NULL;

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
static void mix_entry(char *digits, const char *name, const struct stat *st)
{
    g_autofree char *text = g_strdup_printf(
        "%s/%o/%" PRId64 "/%" PRId64 ".%ld/%" PRId64 ".%ld", name, st->st_mode, (int64_t)st->st_size,
        (int64_t)st->st_mtim.tv_sec, st->st_mtim.tv_nsec, (int64_t)st->st_ctim.tv_sec, st->st_ctim.tv_nsec);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    for (size_t i = 0; i < HASH_DIGITS; i++)
        digits[i] = HEX[g_ascii_xdigit_value(digits[i]) ^ g_ascii_xdigit_value(hash[i])];
}

char *content_fingerprint_directory(int fd, bool *ret_has_files, GError **error)
{
    g_autofree char *digits = g_strnfill(HASH_DIGITS, '0');
    g_autoptr(DIR) listing = open_listing(fd, ".");
    bool has_files = false;
    const char *name;

    while (listing && (name = next_name(listing))) {
        struct stat st = { 0 };

        if (is_empty_lost_and_found(fd, name))
            continue;
        if (fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0 && errno != ENOENT)
            break;
        mix_entry(digits, name, &st);
        has_files = true;
    }
    if (errno != 0) {
        dw_fail_errno(error, errno, "cannot list the directory");
        return NULL;
    }
    *ret_has_files = has_files;
    return g_strconcat("d1:", digits, NULL);
}

static bool is_hash(const char *text)
{
    return strlen(text) == HASH_DIGITS && strspn(text, HEX) == HASH_DIGITS;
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
