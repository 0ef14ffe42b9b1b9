/* TrueNAS for LUN lists. A failure that would hit every call, such as a wrong key, pauses all of them: the
 * server limits logins by address. */
#include "provisioner/drivers/lun_server.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/config/reloader.h"
#include "provisioner/drivers/truenas/truenas.h"

#include <string.h>

#define RELOAD_PERIOD (30 * G_TIME_SPAN_SECOND)
#define RETRY_FIRST_MS 4000
#define RETRY_MOST_MS 60000
#define CONFIG_DEADLINE_S 10
/* Each call has the config's timeout, but a request is a dozen of them. */
#define REQUEST_DEADLINE_MS 60000

typedef struct {
    LunServer server;
    void (*progress)(void *data);
    void *data;

    Reloader *reloader;
    gint64 reloading;      /* since when, if the config in hand is not to be used; else 0 */
    ConfigSource *changed; /* waits for the request under way */
    bool config_good;
    TruenasConfig *config;
    TruenasClient *client;

    unsigned failures;
    gint64 status_at, retry_at;
} TruenasLunServer;

/* For a LUN, or else for the status. */
typedef struct {
    TruenasLunServer *nas;
    char *name;
    uint64_t size;
    LunEnsured done;
    void *data;
    GPtrArray *steps;

    TruenasVolume *volume;
    LunServerStatus status;
    GError *error;
} TruenasLunRequest;

/* Takes over the error, which may be NULL. */
static void note_outcome(TruenasLunServer *nas, GError *error)
{
    g_clear_error(&nas->server.problem);
    nas->server.problem = error;
    nas->failures = error ? nas->failures + 1 : 0;
    if (!error)
        return;
    nas->retry_at = g_get_monotonic_time() +
                    backoff_ms(nas->failures, RETRY_FIRST_MS, RETRY_MOST_MS) * G_TIME_SPAN_MILLISECOND;
    nas->status_at = 0;
}

static void take_config(TruenasLunServer *nas)
{
    g_autoptr(ConfigSource) source = g_steal_pointer(&nas->changed);
    GError *error = NULL;
    g_autoptr(TruenasConfig) config = truenas_config_read(source, nas->server.path, &error);

    if (config && nas->config_good && text_equal(config->digest, nas->config->digest))
        return;
    nas->config_good = config != NULL;
    note_outcome(nas, error);
    nas->status_at = nas->retry_at = 0;
    if (!config || (nas->config && text_equal(config->digest, nas->config->digest)))
        return;
    for (char **warning = config->warnings; *warning; warning++)
        log_warning("%s", *warning);
    g_clear_pointer(&nas->client, truenas_client_free);
    g_clear_pointer(&nas->config, truenas_config_unref);
    nas->config = g_steal_pointer(&config);
    nas->client = truenas_client_new(nas->config);
    nas->server.address = nas->config->address;
    nas->server.dataset = nas->config->parent;
    nas->server.changed_at = g_get_monotonic_time();
}

/* The owner may close the server from `progress`. */
static void go_on(TruenasLunServer *nas)
{
    if (nas->changed && !nas->server.busy)
        take_config(nas);
    nas->progress(nas->data);
}

/* The source keeps each file's content or failure, so that take_config() needs no I/O. */
static ConfigSource *read_files(const char *path, GError **error G_GNUC_UNUSED)
{
    ConfigSource *source = config_source_new();
    g_autoptr(TruenasConfig) config G_GNUC_UNUSED = truenas_config_read(source, path, NULL);

    return source;
}

static void on_config(ConfigSource *source, const GError *error G_GNUC_UNUSED, void *data)
{
    TruenasLunServer *nas = data;

    config_source_unref(nas->changed);
    nas->changed = config_source_ref(source);
    nas->reloading = 0;
    go_on(nas);
}

static LunServer *open_server(const char *path, void (*progress)(void *data), void *data)
{
    TruenasLunServer *nas = g_new(TruenasLunServer, 1);

    *nas = (TruenasLunServer){ { g_strdup(path) }, progress, data, .reloading = g_get_monotonic_time() };
    nas->reloader = reloader_new(&(ReloaderOptions){ read_files, path, on_config, nas, RELOAD_PERIOD }, NULL);
    return &nas->server;
}

static void close_server(LunServer *server)
{
    g_autofree TruenasLunServer *nas = (TruenasLunServer *)server;

    reloader_free(nas->reloader);
    g_clear_pointer(&nas->client, truenas_client_free);
    g_clear_pointer(&nas->config, truenas_config_unref);
    g_clear_error(&server->problem);
    g_free(server->path);
}

static void cancel(LunServer *server)
{
    TruenasClient *client = ((TruenasLunServer *)server)->client;

    if (client)
        truenas_client_cancel(client);
}

static void refresh(LunServer *server)
{
    TruenasLunServer *nas = (TruenasLunServer *)server;

    nas->status_at = nas->retry_at = 0;
    nas->reloading = g_get_monotonic_time();
    reloader_force(nas->reloader);
}

static bool hits_every_call(const GError *error)
{
    static const TruenasError codes[] = {
        TRUENAS_ERROR_UNREACHABLE,  TRUENAS_ERROR_TIMEOUT,   TRUENAS_ERROR_CANCELLED,
        TRUENAS_ERROR_CERTIFICATE,  TRUENAS_ERROR_NEEDS_TLS, TRUENAS_ERROR_WRONG_KEY,
        TRUENAS_ERROR_RATE_LIMITED,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (g_error_matches(error, TRUENAS_ERROR, codes[i]))
            return true;
    return false;
}

static void request_run(void *data)
{
    TruenasLunRequest *request = data;

    if (request->name)
        request->volume = truenas_ensure(request->nas->client, request->name, request->size,
                                         &(TruenasRun){ .steps = request->steps }, &request->error);
    else
        (void)truenas_status(request->nas->client, &request->status, &request->error);
}

static void take_volume(TruenasLunRequest *request)
{
    g_autoptr(TruenasVolume) volume = request->volume;
    LunExport *export = volume ? g_new(LunExport, 1) : NULL;

    for (guint i = 0; i < request->steps->len; i++)
        log_info("LUN %s: on TrueNAS: %s", request->name, (const char *)request->steps->pdata[i]);
    if (request->steps->len > 0)
        request->nas->status_at = 0;
    if (volume)
        *export = (LunExport){ g_strdup(volume->iqn), g_strdupv(volume->portals),
                               (int)volume->lun,      g_strdup(volume->naa),
                               volume->used,          g_strdupv(volume->drift) };
    note_outcome(request->nas, hits_every_call(request->error) ? g_steal_pointer(&request->error) : NULL);
    request->done(export, request->error, request->data);
    g_free(request->name);
    g_ptr_array_unref(request->steps);
}

static void request_done(void *data)
{
    g_autofree TruenasLunRequest *request = data;

    if (request->name) {
        take_volume(request);
    } else {
        request->nas->server.has_status = !request->error;
        request->nas->server.status = request->status;
        note_outcome(request->nas, request->error);
    }
    request->nas->server.busy = false;
    go_on(request->nas);
}

static void request_late(void *data)
{
    TruenasLunServer *nas = ((TruenasLunRequest *)data)->nas;

    g_clear_error(&nas->server.problem);
    g_set_error(&nas->server.problem, TRUENAS_ERROR, TRUENAS_ERROR_TIMEOUT,
                "TrueNAS at %s has not finished a request in %d s", nas->server.address,
                REQUEST_DEADLINE_MS / 1000);
    nas->progress(nas->data);
}

static bool is_ready(const TruenasLunServer *nas)
{
    return !nas->server.busy && !nas->reloading && nas->config_good &&
           g_get_monotonic_time() >= nas->retry_at;
}

static void start(const TruenasLunRequest *request)
{
    static const WorkType type = { request_run, request_done, request_late, REQUEST_DEADLINE_MS };

    request->nas->server.busy = true;
    work_start(&type, g_memdup2(request, sizeof(*request)));
}

static bool ensure(LunServer *server, const char *name, uint64_t size, LunEnsured done, void *data)
{
    TruenasLunServer *nas = (TruenasLunServer *)server;

    if (!is_ready(nas))
        return false;
    start(&(TruenasLunRequest){ nas, g_strdup(name), size, done, data,
                                g_ptr_array_new_with_free_func(g_free) });
    return true;
}

static void poll_status(LunServer *server, uint64_t period_usec)
{
    TruenasLunServer *nas = (TruenasLunServer *)server;
    gint64 now = g_get_monotonic_time();

    if (nas->reloading && now - nas->reloading > CONFIG_DEADLINE_S * G_TIME_SPAN_SECOND && !server->problem)
        g_set_error(&server->problem, TRUENAS_ERROR, TRUENAS_ERROR_TIMEOUT,
                    "reading %s, or a file that it names, has not ended in %d s", server->path,
                    CONFIG_DEADLINE_S);
    if (!is_ready(nas) || now < nas->status_at)
        return;
    nas->status_at = now + (gint64)period_usec;
    start(&(TruenasLunRequest){ nas });
}

static GArray *count_calls(const LunServer *server)
{
    TruenasClient *client = ((const TruenasLunServer *)server)->client;

    return client ? truenas_client_counters(client) : g_array_new(FALSE, FALSE, sizeof(LunServerCounter));
}

static const char *reason(const GError *error)
{
    if (error->domain != TRUENAS_ERROR)
        return NULL;
    g_autofree char *word = g_strconcat("truenas_", truenas_error_name(error->code), NULL);

    return g_intern_string(word);
}

static bool stops_logins(const GError *error)
{
    return g_error_matches(error, TRUENAS_ERROR, TRUENAS_ERROR_SERVICE_OFF);
}

static int check_config(const char *path, char *const *names, char ***ret_warnings, GError **error)
{
    g_autoptr(TruenasConfig) config = truenas_config_read(NULL, path, error);

    if (!config)
        return -1;
    *ret_warnings = g_strdupv(config->warnings);
    for (; *names; names++)
        if (truenas_check_name(config, *names, error) < 0)
            return -1;
    return 0;
}

#define FIX_TRUENAS "read the server's own log; `diskwarden truenas list` repeats the attempt"

static const char *const truenas_fixes[TRUENAS_ERROR_COUNT] = {
    [TRUENAS_ERROR_UNREACHABLE] = "check httpConnection's host and port, and the network",
    [TRUENAS_ERROR_TIMEOUT] = "check the network and the server's load",
    [TRUENAS_ERROR_CERTIFICATE] = "give httpConnection the server's CA, or pin its certificate",
    [TRUENAS_ERROR_NEEDS_TLS] = "set httpConnection's protocol to https",
    [TRUENAS_ERROR_WRONG_KEY] = "make a new API key on the server, and put it into the config",
    [TRUENAS_ERROR_FORBIDDEN] = "give the key's user the missing role, or allow this host's address",
    [TRUENAS_ERROR_RATE_LIMITED] = "wait a minute",
    [TRUENAS_ERROR_NO_DATASET] = "create or unlock the parent dataset",
    [TRUENAS_ERROR_NO_GROUP] = "correct the ids in targetGroups",
    [TRUENAS_ERROR_POOL_FULL] = "free space in the pool, or ask for a smaller size",
    [TRUENAS_ERROR_SERVICE_OFF] = "start the iSCSI service on the server",
    [TRUENAS_ERROR_BAD_NAME] = "correct the LUN's name in lunLists",
    [TRUENAS_ERROR_BAD_SIZE] = "correct the LUN's size in lunLists",
    [TRUENAS_ERROR_NOT_OURS] = "give the LUN a name that nothing else on the server has",
    [TRUENAS_ERROR_DELETING] = "finish that with `diskwarden truenas delete`",
};

static const char *fix(const char *word)
{
    for (int code = 0; g_str_has_prefix(word, "truenas_") && code < TRUENAS_ERROR_COUNT; code++)
        if (text_equal(word + strlen("truenas_"), truenas_error_name(code)))
            return truenas_fixes[code] ?: FIX_TRUENAS;
    return NULL;
}

static void audit(Checks *checks, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TruenasConfig) config = truenas_config_load(path, &error);
    LunServerStatus status;

    if (!config) {
        check_fail(checks, "truenas",
                   "correct the back end's config, and provide the files and variables that it names", "%s",
                   error->message);
        return;
    }
    g_autoptr(TruenasClient) client = truenas_client_new(config);

    for (char **warning = config->warnings; *warning; warning++)
        check_warn(checks, "truenas", "change that key in the back end's config", "%s", *warning);
    if (truenas_status(client, &status, &error) < 0) {
        check_fail(checks, "truenas",
                   (error->domain == TRUENAS_ERROR ? truenas_fixes[error->code] : NULL) ?: FIX_TRUENAS,
                   "%s: %s", path, error->message);
        return;
    }
    g_autofree char *available = text_size(status.available);

    if (status.iscsi_running)
        check_pass(checks, "truenas", "%s runs %s, with %s free in %s", config->address, status.release,
                   available, config->parent);
    else
        check_fail(checks, "truenas", truenas_fixes[TRUENAS_ERROR_SERVICE_OFF],
                   "the iSCSI service of %s is off", config->address);
}

const LunServerOps truenas_lun_server = {
    .open = open_server,
    .close = close_server,
    .cancel = cancel,
    .refresh = refresh,
    .ensure = ensure,
    .poll = poll_status,
    .counters = count_calls,
    .reason = reason,
    .stops_logins = stops_logins,
    .check_config = check_config,
    .audit = audit,
    .fix = fix,
};
