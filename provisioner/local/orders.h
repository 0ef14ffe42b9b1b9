/* An admin's word. `diskwarden release` changes a record, and the planner does the rest. `diskwarden wipe`
 * asks whether it may erase a disk itself. Both are judged by current facts, before and after a census. */
#pragma once

#include "provisioner/local/volume.h"

typedef enum {
    ORDER_WIPE,
    ORDER_KEEP_DATA,
    ORDER_PUBLISH,
    ORDER_ACCEPT_IDENTITY,
    ORDER_FORGET,
    ORDER_ACCEPT_HEALTH,
    ORDER_COUNT,
} ReleaseOrder;

/* As the flags of `release` spell them. */
extern const char *const order_names[ORDER_COUNT];

/* Carries out an admin's order on the volume with this entry name, path or PV name. `done` is called once,
 * perhaps at once: with a sentence when the order is on disk, or with an error. */
typedef void (*OrderDone)(const char *message, const GError *error, void *data);
void provisioner_order(Provisioner *provisioner, const char *name, ReleaseOrder order, OrderDone done,
                       void *data);

/* Whether a device may be erased by hand: no PV reaches its bytes, whoever made it and whatever node it
 * names, and no record says that one may. `done` is called once, perhaps at once: with the claim whose data
 * it may hold, which is NULL if none is known, or with an error. EAGAIN and EHOSTUNREACH mean that it cannot
 * be told. */
void provisioner_check_erasure(Provisioner *provisioner, Identity *identity, bool lun, OrderDone done,
                               void *data);
