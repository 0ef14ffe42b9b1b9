#include "lib/kube/list.h"

#include "lib/base/text.h"
#include "lib/kube/call.h"
#include "lib/kube/path.h"
#include "lib/kube/split.h"

/* For the server's sake: we hold one item whatever the size of a page. */
#define PAGE_ITEMS 500
#define MAX_PAGES 2000

/* Reference counted, so that it outlives an `item` handler that cancels it. */
struct KubeList {
    KubeClient *client;
    KubeTarget *target;
    KubeListHandlers handlers;
    void *data;
    KubeCall *call; /* NULL once the list is over */
    KubeSplit *split;
    char *token; /* that asked for the present page */
    unsigned pages;
    uint64_t items;
    KubeListBound bound; /* `most` is 0 for none */
};

static void clear_list(void *data)
{
    KubeList *list = data;

    kube_split_free(list->split);
    g_free(list->target);
    g_free(list->token);
}

void kube_list_cancel(KubeList *list)
{
    if (!list)
        return;
    g_clear_pointer(&list->call, kube_call_cancel);
    g_rc_box_release_full(list, clear_list);
}

static void conclude(KubeList *list, const char *resource_version, const GError *error)
{
    KubeListHandlers handlers = list->handlers;
    void *data = list->data;

    kube_list_cancel(list);
    if (handlers.done)
        handlers.done(resource_version, error, data);
}

static void reject(KubeList *list, const GError *cause)
{
    g_autoptr(GError) error = kube_unanswered_error(cause);

    conclude(list, NULL, error);
}

static void on_received(const char *bytes, size_t length, void *data)
{
    KubeList *list = g_rc_box_acquire(data);

    while (length > 0 && list->call) {
        g_autoptr(json_object) item = NULL;
        g_autoptr(GError) error = NULL;

        if (kube_split_next(list->split, &bytes, &length, &item, &error) < 0)
            reject(list, error);
        else if (item && list->handlers.item)
            list->handlers.item(item, list->data);
        list->items += item != NULL;
    }
    g_rc_box_release_full(list, clear_list);
}

static unsigned first_page(const KubeList *list)
{
    return !list->bound.most ? PAGE_ITEMS : list->bound.likely ? list->bound.most : 1;
}

static void request_page(KubeList *list);

static void on_page_done(json_object *unused G_GNUC_UNUSED, const GError *error, void *data)
{
    KubeList *list = data;
    g_autoptr(json_object) rest = NULL;
    g_autoptr(GError) invalid = NULL;

    list->call = NULL;
    if (error) {
        conclude(list, NULL, error);
        return;
    }
    (void)kube_split_end(list->split, &rest, &invalid);
    const char *version = json_text(rest, "metadata", "resourceVersion");
    const char *token = json_text(rest, "metadata", "continue");
    bool more = token && *token;

    if (rest && (!version || !*version))
        dw_fail(&invalid, EBADMSG, "the list has no resourceVersion");
    else if (more && !text_set(&list->token, token))
        dw_fail(&invalid, EBADMSG, "the list repeats a page");
    else if (more && ++list->pages >= MAX_PAGES)
        dw_fail(&invalid, EMSGSIZE, "the list has more than %d pages", MAX_PAGES);
    /* The server tells how many items follow a page. */
    uint64_t remaining = json_number(rest, "metadata", "remainingItemCount");
    bool too_many = list->bound.most && list->pages == 1 &&
                    (!remaining || remaining + first_page(list) > list->bound.most);

    if (list->bound.ret_total)
        *list->bound.ret_total = more && !remaining ? G_MAXUINT64 : list->items + remaining;
    if (invalid)
        reject(list, invalid);
    else if (more && !too_many)
        request_page(list);
    else
        conclude(list, version, NULL);
}

static void on_dropped(void *data)
{
    KubeList *list = data;

    list->call = NULL;
    kube_list_cancel(list);
}

static void request_page(KubeList *list)
{
    static const KubeCallHandlers handlers = { on_received, on_page_done, on_dropped };
    KubeRequest request = { KUBE_LIST, list->target->resource, kube_path_selected(list->target) };

    kube_path_add_number(request.path, "limit", list->pages ? PAGE_ITEMS : first_page(list));
    kube_path_add(request.path, "continue", list->token);
    if (list->target->not_before && !list->token) {
        kube_path_add_number(request.path, "resourceVersion", list->target->not_before);
        kube_path_add(request.path, "resourceVersionMatch", "NotOlderThan");
    }
    kube_split_free(list->split);
    list->split = kube_split_new(KUBE_SPLIT_ITEMS);
    list->call = kube_call_start(list->client, &request, &handlers, list);
}

KubeList *kube_list_start(KubeClient *client, const KubeTarget *target, const KubeListBound *bound,
                          const KubeListHandlers *handlers, void *data)
{
    KubeList *list = g_rc_box_new(KubeList);

    *list = (KubeList){ client, kube_target_copy(target), *handlers, data,
                        .bound = bound ? *bound : (KubeListBound){ 0 } };
    request_page(list);
    return list;
}

void kube_list(KubeClient *client, const KubeTarget *target, const KubeListHandlers *handlers, void *data)
{
    (void)kube_list_start(client, target, NULL, handlers, data);
}
