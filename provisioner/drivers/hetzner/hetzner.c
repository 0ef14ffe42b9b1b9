/* The back end for Hetzner Cloud volumes. */
#include "provisioner/drivers/hetzner/operations.h"
#include "provisioner/drivers/unread.h"

#define CONNECTIONS 8

static void *hetzner_open(const BackendOptions *options, GError **error)
{
    HetznerConfig *config = hetzner_config_read(options->source, options->config, error);

    if (!config)
        return NULL;
    unread_variables((const char *const[]){ "HCLOUD_DEBUG", "LOG_LEVEL", NULL }, "give --log-level");
    unread_variables((const char *const[]){ "ENABLE_METRICS", "METRICS_ENDPOINT", NULL }, "give --listen");
    unread_variables((const char *const[]){ "CSI_ENDPOINT", NULL }, "give --endpoint");
    Hetzner *hetzner = g_new0(Hetzner, 1);

    hetzner->config = config;
    hetzner->api = api_client_new(options, CONNECTIONS);
    g_mutex_init(&hetzner->lock);
    return hetzner;
}

static void hetzner_cancel(void *self)
{
    api_client_cancel(((Hetzner *)self)->api);
}

static void hetzner_close(void *self)
{
    Hetzner *hetzner = self;

    api_client_free(hetzner->api);
    hetzner_config_free(hetzner->config);
    g_clear_pointer(&hetzner->listing, g_array_unref);
    g_mutex_clear(&hetzner->lock);
    g_free(hetzner);
}

static char *hetzner_check(void *self, Call *call, GError **error)
{
    Hetzner *hetzner = self;
    g_autoptr(GPtrArray) volumes = hetzner_list(hetzner, call, error);

    if (!volumes)
        return NULL;
    g_autofree char *location = hetzner_home_location(hetzner, call, NULL);

    return g_strdup_printf("%s accepts the token; volumes in the project: %u; default location: %s",
                           hetzner->config->endpoint, volumes->len, location ?: "none");
}

static bool reads_parameter(void *self G_GNUC_UNUSED, const char *key, bool of_snapshot G_GNUC_UNUSED)
{
    return g_ascii_strcasecmp(key, HETZNER_FORMAT_OPTIONS) == 0 || g_ascii_strcasecmp(key, "labels") == 0;
}

const Backend hetzner_backend = {
    .topology = true,
    .open = hetzner_open,
    .cancel = hetzner_cancel,
    .close = hetzner_close,
    .check = hetzner_check,
    .reads_parameter = reads_parameter,
    .create = hetzner_create,
    .destroy = hetzner_destroy,
    .get = hetzner_get,
    .list = hetzner_list,
    .expand = hetzner_expand,
    .attach = hetzner_attach,
    .detach = hetzner_detach,
};
