#include "lib/base/error.h"

#include <unistd.h>

G_DEFINE_QUARK(diskwarden_error, dw_error)

int dw_fail_errno(GError **error, int errnum, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error(error, DW_ERROR, errnum, "%s: %s", message, g_strerror(errnum));
    return -1;
}

int dw_fail(GError **error, int errnum, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error_literal(error, DW_ERROR, errnum, message);
    return -1;
}

void dw_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = saved;
}
