#include "lib/iscsi/paths.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/usage.h"
#include "lib/iscsi/multipath.h"
#include "lib/iscsi/openers.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ARRIVAL_S 60
/* udev and multipathd normally need no telling. */
#define NUDGE_USEC (5 * G_TIME_SPAN_SECOND)
/* udev makes a disk's links one after another, so the second choice can be there before the first. */
#define FIRST_CHOICE_USEC (2 * G_TIME_SPAN_SECOND)
#define SECOND_CHOICE "/dev/disk/by-id/scsi-3"
#define FIRST_PAUSE_USEC 10000
#define LONGEST_PAUSE_USEC 200000

/* The names that a map shares with its paths would lead to a single path whenever the map is missing. */
static const struct {
    const char *prefix;
    bool of_map;
} kinds[] = {
    { "/dev/disk/by-id/wwn-0x", false },
    { SECOND_CHOICE, false },
    { "/dev/disk/by-id/dm-uuid-mpath-3", true },
};

dev_t paths_device_behind(const char *path)
{
    struct stat st;

    return stat(path, &st) == 0 && S_ISBLK(st.st_mode) ? st.st_rdev : 0;
}

static char *link_to(const char *naa, const BlockDevice *device, bool is_map)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_autofree char *path = g_strconcat(kinds[i].prefix, naa, NULL);

        if (kinds[i].of_map == is_map && paths_device_behind(path) == device->devno)
            return g_steal_pointer(&path);
    }
    return NULL;
}

bool paths_is_link(const char *path, const char *naa)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (g_str_has_prefix(path, kinds[i].prefix) && text_equal(path + strlen(kinds[i].prefix), naa))
            return true;
    return false;
}

BlockDevice *paths_map(const GPtrArray *disks)
{
    BlockDevice *map = NULL;

    for (guint i = 0; !map && i < disks->len; i++)
        map = multipath_map_of(((const ScsiDisk *)disks->pdata[i])->device);
    return map;
}

static void nudge(const GPtrArray *disks, bool for_map)
{
    for (guint i = 0; i < disks->len; i++) {
        const BlockDevice *disk = ((const ScsiDisk *)disks->pdata[i])->device;
        g_autofree char *uevent = g_build_filename(disk->dir, "uevent", NULL);
        dw_autoclose int fd = for_map ? -1 : open(uevent, O_WRONLY | O_CLOEXEC);

        if (for_map)
            (void)multipath_add_path(disk, NULL);
        else if (fd < 0 || write(fd, "change", sizeof("change") - 1) < 0)
            log_debug("cannot announce %s to udev again: %s", disk->node, g_strerror(errno));
    }
}

/* multipathd may be set to take even a LUN with one path. */
static char *find_link(const GPtrArray *disks, const char *naa, bool multipath, bool *ret_for_map)
{
    g_autoptr(BlockDevice) map = paths_map(disks);

    *ret_for_map = map || multipath;
    if (map)
        return link_to(naa, map, true);
    for (guint i = 0; !*ret_for_map && i < disks->len; i++) {
        const BlockDevice *disk = ((const ScsiDisk *)disks->pdata[i])->device;
        g_autofree char *target = link_to(naa, disk, false);

        *ret_for_map = target && multipath_claims(disk);
        if (target && !*ret_for_map)
            return g_steal_pointer(&target);
    }
    return NULL;
}

static void explain_absence(const GPtrArray *disks, const char *naa, bool for_map, GError **error)
{
    const char *node = disks->len ? ((const ScsiDisk *)disks->pdata[0])->device->node : NULL;

    if (!node)
        lun_fail(error, LUN_ERROR_NO_DEVICE, "the kernel has found no disk with the NAA %s within %d s", naa,
                 ARRIVAL_S);
    else if (for_map)
        lun_fail(error, LUN_ERROR_NO_MULTIPATH,
                 "there is no map of %s with the WWID 3%s: see \"multipath -v3\" on the host", node, naa);
    else
        lun_fail(error, LUN_ERROR_NO_DEVICE,
                 "there is no link to %s in /dev/disk/by-id: udev must run, and a pod needs the host's /dev",
                 node);
}

int paths_grow_map(const GPtrArray *disks, GError **error)
{
    g_autoptr(BlockDevice) map = paths_map(disks);

    for (guint i = 0; map && i < disks->len; i++)
        if (((const ScsiDisk *)disks->pdata[i])->device->size <= map->size)
            return 0;
    return map ? multipath_resize(map, error) : 0;
}

char *paths_await_link(const char *naa, bool multipath, PathsLook look, void *data, GError **error)
{
    gint64 began = g_get_monotonic_time(), linkless = 0;
    const GPtrArray *disks = look(data, error);
    bool nudged = false, for_map;

    while (disks && lun_check_cancelled(error) == 0) {
        gint64 waited = g_get_monotonic_time() - began;
        g_autofree char *link = find_link(disks, naa, multipath, &for_map);

        if (!link)
            linkless = waited;
        else if (!g_str_has_prefix(link, SECOND_CHOICE) || waited - linkless > FIRST_CHOICE_USEC)
            return g_steal_pointer(&link);
        if (linkless > ARRIVAL_S * G_TIME_SPAN_SECOND) {
            explain_absence(disks, naa, for_map, error);
            break;
        }
        if (!nudged && linkless > NUDGE_USEC && disks->len > 0) {
            nudge(disks, for_map);
            nudged = true;
        }
        g_usleep(CLAMP(waited / 20, FIRST_PAUSE_USEC, LONGEST_PAUSE_USEC));
        if (disks->len == 0 || nudged)
            disks = look(data, error);
    }
    return NULL;
}

int paths_check_unused(Host *host, const ScsiDisk *disk, GError **error)
{
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);
    const BlockDevice *device = map ?: disk->device;
    g_autoptr(GError) failure = NULL;

    if (usage_check_device(host, device->node, &failure) == 0 && openers_check(device, &failure) == 0 &&
        (!map || openers_check(disk->device, &failure) == 0))
        return 0;
    return lun_fail(error, LUN_ERROR_IN_USE, "%s", failure->message);
}
