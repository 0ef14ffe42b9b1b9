#include "provisioner/csi/node/filesystem.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/csi/node/check.h"
#include "provisioner/csi/node/features.h"
#include "provisioner/drivers/fs_kinds.h"

#include <fcntl.h>
#include <linux/btrfs.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

/* mke2fs writes its superblock last and mkfs.btrfs its magic, so one that was cut short leaves a blank
 * device. mkfs.xfs writes it first: the filesystem bears this label until it is whole. */
#define UNFINISHED_LABEL "dw-unmade"
#define XFS_LABEL_BYTES 12
#define SUPERBLOCK_BYTES 4096
/* Less than this would not hold the metadata of a new group. */
#define LEAST_GROWTH (UINT64_C(1) << 20)

/* Offsets on the device. */
enum {
    EXT_BLOCKS = 1024 + 0x4,
    EXT_LOG_BLOCK_SIZE = 1024 + 0x18,
    EXT_BLOCKS_HIGH = 1024 + 0x150,
    XFS_BLOCK_SIZE = 4,
    XFS_BLOCKS = 8,
    XFS_INODE_PERCENT = 127,
    XFS_LOG_SEQUENCE = 240,
};

/* The kernel's headers lack these. resize2fs and xfs_growfs would pick any mount, even a read-only one. */
typedef struct {
    uint64_t blocks;
    uint32_t inode_percent;
} XfsGrowth;
#define EXT_GROW _IOW('f', 16, uint64_t)
#define XFS_GROW _IOW('X', 110, XfsGrowth)

static uint64_t big_endian(const uint8_t *bytes, size_t count)
{
    uint64_t number = 0;

    for (size_t i = 0; i < count; i++)
        number = number << 8 | bytes[i];
    return number;
}

static uint64_t little_endian32(const uint8_t *bytes)
{
    return GUINT32_SWAP_LE_BE((uint32_t)big_endian(bytes, 4));
}

const char *filesystem_choose(const char *wanted, const char *found)
{
    if (!wanted)
        return fs_kind_find(found) ? found : NULL;
    /* The three are told apart only by their features, which an option of mkfs or tune2fs can change. */
    if (fs_is_family(wanted, FS_EXT) && fs_is_family(found, FS_EXT))
        return text_equal(wanted, "ext4") ? wanted : found;
    return text_equal(wanted, found) ? wanted : NULL;
}

/* Another driver could have used one that was whole but still had the label. Then the kernel has written the
 * superblock, and it has a place in the log. */
static bool is_unfinished(const OpenDevice *top, const Content *content)
{
    if (!text_equal(content->type, "xfs") || !text_equal(content->label, UNFINISHED_LABEL))
        return false;
    g_autofree uint8_t *super = open_device_read(top, 0, SUPERBLOCK_BYTES, NULL);

    /* guard: csi-never-mounted */
    if (!super || big_endian(super + XFS_LOG_SEQUENCE, 8) != 0)
        return false;
    return true;
}

/* Gives mkfs.xfs our label in place of the user's, and returns the command of xfs_db that undoes that. NULL
 * for a label that xfs_db would not take as one word, which stays. */
static char *swap_label(GPtrArray *argv)
{
    guint at;

    if (!g_ptr_array_find_with_equal_func(argv, "-L", g_str_equal, &at)) {
        g_ptr_array_add(argv, g_strdup("-L"));
        g_ptr_array_add(argv, g_strdup(UNFINISHED_LABEL));
        return g_strdup("label --");
    }
    const char *label = at + 1 < argv->len ? argv->pdata[at + 1] : "";

    if (!g_ascii_isalnum(*label) || strlen(label) > XFS_LABEL_BYTES ||
        label[strspn(label, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.")])
        return NULL;
    char *command = g_strconcat("label ", label, NULL);

    (void)text_set((char **)&argv->pdata[at + 1], UNFINISHED_LABEL);
    return command;
}

static int make(const VolumeOperation *op, const char *type, const Content *seen, GError **error)
{
    const char *node = operation_top(op)->device->node;
    g_autoptr(GPtrArray) argv = g_ptr_array_new_null_terminated(0, g_free, TRUE);
    g_autoptr(GPtrArray) options = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    g_autoptr(GPtrArray) unused = g_ptr_array_new_with_free_func(g_free);
    const FsKind *kind = fs_kind_find(type);

    if (!kind)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the volume is blank, and only " FS_KINDS " are made, not %s", type);
    bool xfs = kind->family == FS_XFS;

    g_ptr_array_add(argv, g_strconcat("mkfs.", type, NULL));
    g_ptr_array_add(argv, g_strdup("-q"));
    if (kind->family == FS_EXT)
        g_ptr_array_add(argv, g_strdup("-m0"));
    if (seen->signature)
        g_ptr_array_add(argv, g_strdup("-f"));
    if ((op->driver->node->tune && op->driver->node->tune(&op->volume, type, options, unused, error) < 0) ||
        fs_options_parse(kind, FS_MAKE, (const char *const *)options->pdata, argv, error) < 0)
        return -1;
    g_autofree char *version = program_version(argv->pdata[0]);
    struct utsname system = { 0 };

    (void)uname(&system);
    features_restrict(argv, type, features_parse_version(system.release),
                      features_parse_version(version ?: ""));
    g_autofree char *relabel = xfs ? swap_label(argv) : NULL;

    g_ptr_array_add(argv, g_strdup(node));
    if (operation_confirm_blank(op, seen, error) < 0)
        return -1;
    log_info("making %s on %s for volume %s", type, node, op->volume.handle);
    if (program_run((const char *const *)argv->pdata, NULL, error) < 0)
        return -1;
    return relabel
               ? program_run((const char *const[]){ "xfs_db", "-x", "-c", relabel, node, NULL }, NULL, error)
               : 0;
}

int filesystem_prepare(const VolumeOperation *op, const char *wanted, const char *forbidden, char **ret_type,
                       GError **error)
{
    const OpenDevice *top = operation_top(op);
    g_auto(Content) content = { 0 };

    if (open_device_identify(top, &content, error) < 0)
        return -1;
    /* guard: csi-blank */
    if (content.signature && !is_unfinished(top, &content)) {
        *ret_type = g_strdup(filesystem_choose(wanted, content.type));
        if (*ret_type)
            return 0;
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s holds %s, not %s, and is left as it is%s",
                         top->device->node, content.signature, wanted ?: "a filesystem that is known here",
                         text_equal(content.type, "crypto_LUKS") ? "; the secret has no encryption-passphrase"
                                                                 : "");
    }
    /* guard: csi-may-format */
    if (forbidden)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s has no filesystem, and none is made %s",
                         top->device->node, forbidden);
    const char *type = wanted ?: content.type ?: "ext4";

    if (make(op, type, &content, error) < 0)
        return -1;
    g_auto(Content) made = { 0 };

    /* What the next call would not recognise, it would format again, with the pod's data on it. */
    if (open_device_identify(top, &made, error) < 0)
        return -1;
    *ret_type = g_strdup(filesystem_choose(type, made.type));
    return *ret_type ? 1
                     : grpc_fail(error, GRPC_INTERNAL, "after mkfs.%s, %s holds %s", type, top->device->node,
                                 made.signature ?: "no filesystem");
}

static int ask_growth(const Mount *mount, unsigned long request, void *argument, GError **error)
{
    if (mount->read_only)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the filesystem cannot grow while it is mounted read-only");
    dw_autoclose int fd = open(mount->target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot open %s", mount->target);
    g_auto(MountInfo) info = { 0 };

    if (mount_info_read(mount->target, &info, error) < 0)
        return -1;
    if (!info.mount || info.mount->devno != mount->devno || info.mount->id != mount_id_of(fd, NULL))
        return grpc_fail(error, GRPC_UNAVAILABLE, "another mount covers %s", mount->target);
    if (ioctl(fd, request, argument) == 0)
        return 0;
    int cause = errno;

    if (cause == EPERM && filesystem_has_errors(mount->type, mount->devno))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the filesystem has errors, and grows only once they are repaired: " ERRORS_REMEDY);
    return dw_fail_errno(error, cause, "cannot grow the %s filesystem%s", mount->type,
                         cause == EPERM ? " (that needs CAP_SYS_RESOURCE)" : "");
}

int filesystem_grow(const VolumeOperation *op, GError **error)
{
    const OpenDevice *top = operation_top(op);
    g_auto(MountInfo) info = { 0 };

    if (mount_info_find(top->device->devno, &info, error) < 0)
        return -1;
    const Mount *mount = info.mount;

    if (!mount)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is not mounted");
    if (text_equal(mount->type, "btrfs"))
        return ask_growth(mount, BTRFS_IOC_RESIZE, &(struct btrfs_ioctl_vol_args){ .name = "max" }, error);
    bool ext = fs_is_family(mount->type, FS_EXT);

    if (!ext && !text_equal(mount->type, "xfs"))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a %s filesystem cannot be grown", mount->type);
    g_autofree uint8_t *super = open_device_read(top, 0, SUPERBLOCK_BYTES, error);

    if (!super)
        return -1;
    uint64_t size = open_device_size(top);
    uint64_t unit =
        ext ? UINT64_C(1024) << (super[EXT_LOG_BLOCK_SIZE] & 7) : big_endian(super + XFS_BLOCK_SIZE, 4);
    uint64_t blocks = ext ? little_endian32(super + EXT_BLOCKS) | little_endian32(super + EXT_BLOCKS_HIGH)
                                                                      << 32
                          : big_endian(super + XFS_BLOCKS, 8);

    if (unit == 0 || size < LEAST_GROWTH || (size - LEAST_GROWTH) / unit < blocks)
        return 0;
    if (ext)
        return ask_growth(mount, EXT_GROW, &(uint64_t){ size / unit }, error);
    return ask_growth(mount, XFS_GROW, &(XfsGrowth){ size / unit, super[XFS_INODE_PERCENT] }, error);
}
