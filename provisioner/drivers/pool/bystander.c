/* Keeps an erasure by hand away from the pools, with or without an agent. */
#include "provisioner/drivers/pool/pool.h"

#include <fcntl.h>

/* LVM describes a group as text near the start of each of its disks. */
#define DESCRIPTION_BYTES (9 << 20)

/* It stays true for a while after the last volume has gone. */
static bool mentions_volumes(const BlockDevice *device)
{
    static const char tag[] = "\"diskwarden.kind=" KIND_VOLUME "\"";
    dw_autoclose int fd = open(device->node, O_RDONLY | O_CLOEXEC);
    g_autofree char *head = g_malloc(DESCRIPTION_BYTES);
    ssize_t length = fd < 0 ? -1 : read(fd, head, DESCRIPTION_BYTES);

    return length > 0 && memmem(head, length, tag, strlen(tag));
}

int pools_refuse_erasure(dev_t devno, GError **error)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);
    g_autofree char *mapper = NULL;
    g_autoptr(GPtrArray) members = devices_of_lvm_near(devno, device && mentions_volumes(device), &mapper);
    g_autoptr(GString) list = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;

    for (guint i = 0; i < members->len; i++)
        g_string_append_printf(list, "%s%s", i ? "," : "", ((const BlockDevice *)members->pdata[i])->node);
    g_autoptr(GPtrArray) groups = lvm_report(list->str, &failure);

    for (guint i = 0; !groups && i < members->len; i++)
        /* guard: wipe-not-unread-pool */
        if (mentions_volumes(members->pdata[i]))
            return dw_fail(error, EBUSY, "it may belong to a pool, and LVM cannot be asked: %s",
                           failure->message);
    for (guint i = 0; groups && i < groups->len; i++) {
        const Group *group = groups->pdata[i];

        /* guard: wipe-not-pool */
        if (group->volumes->len > 0 && group_needs_device(group, members, mapper))
            return dw_fail(
                error, EBUSY,
                "it belongs to a pool's volume group, %s, which has the volume %s. Delete the claims "
                "of that pool first; `diskwarden list` shows them",
                group->name, ((const LogicalVolume *)group->volumes->pdata[0])->name);
    }
    return 0;
}
