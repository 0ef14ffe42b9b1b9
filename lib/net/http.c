/* Bodies are streamed from inside libcurl's callbacks, so nothing piles up. libcurl may not be entered from
 * there, so starting and cancelling only queue a transfer, and settle() acts on the queues afterwards. */
#include "lib/net/http.h"

#include "lib/net/easy.h"

#include <glib-unix.h>

/* The server's own limit, if lower, decides when a second connection is made. */
#define MAX_STREAMS 1000L

struct HttpClient {
    CURLM *multi;
    GHashTable *sockets; /* descriptor to source id */
    GQueue transfers;
    GQueue waiting; /* not given to libcurl yet */
    GQueue ended;
    HttpTransfer *connecting;
    guint curl_timer;
    guint settler;
    guint rereader;
    bool busy; /* a handler may be on the stack */
    bool reset_wanted;
    bool freed;
};

struct HttpTransfer {
    HttpClient *client;
    GList link;
    GList turn; /* in `waiting` or `ended` */
    Easy easy;
    HttpHandlers handlers;
    void *data;
    GString *body;
    size_t max_body;
    gint64 started;
    unsigned deadline_ms;
    guint timer;
    int status; /* once the headers are complete */
    GError *error;
    bool left_queue;
    bool added;
    bool sent;
    bool ended;
    bool cancelled;
};

static gboolean on_settle(void *data);
static gboolean on_reread(void *data);

/* libcurl 7.88 can leave HTTP/2 frames in its own buffers with nothing scheduled to deliver them, so they
 * would wait for the server's next packet. After any progress we tell it to read until there is none. */
static void reread_soon(HttpClient *client)
{
    if (!client->rereader)
        client->rereader = g_idle_add(on_reread, client);
}

static void settle_soon(HttpClient *client)
{
    if (!client->busy && !client->settler)
        client->settler = g_idle_add_full(G_PRIORITY_DEFAULT, on_settle, client, NULL);
}

static void end(HttpTransfer *transfer)
{
    HttpClient *client = transfer->client;

    if (transfer->ended)
        return;
    transfer->ended = true;
    g_clear_handle_id(&transfer->timer, g_source_remove);
    if (!transfer->left_queue)
        g_queue_unlink(&client->waiting, &transfer->turn);
    if (client->connecting == transfer)
        client->connecting = NULL;
    g_queue_push_tail_link(&client->ended, &transfer->turn);
    settle_soon(client);
}

static void detach(HttpTransfer *transfer)
{
    if (!transfer->added)
        return;
    (void)curl_multi_remove_handle(transfer->client->multi, transfer->easy.curl);
    transfer->added = false;
    reread_soon(transfer->client);
}

static void finish(HttpTransfer *transfer)
{
    curl_off_t retry_after = 0;

    detach(transfer);
    g_queue_unlink(&transfer->client->transfers, &transfer->link);
    if (!transfer->cancelled && transfer->error) {
        transfer->handlers.done(NULL, transfer->error, transfer->data);
    } else if (!transfer->cancelled) {
        (void)curl_easy_getinfo(transfer->easy.curl, CURLINFO_RETRY_AFTER, &retry_after);
        HttpResponse response = { transfer->status, (unsigned)CLAMP(retry_after, 0, G_MAXINT),
                                  transfer->body->str, transfer->body->len };

        transfer->handlers.done(&response, NULL, transfer->data);
    }
    easy_clear(&transfer->easy);
    g_string_free(transfer->body, TRUE);
    g_clear_error(&transfer->error);
    g_free(transfer);
}

static void close_connections(HttpClient *client)
{
    client->reset_wanted = false;
    for (GList *link = client->transfers.head; link; link = link->next)
        detach(link->data);
    g_clear_pointer(&client->multi, curl_multi_cleanup);
    g_hash_table_remove_all(client->sockets);
    g_clear_handle_id(&client->curl_timer, g_source_remove);
    g_clear_handle_id(&client->rereader, g_source_remove);
}

static void open_multi(HttpClient *client);

/* Transfers get their connections one at a time. CURLOPT_PIPEWAIT is meant for this, but once a connection
 * is full, libcurl 7.88 opens a new one for every transfer that is waiting. */
static void attach(HttpTransfer *transfer)
{
    transfer->left_queue = true;
    transfer->client->connecting = transfer;
    if (!transfer->client->multi)
        open_multi(transfer->client);
    CURLMcode code = curl_multi_add_handle(transfer->client->multi, transfer->easy.curl);

    transfer->added = code == CURLM_OK;
    if (transfer->added)
        return;
    dw_fail(&transfer->error, EIO, "%s: %s", transfer->easy.peer, curl_multi_strerror(code));
    end(transfer);
}

/* May free the client. */
static void settle(HttpClient *client)
{
    client->busy = true;
    g_clear_handle_id(&client->settler, g_source_remove);
    for (;;) {
        if (client->reset_wanted)
            close_connections(client);
        else if (client->ended.head)
            finish(g_queue_pop_head_link(&client->ended)->data);
        else if (client->waiting.head && !client->connecting)
            attach(g_queue_pop_head_link(&client->waiting)->data);
        else
            break;
    }
    client->busy = false;
    if (client->freed) {
        g_hash_table_unref(client->sockets);
        g_free(client);
        curl_global_cleanup();
    }
}

static gboolean on_settle(void *data)
{
    settle(data);
    return G_SOURCE_REMOVE;
}

static void drive(HttpClient *client, const GList *fds, int events)
{
    int count;

    client->busy = true;
    for (; fds; fds = fds->next)
        (void)curl_multi_socket_action(client->multi, GPOINTER_TO_INT(fds->data), events, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));) {
        HttpTransfer *transfer = NULL;

        (void)curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        if (transfer->ended)
            continue;
        if (message->data.result != CURLE_OK)
            easy_explain(&transfer->easy, message->data.result, &transfer->error);
        else if (!transfer->status)
            dw_fail(&transfer->error, EIO, "%s hung up without an answer", transfer->easy.peer);
        end(transfer);
    }
    settle(client);
}

static gboolean on_socket(int fd, GIOCondition condition, void *data)
{
    drive(data, &(GList){ GINT_TO_POINTER(fd) },
          (condition & (G_IO_IN | G_IO_HUP | G_IO_ERR) ? CURL_CSELECT_IN : 0) |
              (condition & G_IO_OUT ? CURL_CSELECT_OUT : 0));
    return G_SOURCE_CONTINUE;
}

static gboolean on_reread(void *data)
{
    HttpClient *client = data;
    g_autoptr(GList) fds = g_hash_table_get_keys(client->sockets);

    client->rereader = 0;
    drive(client, fds, CURL_CSELECT_IN);
    return G_SOURCE_REMOVE;
}

static gboolean on_curl_timer(void *data)
{
    HttpClient *client = data;

    client->curl_timer = 0;
    drive(client, &(GList){ GINT_TO_POINTER(CURL_SOCKET_TIMEOUT) }, 0);
    return G_SOURCE_REMOVE;
}

static int watch_socket(CURL *curl G_GNUC_UNUSED, curl_socket_t fd, int what, void *data,
                        void *socket_data G_GNUC_UNUSED)
{
    HttpClient *client = data;
    GIOCondition wanted = (what & CURL_POLL_IN ? G_IO_IN : 0) | (what & CURL_POLL_OUT ? G_IO_OUT : 0);

    g_hash_table_remove(client->sockets, GINT_TO_POINTER(fd));
    if (what != CURL_POLL_REMOVE && wanted)
        g_hash_table_insert(client->sockets, GINT_TO_POINTER(fd),
                            GUINT_TO_POINTER(g_unix_fd_add(fd, wanted, on_socket, client)));
    return 0;
}

static void unwatch_socket(void *source)
{
    g_source_remove(GPOINTER_TO_UINT(source));
}

static int set_curl_timer(CURLM *multi G_GNUC_UNUSED, long milliseconds, void *data)
{
    HttpClient *client = data;

    g_clear_handle_id(&client->curl_timer, g_source_remove);
    if (milliseconds >= 0)
        client->curl_timer = g_timeout_add((guint)milliseconds, on_curl_timer, client);
    return 0;
}

static void open_multi(HttpClient *client)
{
    client->multi = curl_multi_init();
    (void)curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    (void)curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    (void)curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_curl_timer);
    (void)curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    (void)curl_multi_setopt(client->multi, CURLMOPT_MAX_CONCURRENT_STREAMS, MAX_STREAMS);
}

static gboolean on_deadline(void *data)
{
    HttpTransfer *transfer = data;

    transfer->timer = 0;
    dw_fail(&transfer->error, ETIMEDOUT, "%s did not %s within %.0f s", transfer->easy.peer,
            transfer->status ? "finish its answer" : "answer",
            (double)(g_get_monotonic_time() - transfer->started) / G_USEC_PER_SEC);
    end(transfer);
    if (transfer->sent)
        http_client_reset(transfer->client);
    return G_SOURCE_REMOVE;
}

static int on_sending(void *data, char *remote_ip G_GNUC_UNUSED, char *local_ip G_GNUC_UNUSED,
                      int remote_port G_GNUC_UNUSED, int local_port G_GNUC_UNUSED)
{
    HttpTransfer *transfer = data;

    transfer->sent = true;
    if (transfer->client->connecting == transfer)
        transfer->client->connecting = NULL;
    return CURL_PREREQFUNC_OK;
}

static size_t on_header(char *line, size_t size G_GNUC_UNUSED, size_t length, void *data)
{
    HttpTransfer *transfer = data;
    long status = 0;

    reread_soon(transfer->client);
    if (transfer->ended || transfer->status || length == 0 || (line[0] != '\r' && line[0] != '\n'))
        return length;
    (void)curl_easy_getinfo(transfer->easy.curl, CURLINFO_RESPONSE_CODE, &status);
    if (status < 200)
        return length;
    gint64 left_ms = transfer->deadline_ms - (g_get_monotonic_time() - transfer->started) / 1000;

    transfer->status = (int)status;
    g_source_remove(transfer->timer);
    transfer->timer = g_timeout_add((guint)MAX(left_ms, 0), on_deadline, transfer);
    if (status < 300 && transfer->handlers.opened)
        transfer->handlers.opened(transfer->status, transfer->data);
    return length;
}

/* Never reports a failure to libcurl, which would close the connection under the other transfers. */
static size_t on_body(char *bytes, size_t size G_GNUC_UNUSED, size_t length, void *data)
{
    HttpTransfer *transfer = data;

    reread_soon(transfer->client);
    if (transfer->ended)
        return length;
    if (transfer->status / 100 == 2 && transfer->handlers.received) {
        transfer->handlers.received(bytes, length, transfer->data);
    } else if (length <= transfer->max_body - transfer->body->len) {
        g_string_append_len(transfer->body, bytes, (gssize)length);
    } else {
        dw_fail(&transfer->error, EMSGSIZE, "%s sent an answer of more than %zu bytes", transfer->easy.peer,
                transfer->max_body);
        end(transfer);
    }
    return length;
}

HttpTransfer *http_start(HttpClient *client, const HttpRequest *request, const HttpHandlers *handlers,
                         void *data)
{
    HttpTransfer *transfer = g_new(HttpTransfer, 1);

    *transfer = (HttpTransfer){
        .client = client,
        .link.data = transfer,
        .turn.data = transfer,
        .handlers = *handlers,
        .data = data,
        .body = g_string_new(NULL),
        .max_body = request->max_body,
        .started = g_get_monotonic_time(),
        .deadline_ms = request->deadline_ms,
    };
    g_queue_push_tail_link(&client->transfers, &transfer->link);
    g_queue_push_tail_link(&client->waiting, &transfer->turn);
    if (easy_prepare(&transfer->easy, request, &transfer->error) < 0) {
        end(transfer);
        return transfer;
    }
    CURL *curl = transfer->easy.curl;

    (void)curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    (void)curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_sending);
    (void)curl_easy_setopt(curl, CURLOPT_PREREQDATA, transfer);
    (void)curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    (void)curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    (void)curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    transfer->timer = g_timeout_add(request->answer_ms ?: request->deadline_ms, on_deadline, transfer);
    settle_soon(client);
    return transfer;
}

void http_cancel(HttpTransfer *transfer)
{
    if (!transfer)
        return;
    transfer->cancelled = true;
    end(transfer);
}

HttpClient *http_client_new(void)
{
    HttpClient *client = g_new0(HttpClient, 1);

    (void)curl_global_init(CURL_GLOBAL_DEFAULT);
    client->sockets = g_hash_table_new_full(NULL, NULL, NULL, unwatch_socket);
    return client;
}

void http_client_reset(HttpClient *client)
{
    for (GList *link = client->transfers.head; link; link = link->next) {
        HttpTransfer *transfer = link->data;

        if (transfer->ended)
            continue;
        dw_fail(&transfer->error, ECONNRESET, "the connection to %s went silent", transfer->easy.peer);
        end(transfer);
    }
    client->reset_wanted = true;
    settle_soon(client);
}

void http_client_free(HttpClient *client)
{
    if (!client)
        return;
    for (GList *link = client->transfers.head; link; link = link->next)
        http_cancel(link->data);
    client->reset_wanted = true;
    client->freed = true;
    if (!client->busy)
        settle(client);
}
