/* Calls to a JSON API over HTTP from many threads at once, and the waits between them. All but
 * api_client_cancel() and api_pool_end_turn() may block. Every error is GRPC_UNAVAILABLE. */
#pragma once

#include "lib/net/http.h"
#include "provisioner/drivers/backend.h"

typedef struct ApiClient ApiClient;

typedef struct {
    int status;
    char *reason;      /* the rest of the status line; may be empty */
    json_object *body; /* NULL unless it is a JSON object or array */
} ApiReply;

void api_reply_free(ApiReply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ApiReply, api_reply_free)

/* At most `connections` requests run at a time. Takes the observer from `options`. */
ApiClient *api_client_new(const BackendOptions *options, unsigned connections);
void api_client_free(ApiClient *pool);
/* Running and later calls, pauses and waits for a turn fail. */
void api_client_cancel(ApiClient *pool);

/* A reply of any status is not an error; to the observer, one from 400 up is, except 404. After an error the
 * request may have taken effect. Without `once`, it may also arrive twice. */
ApiReply *api_client_call(ApiClient *pool, const char *operation, const HttpRequest *request, GError **error);

int api_client_pause(ApiClient *pool, unsigned ms, GError **error);

/* One thread at a time has the turn for an object, such as "server 7". They get it in order of arrival. */
typedef struct ApiTurn ApiTurn;

ApiTurn *api_pool_take_turn(ApiClient *pool, const char *object, unsigned patience_ms, GError **error);
void api_pool_end_turn(ApiTurn *turn);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ApiTurn, api_pool_end_turn)
