#include "agent/triggers.h"

#include "lib/base/log.h"
#include "lib/base/work.h"

#include <glib-unix.h>
#include <libmount/libmount.h>
#include <libudev.h>
#include <sys/inotify.h>
#include <unistd.h>

#define ENTRY_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE_SELF | IN_MOVE_SELF)
#define DEVICE_EVENTS_PER_TURN 64 /* so that a storm leaves room for the rest of the loop */
#define DEVICE_BUFFER_BYTES (1 << 20)
#define WATCH_DEADLINE_MS 1000

typedef struct {
    Triggers *triggers;
    struct udev_monitor *monitor;
} DeviceMonitor;

/* Each WatchWork has a reference. */
struct Triggers {
    TriggerHandlers handlers;
    void *data;
    int inotify_fd;
    /* For each directory, the id of its watch, a negative errno, or 0 before the first try has ended. Two
     * paths to one directory share an id. */
    GHashTable *watches;
    GHashTable *adding; /* the directories for which a WatchWork is out; NULL once freed */
    struct udev *udev;
    /* The kernel's events need no udev daemon, but come before its links exist; udev's own come after. */
    DeviceMonitor from_kernel, from_udev;
    struct libmnt_monitor *mounts;
    GSList *sources; /* their ids */
};

static void log_missing(const char *what, int errnum)
{
    log_warning("cannot watch %s, so changes wait for the periodic scan: %s", what, g_strerror(errnum));
}

static void report_entry(Triggers *triggers, const struct inotify_event *event)
{
    /* A handler may call triggers_watch(), which replaces the table. */
    g_autoptr(GHashTable) watches = g_hash_table_ref(triggers->watches);
    GHashTableIter iter;
    void *directory, *id;

    /* This only follows the event that said why the watch ended, or our own removal of it. */
    if (event->mask & IN_IGNORED)
        return;
    g_hash_table_iter_init(&iter, watches);
    while (g_hash_table_iter_next(&iter, &directory, &id))
        if ((event->mask & IN_Q_OVERFLOW) || event->wd == GPOINTER_TO_INT(id))
            triggers->handlers.entry(directory, event->len ? event->name : NULL, triggers->data);
}

static gboolean on_inotify(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    _Alignas(struct inotify_event) char buffer[4096];
    ssize_t length = read(fd, buffer, sizeof(buffer));

    for (ssize_t offset = 0; offset < length;) {
        const struct inotify_event *event = (const void *)(buffer + offset);

        report_entry(data, event);
        offset += (ssize_t)(sizeof(*event) + event->len);
    }
    return G_SOURCE_CONTINUE;
}

static gboolean on_uevent(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    const DeviceMonitor *devices = data;
    const Triggers *triggers = devices->triggers;

    for (int i = 0; i < DEVICE_EVENTS_PER_TURN; i++) {
        struct udev_device *device = udev_monitor_receive_device(devices->monitor);

        if (!device) {
            if (errno == ENOBUFS)
                triggers->handlers.device(0, triggers->data);
            break;
        }
        dev_t devno = udev_device_get_devnum(device);

        (void)udev_device_unref(device);
        if (devno != 0) /* a hidden path of a multipath NVMe disk has none */
            triggers->handlers.device(devno, triggers->data);
    }
    return G_SOURCE_CONTINUE;
}

static gboolean on_mounts(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    const Triggers *triggers = data;

    (void)mnt_monitor_event_cleanup(triggers->mounts);
    triggers->handlers.mounts(triggers->data);
    return G_SOURCE_CONTINUE;
}

/* Returns the descriptor or a negative errno, as the libraries do. */
static int open_monitor(Triggers *triggers, DeviceMonitor *devices, const char *name)
{
    *devices = (DeviceMonitor){ triggers, udev_monitor_new_from_netlink(triggers->udev, name) };
    if (!devices->monitor)
        return -errno;
    (void)udev_monitor_set_receive_buffer_size(devices->monitor, DEVICE_BUFFER_BYTES);
    int result = udev_monitor_filter_add_match_subsystem_devtype(devices->monitor, "block", NULL);

    if (result < 0 || (result = udev_monitor_enable_receiving(devices->monitor)) < 0)
        return result;
    return udev_monitor_get_fd(devices->monitor);
}

/* `fd` may be a negative errno. */
static void follow(Triggers *triggers, const char *what, int fd, GUnixFDSourceFunc ready, void *data)
{
    if (fd < 0)
        log_missing(what, -fd);
    else
        triggers->sources = g_slist_prepend(
            triggers->sources, GUINT_TO_POINTER(g_unix_fd_add(fd, G_IO_IN | G_IO_ERR, ready, data)));
}

Triggers *triggers_new(const TriggerHandlers *handlers, void *data)
{
    Triggers *triggers = g_rc_box_new0(Triggers);

    triggers->handlers = *handlers;
    triggers->data = data;
    triggers->watches = g_hash_table_new(NULL, NULL);
    triggers->adding = g_hash_table_new(g_str_hash, g_str_equal);
    triggers->udev = udev_new();
    triggers->mounts = mnt_new_monitor();
    triggers->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    follow(triggers, "directories with inotify", triggers->inotify_fd < 0 ? -errno : triggers->inotify_fd,
           on_inotify, triggers);
    follow(triggers, "kernel events", open_monitor(triggers, &triggers->from_kernel, "kernel"), on_uevent,
           &triggers->from_kernel);
    follow(triggers, "udev events", open_monitor(triggers, &triggers->from_udev, "udev"), on_uevent,
           &triggers->from_udev);
    int result = mnt_monitor_enable_kernel(triggers->mounts, true);

    follow(triggers, "the mount table", result < 0 ? result : mnt_monitor_get_fd(triggers->mounts), on_mounts,
           triggers);
    return triggers;
}

static void close_inotify(void *triggers)
{
    dw_close(&((Triggers *)triggers)->inotify_fd);
}

void triggers_free(Triggers *triggers)
{
    if (!triggers)
        return;
    for (GSList *link = triggers->sources; link; link = link->next)
        g_source_remove(GPOINTER_TO_UINT(link->data));
    g_slist_free(triggers->sources);
    g_clear_pointer(&triggers->adding, g_hash_table_unref);
    g_hash_table_unref(triggers->watches);
    (void)udev_monitor_unref(triggers->from_kernel.monitor);
    (void)udev_monitor_unref(triggers->from_udev.monitor);
    (void)udev_unref(triggers->udev);
    mnt_unref_monitor(triggers->mounts);
    g_rc_box_release_full(triggers, close_inotify);
}

static gboolean has_id(void *directory G_GNUC_UNUSED, void *id, void *wanted)
{
    return id == wanted;
}

static void drop_if_unused(Triggers *triggers, void *id)
{
    if (GPOINTER_TO_INT(id) > 0 && !g_hash_table_find(triggers->watches, has_id, id))
        (void)inotify_rm_watch(triggers->inotify_fd, GPOINTER_TO_INT(id));
}

/* Adding a watch looks the path up, which may hang. */
typedef struct {
    Triggers *triggers;
    char *directory;
    int id;
} WatchWork;

static void add_watch(void *data)
{
    WatchWork *work = data;

    /* A directory that is watched already keeps its id. Without IN_MASK_ADD the kernel clears its mask for a
     * moment, and an event in that moment is lost. */
    work->id = inotify_add_watch(work->triggers->inotify_fd, work->directory,
                                 ENTRY_EVENTS | IN_ONLYDIR | IN_MASK_ADD);
    work->id = work->id < 0 ? -errno : work->id;
}

static void take_watch(Triggers *triggers, const char *directory, int id)
{
    void *before = GINT_TO_POINTER(id);
    bool wanted = g_hash_table_lookup_extended(triggers->watches, directory, NULL, &before);

    g_hash_table_remove(triggers->adding, directory);
    if (wanted)
        g_hash_table_insert(triggers->watches, g_strdup(directory), GINT_TO_POINTER(id));
    drop_if_unused(triggers, wanted ? before : GINT_TO_POINTER(id));
    if (!wanted || GPOINTER_TO_INT(before) == id)
        return;
    /* Nothing has told of what came before the watch. The scan reports a missing directory. */
    if (id > 0)
        triggers->handlers.entry(directory, NULL, triggers->data);
    else if (id != -ENOENT)
        log_missing(directory, -id);
}

static void on_watch_added(void *data)
{
    g_autofree WatchWork *work = data;

    if (work->triggers->adding)
        take_watch(work->triggers, work->directory, work->id);
    g_rc_box_release_full(work->triggers, close_inotify);
    g_free(work->directory);
}

void triggers_watch(Triggers *triggers, const char *const *directories)
{
    static const WorkType type = { add_watch, on_watch_added, .deadline_ms = WATCH_DEADLINE_MS,
                                   .expendable = true };

    if (triggers->inotify_fd < 0)
        return;
    g_autoptr(GHashTable) previous = triggers->watches;
    GHashTableIter iter;
    void *id;

    triggers->watches = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (; *directories; directories++) {
        g_hash_table_insert(triggers->watches, g_strdup(*directories),
                            g_hash_table_lookup(previous, *directories));
        if (g_hash_table_contains(triggers->adding, *directories))
            continue;
        WatchWork *work = g_new(WatchWork, 1);

        *work = (WatchWork){ g_rc_box_acquire(triggers), g_strdup(*directories) };
        g_hash_table_add(triggers->adding, work->directory);
        work_start(&type, work);
    }
    for (g_hash_table_iter_init(&iter, previous); g_hash_table_iter_next(&iter, NULL, &id);)
        drop_if_unused(triggers, id);
}
