#include "provisioner/drivers/hetzner/check.h"

#include "provisioner/drivers/hetzner/volume_ops.h"

int hetzner_check(void *self, Call *call, const CheckRequest *request, GError **error)
{
    Hetzner *hetzner = self;
    g_autoptr(GPtrArray) volumes = hetzner_volume_ops.list(hetzner, call, error);

    if (!volumes)
        return -1;
    g_autofree char *location = hetzner_home_location(hetzner, call, NULL);

    check_pass(request->checks, "backend",
               "%s accepts the token; volumes in the project: %u; default location: %s",
               hetzner->config->endpoint, volumes->len, location ?: "none");
    return 0;
}
