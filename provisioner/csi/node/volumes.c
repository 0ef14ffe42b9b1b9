#include "provisioner/csi/node/volumes.h"

#include "lib/base/text.h"
#include "provisioner/csi/node/check.h"
#include "provisioner/csi/node/filesystem.h"
#include "provisioner/csi/node/luks.h"
#include "provisioner/csi/node/publish.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#define MAX_FS_TYPE 32
#define GROWTH_USEC (15 * G_TIME_SPAN_SECOND)
#define RESCAN_PAUSE_USEC (500 * G_TIME_SPAN_MILLISECOND)

/* One spelling for each path, as the key in a record. */
static const char *tidy(Call *call, const char *path)
{
    if (*path != '/')
        return path;
    return call_keep(call, g_canonicalize_filename(path + strspn(path, "/"), "/"), g_free);
}

/* Whether one of the directories above the path is the kubelet's, by any name, and no link on the way leads
 * nowhere. The path itself is not touched: it may be a mount that hangs. */
static bool is_in_sight(const char *kubelet_dir, const char *path)
{
    g_autofree char *root = realpath(kubelet_dir, NULL);
    bool inside = false;

    for (const char *slash = path; root && (slash = strchr(slash + 1, '/'));) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        g_autofree char *real = realpath(above, NULL);

        if (!real)
            return inside && !g_file_test(above, G_FILE_TEST_IS_SYMLINK);
        inside |= g_str_equal(real, root);
    }
    return inside;
}

/* Elsewhere the kubelet may have a mount where we see nothing, which would pass for unmounted. */
static int check_in_sight(const NodeService *service, const char *path, GrpcStatus status, GError **error)
{
    /* guard: csi-inside-kubelet-dir */
    if (*path == '/' && !g_str_equal(path, service->kubelet_dir) && !is_in_sight(service->kubelet_dir, path))
        return grpc_fail(
            error, status,
            "%s lies outside kubeletDir, %s, so the agent cannot tell what is mounted there: set "
            "kubeletDir to the kubelet's --root-dir, as that path spells it, and let the agent see "
            "all of that directory",
            path, service->kubelet_dir);
    return 0;
}

static int read_path(const NodeService *service, Call *call, const char *field, const char *text,
                     const char **ret_path, GError **error)
{
    if (csi_require(field, text, error) < 0)
        return -1;
    *ret_path = strlen(text) < PATH_MAX ? tidy(call, text) : "";
    if (**ret_path != '/' || !(*ret_path)[1])
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "%s must be an absolute path of under %d bytes, and not /", field, PATH_MAX);
    return check_in_sight(service, *ret_path, GRPC_FAILED_PRECONDITION, error);
}

static int read_capability(Call *call, const VolumeCapability *capability, MountRequest *request,
                           GError **error)
{
    static const char *const no_flags[] = { NULL };

    if (capability_check(capability, error) < 0)
        return -1;
    char *type = call_keep(call, g_strstrip(g_ascii_strdown(capability->fs_type ?: "", -1)), g_free);

    if (strlen(type) > MAX_FS_TYPE || type[strspn(type, G_CSET_a_2_z G_CSET_DIGITS "_")])
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "fs_type is not the name of a filesystem, such as ext4");
    request->block = capability->block;
    request->fs_type = *type ? type : NULL;
    request->mount_flags = capability->mount_flags ?: no_flags;
    request->never_written = capability->mode == ACCESS_SINGLE_NODE_READER_ONLY;
    request->read_only |= request->never_written;
    request->alone = capability->mode == ACCESS_SINGLE_NODE_SINGLE_WRITER;
    return 0;
}

static int check_stages(const Driver *driver, GError **error)
{
    return driver->node->stages
               ? 0
               : grpc_fail(error, GRPC_UNIMPLEMENTED, "%s volumes are not staged", driver->name);
}

/* The lock comes first. A call that hangs on its path then turns its repeats away, and one that is found to
 * be still wanted cannot be overtaken by the call that undoes it. The record is read only under the lock. */
static int begin(NodeService *service, Call *call, NodeVolume volume, VolumeOperation *ret_op, GError **error)
{
    if (csi_require("volume_id", volume.handle, error) < 0)
        return -1;
    if (lock_for_call(&service->locks, call, "volume", volume.handle, LOCK_EXCLUSIVE, NULL) < 0)
        return grpc_fail(
            error, GRPC_ABORTED,
            "another call for volume %s is under way; a format or a filesystem check can take long",
            volume.handle);
    if (call_commit(call, error) < 0)
        return -1;
    volume.call = call;
    *ret_op = operation_load(service, volume);
    return 0;
}

/* A call that mounts replaces the record's contexts by its own, even if it has none. */
static NodeVolume with_contexts(Call *call, NodeVolume volume)
{
    json_object *none = call_keep(call, json_object_new_object(), json_release);

    return (NodeVolume){ volume.handle, volume.context ?: none, volume.publish_context ?: none,
                         volume.secrets };
}

int node_volume_stage(NodeService *service, Call *call, NodeVolume volume, const char *staging_path,
                      const VolumeCapability *capability, GError **error)
{
    g_auto(VolumeOperation) op = { 0 };
    MountRequest request = { .is_staging = true };

    if (begin(service, call, with_contexts(call, volume), &op, error) < 0 ||
        check_stages(service->driver, error) < 0 || read_capability(call, capability, &request, error) < 0 ||
        read_path(service, call, "staging_target_path", staging_path, &request.path, error) < 0)
        return -1;
    return operation_mount(&op, &request, error);
}

int node_volume_unstage(NodeService *service, Call *call, const char *handle, const char *staging_path,
                        GError **error)
{
    g_auto(VolumeOperation) op = { 0 };

    if (begin(service, call, (NodeVolume){ handle }, &op, error) < 0 ||
        check_stages(service->driver, error) < 0 ||
        read_path(service, call, "staging_target_path", staging_path, &staging_path, error) < 0)
        return -1;
    return operation_unstage(&op, staging_path, error);
}

int node_volume_publish(NodeService *service, Call *call, NodeVolume volume, const char *staging_path,
                        const char *target_path, const VolumeCapability *capability, bool read_only,
                        GError **error)
{
    g_auto(VolumeOperation) op = { 0 };
    MountRequest request = { .read_only = read_only };
    bool stages = service->driver->node->stages;

    if (begin(service, call, with_contexts(call, volume), &op, error) < 0 ||
        read_capability(call, capability, &request, error) < 0 ||
        read_path(service, call, "target_path", target_path, &request.path, error) < 0)
        return -1;
    if (stages && (!staging_path || !*staging_path))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "staging_target_path is missing");
    if (stages && read_path(service, call, "staging_target_path", staging_path, &request.staging, error) < 0)
        return -1;
    if (text_equal(request.staging, request.path))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "target_path is the staging path");
    return operation_mount(&op, &request, error);
}

int node_volume_unpublish(NodeService *service, Call *call, const char *handle, const char *target_path,
                          GError **error)
{
    g_auto(VolumeOperation) op = { 0 };

    if (begin(service, call, (NodeVolume){ handle }, &op, error) < 0 ||
        read_path(service, call, "target_path", target_path, &target_path, error) < 0)
        return -1;
    return operation_unpublish(&op, target_path, error);
}

/* Here a path that cannot be the volume's is NOT_FOUND. */
static int read_volume_path(const NodeService *service, Call *call, const char **path, GError **error)
{
    if (csi_require("volume_path", *path, error) < 0)
        return -1;
    *path = tidy(call, *path);
    return check_in_sight(service, *path, GRPC_NOT_FOUND, error);
}

static int not_here(const char *path, GError **error)
{
    return grpc_fail(error, GRPC_NOT_FOUND, "the volume is not at %s", path);
}

/* Finds what is at a path that the record has, or that holds a device that is or may have been the volume. */
static int locate(const VolumeOperation *op, const char *path, MountInfo *ret_info, GError **error)
{
    if (!g_path_is_absolute(path))
        return not_here(path, error);
    if (mount_info_read(path, ret_info, error) < 0)
        return -1;
    json_object *use = operation_path(op, path);

    /* A staged Block volume has no mount. */
    if (json_flag(use, "staging") && json_flag(use, "block")) {
        g_autoptr(BlockDevice) mapping = NULL;

        ret_info->block = true;
        ret_info->disk = operation_recorded_device(op);
        mapping = json_text(op->record, "mapper") ? luks_mapping(ret_info->disk) : NULL;
        ret_info->top = mapping ? mapping->devno : ret_info->disk;
    }
    if (use)
        return 0;
    if (!ret_info->mount || ret_info->foreign ||
        node_records_is_anothers(op->records, op->volume.handle, path))
        return not_here(path, error);
    g_autoptr(GError) failure = NULL;

    if (ret_info->disk && op->driver->node->verify(&op->volume, ret_info->disk, &failure) < 0)
        return grpc_fail(error, GRPC_NOT_FOUND, "the volume is not at %s: %s", path, failure->message);
    return 0;
}

static int await_size(const VolumeOperation *op, uint64_t required, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + GROWTH_USEC;

    for (;;) {
        if (op->driver->node->rescan(&op->volume, op->disk->device->devno, error) < 0)
            return -1;
        uint64_t size = open_device_size(op->disk);

        if (size >= required)
            return 0;
        if (g_get_monotonic_time() >= deadline)
            return grpc_fail(error, GRPC_UNAVAILABLE,
                             "%s still has %" G_GUINT64_FORMAT " bytes, not %" G_GUINT64_FORMAT,
                             op->disk->device->node, size, required);
        g_usleep(RESCAN_PAUSE_USEC);
    }
}

int node_volume_expand(NodeService *service, Call *call, const char *handle, const char *path,
                       SizeRange range, json_object *secrets, uint64_t *ret_size, GError **error)
{
    g_auto(VolumeOperation) op = { 0 };
    g_auto(MountInfo) info = { 0 };

    if (begin(service, call, (NodeVolume){ handle, .secrets = secrets }, &op, error) < 0 ||
        size_range_check(range, error) < 0 || read_volume_path(service, call, &path, error) < 0 ||
        locate(&op, path, &info, error) < 0)
        return -1;
    if (!info.disk)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the volume is not mounted at %s, or its device is gone", path);
    if (operation_open(&op, info.disk, error) < 0 || await_size(&op, range.required, error) < 0)
        return -1;
    if (info.top != info.disk) {
        op.mapping = open_device_new(info.top, error);
        if (!op.mapping || luks_grow(&op, error) < 0)
            return -1;
    }
    if (!info.block && filesystem_grow(&op, error) < 0)
        return -1;
    *ret_size = open_device_size(op.disk);
    return 0;
}

static char *diagnose(const VolumeOperation *op, const MountInfo *info)
{
    if (info->foreign || (!info->mount && !info->block))
        return g_strdup("the volume is not mounted");
    g_autoptr(BlockDevice) disk = info->disk ? block_device_new(info->disk, NULL) : NULL;

    if (!disk || disk->size == 0)
        return g_strdup("the device is gone");
    g_autofree char *state = sysfs_label(disk->dir, "device/state");
    g_autoptr(GError) error = NULL;

    if (state && !text_equal(state, "running") && !text_equal(state, "live"))
        return g_strdup_printf("%s is in the state %s", disk->node, state);
    if (op->driver->node->verify(&op->volume, info->disk, &error) < 0)
        return g_strdup(error->message);
    const char *problem = mount_info_problem(info);

    if (!problem && !info->block && filesystem_has_errors(info->mount->type, info->top))
        problem = "the filesystem has errors: " ERRORS_REMEDY;
    return g_strdup(problem);
}

static void count(const MountInfo *info, VolumeStats *stats)
{
    g_autoptr(BlockDevice) device = info->block && info->top ? block_device_new(info->top, NULL) : NULL;
    struct statvfs st;

    if (device)
        stats->bytes.total = device->size;
    if (info->block || !info->top || statvfs(info->path, &st) < 0)
        return;
    stats->bytes = (VolumeUsage){ st.f_blocks * st.f_frsize, (st.f_blocks - st.f_bfree) * st.f_frsize,
                                  st.f_bavail * st.f_frsize };
    stats->inodes = (VolumeUsage){ st.f_files, st.f_files - st.f_ffree, st.f_ffree };
}

/* So that `list` and the metrics count what another driver mounted. If the volume is busy, next time. */
static void adopt(NodeService *service, const char *handle, const char *path)
{
    g_autoptr(Call) call = call_new(0);
    g_auto(VolumeOperation) op = { 0 };
    g_auto(MountInfo) info = { 0 };

    if (begin(service, call, (NodeVolume){ handle }, &op, NULL) < 0 ||
        mount_info_read(path, &info, NULL) < 0 || !info.mount)
        return;
    operation_adopt(&op, &info);
    json_set_flag(json_child(json_at(op.record, "paths"), path), "block", info.block);
    operation_save_or_warn(&op);
}

int node_volume_stats(NodeService *service, Call *call, const char *handle, const char *path,
                      VolumeStats *ret_stats, GError **error)
{
    if (csi_require("volume_id", handle, error) < 0 || read_volume_path(service, call, &path, error) < 0)
        return -1;
    /* The kubelet asks every minute, and each call for a volume that hangs would leave a thread behind. */
    *ret_stats = (VolumeStats){ .trouble = node_records_begin_check(service->records, handle) };
    if (ret_stats->trouble)
        return 0;
    g_auto(VolumeOperation) op = operation_load(service, (NodeVolume){ handle, .call = call });
    g_auto(MountInfo) info = { 0 };
    int result = locate(&op, path, &info, error);

    if (result == 0) {
        if (!operation_path(&op, path))
            adopt(service, handle, path);
        ret_stats->trouble = call_keep(call, diagnose(&op, &info), g_free);
        count(&info, ret_stats);
    }
    node_records_end_check(service->records, handle, path, ret_stats->trouble);
    return result;
}
