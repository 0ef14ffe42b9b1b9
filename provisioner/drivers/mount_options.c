#include "provisioner/drivers/mount_options.h"

#include <libmount.h>
#include <string.h>

#define OPERATIONS (MS_BIND | MS_MOVE | MS_REMOUNT | MS_SHARED | MS_SLAVE | MS_PRIVATE | MS_UNBINDABLE)

int mount_options_parse(const char *const *words, MountOptions *ret_options, GError **error)
{
    g_autofree char *text = g_strjoinv(",", (char **)words);
    unsigned long flags = 0;
    unsigned quotes = 0;
    g_autofree char *data = NULL;

    if (strlen(text) > MAX_OPTIONS_BYTES)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the mount options are over %d bytes",
                         MAX_OPTIONS_BYTES);
    /* libmount would drop what follows an open quote, a backslash or a value with no name, `ro` included. */
    for (const char *c = text; *c; c++)
        quotes += *c == '"';
    if (quotes % 2 || strchr(text, '\\') || *text == '=' || strstr(text, ",="))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the mount options have a stray quote, backslash or equals sign");
    if (mnt_optstr_get_flags(text, &flags, mnt_get_builtin_optmap(MNT_LINUX_MAP)) < 0 || flags & OPERATIONS ||
        strstr(text, "X-mount.subdir") || mnt_optstr_get_option(text, "move", NULL, NULL) == 0)
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the mount options must not ask for bind, move, remount, a subdirectory or a propagation");
    if (mnt_split_optstr(text, NULL, NULL, &data, 0, 0) < 0)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the mount options cannot be parsed");
    ret_options->flags = flags;
    (void)g_strlcpy(ret_options->data, data ?: "", sizeof(ret_options->data));
    return 0;
}
