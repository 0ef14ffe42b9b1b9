#include "provisioner/drivers/proxmox/config.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/net/pin.h"
#include "provisioner/drivers/proxmox/names.h"
#include "provisioner/drivers/unread.h"

#define API_PATH "/api2/json"
#define DEFAULT_OWNER 9999
#define DEFAULT_TIMEOUT_SECONDS 40 /* a member gives up on another after 30 */
#define MAX_CLUSTERS 64

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_DOLLAR_ENDONLY, 0);
}

static char *read_secret(const Section *section, const char *key)
{
    return field_secret_as(section, key, "_file", "_env");
}

static char *read_url(const Section *section)
{
    g_autofree char *url = field_required(section, "url");

    if (!url ||
        !matches("^https?://([a-z0-9][a-z0-9._-]*|\\[[0-9a-f:.]+\\])(:[0-9]{1,5})?(/[\\w./~-]*)?$", url)) {
        field_error(section, "url", "must be written as https://HOST:8006" API_PATH);
        return NULL;
    }
    for (size_t end = strlen(url); url[end - 1] == '/';)
        url[--end] = '\0';
    return g_strconcat(url, g_str_has_suffix(url, API_PATH) ? NULL : API_PATH, NULL);
}

static void read_credentials(const Section *section, ProxmoxClusterConfig *cluster)
{
    g_autofree char *id = read_secret(section, "token_id"), *secret = read_secret(section, "token_secret");

    cluster->username = field_text(section, "username");
    cluster->password = read_secret(section, "password");
    if (cluster->username && cluster->password) {
        if (id || secret)
            field_error(section, "username", "and a token exclude each other");
    } else if (!id || !secret) {
        field_error(section, id ? "token_secret" : "token_id",
                    "is missing: give token_id and token_secret, or username and password");
    } else if (!matches("^[!-~\\x80-\\xff]{1,128}@[\\w.-]{1,64}![\\w.-]{1,64}$", id)) {
        field_error(section, "token_id", "must be written as USER@REALM!NAME");
    } else if (!matches("^[\\w.~+/-]{1,256}$", secret)) {
        field_error(section, "token_secret", "must be the token's value alone, which is a UUID");
    } else {
        cluster->token = g_strconcat(id, "=", secret, NULL);
        if (cluster->username || cluster->password)
            field_warning(section, cluster->username ? "username" : "password", "is ignored beside a token");
    }
}

/* The pin of the certificate under `key`, whose text goes to *ret_pem. */
static char *read_certificate(const Section *section, const char *key, GBytes **ret_pem)
{
    g_autofree char *pem = read_secret(section, key);
    char *pin = pem ? pin_from_certificate(pem) : NULL;

    if (pem && !pin)
        field_error(section, key, "or %s_file holds no certificate in PEM form", key);
    if (pem && ret_pem)
        *ret_pem = g_bytes_new(pem, strlen(pem));
    return pin;
}

static void read_trust(const Section *section, ProxmoxClusterConfig *cluster)
{
    bool plain = cluster->url && matches("^http:", cluster->url);

    g_free(read_certificate(section, "ca", &cluster->authority));
    cluster->pin = read_certificate(section, "pinned_certificate", NULL);
    cluster->insecure = field_flag(section, "insecure", false) && !cluster->authority && !cluster->pin;
    if (cluster->authority && cluster->pin)
        field_error(section, "ca", "and pinned_certificate exclude each other");
    if (plain && (cluster->authority || cluster->pin))
        field_error(section, "url", "must begin with https for a certificate to be checked");
    if (plain)
        field_warning(section, "url", "has no TLS, so the credentials cross the network in clear");
    else if (cluster->insecure)
        field_warning(section, "insecure",
                      "lets anyone on the network pose as Proxmox and take the token: set ca_file");
}

static unsigned read_timeout(const Section *section)
{
    g_autofree char *text = field_text(section, "timeout");
    uint64_t usec = (uint64_t)DEFAULT_TIMEOUT_SECONDS * G_USEC_PER_SEC;

    if (text && (parse_duration(text, &usec, NULL) < 0 || usec < 1000 || usec > 10 * G_TIME_SPAN_MINUTE))
        field_error(section, "timeout", "must be a duration of at most 10m, such as 40s");
    return (unsigned)(usec / 1000);
}

static void add_cluster(const Section *section, GPtrArray *clusters)
{
    ProxmoxClusterConfig *cluster = g_new0(ProxmoxClusterConfig, 1);

    cluster->url = read_url(section);
    cluster->region = field_required(section, "region");
    if (cluster->region && !proxmox_is_name(cluster->region))
        field_error(section, "region",
                    "must be a label value: at most 63 letters, digits, \"-\", \"_\" and \".\"");
    for (guint i = 0; i < clusters->len; i++)
        if (text_equal(((ProxmoxClusterConfig *)clusters->pdata[i])->region, cluster->region))
            field_error(section, "region", "is that of an earlier cluster");
    cluster->timeout_ms = read_timeout(section);
    read_credentials(section, cluster);
    read_trust(section, cluster);
    g_ptr_array_add(clusters, cluster);
}

static void read_clusters(const Section *top, GPtrArray *clusters)
{
    const YamlNode *list = field_typed(top, "clusters", YAML_LIST);

    if (!list || list->count == 0 || list->count > MAX_CLUSTERS) {
        field_error(top, "clusters", "must list from 1 to %d clusters", MAX_CLUSTERS);
        return;
    }
    for (size_t i = 0; i < list->count; i++) {
        g_autofree char *path = g_strdup_printf("clusters[%zu].", i);

        if (list->items[i].value->type == YAML_MAP)
            add_cluster(&(Section){ top->reader, list->items[i].value, path }, clusters);
        else
            field_error(top, "clusters", "must be a list of mappings");
    }
}

static void read_document(Section top, ProxmoxConfig *config)
{
    static const char *const providers[] = { "default", "capmox", NULL };
    Section features = { top.reader, field_typed(&top, "features", YAML_MAP), "features." };

    read_clusters(&top, config->clusters);
    config->always_back_up = text_equal(g_getenv("UNSAFEMOUNT"), "true");
    config->by_uuid_only = field_choice(&features, "provider", providers, 0) == 1;
    config->owner = field_number(&features, "controllerVmID", 0, PROXMOX_MAX_VMID, 0) ?: DEFAULT_OWNER;
    if (config->owner <= 100)
        field_error(&features, "controllerVmID", "must be greater than 100");
    unread_report(&top, NULL);
}

static void free_cluster(void *data)
{
    ProxmoxClusterConfig *cluster = data;

    g_free(cluster->region);
    g_free(cluster->url);
    g_free(cluster->token);
    g_free(cluster->username);
    g_free(cluster->password);
    g_bytes_unref(cluster->authority);
    g_free(cluster->pin);
    g_free(cluster);
}

ProxmoxConfig *proxmox_config_load(const char *path, GError **error)
{
    return proxmox_config_read(NULL, path, error);
}

ProxmoxConfig *proxmox_config_read(ConfigSource *source, const char *path, GError **error)
{
    g_auto(FieldReader) reader = { 0 };
    Section top;

    if (field_reader_open(&reader, source, path, &top, error) < 0)
        return NULL;
    g_autoptr(ProxmoxConfig) config = g_new0(ProxmoxConfig, 1);

    config->clusters = g_ptr_array_new_with_free_func(free_cluster);
    config->warnings = g_ptr_array_ref(reader.warnings);
    read_document(top, config);
    return field_reader_finish(&reader, error) < 0 ? NULL : g_steal_pointer(&config);
}

void proxmox_config_free(ProxmoxConfig *config)
{
    if (!config)
        return;
    g_ptr_array_unref(config->clusters);
    g_ptr_array_unref(config->warnings);
    g_free(config);
}
