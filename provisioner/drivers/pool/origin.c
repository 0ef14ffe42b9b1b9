#include "provisioner/drivers/pool/origin.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

static char *reference_text(json_object *reference)
{
    const char *name = json_text(reference, "name");

    return name ? g_strconcat(json_text(reference, "namespace") ?: "", "/", name, NULL) : NULL;
}

static json_object *reference_of(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text ?: "", "/", 2);
    json_object *reference = g_strv_length(parts) == 2 ? json_object_new_object() : NULL;

    if (reference) {
        json_set_text(reference, "namespace", parts[0]);
        json_set_text(reference, "name", parts[1]);
    }
    return reference;
}

/* An item may hold a comma, but no line end. */
static char *list_text(json_object *array)
{
    g_autoptr(GString) text = g_string_new(NULL);

    json_each (item, array)
        g_string_append_printf(text, "%s%s", text->len ? "\n" : "", json_as_text(item) ?: "");
    return text->len ? g_strdup(text->str) : NULL;
}

static json_object *list_of(const char *text)
{
    g_auto(GStrv) items = g_strsplit(text ?: "", "\n", -1);
    json_object *array = *items ? json_object_new_array() : NULL;

    for (char **item = items; *item; item++)
        json_append_text(array, *item);
    return array;
}

char *origin_secret(json_object *pv)
{
    return reference_text(json_at(pv, "spec", "csi", "nodeStageSecretRef"));
}

char **origin_note(char **tags, json_object *pv)
{
    json_object *spec = json_at(pv, "spec");
    const char *phase = json_text(pv, "status", "phase");
    g_autofree char *claim = reference_text(json_at(spec, "claimRef"));
    g_autofree char *access = list_text(json_at(spec, "accessModes"));
    g_autofree char *options = list_text(json_at(spec, "mountOptions"));
    bool released = !claim || text_equal(phase, "Released") || text_equal(phase, "Failed");

    tags = tags_set(tags, "pv", json_text(pv, "metadata", "name"));
    /* Until another claim has it, the data is still that of the last. */
    if (claim)
        tags = tags_set(tags, "claim", claim);
    tags = tags_set(tags, "released", released ? "yes" : NULL);
    tags = tags_set(tags, "class", json_text(spec, "storageClassName"));
    tags = tags_set(tags, "policy", json_text(spec, "persistentVolumeReclaimPolicy"));
    tags = tags_set(tags, "mode", json_text(spec, "volumeMode"));
    tags = tags_set(tags, "access", access);
    tags = tags_set(tags, "fs", json_text(spec, "csi", "fsType"));
    return tags_set(tags, "options", options);
}

json_object *origin_spec(const Group *group, const LogicalVolume *volume, const char *pool)
{
    if (!volume_tag(volume, "pv"))
        return NULL;
    json_object *spec = json_object_new_object(), *csi = json_child(spec, "csi");
    g_autofree char *handle = volume_handle(group, volume), *size = format_quantity(volume_capacity(volume));

    json_set_text(json_child(spec, "capacity"), "storage", size);
    json_set(spec, "claimRef", reference_of(volume_tag(volume, "claim")));
    json_set_text(spec, "storageClassName", volume_tag(volume, "class"));
    json_set_text(spec, "persistentVolumeReclaimPolicy", volume_tag(volume, "policy") ?: "Retain");
    json_set_text(spec, "volumeMode", volume_tag(volume, "mode"));
    json_set(spec, "accessModes", list_of(volume_tag(volume, "access")));
    json_set(spec, "mountOptions", list_of(volume_tag(volume, "options")));
    json_set_text(csi, "driver", POOL_DRIVER);
    json_set_text(csi, "volumeHandle", handle);
    json_set_text(csi, "fsType", volume_tag(volume, "fs"));
    json_set(csi, "nodeStageSecretRef", reference_of(volume_tag(volume, "secret")));
    json_set_text(json_child(csi, "volumeAttributes"), POOL_PARAMETER, pool);
    return spec;
}
