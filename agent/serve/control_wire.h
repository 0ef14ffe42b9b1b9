/* What the two ends of the control socket share. The client sends its request and shuts down its sending
 * side. The server sends {"answer": ...} or {"error": {"code": errno, "message": ...}} and closes. */
#pragma once

#include "agent/serve/control.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Goes by way of the directory's descriptor, because its path may not fit in sun_path. */
static inline struct sockaddr_un control_address(int dir_fd)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    (void)g_snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" CONTROL_SOCKET_NAME,
                     dir_fd);
    return address;
}

/* Appends to `text` up to the end of the message, or fails with errno set: EMSGSIZE past the limit, and
 * EAGAIN if there is more to come. */
static inline int control_receive(int fd, GString *text, size_t limit)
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
static inline int control_send(int fd, const GString *text, size_t *offset)
{
    while (*offset < text->len) {
        ssize_t count = TEMP_FAILURE_RETRY(send(fd, text->str + *offset, text->len - *offset, MSG_NOSIGNAL));

        if (count < 0)
            return -1;
        *offset += (size_t)count;
    }
    return 0;
}
