#include "lib/block/mapper.h"

#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <linux/major.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define CONTROL "/dev/mapper/control"
#define CONTROL_MINOR 236

typedef struct {
    struct dm_ioctl header;
    struct dm_target_spec spec;
    char text[sizeof(((MapperDevice *)NULL)->target)];
} MapperMessage;

int mapper_ask(const char *uuid, const char *name, unsigned long request, uint32_t flags,
               MapperDevice *ret_device)
{
    MapperMessage message = {
        { .version = { DM_VERSION_MAJOR }, .data_size = sizeof(message) - 1, .flags = flags }
    };
    struct dm_ioctl *header = &message.header;
    dw_autoclose int control = open(CONTROL, O_RDONLY | O_CLOEXEC);

    if (control < 0)
        control = device_open_without_node(S_IFCHR, makedev(MISC_MAJOR, CONTROL_MINOR));
    if (uuid)
        (void)g_strlcpy(header->uuid, uuid, sizeof(header->uuid));
    else
        (void)g_strlcpy(header->name, name, sizeof(header->name));
    if (control < 0 || ioctl(control, request, &message) < 0)
        return errno;
    if (!ret_device)
        return 0;
    *ret_device = (MapperDevice){ header->dev, header->open_count, (header->flags & DM_SUSPEND_FLAG) != 0 };
    (void)g_strlcpy(ret_device->uuid, header->uuid, sizeof(ret_device->uuid));
    (void)g_strlcpy(ret_device->target, message.text, sizeof(ret_device->target));
    return 0;
}
