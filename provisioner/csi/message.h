/* Messages of any type, by way of their descriptors. */
#pragma once

#include "provisioner/csi/service.h"

/* Kept by the call. Refuses a string that is not UTF-8, or that a NUL would cut short in C. */
ProtobufCMessage *csi_unpack(Call *call, const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                             size_t length, GError **error);

/* Mends strings that are not UTF-8 first: Go's clients would refuse the whole message. */
GBytes *csi_pack(Call *call, ProtobufCMessage *message);

/* NULL if the type has no such string, or it is empty. */
const char *csi_field_text(const ProtobufCMessage *message, const char *name);
