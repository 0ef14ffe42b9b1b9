#include "lib/base/text.h"
#include "provisioner/drivers/node_driver.h"

static const Backend *const backends[] = {
    &truenas_backend,
    &hetzner_backend,
    &proxmox_backend,
    NULL,
};

static const NodeDriver *const node_drivers[] = {
    &truenas_node_driver,
    &hetzner_node_driver,
    &proxmox_node_driver,
    NULL,
};

const Backend *backend_find(const char *name)
{
    const Backend *const *found = backends;

    while (*found && !text_equal((*found)->name, name))
        found++;
    return *found;
}

const NodeDriver *node_driver_find(const char *backend)
{
    const NodeDriver *const *found = node_drivers;

    while (*found && !text_equal((*found)->backend, backend))
        found++;
    return *found;
}
