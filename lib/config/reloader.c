/* Half a file is often valid YAML, and may lack just the namePattern or the exclusion that keeps us off a
 * disk. So a change is taken only when no writer has a file open, and two reads in a row agree. */
#include "lib/config/reloader.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"

#include <glib-unix.h>
#include <sys/inotify.h>
#include <unistd.h>

#define SETTLE_MS 250
#define READ_DEADLINE_MS 10000
#define WATCHED_EVENTS (IN_MODIFY | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF)

struct Reloader {
    ReloaderOptions options; /* `load` is NULL once freed, while a read still holds a reference */
    char *name;              /* the path, if there is one */

    int inotify_fd;
    guint inotify_source;
    /* Both hold "WATCH/NAME". Without a name, that is the watched file, or all of the watched directory. */
    GHashTable *watched;
    GHashTable *open_files; /* written to and not closed since */

    guint timer;
    bool timer_is_short;
    bool reading;
    bool stale;   /* something happened during that read */
    bool forced;  /* for the next read */
    bool swapped; /* by the kubelet, which is atomic, so the next read needs no second one */

    ConfigSource *loaded; /* without `read`, the files to follow */
    char *handled;        /* the fingerprint last taken or refused */
    char *candidate;      /* another one, seen by the last read */
    bool wait_logged;
};

typedef struct {
    Reloader *reloader;
    bool forced, swapped;
    ConfigSource *source;
    GError *error;
    char *fingerprint; /* of the source, or else of the error */
    GPtrArray *watches;
} ConfigRead;

static void reloader_clear(void *data)
{
    Reloader *reloader = data;

    dw_close(&reloader->inotify_fd);
    g_hash_table_unref(reloader->watched);
    g_hash_table_unref(reloader->open_files);
    config_source_unref(reloader->loaded);
    g_free(reloader->name);
    g_free(reloader->handled);
    g_free(reloader->candidate);
}

static void watch_path(int fd, const char *path, GPtrArray *watches)
{
    g_autofree char *clean = g_canonicalize_filename(path, NULL);
    g_autofree char *parent = g_path_get_dirname(clean);

    g_ptr_array_add(
        watches, g_strdup_printf("%d%s", inotify_add_watch(fd, parent, WATCHED_EVENTS), strrchr(clean, '/')));
    g_ptr_array_add(watches, g_strdup_printf("%d/", inotify_add_watch(fd, path, WATCHED_EVENTS)));
}

/* For each read, since a file or its directory may have been replaced. The period covers for a watch that
 * fails. A device or directory that was named by mistake is left out: it may have a writer for ever. */
static GPtrArray *add_watches(const Reloader *reloader, const ConfigSource *source)
{
    GPtrArray *watches = g_ptr_array_new_with_free_func(g_free);

    if (reloader->options.read)
        watch_path(reloader->inotify_fd, reloader->name, watches);
    for (guint i = 0; source && !source->is_directory && i < source->files->len; i++) {
        const char *path = ((const ConfigFile *)source->files->pdata[i])->path;

        if (g_file_test(path, G_FILE_TEST_IS_REGULAR) || !g_file_test(path, G_FILE_TEST_EXISTS))
            watch_path(reloader->inotify_fd, path, watches);
    }
    return watches;
}

static gboolean is_unwatched(void *file, void *value G_GNUC_UNUSED, void *watched)
{
    g_autofree char *whole = g_strndup(file, strcspn(file, "/") + 1);

    return !g_hash_table_contains(watched, file) && !g_hash_table_contains(watched, whole);
}

/* With `complete`, these are all that matter: the writer of a file that is no longer named holds nothing up.
 */
static void keep_watches(Reloader *reloader, GPtrArray *watches, bool complete)
{
    if (complete)
        g_hash_table_remove_all(reloader->watched);
    while (watches->len > 0)
        g_hash_table_add(reloader->watched, g_ptr_array_steal_index_fast(watches, 0));
    g_ptr_array_unref(watches);
    if (complete)
        g_hash_table_foreach_remove(reloader->open_files, is_unwatched, reloader->watched);
}

static void set_loaded(Reloader *reloader, ConfigSource *source)
{
    config_source_unref(reloader->loaded);
    reloader->loaded = reloader->options.read ? NULL : config_source_ref(source);
    g_free(reloader->handled);
    reloader->handled = config_source_digest(source);
    keep_watches(reloader, add_watches(reloader, source), true);
}

static void note_event(Reloader *reloader, const struct inotify_event *event)
{
    const char *name = event->len ? event->name : "";
    g_autofree char *whole = g_strdup_printf("%d/", event->wd);
    g_autofree char *file = g_strconcat(whole, name, NULL);
    bool is_swap = text_equal(name, CONFIGMAP_LINK);

    if (event->mask & IN_Q_OVERFLOW)
        g_hash_table_remove_all(reloader->open_files);
    else if (!is_swap && !g_hash_table_contains(reloader->watched, file) &&
             (!g_hash_table_contains(reloader->watched, whole) || config_source_ignores(name)))
        return;
    reloader->stale = true;
    reloader->swapped |= is_swap && (event->mask & IN_MOVED_TO) && !reloader->options.read;
    if (event->mask & IN_IGNORED)
        g_hash_table_remove(reloader->watched, whole);
    if (event->mask & IN_MODIFY)
        g_hash_table_add(reloader->open_files, g_steal_pointer(&file));
    else
        g_hash_table_remove(reloader->open_files, file);
}

static void drain_events(Reloader *reloader)
{
    char buffer[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
    ssize_t length;

    while ((length = read(reloader->inotify_fd, buffer, sizeof(buffer))) > 0)
        for (const char *at = buffer; at < buffer + length;) {
            const struct inotify_event *event = (const void *)at;

            note_event(reloader, event);
            at += sizeof(*event) + event->len;
        }
}

static void start_read(Reloader *reloader);

static gboolean on_timer(void *data)
{
    Reloader *reloader = data;

    reloader->timer = 0;
    start_read(reloader);
    return G_SOURCE_REMOVE;
}

/* A short timer is never put off, so that a stream of events cannot starve the reads. */
static void schedule(Reloader *reloader, bool soon)
{
    unsigned period_ms = CLAMP(reloader->options.period_usec / 1000, SETTLE_MS, G_MAXINT);

    if (reloader->forced || reloader->swapped) {
        start_read(reloader);
    } else if (!reloader->timer || !reloader->timer_is_short) {
        g_clear_handle_id(&reloader->timer, g_source_remove);
        reloader->timer_is_short = soon;
        reloader->timer = g_timeout_add(soon ? SETTLE_MS : period_ms, on_timer, reloader);
    }
}

/* Returns whether the read is to be acted on. Otherwise it may be the candidate for the next. */
static bool has_settled(Reloader *reloader, const ConfigRead *read)
{
    bool changed = !text_equal(read->fingerprint, reloader->handled);
    bool repeated = read->swapped || text_equal(read->fingerprint, reloader->candidate);
    bool waiting = changed && repeated && g_hash_table_size(reloader->open_files) > 0;
    bool settled = read->forced || (changed && repeated && !waiting && (read->swapped || !reloader->stale));

    if (waiting && !settled && !reloader->wait_logged)
        log_info("%s is being written; it is reloaded when the writer closes it, or on SIGHUP",
                 reloader->name);
    reloader->wait_logged = waiting && !settled;
    (void)text_set(&reloader->candidate, changed && !settled ? read->fingerprint : NULL);
    return settled;
}

static void load(Reloader *reloader, const ConfigRead *read)
{
    const ReloaderOptions *options = &reloader->options;
    g_autoptr(ConfigSource) fresh = options->read ? NULL : config_source_pipes(reloader->loaded);

    (void)text_set(&reloader->handled, read->fingerprint);
    options->load(fresh ?: read->source, read->error, options->data);
    if (fresh)
        set_loaded(reloader, fresh);
}

static void read_run(void *data)
{
    ConfigRead *read = data;
    const Reloader *reloader = read->reloader;

    read->source = reloader->options.read ? reloader->options.read(reloader->name, &read->error)
                                          : config_source_reread(reloader->loaded);
    read->fingerprint = read->error ? g_strdup(read->error->message) : config_source_digest(read->source);
    read->watches = add_watches(reloader, read->source);
}

static void read_done(void *data)
{
    g_autofree ConfigRead *read = data;
    Reloader *reloader = read->reloader;

    keep_watches(reloader, read->watches, read->source != NULL);
    drain_events(reloader);
    if (reloader->options.load && has_settled(reloader, read))
        load(reloader, read);
    reloader->reading = false;
    if (reloader->options.load)
        schedule(reloader, reloader->stale || (reloader->candidate && !reloader->wait_logged));
    config_source_unref(read->source);
    g_clear_error(&read->error);
    g_free(read->fingerprint);
    g_rc_box_release_full(reloader, reloader_clear);
}

static void read_late(void *data)
{
    log_warning("reading %s hangs; the previous configuration stays", ((ConfigRead *)data)->reloader->name);
}

static void start_read(Reloader *reloader)
{
    static const WorkType type = { read_run, read_done, read_late, READ_DEADLINE_MS };
    ConfigRead *read = g_new(ConfigRead, 1);

    *read = (ConfigRead){ g_rc_box_acquire(reloader), reloader->forced, reloader->swapped };
    g_clear_handle_id(&reloader->timer, g_source_remove);
    reloader->reading = true;
    reloader->stale = reloader->forced = reloader->swapped = false;
    if (reloader->options.read) {
        work_start(&type, read);
    } else {
        read_run(read);
        read_done(read);
    }
}

static gboolean on_events(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    Reloader *reloader = data;

    drain_events(reloader);
    if (reloader->stale && !reloader->reading)
        schedule(reloader, true);
    return G_SOURCE_CONTINUE;
}

Reloader *reloader_new(const ReloaderOptions *options, ConfigSource *loaded)
{
    Reloader *reloader = g_rc_box_new0(Reloader);

    reloader->options = *options;
    reloader->name = g_strdup(options->path ?: "the configuration");
    reloader->watched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    reloader->open_files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    reloader->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (reloader->inotify_fd < 0)
        log_warning("cannot watch %s, so changes wait for the next periodic read: %s", reloader->name,
                    g_strerror(errno));
    else
        reloader->inotify_source =
            g_unix_fd_add_full(options->read ? G_PRIORITY_DEFAULT : G_PRIORITY_HIGH, reloader->inotify_fd,
                               G_IO_IN, on_events, reloader, NULL);
    if (loaded)
        set_loaded(reloader, loaded);
    reloader->forced = !loaded;
    schedule(reloader, false);
    return reloader;
}

void reloader_free(Reloader *reloader)
{
    if (!reloader)
        return;
    g_clear_handle_id(&reloader->timer, g_source_remove);
    g_clear_handle_id(&reloader->inotify_source, g_source_remove);
    reloader->options.load = NULL;
    g_rc_box_release_full(reloader, reloader_clear);
}

void reloader_force(Reloader *reloader)
{
    reloader->forced = true;
    if (!reloader->reading)
        start_read(reloader);
}
