#include "provisioner/local/file_watch.h"

#include "lib/base/error.h"

#include <glib-unix.h>
#include <sys/inotify.h>
#include <unistd.h>

#define EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MOVED_FROM)

struct FileWatch {
    int fd;
    guint source;
    void (*changed)(int id, void *data);
    void *data;
};

static gboolean on_readable(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    const FileWatch *watch = data;
    _Alignas(struct inotify_event) char buffer[4096];
    ssize_t length = read(fd, buffer, sizeof(buffer));

    for (ssize_t offset = 0; offset < length;) {
        const struct inotify_event *event = (const void *)(buffer + offset);

        if (event->mask & (EVENTS | IN_Q_OVERFLOW))
            watch->changed(event->wd, watch->data);
        offset += (ssize_t)(sizeof(*event) + event->len);
    }
    return G_SOURCE_CONTINUE;
}

FileWatch *file_watch_new(void (*changed)(int id, void *data), void *data)
{
    FileWatch *watch = g_new(FileWatch, 1);

    *watch = (FileWatch){ inotify_init1(IN_NONBLOCK | IN_CLOEXEC), 0, changed, data };
    if (watch->fd >= 0)
        watch->source = g_unix_fd_add(watch->fd, G_IO_IN, on_readable, watch);
    return watch;
}

void file_watch_free(FileWatch *watch)
{
    if (!watch)
        return;
    g_clear_handle_id(&watch->source, g_source_remove);
    dw_close(&watch->fd);
    g_free(watch);
}

int file_watch_add(const FileWatch *watch, const char *path)
{
    return inotify_add_watch(watch->fd, path,
                             EVENTS | IN_ONESHOT | IN_ONLYDIR | IN_DONT_FOLLOW | IN_MASK_ADD);
}
