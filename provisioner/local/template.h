/* What the config, the Node and the StorageClass ask of a PV, as a digest of each part. Pure.
 *
 * A PV carries the template that it was made from. Templates are compared with each other and not with the
 * PV, so what an admin or a webhook has done to the PV never counts as a difference. */
#pragma once

#include "provisioner/local/node.h"
#include "provisioner/local/settings.h"

typedef struct {
    char *policy;
    json_object *mount_options; /* may be NULL */
} StorageClass;

typedef enum {
    TEMPLATE_CLASS,
    TEMPLATE_VOLUME_MODE,
    TEMPLATE_FS_TYPE,
    TEMPLATE_ACCESS_MODE,
    TEMPLATE_LABELS,
    TEMPLATE_AFFINITY,
    TEMPLATE_OWNER,
    TEMPLATE_RECLAIM_POLICY,
    TEMPLATE_MOUNT_OPTIONS,
    TEMPLATE_PARTS,
} TemplatePart;

typedef struct {
    uint32_t digests[TEMPLATE_PARTS]; /* 0 where it is not known */
} Template;

/* Never 0. NULL is taken for an empty text. */
uint32_t template_digest(const char *text);
/* A new object with the labels that the config asks for. */
json_object *template_labels(const Settings *settings, const Node *node);
/* Without a StorageClass, the parts that come from it are not known. */
Template template_make(const Settings *settings, const VolumeClass *class, const Node *node,
                       const StorageClass *storage_class);

/* The names of the parts that both know and that differ, such as "volumeMode, labels"; or NULL. */
char *template_differences(const Template *a, const Template *b);

/* A stored format. NULL if no part is known. */
json_object *template_to_json(const Template *template);
Template template_from_json(json_object *object);
