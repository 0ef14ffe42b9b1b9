/* What the controller and the node both demand of a request. */
#include "provisioner/csi/service.h"

#include <string.h>

#define MAX_DRIVER_NAME 63

static const char *mode_name(const Csi__V1__VolumeCapability *capability)
{
    Csi__V1__Mode mode = capability->access_mode ? capability->access_mode->mode : CSI__V1__MODE__UNKNOWN;
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(&csi__v1__mode__descriptor, mode);

    return known && mode != CSI__V1__MODE__UNKNOWN ? known->name : NULL;
}

bool csi_spans_nodes(const Csi__V1__VolumeCapability *capability)
{
    return g_str_has_prefix(mode_name(capability) ?: "", "MULTI_NODE_");
}

int csi_check_capability(const Csi__V1__VolumeCapability *capability, GError **error)
{
    if (!capability)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "volume_capability is missing");
    if (!capability->block == !capability->mount)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume capability needs one of block and mount");
    if (!mode_name(capability))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "a volume capability needs a known access mode");
    /* guard: csi-single-node-modes */
    if (csi_spans_nodes(capability))
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the access mode %s is not supported: a volume is attached to one node at a time, so "
            "ask for ReadWriteOnce or ReadWriteOncePod",
            mode_name(capability));
    return 0;
}

int csi_check_range(const Csi__V1__CapacityRange *range, GError **error)
{
    if (range && (range->required_bytes < 0 || range->limit_bytes < 0))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "capacity_range has a negative size");
    if (range && range->limit_bytes && range->limit_bytes < range->required_bytes)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "capacity_range has a limit below what it requires");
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
