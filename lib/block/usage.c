#include "lib/block/usage.h"

#include "lib/base/locks.h"
#include "lib/base/text.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* Each level holds a descriptor. */
#define MAX_DEPTH 32

/* A claim that has no name may be a passing one: another diskwarden's probe, or a copy of our own descriptor
 * in a child that has not reached exec yet. */
#define NAMELESS_TRIES 4
#define NAMELESS_PAUSE_USEC 10000

/* Threads take turns at claiming one disk and its partitions, so that none takes another for a holder. One
 * lock for all disks would let a hung open() stall every volume. */
static Locks claims;

/* The device first, then those that share bytes with it: its disk, or its partitions. */
static GPtrArray *family_of(dev_t devno, GError **error)
{
    g_autoptr(BlockDevice) device = block_device_new(devno, error);
    GPtrArray *family = NULL;

    if (device && device->partition) {
        BlockDevice *disk = block_device_at(device->disk_dir, error);

        if (!disk)
            return NULL;
        family = g_ptr_array_new_with_free_func((GDestroyNotify)block_device_free);
        g_ptr_array_add(family, disk);
    } else if (device) {
        family = block_device_partitions(device, error);
    }
    if (family)
        g_ptr_array_insert(family, 0, g_steal_pointer(&device));
    return family;
}

static char *describe_stacked(const BlockDevice *holder)
{
    static const struct {
        const char *prefix;
        const char *kind;
    } mappers[] = {
        { "LVM-", "LVM volume" },      { "CRYPT-LUKS", "LUKS volume" }, { "CRYPT-", "dm-crypt volume" },
        { "mpath-", "multipath map" }, { "", "device-mapper device" },
    };
    g_autofree char *name = sysfs_label(holder->dir, "dm/name");
    g_autofree char *uuid = sysfs_label(holder->dir, "dm/uuid");

    for (size_t i = 0; name && i < G_N_ELEMENTS(mappers); i++)
        if (g_str_has_prefix(uuid ? uuid : "", mappers[i].prefix))
            return g_strdup_printf("is held by the %s %s (%s)", mappers[i].kind, name, holder->node);
    return g_strdup_printf("is held by %s%s", sysfs_has(holder->dir, "md") ? "the md array " : "",
                           holder->node);
}

/* Filesystems list their devices in sysfs, which shows the mounts of other namespaces too. */
static const char *mounted_type(const BlockDevice *device)
{
    static const char *const types[] = { "ext4", "xfs", "f2fs" };
    const char *name = strrchr(device->dir, '/');
    g_autofree char *btrfs = g_strconcat(sysfs_root(), "/fs/btrfs", NULL);
    g_autoptr(GDir) filesystems = g_dir_open(btrfs, 0, NULL);
    const char *uuid;

    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        g_autofree char *entry = g_strconcat("fs/", types[i], name, NULL);

        if (sysfs_has(sysfs_root(), entry))
            return types[i];
    }
    while (filesystems && (uuid = g_dir_read_name(filesystems))) {
        g_autofree char *entry = g_strconcat(uuid, "/devices", name, NULL);

        if (sysfs_has(btrfs, entry))
            return "btrfs";
    }
    return NULL;
}

/* The kernel has already said that there is a claim; this only names it, and so cannot fail. */
static char *describe_claim(Host *host, const BlockDevice *device)
{
    g_autoptr(GPtrArray) holders = block_devices_in(device->dir, "holders", NULL);
    const Mounts *mounts = host_mounts(host, NULL);

    if (holders && holders->len)
        return describe_stacked(holders->pdata[0]);
    for (unsigned i = 0; mounts && i < mounts->all->len; i++) {
        const Mount *mount = mounts->all->pdata[i];

        if (mount->devno == device->devno ||
            (text_equal(mount->type, "btrfs") && text_equal(mount->source, device->node)))
            return g_strdup_printf("is mounted on %s", mount->target);
    }
    if (device_is_swap(device->devno))
        return g_strdup("is in use as swap");
    const char *type = mounted_type(device);

    return type ? g_strdup_printf("is part of a mounted %s filesystem", type) : NULL;
}

static int refuse_member(const GPtrArray *family, unsigned index, const char *predicate, GError **error)
{
    const BlockDevice *device = family->pdata[0];
    const BlockDevice *member = family->pdata[index];

    if (index == 0)
        return dw_fail(error, EBUSY, "%s %s", device->node, predicate);
    return dw_fail(error, EBUSY, "%s, %s of %s, %s", member->node,
                   member->partition ? "a partition" : "the disk", device->node, predicate);
}

static int refuse_named_claim(Host *host, const GPtrArray *family, GError **error)
{
    for (unsigned i = 0; i < family->len; i++) {
        g_autofree char *predicate = describe_claim(host, family->pdata[i]);

        if (predicate)
            return refuse_member(family, i, predicate, error);
    }
    return 0;
}

/* The index of the member that the loop device is attached to, or -1. */
static int member_under(const Loop *loop, const GPtrArray *family)
{
    for (unsigned i = 0; loop->backing && i < family->len; i++)
        if (((const BlockDevice *)family->pdata[i])->devno == loop->backing)
            return (int)i;
    return -1;
}

static bool is_on_family(const Loop *loop, const void *family)
{
    return member_under(loop, family) >= 0;
}

static char *describe_loop(const Loop *loop)
{
    if (loop->silent)
        return g_strdup_printf("may be held by the loop device %s (%s), which does not answer", loop->node,
                               loop->path);
    if (loop_is_kubelets(loop))
        return g_strdup_printf("is mapped by the kubelet through %s (%s)", loop->node, loop->path);
    return g_strdup_printf("is held by the loop device %s", loop->node);
}

/* A loop device takes no claim, and is all that shows a pod's use of a raw block volume. When the volume is
 * itself a loop device on this family, `ours`, another on a different range of the same device is no user. */
static int refuse_loops(Host *host, const GPtrArray *family, const Loop *ours, GError **error)
{
    LoopTable *table = host_loops(host, error);
    g_autoptr(GPtrArray) loops = table ? loop_table_select(table, is_on_family, family, error) : NULL;

    if (!loops)
        return -1;
    for (unsigned i = 0; i < loops->len; i++) {
        const Loop *loop = loops->pdata[i];
        int member = member_under(loop, family);

        if (ours &&
            (loop->devno == ours->devno || (loop->backing == ours->backing && !loops_overlap(loop, ours))))
            continue;
        g_autofree char *predicate = describe_loop(loop);

        if (member >= 0)
            return refuse_member(family, member, predicate, error);
        /* guard: silent-loop */
        if (loop->unknown_device)
            return refuse_member(family, 0, predicate, error);
    }
    return 0;
}

/* With a NULL `ret_fd` the claim is given back within the turn. */
static int try_claim(const char *path, const BlockDevice *device, int flags, int *ret_fd)
{
    g_autoptr(Call) call = call_new(0);
    g_autofree char *disk = g_strdup_printf("%ju", (uintmax_t)device->disk_devno);
    G_GNUC_UNUSED g_autoptr(Lock) turn =
        lock_acquire(&claims, call, disk, LOCK_EXCLUSIVE, CALL_FOREVER, NULL);
    struct stat st;
    int fd = open(path, flags | O_EXCL | O_CLOEXEC | O_NOCTTY);
    int result = fd < 0 || fstat(fd, &st) < 0                          ? errno
                 : !S_ISBLK(st.st_mode) || st.st_rdev != device->devno ? ESTALE
                                                                       : 0;

    if (result == 0 && ret_fd)
        *ret_fd = fd;
    else
        dw_close(&fd);
    return result;
}

static int claim_family(Host *host, const GPtrArray *family, const char *path, int flags, int *ret_fd,
                        GError **error)
{
    const BlockDevice *device = family->pdata[0];

    for (int tries = 1;; tries++) {
        int result = try_claim(path, device, flags, ret_fd);

        if (result == 0)
            return 0;
        if (result == ESTALE)
            return dw_fail(error, ESTALE, "%s changed while it was being opened", path);
        if (result != EBUSY)
            return dw_fail_errno(error, result, "cannot open %s", device->node);
        if (refuse_named_claim(host, family, error) < 0)
            return -1;
        if (tries == NAMELESS_TRIES)
            return refuse_member(family, 0,
                                 "is claimed by a program, a ZFS pool or a mount that is not visible from "
                                 "here, or by an earlier wipe that still waits for the disk",
                                 error);
        g_usleep(NAMELESS_PAUSE_USEC);
    }
}

/* A loop device's own claim says nothing about the device that it is attached to. */
static int refuse_claim_below(Host *host, const BlockDevice *device, GError **error)
{
    if (!loop_is(device))
        return 0;
    g_autoptr(GError) failure = NULL;
    g_autoptr(BlockDevice) disk = device->partition ? block_device_at(device->disk_dir, &failure) : NULL;
    g_autoptr(Loop) loop = failure ? NULL : loop_new(disk ?: device, &failure);

    if (!loop && failure->code != ENXIO) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    if (!loop || !loop->backing)
        return 0;
    g_autoptr(GPtrArray) family = family_of(loop->backing, error);
    dw_autoclose int fd = family ? block_device_open(family->pdata[0], error) : -1;
    g_autofree char *path = descriptor_link(fd);

    if (fd < 0 || claim_family(host, family, path, O_RDONLY, NULL, error) < 0 ||
        refuse_loops(host, family, loop, error) < 0) {
        g_prefix_error(error, "under %s: ", device->node);
        return -1;
    }
    return refuse_claim_below(host, family->pdata[0], error);
}

static int claim(Host *host, const char *path, int flags, int *ret_fd, GError **error)
{
    struct stat st;

    if (stat(path, &st) < 0)
        return dw_fail_errno(error, errno, "cannot open %s", path);
    if (!S_ISBLK(st.st_mode))
        return dw_fail(error, ENOTBLK, "%s is not a block device", path);
    g_autoptr(GPtrArray) family = family_of(st.st_rdev, error);

    if (!family || claim_family(host, family, path, flags, ret_fd, error) < 0 ||
        refuse_loops(host, family, NULL, error) < 0)
        return -1;
    return refuse_claim_below(host, family->pdata[0], error);
}

int usage_claim_device(Host *host, const char *path, int flags, GError **error)
{
    dw_autoclose int fd = -1;

    return claim(host, path, flags, &fd, error) < 0 ? -1 : g_steal_fd(&fd);
}

int usage_check_device(Host *host, const char *path, GError **error)
{
    return claim(host, path, O_RDONLY, NULL, error);
}

static bool is_on_filesystem(const Loop *loop, const void *filesystem)
{
    return loop->file_devno == *(const dev_t *)filesystem;
}

/* A loop device's path is that of another namespace, so for a part of a filesystem this is a best effort. */
static int refuse_backing_files(Host *host, const Mount *mount, dev_t filesystem, GError **error)
{
    LoopTable *table = host_loops(host, error);
    g_autoptr(GPtrArray) loops =
        table ? loop_table_select(table, is_on_filesystem, &filesystem, error) : NULL;

    if (!loops)
        return -1;
    for (unsigned i = 0; i < loops->len; i++) {
        const Loop *loop = loops->pdata[i];
        bool here = loop->file_devno == filesystem;

        if ((here && path_within(loop->path, mount->root)) ||
            ((here || !loop->file_devno) && path_within(loop->path, mount->target)))
            return dw_fail(error, EBUSY, "%s holds %s, the file behind %s", mount->target, loop->path,
                           loop->node);
    }
    return 0;
}

int usage_check_mount(Host *host, const Mounts *mounts, const Mount *ours, dev_t filesystem, GError **error)
{
    const Mount *child = g_hash_table_lookup(mounts->by_parent_id, &ours->id);

    if (child)
        return dw_fail(error, EBUSY, "%s has another filesystem mounted on %s", ours->target, child->target);
    /* A pod that started while the mount was missing has the directory under it. */
    const Mount *below = NULL;
    g_autofree char *covered = mounts_covered(mounts, ours, &below);

    for (unsigned i = 0; i < mounts->of_pods->len; i++) {
        const Mount *other = mounts->of_pods->pdata[i];
        bool has_volume = other != ours && other->devno == ours->devno &&
                          (path_within(other->root, ours->root) || path_within(ours->root, other->root));

        /* guard: pod-has-directory */
        if (has_volume || (covered && other->devno == below->devno && path_within(other->root, covered)))
            return dw_fail(error, EBUSY, "%s is mounted by the kubelet on %s", ours->target, other->target);
    }
    return refuse_backing_files(host, ours, filesystem, error);
}

int usage_check_directory(Host *host, int fd, GError **error)
{
    const Mounts *mounts = NULL;
    const Mount *ours = host_mount_of(host, fd, &mounts, error);
    struct stat st;

    if (!ours)
        return -1;
    if (fstat(fd, &st) < 0)
        return dw_fail_errno(error, errno, "cannot inspect %s", ours->target);
    return usage_check_mount(host, mounts, ours, st.st_dev, error);
}

bool usage_sees_pods(Host *host, const char *kubelet_dir)
{
    const Mounts *mounts = host_mounts(host, NULL);

    if (!mounts)
        return false;
    const Mount *top = mounts_get(mounts, mount_id_at("/", NULL));

    if (!g_getenv("KUBERNETES_SERVICE_HOST") && !(top && text_equal(top->type, "overlay")))
        return true;
    g_autofree char *pods = g_build_filename(kubelet_dir, "pods", NULL);
    const Mount *mount = mounts_get(mounts, mount_id_at(pods, NULL));

    if (!mount || mount == top || (!mount->master && !mount->peers))
        return false;
    /* A pod's /etc/hosts is <kubelet's directory>/pods/<its UID>/etc-hosts, which shows up a wrong directory.
     */
    const Mount *hosts = mounts_get(mounts, mount_id_at("/etc/hosts", NULL));
    const char *own = hosts ? g_strrstr(hosts->root, "/pods/") : NULL;
    g_autofree char *expected = own ? g_build_filename(kubelet_dir, own, NULL) : NULL;

    return !expected || g_file_test(expected, G_FILE_TEST_EXISTS);
}

typedef struct {
    gint64 now;
    gint64 quiet;
    bool leases; /* a file server refuses them whether or not the file is open */
} ActivityScan;

/* The kernel grants a write lease only to a file's sole opener, in whatever namespace the others are. */
static bool is_open_elsewhere(const char *link)
{
    dw_autoclose int fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    /* An open that breaks the lease would send SIGIO, which ends a process. SIGURG is ignored. */
    return fd >= 0 && fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_WRLCK) < 0 &&
           errno == EAGAIN;
}

static int check_entry(const ActivityScan *scan, int handle, unsigned depth, GError **error)
{
    g_autofree char *link = descriptor_link(handle);
    struct stat st;

    if (fstat(handle, &st) < 0)
        return dw_fail_errno(error, errno, "cannot inspect a file in it");
    gint64 age = scan->now - (st.st_ctim.tv_sec * G_USEC_PER_SEC + st.st_ctim.tv_nsec / 1000);

    /* A time far in the future is a clock's mistake, and would keep it busy until then. */
    if (ABS(age) < scan->quiet || (age < 0 && scan->now - age <= g_get_real_time()))
        return dw_fail(error, EBUSY, "something is still writing to it");
    if (S_ISREG(st.st_mode) && scan->leases && is_open_elsewhere(link))
        return dw_fail(error, EBUSY, "a process still has a file in it open");
    if (!S_ISDIR(st.st_mode) || depth == MAX_DEPTH)
        return 0;
    g_autoptr(GDir) listing = g_dir_open(link, 0, error);

    if (!listing)
        return -1;
    for (const char *name; (name = g_dir_read_name(listing));) {
        dw_autoclose int entry = open_beneath(handle, name, O_PATH);

        /* What cannot be opened has just gone or is a mount, and the emptying deals with both. */
        if (entry >= 0 && check_entry(scan, entry, depth + 1, error) < 0)
            return -1;
    }
    return 0;
}

int usage_check_activity(const char *path, uint64_t quiet_usec, GError **error)
{
    dw_autoclose int root = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct statfs fs;

    if (root < 0 || fstatfs(root, &fs) < 0)
        return dw_fail_errno(error, errno, "cannot open %s", path);
    const ActivityScan scan = {
        .now = g_get_real_time(),
        .quiet = (gint64)quiet_usec,
        .leases =
            fs.f_type != NFS_SUPER_MAGIC && fs.f_type != CIFS_SUPER_MAGIC && fs.f_type != SMB2_SUPER_MAGIC,
    };

    return check_entry(&scan, root, 0, error);
}
