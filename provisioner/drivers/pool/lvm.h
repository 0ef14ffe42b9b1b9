/* The host's lvm. It is shown only the devices that are named, so it never meets a tenant's volume group, nor
 * a disk of another pool that hangs. These block. */
#pragma once

#include "provisioner/drivers/pool/report.h"

/* A command line under construction: an array of new strings that ends with NULL. */
#define lvm_command(...) lvm_add(g_ptr_array_new_null_terminated(16, g_free, TRUE), __VA_ARGS__)
#define lvm_add(command, ...) lvm_add_words((command), (const char *const[]){ __VA_ARGS__, NULL })
GPtrArray *lvm_add_words(GPtrArray *command, const char *const *words);
void lvm_add_format(GPtrArray *command, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Adds `option` for each of the tags that `except`, which may be NULL, lacks. Fails if one is too long. */
int lvm_add_tags(GPtrArray *command, const char *option, char **tags, char **except, GError **error);

/* `devices` is a list with commas. The error quotes what lvm printed. */
int lvm_run(const char *devices, const GPtrArray *command, GError **error);
/* An array of the Groups on those devices. With none, nothing is run. */
GPtrArray *lvm_report(const char *devices, GError **error);

/* Fails unless the host has an lvm that is recent enough. */
int lvm_check(GError **error);
