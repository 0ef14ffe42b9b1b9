#include "lib/block/probe.h"

#include "lib/base/text.h"
#include "lib/block/content.h"
#include "lib/block/identify.h"
#include "lib/block/root.h"
#include "lib/block/usage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* The kernel shows a DOS extended partition as its first sector or two, which chain the logical ones. */
#define EXTENDED_PARTITION_BYTES 4096

/* The steps below return the entry's kind, and set the error for each kind before PROBE_DEVICE. */

static void describe_disk(Probe *probe, const BlockDevice *device, ProbeFlags flags)
{
    g_autofree char *model = sysfs_label(device->disk_dir, "device/model");

    probe->model = model ? text_printable(model) : NULL;
    health_read(device, &probe->health);
    if (flags & PROBE_HEALTH)
        health_ask_drive(device, &probe->health);
}

/* A holder is a finding, not a failure. */
static int note_holder(Probe *probe, GError **error)
{
    if ((*error)->code != EBUSY)
        return -1;
    probe->holder = text_printable((*error)->message);
    g_clear_error(error);
    return 0;
}

static int look_inside_device(Host *host, Probe *probe, const char *path, ProbeFlags flags, GError **error)
{
    if ((flags & PROBE_USE) && usage_check_device(host, path, error) < 0) {
        probe->stack = (*error)->code == EBUSY ? stack_read(host, probe->devno, NULL) : NULL;
        return note_holder(probe, error);
    }
    if (!(flags & PROBE_CONTENT))
        return 0;
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot open %s", probe->device);
    probe->fingerprint = content_fingerprint(fd, error);
    if (!probe->fingerprint)
        return -1;
    if (content_test_blank(fd, &probe->found, &probe->signature, error) < 0) {
        g_prefix_error(error, "%s: ", probe->device);
        return -1;
    }
    /* The device was identified before it was opened, and its number may have passed to another since. */
    g_autoptr(BlockDevice) opened = block_device_of_descriptor(fd, error);
    g_autoptr(Identity) after = opened ? identity_of_device(opened, error) : NULL;

    if (after && !identity_equal(after, probe->identity))
        return dw_fail(error, ESTALE, "%s changed while it was being read", probe->device);
    return after ? 0 : -1;
}

/* `path` leads to the node itself, wherever the entry's link points by now. */
static ProbeKind probe_device(Host *host, Probe *probe, const char *path, ProbeFlags flags, GError **error)
{
    g_autoptr(BlockDevice) device = block_device_new(probe->devno, error);

    if (!device)
        return (*error)->code == ENXIO ? PROBE_DANGLING : PROBE_FAILED;
    probe->device = g_strdup(device->node);
    probe->size = device->size;
    if (device->size == 0) {
        dw_fail(error, ENXIO, "%s has size 0", device->node);
        return PROBE_DANGLING;
    }
    if (device->partition && device->size <= EXTENDED_PARTITION_BYTES) {
        dw_fail(error, ENOTSUP, "%s is an extended partition, or too small to use", device->node);
        return PROBE_UNSUPPORTED;
    }
    if (stamp_add_device(&probe->stamp, device))
        probe->stamp.kind = STAMP_DEVICE;
    probe->identity = identity_of_device(device, error);
    if (!probe->identity)
        return (*error)->code == ENXIO ? PROBE_DANGLING : PROBE_FAILED;
    describe_disk(probe, device, flags);
    probe->traits = traits_read(device);
    if (block_device_is_lun(device, &probe->lun, error) < 0)
        return PROBE_FAILED;
    if ((flags & PROBE_USE) && !(probe->counters = content_counters(device, error)))
        return PROBE_FAILED;
    if (look_inside_device(host, probe, path, flags, error) == 0)
        return PROBE_DEVICE;
    if (probe->health.failing)
        g_prefix_error(error, "%s: ", probe->health.failing);
    return PROBE_FAILED;
}

static int look_inside_directory(Host *host, Probe *probe, int fd, const OpenMount *opened, ProbeFlags flags,
                                 GError **error)
{
    bool has_files = false;
    struct stat st;

    if (fstat(fd, &st) < 0)
        return dw_fail_errno(error, errno, "cannot inspect %s", opened->mount->target);
    if ((flags & PROBE_USE) && usage_check_mount(host, opened->mounts, opened->mount, st.st_dev, error) < 0)
        return note_holder(probe, error);
    if (!(flags & PROBE_CONTENT))
        return 0;
    probe->fingerprint = content_fingerprint_directory(fd, &has_files, error);
    probe->signature = has_files ? g_strdup("files") : NULL;
    probe->found = has_files ? g_strdup("it holds files") : NULL;
    probe->root = probe->fingerprint ? root_describe(fd, error) : NULL;
    return probe->root ? 0 : -1;
}

static ProbeKind probe_directory(Host *host, Probe *probe, const char *path, ProbeFlags flags, GError **error)
{
    OpenMount opened;
    dw_autoclose int fd = host_open_mount(host, path, &opened, error);
    g_autoptr(BlockDevice) device = NULL;
    struct statvfs fs;

    if (fd < 0)
        return (*error)->code == ENOENT    ? PROBE_ABSENT
               : (*error)->code == EINVAL  ? PROBE_UNMOUNTED
               : (*error)->code == ENOTSUP ? PROBE_UNSUPPORTED
                                           : PROBE_FAILED;
    const Mount *mount = opened.mount;

    if (stamp_add_mount(&probe->stamp, &opened))
        probe->stamp.kind = STAMP_DIRECTORY;
    if (fstatvfs(fd, &fs) < 0) {
        dw_fail_errno(error, errno, "cannot open %s", path);
        return PROBE_FAILED;
    }
    probe->device = text_printable(mount->source);
    probe->size = (uint64_t)fs.f_blocks * fs.f_frsize;
    if (host_check_tree(host, opened.mounts, mount, error) == 0)
        probe->identity = identity_of_mount(fd, mount, &device, error);
    if (!probe->identity)
        return (*error)->code == ENOTSUP ? PROBE_UNSUPPORTED : PROBE_FAILED;
    if (probe->size == 0) {
        dw_fail(error, ENOTSUP, "the %s filesystem on %s has no size", mount->type, path);
        return PROBE_UNSUPPORTED;
    }
    probe->devno = device ? device->devno : mount->devno;
    if (device)
        describe_disk(probe, device, flags);
    if (fs.f_flag & ST_RDONLY)
        probe->health.read_only = true;
    return look_inside_directory(host, probe, fd, &opened, flags, error) < 0 ? PROBE_FAILED : PROBE_DIRECTORY;
}

static ProbeKind probe_path(Host *host, Probe *probe, const char *path, ProbeFlags flags, GError **error)
{
    struct stat st;

    if (lstat(path, &st) < 0) {
        dw_fail_errno(error, errno, "cannot look at %s", path);
        return (*error)->code == ENOENT || (*error)->code == ENOTDIR ? PROBE_ABSENT : PROBE_FAILED;
    }
    if (S_ISDIR(st.st_mode))
        return probe_directory(host, probe, path, flags, error);
    /* O_PATH pins the node without opening what is behind it. */
    dw_autoclose int node = open(path, O_PATH | O_CLOEXEC);

    if (node < 0 || fstat(node, &st) < 0) {
        int cause = errno;
        g_autofree char *target = g_file_read_link(path, NULL);

        dw_fail_errno(error, cause, "cannot follow %s to %s", path, target ? target : "a device");
        return cause == ENOENT || cause == ENOTDIR || cause == ELOOP ? PROBE_DANGLING : PROBE_FAILED;
    }
    if (S_ISDIR(st.st_mode)) {
        dw_fail(error, EINVAL, "%s is a link to a directory; mount or bind-mount it there instead", path);
        return PROBE_UNMOUNTED;
    }
    if (!S_ISBLK(st.st_mode)) {
        dw_fail(error, ENOTSUP, "%s is neither a block device nor a mount point", path);
        return PROBE_UNSUPPORTED;
    }
    g_autofree char *pinned = descriptor_link(node);

    probe->devno = st.st_rdev;
    return probe_device(host, probe, pinned, flags, error);
}

/* As if the directory were mounted somewhere. NULL if that cannot be told. */
static Identity *identify_tree(Host *host, const char *path)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autofree char *resolved = descriptor_path(fd, NULL);
    const Mounts *mounts = resolved ? host_mounts(host, NULL) : NULL;
    const Mount *mount = mounts ? mounts_get(mounts, mount_id_of(fd, NULL)) : NULL;

    if (!mount || !path_within(resolved, mount->target))
        return NULL;
    g_autoptr(BlockDevice) device = NULL;
    g_autofree char *root = g_build_filename(mount->root, resolved + strlen(mount->target), NULL);
    Mount tree = *mount;

    tree.root = root;
    return identity_of_mount(fd, &tree, &device, NULL);
}

/* Whether every finding that is likely to change would change the kernel's tables too. */
static StampKind stamp_kind(const Probe *probe, ProbeFlags flags)
{
    if (probe->kind < PROBE_UNSUPPORTED)
        return stamp_shows_no_volume(&probe->stamp) && !probe->tree ? STAMP_NO_VOLUME : STAMP_NONE;
    if (probe->problem || probe->holder || probe->health.read_only || probe->health.failing)
        return STAMP_NONE;
    if (probe->kind == PROBE_DIRECTORY)
        return probe->stamp.kind;
    /* Other hosts write to a LUN unseen. */
    bool uncounted = (flags & PROBE_CONTENT) && (probe->lun || !content_is_counted(probe->fingerprint));

    return uncounted ? STAMP_NONE : probe->stamp.kind;
}

Probe *probe_entry(Host *host, const char *path, ProbeFlags flags)
{
    Probe *probe = g_new0(Probe, 1);
    g_autoptr(GError) error = NULL;

    stamp_begin(&probe->stamp, path, flags & (PROBE_USE | PROBE_CONTENT));
    probe->kind = probe_path(host, probe, path, flags, &error);
    if (probe->kind == PROBE_UNMOUNTED && (flags & PROBE_TREE))
        probe->tree = identify_tree(host, path);
    if (error) {
        probe->problem = text_printable(error->message);
        g_clear_pointer(&probe->identity, identity_unref);
        g_clear_pointer(&probe->signature, g_free);
        g_clear_pointer(&probe->found, g_free);
        g_clear_pointer(&probe->fingerprint, g_free);
    }
    probe->stamp.kind = stamp_kind(probe, flags);
    return probe;
}

void probe_free(Probe *probe)
{
    if (!probe)
        return;
    g_free(probe->problem);
    identity_unref(probe->identity);
    g_free(probe->device);
    g_free(probe->model);
    g_free(probe->holder);
    stack_unref(probe->stack);
    g_free(probe->counters);
    g_free(probe->signature);
    g_free(probe->found);
    json_object_put(probe->root);
    identity_unref(probe->tree);
    g_free(probe->fingerprint);
    g_free(probe);
}
