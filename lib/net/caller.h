/* HTTP for code that may block: a worker thread or a command. It follows no redirects, and keeps its
 * connection between calls. One thread at a time, except for http_caller_cancel(). */
#pragma once

#include "lib/net/http.h"

typedef struct HttpCaller HttpCaller;

HttpCaller *http_caller_new(void);
void http_caller_free(HttpCaller *caller);

/* The running call and all later ones, WebSockets included, fail with ECANCELED. */
void http_caller_cancel(HttpCaller *caller);

/* Returns the status, whatever it is, and appends the body to any `text`. Besides the errors that HttpRequest
 * names, a certificate that is not trusted is EKEYREJECTED. */
int http_call(HttpCaller *caller, const HttpRequest *request, GString *text, GError **error);
/* What followed the status in the last reply's first line. Valid until the next call. */
const char *http_caller_reason(const HttpCaller *caller);
/* The same for its Location header, as the server wrote it, or NULL. */
const char *http_caller_location(const HttpCaller *caller);
