/* The settings in effect, for people. */
#include "agent/config/config.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/yaml/yaml.h"
#include "provisioner/csi/node/plugins.h"
#include "provisioner/local/sources/luns/lists.h"

#include <string.h>

#define IN_CLASS "    "

/* JSON is YAML, and \xNN is an escape that YAML knows. */
static void put_json(GString *out, const char *key, json_object *value)
{
    if (!value)
        return;
    g_autofree char *text = text_printable(json_format(value));

    g_string_append_printf(out, "%s: %s\n", key, text);
}

static void put_text(GString *out, const char *key, const char *text)
{
    if (!text)
        return;
    g_autoptr(json_object) quoted = json_object_new_string(text);
    size_t plain = strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._-");

    if (text[plain] || text[0] == '-' || yaml_scalar_type(text) == YAML_NULL)
        put_json(out, key, quoted);
    else
        g_string_append_printf(out, "%s: %s\n", key, text);
}

static void put_flag(GString *out, const char *key, bool flag)
{
    put_text(out, key, flag ? "true" : "false");
}

static json_object *texts_to_json(char *const *texts)
{
    json_object *array = texts ? json_object_new_array() : NULL;

    for (; texts && *texts; texts++)
        json_append_text(array, *texts);
    return array;
}

static void put_texts(GString *out, const char *key, char *const *texts)
{
    g_autoptr(json_object) array = texts_to_json(texts);

    put_json(out, key, array);
}

static void set_size(json_object *object, const char *key, uint64_t bytes)
{
    g_autofree char *quantity = bytes ? format_quantity(bytes) : NULL;

    json_set_text(object, key, quantity);
}

static json_object *selector_to_json(const DeviceSelector *selector)
{
    json_object *json = json_object_new_object();
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(selector->properties), (GCompareFunc)strcmp);

    json_set(json, "path", texts_to_json(selector->paths));
    json_set(json, "model", texts_to_json(selector->models));
    json_set(json, "vendor", texts_to_json(selector->vendors));
    json_set(json, "serial", texts_to_json(selector->serials));
    json_set(json, "transport", texts_to_json(selector->transports));
    if (selector->has_rotational)
        json_set_flag(json, "rotational", selector->rotational);
    set_size(json, "minSize", selector->min_size);
    set_size(json, "maxSize", selector->max_size);
    for (const GList *name = names; name; name = name->next)
        json_set(json_child(json, "udevProperties"), name->data,
                 texts_to_json(g_hash_table_lookup(selector->properties, name->data)));
    for (guint i = 0; i < selector->exclusions->len; i++)
        (void)json_object_array_add(json_list(json, "exclude"),
                                    selector_to_json(selector->exclusions->pdata[i]));
    return json;
}

static void put_effort(GString *out, const WipeSpec *spec)
{
    g_autofree char *rate = format_quantity(spec->rate_limit);

    put_text(out, IN_CLASS "wipeVerify", wipe_verify_name(spec->verify));
    g_string_append_printf(out, IN_CLASS "wipeRateLimit: %s%s\n", rate, spec->rate_limit ? "/s" : "  # none");
}

static void put_wipe(GString *out, const VolumeClass *class)
{
    const WipeSpec *spec = &class->wipe;
    const char *method = wipe_method_name(spec->method);

    if (spec->method == WIPE_COMMAND) {
        put_texts(out, IN_CLASS "blockCleanerCommand", spec->command);
        return;
    }
    if (text_equal(class->cleaner_label, method))
        put_text(out, IN_CLASS "wipeMethod", method);
    else
        g_string_append_printf(out, IN_CLASS "wipeMethod: %s  # built in, for %s\n", method,
                               class->cleaner_label);
    if (spec->method == WIPE_SHRED || spec->method == WIPE_ZERO)
        g_string_append_printf(out, IN_CLASS "wipePasses: %u\n", spec->passes);
    put_effort(out, spec);
}

static void put_duration(GString *out, const char *key, uint64_t usec)
{
    static const struct {
        const char *name;
        uint64_t usec;
    } units[] = { { "h", G_TIME_SPAN_HOUR },
                  { "m", G_TIME_SPAN_MINUTE },
                  { "s", G_TIME_SPAN_SECOND },
                  { "ms", 1000 },
                  { "us", 1 } };
    size_t i = 0;

    while (usec % units[i].usec != 0)
        i++;
    g_string_append_printf(out, "%s: %" G_GUINT64_FORMAT "%s\n", key, usec / units[i].usec, units[i].name);
}

static void put_selectors(GString *out, const GPtrArray *selectors)
{
    if (selectors->len > 0)
        g_string_append(out, IN_CLASS "deviceSelectors:\n");
    for (guint i = 0; i < selectors->len; i++) {
        g_autoptr(json_object) json = selector_to_json(selectors->pdata[i]);
        g_autofree char *text = text_printable(json_format(json));

        g_string_append_printf(out, IN_CLASS "- %s\n", text);
    }
}

static void put_class(GString *out, const VolumeClass *class)
{
    g_string_append_printf(out, "  %s:\n", class->name);
    put_text(out, IN_CLASS "hostDir", class->host_dir);
    put_text(out, IN_CLASS "mountDir", class->mount_dir);
    put_text(out, IN_CLASS "volumeMode", volume_mode_name(class->mode));
    put_text(out, IN_CLASS "fsType", class->fs_type);
    put_text(out, IN_CLASS "accessMode", class->access_mode);
    put_text(out, IN_CLASS "namePattern", class->name_pattern);
    put_json(out, IN_CLASS "selector", class->selector_terms);
    put_wipe(out, class);
    put_text(out, IN_CLASS "orphanPolicy", orphan_policy_name(class->orphan_policy));
    /* The default of an ephemeral class has no word of its own: it wipes only the cloud's new devices. */
    if (!class->wipes_new_devices || class->unknown_data == ORPHAN_WIPE)
        put_text(out, IN_CLASS "unknownData", orphan_policy_name(class->unknown_data));
    if (class->ephemeral)
        put_flag(out, IN_CLASS "ephemeral", true);
    if (class->mode == VOLUME_FILESYSTEM)
        put_duration(out, IN_CLASS "podGracePeriod", class->pod_grace_usec);
    put_selectors(out, class->device_selectors);
}

static void put_pool(GString *out, const PoolConfig *pool)
{
    char ratio[G_ASCII_DTOSTR_BUF_SIZE];

    g_string_append_printf(out, "  %s:\n", pool->name);
    put_text(out, IN_CLASS "volumeGroup", pool->volume_group);
    put_flag(out, IN_CLASS "thin", pool->thin);
    put_text(out, IN_CLASS "overcommit",
             pool->thin ? g_ascii_formatd(ratio, sizeof(ratio), "%.15g", pool->overcommit) : NULL);
    put_text(out, IN_CLASS "wipeMethod", wipe_method_name(pool->wipe.method));
    put_effort(out, &pool->wipe);
    put_selectors(out, pool->device_selectors);
}

/* Sorted, so that the order in which they were written does not show. */
static void put_labels(GString *out, json_object *labels)
{
    g_autoptr(json_object) sorted = json_object_new_object();
    g_autoptr(GList) keys = NULL;

    json_object_object_foreach (labels, key, value)
        if (value)
            keys = g_list_prepend(keys, key);
    keys = g_list_sort(keys, (GCompareFunc)strcmp);
    for (const GList *each = keys; each; each = each->next)
        json_set_text(sorted, each->data, json_text(labels, each->data));
    put_json(out, "labelsForPV", sorted);
}

static void put_account(GString *out, const char *key, const ChapAccount *account)
{
    g_autoptr(json_object) json = account->user ? json_object_new_object() : NULL;

    if (!json)
        return;
    json_set_text(json, "username", account->user);
    json_set_text(json, "secretFile", account->secret_file);
    json_set_text(json, "secretEnv", account->secret_variable);
    put_json(out, key, json);
}

static void put_lun_list(GString *out, const LunList *list)
{
    put_duration(out, "- recoveryTimeout", list->recovery_s * G_TIME_SPAN_SECOND);
    put_texts(out, "  nodes", list->nodes);
    put_json(out, "  nodeLabels", list->labels);
    put_text(out, "  backendConfig", list->backend);
    put_texts(out, "  portals", list->portals);
    put_account(out, "  chap", &list->chap);
    put_account(out, "  mutualChap", &list->mutual);
    g_string_append(out, list->luns->len ? "  luns:\n" : "  luns: []\n");
    for (guint i = 0; i < list->luns->len; i++) {
        const LunSpec *spec = list->luns->pdata[i];
        g_autoptr(json_object) json = json_object_new_object();

        json_set_text(json, "name", spec->name);
        json_set_text(json, "storageClass", spec->class);
        set_size(json, "size", spec->size);
        json_set_text(json, "target", spec->target);
        if (spec->number >= 0)
            json_set_number(json, "lun", spec->number);
        json_set_text(json, "naa", *spec->naa ? spec->naa : NULL);
        g_string_append_printf(out, "  - %s\n", json_format(json));
    }
}

char *config_summary(const Settings *settings)
{
    GString *out = g_string_new(NULL);

    put_texts(out, "nodeLabelsForPV", settings->node_labels);
    put_labels(out, settings->labels);
    put_flag(out, "setPVOwnerRef", settings->set_owner_ref);
    put_flag(out, "useNodeNameOnly", settings->use_node_name_only);
    put_flag(out, "useAlphaAPI", settings->use_alpha_api);
    put_flag(out, "useJobForCleaning", settings->use_jobs);
    put_json(out, "jobTolerations", settings->job_tolerations);
    put_duration(out, "minResyncPeriod", settings->resync_usec);
    put_flag(out, "removeNodeNotReadyTaint", settings->remove_taint);
    put_text(out, "provisionerNotReadyNodeTaintKey", settings->taint_key);
    g_string_append_printf(out, "maxConcurrentWipes: %u\n", settings->max_concurrent_wipes);
    g_string_append(out, settings->classes->len ? "storageClassMap:\n" : "storageClassMap: {}\n");
    for (guint i = 0; i < settings->classes->len; i++)
        put_class(out, settings->classes->pdata[i]);
    if (settings->lun_lists->len > 0)
        g_string_append(out, "lunLists:\n");
    for (guint i = 0; i < settings->lun_lists->len; i++)
        put_lun_list(out, settings->lun_lists->pdata[i]);
    if (settings->pools->len > 0)
        g_string_append(out, "pools:\n");
    for (guint i = 0; i < settings->pools->len; i++)
        put_pool(out, settings->pools->pdata[i]);
    if (settings->csi_drivers->len > 0)
        put_text(out, "kubeletDir", settings->kubelet_dir);
    for (guint i = 0; i < settings->csi_drivers->len; i++) {
        const CsiDriver *driver = settings->csi_drivers->pdata[i];

        /* That of the pools comes last, and with them. */
        if (driver->driver->node_label)
            break;
        if (i == 0)
            g_string_append(out, "csiDrivers:\n");
        put_text(out, "- backend", driver->driver->name);
        put_text(out, "  name", driver->name);
    }
    return g_string_free(out, FALSE);
}
