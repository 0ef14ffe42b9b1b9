#include "provisioner/csi/node/operation.h"

#include "lib/base/child.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/usage.h"

#include <fcntl.h>

#define SYSTEM_PATH "/usr/sbin:/sbin:/usr/bin:/bin"
/* Far more than the largest and slowest volume takes to format. */
#define PROGRAM_DEADLINE_MS (24 * 3600 * 1000)
/* What the kubelet adds to a context describes one pod, and may hold its tokens. */
#define KUBELET_PREFIX "csi.storage.k8s.io/"

int program_status(const char *const *argv, const char *input, char **ret_printed, GError **error)
{
    g_autofree char *path = g_strconcat("PATH=", g_getenv("PATH") ?: SYSTEM_PATH, ":" SYSTEM_PATH, NULL);
    /* In a container, udev's answer to libdevmapper would never arrive. */
    const char *const environment[] = { path, "LC_ALL=C", "DM_DISABLE_UDEV=1", NULL };

    return child_run(&(ChildOptions){ argv, environment, input, PROGRAM_DEADLINE_MS }, ret_printed, error);
}

char *program_version(const char *program)
{
    g_autofree char *printed = NULL;

    return program_status((const char *const[]){ program, "-V", NULL }, NULL, &printed, NULL) == 0
               ? g_steal_pointer(&printed)
               : NULL;
}

int program_run(const char *const *argv, const char *input, GError **error)
{
    g_autofree char *printed = NULL;
    int status = program_status(argv, input, &printed, error);

    if (status > 0)
        return grpc_fail(error, GRPC_INTERNAL, "%s failed with status %d: %s", argv[0], status, printed);
    return status;
}

VolumeOperation operation_load(const NodeService *service, NodeVolume volume)
{
    json_object *record = node_records_load(service->records, volume.handle);

    if (!volume.context && !volume.publish_context) {
        volume.context = json_at(record, "context");
        volume.publish_context = json_at(record, "publishContext");
    }
    return (VolumeOperation){ service->driver,
                              service->records,
                              volume,
                              record ?: node_record_new(volume.handle),
                              .recorded = record != NULL,
                              .service = service };
}

void operation_close(VolumeOperation *op)
{
    g_clear_pointer(&op->mapping, open_device_free);
    g_clear_pointer(&op->disk, open_device_free);
}

void operation_clear(VolumeOperation *op)
{
    operation_close(op);
    json_object_put(op->record);
}

int operation_save(VolumeOperation *op, GError **error)
{
    if (node_records_save(op->records, op->record, error) < 0)
        return -1;
    op->recorded = true;
    return 0;
}

void operation_save_or_warn(VolumeOperation *op)
{
    g_autoptr(GError) error = NULL;

    if (operation_save(op, &error) < 0)
        log_warning("the record of volume %s is out of date: %s", op->volume.handle, error->message);
}

const OpenDevice *operation_top(const VolumeOperation *op)
{
    return op->mapping ?: op->disk;
}

int operation_open(VolumeOperation *op, dev_t devno, GError **error)
{
    g_autoptr(OpenDevice) disk = open_device_new(devno, error);

    if (!disk)
        return -1;
    /* guard: csi-identity */
    if (op->driver->node->verify(&op->volume, devno, error) < 0)
        return -1;
    op->disk = g_steal_pointer(&disk);
    return 0;
}

/* Differs for a device that got the same number later. */
static char *mark_of(const BlockDevice *device)
{
    g_autofree char *boot = sysfs_boot_id(NULL);
    uint64_t sequence = 0;

    (void)sysfs_number(device->disk_dir, "diskseq", &sequence);
    return g_strdup_printf("%s %" G_GUINT64_FORMAT " %s", boot ?: "", sequence, device->dir);
}

static void note_device(VolumeOperation *op, const BlockDevice *device)
{
    g_autofree char *mark = mark_of(device);
    json_object *entry = json_object_new_object();

    json_set_text(entry, "node", device->node);
    json_set_number(entry, "number", device->devno);
    json_set_text(entry, "mark", mark);
    json_set(op->record, "device", entry);
}

dev_t operation_recorded_device(const VolumeOperation *op)
{
    dev_t devno = json_number(op->record, "device", "number");
    g_autoptr(BlockDevice) device = devno ? block_device_new(devno, NULL) : NULL;
    g_autofree char *mark = device ? mark_of(device) : NULL;

    return mark && text_equal(mark, json_text(op->record, "device", "mark")) ? devno : 0;
}

static void note_context(VolumeOperation *op, const char *member, json_object *context)
{
    json_object *kept = json_object_new_object();

    json_object_object_foreach (context, key, value)
        if (!g_str_has_prefix(key, KUBELET_PREFIX))
            json_set_text(kept, key, json_as_text(value));
    json_set(op->record, member, kept);
}

int operation_connect(VolumeOperation *op, dev_t likely, GError **error)
{
    dev_t devno = 0;

    note_context(op, "context", op->volume.context);
    note_context(op, "publishContext", op->volume.publish_context);
    /* Saved first, so that a login that a crash cuts short can be undone. */
    if ((!likely || operation_open(op, likely, NULL) < 0) &&
        (operation_save(op, error) < 0 || op->driver->node->connect(&op->volume, &devno, error) < 0))
        return -1;
    op->connected = true;
    if (!op->disk && operation_open(op, devno, error) < 0)
        return -1;
    note_device(op, op->disk->device);
    return operation_save(op, error);
}

void operation_adopt(VolumeOperation *op, const MountInfo *info)
{
    dev_t recorded = operation_recorded_device(op);

    if (!info->block)
        json_set_flag(op->record, "hadFilesystem", true);
    if (recorded && recorded == info->disk && info->mapper)
        json_set_text(op->record, "mapper", info->mapper);
    if (recorded)
        return;
    g_autoptr(BlockDevice) device = info->disk ? block_device_new(info->disk, NULL) : NULL;

    if (device)
        note_device(op, device);
    json_set_text(op->record, "mapper", info->mapper);
}

json_object *operation_path(const VolumeOperation *op, const char *path)
{
    return json_at(op->record, "paths", path);
}

const char *operation_other_target(const VolumeOperation *op, const char *except)
{
    json_object_object_foreach (json_at(op->record, "paths"), path, use) {
        g_auto(MountInfo) info = { 0 };

        if (!json_flag(use, "staging") && !text_equal(path, except) &&
            (mount_info_read(path, &info, NULL) < 0 || info.mount))
            return path;
    }
    return NULL;
}

static int confirm_blank(const VolumeOperation *op, const Content *seen, GError **error)
{
    const OpenDevice *top = operation_top(op);
    g_autoptr(Host) host = host_new();
    g_auto(Content) now = { 0 };
    g_autoptr(GError) busy = NULL;
    /* It ends with this function, since mkfs takes the claim itself. */
    dw_autoclose int claim = usage_claim_device(host, top->device->node, O_RDONLY, &busy);

    /* guard: csi-unused */
    if (claim < 0)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s", busy->message);
    /* guard: csi-readable */
    if (open_device_read_ends(top, error) < 0)
        return -1;
    /* An error that has passed since may have hidden a signature from the first look. */
    if (open_device_identify(top, &now, error) < 0)
        return -1;
    if (!text_equal(now.signature, seen->signature) || !text_equal(now.uuid, seen->uuid))
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s changed while it was examined", top->device->node);
    return op->driver->node->verify(&op->volume, op->disk->device->devno, error);
}

int operation_confirm_blank(const VolumeOperation *op, const Content *seen, GError **error)
{
    if (confirm_blank(op, seen, error) == 0)
        return 0;
    g_prefix_error(error, "not formatting the volume: ");
    return -1;
}

char *operation_scratch(const VolumeOperation *op)
{
    return node_records_path(op->records, op->volume.handle, ".mount");
}

int operation_remove_scratch(const VolumeOperation *op, GError **error)
{
    g_autofree char *scratch = operation_scratch(op);

    return mount_remove(scratch, error) < 0 ? -1 : mount_point_remove(scratch, error);
}
