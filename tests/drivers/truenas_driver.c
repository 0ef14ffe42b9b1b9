/* Usage: truenas_driver CONFIG STEP...
 * Keeps one client across steps, as the agent does. A step prints a line of JSON. SIGUSR1 is "the signal".
 *
 * Or: truenas_driver CONFIG discard-snapshot NAME VOLUME, for which gRPC has no call. */
#include "lib/base/json.h"
#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/truenas/truenas.h"

#include <signal.h>
#include <stdio.h>

static sigset_t signals;

static void await_signal(void)
{
    int number;

    (void)sigwait(&signals, &number);
}

static void *cancel_on_signal(void *client)
{
    await_signal();
    truenas_client_cancel(client);
    return NULL;
}

static void get(TruenasClient *client, json_object *result)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) volumes = truenas_list(client, &error);

    if (volumes && volumes->len > 0)
        json_set_text(result, "naa", ((TruenasVolume *)volumes->pdata[0])->naa);
    if (error)
        json_set_text(result, "error", truenas_error_name((TruenasError)error->code));
}

static void counters(TruenasClient *client, json_object *result)
{
    g_autoptr(GArray) all = truenas_client_counters(client);

    for (guint i = 0; i < all->len; i++)
        json_set_number(result, g_array_index(all, LunServerCounter, i).method,
                        g_array_index(all, LunServerCounter, i).calls);
}

static int discard_snapshot(const char *config, const char *name, const char *volume)
{
    const VolumeOps *ops = driver_find("truenas")->volumes;
    g_autoptr(GError) error = NULL;
    g_autoptr(Call) call = call_new(0);
    void *self = ops->open(&(DriverOptions){ config }, &error);

    if (self) {
        (void)ops->discard_snapshot(self, call, name, volume, &error);
        ops->close(self);
    }
    return puts(error ? error->message : "OK") < 0;
}

int main(int argc, char **argv)
{
    if (argc == 5 && g_str_equal(argv[2], "discard-snapshot"))
        return discard_snapshot(argv[1], argv[3], argv[4]);
    g_autoptr(TruenasConfig) config = argc > 1 ? truenas_config_load(argv[1], NULL) : NULL;
    GThread *canceller = NULL;

    if (!config)
        return 2;
    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGUSR1);
    (void)sigprocmask(SIG_BLOCK, &signals, NULL);
    (void)setlinebuf(stdout);
    g_autoptr(TruenasClient) client = truenas_client_new(config);

    for (int i = 2; i < argc; i++) {
        g_autoptr(json_object) result = json_object_new_object();

        if (g_str_equal(argv[i], "cancel-on-signal")) {
            canceller = g_thread_new("canceller", cancel_on_signal, client);
        } else if (g_str_equal(argv[i], "pause")) {
            (void)puts("\"paused\"");
            await_signal();
        } else {
            (g_str_equal(argv[i], "get") ? get : counters)(client, result);
            (void)puts(json_format(result));
        }
    }
    if (canceller)
        (void)g_thread_join(canceller);
    return 0;
}
