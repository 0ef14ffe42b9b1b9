#include "provisioner/csi/paging.h"

#include <string.h>

#define TOKEN_LENGTH 32

typedef struct {
    char token[TOKEN_LENGTH + 1];
    void *item;
} Place;

void page_clear(Page *page)
{
    g_clear_pointer(&page->items, g_ptr_array_unref);
    g_clear_pointer(&page->next_token, g_free);
}

int paging_check(int32_t most, const char *token, GError **error)
{
    if (most < 0)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "max_entries is negative");
    if (*token && (strspn(token, "0123456789abcdef") != TOKEN_LENGTH || token[TOKEN_LENGTH]))
        return grpc_fail(error, GRPC_ABORTED, "starting_token is none of ours: list from the start");
    return 0;
}

static int compare_places(const void *a, const void *b)
{
    return strcmp(((const Place *)a)->token, ((const Place *)b)->token);
}

Page paging_cut(const GPtrArray *list, const char *(*handle_of)(const void *item), int32_t most,
                const char *token)
{
    g_autoptr(GArray) rest = g_array_new(FALSE, FALSE, sizeof(Place));
    Page page = { g_ptr_array_new() };

    for (guint i = 0; i < list->len; i++) {
        g_autofree char *hash =
            g_compute_checksum_for_string(G_CHECKSUM_SHA256, handle_of(list->pdata[i]), -1);
        Place place = { .item = list->pdata[i] };

        memcpy(place.token, hash, TOKEN_LENGTH);
        if (strcmp(place.token, token) > 0)
            g_array_append_val(rest, place);
    }
    g_array_sort(rest, compare_places);
    guint count = most ? MIN((guint)most, rest->len) : rest->len;

    for (guint i = 0; i < count; i++)
        g_ptr_array_add(page.items, g_array_index(rest, Place, i).item);
    if (count < rest->len)
        page.next_token = g_strdup(g_array_index(rest, Place, count - 1).token);
    return page;
}
