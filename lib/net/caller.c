#include "lib/net/caller_private.h"

#include "lib/base/call.h"

#define LOCATION "Location:"

struct HttpCaller {
    CURLM *multi;
    char *reason, *location;
    int cancelled; /* atomic */
};

typedef struct {
    GString *text;
    size_t room;
    bool overflowed;
} Body;

HttpCaller *http_caller_new(void)
{
    HttpCaller *caller = g_new0(HttpCaller, 1);

    if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
        caller->multi = curl_multi_init();
    if (!caller->multi)
        g_error("libcurl cannot start");
    return caller;
}

void http_caller_free(HttpCaller *caller)
{
    if (!caller)
        return;
    (void)curl_multi_cleanup(caller->multi);
    curl_global_cleanup();
    g_free(caller->reason);
    g_free(caller->location);
    g_free(caller);
}

void http_caller_cancel(HttpCaller *caller)
{
    g_atomic_int_set(&caller->cancelled, 1);
    (void)curl_multi_wakeup(caller->multi);
}

int caller_check(HttpCaller *caller, const Easy *easy, gint64 deadline, GError **error)
{
    if (g_atomic_int_get(&caller->cancelled))
        return dw_fail(error, ECANCELED, "the call to %s was cancelled", easy->peer);
    /* guard: deposed-leader-is-silent */
    if (call_thread_is_fenced_off())
        return dw_fail(error, ECANCELED, "the call to %s is no longer this process's to make", easy->peer);
    if (g_get_monotonic_time() >= deadline)
        return dw_fail(error, ETIMEDOUT, "%s did not answer in time", easy->peer);
    return 0;
}

int caller_wait(HttpCaller *caller, const Easy *easy, struct curl_waitfd *socket, gint64 deadline,
                GError **error)
{
    if (caller_check(caller, easy, deadline, error) < 0)
        return -1;
    int left_ms = (int)CLAMP((deadline - g_get_monotonic_time()) / 1000 + 1, 1, G_MAXINT);
    CURLMcode code = curl_multi_poll(caller->multi, socket, socket ? 1 : 0, left_ms, NULL);

    return code == CURLM_OK ? 0 : dw_fail(error, EIO, "%s: %s", easy->peer, curl_multi_strerror(code));
}

static int explain(const Easy *easy, CURLcode code, GError **error)
{
    if (code == CURLE_SSL_PINNEDPUBKEYNOTMATCH)
        return dw_fail(error, EKEYREJECTED, "%s shows a certificate other than the pinned one", easy->peer);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return dw_fail(error, EKEYREJECTED, "%s: %s", easy->peer, easy->detail);
    return easy_explain(easy, code, error);
}

int caller_perform(HttpCaller *caller, Easy *easy, gint64 deadline, GError **error)
{
    if (caller_check(caller, easy, deadline, error) < 0)
        return -1;
    CURLMcode code = curl_multi_add_handle(caller->multi, easy->curl);

    for (int count; code == CURLM_OK;) {
        code = curl_multi_perform(caller->multi, &count);
        for (CURLMsg *message; (message = curl_multi_info_read(caller->multi, &count));)
            if (message->easy_handle == easy->curl)
                return message->data.result == CURLE_OK ? 0 : explain(easy, message->data.result, error);
        if (caller_wait(caller, easy, NULL, deadline, error) < 0)
            return -1;
    }
    return dw_fail(error, EIO, "%s: %s", easy->peer, curl_multi_strerror(code));
}

void caller_release(HttpCaller *caller, Easy *easy)
{
    if (easy->curl)
        (void)curl_multi_remove_handle(caller->multi, easy->curl);
    easy_clear(easy);
}

static size_t on_body(const char *bytes, size_t size G_GNUC_UNUSED, size_t length, void *data)
{
    Body *body = data;

    if (!body->text)
        return length;
    body->overflowed = length > body->room;
    if (body->overflowed)
        return 0;
    body->room -= length;
    g_string_append_len(body->text, bytes, (gssize)length);
    return length;
}

/* A status line is "HTTP/1.1 500 REASON". */
static size_t on_header(const char *bytes, size_t size G_GNUC_UNUSED, size_t length, void *data)
{
    HttpCaller *caller = data;

    if (length > strlen("HTTP/") && memcmp(bytes, "HTTP/", strlen("HTTP/")) == 0) {
        g_autofree char *line = g_strndup(bytes, length);
        g_auto(GStrv) words = g_strsplit(g_strchomp(line), " ", 3);

        g_free(caller->reason);
        caller->reason = g_strdup(words[1] ? words[2] : NULL);
    }
    /* Not CURLINFO_REDIRECT_URL, which completes and normalises the address. */
    if (!caller->location && length > strlen(LOCATION) &&
        g_ascii_strncasecmp(bytes, LOCATION, strlen(LOCATION)) == 0)
        caller->location = g_strstrip(g_strndup(bytes + strlen(LOCATION), length - strlen(LOCATION)));
    return length;
}

const char *http_caller_location(const HttpCaller *caller)
{
    return caller->location;
}

const char *http_caller_reason(const HttpCaller *caller)
{
    return caller->reason ?: "";
}

int http_call(HttpCaller *caller, const HttpRequest *request, GString *text, GError **error)
{
    Easy easy = { 0 };
    Body body = { text, request->max_body, false };
    long status = -1;

    g_clear_pointer(&caller->location, g_free);
    if (easy_prepare(&easy, request, error) == 0) {
        (void)curl_easy_setopt(easy.curl, CURLOPT_WRITEFUNCTION, on_body);
        (void)curl_easy_setopt(easy.curl, CURLOPT_WRITEDATA, &body);
        (void)curl_easy_setopt(easy.curl, CURLOPT_HEADERFUNCTION, on_header);
        (void)curl_easy_setopt(easy.curl, CURLOPT_HEADERDATA, caller);
        /* An abandoned HTTP/1.1 call closes its connection, so a silent one cannot swallow the next. */
        (void)curl_easy_setopt(easy.curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
        if (caller_perform(caller, &easy, deadline_in(request->deadline_ms), error) == 0)
            (void)curl_easy_getinfo(easy.curl, CURLINFO_RESPONSE_CODE, &status);
    }
    if (body.overflowed) {
        g_clear_error(error);
        dw_fail(error, EMSGSIZE, "the reply of %s is larger than %zu bytes", easy.peer, request->max_body);
    }
    caller_release(caller, &easy);
    return (int)status;
}
