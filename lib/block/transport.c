#include "lib/block/transport.h"

#include <string.h>

/* The first step of a device's path that is `prefix` and a number, such as "host3", or NULL. */
static char *numbered_step(const char *dir, const char *prefix)
{
    g_auto(GStrv) steps = g_strsplit(strstr(dir, "/devices/") ?: dir, "/", -1);

    for (char **step = steps; *step; step++)
        if (g_str_has_prefix(*step, prefix) && g_ascii_isdigit((*step)[strlen(prefix)]))
            return g_strdup(*step);
    return NULL;
}

bool block_device_is_usb(const BlockDevice *device)
{
    g_autofree char *bus = numbered_step(device->disk_dir, "usb");

    return bus != NULL;
}

/* FCoE and NPIV ports are Fibre Channel hosts like any other. */
static bool is_remote_scsi(const char *dir)
{
    static const char *const classes[] = { "iscsi", "fc", "srp" };
    g_autofree char *host = numbered_step(dir, "host");

    for (size_t i = 0; host && i < G_N_ELEMENTS(classes); i++) {
        g_autofree char *name = g_strdup_printf("class/%s_host/%s", classes[i], host);

        if (sysfs_has(sysfs_root(), name))
            return true;
    }
    return g_pattern_match_simple("*/host*/session*/target*", dir) ||
           g_pattern_match_simple("*/host*/rport-*/target*", dir);
}

/* Counts the NVMe controller at `dir`, if there is one. */
static int count_controller(const char *dir, unsigned *all, unsigned *remote, GError **error)
{
    static const char *const fabrics[] = { "tcp", "rdma", "fc", "loop", NULL };
    g_autofree char *transport = NULL;

    if (sysfs_text(dir, "transport", &transport, error) < 0)
        return -1;
    *all += transport != NULL;
    *remote += transport && g_strv_contains(fabrics, transport);
    return 0;
}

static int is_remote_nvme(const char *dir, bool *ret_remote, GError **error)
{
    g_autofree char *parent = g_build_filename(dir, "device", NULL);
    unsigned all = 0, remote = 0;

    if (count_controller(parent, &all, &remote, error) < 0)
        return -1;
    /* With native multipathing, the parent is a subsystem and the controllers are below that. */
    g_autoptr(GDir) below = all ? NULL : g_dir_open(parent, 0, NULL);

    for (const char *name; below && (name = g_dir_read_name(below));) {
        g_autofree char *child = g_build_filename(parent, name, NULL);

        if (g_str_has_prefix(name, "nvme") && count_controller(child, &all, &remote, error) < 0)
            return -1;
    }
    /* A subsystem can outlast its last controller, and then nothing shows that it is this host's alone. */
    *ret_remote = all ? remote > 0 : strstr(dir, "/devices/virtual/") != NULL;
    return 0;
}

int block_device_is_lun(const BlockDevice *device, bool *ret_lun, GError **error)
{
    g_autofree char *uuid = NULL;

    if (sysfs_has(device->disk_dir, "nsid"))
        return is_remote_nvme(device->disk_dir, ret_lun, error);
    if (sysfs_text(device->disk_dir, "dm/uuid", &uuid, error) < 0)
        return -1;
    if (!uuid || !g_pattern_match_simple("*mpath-*", uuid)) {
        *ret_lun = is_remote_scsi(device->disk_dir);
        return 0;
    }
    g_autoptr(GPtrArray) paths = block_devices_in(device->disk_dir, "slaves", error);

    *ret_lun = false;
    for (guint i = 0; paths && i < paths->len && !*ret_lun; i++)
        if (block_device_is_lun(paths->pdata[i], ret_lun, error) < 0)
            return -1;
    return paths ? 0 : -1;
}
