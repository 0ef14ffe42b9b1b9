/* What the agent has done for one LUN: its logins and its entry in the discovery directory. It is kept in a
 * file, so that a later run can undo that and no more. */
#pragma once

#include "provisioner/transports/iscsi/iscsi.h"

typedef struct {
    IscsiLun iscsi;
    char *dir; /* the state directory */
    char *class;
    char *path;      /* of the link, as we see it */
    char *host_path; /* and as the host does */
} LunAttachment;

/* Both accept NULL. */
LunAttachment *attachment_copy(const LunAttachment *attachment);
void attachment_free(LunAttachment *attachment);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LunAttachment, attachment_free)

/* The rest blocks. A file that cannot be understood is logged and left out: its sessions then stay. */
GPtrArray *attachments_load(const char *dir, GError **error);
/* Durable, and writes nothing if nothing changed. */
int attachment_save(const LunAttachment *attachment, GError **error);
int attachment_remove(const LunAttachment *attachment, GError **error);

/* The entry only ever leads to a link that udev names after the NAA, so after a reboot it reaches that LUN or
 * nothing. This is the device behind it, if it is such a link and leads anywhere. */
BlockDevice *attachment_device(const char *path, const char *naa);
/* Replaces nothing but another link to the same LUN. */
int attachment_link(const LunAttachment *attachment, const char *target, GError **error);
/* Returns 1 if our link was there. */
int attachment_unlink(const LunAttachment *attachment, GError **error);
