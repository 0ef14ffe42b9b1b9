/* The listening socket. */
#include "lib/net/grpc_connection.h"

#include <glib-unix.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* How long accepting rests when there are too many connections, or no descriptors. */
#define PAUSE_MS 50

struct GrpcServer {
    struct sockaddr_un address;
    struct stat file;
    int fd;
    guint source; /* the watch, or the timer that brings it back */
    GQueue connections;
    GrpcHandler *handler;
    void *data;
};

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int remove_stale(const struct sockaddr_un *address, GError **error)
{
    const char *path = address->sun_path;
    struct stat file;

    if (lstat(path, &file) < 0)
        return errno == ENOENT ? 0 : dw_fail_errno(error, errno, "cannot listen on %s", path);
    if (!S_ISSOCK(file.st_mode))
        return dw_fail(error, EEXIST, "cannot listen on %s: it exists, and is not a socket", path);
    dw_autoclose int fd = new_socket();

    if (fd < 0)
        return dw_fail_errno(error, errno, "cannot listen on %s", path);
    if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno == EAGAIN)
        return dw_fail(error, EADDRINUSE, "cannot listen on %s: another process serves it", path);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return dw_fail_errno(error, errno, "cannot replace %s", path);
    return 0;
}

static gboolean resume(void *data);

static gboolean on_client(int listener, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    GrpcServer *server = data;

    if (server->connections.length < GRPC_MAX_CONNECTIONS) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0)
            grpc_connection_open(fd, &server->connections, server->handler, server->data);
        if (fd >= 0 || errno == EAGAIN)
            return G_SOURCE_CONTINUE;
    }
    server->source = g_timeout_add(PAUSE_MS, resume, server);
    return G_SOURCE_REMOVE;
}

static gboolean resume(void *data)
{
    GrpcServer *server = data;

    server->source = g_unix_fd_add(server->fd, G_IO_IN, on_client, server);
    return G_SOURCE_REMOVE;
}

static int start_listening(GrpcServer *server, const char *path, GError **error)
{
    struct sockaddr_un *address = &server->address;

    if (g_strlcpy(address->sun_path, path, sizeof(address->sun_path)) >= sizeof(address->sun_path))
        return dw_fail(error, ENAMETOOLONG, "cannot listen on %s: a socket's path has at most %zu bytes",
                       path, sizeof(address->sun_path) - 1);
    if (remove_stale(address, error) < 0)
        return -1;
    dw_autoclose int fd = new_socket();

    /* The file takes its mode from the descriptor, so it is never open to others. */
    if (fd < 0 || fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)address, sizeof(*address)) < 0 ||
        listen(fd, SOMAXCONN) < 0 || lstat(path, &server->file) < 0)
        return dw_fail_errno(error, errno, "cannot listen on %s", path);
    server->fd = g_steal_fd(&fd);
    (void)resume(server);
    return 0;
}

GrpcServer *grpc_server_new(const char *path, GrpcHandler *handler, void *data, GError **error)
{
    g_autofree GrpcServer *server = g_new(GrpcServer, 1);

    *server = (GrpcServer){ .address.sun_family = AF_UNIX, .handler = handler, .data = data };
    return start_listening(server, path, error) < 0 ? NULL : g_steal_pointer(&server);
}

/* The open socket keeps its inode, so no other file can have that number. */
bool grpc_server_is_reachable(const GrpcServer *server)
{
    struct stat file;

    return server->fd >= 0 && lstat(server->address.sun_path, &file) == 0 &&
           file.st_dev == server->file.st_dev && file.st_ino == server->file.st_ino;
}

void grpc_server_unlisten(GrpcServer *server)
{
    if (grpc_server_is_reachable(server))
        (void)unlink(server->address.sun_path);
    g_clear_handle_id(&server->source, g_source_remove);
    dw_close(&server->fd);
}

void grpc_server_free(GrpcServer *server)
{
    if (!server)
        return;
    grpc_server_unlisten(server);
    while (server->connections.head)
        grpc_connection_close(server->connections.head->data);
    g_free(server);
}
