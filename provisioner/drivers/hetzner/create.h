/* Making a volume. Its name, unique in the project, is what a repeated create finds it by. */
#pragma once

#include "provisioner/drivers/hetzner/client.h"

#define HETZNER_SIZES (&(const SizeRules){ HETZNER_GB, 10 * HETZNER_GB, 10240 * HETZNER_GB, 10 * HETZNER_GB })

RemoteVolume *hetzner_create(void *self, Call *call, const CreateRequest *request, GError **error);
GPtrArray *hetzner_find_made(void *self, Call *call, const char *name, json_object *parameters, bool anywhere,
                             GError **error);

/* Where a volume goes if its claim has no topology. */
char *hetzner_home_location(Hetzner *hetzner, Call *call, GError **error);
