#include "provisioner/csi/grpc/message.h"

/* At all levels. protobuf-c allocates for each, and takes quadratic time to merge a message that recurs. */
#define MAX_FIELDS 20000

typedef struct {
    const uint8_t *at, *end;
} Cursor;

static uint64_t read_varint(Cursor *cursor)
{
    uint64_t value = 0;

    for (unsigned shift = 0; cursor->at < cursor->end && shift < 64; shift += 7) {
        uint8_t byte = *cursor->at++;

        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* Steps over the value of a field, and returns the bytes of one that has a length. */
static Cursor read_value(Cursor *cursor, unsigned wire_type)
{
    uint64_t length = wire_type == PROTOBUF_C_WIRE_TYPE_64BIT   ? 8
                      : wire_type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4
                                                                : read_varint(cursor);
    const uint8_t *start = cursor->at;

    if (wire_type != PROTOBUF_C_WIRE_TYPE_VARINT)
        cursor->at += MIN(length, (uint64_t)(cursor->end - start));
    return (Cursor){ start, cursor->at };
}

typedef struct {
    size_t fields;
    bool misnumbered; /* a field has a number that protobuf forbids: protobuf-c lets some pass */
} WireScan;

/* Returns the name of the first field that holds a bad string: protobuf-c keeps no length with a string, so
 * only the encoding shows a NUL. Stops once it is past the limit. No type of ours holds itself, so the types
 * bound the depth. */
static const char *scan_fields(const ProtobufCMessageDescriptor *type, Cursor cursor, WireScan *scan)
{
    const char *bad = NULL;

    for (; cursor.at < cursor.end && scan->fields <= MAX_FIELDS; scan->fields++) {
        uint64_t tag = read_varint(&cursor);
        Cursor value = read_value(&cursor, tag & 7);
        const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(type, tag >> 3);

        scan->misnumbered |= tag >> 3 == 0 || tag > UINT32_MAX;
        if (field && field->type == PROTOBUF_C_TYPE_STRING &&
            !g_utf8_validate_len((const char *)value.at, value.end - value.at, NULL))
            bad = bad ?: field->name;
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE && scan_fields(field->descriptor, value, scan))
            bad = bad ?: field->name;
    }
    return bad;
}

static void free_unpacked(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

ProtobufCMessage *csi_unpack(Call *call, const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                             size_t length, GError **error)
{
    WireScan scan = { 0 };
    const char *bad = scan_fields(type, (Cursor){ bytes, bytes + length }, &scan);

    if (scan.fields > MAX_FIELDS) {
        (void)grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "the request has more than %d fields", MAX_FIELDS);
        return NULL;
    }
    ProtobufCMessage *message =
        call_keep(call, protobuf_c_message_unpack(type, NULL, length, bytes), free_unpacked);

    if (!message || scan.misnumbered) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "the request is not a well-formed protobuf message");
        return NULL;
    }
    /* guard: csi-whole-strings */
    if (bad) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s holds a NUL, or text that is not UTF-8", bad);
        return NULL;
    }
    return message;
}

static void mend(Call *call, ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;

        if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        size_t count = repeated ? G_STRUCT_MEMBER(size_t, message, field->quantifier_offset) : 1;
        void **values = repeated ? G_STRUCT_MEMBER(void **, message, field->offset)
                                 : G_STRUCT_MEMBER_P(message, field->offset);

        for (size_t j = 0; j < count; j++) {
            if (values[j] && field->type == PROTOBUF_C_TYPE_MESSAGE)
                mend(call, values[j]);
            else if (values[j] && !g_utf8_validate(values[j], -1, NULL))
                values[j] = call_keep(call, g_utf8_make_valid(values[j], -1), g_free);
        }
    }
}

GBytes *csi_pack(Call *call, ProtobufCMessage *message)
{
    mend(call, message);
    uint8_t *bytes = g_malloc(protobuf_c_message_get_packed_size(message) + 1);

    return g_bytes_new_take(bytes, protobuf_c_message_pack(message, bytes));
}

const char *csi_field_text(const ProtobufCMessage *message, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);

    if (!field || field->type != PROTOBUF_C_TYPE_STRING || field->label == PROTOBUF_C_LABEL_REPEATED)
        return NULL;
    return csi_optional(G_STRUCT_MEMBER(char *, message, field->offset));
}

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
