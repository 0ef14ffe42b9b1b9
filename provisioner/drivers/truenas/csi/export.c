/* A volume's export, and the context that tells a node of it. */
#include "provisioner/drivers/truenas/csi/holder.h"

#include <string.h>

static json_object *new_share_context(const Zvol *zvol, GError **error)
{
    g_autoptr(TruenasVolume) volume = zvol_describe(zvol, error);

    if (!volume)
        return NULL;
    g_autofree char *others = g_strjoinv(",", volume->portals + 1);
    json_object *context = json_object_new_object();

    json_set_text(context, "node_attach_driver", "iscsi");
    json_set_text(context, "portal", volume->portals[0]);
    json_set_text(context, "portals", others);
    json_set_text(context, "interface", "");
    json_set_text(context, "iqn", volume->iqn);
    json_set_number(context, "lun", volume->lun);
    return context;
}

/* We never go by the ids, but democratic-csi deletes by them. */
int zvol_finish(Zvol *zvol, GError **error)
{
    if (!zvol->mapping && (zvol_check_export(zvol, error) < 0 || zvol_make_export(zvol, error) < 0))
        return -1;
    g_autoptr(json_object) context = new_share_context(zvol, error);

    if (!context)
        return -1;
    json_object *changes = json_object_new_object();

    changes_set_number(changes, TARGET_ID, json_number(zvol->target, "id"));
    changes_set_number(changes, EXTENT_ID, json_number(zvol->extent, "id"));
    changes_set_number(changes, MAPPING_ID, json_number(zvol->mapping, "id"));
    json_set_text(changes, SHARE_CONTEXT, zvol_get(zvol, SHARE_CONTEXT) ?: json_format(context));
    json_set_text(changes, FINISHED, "true");
    return zvol_set(zvol, changes, error);
}

static const char *find_trouble(const Zvol *zvol)
{
    if (json_flag(zvol->extent, "locked"))
        return "its zvol is locked";
    if (!zvol->mapping)
        return "its target, its extent or the LUN between them is gone; the next attach makes them again";
    if (!json_flag(zvol->extent, "enabled"))
        return "its extent is disabled";
    return json_flag(zvol->extent, "ro") ? "its extent is read-only" : NULL;
}

RemoteVolume *zvol_as_remote(const Zvol *zvol, GError **error)
{
    const char *text = zvol_get(zvol, SHARE_CONTEXT) ?: "";
    g_autoptr(json_object) stored = json_parse(text, strlen(text), NULL);

    if (!json_text(stored, "iqn")) {
        json_object_put(stored);
        if (!(stored = new_share_context(zvol, error)))
            return NULL;
    }
    RemoteVolume *volume = g_new(RemoteVolume, 1);

    *volume = (RemoteVolume){
        .handle = g_strdup(zvol->name),
        .size = zvol->size,
        .context = json_object_new_object(),
        /* The attacher attaches again what it does not find here, and that repairs the export. */
        .nodes = zvol->mapping ? holder_ids(zvol) : g_new0(char *, 1),
        .trouble = g_strdup(find_trouble(zvol)),
    };
    json_object_object_foreach (stored, key, value)
        json_set_text(volume->context, key, json_object_get_string(value));
    json_set_text(volume->context, "provisioner_driver", zvol_get(zvol, DRIVER));
    json_set_text(volume->context, "provisioner_driver_instance_id", zvol_get(zvol, INSTANCE));
    return volume;
}
