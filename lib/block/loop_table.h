/* The attached loop devices of the host, at one moment. Reading it costs at most one stat() for each loop
 * node: a device is opened only once for each attachment, and never on the caller's thread. Thread-safe. */
#pragma once

#include "lib/block/loop.h"

typedef struct LoopTable LoopTable;

/* Waits up to two seconds for a device that is new to this process, and lists it as silent from then on. */
LoopTable *loop_table_read(GError **error);
void loop_table_free(LoopTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoopTable, loop_table_free)

/* Of Loop, by value. What can change during an attachment is left out: names, offsets and lengths. */
const GArray *loop_table_all(const LoopTable *table);

/* The whole Loop, borrowed from the table, of each device that is silent or is `wanted`. That function is
 * given what loop_table_all() has. */
typedef bool (*LoopFilter)(const Loop *loop, const void *data);
GPtrArray *loop_table_select(LoopTable *table, LoopFilter wanted, const void *data, GError **error);
