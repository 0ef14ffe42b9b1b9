/* How a digest is made is part of the stored format: a change to it would replace every free PV. */
#include "provisioner/local/template.h"

#include <stdlib.h>
#include <string.h>

static const char *const part_names[TEMPLATE_PARTS] = {
    "storageClassName", "volumeMode",      "fsType",        "accessModes",  "labels",
    "nodeAffinity",     "ownerReferences", "reclaimPolicy", "mountOptions",
};

#define FNV_BASIS 2166136261U
#define FNV_PRIME 16777619U

/* FNV-1a, with the terminator, so that texts cannot run into each other. */
static uint32_t add_text(uint32_t digest, const char *text)
{
    for (const char *p = text ?: ""; *p; p++)
        digest = (digest ^ (unsigned char)*p) * FNV_PRIME;
    return digest * FNV_PRIME ?: 1;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The order of an object's members does not count. */
static uint32_t add_json(uint32_t digest, json_object *value)
{
    json_each (item, value)
        digest = add_json(digest, item);
    if (json_object_is_type(value, json_type_object) && json_object_object_length(value) > 0) {
        g_autofree const char **keys = g_new(const char *, json_object_object_length(value));
        size_t count = 0;

        json_object_object_foreach (value, key, member)
            if (member)
                keys[count++] = key;
        qsort(keys, count, sizeof(*keys), compare_keys);
        for (size_t i = 0; i < count; i++)
            digest = add_json(add_text(digest, keys[i]), json_at(value, keys[i]));
    }
    return add_text(digest, json_as_text(value));
}

uint32_t template_digest(const char *text)
{
    return add_text(FNV_BASIS, text);
}

json_object *template_labels(const Settings *settings, const Node *node)
{
    json_object *labels = json_object_new_object();

    for (char **key = settings->node_labels; *key; key++)
        json_set_text(labels, *key, json_text(node->labels, *key));
    json_object_object_foreach (settings->labels, name, value)
        json_set_text(labels, name, json_as_text(value));
    return labels;
}

Template template_make(const Settings *settings, const VolumeClass *class, const Node *node,
                       const StorageClass *storage_class)
{
    g_autoptr(json_object) labels = template_labels(settings, node);

    return (Template){ {
        [TEMPLATE_CLASS] = template_digest(class->name),
        [TEMPLATE_VOLUME_MODE] = template_digest(volume_mode_name(class->mode)),
        [TEMPLATE_FS_TYPE] = template_digest(class->fs_type),
        [TEMPLATE_ACCESS_MODE] = template_digest(class->access_mode),
        [TEMPLATE_LABELS] = add_json(FNV_BASIS, labels),
        [TEMPLATE_AFFINITY] = add_json(template_digest(node->hostname), class->selector_terms),
        [TEMPLATE_OWNER] = template_digest(settings->set_owner_ref ? "Node" : NULL),
        [TEMPLATE_RECLAIM_POLICY] = storage_class ? template_digest(storage_class->policy) : 0,
        [TEMPLATE_MOUNT_OPTIONS] = storage_class ? add_json(FNV_BASIS, storage_class->mount_options) : 0,
    } };
}

char *template_differences(const Template *a, const Template *b)
{
    const char *names[TEMPLATE_PARTS + 1] = { 0 };
    size_t count = 0;

    for (TemplatePart part = 0; part < TEMPLATE_PARTS; part++)
        if (a->digests[part] && b->digests[part] && a->digests[part] != b->digests[part])
            names[count++] = part_names[part];
    return count > 0 ? g_strjoinv(", ", (char **)names) : NULL;
}

json_object *template_to_json(const Template *template)
{
    json_object *object = NULL;

    for (TemplatePart part = 0; part < TEMPLATE_PARTS; part++) {
        if (!template->digests[part])
            continue;
        object = object ?: json_object_new_object();
        json_set_number(object, part_names[part], template->digests[part]);
    }
    return object;
}

Template template_from_json(json_object *object)
{
    Template template = { 0 };

    for (TemplatePart part = 0; part < TEMPLATE_PARTS; part++)
        template.digests[part] = (uint32_t)json_number(object, part_names[part]);
    return template;
}
