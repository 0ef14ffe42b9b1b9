/* Requests to a JSON API over HTTP from many threads at once, and the pauses between them. An error is
 * UNAVAILABLE, or that of a call that ended before its first request. */
#pragma once

#include "lib/net/http.h"
#include "provisioner/drivers/volume_ops.h"

typedef struct ApiClient ApiClient;

typedef struct {
    int status;
    char *reason;      /* the rest of the status line; may be empty */
    json_object *body; /* NULL unless it is a JSON object or array */
} ApiReply;

void api_reply_free(ApiReply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ApiReply, api_reply_free)

/* At most `connections` requests run at a time. Takes the observer from `options`. */
ApiClient *api_client_new(const DriverOptions *options, unsigned connections);
void api_client_free(ApiClient *client);
/* Running and later requests and pauses fail. It never blocks. */
void api_client_cancel(ApiClient *client);

/* A reply of any status is not an error; to the observer, one from 400 up is, except 404. After an error the
 * request may have taken effect. Without `once`, it may also arrive twice. With `if_awaited` it is not sent
 * once the call has ended, however long the wait for a connection was. */
ApiReply *api_client_call(ApiClient *client, Call *call, const char *operation, const HttpRequest *request,
                          bool if_awaited, GError **error);

int api_client_pause(ApiClient *client, unsigned ms, GError **error);
