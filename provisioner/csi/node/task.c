#include "provisioner/csi/node/task.h"

#include "lib/base/child.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALIGNMENT 4096
#define SYSTEM_PATH "/usr/sbin:/sbin:/usr/bin:/bin"
/* Far more than the largest and slowest volume takes to format. */
#define PROGRAM_DEADLINE_MS (24 * 3600 * 1000)
/* What the kubelet adds to a context describes one pod, and may hold its tokens. */
#define KUBELET_PREFIX "csi.storage.k8s.io/"

OpenDevice *open_device_new(dev_t devno, GError **error)
{
    g_autoptr(OpenDevice) opened = g_new(OpenDevice, 1);
    struct stat st;

    *opened = (OpenDevice){ -1, block_device_new(devno, error) };
    if (!opened->device)
        return NULL;
    const char *node = opened->device->node;

    opened->fd = open(node, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (opened->fd < 0 || fstat(opened->fd, &st) < 0) {
        dw_fail_errno(error, errno, "cannot open %s%s", node,
                      errno == ENOENT ? " (is the host's /dev mounted?)" : "");
        return NULL;
    }
    if (!S_ISBLK(st.st_mode) || st.st_rdev != devno) {
        dw_fail(error, ESTALE, "%s is not the device that the kernel calls so (is the host's /dev mounted?)",
                node);
        return NULL;
    }
    /* What the driver reads in sysfs must be about the device that is open. */
    g_autoptr(BlockDevice) same = block_device_of_descriptor(opened->fd, error);

    return same ? g_steal_pointer(&opened) : NULL;
}

void open_device_free(OpenDevice *opened)
{
    if (!opened)
        return;
    dw_close(&opened->fd);
    block_device_free(opened->device);
    g_free(opened);
}

bool open_device_is_read_only(const OpenDevice *opened)
{
    int read_only = 0;

    return ioctl(opened->fd, BLKROGET, &read_only) == 0 && read_only;
}

uint64_t open_device_size(const OpenDevice *opened)
{
    uint64_t size = 0;

    return ioctl(opened->fd, BLKGETSIZE64, &size) == 0 ? size : 0;
}

uint8_t *open_device_read(const OpenDevice *opened, uint64_t offset, size_t length, GError **error)
{
    g_autofree uint8_t *bytes = g_aligned_alloc(1, length, ALIGNMENT);
    ssize_t got = pread(opened->fd, bytes, length, (off_t)offset);

    if (got == (ssize_t)length)
        return g_steal_pointer(&bytes);
    dw_fail_errno(error, got < 0 ? errno : EIO, "cannot read %s at byte %" G_GUINT64_FORMAT,
                  opened->device->node, offset);
    return NULL;
}

int program_run(const char *const *argv, const char *input, GError **error)
{
    g_autofree char *path = g_strconcat("PATH=", g_getenv("PATH") ?: SYSTEM_PATH, ":" SYSTEM_PATH, NULL);
    /* In a container, udev's answer to libdevmapper would never arrive. */
    const char *const environment[] = { path, "LC_ALL=C", "DM_DISABLE_UDEV=1", NULL };
    g_autofree char *printed = NULL;
    int status = child_run(&(ChildOptions){ argv, environment, input, PROGRAM_DEADLINE_MS }, &printed, error);

    if (status > 0)
        return grpc_fail(error, GRPC_INTERNAL, "%s failed with status %d: %s", argv[0], status, printed);
    return status;
}

void task_load(Task *task)
{
    task->record = node_ledger_load(task->ledger, task->volume.handle);
    task->recorded = task->record != NULL;
    if (!task->record)
        task->record = node_record_new(task->volume.handle);
    if (!task->volume.context && !task->volume.publish_context) {
        task->volume.context = json_at(task->record, "context");
        task->volume.publish_context = json_at(task->record, "publishContext");
    }
}

int task_begin(Task *task, GError **error)
{
    if (node_ledger_lock(task->ledger, task->volume.handle, error) < 0)
        return -1;
    task->locked = true;
    task_load(task);
    return 0;
}

void task_close(Task *task)
{
    g_clear_pointer(&task->mapping, open_device_free);
    g_clear_pointer(&task->disk, open_device_free);
}

void task_clear(Task *task)
{
    task_close(task);
    json_object_put(task->record);
    if (task->locked)
        node_ledger_unlock(task->ledger, task->volume.handle);
}

int task_save(Task *task, GError **error)
{
    if (node_ledger_save(task->ledger, task->record, error) < 0)
        return -1;
    task->recorded = true;
    return 0;
}

void task_save_or_warn(Task *task)
{
    g_autoptr(GError) error = NULL;

    if (task_save(task, &error) < 0)
        log_warning("the record of volume %s is out of date: %s", task->volume.handle, error->message);
}

const OpenDevice *task_top(const Task *task)
{
    return task->mapping ?: task->disk;
}

int task_open(Task *task, dev_t devno, GError **error)
{
    g_autoptr(OpenDevice) disk = open_device_new(devno, error);

    if (!disk)
        return -1;
    /* guard: csi-identity */
    if (task->driver->node->verify(&task->volume, devno, error) < 0)
        return -1;
    task->disk = g_steal_pointer(&disk);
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

static void note_device(Task *task, const BlockDevice *device)
{
    g_autofree char *mark = mark_of(device);
    json_object *entry = json_object_new_object();

    json_set_text(entry, "node", device->node);
    json_set_number(entry, "number", device->devno);
    json_set_text(entry, "mark", mark);
    json_set(task->record, "device", entry);
}

dev_t task_recorded_device(const Task *task)
{
    dev_t devno = json_number(task->record, "device", "number");
    g_autoptr(BlockDevice) device = devno ? block_device_new(devno, NULL) : NULL;
    g_autofree char *mark = device ? mark_of(device) : NULL;

    return mark && text_equal(mark, json_text(task->record, "device", "mark")) ? devno : 0;
}

static void note_context(Task *task, const char *member, json_object *context)
{
    json_object *kept = json_object_new_object();

    json_object_object_foreach (context, key, value)
        if (!g_str_has_prefix(key, KUBELET_PREFIX))
            json_set_text(kept, key, json_as_text(value));
    json_set(task->record, member, kept);
}

int task_connect(Task *task, dev_t likely, GError **error)
{
    dev_t devno = 0;

    note_context(task, "context", task->volume.context);
    note_context(task, "publishContext", task->volume.publish_context);
    /* Saved first, so that a login that a crash cuts short can be undone. */
    if ((!likely || task_open(task, likely, NULL) < 0) &&
        (task_save(task, error) < 0 || task->driver->node->connect(&task->volume, &devno, error) < 0))
        return -1;
    task->connected = true;
    if (!task->disk && task_open(task, devno, error) < 0)
        return -1;
    note_device(task, task->disk->device);
    return task_save(task, error);
}

void task_adopt(Task *task, const Spot *spot)
{
    dev_t recorded = task_recorded_device(task);

    if (!spot->block)
        json_set_flag(task->record, "hadFilesystem", true);
    if (recorded && recorded == spot->disk && spot->mapper)
        json_set_text(task->record, "mapper", spot->mapper);
    if (recorded)
        return;
    g_autoptr(BlockDevice) device = spot->disk ? block_device_new(spot->disk, NULL) : NULL;

    if (device)
        note_device(task, device);
    json_set_text(task->record, "mapper", spot->mapper);
}

json_object *task_use(const Task *task, const char *path)
{
    return json_at(task->record, "paths", path);
}

const char *task_other_target(const Task *task, const char *except)
{
    json_object_object_foreach (json_at(task->record, "paths"), path, use) {
        g_auto(Spot) spot = { 0 };

        if (!json_flag(use, "staging") && !text_equal(path, except) &&
            (spot_look(path, &spot, NULL) < 0 || spot.mount))
            return path;
    }
    return NULL;
}
