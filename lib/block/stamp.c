#include "lib/block/stamp.h"

#include "lib/block/usage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* Asks no server, in case a filesystem has been mounted there. */
static int look(const char *path, int flags, struct statx *st)
{
    return statx(AT_FDCWD, path, flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT,
                 STATX_TYPE | STATX_INO | STATX_CTIME, st);
}

static EntryState entry_state(const char *path)
{
    struct statx st;

    if (look(path, AT_SYMLINK_NOFOLLOW, &st) < 0)
        return (EntryState){ .error = errno };
    EntryState state = {
        .filesystem = makedev(st.stx_dev_major, st.stx_dev_minor),
        .inode = st.stx_ino,
        .plain_directory =
            S_ISDIR(st.stx_mode) && (st.stx_attributes_mask & ~st.stx_attributes & STATX_ATTR_MOUNT_ROOT),
    };

    if (S_ISLNK(st.stx_mode)) {
        state.link_changed = (uint64_t)st.stx_ctime.tv_sec * 1000000000 + st.stx_ctime.tv_nsec;
        state.link_error = look(path, 0, &st) < 0 ? errno : 0;
    }
    return state;
}

void stamp_begin(Stamp *stamp, const char *path, bool use)
{
    *stamp = (Stamp){ .use = use, .entry = entry_state(path) };
}

bool stamp_shows_no_volume(const Stamp *stamp)
{
    return stamp->entry.error == ENOENT || stamp->entry.link_error == ENOENT || stamp->entry.plain_directory;
}

bool stamp_add_device(Stamp *stamp, const BlockDevice *device)
{
    stamp->devno = device->devno;
    return disk_state_read(device, &stamp->disk);
}

static uint64_t superblock_of(const Stamp *stamp)
{
    char path[PATH_MAX];
    struct stat st;

    if (!*stamp->superblock_dir)
        return 0;
    g_snprintf(path, sizeof(path), "%s/fs/%s", sysfs_root(), stamp->superblock_dir);
    return stat(path, &st) == 0 ? st.st_ino : 0;
}

/* A disk that is unmounted, formatted and mounted again can have the very same line in the mount table.
 * Before Linux 6.8, all that tells is the directory that most filesystems make in sysfs for each superblock.
 */
bool stamp_add_mount(Stamp *stamp, const OpenMount *opened)
{
    const Mount *mount = opened->mount;
    g_autoptr(BlockDevice) device = major(mount->devno) ? block_device_new(mount->devno, NULL) : NULL;

    stamp->mount_id = mount->id;
    stamp->unique_mount_id = opened->unique_id;
    stamp->mounts = mounts_digest(opened->mounts, mount);
    if (!device)
        return !major(mount->devno);
    g_snprintf(stamp->superblock_dir, sizeof(stamp->superblock_dir), "%s%s",
               g_str_has_prefix(mount->type, "ext") ? "ext4" : mount->type, strrchr(device->dir, '/'));
    stamp->superblock = superblock_of(stamp);
    return stamp_add_device(stamp, device);
}

static bool disk_is_current(Host *host, const Stamp *stamp, bool use)
{
    const DiskState *then = &stamp->disk;
    DiskState now;
    bool used;

    if (!host_disk(host, stamp->devno, use, &now, &used) || now.instance != then->instance ||
        now.attachment != then->attachment || now.condition != then->condition ||
        now.kibibytes != then->kibibytes)
        return false;
    return !use || (!used && now.written == then->written && now.discarded == then->discarded);
}

static bool device_is_current(Host *host, const char *path, const Stamp *stamp)
{
    struct statx st;

    return look(path, 0, &st) == 0 && S_ISBLK(st.stx_mode) &&
           makedev(st.stx_rdev_major, st.stx_rdev_minor) == stamp->devno &&
           disk_is_current(host, stamp, stamp->use);
}

static bool directory_is_current(Host *host, const Stamp *stamp)
{
    const Mounts *mounts = host_mounts(host, NULL);
    const Mount *mount = mounts ? mounts_get(mounts, stamp->mount_id) : NULL;

    if (!mount || mounts_digest(mounts, mount) != stamp->mounts)
        return false;
    int exists = mount_exists(stamp->unique_mount_id);

    if (exists == 0 || (exists < 0 && superblock_of(stamp) != stamp->superblock))
        return false;
    return (!stamp->devno || disk_is_current(host, stamp, false)) &&
           host_check_tree(host, mounts, mount, NULL) == 0 &&
           (!stamp->use || usage_check_mount(host, mounts, mount, stamp->entry.filesystem, NULL) == 0);
}

bool stamp_is_current(Host *host, const char *path, const Stamp *stamp)
{
    if (stamp->kind == STAMP_NO_VOLUME) {
        EntryState now = entry_state(path);

        return memcmp(&now, &stamp->entry, sizeof(now)) == 0;
    }
    if (stamp->kind == STAMP_DEVICE)
        return device_is_current(host, path, stamp);
    return stamp->kind == STAMP_DIRECTORY && directory_is_current(host, stamp);
}

bool stamp_is_unwritten(GHashTable *counters, const Stamp *stamp)
{
    if (stamp->kind != STAMP_DEVICE || !stamp->use)
        return stamp->kind != STAMP_NONE;
    const DiskCounters *now = g_hash_table_lookup(counters, &(uint64_t){ stamp->devno });

    return now && now->written == stamp->disk.written && now->discarded == stamp->disk.discarded;
}
