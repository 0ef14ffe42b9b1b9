/* Staging and publishing. The kernel's mount table says how far an earlier call came. */
#include "provisioner/csi/node/volume.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/csi/node/blank.h"
#include "provisioner/csi/node/filesystem.h"
#include "provisioner/csi/node/luks.h"
#include "provisioner/csi/node/mounting.h"

#include <string.h>

#define FOR_READERS "for a read-only request"
#define FOR_BLOCK "for a Block volume that is not zero at both ends, since its data need have no signature"
#define FOR_REPAIR "for a volume that has been mounted; repair it by hand"

/* The record has this in place of the mount flags, which may be secrets. */
static char *digest_of(const MountOrder *order)
{
    g_autofree char *flags = g_strjoinv(",", (char **)order->mount_flags);
    g_autofree char *text = g_strdup_printf(
        "%d %d %s %s", order->block, order->never_written || order->read_only, order->fs_type ?: "", flags);

    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

static int refuse_path(const Spot *spot, const char *what, GError **error)
{
    return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s already has %s", spot->path, what);
}

/* Refuses what conflicts with the path's present use, and otherwise enters the path into the record. */
static int enter_path(Task *task, const MountOrder *order, const Spot *spot, bool staging, GError **error)
{
    g_autofree char *digest = digest_of(order);
    json_object *use = task_use(task, order->path);
    const char *before = json_text(use, "options");
    bool live = spot->mount || (staging && json_flag(use, "block") && task_recorded_device(task));

    if (g_file_test(order->path, G_FILE_TEST_IS_SYMLINK))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s is a symbolic link", order->path);
    if (spot->foreign ||
        (spot->mount && node_ledger_is_anothers(task->ledger, task->volume.handle, order->path)))
        return refuse_path(spot, "something else mounted", error);
    if ((live && before && !text_equal(before, digest)) || (spot->mount && spot->block != order->block))
        return refuse_path(spot, "the volume with other options", error);
    /* Until the device is known, a mount that the record does not have may be anyone's. */
    if (spot->mount && !use && spot->disk) {
        g_autoptr(GError) failure = NULL;

        /* guard: csi-anothers-mount */
        if (task->driver->node->verify(&task->volume, spot->disk, &failure) < 0)
            return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s already has a device mounted: %s", order->path,
                             failure->message);
    }
    if (spot->mount)
        task_adopt(task, spot);
    use = json_object_new_object();
    json_set_flag(use, "staging", staging);
    json_set_flag(use, "block", order->block);
    json_set_text(use, "options", digest);
    json_set(json_at(task->record, "paths"), order->path, use);
    return 0;
}

static bool is_sound(const Task *task, const Spot *spot)
{
    return spot->mount && spot->disk == task->disk->device->devno && !spot_sickness(spot);
}

static int remove_stale(const Task *task, const Spot *spot, GError **error)
{
    if (!spot->mount)
        return 0;
    log_warning("replacing the stale mount of volume %s at %s", task->volume.handle, spot->path);
    return mount_remove(spot->path, error);
}

static int options_for(const Task *task, const MountOrder *order, const char *type, MountOptions *ret_options,
                       GError **error)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    g_autoptr(GPtrArray) unused = g_ptr_array_new_with_free_func(g_free);

    /* A clone has the UUID of its source. */
    if (text_equal(type, "xfs"))
        g_ptr_array_add(words, g_strdup("nouuid"));
    if (type && task->driver->node->tune &&
        task->driver->node->tune(&task->volume, type, unused, words, error) < 0)
        return -1;
    for (const char *const *flag = order->mount_flags; *flag; flag++)
        g_ptr_array_add(words, g_strstrip(g_strdup(*flag)));
    if (order->never_written || order->read_only || (task->disk && open_device_is_read_only(task->disk)))
        g_ptr_array_add(words, g_strdup("ro"));
    return mount_options_parse((const char *const *)words->pdata, ret_options, error);
}

static int flags_for(const Task *task, const MountOrder *order, unsigned long *ret_flags, GError **error)
{
    g_auto(MountOptions) options = { 0 };

    if (options_for(task, order, NULL, &options, error) < 0)
        return -1;
    *ret_flags = options.flags;
    return 0;
}

/* All mounts of a filesystem share its superblock, so a second one must take that as it is. */
static int mount_beside(const Task *task, const Mount *first, const char *path, MountOptions *options,
                        GError **error)
{
    const char *node = task_top(task)->device->node;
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
    g_auto(Spot) spot = { 0 };

    if (spot_look(path, &spot, error) < 0)
        return -1;
    const char *sickness = spot.mount ? spot_sickness(&spot) : NULL;

    if (sickness)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s; it recovers once every pod that uses it has ended", sickness);
    return 0;
}

static void grow_if_larger(const Task *task)
{
    g_autoptr(GError) error = NULL;

    if (filesystem_grow(task, &error) < 0 && !g_error_matches(error, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        log_warning("volume %s may be smaller than its device: %s", task->volume.handle, error->message);
}

static int mount_filesystem(Task *task, const MountOrder *order, const char *path, GError **error)
{
    g_auto(MountOptions) options = { 0 };
    unsigned long flags = 0;

    if (flags_for(task, order, &flags, error) < 0)
        return -1;
    const char *forbidden = flags & MS_RDONLY ? FOR_READERS : NULL;

    /* guard: csi-had-filesystem */
    if (json_flag(task->record, "hadFilesystem"))
        forbidden = FOR_REPAIR;
    if (luks_unlock(task, forbidden, error) < 0)
        return -1;
    g_autoptr(Mounts) mounts = spot_table(error);

    if (!mounts)
        return -1;
    const Mount *first = spot_find(mounts, task_top(task)->device->devno);

    if (first && !filesystem_choose(order->fs_type ?: first->type, first->type))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is in use in another way, at %s",
                         first->target);
    if (first && g_str_has_suffix(first->type, "tmpfs"))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is in use as Block, at %s",
                         first->target);
    g_autofree char *type =
        first ? g_strdup(first->type) : filesystem_prepare(task, order->fs_type, forbidden, error);

    if (!type || options_for(task, order, type, &options, error) < 0)
        return -1;
    if ((first ? mount_beside(task, first, path, &options, error)
               : mount_device(task_top(task)->device->node, path, type, &options, error)) < 0)
        return -1;
    if (check_new_mount(path, error) < 0) {
        (void)mount_remove(path, NULL);
        return -1;
    }
    json_set_flag(task->record, "hadFilesystem", true);
    if (!(flags & MS_RDONLY))
        grow_if_larger(task);
    return 0;
}

static int unlock_block(Task *task, const MountOrder *order, GError **error)
{
    bool asked = json_text(task->volume.secrets, LUKS_SECRET_KEY) != NULL;

    if (order->read_only || order->never_written)
        return task->driver->node->luks_blocks ? luks_unlock(task, FOR_READERS, error) : 0;
    if (task->driver->node->luks_blocks || !task->driver->node->mapper_name)
        return luks_unlock(task, asked && blank_ends_are_zero(task->disk) ? NULL : FOR_BLOCK, error);
    /* One that already holds data in clear, as the old driver left it, has nothing more to lose. */
    /* guard: csi-block-not-in-clear */
    if (asked && blank_ends_are_zero(task->disk))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the secret has " LUKS_SECRET_KEY
                         ", but %s encrypts no Block volume, and this one is "
                         "still blank: use a Filesystem claim, or a class without that secret",
                         task->driver->name);
    if (asked)
        log_warning("volume %s is not encrypted: %s does that for filesystems only", task->volume.handle,
                    task->driver->name);
    return 0;
}

static int stage(Task *task, const MountOrder *order, const Spot *spot, GError **error)
{
    if (task_connect(task, spot->disk, error) < 0)
        return -1;
    if (order->block)
        return unlock_block(task, order, error);
    if (!is_sound(task, spot))
        return remove_stale(task, spot, error) < 0 ? -1 : mount_filesystem(task, order, order->path, error);
    /* A crash may have come between the mount and the growth. */
    if (!spot->mount->read_only && (!spot->mapper || (task->mapping = open_device_new(spot->top, NULL))))
        grow_if_larger(task);
    return 0;
}

/* The flags must be on the mount when it appears: a later remount would not reach the kubelet's namespace. */
static int bind_staged(const Task *task, const MountOrder *order, unsigned long flags, GError **error)
{
    g_autofree char *scratch = volume_scratch(task);

    if (!mount_lacks(order->staging, flags))
        return mount_bind(order->staging, order->path, error);
    if (mount_bind(order->staging, scratch, error) < 0 || mount_restrict(scratch, flags, error) < 0)
        return -1;
    return mount_bind(scratch, order->path, error);
}

static int publish_block(Task *task, const MountOrder *order, GError **error)
{
    /* guard: csi-block-read-only */
    if ((order->read_only || order->never_written) && !open_device_is_read_only(task->disk))
        return grpc_fail(
            error, GRPC_FAILED_PRECONDITION,
            "a Block volume cannot be published read-only, since a pod could write to it all the same");
    return unlock_block(task, order, error) < 0
               ? -1
               : mount_bind_node(task_top(task)->device->node, order->path, error);
}

static int publish(Task *task, const MountOrder *order, const Spot *target, const Spot *staged,
                   GError **error)
{
    g_autofree char *scratch = volume_scratch(task);
    dev_t likely = staged->disk ?: target->disk ?: order->staging ? task_recorded_device(task) : 0;
    unsigned long flags = 0;

    if (volume_remove_scratch(task, error) < 0 || task_connect(task, likely, error) < 0 ||
        flags_for(task, order, &flags, error) < 0)
        return -1;
    if (is_sound(task, target) && (order->block || target->mount->read_only || !(flags & MS_RDONLY)))
        return 0;
    if (remove_stale(task, target, error) < 0)
        return -1;
    if (order->block)
        return publish_block(task, order, error);
    if (!order->staging)
        return mount_filesystem(task, order, scratch, error) < 0 ? -1
                                                                 : mount_bind(scratch, order->path, error);
    /* The kubelet stages only once for as long as any pod uses the volume. */
    if (!is_sound(task, staged)) {
        MountOrder again = *order;

        again.read_only = false;
        json_set_flag(task->record, "hadFilesystem", true);
        if (remove_stale(task, staged, error) < 0 ||
            mount_filesystem(task, &again, order->staging, error) < 0)
            return -1;
    }
    return bind_staged(task, order, flags, error);
}

static int check_staged(Task *task, const MountOrder *order, Spot *ret_spot, GError **error)
{
    if (!order->staging || order->block)
        return 0;
    if (spot_look(order->staging, ret_spot, error) < 0)
        return -1;
    json_object *use = task_use(task, order->staging);
    bool ours =
        use ? !json_flag(use, "block")
            : ret_spot->mount &&
                  (!ret_spot->disk || task->driver->node->verify(&task->volume, ret_spot->disk, NULL) == 0);

    /* guard: csi-staged */
    if (!ours || ret_spot->foreign || ret_spot->block)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is not staged at %s", order->staging);
    if (ret_spot->mount)
        task_adopt(task, ret_spot);
    json_set_flag(json_child(json_at(task->record, "paths"), order->staging), "staging", true);
    return 0;
}

static int check_alone(const Task *task, const MountOrder *order, GError **error)
{
    const char *other = order->alone ? task_other_target(task, order->path) : NULL;

    if (other)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is for one pod, and is published at %s",
                         other);
    return 0;
}

static int conclude(Task *task, const char *path, bool is_new, GError *failure, GError **error)
{
    if (!failure)
        return task_save(task, error);
    /* The kubelet asks to release a volume only after a code that leaves the outcome open. */
    if (volume_undo(task, path, is_new, failure) < 0 && task->driver->node->disconnect) {
        failure->domain = GRPC_ERROR;
        failure->code = GRPC_UNAVAILABLE;
    }
    g_propagate_error(error, failure);
    return -1;
}

int volume_stage(Task *task, const MountOrder *order, GError **error)
{
    g_auto(Spot) spot = { 0 };
    bool is_new = !task->recorded;
    GError *failure = NULL;
    unsigned long flags;

    if (flags_for(task, order, &flags, error) < 0 || spot_look(order->path, &spot, error) < 0 ||
        enter_path(task, order, &spot, true, error) < 0)
        return -1;
    (void)stage(task, order, &spot, &failure);
    return conclude(task, order->path, is_new, failure, error);
}

int volume_publish(Task *task, const MountOrder *order, GError **error)
{
    g_auto(Spot) target = { 0 };
    g_auto(Spot) staged = { 0 };
    bool is_new = !task->recorded;
    GError *failure = NULL;
    unsigned long flags;

    if (flags_for(task, order, &flags, error) < 0 || check_staged(task, order, &staged, error) < 0 ||
        check_alone(task, order, error) < 0 || spot_look(order->path, &target, error) < 0 ||
        enter_path(task, order, &target, false, error) < 0)
        return -1;
    (void)publish(task, order, &target, &staged, &failure);
    (void)volume_remove_scratch(task, failure ? NULL : &failure);
    return conclude(task, order->path, is_new, failure, error);
}
