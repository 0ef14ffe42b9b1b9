/* The memory that a reply is built from. */
#include "provisioner/csi/service.h"

char *csi_text(Call *call, const char *text)
{
    return call_keep(call, g_strdup(text ?: ""), g_free);
}

void *csi_new(Call *call, const ProtobufCMessageDescriptor *type)
{
    void *message = call_keep(call, g_malloc(type->sizeof_message), g_free);

    protobuf_c_message_init(type, message);
    return message;
}

void *csi_new_list(Call *call, const ProtobufCMessageDescriptor *type, size_t count)
{
    void **list = call_keep(call, g_new(void *, count), g_free);

    for (size_t i = 0; i < count; i++)
        list[i] = csi_new(call, type);
    return list;
}

json_object *csi_pairs_to_json(Call *call, Csi__V1__Pair *const *pairs, size_t count)
{
    json_object *map = call_keep(call, json_object_new_object(), json_release);

    for (size_t i = 0; i < count; i++)
        json_set_text(map, pairs[i]->key, pairs[i]->value);
    return map;
}

Csi__V1__Pair **csi_pairs_from_json(Call *call, json_object *map, size_t *ret_count)
{
    *ret_count = 0;
    if (!json_object_is_type(map, json_type_object))
        return NULL;
    Csi__V1__Pair **pairs = csi_new_list(call, &csi__v1__pair__descriptor, json_object_object_length(map));

    json_object_object_foreach (map, key, value) {
        Csi__V1__Pair *pair = pairs[(*ret_count)++];

        pair->key = csi_text(call, key);
        pair->value = csi_text(call, json_object_get_string(value));
    }
    return pairs;
}

Csi__V1__Topology *csi_topology(Call *call, json_object *map)
{
    Csi__V1__Topology *topology = csi_new(call, &csi__v1__topology__descriptor);

    csi_set_map(call, topology, segments, map);
    return topology->n_segments ? topology : NULL;
}

VolumeCapability *csi_capability(Call *call, const Csi__V1__VolumeCapability *message)
{
    if (!message)
        return NULL;
    const Csi__V1__MountVolume *mount = message->mount;
    size_t count = mount ? mount->n_mount_flags : 0;
    const char **flags = call_keep(call, g_new0(const char *, count + 1), g_free);
    VolumeCapability capability = {
        .mode = message->access_mode ? (AccessMode)message->access_mode->mode : ACCESS_UNKNOWN,
        .block = message->block,
        .mount = mount,
        .fs_type = mount ? csi_optional(mount->fs_type) : NULL,
        .mount_flags = flags,
    };

    for (size_t i = 0; i < count; i++)
        flags[i] = mount->mount_flags[i];
    return call_keep(call, g_memdup2(&capability, sizeof(capability)), g_free);
}

SizeRange csi_size_range(const Csi__V1__CapacityRange *range)
{
    return range ? (SizeRange){ range->required_bytes, range->limit_bytes } : (SizeRange){ 0 };
}
