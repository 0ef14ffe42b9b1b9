#include "agent/doctor/server.h"

#include <signal.h>

#define LOOK_USEC (100 * G_TIME_SPAN_MILLISECOND)

bool backend_secret_is_reference(const char *text)
{
    return g_regex_match_simple("^[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*(/[-._a-zA-Z0-9]+)?$", text,
                                G_REGEX_DOLLAR_ENDONLY, 0);
}

int backend_secret_read(KubeSync *sync, const char *reference, const Driver *driver, DriverOptions *options,
                        GError **error)
{
    g_auto(GStrv) parts = g_strsplit(reference, "/", 3);
    g_autoptr(json_object) secret =
        kube_sync_get(sync, &(KubeTarget){ "/api/v1", "secrets", parts[0], parts[1] }, error);
    g_autoptr(ConfigSource) source = config_source_new();
    g_autoptr(GString) keys = g_string_new(NULL);
    const char *wanted = parts[2] ?: driver->replaces.secret_key;

    if (!secret)
        return -1;
    json_object *data = json_child(secret, "data");
    const ConfigFile *config = NULL;

    source->path = g_strdup_printf("the Secret %s/%s", parts[0], parts[1]);
    json_object_object_foreach (data, key, value) {
        gsize size = 0;
        guchar *bytes = g_base64_decode(json_as_text(value) ?: "", &size);

        config_source_put(source, key, g_bytes_new_take(bytes, size));
        g_string_append_printf(keys, "%s%s", keys->len ? ", " : "", key);
        if (g_str_equal(key, wanted) || (!parts[2] && json_object_object_length(data) == 1))
            config = source->files->pdata[source->files->len - 1];
    }
    if (!config)
        return dw_fail(error, ENOENT, "%s has no key %s (it has: %s)", source->path, wanted,
                       keys->len ? keys->str : "none");
    options->config = g_strconcat(source->path, "/", config->key, NULL);
    options->source = g_steal_pointer(&source);
    return 0;
}

static int signals;

static void count_signal(int number G_GNUC_UNUSED)
{
    g_atomic_int_inc(&signals);
}

/* No main loop runs while a back end's call blocks. */
void interruptions_catch(void)
{
    const struct sigaction action = { .sa_handler = count_signal, .sa_flags = SA_RESTART };

    (void)sigaction(SIGINT, &action, NULL);
    (void)sigaction(SIGTERM, &action, NULL);
    (void)sigaction(SIGHUP, &action, NULL);
}

int interruptions(void)
{
    return g_atomic_int_get(&signals);
}

/* A back end's calls block, so only another thread can end them. */
static void *ring(void *data)
{
    TimedServer *server = data;

    while (g_get_monotonic_time() < server->deadline && interruptions() < 2)
        if (g_async_queue_timeout_pop(server->closing, LOOK_USEC))
            return NULL;
    g_atomic_int_set(&server->cut, true);
    server->ops->cancel(server->self);
    return NULL;
}

TimedServer *timed_server_open(const Driver *driver, const DriverOptions *options, gint64 timeout_usec,
                               GError **error)
{
    void *self = driver->volumes->open(options, error);

    if (!self)
        return NULL;
    TimedServer *server = g_new(TimedServer, 1);

    *server = (TimedServer){ driver->volumes, self, .deadline = g_get_monotonic_time() + timeout_usec,
                             .closing = g_async_queue_new() };
    server->alarm = g_thread_new("alarm", ring, server);
    return server;
}

void timed_server_close(TimedServer *server)
{
    if (!server)
        return;
    g_async_queue_push(server->closing, server);
    (void)g_thread_join(server->alarm);
    g_async_queue_unref(server->closing);
    server->ops->close(server->self);
    g_free(server);
}
