/* Directories, mounts and udev, as this process sees them. */
#include "agent/doctor/node.h"

#include "lib/base/text.h"
#include "lib/block/mounts.h"
#include "lib/block/usage.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The mount that a directory lies on, or NULL. */
static const Mount *mount_of(const Mounts *mounts, const char *path)
{
    dw_autoclose int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    return fd >= 0 && mounts ? mounts_get(mounts, mount_id_of(fd, NULL)) : NULL;
}

static bool gets_links(const NodeAudit *audit, const VolumeClass *class)
{
    for (guint i = 0; i < audit->desired_luns->len; i++)
        if (((DesiredLun *)audit->desired_luns->pdata[i])->class == class)
            return true;
    return class->device_selectors->len > 0;
}

static bool check_directory(const NodeAudit *audit, const VolumeClass *class)
{
    dw_autoclose int fd = open(class->mount_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        check_fail(audit->checks, "directory",
                   errno == EACCES ? "run this as root"
                   : audit->in_pod ? "mount the class's hostDir there, as a hostPath volume"
                                   : "create it, or correct the class's hostDir and mountDir",
                   "%s of class %s: %s", class->mount_dir, class->name, g_strerror(errno));
        return false;
    }
    if (gets_links(audit, class) && access(class->mount_dir, W_OK) < 0)
        check_fail(audit->checks, "directory", "make it writable for the agent",
                   "disks of class %s cannot be linked into %s: %s", class->name, class->mount_dir,
                   g_strerror(errno));
    else
        check_pass(audit->checks, "directory", "%s of class %s is there", class->mount_dir, class->name);
    return true;
}

static void check_propagation(const NodeAudit *audit, const VolumeClass *class, const Mounts *mounts)
{
    const Mount *mount = mount_of(mounts, class->mount_dir);

    if (!mount)
        check_warn(audit->checks, "propagation", "mount /proc",
                   "the mount of %s is not in /proc/self/mountinfo", class->mount_dir);
    else if (mount->peers || mount->master)
        check_pass(audit->checks, "propagation", "the host's mounts under %s reach this pod",
                   class->mount_dir);
    else if (class->mode == VOLUME_BLOCK)
        check_pass(audit->checks, "propagation", "%s has none, and a Block class needs none",
                   class->mount_dir);
    else
        check_fail(audit->checks, "propagation",
                   "set mountPropagation: HostToContainer on that volumeMount; on the host, `findmnt -o "
                   "PROPAGATION` must show its mount as shared",
                   "what the host mounts or unmounts under %s does not reach this pod", class->mount_dir);
}

static void check_state_dir(const NodeAudit *audit, const char *dir)
{
    g_autofree char *parent = g_path_get_dirname(dir);
    const char *place = access(dir, F_OK) == 0 ? dir : parent;
    const char *flaw = state_dir_flaw(dir);
    struct statvfs space;

    if (access(place, F_OK) < 0 && !audit->options->state_dir)
        return; /* the discovery directory has failed its own check */
    if (flaw)
        check_warn(audit->checks, "state", STATE_REMEDY,
                   "%s %s, so no record there outlasts a reboot. " STATE_LOSS, dir, flaw);
    else if (access(place, W_OK) < 0 || statvfs(place, &space) < 0)
        check_warn(audit->checks, "state", "run this as root, or make it writable for the agent",
                   "%s cannot keep records: %s", dir, g_strerror(errno));
    else if ((space.f_blocks > 0 && space.f_bfree == 0) || (space.f_files > 0 && space.f_ffree == 0))
        check_fail(audit->checks, "state", "free some space there", "the filesystem of %s is full", dir);
    else
        check_pass(audit->checks, "state", "%s can keep records", dir);
}

/* A runtime gives a container a tmpfs with copies of the nodes that the host had at its start. */
static void check_dev(const NodeAudit *audit, const Mounts *mounts)
{
    const Mount *mount = mount_of(mounts, "/dev");

    if (mount && text_equal(mount->type, "tmpfs") && text_equal(mount->root, "/"))
        check_warn(audit->checks, "devices", "mount the host's /dev at /dev, as a hostPath volume",
                   "/dev seems to be the container's own, which lacks udev's links and new disks");
    else
        check_pass(audit->checks, "devices", "/dev is the host's");
}

static bool uses_properties(const GPtrArray *selectors)
{
    for (guint i = 0; i < selectors->len; i++) {
        const DeviceSelector *selector = selectors->pdata[i];

        if (g_hash_table_size(selector->properties) > 0 || uses_properties(selector->exclusions))
            return true;
    }
    return false;
}

static void check_udev(const NodeAudit *audit)
{
    /* The disks of any pool are found by their links. */
    bool needs_links = audit->settings->pools->len > 0, needs_database = false;
    bool has_database = access("/run/udev/data", F_OK) == 0;

    for (guint i = 0; i < audit->settings->classes->len; i++) {
        const VolumeClass *class = audit->settings->classes->pdata[i];

        needs_links |= gets_links(audit, class);
        needs_database |= uses_properties(class->device_selectors);
    }
    for (guint i = 0; i < audit->settings->pools->len; i++)
        needs_database |= uses_properties(((PoolConfig *)audit->settings->pools->pdata[i])->device_selectors);
    if (has_database)
        check_pass(audit->checks, "udev", "its database is in /run/udev");
    else if (needs_database)
        check_fail(audit->checks, "udev",
                   audit->in_pod ? "mount the host's /run/udev there, read-only" : "start systemd-udevd",
                   "udevProperties needs udev's database, and /run/udev has none");
    else if (!needs_links)
        check_skip(audit->checks, "udev", "this configuration needs none");
    else if (access("/dev/disk", F_OK) == 0)
        check_pass(audit->checks, "udev", "its links are in /dev/disk");
    else
        check_fail(audit->checks, "udev", "run udev on the host; a pod must mount the host's /dev",
                   "selectors, pools and LUNs need udev's links, and there is no /dev/disk");
}

static void check_pods(const NodeAudit *audit)
{
    g_autoptr(Host) host = host_new();
    const char *kubelet_dir = audit->settings->kubelet_dir;

    if (!json_find(json_at(audit->listing, "volumes"), "directory", "kind"))
        check_skip(audit->checks, "pods", "the agent lists no mounted directory");
    else if (usage_sees_pods(host, kubelet_dir))
        check_pass(audit->checks, "pods", "the kubelet's mounts for pods are visible");
    else
        check_warn(
            audit->checks, "pods",
            "mount the kubelet's directory pods at the same path, read-only and with mountPropagation: "
            "HostToContainer, and set kubeletDir to the directory above it",
            "the mounts in %s/pods are not visible, so a released directory waits for its podGracePeriod "
            "before it is emptied",
            kubelet_dir);
}

void audit_host(const NodeAudit *audit)
{
    g_autoptr(Mounts) mounts = mounts_read("/proc/self/mountinfo", NULL);
    g_auto(GStrv) dirs = state_dirs(audit->settings, audit->options->state_dir);

    for (guint i = 0; i < audit->settings->classes->len; i++)
        if (check_directory(audit, audit->settings->classes->pdata[i]) && audit->in_pod)
            check_propagation(audit, audit->settings->classes->pdata[i], mounts);
    for (char **dir = dirs; *dir; dir++)
        check_state_dir(audit, *dir);
    if (audit->in_pod)
        check_dev(audit, mounts);
    else
        check_skip(audit->checks, "propagation", "this is not a pod");
    check_pods(audit);
    check_udev(audit);
}
