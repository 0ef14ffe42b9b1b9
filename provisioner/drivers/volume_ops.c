#include "provisioner/drivers/volume_ops.h"

#include "lib/base/log.h"
#include "provisioner/drivers/unread.h"

#include <inttypes.h>

void remote_volume_free(RemoteVolume *volume)
{
    if (!volume)
        return;
    g_free(volume->handle);
    json_object_put(volume->context);
    json_object_put(volume->topologies);
    g_strfreev(volume->nodes);
    g_free(volume->trouble);
    g_free(volume);
}

void remote_snapshot_free(RemoteSnapshot *snapshot)
{
    if (!snapshot)
        return;
    g_free(snapshot->handle);
    g_free(snapshot->volume);
    g_free(snapshot);
}

GPtrArray *driver_unread_parameters(const VolumeOps *ops, void *self, json_object *parameters,
                                    bool of_snapshot)
{
    GPtrArray *keys = g_ptr_array_new();

    if (!json_object_is_type(parameters, json_type_object))
        return keys;
    json_object_object_foreach (parameters, key, value) {
        bool of_sidecars =
            g_str_has_prefix(key, "csi.storage.k8s.io/") || g_ascii_strcasecmp(key, "fsType") == 0;

        if (value && !of_sidecars && !(ops->reads_parameter && ops->reads_parameter(self, key, of_snapshot)))
            g_ptr_array_add(keys, key);
    }
    return keys;
}

int driver_check_parameters(const VolumeOps *ops, void *self, json_object *parameters, bool of_snapshot,
                            GError **error)
{
    g_autoptr(GPtrArray) keys = driver_unread_parameters(ops, self, parameters, of_snapshot);

    for (guint i = 0; i < keys->len; i++) {
        const char *key = keys->pdata[i];

        /* guard: risky-parameter-refused */
        if (unread_fate(key) == UNREAD_REFUSED)
            return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                             "the class's parameter %.100s is not known, and would encrypt nothing: make the "
                             "class anew without it",
                             key);
        log_warning("the %s class parameter %.100s is not known, and is ignored",
                    of_snapshot ? "snapshot" : "storage", key);
    }
    return 0;
}

int driver_choose_size(SizeRange range, const SizeRules *rules, uint64_t *ret_size, GError **error)
{
    uint64_t most = range.limit ? MIN(range.limit, rules->most) : rules->most;

    most -= most % rules->unit;
    uint64_t wanted = MAX(range.required ?: MIN(rules->usual, most), MAX(rules->least, 1));

    if (wanted > most)
        return grpc_fail(error, GRPC_OUT_OF_RANGE,
                         "no size fits: it must be a multiple of %" PRIu64 " bytes, at least %" PRIu64
                         " and at most %" PRIu64,
                         rules->unit, wanted, most);
    *ret_size = (wanted + rules->unit - 1) / rules->unit * rules->unit;
    return 0;
}

char *node_id_name(const char *id)
{
    return g_strndup(id, strcspn(id, "/"));
}

char *short_hash(const char *text, size_t digits)
{
    char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    hash[digits] = '\0';
    return hash;
}

int pass_on(GError **cause, GError **error)
{
    if (!*cause)
        return 0;
    g_propagate_error(error, g_steal_pointer(cause));
    return -1;
}
