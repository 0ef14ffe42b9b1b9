#include "provisioner/drivers/hetzner/names.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <inttypes.h>

#define ALPHANUMERIC G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS
#define NAME_CHARACTERS ALPHANUMERIC "-_."
#define MAX_NAME 64
#define MAX_LABEL 63
#define MAX_LABEL_PREFIX 253
#define HASH_DIGITS 32
#define WORD_RULE "letters, digits, '-', '_' and '.', with a letter or digit at each end"

uint64_t hetzner_parse_id(const char *text)
{
    guint64 id = 0;

    /* The old driver reads ids with Go's ParseInt, which takes a sign and leading zeroes. */
    if (!text || !parse_number(text + (*text == '+'), 1, HETZNER_MAX_ID, &id))
        return 0;
    return id;
}

uint64_t hetzner_volume_id(const char *handle, GError **error)
{
    uint64_t id = hetzner_parse_id(handle);

    if (!id)
        (void)grpc_fail(error, GRPC_NOT_FOUND, "the handle \"%s\" is not a volume's number", handle);
    return id;
}

char *hetzner_format_id(uint64_t id)
{
    return g_strdup_printf("%" PRIu64, id);
}

char *hetzner_device_name(uint64_t id)
{
    return g_strdup_printf("scsi-0HC_Volume_%" PRIu64, id);
}

/* Whether the first `length` bytes follow WORD_RULE. */
static bool is_word(const char *text, size_t length, size_t longest)
{
    return length > 0 && length <= longest && strspn(text, NAME_CHARACTERS) >= length &&
           g_ascii_isalnum(text[0]) && g_ascii_isalnum(text[length - 1]);
}

char *hetzner_volume_name(const char *name)
{
    if (is_word(name, strlen(name), MAX_NAME))
        return g_strdup(name);
    g_autofree char *hash = short_hash(name, HASH_DIGITS);
    g_autofree char *start = g_strndup(name + strcspn(name, ALPHANUMERIC), MAX_NAME - HASH_DIGITS - 1);

    return g_strconcat(g_strcanon(start, NAME_CHARACTERS, '-'), *start ? "-" : "", hash, NULL);
}

static bool is_label_key(const char *key)
{
    const char *slash = strchr(key, '/');
    const char *name = slash ? slash + 1 : key;

    return is_word(name, strlen(name), MAX_LABEL) &&
           (!slash || is_word(key, (size_t)(slash - key), MAX_LABEL_PREFIX));
}

static int add_label(json_object *labels, const char *key, const char *value, GError **error)
{
    if (strlen(value) > MAX_LABEL) {
        value += strlen(value) - MAX_LABEL;
        value += strcspn(value, ALPHANUMERIC);
    }
    if (!is_label_key(key))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the label key \"%.80s\" must be [PREFIX/]NAME, and the name at most %d " WORD_RULE,
                         key, MAX_LABEL);
    if (g_str_has_prefix(key, "hetzner.cloud/"))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the prefix of the label %s is reserved", key);
    if (*value && !is_word(value, strlen(value), MAX_LABEL))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the value of the label %s must be " WORD_RULE, key);
    json_set_text(labels, key, value);
    return 0;
}

int hetzner_add_labels(json_object *labels, const char *text, GError **error)
{
    g_auto(GStrv) items = g_strsplit(text ?: "", ",", -1);

    for (char **item = items; *item; item++) {
        g_auto(GStrv) pair = g_strsplit(g_strstrip(*item), "=", 2);

        if (pair[0] && add_label(labels, g_strstrip(pair[0]), pair[1] ? g_strstrip(pair[1]) : "", error) < 0)
            return -1;
    }
    return 0;
}

const char *hetzner_parameter(json_object *parameters, const char *key)
{
    if (!json_object_is_type(parameters, json_type_object))
        return NULL;
    json_object_object_foreach (parameters, name, value)
        if (g_ascii_strcasecmp(name, key) == 0)
            return json_as_text(value);
    return NULL;
}

json_object *hetzner_volume_labels(json_object *extra, json_object *parameters, GError **error)
{
    static const struct {
        const char *parameter, *label;
    } origins[] = {
        { "csi.storage.k8s.io/pvc/name", "pvc-name" },
        { "csi.storage.k8s.io/pvc/namespace", "pvc-namespace" },
        { "csi.storage.k8s.io/pv/name", "pv-name" },
    };
    g_autoptr(json_object) labels = json_copy(extra) ?: json_object_new_object();

    if (!json_at(labels, "managed-by"))
        json_set_text(labels, "managed-by", "csi-driver");
    for (size_t i = 0; i < G_N_ELEMENTS(origins); i++) {
        const char *value = hetzner_parameter(parameters, origins[i].parameter);

        if (value && add_label(labels, origins[i].label, value, error) < 0)
            return NULL;
    }
    if (hetzner_add_labels(labels, hetzner_parameter(parameters, "labels"), error) < 0) {
        g_prefix_error(error, "the parameter labels: ");
        return NULL;
    }
    return g_steal_pointer(&labels);
}

int hetzner_split_options(const char *text, GPtrArray *words, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_auto(GStrv) found = NULL;

    if (!g_shell_parse_argv(text ?: "", NULL, &found, &failure) &&
        failure->code != G_SHELL_ERROR_EMPTY_STRING)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         HETZNER_FORMAT_OPTIONS " has an open quote, or ends in a backslash");
    for (char **word = found; word && *word; word++)
        g_ptr_array_add(words, g_strdup(*word));
    return 0;
}

bool hetzner_is_location(const char *text)
{
    return text && g_ascii_islower(*text) && strlen(text) <= MAX_LABEL &&
           !text[strspn(text, G_CSET_a_2_z G_CSET_DIGITS)];
}

json_object *hetzner_topology(const char *location, bool provided_by)
{
    json_object *topology = json_object_new_object();

    json_set_text(topology, HETZNER_LOCATION_KEY, location);
    json_set_text(topology, HETZNER_PROVIDED_BY_KEY, provided_by ? "cloud" : NULL);
    return topology;
}

const char *hetzner_topology_location(json_object *topology)
{
    const char *provider = json_text(topology, HETZNER_PROVIDED_BY_KEY);

    return !provider || text_equal(provider, "cloud") ? json_text(topology, HETZNER_LOCATION_KEY) : NULL;
}
