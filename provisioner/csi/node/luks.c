#include "provisioner/csi/node/luks.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/csi/node/blank.h"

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

char *luks_name(const BlockDevice *device)
{
    g_autofree char *uuid = sysfs_label(device->dir, "dm/uuid");

    return uuid && g_str_has_prefix(uuid, "CRYPT-LUKS") ? sysfs_label(device->dir, "dm/name") : NULL;
}

dev_t luks_disk(const BlockDevice *mapping)
{
    g_autoptr(GPtrArray) disks = block_devices_in(mapping->dir, "slaves", NULL);

    return disks && disks->len == 1 ? ((BlockDevice *)disks->pdata[0])->devno : 0;
}

/* The first mapping in a directory of sysfs; with a name, that one. */
static BlockDevice *find_mapping(const char *dir, const char *below, const char *name)
{
    g_autoptr(GPtrArray) devices = block_devices_in(dir, below, NULL);

    for (guint i = 0; devices && i < devices->len; i++) {
        g_autofree char *found = luks_name(devices->pdata[i]);

        if (found && (!name || text_equal(found, name)))
            return g_ptr_array_steal_index(devices, i);
    }
    return NULL;
}

BlockDevice *luks_mapping(dev_t disk)
{
    g_autoptr(BlockDevice) device = disk ? block_device_new(disk, NULL) : NULL;

    return device ? find_mapping(device->dir, "holders", NULL) : NULL;
}

int luks_close(dev_t disk, const char *name, GError **error)
{
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);

    if (!mapping && name) {
        mapping = find_mapping(sysfs_root(), "block", name);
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

static char *passphrase_of(const Task *task)
{
    const char *secret = json_text(task->volume.secrets, LUKS_SECRET_KEY);

    return secret ? g_strndup(secret, strcspn(secret, task->driver->node->luks_first_line ? "\n" : ""))
                  : NULL;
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

static int make_header(const Task *task, const Content *seen, const char *passphrase, GError **error)
{
    const char *node = task->disk->device->node, *type = task->driver->node->luks_type;

    if (blank_confirm(task, seen, error) < 0)
        return -1;
    log_info("making a %s header on %s for volume %s", type, node, task->volume.handle);
    if (derive(CRYPTSETUP("luksFormat", "--key-file=-", "--type", type, "--uuid", UNFINISHED_UUID,
                          "--iter-time", DERIVATION_MS, node,
                          text_equal(type, "luks2") ? "--pbkdf-memory=" ARGON2_KIB : NULL),
               passphrase, error) < 0)
        return -1;
    return finish_header(node, error);
}

/* Returns 1 if the header is new. */
static int prepare_header(const Task *task, const char *passphrase, const char *forbidden, GError **error)
{
    const char *node = task->disk->device->node;
    g_auto(Content) content = { 0 };

    if (blank_probe(task, &content, error) < 0)
        return -1;
    bool luks = text_equal(content.type, "crypto_LUKS");
    bool unfinished = luks && text_equal(content.uuid, UNFINISHED_UUID);

    /* guard: csi-luks-blank */
    if (content.signature && !luks)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the secret asks for encryption, but %s holds %s and is left as it is", node,
                         content.signature);
    /* guard: csi-luks-has-key */
    if (luks && !(unfinished && has_no_key(task->disk)))
        return unfinished && !forbidden ? finish_header(node, error) : 0;
    /* guard: csi-luks-may-format */
    if (forbidden)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s has no LUKS header, and none is made %s", node,
                         forbidden);
    return make_header(task, &content, passphrase, error) < 0 ? -1 : 1;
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
static int open_mapping(Task *task, const char *passphrase, const char *forbidden, GError **error)
{
    const Driver *driver = task->driver;
    g_autofree char *name = driver->node->mapper_name(&task->volume, task->disk->device->devno);

    if (!passphrase || !*passphrase)
        return grpc_fail(error, passphrase ? GRPC_INVALID_ARGUMENT : GRPC_FAILED_PRECONDITION,
                         "the volume is encrypted, and this call has no " LUKS_SECRET_KEY " or an empty one");
    if (!name)
        return grpc_fail(error, GRPC_INTERNAL, "the volume's LUKS mapping cannot be named");
    int made = prepare_header(task, passphrase, forbidden, error);

    /* A mapping may be left from a disk that has gone. */
    if (made < 0 || luks_close(0, json_text(task->record, "mapper"), error) < 0 ||
        luks_close(0, name, error) < 0)
        return -1;
    json_set_text(task->record, "mapper", name);
    /* With its key in the keyring, it could not grow without the passphrase. */
    if (task_save(task, error) < 0 ||
        derive(CRYPTSETUP("open", "--type=luks", "--key-file=-", "--disable-keyring",
                          task->disk->device->node, name,
                          driver->node->luks_discards ? "--allow-discards" : NULL),
               passphrase, error) < 0)
        return -1;
    return made;
}

int luks_unlock(Task *task, const char *forbidden, GError **error)
{
    g_autofree char *passphrase = passphrase_of(task);
    dev_t disk = task->disk->device->devno;
    int made = 0;

    if (!passphrase && !json_text(task->record, "mapper"))
        return 0;
    if (!task->driver->node->mapper_name)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the secret has " LUKS_SECRET_KEY ", but %s volumes are not encrypted here",
                         task->driver->name);
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);

    if (!mapping) {
        made = open_mapping(task, passphrase, forbidden, error);
        if (made < 0)
            return -1;
        mapping = luks_mapping(disk);
    }
    if (!mapping)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the LUKS mapping of %s is gone", task->disk->device->node);
    g_autofree char *name = luks_name(mapping);

    json_set_text(task->record, "mapper", name);
    task->mapping = open_device_new(mapping->devno, error);
    if (!task->mapping)
        return -1;
    return made ? zero_ends(task->mapping, error) : 0;
}

int luks_grow(const Task *task, GError **error)
{
    g_autofree char *passphrase = passphrase_of(task);
    g_autofree char *name = luks_name(task->mapping->device);

    /* Only a mapping that another driver opened asks for the passphrase. */
    if (passphrase)
        return derive(CRYPTSETUP("resize", "--key-file=-", "--", name), passphrase, error);
    return program_run(CRYPTSETUP("resize", "--", name), NULL, error);
}
