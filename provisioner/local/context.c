#include "provisioner/local/context.h"

/* In the long run the job takes one part of the time in this many. */
#define PACE_PARTS 10
/* This much of a quiet time is credited, so that the few runs for one volume follow each other at once. */
#define PACE_CREDIT G_TIME_SPAN_SECOND
/* The receipt that is being written may be another directory's, which hangs. */
#define RECEIPT_WAIT G_TIME_SPAN_SECOND

typedef struct {
    char **keys;
    gint64 due;
    char *message;
    OrderDone done;
    void *data;
} OrderReply;

void pass_request_at(Provisioner *provisioner, gint64 time)
{
    gint64 planned = g_source_get_ready_time(provisioner->timer);

    if (planned < 0 || time < planned)
        g_source_set_ready_time(provisioner->timer, time);
}

void pass_request(Provisioner *provisioner)
{
    pass_request_at(provisioner, provisioner->pass_due);
}

void pass_request_for(const Volume *volume)
{
    scope_touch_volume(volume);
    pass_request(volume->owner);
}

Host *pass_host(Provisioner *provisioner)
{
    provisioner->host = provisioner->host ?: host_new();
    return provisioner->host;
}

const char *provisioner_outage(const Provisioner *provisioner)
{
    if (provisioner->index)
        return pv_index_problem(provisioner->index);
    const GError *error = provisioner->cluster ? cluster_node_error(provisioner->cluster) : NULL;

    return error ? error->message : NULL;
}

void replies_add(Provisioner *provisioner, char *message, OrderDone done, void *data)
{
    OrderReply *reply = g_new(OrderReply, 1);

    *reply = (OrderReply){ store_changes(provisioner->store), g_get_monotonic_time() + RECEIPT_WAIT, message,
                           done, data };
    g_queue_push_tail(&provisioner->replies, reply);
}

void replies_send(Provisioner *provisioner)
{
    for (GList *link = provisioner->replies.head, *next; link; link = next) {
        OrderReply *reply = link->data;
        g_autoptr(GError) error = NULL;
        const char *problem;

        next = link->next;
        if (!store_is_settled(provisioner->store, reply->keys, &problem))
            continue;
        if (provisioner->receipt_writes > 0 && g_get_monotonic_time() < reply->due) {
            pass_request_at(provisioner, reply->due);
            continue;
        }
        g_queue_delete_link(&provisioner->replies, link);
        if (problem)
            dw_fail(&error, EIO, "%s once the order can be saved: %s", reply->message, problem);
        reply->done(error ? NULL : reply->message, error, reply->data);
        g_strfreev(reply->keys);
        g_free(reply->message);
        g_free(reply);
    }
}

void pace_charge(gint64 *due, gint64 now, gint64 cost)
{
    gint64 paid = MAX(*due, now - PACE_CREDIT) + PACE_PARTS * cost;

    *due = MIN(paid, now + G_TIME_SPAN_SECOND);
}
