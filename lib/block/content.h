/* What a device holds. All of these read it and may block. */
#pragma once

#include "lib/base/error.h"

/* Sets *ret_signature to a phrase such as "an ext4 filesystem" or "a gpt partition table", or to NULL if
 * libblkid read the device without error and found nothing. */
int content_signature(int fd, char **ret_signature, GError **error);

/* The same with libblkid's own words. Each member may be NULL. */
typedef struct {
    char *signature;
    char *type; /* "ext4", "crypto_LUKS"; NULL for a mere partition table or several signatures */
    char *uuid;
    char *label;
} Content;

int content_identify(int fd, Content *ret_content, GError **error);
void content_clear(Content *content);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Content, content_clear)

/* Compares two fingerprints from probe_entry(), the earlier first. False if either is NULL or malformed. */
bool content_unchanged(const char *before, const char *now);

/* The fingerprint of an open block device. *ret_zeroes, if wanted, says that its samples held nothing else.
 */
char *content_fingerprint(int fd, bool *ret_zeroes, GError **error);

/* The fingerprint of an open directory. An empty lost+found does not count as a file. */
char *content_fingerprint_directory(int fd, bool *ret_has_files, GError **error);
