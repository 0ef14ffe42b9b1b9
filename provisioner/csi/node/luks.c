#include "provisioner/csi/node/luks.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

/* luksFormat writes the header seconds before its key. The header bears this UUID until it has one. */
#define UNFINISHED_UUID "d15c0000-0000-4000-8000-000000000000"
/* By default Argon2 takes up to 1 GiB, which would kill a small container. */
#define ARGON2_KIB "32768"
#define DERIVATION_MS "500"
#define TURN_USEC (20 * G_TIME_SPAN_SECOND)
#define ZEROED_BYTES (UINT64_C(1) << 20)

/* The layout of the headers. */
#define HEADER_BYTES 8192
#define VERSION_AT 7
#define LUKS1_SLOTS 8
#define LUKS1_SLOT_AT(i) (208 + 48 * (i))
#define LUKS1_EMPTY_SLOT "\0\0\xde\xad"
#define LUKS2_JSON_AT 4096
#define LUKS2_NO_SLOTS "{\"keyslots\":{},"

#define CRYPTSETUP(...) ((const char *const[]){ "cryptsetup", "--batch-mode", __VA_ARGS__, NULL })

int luks_close(dev_t disk, const char *name, GError **error)
{
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);

    if (!mapping && name) {
        mapping = luks_mapping_named(name);
        if (mapping && luks_disk(mapping))
            return 0;
    }
    g_autofree char *present = mapping ? luks_name(mapping) : NULL;

    return present ? program_run(CRYPTSETUP("close", "--", present), NULL, error) : 0;
}

/* Derivations take turns, to bound their memory. One that hangs on its disk loses its turn. */
static int derive(const char *const *argv, const char *passphrase, GError **error)
{
    static GMutex mutex;
    static GCond ended;
    static gint64 taken_until;

    g_mutex_lock(&mutex);
    while (taken_until > g_get_monotonic_time())
        (void)g_cond_wait_until(&ended, &mutex, taken_until);
    gint64 ours = taken_until = g_get_monotonic_time() + TURN_USEC;

    g_mutex_unlock(&mutex);
    int result = program_run(argv, passphrase, error);

    g_mutex_lock(&mutex);
    if (taken_until == ours)
        taken_until = 0;
    g_cond_broadcast(&ended);
    g_mutex_unlock(&mutex);
    return result;
}

static char *passphrase_of(const VolumeOperation *op)
{
    const char *secret = json_text(op->volume.secrets, LUKS_SECRET_KEY);

    return secret ? g_strndup(secret, strcspn(secret, op->driver->node->luks_first_line ? "\n" : "")) : NULL;
}

static bool has_no_key(const OpenDevice *disk)
{
    g_autofree uint8_t *header = open_device_read(disk, 0, HEADER_BYTES, NULL);

    if (!header)
        return false;
    if (header[VERSION_AT] == 2)
        return memcmp(header + LUKS2_JSON_AT, LUKS2_NO_SLOTS, strlen(LUKS2_NO_SLOTS)) == 0;
    for (size_t i = 0; i < LUKS1_SLOTS; i++)
        if (memcmp(header + LUKS1_SLOT_AT(i), LUKS1_EMPTY_SLOT, sizeof(LUKS1_EMPTY_SLOT) - 1) != 0)
            return false;
    return true;
}

static int finish_header(const char *node, GError **error)
{
    g_autofree char *uuid = g_uuid_string_random();

    return program_run(CRYPTSETUP("luksUUID", "--uuid", uuid, node), NULL, error);
}

static int make_header(const VolumeOperation *op, const Content *seen, const char *passphrase, GError **error)
{
    const char *node = op->disk->device->node, *type = op->driver->node->luks_type;

    if (operation_confirm_blank(op, seen, error) < 0)
        return -1;
    log_info("making a %s header on %s for volume %s", type, node, op->volume.handle);
    if (derive(CRYPTSETUP("luksFormat", "--key-file=-", "--type", type, "--uuid", UNFINISHED_UUID,
                          "--iter-time", DERIVATION_MS, node,
                          text_equal(type, "luks2") ? "--pbkdf-memory=" ARGON2_KIB : NULL),
               passphrase, error) < 0)
        return -1;
    return finish_header(node, error);
}

/* Returns 1 if the header is new. */
static int prepare_header(const VolumeOperation *op, const char *passphrase, const char *forbidden,
                          GError **error)
{
    const char *node = op->disk->device->node;
    g_auto(Content) content = { 0 };

    if (open_device_identify(operation_top(op), &content, error) < 0)
        return -1;
    bool luks = text_equal(content.type, "crypto_LUKS");
    bool unfinished = luks && text_equal(content.uuid, UNFINISHED_UUID);

    /* guard: csi-luks-blank */
    if (content.signature && !luks)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the secret asks for encryption, but %s holds %s and is left as it is", node,
                         content.signature);
    /* guard: csi-luks-has-key */
    if (luks && !(unfinished && has_no_key(op->disk)))
        return unfinished && !forbidden ? finish_header(node, error) : 0;
    /* guard: csi-luks-may-format */
    if (forbidden)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s has no LUKS header, and none is made %s", node,
                         forbidden);
    return make_header(op, &content, passphrase, error) < 0 ? -1 : 1;
}

/* A new mapping reads as noise, in which libblkid could find one of the shorter signatures. */
static int zero_ends(const OpenDevice *mapping, GError **error)
{
    dw_autoclose int fd = open(mapping->device->node, O_WRONLY | O_CLOEXEC);
    uint64_t size = open_device_size(mapping), length = MIN(size, ZEROED_BYTES);
    uint64_t head[] = { 0, length }, tail[] = { size - length, length };

    if (fd < 0 || ioctl(fd, BLKZEROOUT, head) < 0 || ioctl(fd, BLKZEROOUT, tail) < 0)
        return dw_fail_errno(error, errno, "cannot write to %s", mapping->device->node);
    return 0;
}

/* Returns 1 if the header is new. */
static int open_mapping(VolumeOperation *op, const char *passphrase, const char *forbidden, GError **error)
{
    const Driver *driver = op->driver;
    g_autofree char *name = driver->node->mapper_name(&op->volume, op->disk->device->devno);

    if (!passphrase || !*passphrase)
        return grpc_fail(error, passphrase ? GRPC_INVALID_ARGUMENT : GRPC_FAILED_PRECONDITION,
                         "the volume is encrypted, and this call has no " LUKS_SECRET_KEY " or an empty one");
    if (!name)
        return grpc_fail(error, GRPC_INTERNAL, "the volume's LUKS mapping cannot be named");
    int made = prepare_header(op, passphrase, forbidden, error);

    /* A mapping may be left from a disk that has gone. */
    if (made < 0 || luks_close(0, json_text(op->record, "mapper"), error) < 0 ||
        luks_close(0, name, error) < 0)
        return -1;
    json_set_text(op->record, "mapper", name);
    /* With its key in the keyring, it could not grow without the passphrase. */
    if (operation_save(op, error) < 0 ||
        derive(CRYPTSETUP("open", "--type=luks", "--key-file=-", "--disable-keyring", op->disk->device->node,
                          name, driver->node->luks_discards ? "--allow-discards" : NULL),
               passphrase, error) < 0)
        return -1;
    return made;
}

int luks_unlock(VolumeOperation *op, const char *forbidden, GError **error)
{
    g_autofree char *passphrase = passphrase_of(op);
    dev_t disk = op->disk->device->devno;
    int made = 0;

    if (!passphrase && !json_text(op->record, "mapper"))
        return 0;
    if (!op->driver->node->mapper_name)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the secret has " LUKS_SECRET_KEY ", but %s volumes are not encrypted here",
                         op->driver->name);
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);

    if (!mapping) {
        made = open_mapping(op, passphrase, forbidden, error);
        if (made < 0)
            return -1;
        mapping = luks_mapping(disk);
    }
    if (!mapping)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the LUKS mapping of %s is gone", op->disk->device->node);
    g_autofree char *name = luks_name(mapping);

    json_set_text(op->record, "mapper", name);
    op->mapping = open_device_new(mapping->devno, error);
    if (!op->mapping)
        return -1;
    return made ? zero_ends(op->mapping, error) : 0;
}

int luks_grow(const VolumeOperation *op, GError **error)
{
    g_autofree char *passphrase = passphrase_of(op);
    g_autofree char *name = luks_name(op->mapping->device);

    /* Only a mapping that another driver opened asks for the passphrase. */
    if (passphrase)
        return derive(CRYPTSETUP("resize", "--key-file=-", "--", name), passphrase, error);
    return program_run(CRYPTSETUP("resize", "--", name), NULL, error);
}
