#include "provisioner/drivers/truenas/inventory.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <string.h>

/* A parsed dataset takes about 30 kB, and the server walks all datasets for each page. */
#define PAGE_ROWS 100
#define MAX_PAGES 1000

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

/* Before 25.10, a query without children that does not name its datasets sees only the pools. */
static json_object *dataset_options(const TruenasClient *client, bool named)
{
    json_object *options = select_only("id", "type", "locked", "encrypted", "volsize", "volblocksize", "used",
                                       "available", "origin", "creation", "comments", "user_properties");

    if (!nas_is_core(client) && (named || client->release >= RELEASE(25, 10)))
        json_set_flag(json_child(options, "extra"), "retrieve_children", false);
    return options;
}

/* Up to 25.04, the server opens only the datasets that a lone filter on `id` names. */
static json_object *query_named(TruenasClient *client, json_object *filter, GError **error)
{
    return nas_query(client, "pool.dataset.query", list_of(list_of(filter), dataset_options(client, true)),
                     error);
}

json_object *dataset_query(TruenasClient *client, const char *dataset, GError **error)
{
    return query_named(client, filter_on("id", "=", dataset), error);
}

int nas_inventory_read_dataset(TruenasClient *client, const char *dataset, bool and_parent,
                               NasInventory *inventory, GError **error)
{
    /* The marks come first: a dataset may grow or go between the two reads, and they must not be newer. */
    if (nas_is_core(client)) {
        inventory->properties = nas_query(client, "pool.dataset.userprop.query",
                                          list_of(list_of(filter_on("id", "=", dataset))), error);
        if (!inventory->properties)
            return -1;
    }
    if (and_parent && client->release >= RELEASE(25, 4)) {
        json_object *both =
            list_of(json_object_new_string(dataset), json_object_new_string(client->config->parent));

        inventory->zvols = query_named(client, filter_with("id", "in", both), error);
    } else
        inventory->zvols = dataset_query(client, dataset, error);
    return inventory->zvols ? 0 : -1;
}

json_object *filter_has_property(const TruenasClient *client, const char *property)
{
    return filter_on(nas_is_core(client) ? "properties" : "user_properties", "rin", property);
}

json_object *filter_property_is(const TruenasClient *client, const char *property, const char *value)
{
    g_autofree char *path =
        g_strconcat(nas_is_core(client) ? "properties." : "user_properties.", property, ".rawvalue", NULL);

    return filter_on(path, "=", value);
}

/* A page begins after the last name of the one before. An offset would skip a dataset when another goes. */
static json_object *query_page(const NasPages *pages, const char *below, GError **error)
{
    bool core = nas_is_core(pages->client);
    json_object *filters = list_of(filter_on("id", "^", below), filter_on("id", ">", pages->last ?: ""));
    json_object *options = core ? json_object_new_object() : dataset_options(pages->client, false);

    if (pages->condition)
        (void)json_object_array_add(filters, json_object_get(pages->condition));
    json_append_text(json_list(options, "order_by"), "id");
    json_set_number(options, "limit", PAGE_ROWS);
    return nas_query(pages->client, core ? "pool.dataset.userprop.query" : "pool.dataset.query",
                     list_of(filters, options), error);
}

/* CORE's page is one of properties, and the datasets themselves follow. */
static json_object *query_datasets_of(TruenasClient *client, json_object *page, GError **error)
{
    json_object *names = json_object_new_array();

    json_each (row, page)
        json_append_text(names, json_text(row, "id"));
    g_autoptr(json_object) rows = query_named(client, filter_with("id", "in", names), error);
    json_object *wanted = rows ? json_object_new_array() : NULL;

    json_each (row, rows)
        if (json_find(page, json_text(row, "id") ?: "", "id"))
            (void)json_object_array_add(wanted, json_object_get(row));
    return wanted;
}

int nas_pages_next(NasPages *pages, GError **error)
{
    nas_inventory_clear(&pages->page);
    if (pages->done)
        return 0;
    if (++pages->count > MAX_PAGES)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS lists more than %d datasets",
                            MAX_PAGES * PAGE_ROWS);
    g_autofree char *below = g_strconcat(pages->parent ?: "", pages->parent ? "/" : "", NULL);
    g_autofree char *after = g_strdup(pages->last ?: "");
    g_autoptr(json_object) rows = query_page(pages, below, error);

    if (!rows)
        return -1;
    pages->page.zvols = json_object_new_array();
    json_each (row, rows) {
        const char *id = json_text(row, "id") ?: "";

        if (!g_str_has_prefix(id, below) || strcmp(id, after) <= 0)
            continue;
        (void)json_object_array_add(pages->page.zvols, json_object_get(row));
        if (g_strcmp0(id, pages->last) > 0)
            (void)text_set(&pages->last, id);
    }
    pages->done = json_length(rows) != PAGE_ROWS || json_length(pages->page.zvols) == 0;
    if (json_length(pages->page.zvols) == 0)
        return 0;
    if (nas_is_core(pages->client)) {
        pages->page.properties = pages->page.zvols;
        pages->page.zvols = query_datasets_of(pages->client, pages->page.properties, error);
    }
    return pages->page.zvols ? 1 : -1;
}

void nas_pages_clear(NasPages *pages)
{
    nas_inventory_clear(&pages->page);
    g_clear_pointer(&pages->condition, json_object_put);
    g_clear_pointer(&pages->last, g_free);
}

int nas_inventory_read_basename(TruenasClient *client, NasInventory *inventory, GError **error)
{
    g_autoptr(json_object) global = NULL;

    if (nas_call(client, "iscsi.global.config", NULL, &global, error) < 0)
        return -1;
    (void)text_set(&inventory->basename, json_text(global, "basename"));
    if (!inventory->basename)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS at %s names no iSCSI base name",
                            client->config->address);
    return 0;
}

json_object *table_query(TruenasClient *client, const char *method, json_object *filter, GError **error)
{
    json_object *options = json_object_new_object();

    /* Without it the server completes every row, with further queries for each, before it filters. */
    json_set_flag(options, "force_sql_filters", true);
    g_autoptr(json_object) rows = nas_query(client, method, list_of(list_of(filter), options), error);

    if (!row_with_number(rows, "id", 0))
        return g_steal_pointer(&rows);
    truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s has a row with no id",
                 client->config->address, method);
    return NULL;
}

static json_object *among(const char *field, json_object *values)
{
    return filter_with(field, "in", json_object_get(values));
}

static json_object *among_ids(const char *field, json_object *rows)
{
    json_object *ids = json_object_new_array();

    json_each (row, rows)
        (void)json_object_array_add(ids, json_object_get(json_at(row, "id")));
    return filter_with(field, "in", ids);
}

int nas_inventory_read_exports(TruenasClient *client, const ExportKeys *keys, NasInventory *inventory,
                               GError **error)
{
    inventory->targets =
        table_query(client, "iscsi.target.query",
                    filter_any(among("name", keys->names), among("alias", keys->aliases)), error);
    if (!inventory->targets)
        return -1;
    inventory->extents =
        table_query(client, "iscsi.extent.query",
                    filter_any(among("name", keys->names), among("path", keys->disks)), error);
    if (!inventory->extents)
        return -1;
    if (json_length(inventory->targets) + json_length(inventory->extents) == 0)
        inventory->mappings = json_object_new_array();
    else
        inventory->mappings = table_query(
            client, "iscsi.targetextent.query",
            filter_any(among_ids("target", inventory->targets), among_ids("extent", inventory->extents)),
            error);
    return inventory->mappings ? 0 : -1;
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

static json_object *find_parent(const TruenasConfig *config, json_object *rows, GError **error)
{
    json_object *parent = json_find(rows, config->parent, "id");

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
        return parent;
    return NULL;
}

json_object *nas_parent_read(TruenasClient *client, GError **error)
{
    g_autoptr(json_object) rows = dataset_query(client, client->config->parent, error);

    return rows ? json_object_get(find_parent(client->config, rows, error)) : NULL;
}

json_object *nas_inventory_parent(TruenasClient *client, const NasInventory *inventory, GError **error)
{
    if (json_find(inventory->zvols, client->config->parent, "id"))
        return find_parent(client->config, inventory->zvols, error);
    json_object *parent = nas_parent_read(client, error);

    if (parent)
        (void)json_object_array_add(inventory->zvols, parent);
    return parent;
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
    /* Only a base name can have capitals. */
    g_autofree char *end = iqn ? g_ascii_strdown(strrchr(iqn, ':') ?: iqn, -1) : NULL;
    g_autoptr(json_object) rows = nas_query(
        client, "iscsi.global.sessions", end ? list_of(list_of(filter_on("target", "$", end))) : NULL, error);
    GPtrArray *sessions = rows ? g_ptr_array_new_with_free_func(session_free) : NULL;

    json_each (row, rows) {
        const char *target = json_text(row, "target"); /* a discovery session has none */

        if (!target ||
            (iqn && (*iqn == ':' ? !g_str_has_suffix(target, iqn) : g_ascii_strcasecmp(target, iqn) != 0)))
            continue;
        TruenasSession *session = g_new(TruenasSession, 1);

        *session = (TruenasSession){ g_strdup(target), g_strdup(json_text(row, "initiator") ?: ""),
                                     g_strdup(json_text(row, "initiator_addr") ?: "") };
        g_ptr_array_add(sessions, session);
    }
    return sessions;
}
