#include "agent/serve/control_wire.h"

#include "provisioner/local/state_dirs.h"

#include <fcntl.h>

#define PATIENCE_SECONDS 120

/* Sets errno on failure. */
static int connect_in(const char *dir)
{
    static const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    dw_autoclose int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);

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

static int exchange(int fd, json_object *request, GString *reply, GError **error)
{
    g_autoptr(GString) text = g_string_new(json_format(request));
    size_t sent = 0;

    /* If this fails because the agent has refused us, its reason is waiting to be read. */
    (void)control_send(fd, text, &sent);
    (void)shutdown(fd, SHUT_WR);
    if (control_receive(fd, reply, CONTROL_MAX_ANSWER_BYTES) == 0)
        return 0;
    if (errno == EAGAIN)
        return dw_fail(error, ETIMEDOUT, "the agent gave no answer in %d seconds; it may still act on this",
                       PATIENCE_SECONDS);
    return dw_fail_errno(error, errno, "cannot read the agent's answer");
}

json_object *control_ask(const char *const *dirs, json_object *request, GError **error)
{
    g_autoptr(GString) reply = g_string_new(NULL);
    dw_autoclose int fd = find_agent(dirs, error);

    if (fd < 0 || exchange(fd, request, reply, error) < 0)
        return NULL;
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
