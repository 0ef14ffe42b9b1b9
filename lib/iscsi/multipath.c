#include "lib/iscsi/multipath.h"

#include "lib/base/text.h"
#include "lib/iscsi/on_host.h"

#include <libudev.h>
#include <string.h>
#include <unistd.h>

#define CONFIG_DIR "/etc/multipath/conf.d"
#define POLLING_INTERVAL_S 5 /* multipathd's default, and the unit of no_path_retry */
/* Maps of a tenant's partitions would claim the LUN on the host. */
#define STANZA                                                                                               \
    "multipaths {\n    multipath {\n        wwid %s\n        no_path_retry %u\n        skip_kpartx yes\n   " \
    " }\n}\n"

#define ARGUMENTS(...) ((const char *const[]){ __VA_ARGS__, NULL })

typedef struct {
    const char *naa;
    unsigned recovery_s;
    bool create; /* its file, if there is none */
} MultipathEntry;

static int run(void *data, GError **error)
{
    const char *const *argv = data;
    g_autofree char *output = NULL;
    int status = host_run(argv, LUN_ERROR_NO_MULTIPATH, &output, error);

    if (status <= 0)
        return status;
    g_autofree char *command = g_strjoinv(" ", (char **)argv);

    return lun_fail(error, LUN_ERROR_NO_MULTIPATH, "\"%s\" exited with %d%s%s", command, status,
                    *output ? ": " : "", output);
}

static char *config_path(const char *naa)
{
    return g_strdup_printf(CONFIG_DIR "/diskwarden-%s.conf", naa);
}

static bool write_config(const char *path, const char *text, GError **error)
{
    return g_file_set_contents_full(
        path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0644, error);
}

static int configure(void *data, GError **error)
{
    const MultipathEntry *entry = data;
    g_autofree char *wwid = g_strconcat("3", entry->naa, NULL);
    g_autofree char *path = config_path(entry->naa);
    g_autofree char *before = NULL;
    g_autofree char *text =
        g_strdup_printf(STANZA, wwid, (entry->recovery_s + POLLING_INTERVAL_S - 1) / POLLING_INTERVAL_S);

    if (g_file_get_contents(path, &before, NULL, NULL) ? text_equal(before, text) : !entry->create)
        return 0;
    if (g_mkdir_with_parents(CONFIG_DIR, 0755) < 0)
        return dw_fail_errno(error, errno, "cannot make " CONFIG_DIR);
    if (!write_config(path, text, error))
        return -1;
    if (run((void *)ARGUMENTS("multipathd", "reconfigure"), error) == 0)
        return 0;
    /* Or the next try would take the file as read. */
    if (!before || !write_config(path, before, NULL))
        (void)unlink(path);
    return -1;
}

static int register_on_host(void *data, GError **error)
{
    g_autofree char *wwid = g_strconcat("3", ((const MultipathEntry *)data)->naa, NULL);

    if (run((void *)ARGUMENTS("multipathd", "show", "daemon"), error) < 0) {
        g_prefix_error(error, "several portals need a running multipathd: ");
        return -1;
    }
    return run((void *)ARGUMENTS("multipath", "-a", wwid), error) < 0 ? -1 : configure(data, error);
}

int multipath_register(const char *naa, unsigned recovery_s, GError **error)
{
    return on_host(register_on_host, &(MultipathEntry){ naa, recovery_s, .create = true }, error);
}

int multipath_update(const char *naa, unsigned recovery_s, GError **error)
{
    return on_host(configure, &(MultipathEntry){ naa, recovery_s }, error);
}

static int unregister_on_host(void *data, GError **error)
{
    g_autofree char *wwid = g_strconcat("3", (const char *)data, NULL);
    g_autofree char *path = config_path(data);

    if (access(path, F_OK) < 0)
        return 0;
    /* It also fails for a WWID that is not listed, and one that stays listed does no harm. */
    (void)run((void *)ARGUMENTS("multipath", "-w", wwid), NULL);
    return unlink(path) < 0 ? dw_fail_errno(error, errno, "cannot remove %s", path) : 0;
}

static int on_map(const char *verb, const BlockDevice *map, GError **error)
{
    g_autofree char *name = sysfs_label(map->dir, "dm/name");

    if (!name)
        return lun_fail(error, LUN_ERROR_NO_MULTIPATH, "%s has gone", map->node);
    return on_host(run, (void *)ARGUMENTS("multipathd", verb, "map", name), error);
}

int multipath_unregister(const char *naa, const BlockDevice *map, GError **error)
{
    if (map && on_map("del", map, error) < 0)
        return -1;
    return on_host(unregister_on_host, (void *)naa, error);
}

int multipath_resize(const BlockDevice *map, GError **error)
{
    return on_map("resize", map, error);
}

int multipath_add_path(const BlockDevice *disk, GError **error)
{
    g_autofree char *name = g_path_get_basename(disk->dir);

    return on_host(run, (void *)ARGUMENTS("multipathd", "add", "path", name), error);
}

BlockDevice *multipath_map_of(const BlockDevice *disk)
{
    g_autoptr(GPtrArray) holders = block_devices_in(disk->dir, "holders", NULL);

    for (guint i = 0; holders && i < holders->len; i++) {
        g_autofree char *uuid = sysfs_label(((const BlockDevice *)holders->pdata[i])->dir, "dm/uuid");

        if (uuid && g_str_has_prefix(uuid, "mpath-"))
            return g_ptr_array_steal_index(holders, i);
    }
    return NULL;
}

bool multipath_claims(const BlockDevice *disk)
{
    struct udev *udev = udev_new();
    struct udev_device *device = udev_device_new_from_devnum(udev, 'b', disk->devno);
    bool claimed =
        device && text_equal(udev_device_get_property_value(device, "DM_MULTIPATH_DEVICE_PATH"), "1");

    (void)udev_device_unref(device);
    (void)udev_unref(udev);
    return claimed;
}
