#include "provisioner/local/sources/selectors/retarget.h"

#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void retarget_free(void *data)
{
    Retarget *retarget = data;

    g_free(retarget->link);
    g_free(retarget->target);
    g_clear_error(&retarget->error);
    g_free(retarget);
}

static bool leads_to(const char *path, const Disk *disk)
{
    struct stat st;

    return stat(path, &st) == 0 && S_ISBLK(st.st_mode) && st.st_rdev == disk->devno;
}

/* The new link is made where no class takes it for an entry. */
static int replace_link(const char *directory, const Retarget *retarget, const Disk *disk, GError **error)
{
    g_autofree char *aside = g_build_filename(directory, STATE_DIR_NAME, NULL);
    g_autofree char *draft = g_build_filename(aside, "link.new", NULL);
    dw_autoclose int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    (void)mkdir(aside, 0700);
    (void)unlink(draft);
    if (!leads_to(retarget->link, disk) || !leads_to(retarget->target, disk))
        return dw_fail(error, ESTALE, "%s no longer leads to %s", retarget->link, disk->node);
    if (fd < 0 || symlink(retarget->target, draft) < 0 || rename(draft, retarget->link) < 0 || fsync(fd) < 0)
        return dw_fail_errno(error, errno, "cannot point %s at %s", retarget->link, retarget->target);
    return 0;
}

/* A link's path -> the Disk that it leads to. */
static GHashTable *index_links(const GPtrArray *disks)
{
    GHashTable *by_link = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i < disks->len; i++) {
        Disk *disk = disks->pdata[i];

        for (guint j = 0; j < disk->links->len; j++)
            g_hash_table_insert(by_link, disk->links->pdata[j], disk);
    }
    return by_link;
}

typedef struct {
    char *path;
    const char *directory;
    const Disk *disk;
    bool due;
} Link;

static void link_clear(void *data)
{
    g_free(((Link *)data)->path);
}

/* The entries of a class that lead to a disk through /dev/disk. */
static void add_links(GArray *links, const VolumeClass *class, GHashTable *by_link)
{
    g_autoptr(GDir) listing = g_dir_open(class->mount_dir, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (!volume_class_matches(class, name))
            continue;
        g_autofree char *path = g_build_filename(class->mount_dir, name, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);
        const Disk *disk = target ? g_hash_table_lookup(by_link, target) : NULL;

        if (!disk)
            continue;
        /* A selector names an entry after its target. */
        bool due = class->device_selectors->len > 0 && strstr(name, strrchr(target, '/') + 1) &&
                   disk_link_can_pass(disk, target);
        Link link = { g_steal_pointer(&path), class->mount_dir, disk, due };

        g_array_append_val(links, link);
    }
}

/* Where two entries lead to one disk, the WWID may have passed to it already. */
static bool has_second_entry(const GArray *links, const Link *link)
{
    for (guint i = 0; i < links->len; i++) {
        const Link *other = &g_array_index(links, Link, i);

        if (other->disk == link->disk && strcmp(other->path, link->path) != 0)
            return true;
    }
    return false;
}

GPtrArray *retarget_entries(const Settings *settings, const GPtrArray *disks)
{
    g_autoptr(GHashTable) by_link = index_links(disks);
    g_autoptr(GArray) links = g_array_new(FALSE, FALSE, sizeof(Link));
    GPtrArray *retargets = g_ptr_array_new_with_free_func(retarget_free);

    g_array_set_clear_func(links, link_clear);
    for (guint i = 0; i < settings->classes->len; i++)
        add_links(links, settings->classes->pdata[i], by_link);
    for (guint i = 0; i < links->len; i++) {
        const Link *link = &g_array_index(links, Link, i);

        if (!link->due || has_second_entry(links, link))
            continue;
        Retarget *retarget = g_new(Retarget, 1);

        *retarget = (Retarget){ g_strdup(link->path), g_strdup(disk_stable_link(link->disk)) };
        (void)replace_link(link->directory, retarget, link->disk, &retarget->error);
        g_ptr_array_add(retargets, retarget);
    }
    return retargets;
}
