/* What a volume's tags say of its PV, and the PV that they stand for. No I/O. */
#pragma once

#include "provisioner/drivers/pool/report.h"

/* Takes over the tags, and sets those that follow the PV. */
char **origin_note(char **tags, json_object *pv);
/* The Secret that encrypts the PV's volume, as "NAMESPACE/NAME", or NULL. */
char *origin_secret(json_object *pv);

/* The `spec` of the PV, without its nodeAffinity. Its claimRef has no UID. NULL if the tags name no PV. */
json_object *origin_spec(const Group *group, const LogicalVolume *volume, const char *pool);
