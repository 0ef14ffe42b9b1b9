#include "lib/block/disk_table.h"

#include "lib/base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* Columns of a device's "stat", which follow its name in /proc/diskstats. */
enum {
    STAT_SECTORS_WRITTEN = 6,
    STAT_SECTORS_DISCARDED = 13
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

typedef struct DiskRow DiskRow;
struct DiskRow {
    uint64_t devno;
    const char *name;
    DiskRow *disk; /* the row itself unless it is a partition */
    DiskState state;
    bool used, partition_used;
    bool has_condition;
};

struct DiskTable {
    char *partitions; /* holds the names */
    DiskRow *rows;
    GHashTable *by_devno;
    GHashTable *by_name;
    bool has_use;
};

/* 0 at the end of the line. strtoull() would take as long as the kernel does to print the lists. */
static uint64_t next_number(char **text)
{
    uint64_t number = 0;

    while (**text == ' ')
        ++*text;
    for (; **text >= '0' && **text <= '9'; ++*text)
        number = number * 10 + (uint64_t)(**text - '0');
    return number;
}

static dev_t next_devno(char **text)
{
    unsigned major = next_number(text);

    *text += **text == ':';
    return makedev(major, next_number(text));
}

static void parse_counters(char *text, DiskState *state)
{
    for (int column = 0; column <= STAT_SECTORS_DISCARDED; column++) {
        uint64_t number = next_number(&text);

        if (column == STAT_SECTORS_WRITTEN)
            state->written = number;
        if (column == STAT_SECTORS_DISCARDED)
            state->discarded = number;
    }
}

/* No list has this, and no event tells of it. */
static uint64_t condition_of(const char *disk_name)
{
    if (loop_is_name(disk_name))
        return 0;
    g_autofree char *dir = g_strconcat(sysfs_root(), "/block/", disk_name, NULL);
    g_autofree char *state = sysfs_label(dir, "device/state");

    return state ? g_str_hash(state) : 0;
}

bool disk_state_read(const BlockDevice *device, DiskState *ret_state)
{
    g_autofree char *link =
        g_strdup_printf("%s/dev/block/%u:%u", sysfs_root(), major(device->devno), minor(device->devno));
    DiskState state = { .kibibytes = device->size / 1024 };
    struct stat st;

    if (lstat(link, &st) < 0 ||
        (loop_is(device) && loop_attachment(AT_FDCWD, device->disk_dir, &state.attachment) < 0))
        return false;
    g_autofree char *counters = sysfs_label(device->dir, "stat");

    if (!counters)
        return false;
    state.instance = st.st_ino;
    state.condition = condition_of(strrchr(device->disk_dir, '/') + 1);
    parse_counters(counters, &state);
    *ret_state = state;
    return true;
}

static DiskRow *row_of(const DiskTable *table, uint64_t devno)
{
    return g_hash_table_lookup(table->by_devno, &devno);
}

/* The kernel's rule: sda has sda1, and nvme0n1 has nvme0n1p1. */
static bool names_partition_of(const char *name, const char *disk)
{
    size_t length = strlen(disk);

    if (strncmp(name, disk, length) != 0)
        return false;
    if (g_ascii_isdigit(disk[length - 1]) && name[length++] != 'p')
        return false;
    return name[length] && !name[length + strspn(name + length, "0123456789")];
}

/* Lines of "MAJOR MINOR KIBIBYTES NAME", with each disk before its partitions. */
static void add_rows(DiskTable *table)
{
    size_t lines = 1;
    DiskRow *disk = NULL;

    for (const char *end = table->partitions; (end = strchr(end, '\n')); end++)
        lines++;
    DiskRow *row = table->rows = g_new0(DiskRow, lines);

    for (char *rest = table->partitions, *line; (line = strsep(&rest, "\n"));) {
        row->devno = next_devno(&line);
        row->state.kibibytes = next_number(&line);
        if (!row->devno || line[0] != ' ' || !line[1])
            continue;
        row->name = g_strdelimit(line + 1, "/", '!');
        row->disk = disk = disk && names_partition_of(row->name, disk->name) ? disk : row;
        g_hash_table_replace(table->by_devno, &row->devno, row);
        row++;
    }
}

DiskTable *disk_table_read(const LoopTable *loops)
{
    DiskTable *table = g_new0(DiskTable, 1);
    g_autofree char *links = g_strconcat(sysfs_root(), "/dev/block", NULL);
    g_autoptr(DIR) listing = opendir(links);

    table->by_devno = g_hash_table_new(g_int64_hash, g_int64_equal);
    table->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    if (!listing || !loops || !g_file_get_contents("/proc/partitions", &table->partitions, NULL, NULL))
        return table;
    add_rows(table);
    for (struct dirent *entry; (entry = readdir(listing));) {
        char *name = entry->d_name;
        DiskRow *row = row_of(table, next_devno(&name));

        if (row)
            row->state.instance = entry->d_ino;
    }
    const GArray *all = loop_table_all(loops);

    for (guint i = 0; i < all->len; i++) {
        const Loop *loop = &g_array_index(all, Loop, i);
        DiskRow *row = row_of(table, loop->devno);

        /* One that is on a device depends on that device too, and so is left without its attachment. */
        if (row && !loop->backing)
            row->state.attachment = loop->attachment;
    }
    return table;
}

static void mark_used(DiskRow *row)
{
    if (row)
        row->used = row->disk->partition_used = true;
}

static DiskRow *row_named(DiskTable *table, const char *name)
{
    if (g_hash_table_size(table->by_name) == 0)
        for (DiskRow *row = table->rows; row->name; row++)
            g_hash_table_replace(table->by_name, (char *)row->name, row);
    return g_hash_table_lookup(table->by_name, name);
}

GHashTable *disk_counters_read(void)
{
    g_autofree char *text = NULL;
    GHashTable *counters = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);

    (void)g_file_get_contents("/proc/diskstats", &text, NULL, NULL);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        DiskCounters row = { .devno = next_devno(&line) };
        DiskState state = { 0 };

        if (!*line)
            continue;
        parse_counters(strchrnul(line + 1, ' '), &state);
        row.written = state.written;
        row.discarded = state.discarded;
        g_hash_table_add(counters, g_memdup2(&row, sizeof(row)));
    }
    return counters;
}

static void add_counters(DiskTable *table)
{
    g_autoptr(GHashTable) all = disk_counters_read();

    for (DiskRow *row = table->rows; row->name; row++) {
        const DiskCounters *counters = g_hash_table_lookup(all, &row->devno);

        /* A device that has left the list must not pass for one that was never written to. */
        row->state.written = counters ? counters->written : G_MAXUINT64;
        row->state.discarded = counters ? counters->discarded : 0;
    }
}

/* Stacked devices are few where disks are many, so the search starts from them. */
static bool add_stacked(DiskTable *table)
{
    g_autofree char *virtual = g_strconcat(sysfs_root(), "/devices/virtual/block", NULL);

    for (const DiskRow *row = table->rows; row->name; row++) {
        if (row->disk != row || loop_is_name(row->name))
            continue;
        g_autofree char *path = g_strconcat(virtual, "/", row->name, "/slaves", NULL);
        g_autoptr(DIR) slaves = opendir(path);

        if (!slaves && errno != ENOENT)
            return false;
        for (const struct dirent *entry; slaves && (entry = readdir(slaves));)
            if (entry->d_name[0] != '.')
                mark_used(row_named(table, entry->d_name));
    }
    return true;
}

static bool is_never(const Loop *loop G_GNUC_UNUSED, const void *unused G_GNUC_UNUSED)
{
    return false;
}

static bool add_loops(DiskTable *table, LoopTable *loops)
{
    const GArray *all = loop_table_all(loops);
    g_autoptr(GPtrArray) silent = loop_table_select(loops, is_never, NULL, NULL);

    for (guint i = 0; i < all->len; i++)
        if (g_array_index(all, Loop, i).backing)
            mark_used(row_of(table, g_array_index(all, Loop, i).backing));
    for (guint i = 0; silent && i < silent->len; i++) {
        const Loop *loop = silent->pdata[i];

        if (loop->unknown_device)
            return false;
        mark_used(row_of(table, loop->backing));
    }
    return silent != NULL;
}

void disk_table_add_use(DiskTable *table, LoopTable *loops, const Mounts *mounts)
{
    if (table->has_use || !table->rows)
        return;
    table->has_use = true;
    add_counters(table);
    bool known = mounts && add_stacked(table) && add_loops(table, loops);

    for (DiskRow *row = table->rows; !known && row->name; row++)
        mark_used(row);
    for (guint i = 0; known && i < mounts->all->len; i++) {
        const Mount *mount = mounts->all->pdata[i];

        mark_used(row_of(table, mount->devno));
        if (text_equal(mount->type, "btrfs") && g_str_has_prefix(mount->source, "/dev/"))
            mark_used(row_named(table, mount->source + strlen("/dev/")));
    }
}

void disk_table_free(DiskTable *table)
{
    if (!table)
        return;
    g_hash_table_unref(table->by_devno);
    g_hash_table_unref(table->by_name);
    g_free(table->rows);
    g_free(table->partitions);
    g_free(table);
}

bool disk_table_get(DiskTable *table, dev_t devno, DiskState *ret_state, bool *ret_used)
{
    const DiskRow *row = row_of(table, devno);

    if (!row)
        return false;
    if (!row->disk->has_condition)
        row->disk->state.condition = condition_of(row->disk->name);
    row->disk->has_condition = true;
    *ret_state = row->state;
    ret_state->condition = row->disk->state.condition;
    ret_state->attachment = row->disk->state.attachment;
    *ret_used = row->used || row->disk->used || row->partition_used;
    return true;
}
