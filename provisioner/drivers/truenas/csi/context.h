/* What a node is told of a volume: democratic-csi's volume attributes and node-stage secrets. No I/O. */
#pragma once

#include "lib/iscsi/names.h"
#include "provisioner/drivers/node_driver.h"

typedef struct {
    char *target;
    int number;
    GPtrArray *portals; /* may be empty only if this did not come from a context */
    char naa[NAA_SIZE]; /* empty if unknown */
} LunAddress;

void lun_address_clear(LunAddress *address);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LunAddress, lun_address_clear)

/* Start from { 0 }, and clear the address whether or not this succeeds. */
int lun_address_parse(const NodeVolume *volume, LunAddress *address, GError **error);

/* The secrets named node-db.KEY as lines of open-iscsi's node record. No error holds a value. */
char *node_record_lines(json_object *secrets, json_object *context, GError **error);
