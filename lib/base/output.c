#include "lib/base/output.h"

#include "lib/base/text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define QUOTED_BYTES 600

int output_open(const char *program, GError **error)
{
    dw_autoclose int fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    /* Only the pages that are written take memory. */
    if (fd < 0 || ftruncate(fd, OUTPUT_MAX_BYTES) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return dw_fail_errno(error, errno, "cannot make a file for the output of %s", program);
    return g_steal_fd(&fd);
}

char *output_beginning(int fd, const char *program, GError **error)
{
    char text[QUOTED_BYTES + 1] = "";

    if (pread(fd, text, QUOTED_BYTES, 0) < 0) {
        dw_fail_errno(error, errno, "cannot read the output of %s", program);
        return NULL;
    }
    return text_printable(g_strstrip(g_strdelimit(text, "\n", ' ')));
}
