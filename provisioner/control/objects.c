#include "provisioner/control/objects.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#define CORE "v1", "/api/v1"
#define STORAGE "storage.k8s.io/v1", "/apis/storage.k8s.io/v1"
#define SNAPSHOTS SNAPSHOT_GROUP "/v1", "/apis/" SNAPSHOT_GROUP "/v1"
/* The API server refuses a longer message in a VolumeAttachment. */
#define MAX_STATUS_MESSAGE 1000

const KindInfo object_kinds[] = {
    [KIND_CLAIM] = { "PersistentVolumeClaim", CORE, "persistentvolumeclaims" },
    [KIND_PV] = { "PersistentVolume", CORE, "persistentvolumes", true },
    [KIND_CLASS] = { "StorageClass", STORAGE, "storageclasses" },
    [KIND_ATTACHMENT] = { "VolumeAttachment", STORAGE, "volumeattachments", true },
    [KIND_CSI_NODE] = { "CSINode", STORAGE, "csinodes" },
    [KIND_NODE] = { "Node", CORE, "nodes" },
    [KIND_SNAPSHOT] = { "VolumeSnapshot", SNAPSHOTS, "volumesnapshots" },
    [KIND_CONTENT] = { "VolumeSnapshotContent", SNAPSHOTS, "volumesnapshotcontents", true },
    [KIND_SNAPSHOT_CLASS] = { "VolumeSnapshotClass", SNAPSHOTS, "volumesnapshotclasses" },
    [KIND_CSI_DRIVER] = { "CSIDriver", STORAGE, "csidrivers" },
    [KIND_CAPACITY] = { "CSIStorageCapacity", STORAGE, "csistoragecapacities" },
    [KIND_LEASE] = { "Lease", "coordination.k8s.io/v1", "/apis/coordination.k8s.io/v1", "leases" },
};

KubeTarget object_target(ObjectKind kind, const char *namespace, const char *name)
{
    return (KubeTarget){ object_kinds[kind].api, object_kinds[kind].resource, namespace, name };
}

json_object *object_new(ObjectKind kind)
{
    json_object *object = json_object_new_object();

    json_set_text(object, "apiVersion", object_kinds[kind].api_version);
    json_set_text(object, "kind", object_kinds[kind].name);
    return object;
}

static void set_in(json_object *object, const char *map, const char *key, const char *value)
{
    if (value)
        json_set_text(json_child(json_child(object, "metadata"), map), key, value);
    else
        json_unset(json_at(object, "metadata", map), key);
}

void object_annotate(json_object *object, const char *key, const char *value)
{
    set_in(object, "annotations", key, value);
}

void object_set_label(json_object *object, const char *key, const char *value)
{
    set_in(object, "labels", key, value);
}

void object_set_finalizer(json_object *object, const char *name, bool present)
{
    if (object_has_finalizer(object, name) == present || (present && object_is_deleted(object)))
        return;
    json_object *list = json_list(json_child(object, "metadata"), "finalizers");

    if (present)
        json_append_text(list, name);
    else
        (void)json_remove_text(list, name);
}

void object_note_retry(json_object *object)
{
    g_autofree char *now = text_time(g_get_real_time());

    object_annotate(object, RETRIED, now);
}

bool reference_matches(json_object *reference, json_object *object)
{
    return object_uid(object) && text_equal(json_text(reference, "uid"), object_uid(object));
}

void status_set_error(json_object *status, const char *key, const char *message)
{
    g_autofree char *now = text_time(g_get_real_time()), *cut = g_strndup(message, MAX_STATUS_MESSAGE);

    json_unset(status, key);
    json_set_text(json_child(status, key), "message", cut);
    json_set_text(json_child(status, key), "time", now);
}

/* The API server writes a size that is no whole number of bytes, such as 1.1Gi, in thousandths. */
uint64_t storage_bytes(json_object *resources)
{
    g_autofree char *text = g_strdup(json_text(resources, "storage") ?: "0");
    bool thousandths = g_str_has_suffix(text, "m");
    uint64_t bytes = 0;

    text[strlen(text) - thousandths] = '\0';
    if (parse_quantity(text, &bytes, NULL) < 0)
        return 0;
    return thousandths ? bytes / 1000 + (bytes % 1000 > 0) : bytes;
}

void storage_set(json_object *resources, uint64_t bytes)
{
    g_autofree char *text = format_quantity(bytes);

    if (storage_bytes(resources) != bytes)
        json_set_text(resources, "storage", text);
}

char *driver_dashed(const char *driver)
{
    return g_strcanon(g_strdup(driver), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '-');
}

char *role_lease_name(ControlRole role, const char *driver)
{
    static const char *const prefixes[ROLES] = {
        [ROLE_PROVISIONER] = "",
        [ROLE_ATTACHER] = "external-attacher-leader-",
        [ROLE_RESIZER] = "external-resizer-",
        [ROLE_SNAPSHOTTER] = "external-snapshotter-leader-",
    };
    g_autofree char *dashed = driver_dashed(driver);

    return g_strconcat(prefixes[role], dashed, NULL);
}

char *attacher_finalizer(const char *driver)
{
    g_autofree char *dashed = driver_dashed(driver);

    return g_strconcat("external-attacher/", dashed, NULL);
}

char *claim_volume_name(json_object *claim)
{
    return g_strconcat("pvc-", object_uid(claim), NULL);
}

const char *claim_class_name(json_object *claim)
{
    return object_annotation(claim, "volume.beta.kubernetes.io/storage-class")
               ?: json_text(claim, "spec", "storageClassName");
}

json_object *claim_source(json_object *claim)
{
    return json_at(claim, "spec", "dataSourceRef") ?: json_at(claim, "spec", "dataSource");
}

int claim_source_kind(json_object *claim)
{
    const char *kind = json_text(claim_source(claim), "kind");
    const char *group = json_text(claim_source(claim), "apiGroup") ?: "";

    if (text_equal(kind, object_kinds[KIND_CLAIM].name) && !*group)
        return KIND_CLAIM;
    return text_equal(kind, object_kinds[KIND_SNAPSHOT].name) && text_equal(group, SNAPSHOT_GROUP)
               ? KIND_SNAPSHOT
               : -1;
}

VolumeCapability pv_capability(json_object *pv)
{
    json_object *modes = json_at(pv, "spec", "accessModes");
    bool block = text_equal(json_text(pv, "spec", "volumeMode"), "Block");
    AccessMode mode = json_has_text(modes, "ReadWriteMany")      ? ACCESS_MULTI_NODE_MULTI_WRITER
                      : json_has_text(modes, "ReadOnlyMany")     ? ACCESS_MULTI_NODE_READER_ONLY
                      : json_has_text(modes, "ReadWriteOnce")    ? ACCESS_SINGLE_NODE_MULTI_WRITER
                      : json_has_text(modes, "ReadWriteOncePod") ? ACCESS_SINGLE_NODE_SINGLE_WRITER
                                                                 : ACCESS_UNKNOWN;

    return (VolumeCapability){ mode, block, !block,
                               block ? NULL : csi_optional(json_text(pv, "spec", "csi", "fsType")) };
}

json_object *csi_node_entry(json_object *csi_node, const char *driver)
{
    return json_find(json_at(csi_node, "spec", "drivers"), driver, "name");
}
