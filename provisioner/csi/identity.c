#include "provisioner/csi/identity.h"

static int get_info(void *self, Call *call, const void *request G_GNUC_UNUSED, void *out,
                    GError **error G_GNUC_UNUSED)
{
    const CsiServiceOptions *options = self;
    Csi__V1__GetPluginInfoResponse *reply = out;

    reply->name = csi_text(call, options->driver_name);
    reply->vendor_version = csi_text(call, PACKAGE_VERSION);
    return 0;
}

static Csi__V1__PluginService *plugin_service(Call *call, Csi__V1__PluginService__Type type)
{
    Csi__V1__PluginService *service = csi_new(call, &csi__v1__plugin_service__descriptor);

    service->type = type;
    return service;
}

/* These describe the driver as a whole, so the controller and the nodes give the same. */
static int get_capabilities(void *self, Call *call, const void *request G_GNUC_UNUSED, void *out,
                            GError **error G_GNUC_UNUSED)
{
    const CsiServiceOptions *options = self;
    Csi__V1__GetPluginCapabilitiesResponse *reply = out;
    Csi__V1__PluginExpansion *expansion = csi_new(call, &csi__v1__plugin_expansion__descriptor);

    expansion->type = CSI__V1__PLUGIN_EXPANSION__TYPE__ONLINE;
    reply->n_capabilities = options->topology ? 3 : 2;
    reply->capabilities = csi_new_list(call, &csi__v1__plugin_capability__descriptor, reply->n_capabilities);
    reply->capabilities[0]->service = plugin_service(call, CSI__V1__PLUGIN_SERVICE__TYPE__CONTROLLER_SERVICE);
    reply->capabilities[1]->volume_expansion = expansion;
    if (options->topology)
        reply->capabilities[2]->service =
            plugin_service(call, CSI__V1__PLUGIN_SERVICE__TYPE__VOLUME_ACCESSIBILITY_CONSTRAINTS);
    return 0;
}

/* A restart would not mend a storage server, so the answer does not depend on one. */
static int probe(void *self G_GNUC_UNUSED, Call *call, const void *request G_GNUC_UNUSED, void *out,
                 GError **error G_GNUC_UNUSED)
{
    Csi__V1__ProbeResponse *reply = out;

    reply->ready = csi_new(call, &csi__v1__bool_value__descriptor);
    reply->ready->value = true;
    return 0;
}

const CsiMethod csi_identity_methods[] = {
    { "GetPluginInfo", get_info, CSI_QUICK },
    { "GetPluginCapabilities", get_capabilities, CSI_QUICK },
    { "Probe", probe, CSI_QUICK },
    { NULL },
};
