#include "provisioner/csi/node_lookup.h"

#include "lib/kube/sync.h"
#include "lib/net/grpc_status.h"

struct NodeLookup {
    KubeClient *client; /* NULL once cancelled */
    GQueue asked;
};

/* On the stack of the thread that waits. */
typedef struct {
    NodeLookup *lookup;
    const char *name;
    GAsyncQueue *answered;
    json_object *node;
    char *trouble;
} Question;

static void answer(Question *question, json_object *node, const char *trouble)
{
    g_autoptr(GAsyncQueue) answered = g_async_queue_ref(question->answered);

    g_queue_remove(&question->lookup->asked, question);
    /* json-c does not count references atomically. */
    question->node = node ? json_copy(node) : NULL;
    question->trouble = g_strdup(trouble);
    g_async_queue_push(answered, question);
}

static void on_reply(json_object *node, const GError *error, void *question)
{
    answer(question, node, error && !kube_error_is(error, 404) ? error->message : NULL);
}

static gboolean ask(void *data)
{
    Question *question = data;
    NodeLookup *lookup = question->lookup;

    g_queue_push_tail(&lookup->asked, question);
    if (lookup->client)
        kube_get(lookup->client, &(KubeTarget){ "/api/v1", "nodes", .name = question->name }, on_reply,
                 question);
    else
        node_lookup_cancel(lookup);
    return G_SOURCE_REMOVE;
}

int node_lookup_get(NodeLookup *lookup, const char *name, json_object **ret_node, GError **error)
{
    g_autoptr(GAsyncQueue) answered = g_async_queue_new();
    Question question = { lookup, name, answered };

    /* The API server answers some names that no Node can have with an error that would be retried for ever.
     */
    if (g_ascii_isalnum(name[0]) && !strchr(name, '%')) {
        g_idle_add_full(G_PRIORITY_DEFAULT, ask, &question, NULL);
        (void)g_async_queue_pop(answered);
    }
    g_autofree char *trouble = question.trouble;

    if (trouble)
        return grpc_fail(error, GRPC_UNAVAILABLE, "cannot read the Node %s: %s", name, trouble);
    *ret_node = question.node;
    return 0;
}

NodeLookup *node_lookup_new(const char *kubeconfig, GError **error)
{
    KubeClient *client = kube_client_new(kubeconfig, error);

    return client ? g_memdup2(&(NodeLookup){ client }, sizeof(NodeLookup)) : NULL;
}

void node_lookup_cancel(NodeLookup *lookup)
{
    g_clear_pointer(&lookup->client, kube_client_free);
    while (lookup->asked.head)
        answer(lookup->asked.head->data, NULL, "the controller is stopping");
}

void node_lookup_free(NodeLookup *lookup)
{
    node_lookup_cancel(lookup);
    g_free(lookup);
}
