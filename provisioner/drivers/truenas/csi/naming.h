/* What the config's templates make of a request for a volume. No I/O. Errors are INVALID_ARGUMENT. */
#pragma once

#include "provisioner/drivers/truenas/csi/names.h"

#define PVC_NAME "csi.storage.k8s.io/pvc/name"
#define PVC_NAMESPACE "csi.storage.k8s.io/pvc/namespace"

/* Whether two CSI names can lead to one zvol. */
static inline bool naming_may_repeat(const TruenasConfig *config)
{
    return config->id_template || config->id_hash != ID_HASH_NONE;
}

/* The name of the volume's zvol, unless a deleted volume still has that. */
char *naming_volume_id(const TruenasConfig *config, const char *name, json_object *parameters,
                       GError **error);

/* Members that no template asks for are NULL. It starts as zeroes, and needs clearing even after a failure.
 */
typedef struct {
    char *pvc; /* NAMESPACE/NAME, where ids may repeat */
    char *export_name;
    char *extent_comment;
    json_object *properties; /* a map */
} VolumeTexts;

int naming_texts(const TruenasConfig *config, const CreateRequest *request, const char *handle,
                 VolumeTexts *texts, GError **error);
void volume_texts_clear(VolumeTexts *texts);

/* Whether no other claim gets the same text from the template, which may be NULL. NAMESPACE-NAME gives a-b/c
 * and a/b-c the same, but only db/data gets db-data. */
bool naming_fits_one_claim(const char *template, const TemplateValues *values);

/* Whether any template has that parameter of a class. */
bool naming_reads_parameter(const TruenasConfig *config, const char *key);
