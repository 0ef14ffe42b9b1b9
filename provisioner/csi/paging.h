/* Pages of a list that may change between them. Items are ordered by a hash of their handle, and a token is
 * the hash of the last one sent. So it is short, holds for any replica, and outlives its item. */
#pragma once

#include "lib/net/grpc_status.h"

typedef struct {
    GPtrArray *items; /* borrowed from the list */
    char *next_token; /* NULL on the last page */
} Page;

void page_clear(Page *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Page, page_clear)

/* A `most` of 0 is no limit, and an empty token is the start. */
int paging_check(int32_t most, const char *token, GError **error);
Page paging_cut(const GPtrArray *list, const char *(*handle_of)(const void *item), int32_t most,
                const char *token);
