#include "provisioner/local/sources/luns/link.h"

#include "lib/base/text.h"
#include "lib/iscsi/paths.h"

#include <unistd.h>

/* What the entry points at, if it is a link of ours. */
static char *read_own(const Attachment *attachment)
{
    g_autofree char *target = g_file_read_link(attachment->path, NULL);

    return target && paths_is_link(target, attachment->naa) ? g_steal_pointer(&target) : NULL;
}

BlockDevice *link_follow(const Attachment *attachment)
{
    g_autofree char *target = read_own(attachment);
    dev_t devno = target ? paths_device_behind(target) : 0;

    return devno ? block_device_new(devno, NULL) : NULL;
}

int link_remove(const Attachment *attachment, GError **error)
{
    g_autofree char *target = read_own(attachment);

    if (target && unlink(attachment->path) < 0)
        return dw_fail_errno(error, errno, "cannot remove the link %s", attachment->path);
    return target != NULL;
}

int link_make(const Attachment *attachment, const char *target, GError **error)
{
    g_autofree char *present = read_own(attachment);

    if (text_equal(present, target))
        return 0;
    if (link_remove(attachment, error) < 0)
        return -1;
    if (symlink(target, attachment->path) == 0)
        return 0;
    if (errno == EEXIST)
        return lun_fail(error, LUN_ERROR_ENTRY_TAKEN,
                        "%s exists and is not a link to this LUN: move it away, or rename the LUN",
                        attachment->host_path);
    return dw_fail_errno(error, errno, "cannot make the link %s", attachment->path);
}
