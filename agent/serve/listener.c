#include "agent/serve/listener.h"

#include "lib/base/units.h"

#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

/* The host, without brackets and possibly empty; *ret_port points into the address. */
static char *split(const char *address, const char **ret_port, GError **error)
{
    const char *colon = strrchr(address, ':');
    size_t length = colon ? (size_t)(colon - address) : 0;
    bool bracketed = length > 2 && address[0] == '[' && address[length - 1] == ']';
    g_autofree char *host = bracketed ? g_strndup(address + 1, length - 2) : g_strndup(address, length);

    if (!colon || strpbrk(host, bracketed ? "[]" : "[]:") || !parse_number(colon + 1, 0, G_MAXUINT16, NULL)) {
        dw_fail(error, EINVAL, "\"%s\" is not an address such as :8080, 127.0.0.1:8080 or [::1]:8080",
                address);
        return NULL;
    }
    *ret_port = colon + 1;
    return g_steal_pointer(&host);
}

int listener_check(const char *address, GError **error)
{
    const char *port;
    g_autofree char *host = split(address, &port, error);

    return host ? 0 : -1;
}

/* Sets errno on failure. */
static int listen_at(const struct addrinfo *where)
{
    static const int on = 1, off = 0;
    dw_autoclose int fd = socket(where->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0)
        return -1;
    if (where->ai_family == AF_INET6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) < 0)
        return -1;
    if (bind(fd, where->ai_addr, where->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return g_steal_fd(&fd);
}

/* The first address of that family, or else the first of all. */
static const struct addrinfo *prefer(const struct addrinfo *list, int family)
{
    for (const struct addrinfo *item = list; item; item = item->ai_next)
        if (item->ai_family == family)
            return item;
    return list;
}

int listener_open(const char *address, GError **error)
{
    const struct addrinfo hints = { .ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    const char *port;
    g_autofree char *host = split(address, &port, error);

    if (!host)
        return -1;
    int status = getaddrinfo(*host ? host : NULL, port, &hints, &found);

    if (status != 0)
        return dw_fail(error, EADDRNOTAVAIL, "cannot listen on %s: %s", address, gai_strerror(status));
    /* The IPv6 wildcard takes both families. For a name such as localhost, clients expect IPv4. */
    int fd = listen_at(prefer(found, *host ? AF_INET : AF_INET6));

    if (fd < 0 && errno == EAFNOSUPPORT)
        fd = listen_at(prefer(found, AF_INET));
    if (fd < 0)
        dw_fail_errno(error, errno, "cannot listen on %s", address);
    freeaddrinfo(found);
    return fd;
}
