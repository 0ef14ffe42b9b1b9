/* What is stacked on a volume, and its removal. The host's udev maps the partitions, activates the volume
 * groups and assembles the arrays that a tenant makes on a Block volume, and these outlive the tenant.
 *
 * A stack is all that lies on the volume or its partitions, at any height, and the other active volumes of
 * the same volume groups. Nothing here needs udev, LVM's or mdadm's tools, or nodes in /dev. */
#pragma once

#include "lib/block/host.h"

typedef struct Stack Stack;

/* Also finds out whether any part of it is in use. Never NULL without an error. May block. */
Stack *stack_read(Host *host, dev_t volume, GError **error);
/* A stack is immutable, and shared between threads by reference count. */
Stack *stack_ref(Stack *stack);
void stack_unref(Stack *stack);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stack, stack_unref)

/* Partitions that the kernel itself made claim nothing, and do not count. Accepts NULL. */
bool stack_is_empty(const Stack *stack);

/* What another device of the stack, or below it, is to the caller. */
typedef enum {
    STACK_NO_VOLUME,
    STACK_VOLUME_KEPT,
    STACK_VOLUME_RELEASED, /* it is being let go, like the one that the stack was read for */
} StackRole;

typedef StackRole (*StackJudge)(dev_t devno, void *data);

/* NULL if it is a leftover: nothing but partition maps, LVM volumes and md arrays, of which none is in use or
 * a volume itself, and which lie on released volumes alone. Otherwise a sentence that says why not.
 *
 * `ret_remedy` may be NULL. It gets what an admin can do on the host, even for a leftover, or NULL. No I/O.
 */
char *stack_objection(const Stack *stack, StackJudge judge, void *data, char **ret_remedy);

/* Removes a leftover from the top down, and adds to `removed` what went: "the LVM volume a-b, the md array
 * /dev/md127". No data is erased. Fails with ESTALE if it has changed since it was read, and with EBUSY if a
 * part is in use or stays open. Blocks. */
int stack_remove(const Stack *stack, GString *removed, GError **error);

/* All of the above, for a caller that may block. An objection and its remedy are the message of an EBUSY. It
 * also clears the loop devices on the volume: udev finds a tenant's group on the kubelet's, and so keeps that
 * attached. */
int stack_clear(dev_t volume, StackJudge judge, void *data, GString *removed, GError **error);
