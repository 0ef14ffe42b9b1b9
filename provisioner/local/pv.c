#include "provisioner/local/pv.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/block/root.h"

#include <string.h>

#define LABEL_VALUE_MAX 63
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
/* A longer description of a directory's root is kept in the record alone. */
#define MAX_ROOT_BYTES 4096

void claim_clear(Claim *claim)
{
    claim_read(claim, NULL);
}

void claim_read(Claim *claim, json_object *object)
{
    text_set(&claim->namespace, json_text(object, "namespace"));
    text_set(&claim->name, json_text(object, "name"));
    text_set(&claim->uid, json_text(object, "uid"));
}

json_object *claim_to_json(const Claim *claim)
{
    if (!claim->name)
        return NULL;
    json_object *object = json_object_new_object();

    json_set_text(object, "namespace", claim->namespace);
    json_set_text(object, "name", claim->name);
    json_set_text(object, "uid", claim->uid);
    return object;
}

char *claim_format(const Claim *claim)
{
    return claim->name ? g_strdup_printf("%s/%s", claim->namespace ?: "", claim->name) : NULL;
}

char *pv_label_value(const char *node)
{
    if (strlen(node) <= LABEL_VALUE_MAX)
        return g_strdup(node);
    char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, node, -1);

    hash[LABEL_VALUE_MAX] = '\0';
    return hash;
}

static bool admits(json_object *terms, const Node *node)
{
    /* The other requirements of a term that names it are labels that the Node may have had, or get. */
    json_each (term, terms)
        if (term_names_node(term, node) || term_admits_node(term, node))
            return true;
    return !terms;
}

/* Whatever follows the name is a Node UID, and is ignored: a Node can be registered anew. */
static bool provisioned_for(json_object *metadata, const char *node)
{
    const char *by = json_text(metadata, "annotations", PV_PROVISIONER_ANNOTATION);
    g_autofree char *name = g_strconcat(PV_PROVISIONER_PREFIX, node, NULL);

    return by && g_str_has_prefix(by, name) && (by[strlen(name)] == '\0' || by[strlen(name)] == '-');
}

static PvState state_of(const Pv *pv, const char *phase)
{
    if (text_equal(phase, "Bound"))
        return PV_BOUND;
    /* The phase follows the claimRef with a delay, in both directions. */
    if (!pv->claim.uid || !*pv->claim.uid)
        return pv->claim.name ? PV_RESERVED : PV_AVAILABLE;
    /* No claim has the UID that a LUN's lock names. */
    if (text_equal(phase, "Released") || text_equal(pv->claim.uid, pv->nonce))
        return pv->retain ? PV_RETAINED : PV_RELEASED;
    return text_equal(phase, "Failed") ? PV_RETAINED : PV_BOUND;
}

static void read_annotation(Pv *pv, const char *text)
{
    g_autoptr(json_object) note = json_parse(text, strlen(text), NULL);

    if (json_number(note, "version") == PV_ANNOTATION_VERSION)
        pv->identity = identity_from_json(json_at(note, "identity"), NULL);
    /* It says which disk the PV means and we cannot read it, so we must not guess. */
    if (!pv->identity)
        pv->managed = false;
    pv->nonce = g_strdup(json_text(note, "nonce"));
    pv->blank = json_flag(note, "blank");
    pv->agent = (uint32_t)json_number(note, "agent");
    pv->template = template_from_json(json_at(note, "template"));
    pv->root = root_is_valid(json_at(note, "root")) ? json_object_get(json_at(note, "root")) : NULL;
}

void pv_set_owned(Pv *pv, bool owned, json_object *object)
{
    pv->owned = pv->managed && owned;
    pv->retain =
        !pv->owned || !text_equal(json_text(object, "spec", "persistentVolumeReclaimPolicy"), "Delete");
    pv->state = state_of(pv, json_text(object, "status", "phase"));
}

/* Returns whether it was made for the node. */
static bool place(Pv *pv, json_object *object, const Node *node)
{
    json_object *terms = json_at(object, "spec", "nodeAffinity", "required", "nodeSelectorTerms");
    const char *label = json_text(object, "metadata", "labels", PV_NODE_LABEL);
    g_autofree char *ours = pv_label_value(node->name);

    pv->label = !label ? LABEL_NONE : text_equal(label, ours) ? LABEL_OURS : LABEL_OTHER;
    pv->here = pv->label == LABEL_OURS || admits(terms, node);
    /* The prefix alone would let node-1 take the PVs of node-1-b. */
    return provisioned_for(json_at(object, "metadata"), node->name) &&
           (pv->label == LABEL_OURS ||
            (json_length(terms) > 0 && term_names_node(json_object_array_get_idx(terms, 0), node)));
}

Pv *pv_parse(json_object *object, const Node *node)
{
    json_object *metadata = json_at(object, "metadata");
    json_object *spec = json_at(object, "spec");
    const char *path = json_text(spec, "local", "path") ?: json_text(spec, "hostPath", "path");

    if (!path || !json_text(metadata, "name") || !json_text(metadata, "uid"))
        return NULL;

    Pv *pv = g_rc_box_new0(Pv);
    const char *annotation = json_text(metadata, "annotations", PV_VOLUME_ANNOTATION);

    pv->name = g_strdup(json_text(metadata, "name"));
    pv->uid = g_strdup(json_text(metadata, "uid"));
    pv->version = g_ascii_strtoull(json_text(metadata, "resourceVersion") ?: "0", NULL, 10);
    pv->path = g_canonicalize_filename(path, "/");
    pv->class = g_strdup(json_text(spec, "storageClassName"));
    pv->mode = text_equal(json_text(spec, "volumeMode"), "Block") ? VOLUME_BLOCK : VOLUME_FILESYSTEM;
    (void)parse_quantity(json_text(spec, "capacity", "storage") ?: "", &pv->capacity, NULL);
    claim_read(&pv->claim, json_at(spec, "claimRef"));
    pv->was_bound = json_text(metadata, "annotations", "pv.kubernetes.io/bound-by-controller") != NULL;
    pv->deleting = json_text(metadata, "deletionTimestamp") != NULL;
    pv->managed = json_text(spec, "local", "path") &&
                  g_str_has_prefix(json_text(metadata, "annotations", PV_PROVISIONER_ANNOTATION) ?: "",
                                   PV_PROVISIONER_PREFIX);
    if (annotation)
        read_annotation(pv, annotation);
    pv_set_owned(pv, node && place(pv, object, node), object);
    if (pv->managed && pv->state == PV_AVAILABLE && !pv->template.digests[TEMPLATE_CLASS]) {
        pv->fs_type = g_strdup(json_text(spec, "local", "fsType"));
        pv->labels = json_object_get(json_at(metadata, "labels"));
    }
    return pv;
}

Pv *pv_ref(Pv *pv)
{
    return g_rc_box_acquire(pv);
}

static void pv_clear(void *data)
{
    Pv *pv = data;

    g_free(pv->name);
    g_free(pv->uid);
    g_free(pv->path);
    g_free(pv->class);
    claim_clear(&pv->claim);
    g_clear_pointer(&pv->identity, identity_unref);
    g_free(pv->nonce);
    json_object_put(pv->root);
    g_free(pv->fs_type);
    json_object_put(pv->labels);
}

void pv_unref(Pv *pv)
{
    if (pv)
        g_rc_box_release_full(pv, pv_clear);
}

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

bool pv_is_made_with(const Pv *pv, const Settings *settings)
{
    if (!pv->identity || settings->classes->len == 0)
        return false;
    return (pv->agent && pv->agent == settings->agent) || settings_class(settings, pv->class);
}

static void add_annotations(json_object *annotations, const PvOffer *offer)
{
    g_autofree char *provisioner = pv_provisioner_name(offer->node, offer->settings);
    g_autoptr(json_object) note = json_object_new_object();
    Template template = template_make(offer->settings, offer->class, offer->node, offer->storage_class);

    json_set_number(note, "version", PV_ANNOTATION_VERSION);
    json_set(note, "identity", identity_to_json(offer->identity));
    json_set_number(note, "size", offer->size);
    json_set_text(note, "nonce", offer->nonce);
    json_set(note, "template", template_to_json(&template));
    json_set_number(note, "agent", offer->settings->agent);
    if (offer->blank)
        json_set_flag(note, "blank", true);
    if (offer->root && strlen(json_format(offer->root)) <= MAX_ROOT_BYTES)
        json_set(note, "root", json_copy(offer->root));
    json_set_text(annotations, PV_PROVISIONER_ANNOTATION, provisioner);
    json_set_text(annotations, PV_VOLUME_ANNOTATION, json_format(note));
}

static void add_metadata(json_object *metadata, const PvOffer *offer)
{
    g_autofree char *node = pv_label_value(offer->node->name);

    json_set_text(metadata, "name", offer->name);
    json_set(metadata, "labels", template_labels(offer->settings, offer->node));
    json_set_text(json_at(metadata, "labels"), PV_NODE_LABEL, node);
    add_annotations(json_child(metadata, "annotations"), offer);
    if (offer->settings->set_owner_ref) {
        json_object *owner = json_append(json_list(metadata, "ownerReferences"));

        json_set_text(owner, "apiVersion", "v1");
        json_set_text(owner, "kind", "Node");
        json_set_text(owner, "name", offer->node->name);
        json_set_text(owner, "uid", offer->node->uid);
    }
}

static void add_affinity(json_object *terms, const PvOffer *offer)
{
    json_object *hostname = json_append(json_list(json_append(terms), "matchExpressions"));

    json_set_text(hostname, "key", HOSTNAME_LABEL);
    json_set_text(hostname, "operator", "In");
    json_append_text(json_list(hostname, "values"), offer->node->hostname);
    json_each (item, offer->class->selector_terms)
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
    add_metadata(json_child(pv, "metadata"), offer);
    add_spec(json_child(pv, "spec"), offer);
    return pv;
}
