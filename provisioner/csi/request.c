#include "provisioner/csi/request.h"

#include "provisioner/drivers/fs_kinds.h"

#define MAX_DRIVER_NAME 63

bool access_spans_nodes(AccessMode mode)
{
    return mode >= ACCESS_MULTI_NODE_READER_ONLY && mode <= ACCESS_MULTI_NODE_MULTI_WRITER;
}

int csi_require(const char *field, const char *text, GError **error)
{
    return csi_optional(text) ? 0 : grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s is missing", field);
}

int capability_check(const VolumeCapability *capability, GError **error)
{
    static const char *const multi_node[] = { "READER_ONLY", "SINGLE_WRITER", "MULTI_WRITER" };

    if (!capability)
        return csi_require("volume_capability", NULL, error);
    if (capability->block == capability->mount)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume capability needs one of block and mount");
    if (capability->mode == ACCESS_UNKNOWN || capability->mode > ACCESS_SINGLE_NODE_MULTI_WRITER)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume capability needs a known access mode");
    /* guard: csi-single-node-modes */
    if (access_spans_nodes(capability->mode))
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the access mode MULTI_NODE_%s is not supported: a volume is attached to one node at a "
            "time, so ask for ReadWriteOnce or ReadWriteOncePod",
            multi_node[capability->mode - ACCESS_MULTI_NODE_READER_ONLY]);
    return 0;
}

int size_range_check(SizeRange range, GError **error)
{
    if (range.required > INT64_MAX || range.limit > INT64_MAX)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "capacity_range has a negative size");
    if (range.limit && range.limit < range.required)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "capacity_range has a limit below what it requires");
    return 0;
}

int create_request_fit_filesystem(CreateRequest *request, GError **error)
{
    const FsKind *kind = fs_kind_find(request->fs_type);
    SizeRange *size = &request->size;

    if (request->block || !request->fs_type || request->source_snapshot || request->source_volume)
        return 0;
    if (!kind)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the fsType %.40s is not supported: nodes make " FS_KINDS, request->fs_type);
    if (size->limit && size->limit < kind->least_size)
        return grpc_fail(error, GRPC_OUT_OF_RANGE, "%s needs at least %u MiB, which is over the limit",
                         kind->name, (unsigned)(kind->least_size >> 20));
    /* Without a size the driver takes its own, which is larger. */
    if (size->required)
        size->required = MAX(size->required, kind->least_size);
    return 0;
}

int csi_check_driver_name(const char *name, GError **error)
{
    size_t length = strlen(name);

    if (length > MAX_DRIVER_NAME || !g_ascii_isalnum(name[0]) || !g_ascii_isalnum(name[length - 1]) ||
        strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-") != length)
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "\"%s\" is not a driver name: that has up to %d letters, digits, dots and dashes, and "
            "begins and ends with a letter or digit",
            name, MAX_DRIVER_NAME);
    return 0;
}
