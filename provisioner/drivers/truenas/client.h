/* API calls, the same on both generations. Private to this directory. */
#pragma once

#include "lib/net/websocket.h"
#include "provisioner/drivers/truenas/logins.h"

struct TruenasClient {
    TruenasConfig *config;
    HttpCaller *caller;
    LoginGate *logins; /* its own, unless replaced by one that is shared */

    unsigned release; /* 0 until the server is known, and again after the connection failed */
    char *release_name;
    WebSocket *socket; /* NULL with REST */
    bool rest_refused; /* the key works over the WebSocket only */
    bool groups_exist; /* those of the config, when last seen */
    gint64 opened, last_used;
    uint64_t last_id;

    /* Optional: told of each call, as the counters are. */
    void (*observe)(const char *method, bool failed, double seconds, void *data);
    void *observer;

    GMutex counters_lock;
    GArray *counters;
};

/* Each operation begins with this. */
int nas_connect(TruenasClient *client, GError **error);

static inline bool nas_is_core(const TruenasClient *client)
{
    return client->release < RELEASE(20, 0);
}

#define SNAPSHOT_METHOD(client, action)                                                                      \
    ((client)->release >= RELEASE(25, 10) ? "pool.snapshot." action : "zfs.snapshot." action)

/* `method` is static. `params` is an array, or NULL for none, and is taken over. `ret_result` may be NULL. */
int nas_call(TruenasClient *client, const char *method, json_object *params, json_object **ret_result,
             GError **error);
/* A call whose result has to be a list of objects. */
json_object *nas_query(TruenasClient *client, const char *method, json_object *params, GError **error);

/* An array of the values, which are taken over; none may be NULL. */
#define list_of(...) list_from((json_object *const[]){ __VA_ARGS__, NULL })
json_object *list_from(json_object *const *values);
/* An object of texts, from pairs such as { "name", name }. A NULL text is left out. */
#define map_of(...) map_from((const char *const[][2]){ __VA_ARGS__, { NULL } })
json_object *map_from(const char *const (*pairs)[2]);
/* The filter [field, operator, value]. */
json_object *filter_on(const char *field, const char *comparison, const char *value);
/* The same with any value, which is taken over. */
json_object *filter_with(const char *field, const char *comparison, json_object *value);
/* The filter that at least one of those must pass. */
#define filter_any(...) list_of(json_object_new_string("OR"), list_of(__VA_ARGS__))
/* A query's options that ask for only those fields. */
#define select_only(...) select_from((const char *const[]){ __VA_ARGS__, NULL })
json_object *select_from(const char *const *fields);
