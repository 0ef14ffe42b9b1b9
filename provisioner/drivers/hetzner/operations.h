/* The functions of hetzner_backend; see backend.h. Each `self` is a Hetzner. */
#pragma once

#include "provisioner/drivers/hetzner/client.h"

#define HETZNER_SIZES (&(const SizeRules){ HETZNER_GB, 10 * HETZNER_GB, 10240 * HETZNER_GB, 10 * HETZNER_GB })

RemoteVolume *hetzner_create(void *self, Call *call, const CreateRequest *request, GError **error);
/* Where a volume goes if its claim has no topology. */
char *hetzner_home_location(Hetzner *hetzner, Call *call, GError **error);

int hetzner_destroy(void *self, Call *call, const char *handle, GError **error);
int hetzner_expand(void *self, Call *call, const char *handle, SizeRange size, bool block, uint64_t *ret_size,
                   GError **error);
json_object *hetzner_attach(void *self, Call *call, const AttachRequest *request, GError **error);
int hetzner_detach(void *self, Call *call, const AttachRequest *request, GError **error);

RemoteVolume *hetzner_get(void *self, Call *call, const char *handle, GError **error);
GPtrArray *hetzner_list(void *self, Call *call, GError **error);
RemoteVolume *hetzner_describe(const Hetzner *hetzner, const HetznerVolume *volume);
/* The id in a handle. 0 and NOT_FOUND if it has none. */
uint64_t hetzner_volume_id(const char *handle, GError **error);
