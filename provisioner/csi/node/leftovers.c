#include "provisioner/csi/node/leftovers.h"

#include "lib/base/log.h"
#include "lib/block/stack.h"
#include "provisioner/local/sources/selectors/entries.h"

G_LOCK_DEFINE_STATIC(settings);

typedef struct {
    const NodeService *service;
    const Entries *entries;
} OtherVolumes;

void node_service_set_settings(NodeService *service, Settings *settings)
{
    g_autoptr(Settings) before = service->settings;

    G_LOCK(settings);
    service->settings = settings ? settings_ref(settings) : NULL;
    G_UNLOCK(settings);
}

static Entries *read_entries(const NodeService *service)
{
    G_LOCK(settings);
    g_autoptr(Settings) settings = service->settings ? settings_ref(service->settings) : NULL;

    G_UNLOCK(settings);
    return settings ? entries_read(settings) : entries_new();
}

/* A record loses its last path when the kubelet asks for the release, and stays until that has succeeded. */
static StackRole judge(dev_t devno, void *data)
{
    const OtherVolumes *others = data;
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);
    g_auto(GStrv) handles = device ? node_records_find(others->service->records, device->node) : NULL;
    StackRole role = STACK_NO_VOLUME;

    if (g_hash_table_contains(others->entries->by_devno, &devno))
        return STACK_VOLUME_KEPT;
    for (char **handle = handles; handle && *handle && role != STACK_VOLUME_KEPT; handle++) {
        g_auto(VolumeOperation) op = operation_load(others->service, (NodeVolume){ *handle });
        json_object *paths = json_at(op.record, "paths");

        if (operation_recorded_device(&op) == devno)
            role = paths && json_object_object_length(paths) > 0 ? STACK_VOLUME_KEPT : STACK_VOLUME_RELEASED;
    }
    return role;
}

static bool is_covered(dev_t devno)
{
    g_autoptr(Host) host = host_new();
    g_autoptr(Stack) stack = stack_read(host, devno, NULL);
    LoopTable *table = host_loops(host, NULL);
    const GArray *loops = table ? loop_table_all(table) : NULL;

    for (guint i = 0; loops && i < loops->len; i++)
        if (g_array_index(loops, Loop, i).backing == devno)
            return true;
    return !stack_is_empty(stack);
}

int operation_remove_leftovers(const VolumeOperation *op, dev_t disk, const BlockDevice *mapping,
                               GError **error)
{
    dev_t top = mapping ? mapping->devno : disk;
    g_autoptr(GString) removed = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;

    /* The check for a use, which comes next, finds whatever stays. */
    if (!top || !is_covered(top) || op->driver->node->verify(&op->volume, disk, NULL) < 0)
        return 0;
    g_autoptr(Entries) entries = read_entries(op->service);

    if (entries->problem)
        dw_fail(&failure, EIO, "%s", entries->problem);
    else
        (void)stack_clear(top, judge, &(OtherVolumes){ op->service, entries }, removed, &failure);
    if (removed->len > 0)
        log_info("volume %s: removed what its tenant left active: %s", op->volume.handle, removed->str);
    if (failure)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still in use: %s", failure->message);
    return 0;
}
