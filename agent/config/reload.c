/* Half a file is often valid YAML, and may lack just the namePattern or the exclusion that keeps us off a
 * disk. So a change is taken only when no writer has a file open, and two reads in a row agree. */
#include "agent/config/reload.h"

#include "agent/config/config.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"

#include <glib-unix.h>
#include <sys/inotify.h>
#include <unistd.h>

#define SETTLE_MS 250
#define READ_DEADLINE_MS 10000
#define WATCHED_EVENTS (IN_MODIFY | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF)

struct ConfigReloader {
    char *path;
    char *parent;
    char *base_name;
    unsigned period_ms;
    ConfigReloaded reloaded; /* NULL once freed, while a read still holds a reference */
    void *data;

    int inotify_fd;
    int parent_watch;
    guint inotify_source;
    GHashTable *open_files; /* names that were written to and not closed since */

    guint timer;
    bool timer_is_short;
    bool reading;
    bool stale;  /* something happened during that read */
    bool forced; /* for the next read */

    ConfigSource *running;
    bool has_classes;
    char *handled;   /* the fingerprint last taken or refused */
    char *candidate; /* another one, seen by the last read */
    bool wait_logged;
};

/* One read, beside the main loop. */
typedef struct {
    ConfigReloader *reloader;
    bool forced;
    int parent_watch;
    ConfigSource *source;
    GError *error;
    char *fingerprint; /* of the source, or else of the error */
} Look;

static void look_clear(Look *look)
{
    config_source_free(look->source);
    g_clear_error(&look->error);
    g_free(look->fingerprint);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Look, look_clear)

static void reloader_clear(void *data)
{
    ConfigReloader *reloader = data;

    dw_close(&reloader->inotify_fd);
    g_hash_table_unref(reloader->open_files);
    config_source_free(reloader->running);
    g_free(reloader->path);
    g_free(reloader->parent);
    g_free(reloader->base_name);
    g_free(reloader->handled);
    g_free(reloader->candidate);
}

static void look_run(void *data)
{
    Look *look = data;
    const ConfigReloader *reloader = look->reloader;

    /* Every time, since either may have been replaced. The period covers for a watch that fails. */
    look->parent_watch = inotify_add_watch(reloader->inotify_fd, reloader->parent, WATCHED_EVENTS);
    (void)inotify_add_watch(reloader->inotify_fd, reloader->path, WATCHED_EVENTS);
    look->source = config_source_read(reloader->path, &look->error);
    look->fingerprint = look->source ? config_source_digest(look->source) : g_strdup(look->error->message);
}

/* A writer that died, or a full disk, leaves an empty file, and that would read as "use the defaults". */
static int check_not_emptied(const ConfigSource *running, const ConfigSource *source, GError **error)
{
    for (guint i = 0; running && !source->is_configmap && i < source->files->len; i++) {
        const ConfigFile *file = source->files->pdata[i];

        for (guint k = 0; g_bytes_get_size(file->content) == 0 && k < running->files->len; k++) {
            const ConfigFile *before = running->files->pdata[k];

            if (text_equal(before->key, file->key) && g_bytes_get_size(before->content) > 0)
                return dw_fail(error, ENODATA, "%s has been emptied%s", file->path,
                               file->key ? "; to get the key's default, remove the file" : "");
        }
    }
    return 0;
}

/* Returns the settings of what was read and makes it the running source, or leaves the cause in the look. */
static Settings *take(ConfigReloader *reloader, Look *look)
{
    g_auto(ConfigReport) report = { 0 };

    (void)text_set(&reloader->handled, look->fingerprint);
    if (!look->source || check_not_emptied(reloader->running, look->source, &look->error) < 0)
        return NULL;
    g_autoptr(Settings) settings = config_parse(look->source, &report, &look->error);

    for (guint i = 0; i < report.warnings->len; i++)
        log_warning("%s", (char *)report.warnings->pdata[i]);
    if (!settings)
        return NULL;
    if (reloader->has_classes && !report.has_class_map) {
        dw_fail(&look->error, ENODATA, "%s: storageClassMap is gone; to drop every class, set it to {}",
                reloader->path);
        return NULL;
    }
    reloader->has_classes = settings->classes->len > 0;
    config_source_free(reloader->running);
    reloader->running = g_steal_pointer(&look->source);
    return g_steal_pointer(&settings);
}

static void reload(ConfigReloader *reloader, Look *look)
{
    g_autoptr(Settings) settings = take(reloader, look);

    if (settings)
        log_info("reloaded the configuration from %s", reloader->path);
    else
        log_error("keeping the previous configuration: %s", look->error->message);
    reloader->reloaded(settings, reloader->data);
}

static void note_event(ConfigReloader *reloader, const struct inotify_event *event)
{
    const char *name = event->len ? event->name : "";
    bool of_parent = event->wd == reloader->parent_watch;

    if (!text_equal(name, CONFIGMAP_LINK) &&
        (of_parent ? !text_equal(name, reloader->base_name) : config_source_ignores(name)))
        return;
    reloader->stale = true;
    if (event->mask & IN_Q_OVERFLOW) {
        g_hash_table_remove_all(reloader->open_files);
        return;
    }
    char *file = g_strdup_printf("%d/%s", event->wd, name);

    if (event->mask & IN_MODIFY) {
        g_hash_table_add(reloader->open_files, file);
    } else {
        g_hash_table_remove(reloader->open_files, file);
        g_free(file);
    }
}

static void drain_events(ConfigReloader *reloader)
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

static void start_look(ConfigReloader *reloader);

static gboolean on_timer(void *data)
{
    ConfigReloader *reloader = data;

    reloader->timer = 0;
    start_look(reloader);
    return G_SOURCE_REMOVE;
}

/* A short timer is never put off, so that a stream of events cannot starve the reads. */
static void schedule(ConfigReloader *reloader, bool soon)
{
    if (reloader->timer && reloader->timer_is_short)
        return;
    g_clear_handle_id(&reloader->timer, g_source_remove);
    reloader->timer_is_short = soon;
    reloader->timer = g_timeout_add(soon ? SETTLE_MS : reloader->period_ms, on_timer, reloader);
}

/* Returns whether the read is to be acted on. Otherwise it may be the candidate for the next. */
static bool has_settled(ConfigReloader *reloader, const Look *look)
{
    bool changed = !text_equal(look->fingerprint, reloader->handled);
    bool repeated = text_equal(look->fingerprint, reloader->candidate);
    bool waiting = changed && repeated && g_hash_table_size(reloader->open_files) > 0;
    bool settled = look->forced || (changed && repeated && !waiting && !reloader->stale);

    if (waiting && !settled && !reloader->wait_logged)
        log_info("%s is being written; it is reloaded when the writer closes it, or on SIGHUP",
                 reloader->path);
    reloader->wait_logged = waiting && !settled;
    (void)text_set(&reloader->candidate, changed && !settled ? look->fingerprint : NULL);
    return settled;
}

static void look_done(void *data)
{
    Look *look = data;
    ConfigReloader *reloader = look->reloader;

    reloader->reading = false;
    if (reloader->reloaded) {
        reloader->parent_watch = look->parent_watch;
        drain_events(reloader);
        bool settled = has_settled(reloader, look);

        if (reloader->forced)
            start_look(reloader);
        else
            schedule(reloader, reloader->stale || (reloader->candidate && !reloader->wait_logged));
        /* Last, because the callback may free the reloader. */
        if (settled)
            reload(reloader, look);
    }
    look_clear(look);
    g_free(look);
    g_rc_box_release_full(reloader, reloader_clear);
}

static void look_late(void *data)
{
    const Look *look = data;

    log_warning("reading %s hangs; the previous configuration stays", look->reloader->path);
}

static void start_look(ConfigReloader *reloader)
{
    static const WorkType type = { look_run, look_done, look_late, READ_DEADLINE_MS };
    Look *look = g_new0(Look, 1);

    look->reloader = g_rc_box_acquire(reloader);
    look->forced = reloader->forced;
    g_clear_handle_id(&reloader->timer, g_source_remove);
    reloader->reading = true;
    reloader->stale = reloader->forced = false;
    work_start(&type, look);
}

static gboolean on_events(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    ConfigReloader *reloader = data;

    drain_events(reloader);
    if (reloader->stale && !reloader->reading)
        schedule(reloader, true);
    return G_SOURCE_CONTINUE;
}

ConfigReloader *config_reloader_new(const char *path, uint64_t period_usec, ConfigReloaded reloaded,
                                    void *data, Settings **ret_settings, GError **error)
{
    ConfigReloader *reloader = g_rc_box_new0(ConfigReloader);
    g_autofree char *clean = g_canonicalize_filename(path, NULL);
    g_auto(Look) look = { reloader };

    reloader->path = g_strdup(path);
    reloader->parent = g_path_get_dirname(clean);
    reloader->base_name = g_path_get_basename(clean);
    reloader->period_ms = CLAMP(period_usec / 1000, SETTLE_MS, G_MAXINT);
    reloader->reloaded = reloaded;
    reloader->data = data;
    reloader->open_files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    reloader->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (reloader->inotify_fd < 0)
        log_warning("cannot watch %s, so changes wait for the next periodic read: %s", path,
                    g_strerror(errno));
    else
        reloader->inotify_source = g_unix_fd_add(reloader->inotify_fd, G_IO_IN, on_events, reloader);
    look_run(&look);
    reloader->parent_watch = look.parent_watch;
    Settings *settings = take(reloader, &look);

    if (!settings) {
        g_propagate_error(error, g_steal_pointer(&look.error));
        config_reloader_free(reloader);
        return NULL;
    }
    schedule(reloader, false);
    *ret_settings = settings;
    return reloader;
}

void config_reloader_free(ConfigReloader *reloader)
{
    if (!reloader)
        return;
    g_clear_handle_id(&reloader->timer, g_source_remove);
    g_clear_handle_id(&reloader->inotify_source, g_source_remove);
    reloader->reloaded = NULL;
    g_rc_box_release_full(reloader, reloader_clear);
}

void config_reloader_force(ConfigReloader *reloader)
{
    reloader->forced = true;
    if (!reloader->reading)
        start_look(reloader);
}
