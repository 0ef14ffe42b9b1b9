#include "cleaner/survivors.h"

#include "lib/base/text.h"

#include <sys/resource.h>

uint64_t survivors_tag_of(const Identity *identity)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identity->id, -1);

    hash[15] = '\0';
    return g_ascii_strtoull(hash, NULL, 16) | UINT64_C(1) << 60;
}

void survivors_take_tag(uint64_t tag)
{
    /* The hard limit is the default, unless an admin has lowered it. */
    (void)setrlimit(RLIMIT_LOCKS, &(struct rlimit){ tag, RLIM_INFINITY });
}

GArray *survivors_list(uint64_t tag)
{
    GArray *found = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        struct rlimit limit;

        if (pid > 0 && prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 && limit.rlim_cur == tag)
            g_array_append_val(found, pid);
    }
    return found;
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
    g_autoptr(GArray) pids = survivors_list(survivors_tag_of(identity));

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
