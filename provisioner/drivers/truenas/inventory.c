#include "provisioner/drivers/truenas/inventory.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

json_object *row_with_number(json_object *rows, const char *key, uint64_t number)
{
    json_each (row, rows)
        if (json_number(row, key) == number)
            return row;
    return NULL;
}

uint64_t dataset_number(json_object *dataset, const char *property)
{
    const char *text = json_text(dataset, property, "rawvalue");
    guint64 number = 0;

    return text && parse_number(text, 0, G_MAXINT64, &number) ? number : 0;
}

json_object *dataset_query(TruenasClient *client, const char *dataset, GError **error)
{
    json_object *options = json_object_new_object();

    /* CORE's REST would take the option for a filter. */
    if (!nas_is_core(client))
        json_set_flag(json_child(options, "extra"), "retrieve_children", false);
    return nas_query(client, "pool.dataset.query", list_of(list_of(filter_on("id", "=", dataset)), options),
                     error);
}

int nas_inventory_read_datasets(TruenasClient *client, const char *dataset, NasInventory *inventory,
                                GError **error)
{
    bool below = g_str_has_suffix(dataset, "/");
    g_autoptr(json_object) params = list_of(list_of(filter_on("id", below ? "^" : "=", dataset)));

    /* The marks come first: a dataset may grow or go between the two reads, and they must not be newer. */
    if (nas_is_core(client)) {
        inventory->properties =
            nas_query(client, "pool.dataset.userprop.query", json_object_get(params), error);
        if (!inventory->properties)
            return -1;
    }
    inventory->zvols = below ? nas_query(client, "pool.dataset.query", json_object_get(params), error)
                             : dataset_query(client, dataset, error);
    return inventory->zvols ? 0 : -1;
}

int nas_inventory_read(TruenasClient *client, const char *dataset, NasInventory *inventory, GError **error)
{
    /* Against the order of creation, so that no part is seen without the parts that it rests on. */
    const struct {
        const char *method;
        json_object **rows;
    } tables[] = {
        { "iscsi.targetextent.query", &inventory->mappings },
        { "iscsi.target.query", &inventory->targets },
        { "iscsi.extent.query", &inventory->extents },
    };
    g_autoptr(json_object) global = NULL;

    if (nas_call(client, "iscsi.global.config", NULL, &global, error) < 0)
        return -1;
    inventory->basename = g_strdup(json_text(global, "basename"));
    if (!inventory->basename)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS at %s names no iSCSI base name",
                            client->config->address);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        *tables[i].rows = nas_query(client, tables[i].method, NULL, error);
        if (!*tables[i].rows)
            return -1;
        if (row_with_number(*tables[i].rows, "id", 0))
            return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s has a row with no id",
                                client->config->address, tables[i].method);
    }
    return nas_inventory_read_datasets(client, dataset, inventory, error);
}

json_object *nas_inventory_properties(const NasInventory *inventory, const char *dataset)
{
    json_object *row = json_find(inventory->properties, dataset, "id");

    return row ? json_at(row, "properties")
               : json_at(json_find(inventory->zvols, dataset, "id"), "user_properties");
}

void nas_inventory_clear(NasInventory *inventory)
{
    g_free(inventory->basename);
    json_object_put(inventory->mappings);
    json_object_put(inventory->targets);
    json_object_put(inventory->extents);
    json_object_put(inventory->zvols);
    json_object_put(inventory->properties);
    *inventory = (NasInventory){ 0 };
}

json_object *nas_parent_read(TruenasClient *client, GError **error)
{
    const TruenasConfig *config = client->config;
    g_autoptr(json_object) rows = dataset_query(client, config->parent, error);
    json_object *parent = json_find(rows, config->parent, "id");

    if (!rows)
        return NULL;
    if (!parent)
        truenas_fail(error, TRUENAS_ERROR_NO_DATASET,
                     "TrueNAS at %s has no dataset %s: create it, or correct zfs.datasetParentName",
                     config->address, config->parent);
    else if (json_flag(parent, "locked"))
        truenas_fail(error, TRUENAS_ERROR_NO_DATASET, "the dataset %s is locked: unlock it", config->parent);
    else if (!text_equal(json_text(parent, "type"), "FILESYSTEM"))
        truenas_fail(error, TRUENAS_ERROR_NO_DATASET,
                     "%s is a zvol and cannot hold others: correct zfs.datasetParentName", config->parent);
    else
        return json_object_get(parent);
    return NULL;
}

int nas_parent_check(TruenasClient *client, GError **error)
{
    g_autoptr(json_object) parent = nas_parent_read(client, error);

    return parent ? 0 : -1;
}

int nas_service_runs(TruenasClient *client, GError **error)
{
    g_autoptr(json_object) rows =
        nas_query(client, "service.query", list_of(list_of(filter_on("service", "=", "iscsitarget"))), error);

    return rows ? text_equal(json_text(json_find(rows, "iscsitarget", "service"), "state"), "RUNNING") : -1;
}

int nas_service_check(TruenasClient *client, GError **error)
{
    int running = nas_service_runs(client, error);

    if (running == 0)
        return truenas_fail(
            error, TRUENAS_ERROR_SERVICE_OFF,
            "the iSCSI service of TrueNAS at %s is off: start it, and set it to start automatically",
            client->config->address);
    return running < 0 ? -1 : 0;
}

static void session_free(void *data)
{
    TruenasSession *session = data;

    g_free(session->iqn);
    g_free(session->initiator);
    g_free(session->address);
    g_free(session);
}

GPtrArray *nas_sessions_read(TruenasClient *client, const char *iqn, GError **error)
{
    g_autoptr(json_object) rows = nas_query(client, "iscsi.global.sessions", NULL, error);
    GPtrArray *sessions = rows ? g_ptr_array_new_with_free_func(session_free) : NULL;

    json_each (row, rows) {
        const char *target = json_text(row, "target"); /* a discovery session has none */

        if (!target || (iqn && g_ascii_strcasecmp(target, iqn) != 0))
            continue;
        TruenasSession *session = g_new(TruenasSession, 1);

        *session = (TruenasSession){ g_strdup(target), g_strdup(json_text(row, "initiator") ?: ""),
                                     g_strdup(json_text(row, "initiator_addr") ?: "") };
        g_ptr_array_add(sessions, session);
    }
    return sessions;
}
