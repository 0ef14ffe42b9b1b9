#include "provisioner/drivers/proxmox/client.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

#define DEFAULT_CONFIG "/etc/proxmox/config.yaml"
#define CONNECTIONS 4 /* pveproxy has three workers */
#define MAX_REPLY (32 << 20)
#define TASK_PATIENCE (3 * G_TIME_SPAN_MINUTE)
#define TICKET_LIFE G_TIME_SPAN_HOUR /* half of what the server grants */
#define MAX_ATTEMPTS 10
#define MAX_FAILED_POLLS 3

static void free_cluster(ProxmoxCluster *cluster)
{
    api_client_free(cluster->api);
    g_free(cluster->ticket);
    g_free(cluster->csrf_token);
    g_hash_table_unref(cluster->node_ids);
    g_hash_table_unref(cluster->slot_failures);
    g_mutex_clear(&cluster->mutex);
    g_free(cluster);
}

void *proxmox_open(const DriverOptions *options, GError **error)
{
    ProxmoxConfig *config = proxmox_config_read(options->source, options->config ?: DEFAULT_CONFIG, error);

    if (!config)
        return NULL;
    GPtrArray *clusters = g_ptr_array_new_with_free_func((GDestroyNotify)free_cluster);

    for (guint i = 0; i < config->clusters->len; i++) {
        ProxmoxCluster *cluster = g_new(ProxmoxCluster, 1);

        *cluster = (ProxmoxCluster){ config->clusters->pdata[i], api_client_new(options, CONNECTIONS),
                                     .node_ids = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                     .slot_failures = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
        g_mutex_init(&cluster->mutex);
        g_ptr_array_add(clusters, cluster);
    }
    for (guint i = 0; i < config->warnings->len; i++)
        log_warning("%s", (const char *)config->warnings->pdata[i]);
    for (guint i = 0; i < config->remarks->len; i++)
        log_info("%s", (const char *)config->remarks->pdata[i]);
    return g_memdup2(&(Proxmox){ config, clusters }, sizeof(Proxmox));
}

void proxmox_cancel(void *self)
{
    const GPtrArray *clusters = ((Proxmox *)self)->clusters;

    for (guint i = 0; i < clusters->len; i++)
        api_client_cancel(((ProxmoxCluster *)clusters->pdata[i])->api);
}

void proxmox_close(void *self)
{
    g_autofree Proxmox *proxmox = self;

    g_ptr_array_unref(proxmox->clusters);
    proxmox_config_free(proxmox->config);
}

ProxmoxClient *proxmox_client(ProxmoxCluster *cluster, Call *call)
{
    return call_keep(
        call, g_memdup2(&(ProxmoxClient){ cluster, cluster->config, call }, sizeof(ProxmoxClient)), g_free);
}

ProxmoxClient *proxmox_client_for(const Proxmox *self, Call *call, const char *region)
{
    for (guint i = 0; i < self->clusters->len; i++)
        if (text_equal(((ProxmoxCluster *)self->clusters->pdata[i])->config->region, region))
            return proxmox_client(self->clusters->pdata[i], call);
    return NULL;
}

int proxmox_refuse_region(const Proxmox *self, const char *source, const char *region, GrpcStatus code,
                          GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);

    for (guint i = 0; i < self->clusters->len; i++)
        g_string_append_printf(known, "%s%s", i ? ", " : "",
                               ((ProxmoxCluster *)self->clusters->pdata[i])->config->region);
    return grpc_fail(error, code, "%s gives the region %.63s, but the config has a cluster only for %s",
                     source, region ?: "(none)", known->str);
}

static ApiReply *transmit(ProxmoxClient *client, const ProxmoxRequest *request, const char *const *headers,
                          GError **error)
{
    const ProxmoxClusterConfig *config = client->config;
    bool has_body = text_equal(request->method, "POST") || text_equal(request->method, "PUT");
    g_autoptr(GString) url = g_string_new(config->url), form = g_string_new(NULL);

    for (const char *const *segment = request->path; *segment; segment++) {
        /* Names come from earlier replies, and escaping leaves dots as they are. */
        if (!(*segment)[strspn(*segment, ".")]) {
            (void)grpc_fail(error, GRPC_UNAVAILABLE, "\"%s\" can name nothing in a URL", *segment);
            return NULL;
        }
        g_string_append_uri_escaped(g_string_append_c(url, '/'), *segment, NULL, FALSE);
    }
    for (const char *const *field = request->fields; field && *field; field += 2) {
        g_string_append_printf(form, "%s%s=", form->len ? "&" : "", field[0]);
        g_string_append_uri_escaped(form, field[1], NULL, FALSE);
    }
    if (!has_body && form->len)
        g_string_append_printf(url, "?%s", form->str);
    HttpRequest http = {
        .method = request->method ?: "GET",
        .url = url->str,
        .headers = headers,
        .body = has_body ? form->str : NULL,
        .access = { .authority = config->authority, .insecure = config->insecure, .pin = config->pin },
        .max_body = MAX_REPLY,
        .deadline_ms = config->timeout_ms,
    };

    return api_client_call(client->cluster->api, client->call, request->operation, &http, request->if_awaited,
                           error);
}

static bool fits_header(const char *text)
{
    return text && g_regex_match_simple("^[ -~\\x80-\\xff]+\\z", text, G_REGEX_RAW, 0);
}

static int log_in(ProxmoxClient *client, GError **error)
{
    ProxmoxRequest request = { "login", "POST", PROXMOX_LIST("access", "ticket"),
                               PROXMOX_LIST("username", client->config->username, "password",
                                            client->config->password) };
    g_autoptr(ApiReply) reply = transmit(client, &request, NULL, error);

    if (!reply || proxmox_reply_check(reply, error) < 0)
        return -1;
    json_object *data = json_at(reply->body, "data");
    const char *ticket = json_text(data, "ticket"), *csrf_token = json_text(data, "CSRFPreventionToken");

    if (!fits_header(ticket) || !fits_header(csrf_token) || proxmox_number(data, "NeedTFA"))
        return grpc_fail(error, GRPC_UNAUTHENTICATED, "a password alone gets no ticket: use an API token");
    text_set(&client->cluster->ticket, ticket);
    text_set(&client->cluster->csrf_token, csrf_token);
    client->cluster->renew_at = g_get_monotonic_time() + TICKET_LIFE;
    return 0;
}

static ApiReply *transmit_with_ticket(ProxmoxClient *client, const ProxmoxRequest *request, bool renew,
                                      GError **error)
{
    ProxmoxCluster *cluster = client->cluster;
    g_autoptr(Lock) turn = lock_acquire(&cluster->locks, client->call, "login", LOCK_EXCLUSIVE,
                                        client->config->timeout_ms, error);

    if (!turn)
        return NULL;
    if ((renew || !cluster->ticket || g_get_monotonic_time() > cluster->renew_at) &&
        log_in(client, error) < 0)
        return NULL;
    g_autofree char *cookie = g_strconcat("Cookie: PVEAuthCookie=", cluster->ticket, NULL);
    g_autofree char *csrf = g_strconcat("CSRFPreventionToken: ", cluster->csrf_token, NULL);

    lock_release(g_steal_pointer(&turn));
    return transmit(client, request, PROXMOX_LIST(cookie, csrf), error);
}

static ApiReply *send_request(ProxmoxClient *client, const ProxmoxRequest *request, GError **error)
{
    if (client->config->token) {
        g_autofree char *header = g_strconcat("Authorization: PVEAPIToken=", client->config->token, NULL);

        return transmit(client, request, PROXMOX_LIST(header), error);
    }
    g_autoptr(ApiReply) reply = transmit_with_ticket(client, request, false, error);

    return reply && reply->status == 401 ? transmit_with_ticket(client, request, true, error)
                                         : g_steal_pointer(&reply);
}

static int blame(const ProxmoxClient *client, const ProxmoxRequest *request, GError **error)
{
    g_autofree char *path = g_strjoinv("/", (char **)request->path);

    g_prefix_error(error, "Proxmox cluster %s, %s /%s: ", client->config->region, request->method ?: "GET",
                   path);
    return -1;
}

json_object *proxmox_get(ProxmoxClient *client, const ProxmoxRequest *request, json_type type, GError **error)
{
    g_autoptr(ApiReply) reply = send_request(client, request, error);

    if (reply && proxmox_reply_check(reply, error) == 0) {
        if (json_object_is_type(json_at(reply->body, "data"), type))
            return json_object_get(json_at(reply->body, "data"));
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "the reply holds no %s", json_type_to_name(type));
    }
    blame(client, request, error);
    return NULL;
}

static int await_task(ProxmoxClient *client, const char *member, const char *upid, bool *unsure,
                      GError **error)
{
    ProxmoxRequest poll = { "task_status", NULL, PROXMOX_LIST("nodes", member, "tasks", upid, "status") };
    gint64 deadline = g_get_monotonic_time() + TASK_PATIENCE;

    for (unsigned pause_ms = 10, failures = 0;; pause_ms = MIN(pause_ms * 2, 500)) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(json_object) status = proxmox_get(client, &poll, json_type_object, &failure);
        int r = proxmox_task_check(status, error);

        if (r <= 0)
            return r;
        failures = failure ? failures + 1 : 0;
        if (failures == MAX_FAILED_POLLS || g_get_monotonic_time() > deadline ||
            api_client_pause(client->cluster->api, pause_ms, NULL) < 0) {
            *unsure = true;
            return grpc_fail(error, GRPC_UNAVAILABLE, "the task may still run%s%s", failure ? ": " : "",
                             failure ? failure->message : "");
        }
    }
}

int proxmox_change(ProxmoxClient *client, const ProxmoxRequest *request, bool *unsure, GError **error)
{
    g_autoptr(ApiReply) reply = send_request(client, request, error);

    if (!reply || !proxmox_reply_is_final(reply))
        *unsure = true;
    if (!reply || proxmox_reply_check(reply, error) < 0)
        return blame(client, request, error);
    const char *upid = json_text(reply->body, "data");
    g_autofree char *member = proxmox_task_member(upid);

    return member && await_task(client, member, upid, unsure, error) < 0 ? blame(client, request, error) : 0;
}

bool proxmox_try_again(ProxmoxClient *client, unsigned attempt, GError **error)
{
    if (attempt + 1 >= MAX_ATTEMPTS || !proxmox_lost_race(*error) ||
        api_client_pause(client->cluster->api, (unsigned)g_random_int_range(0, 40 << MIN(attempt, 5)), NULL) <
            0)
        return false;
    g_clear_error(error);
    return true;
}
