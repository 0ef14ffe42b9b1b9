#include "provisioner/control/parameters.h"

#include "lib/base/text.h"

#define PREFIX "csi.storage.k8s.io/"
#define FS_TYPE PREFIX "fstype"
#define DEFAULT_SECRET PREFIX "secret"
#define DEFAULT_FS_TYPE "ext4"
#define ANNOTATION_TOKEN "pvc.annotations['"
#define LABEL "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
#define MAX_NAME 253
#define MAX_NAMESPACE 63

/* Each key is followed by "-name" or "-namespace", and each old key by "Name" or "Namespace". */
static const struct {
    const char *key, *old_key;
    const char *field;      /* of the PV's `csi` */
    const char *annotation; /* or else of the PV */
} secrets[] = {
    { PREFIX "provisioner-secret", "csiProvisionerSecret", NULL,
      "volume.kubernetes.io/provisioner-deletion-secret" },
    { PREFIX "controller-publish-secret", "csiControllerPublishSecret", "controllerPublishSecretRef" },
    { PREFIX "node-stage-secret", "csiNodeStageSecret", "nodeStageSecretRef" },
    { PREFIX "node-publish-secret", "csiNodePublishSecret", "nodePublishSecretRef" },
    { PREFIX "controller-expand-secret", NULL, "controllerExpandSecretRef" },
    { PREFIX "node-expand-secret", NULL, "nodeExpandSecretRef" },
    { PREFIX "controller-modify-secret", NULL, NULL, "volume.kubernetes.io/controller-modify-secret" },
};

static bool is_joined(const char *key, const char *start, const char *end)
{
    return start && g_str_has_prefix(key, start) && g_str_equal(key + strlen(start), end);
}

static bool is_ours(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++)
        if (is_joined(key, secrets[i].key, "-name") || is_joined(key, secrets[i].key, "-namespace") ||
            is_joined(key, secrets[i].old_key, "Name") || is_joined(key, secrets[i].old_key, "Namespace"))
            return true;
    return g_str_equal(key, FS_TYPE) || g_str_equal(key, DEFAULT_SECRET "-name") ||
           g_str_equal(key, DEFAULT_SECRET "-namespace");
}

json_object *parameters_for_driver(json_object *class, json_object *claim)
{
    json_object *given = json_at(class, "parameters"), *map = json_object_new_object();
    g_autofree char *pv_name = claim ? claim_volume_name(claim) : NULL;

    if (json_object_is_type(given, json_type_object)) {
        json_object_object_foreach (given, key, value)
            if (!g_str_has_prefix(key, PREFIX) && !is_ours(key))
                json_set_text(map, key, json_as_text(value));
    }
    json_set_text(map, PREFIX "pvc/name", json_text(claim, "metadata", "name"));
    json_set_text(map, PREFIX "pvc/namespace", object_namespace(claim));
    json_set_text(map, PREFIX "pv/name", pv_name);
    return map;
}

int parameters_check_snapshot_class(json_object *class, GError **error)
{
    g_autoptr(json_object) given = json_object_get(json_at(class, "parameters")) ?: json_object_new_object();

    json_object_object_foreach (given, key, value)
        if (value && g_str_has_prefix(key, PREFIX) &&
            !g_regex_match_simple("/snapshotter-(list-)?secret-name(space)?$", key, 0, 0))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the parameter %.100s is not known", key);
    return 0;
}

/* A tenant must not choose the namespace, or it could have any Secret handed to its volume. */
static const char *token_value(const char *token, json_object *claim, json_object *pv, bool for_name)
{
    if (g_str_equal(token, "pv.name"))
        return kube_name(pv);
    if (g_str_equal(token, "pvc.namespace"))
        return object_namespace(claim);
    if (!for_name)
        return NULL;
    if (g_str_equal(token, "pvc.name"))
        return kube_name(claim);
    if (!g_str_has_prefix(token, ANNOTATION_TOKEN))
        return NULL;
    g_autofree char *key = g_strdup(token + strlen(ANNOTATION_TOKEN));

    if (!g_str_has_suffix(key, "']"))
        return NULL;
    key[strlen(key) - 2] = '\0';
    return object_annotation(claim, key);
}

static char *expand(const char *key, const char *template, json_object *claim, json_object *pv, bool is_name,
                    GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (const char *at = template; *at; at++) {
        const char *end = g_str_has_prefix(at, "${") ? strchr(at, '}') : NULL;
        g_autofree char *token = end ? g_strndup(at + 2, (size_t)(end - at) - 2) : NULL;
        const char *value = token ? token_value(token, claim, pv, is_name) : NULL;

        if (token && !value) {
            (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s: ${%.100s} has no value here", key, token);
            return NULL;
        }
        g_string_append_len(text, value ?: at, value ? -1 : 1);
        at = end ?: at;
        if (text->len > MAX_NAME)
            break;
    }
    if (text->len <= (is_name ? MAX_NAME : MAX_NAMESPACE) &&
        g_regex_match_simple(is_name ? "^" LABEL "(\\." LABEL ")*$" : "^" LABEL "$", text->str,
                             G_REGEX_DOLLAR_ENDONLY, 0))
        return g_strdup(text->str);
    (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s: \"%.100s\" cannot be the name of a %s", key, text->str,
                    is_name ? "Secret" : "namespace");
    return NULL;
}

/* Sets *reference to { name, namespace } if the class has that pair of keys. */
static int read_secret(json_object *given, const char *start, bool old, json_object *claim, json_object *pv,
                       json_object **reference, GError **error)
{
    g_autofree char *name_key = g_strconcat(start, old ? "Name" : "-name", NULL);
    g_autofree char *namespace_key = g_strconcat(name_key, "space", NULL);
    const char *name_template = json_text(given, name_key), *template = json_text(given, namespace_key);

    if (!name_template && !template)
        return 0;
    if (!name_template || !template)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s and %s must be given together", name_key,
                         namespace_key);
    if (*reference)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s is also given in its newer form", name_key);
    g_autofree char *name = expand(name_key, name_template, claim, pv, true, error);
    g_autofree char *namespace = name ? expand(namespace_key, template, claim, pv, false, error) : NULL;

    if (!namespace)
        return -1;
    *reference = json_object_new_object();
    json_set_text(*reference, "name", name);
    json_set_text(*reference, "namespace", namespace);
    return 0;
}

static int apply_secret(json_object *given, size_t index, json_object *claim, json_object *pv, GError **error)
{
    g_autoptr(json_object) reference = NULL;
    const char *old_key = secrets[index].old_key, *annotation = secrets[index].annotation;

    if (read_secret(given, secrets[index].key, false, claim, pv, &reference, error) < 0 ||
        (old_key && read_secret(given, old_key, true, claim, pv, &reference, error) < 0) ||
        (!reference && read_secret(given, DEFAULT_SECRET, false, claim, pv, &reference, error) < 0))
        return -1;
    if (!annotation) {
        json_set(json_at(pv, "spec", "csi"), secrets[index].field, g_steal_pointer(&reference));
        return 0;
    }
    g_autofree char *name_key = g_strconcat(annotation, "-name", NULL);
    g_autofree char *namespace_key = g_strconcat(annotation, "-namespace", NULL);
    /* The stock provisioner takes empty annotations to say that a deletion needs no Secret. */
    const char *none = index == 0 ? "" : NULL;

    object_annotate(pv, name_key, json_text(reference, "name") ?: none);
    object_annotate(pv, namespace_key, json_text(reference, "namespace") ?: none);
    return 0;
}

int parameters_apply(json_object *class, json_object *claim, json_object *pv, GError **error)
{
    g_autoptr(json_object) given = json_object_get(json_at(class, "parameters")) ?: json_object_new_object();
    const char *fs_type = NULL, *fs_key = NULL;

    json_object_object_foreach (given, key, value) {
        if (g_str_has_prefix(key, PREFIX) && !is_ours(key))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the parameter %.100s is not known", key);
        if (!g_str_equal(key, FS_TYPE) && g_ascii_strcasecmp(key, "fstype") != 0)
            continue;
        if (fs_key)
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s and %s both name the filesystem", fs_key, key);
        fs_key = key;
        fs_type = csi_optional(json_as_text(value));
    }
    if (!pv_capability(pv).block)
        json_set_text(json_at(pv, "spec", "csi"), "fsType", fs_type ?: DEFAULT_FS_TYPE);
    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++)
        if (apply_secret(given, i, claim, pv, error) < 0)
            return -1;
    return 0;
}
