#include "provisioner/drivers/truenas/config.h"

#include "lib/base/units.h"
#include "provisioner/drivers/truenas/csi/node_options.h"
#include "provisioner/drivers/unread.h"

#include <string.h>

#define LETTERS_AND_DIGITS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS
#define DEFAULT_TIMEOUT G_TIME_SPAN_MINUTE
#define DEFAULT_ZVOL_BLOCK_SIZE 16384
#define ISCSI_PORT 3260
#define MAX_PORTALS 16
#define MAX_GROUPS 32
#define MAX_KEY 1024
#define MAX_PROPERTIES 32
#define MAX_PROPERTY_NAME 255

#define UNSUPPORTED "is not supported"
#define NO_SSH "is not needed, since everything goes through the API"
#define MISPLACED                                                                                            \
    "counts only in the driver's config, nested as _private: {csi: {volume: {deleteStrategy: }}}"
#define ONLY_CSI "applies only to CSI volumes"

/* The keys of democratic-csi that we know and do not obey. Of ZFS's own properties, the few that only tune
 * pass. A misspelt key in a target group could leave the target open to everyone. */
/* clang-format off */
#define SHARED_RULES \
    { "sshconnection", UNREAD_NEEDLESS, NO_SSH }, \
    { "zfs.cli", UNREAD_NEEDLESS, NO_SSH }, \
    { "httpconnection.apiversion", UNREAD_NEEDLESS, "is not needed, since the server is asked" }, \
    { "zfs.datasetproperties.*:*", UNREAD_IGNORED, ONLY_CSI }, \
    { "zfs.datasetproperties.*cache", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.*reservation", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.compression", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.dedup", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.logbias", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.volblocksize", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties*", UNREAD_REFUSED, \
      "is not supported, and new volumes would lack it: set it on the parent dataset, from which they " \
      "inherit it, and remove the key" }, \
    { "iscsi.targetgroups[*", UNREAD_REFUSED, NULL }, \
    { "iscsi.interface", UNREAD_IGNORED, UNSUPPORTED }, \
    { "iscsi.nametemplate", UNREAD_IGNORED, ONLY_CSI }, \
    { "iscsi.extentcommenttemplate", UNREAD_IGNORED, ONLY_CSI }
/* clang-format on */

/* For the CSI controller, which takes that driver's place. */
static const UnreadRule csi_rules[] = {
    SHARED_RULES,
    { "*deletestrategy", UNREAD_REFUSED, MISPLACED },
    { "_private.csi.volume.volumecontext*", UNREAD_IGNORED, UNSUPPORTED },
    { "_private.*", UNREAD_REFUSED, NULL }, /* it may be a misspelt deleteStrategy */
    { "node.format*", UNREAD_REFUSED, "is not a known key, and new volumes would be formatted without it" },
    { "node.*", UNREAD_IGNORED, UNSUPPORTED },
    { "node", UNREAD_IGNORED, UNSUPPORTED },
    { "csi.*", UNREAD_IGNORED, UNSUPPORTED },
    { "service.*", UNREAD_IGNORED, UNSUPPORTED },
    { 0 },
};

/* For LUN lists and `diskwarden truenas`, which may share their config with a democratic-csi that runs. */
static const UnreadRule lun_rules[] = {
    SHARED_RULES,
    { "_private.*", UNREAD_IGNORED, ONLY_CSI },
    { "node.*", UNREAD_IGNORED, ONLY_CSI },
    { "node", UNREAD_IGNORED, ONLY_CSI },
    { "csi.*", UNREAD_IGNORED, ONLY_CSI },
    { "service.*", UNREAD_IGNORED, ONLY_CSI },
    { 0 },
};

/* For the values of its Helm chart around driver.config. */
static const UnreadRule chart_rules[] = {
    { "*deletestrategy", UNREAD_REFUSED, MISPLACED },
    { "*", UNREAD_NEEDLESS, "is a value of democratic-csi's chart, of which only driver.config is read" },
    { 0 },
};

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

static void read_credentials(const Field *http, TruenasConfig *config)
{
    config->api_key = field_secret(field_get(http, "apiKey"));
    config->username = field_word(field_get(http, "username"));
    config->password = field_secret(field_get(http, "password"));
    if (!config->api_key) {
        if (!config->username || !config->password)
            field_error(field_get(http, "apiKey"), "is missing: give it, apiKeyFile or apiKeyEnv");
        return;
    }
    /* With a password beside it, the username need not be that of the key's owner. */
    if (config->password) {
        g_clear_pointer(&config->username, g_free);
        g_clear_pointer(&config->password, g_free);
    }
    if (strlen(config->api_key) > MAX_KEY || !made_of(config->api_key, LETTERS_AND_DIGITS "-_.~+/="))
        field_error(field_get(http, "apiKey"), "is not an API key: that is one word, such as 1-AbC...");
}

static void read_trust(const Field *http, TruenasConfig *config)
{
    g_free(field_certificate(field_get(http, "ca"), &config->authority));
    config->pin = field_certificate(field_get(http, "pinnedCertificate"), NULL);
    bool checked = config->authority || config->pin;

    config->insecure = field_flag(field_get(http, "allowInsecure"), false) && config->tls && !checked;
    if (config->authority && config->pin)
        field_error(field_get(http, "ca"), "and pinnedCertificate exclude each other");
    if (checked && !config->tls)
        field_error(field_get(http, "protocol"), "must be https for a certificate to be checked");
    if (config->insecure)
        field_warning(
            field_get(http, "allowInsecure"),
            "lets anyone on the network pose as TrueNAS and take the key: set pinnedCertificateFile");
}

static void read_connection(const Field *http, TruenasConfig *config)
{
    g_autofree char *host = field_required(field_get(http, "host"));

    config->tls = field_choice(field_get(http, "protocol"), WORDS("http", "https"), 1) == 1;
    unsigned port = field_integer(field_get(http, "port"), 1, 65535, config->tls ? 443 : 80);

    config->address = host ? join_address(host, port) : NULL;
    if (!config->address)
        field_error(field_get(http, "host"),
                    "must be a host name or an IP address, with no protocol, port or path");
    if (config->tls && port == 80)
        field_error(field_get(http, "port"), "is 80, where TrueNAS speaks no https: that is usually on 443");
    uint64_t timeout = field_duration(field_get(http, "timeout"), 1000, G_TIME_SPAN_HOUR,
                                      "a duration of at most an hour, such as 60s", DEFAULT_TIMEOUT);

    config->timeout_ms = timeout / 1000;
    read_credentials(http, config);
    read_trust(http, config);
    config->api = (TruenasApi)field_choice(field_get(http, "api"), WORDS("auto", "rest", "websocket"),
                                           TRUENAS_API_AUTO);
    if (config->api == TRUENAS_API_WEBSOCKET && !config->tls)
        field_error(field_get(http, "api"), "is websocket, which needs the protocol https");
}

static char *read_dataset(Field field)
{
    char *name = field_word(field);

    if (!name)
        return NULL;
    for (size_t end = strlen(name); end > 1 && name[end - 1] == '/';)
        name[--end] = '\0';
    if (!g_ascii_isalpha(*name) || strstr(name, "//") || !made_of(name, LETTERS_AND_DIGITS "-_.: /"))
        field_error(field, "must name a dataset, such as tank/volumes, without /mnt");
    return name;
}

static unsigned read_zvol_block_size(Field field)
{
    g_autofree char *text = field_word(field);
    char *unit = NULL;
    guint64 number = text ? g_ascii_strtoull(text, &unit, 10) : 0;

    if (!text)
        return DEFAULT_ZVOL_BLOCK_SIZE;
    /* As ZFS reads it: K is 1024. */
    bool kilo = g_ascii_toupper(*unit) == 'K' && made_of(unit + 1, "iBb");

    for (unsigned size = 512; size <= 128 << 10; size *= 2)
        if (kilo ? size >= 1024 && number == size >> 10 : number == size && made_of(unit, "Bb"))
            return size;
    field_error(field, "must be a power of two from 512 to 128K");
    return DEFAULT_ZVOL_BLOCK_SIZE;
}

static char *read_upper(Field field)
{
    g_autofree char *text = field_word(field);

    return text ? g_ascii_strup(text, -1) : NULL;
}

static void read_zfs(const Field *zfs, TruenasConfig *config)
{
    config->parent = read_dataset(field_get(zfs, "datasetParentName"));
    if (!config->parent)
        field_error(field_get(zfs, "datasetParentName"), "is missing");
    config->snapshot_parent = read_dataset(field_get(zfs, "detachedSnapshotsDatasetParentName"));
    config->zvol_block_size = read_zvol_block_size(field_get(zfs, "zvolBlocksize"));
    config->reserve = field_flag(field_get(zfs, "zvolEnableReservation"), false);
    config->overcommit = field_flag(field_get(zfs, "overcommit"), false);
    config->compression = read_upper(field_get(zfs, "zvolCompression"));
    config->dedup = read_upper(field_get(zfs, "zvolDedup"));
}

static void add_portal(Field field, const YamlNode *node, GPtrArray *portals)
{
    g_autofree char *portal = node->text ? parse_portal(node->text) : NULL;

    if (!portal)
        field_error(field, "must be written as host, host:port or [IPv6 address]:port");
    else if (portals->len >= MAX_PORTALS)
        field_error(field, "has more than %d portals", MAX_PORTALS);
    else if (!g_ptr_array_find_with_equal_func(portals, portal, g_str_equal, NULL))
        g_ptr_array_add(portals, g_steal_pointer(&portal));
}

static char **read_portals(const Field *iscsi)
{
    GPtrArray *portals = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    Field first = field_get(iscsi, "targetPortal"), more = field_get(iscsi, "targetPortals");
    bool has_first = field_is(first, YAML_TEXT), has_more = field_is(more, YAML_LIST);

    if (has_first)
        add_portal(first, first.value, portals);
    for (size_t i = 0; has_more && i < more.value->count; i++)
        add_portal(more, more.value->items[i].value, portals);
    if (portals->len == 0)
        field_error(first, "is missing");
    return (char **)g_ptr_array_free(portals, FALSE);
}

static void set_number_or_null(json_object *object, const char *key, int64_t number)
{
    (void)json_object_object_add(object, key, number ? json_object_new_int64(number) : NULL);
}

static void add_group(const Field *map, json_object *groups)
{
    int64_t portal = field_integer(field_get(map, "targetGroupPortalGroup"), 1, G_MAXINT, 0);
    int64_t initiator = field_integer(field_get(map, "targetGroupInitiatorGroup"), 0, G_MAXINT, 0);
    int auth = field_choice(field_get(map, "targetGroupAuthType"), auth_names, TRUENAS_AUTH_NONE);
    int64_t auth_tag = field_integer(field_get(map, "targetGroupAuthGroup"), 0, G_MAXINT, 0);

    if (portal == 0)
        field_error(field_get(map, "targetGroupPortalGroup"), "is missing");
    if (auth != TRUENAS_AUTH_NONE && auth_tag == 0)
        field_error(field_get(map, "targetGroupAuthGroup"), "is missing, and CHAP needs it");
    json_each (earlier, groups)
        if (json_number(earlier, "portal") == (uint64_t)portal)
            field_error(field_get(map, "targetGroupPortalGroup"), "is that of an earlier group");
    json_object *group = json_append(groups);

    json_set_number(group, "portal", portal);
    set_number_or_null(group, "initiator", initiator); /* null admits everyone */
    json_set_text(group, "authmethod", auth_names[auth]);
    set_number_or_null(group, "auth", auth_tag);
}

static void read_groups(Field list, TruenasConfig *config)
{
    if (!field_is(list, YAML_LIST) || list.value->count == 0 || list.value->count > MAX_GROUPS) {
        field_error(list, "must list from 1 to %d groups: without one, nobody can log in", MAX_GROUPS);
        return;
    }
    config->groups = json_object_new_array();
    for (size_t i = 0; i < list.value->count; i++) {
        Field item = field_item(&list, i);

        if (item.value->type == YAML_MAP)
            add_group(&item, config->groups);
        else
            field_error(list, "must be a list of mappings");
    }
}

static char *read_affix(Field field)
{
    char *text = field_word(field);

    if (text && !made_of(text, LETTERS_AND_DIGITS "-.:"))
        field_error(field, "may hold only letters, digits, \"-\", \".\" and \":\"");
    return text ? text : g_strdup("");
}

static void read_iscsi(const Field *iscsi, TruenasConfig *config)
{
    static const char *const speeds[] = { "SSD", "UNKNOWN", "5400", "7200", "10000", "15000", NULL };
    json_object *extent = config->extent = json_object_new_object();

    config->portals = read_portals(iscsi);
    config->name_prefix = read_affix(field_get(iscsi, "namePrefix"));
    config->name_suffix = read_affix(field_get(iscsi, "nameSuffix"));
    read_groups(field_get(iscsi, "targetGroups"), config);
    json_set_flag(extent, "insecure_tpc", field_flag(field_get(iscsi, "extentInsecureTpc"), true));
    json_set_flag(extent, "xen", field_flag(field_get(iscsi, "extentXenCompat"), false));
    /* The API's true hides it too. */
    json_set_flag(extent, "pblocksize", field_flag(field_get(iscsi, "extentDisablePhysicalBlocksize"), true));
    config->block_size =
        512U << field_choice(field_get(iscsi, "extentBlocksize"), WORDS("512", "1024", "2048", "4096"), 0);
    json_set_number(extent, "blocksize", config->block_size);
    json_set_text(extent, "rpm", speeds[field_choice(field_get(iscsi, "extentRpm"), speeds, 0)]);
    set_number_or_null(extent, "avail_threshold",
                       field_integer(field_get(iscsi, "extentAvailThreshold"), 0, 99, 0));
}

static char *read_template(Field field, bool has_dataset)
{
    g_autofree char *text = field_word(field);
    g_autofree char *fault = text ? template_fault(text, has_dataset) : NULL;

    if (fault)
        field_error(field, "%s", fault);
    return g_steal_pointer(&text);
}

/* Those without a colon are ZFS's own, and are left to the rules above. */
static char **read_property_templates(Field map)
{
    g_autoptr(GStrvBuilder) pairs = g_strv_builder_new();
    unsigned count = 0;

    for (size_t i = 0; map.value && i < map.value->count && count <= MAX_PROPERTIES; i++) {
        const char *name = field_item(&map, i).name ?: "";

        if (!strchr(name, ':'))
            continue;
        Field field = field_get(&map, name);
        g_autofree char *template = read_template(field, false);
        g_autofree char *lower = g_ascii_strdown(name, -1);

        if (strlen(name) > MAX_PROPERTY_NAME || *name == '-' || !made_of(name, LETTERS_AND_DIGITS "-_.:"))
            field_error(field,
                        "cannot name a ZFS property: use letters, digits, \"-\", \"_\", \".\" and \":\"");
        if (g_str_has_prefix(lower, "democratic-csi:") || g_str_has_prefix(lower, "diskwarden:"))
            field_error(field, "is among the properties that mark a volume: choose another prefix");
        if (++count > MAX_PROPERTIES)
            field_error(map, "has more than %d user properties", MAX_PROPERTIES);
        if (template)
            g_strv_builder_add_many(pairs, lower, template, NULL);
    }
    return g_strv_builder_end(pairs);
}

static void read_templates(const Field *volume, const Field *zfs, const Field *iscsi, TruenasConfig *config)
{
    Field hash = field_map(volume, "idHash");

    config->id_template = read_template(field_get(volume, "idTemplate"), false);
    config->id_hash =
        (IdHash)(1 + field_choice(field_get(&hash, "strategy"), WORDS("md5", "crc8", "crc16", "crc32"), -1));
    config->name_template = read_template(field_get(iscsi, "nameTemplate"), false);
    config->comment_template = read_template(field_get(iscsi, "extentCommentTemplate"), true);
    config->property_templates = read_property_templates(field_map(zfs, "datasetProperties"));
}

static Field required_map(const Field *map, const char *name)
{
    Field field = field_map(map, name);

    if (!field.value)
        field_error(field, "is missing");
    return field;
}

static void read_document(Field file, const UnreadRule *rules, TruenasConfig *config)
{
    static const char *const drivers[] = { "freenas-iscsi", "freenas-api-iscsi", "truenas-iscsi",
                                           "truenas-api-iscsi", NULL };
    Field top = file, driver = field_get(&file, "driver");

    /* The values of democratic-csi's Helm chart hold the config under driver.config. */
    if (driver.value && driver.value->type == YAML_MAP)
        top.value = required_map(&driver, "config").value;
    config->driver = drivers[field_choice(field_get(&top, "driver"), drivers, 0)];
    config->instance_id = field_word(field_get(&top, "instance_id"));
    Field http = required_map(&top, "httpConnection");
    Field zfs = required_map(&top, "zfs"), iscsi = required_map(&top, "iscsi");

    read_connection(&http, config);
    read_zfs(&zfs, config);
    read_iscsi(&iscsi, config);
    Field private = field_map(&top, "_private"), csi = field_map(&private, "csi");
    Field volume = field_map(&csi, "volume");

    config->retain = field_choice(field_get(&volume, "deleteStrategy"), WORDS("delete", "retain"), 0) == 1;
    if (rules == csi_rules) {
        read_templates(&volume, &zfs, &iscsi, config);
        config->node_options = node_options_read(field_map(&top, "node"));
    }
    unread_report(top, rules, NULL);
    if (top.value != file.value)
        unread_report(file, chart_rules, top.value);
}

static char **take_texts(GPtrArray *texts)
{
    g_ptr_array_add(texts, NULL);
    return (char **)g_ptr_array_steal(texts, NULL);
}

static TruenasConfig *load(ConfigSource *source, const char *path, const UnreadRule *rules, GError **error)
{
    g_auto(FieldReader) reader = { .file_suffix = "File", .variable_suffix = "Env" };
    Field top;

    if (field_reader_open(&reader, source, path, &top, error) < 0)
        return NULL;
    if (!top.value) {
        dw_fail(error, EINVAL, "%s must be a mapping with httpConnection, zfs and iscsi", path);
        return NULL;
    }
    g_autoptr(TruenasConfig) config = g_atomic_rc_box_new0(TruenasConfig);

    read_document(top, rules, config);
    config->warnings = take_texts(reader.warnings);
    config->remarks = take_texts(reader.remarks);
    config->digest = g_strdup(g_checksum_get_string(reader.digest));
    return field_reader_finish(&reader, error) < 0 ? NULL : g_steal_pointer(&config);
}

TruenasConfig *truenas_config_load(const char *path, GError **error)
{
    return load(NULL, path, lun_rules, error);
}

TruenasConfig *truenas_config_read(ConfigSource *source, const char *path, GError **error)
{
    return load(source, path, lun_rules, error);
}

TruenasConfig *truenas_config_read_for_csi(ConfigSource *source, const char *path, GError **error)
{
    return load(source, path, csi_rules, error);
}

TruenasConfig *truenas_config_ref(TruenasConfig *config)
{
    return g_atomic_rc_box_acquire(config);
}

static void clear(void *data)
{
    TruenasConfig *config = data;
    char *texts[] = { config->digest,        config->address,         config->api_key,
                      config->username,      config->password,        config->pin,
                      config->parent,        config->snapshot_parent, config->dedup,
                      config->compression,   config->name_prefix,     config->name_suffix,
                      config->instance_id,   config->node_options,    config->id_template,
                      config->name_template, config->comment_template };

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_strfreev(config->warnings);
    g_strfreev(config->remarks);
    g_strfreev(config->portals);
    g_strfreev(config->property_templates);
    g_bytes_unref(config->authority);
    json_object_put(config->groups);
    json_object_put(config->extent);
}

void truenas_config_unref(TruenasConfig *config)
{
    if (config)
        g_atomic_rc_box_release_full(config, clear);
}
