#include "provisioner/drivers/proxmox/config.h"

#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/names.h"
#include "provisioner/drivers/unread.h"

#define API_PATH "/api2/json"
#define DEFAULT_OWNER 9999
#define DEFAULT_TIMEOUT (40 * G_TIME_SPAN_SECOND) /* a member gives up on another after 30 */
#define MAX_CLUSTERS 64

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_DOLLAR_ENDONLY, 0);
}

static char *read_url(Field field)
{
    g_autofree char *url = field_required(field);

    if (!url ||
        !matches("^https?://([a-z0-9][a-z0-9._-]*|\\[[0-9a-f:.]+\\])(:[0-9]{1,5})?(/[\\w./~-]*)?$", url)) {
        field_error(field, "must be written as https://HOST:8006" API_PATH);
        return NULL;
    }
    for (size_t end = strlen(url); url[end - 1] == '/';)
        url[--end] = '\0';
    return g_strconcat(url, g_str_has_suffix(url, API_PATH) ? NULL : API_PATH, NULL);
}

static void read_credentials(const Field *map, ProxmoxClusterConfig *cluster)
{
    g_autofree char *id = field_secret(field_get(map, "token_id"));
    g_autofree char *secret = field_secret(field_get(map, "token_secret"));

    cluster->username = field_word(field_get(map, "username"));
    cluster->password = field_secret(field_get(map, "password"));
    if (cluster->username && cluster->password) {
        if (id || secret)
            field_error(field_get(map, "username"), "and a token exclude each other");
    } else if (!id || !secret) {
        field_error(field_get(map, id ? "token_secret" : "token_id"),
                    "is missing: give token_id and token_secret, or username and password");
    } else if (!matches("^[!-~\\x80-\\xff]{1,128}@[\\w.-]{1,64}![\\w.-]{1,64}$", id)) {
        field_error(field_get(map, "token_id"), "must be written as USER@REALM!NAME");
    } else if (!matches("^[\\w.~+/-]{1,256}$", secret)) {
        field_error(field_get(map, "token_secret"), "must be the token's value alone, which is a UUID");
    } else {
        cluster->token = g_strconcat(id, "=", secret, NULL);
        if (cluster->username || cluster->password)
            field_warning(field_get(map, cluster->username ? "username" : "password"),
                          "is ignored beside a token");
    }
}

static void read_trust(const Field *map, ProxmoxClusterConfig *cluster)
{
    bool plain = cluster->url && matches("^http:", cluster->url);

    g_free(field_certificate(field_get(map, "ca"), &cluster->authority));
    cluster->pin = field_certificate(field_get(map, "pinned_certificate"), NULL);
    cluster->insecure = field_flag(field_get(map, "insecure"), false) && !cluster->authority && !cluster->pin;
    if (cluster->authority && cluster->pin)
        field_error(field_get(map, "ca"), "and pinned_certificate exclude each other");
    if (plain && (cluster->authority || cluster->pin))
        field_error(field_get(map, "url"), "must begin with https for a certificate to be checked");
    if (plain)
        field_warning(field_get(map, "url"), "has no TLS, so the credentials cross the network in clear");
    else if (cluster->insecure)
        field_warning(field_get(map, "insecure"),
                      "lets anyone on the network pose as Proxmox and take the token: set ca_file");
}

static void add_cluster(const Field *map, GPtrArray *clusters)
{
    ProxmoxClusterConfig *cluster = g_new0(ProxmoxClusterConfig, 1);

    cluster->url = read_url(field_get(map, "url"));
    Field region = field_get(map, "region");

    cluster->region = field_required(region);
    if (cluster->region && !proxmox_is_name(cluster->region))
        field_error(region, "must be a label value: at most 63 letters, digits, \"-\", \"_\" and \".\"");
    for (guint i = 0; i < clusters->len; i++)
        if (text_equal(((ProxmoxClusterConfig *)clusters->pdata[i])->region, cluster->region))
            field_error(region, "is that of an earlier cluster");
    uint64_t timeout = field_duration(field_get(map, "timeout"), 1000, 10 * G_TIME_SPAN_MINUTE,
                                      "a duration of at most 10m, such as 40s", DEFAULT_TIMEOUT);

    cluster->timeout_ms = timeout / 1000;
    read_credentials(map, cluster);
    read_trust(map, cluster);
    g_ptr_array_add(clusters, cluster);
}

static void read_clusters(Field list, GPtrArray *clusters)
{
    if (!field_is(list, YAML_LIST) || list.value->count == 0 || list.value->count > MAX_CLUSTERS) {
        field_error(list, "must list from 1 to %d clusters", MAX_CLUSTERS);
        return;
    }
    for (size_t i = 0; i < list.value->count; i++) {
        Field item = field_item(&list, i);

        if (item.value->type == YAML_MAP)
            add_cluster(&item, clusters);
        else
            field_error(list, "must be a list of mappings");
    }
}

/* For the values of its Helm chart around `config`. */
static const UnreadRule chart_rules[] = {
    { "features.controllervmid", UNREAD_REFUSED, "must be under config" },
    { "*", UNREAD_NEEDLESS, "is a value of proxmox-csi-plugin's chart, of which only config is read" },
    { 0 },
};

/* The values of the Helm chart hold the config under the key `config`, or name a Secret that has it. */
static Field find_config(const Field *file)
{
    if (field_get(file, "clusters").key)
        return *file;
    Field config = field_map(file, "config"), clusters = field_get(&config, "clusters");

    if (!clusters.value || clusters.value->count == 0) {
        Field secret = field_get(file, "existingConfigSecret");

        if (secret.value)
            field_error(secret,
                        "says that the config is in a Secret: give that file in place of these values");
    }
    return config.value ? config : *file;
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

ProxmoxConfig *proxmox_config_read(ConfigSource *source, const char *path, GError **error)
{
    g_auto(FieldReader) reader = { .file_suffix = "_file", .variable_suffix = "_env" };
    Field file;

    if (field_reader_open(&reader, source, path, &file, error) < 0)
        return NULL;
    Field top = find_config(&file);
    g_autoptr(ProxmoxConfig) config = g_new0(ProxmoxConfig, 1);

    config->clusters = g_ptr_array_new_with_free_func(free_cluster);
    config->warnings = g_ptr_array_ref(reader.warnings);
    config->remarks = g_ptr_array_ref(reader.remarks);
    Field features = field_map(&top, "features");

    read_clusters(field_get(&top, "clusters"), config->clusters);
    config->always_back_up = text_equal(g_getenv("UNSAFEMOUNT"), "true");
    config->by_uuid_only = field_choice(field_get(&features, "provider"), WORDS("default", "capmox"), 0) == 1;
    Field owner = field_get(&features, "controllerVmID");

    config->owner = field_integer(owner, 0, PROXMOX_MAX_VMID, 0) ?: DEFAULT_OWNER;
    if (config->owner <= 100)
        field_error(owner, "must be greater than 100");
    unread_report(top, NULL, NULL);
    if (top.value != file.value)
        unread_report(file, chart_rules, top.value);
    return field_reader_finish(&reader, error) < 0 ? NULL : g_steal_pointer(&config);
}

void proxmox_config_free(ProxmoxConfig *config)
{
    if (!config)
        return;
    g_ptr_array_unref(config->clusters);
    g_ptr_array_unref(config->warnings);
    g_ptr_array_unref(config->remarks);
    g_free(config);
}
