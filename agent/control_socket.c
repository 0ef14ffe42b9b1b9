#include "agent/control_socket.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRANSFER_MS 30000 /* for a client to send its request, and again to take the answer */
#define ACCEPT_PAUSE_MS 500
#define UNLINK_MS 1000
#define PATIENCE_SECONDS 120 /* of a client */

struct ControlServer {
    char *dir;
    int dir_fd;
    int fd;
    guint source;
    ControlHandler handler;
    void *data;
    GQueue calls;
};

struct ControlCall {
    ControlServer *server;
    GList link;
    int fd;
    guint watch;
    guint deadline;
    GString *text; /* the request, then the answer */
    size_t sent;
    bool answered;
};

struct sockaddr_un control_address(int dir_fd)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    (void)g_snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" CONTROL_SOCKET_NAME,
                     dir_fd);
    return address;
}

int control_receive(int fd, GString *text, size_t limit)
{
    while (text->len <= limit) {
        char buffer[16384];
        ssize_t count = TEMP_FAILURE_RETRY(recv(fd, buffer, sizeof(buffer), 0));

        /* A server that refuses a request unread leaves a reset behind its answer. */
        if (count == 0 || (count < 0 && errno == ECONNRESET))
            return 0;
        if (count < 0)
            return -1;
        g_string_append_len(text, buffer, count);
    }
    errno = EMSGSIZE;
    return -1;
}

/* Sends `text` from *offset on and moves that along, or fails with errno set. */
static int send_text(int fd, const GString *text, size_t *offset)
{
    while (*offset < text->len) {
        ssize_t count = TEMP_FAILURE_RETRY(send(fd, text->str + *offset, text->len - *offset, MSG_NOSIGNAL));

        if (count < 0)
            return -1;
        *offset += (size_t)count;
    }
    return 0;
}

static void control_call_stop_waiting(ControlCall *call)
{
    g_clear_handle_id(&call->watch, g_source_remove);
    g_clear_handle_id(&call->deadline, g_source_remove);
}

static void control_call_free(void *data)
{
    ControlCall *call = data;

    control_call_stop_waiting(call);
    g_queue_unlink(&call->server->calls, &call->link);
    dw_close(&call->fd);
    (void)g_string_free(call->text, TRUE);
    g_free(call);
}

static void control_call_wait(ControlCall *call, GIOCondition condition, GUnixFDSourceFunc ready)
{
    control_call_stop_waiting(call);
    call->watch = g_unix_fd_add(call->fd, condition, ready, call);
    call->deadline = g_timeout_add_once(TRANSFER_MS, control_call_free, call);
}

static gboolean on_writable(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    ControlCall *call = data;

    if (send_text(fd, call->text, &call->sent) < 0 && errno == EAGAIN)
        return G_SOURCE_CONTINUE;
    control_call_free(call);
    return G_SOURCE_REMOVE;
}

void control_answer(ControlCall *call, json_object *answer, const GError *error)
{
    g_autoptr(json_object) envelope = json_object_new_object();

    if (error) {
        json_set_number(json_child(envelope, "error"), "code", error->domain == DW_ERROR ? error->code : EIO);
        json_set_text(json_child(envelope, "error"), "message", error->message);
    } else {
        json_set(envelope, "answer", answer ? json_object_get(answer) : json_object_new_object());
    }
    call->answered = true;
    g_string_assign(call->text, json_format(envelope));
    if (send_text(call->fd, call->text, &call->sent) < 0 && errno == EAGAIN)
        control_call_wait(call, G_IO_OUT, on_writable);
    else
        control_call_free(call);
}

/* Frees the call at once: an answer this short always fits in the socket's buffer. */
static void control_call_refuse(ControlCall *call, int code, const char *message)
{
    g_autoptr(GError) error = g_error_new_literal(DW_ERROR, code, message);

    control_answer(call, NULL, error);
}

static gboolean on_readable(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    ControlCall *call = data;

    if (control_receive(fd, call->text, CONTROL_MAX_REQUEST_BYTES) < 0) {
        if (errno == EAGAIN)
            return G_SOURCE_CONTINUE;
        control_call_refuse(call, errno,
                            errno == EMSGSIZE ? "the request is too large" : "cannot read the request");
        return G_SOURCE_REMOVE;
    }
    g_autoptr(json_object) request = json_parse(call->text->str, call->text->len, NULL);

    control_call_stop_waiting(call);
    if (json_object_is_type(request, json_type_object))
        call->server->handler(call, request, call->server->data);
    else
        control_call_refuse(call, EBADMSG, "the request is not a JSON object");
    return G_SOURCE_REMOVE;
}

/* An agent that does not run as root can do nothing that its own user could not. */
static bool peer_is_trusted(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static void start_accepting(void *data);

static gboolean on_connection(int listener, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    ControlServer *server = data;
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && errno == EAGAIN)
        return G_SOURCE_CONTINUE;
    if (fd < 0) {
        /* Out of descriptors, the socket stays readable and the loop would spin. */
        log_warning("cannot accept a command: %s", g_strerror(errno));
        server->source = g_timeout_add_once(ACCEPT_PAUSE_MS, start_accepting, server);
        return G_SOURCE_REMOVE;
    }
    ControlCall *call = g_new(ControlCall, 1);

    *call = (ControlCall){ .server = server, .link.data = call, .fd = fd, .text = g_string_new(NULL) };
    g_queue_push_tail_link(&server->calls, &call->link);
    if (!peer_is_trusted(fd))
        control_call_refuse(call, EACCES, "only root may talk to the agent");
    else if (server->calls.length > CONTROL_MAX_CALLS)
        control_call_refuse(call, EBUSY, "the agent is busy with too many commands; try again");
    else
        control_call_wait(call, G_IO_IN, on_readable);
    return G_SOURCE_CONTINUE;
}

static void start_accepting(void *data)
{
    ControlServer *server = data;

    server->source = g_unix_fd_add(server->fd, G_IO_IN, on_connection, server);
}

/* Sets errno on failure, to ETIMEDOUT if the directory hangs. */
static int open_dir(const char *dir, KnockKind kind)
{
    if (knock(dir, kind, KNOCK_BRIEF_MS))
        return open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    errno = ETIMEDOUT;
    return -1;
}

/* Sets errno on failure. */
static int listen_in(int dir_fd)
{
    struct sockaddr_un address = control_address(dir_fd);
    dw_autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || (unlinkat(dir_fd, CONTROL_SOCKET_NAME, 0) < 0 && errno != ENOENT))
        return -1;
    /* bind() gives the file the socket's own mode, so it is never open to others, whatever the umask. */
    if (fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, CONTROL_MAX_CALLS) < 0)
        return -1;
    return g_steal_fd(&fd);
}

ControlServer *control_server_new(const char *dir, ControlHandler handler, void *data, GError **error)
{
    dw_autoclose int dir_fd = open_dir(dir, KNOCK_WRITE);
    int fd = dir_fd < 0 ? -1 : listen_in(dir_fd);

    if (fd < 0) {
        dw_fail_errno(error, errno, "cannot listen on %s/" CONTROL_SOCKET_NAME, dir);
        return NULL;
    }
    ControlServer *server = g_new(ControlServer, 1);

    *server = (ControlServer){ g_strdup(dir), g_steal_fd(&dir_fd), fd, .handler = handler, .data = data };
    start_accepting(server);
    return server;
}

void control_server_free(ControlServer *server)
{
    if (!server)
        return;
    for (ControlCall *call; (call = g_queue_peek_head(&server->calls));) {
        if (call->answered)
            control_call_free(call);
        else
            control_call_refuse(call, ECANCELED, "the agent stopped before it could answer");
    }
    g_source_remove(server->source);
    /* A socket that stays refuses callers, and the next agent replaces it. */
    if (knock(server->dir, KNOCK_WRITE, UNLINK_MS))
        (void)unlinkat(server->dir_fd, CONTROL_SOCKET_NAME, 0);
    g_free(server->dir);
    dw_close(&server->fd);
    dw_close(&server->dir_fd);
    g_free(server);
}

/* Sets errno on failure. */
static int connect_in(const char *dir)
{
    static const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    dw_autoclose int dir_fd = open_dir(dir, KNOCK_READ);

    if (dir_fd < 0)
        return -1;
    struct sockaddr_un address = control_address(dir_fd);
    dw_autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return g_steal_fd(&fd);
}

static int find_agent(const char *const *dirs, GError **error)
{
    g_autoptr(GString) tried = g_string_new(NULL);
    const char *blind_dir = NULL; /* the first in which we could not look */
    int blind_errno = 0;
    guint count = dirs ? g_strv_length((char **)dirs) : 0;

    for (guint i = 0; i <= count; i++) {
        const char *dir = i < count ? dirs[i] : RUNTIME_DIR;
        int fd = connect_in(dir);

        if (fd >= 0)
            return fd;
        if (!blind_dir && errno != ENOENT && errno != ENOTDIR && errno != ECONNREFUSED) {
            blind_dir = dir;
            blind_errno = errno;
        }
        g_string_append_printf(tried, "%s%s", i ? ", " : "", dir);
    }
    if (blind_errno == EACCES && geteuid() != 0)
        return dw_fail(error, EACCES, "only root may talk to the agent: no access to %s", blind_dir);
    if (blind_dir)
        return dw_fail_errno(error, blind_errno, "cannot reach the agent in %s", blind_dir);
    return dw_fail(error, ENOTCONN, "no agent is running: none listens in %s", tried->str);
}

json_object *control_ask(const char *const *dirs, json_object *request, GError **error)
{
    g_autoptr(GString) text = g_string_new(json_format(request));
    g_autoptr(GString) reply = g_string_new(NULL);
    dw_autoclose int fd = find_agent(dirs, error);
    size_t sent = 0;

    if (fd < 0)
        return NULL;
    /* If this fails because the agent has refused us, its reason is waiting to be read. */
    (void)send_text(fd, text, &sent);
    (void)shutdown(fd, SHUT_WR);
    if (control_receive(fd, reply, CONTROL_MAX_ANSWER_BYTES) < 0) {
        if (errno == EAGAIN)
            dw_fail(error, ETIMEDOUT, "the agent gave no answer in %d seconds; it may still act on this",
                    PATIENCE_SECONDS);
        else
            dw_fail_errno(error, errno, "cannot read the agent's answer");
        return NULL;
    }
    g_autoptr(json_object) envelope = json_parse(reply->str, reply->len, NULL);
    const char *message = json_text(envelope, "error", "message");
    int code = (int)json_number(envelope, "error", "code");

    if (json_at(envelope, "answer"))
        return json_object_get(json_at(envelope, "answer"));
    if (message) /* ENOTCONN is kept for "no agent" */
        dw_fail(error, code == ENOTCONN ? EIO : code, "%s", message);
    else
        dw_fail(error, ECONNRESET, "the agent hung up without a complete answer");
    return NULL;
}
