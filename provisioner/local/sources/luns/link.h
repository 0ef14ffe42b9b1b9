/* A LUN's entry in the discovery directory. It only ever leads to a link that udev names after the NAA, so
 * after a reboot it reaches that LUN or nothing. All of these block. */
#pragma once

#include "provisioner/local/sources/luns/attachment.h"

/* The device behind the entry, if that is our link and leads anywhere. */
BlockDevice *link_follow(const Attachment *attachment);
/* Replaces nothing but another link to the same LUN. */
int link_make(const Attachment *attachment, const char *target, GError **error);
/* Returns 1 if our link was there. */
int link_remove(const Attachment *attachment, GError **error);
