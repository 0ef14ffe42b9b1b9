/* What the operations of the controller and of a node both take, and demand of it. Each check fails with
 * INVALID_ARGUMENT, and names the field as CSI does. */
#pragma once

#include "provisioner/drivers/volume_ops.h"

/* The numbers are CSI's. */
typedef enum {
    ACCESS_UNKNOWN,
    ACCESS_SINGLE_NODE_WRITER,
    ACCESS_SINGLE_NODE_READER_ONLY,
    ACCESS_MULTI_NODE_READER_ONLY,
    ACCESS_MULTI_NODE_SINGLE_WRITER,
    ACCESS_MULTI_NODE_MULTI_WRITER,
    ACCESS_SINGLE_NODE_SINGLE_WRITER,
    ACCESS_SINGLE_NODE_MULTI_WRITER,
} AccessMode;

typedef struct {
    AccessMode mode;
    bool block, mount;
    const char *fs_type;            /* NULL if none is named */
    const char *const *mount_flags; /* ends with NULL; may be NULL */
} VolumeCapability;

bool access_spans_nodes(AccessMode mode);

static inline const char *csi_optional(const char *text)
{
    return text && *text ? text : NULL;
}

/* Refuses NULL and "". */
int csi_require(const char *field, const char *text, GError **error);
/* It must be there, with one of block and mount, and a mode for a single node. */
int capability_check(const VolumeCapability *capability, GError **error);
/* Neither bound is negative as CSI reads it, and a limit is not below what is required. */
int size_range_check(SizeRange range, GError **error);
/* For an empty Filesystem volume: refuses a type that no node makes, and raises the size to the least that
 * its mkfs takes. A limit below that is OUT_OF_RANGE. */
int create_request_fit_filesystem(CreateRequest *request, GError **error);
int csi_check_driver_name(const char *name, GError **error);
