#include "provisioner/drivers/truenas/csi/check.h"

#include "provisioner/drivers/truenas/csi/snapshots.h"
#include "provisioner/drivers/truenas/csi/volume_ops.h"

int nas_csi_check(TruenasClient *client, const CheckRequest *request, GError **error)
{
    if (nas_service_check(client, error) < 0)
        return -1;
    g_autoptr(GPtrArray) volumes = nas_csi_list_volumes(client, error);
    g_autoptr(GPtrArray) snapshots = volumes ? nas_csi_list_snapshots(client, NULL, NULL, error) : NULL;
    g_autoptr(GPtrArray) sessions = snapshots ? nas_sessions_read(client, NULL, error) : NULL;

    if (!sessions)
        return -1;
    check_pass(request->checks, "backend", "%s at %s, over %s: %u volumes in %s, and %u snapshots",
               client->release_name, client->config->address, client->socket ? "its WebSocket API" : "REST",
               volumes->len, client->config->parent, snapshots->len);
    return 0;
}
