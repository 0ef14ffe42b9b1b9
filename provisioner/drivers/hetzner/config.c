#include "provisioner/drivers/hetzner/config.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/hetzner/names.h"

#define DEFAULT_ENDPOINT "https://api.hetzner.cloud/v1"
#define BOM "\xef\xbb\xbf"
#define MAX_TOKEN 1024
#define MIN_POLL_MS 10
#define MAX_POLL_MS 60000

/* Without surrounding white space; NULL if it is unset or empty. */
static char *variable(const char *name)
{
    g_autofree char *value = g_strdup(g_getenv(name));

    return value && *g_strstrip(value) ? g_steal_pointer(&value) : NULL;
}

static char *parse_token(const char *bytes, size_t length, const char *origin, GError **error)
{
    g_autofree char *text = g_strndup(length ? bytes : "", length);
    bool valid = strlen(text) == length;
    const char *token = g_strstrip(text + (g_str_has_prefix(text, BOM) ? strlen(BOM) : 0));

    for (const char *c = token; *c; c++)
        valid = valid && g_ascii_isgraph(*c);
    if (valid && *token && strlen(token) <= MAX_TOKEN)
        return g_strdup(token);
    dw_fail(error, EINVAL,
            "%s must hold the API token and nothing else: one word of up to %d ASCII characters", origin,
            MAX_TOKEN);
    return NULL;
}

char *hetzner_read_token(ConfigSource *source, const char *file, GError **error)
{
    g_autoptr(GBytes) content = config_source_file(source, file, file, error);

    return content ? parse_token(g_bytes_get_data(content, NULL), g_bytes_get_size(content), file, error)
                   : NULL;
}

static int load_token(HetznerConfig *config, ConfigSource *source, const char *path, GError **error)
{
    g_autofree char *given = variable("HCLOUD_TOKEN");

    if (path)
        config->token_file =
            g_file_test(path, G_FILE_TEST_IS_DIR) ? g_build_filename(path, "token", NULL) : g_strdup(path);
    else if (!given && !(config->token_file = variable("HCLOUD_TOKEN_FILE")))
        return dw_fail(error, EINVAL,
                       "no API token: set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE, or give --backend-config");
    config->token = config->token_file ? hetzner_read_token(source, config->token_file, error)
                                       : parse_token(given, strlen(given), "HCLOUD_TOKEN", error);
    return config->token ? 0 : -1;
}

static int load_endpoint(HetznerConfig *config, GError **error)
{
    config->endpoint = variable("HCLOUD_ENDPOINT") ?: g_strdup(DEFAULT_ENDPOINT);
    g_autoptr(GUri) uri = g_uri_parse(config->endpoint, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : NULL;
    g_autofree char *printable = text_printable(config->endpoint);

    if ((!text_equal(scheme, "https") && !text_equal(scheme, "http")) || !*(g_uri_get_host(uri) ?: "") ||
        strpbrk(config->endpoint, "?#@ ") || !text_equal(printable, config->endpoint))
        return dw_fail(error, EINVAL, "HCLOUD_ENDPOINT must be a URL such as " DEFAULT_ENDPOINT);
    while (g_str_has_suffix(config->endpoint, "/"))
        *strrchr(config->endpoint, '/') = '\0';
    return 0;
}

static int load_poll_interval(HetznerConfig *config, GError **error)
{
    g_autofree char *seconds = variable("HCLOUD_POLLING_INTERVAL_SECONDS");
    g_autofree char *duration = g_strconcat(seconds ?: "3", "s", NULL);
    uint64_t usec = 0;

    if (duration[strspn(duration, G_CSET_DIGITS ".") + 1] || parse_duration(duration, &usec, NULL) < 0 ||
        usec / 1000 < MIN_POLL_MS || usec / 1000 > MAX_POLL_MS)
        return dw_fail(error, EINVAL, "HCLOUD_POLLING_INTERVAL_SECONDS must be a number from 0.01 to 60");
    config->poll_ms = (unsigned)(usec / 1000);
    return 0;
}

/* What new volumes get, and where they go. */
static int load_defaults(HetznerConfig *config, GError **error)
{
    g_autofree char *id = variable("HCLOUD_SERVER_ID");
    g_autoptr(GError) failure = NULL;

    config->labels = json_object_new_object();
    config->server = hetzner_parse_id(id);
    config->server_name = variable("KUBE_NODE_NAME");
    if (hetzner_add_labels(config->labels, g_getenv("HCLOUD_VOLUME_EXTRA_LABELS"), &failure) < 0)
        return dw_fail(error, EINVAL, "HCLOUD_VOLUME_EXTRA_LABELS: %s", failure->message);
    if (id && !config->server)
        return dw_fail(error, EINVAL, "HCLOUD_SERVER_ID must be the number of a server");
    return hetzner_default_location(&config->location, error);
}

int hetzner_default_location(char **ret_location, GError **error)
{
    g_autofree char *given = variable("HCLOUD_VOLUME_DEFAULT_LOCATION");
    g_autofree char *location = given ? g_ascii_strdown(given, -1) : NULL;

    if (location && !hetzner_is_location(location))
        return dw_fail(error, EINVAL, "HCLOUD_VOLUME_DEFAULT_LOCATION must be a location such as fsn1");
    *ret_location = g_steal_pointer(&location);
    return 0;
}

int hetzner_provided_by(bool *ret_enabled, GError **error)
{
    /* What Go's ParseBool takes, false and true in turn. */
    static const char *const words[] = { "false", "true", "f", "t", "0", "1" };
    g_autofree char *given = variable("ENABLE_PROVIDED_BY_TOPOLOGY");
    int index = given ? text_lookup(words, G_N_ELEMENTS(words), given, NULL) : 0;

    if (index < 0)
        return dw_fail(error, EINVAL, "ENABLE_PROVIDED_BY_TOPOLOGY must be true or false");
    *ret_enabled = index % 2;
    return 0;
}

HetznerConfig *hetzner_config_read(ConfigSource *source, const char *path, GError **error)
{
    g_autoptr(HetznerConfig) config = g_new0(HetznerConfig, 1);

    if (load_token(config, source, path, error) < 0 || load_endpoint(config, error) < 0 ||
        load_poll_interval(config, error) < 0 || load_defaults(config, error) < 0 ||
        hetzner_provided_by(&config->provided_by, error) < 0)
        return NULL;
    return g_steal_pointer(&config);
}

void hetzner_config_free(HetznerConfig *config)
{
    if (!config)
        return;
    g_free(config->endpoint);
    g_free(config->token);
    g_free(config->token_file);
    json_object_put(config->labels);
    g_free(config->location);
    g_free(config->server_name);
    g_free(config);
}
