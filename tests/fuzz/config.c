/* What an admin writes: the configuration, the back ends' configs, a kubeconfig, flags and variables. */
#include "agent/config/config.h"
#include "agent/options.h"
#include "lib/base/units.h"
#include "lib/iscsi/names.h"
#include "lib/kube/kubeconfig.h"
#include "lib/yaml/yaml.h"
#include "provisioner/drivers/hetzner/config.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/config.h"
#include "provisioner/drivers/proxmox/names.h"
#include "provisioner/drivers/truenas/config.h"
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

#define FILE_NAME "the.yaml"

static void require_word(const char *text)
{
    for (; text && *text; text++)
        require((unsigned char)*text > ' ');
}

static size_t count_nodes(const YamlNode *node, unsigned depth)
{
    size_t count = 1;

    require(depth <= YAML_MAX_DEPTH + 1 && node->line > 0);
    require(!node->text == (node->type == YAML_MAP || node->type == YAML_LIST));
    require(!node->text || g_utf8_validate(node->text, -1, NULL));
    for (size_t i = 0; i < node->count; i++) {
        const YamlNode *key = node->items[i].key;

        require(node->type == YAML_MAP ? key && key->text : !key);
        count += count_nodes(node->items[i].value, depth + 1);
    }
    return count;
}

static bool fuzz_yaml(const char *text, size_t length)
{
    g_autoptr(GBytes) content = g_bytes_new(text, length);
    g_autoptr(YamlTree) tree = yaml_tree_new(length % 2);
    g_autoptr(GError) error = NULL;
    const YamlNode *documents = yaml_tree_parse(tree, FILE_NAME, content, &error);

    require(!error || g_str_has_prefix(error->message, FILE_NAME));
    if (!succeeded(documents, &error))
        return false;
    for (size_t i = 0; i < documents->count; i++) {
        const YamlNode *document = documents->items[i].value;
        g_autoptr(json_object) json = yaml_to_json(document);

        require(count_nodes(document, 0) <= YAML_MAX_NODES);
        /* So each key is there once. */
        require(document->type != YAML_MAP || (size_t)json_object_object_length(json) == document->count);
    }
    return true;
}

static bool fuzz_value(const char *text, size_t length G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;
    uint64_t usec = 0, bytes = 0, again = 0;
    bool is_duration = succeeded(parse_duration(text, &usec, &error) == 0, &error);

    require(usec <= INT64_MAX / 1000 + 1);
    if (!succeeded(parse_quantity(text, &bytes, &error) == 0, &error))
        return is_duration;
    g_autofree char *quantity = format_quantity(bytes);

    require(bytes <= INT64_MAX && parse_quantity(quantity, &again, NULL) == 0 && again == bytes);
    return true;
}

static void require_sentences(const GPtrArray *sentences)
{
    for (guint i = 0; i < sentences->len; i++) {
        g_autofree char *printable = text_printable(sentences->pdata[i]);

        require_text(printable, sentences->pdata[i]);
        require(g_str_has_prefix(printable, FILE_NAME));
    }
}

static char *summarise(GPtrArray *files, bool is_directory, GError **error)
{
    g_auto(ConfigReport) report = { 0 };
    g_autoptr(Settings) settings =
        config_parse(&(ConfigSource){ FILE_NAME, files, is_directory }, &report, error);

    require(!settings == (report.errors->len > 0));
    require_sentences(report.errors);
    require_sentences(report.warnings);
    return settings ? config_summary(settings) : NULL;
}

static char *summarise_file(const char *text, size_t length, GError **error)
{
    g_autoptr(GBytes) content = g_bytes_new(text, length);
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    ConfigFile file = { NULL, FILE_NAME, content };

    g_ptr_array_add(files, &file);
    return summarise(files, false, error);
}

static char *without_remarks(const char *summary)
{
    static GRegex *remark;

    remark = remark ?: g_regex_new("^(    wipeMethod: \\S+)  # built in.*", G_REGEX_MULTILINE, 0, NULL);
    return g_regex_replace(remark, summary, -1, 0, "\\1", 0, NULL);
}

/* What check-config prints is a configuration that means the same. */
static bool read_back(const char *summary, GError **error)
{
    if (!succeeded(summary, error))
        return false;
    g_autofree char *expected = without_remarks(summary);
    g_autofree char *again = summarise_file(summary, strlen(summary), error);

    require_text(again ?: (*error)->message, expected);
    return true;
}

static bool fuzz_file(const char *text, size_t length)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *summary = summarise_file(text, length, &error);

    return read_back(summary, &error);
}

/* Files with a form feed between them, each with its name on its first line. */
static bool fuzz_directory(const char *text, size_t length G_GNUC_UNUSED)
{
    g_auto(GStrv) pieces = g_strsplit(text, "\f", 8);
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    g_autoptr(GError) error = NULL;
    ConfigFile all[8];

    for (guint i = 0; pieces[i]; i++) {
        char *content = strchrnul(pieces[i], '\n');

        if (*content)
            *content++ = '\0';
        all[i] = (ConfigFile){ pieces[i], FILE_NAME, g_bytes_new(content, strlen(content)) };
        g_ptr_array_add(files, &all[i]);
    }
    g_autofree char *summary = summarise(files, true, &error);

    for (guint i = 0; i < files->len; i++)
        g_bytes_unref(((ConfigFile *)files->pdata[i])->content);
    return read_back(summary, &error);
}

static bool fuzz_kubeconfig(const char *text, size_t length)
{
    g_autoptr(GBytes) content = g_bytes_new(text, length);
    g_autoptr(YamlTree) tree = yaml_tree_new(true);
    const YamlNode *documents = yaml_tree_parse(tree, FILE_NAME, content, NULL);
    g_autoptr(json_object) json =
        documents && documents->count ? yaml_to_json(documents->items[0].value) : NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(KubeConfig) config = kube_config_parse(json, "/home", &error);

    if (!succeeded(config, &error))
        return false;
    bool has_credential = config->token.bytes || config->token.file || config->key.bytes || config->key.file;

    require(g_str_has_prefix(config->server, has_credential || config->exec.argv ? "https://" : "http"));
    require(!g_str_has_suffix(config->server, "/") && !strpbrk(config->server, "?#"));
    require_word(config->server);
    require(!(has_credential && config->exec.argv));
    return true;
}

/* The linker puts this in place of the reader of files, so that a config can name none of the machine's. */

static const char *file_text;
static size_t file_length;
static char **real_environment;

GBytes *__wrap_yaml_read_at(int dir_fd, const char *name, const char *path, GError **error);

GBytes *__wrap_yaml_read_at(int dir_fd G_GNUC_UNUSED, const char *name, const char *path, GError **error)
{
    if (g_str_equal(name, FILE_NAME))
        return g_bytes_new(file_text, file_length);
    if (g_str_equal(name, "./secret"))
        return g_bytes_new_static("1-abc\n", strlen("1-abc\n"));
    dw_fail_errno(error, ENOENT, "cannot read %s", path);
    return NULL;
}

/* Nor any of its variables, until leave(). */
static void enter(const char *text, size_t length, char **variables)
{
    static char *usual[] = { "SECRET=1-abc", NULL };

    file_text = text;
    file_length = length;
    real_environment = environ;
    environ = variables ?: usual;
}

static void leave(void)
{
    environ = real_environment;
}

static bool fuzz_truenas(const char *text, size_t length)
{
    g_autoptr(GError) error = NULL;

    enter(text, length, NULL);
    g_autoptr(TruenasConfig) config = truenas_config_read_for_csi(NULL, FILE_NAME, &error);

    leave();
    require(!error || g_str_has_prefix(error->message, FILE_NAME));
    if (!succeeded(config, &error))
        return false;
    require(config->api_key || (config->username && config->password));
    require(config->parent && json_length(config->groups) > 0 && config->timeout_ms > 0 &&
            config->portals[0]);
    require(!strpbrk(config->address, "/@?#"));
    require_word(config->address);
    require_word(config->api_key);
    /* The nodes read them with another parser. */
    for (char **portal = config->portals; *portal; portal++) {
        g_autofree char *parsed = portal_parse(*portal, &error);

        require_text(parsed ? "" : error->message, "");
    }
    return true;
}

static bool fuzz_proxmox(const char *text, size_t length)
{
    g_autoptr(GError) error = NULL;

    enter(text, length, NULL);
    g_autoptr(ProxmoxConfig) config = proxmox_config_read(NULL, FILE_NAME, &error);

    leave();
    require(!error || g_str_has_prefix(error->message, FILE_NAME));
    if (!succeeded(config, &error))
        return false;
    require(config->clusters->len > 0 && config->owner > 100 && config->owner <= PROXMOX_MAX_VMID);
    for (guint i = 0; i < config->clusters->len; i++) {
        const ProxmoxClusterConfig *cluster = config->clusters->pdata[i];

        require(cluster->token || (cluster->username && cluster->password));
        require(proxmox_is_name(cluster->region) && cluster->timeout_ms > 0 && !strpbrk(cluster->url, "@?#"));
        require_word(cluster->url);
        require_word(cluster->token);
    }
    return true;
}

/* A class that was accepted is read the same from its PVs, and cannot change which disk a drive is. */
static bool fuzz_proxmox_class(const char *text, size_t length)
{
    g_autoptr(json_object) parameters = json_parse(text, length, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) class = proxmox_class_read(parameters, false, &error);

    if (!succeeded(class, &error))
        return false;
    g_autoptr(json_object) stored = proxmox_class_read(class, true, NULL);
    g_autofree char *drive = proxmox_class_drive(class, "lvm:vm-9999-a", 1, false);
    g_autofree char *volid = proxmox_drive_volid(drive), *file = proxmox_option(drive, "file");

    require(json_object_equal(stored, class) && text_equal(volid, "lvm:vm-9999-a") && !file);
    return true;
}

/* The token's file on the first line, then variables. */
static bool fuzz_hetzner(const char *text, size_t length G_GNUC_UNUSED)
{
    g_auto(GStrv) lines = fuzz_lines(text, 10);
    g_autoptr(GError) error = NULL;

    enter(lines[0], strlen(lines[0]), lines + 1);
    g_autoptr(HetznerConfig) config = hetzner_config_read(NULL, *lines[0] ? FILE_NAME : NULL, &error);

    leave();
    if (!succeeded(config, &error))
        return false;
    require(*config->token && config->poll_ms >= 10 && !strpbrk(config->endpoint, "@?#"));
    require_word(config->token);
    require_word(config->endpoint);
    return true;
}

/* Each line is a variable if it begins with a capital, and otherwise an argument. */
static bool fuzz_flags(const char *text, size_t length G_GNUC_UNUSED)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", 32);
    RunOptions run;
    ControllerOptions controller;
    g_autoptr(GError) error = NULL;
    char *argv[34] = { "diskwarden" }, *variables[33] = { 0 };
    int argc = 1, count = 0;

    for (char **line = lines; *line; line++)
        *(g_ascii_isupper(**line) ? &variables[count++] : &argv[argc++]) = *line;
    enter("", 0, variables);
    bool runs = succeeded(run_options_parse(argc, argv, &run, &error) == 0, &error);
    bool controls = succeeded(controller_options_parse(argc, argv, &controller, &error) == 0, &error);

    leave();
    require(!runs || run.standalone || run.node_name);
    require(!controls || (controller.driver && controller.endpoint));
    return runs || controls;
}

const char fuzz_target[] = "config";
const FuzzPart fuzz_parts[] = {
    { "yaml", fuzz_yaml },
    { "value", fuzz_value },
    { "file", fuzz_file },
    { "directory", fuzz_directory },
    { "kubeconfig", fuzz_kubeconfig },
    { "truenas", fuzz_truenas },
    { "proxmox", fuzz_proxmox },
    { "proxmox-class", fuzz_proxmox_class },
    { "hetzner", fuzz_hetzner },
    { "flags", fuzz_flags },
    { 0 },
};
