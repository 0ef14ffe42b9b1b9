#include "provisioner/local/pv_build.h"

#include "lib/base/units.h"

#include <string.h>

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
/* A longer description of a directory's root is kept in the record alone. */
#define MAX_ROOT_BYTES 4096

char *pv_name(const char *entry, const char *node, const char *class)
{
    g_autofree char *text = g_strconcat(entry, node, class, NULL);
    uint32_t hash = 2166136261U; /* FNV-1a */

    for (const char *p = text; *p; p++)
        hash = (hash ^ (unsigned char)*p) * 16777619U;
    return g_strdup_printf("local-pv-%x", hash);
}

char *pv_lun_name(const Identity *identity)
{
    const char *disk = identity->disk ?: identity->id;

    if (identity->start == 0 && g_regex_match_simple("^wwid:naa\\.[0-9a-f]{16,32}$", disk, 0, 0))
        return g_strconcat("local-pv-naa-", strchr(disk, '.') + 1, NULL);
    g_autofree char *text = g_strdup_printf("%s@%" G_GUINT64_FORMAT, disk, identity->start);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    return g_strdup_printf("local-pv-lun-%.32s", hash);
}

uint64_t pv_capacity(uint64_t size)
{
    if (size >= 10 * GIB)
        return size - size % GIB;
    return size >= 10 * MIB ? size - size % MIB : size;
}

char *pv_provisioner_name(const Node *node, const Settings *settings)
{
    if (settings->use_node_name_only || !node->uid)
        return g_strconcat(PV_PROVISIONER_PREFIX, node->name, NULL);
    return g_strconcat(PV_PROVISIONER_PREFIX, node->name, "-", node->uid, NULL);
}

static void add_labels(json_object *labels, const PvOffer *offer)
{
    g_autofree char *node = pv_label_value(offer->node->name);

    for (char **key = offer->settings->node_labels; *key; key++)
        json_set_text(labels, *key, json_text(offer->node->labels, *key));
    json_object_object_foreach (offer->settings->labels, name, value)
        json_set_text(labels, name, json_as_text(value));
    json_set_text(labels, PV_NODE_LABEL, node);
}

static void add_annotations(json_object *annotations, const PvOffer *offer)
{
    g_autofree char *provisioner = pv_provisioner_name(offer->node, offer->settings);
    g_autoptr(json_object) note = json_object_new_object();

    json_set_number(note, "version", PV_ANNOTATION_VERSION);
    json_set(note, "identity", identity_to_json(offer->identity));
    json_set_number(note, "size", offer->size);
    json_set_text(note, "nonce", offer->nonce);
    if (offer->blank)
        json_set_flag(note, "blank", true);
    if (offer->root && strlen(json_format(offer->root)) <= MAX_ROOT_BYTES)
        json_set(note, "root", json_copy(offer->root));
    json_set_text(annotations, PV_PROVISIONER_ANNOTATION, provisioner);
    json_set_text(annotations, PV_VOLUME_ANNOTATION, json_format(note));
}

static void add_owner(json_object *owners, const Node *node)
{
    json_object *owner = json_append(owners);

    json_set_text(owner, "apiVersion", "v1");
    json_set_text(owner, "kind", "Node");
    json_set_text(owner, "name", node->name);
    json_set_text(owner, "uid", node->uid);
}

static void add_affinity(json_object *terms, const PvOffer *offer)
{
    json_object *hostname = json_append(json_list(json_append(terms), "matchExpressions"));
    json_object *extra = offer->class->selector_terms;

    json_set_text(hostname, "key", HOSTNAME_LABEL);
    json_set_text(hostname, "operator", "In");
    json_append_text(json_list(hostname, "values"), offer->node->hostname);
    json_each (item, extra)
        (void)json_object_array_add(terms, json_copy(item));
}

static void add_spec(json_object *spec, const PvOffer *offer)
{
    g_autofree char *capacity = format_quantity(pv_capacity(offer->size));

    json_set_text(json_child(spec, "capacity"), "storage", capacity);
    json_set_text(json_child(spec, "local"), "path", offer->path);
    json_set_text(json_child(spec, "local"), "fsType", offer->class->fs_type);
    json_append_text(json_list(spec, "accessModes"), offer->class->access_mode);
    json_set_text(spec, "storageClassName", offer->class->name);
    json_set_text(spec, "volumeMode", volume_mode_name(offer->class->mode));
    json_set_text(spec, "persistentVolumeReclaimPolicy", offer->policy);
    json_set(spec, "mountOptions", json_copy(offer->storage_class->mount_options));
    add_affinity(json_list(json_child(json_child(spec, "nodeAffinity"), "required"), "nodeSelectorTerms"),
                 offer);
    if (offer->claim) {
        json_set(spec, "claimRef", claim_to_json(offer->claim));
        json_set_text(json_child(spec, "claimRef"), "apiVersion", "v1");
        json_set_text(json_child(spec, "claimRef"), "kind", "PersistentVolumeClaim");
    }
}

json_object *pv_build(const PvOffer *offer)
{
    json_object *pv = json_object_new_object();

    json_set_text(pv, "apiVersion", "v1");
    json_set_text(pv, "kind", "PersistentVolume");

    json_object *metadata = json_child(pv, "metadata");

    json_set_text(metadata, "name", offer->name);
    add_labels(json_child(metadata, "labels"), offer);
    add_annotations(json_child(metadata, "annotations"), offer);
    if (offer->settings->set_owner_ref)
        add_owner(json_list(metadata, "ownerReferences"), offer->node);
    add_spec(json_child(pv, "spec"), offer);
    return pv;
}
