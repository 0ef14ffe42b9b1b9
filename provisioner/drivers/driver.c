#include "provisioner/drivers/driver.h"

#include <fnmatch.h>

extern const Driver truenas_driver, proxmox_driver, hetzner_driver, pool_driver;

const Driver *const all_drivers[] = {
    &truenas_driver, &proxmox_driver, &hetzner_driver, &pool_driver, NULL,
};

const Driver *driver_find(const char *name)
{
    const Driver *const *found = all_drivers;

    while (*found && g_ascii_strcasecmp((*found)->name, name) != 0)
        found++;
    return *found;
}

const LunServerOps *lun_server_ops(void)
{
    const Driver *const *found = all_drivers;

    while (found[1] && !(*found)->lun_server)
        found++;
    return (*found)->lun_server;
}

const char *driver_choices(void)
{
    g_autoptr(GString) text = g_string_new(all_drivers[0]->name);

    for (size_t i = 1; all_drivers[i]; i++)
        g_string_append_printf(text, "%s%s", all_drivers[i + 1] ? ", " : " or ", all_drivers[i]->name);
    return g_intern_string(text->str);
}

static bool fits(const char *glob, const char *text)
{
    return !glob || (text && fnmatch(glob, text, FNM_CASEFOLD) == 0);
}

const DiskSign *disk_sign_find(const DiskSign *signs, const DiskLabels *disk)
{
    for (const DiskSign *sign = signs; sign && sign->kind; sign++) {
        const DiskLabels *globs = &sign->globs;

        if (fits(globs->node, disk->node) && fits(globs->transport, disk->transport) &&
            fits(globs->vendor, disk->vendor) && fits(globs->model, disk->model) &&
            fits(globs->serial, disk->serial) && fits(globs->wwid, disk->wwid))
            return sign;
    }
    return NULL;
}

bool driver_attaches(const Driver *driver, const BlockDevice *disk)
{
    g_autofree char *vendor = sysfs_label(disk->dir, "device/vendor");
    g_autofree char *model = sysfs_label(disk->dir, "device/model");
    g_autofree char *wwid = sysfs_label(disk->dir, "device/wwid");
    const DiskSign *sign =
        disk_sign_find(driver->signs, &(DiskLabels){ .vendor = vendor, .model = model, .wwid = wwid });

    return sign && sign->exclusive;
}
