/* Reading and building CSI's protobuf messages. */
#pragma once

#include "provisioner/csi/csi.pb-c.h"
#include "provisioner/csi/request.h"

/* Kept by the call. Refuses a string that is not UTF-8, or that a NUL would cut short in C. */
ProtobufCMessage *csi_unpack(Call *call, const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                             size_t length, GError **error);

/* Mends strings that are not UTF-8 first: Go's clients would refuse the whole message. */
GBytes *csi_pack(Call *call, ProtobufCMessage *message);

/* NULL if the type has no such string, or it is empty. */
const char *csi_field_text(const ProtobufCMessage *message, const char *name);

/* Whatever the following return belongs to the call. */

/* A copy; "" for NULL. */
char *csi_text(Call *call, const char *text);
/* An initialised message: csi_new(call, &csi__v1__topology__descriptor). */
void *csi_new(Call *call, const ProtobufCMessageDescriptor *type);
/* `count` of them, for a repeated field. */
void *csi_new_list(Call *call, const ProtobufCMessageDescriptor *type, size_t count);

/* A map as a JSON object of strings: csi_map(call, request, volume_context). Never NULL. */
#define csi_map(call, message, field) csi_pairs_to_json((call), (message)->field, (message)->n_##field)
json_object *csi_pairs_to_json(Call *call, Csi__V1__Pair *const *pairs, size_t count);
/* The reverse, which copies: csi_set_map(call, reply, publish_context, map). NULL is an empty map. */
#define csi_set_map(call, message, field, map)                                                               \
    ((message)->field = csi_pairs_from_json((call), (map), &(message)->n_##field))
Csi__V1__Pair **csi_pairs_from_json(Call *call, json_object *map, size_t *ret_count);
/* NULL for an empty map. */
Csi__V1__Topology *csi_topology(Call *call, json_object *map);

/* NULL for NULL. It points into the message. */
VolumeCapability *csi_capability(Call *call, const Csi__V1__VolumeCapability *message);
/* Accepts NULL. */
SizeRange csi_size_range(const Csi__V1__CapacityRange *range);
