/* The filesystems that a node makes, checks and grows, and the options that a user may give their programs.
 * Pure, so the controller can refuse what a node would. */
#pragma once

#include "lib/base/grpc_status.h"

#define FS_KINDS "ext2, ext3, ext4, xfs and btrfs"

typedef enum {
    FS_EXT,
    FS_XFS,
    FS_BTRFS,
} FsFamily;

typedef struct {
    const char *name;
    FsFamily family;
    uint64_t least_size; /* that its mkfs is sure to take */
} FsKind;

/* Ends with one that has no name. */
extern const FsKind fs_kinds[];

/* In any letter case, and with space around it. NULL for another type, and for none. */
const FsKind *fs_kind_find(const char *name);
bool fs_is_family(const char *name, FsFamily family);

typedef enum {
    FS_MAKE,  /* mkfs */
    FS_CHECK, /* e2fsck, xfs_repair or `btrfs check` */
} FsProgram;

/* Appends the words, which may be NULL, to `argv` as new strings: one for each option and one for its value.
 * Fails with INVALID_ARGUMENT unless all are known to keep the program to the one device that will follow
 * them, and away from the node's files. No error quotes a value. */
int fs_options_parse(const FsKind *kind, FsProgram program, const char *const *words, GPtrArray *argv,
                     GError **error);
