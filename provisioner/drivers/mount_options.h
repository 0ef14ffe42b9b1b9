/* Mount options as the kernel takes them. They may be secrets, so no error quotes them. Pure. */
#pragma once

#include "lib/base/grpc_status.h"

#include <sys/mount.h>

/* The kernel cuts longer options short without a word. */
#define MAX_OPTIONS_BYTES 4000

typedef struct {
    unsigned long flags;              /* MS_ */
    char data[MAX_OPTIONS_BYTES + 1]; /* for the filesystem */
} MountOptions;

/* Each word is one or more options as in fstab, and later ones win. Those that only mount(8) knows are
 * dropped. One that asks for another operation, such as `bind`, is INVALID_ARGUMENT. */
int mount_options_parse(const char *const *words, MountOptions *ret_options, GError **error);
