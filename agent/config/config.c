#include "agent/config/config.h"

#include "agent/config/keys.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/csi/node/plugins.h"
#include "provisioner/local/template.h"

#include <string.h>
#include <sys/un.h>

#define CONFIGMAP_PATH "/etc/provisioner/config"
#define FILE_PATH "/etc/diskwarden/config.yaml"
#define DEFAULT_RESYNC "5m"
#define DEFAULT_RESYNC_USEC (5 * G_TIME_SPAN_MINUTE)
#define MAX_DRIVERS 16
#define POD_SUFFIX_LENGTH 5
#define MAX_CONCURRENT_WIPES 1024
#define MAX_CLASSES 1000 /* each may have a state directory to lock and a socket to serve */

/* What the top level fills in: the settings, and what each class inherits. */
typedef struct {
    Settings settings;
    WipeSpec wipe;
    OrphanPolicy orphan_policy;
    bool has_class_map;
} TopLevel;

const char *config_default_path(void)
{
    return g_file_test(CONFIGMAP_PATH, G_FILE_TEST_IS_DIR) ? CONFIGMAP_PATH : FILE_PATH;
}

/* A node cannot have a malformed label or taint, so to ask for one does no harm. */
static void warn_of_label_key(Field field)
{
    field.harmless = true;
    check_label_key(field);
}

static void read_node_labels(Field field, void *out)
{
    char **keys = field_texts(field, warn_of_label_key);

    if (!keys)
        return;
    g_strfreev(*(char ***)out);
    *(char ***)out = keys;
}

static void read_taint_key(Field field, void *out)
{
    read_text(field, out);
    if (field.value->text)
        warn_of_label_key(field);
}

static void read_remove_taint(Field field, void *target)
{
    Settings *settings = &((TopLevel *)target)->settings;

    read_flag(field, &settings->remove_taint);
    if (settings->remove_taint && !settings->taint_key) {
        field_warning(field, "does nothing without provisionerNotReadyNodeTaintKey");
        settings->remove_taint = false;
    }
}

static void read_job_tolerations(Field field, void *target)
{
    Settings *settings = &((TopLevel *)target)->settings;

    field.harmless = !settings->use_jobs;
    if (!field_read_items(field, read_toleration, &settings->job_tolerations))
        g_clear_pointer(&settings->job_tolerations, json_object_put);
}

static void read_resync(Field field, void *out)
{
    uint64_t usec = field_duration(field, 0, UINT64_MAX, "a duration", DEFAULT_RESYNC_USEC);
    g_autofree char *word = usec < G_USEC_PER_SEC ? field_word(field) : NULL;

    if (usec == 0)
        field_warning(field, "cannot be turned off; " DEFAULT_RESYNC " is used");
    else if (word)
        field_warning(field, "\"%s\" is too short; 1s is used", word);
    *(uint64_t *)out = usec ? MAX(usec, G_USEC_PER_SEC) : DEFAULT_RESYNC_USEC;
}

static int compare_classes(const void *a, const void *b)
{
    return strcmp((*(VolumeClass *const *)a)->name, (*(VolumeClass *const *)b)->name);
}

static void read_classes(Field field, void *target)
{
    TopLevel *top = target;

    if (!field_is(field, YAML_MAP))
        return;
    top->has_class_map = true;
    if (field.value->count > MAX_CLASSES) {
        field_error(field, "expected at most %d classes", MAX_CLASSES);
        return;
    }
    for (size_t i = 0; i < field.value->count; i++) {
        Field item = field_item(&field, i);
        VolumeClass *class = settings_add_class(&top->settings, item.name);

        class->wipe = top->wipe;
        class->orphan_policy = top->orphan_policy;
        read_class(item, class);
    }
    g_ptr_array_sort(top->settings.classes, compare_classes);
}

static void read_backend(Field field, void *out)
{
    const char *names[MAX_DRIVERS + 1] = { 0 };

    for (size_t i = 0; i < MAX_DRIVERS && all_drivers[i] && !all_drivers[i]->node_label; i++)
        names[i] = all_drivers[i]->name;
    int choice = field_choice(field, names, -1);

    if (choice >= 0)
        *(const Driver **)out = all_drivers[choice];
}

static void read_driver_name(Field field, void *out)
{
    g_autofree char *name = field_word(field);
    g_autoptr(GError) error = NULL;

    if (name && csi_check_driver_name(name, &error) < 0)
        field_error(field, "%s", error->message);
    else
        *(char **)out = g_steal_pointer(&name);
}

/* A name that got lost would leave the existing volumes without a driver, so nothing unknown is only a
 * warning. */
static const KeyTable driver_keys = {
    (const ConfigKey[]){
        { "backend", read_backend, offsetof(CsiDriver, driver), .kind = KEY_REQUIRED },
        { "name", read_driver_name, offsetof(CsiDriver, name), .kind = KEY_GUARDED },
        { NULL },
    },
    .closed = true,
    .tries_outer = true,
    .place = "in an item of csiDrivers",
};

/* Completes the last of the settings' drivers. */
static void check_driver(Field field, const Settings *settings, CsiDriver *driver)
{
    if (!settings->kubelet_dir)
        return;
    if (!driver->name)
        driver->name = g_strdup(driver->driver->csi_name);
    g_autofree char *longest = csi_driver_registration(settings->kubelet_dir, driver->name);
    size_t most = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;

    if (strlen(longest) > most)
        field_error(field, "the path of its socket, %s, is over %zu bytes", longest, most);
    for (guint i = 0; i + 1 < settings->csi_drivers->len; i++)
        if (g_ascii_strcasecmp(((CsiDriver *)settings->csi_drivers->pdata[i])->name ?: "", driver->name) == 0)
            field_error(field, "the name %s is given twice", driver->name);
}

static void read_driver(Field field, void *settings)
{
    CsiDriver *driver = csi_driver_add(settings);

    if (field_read_keys(field, &driver_keys, driver))
        check_driver(field, settings, driver);
}

static void read_csi_drivers(Field field, void *settings)
{
    if (field.value->type == YAML_LIST && field.value->count > MAX_DRIVERS)
        field_error(field, "expected at most %d drivers", MAX_DRIVERS);
    else
        (void)field_read_items(field, read_driver, settings);
}

static void read_pools_and_driver(Field field, void *target)
{
    TopLevel *top = target;

    read_pools(field, &top->settings, &top->wipe);
    if (top->settings.pools->len == 0)
        return;
    CsiDriver *driver = csi_driver_add(&top->settings);

    driver->driver = driver_find("pool");
    check_driver(field, &top->settings, driver);
}

#define AT_TOP(name) offsetof(TopLevel, name)

/* A key whose function takes the whole TopLevel comes after the keys that it depends on. */
static const ConfigKey keys[] = {
    { "nodeLabelsForPV", read_node_labels, AT_TOP(settings.node_labels) },
    { "labelsForPV", read_labels, AT_TOP(settings.labels) },
    { "setPVOwnerRef", read_flag, AT_TOP(settings.set_owner_ref), "false" },
    { "useNodeNameOnly", read_flag, AT_TOP(settings.use_node_name_only), "false" },
    { "useAlphaAPI", read_flag, AT_TOP(settings.use_alpha_api), "false" },
    { "useJobForCleaning", read_flag, AT_TOP(settings.use_jobs), "false" },
    { "jobTolerations", read_job_tolerations },
    { "minResyncPeriod", read_resync, AT_TOP(settings.resync_usec), DEFAULT_RESYNC },
    { "provisionerNotReadyNodeTaintKey", read_taint_key, AT_TOP(settings.taint_key) },
    { "removeNodeNotReadyTaint", read_remove_taint, 0, "false" },
    { "maxConcurrentWipes", read_unsigned, AT_TOP(settings.max_concurrent_wipes), "4", .least = 1,
      .most = MAX_CONCURRENT_WIPES },
    { "wipeRateLimit", read_wipe_rate, AT_TOP(wipe.rate_limit), "0" },
    { "wipeVerify", read_wipe_verify, AT_TOP(wipe.verify), "sample", KEY_GUARDED },
    { "orphanPolicy", read_orphan_policy, AT_TOP(orphan_policy), "hold", KEY_GUARDED },
    { "storageClassMap", read_classes },
    { "lunLists", read_lun_list, AT_TOP(settings), .is_list = true },
    { "kubeletDir", read_absolute_dir, AT_TOP(settings.kubelet_dir), "/var/lib/kubelet" },
    { "csiDrivers", read_csi_drivers, AT_TOP(settings) },
    { "pools", read_pools_and_driver },
    { NULL },
};

const KeyTable top_keys = { keys, .inner = &class_keys, .place = "at the top level" };

static int refuse_manifest(const YamlNode *documents, GError **error)
{
    for (size_t i = 0; i < documents->count; i++) {
        const YamlNode *kind = yaml_find(documents->items[i].value, "kind");

        if (kind && kind->text && yaml_find(documents->items[i].value, "apiVersion"))
            return dw_fail(error, EMEDIUMTYPE,
                           "%s:%u: this is a Kubernetes manifest (kind: %.63s), not a configuration; give "
                           "a directory with a file for each key of the ConfigMap's \"data\"",
                           kind->file, kind->line, kind->text);
    }
    return 0;
}

/* The file's document, or `blank` made into a null node if it has none. */
static const YamlNode *parse_file(YamlTree *tree, const ConfigFile *file, YamlNode *blank, GError **error)
{
    const YamlNode *documents = yaml_tree_parse(tree, file->path, file->content, error);
    /* labelsForPV may well have the keys kind and apiVersion. */
    bool is_key = file->key && table_find(&top_keys, file->key);
    const YamlNode *document;

    if (!documents || (!is_key && refuse_manifest(documents, error) < 0) ||
        yaml_only_document(documents, &document, error) < 0)
        return NULL;
    *blank = (YamlNode){ YAML_NULL, 1, file->path, "" };
    return document ? document : blank;
}

static void read_single_file(FieldReader *reader, const ConfigSource *source, TopLevel *top)
{
    g_autoptr(GError) error = NULL;
    YamlNode blank;
    const YamlNode *root = parse_file(reader->tree, source->files->pdata[0], &blank, &error);

    if (root)
        (void)field_read_keys((Field){ reader, root }, &top_keys, top);
    else
        g_ptr_array_add(reader->errors, text_printable(error->message));
}

/* Makes one mapping of the files, with each one's name as a key. */
static void read_directory(FieldReader *reader, const ConfigSource *source, TopLevel *top)
{
    size_t count = source->files->len;
    g_autofree YamlItem *items = g_new0(YamlItem, count);
    g_autofree YamlNode *nodes = g_new0(YamlNode, 2 * count);
    YamlNode root = { YAML_MAP, 1, source->path, .items = items };

    for (size_t i = 0; i < count; i++) {
        const ConfigFile *file = source->files->pdata[i];
        g_autoptr(GError) error = NULL;
        YamlNode *key = &nodes[2 * i];
        const YamlNode *value = parse_file(reader->tree, file, key + 1, &error);

        *key = (YamlNode){ YAML_TEXT, 1, file->path, file->key };
        if (g_error_matches(error, DW_ERROR, EMEDIUMTYPE)) {
            g_ptr_array_add(reader->warnings, text_printable(error->message));
            reader->unknown_keys++;
        } else if (error && table_find(&top_keys, file->key)) {
            g_ptr_array_add(reader->errors, text_printable(error->message));
        } else {
            /* A stray file is only an unknown key, whatever it holds. */
            items[root.count++] = (YamlItem){ key, value ? value : key };
        }
    }
    (void)field_read_keys((Field){ reader, &root }, &top_keys, top);
}

void config_report_clear(ConfigReport *report)
{
    g_clear_pointer(&report->errors, g_ptr_array_unref);
    g_clear_pointer(&report->warnings, g_ptr_array_unref);
}

/* On a host, agents differ in where their config is. In pods they differ in namespace or DaemonSet, whose
 * name is the hostname without its random end. */
static uint32_t identify_agent(const ConfigSource *source)
{
    const char *host = g_get_host_name();
    g_autofree char *text = g_strdup_printf("%s %s %.*s", source->path, g_getenv("MY_NAMESPACE") ?: "",
                                            MAX((int)strlen(host) - POD_SUFFIX_LENGTH, 0), host);

    return template_digest(text);
}

Settings *config_parse(const ConfigSource *source, ConfigReport *report, GError **error)
{
    g_autoptr(Settings) settings = settings_new();
    TopLevel top = { *settings };
    g_auto(FieldReader) reader = { .context = &top.settings };

    field_reader_init(&reader);
    (source->is_directory ? read_directory : read_single_file)(&reader, source, &top);
    *settings = top.settings;
    settings->agent = identify_agent(source);
    *report = (ConfigReport){ g_steal_pointer(&reader.errors), g_steal_pointer(&reader.warnings),
                              reader.unknown_keys, top.has_class_map };
    if (report->errors->len == 0) {
        if (!report->has_class_map && settings->csi_drivers->len == 0)
            g_ptr_array_add(report->warnings,
                            g_strdup_printf("%s: storageClassMap: absent or empty, so no volume is offered",
                                            source->path));
        return g_steal_pointer(&settings);
    }
    g_autofree char *more =
        g_strdup_printf(" (and %u more; \"diskwarden check-config\" lists them)", report->errors->len - 1);

    dw_fail(error, EINVAL, "%s%s", (char *)report->errors->pdata[0], report->errors->len > 1 ? more : "");
    return NULL;
}

Settings *config_load(const char *path, GError **error)
{
    g_autoptr(ConfigSource) source = config_source_read(path, error);
    g_auto(ConfigReport) report = { 0 };

    return source ? config_parse(source, &report, error) : NULL;
}

/* A writer that died, or a full disk, leaves an empty file, and that would read as "use the defaults". */
static int check_not_emptied(const ConfigSource *running, const ConfigSource *source, GError **error)
{
    for (guint i = 0; running && !source->is_configmap && i < source->files->len; i++) {
        const ConfigFile *file = source->files->pdata[i];

        for (guint k = 0; g_bytes_get_size(file->content) == 0 && k < running->files->len; k++) {
            const ConfigFile *before = running->files->pdata[k];

            if (text_equal(before->key, file->key) && g_bytes_get_size(before->content) > 0)
                return dw_fail(error, ENODATA, "%s has been emptied%s", file->path,
                               file->key ? "; to get the key's default, remove the file" : "");
        }
    }
    return 0;
}

Settings *config_take(ConfigSource *source, ConfigSource **running, const Settings *current, GError **error)
{
    g_auto(ConfigReport) report = { 0 };

    if (check_not_emptied(*running, source, error) < 0)
        return NULL;
    g_autoptr(Settings) settings = config_parse(source, &report, error);

    for (guint i = 0; i < report.warnings->len; i++)
        log_warning("%s", (char *)report.warnings->pdata[i]);
    if (!settings)
        return NULL;
    if (current && current->classes->len > 0 && !report.has_class_map) {
        dw_fail(error, ENODATA, "%s: storageClassMap is gone; to drop every class, set it to {}",
                source->path);
        return NULL;
    }
    config_source_unref(*running);
    *running = config_source_ref(source);
    return g_steal_pointer(&settings);
}
