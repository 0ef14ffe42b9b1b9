#include "provisioner/backends/backend.h"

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

int backend_choose_size(SizeRange range, const SizeRules *rules, uint64_t *ret_size, GError **error)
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
