#include "cleaner/survivors.h"

#include "lib/base/text.h"

#include <sys/resource.h>

#define TAG_BITS 60 /* and the one above them is set */

/* The tags that a process was seen with at the first look, or may have been left with since. A tag is only
 * inherited or given by a wipe, so no other can turn up. */
static GHashTable *suspects;
static bool looked;
G_LOCK_DEFINE_STATIC(suspects);

typedef struct {
    pid_t pid;
    uint64_t tag;
} TaggedProcess;

uint64_t survivors_tag_of(const Identity *identity)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identity->id, -1);

    hash[TAG_BITS / 4] = '\0';
    return g_ascii_strtoull(hash, NULL, 16) | UINT64_C(1) << TAG_BITS;
}

void survivors_take_tag(uint64_t tag)
{
    /* The hard limit is the default, unless an admin has lowered it. */
    (void)setrlimit(RLIMIT_LOCKS, &(struct rlimit){ tag, RLIM_INFINITY });
}

static GArray *list_tagged(void)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

    if (!processes)
        return NULL;
    GArray *found = g_array_new(FALSE, FALSE, sizeof(TaggedProcess));

    for (const char *name; (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        struct rlimit limit;

        if (pid > 0 && prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 && limit.rlim_cur >> TAG_BITS == 1)
            g_array_append_vals(found, &(TaggedProcess){ pid, limit.rlim_cur }, 1);
    }
    return found;
}

GArray *survivors_list(uint64_t tag)
{
    g_autoptr(GArray) tagged = list_tagged();
    GArray *pids = tagged ? g_array_new(FALSE, FALSE, sizeof(pid_t)) : NULL;

    for (guint i = 0; tagged && i < tagged->len; i++)
        if (g_array_index(tagged, TaggedProcess, i).tag == tag)
            g_array_append_val(pids, g_array_index(tagged, TaggedProcess, i).pid);
    return pids;
}

static void add_suspect(uint64_t tag)
{
    suspects = suspects ?: g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    (void)g_hash_table_add(suspects, g_memdup2(&tag, sizeof(tag)));
}

void survivors_suspect(const Identity *identity)
{
    G_LOCK(suspects);
    add_suspect(survivors_tag_of(identity));
    G_UNLOCK(suspects);
}

static bool is_suspect(uint64_t tag)
{
    G_LOCK(suspects);
    g_autoptr(GArray) tagged = looked ? NULL : list_tagged();

    for (guint i = 0; tagged && i < tagged->len; i++)
        add_suspect(g_array_index(tagged, TaggedProcess, i).tag);
    looked = looked || tagged;
    bool suspect = !looked || (suspects && g_hash_table_contains(suspects, &tag));

    G_UNLOCK(suspects);
    return suspect;
}

char *process_field(pid_t pid, const char *file, const char *key)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, file);
    g_autofree char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, NULL))
        return NULL;
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++)
        if (g_str_has_prefix(*line, key))
            return g_strdup(g_strstrip(*line + strlen(key)));
    return NULL;
}

int survivors_refuse(const Identity *identity, GError **error)
{
    uint64_t tag = survivors_tag_of(identity);

    if (!is_suspect(tag))
        return 0;
    g_autoptr(GArray) pids = survivors_list(tag);

    if (!pids)
        return dw_fail(error, EIO, "cannot look in /proc for the processes of an earlier wipe");
    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        g_autofree char *state = process_field(pid, "status", "State:");
        g_autofree char *threads = process_field(pid, "status", "Threads:");
        g_autofree char *name = process_field(pid, "status", "Name:");

        /* A process shows as a zombie once its first thread has ended. */
        if (!state || !threads || !name || (*state == 'Z' && text_equal(threads, "1")))
            continue;
        g_autofree char *printable = text_printable(name);

        return dw_fail(error, EALREADY, "process %d (%s) of an earlier wipe %s", pid, printable,
                       *state == 'D' ? "still waits for the disk" : "is still running");
    }
    return 0;
}

void survivors_note(Probe *probe)
{
    g_autoptr(GError) error = NULL;

    /* guard: survivor-is-a-user */
    if (probe->identity && !probe->holder && survivors_refuse(probe->identity, &error) < 0) {
        probe->holder = g_strdup(error->message);
        /* Its end leaves no trace in the kernel's tables. */
        probe->stamp.kind = STAMP_NONE;
    }
}
