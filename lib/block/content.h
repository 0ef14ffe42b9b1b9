/* What a device holds. All of these read it and may block. */
#pragma once

#include "lib/block/sysfs.h"

/* Each member may be NULL, and all are if libblkid read the device without error and found nothing. */
typedef struct {
    char *signature; /* a phrase such as "an ext4 filesystem" or "a gpt partition table" */
    char *type;      /* "ext4", "crypto_LUKS"; NULL for a mere partition table or several signatures */
    char *uuid;
    char *label;
} Content;

int content_identify(int fd, Content *ret_content, GError **error);
void content_clear(Content *content);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Content, content_clear)

/* The one test of whether a device is blank, for links, selectors and LUNs. It is if it has no signature, and
 * its first and last MiB and samples between them are all zeroes, or all ones as erased flash may be. Sets
 * *ret_found to NULL if so, and otherwise to a sentence such as "it holds an ext4 filesystem".
 * *ret_signature, if wanted, is as in a Content. */
int content_test_blank(int fd, char **ret_found, char **ret_signature, GError **error);

typedef enum {
    MATCH_CHANGED, /* also if either is NULL or malformed */
    MATCH_RESIZED, /* nothing shows a write, but the earlier one does not speak for the device as it is */
    MATCH_SAME,
} ContentMatch;

/* Compares two fingerprints, the earlier first. */
ContentMatch content_compare(const char *before, const char *now);
/* The size that a device had when its fingerprint was taken, or 0 for anything else. */
uint64_t content_size(const char *fingerprint);

/* Whether it has the kernel's count of writes, which not every device keeps. It may be NULL. */
bool content_is_counted(const char *fingerprint);

/* The fingerprint of an open block device. */
char *content_fingerprint(int fd, GError **error);

/* The kernel's count of writes to a device, which it takes no read of the device to learn, and whether that
 * shows a write since a fingerprint. Either argument of the second may be NULL. */
char *content_counters(const BlockDevice *device, GError **error);
bool content_was_written(const char *fingerprint, const char *counters);

/* The fingerprint of an open directory. An empty lost+found does not count as a file. */
char *content_fingerprint_directory(int fd, bool *ret_has_files, GError **error);
