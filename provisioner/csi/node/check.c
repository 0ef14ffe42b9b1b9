#include "provisioner/csi/node/check.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/usage.h"
#include "provisioner/drivers/fs_kinds.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define EXT_STATE_AT (1024 + 0x3a)
#define EXT_STATE_ERRORS 2
/* Bits of e2fsck's exit status, and xfs_repair's status under -e, that say only that it has made repairs. */
#define E2FSCK_REPAIRED 3
#define XFS_REPAIRED 4
/* Several of the kubelet's pauses, of which the longest is two minutes. */
#define VERDICT_USEC (10 * G_TIME_SPAN_MINUTE)

static const char *const repair_commands[] = {
    [FS_EXT] = "e2fsck -f",
    [FS_XFS] = "xfs_repair",
    [FS_BTRFS] = "btrfs check",
};

/* Through the cache, where the kernel keeps a mounted superblock: that is ahead of the disk, and takes no
 * I/O. */
bool filesystem_has_errors(const char *type, dev_t device)
{
    g_autoptr(OpenDevice) opened = fs_is_family(type, FS_EXT) ? open_device_new(device, NULL) : NULL;
    uint8_t state = 0;

    return opened && fcntl(opened->fd, F_SETFL, 0) == 0 && pread(opened->fd, &state, 1, EXT_STATE_AT) == 1 &&
           state & EXT_STATE_ERRORS;
}

/* After UNAVAILABLE the kubelet tries again, and releases the volume when the pod goes. Any final status
 * would have us disconnect the device that the command names. */
static int fail_damaged(VolumeOperation *op, const FsKind *kind, const char *cause, GError **error)
{
    const char *node = operation_top(op)->device->node;
    g_autofree char *message = g_strdup_printf(
        "the %s filesystem on %s may need a repair by hand, which can lose files. Take a snapshot or a copy, "
        "and "
        "run `%s %s` on this node while the pod waits; the kubelet's next try then mounts it. The cause: %s",
        kind->name, node, repair_commands[kind->family], node, cause);

    /* A repair that goes wrong must not leave something that passes for blank. */
    json_set_flag(op->record, "hadFilesystem", true);
    operation_save_or_warn(op);
    node_records_set_damage(op->records, op->volume.handle, message);
    return grpc_fail(error, GRPC_UNAVAILABLE, "%s", message);
}

static bool is_damage(const GError *error)
{
    return g_error_matches(error, DW_ERROR, EUCLEAN) || g_error_matches(error, DW_ERROR, EBADMSG);
}

int filesystem_explain_damage(VolumeOperation *op, const char *type, GError **error)
{
    const FsKind *kind = fs_kind_find(type);

    /* btrfs has only EIO for a tree that fails its checksum. */
    if (!kind || !error ||
        !(is_damage(*error) || (kind->family == FS_BTRFS && g_error_matches(*error, DW_ERROR, EIO))))
        return -1;
    g_autoptr(GError) cause = g_steal_pointer(error);

    return fail_damaged(op, kind, cause->message, error);
}

/* The kubelet never hears how a check that outlasted its call has ended, and the next check would take as
 * long. So the verdict stands for a while, or until something writes to the device. */
static void keep_verdict(VolumeOperation *op, const char *cause)
{
    g_autofree char *writes = content_counters(operation_top(op)->device, NULL);
    json_object *verdict = json_child(op->record, "failedCheck");

    json_set_text(verdict, "cause", cause);
    json_set_text(verdict, "writes", writes);
    json_set_number(verdict, "until", (uint64_t)(g_get_real_time() + VERDICT_USEC));
}

static const char *standing_verdict(VolumeOperation *op)
{
    json_object *verdict = json_at(op->record, "failedCheck");
    g_autofree char *writes = verdict ? content_counters(operation_top(op)->device, NULL) : NULL;

    if (writes && text_equal(writes, json_text(verdict, "writes")) &&
        (uint64_t)g_get_real_time() < json_number(verdict, "until"))
        return json_text(verdict, "cause");
    json_object_object_del(op->record, "failedCheck");
    return NULL;
}

static bool has_word(GPtrArray *argv, const char *word)
{
    return g_ptr_array_find_with_equal_func(argv, word, g_str_equal, NULL);
}

static void add_words(GPtrArray *argv, const char *const *words)
{
    for (; *words; words++)
        g_ptr_array_add(argv, g_strdup(*words));
}

/* All but the device. */
static int build_command(const FsKind *kind, CheckMode mode, GPtrArray *options, GPtrArray *argv,
                         GError **error)
{
    static const char *const programs[][3] = {
        [FS_EXT] = { "e2fsck" },
        [FS_XFS] = { "xfs_repair" },
        [FS_BTRFS] = { "btrfs", "check" },
    };

    add_words(argv, programs[kind->family]);
    if (fs_options_parse(kind, FS_CHECK, (const char *const *)options->pdata, argv, error) < 0)
        return -1;
    if (kind->family == FS_EXT && mode == FS_CHECK_FULL)
        g_ptr_array_add(argv, g_strdup("-f"));
    /* e2fsck takes only one way to answer its questions. */
    if (kind->family == FS_EXT && !has_word(argv, "-y") && !has_word(argv, "-n"))
        g_ptr_array_add(argv, g_strdup("-p"));
    /* As democratic-csi has it, for filesystems too small to have spare superblocks to compare. */
    if (kind->family == FS_XFS && !has_word(argv, "force_geometry"))
        add_words(argv, (const char *const[]){ "-o", "force_geometry", NULL });
    return 0;
}

/* Only the kernel can replay an xfs log. xfs_repair refuses one that is dirty, or with -L throws it away. */
static int replay_log(const VolumeOperation *op, GError **error)
{
    g_autofree char *scratch = operation_scratch(op);
    g_autoptr(GError) failure = NULL;

    (void)mount_device(operation_top(op)->device->node, scratch, "xfs", &(MountOptions){ .data = "nouuid" },
                       &failure);
    if (operation_remove_scratch(op, error) < 0)
        return -1;
    if (!failure || is_damage(failure))
        return 0;
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

static bool has_passed(const FsKind *kind, int status)
{
    return status == 0 || (kind->family == FS_EXT && status > 0 && !(status & ~E2FSCK_REPAIRED)) ||
           (kind->family == FS_XFS && status == XFS_REPAIRED);
}

static int run_check(VolumeOperation *op, const FsKind *kind, CheckMode mode, const char *const *argv,
                     GError **error)
{
    const char *node = operation_top(op)->device->node;
    g_autoptr(GError) failure = NULL;
    g_autofree char *printed = NULL;

    log_info("checking the %s filesystem on %s for volume %s", kind->name, node, op->volume.handle);
    int status = program_status(argv, NULL, &printed, &failure);

    if (has_passed(kind, status)) {
        if (status != 0)
            log_warning("%s has repaired volume %s: %s", argv[0], op->volume.handle, printed);
        return 0;
    }
    g_autofree char *cause = failure
                                 ? g_strdup(failure->message)
                                 : g_strdup_printf("%s ended with status %d: %s", argv[0], status, printed);

    /* That the program is missing, or older than the filesystem, says nothing against the volume. */
    if (g_error_matches(failure, G_SPAWN_ERROR, G_SPAWN_ERROR_NOENT) ||
        (printed && kind->family == FS_EXT && strstr(printed, "has unsupported feature"))) {
        if (mode == FS_CHECK_FULL)
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "the driver's config asks for a check that this node cannot make: %s", cause);
        log_warning("volume %s is mounted without a check: %s", op->volume.handle, cause);
        return 0;
    }
    if (call_check(op->volume.call, NULL) < 0)
        keep_verdict(op, cause);
    return fail_damaged(op, kind, cause, error);
}

int filesystem_check(VolumeOperation *op, const char *type, GError **error)
{
    const NodeOps *driver = op->driver->node;
    const FsKind *kind = fs_kind_find(type);
    const char *node = operation_top(op)->device->node;
    g_autoptr(GPtrArray) options = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    g_autoptr(GPtrArray) argv = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    g_autoptr(GError) busy = NULL;
    CheckMode mode = FS_CHECK_USUAL;

    if (kind && driver->check_options &&
        driver->check_options(&op->volume, kind->name, &mode, options, error) < 0)
        return -1;
    /* xfs and btrfs verify what they read, and have no repair that is safe without a person. */
    if (!kind || mode == FS_CHECK_NONE || (mode == FS_CHECK_USUAL && kind->family != FS_EXT))
        return 0;
    if (build_command(kind, mode, options, argv, error) < 0)
        return -1;
    g_ptr_array_add(argv, g_strdup(node));
    const char *verdict = standing_verdict(op);

    if (verdict)
        return fail_damaged(op, kind, verdict, error);
    g_autoptr(Host) host = host_new();

    /* The mount may be in a namespace that we cannot see. Ours then joins it, or is refused by the kernel. */
    /* guard: csi-check-unused */
    if (usage_check_device(host, node, &busy) < 0) {
        log_warning("volume %s is not checked: %s", op->volume.handle, busy->message);
        return 0;
    }
    /* guard: csi-check-identity */
    if (driver->verify(&op->volume, op->disk->device->devno, error) < 0)
        return -1;
    if (kind->family == FS_XFS && replay_log(op, error) < 0)
        return -1;
    return run_check(op, kind, mode, (const char *const *)argv->pdata, error);
}
