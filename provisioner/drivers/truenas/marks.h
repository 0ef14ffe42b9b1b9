/* The names that a volume's parts bear, and the marks that make them ours. The marks are a stored format:
 * docs/truenas.md describes it. No I/O. */
#pragma once

#include "provisioner/drivers/truenas/reply.h"

#define RECORD_PROPERTY "diskwarden:volume"

static inline bool is_block_size(uint64_t bytes)
{
    return bytes == 512 || bytes == 1024 || bytes == 2048 || bytes == 4096;
}

/* Kept in the zvol's property, so that a later change of the config cannot orphan or reshape the volume. */
typedef struct {
    ZvolState state;
    char *export_name; /* of the extent and the target */
    unsigned block_size;
} ZvolRecord;

char *zvol_record_format(const ZvolRecord *record, const char *dataset);
/* A record names its dataset, so one that came by inheritance, a clone, a copy or a rename is NOT_OURS. */
int zvol_record_parse(const char *text, const char *dataset, ZvolRecord *ret_record, GError **error);

/* `prefix` and 32 hex digits that stand for the text. */
char *name_hashed(const char *prefix, const char *text);

/* For the extent's comment and the target's alias, which must be short and unique. */
char *mark_for(const char *dataset);

/* Lower-case prefix, name and suffix. */
char *export_name_for(const TruenasConfig *config, const char *name);
int check_export_name(const char *export_name, GError **error);
/* Checks only what a zvol's name needs, for volumes that were made under another prefix. */
int check_zvol_name(const TruenasConfig *config, const char *name, GError **error);
