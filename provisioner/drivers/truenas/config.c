#include "provisioner/drivers/truenas/config.h"

#include "lib/base/units.h"
#include "lib/net/pin.h"
#include "provisioner/drivers/truenas/unread_keys.h"

#include <string.h>

#define LETTERS_AND_DIGITS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS
#define DEFAULT_TIMEOUT_MS 60000
#define DEFAULT_ZVOL_BLOCK_SIZE 16384
#define ISCSI_PORT 3260
#define MAX_PORTALS 16
#define MAX_GROUPS 32
#define MAX_KEY 1024

static const char *const auth_names[] = { "NONE", "CHAP", "CHAP_MUTUAL", NULL };

const char *truenas_auth_name(TruenasAuth auth)
{
    return auth_names[auth];
}

static bool made_of(const char *text, const char *characters)
{
    return !text[strspn(text, characters)];
}

/* NULL unless `host` is a name or an address, which may be in brackets. */
static char *join_address(const char *host, unsigned port)
{
    size_t length = strlen(host);
    bool bracketed = length > 2 && host[0] == '[' && host[length - 1] == ']';
    g_autofree char *bare =
        bracketed ? g_ascii_strdown(host + 1, (gssize)length - 2) : g_ascii_strdown(host, -1);

    if (strchr(bare, ':') && made_of(bare, G_CSET_DIGITS "abcdef:.") && g_hostname_is_ip_address(bare))
        return g_strdup_printf("[%s]:%u", bare, port);
    if (!bracketed && length <= 253 && g_ascii_isalnum(*bare) && made_of(bare, LETTERS_AND_DIGITS "-._"))
        return g_strdup_printf("%s:%u", bare, port);
    return NULL;
}

static char *parse_portal(const char *text)
{
    g_autofree char *host = g_strstrip(g_strdup(text));
    char *whole = join_address(host, ISCSI_PORT), *colon = strrchr(host, ':');
    guint64 port;

    if (whole || !colon || !parse_number(colon + 1, 1, 65535, &port))
        return whole;
    *colon = '\0';
    return join_address(host, (unsigned)port);
}

static void read_credentials(const Section *http, TruenasConfig *config)
{
    config->api_key = field_secret(http, "apiKey");
    config->username = field_text(http, "username");
    config->password = field_secret(http, "password");
    if (!config->api_key) {
        if (!config->username || !config->password)
            field_error(http, "apiKey", "is missing: give it, apiKeyFile or apiKeyEnv");
        return;
    }
    /* With a password beside it, the username need not be that of the key's owner. */
    if (config->password) {
        g_clear_pointer(&config->username, g_free);
        g_clear_pointer(&config->password, g_free);
    }
    if (strlen(config->api_key) > MAX_KEY || !made_of(config->api_key, LETTERS_AND_DIGITS "-_.~+/="))
        field_error(http, "apiKey", "is not an API key: that is one word, such as 1-AbC...");
}

static void read_trust(const Section *http, TruenasConfig *config)
{
    g_autofree char *authority = field_secret(http, "ca");
    g_autofree char *pinned = field_secret(http, "pinnedCertificate");
    g_autofree char *authority_check = authority ? pin_from_certificate(authority) : NULL;

    config->insecure = field_flag(http, "allowInsecure", false) && config->tls && !authority && !pinned;
    config->authority = authority ? g_bytes_new(authority, strlen(authority)) : NULL;
    config->pin = pinned ? pin_from_certificate(pinned) : NULL;
    if (authority && !authority_check)
        field_error(http, "ca", "or caFile holds no certificate in PEM form");
    if (pinned && !config->pin)
        field_error(http, "pinnedCertificate", "or pinnedCertificateFile holds no certificate in PEM form");
    if (authority && pinned)
        field_error(http, "ca", "and pinnedCertificate exclude each other");
    if ((authority || pinned) && !config->tls)
        field_error(http, "protocol", "must be https for a certificate to be checked");
    if (config->insecure)
        field_warning(
            http, "allowInsecure",
            "lets anyone on the network pose as TrueNAS and take the key: set pinnedCertificateFile");
}

static void read_connection(const Section *http, TruenasConfig *config)
{
    g_autofree char *host = field_required(http, "host");
    g_autofree char *timeout = field_text(http, "timeout");
    uint64_t usec = DEFAULT_TIMEOUT_MS * UINT64_C(1000);

    config->tls = field_choice(http, "protocol", WORDS("http", "https"), 1) == 1;
    unsigned port = field_number(http, "port", 1, 65535, config->tls ? 443 : 80);

    config->address = host ? join_address(host, port) : NULL;
    if (!config->address)
        field_error(http, "host", "must be a host name or an IP address, with no protocol, port or path");
    if (config->tls && port == 80)
        field_error(http, "port", "is 80, where TrueNAS speaks no https: that is usually on 443");
    if (timeout && (parse_duration(timeout, &usec, NULL) < 0 || usec < 1000 || usec > G_TIME_SPAN_HOUR))
        field_error(http, "timeout", "must be a duration of at most an hour, such as 60s");
    config->timeout_ms = (unsigned)(usec / 1000);
    read_credentials(http, config);
    read_trust(http, config);
    config->api = (TruenasApi)field_choice(http, "api", WORDS("auto", "rest", "websocket"), TRUENAS_API_AUTO);
    if (config->api == TRUENAS_API_WEBSOCKET && !config->tls)
        field_error(http, "api", "is websocket, which needs the protocol https");
}

static char *read_dataset(const Section *zfs, const char *key)
{
    char *name = field_text(zfs, key);

    if (!name)
        return NULL;
    for (size_t end = strlen(name); end > 1 && name[end - 1] == '/';)
        name[--end] = '\0';
    if (!g_ascii_isalpha(*name) || strstr(name, "//") || !made_of(name, LETTERS_AND_DIGITS "-_.: /"))
        field_error(zfs, key, "must name a dataset, such as tank/volumes, without /mnt");
    return name;
}

static unsigned read_zvol_block_size(const Section *zfs)
{
    g_autofree char *text = field_text(zfs, "zvolBlocksize");
    char *unit = NULL;
    guint64 number = text ? g_ascii_strtoull(text, &unit, 10) : 0;

    if (!text)
        return DEFAULT_ZVOL_BLOCK_SIZE;
    /* As ZFS reads it: K is 1024. */
    bool kilo = g_ascii_toupper(*unit) == 'K' && made_of(unit + 1, "iBb");

    for (unsigned size = 512; size <= 128 << 10; size *= 2)
        if (kilo ? size >= 1024 && number == size >> 10 : number == size && made_of(unit, "Bb"))
            return size;
    field_error(zfs, "zvolBlocksize", "must be a power of two from 512 to 128K");
    return DEFAULT_ZVOL_BLOCK_SIZE;
}

static char *read_upper(const Section *section, const char *key)
{
    g_autofree char *text = field_text(section, key);

    return text ? g_ascii_strup(text, -1) : NULL;
}

static void read_zfs(const Section *zfs, TruenasConfig *config)
{
    config->parent = read_dataset(zfs, "datasetParentName");
    if (!config->parent)
        field_error(zfs, "datasetParentName", "is missing");
    config->snapshot_parent = read_dataset(zfs, "detachedSnapshotsDatasetParentName");
    config->zvol_block_size = read_zvol_block_size(zfs);
    config->reserve = field_flag(zfs, "zvolEnableReservation", false);
    config->overcommit = field_flag(zfs, "overcommit", false);
    config->compression = read_upper(zfs, "zvolCompression");
    config->dedup = read_upper(zfs, "zvolDedup");
}

static void add_portal(const Section *iscsi, const char *key, const YamlNode *node, GPtrArray *portals)
{
    g_autofree char *portal = node->text ? parse_portal(node->text) : NULL;

    if (!portal)
        field_error(iscsi, key, "must be written as host, host:port or [IPv6 address]:port");
    else if (portals->len >= MAX_PORTALS)
        field_error(iscsi, key, "has more than %d portals", MAX_PORTALS);
    else if (!g_ptr_array_find_with_equal_func(portals, portal, g_str_equal, NULL))
        g_ptr_array_add(portals, g_steal_pointer(&portal));
}

static char **read_portals(const Section *iscsi)
{
    GPtrArray *portals = g_ptr_array_new();
    const YamlNode *first = field_typed(iscsi, "targetPortal", YAML_TEXT);
    const YamlNode *more = field_typed(iscsi, "targetPortals", YAML_LIST);

    if (first)
        add_portal(iscsi, "targetPortal", first, portals);
    for (size_t i = 0; more && i < more->count; i++)
        add_portal(iscsi, "targetPortals", more->items[i].value, portals);
    if (portals->len == 0)
        field_error(iscsi, "targetPortal", "is missing");
    g_ptr_array_add(portals, NULL);
    return (char **)g_ptr_array_free(portals, FALSE);
}

static void add_group(const Section *section, TruenasConfig *config)
{
    TruenasGroup group = {
        .portal = field_number(section, "targetGroupPortalGroup", 1, G_MAXINT, 0),
        .initiator = field_number(section, "targetGroupInitiatorGroup", 0, G_MAXINT, 0),
        .auth = (TruenasAuth)field_choice(section, "targetGroupAuthType", auth_names, TRUENAS_AUTH_NONE),
        .auth_tag = field_number(section, "targetGroupAuthGroup", 0, G_MAXINT, 0),
    };

    if (group.portal == 0)
        field_error(section, "targetGroupPortalGroup", "is missing");
    if (group.auth != TRUENAS_AUTH_NONE && group.auth_tag == 0)
        field_error(section, "targetGroupAuthGroup", "is missing, and CHAP needs it");
    for (size_t i = 0; i < config->group_count; i++)
        if (config->groups[i].portal == group.portal)
            field_error(section, "targetGroupPortalGroup", "is that of an earlier group");
    config->groups[config->group_count++] = group;
}

static void read_groups(const Section *iscsi, TruenasConfig *config)
{
    const YamlNode *list = field_typed(iscsi, "targetGroups", YAML_LIST);

    if (!list || list->count == 0 || list->count > MAX_GROUPS) {
        field_error(iscsi, "targetGroups", "must list from 1 to %d groups: without one, nobody can log in",
                    MAX_GROUPS);
        return;
    }
    config->groups = g_new0(TruenasGroup, list->count);
    for (size_t i = 0; i < list->count; i++) {
        g_autofree char *path = g_strdup_printf("iscsi.targetGroups[%zu].", i);

        if (list->items[i].value->type == YAML_MAP)
            add_group(&(Section){ iscsi->reader, list->items[i].value, path }, config);
        else
            field_error(iscsi, "targetGroups", "must be a list of mappings");
    }
}

static char *read_affix(const Section *iscsi, const char *key)
{
    char *text = field_text(iscsi, key);

    if (text && !made_of(text, LETTERS_AND_DIGITS "-.:"))
        field_error(iscsi, key, "may hold only letters, digits, \"-\", \".\" and \":\"");
    return text ? text : g_strdup("");
}

static void read_iscsi(const Section *iscsi, TruenasConfig *config)
{
    static const char *const speeds[] = { "SSD", "UNKNOWN", "5400", "7200", "10000", "15000", NULL };

    config->portals = read_portals(iscsi);
    config->name_prefix = read_affix(iscsi, "namePrefix");
    config->name_suffix = read_affix(iscsi, "nameSuffix");
    read_groups(iscsi, config);
    config->extent = (TruenasExtentSettings){
        .insecure_tpc = field_flag(iscsi, "extentInsecureTpc", true),
        .xen = field_flag(iscsi, "extentXenCompat", false),
        .hide_physical_block_size = field_flag(iscsi, "extentDisablePhysicalBlocksize", true),
        .block_size = 512U << field_choice(iscsi, "extentBlocksize", WORDS("512", "1024", "2048", "4096"), 0),
        .rpm = speeds[field_choice(iscsi, "extentRpm", speeds, 0)],
        .threshold = field_number(iscsi, "extentAvailThreshold", 0, 99, 0),
    };
}

static Section subsection(const Section *top, const char *key, const char *path)
{
    const YamlNode *node = field_typed(top, key, YAML_MAP);

    if (!node)
        field_error(top, key, "is missing");
    return (Section){ top->reader, node, path };
}

static bool read_retain(const Section *top)
{
    Section private = { top->reader, field_typed(top, "_private", YAML_MAP), "_private." };
    Section csi = { top->reader, field_typed(&private, "csi", YAML_MAP), "_private.csi." };
    Section volume = { top->reader, field_typed(&csi, "volume", YAML_MAP), "_private.csi.volume." };

    return field_choice(&volume, "deleteStrategy", WORDS("delete", "retain"), 0) == 1;
}

static void read_document(const Section *file, const UnreadRule *rules, TruenasConfig *config)
{
    static const char *const drivers[] = { "freenas-iscsi", "freenas-api-iscsi", "truenas-iscsi",
                                           "truenas-api-iscsi", NULL };
    Section top = *file;
    const YamlNode *driver = field_find(&top, "driver");

    /* The values of democratic-csi's Helm chart hold the config under driver.config. */
    if (driver && driver->type == YAML_MAP)
        top = subsection(&(Section){ top.reader, driver, "driver." }, "config", "");
    config->driver = drivers[field_choice(&top, "driver", drivers, 0)];
    config->instance_id = field_text(&top, "instance_id");
    Section http = subsection(&top, "httpConnection", "httpConnection.");
    Section zfs = subsection(&top, "zfs", "zfs."), iscsi = subsection(&top, "iscsi", "iscsi.");

    read_connection(&http, config);
    read_zfs(&zfs, config);
    read_iscsi(&iscsi, config);
    config->retain = read_retain(&top);
    unread_report(&top, rules);
    if (top.node != file->node)
        unread_report(file, truenas_chart_rules);
}

static char **take_texts(GPtrArray *texts)
{
    g_ptr_array_add(texts, NULL);
    return (char **)g_ptr_array_steal(texts, NULL);
}

static TruenasConfig *load(ConfigSource *source, const char *path, const UnreadRule *rules, GError **error)
{
    g_auto(FieldReader) reader = { 0 };
    Section top;

    if (field_reader_open(&reader, source, path, &top, error) < 0)
        return NULL;
    if (!top.node) {
        dw_fail(error, EINVAL, "%s must be a mapping with httpConnection, zfs and iscsi", path);
        return NULL;
    }
    g_autoptr(TruenasConfig) config = g_atomic_rc_box_new0(TruenasConfig);

    read_document(&top, rules, config);
    config->warnings = take_texts(reader.warnings);
    config->remarks = take_texts(reader.remarks);
    config->digest = g_strdup(g_checksum_get_string(reader.digest));
    return field_reader_finish(&reader, error) < 0 ? NULL : g_steal_pointer(&config);
}

TruenasConfig *truenas_config_load(const char *path, GError **error)
{
    return load(NULL, path, truenas_lun_rules, error);
}

TruenasConfig *truenas_config_read(ConfigSource *source, const char *path, GError **error)
{
    return load(source, path, truenas_lun_rules, error);
}

TruenasConfig *truenas_config_read_for_csi(ConfigSource *source, const char *path, GError **error)
{
    return load(source, path, truenas_csi_rules, error);
}

TruenasConfig *truenas_config_load_for_csi(const char *path, GError **error)
{
    return load(NULL, path, truenas_csi_rules, error);
}

TruenasConfig *truenas_config_ref(TruenasConfig *config)
{
    return g_atomic_rc_box_acquire(config);
}

static void clear(void *data)
{
    TruenasConfig *config = data;
    char *texts[] = { config->digest,   config->address,     config->api_key,     config->username,
                      config->password, config->pin,         config->parent,      config->snapshot_parent,
                      config->dedup,    config->compression, config->name_prefix, config->name_suffix };

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_free(config->instance_id);
    g_strfreev(config->warnings);
    g_strfreev(config->remarks);
    g_strfreev(config->portals);
    g_bytes_unref(config->authority);
    g_free(config->groups);
}

void truenas_config_unref(TruenasConfig *config)
{
    if (config)
        g_atomic_rc_box_release_full(config, clear);
}
