/* Selectors and disks for the tests of what selectors take. */
#pragma once

#include "provisioner/local/settings.h"
#include "provisioner/local/sources/selectors/host_disk.h"

#define GLOBS(...) ((char *[]){ __VA_ARGS__, NULL })

static inline void fixture_selector_free(void *data)
{
    DeviceSelector *selector = data;

    g_hash_table_unref(selector->properties);
    g_ptr_array_unref(selector->exclusions);
    g_free(selector);
}

static inline GPtrArray *fixture_selectors(void)
{
    return g_ptr_array_new_with_free_func(fixture_selector_free);
}

/* Appends a selector with these conditions, whose globs stay the caller's. */
static inline DeviceSelector *fixture_select(GPtrArray *selectors, DeviceSelector conditions)
{
    DeviceSelector *selector = g_memdup2(&conditions, sizeof(conditions));

    selector->properties = g_hash_table_new(g_str_hash, g_str_equal);
    selector->exclusions = fixture_selectors();
    g_ptr_array_add(selectors, selector);
    return selector;
}

/* A SATA SSD that nothing speaks against. */
static inline HostDisk *fixture_disk(void)
{
    HostDisk *disk = host_disk_new("/dev/sdb");

    disk->devno = 0x810;
    disk->has_node = true;
    disk->size = 1000;
    disk->model = g_strdup("Samsung SSD 870 EVO 1TB");
    disk->vendor = g_strdup("ATA");
    disk->serial = g_strdup("S6PTNX0R1");
    disk->wwid = g_strdup("naa.5002538f41a2b3c4");
    disk->transport = "sata";
    disk->udev = UDEV_DONE;
    disk->properties = g_strdupv(GLOBS("ID_BUS=ata"));
    g_ptr_array_add(disk->links, g_strdup("/dev/disk/by-id/wwn-0x5002538f41a2b3c4"));
    g_ptr_array_add(disk->links, g_strdup("/dev/disk/by-path/pci-0000:00:17.0-ata-2"));
    return disk;
}
