#include "agent/config/config.h"

#include "agent/config/keys.h"
#include "agent/config/kubernetes.h"
#include "agent/config/values.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

#include <string.h>

#define CONFIGMAP_PATH "/etc/provisioner/config"
#define FILE_PATH "/etc/diskwarden/config.yaml"
#define DEFAULT_RESYNC "5m"
#define MAX_CONCURRENT_WIPES 1024
#define MAX_CLASSES 1000 /* each may have a state directory to lock and a socket to serve */

/* What the top level fills in: the settings, and what each class inherits. */
typedef struct {
    Settings settings;
    WipeSpec wipe;
    OrphanPolicy orphan_policy;
} Draft;

const char *config_default_path(void)
{
    return g_file_test(CONFIGMAP_PATH, G_FILE_TEST_IS_DIR) ? CONFIGMAP_PATH : FILE_PATH;
}

/* A node cannot have a malformed label or taint, so to ask for one does no harm. */
static void warn_of_label_key(Reader *reader, const YamlNode *node)
{
    Reader lenient = { reader->report, reader->path, .harmless = true };

    check_label_key(&lenient, node);
}

static void read_node_labels(Reader *reader, const YamlNode *node, void *field)
{
    char **keys = value_texts(reader, node, warn_of_label_key);

    if (!keys)
        return;
    g_strfreev(*(char ***)field);
    *(char ***)field = keys;
}

static void read_taint_key(Reader *reader, const YamlNode *node, void *field)
{
    read_text(reader, node, field);
    if (node->text)
        warn_of_label_key(reader, node);
}

static void read_remove_taint(Reader *reader, const YamlNode *node, void *target)
{
    Settings *settings = &((Draft *)target)->settings;

    read_flag(reader, node, &settings->remove_taint);
    if (settings->remove_taint && !settings->taint_key) {
        reader_warning(reader, node, "does nothing without provisionerNotReadyNodeTaintKey");
        settings->remove_taint = false;
    }
}

static void read_job_tolerations(Reader *reader, const YamlNode *node, void *target)
{
    Settings *settings = &((Draft *)target)->settings;
    Reader lenient = { reader->report, reader->path, .harmless = true };

    read_tolerations(settings->use_jobs ? reader : &lenient, node, &settings->job_tolerations);
}

static void read_resync(Reader *reader, const YamlNode *node, void *field)
{
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;
    uint64_t *usec = field;

    if (!word)
        return;
    if (parse_duration(word, usec, &error) < 0) {
        reader_error(reader, node, "%s", error->message);
    } else if (*usec == 0) {
        reader_warning(reader, node, "cannot be turned off; " DEFAULT_RESYNC " is used");
        (void)parse_duration(DEFAULT_RESYNC, usec, NULL);
    } else if (*usec < G_USEC_PER_SEC) {
        reader_warning(reader, node, "\"%s\" is too short; 1s is used", word);
        *usec = G_USEC_PER_SEC;
    }
}

static void read_concurrency(Reader *reader, const YamlNode *node, void *field)
{
    int64_t count;

    if (value_integer(reader, node, 1, MAX_CONCURRENT_WIPES, &count))
        *(unsigned *)field = count;
}

static int compare_classes(const void *a, const void *b)
{
    return strcmp((*(VolumeClass *const *)a)->name, (*(VolumeClass *const *)b)->name);
}

static void read_classes(Reader *reader, const YamlNode *node, void *target)
{
    Draft *draft = target;

    if (!reader_expect(reader, node, YAML_MAP))
        return;
    reader->report->has_class_map = true;
    if (node->count > MAX_CLASSES) {
        reader_error(reader, node, "expected at most %d classes", MAX_CLASSES);
        return;
    }
    for (size_t i = 0; i < node->count; i++) {
        VolumeClass *class = settings_add_class(&draft->settings, node->items[i].key->text);
        size_t mark = reader_enter(reader, class->name);

        class->wipe = draft->wipe;
        class->orphan_policy = draft->orphan_policy;
        read_class(reader, &node->items[i], class);
        reader_leave(reader, mark);
    }
    g_ptr_array_sort(draft->settings.classes, compare_classes);
}

#define FIELD(name) offsetof(Draft, name)

/* A key whose reader takes the whole draft comes after the keys that it depends on. */
static const ConfigKey keys[] = {
    { "nodeLabelsForPV", read_node_labels, FIELD(settings.node_labels) },
    { "labelsForPV", read_labels, FIELD(settings.labels) },
    { "setPVOwnerRef", read_flag, FIELD(settings.set_owner_ref), "false" },
    { "useNodeNameOnly", read_flag, FIELD(settings.use_node_name_only), "false" },
    { "useAlphaAPI", read_flag, FIELD(settings.use_alpha_api), "false" },
    { "useJobForCleaning", read_flag, FIELD(settings.use_jobs), "false" },
    { "jobTolerations", read_job_tolerations },
    { "minResyncPeriod", read_resync, FIELD(settings.resync_usec), DEFAULT_RESYNC },
    { "provisionerNotReadyNodeTaintKey", read_taint_key, FIELD(settings.taint_key) },
    { "removeNodeNotReadyTaint", read_remove_taint, 0, "false" },
    { "maxConcurrentWipes", read_concurrency, FIELD(settings.max_concurrent_wipes), "4" },
    { "wipeRateLimit", read_wipe_rate, FIELD(wipe.rate_limit), "0" },
    { "wipeVerify", read_wipe_verify, FIELD(wipe.verify), "sample", KEY_GUARDED },
    { "orphanPolicy", read_orphan_policy, FIELD(orphan_policy), "hold", KEY_GUARDED },
    { "storageClassMap", read_classes },
    { "lunLists", read_lun_lists, FIELD(settings) },
    { "kubeletDir", read_absolute_dir, FIELD(settings.kubelet_dir), "/var/lib/kubelet" },
    { "csiDrivers", read_csi_drivers, FIELD(settings) },
    { NULL },
};

const KeyTable top_keys = { keys, .neighbours = { &class_keys }, .place = "at the top level" };

static int refuse_manifest(const YamlNode *documents, GError **error)
{
    for (size_t i = 0; i < documents->count; i++) {
        const YamlNode *kind = mapping_find(documents->items[i].value, "kind");

        if (kind && kind->text && mapping_find(documents->items[i].value, "apiVersion"))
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

static void read_single_file(Reader *reader, YamlTree *tree, const ConfigSource *source, Draft *draft)
{
    g_autoptr(GError) error = NULL;
    YamlNode blank;
    const YamlNode *root = parse_file(tree, source->files->pdata[0], &blank, &error);

    if (root)
        (void)read_mapping(reader, root, &top_keys, draft);
    else
        g_ptr_array_add(reader->report->errors, text_printable(error->message));
}

/* Makes one mapping of the files, with each one's name as a key. */
static void read_directory(Reader *reader, YamlTree *tree, const ConfigSource *source, Draft *draft)
{
    size_t count = source->files->len;
    g_autofree YamlItem *items = g_new0(YamlItem, count);
    g_autofree YamlNode *nodes = g_new0(YamlNode, 2 * count);
    YamlNode root = { YAML_MAP, 1, source->path, .items = items };

    for (size_t i = 0; i < count; i++) {
        const ConfigFile *file = source->files->pdata[i];
        g_autoptr(GError) error = NULL;
        YamlNode *key = &nodes[2 * i];
        const YamlNode *value = parse_file(tree, file, key + 1, &error);

        *key = (YamlNode){ YAML_TEXT, 1, file->path, file->key };
        if (g_error_matches(error, DW_ERROR, EMEDIUMTYPE)) {
            g_ptr_array_add(reader->report->warnings, text_printable(error->message));
            reader->report->unknown_keys++;
        } else if (error && table_find(&top_keys, file->key)) {
            g_ptr_array_add(reader->report->errors, text_printable(error->message));
        } else {
            /* A stray file is only an unknown key, whatever it holds. */
            items[root.count++] = (YamlItem){ key, value ? value : key };
        }
    }
    (void)read_mapping(reader, &root, &top_keys, draft);
}

void config_report_clear(ConfigReport *report)
{
    g_clear_pointer(&report->errors, g_ptr_array_unref);
    g_clear_pointer(&report->warnings, g_ptr_array_unref);
}

Settings *config_parse(const ConfigSource *source, ConfigReport *report, GError **error)
{
    g_autoptr(YamlTree) tree = yaml_tree_new(false);
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(Settings) settings = settings_new();
    Reader reader = { report, path };
    Draft draft = { *settings };

    report->errors = g_ptr_array_new_with_free_func(g_free);
    report->warnings = g_ptr_array_new_with_free_func(g_free);
    (source->is_directory ? read_directory : read_single_file)(&reader, tree, source, &draft);
    *settings = draft.settings;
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

Settings *config_load(const char *path, GPtrArray *warnings, GError **error)
{
    g_autoptr(ConfigSource) source = config_source_read(path, error);
    g_auto(ConfigReport) report = { 0 };

    if (!source)
        return NULL;
    Settings *settings = config_parse(source, &report, error);

    if (warnings)
        g_ptr_array_extend_and_steal(warnings, g_steal_pointer(&report.warnings));
    return settings;
}
