#include "lib/net/redirect.h"

#include "lib/net/caller_private.h"

#include <string.h>

#define LOCATION "Location:"

static size_t on_body(const char *bytes G_GNUC_UNUSED, size_t size G_GNUC_UNUSED, size_t length,
                      void *data G_GNUC_UNUSED)
{
    return length;
}

/* Not CURLINFO_REDIRECT_URL, which completes and normalises the address. */
static size_t on_header(const char *bytes, size_t size G_GNUC_UNUSED, size_t length, void *data)
{
    char **location = data;

    if (!*location && length > strlen(LOCATION) &&
        g_ascii_strncasecmp(bytes, LOCATION, strlen(LOCATION)) == 0)
        *location = g_strstrip(g_strndup(bytes + strlen(LOCATION), length - strlen(LOCATION)));
    return length;
}

int http_call_for_location(HttpCaller *caller, const HttpRequest *request, char **ret_location,
                           GError **error)
{
    g_autofree char *location = NULL;
    Easy easy = { 0 };
    long status = -1;

    if (easy_prepare(&easy, request, error) == 0) {
        (void)curl_easy_setopt(easy.curl, CURLOPT_WRITEFUNCTION, on_body);
        (void)curl_easy_setopt(easy.curl, CURLOPT_HEADERFUNCTION, on_header);
        (void)curl_easy_setopt(easy.curl, CURLOPT_HEADERDATA, &location);
        (void)curl_easy_setopt(easy.curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
        if (caller_perform(caller, &easy, deadline_in(request->deadline_ms), error) == 0)
            (void)curl_easy_getinfo(easy.curl, CURLINFO_RESPONSE_CODE, &status);
    }
    caller_release(caller, &easy);
    if (status >= 0)
        *ret_location = g_steal_pointer(&location);
    return (int)status;
}
