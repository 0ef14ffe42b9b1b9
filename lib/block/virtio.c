#include "lib/block/virtio.h"

#include "lib/base/text.h"

#include <string.h>
#include <sys/stat.h>

#define PATIENCE G_TIME_SPAN_SECOND
#define LINK_PREFIX "virtio-"
/* Neither udev nor an id spells these in another way. */
#define PLAIN G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-."

/* A serial lasts as long as its attribute's inode. */
typedef struct {
    ino_t inode; /* 0 until it has been read */
    char *serial;
    gint64 asked_at; /* 0 unless a thread waits for it */
} Memory;

static GMutex lock;
static GCond answered;
static GHashTable *memories; /* by the disk's name; none is ever freed */

/* 0 if the disk has no such attribute. */
static ino_t inode_of(const char *dir)
{
    g_autofree char *path = g_strconcat(dir, "/serial", NULL);
    struct stat st;

    return stat(path, &st) == 0 ? st.st_ino : 0;
}

/* Needs the lock. */
static Memory *memory_of(const char *dir)
{
    g_autofree char *name = g_strconcat(sysfs_root(), strrchr(dir, '/'), NULL);

    memories = memories ?: g_hash_table_new(g_str_hash, g_str_equal);
    Memory *memory = g_hash_table_lookup(memories, name);

    if (!memory)
        g_hash_table_insert(memories, g_steal_pointer(&name), memory = g_new0(Memory, 1));
    return memory;
}

int virtio_read_serial(const char *dir, char **ret_serial, GError **error)
{
    ino_t inode = inode_of(dir);

    if (sysfs_text(dir, "serial", ret_serial, error) < 0)
        return -1;
    if (!inode)
        return 0;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    Memory *memory = memory_of(dir);

    memory->inode = inode;
    text_set(&memory->serial, *ret_serial);
    return 0;
}

static void *ask(void *data)
{
    g_autofree char *dir = data;
    g_autofree char *serial = NULL;

    (void)virtio_read_serial(dir, &serial, NULL);
    g_mutex_lock(&lock);
    memory_of(dir)->asked_at = 0;
    g_cond_broadcast(&answered);
    g_mutex_unlock(&lock);
    return NULL;
}

/* One thread at most waits for a disk, and nobody waits for it past its first second. */
static bool remember(const char *dir, ino_t inode, bool may_ask, char **ret_serial)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    Memory *memory = memory_of(dir);

    if (may_ask && memory->inode != inode && !memory->asked_at) {
        memory->asked_at = g_get_monotonic_time();
        g_thread_unref(g_thread_new("serial", ask, g_strdup(dir)));
    }
    for (bool patient = may_ask; patient && memory->asked_at;)
        patient = g_cond_wait_until(&answered, &lock, memory->asked_at + PATIENCE);
    if (memory->inode == inode)
        *ret_serial = g_strdup(memory->serial);
    return memory->inode == inode;
}

/* A path in /dev or /run, which lie beside sysfs. */
static char *beside_sysfs(const char *path)
{
    g_autofree char *top = g_path_get_dirname(sysfs_root());

    return g_build_filename(top, path, NULL);
}

/* udev asked the disk when it came. NULL if it has no link, as one of two twins has not. */
static char *serial_by_link(const char *dir)
{
    g_autofree char *links = beside_sysfs("dev/disk/by-id");
    g_autofree char *node = g_strconcat("../..", strrchr(dir, '/'), NULL);
    g_autoptr(GDir) listing = g_dir_open(links, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *link = g_build_filename(links, name, NULL);
        g_autofree char *target = g_str_has_prefix(name, LINK_PREFIX) ? g_file_read_link(link, NULL) : NULL;

        if (text_equal(target, node))
            return g_strdup(name + strlen(LINK_PREFIX));
    }
    return NULL;
}

/* The rules that set ID_PATH are those that would have set ID_SERIAL. */
static bool udev_found_none(const char *dir)
{
    g_autofree char *devno = sysfs_label(dir, "dev");
    g_autofree char *name = g_strconcat("run/udev/data/b", devno, NULL);
    g_autofree char *path = beside_sysfs(name);
    g_autofree char *record = NULL;

    return g_file_get_contents(path, &record, NULL, NULL) && strstr(record, "E:ID_PATH=") &&
           !strstr(record, "E:ID_SERIAL=");
}

int virtio_recall_serial(const char *dir, const char *sought, char **ret_serial, GError **error)
{
    ino_t inode = inode_of(dir);

    if (!inode)
        return sysfs_text(dir, "serial", ret_serial, error);
    if (remember(dir, inode, false, ret_serial))
        return 0;
    /* This comes before asking, because no process can exit while a thread of it waits for a disk. */
    g_autofree char *linked = sought[strspn(sought, PLAIN)] ? NULL : serial_by_link(dir);

    /* udev writes the padding of a serial as underscores. */
    if (linked && !text_equal(g_strstrip(g_strdelimit(linked, "_", ' ')), sought)) {
        *ret_serial = g_steal_pointer(&linked);
        return 0;
    }
    if (remember(dir, inode, true, ret_serial))
        return 0;
    if (!udev_found_none(dir))
        return dw_fail(error, EIO, "the disk at %s does not say its serial", dir);
    *ret_serial = NULL;
    return 0;
}

bool virtio_is_silent(const char *dir)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    return memory_of(dir)->asked_at != 0;
}
