/* Where a server sends a client, as the server wrote it. */
#pragma once

#include "lib/net/caller.h"

/* As http_call(), but it drops the body. *ret_location is the Location header, or NULL. */
int http_call_for_location(HttpCaller *caller, const HttpRequest *request, char **ret_location,
                           GError **error);
