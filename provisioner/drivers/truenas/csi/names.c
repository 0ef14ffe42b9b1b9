#include "provisioner/drivers/truenas/csi/names.h"

#include "lib/base/grpc_status.h"
#include "lib/base/text.h"

#include <string.h>

#define MAX_NAME 128
/* Two of them and a separator make a snapshot's handle, which CSI limits to 128 bytes. */
#define MAX_NEW_NAME 63
#define PARAMETER_PREFIX "democratic-csi.org/"

bool name_is_plain(const char *text)
{
    return g_ascii_isalnum(*text) && strlen(text) <= MAX_NAME &&
           !text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.:")];
}

char *name_in_zfs(const char *csi_name)
{
    return name_is_plain(csi_name) && strlen(csi_name) <= MAX_NEW_NAME ? g_strdup(csi_name)
                                                                       : name_hashed("named-", csi_name);
}

bool name_stands_for(const char *zfs_name, const char *csi_name)
{
    g_autofree char *ours = csi_name ? name_in_zfs(csi_name) : NULL;

    return text_equal(zfs_name, csi_name) || text_equal(zfs_name, ours);
}

bool snapshot_name_is_unique(const char *csi_name)
{
    return g_str_has_prefix(csi_name, "snapshot-") && g_uuid_string_is_valid(csi_name + strlen("snapshot-"));
}

char *naming_schema_pattern(const char *schema)
{
    GString *pattern = g_string_new(NULL);

    for (const char *at = schema; *at; at++) {
        if (*at != '%' || !at[1])
            g_string_append_printf(pattern, g_ascii_isalnum(*at) ? "%c" : "\\x%02x", (guchar)*at);
        else if (strchr("mdHMSy", *++at))
            g_string_append(pattern, "[0-9]{2}");
        else
            g_string_append(pattern, *at == 'Y' ? "[0-9]{4}" : *at == 's' ? "[0-9]+" : "[-:0-9A-Za-z]{1,9}");
    }
    return g_string_free(pattern, FALSE);
}

bool snapshot_id_parse(const char *handle, SnapshotId *ret_id)
{
    size_t length = strcspn(handle, "@/");
    g_autofree char *volume = g_strndup(handle, length);

    if (!handle[length] || !name_is_plain(volume) || !name_is_plain(handle + length + 1))
        return false;
    *ret_id = (SnapshotId){ g_steal_pointer(&volume), g_strdup(handle + length + 1), handle[length] == '/' };
    return true;
}

void snapshot_id_clear(SnapshotId *id)
{
    g_clear_pointer(&id->volume, g_free);
    g_clear_pointer(&id->name, g_free);
}

const char *node_id_initiator(const char *id)
{
    const char *slash = id ? strchr(id, '/') : NULL;

    return slash && slash[1] ? slash + 1 : NULL;
}

bool node_ids_match(const char *a, const char *b)
{
    return a && b && strcspn(a, "/") == strcspn(b, "/") && strncmp(a, b, strcspn(a, "/")) == 0;
}

static bool same_initiator(const char *a, const char *b)
{
    return a && b && g_ascii_strcasecmp(a, b) == 0;
}

bool session_belongs_to(const TruenasSession *session, const AttachingNode *attaching)
{
    const char *initiator = node_id_initiator(attaching->id);

    if (!initiator)
        return attaching->holds ||
               json_find(json_at(attaching->node, "status", "addresses"), session->address, "address");
    /* Machines made from one image often share a name, which then proves nothing. */
    /* guard: nas-csi-shared-initiator */
    if (!attaching->holds && !node_ids_match(attaching->id, attaching->previous) &&
        same_initiator(initiator, node_id_initiator(attaching->previous)))
        return false;
    return same_initiator(initiator, session->initiator);
}

bool node_may_still_use(json_object *node, const char *handle)
{
    json_object *volumes = json_at(node, "status", "volumesInUse");
    /* The kubelet writes kubernetes.io/csi/DRIVER^HANDLE. */
    g_autofree char *suffix = g_strconcat("^", handle, NULL);

    if (json_find(json_at(node, "spec", "taints"), OUT_OF_SERVICE, "key"))
        return false;
    json_each (volume, volumes)
        if (g_str_has_suffix(json_as_text(volume) ?: "", suffix))
            return true;
    return false;
}

const char *class_key_unscoped(const char *instance_id, const char *driver, const char *key,
                               unsigned *ret_rank)
{
    const char *scopes[] = { instance_id, driver };
    bool prefixed = g_str_has_prefix(key, PARAMETER_PREFIX);
    const char *rest = prefixed ? key + strlen(PARAMETER_PREFIX) : key;

    for (size_t i = 0; prefixed && i < G_N_ELEMENTS(scopes); i++) {
        if (scopes[i] && g_str_has_prefix(rest, scopes[i]) && rest[strlen(scopes[i])] == '/') {
            *ret_rank = 4 - i;
            return rest + strlen(scopes[i]) + 1;
        }
    }
    *ret_rank = 1 + prefixed;
    return rest;
}

unsigned class_key_is(const TruenasConfig *config, const char *key, const char *name)
{
    unsigned rank;
    const char *bare = class_key_unscoped(config->instance_id, config->driver, key, &rank);

    return g_ascii_strcasecmp(bare, name) == 0 ? rank : 0;
}

int class_flag(const TruenasConfig *config, json_object *parameters, const char *key, GError **error)
{
    const char *value = NULL;
    unsigned best = 0;

    if (json_object_is_type(parameters, json_type_object)) {
        json_object_object_foreach (parameters, name, given) {
            unsigned rank = class_key_is(config, name, key);

            value = rank > best ? json_as_text(given) : value;
            best = MAX(best, rank);
        }
    }
    g_autofree char *word = g_strstrip(g_ascii_strdown(value ?: "", -1));

    if (*word && !text_equal(word, "true") && !text_equal(word, "false"))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the parameter %s must be true or false", key);
    return text_equal(word, "true");
}
