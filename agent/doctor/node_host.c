/* Directories, mounts and udev, as this process sees them. */
#include "agent/doctor/node.h"

#include "lib/base/text.h"
#include "lib/block/mounts.h"
#include "lib/block/usage.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <libmount/libmount.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct libmnt_table MountTable;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MountTable, mnt_unref_table)

/* The mount that a directory lies on, or NULL. */
static struct libmnt_fs *mount_of(MountTable *table, const char *path)
{
    dw_autoclose int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int id = fd >= 0 && table ? mount_id_of(fd, NULL) : -1;
    struct libmnt_iter *iter = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *mount = NULL, *found = NULL;

    while (id >= 0 && mnt_table_next_fs(table, iter, &mount) == 0)
        if (mnt_fs_get_id(mount) == id)
            found = mount;
    mnt_free_iter(iter);
    return found;
}

static bool gets_links(const Exam *exam, const VolumeClass *class)
{
    for (guint i = 0; i < exam->wishes->len; i++)
        if (((Wish *)exam->wishes->pdata[i])->class == class)
            return true;
    return class->device_selectors->len > 0;
}

static bool check_directory(const Exam *exam, const VolumeClass *class)
{
    dw_autoclose int fd = open(class->mount_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        check_fail(exam->checks, "directory",
                   errno == EACCES ? "run this as root"
                   : exam->in_pod  ? "mount the class's hostDir there, as a hostPath volume"
                                   : "create it, or correct the class's hostDir and mountDir",
                   "%s of class %s: %s", class->mount_dir, class->name, g_strerror(errno));
        return false;
    }
    if (gets_links(exam, class) && access(class->mount_dir, W_OK) < 0)
        check_fail(exam->checks, "directory", "make it writable for the agent",
                   "disks of class %s cannot be linked into %s: %s", class->name, class->mount_dir,
                   g_strerror(errno));
    else
        check_pass(exam->checks, "directory", "%s of class %s is there", class->mount_dir, class->name);
    return true;
}

static void check_propagation(const Exam *exam, const VolumeClass *class, MountTable *table)
{
    struct libmnt_fs *mount = mount_of(table, class->mount_dir);
    unsigned long flags = 0;

    if (!mount || mnt_fs_get_propagation(mount, &flags) != 0)
        check_warn(exam->checks, "propagation", "mount /proc",
                   "the mount of %s is not in /proc/self/mountinfo", class->mount_dir);
    else if (flags & (MS_SLAVE | MS_SHARED))
        check_pass(exam->checks, "propagation", "the host's mounts under %s reach this pod",
                   class->mount_dir);
    else if (class->mode == VOLUME_BLOCK)
        check_pass(exam->checks, "propagation", "%s has none, and a Block class needs none",
                   class->mount_dir);
    else
        check_fail(exam->checks, "propagation",
                   "set mountPropagation: HostToContainer on that volumeMount; on the host, `findmnt -o "
                   "PROPAGATION` must show its mount as shared",
                   "what the host mounts or unmounts under %s does not reach this pod", class->mount_dir);
}

static void check_state_dir(const Exam *exam, const char *dir)
{
    g_autofree char *parent = g_path_get_dirname(dir);
    const char *place = access(dir, F_OK) == 0 ? dir : parent;
    const char *flaw = state_dir_flaw(dir);
    struct statvfs space;

    if (access(place, F_OK) < 0 && !exam->options->state_dir)
        return; /* the discovery directory has failed its own check */
    if (flaw)
        check_warn(exam->checks, "state", STATE_REMEDY,
                   "%s %s, so no record there outlasts a reboot. " STATE_LOSS, dir, flaw);
    else if (access(place, W_OK) < 0 || statvfs(place, &space) < 0)
        check_warn(exam->checks, "state", "run this as root, or make it writable for the agent",
                   "%s cannot keep records: %s", dir, g_strerror(errno));
    else if ((space.f_blocks > 0 && space.f_bfree == 0) || (space.f_files > 0 && space.f_ffree == 0))
        check_fail(exam->checks, "state", "free some space there", "the filesystem of %s is full", dir);
    else
        check_pass(exam->checks, "state", "%s can keep records", dir);
}

/* A runtime gives a container a tmpfs with copies of the nodes that the host had at its start. */
static void check_dev(const Exam *exam, MountTable *table)
{
    struct libmnt_fs *mount = mount_of(table, "/dev");

    if (mount && text_equal(mnt_fs_get_fstype(mount), "tmpfs") && text_equal(mnt_fs_get_root(mount), "/"))
        check_warn(exam->checks, "devices", "mount the host's /dev at /dev, as a hostPath volume",
                   "/dev seems to be the container's own, which lacks udev's links and new disks");
    else
        check_pass(exam->checks, "devices", "/dev is the host's");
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

static void check_udev(const Exam *exam)
{
    bool needs_links = false, needs_database = false;
    bool has_database = access("/run/udev/data", F_OK) == 0;

    for (guint i = 0; i < exam->settings->classes->len; i++) {
        const VolumeClass *class = exam->settings->classes->pdata[i];

        needs_links |= gets_links(exam, class);
        needs_database |= uses_properties(class->device_selectors);
    }
    if (has_database)
        check_pass(exam->checks, "udev", "its database is in /run/udev");
    else if (needs_database)
        check_fail(exam->checks, "udev",
                   exam->in_pod ? "mount the host's /run/udev there, read-only" : "start systemd-udevd",
                   "udevProperties needs udev's database, and /run/udev has none");
    else if (!needs_links)
        check_skip(exam->checks, "udev", "this configuration needs none");
    else if (access("/dev/disk", F_OK) == 0)
        check_pass(exam->checks, "udev", "its links are in /dev/disk");
    else
        check_fail(exam->checks, "udev", "run udev on the host; a pod must mount the host's /dev",
                   "selectors and LUNs need udev's links, and there is no /dev/disk");
}

static void check_pods(const Exam *exam)
{
    g_autoptr(Host) host = host_new();
    const char *kubelet_dir = exam->settings->kubelet_dir;

    if (!json_find(json_at(exam->listing, "volumes"), "directory", "kind"))
        check_skip(exam->checks, "pods", "the agent lists no mounted directory");
    else if (usage_sees_pods(host, kubelet_dir))
        check_pass(exam->checks, "pods", "the kubelet's mounts for pods are visible");
    else
        check_warn(
            exam->checks, "pods",
            "mount the kubelet's directory pods at the same path, read-only and with mountPropagation: "
            "HostToContainer, and set kubeletDir to the directory above it",
            "the mounts in %s/pods are not visible, so a released directory waits for its podGracePeriod "
            "before it is emptied",
            kubelet_dir);
}

void exam_host(const Exam *exam)
{
    g_autoptr(MountTable) table = mnt_new_table_from_file("/proc/self/mountinfo");
    g_auto(GStrv) dirs = state_dirs(exam->settings, exam->options->state_dir);

    for (guint i = 0; i < exam->settings->classes->len; i++)
        if (check_directory(exam, exam->settings->classes->pdata[i]) && exam->in_pod)
            check_propagation(exam, exam->settings->classes->pdata[i], table);
    for (char **dir = dirs; *dir; dir++)
        check_state_dir(exam, *dir);
    if (exam->in_pod)
        check_dev(exam, table);
    else
        check_skip(exam->checks, "propagation", "this is not a pod");
    check_pods(exam);
    check_udev(exam);
}
