#include "provisioner/local/sources/luns/nas.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"

/* A key or certificate in a mounted Secret changes without notice. */
#define LOAD_PERIOD (30 * G_TIME_SPAN_SECOND)
#define RETRY_FIRST_MS 4000
#define RETRY_MOST_MS 60000

typedef struct {
    Nas *nas;
    TruenasConfig *config;
    char *name;
    uint64_t size;
    TruenasVolume *volume;
    GPtrArray *steps;
    NasEnsured done;
    void *data;
    TruenasStatus status;
    GError *error;
} NasRequest;

Nas *nas_new(const char *path, void (*progress)(void *data), void *data)
{
    Nas *nas = g_new(Nas, 1);

    *nas = (Nas){ g_strdup(path), .progress = progress, .data = data };
    return nas;
}

void nas_free(Nas *nas)
{
    g_clear_pointer(&nas->client, truenas_client_free);
    g_clear_pointer(&nas->config, truenas_config_unref);
    g_clear_error(&nas->problem);
    g_free(nas->path);
    g_free(nas);
}

void nas_refresh(Nas *nas)
{
    nas->load_at = nas->status_at = nas->retry_at = 0;
}

static void start(const WorkType *type, Nas *nas, NasRequest call)
{
    call.nas = nas;
    nas->busy = true;
    work_start(type, g_memdup2(&call, sizeof(call)));
}

static void finish(NasRequest *call)
{
    Nas *nas = call->nas;

    g_free(call->name);
    g_clear_pointer(&call->steps, g_ptr_array_unref);
    g_clear_error(&call->error);
    g_free(call);
    nas->busy = false;
    nas->progress(nas->data);
}

/* Takes over the error, which may be NULL. */
static void note_outcome(Nas *nas, GError *error)
{
    g_clear_error(&nas->problem);
    nas->problem = error;
    nas->failures = error ? nas->failures + 1 : 0;
    if (!error)
        return;
    nas->retry_at = g_get_monotonic_time() +
                    backoff_ms(nas->failures, RETRY_FIRST_MS, RETRY_MOST_MS) * G_TIME_SPAN_MILLISECOND;
    nas->load_at = MIN(nas->load_at, nas->retry_at);
    nas->status_at = 0;
}

static void load_run(void *data)
{
    NasRequest *call = data;

    call->config = truenas_config_load(call->nas->path, &call->error);
}

static void load_done(void *data)
{
    NasRequest *call = data;
    Nas *nas = call->nas;
    g_autoptr(TruenasConfig) config = call->config;

    nas->load_at = g_get_monotonic_time() + LOAD_PERIOD;
    if (!config) {
        note_outcome(nas, g_steal_pointer(&call->error));
    } else if (!nas->config || !text_equal(config->digest, nas->config->digest)) {
        for (char **warning = config->warnings; *warning; warning++)
            log_warning("%s", *warning);
        g_clear_pointer(&nas->client, truenas_client_free);
        g_clear_pointer(&nas->config, truenas_config_unref);
        nas->config = g_steal_pointer(&config);
        nas->client = truenas_client_new(nas->config);
        nas->changed_at = g_get_monotonic_time();
        nas->status_at = nas->retry_at = 0;
        note_outcome(nas, NULL);
    }
    finish(call);
}

bool nas_ready(Nas *nas)
{
    static const WorkType type = { load_run, load_done };
    gint64 now = g_get_monotonic_time();

    if (!nas->busy && now >= nas->load_at)
        start(&type, nas, (NasRequest){ 0 });
    return !nas->busy && nas->client && now >= nas->retry_at;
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

static void ensure_run(void *data)
{
    NasRequest *call = data;

    call->volume = truenas_ensure(call->nas->client, call->name, call->size,
                                  &(TruenasRun){ .steps = call->steps }, &call->error);
}

static void ensure_done(void *data)
{
    NasRequest *call = data;

    for (guint i = 0; i < call->steps->len; i++)
        log_info("LUN %s: on TrueNAS: %s", call->name, (const char *)call->steps->pdata[i]);
    if (call->steps->len > 0)
        call->nas->status_at = 0;
    note_outcome(call->nas, hits_every_call(call->error) ? g_steal_pointer(&call->error) : NULL);
    call->done(call->volume, g_steal_pointer(&call->error), call->data);
    finish(call);
}

void nas_ensure(Nas *nas, const char *name, uint64_t size, NasEnsured done, void *data)
{
    static const WorkType type = { ensure_run, ensure_done };

    start(&type, nas,
          (NasRequest){ .name = g_strdup(name),
                        .size = size,
                        .steps = g_ptr_array_new_with_free_func(g_free),
                        .done = done,
                        .data = data });
}

static void status_run(void *data)
{
    NasRequest *call = data;

    (void)truenas_status(call->nas->client, &call->status, &call->error);
}

static void status_done(void *data)
{
    NasRequest *call = data;
    Nas *nas = call->nas;

    nas->has_status = !call->error;
    nas->status = call->status;
    note_outcome(nas, g_steal_pointer(&call->error));
    finish(call);
}

void nas_poll(Nas *nas, uint64_t period_usec)
{
    static const WorkType type = { status_run, status_done };
    gint64 now = g_get_monotonic_time();

    if (!nas_ready(nas) || now < nas->status_at)
        return;
    nas->status_at = now + (gint64)period_usec;
    start(&type, nas, (NasRequest){ 0 });
}
