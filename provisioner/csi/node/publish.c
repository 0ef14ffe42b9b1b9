#include "provisioner/csi/node/publish.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/usage.h"
#include "provisioner/csi/node/check.h"
#include "provisioner/csi/node/filesystem.h"
#include "provisioner/csi/node/leftovers.h"
#include "provisioner/csi/node/luks.h"

#include <sys/stat.h>
#include <unistd.h>

#define FOR_READERS "for a read-only request"
#define FOR_BLOCK "for a Block volume that is not zero at both ends, since its data need have no signature"
#define FOR_REPAIR "for a volume that has been mounted; repair it by hand"

/* The record learns the device first, so that a call that is repeated after a crash can still let it go. */
static int unmount(VolumeOperation *op, const char *path, GError **error)
{
    g_auto(MountInfo) info = { 0 };

    if (mount_info_read(path, &info, error) < 0)
        return -1;
    if (!info.mount)
        return 0;
    if (info.foreign)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s has a %s mount, which is no volume and stays",
                         path, info.mount->type);
    operation_adopt(op, &info);
    operation_save_or_warn(op);
    return mount_remove(path, error);
}

static void drop_path(VolumeOperation *op, const char *path)
{
    json_object_object_del(json_at(op->record, "paths"), path);
    if (op->recorded)
        operation_save_or_warn(op);
}

static bool is_staged(const VolumeOperation *op)
{
    json_object_object_foreach (json_at(op->record, "paths"), path, use)
        if (path && json_flag(use, "staging"))
            return true;
    return false;
}

/* A device that cannot even be opened has no user worth waiting for. */
static int check_unused(dev_t disk, GError **error)
{
    g_autoptr(BlockDevice) device = disk ? block_device_new(disk, NULL) : NULL;
    g_autoptr(Host) host = host_new();
    g_autoptr(GError) failure = NULL;

    if (device)
        (void)usage_check_device(host, device->node, &failure);
    /* guard: csi-disconnect-unused */
    if (failure && g_error_matches(failure, DW_ERROR, EBUSY))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the volume is still in use: %s; end that on the node", failure->message);
    return 0;
}

/* After a call that failed, the next one must still know that there was a filesystem. */
static int forget(VolumeOperation *op, bool failed, GError **error)
{
    if (!failed || !json_flag(op->record, "hadFilesystem"))
        return node_records_forget(op->records, op->volume.handle, error);
    json_object_object_del(op->record, "device");
    return operation_save(op, error);
}

/* Closes and disconnects the volume, unless another path of the record needs it. */
static int let_go(VolumeOperation *op, bool failed, GError **error)
{
    dev_t disk = operation_recorded_device(op);

    if (is_staged(op) || operation_other_target(op, NULL))
        return 0;
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);
    g_auto(MountInfo) info = { 0 };

    /* The mount may be one that another driver made. */
    if (mount_info_find(mapping ? mapping->devno : disk, &info, error) < 0)
        return -1;
    if (info.mount && op->driver->node->stages)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still mounted at %s",
                         info.mount->target);
    if (info.mount)
        return 0;
    const char *mapper = json_text(op->record, "mapper");

    if (operation_remove_leftovers(op, disk, mapper ? mapping : NULL, error) < 0 ||
        (mapper && luks_close(disk, mapper, error) < 0) || check_unused(disk, error) < 0)
        return -1;
    if (op->driver->node->disconnect && op->driver->node->disconnect(&op->volume, disk, error) < 0)
        return -1;
    return forget(op, failed, error);
}

static bool is_anothers(const VolumeOperation *op, const char *path)
{
    return !operation_path(op, path) && node_records_is_anothers(op->records, op->volume.handle, path);
}

int operation_unpublish(VolumeOperation *op, const char *path, GError **error)
{
    g_autoptr(GError) leftover = NULL;

    /* guard: csi-anothers-path */
    if (is_anothers(op, path))
        return 0;
    if (operation_remove_scratch(op, error) < 0 || unmount(op, path, error) < 0)
        return -1;
    /* This also ends the copies of the mount that containers with a private view of the host have kept. */
    (void)mount_point_remove(path, &leftover);
    drop_path(op, path);
    if (!op->driver->node->stages && let_go(op, false, error) < 0)
        return -1;
    if (!leftover)
        return 0;
    g_propagate_error(error, g_steal_pointer(&leftover));
    return -1;
}

int operation_unstage(VolumeOperation *op, const char *path, GError **error)
{
    if (is_anothers(op, path))
        return 0;
    const char *target = operation_path(op, path) ? operation_other_target(op, path) : NULL;
    struct stat st;

    if (target)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still published at %s", target);
    if (operation_remove_scratch(op, error) < 0 || unmount(op, path, error) < 0)
        return -1;
    if (op->driver->replaces.block_file) {
        g_autofree char *file = g_build_filename(path, op->driver->replaces.block_file, NULL);

        if (unmount(op, file, error) < 0)
            return -1;
        (void)mount_point_remove(file, NULL);
    }
    /* The directory is the kubelet's, but only its removal ends private copies of the mount. */
    if (lstat(path, &st) == 0 && rmdir(path) == 0)
        (void)mkdir(path, st.st_mode & ALLPERMS);
    drop_path(op, path);
    return let_go(op, false, error);
}

/* After these the kubelet calls again, or unstages. */
static bool is_uncertain(const GError *error)
{
    return g_error_matches(error, GRPC_ERROR, GRPC_UNAVAILABLE) ||
           g_error_matches(error, GRPC_ERROR, GRPC_ABORTED) ||
           g_error_matches(error, GRPC_ERROR, GRPC_DEADLINE_EXCEEDED);
}

/* Undoes a stage or publish that failed: the kubelet takes most errors to mean that nothing is left.
 * Returns -1 if the volume stays connected although it should not. */
static int undo(VolumeOperation *op, const char *path, bool is_new, const GError *cause)
{
    g_autoptr(GError) error = NULL;
    g_auto(MountInfo) info = { 0 };
    bool opened = op->disk != NULL;
    bool staging = json_flag(operation_path(op, path), "staging");

    operation_close(op);
    if (is_uncertain(cause) || mount_info_read(path, &info, NULL) < 0 || info.mount)
        return 0;
    if (!staging)
        (void)mount_point_remove(path, NULL);
    drop_path(op, path);
    /* If it was not reached, nothing shows whether what an earlier driver connected is in use. */
    if (op->connected && (staging || !op->driver->node->stages))
        (void)let_go(op, true, &error);
    else if (!opened && is_new)
        (void)forget(op, true, &error);
    if (error)
        log_warning("volume %s stays connected: %s", op->volume.handle, error->message);
    return error ? -1 : 0;
}

/* The record has this in place of the mount flags, which may be secrets. */
static char *digest_of(const MountRequest *request)
{
    g_autofree char *flags = g_strjoinv(",", (char **)request->mount_flags);
    g_autofree char *text =
        g_strdup_printf("%d %d %s %s", request->block, request->read_only, request->fs_type ?: "", flags);

    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

/* Refuses what conflicts with the path's present use, and otherwise enters the path into the record. */
static int enter_path(VolumeOperation *op, const MountRequest *request, const MountInfo *info, GError **error)
{
    g_autofree char *digest = digest_of(request);
    json_object *use = operation_path(op, request->path);
    const char *before = json_text(use, "options");
    bool live =
        info->mount || (request->is_staging && json_flag(use, "block") && operation_recorded_device(op));

    if (g_file_test(request->path, G_FILE_TEST_IS_SYMLINK))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s is a symbolic link", request->path);
    if (info->foreign ||
        (info->mount && node_records_is_anothers(op->records, op->volume.handle, request->path)))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s already has something else mounted", info->path);
    if ((live && before && !text_equal(before, digest)) || (info->mount && info->block != request->block))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s already has the volume with other options",
                         info->path);
    /* Until the device is known, a mount that the record does not have may be anyone's. */
    if (info->mount && !use && info->disk) {
        g_autoptr(GError) failure = NULL;

        /* guard: csi-anothers-mount */
        if (op->driver->node->verify(&op->volume, info->disk, &failure) < 0)
            return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s already has a device mounted: %s", request->path,
                             failure->message);
    }
    if (info->mount)
        operation_adopt(op, info);
    use = json_object_new_object();
    json_set_flag(use, "staging", request->is_staging);
    json_set_flag(use, "block", request->block);
    json_set_text(use, "options", digest);
    json_set(json_at(op->record, "paths"), request->path, use);
    return 0;
}

static bool is_sound(const VolumeOperation *op, const MountInfo *info)
{
    return info->mount && info->disk == op->disk->device->devno && !mount_info_problem(info);
}

static int remove_stale(const VolumeOperation *op, const MountInfo *info, GError **error)
{
    if (!info->mount)
        return 0;
    log_warning("replacing the stale mount of volume %s at %s", op->volume.handle, info->path);
    return mount_remove(info->path, error);
}

/* With no `type` yet, only the flags are of use. Returns 1 if some options are from the secrets. */
static int options_for(const VolumeOperation *op, const MountRequest *request, const char *type,
                       MountOptions *ret_options, GError **error)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    g_autoptr(GPtrArray) unused = g_ptr_array_new_with_free_func(g_free);

    /* A clone has the UUID of its source. */
    if (text_equal(type, "xfs"))
        g_ptr_array_add(words, g_strdup("nouuid"));
    if (type && op->driver->node->tune && op->driver->node->tune(&op->volume, type, unused, words, error) < 0)
        return -1;
    for (const char *const *flag = request->mount_flags; *flag; flag++)
        g_ptr_array_add(words, g_strstrip(g_strdup(*flag)));
    int secret = op->driver->node->mount_flags && !request->block
                     ? op->driver->node->mount_flags(&op->volume, words, error)
                     : 0;

    if (request->read_only || (op->disk && open_device_is_read_only(op->disk)))
        g_ptr_array_add(words, g_strdup("ro"));
    return secret < 0 || mount_options_parse((const char *const *)words->pdata, ret_options, error) < 0
               ? -1
               : secret;
}

/* All mounts of a filesystem share its superblock, so a second one must take that as it is. */
static int mount_beside(const VolumeOperation *op, const Mount *first, const char *path,
                        MountOptions *options, GError **error)
{
    const char *node = operation_top(op)->device->node;
    unsigned long wanted = options->flags;

    if (first->filesystem_read_only && !first->read_only)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the filesystem became read-only after an error, and is still mounted at %s",
                         first->target);
    options->flags = (wanted & ~MS_RDONLY) | (first->filesystem_read_only ? MS_RDONLY : 0);
    if (mount_device(node, path, first->type, options, error) < 0)
        return -1;
    if (wanted & MS_RDONLY)
        return mount_restrict(path, wanted, error);
    options->flags = wanted | MS_REMOUNT;
    return first->filesystem_read_only ? mount_device(node, path, first->type, options, error) : 0;
}

/* A container that still has a dead filesystem hands it on to every new mount. */
static int check_new_mount(const char *path, GError **error)
{
    g_auto(MountInfo) info = { 0 };

    if (mount_info_read(path, &info, error) < 0)
        return -1;
    const char *problem = info.mount ? mount_info_problem(&info) : NULL;

    if (problem)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s; it recovers once every pod that uses it has ended", problem);
    return 0;
}

static void grow_if_larger(const VolumeOperation *op)
{
    g_autoptr(GError) error = NULL;

    if (filesystem_grow(op, &error) < 0 && !g_error_matches(error, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        log_warning("volume %s may be smaller than its device: %s", op->volume.handle, error->message);
}

/* For a device of which we see no mount. */
static int mount_first(VolumeOperation *op, const MountRequest *request, const char *path,
                       const char *forbidden, GError **error)
{
    g_autofree char *type = NULL;
    int made = filesystem_prepare(op, request->fs_type, forbidden, &type, error);
    MountOptions options;

    if (made < 0 || options_for(op, request, type, &options, error) < 0)
        return -1;
    bool check = !made;

    /* guard: csi-check-not-for-readers */
    if (options.flags & MS_RDONLY)
        check = false;
    if (check && filesystem_check(op, type, error) < 0)
        return -1;
    if (mount_device(operation_top(op)->device->node, path, type, &options, error) < 0)
        return filesystem_explain_damage(op, type, error);
    return 0;
}

static int mount_filesystem(VolumeOperation *op, const MountRequest *request, const char *path,
                            GError **error)
{
    g_auto(MountInfo) existing = { 0 };
    MountOptions options;

    int secret = options_for(op, request, NULL, &options, error);

    if (secret < 0)
        return -1;
    bool read_only = options.flags & MS_RDONLY;
    const char *forbidden = read_only ? FOR_READERS : NULL;

    /* guard: csi-had-filesystem */
    if (json_flag(op->record, "hadFilesystem"))
        forbidden = FOR_REPAIR;
    if (luks_unlock(op, forbidden, error) < 0 ||
        mount_info_find(operation_top(op)->device->devno, &existing, error) < 0)
        return -1;
    const Mount *first = existing.mount;

    if (first && !filesystem_choose(request->fs_type ?: first->type, first->type))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is in use in another way, at %s",
                         first->target);
    if (first && g_str_has_suffix(first->type, "tmpfs"))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is in use as Block, at %s",
                         first->target);
    if (first ? options_for(op, request, first->type, &options, error) < 0 ||
                    mount_beside(op, first, path, &options, error) < 0
              : mount_first(op, request, path, forbidden, error) < 0)
        return -1;
    if (check_new_mount(path, error) < 0) {
        (void)mount_remove(path, NULL);
        return -1;
    }
    json_set_flag(op->record, "hadFilesystem", true);
    if (secret && request->is_staging)
        json_set_flag(op->record, "optionsInSecret", true);
    node_records_set_damage(op->records, op->volume.handle, NULL);
    if (!read_only)
        grow_if_larger(op);
    return 0;
}

static int unlock_block(VolumeOperation *op, const MountRequest *request, GError **error)
{
    bool asked = json_text(op->volume.secrets, LUKS_SECRET_KEY) != NULL;

    if (request->read_only)
        return op->driver->node->luks_blocks ? luks_unlock(op, FOR_READERS, error) : 0;
    if (op->driver->node->luks_blocks || !op->driver->node->mapper_name)
        return luks_unlock(op, asked && open_device_read_ends(op->disk, NULL) == 1 ? NULL : FOR_BLOCK, error);
    /* One that already holds data in clear, as the old driver left it, has nothing more to lose. */
    /* guard: csi-block-not-in-clear */
    if (asked && open_device_read_ends(op->disk, NULL) == 1)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the secret has " LUKS_SECRET_KEY
                         ", but %s encrypts no Block volume, and this one is "
                         "still blank: use a Filesystem claim, or a class without that secret",
                         op->driver->name);
    if (asked)
        log_warning("volume %s is not encrypted: %s does that for filesystems only", op->volume.handle,
                    op->driver->name);
    return 0;
}

static int stage(VolumeOperation *op, const MountRequest *request, const MountInfo *info, GError **error)
{
    if (operation_remove_scratch(op, error) < 0 || operation_connect(op, info->disk, error) < 0)
        return -1;
    if (request->block)
        return unlock_block(op, request, error);
    if (!is_sound(op, info))
        return remove_stale(op, info, error) < 0 ? -1 : mount_filesystem(op, request, request->path, error);
    /* A crash may have come between the mount and the growth. */
    if (!info->mount->read_only && (!info->mapper || (op->mapping = open_device_new(info->top, NULL))))
        grow_if_larger(op);
    return 0;
}

/* The kubelet stages only once for as long as any pod uses the volume, and a pod's successor often comes
 * before it has unstaged. So a publish replaces a staged mount that is stale, or that has errors and no user.
 */
static int renew_staged(VolumeOperation *op, const MountRequest *request, const MountInfo *staged,
                        GError **error)
{
    bool lacks_options = json_flag(op->record, "optionsInSecret");
    MountRequest again = *request;

    if (is_sound(op, staged) &&
        (lacks_options || staged->mount->read_only || operation_other_target(op, NULL) ||
         !filesystem_has_errors(staged->mount->type, staged->top)))
        return 0;
    /* guard: csi-secret-mount-flags */
    if (lacks_options)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the volume must be mounted anew, with options that only its node-stage secret has: "
                         "stop every pod that uses it, until the kubelet has unstaged it");
    again.read_only = request->never_written;
    json_set_flag(op->record, "hadFilesystem", true);
    return remove_stale(op, staged, error) < 0 ? -1 : mount_filesystem(op, &again, request->staging, error);
}

static int publish(VolumeOperation *op, const MountRequest *request, const MountInfo *target,
                   const MountInfo *staged, GError **error)
{
    g_autofree char *scratch = operation_scratch(op);
    dev_t likely = staged->disk ?: target->disk ?: request->staging ? operation_recorded_device(op) : 0;
    MountOptions options;

    if (operation_remove_scratch(op, error) < 0 || operation_connect(op, likely, error) < 0 ||
        options_for(op, request, NULL, &options, error) < 0)
        return -1;
    if (is_sound(op, target) && (request->block || target->mount->read_only || !(options.flags & MS_RDONLY)))
        return 0;
    if (remove_stale(op, target, error) < 0)
        return -1;
    /* guard: csi-block-read-only */
    if (request->block && request->read_only && !open_device_is_read_only(op->disk))
        return grpc_fail(
            error, GRPC_FAILED_PRECONDITION,
            "a Block volume cannot be published read-only, since a pod could write to it all the same");
    if (request->block)
        return unlock_block(op, request, error) < 0
                   ? -1
                   : mount_bind_node(operation_top(op)->device->node, request->path, error);
    if (!request->staging)
        return mount_filesystem(op, request, scratch, error) < 0 ? -1
                                                                 : mount_bind(scratch, request->path, error);
    if (renew_staged(op, request, staged, error) < 0)
        return -1;
    if (!mount_lacks(request->staging, options.flags))
        return mount_bind(request->staging, request->path, error);
    /* The flags must be on the mount when it appears: a later remount would not reach the kubelet's
     * namespace. */
    if (mount_bind(request->staging, scratch, error) < 0 || mount_restrict(scratch, options.flags, error) < 0)
        return -1;
    return mount_bind(scratch, request->path, error);
}

static int check_staged(VolumeOperation *op, const MountRequest *request, MountInfo *ret_info, GError **error)
{
    if (!request->staging || request->block)
        return 0;
    if (mount_info_read(request->staging, ret_info, error) < 0)
        return -1;
    json_object *use = operation_path(op, request->staging);
    bool ours = use ? !json_flag(use, "block")
                    : ret_info->mount && (!ret_info->disk ||
                                          op->driver->node->verify(&op->volume, ret_info->disk, NULL) == 0);

    /* guard: csi-staged */
    if (!ours || ret_info->foreign || ret_info->block)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is not staged at %s", request->staging);
    if (ret_info->mount)
        operation_adopt(op, ret_info);
    json_set_flag(json_child(json_at(op->record, "paths"), request->staging), "staging", true);
    return 0;
}

int operation_mount(VolumeOperation *op, const MountRequest *request, GError **error)
{
    g_auto(MountInfo) target = { 0 };
    g_auto(MountInfo) staged = { 0 };
    bool is_new = !op->recorded;
    GError *failure = NULL;
    MountOptions options;

    if (options_for(op, request, NULL, &options, error) < 0 || check_staged(op, request, &staged, error) < 0)
        return -1;
    const char *other =
        request->alone && !request->is_staging ? operation_other_target(op, request->path) : NULL;

    if (other)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is for one pod, and is published at %s",
                         other);
    if (mount_info_read(request->path, &target, error) < 0 || enter_path(op, request, &target, error) < 0)
        return -1;
    if (request->is_staging) {
        (void)stage(op, request, &target, &failure);
    } else {
        (void)publish(op, request, &target, &staged, &failure);
        (void)operation_remove_scratch(op, failure ? NULL : &failure);
    }
    if (!failure)
        return operation_save(op, error);
    /* The kubelet asks to release a volume only after a code that leaves the outcome open. */
    if (undo(op, request->path, is_new, failure) < 0 && op->driver->node->disconnect) {
        failure->domain = GRPC_ERROR;
        failure->code = GRPC_UNAVAILABLE;
    }
    g_propagate_error(error, failure);
    return -1;
}
